//! Inspects workflows through a Temporal client, for the CLI and for the calls that a worker
//! serves.

use futures::TryStreamExt;
use slipway_contract::activity::DescribeWorker;
use slipway_contract::answer::SendOptions;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::{NamedWorkflow, workflow};
use slipway_policy::identity::{Digest, Label};
use slipway_policy::record::Verb;
use std::time::Duration;
use temporalio_client::NamespacedClient;
use temporalio_client::errors::WorkflowGetResultError;
use temporalio_client::tonic::Code::{InvalidArgument, PermissionDenied, Unauthenticated};
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, WorkflowExecuteUpdateOptions, WorkflowExecution, WorkflowHandle};
use temporalio_common::data_converters::SerializationContextData;
use temporalio_common::error::IncomingError;
use temporalio_common::payload_visitor::decode_payloads;
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution as Execution;
use temporalio_common::protos::temporal::api::enums::v1::PendingActivityState;
use temporalio_common::protos::temporal::api::failure::v1::Failure as TemporalFailure;
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeWorkflowExecutionRequest, DescribeWorkflowExecutionResponse,
    GetWorkflowExecutionHistoryRequest,
};
use temporalio_common::{
    ActivityDefinition, HasWorkflowDefinition, QueryDefinition, UpdateDefinition,
};

pub const RPC_TIMEOUT: Duration = Duration::from_secs(10);

pub type NamedWorkflowHandle = WorkflowHandle<Client, NamedWorkflow>;

/// Returns the prefix of an operation's workflow id. The stack's name comes first, for Temporal's
/// UI. The record's UID tells apart stacks of one name in different clusters.
pub fn id_prefix(stack: &str, verb: Verb, record_uid: &str) -> String {
    format!("{stack}-{verb}-{}-", record_uid.split('-').next().unwrap_or_default())
}

/// Like [`id_prefix`], for a caller who cannot read the record. A hash of the context and the
/// record namespace stands in for the record's UID.
pub fn remote_id_prefix(workflow: &str, target: &Target) -> String {
    let home = target.record_namespace.clone().unwrap_or_else(Label::default_record_namespace);
    let place = Digest::of(serde_json::json!([target.context, home]).to_string().as_bytes());
    format!("{}-{}-{}-", target.stack, type_in_id(workflow), place.short(8))
}

/// Returns a workflow's type as its id spells it: `status` for `slipway.Status`.
pub fn type_in_id(workflow: &str) -> String {
    workflow.trim_start_matches("slipway.").to_lowercase()
}

/// Awaits a call to Temporal with a timeout. An error or a timeout becomes "could not {what}".
pub async fn with_timeout<T, E: std::fmt::Display>(
    timeout: Duration,
    what: &str,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    let result = tokio::time::timeout(timeout, call)
        .await
        .map_err(|_| "no answer".to_owned())
        .and_then(|result| result.map_err(|error| error.to_string()));
    result.map_err(|cause| {
        Code::Unavailable.because(format!("could not {what}")).with_evidence([cause])
    })
}

/// Lists the workflows that fit the query. The list is empty if the server cannot answer.
pub async fn list(client: &Client, query: String) -> Vec<WorkflowExecution> {
    let listed = client.list_workflows(query, Default::default()).try_collect();
    with_timeout(RPC_TIMEOUT, "list workflows", listed).await.unwrap_or_default()
}

/// Returns the ids of the running workflows that fit the query.
pub async fn running(client: &Client, query: &str) -> Vec<String> {
    let workflows = list(client, format!("{query} AND ExecutionStatus = 'Running'")).await;
    workflows.iter().map(|workflow| workflow.id().to_owned()).collect()
}

/// Waits for the workflow to end, and returns its report. It retries through an outage of Temporal.
pub async fn final_report(handle: &NamedWorkflowHandle) -> Report {
    result(handle).await.unwrap_or_else(|report| *report)
}

/// Like [`final_report`], for a workflow whose successful result is not a report.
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
pub enum WorkflowProgressState {
    /// No worker has taken its next task, or none could carry it out.
    Queued {
        /// Whether the workflow has done nothing at all so far.
        is_unstarted: bool,
        is_failing: bool,
    },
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
    /// A worker is running its workflow task, so its progress is about to change.
    Deciding,
    /// No task or step is pending, so only the `progress` query can say more. Its answer stays the
    /// same until the history grows.
    Between {
        history_length: i64,
    },
}

/// Describes a workflow, and leaves its payloads encoded. The SDK's own method fails on an encoded
/// summary.
pub(super) async fn describe(
    client: &Client,
    execution: Execution,
) -> Result<DescribeWorkflowExecutionResponse, Failure> {
    let request = DescribeWorkflowExecutionRequest {
        namespace: client.namespace(),
        execution: Some(execution),
    };
    let mut service = client.connection().workflow_service();
    let described = with_timeout(
        RPC_TIMEOUT,
        "reach Temporal",
        service.describe_workflow_execution(request.into_request()),
    );
    Ok(described.await?.into_inner())
}

/// A workflow's type, and whether it is still running.
pub struct WorkflowSummary {
    pub workflow_type: String,
    pub is_running: bool,
}

/// Looks a workflow up. Returns `None` if there is no such workflow, or the server cannot answer.
pub async fn workflow_summary(handle: &NamedWorkflowHandle) -> Option<WorkflowSummary> {
    let execution =
        Execution { workflow_id: handle.info().workflow_id.clone(), ..Default::default() };
    let info = describe(handle.client(), execution).await.ok()?.workflow_execution_info?;
    Some(WorkflowSummary {
        is_running: info.close_time.is_none(),
        workflow_type: info.r#type?.name,
    })
}

