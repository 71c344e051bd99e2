//! Finds the requests for a stack that Temporal holds, and that its record may not know of.
//!
//! A request that was sent while no worker ran has left no trace in the cluster. A timer must not
//! get ahead of it.

use super::client::{RPC_TIMEOUT, query, with_timeout};
use crate::task::StackTask;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use slipway_contract::NamedWorkflow;
use slipway_contract::batch::{BatchArguments, BatchInput};
use slipway_contract::call::{self, Call};
use slipway_contract::extension::Extend;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::settings::Settings;
use slipway_contract::workflow::{BATCH, DEPLOY, RESTORE, RETRY, ROLLBACK, TEARDOWN};
use slipway_policy::batch::StackProgress;
use slipway_policy::identity::Label;
use slipway_policy::kubernetes::object::JsonFields;
use temporalio_client::errors::ClientError;
use temporalio_client::tonic::Code::{InvalidArgument, PermissionDenied, Unimplemented};
use temporalio_client::{Client, NamespacedClient, WorkflowExecution};
use temporalio_common::data_converters::SerializationContextData;
use temporalio_common::payload_visitor::decode_payloads;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

/// The workflows that may change what a timer is to do.
const REQUEST_WORKFLOWS: [&str; 10] = [
    DEPLOY,
    TEARDOWN,
    RETRY,
    ROLLBACK,
    RESTORE,
    BATCH,
    Extend::NAME,
    call::Protect::NAME,
    call::Dismiss::NAME,
    call::Cancel::NAME,
];

/// Returns the id of a running workflow that asks for a change to this stack, if there is one.
pub async fn pending_request(task: &StackTask, client: &Client) -> Result<Option<String>, Failure> {
    let types = REQUEST_WORKFLOWS.map(|name| format!("'{name}'")).join(", ");
    let query = format!("WorkflowType IN ({types}) AND ExecutionStatus = 'Running'");
    let search = "the timer could not look for waiting requests";
    let running = list_requests(task, client, query, search).await?;
    for workflow in &running {
        if targets_stack(task, client, workflow).await? {
            return Ok(Some(workflow.id().to_owned()));
        }
    }
    Ok(None)
}

/// Lists the workflows that fit the query. A server that will never answer it gives none, and a
/// warning that begins with `refusal`. Any other fault fails, since it does not mean "none".
pub(super) async fn list_requests(
    task: &StackTask,
    client: &Client,
    query: String,
    refusal: &str,
) -> Result<Vec<WorkflowExecution>, Failure> {
    let listing = client.list_workflows(query, Default::default()).try_collect::<Vec<_>>();
    match tokio::time::timeout(3 * RPC_TIMEOUT, listing).await {
        Ok(Ok(workflows)) => Ok(workflows),
        Ok(Err(ClientError::Rpc(status)))
            if matches!(status.code(), InvalidArgument | PermissionDenied | Unimplemented) =>
        {
            task.journal.warn(format!("{refusal}: {}", status.message()));
            Ok(Vec::new())
        }
        Ok(Err(error)) => Err(listing_failure().with_evidence([error])),
        Err(_) => Err(listing_failure()),
    }
}

fn listing_failure() -> Failure {
    Code::Unavailable.because("could not ask Temporal for the stack's other requests")
}

async fn targets_stack(
    task: &StackTask,
    client: &Client,
    workflow: &WorkflowExecution,
) -> Result<bool, Failure> {
    // A workflow that a worker has begun names its stack, which saves reading its input.
    let named = workflow.memo().get::<String>("stack").ok().flatten();
    if named.is_some_and(|stack| stack != task.stack.name.as_str()) {
        return Ok(false);
    }
    let input = input_of(client, workflow.id()).await?;
    if input.is_true("/preview") || input.is_true("/plan") || !input["expiryTimer"].is_null() {
        return Ok(false);
    }
    let aim = RecordLocation::of(task, task.target.record_uid.as_deref());
    if workflow.workflow_type() != BATCH {
        return Ok(
            input["stack"] == task.stack.name.as_str() && aim.is_targeted_by(workflow, &input)
        );
    }
    let is_this = |stack: &&Value| stack["name"] == task.stack.name.as_str();
    let mut entries = input.items("/stacks").iter().filter(is_this);
    if !entries.any(|stack| aim.is_targeted_by(workflow, stack)) {
        return Ok(false);
    }
    // A batch may run on long after it has dealt with this stack.
    let stacks = query(&client.get_workflow_handle(workflow.id())).await.unwrap_or_default().stacks;
    let mut own = stacks.iter().filter(|stack| stack.name == task.stack.name).peekable();
    Ok(own.peek().is_none()
        || own.any(|it| matches!(it.standing, StackProgress::Pending | StackProgress::Running)))
}

