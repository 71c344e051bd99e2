//! `slipway rollback`: an ordinary deploy, of a bundle that the record still has.

use super::CommandResult;
use super::chosen::RecordedCommand;
use crate::app::App;
use crate::flags::{DetachFlag, PermissionFlags, PlanFlags, WaitFlags};
use slipway_contract::call::ChooseRollback;
use slipway_contract::input::{RollbackInput, RollbackOptions};
use slipway_contract::workflow;
use slipway_policy::identity::Label;

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// The stack's name: a DNS label
    stack: Label,
    /// The revision to return to, from `slipway history` [default: the last good one that differs
    /// from the current]
    revision: Option<u32>,
    #[command(flatten)]
    permissions: PermissionFlags,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    consent: PlanFlags,
    /// A note for the revision, which `slipway history` shows
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    detach: DetachFlag,
}

pub async fn run(app: &App, args: RollbackArgs) -> CommandResult {
    let target = app.target(&args.stack);
    let input = RollbackInput {
        target: target.clone(),
        applying: args.permissions.applying(app),
        wait_options: args.waiting.wait_options(app),
        options: RollbackOptions {
            revision: args.revision,
            undo: None,
            setback: None,
            prune: args.permissions.prune(),
            no_wait: args.waiting.no_wait,
            gated: args.consent.gated,
            expect: args.consent.expect,
            gate_timeout: args.waiting.gate_timeout,
            message: args.message,
        },
    };
    let chosen = RecordedCommand {
        app,
        workflow: workflow::ROLLBACK,
        target,
        detach: args.detach.detach,
        yes: false,
    };
    chosen.run::<ChooseRollback>(input).await
}
