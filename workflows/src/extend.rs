//! `slipway.Extend`: starts a new timer, has the record name it, and cancels the old one.
//!
//! It takes no lock, so it neither waits for an operation nor ends a gate.

use crate::call::{CallOptions, CallRetries};
use crate::expire;
use crate::operation::WorkflowState;
use crate::run::now;
use serde_json::{Value, json};
use slipway_contract::Input;
use slipway_contract::call::StackInput;
use slipway_contract::extension::{
    CommitExtension, CommitInput, CommitOptions, ExtendInput, PrepareExtension,
};
use slipway_contract::input::TeardownOptions;
use slipway_contract::report::Report;
use temporalio_workflow::WorkflowContext;

pub async fn extend<W: AsRef<WorkflowState>>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> Result<Value, Box<Report>> {
    let failed = |failure| Box::new(Report::failed(None, failure));
    let ExtendInput { target, options } = ExtendInput::parse(&json).map_err(failed)?;
    let profile = ctx.state(|workflow| workflow.as_ref().profile);
    let calling = |summary| CallOptions::new(summary, profile, CallRetries::Few);

    let stack = StackInput { target: target.clone() };
    let task = calling("read the record").run::<PrepareExtension, _>(ctx, &stack).await?;
    let timer = expire::new_timer(ctx, &target.stack, options.duration.after(now(ctx)));
    let options = TeardownOptions { keep_trying: task.keep_trying, ..TeardownOptions::default() };
    expire::start(ctx, &timer, task.target, options).await.map_err(failed)?;

    // If this fails, the new timer finds out when it fires whether the record names it.
    let input = CommitInput { target, options: CommitOptions { timer } };
    let committed = calling("move the expiry").run::<CommitExtension, _>(ctx, &input).await?;
    let spent = committed.spent_timers.into_iter().filter(|id| input.target.may_cancel_timer(id));
    expire::cancel(ctx, spent).await;
    Ok(json!(committed.reply))
}