/// A cluster and a record namespace, to match against the inputs of workflows.
#[derive(Clone, Copy)]
pub struct RecordLocation<'a> {
    pub settings: &'a Settings,
    /// The kubeconfig context. `None` matches any cluster.
    pub context: Option<&'a str>,
    pub record_namespace: &'a Label,
    /// The UID of a stack's record, which tells its cluster better than a context's name does.
    pub record_uid: Option<&'a str>,
}

impl<'a> RecordLocation<'a> {
    pub fn of(task: &'a StackTask, record_uid: Option<&'a str>) -> Self {
        Self {
            settings: &task.settings,
            context: Some(task.cluster.context()),
            record_namespace: &task.stack.record_namespace,
            record_uid,
        }
    }

    /// Whether a request, or one stack of a batch, targets this cluster and record namespace.
    pub fn is_targeted_by(self, workflow: &WorkflowExecution, input: &Value) -> bool {
        let home =
            input.text("/recordNamespace").unwrap_or(self.settings.record_namespace.as_str());
        let queue = input.text("/taskQueue").unwrap_or(workflow.task_queue());
        let is_this_cluster = match (input.text("/recordUid").zip(self.record_uid), self.context) {
            (Some((pin, own)), _) => pin == own,
            (None, None) => true,
            (None, Some(context)) if !input.items("/contexts").is_empty() => {
                input.items("/contexts").contains(&context.into())
            }
            (None, Some(context)) => match input.text("/context") {
                Some(named) => named == context,
                None => queue == self.settings.task_queue,
            },
        };
        is_this_cluster && home == self.record_namespace.as_str()
    }

    /// Whether the workflow's input names this cluster and record namespace, and no other.
    pub async fn is_only_target_of(
        self,
        client: &Client,
        workflow_id: &str,
    ) -> Result<bool, Failure> {
        let input = input_of(client, workflow_id).await?;
        let is_here = |target: &Value| {
            let home = target.text("/recordNamespace");
            let named = target.items("/contexts").iter().map(Value::as_str);
            let mut contexts = named.chain(target.text("/context").map(Some)).peekable();
            let is_pinned = self.record_uid.is_some_and(|uid| target["recordUid"] == uid);
            home.unwrap_or(self.settings.record_namespace.as_str())
                == self.record_namespace.as_str()
                && (is_pinned
                    || (contexts.peek().is_some() && contexts.all(|it| it == self.context)))
        };
        Ok(match input.items("/stacks") {
            [] => is_here(&input),
            stacks => stacks.iter().chain(input.items("/pruning/stacks")).all(is_here),
        })
    }
}

/// Whether the caller may touch a workflow that the stack's record names. A tenant's own user can
/// write that record, so for a tenant the workflow's input must agree.
pub async fn may_touch(
    task: &StackTask,
    record_uid: &str,
    client: &Client,
    workflow_id: &str,
) -> Result<bool, Failure> {
    Ok(task.tenant.is_none()
        || RecordLocation::of(task, Some(record_uid))
            .is_only_target_of(client, workflow_id)
            .await?)
}

/// Reads a workflow's input from its history. Returns null if the workflow has gone since it was
/// listed, or this worker cannot read the input.
pub async fn input_of(client: &Client, id: &str) -> Result<Value, Failure> {
    let handle = client.get_workflow_handle::<NamedWorkflow>(id);
    let mut history = handle.fetch_history(Default::default());
    let first = async { Ok::<_, std::convert::Infallible>(history.next().await) };
    let event = match with_timeout(RPC_TIMEOUT, "read a waiting request", first).await? {
        Some(Ok(event)) => event,
        Some(Err(temporalio_client::errors::WorkflowInteractionError::NotFound(_))) | None => {
            return Ok(Value::Null);
        }
        Some(Err(error)) => return Err(listing_failure().with_evidence([error])),
    };
    let Some(Attributes::WorkflowExecutionStartedEventAttributes(mut started)) = event.attributes
    else {
        return Ok(Value::Null);
    };
    let codec = client.data_converter().codec();
    let decoding = decode_payloads(&mut started, codec, &SerializationContextData::None);
    // Such a request fails as soon as a worker takes it.
    if with_timeout(RPC_TIMEOUT, "decode a waiting request", decoding).await.is_err() {
        return Ok(Value::Null);
    }
    let payload = started.input.and_then(|input| input.payloads.into_iter().next());
    let input: Value =
        payload.and_then(|it| serde_json::from_slice(&it.data).ok()).unwrap_or_default();
    // A batch's defaults and variables may say which stacks it has, and where.
    let is_file = input.get("stacks").is_some() && !input.is_true("/isExpanded");
    let expanded = is_file.then(|| BatchInput::from_file(&input, &BatchArguments::default()).ok());
    Ok(expanded.flatten().map_or(input, |batch| serde_json::json!(batch)))
}
