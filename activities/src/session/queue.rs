//! Waits for a stack's lock, which operations get in the order in which they were requested.

use super::{LockClaim, LockRequest, lease, read_pinned, wait_for_cancellation};
use crate::store::StoredHead;
use crate::task::StackTask;
use jiff::{SignedDuration, Timestamp};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{StackHeadEvent, StoredOperation};
use slipway_contract::step::RequestTime;
use slipway_policy::record::{
    AttemptOrder, LockAdmission, LockApplicant, MandateSource, Ticket, TransitionEffects,
};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::text::period::Period;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

pub const LOCK_WAIT: &str = "lock";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The smallest clock skew that is corrected. A smaller one cannot be told from a request's delay.
const MIN_DETECTABLE_SKEW: SignedDuration = SignedDuration::from_secs(3);

/// The result of taking the lock.
pub struct LockGrant {
    pub stored: StoredHead,
    pub operation: StoredOperation,
    pub effects: TransitionEffects,
    /// When the request that took the lock was sent.
    pub sent: SystemTime,
    /// Whether the lock was still held when this attempt took it.
    pub was_locked: bool,
}

/// Joins the queue in the head, and polls until it takes the lock. Fails if the operation is
/// cancelled or superseded.
pub async fn take_lock(
    task: &StackTask,
    claim: &LockClaim,
    read: StoredHead,
    wanted: LockRequest,
) -> Result<LockGrant, Failure> {
    let store = task.store();
    let mut applicant = LockApplicant {
        ticket: Ticket {
            requested: requested(task, claim),
            operation: claim.step.operation.clone(),
        },
        turn: AttemptOrder { step: claim.step.sequence, attempt: claim.attempt },
        free_since: None,
    };
    let mut read = Some(read);
    let mut waiting = None;
    let mut seen_epoch = None;
    let mut told = String::new();
    loop {
        let stored = match read.take() {
            Some(stored) => stored,
            None => read_pinned(task).await?.ok_or_else(|| {
                Code::Interrupted.because("the stack was torn down while this operation waited")
            })?,
        };
        let mut head = stored.head.clone();
        let now = task.cluster.now();
        if seen_epoch.replace(head.lock().epoch) != Some(head.lock().epoch) || head.is_locked(now) {
            applicant.free_since = Some(now);
        }
        claim.may_follow_removal.store(head.may_be_removed_before(&applicant.ticket), Relaxed);
        match head.admits(&applicant, now) {
            LockAdmission::Take => {
                let operation = operation(task, claim, &applicant.ticket, &wanted, now);
                let was_locked = head.is_locked(now);
                let locked = StackHeadEvent::Locked {
                    operation: Box::new(operation.clone()),
                    turn: applicant.turn,
                    authority: wanted.authority.clone(),
                };
                let effects = head.transition(locked, now)?;
                let sent = SystemTime::now();
                if let Some(stored) = store.compare_and_swap(&stored, head).await? {
                    return Ok(LockGrant { stored, operation, effects, sent, was_locked });
                }
            }
            LockAdmission::Wait | LockAdmission::Yield => {
                if head.has_room_for(&applicant.ticket) {
                    head.transition(StackHeadEvent::Queued(applicant.ticket.clone()), now)?;
                    if store.compare_and_swap(&stored, head).await?.is_none() {
                        continue;
                    }
                }
                let holder = stored.head.last().filter(|_| stored.head.is_locked(now));
                if let Some(holder) = holder.filter(|holder| holder.id != told) {
                    told.clone_from(&holder.id);
                    let whom = describe(holder);
                    task.journal.note(ProgressMessage::WaitingForLock(&whom));
                    task.journal.begin(format!("waiting for {whom}"), 0);
                }
                crate::memory::release_while_waiting();
                waiting.get_or_insert_with(|| task.journal.wait(LOCK_WAIT, Period(Duration::MAX)));
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            // An earlier attempt finished, but Temporal never heard of it.
            LockAdmission::Superseded if claim.is_standalone && claim.attempt > 1 => {
                wait_for_cancellation().await;
                let earlier = head.last().filter(|last| last.id == applicant.ticket.operation);
                if let Some(requested) = earlier.and_then(|earlier| earlier.requested) {
                    applicant.ticket.requested = requested;
                }
                applicant.ticket.operation.push('+');
            }
            LockAdmission::Superseded | LockAdmission::Overtaken
                if claim.is_reset
                    && head.last().is_some_and(|last| last.id == claim.step.operation) =>
            {
                let again = crate::calls::choose::repeat_request(task, &stored);
                task.journal.carry(|carry| carry.restart = again.map(Into::into));
                return Err(Code::Superseded
                    .because("the workflow was reset to a step that it had already taken"));
            }
            LockAdmission::Superseded => {
                return Err(Code::Superseded
                    .because("another operation has run on the stack since this one began"));
            }
            // The operation that went first may have left the timer alone, and the teardown is then
            // still due. So queue again.
            LockAdmission::Late
                if matches!(wanted.authority, Some(MandateSource::Timer { .. })) =>
            {
                tokio::time::sleep(POLL_INTERVAL).await;
                applicant.ticket.requested = now;
            }
            LockAdmission::Late => {
                let newer = head.last().map(describe).unwrap_or_default();
                let rest = if claim.is_repeat() { "" } else { "; nothing was changed" };
                return Err(Code::Superseded.because(format!(
                    "{newer} was started after this operation and has gone first{rest}"
                )));
            }
            LockAdmission::Cancelled => return Err(Failure::cancelled()),
            LockAdmission::Overtaken => return Err(lease::lock_lost_failure()),
        }
    }
}

pub fn describe(operation: &StoredOperation) -> String {
    format!("a {} by {} (workflow {})", operation.verb, operation.by, operation.workflow_id)
}

/// Returns when the operation was requested, by the cluster's clock. That is the only clock that
/// all of the stack's users share.
fn requested(task: &StackTask, claim: &LockClaim) -> Timestamp {
    let now = task.cluster.now();
    let skew = claim.temporal_lag + Timestamp::now().duration_until(now);
    let skew = if skew.abs() >= MIN_DETECTABLE_SKEW { skew } else { SignedDuration::ZERO };
    let requested = match claim.step.requested.or(claim.scheduled.map(RequestTime::ByTemporalClock))
    {
        Some(RequestTime::ByClusterClock(time)) => time,
        Some(RequestTime::ByTemporalClock(time)) => time.saturating_add(skew).unwrap_or(now),
        None => now,
    };
    // A time in the future would supersede every operation until then.
    requested.min(now)
}

fn operation(
    task: &StackTask,
    claim: &LockClaim,
    ticket: &Ticket,
    wanted: &LockRequest,
    now: Timestamp,
) -> StoredOperation {
    StoredOperation {
        activity: claim.is_standalone.then(|| claim.step.operation.clone()),
        bundle: wanted.bundle.clone(),
        chart_inputs: wanted.chart_inputs.clone(),
        request: wanted.request.clone(),
        ..StoredOperation::new(
            ticket,
            claim.step.verb,
            &claim.workflow_id,
            task.target.caller(),
            now,
        )
    }
}
