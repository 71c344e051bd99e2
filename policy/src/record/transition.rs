//! Everything that can happen to a stack, and the one function that applies it to the head.

use super::{
    AttemptOrder, Head, InventoryState, Ledger, LogEvent, Mandate, MandateSource, MandateTerms,
    OpenGate, OperationMandate, OperationOutcome, OperationRecord, Revision, RevisionFailure,
    Ticket, Timer, TimerDeferral, WrittenExtent, merge_events,
};
use crate::batch::release::StagePass;
use crate::hook::HookLog;
use crate::identity::{Digest, Label, ObjectKey};
use crate::report::failure::Failure;
use jiff::Timestamp;
use std::fmt;

#[derive(Clone, Debug)]
pub enum StackEvent<Request, Report> {
    /// An operation finds the lock held, and waits.
    Queued(Ticket),
    /// An attempt that was admitted takes the lock. `authority` counts if it has no mandate yet.
    Locked {
        operation: Box<OperationRecord<Request, Report>>,
        turn: AttemptOrder,
        authority: Option<MandateSource>,
    },
    LockRenewed,
    /// An attempt gives the lock up, and leaves its operation open.
    LockYielded,
    /// Blobs that no operation holds are about to be deleted.
    LockedForCleanup,
    UnlockedAfterCleanup {
        epoch: u64,
    },
    /// Someone who cannot reach this operation's Temporal server asks it to stop.
    CancelRequested {
        operation: String,
    },
    /// The operation gives the lock up, until a person answers.
    GateOpened {
        gate: OpenGate,
        report: Box<Report>,
    },
    /// A person has agreed to the deletes that a plan or a gate showed, which binds the deploy to
    /// them.
    Consented {
        by: String,
        terms: MandateTerms,
    },
    Finished(Box<OperationEnding<Report>>),

    RevisionBegun(Box<NewRevision>),
    /// The stack has these labels from now on.
    Labelled(crate::stack::labels::Labels),
    /// The stack belongs to this named batch from now on, or to none.
    BatchChanged(Option<crate::batch::census::BatchMembership>),
    /// The latest revision has passed its pre-hooks, and this much of it is written.
    Written(WrittenExtent),
    /// The latest revision has been written and waited for, and its hooks have run.
    RolledOut,
    /// A wait outside any operation has ended for the revision of this number.
    WaitedFor {
        revision: u32,
        failure: Option<Failure>,
    },
    /// The revision of this number is a rollback, caused by `setback`.
    RolledBack {
        revision: u32,
        setback: RevisionFailure,
    },
    StagePassed {
        bundle: Digest,
        stage: Label,
        pass: Option<StagePass>,
    },
    /// This batch release has reached every stack, so no later resume rolls it back.
    BatchReleaseCompleted(String),

    /// The workloads are about to be stopped.
    HoldBegun,
    HoldArmed(Timer),
    /// The first delete or delete hook is about to start.
    TeardownBegun,
    ObjectsDeleted,
    TeardownEnded {
        kept_until: Option<Timestamp>,
    },
    DisownBegun,
    /// The record is about to be removed.
    Emptied,

    Protected {
        by: String,
    },
    Unprotected,
    Dismissed {
        operation: Option<String>,
        by: String,
    },
    NextTryCancelled,
    Extended(Timer),
    Deferred {
        timer: String,
        deferral: TimerDeferral,
    },

    /// The notifications of the alert with this digest are being sent.
    Told(Digest),
    Logged(Vec<LogEvent>),
    InventorySaved(InventoryState),
    Announced(Ledger),
    HooksAdvanced(HookLog),
    StagedTwice(Digest),
    DiscardsDeleted,
}

#[derive(Clone, Debug)]
pub struct NewRevision {
    pub revision: Revision,
    pub expiry: ExpiryChange,
    /// The hooks that will follow its last wave.
    pub post_hooks: Vec<ObjectKey>,
}

/// What a new revision does to the stack's TTL.
#[derive(Clone, Debug, PartialEq)]
pub enum ExpiryChange {
    Set(Timer),
    Clear,
    /// Keeps the TTL, as a rollback or a restore does. One that a hold has paused resumes.
    Keep,
}

/// The result with which an operation finishes.
#[derive(Clone, Debug)]
pub struct OperationEnding<Report> {
    pub outcome: OperationOutcome,
    /// The outcome of an automatic rollback. The open revision is then the rollback's, and gets
    /// this.
    pub rollback_outcome: Option<OperationOutcome>,
    pub has_deleted: bool,
    /// The timer that will try a teardown again.
    pub next_try: Option<Timer>,
    pub report: Report,
}

/// The follow-up work and notices that are due once the changed head is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransitionEffects {
    /// The workflows of the timers that the record no longer names.
    pub spent_timers: Vec<String>,
    /// The workflow that was waiting at a gate, and has lost its turn.
    pub displaced_gate: Option<String>,
    pub notices: Vec<Notice>,
}

/// A change of state that the caller of an operation may not expect.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    HoldEnded,
    ExpiryCleared,
    ExpiryResumed(Timestamp),
}

impl TransitionEffects {
    pub fn add(&mut self, more: Self) {
        self.spent_timers.extend(more.spent_timers);
        self.spent_timers.sort();
        self.spent_timers.dedup();
        self.notices.extend(more.notices);
        self.notices.dedup();
        self.displaced_gate = more.displaced_gate.or(self.displaced_gate.take());
    }
}

