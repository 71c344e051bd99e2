//! `slipway retry`: repeats a stack's last operation from its record alone.

mod all;

use super::CommandResult;
use super::chosen::RecordedCommand;
use crate::app::App;
use crate::flags::DetachFlag;
use slipway_contract::call::ChooseRetry;
use slipway_contract::input::{RetryInput, RetryOptions};
use slipway_contract::workflow;
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["stack", "all"])))]
pub struct RetryArgs {
    /// The stack's name: a DNS label
    stack: Option<Label>,
    /// Retry every stack whose last operation needs a person or whose expiry is overdue, except
    /// those that were cancelled, rejected or rolled back
    #[arg(long)]
    all: bool,
    /// Retry only if the last operation was of this kind
    #[arg(long, value_name = "OPERATION")]
    only: Option<RetryOnly>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    detach: DetachFlag,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RetryOnly {
    Deploy,
    Teardown,
}

impl RetryArgs {
    fn only(&self) -> Option<Verb> {
        self.only.map(|only| match only {
            RetryOnly::Deploy => Verb::Deploy,
            RetryOnly::Teardown => Verb::Teardown,
        })
    }
}

pub async fn run(app: &App, args: RetryArgs) -> CommandResult {
    let Some(stack) = &args.stack else { return all::run(app, &args).await };
    let target = app.target(stack);
    let yes = args.yes;
    let input = RetryInput {
        target: target.clone(),
        options: RetryOptions { only: args.only(), yes, seen: None },
    };
    let chosen =
        RecordedCommand { app, workflow: workflow::RETRY, target, detach: args.detach.detach, yes };
    chosen.run::<ChooseRetry>(input).await
}
