//! The states of a stack's life, and the moves between them. `docs/lifecycle.md` has the diagram.

use super::{
    Expiry, ExpiryChange, Head, Mandate, Notice, OperationEnding, OperationMandate,
    OperationOutcome, OperationRecord, Revision, Timer, TornDown, TransitionEffects, Verb,
    WrittenExtent,
};
use crate::hook::HookOperation;
use crate::report::failure::{Code, Failure};
use crate::report::item::Action;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Lifecycle {
    /// No teardown has touched the stack since its latest revision began.
    Running,
    /// Its workloads are stopped, and nothing has been deleted.
    Held {
        mandate: Mandate,
        /// The timer that starts the teardown. None until the workloads are stopped, and once it
        /// can no longer act.
        timer: Option<Timer>,
    },
    /// A teardown has begun, and has not finished.
    TearingDown(TeardownProgress),
    /// A teardown has finished, and kept some objects.
    Retaining(TeardownProgress),
    /// Only the stack's history is left.
    TornDown { kept_until: Timestamp },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TeardownProgress {
    pub mandate: Mandate,
    pub next_try: Option<Timer>,
    /// When a try first ended with work left.
    pub stuck_since: Option<Timestamp>,
}

/// The revision that `restore` deploys, and how.
#[derive(Debug, PartialEq)]
pub enum Restoration<'a> {
    /// Nothing has been deleted, so the live revision starts again.
    Resume(&'a Revision),
    /// The stack has lost objects, or never had any. It is installed, with its hooks.
    Reinstall(&'a Revision),
}

impl Restoration<'_> {
    /// Whether the restore runs hooks. A partly written revision may still owe a hook between its
    /// waves.
    pub fn runs_hooks(&self) -> bool {
        !matches!(self, Self::Resume(revision) if revision.written == Some(WrittenExtent::Whole))
    }
}

impl Lifecycle {
    pub fn mandate(&self) -> Option<&Mandate> {
        match self {
            Self::Held { mandate, .. } => Some(mandate),
            _ => self.teardown().map(|teardown| &teardown.mandate),
        }
    }

    pub fn teardown(&self) -> Option<&TeardownProgress> {
        match self {
            Self::TearingDown(teardown) | Self::Retaining(teardown) => Some(teardown),
            Self::Running | Self::Held { .. } | Self::TornDown { .. } => None,
        }
    }

    /// Whether a teardown has finished.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Retaining(_) | Self::TornDown { .. })
    }

    pub fn kept_until(&self) -> Option<Timestamp> {
        match self {
            Self::TornDown { kept_until } => Some(*kept_until),
            _ => None,
        }
    }

    pub(super) fn timer(&self) -> Option<&Timer> {
        match self {
            Self::Held { timer, .. } => timer.as_ref(),
            _ => self.teardown()?.next_try.as_ref(),
        }
    }

    pub(super) fn timer_slot(&mut self) -> Option<&mut Option<Timer>> {
        match self {
            Self::Held { timer, .. } => Some(timer),
            Self::TearingDown(teardown) | Self::Retaining(teardown) => Some(&mut teardown.next_try),
            Self::Running | Self::TornDown { .. } => None,
        }
    }
}

impl<Request, Report> Head<Request, Report> {
    /// Puts the stack back into `Running` for a new revision, which ends a hold or a teardown.
    pub(super) fn return_to_running(
        &mut self,
        change: ExpiryChange,
        now: Timestamp,
    ) -> TransitionEffects {
        let mut notices = Vec::new();
        if matches!(self.life, Lifecycle::Held { .. }) {
            notices.push(Notice::HoldEnded);
        }
        self.life = Lifecycle::Running;
        match change {
            ExpiryChange::Set(timer) => self.expiry = Some(Expiry { timer, paused_with: None }),
            ExpiryChange::Clear => {
                notices.extend(self.expiry.take().map(|_| Notice::ExpiryCleared))
            }
            ExpiryChange::Keep => {
                if let Some(expiry) = &mut self.expiry
                    && expiry.resume(now)
                {
                    notices.push(Notice::ExpiryResumed(expiry.timer.at));
                }
            }
        }
        TransitionEffects { notices, ..TransitionEffects::default() }
    }

