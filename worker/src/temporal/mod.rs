//! The connection to Temporal: a configured server, or one that is embedded for a single command.

mod address;
mod codec;
mod converter;
mod embedded;
mod follow;
mod gate;
mod launch;
pub mod nexus;
pub mod serve;
mod signing;

pub use address::TemporalAddress;
pub use embedded::program;
pub use follow::stop_signal;
pub use launch::{Launch, Launcher};

use codec::RemoteCodec;
use slipway_activities::temporal::client::{NamedWorkflowHandle, RPC_TIMEOUT, with_timeout};
use slipway_contract::failure::Failure;
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, NamespacedClient};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::nexus::v1::endpoint_target;
use temporalio_common::protos::temporal::api::operatorservice::v1::ListNexusEndpointsRequest;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeNamespaceRequest, DescribeTaskQueueRequest,
};

/// How recently a live worker must have polled. A poll lasts a minute.
const POLL_SECONDS: i64 = 75;

#[derive(Clone)]
pub struct Temporal {
    /// The client whose calls join the current trace.
    client: Client,
    /// The untraced client, for inspecting workflows, which is no part of an operation's trace.
    pub quiet: Client,
    pub address: String,
    pub codec: Option<RemoteCodec>,
}

impl Temporal {
    pub fn workflow(&self, id: &str) -> NamedWorkflowHandle {
        self.quiet.get_workflow_handle(id)
    }

    /// Waits until the codec answers, if there is one. Call it before a request, which has a
    /// deadline, while this wait has none.
    pub async fn await_codec(&self) -> Result<(), Failure> {
        futures::future::OptionFuture::from(self.codec.as_ref().map(RemoteCodec::wait))
            .await
            .unwrap_or(Ok(()))
    }

    /// Checks that the server answers, and has our namespace.
    pub async fn check(&self) -> Result<(), Failure> {
        let request =
            DescribeNamespaceRequest { namespace: self.quiet.namespace(), ..Default::default() };
        let what =
            format!("find the namespace {} in Temporal at {}", request.namespace, self.address);
        let mut service = self.quiet.connection().workflow_service();
        with_timeout(RPC_TIMEOUT, &what, service.describe_namespace(request.into_request()))
            .await
            .map(drop)
    }

    /// Returns the workers that have recently polled a task queue.
    pub async fn pollers(&self, queue: &str, kind: TaskQueueType) -> Result<Vec<String>, Failure> {
        let request = DescribeTaskQueueRequest {
            namespace: self.quiet.namespace(),
            task_queue: Some(TaskQueue { name: queue.to_owned(), ..Default::default() }),
            task_queue_type: kind.into(),
            ..Default::default()
        };
        let mut service = self.quiet.connection().workflow_service();
        let described = with_timeout(
            RPC_TIMEOUT,
            "describe the task queue",
            service.describe_task_queue(request.into_request()),
        )
        .await?
        .into_inner();
        let since = jiff::Timestamp::now().as_second() - POLL_SECONDS;
        Ok(described
            .pollers
            .into_iter()
            .filter(|poller| poller.last_access_time.is_some_and(|at| at.seconds > since))
            .map(|poller| poller.identity)
            .collect())
    }

    /// Returns the names of the Nexus endpoints that target a task queue of our namespace.
    pub async fn endpoints_for(&self, queue: &str) -> Result<Vec<String>, Failure> {
        let mut request = ListNexusEndpointsRequest::default();
        let mut names = Vec::new();
        let own = endpoint_target::Variant::Worker(endpoint_target::Worker {
            namespace: self.quiet.namespace(),
            task_queue: queue.to_owned(),
        });
        let mut service = self.quiet.connection().operator_service();
        loop {
            let listing = service.list_nexus_endpoints(request.clone().into_request());
            let page =
                with_timeout(RPC_TIMEOUT, "list the Nexus endpoints", listing).await?.into_inner();
            for spec in page.endpoints.into_iter().filter_map(|endpoint| endpoint.spec) {
                if spec.target.and_then(|target| target.variant).as_ref() == Some(&own) {
                    names.push(spec.name);
                }
            }
            if page.next_page_token.is_empty() {
                return Ok(names);
            }
            request.next_page_token = page.next_page_token;
        }
    }

    /// Returns when the workflow's history has more than `length` events, or cannot be read.
    async fn wait_for_history_event(&self, id: &str, length: i64) {
        let execution = WorkflowExecution { workflow_id: id.to_owned(), ..Default::default() };
        slipway_activities::temporal::client::await_event(&self.quiet, execution, |event| {
            event.event_id > length
        })
        .await;
    }
}
