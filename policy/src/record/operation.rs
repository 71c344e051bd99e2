//! One operation on a stack, as its record keeps it.

use super::{Ledger, OperationMandate, OperationOutcome, Ticket, Verb, format};
use crate::identity::Digest;
use crate::text::period::Period;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// How long a workflow has to record that its gate has expired.
const GATE_MARGIN: Period = Period::seconds(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[serde(bound(deserialize = "Request: DeserializeOwned, Report: DeserializeOwned"))]
pub struct OperationRecord<Request, Report> {
    pub id: String,
    pub verb: Verb,
    pub workflow_id: String,
    /// Names the activity, if someone else's workflow called one as a whole operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    /// The id of the timer that started the operation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer: Option<String>,
    pub by: String,
    /// When the operation was requested, which orders it among the stack's operations.
    pub requested: Option<Timestamp>,
    /// When the operation took the lock.
    pub started: Timestamp,
    pub outcome: OperationOutcome,
    /// The bundle that it deploys, whatever has become of its source.
    pub bundle: Option<Digest>,
    /// The values and the tests of that bundle's chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart_inputs: Option<Digest>,
    /// The input that would repeat the operation, without its escapes.
    #[serde(deserialize_with = "format::or_none")]
    pub request: Option<Request>,
    /// The final report, or the one that shows what its gate holds back.
    #[serde(deserialize_with = "format::or_none")]
    pub report: Option<Report>,
    #[serde(default)]
    pub ledger: Ledger,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<OpenGate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warrant: Option<OperationMandate>,
    /// Who dismissed the outcome as needing no more attention.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed_by: Option<String>,
}

/// An approval that an operation is waiting for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenGate {
    /// The digest of the blob that lists everything to be approved.
    pub list: Digest,
    /// When the gate expires. Format 1 stored no deadline.
    pub deadline: Option<Timestamp>,
}

impl<Request, Report> OperationRecord<Request, Report> {
    /// An operation that takes the lock at `now`.
    pub fn new(ticket: &Ticket, verb: Verb, workflow_id: &str, by: &str, now: Timestamp) -> Self {
        Self {
            id: ticket.operation.clone(),
            verb,
            workflow_id: workflow_id.to_owned(),
            activity: None,
            timer: None,
            by: by.to_owned(),
            requested: Some(ticket.requested),
            started: now,
            outcome: OperationOutcome::Running,
            bundle: None,
            chart_inputs: None,
            request: None,
            report: None,
            ledger: Ledger::default(),
            gate: None,
            warrant: None,
            dismissed_by: None,
        }
    }

    pub(super) fn has_expired_gate(&self, now: Timestamp) -> bool {
        let deadline = self.gate.as_ref().and_then(|gate| gate.deadline);
        self.outcome == OperationOutcome::AwaitingApproval
            && deadline.is_some_and(|deadline| GATE_MARGIN.after(deadline) < now)
    }
}
