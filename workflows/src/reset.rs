//! Lets a workflow carry on after `temporal workflow reset`.
//!
//! A reset replays the history up to some point under a new run id. So no command is built from
//! the run id, and what the earlier run started after that point may still be there.
//!
//! An operation keeps its id, and so its lock and its timer. If the record has gone past the step
//! that it was reset to, it continues as new and runs again, as `slipway retry` would run it.

use slipway_contract::activity::WorkerDescription;
use temporalio_workflow::{
    ChildWorkflowStartError, StartChildWorkflowExecutionFailedCause, WorkflowContext,
};

/// Returns the id that this run had when it began, which a reset to any later point keeps.
///
/// The SDK has only the first id of the whole chain, which every run of a cron schedule shares. So
/// the run's first activity puts the id into the history. Older histories lack it.
pub fn original_run_id<W>(ctx: &WorkflowContext<W>, worker: Option<&WorkerDescription>) -> String {
    let info = ctx.info();
    match (worker.and_then(|worker| worker.asked_by_run.clone()), info.continued_from_run_id()) {
        (Some(recorded), _) => recorded,
        (None, None) => info.first_execution_run_id().to_owned(),
        (None, Some(_)) => info.run_id().to_owned(),
    }
}

/// Whether a child could not be started because a workflow with its id is running.
pub fn already_exists(error: &ChildWorkflowStartError) -> bool {
    matches!(
        error,
        ChildWorkflowStartError::StartFailed {
            cause: StartChildWorkflowExecutionFailedCause::WorkflowAlreadyExists,
            ..
        }
    )
}
