//! `slipway restore`: a deploy of a bundle that the record still has.

use super::CommandResult;
use super::chosen::RecordedCommand;
use crate::app::App;
use crate::flags::{DetachFlag, WaitFlags};
use slipway_contract::call::ChooseRestore;
use slipway_contract::input::{RestoreInput, RestoreOptions};
use slipway_contract::workflow;
use slipway_policy::identity::Label;

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The stack's name: a DNS label
    stack: Label,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    detach: DetachFlag,
}

pub async fn run(app: &App, RestoreArgs { stack, waiting, detach }: RestoreArgs) -> CommandResult {
    let target = app.target(&stack);
    let options = RestoreOptions { no_wait: waiting.no_wait };
    let input =
        RestoreInput { target: target.clone(), wait_options: waiting.wait_options(app), options };
    let chosen = RecordedCommand {
        app,
        workflow: workflow::RESTORE,
        target,
        detach: detach.detach,
        yes: false,
    };
    chosen.run::<ChooseRestore>(input).await
}
