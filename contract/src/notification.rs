//! The notifications that are posted to the receivers of `[[notify]]`.

use crate::input::Target;
use crate::record::StackHead;
use crate::remedy::{Remedy, batch_command};
use crate::report::Report;
use crate::view::{StackRow, last_report, next_remedies};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_policy::identity::{Digest, Label};
use slipway_policy::record::{Alert, AlertKind, OperationOutcome, Verb};
use slipway_policy::text::{counted, short_list, shortened};

const CAUSE_BYTES: usize = 500;

/// An event that a receiver can subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NotificationEvent {
    NeedsAPerson,
    AwaitingApproval,
    Finished,
}
slipway_policy::display_as_serialized!(NotificationEvent);

impl From<AlertKind> for NotificationEvent {
    fn from(kind: AlertKind) -> Self {
        match kind {
            AlertKind::NeedsAPerson => Self::NeedsAPerson,
            AlertKind::AwaitingApproval => Self::AwaitingApproval,
        }
    }
}

/// A webhook that receives notifications: one `[[notify]]` of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Receiver {
    /// The URL to post notifications to.
    pub url: Option<String>,
    /// The worker's environment variable that holds the URL. Give it in place of `url`.
    pub url_env: Option<String>,
    /// The events to post. Default: `needs-a-person` and `awaiting-approval`.
    pub events: Vec<NotificationEvent>,
}

impl Default for Receiver {
    fn default() -> Self {
        let events = vec![NotificationEvent::NeedsAPerson, NotificationEvent::AwaitingApproval];
        Self { url: None, url_env: None, events }
    }
}

impl Receiver {
    /// Returns a hash that identifies the receiver in Temporal's history, which must not hold its
    /// URL.
    pub fn key(&self) -> String {
        short_hash(json!([self.url, self.url_env]))
    }
}

/// The JSON body that is posted to a receiver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    /// An id for deduplication. It is the same at every delivery, and for every retry that ends in
    /// the same trouble.
    pub id: String,
    pub event: NotificationEvent,
    pub time: Timestamp,
    /// The message for people, ready to display.
    pub text: String,
    /// The stack's name, or null for a batch.
    pub stack: Option<String>,
    pub context: Option<String>,
    pub operation: Option<Verb>,
    pub outcome: OperationOutcome,
    pub workflow_id: Option<String>,
    pub trace_id: Option<String>,
    /// The commands that a person would run next.
    pub next: Vec<String>,
}

/// The input of `slipway.Notify`, which posts one notification to one receiver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NotificationDelivery {
    /// The receiver's [`Receiver::key`].
    pub receiver: String,
    pub notification: Notification,
}

impl NotificationDelivery {
    /// Returns the delivery's workflow id. Temporal starts each id only once, whoever asks for it.
    pub fn workflow_id(&self) -> String {
        format!("notify-{}-{:.8}", self.notification.id, self.receiver)
    }
}

fn short_hash(subject: serde_json::Value) -> String {
    Digest::of(subject.to_string().as_bytes()).short(32).to_owned()
}

/// Builds a message from a headline, the first few causes and the first suggested command.
fn text(headline: String, causes: &[String], next: &[String]) -> String {
    const MAX_CAUSES: usize = 3;
    let one_line = |line: &String| shortened(&line.replace('\n', " "), CAUSE_BYTES);
    let causes = causes.iter().take(MAX_CAUSES).map(one_line);
    let command = next.first().map(|command| format!("Next: {command}"));
    Vec::from_iter([headline].into_iter().chain(causes).chain(command)).join("\n")
}

impl Notification {
    /// Builds the notification of a stack's alert. `target` must have a context and a record UID.
    pub fn of_alert(alert: &Alert, target: &Target, head: &StackHead, now: Timestamp) -> Self {
        let row = StackRow::new(target.stack.to_string(), head, now);
        let report = last_report(head, now).unwrap_or_default();
        let subject = format!("{} in {}", row.stack, target.context.as_deref().unwrap_or_default());
        let verb = row.operation.unwrap_or_default();
        let mut remedies = next_remedies(&row, Some(head));
        let (headline, causes) = match alert.kind {
            AlertKind::AwaitingApproval => {
                remedies.push(Remedy::Status);
                let by = row.by.as_deref().unwrap_or_default();
                let headline = format!("The {verb} of {subject}, by {by}, waits for approval.");
                (headline, gate_summary(&report))
            }
            AlertKind::NeedsAPerson => {
                remedies.insert(0, Remedy::Status);
                let ending = format!(": its {verb} {}", outcome_phrase(row.outcome));
                let ending = if row.outcome.needs_a_person() { ending.as_str() } else { "" };
                let evidence = report.error.iter().flat_map(|failure| &failure.evidence).take(2);
                let mut causes = vec![row.reason.clone()];
                causes.extend(
                    evidence
                        .filter(|_| report.blocked.is_empty() && !head.failed_after_success())
                        .cloned(),
                );
                (format!("{subject} needs a person{ending}."), causes)
            }
        };
        let next: Vec<String> = remedies.iter().map(|remedy| remedy.command(target)).collect();
        Self {
            id: short_hash(json!([target.record_uid, alert.key])),
            event: alert.kind.into(),
            time: now,
            text: text(headline, &causes, &next),
            stack: Some(row.stack),
            context: target.context.clone(),
            operation: row.operation,
            outcome: row.outcome,
            workflow_id: row.workflow_id,
            trace_id: report.trace_id,
            next,
        }
    }

