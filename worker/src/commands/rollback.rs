//! `slipway rollback`: an ordinary deploy, of a bundle that the record still has.

use super::{Ending, record};
use crate::app::App;
use crate::flags::{Detach, Permissions, Waiting};
use crate::output::say;
use crate::temporal::{Launch, Launcher};
use slipway_activities::apply::revision_bundle;
use slipway_contract::Input;
use slipway_contract::failure::Code;
use slipway_contract::input::{DeployInput, PruneMode, Target};
use slipway_contract::source::Source;
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;

#[derive(clap::Args)]
pub struct Args {
    /// The stack's name: a DNS label
    stack: Label,
    /// From `slipway history` [default: the last good one that differs from the current]
    revision: Option<u32>,
    #[command(flatten)]
    permissions: Permissions,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    detach: Detach,
}

pub async fn run(app: &App, args: Args) -> Ending {
    let launcher = Launcher::new(app, args.detach.detach)?;
    let task = app.announced_task(Verb::Deploy, &args.stack).await?;
    let stored = record(&task).await?;
    let number = args.revision.or(stored.head.previous_good().map(|revision| revision.number));
    let number = number.ok_or_else(|| {
        Code::InvalidInput
            .because(format!("stack {} has no earlier good revision to return to", args.stack))
    })?;
    say(format!(
        "returning to revision {number}, bundle {}",
        revision_bundle(Some(&stored), number)?.short(12)
    ));
    // Unless told otherwise, it prunes as the deploy that it undoes did.
    let earlier = stored
        .head
        .last
        .as_ref()
        .and_then(|last| slipway_contract::parse::<PruneMode>(&last.input["prune"]).ok());
    let input = DeployInput {
        target: Target { record_uid: Some(stored.uid().to_owned()), ..task.target.clone() },
        manifests: Source::Revision(number).into(),
        applying: args.permissions.applying(),
        patience: args.waiting.patience(app),
        options: args.waiting.options(args.permissions.prune().or(earlier).unwrap_or_default()),
    };
    Ok(launcher
        .run(Launch { verb: Verb::Deploy, input: input.to_json(), task: Some(&task) })
        .await?
        .into())
}
