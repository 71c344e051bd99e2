//! Looks up running batches in Temporal, the only place that knows of them.

use super::CallContext;
use crate::concurrently;
use crate::task::StackTask;
use crate::temporal::client::{list, query};
use crate::temporal::pending::{RecordLocation, input_of};
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use slipway_contract::remedy::Remedy;
use slipway_contract::view::StackRow;
use slipway_contract::workflow::BATCH;
use slipway_policy::batch::StackProgress;
use slipway_policy::identity::Label;
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::record::OperationOutcome;
use std::fmt;
use std::time::Duration;
use temporalio_client::WorkflowExecution;

/// The time limit for a lookup. It is short, since `list` and `status` work without Temporal.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RunningBatch {
    pub id: String,
    pub task_queue: String,
    /// The batch's progress, or `None` if no worker answers the query.
    pub progress: Option<Progress>,
}

/// Returns the running batches that have a stack within `aim`, and of this name if one is given.
pub async fn running_batches(
    context: &CallContext,
    aim: RecordLocation<'_>,
    name: Option<&Label>,
) -> Vec<RunningBatch> {
    let lookup = async {
        let client = (context.temporal)().await?;
        let filter = format!("WorkflowType = '{BATCH}' AND ExecutionStatus = 'Running'");
        let batches = list(&client, filter).await;
        let one = async |batch: &WorkflowExecution| {
            let input =
                input_of(&client, batch.id()).await.ok().filter(|it| !it.is_true("/plan"))?;
            let is_meant = |stack: &Value| {
                name.is_none_or(|name| stack["name"] == name.as_str())
                    && aim.is_targeted_by(batch, stack)
            };
            input.items("/stacks").iter().any(is_meant).then_some(())?;
            Some(RunningBatch {
                id: batch.id().to_owned(),
                task_queue: batch.task_queue().to_owned(),
                progress: query(&client.get_workflow_handle(batch.id())).await,
            })
        };
        let reads: Vec<_> = batches.iter().map(&one).collect();
        Some(concurrently(reads).await.into_iter().flatten().collect())
    };
    tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await.ok().flatten().unwrap_or_default()
}

/// Whether all of the batch's stacks are within `aim`. A tenant gets no details of any other batch.
pub async fn is_batch_within(context: &CallContext, aim: RecordLocation<'_>, id: &str) -> bool {
    let Some(client) = (context.temporal)().await else { return false };
    aim.is_only_target_of(&client, id).await.unwrap_or(false)
}

/// A stack's pending deploy in a batch that has not reached it yet.
pub struct PendingBatchDeploy {
    /// The batch's workflow id, or `None` if the caller may not know it.
    batch: Option<String>,
    stage: Option<Label>,
    /// Whether the stack's own stage is waiting for approval.
    is_at_gate: bool,
    reason: String,
}

pub async fn pending_batch_deploy(
    context: &CallContext,
    task: &StackTask,
    record_uid: Option<&str>,
) -> Option<PendingBatchDeploy> {
    let name = &task.stack.name;
    let aim = RecordLocation::of(task, record_uid);
    let batches = running_batches(context, aim, Some(name)).await;
    let turn = batches.into_iter().find_map(|RunningBatch { id, progress, .. }| {
        let progress = progress?;
        let namesakes = || progress.stacks.iter().filter(|stack| stack.name == *name);
        let in_context =
            namesakes().find(|it| it.context.as_deref() == Some(task.cluster.context()));
        let own =
            in_context.or(namesakes().next()).filter(|it| it.standing == StackProgress::Pending)?;
        Some(PendingBatchDeploy {
            batch: Some(id),
            stage: own.stage.clone(),
            is_at_gate: progress.gate.is_some() && progress.stage == own.stage,
            reason: own.reason.clone(),
        })
    })?;
    if task.tenant.is_some() && !is_batch_within(context, aim, turn.batch.as_deref()?).await {
        return Some(PendingBatchDeploy {
            batch: None,
            stage: None,
            is_at_gate: false,
            reason: String::new(),
        });
    }
    Some(turn)
}

/// Waits until no batch has a deploy of the stack pending, and returns how long that took.
pub async fn wait_for_batch_deploy(
    context: &CallContext,
    task: &StackTask,
) -> Result<Duration, Failure> {
    let clock = task.wait("turn");
    let mut waited = Duration::ZERO;
    while let Some(turn) = pending_batch_deploy(context, task, None).await {
        if clock.has_timed_out() {
            return Err(Code::Timeout.because(format!("after {}, {turn}", task.timeout)));
        }
        task.journal.begin(format!("waiting, since {turn}"), 0);
        tokio::time::sleep(Duration::from_secs(1)).await;
        waited = Duration::from_secs(clock.elapsed().as_secs());
    }
    Ok(waited)
}

impl fmt::Display for PendingBatchDeploy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = self.stage.as_ref().map(|stage| format!("stage {stage} of "));
        let Some(batch) = &self.batch else { return write!(f, "it is still to come in a batch") };
        write!(
            f,
            "it is still to come in {}batch {batch}: {}",
            stage.unwrap_or_default(),
            self.reason
        )
    }
}

impl PendingBatchDeploy {
    /// Shows the pending deploy in the stack's status row, and adds the remedies for its gate.
    pub fn add_to(self, row: &mut StackRow, remedies: &mut Vec<Remedy>) {
        let turn = self.to_string();
        let Self { batch, stage, is_at_gate, .. } = self;
        if row.outcome == OperationOutcome::Absent && row.operation.is_none() {
            row.outcome = if is_at_gate {
                OperationOutcome::AwaitingApproval
            } else {
                OperationOutcome::Running
            };
            row.reason.clear();
        }
        row.reason = if row.reason.is_empty() { turn } else { format!("{}; {turn}", row.reason) };
        if let Some(batch) = batch.as_ref().filter(|_| is_at_gate) {
            remedies
                .extend([Remedy::ApproveStage(batch.clone()), Remedy::RejectStage(batch.clone())]);
        }
        row.batch = batch;
        row.stage = stage;
    }
}
