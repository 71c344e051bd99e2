//! Tells a batch that it has been reset, and which of its children it would wait for in vain.

use super::claim::workflow_id;
use super::client::describe;
use slipway_contract::activity::ResetRun;
use slipway_contract::failure::Failure;
use std::time::Duration;
use temporalio_common::error::{ApplicationErrorCategory, ApplicationFailure};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

/// A retry delay that never runs out. A reset starts the next attempt at once.
const UNTIL_A_RESET: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub async fn await_reset(
    ctx: &ActivityContext,
    known_run: &str,
) -> Result<ResetRun, ActivityError> {
    let run_id = ctx.info().workflow_run_id.clone().unwrap_or_default();
    if run_id == known_run {
        let waiting = ApplicationFailure::builder("all is well: this waits for a reset")
            .category(ApplicationErrorCategory::Benign)
            .next_retry_delay(UNTIL_A_RESET);
        return Err(waiting.build().into());
    }
    match closed_children(ctx, &run_id).await {
        Ok(closed_children) => Ok(ResetRun { run_id, closed_children }),
        Err(failure) => Err(ApplicationFailure::builder(failure.to_string()).build().into()),
    }
}

/// Lists the children that have ended, although the run still waits for them.
async fn closed_children(ctx: &ActivityContext, run_id: &str) -> Result<Vec<String>, Failure> {
    let client = ctx.client();
    let parent = WorkflowExecution {
        workflow_id: workflow_id(ctx).unwrap_or_default(),
        run_id: run_id.to_owned(),
    };
    let pending = describe(&client, parent).await?.pending_children;
    let mut closed = Vec::new();
    for child in pending.into_iter().filter(|child| !child.run_id.is_empty()) {
        // It may have continued as new, so its latest run counts.
        let latest =
            WorkflowExecution { workflow_id: child.workflow_id.clone(), ..Default::default() };
        let info = describe(&client, latest).await?.workflow_execution_info;
        if info.is_some_and(|info| info.close_time.is_some()) {
            closed.push(child.workflow_id);
        }
    }
    Ok(closed)
}
