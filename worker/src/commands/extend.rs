//! `slipway extend`: gives a stack's expiry or hold a new time.

use super::CommandResult;
use crate::app::App;
use crate::calls::{call_locally, call_through_temporal, failed_call_output};
use crate::output::CommandOutput;
use crate::output::table::time;
use crate::temporal::{Launcher, TemporalAddress};
use slipway_contract::call::StackInput;
use slipway_contract::extension::{Extend, ExtendInput, ExtendOptions, PrepareExtension};
use slipway_policy::identity::Label;
use slipway_policy::text::period::Period;

#[derive(clap::Args)]
pub struct ExtendArgs {
    /// The stack's name: a DNS label
    stack: Label,
    /// The time from now until the stack expires, or its hold ends
    duration: Period,
}

pub async fn run(app: &App, ExtendArgs { stack, duration }: ExtendArgs) -> CommandResult {
    TemporalAddress::required("extend")?;
    app.announce().await?;
    let mut target = app.target(&stack);
    // The record's UID binds the worker to the cluster that this process reads.
    if !app.global.remote {
        let input = StackInput { target: target.clone() };
        target.record_uid = call_locally::<PrepareExtension>(app, input).await?.target.record_uid;
    }
    let input = ExtendInput { target, options: ExtendOptions { duration } };
    let launcher = Launcher::new(app, false)?;
    let reply =
        call_through_temporal::<Extend>(&launcher, &input).await.map_err(failed_call_output)?;
    let state = if reply.body.held { "is held until" } else { "expires" };
    Ok(CommandOutput::reply(
        &reply,
        format!("stack {stack} {state} {}\n", time(reply.body.expires)),
    ))
}
