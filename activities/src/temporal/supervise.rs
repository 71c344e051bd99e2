//! What goes on beside an attempt's work: heartbeats, and the reasons to yield.

use super::claim::{supersede_gate, workflow_id};
use super::client::{await_event, describe};
use crate::journal::Journal;
use crate::memory;
use crate::session::{Claim, LOCK_WAIT};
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

const HEARTBEAT: Duration = Duration::from_millis(250);
/// Between any two beats of the whole worker, on average.
const BETWEEN_BEATS: Duration = Duration::from_millis(50);
/// Each running attempt holds a clone, which counts it.
static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(10);
/// Cancellation arrives only with a heartbeat. An attempt whose beats are further apart than this
/// follows its workflow's history, to know when to send one.
const PROMPT_HEARTBEAT: Duration = Duration::from_millis(500);
/// Temporal limits a namespace's long polls, and the CLI needs them too.
static FOLLOWERS: Semaphore = Semaphore::const_new(200);
const CODEC_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_MARGIN: Duration = Duration::from_secs(30);

pub async fn supervise(
    ctx: &ActivityContext,
    claim: &Claim,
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
        failure = beat(ctx, claim, journal) => Err(failure),
    };
    // While the work is still alive, so that its waits are still counted.
    let progress = journal.progress();
    journal.carry(|carry| carry.waited.clone_from(&progress.waited));
    if result.as_ref().is_err_and(|failure| failure.code == Code::Interrupted) {
        heartbeat(ctx, progress).await;
    }
    supersede_gate(ctx, claim).await;
    result
}

/// A pause and a reset reach an activity as a cancellation does. Only the server can tell them apart.
async fn why_stopped(ctx: &ActivityContext) -> Failure {
    let Some(workflow_id) = workflow_id(ctx) else { return Failure::cancelled() };
    let run_id = ctx.info().workflow_run_id.clone().unwrap_or_default();
    let described = describe(&ctx.client(), WorkflowExecution { workflow_id, run_id }).await;
    // In doubt it yields: the server tries nothing again that it has cancelled.
    let is_cancelled = described.is_ok_and(|described| {
        let own =
            described.pending_activities.iter().find(|it| it.activity_id == ctx.info().activity_id);
        own.is_none_or(|own| own.state() == PendingActivityState::CancelRequested)
    });
    match is_cancelled {
        true => Failure::cancelled(),
        false => Code::Interrupted
            .because("Temporal stopped this attempt, as for a pause; the next carries on"),
    }
}

/// While the codec is down, a beat with no details still shows that the attempt is alive.
async fn heartbeat(ctx: &ActivityContext, progress: Progress) {
    if !matches!(
        tokio::time::timeout(CODEC_PATIENCE, ctx.record_heartbeat(progress)).await,
        Ok(Ok(()))
    ) {
        let _ = ctx.record_heartbeat(RawValue::new(Vec::new())).await;
    }
}

/// Ends only for a wait that outlasts the attempt.
async fn beat(ctx: &ActivityContext, claim: &Claim, journal: &Journal) -> Failure {
    let (_counted, mut last_beat) = (RUNNING.clone(), Instant::now());
    let (mut told, mut told_at) = (None, last_beat);
    let mut cancellation = std::pin::pin!(until_cancel_requested(ctx, claim).fuse());
    loop {
        let is_slow = heartbeat_interval(ctx, told_at.elapsed()) > PROMPT_HEARTBEAT;
        // The first beat is sent at once and the next ones are throttled, so it should say something.
        tokio::select! {
            () = tokio::time::sleep(HEARTBEAT) => {}
            () = &mut cancellation, if is_slow => {
                told_at = Instant::now();
                heartbeat(ctx, journal.progress()).await;
            }
        }
        if last_beat.elapsed() >= heartbeat_interval(ctx, Duration::ZERO) {
            let progress = journal.progress();
            let news = Some(Progress { waited: Default::default(), ..progress.clone() });
            // One that is about to write must hear of its cancellation first.
            if news != told || journal.is_waiting_for(LOCK_WAIT) {
                (told, told_at) = (news, Instant::now());
            }
            if last_beat.elapsed() >= heartbeat_interval(ctx, told_at.elapsed()) {
                last_beat = Instant::now();
                heartbeat(ctx, progress).await;
            }
        }
        supersede_gate(ctx, claim).await;
        if journal.is_waiting() && is_nearly_over(ctx) {
            return Code::Interrupted
                .because("the wait outlasts this attempt, and goes on in the next");
        }
    }
}

/// Also ends if the history cannot be read. Someone else's workflow may have too long a history.
async fn until_cancel_requested(ctx: &ActivityContext, claim: &Claim) {
    let (Some(workflow_id), false) = (workflow_id(ctx), claim.is_standalone) else { return };
    let Ok(_place) = FOLLOWERS.try_acquire() else { return };
    let run_id = ctx.info().workflow_run_id.clone().unwrap_or_default();
    let is_request =
        |event: &HistoryEvent| event.event_type() == EventType::ActivityTaskCancelRequested;
    await_event(&ctx.client(), WorkflowExecution { workflow_id, run_id }, is_request).await;
}

/// Each beat is a write to Temporal's database, which Temporal Cloud bills. So beats are rarer the
/// more attempts there are, and the longer this one has had nothing new to say.
fn heartbeat_interval(ctx: &ActivityContext, quiet_for: Duration) -> Duration {
    let shared = BETWEEN_BEATS * u32::try_from(Arc::strong_count(&RUNNING)).unwrap_or(u32::MAX);
    let interval = shared.max((quiet_for / 3).min(SLOWEST_HEARTBEAT));
    ctx.info().heartbeat_timeout.map_or(interval, |timeout| interval.min(timeout / 4))
}

/// Whether only as much time is left as it may take to tell Temporal that the attempt yields.
fn is_nearly_over(ctx: &ActivityContext) -> bool {
    let (Some(began), Some(deadline)) = (ctx.info().started_time, ctx.info().deadline) else {
        return false;
    };
    let margin = deadline.duration_since(began).unwrap_or_default() / 3;
    SystemTime::now() + margin.min(LONGEST_MARGIN) > deadline
}
