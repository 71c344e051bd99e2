//! The timers of an expiry, a hold and a teardown's next try.
//!
//! A timer is a workflow that sleeps, and then asks the record whether to act. So the record alone
//! can put a timer off or disarm it, even where no Temporal server is in reach.

use super::{Head, LOCK_EXPIRY, Lifecycle, OperationOutcome};
use crate::report::failure::{Code, Failure};
use crate::text::period::Period;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The shortest time between a paused expiry's reads of the record. It must be less than
/// [`LOCK_EXPIRY`].
const MIN_PAUSED_SLEEP: Period = Period::seconds(15);
/// How long a pending request may delay a timer before that is overdue. The request may be stuck.
const MAX_TIMER_DEFERRAL: Period = Period::seconds(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timer {
    pub at: Timestamp,
    /// The timer's id. It acts only while the record names this id. A teardown's tries all share
    /// one, since an outage may keep some of them out of the record.
    #[serde(rename = "timer")]
    pub id: String,
    /// The id of the timer's workflow, where that is not `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferral: Option<TimerDeferral>,
}

/// The postponement of a due timer that must wait for another workflow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimerDeferral {
    /// When the timer checks again.
    pub until: Timestamp,
    /// The workflow that it waits for.
    pub workflow_id: String,
    pub is_at_gate: bool,
}

/// A stack's TTL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    #[serde(flatten)]
    pub timer: Timer,
    /// The time that was left when a hold paused it. None while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_with: Option<Period>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimerKind {
    Expiry,
    Hold,
    NextTry,
}

/// A timer that is running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunningTimer<'a> {
    pub kind: TimerKind,
    pub timer: &'a Timer,
}

/// What a timer does when it wakes.
#[derive(Clone, Debug, PartialEq)]
pub enum TimerVerdict {
    Act,
    /// Sleep for this long: the timer is not due yet, or a hold has paused it.
    Sleep(Period),
    Defer(TimerDeferral),
    /// The record no longer names it.
    Disarmed,
}

impl Timer {
    pub fn new(id: impl Into<String>, at: Timestamp) -> Self {
        Self { at, id: id.into(), workflow_id: None, deferral: None }
    }

    pub fn workflow_id(&self) -> &str {
        self.workflow_id.as_deref().unwrap_or(&self.id)
    }

    fn is_overdue(&self, now: Timestamp) -> bool {
        let late = Period::between(self.at, now);
        match &self.deferral {
            Some(deferral) if !deferral.is_at_gate && late > MAX_TIMER_DEFERRAL => true,
            Some(deferral) => Period::between(deferral.until.max(self.at), now) > LOCK_EXPIRY,
            None => late > LOCK_EXPIRY,
        }
    }
}

impl Expiry {
    pub(super) fn pause(&mut self, now: Timestamp) {
        self.paused_with.get_or_insert(Period::between(now, self.timer.at));
    }

    /// Restarts a paused TTL with the time that it had left. Returns whether it was paused.
    pub(super) fn resume(&mut self, now: Timestamp) -> bool {
        let Some(left) = self.paused_with.take() else { return false };
        self.timer.at = left.after(now);
        self.timer.deferral = None;
        true
    }
}

impl<Request, Report> Head<Request, Report> {
    /// Every timer that the record names, running or paused.
    pub fn timers(&self) -> impl Iterator<Item = &Timer> {
        self.life.timer().into_iter().chain(self.expiry.as_ref().map(|expiry| &expiry.timer))
    }

    pub(super) fn timer_mut(&mut self, id: &str) -> Option<&mut Timer> {
        let of_life = self.life.timer_slot().and_then(Option::as_mut);
        let expiry = self.expiry.as_mut().map(|expiry| &mut expiry.timer);
        of_life.into_iter().chain(expiry).find(|timer| timer.id == id)
    }

    pub(super) fn disarm(&mut self, id: &str) {
        self.expiry.take_if(|expiry| expiry.timer.id == id);
        if let Some(slot) = self.life.timer_slot() {
            slot.take_if(|timer| timer.id == id);
        }
    }