    /// Puts the stack on hold and pauses its TTL. The hold's timer is armed only once the workloads
    /// are stopped, so that a hold which fails leads to no teardown.
    pub(super) fn begin_hold(&mut self, now: Timestamp) -> Result<(), Failure> {
        self.check_may_delete("a teardown")?;
        if self.life.has_ended() {
            let why = "its teardown has already run to its end, so there is nothing to hold";
            return Err(Code::InvalidInput.because(why));
        }
        self.life = Lifecycle::Held { mandate: self.take_mandate()?, timer: None };
        if let Some(expiry) = &mut self.expiry {
            expiry.pause(now);
        }
        Ok(())
    }

    pub(super) fn arm_hold(&mut self, armed: Timer) {
        if let Lifecycle::Held { timer, mandate } = &mut self.life
            && !mandate.is_withdrawn
        {
            *timer = Some(armed);
        }
    }

    /// Enters the teardown state, just before the first delete hook or delete.
    pub(super) fn begin_teardown(&mut self) -> Result<(), Failure> {
        self.check_may_delete("a teardown")?;
        // Keep the timer that started this teardown, for a next try that an outage keeps out of the
        // record.
        let started_by = self.last.as_ref().and_then(|last| last.timer.clone());
        let own = self.timers().find(|timer| Some(&timer.id) == started_by.as_ref()).cloned();
        if let Some(id) = &started_by {
            self.disarm(id);
        }
        self.continue_teardown(own)
    }

    fn continue_teardown(&mut self, next_try: Option<Timer>) -> Result<(), Failure> {
        // A repeat of the last step finds the teardown over, and its mandate gone with it.
        if matches!(self.life, Lifecycle::TornDown { .. }) {
            return Ok(());
        }
        let stuck_since = self.life.teardown().and_then(|teardown| teardown.stuck_since);
        let teardown = TeardownProgress { mandate: self.take_mandate()?, next_try, stuck_since };
        self.life = match self.life {
            Lifecycle::Retaining(_) => Lifecycle::Retaining(teardown),
            _ => Lifecycle::TearingDown(teardown),
        };
        Ok(())
    }

    /// Records that a teardown has deleted something. What the deploy's hooks made may be gone too,
    /// so the next deploy runs them all again.
    pub(super) fn note_deletes(&mut self) {
        self.note_torn_down(TornDown::Partly);
    }

    pub(super) fn note_torn_down(&mut self, so_far: TornDown) {
        if let Some(revision) = self.revisions.with_delete_hooks() {
            self.hooks = self.hooks.about(&revision.bundle, HookOperation::Delete);
        } else {
            self.hooks = Default::default();
        }
        self.revisions.note_teardown(so_far);
        self.release = None;
    }

    /// Records that a teardown has finished. The record stays until `kept_until`, or else for as
    /// long as it has retained objects.
    pub(super) fn end_teardown(&mut self, kept_until: Option<Timestamp>) -> Result<(), Failure> {
        self.note_torn_down(TornDown::PastHooks);
        // An expiry would delete what this teardown was told to keep.
        self.expiry = None;
        self.life = match (kept_until, self.life.teardown().cloned()) {
            (Some(kept_until), _) => Lifecycle::TornDown { kept_until },
            (None, Some(teardown)) => Lifecycle::Retaining(teardown),
            (None, None) => Lifecycle::Retaining(TeardownProgress {
                mandate: self.take_mandate()?,
                next_try: None,
                stuck_since: None,
            }),
        };
        Ok(())
    }

    /// Clears every timer, so that none tears down a stack that is being disowned, even if that
    /// stops halfway.
    pub(super) fn disarm_all(&mut self) {
        self.expiry = None;
        if let Some(slot) = self.life.timer_slot() {
            *slot = None;
        }
    }

