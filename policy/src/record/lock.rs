//! Who may hold a stack's lock, and in which order.
//!
//! # Flow
//!
//! An operation that finds the lock held leaves one ticket in the head, and polls. When the lock is
//! free, it lets each older ticket go first for a moment, and then takes the lock.
//!
//! # Guarantees
//!
//! - Operations take effect in the order in which they were requested. One that comes after a newer
//!   one has begun is [`LockAdmission::Late`], and writes nothing.
//! - A dead waiter delays the next by [`QUEUE_HEAD_START`], once. A dead holder does so by [`LOCK_EXPIRY`].
//!
//! # Caveats
//!
//! A teardown removes the head, and with it the order. After that, only an operation that is pinned
//! to the old record's UID can tell that it is late.

use super::{
    Head, Ledger, MandateSource, OpenGate, OperationOutcome, OperationRecord, TimerVerdict,
    TornDown, TransitionEffects, Verb,
};
use crate::report::failure::{Code, Failure};
use crate::text::period::Period;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How long a holder may go without renewing before it loses the lock.
pub const LOCK_EXPIRY: Period = Period::seconds(30);
/// How long a free lock is left for each older waiter: several times what a live one needs to take
/// it.
const QUEUE_HEAD_START: Period = Period::seconds(2);
const OPERATIONS_REMEMBERED: usize = 20;
/// The queue's capacity. A further waiter gets no ticket, and a newer one may supersede it.
const MAX_QUEUE_LENGTH: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lock {
    pub epoch: u64,
    pub turn: AttemptOrder,
    /// When the holder, which is the last operation, last renewed the lock. None if the lock is
    /// free.
    pub renewed: Option<Timestamp>,
    /// Asks the holder to stop. It is set by callers that cannot reach the holder's Temporal
    /// server.
    pub is_cancelled: bool,
}

/// Orders the activity attempts of one operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptOrder {
    pub step: u32,
    pub attempt: u32,
}

/// An operation's place in the queue for the lock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket {
    pub requested: Timestamp,
    pub operation: String,
}

/// An activity attempt that wants the lock.
#[derive(Clone, Debug)]
pub struct LockApplicant {
    pub ticket: Ticket,
    pub turn: AttemptOrder,
    /// When this attempt first saw the lock free, if nobody has taken it since.
    pub free_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockAdmission {
    Take,
    /// Someone holds the lock.
    Wait,
    /// The lock is free, but an older operation is in the queue.
    Yield,
    /// A newer operation has begun, before this one could.
    Late,
    /// The operation has ended, or another has run since it began.
    Superseded,
    /// A later attempt of the same operation has the lock.
    Overtaken,
    Cancelled,
}

impl<Request, Report> Head<Request, Report> {
    pub fn is_locked(&self, now: Timestamp) -> bool {
        self.lock.renewed.is_some_and(|renewed| Period::between(renewed, now) < LOCK_EXPIRY)
    }

    pub fn admits(&self, applicant: &LockApplicant, now: Timestamp) -> LockAdmission {
        let LockApplicant { ticket, turn, free_since } = applicant;
        match self.last.as_ref() {
            Some(last) if last.id == ticket.operation => match last.outcome {
                OperationOutcome::Cancelled => LockAdmission::Cancelled,
                outcome if !outcome.is_open() => LockAdmission::Superseded,
                _ if self.lock.turn > *turn => LockAdmission::Overtaken,
                _ if self.lock.is_cancelled => LockAdmission::Cancelled,
                _ => LockAdmission::Take,
            },
            _ if self.earlier.contains(&ticket.operation) => LockAdmission::Superseded,
            Some(last) if last.requested > Some(ticket.requested) => LockAdmission::Late,
            _ if self.is_locked(now) => LockAdmission::Wait,
            _ => {
                let is_ahead = |it: &&Ticket| it.operation != ticket.operation && *it < ticket;
                let ahead = self.queue.iter().filter(is_ahead).count() as u32;
                let yielded = Period::between(free_since.unwrap_or(now), now);
                if yielded.0 < QUEUE_HEAD_START.0 * ahead {
                    LockAdmission::Yield
                } else {
                    LockAdmission::Take
                }
            }
        }
    }

    /// Whether an operation older than `ticket` might remove the head.
    pub fn may_be_removed_before(&self, ticket: &Ticket) -> bool {
        let is_older_teardown = |last: &OperationRecord<Request, Report>| {
            matches!(last.verb, Verb::Teardown | Verb::TeardownNamespace)
                && last.outcome.is_open()
                && last.requested <= Some(ticket.requested)
        };
        // An unused head is removed along with a bundle that a batch skips.
        self.last.as_ref().is_none_or(is_older_teardown) || self.queue.iter().any(|it| it < ticket)
    }

    /// Whether the ticket can join the queue: there is room, and its operation is not queued yet.
    pub fn has_room_for(&self, ticket: &Ticket) -> bool {
        self.queue.len() < MAX_QUEUE_LENGTH
            && self.queue.iter().all(|other| other.operation != ticket.operation)
    }

