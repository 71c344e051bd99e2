//! What people are to be told of a stack, and what they have been told already.

use super::{Head, Life, Outcome, RevisionState, Trouble, Verb};
use crate::identity::Digest;
use jiff::Timestamp;
use serde_json::json;

/// A teardown's tries may go back and forth between a few troubles, and each worker's receivers
/// have marks of their own.
const TOLD_REMEMBERED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AlertKind {
    NeedsAPerson,
    AwaitingApproval,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub kind: AlertKind,
    /// Tells this alert from the stack's others. A retry that ends in the same way has the same key.
    pub key: Digest,
}

impl<Request, Report> Head<Request, Report> {
    /// The alert that the stack's state calls for, whether or not it has been sent.
    pub fn alert(&self, now: Timestamp) -> Option<Alert> {
        let alert = |kind, subject: serde_json::Value| {
            Some(Alert { kind, key: Digest::of(subject.to_string().as_bytes()) })
        };
        let (last, outcome) = (self.last.as_ref(), self.outcome(now));
        if outcome == Outcome::AwaitingApproval {
            let gate = last.and_then(|last| Some((&last.id, &last.gate.as_ref()?.list)));
            return alert(AlertKind::AwaitingApproval, json!(gate));
        }
        let trouble = self.trouble(now).filter(|_| outcome != Outcome::Running)?;
        let is_teardown =
            self.life != Life::Running || last.is_some_and(|last| last.verb == Verb::Teardown);
        // The state that a failure leaves behind is the same trouble as that failure.
        let trouble = match trouble {
            Trouble::NotReady => Trouble::Operation(Outcome::Failed),
            Trouble::UnfinishedTeardown => Trouble::Operation(self.teardown_outcome()),
            other => other,
        };
        // A batch's rollback carries on the trouble of the release that it takes back.
        let mut latest = self.revisions.iter().rev();
        let is_way_back =
            latest.next().is_some_and(|it| it.rollback_to.is_some()) && self.is_set_back();
        let undone = latest.next().filter(|_| is_way_back).map(|it| &it.bundle);
        let subject =
            json!([self.last_well, trouble, is_teardown, undone.or(self.asked_for.as_ref())]);
        alert(AlertKind::NeedsAPerson, subject)
    }

    pub fn was_told(&self, mark: &Digest) -> bool {
        self.told.contains(mark)
    }

    pub(super) fn note_told(&mut self, key: Digest) {
        if !self.told.contains(&key) {
            self.told.insert(0, key);
            self.told.truncate(TOLD_REMEMBERED);
        }
    }

    /// Ends the stack's trouble, so that the next one is news even if it looks the same.
    pub(super) fn note_well(&mut self) {
        self.last_well = self.last.as_ref().map(|last| last.id.clone());
        self.told.clear();
    }

    /// An Apply on its own has not shown that its revision works. The wait that follows it does.
    pub(super) fn note_well_after(&mut self, outcome: Outcome) {
        let is_alone = self.last.as_ref().is_some_and(|last| last.activity.is_some());
        let is_unproven = self.revisions.last().is_some_and(|it| it.state != RevisionState::Ready);
        let has_ended_well = matches!(outcome, Outcome::Succeeded | Outcome::Held);
        if has_ended_well && !(is_alone && is_unproven) && !self.is_set_back() {
            self.note_well();
        }
    }
}