impl<Request, Report> Head<Request, Report> {
    /// Applies the event, or says why the stack's state refuses it and stays as it is.
    pub fn transition(
        &mut self,
        event: StackEvent<Request, Report>,
        now: Timestamp,
    ) -> Result<TransitionEffects, Failure> {
        let bundles_before = self.bundles();
        let timers_before: Vec<String> = self.timer_workflows().map(str::to_owned).collect();
        let mut effects = self.apply(event, now)?;

        let is_spent = |before: &String| self.timer_workflows().all(|named| named != before);
        effects.spent_timers.extend(timers_before.into_iter().filter(is_spent));
        let kept = self.blobs();
        self.discarded.extend(bundles_before);
        self.discarded.retain(|digest| !kept.contains(digest));
        Ok(effects)
    }

    fn timer_workflows(&self) -> impl Iterator<Item = &str> {
        self.timers().map(Timer::workflow_id)
    }

    fn apply(
        &mut self,
        event: StackEvent<Request, Report>,
        now: Timestamp,
    ) -> Result<TransitionEffects, Failure> {
        use StackEvent::*;
        match event {
            Queued(ticket) => self.enqueue(ticket),
            Locked { operation, turn, authority } => {
                return self.take_lock(*operation, turn, authority, now);
            }
            // A lock that was let go on purpose, as at a gate, is not renewed.
            LockRenewed => self.lock.renewed = self.lock.renewed.map(|_| now),
            LockYielded => self.lock.renewed = None,
            LockedForCleanup => self.lock_for_cleanup(now),
            UnlockedAfterCleanup { epoch } => self.unlock_after_cleanup(epoch),
            CancelRequested { operation } => self.lock.is_cancelled |= self.is_open_for(&operation),
            GateOpened { gate, report } => self.open_gate(gate, *report),
            Consented { by, terms } => self.consent(&by, terms, now),
            Finished(ending) => self.finish(*ending, now),

            RevisionBegun(new) => return Ok(self.begin_revision(*new, now)),
            Labelled(labels) => self.labels = labels,
            BatchChanged(membership) => self.membership = membership,
            Written(extent) => self.note_written(extent),
            RolledOut => self.finish_release(),
            WaitedFor { revision, failure } => self.note_wait(revision, failure),
            RolledBack { revision, setback } => self.note_setback(revision, setback),
            StagePassed { bundle, stage, pass } => self.revisions.note_passed(&bundle, stage, pass),
            BatchReleaseCompleted(release) => self.revisions.complete_batch_release(&release),

            HoldBegun => self.begin_hold(now)?,
            HoldArmed(timer) => self.arm_hold(timer),
            TeardownBegun => self.begin_teardown()?,
            ObjectsDeleted => self.note_deletes(),
            TeardownEnded { kept_until } => self.end_teardown(kept_until)?,
            DisownBegun => {
                self.check_unprotected("a teardown")?;
                self.disarm_all();
            }
            Emptied => self.empty(),

            Protected { by } => self.protect(by),
            Unprotected => self.unprotect(now),
            Dismissed { operation, by } => self.dismiss(operation.as_deref(), by, now),
            NextTryCancelled => self.cancel_next_try()?,
            Extended(timer) => self.extend(timer)?,
            Deferred { timer, deferral } => {
                if let Some(timer) = self.timer_mut(&timer) {
                    timer.deferral = Some(deferral);
                }
            }

            Told(key) => self.record_alert_sent(key),
            Logged(events) => merge_events(&mut self.events, &events),
            InventorySaved(state) => self.inventory = state,
            Announced(ledger) => {
                if let Some(last) = &mut self.last {
                    last.ledger = ledger;
                }
            }
            HooksAdvanced(log) if log.is_of_tests() => self.tests = log,
            HooksAdvanced(log) => self.hooks = log,
            StagedTwice(bundle) => self.staged_twice = Some(bundle),
            DiscardsDeleted => self.discarded.clear(),
        }
        Ok(TransitionEffects::default())
    }

    fn consent(&mut self, by: &str, terms: MandateTerms, now: Timestamp) {
        if let Some(last) = &mut self.last {
            last.warrant = Some(OperationMandate::Own(Mandate::given_in(last, by, terms, now)));
        }
    }

    /// Adds a revision. A second attempt of the same deploy changes nothing, so it cannot undo an
    /// `extend`.
    fn begin_revision(&mut self, new: NewRevision, now: Timestamp) -> TransitionEffects {
        if self.revisions.last().is_some_and(|latest| latest.is_same_deploy(&new.revision)) {
            return TransitionEffects::default();
        }
        self.begin_release(&new.revision, new.post_hooks);
        self.revisions.add(new.revision);
        self.return_to_running(new.expiry, now)
    }

    fn finish(&mut self, ending: OperationEnding<Report>, now: Timestamp) {
        let of_revision = ending.rollback_outcome.unwrap_or(ending.outcome);
        let is_open = self.revisions.last().is_some_and(|latest| latest.outcome.is_open());
        if is_open && of_revision.is_success() {
            self.finish_release();
        }
        self.revisions.settle(of_revision);
        self.update_lifecycle_at_finish(&ending, now);
        self.mark_healthy_after(ending.outcome);
        self.release_lock(ending.outcome, ending.report);
    }

    /// Leaves the head pointing to no blob and no timer.
    fn empty(&mut self) {
        self.disarm_all();
        self.inventory = InventoryState::Empty;
        self.revisions = Default::default();
        self.release = None;
        if let Some(last) = &mut self.last {
            last.gate = None;
            last.ledger = Ledger::default();
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HoldEnded => f.write_str("the hold has ended, and its teardown is called off"),
            Self::ExpiryCleared => f.write_str(
                "this deploy has no --ttl, so it has cleared the expiry: the stack no longer expires",
            ),
            Self::ExpiryResumed(at) => {
                write!(f, "the expiry runs on with the time that it had left, until {at:.0}")
            }
        }
    }
}
