//! `slipway.Approve` and `slipway.Reject`: find the gate that waits, and then answer that very
//! gate.

use crate::call::{CallOptions, CallRetries};
use crate::operation::WorkflowState;
use serde_json::{Value, json};
use slipway_contract::Input;
use slipway_contract::answer::{
    AnswerInput, Answered, FindGate, SendAnswer, SendInput, SendOptions,
};
use slipway_contract::call::CallReply;
use slipway_contract::report::Report;
use temporalio_workflow::WorkflowContext;

pub async fn answer<W: AsRef<WorkflowState>>(
    ctx: &WorkflowContext<W>,
    json: Value,
    approved: bool,
) -> Result<Value, Box<Report>> {
    let input = AnswerInput::parse(&json).map_err(|failure| Report::failed(None, failure))?;
    let (profile, run_id) = ctx
        .state(|workflow| (workflow.as_ref().profile, workflow.as_ref().original_run_id.clone()));
    let calling = |summary| CallOptions::new(summary, profile, CallRetries::Few);
    let waiting = calling("find the gate").run::<FindGate, _>(ctx, &input).await?;
    let options = SendOptions { update_id: Some(run_id), ..waiting.update(&input, approved) };
    let sending = SendInput { options };
    calling("answer the gate").run::<SendAnswer, _>(ctx, &sending).await?;
    Ok(json!(CallReply::new(Answered::new(sending.options, waiting.held))))
}
