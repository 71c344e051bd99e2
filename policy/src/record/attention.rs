//! Whether a stack needs a person, and why.

use super::{Head, Lifecycle, OperationOutcome, RevisionState, Verb};
use crate::report::failure::Failure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Why a stack needs a person.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum AttentionReason {
    /// A timer's time is up, and no teardown has begun.
    Overdue,
    /// The last operation ended in this way.
    Operation(OperationOutcome),
    /// The workloads are stopped, and no timer will tear the stack down.
    LapsedHold,
    /// A teardown has work left. A try that is running changes nothing about that.
    UnfinishedTeardown,
    /// An Apply succeeded, and the wait that followed it did not.
    NotReady,
}

/// A failure that came after an operation had succeeded, or that made a batch roll the stack back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionFailure {
    pub failure: Failure,
    pub blame: FailureOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureOrigin {
    /// The stack's own release failed, so it needs a person.
    Stack,
    /// Another part of its batch failed.
    Batch,
}

impl RevisionFailure {
    /// The head is written whole at every renewal of the lock, so the evidence is cut short.
    pub fn new(failure: &Failure, blame: FailureOrigin) -> Self {
        const EVIDENCE_BYTES: usize = 4 * 1024;
        Self { failure: failure.abridged(EVIDENCE_BYTES), blame }
    }
}

impl<Request, Report> Head<Request, Report> {
    /// The latest revision's `RevisionFailure`, unless a hold or a teardown has begun since.
    pub fn setback(&self) -> Option<&RevisionFailure> {
        let (revision, setback) = self.setback.as_ref()?;
        let is_current = self.revisions.last().is_some_and(|latest| latest.number == *revision);
        (is_current && self.life == Lifecycle::Running).then_some(setback)
    }

    /// Whether the last operation counts as failed, although its own work succeeded.
    pub fn failed_after_success(&self) -> bool {
        let made_by = self.revisions.last().map(|latest| &latest.operation);
        self.setback().is_some_and(|setback| setback.blame == FailureOrigin::Stack)
            && made_by == self.last.as_ref().map(|last| &last.id)
    }

    pub(super) fn note_setback(&mut self, revision: u32, setback: RevisionFailure) {
        let is_meant =
            |latest: &&super::Revision| latest.number == revision && latest.rollback_to.is_some();
        if self.revisions.last().filter(is_meant).is_some() {
            self.setback = Some((revision, setback));
        }
    }

    /// Records the result of a wait for this revision that ran outside any operation.
    pub(super) fn note_wait(&mut self, revision: u32, failure: Option<Failure>) {
        let state = |head: &Self| head.revisions.last().map(|latest| latest.state);
        let before = state(self);
        self.revisions.waited_for(revision, failure.is_none());
        match failure {
            _ if state(self) == before => {}
            Some(failure) => {
                self.setback =
                    Some((revision, RevisionFailure::new(&failure, FailureOrigin::Stack)))
            }
            None => {
                self.setback = None;
                self.mark_healthy();
            }
        }
    }

    /// The outcome to report for an unfinished teardown, whatever the last operation was.
    pub fn teardown_outcome(&self) -> OperationOutcome {
        if self.life.has_ended() { OperationOutcome::Retained } else { OperationOutcome::Blocked }
    }

    /// Why the stack needs a person, if it does. `list`, `status`, the gauge, the notifications and
    /// `retry --all` all use this answer.
    pub fn trouble(&self, now: Timestamp) -> Option<AttentionReason> {
        let outcome = self.outcome(now);
        if self.overdue(now).is_some() {
            return Some(AttentionReason::Overdue);
        }
        // An unused head only holds a bundle for a deploy that has not begun.
        if self.is_dismissed() || self.is_unused() {
            return None;
        }
        if outcome.needs_a_person() {
            return Some(AttentionReason::Operation(outcome));
        }
        match &self.life {
            Lifecycle::TearingDown(teardown) | Lifecycle::Retaining(teardown) => {
                let is_stuck = teardown.stuck_since.is_some() || !outcome.is_open();
                is_stuck.then_some(AttentionReason::UnfinishedTeardown)
            }
            _ if outcome.is_open() => None,
            Lifecycle::Held { timer, .. } => (timer.is_none() || self.protected_by.is_some())
                .then_some(AttentionReason::LapsedHold),
            Lifecycle::Running => {
                let state = self.revisions.last().map(|latest| latest.state);
                (state == Some(RevisionState::NotReady)).then_some(AttentionReason::NotReady)
            }
            Lifecycle::TornDown { .. } => None,
        }
    }

    pub fn needs_a_person(&self, now: Timestamp) -> bool {
        self.trouble(now).is_some()
    }

    pub fn is_dismissed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.dismissed_by.is_some())
    }

    /// Marks the stack as needing no attention, and stops its overdue timer and teardown retries.
    /// Does nothing if an operation other than `operation` has run since.
    pub(super) fn dismiss(&mut self, operation: Option<&str>, by: String, now: Timestamp) {
        let is_same = self.last.as_ref().map(|last| last.id.as_str()) == operation;
        if !is_same || !self.needs_a_person(now) {
            return;
        }
        if let Some(id) = self.overdue(now).map(|timer| timer.id.clone()) {
            self.disarm(&id);
        }
        self.withdraw_mandate();
        // The interrupted teardown's worker may come back, and must not carry on.
        let is_teardown = self.last.as_ref().is_some_and(|last| last.verb == Verb::Teardown);
        if is_teardown && self.outcome(now) == OperationOutcome::Interrupted {
            self.withdraw_own_mandate();
        }
        if let Some(last) = &mut self.last {
            last.dismissed_by = Some(by);
        }
        self.mark_healthy();
    }

    pub fn is_within_retention(&self, now: Timestamp) -> bool {
        self.life.kept_until().is_some_and(|until| until > now)
    }

    /// Whether this is a torn-down stack's record that is past its retention and not in use.
    pub fn is_past_retention(&self, now: Timestamp) -> bool {
        self.life.kept_until().is_some_and(|until| until <= now)
            && self.queue.is_empty()
            && !self.is_locked(now)
            && !self.outcome(now).is_open()
    }
}