    pub(super) fn enqueue(&mut self, ticket: Ticket) {
        if self.has_room_for(&ticket) {
            self.queue.push(ticket);
        }
    }

    pub(super) fn take_lock(
        &mut self,
        mut operation: OperationRecord<Request, Report>,
        turn: AttemptOrder,
        authority: Option<MandateSource>,
        now: Timestamp,
    ) -> Result<TransitionEffects, Failure> {
        let resumed = self.last.as_ref().filter(|last| last.id == operation.id);
        if let (None, Some(MandateSource::Timer { id, .. })) = (resumed, &authority) {
            self.check_timer_may_act(id, now)?;
            operation.timer = Some(id.clone());
        }
        if resumed.is_none() && operation.verb == Verb::Test {
            operation.bundle = Some(self.testable(now)?.bundle.clone());
            // A test changes no release, so a deploy that was asked for before it may still follow.
            operation.requested = self.last.as_ref().and_then(|last| last.requested);
        }
        let warrant = match (resumed.and_then(|last| last.warrant.clone()), authority) {
            (None, Some(authority)) => Some(self.warrant_for(&operation, authority, now)?),
            (warrant, _) => warrant,
        };
        self.lock =
            Lock { epoch: self.lock.epoch + 1, turn, renewed: Some(now), is_cancelled: false };
        if let Some(last) = self.last.as_mut().filter(|last| last.id == operation.id) {
            last.outcome = OperationOutcome::Running;
            last.warrant = warrant;
            return Ok(TransitionEffects::default());
        }
        self.queue
            .retain(|it| it.operation != operation.id && Some(it.requested) >= operation.requested);
        self.revisions.settle(OperationOutcome::Superseded);
        self.tests = Default::default();
        // The displaced operation's ledger is about to be lost, and is the only trace of its
        // deletes.
        if self.is_mid_delete() {
            self.note_torn_down(TornDown::Partly);
        }
        self.asked_for = operation.bundle.clone().or(self.asked_for.take());
        let Some(displaced) = self.last.replace(OperationRecord { warrant, ..operation }) else {
            return Ok(TransitionEffects::default());
        };
        self.earlier.insert(0, displaced.id);
        self.earlier.truncate(OPERATIONS_REMEMBERED);
        // The timer of a try that never ended will not wake again. An expiry or a hold stays, and
        // becomes overdue.
        let is_timers = self.last.as_ref().is_some_and(|last| last.timer.is_some());
        if let Some(timer) = displaced.timer.filter(|_| displaced.outcome.is_open())
            && self
                .life
                .teardown()
                .is_some_and(|it| it.next_try.as_ref().is_some_and(|next| next.id == timer))
            && !is_timers
        {
            self.disarm(&timer);
        }
        let is_at_gate = displaced.outcome == OperationOutcome::AwaitingApproval;
        Ok(TransitionEffects {
            displaced_gate: is_at_gate.then_some(displaced.workflow_id),
            ..TransitionEffects::default()
        })
    }

    /// Checks again, on taking the lock, that the timer may act. It may have been put off while it
    /// was queued.
    fn check_timer_may_act(&self, id: &str, now: Timestamp) -> Result<(), Failure> {
        match self.timer_verdict(id, None, now) {
            TimerVerdict::Act => self.check_unprotected("a teardown"),
            TimerVerdict::Disarmed => {
                Err(Code::Superseded.because("a later operation reset or cleared this timer"))
            }
            TimerVerdict::Sleep(_) | TimerVerdict::Defer(_) => {
                Err(Code::Interrupted.because("the timer was put off while it waited for the lock"))
            }
        }
    }

    /// Frees the lock, and fences whatever attempt may still be running.
    pub(super) fn release_lock(&mut self, outcome: OperationOutcome, report: Report) {
        self.lock.epoch += 1;
        self.lock.renewed = None;
        if let Some(last) = &mut self.last {
            last.outcome = outcome;
            // Whoever dismissed an open operation expects it to stop, and has seen no other
            // outcome.
            last.dismissed_by.take_if(|_| outcome != OperationOutcome::Cancelled);
            last.report = Some(report);
            last.ledger = Ledger::default();
            last.gate = None;
        }
    }

    /// Frees the lock while the operation waits at a gate. It takes the lock again when approved.
    pub(super) fn open_gate(&mut self, gate: OpenGate, report: Report) {
        self.lock.renewed = None;
        if let Some(last) = &mut self.last {
            last.outcome = OperationOutcome::AwaitingApproval;
            last.report = Some(report);
            last.gate = Some(gate);
        }
    }

    pub(super) fn lock_for_cleanup(&mut self, now: Timestamp) {
        self.lock.epoch += 1;
        self.lock.renewed = Some(now);
    }

    pub(super) fn unlock_after_cleanup(&mut self, epoch: u64) {
        if self.lock.epoch == epoch {
            self.lock.renewed = None;
        }
    }
}
