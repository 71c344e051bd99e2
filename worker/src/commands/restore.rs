//! `slipway restore`: a deploy of a bundle that the record still has.

use super::Ending;
use super::chosen::Chosen;
use crate::app::App;
use crate::flags::{Detach, Waiting};
use slipway_contract::call::ChooseRestore;
use slipway_contract::input::{RestoreInput, RestoreOptions};
use slipway_contract::workflow;
use slipway_policy::identity::Label;

#[derive(clap::Args)]
pub struct Args {
    /// The stack's name: a DNS label
    stack: Label,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    detach: Detach,
}

pub async fn run(app: &App, Args { stack, waiting, detach }: Args) -> Ending {
    let target = app.target(&stack);
    let options = RestoreOptions { no_wait: waiting.no_wait };
    let input = RestoreInput { target: target.clone(), patience: waiting.patience(app), options };
    let chosen =
        Chosen { app, workflow: workflow::RESTORE, target, detach: detach.detach, yes: false };
    chosen.run::<ChooseRestore>(input).await
}
