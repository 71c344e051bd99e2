//! Sends notifications to the receivers of `[[notify]]`.
//!
//! A notification is handed to Temporal as one workflow for each receiver, whose id comes from the
//! notification's. So it can be handed over twice, and is then delivered once. An alert is marked
//! as told in the record only after that, and a worker's rounds send any that is still untold.

use crate::cluster::with_causes;
use crate::journal::Journal;
use crate::metrics;
use crate::store::StoredHead;
use crate::task::{Engine, StackTask};
use crate::temporal::client::{RPC_TIMEOUT, with_timeout};
use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use reqwest::redirect::Policy;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::notification::{
    Notification, NotificationDelivery, NotificationEvent, Receiver,
};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::report::Report;
use slipway_contract::settings::Settings;
use slipway_contract::view::is_listed;
use slipway_contract::{JsonWorkflow, workflow};
use slipway_policy::identity::Digest;
use slipway_policy::masking::Redactor;
use slipway_policy::record::Alert;
use std::time::Duration;
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::{Client, WorkflowIdReusePolicy, WorkflowStartOptions};

const POST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Notifier {
    engine: Engine,
    client: Client,
}

impl Notifier {
    /// None if the settings name no receiver.
    pub fn new(engine: &Engine, client: impl FnOnce() -> Client) -> Option<Self> {
        (!engine.settings.notify.is_empty())
            .then(|| Self { engine: engine.clone(), client: client() })
    }

    /// Starts a delivery to each receiver that wants it.
    pub async fn send(&self, notification: Notification) -> Result<(), Failure> {
        // Its text comes from a report or a record, whose Secret values are masked already.
        let notification = Redactor::default().mask(notification).into_inner();
        for receiver in Vec::from_iter(self.receivers_of(notification.event)) {
            let delivery = NotificationDelivery {
                receiver: receiver.key(),
                notification: notification.clone(),
            };
            (|| self.start(&delivery)).retry(ExponentialBuilder::default()).await?;
        }
        Ok(())
    }

    pub async fn send_or_warn(&self, notification: Notification) {
        if let Err(failure) = self.send(notification).await {
            tracing::warn!("{failure}");
        }
    }

    async fn start(&self, delivery: &NotificationDelivery) -> Result<(), Failure> {
        let options =
            WorkflowStartOptions::new(&self.engine.settings.task_queue, delivery.workflow_id())
                .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate);
        let start = async {
            let workflow = JsonWorkflow(workflow::NOTIFY.to_owned());
            match self.client.start_workflow(workflow, json!(delivery), options.build()).await {
                Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
                Err(error) => Err(error),
            }
        };
        with_timeout(RPC_TIMEOUT, "start a notification", start).await
    }

    /// Sends the alert that the stack's state calls for. If that fails, the next round sends it.
    pub async fn send_due_alert(&self, target: &Target) {
        let look = async {
            let journal = Journal::new(Report::default(), Default::default());
            let task = self.engine.task(target, journal).await?;
            let Some(stored) = task.store().read().await? else { return Ok(()) };
            self.alert(&task, &stored).await
        };
        if let Err(failure) = look.await {
            tracing::warn!("a notification has to wait: {}", failure.message);
        }
    }

    /// Returns the alert that these receivers have yet to get, and the digest that marks it as sent
    /// to them. The digest covers the receivers, since workers that share a record may have others.
    pub fn unsent_alert(&self, head: &StackHead, now: Timestamp) -> Option<(Alert, Digest)> {
        let alert = head.alert(now).filter(|_| is_listed(head, now))?;
        let receivers: Vec<String> =
            self.receivers_of(alert.kind.into()).map(Receiver::key).collect();
        let mark = Digest::of(json!([alert.key, receivers]).to_string().as_bytes());
        (!receivers.is_empty() && !head.was_alert_sent(&mark)).then_some((alert, mark))
    }

    fn receivers_of(&self, event: NotificationEvent) -> impl Iterator<Item = &Receiver> {
        self.engine.settings.notify.iter().filter(move |it| it.events.contains(&event))
    }

    async fn alert(&self, task: &StackTask, stored: &StoredHead) -> Result<(), Failure> {
        let head = &stored.head;
        let now = task.cluster.now();
        let Some((alert, mark)) = self.unsent_alert(head, now) else { return Ok(()) };
        // Name the context, since the reader's current one is not the worker's.
        let target = Target {
            context: Some(task.cluster.context().to_owned()),
            record_uid: Some(stored.uid().to_owned()),
            ..task.target.clone()
        };
        self.send(Notification::of_alert(&alert, &target, head, now)).await?;
        task.store().update_without_lock([StackHeadEvent::Told(mark)]).await.map(drop)
    }
}

/// Returns a receiver's URL, which may be a secret, and so is in no message.
pub fn url_of(receiver: &Receiver) -> Result<url::Url, String> {
    let name = receiver.url_env.as_deref().unwrap_or_default();
    let text = receiver.url.clone().or_else(|| std::env::var(name).ok());
    let url = text.and_then(|text| url::Url::parse(text.trim()).ok());
    url.filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or_else(|| format!("notify: the variable {name} does not hold an http or https URL"))
}

/// Makes one attempt at a delivery. Every failure is retryable, since the receiver may recover.
pub async fn post(settings: &Settings, delivery: &NotificationDelivery) -> Result<(), Failure> {
    let posted = request(settings, delivery).await;
    let result = if posted.is_ok() { "delivered" } else { "failed" };
    metrics::NOTIFICATIONS.with_label_values(&[result]).inc();
    posted.map_err(|why| {
        tracing::warn!("notification {} was not delivered: {why}", delivery.notification.id);
        Code::Unavailable.because("could not post the notification").with_evidence([why])
    })
}

async fn request(settings: &Settings, delivery: &NotificationDelivery) -> Result<(), String> {
    let NotificationDelivery { receiver, notification } = delivery;
    // In a rolling update, another worker's settings may have the receiver.
    let receiver = settings.notify.iter().find(|it| it.key() == *receiver);
    let url = url_of(receiver.ok_or("this worker's settings do not have the receiver")?)?;
    let context =
        notification.context.iter().flat_map(|it| form_urlencoded::byte_serialize(it.as_bytes()));
    let send = async {
        let client = reqwest::Client::builder().redirect(Policy::none()).timeout(POST_TIMEOUT);
        let mut request = client
            .build()?
            .post(url)
            .header(http::header::CONTENT_TYPE, "application/json")
            .header("ce-specversion", "1.0")
            .header("ce-id", &notification.id)
            .header("ce-source", format!("/slipway/{}", String::from_iter(context)))
            .header("ce-type", format!("dev.slipway.{}", notification.event))
            .header("ce-time", notification.time.to_string());
        if let Some(stack) = &notification.stack {
            request = request.header("ce-subject", stack);
        }
        request.body(json!(notification).to_string()).send().await
    };
    match send.await.map_err(|error| with_causes(&error.without_url()))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("the receiver answered {status}")),
    }
}
