//! Finds a teardown that was asked for after a deploy, and has gone first.
//!
//! A record keeps operations in order, but a teardown removes it. A deploy that finds no record
//! therefore asks Temporal, so that it does not bring back a stack that was torn down since.

use super::client::final_report;
use super::pending::{RecordLocation, input_of, list_requests};
use crate::session::LockClaim;
use crate::task::StackTask;
use jiff::Timestamp;
use slipway_contract::failure::Failure;
use slipway_contract::step::{ASKED_AT, RequestTime};
use slipway_contract::workflow::{RETRY, TEARDOWN};
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::record::{OperationOutcome, Verb};
use temporalio_client::{Client, WorkflowExecution, WorkflowExecutionStatus};

/// The teardowns that Temporal remembers.
pub struct TeardownHistory {
    pub client: Client,
    /// The context in which this worker runs a teardown that names none.
    pub default_context: Option<String>,
}

impl TeardownHistory {
    /// Returns the workflow id of a teardown of this stack that is newer than the claim's request.
    pub async fn newer_than(
        &self,
        task: &StackTask,
        claim: &LockClaim,
    ) -> Result<Option<String>, Failure> {
        let deploy_asked_at = match claim.step.requested {
            Some(RequestTime::ByTemporalClock(time)) => Some(time),
            // Whoever reads the cluster's clock has also pinned the deploy to a record.
            Some(RequestTime::ByClusterClock(_)) => None,
            None => claim.scheduled,
        };
        let Some(since) = deploy_asked_at else { return Ok(None) };
        let query = format!("WorkflowType IN ('{TEARDOWN}', '{RETRY}') AND StartTime > '{since}'");
        let search = "the deploy could not look for a newer teardown";
        for workflow in list_requests(task, &self.client, query, search).await? {
            if self.has_overtaken(task, &workflow, since).await? {
                return Ok(Some(workflow.id().to_owned()));
            }
        }
        Ok(None)
    }

    async fn has_overtaken(
        &self,
        task: &StackTask,
        workflow: &WorkflowExecution,
        deploy_asked_at: Timestamp,
    ) -> Result<bool, Failure> {
        let stack = task.stack.name.as_str();
        // A workflow that a worker has begun names its stack, which saves reading its input.
        if workflow.memo().get::<String>("stack").ok().flatten().is_some_and(|it| it != stack) {
            return Ok(false);
        }
        let input = input_of(&self.client, workflow.id()).await?;
        let context = input.text("/context").or(self.default_context.as_deref());
        let is_of_this_stack = input["stack"] == stack
            && context == Some(task.cluster.context())
            && RecordLocation::of(task, None).is_targeted_by(workflow, &input);
        // A run may start long after its request: on another task queue, or as a batch's child.
        let was_asked_earlier = [ASKED_AT, "requested"]
            .iter()
            .any(|field| input.time(&format!("/{field}")).is_some_and(|at| at <= deploy_asked_at));
        let is_from_timer = !input["expiryTimer"].is_null();
        if !is_of_this_stack || was_asked_earlier || is_from_timer || input.is_true("/preview") {
            return Ok(false);
        }
        let is_retry = workflow.workflow_type() == RETRY;
        Ok(match workflow.status() {
            WorkflowExecutionStatus::Completed if is_retry => {
                let report = final_report(&self.client.get_workflow_handle(workflow.id())).await;
                report.operation == Verb::Teardown && report.outcome != OperationOutcome::Absent
            }
            WorkflowExecutionStatus::Completed => true,
            // The teardown will find no stack, or has just removed it. It is the newer request.
            WorkflowExecutionStatus::Running => !is_retry && !input.is_true("/gated"),
            _ => false,
        })
    }
}
