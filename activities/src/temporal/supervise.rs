//! Supervises an attempt: sends its heartbeats, and stops it for a shutdown, cancellation or
//! deadline.

use super::claim::{supersede_gate, workflow_id};
use super::client::{await_event, describe};
use crate::journal::Journal;
use crate::memory;
use crate::session::{LOCK_WAIT, LockClaim};
use futures::FutureExt;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};
use temporalio_common::data_converters::RawValue;
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::{EventType, PendingActivityState};
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_sdk::activities::ActivityContext;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

const HEARTBEAT_TICK: Duration = Duration::from_millis(250);
/// The average gap between any two heartbeats of the whole worker.
const WORKER_HEARTBEAT_GAP: Duration = Duration::from_millis(50);
/// Counts the running attempts: each holds a clone of this `Arc`.
static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// The longest heartbeat interval at which a cancellation still arrives promptly, since it comes
/// only with a heartbeat. A slower attempt follows its workflow's history, to know when to send
/// one.
const PROMPT_HEARTBEAT: Duration = Duration::from_millis(500);
/// Caps the attempts that follow a history. Temporal limits a namespace's long polls, and the CLI
/// needs them too.
static FOLLOWERS: Semaphore = Semaphore::const_new(200);
const CODEC_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_DEADLINE_MARGIN: Duration = Duration::from_secs(30);

pub async fn supervise(
    ctx: &ActivityContext,
    claim: &LockClaim,
    journal: &Journal,
    draining: &CancellationToken,
    work: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let mut work = std::pin::pin!(memory::within_attempt(work));
    let result = tokio::select! {
        biased;
        failure = journal.halted() => Err(failure),
        () = draining.cancelled() => Err(Code::Interrupted.because("the worker is shutting down; another carries on")),
        () = ctx.cancelled() => Err(why_stopped(ctx).await),
        result = &mut work => result,
        failure = heartbeat_loop(ctx, claim, journal) => Err(failure),
    };
    // Read the progress while `work` is still alive, so that its waits are still counted.
    let progress = journal.progress();
    journal.carry(|carry| carry.waited.clone_from(&progress.waited));
    if result.as_ref().is_err_and(|failure| failure.code == Code::Interrupted) {
        heartbeat(ctx, progress).await;
    }
    supersede_gate(ctx, claim).await;
    result
}

/// Asks the server whether the attempt was really cancelled. A pause and a reset reach an activity
/// in the same way as a cancellation.
async fn why_stopped(ctx: &ActivityContext) -> Failure {
    let Some(workflow_id) = workflow_id(ctx) else { return Failure::cancelled() };
    let run_id = ctx.info().workflow_run_id.clone().unwrap_or_default();
    let described = describe(&ctx.client(), WorkflowExecution { workflow_id, run_id }).await;
    // In doubt, report an interruption: the server retries nothing that it has cancelled.
    let is_cancelled = described.is_ok_and(|described| {
        let own =
            described.pending_activities.iter().find(|it| it.activity_id == ctx.info().activity_id);
        own.is_none_or(|own| own.state() == PendingActivityState::CancelRequested)
    });
    if is_cancelled {
        Failure::cancelled()
    } else {
        Code::Interrupted
            .because("Temporal stopped this attempt, as for a pause; the next carries on")
    }
}

/// Sends a heartbeat. While the codec is down, one with no details still shows that the attempt is
/// alive.
async fn heartbeat(ctx: &ActivityContext, progress: Progress) {
    if !matches!(
        tokio::time::timeout(CODEC_TIMEOUT, ctx.record_heartbeat(progress)).await,
        Ok(Ok(()))
    ) {
        let _ = ctx.record_heartbeat(RawValue::new(Vec::new())).await;
    }
}

/// Sends heartbeats in a loop. Returns only when a wait is about to outlast the attempt.
async fn heartbeat_loop(ctx: &ActivityContext, claim: &LockClaim, journal: &Journal) -> Failure {
    let _counted = RUNNING.clone();
    let mut last_beat = Instant::now();
    let mut last_news = None;
    let mut last_news_at = last_beat;
    let mut cancellation = std::pin::pin!(until_cancel_requested(ctx, claim).fuse());
    loop {
        let is_slow = heartbeat_interval(ctx, last_news_at.elapsed()) > PROMPT_HEARTBEAT;
        // The first beat is sent at once and the next ones are throttled, so it should say
        // something.
        tokio::select! {
            () = tokio::time::sleep(HEARTBEAT_TICK) => {}
            () = &mut cancellation, if is_slow => {
                last_news_at = Instant::now();
                heartbeat(ctx, journal.progress()).await;
            }
        }
        if last_beat.elapsed() >= heartbeat_interval(ctx, Duration::ZERO) {
            let progress = journal.progress();
            let news = Some(Progress { waited: Default::default(), ..progress.clone() });
            // An attempt that waits for the lock will write next, so it must hear of a cancel
            // first.
            if news != last_news || journal.is_waiting_for(LOCK_WAIT) {
                last_news = news;
                last_news_at = Instant::now();
            }
            if last_beat.elapsed() >= heartbeat_interval(ctx, last_news_at.elapsed()) {
                last_beat = Instant::now();
                heartbeat(ctx, progress).await;
            }
        }
        supersede_gate(ctx, claim).await;
        if journal.is_waiting() && is_near_deadline(ctx) {
            return Code::Interrupted
                .because("the wait outlasts this attempt, and goes on in the next");
        }
    }
}

/// Returns when the workflow's history shows a request to cancel, or cannot be read. It returns at
/// once for someone else's workflow, whose history may be too long.
async fn until_cancel_requested(ctx: &ActivityContext, claim: &LockClaim) {
    let Some(workflow_id) = workflow_id(ctx).filter(|_| !claim.is_standalone) else { return };
    let Ok(_permit) = FOLLOWERS.try_acquire() else { return };
    let run_id = ctx.info().workflow_run_id.clone().unwrap_or_default();
    let is_request =
        |event: &HistoryEvent| event.event_type() == EventType::ActivityTaskCancelRequested;
    await_event(&ctx.client(), WorkflowExecution { workflow_id, run_id }, is_request).await;
}

/// Returns the time between heartbeats. Each is a write that Temporal Cloud bills, so they are
/// rarer the more attempts there are, and the longer this one has had nothing new to say.
fn heartbeat_interval(ctx: &ActivityContext, quiet_for: Duration) -> Duration {
    let shared =
        WORKER_HEARTBEAT_GAP * u32::try_from(Arc::strong_count(&RUNNING)).unwrap_or(u32::MAX);
    let interval = shared.max((quiet_for / 3).min(MAX_HEARTBEAT_INTERVAL));
    ctx.info().heartbeat_timeout.map_or(interval, |timeout| interval.min(timeout / 4))
}

/// Whether only as much time is left as it may take to tell Temporal that the attempt yields.
fn is_near_deadline(ctx: &ActivityContext) -> bool {
    let (Some(began), Some(deadline)) = (ctx.info().started_time, ctx.info().deadline) else {
        return false;
    };
    let margin = deadline.duration_since(began).unwrap_or_default() / 3;
    SystemTime::now() + margin.min(MAX_DEADLINE_MARGIN) > deadline
}
