//! Serves the Nexus service with Temporal's plain calls, since the Rust SDK has no handler for it.
//!
//! Each operation starts the workflow of its name. Temporal itself then hands that workflow's
//! result to the caller, so the handler keeps no state, and any worker can take the next request.

use super::Temporal;
use serde_json::{Value, json};
use slipway_activities::temporal::client::{RPC_TIMEOUT, remote_id_prefix, type_in_id};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::nexus::{SERVICE, bind, workflow_of};
use slipway_contract::report::Report;
use slipway_contract::settings::{NexusEndpoint, Settings};
use slipway_contract::{WorkflowArgument, parse};
use slipway_policy::identity::Digest;
use std::collections::HashMap;
use std::time::Duration;
use temporalio_client::tonic::{self, IntoRequest};
use temporalio_client::{NamespacedClient, grpc::WorkflowService};
use temporalio_common::data_converters::SerializationContextData;
use temporalio_common::error::{OutgoingError, OutgoingWorkflowError};
use temporalio_common::payload_visitor::encode_payloads;
use temporalio_common::protos::temporal::api::common::v1::{
    Callback, Header, Payload, Payloads, WorkflowExecution, WorkflowType, callback,
};
use temporalio_common::protos::temporal::api::enums::v1::WorkflowIdReusePolicy;
use temporalio_common::protos::temporal::api::nexus::v1::{
    self as nexus, CancelOperationRequest, HandlerError, StartOperationRequest, request, response,
    start_operation_response as started, workflow_event_link_from_nexus,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    PollNexusTaskQueueRequest, PollNexusTaskQueueResponse, RequestCancelWorkflowExecutionRequest,
    RespondNexusTaskCompletedRequest, RespondNexusTaskFailedRequest, StartWorkflowExecutionRequest,
};

/// How many requests of one endpoint are handled at once.
const POLLERS: usize = 4;
/// The server ends a poll after a minute.
const POLL_TIMEOUT: Duration = Duration::from_secs(70);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// The header in which the SDKs' OpenTelemetry interceptors keep a workflow's trace context.
const TRACE_HEADER: &str = "_tracer-data";

/// Serves every endpoint of the settings. It never ends, unless there is none.
pub async fn serve(temporal: &Temporal, settings: &Settings) {
    let endpoints = settings.nexus.iter().flat_map(|endpoint| [endpoint; POLLERS]);
    let handlers = endpoints.map(|endpoint| Handler { temporal, settings, endpoint }.run());
    futures::future::join_all(handlers).await;
}

struct Handler<'a> {
    temporal: &'a Temporal,
    settings: &'a Settings,
    endpoint: &'a NexusEndpoint,
}

/// Builds an error of a kind from the Nexus specification. Temporal retries only `UNAVAILABLE`.
fn handler_error(kind: &str, message: impl ToString) -> Box<HandlerError> {
    let failure = nexus::Failure { message: message.to_string(), ..Default::default() };
    Box::new(HandlerError {
        error_type: kind.to_owned(),
        failure: Some(failure),
        ..Default::default()
    })
}

fn unavailable(message: impl ToString) -> Box<HandlerError> {
    handler_error("UNAVAILABLE", message)
}

fn from_status(status: &tonic::Status) -> Box<HandlerError> {
    match status.code() {
        tonic::Code::InvalidArgument => handler_error("BAD_REQUEST", status.message()),
        _ => unavailable(status.message()),
    }
}

/// Converts a failure to Nexus's own form, the only one that a server before 1.31 accepts.
#[expect(deprecated, reason = "it is for the servers that know no other")]
fn for_older_server(answer: started::Variant) -> Result<started::Variant, Box<HandlerError>> {
    let started::Variant::Failure(failure) = answer else { return Ok(answer) };
    Ok(started::Variant::OperationError(nexus::UnsuccessfulOperationError {
        operation_state: "failed".to_owned(),
        failure: Some(failure.try_into().map_err(unavailable)?),
    }))
}

fn task_queue(name: &str) -> Option<TaskQueue> {
    Some(TaskQueue { name: name.to_owned(), ..Default::default() })
}

fn short_digest(text: &str, digits: usize) -> String {
    Digest::of(text.as_bytes()).short(digits).to_owned()
}

