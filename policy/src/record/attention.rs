//! Whether a stack needs a person, and why.

use super::{Head, Life, Outcome, RevisionState, Verb};
use jiff::Timestamp;

/// Why a stack needs a person.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// A timer's time is up, and no teardown has begun.
    Overdue,
    /// The last operation ended in this way.
    Operation(Outcome),
    /// The workloads are stopped, and no timer will tear the stack down.
    LapsedHold,
    /// A teardown has work left. A try that is running changes nothing about that.
    UnfinishedTeardown,
    /// An Apply succeeded, and the wait that followed it did not.
    NotReady,
}

impl<Request, Report> Head<Request, Report> {
    /// The one answer that `list`, `status`, the gauge and `retry --all` give.
    pub fn trouble(&self, now: Timestamp) -> Option<Trouble> {
        let outcome = self.outcome(now);
        if self.overdue(now).is_some() {
            return Some(Trouble::Overdue);
        }
        if self.is_dismissed() {
            return None;
        }
        if outcome.needs_a_person() {
            return Some(Trouble::Operation(outcome));
        }
        match &self.life {
            Life::TearingDown(teardown) | Life::Retaining(teardown) => {
                let is_stuck = teardown.stuck_since.is_some() || !outcome.is_open();
                is_stuck.then_some(Trouble::UnfinishedTeardown)
            }
            _ if outcome.is_open() => None,
            Life::Held { timer, .. } => {
                (timer.is_none() || self.protected_by.is_some()).then_some(Trouble::LapsedHold)
            }
            Life::Running => {
                let state = self.revisions.last().map(|latest| latest.state);
                (state == Some(RevisionState::NotReady)).then_some(Trouble::NotReady)
            }
            Life::TornDown { .. } => None,
        }
    }

    pub fn needs_a_person(&self, now: Timestamp) -> bool {
        self.trouble(now).is_some()
    }

    pub fn is_dismissed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.dismissed_by.is_some())
    }

    /// Takes the stack off the list, and ends whatever would have gone on without a person. It does
    /// nothing if another operation than `operation` has run since.
    pub(super) fn dismiss(&mut self, operation: Option<&str>, by: String, now: Timestamp) {
        let is_same = self.last.as_ref().map(|last| last.id.as_str()) == operation;
        if !is_same || !self.needs_a_person(now) {
            return;
        }
        if let Some(id) = self.overdue(now).map(|timer| timer.id.clone()) {
            self.disarm(&id);
        }
        self.withdraw_mandate();
        // Its worker may come back.
        let is_teardown = self.last.as_ref().is_some_and(|last| last.verb == Verb::Teardown);
        if is_teardown && self.outcome(now) == Outcome::Interrupted {
            self.withdraw_own_mandate();
        }
        if let Some(last) = &mut self.last {
            last.dismissed_by = Some(by);
        }
    }

    pub fn is_kept(&self, now: Timestamp) -> bool {
        self.life.kept_until().is_some_and(|until| until > now)
    }

    /// Whether it is a torn-down stack's record whose time is up, and that nobody is using.
    pub fn is_spent(&self, now: Timestamp) -> bool {
        self.life.kept_until().is_some_and(|until| until <= now)
            && self.queue.is_empty()
            && !self.is_locked(now)
            && !self.outcome(now).is_open()
    }
}