    /// Updates the stack's state when a teardown operation ends.
    pub(super) fn update_lifecycle_at_finish(
        &mut self,
        ending: &OperationEnding<Report>,
        now: Timestamp,
    ) {
        let Some(last) = self.last.as_ref().filter(|last| last.verb == Verb::Teardown) else {
            return;
        };
        if let Some(id) = last.timer.clone() {
            self.disarm(&id);
        }
        if ending.has_deleted {
            self.note_deletes();
        }
        if ending.outcome == OperationOutcome::Cancelled {
            return self.withdraw_own_mandate();
        }
        if ending.next_try.is_some() && self.check_may_delete("a teardown").is_ok() {
            // Without a mandate there is no next try, and the stack needs a person.
            let _ = self.continue_teardown(ending.next_try.clone());
        }
        if let Lifecycle::TearingDown(teardown) | Lifecycle::Retaining(teardown) = &mut self.life {
            teardown.stuck_since.get_or_insert(now);
        }
    }

    /// Ends the mandate of the last operation, and no other. So a teardown that is cancelled before
    /// it has touched a held stack leaves the hold as it was.
    pub(super) fn withdraw_own_mandate(&mut self) {
        match self.last.as_mut().and_then(|last| last.warrant.as_mut()) {
            Some(OperationMandate::Own(mandate)) => mandate.is_withdrawn = true,
            Some(OperationMandate::Standing) => {
                self.withdraw_mandate();
                if let Lifecycle::Held { mandate, timer } = &mut self.life {
                    mandate.is_withdrawn = true;
                    *timer = None;
                }
            }
            None => {}
        }
    }

    pub(super) fn protect(&mut self, by: String) {
        if self.protected_by.is_none() {
            self.protected_by = Some(by);
            self.withdraw_mandate();
        }
    }

    /// Lifts the protection, and disarms every timer that came due while the stack was protected.
    pub(super) fn unprotect(&mut self, now: Timestamp) {
        if self.protected_by.take().is_none() {
            return;
        }
        let refused = self.countdowns().filter(|it| it.timer.at <= now);
        for id in Vec::from_iter(refused.map(|it| it.timer.id.clone())) {
            self.disarm(&id);
        }
    }

    /// Ends a teardown that waits for its next try.
    pub(super) fn cancel_next_try(&mut self) -> Result<(), Failure> {
        if self.last.as_ref().is_some_and(|last| last.outcome.is_open()) {
            return Err(Code::Blocked.because("an operation has just begun; cancel again"));
        }
        self.withdraw_mandate();
        if let Some(last) = self.last.as_mut().filter(|last| last.verb == Verb::Teardown) {
            last.outcome = OperationOutcome::Cancelled;
        }
        Ok(())
    }

    /// Whether the last operation is a teardown that may have made deletes, and not recorded them.
    pub(super) fn is_mid_delete(&self) -> bool {
        // A ledger also lists objects that are only dropped from the stack. Its blobs cannot be
        // read here, so they count as deletes.
        let has_announced =
            |OperationRecord { verb, ledger, .. }: &OperationRecord<Request, Report>| {
                let has_delete = ledger.inline.iter().any(|it| it.item.action == Action::Delete);
                *verb == Verb::Teardown && (has_delete || !ledger.blobs.is_empty())
            };
        self.life.teardown().is_some() && self.last.as_ref().is_some_and(has_announced)
    }

    /// Chooses the revision that brings the stack back from a hold or a teardown.
    /// `has_stopped_workloads` covers a restore that ended the hold, and then failed to start them.
    pub fn restoration(&self, has_stopped_workloads: bool) -> Result<Restoration<'_>, Failure> {
        let refuse = |why: &str| Code::InvalidInput.because(why);
        if self.is_mid_delete() || self.revisions.awaits_reinstall() {
            let good = self.revisions.last_good().map(Restoration::Reinstall);
            return good.ok_or_else(|| refuse("has no good revision to restore"));
        }
        if self.life == Lifecycle::Running && !has_stopped_workloads {
            return Err(refuse("is neither held nor torn down"));
        }
        let resumed = self.revisions.live().map(Restoration::Resume);
        let installed = self.revisions.last().map(Restoration::Reinstall);
        resumed.or(installed).ok_or_else(|| refuse("has no revision to restore"))
    }
}
