//! Decides which alert a stack calls for, and remembers the alerts already sent.

use super::{AttentionReason, Head, Lifecycle, OperationOutcome, RevisionState, Verb};
use crate::identity::Digest;
use jiff::Timestamp;
use serde_json::json;

/// How many sent alerts the head remembers. A teardown's tries may alternate between a few
/// problems, and each worker's receivers have marks of their own.
const MAX_SENT_ALERTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AlertKind {
    NeedsAPerson,
    AwaitingApproval,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub kind: AlertKind,
    /// Identifies the alert within its stack. A retry that ends in the same way has the same key.
    pub key: Digest,
}

impl<Request, Report> Head<Request, Report> {
    /// The alert that the stack's state calls for, whether or not it has been sent.
    pub fn alert(&self, now: Timestamp) -> Option<Alert> {
        let alert = |kind, subject: serde_json::Value| {
            Some(Alert { kind, key: Digest::of(subject.to_string().as_bytes()) })
        };
        let last = self.last.as_ref();
        let outcome = self.outcome(now);
        if outcome == OperationOutcome::AwaitingApproval {
            let gate = last.and_then(|last| Some((&last.id, &last.gate.as_ref()?.list)));
            return alert(AlertKind::AwaitingApproval, json!(gate));
        }
        let trouble = self.trouble(now).filter(|_| outcome != OperationOutcome::Running)?;
        let is_teardown =
            self.life != Lifecycle::Running || last.is_some_and(|last| last.verb == Verb::Teardown);
        // The state that a failure leaves behind is the same trouble as that failure.
        let trouble = match trouble {
            AttentionReason::NotReady => AttentionReason::Operation(OperationOutcome::Failed),
            AttentionReason::UnfinishedTeardown => {
                AttentionReason::Operation(self.teardown_outcome())
            }
            other => other,
        };
        // After a batch's rollback, the alert is still about the release that was rolled back.
        let mut latest = self.revisions.iter().rev();
        let is_way_back =
            latest.next().is_some_and(|it| it.rollback_to.is_some()) && self.failed_after_success();
        let undone = latest.next().filter(|_| is_way_back).map(|it| &it.bundle);
        let subject =
            json!([self.last_well, trouble, is_teardown, undone.or(self.asked_for.as_ref())]);
        alert(AlertKind::NeedsAPerson, subject)
    }

    pub fn was_alert_sent(&self, mark: &Digest) -> bool {
        self.told.contains(mark)
    }

    pub(super) fn record_alert_sent(&mut self, key: Digest) {
        if !self.told.contains(&key) {
            self.told.insert(0, key);
            self.told.truncate(MAX_SENT_ALERTS);
        }
    }

    /// Marks the stack as healthy, so that its next problem is alerted even if it looks the same.
    pub(super) fn mark_healthy(&mut self) {
        self.last_well = self.last.as_ref().map(|last| last.id.clone());
        self.told.clear();
    }

    /// Marks the stack as healthy if the operation ended well. An Apply called on its own does not
    /// count until a wait has shown that its revision is ready.
    pub(super) fn mark_healthy_after(&mut self, outcome: OperationOutcome) {
        let is_alone = self.last.as_ref().is_some_and(|last| last.activity.is_some());
        let is_unproven = self.revisions.last().is_some_and(|it| it.state != RevisionState::Ready);
        let has_ended_well =
            matches!(outcome, OperationOutcome::Succeeded | OperationOutcome::Held);
        if has_ended_well && !(is_alone && is_unproven) && !self.failed_after_success() {
            self.mark_healthy();
        }
    }
}