    /// The timers that are running, without one whose teardown is already in progress.
    pub fn countdowns(&self) -> impl Iterator<Item = RunningTimer<'_>> {
        let is_held = matches!(self.life, Lifecycle::Held { .. });
        let kind = if is_held { TimerKind::Hold } else { TimerKind::NextTry };
        let of_life = self.life.timer().map(|timer| RunningTimer { kind, timer });
        let running = self.expiry.as_ref().filter(|expiry| expiry.paused_with.is_none());
        let expiry = running.map(|it| RunningTimer { kind: TimerKind::Expiry, timer: &it.timer });
        let is_at_work = |timer: &Timer| {
            let open = self.last.as_ref().filter(|last| last.outcome.is_open());
            open.is_some_and(|last| last.timer.as_ref() == Some(&timer.id))
        };
        of_life.into_iter().chain(expiry).filter(move |it| !is_at_work(it.timer))
    }

    pub fn timer_at(&self, kind: TimerKind) -> Option<Timestamp> {
        self.countdowns().find(|it| it.kind == kind).map(|it| it.timer.at)
    }

    /// The expiry or hold whose time is up although no teardown has begun: its timer was lost, or
    /// no worker runs.
    pub fn overdue(&self, now: Timestamp) -> Option<&Timer> {
        if self.protected_by.is_some() || self.is_locked(now) {
            return None;
        }
        let is_first_try = |it: &RunningTimer| it.kind != TimerKind::NextTry;
        self.countdowns().filter(is_first_try).map(|it| it.timer).find(|it| it.is_overdue(now))
    }

    /// Decides what the timer of this id does now. `pending` is the workflow of an unfinished
    /// request for this stack, which the record may not know of.
    pub fn timer_verdict(&self, id: &str, pending: Option<&str>, now: Timestamp) -> TimerVerdict {
        let named = self.timers().find(|timer| timer.id == id);
        let defer = |workflow_id: &str, is_at_gate| {
            // The pauses grow, since a gate may wait for days and each check is a workflow.
            let late = named.map_or(Period::seconds(0), |timer| Period::between(timer.at, now));
            let pause = Period(late.0 / 4).clamp(Period::seconds(1), Period::seconds(600));
            let until = pause.after(now);
            TimerVerdict::Defer(TimerDeferral {
                until,
                workflow_id: workflow_id.to_owned(),
                is_at_gate,
            })
        };
        let Some(timer) = named else {
            // The request that started this timer may not have named it yet.
            return pending.map_or(TimerVerdict::Disarmed, |workflow| defer(workflow, false));
        };
        let expiry = self.expiry.as_ref().filter(|expiry| expiry.timer.id == id);
        if let Some(left) = expiry.and_then(|expiry| expiry.paused_with) {
            return TimerVerdict::Sleep(left.max(MIN_PAUSED_SLEEP));
        }
        if now < timer.at {
            return TimerVerdict::Sleep(Period::between(now, timer.at));
        }
        let gate =
            self.last.as_ref().filter(|_| self.outcome(now) == OperationOutcome::AwaitingApproval);
        match (gate, pending) {
            (Some(gated), _) => defer(&gated.workflow_id, true),
            (None, Some(workflow)) => defer(workflow, false),
            (None, None) => TimerVerdict::Act,
        }
    }

    /// The timer that `extend` replaces: that of a hold, or else of the expiry.
    pub fn timer_to_extend(&self) -> Result<RunningTimer<'_>, Failure> {
        let is_timer_at_work = self.last.as_ref().is_some_and(|last| {
            last.outcome.is_open() && self.timers().any(|it| last.timer.as_ref() == Some(&it.id))
        });
        if is_timer_at_work || self.life.teardown().is_some() {
            return Err(Code::Blocked.because("its teardown has begun, so it cannot be extended"));
        }
        self.countdowns().next().ok_or_else(|| {
            Code::InvalidInput.because("it has no expiry to extend; a deploy with --ttl sets one")
        })
    }

    pub(super) fn extend(&mut self, timer: Timer) -> Result<(), Failure> {
        let replaced = self.timer_to_extend()?.timer.id.clone();
        if let Some(old) = self.timer_mut(&replaced) {
            *old = timer;
        }
        Ok(())
    }
}

/// Says that the timer still runs, for the result of an operation that has left it alone.
impl fmt::Display for RunningTimer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.kind {
            TimerKind::Expiry => "the stack expires",
            TimerKind::Hold => "the stack is held, and is torn down",
            TimerKind::NextTry => "the stack's teardown tries again",
        };
        write!(f, "the timer still runs: {effect} at {:.0}", self.timer.at)
    }
}

/// The pause before a teardown's next try, with `left` of its time to keep trying.
pub fn pause_before_try(tries_so_far: u32, left: Period) -> Option<Period> {
    const FIRST: u64 = 10;
    const LONGEST: u64 = 1800;
    let pause = Period::seconds((FIRST << tries_so_far.saturating_sub(1).min(16)).min(LONGEST));
    (left >= Period::seconds(1)).then(|| pause.min(left))
}
