//! `slipway wait`: waits for a whole stack outside any operation. It takes no lock, and changes no
//! object.

use crate::journal::WaitClock;
use crate::session;
use crate::survey::survey;
use crate::task::StackTask;
use crate::wait::recorded_wait_options;
use crate::wait::{self, WaitLoop};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::remedy::Remedy;
use slipway_policy::apply::jobs;
use slipway_policy::bundle::Manifest;
use slipway_policy::identity::ObjectKey;
use slipway_policy::record::{OperationOutcome, RevisionState, Verb};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::text::counted;
use slipway_policy::wait::WaitGoal;
use std::collections::BTreeSet;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The time allowed for an operation that has just started, or is queued, to take the lock.
const START_DELAY: Duration = Duration::from_secs(1);

/// Waits out a running operation, and then for the stack's objects. One timeout covers both.
pub async fn wait_until_ready(task: &StackTask) -> Result<(), Failure> {
    let wait = task.wait("stack");
    let mut head = session::read_existing_record(task).await?.head;
    loop {
        head = until_idle(task, head, &wait).await?;
        let result = tokio::select! {
            result = check(task, &head, &wait) => result,
            newer = next_operation(task, &head) => {
                head = newer;
                continue;
            }
        };
        if result.as_ref().is_err_and(|failure| failure.code == Code::Unavailable) {
            return result;
        }
        let elapsed = if head.queue().is_empty() { wait.elapsed() } else { Duration::ZERO };
        tokio::time::sleep(START_DELAY.saturating_sub(elapsed)).await;
        let latest = session::read_existing_record(task).await?.head;
        if !has_newer_operation(task, &head, &latest) {
            if result.is_err() || !note_recovery(task, &latest).await {
                warn_of_last_operation(task, &latest);
            }
            return result;
        }
        head = latest;
    }
}

/// Describes the operation that is changing the stack, or is about to. A deploy at a gate counts if
/// it holds a release back.
fn running_operation(task: &StackTask, head: &StackHead) -> Option<String> {
    match head.last() {
        None if head.is_unused() => Some("the first deploy".to_owned()),
        Some(last) if head.outcome(task.cluster.now()) == OperationOutcome::Running => {
            Some(session::describe(last))
        }
        Some(last)
            if head.outcome(task.cluster.now()) == OperationOutcome::AwaitingApproval
                && last.verb == Verb::Deploy
                && head.live_if_as_requested().is_err() =>
        {
            Some(session::describe(last))
        }
        _ => None,
    }
}

fn has_newer_operation(task: &StackTask, before: &StackHead, now: &StackHead) -> bool {
    now.lock().epoch != before.lock().epoch || running_operation(task, now).is_some()
}

async fn until_idle(
    task: &StackTask,
    mut head: StackHead,
    wait: &WaitClock,
) -> Result<StackHead, Failure> {
    let mut told = None;
    while let Some(operation) = running_operation(task, &head) {
        if wait.has_timed_out() {
            return Err(
                Code::Timeout.because(format!("{operation} did not end within {}", task.timeout))
            );
        }
        if told.as_ref() != Some(&operation) {
            task.journal.note(ProgressMessage::WaitingForOperation(&operation));
            task.journal.begin(format!("waiting for {operation}"), 0);
            told = Some(operation);
        }
        head = read_again(task, wait).await?;
    }
    Ok(head)
}

/// Polls the head once more, and retries through an outage for as long as the timeout allows.
async fn read_again(task: &StackTask, wait: &WaitClock) -> Result<StackHead, Failure> {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        match session::read_existing_record(task).await {
            Err(failure) if failure.code == Code::Unavailable && !wait.has_timed_out() => {}
            read => return read.map(|stored| stored.head),
        }
    }
}