fn trace_header(headers: &HashMap<String, String>) -> Option<Header> {
    headers.get("traceparent")?;
    let known = ["traceparent", "tracestate", "baggage"].into_iter();
    let carrier: Value =
        known.filter_map(|name| Some((name, headers.get(name)?.as_str()))).collect();
    let metadata = [("encoding".to_owned(), b"json/plain".to_vec())].into();
    let payload = Payload { metadata, data: carrier.to_string().into(), ..Default::default() };
    Some(Header { fields: [(TRACE_HEADER.to_owned(), payload)].into() })
}

impl Handler<'_> {
    fn service(&self) -> Box<dyn WorkflowService> {
        self.temporal.quiet.connection().workflow_service()
    }

    fn namespace(&self) -> String {
        self.temporal.quiet.namespace()
    }

    fn identity(&self) -> String {
        self.temporal.quiet.identity()
    }

    async fn run(self) {
        loop {
            if let Err(status) = self.take_one_task().await {
                let queue = &self.endpoint.task_queue;
                tracing::warn!("could not serve Nexus on task queue {queue}: {}", status.message());
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    async fn take_one_task(&self) -> Result<(), tonic::Status> {
        let namespace = self.namespace();
        let identity = self.identity();
        let mut poll = PollNexusTaskQueueRequest {
            namespace: namespace.clone(),
            identity: identity.clone(),
            task_queue: task_queue(&self.endpoint.task_queue),
            ..Default::default()
        }
        .into_request();
        poll.set_timeout(POLL_TIMEOUT);
        let PollNexusTaskQueueResponse { task_token, request, poller_group_id, .. } =
            self.service().poll_nexus_task_queue(poll).await?.into_inner();
        let Some(request) = request else { return Ok(()) };
        // By then Temporal has given up on this attempt, and will send another.
        let Ok(handled) = tokio::time::timeout(RPC_TIMEOUT, self.handle(request)).await else {
            return Ok(());
        };
        match handled {
            Ok(variant) => {
                let response = Some(nexus::Response { variant: Some(variant) });
                let answer = RespondNexusTaskCompletedRequest {
                    namespace,
                    identity,
                    task_token,
                    response,
                    poller_group_id,
                };
                self.service().respond_nexus_task_completed(answer.into_request()).await.map(drop)
            }
            Err(error) => {
                #[expect(deprecated, reason = "every server version takes this form")]
                let answer = RespondNexusTaskFailedRequest {
                    namespace,
                    identity,
                    task_token,
                    error: Some(*error),
                    failure: None,
                    poller_group_id,
                };
                self.service().respond_nexus_task_failed(answer.into_request()).await.map(drop)
            }
        }
    }

    async fn handle(
        &self,
        request: nexus::Request,
    ) -> Result<response::Variant, Box<HandlerError>> {
        match request.variant {
            Some(request::Variant::StartOperation(start)) => {
                let answer = self.start(start, trace_header(&request.header)).await?;
                let is_recent =
                    request.capabilities.is_some_and(|it| it.temporal_failure_responses);
                let variant = Some(if is_recent { answer } else { for_older_server(answer)? });
                Ok(response::Variant::StartOperation(nexus::StartOperationResponse { variant }))
            }
            Some(request::Variant::CancelOperation(cancel)) => {
                self.cancel(cancel).await?;
                Ok(response::Variant::CancelOperation(Default::default()))
            }
            None => Err(handler_error("NOT_IMPLEMENTED", "Slipway does not know this request")),
        }
    }

    /// Returns the part of a workflow's id that identifies the endpoint that started it.
    fn tag(&self) -> String {
        short_digest(&self.endpoint.task_queue, 10)
    }

    /// Returns the workflow id for a request, which is the same if the request is repeated. It
    /// begins like the CLI's ids, so that `cancel` finds it.
    fn workflow_id(&self, workflow: &str, input: &Value, request_id: &str) -> String {
        let prefix = match parse::<Target>(input) {
            Ok(target) => remote_id_prefix(workflow, &target),
            Err(_) => format!("{}-", type_in_id(workflow)),
        };
        format!("{prefix}{}-{}", self.tag(), short_digest(request_id, 20))
    }

    async fn start(
        &self,
        request: StartOperationRequest,
        header: Option<Header>,
    ) -> Result<started::Variant, Box<HandlerError>> {
        let StartOperationRequest { service, operation, payload, .. } = &request;
        let workflow = workflow_of(operation).filter(|_| service == SERVICE).ok_or_else(|| {
            handler_error("NOT_FOUND", format!("there is no operation {service}/{operation}"))
        })?;
        let converter = self.temporal.quiet.data_converter();
        let context = SerializationContextData::None;
        let decoded = converter.from_payload(&context, payload.clone().unwrap_or_default()).await;
        let bound = decoded
            .map_err(|error| {
                Code::InvalidInput.because(format!("the input cannot be read: {error}"))
            })
            .and_then(|WorkflowArgument(input)| {
                bind(workflow, input, self.endpoint, self.settings)
            });
        let input = match bound {
            Ok(input) => input,
            Err(failure) => return self.refuse(operation, failure).await,
        };
        let request_id = Some(request.request_id).filter(|id| !id.is_empty());
        let request_id = request_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let id = self.workflow_id(workflow, &input, &request_id);
        let links: Vec<_> = request.links.iter().flat_map(workflow_event_link_from_nexus).collect();
        let mut callback =
            callback::Nexus { url: request.callback, header: request.callback_header };
        // The workflow may end before this request is answered.
        callback.header.insert("nexus-operation-token".to_owned(), id.clone());
        let callback = Some(callback).filter(|it| !it.url.is_empty()).map(callback::Variant::Nexus);
        let callback = callback.map(|it| Callback { variant: Some(it), links: links.clone() });
        let payloads = converter.to_payloads(&context, &input).await.map_err(unavailable)?;
        let start = StartWorkflowExecutionRequest {
            namespace: self.namespace(),
            identity: self.identity(),
            workflow_id: id.clone(),
            workflow_type: Some(WorkflowType { name: workflow.to_owned() }),
            task_queue: task_queue(&self.settings.task_queue),
            input: Some(Payloads { payloads }),
            request_id,
            workflow_id_reuse_policy: WorkflowIdReusePolicy::RejectDuplicate.into(),
            completion_callbacks: Vec::from_iter(callback),
            header,
            links,
            ..Default::default()
        };
        let links = match self.service().start_workflow_execution(start.into_request()).await {
            Ok(answer) => vec![self.link_to(&id, &answer.into_inner().run_id)],
            // The same request already started the workflow, which has since continued as new.
            Err(status) if status.code() == tonic::Code::AlreadyExists => Vec::new(),
            Err(status) => return Err(from_status(&status)),
        };
        let running = started::Async { operation_token: id, links, ..Default::default() };
        Ok(started::Variant::AsyncSuccess(running))
    }

    fn link_to(&self, workflow_id: &str, run_id: &str) -> nexus::Link {
        let namespace = self.namespace();
        let namespace =
            percent_encoding::utf8_percent_encode(&namespace, percent_encoding::NON_ALPHANUMERIC);
        nexus::Link {
            url: format!(
                "temporal:///namespaces/{namespace}/workflows/{workflow_id}/{run_id}/history\
                 ?referenceType=EventReference&eventID=1&eventType=WorkflowExecutionStarted"
            ),
            r#type: "temporal.api.common.v1.Link.WorkflowEvent".to_owned(),
        }
    }

    /// Fails the operation just as its workflow would fail.
    async fn refuse(
        &self,
        operation: &str,
        failure: Failure,
    ) -> Result<started::Variant, Box<HandlerError>> {
        let queue = &self.endpoint.task_queue;
        tracing::warn!(code = %failure.code, "refused {operation} on task queue {queue}: {failure}");
        let verb = parse(&json!(operation.to_lowercase())).unwrap_or_default();
        let report = Report::failed(Some(Report::new(verb, None)), failure.clone());
        let error = OutgoingWorkflowError::Application(Box::new(report.into_failure(failure)));
        let converter = self.temporal.quiet.data_converter();
        let context = SerializationContextData::None;
        let mut failure = converter.to_failure(&context, OutgoingError::Workflow(error));
        encode_payloads(&mut failure, converter.codec(), &context).await.map_err(unavailable)?;
        Ok(started::Variant::Failure(failure))
    }

    async fn cancel(&self, request: CancelOperationRequest) -> Result<(), Box<HandlerError>> {
        let workflow_id = request.operation_token;
        let unknown = || handler_error("NOT_FOUND", "this endpoint has no such operation");
        if workflow_id.rsplit('-').nth(1) != Some(&self.tag()) {
            return Err(unknown());
        }
        let cancel = RequestCancelWorkflowExecutionRequest {
            namespace: self.namespace(),
            identity: self.identity(),
            workflow_execution: Some(WorkflowExecution { workflow_id, ..Default::default() }),
            ..Default::default()
        };
        match self.service().request_cancel_workflow_execution(cancel.into_request()).await {
            Ok(_) => Ok(()),
            Err(status) if status.code() == tonic::Code::NotFound => Err(unknown()),
            Err(status) => Err(from_status(&status)),
        }
    }
}