pub async fn activity(handle: &NamedWorkflowHandle) -> Result<WorkflowProgressState, Failure> {
    /// The events of a new workflow: its start, and the scheduling of its first task. That task's
    /// failure adds two, and later failures are not recorded.
    const FIRST_EVENTS: i64 = 2;
    let client = handle.client();
    let workflow_id = handle.info().workflow_id.clone();
    let mut described = describe(client, Execution { workflow_id, ..Default::default() }).await?;
    let info = described.workflow_execution_info.take().unwrap_or_default();
    let decoding = decode_payloads(
        &mut described,
        client.data_converter().codec(),
        &SerializationContextData::None,
    );
    with_timeout(RPC_TIMEOUT, "read the workflow's progress", decoding).await?;
    let is_batch = info.r#type.is_some_and(|it| it.name == workflow::BATCH);
    // Skip a batch's activities and a probe of another task queue: the workflow describes those.
    let mut steps = described.pending_activities.into_iter().filter(|pending| {
        !is_batch
            && pending.activity_type.as_ref().is_none_or(|it| it.name != DescribeWorker.name())
    });
    let Some(pending) = steps.next() else {
        let task = described.pending_workflow_task;
        let is_failing = task.is_some_and(|task| task.attempt > 2);
        match task {
            None => {
                return Ok(WorkflowProgressState::Between { history_length: info.history_length });
            }
            Some(task) if task.started_time.is_some() && !is_failing => {
                return Ok(WorkflowProgressState::Deciding);
            }
            Some(_) => {}
        }
        let is_first_run = info.execution.is_none_or(|run| run.run_id == info.first_run_id);
        let is_unstarted =
            is_first_run && info.history_length <= FIRST_EVENTS + if is_failing { 2 } else { 0 };
        return Ok(WorkflowProgressState::Queued { is_unstarted, is_failing });
    };
    let beat = pending
        .heartbeat_details
        .as_ref()
        .and_then(|details| serde_json::from_slice(&details.payloads.first()?.data).ok());
    Ok(match (pending.state(), pending.last_failure) {
        _ if pending.paused => WorkflowProgressState::Paused { id: pending.activity_id },
        (PendingActivityState::Scheduled, Some(failure)) => {
            WorkflowProgressState::Retrying { attempt: pending.attempt, after: message_of(failure) }
        }
        (PendingActivityState::Scheduled, None) => {
            WorkflowProgressState::Queued { is_unstarted: false, is_failing: false }
        }
        _ => WorkflowProgressState::Running {
            id: pending.activity_id,
            progress: beat.unwrap_or_default(),
        },
    })
}

/// Returns a failure's message, which travels in a payload if there is a codec.
fn message_of(failure: TemporalFailure) -> String {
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

/// Runs the `progress` query, which needs a worker to answer.
pub async fn query(handle: &NamedWorkflowHandle) -> Option<Progress> {
    with_timeout(
        Duration::from_secs(3),
        "query",
        handle.query(ProgressQuery, (), Default::default()),
    )
    .await
    .ok()
}

struct Update(&'static str);

impl UpdateDefinition for Update {
    type Workflow = NamedWorkflow;
    type Input = serde_json::Value;
    type Output = serde_json::Value;
    fn name(&self) -> &str {
        self.0
    }
}

/// Sends the update `approve` or `reject`.
pub async fn send_answer(client: &Client, options: SendOptions) -> Result<(), Failure> {
    use temporalio_client::errors::WorkflowUpdateError::{Failed, NotFound};
    let SendOptions { workflow_id, approved, answer, update_id } = options;
    let update = if approved { workflow::APPROVE } else { workflow::REJECT };
    let handle: NamedWorkflowHandle = client.get_workflow_handle(&workflow_id);
    let options = WorkflowExecuteUpdateOptions::builder().maybe_update_id(update_id).build();
    let sending = handle.execute_update(Update(update), serde_json::json!(answer), options);
    match tokio::time::timeout(3 * RPC_TIMEOUT, sending).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(Failed(mut failure))) => {
            // The SDK hands over the failure of an update as it came.
            let codec = client.data_converter().codec();
            let _ = decode_payloads(&mut *failure, codec, &SerializationContextData::None).await;
            Err(Code::Rejected.because(message_of(*failure)))
        }
        Ok(Err(NotFound(_))) => Err(Code::Rejected.because(format!(
            "the workflow {workflow_id} is not running in this Temporal namespace; `slipway retry` asks again"
        ))),
        Ok(Err(error)) => {
            Err(Code::Unavailable.because(format!("could not {update}")).with_evidence([error]))
        }
        Err(_) => {
            Err(Code::Unavailable.because("no worker has taken the answer; `slipway doctor` says why"))
        }
    }
}

/// Returns when the workflow's history has such an event, has ended, or cannot be read.
pub async fn await_event(
    client: &Client,
    execution: Execution,
    is_awaited: impl Fn(&HistoryEvent) -> bool,
) {
    let mut request = GetWorkflowExecutionHistoryRequest {
        namespace: client.namespace(),
        execution: Some(execution),
        wait_new_event: true,
        ..Default::default()
    };
    let mut service = client.connection().workflow_service();
    while let Ok(page) =
        service.get_workflow_execution_history(request.clone().into_request()).await
    {
        let page = page.into_inner();
        let mut events = page.history.iter().flat_map(|history| &history.events);
        if page.next_page_token.is_empty() || events.any(&is_awaited) {
            return;
        }
        request.next_page_token = page.next_page_token;
    }
}