/// Returns the new head once another operation takes the stack, which may declare other objects.
async fn next_operation(task: &StackTask, head: &StackHead) -> StackHead {
    loop {
        tokio::time::sleep(4 * POLL_INTERVAL).await;
        if let Ok(stored) = session::read_existing_record(task).await
            && has_newer_operation(task, head, &stored.head)
        {
            return stored.head;
        }
    }
}

async fn check(task: &StackTask, head: &StackHead, wait: &WaitClock) -> Result<(), Failure> {
    let revision = head.live_if_as_requested().map_err(|why| Code::NotReady.because(why))?;
    task.journal.report(|report| report.revision = Some(revision.number));
    let mut inventory = task.store().inventory(head).await?.ok_or_else(wait::no_inventory)?;
    // Only a ready revision vouches for its Jobs. Otherwise each must still show how it ended.
    jobs::note_successes(
        &mut inventory,
        Some(revision).filter(|it| it.state == RevisionState::Ready),
    );
    session::mask_stack_secrets(task, head, &inventory).await?;
    let wait_options = recorded_wait_options(Some(head));
    let bundle = task.store().bundle(&revision.bundle).await?;
    // Discount the entries left by a later revision that never went live.
    bundle.relist(&mut inventory);
    let mut goal = WaitGoal::declared(&inventory, None, &wait::rules(task, &wait_options));
    goal.keys.retain(|key| bundle.objects.get(key).is_none_or(Manifest::is_waited_for));
    // A deploy takes the other objects as ready because it has just applied them. Here they may
    // have been deleted since, or belong to a wave that was never reached.
    let mut others: BTreeSet<&ObjectKey> = bundle.objects.keys().collect();
    others.retain(|key| bundle.objects.get(key).is_some_and(Manifest::is_waited_for));
    for key in &goal.keys {
        others.remove(key);
    }
    check_present(task, others).await?;
    let wait_loop = WaitLoop {
        site: task,
        stack: Some(&task.stack),
        wait_options: &wait_options,
        wait,
        follows_outage: false,
    };
    wait_loop.until_ready(goal).await.0
}

async fn check_present(task: &StackTask, keys: BTreeSet<&ObjectKey>) -> Result<(), Failure> {
    let seen = survey(task, &*task.cluster.catalog().await?, keys.clone()).await?;
    let fault = |key: &ObjectKey| match (seen.live.get(key), seen.doubts.get(key)) {
        (Some(live), _) if live.is_terminating() => {
            Some(format!("{key}: TERMINATING: it is being deleted"))
        }
        (Some(_), _) => None,
        (None, Some(doubt)) => Some(format!("{key}: UNKNOWN: {doubt}")),
        (None, None) => Some(format!("{key}: MISSING: it does not exist")),
    };
    let faults: Vec<String> = keys.into_iter().filter_map(fault).collect();
    if faults.is_empty() {
        return Ok(());
    }
    let message =
        format!("{} of the stack could not be found in place", counted(faults.len(), "object"));
    Err(Code::NotReady.because(message).with_evidence(faults))
}

/// Records that a revision whose wait had failed is now ready, which takes the stack off
/// `list --failed`. Returns whether it did so, which a read-only caller cannot.
async fn note_recovery(task: &StackTask, head: &StackHead) -> bool {
    let latest = head.revisions().last().filter(|it| it.state == RevisionState::NotReady);
    let Some(latest) = latest else { return false };
    let event = StackHeadEvent::WaitedFor { revision: latest.number, failure: None };
    task.store().update_without_lock([event]).await.is_ok()
}

/// Warns if the last operation did not succeed. The stack can still be ready, as after a rejected
/// prune.
fn warn_of_last_operation(task: &StackTask, head: &StackHead) {
    let outcome = head.outcome(task.cluster.now());
    if let Some(last) = head.last().filter(|_| outcome != OperationOutcome::Succeeded) {
        task.journal.warn(format!("the stack's last {} has the outcome {outcome}", last.verb));
        task.suggest(&Remedy::Status);
    }
}
