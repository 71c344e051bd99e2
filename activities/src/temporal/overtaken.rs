//! Finding a teardown that was asked for after a deploy, and has gone first.
//!
//! A record keeps operations in order, but a teardown removes it. A deploy that finds no record
//! therefore asks Temporal, so that it does not bring back a stack that someone has since torn down.

use super::client::list;
use super::pending::{RecordLocation, input_of};
use crate::session::LockClaim;
use crate::task::StackTask;
use jiff::Timestamp;
use slipway_contract::failure::Failure;
use slipway_contract::step::{ASKED_AT, RequestTime};
use slipway_contract::workflow::{RETRY, TEARDOWN};
use slipway_policy::kubernetes::object::JsonFields;
use temporalio_client::{Client, WorkflowExecution, WorkflowExecutionStatus};

/// The workflow id of such a teardown, for a stack that has no record.
pub async fn newer_teardown(
    task: &StackTask,
    client: &Client,
    claim: &LockClaim,
) -> Result<Option<String>, Failure> {
    let deploy_asked_at = match claim.step.requested {
        Some(RequestTime::ByTemporalClock(time) | RequestTime::ByClusterClock(time)) => Some(time),
        None => claim.scheduled,
    };
    let Some(since) = deploy_asked_at else { return Ok(None) };
    let query = format!("WorkflowType IN ('{TEARDOWN}', '{RETRY}') AND StartTime > '{since}'");
    for workflow in list(client, query).await {
        if has_overtaken(task, client, &workflow, since).await? {
            return Ok(Some(workflow.id().to_owned()));
        }
    }
    Ok(None)
}

async fn has_overtaken(
    task: &StackTask,
    client: &Client,
    workflow: &WorkflowExecution,
    deploy_asked_at: Timestamp,
) -> Result<bool, Failure> {
    let stack = task.stack.name.as_str();
    // A workflow that a worker has begun names its stack, which saves reading its input.
    if workflow.memo().get::<String>("stack").ok().flatten().is_some_and(|it| it != stack) {
        return Ok(false);
    }
    let input = input_of(client, workflow.id()).await?;
    // A run may start long after its request: on another task queue, or as a batch's child.
    let is_older =
        |field: &str| input.time(&format!("/{field}")).is_some_and(|at| at <= deploy_asked_at);
    let takes_effect = match workflow.status() {
        WorkflowExecutionStatus::Completed => true,
        // It will find no stack, or has just removed it. Either way it is the later word.
        WorkflowExecutionStatus::Running => {
            workflow.workflow_type() == TEARDOWN && !input.is_true("/gated")
        }
        _ => false,
    };
    Ok(takes_effect
        && input["stack"] == stack
        && RecordLocation::of(task, None).is_targeted_by(workflow, &input)
        && !input.is_true("/preview")
        && input["expiryTimer"].is_null()
        && !is_older(ASKED_AT)
        && !is_older("requested"))
}
