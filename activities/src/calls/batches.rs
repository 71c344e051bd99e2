//! The running batches, which only Temporal knows of.

use super::Context;
use crate::concurrently;
use crate::task::Task;
use crate::temporal::client::{list, query};
use crate::temporal::pending::{Aim, input_of};
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use slipway_contract::remedy::Remedy;
use slipway_contract::view::Row;
use slipway_contract::workflow::BATCH;
use slipway_policy::batch::Standing;
use slipway_policy::identity::Label;
use slipway_policy::object::Fields;
use slipway_policy::record::Outcome;
use std::fmt;
use std::time::Duration;
use temporalio_client::WorkflowExecution;

/// `list` and `status` need no Temporal, so they do not wait long for one.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RunningBatch {
    pub id: String,
    pub task_queue: String,
    /// None if no worker answers for it.
    pub progress: Option<Progress>,
}

/// Returns each running batch that has a stack in this place, and of this name if one is given.
pub async fn running_batches(
    context: &Context,
    aim: Aim<'_>,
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
                name.is_none_or(|name| stack["name"] == name.as_str()) && aim.fits(batch, stack)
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

/// Whether the batch has stacks only in this place. A tenant is told nothing more of any other.
pub async fn is_wholly_in(context: &Context, aim: Aim<'_>, id: &str) -> bool {
    let Some(client) = (context.temporal)().await else { return false };
    aim.holds(&client, id).await.unwrap_or(false)
}

/// A stack's place in a batch that has yet to come to it.
pub struct AwaitedTurn {
    /// None if the caller may not know it.
    batch: Option<String>,
    stage: Option<Label>,
    /// The gate of its own stage is open.
    is_at_gate: bool,
    reason: String,
}

pub async fn awaited_turn(
    context: &Context,
    task: &Task,
    record_uid: Option<&str>,
) -> Option<AwaitedTurn> {
    let name = &task.stack.name;
    let aim = Aim::of(task, record_uid);
    let batches = running_batches(context, aim, Some(name)).await;
    let turn = batches.into_iter().find_map(|RunningBatch { id, progress, .. }| {
        let progress = progress?;
        let namesakes = || progress.stacks.iter().filter(|stack| stack.name == *name);
        let in_context =
            namesakes().find(|it| it.context.as_deref() == Some(task.cluster.context()));
        let own =
            in_context.or(namesakes().next()).filter(|it| it.standing == Standing::Pending)?;
        Some(AwaitedTurn {
            batch: Some(id),
            stage: own.stage.clone(),
            is_at_gate: progress.gate.is_some() && progress.stage == own.stage,
            reason: own.reason.clone(),
        })
    })?;
    if task.tenant.is_some() && !is_wholly_in(context, aim, turn.batch.as_deref()?).await {
        return Some(AwaitedTurn {
            batch: None,
            stage: None,
            is_at_gate: false,
            reason: String::new(),
        });
    }
    Some(turn)
}

/// Waits while a batch has yet to come to the stack, and returns how long that took.
pub async fn await_turn(context: &Context, task: &Task) -> Result<Duration, Failure> {
    let (clock, mut waited) = (task.wait("turn"), Duration::ZERO);
    while let Some(turn) = awaited_turn(context, task, None).await {
        if clock.is_over() {
            return Err(Code::Timeout.because(format!("after {}, {turn}", task.timeout)));
        }
        task.journal.begin(format!("waiting, since {turn}"), 0);
        tokio::time::sleep(Duration::from_secs(1)).await;
        waited = Duration::from_secs(clock.elapsed().as_secs());
    }
    Ok(waited)
}

impl fmt::Display for AwaitedTurn {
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

impl AwaitedTurn {
    pub fn add_to(self, row: &mut Row, ways: &mut Vec<Remedy>) {
        let turn = self.to_string();
        let Self { batch, stage, is_at_gate, .. } = self;
        if row.outcome == Outcome::Absent && row.operation.is_none() {
            row.outcome = if is_at_gate { Outcome::AwaitingApproval } else { Outcome::Running };
            row.reason.clear();
        }
        row.reason = if row.reason.is_empty() { turn } else { format!("{}; {turn}", row.reason) };
        if let Some(batch) = batch.as_ref().filter(|_| is_at_gate) {
            ways.extend([Remedy::ApproveStage(batch.clone()), Remedy::RejectStage(batch.clone())]);
        }
        row.batch = batch;
        row.stage = stage;
    }
}