    /// Builds the notification that an operation or a batch has ended. `operation` is its id.
    pub fn of_end(operation: &str, report: &Report, now: Timestamp) -> Self {
        let subject = match (&report.stack, &report.context) {
            (Some(stack), Some(context)) => format!("of {stack} in {context}"),
            (Some(stack), None) => format!("of {stack}"),
            (None, _) => report.workflow_id.clone().unwrap_or_default(),
        };
        let revision = report.revision.map(|number| format!(", as revision {number}"));
        let headline = format!(
            "The {} {subject} {}{}.",
            report.operation,
            outcome_phrase(report.outcome),
            revision.unwrap_or_default()
        );
        let verdict = report.error.iter().map(|failure| &failure.message);
        let evidence = report.error.iter().flat_map(|failure| &failure.evidence);
        let causes: Vec<String> = verdict.chain(evidence).cloned().collect();
        let next = if report.ok { &[][..] } else { &report.next };
        Self {
            id: short_hash(json!([NotificationEvent::Finished, operation])),
            event: NotificationEvent::Finished,
            time: now,
            text: text(headline, &causes, next),
            stack: report.stack.as_ref().map(ToString::to_string),
            context: report.context.clone(),
            operation: Some(report.operation),
            outcome: report.outcome,
            workflow_id: report.workflow_id.clone(),
            trace_id: report.trace_id.clone(),
            next: report.next.clone(),
        }
    }

    /// Builds the notification of a batch failure that no stack's record shows, such as a failed
    /// verification.
    pub fn of_failed_batch(run: &str, report: &Report, now: Timestamp) -> Self {
        let event = NotificationEvent::NeedsAPerson;
        let next = Vec::from_iter(report.workflow_id.iter().map(|id| batch_command("status", id)));
        let ended = Self::of_end(run, &Report { next, ..report.clone() }, now);
        Self { id: short_hash(json!([event, run])), event, ..ended }
    }

    /// Builds the notification that a stage waits for approval. `gate` is the gate's digest.
    pub fn of_stage(
        batch: &str,
        stage: &Label,
        gate: &Digest,
        stacks: impl IntoIterator<Item = impl std::fmt::Display>,
        now: Timestamp,
    ) -> Self {
        let next = ["approve", "reject", "status"].map(|verb| batch_command(verb, batch)).to_vec();
        let headline = format!("Stage {stage} of batch {batch} waits for approval.");
        Self {
            id: short_hash(json!([batch, gate])),
            event: NotificationEvent::AwaitingApproval,
            time: now,
            text: text(headline, &[format!("It deploys {}.", short_list(stacks))], &next),
            stack: None,
            context: None,
            operation: Some(Verb::Batch),
            outcome: OperationOutcome::AwaitingApproval,
            workflow_id: Some(batch.to_owned()),
            trace_id: None,
            next,
        }
    }
}

/// Returns the words that complete "the deploy …" for an outcome.
fn outcome_phrase(outcome: OperationOutcome) -> String {
    match outcome {
        OperationOutcome::Succeeded | OperationOutcome::Failed => outcome.to_string(),
        OperationOutcome::Retained => "left something in place".to_owned(),
        OperationOutcome::Absent => "found no such stack".to_owned(),
        OperationOutcome::Held => "is on hold".to_owned(),
        _ => format!("was {outcome}"),
    }
}

/// Summarises the changes that wait at a gate, in at most one line.
fn gate_summary(held: &Report) -> Vec<String> {
    let changes = held.counts.iter().filter(|(action, _)| action.changes_something());
    let changes = changes.map(|(action, count)| format!("{action} {}", counted(*count, "object")));
    let hooks =
        (!held.hooks.is_empty()).then(|| format!("run {}", counted(held.hooks.len(), "hook")));
    let all: Vec<String> = changes.chain(hooks).collect();
    Vec::from_iter((!all.is_empty()).then(|| format!("It would {}.", all.join(", "))))
}
