//! `slipway rollback`: an ordinary deploy, of a bundle that the record still has.

use super::{Ending, record};
use crate::app::App;
use crate::flags::{Detach, Permissions, Waiting};
use crate::output::say;
use crate::temporal::{Launch, Launcher};
use slipway_activities::apply::revision_bundle;
use slipway_contract::Input;
use slipway_contract::failure::Code;
use slipway_contract::input::{Applying, DeployInput, PruneMode, Target};
use slipway_contract::source::Source;
use slipway_policy::identity::Label;
use slipway_policy::record::{Head, Verb};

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
    let undone = deploy_of_current_revision(&stored.head);
    let inherited = undone.as_ref().map(|deploy| deploy.options.prune).unwrap_or_default();
    if args.permissions.prune().is_none() && inherited != PruneMode::Never {
        say("pruning as the deploy that this undoes did; --prune=never would not");
    }
    let field_manager = undone.and_then(|deploy| deploy.applying.field_manager);
    let input = DeployInput {
        target: Target { record_uid: Some(stored.uid().to_owned()), ..task.target.clone() },
        manifests: Source::Revision(number).into(),
        applying: Applying { field_manager, ..args.permissions.applying() },
        patience: args.waiting.patience(app),
        options: args.waiting.options(args.permissions.prune().unwrap_or(inherited)),
    };
    Ok(launcher
        .run(Launch { verb: Verb::Deploy, input: input.to_json(), task: Some(&task) })
        .await?
        .into())
}

/// None if anything has run since: a deploy that was refused says nothing of what may be deleted.
fn deploy_of_current_revision(head: &Head) -> Option<DeployInput> {
    let (last, current) = head.last.as_ref().zip(head.revisions.last())?;
    DeployInput::parse(&last.input).ok().filter(|_| last.id == current.operation)
}
