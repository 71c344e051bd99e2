//! Looking at workflows from outside, for the CLI and for the calls that a worker serves.

use futures::TryStreamExt;
use slipway_contract::activity::DescribeWorker;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::{NamedWorkflow, workflow};
use slipway_policy::record::Verb;
use std::time::Duration;
use temporalio_client::errors::WorkflowGetResultError;
use temporalio_client::tonic::Code::{InvalidArgument, PermissionDenied, Unauthenticated};
use temporalio_client::{Client, WorkflowExecution, WorkflowHandle};
use temporalio_common::error::IncomingError;
use temporalio_common::protos::temporal::api::enums::v1::PendingActivityState;
use temporalio_common::protos::temporal::api::failure::v1::Failure as TemporalFailure;
use temporalio_common::{ActivityDefinition, HasWorkflowDefinition, QueryDefinition};

pub const PATIENCE: Duration = Duration::from_secs(10);

pub type Handle = WorkflowHandle<Client, NamedWorkflow>;

/// The stack's name first, for Temporal's UI. The record's UID tells stacks of one name in other clusters apart.
pub fn id_prefix(stack: &str, verb: Verb, record_uid: &str) -> String {
    format!("{stack}-{verb}-{}-", record_uid.split('-').next().unwrap_or_default())
}

pub async fn within<T, E: std::fmt::Display>(
    patience: Duration,
    what: &str,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    let result = tokio::time::timeout(patience, call)
        .await
        .map_err(|_| "no answer".to_owned())
        .and_then(|result| result.map_err(|error| error.to_string()));
    result.map_err(|cause| Code::Unavailable.because(format!("could not {what}")).showing([cause]))
}

/// Nothing, if the server cannot say.
pub async fn list(client: &Client, query: String) -> Vec<WorkflowExecution> {
    let listed = client.list_workflows(query, Default::default()).try_collect();
    within(PATIENCE, "list workflows", listed).await.unwrap_or_default()
}

/// The ids of the running workflows that fit the query.
pub async fn running(client: &Client, query: &str) -> Vec<String> {
    let workflows = list(client, format!("{query} AND ExecutionStatus = 'Running'")).await;
    workflows.iter().map(|workflow| workflow.id().to_owned()).collect()
}

/// The workflow's report, however it ends. An outage of Temporal is waited out.
pub async fn ending(handle: &Handle) -> Report {
    result(handle).await.unwrap_or_else(|report| *report)
}

/// As [`ending`], for a workflow whose success is not a report.
pub async fn result<W: HasWorkflowDefinition>(
    handle: &WorkflowHandle<Client, W>,
) -> Result<W::Output, Box<Report>> {
    loop {
        let report = match handle.get_result(Default::default()).await {
            Ok(output) => return Ok(output),
            Err(WorkflowGetResultError::Failed(cause)) => match *cause {
                IncomingError::Application(failure) => Report::failed(
                    failure.details().ok().flatten(),
                    Code::Unavailable.because(&failure),
                ),
                other => Report::failed(None, Code::Unavailable.because(other)),
            },
            Err(WorkflowGetResultError::Cancelled { details }) => {
                Report::failed(details.deserialize().ok(), Failure::cancelled())
            }
            Err(WorkflowGetResultError::Rpc(status))
                if !matches!(
                    status.code(),
                    InvalidArgument | PermissionDenied | Unauthenticated
                ) =>
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            Err(other) => Report::failed(
                None,
                Code::Unavailable.because(format!(
                    "{other}; the next deploy or teardown carries on from the record"
                )),
            ),
        };
        return Err(Box::new(report));
    }
}

/// What a running workflow is doing.
pub enum Activity {
    /// No worker has ever picked it up.
    Unstarted,
    /// Nothing has picked its next task up.
    Queued,
    Running {
        id: String,
        progress: Box<Progress>,
    },
    Retrying {
        attempt: i32,
        after: String,
    },
    Paused {
        id: String,
    },
    /// The workflow itself knows. It has nothing new to say until its history grows.
    Between {
        history_length: i64,
    },
}

pub async fn activity(handle: &Handle) -> Result<Activity, Failure> {
    /// Its start, and the scheduling of its first task.
    const FIRST_EVENTS: i64 = 2;
    let described = within(PATIENCE, "reach Temporal", handle.describe(Default::default())).await?;
    let is_batch = described.workflow_type() == workflow::BATCH;
    let described = described.into_raw();
    // A batch says itself what its activities are for, and so does a wait for another task queue.
    let mut steps = described.pending_activities.into_iter().filter(|pending| {
        !is_batch
            && pending.activity_type.as_ref().is_none_or(|it| it.name != DescribeWorker.name())
    });
    let Some(pending) = steps.next() else {
        let is_queued =
            described.pending_workflow_task.is_some_and(|task| task.started_time.is_none());
        let info = described.workflow_execution_info.unwrap_or_default();
        let is_first_run = info.execution.is_none_or(|run| run.run_id == info.first_run_id);
        return Ok(match info.history_length {
            FIRST_EVENTS if is_queued && is_first_run => Activity::Unstarted,
            _ if is_queued => Activity::Queued,
            history_length => Activity::Between { history_length },
        });
    };
    let beat = pending
        .heartbeat_details
        .as_ref()
        .and_then(|details| serde_json::from_slice(&details.payloads.first()?.data).ok());
    Ok(match (pending.state(), pending.last_failure) {
        _ if pending.paused => Activity::Paused { id: pending.activity_id },
        (PendingActivityState::Scheduled, Some(failure)) => {
            Activity::Retrying { attempt: pending.attempt, after: message_of(failure) }
        }
        (PendingActivityState::Scheduled, None) => Activity::Queued,
        _ => Activity::Running { id: pending.activity_id, progress: beat.unwrap_or_default() },
    })
}

/// With a codec, a failure's message travels in a payload.
pub fn message_of(failure: TemporalFailure) -> String {
    let decoded = failure.encoded_attributes.and_then(|payload| {
        let attributes: serde_json::Value = serde_json::from_slice(&payload.data).ok()?;
        attributes["message"].as_str().map(str::to_owned)
    });
    decoded.unwrap_or(failure.message)
}

struct ProgressQuery;

impl QueryDefinition for ProgressQuery {
    type Workflow = NamedWorkflow;
    type Input = ();
    type Output = Progress;

    fn name(&self) -> &str {
        workflow::PROGRESS
    }
}

/// Needs a worker.
pub async fn query(handle: &Handle) -> Option<Progress> {
    within(Duration::from_secs(3), "query", handle.query(ProgressQuery, (), Default::default()))
        .await
        .ok()
}
