//! Moves workflows to the task queue of a cluster that has its own, and checks that it has workers.

use crate::labels::label_workflow;
use crate::operation::WorkflowState;
use crate::reset::original_run_id;
use crate::run::{now, refuse};
use jiff::Timestamp;
use serde_json::Value;
use slipway_contract::activity::{DescribeWorker, WatchQueue, WorkerDescription};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::settings::DEFAULT_QUEUE_TIMEOUT;
use slipway_contract::step::ASKED_AT;
use slipway_policy::record::{LogEvent, Verb};
use slipway_policy::text::period::Period;
use std::time::Duration;
use temporalio_workflow::common::error::{ActivityExecutionError, IncomingError};
use temporalio_workflow::{
    ActivityOptions, RetryPolicy, TimerOptions, WorkflowCancellationToken, WorkflowContext,
    WorkflowTermination,
};

/// The timeout of a queue's first probe, after which the user is told that nobody polls it.
pub const FIRST_PROBE_TIMEOUT: Period = Period::seconds(4);

/// The first pause between checks of a queue. The pauses grow, since Temporal Cloud bills each
/// check and a gate may wait for days.
const FIRST_CHECK_INTERVAL: Duration = Duration::from_secs(20);
const PROBE_RUN_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(600);

pub fn take_asked_at<W>(ctx: &WorkflowContext<W>, input: &mut Value) -> Option<Timestamp> {
    let carried = input.as_object_mut().and_then(|fields| fields.remove(ASKED_AT));
    carried.and_then(|at| serde_json::from_value(at).ok()).or(ctx
        .info()
        .start_time()?
        .try_into()
        .ok())
}

/// Returns once no worker has polled the queue for `timeout`. Calls `tell` at the first silence.
///
/// The checks are the attempts of one activity, which add nothing to the history. `stop` ends them,
/// and the workflow's cancellation does not, since a cancelled batch waits for its children too.
pub async fn until_unpolled<W>(
    ctx: &WorkflowContext<W>,
    queue: &str,
    timeout: Period,
    stop: WorkflowCancellationToken,
    tell: impl Fn(),
) {
    if !ctx.patched("watch-by-retries") {
        return until_unpolled_by_timers(ctx, queue, timeout, tell).await;
    }
    let until_silent_for = |silence: Period| {
        let retries = RetryPolicy::builder()
            .initial_interval(FIRST_CHECK_INTERVAL)
            .backoff_coefficient(1.5)
            .maximum_interval(MAX_CHECK_INTERVAL);
        let options = ActivityOptions::with_start_to_close_timeout(PROBE_RUN_TIMEOUT)
            .task_queue(queue.to_owned())
            .schedule_to_start_timeout(silence.0.max(Duration::from_secs(1)))
            .retry_policy(retries.build())
            .cancellation_token(stop.clone())
            .summary(format!("watch task queue {queue}"));
        ctx.execute_activity(WatchQueue, (), options.build())
    };
    // Most children have ended by then.
    ctx.timer(TimerOptions::builder(FIRST_CHECK_INTERVAL).cancellation_token(stop.clone()).build())
        .await;
    let _ = until_silent_for(FIRST_PROBE_TIMEOUT).await;
    tell();
    // Any other failure is someone's doing, as with `temporal activity fail`.
    while !until_silent_for(timeout).await.is_err_and(|error| is_unanswered(&error)) {}
}

/// Does the same with a timer and an activity for each check, so that older histories replay.
async fn until_unpolled_by_timers<W>(
    ctx: &WorkflowContext<W>,
    queue: &str,
    timeout: Period,
    tell: impl Fn(),
) {
    let mut pause = FIRST_CHECK_INTERVAL;
    let detached = WorkflowCancellationToken::new;
    loop {
        ctx.timer(TimerOptions::builder(pause).cancellation_token(detached()).build()).await;
        pause = (pause * 3 / 2).min(MAX_CHECK_INTERVAL);
        if !probe(ctx, queue, FIRST_PROBE_TIMEOUT, Some(detached())).await {
            tell();
            if !probe(ctx, queue, timeout, Some(detached())).await {
                return;
            }
        }
    }
}

/// Whether a worker takes a task from the queue within this time.
pub async fn is_polled<W>(ctx: &WorkflowContext<W>, queue: &str, within: Period) -> bool {
    probe(ctx, queue, within, None).await
}

async fn probe<W>(
    ctx: &WorkflowContext<W>,
    queue: &str,
    within: Period,
    cancellation: Option<WorkflowCancellationToken>,
) -> bool {
    let options = ActivityOptions::with_start_to_close_timeout(PROBE_RUN_TIMEOUT)
        .task_queue(queue.to_owned())
        .schedule_to_start_timeout(within.0.max(Duration::from_secs(1)))
        .retry_policy(RetryPolicy::builder().maximum_attempts(3).build())
        .maybe_cancellation_token(cancellation)
        .summary(format!("reach task queue {queue}"));
    let answer = ctx.execute_activity(DescribeWorker, (), options.build()).await;
    !answer.is_err_and(|error| is_unanswered(&error))
}

/// Whether no worker took the task. Any other failure is a worker's answer, such as that of an
/// older version.
fn is_unanswered(error: &ActivityExecutionError) -> bool {
    error.as_cancelled().is_some() || matches!(error.cause(), Some(IncomingError::Timeout(_)))
}

pub fn waiting_for(queue: &str, timeout: Period) -> String {
    format!("no worker is polling task queue {queue}; waiting up to {timeout} for one")
}

pub fn unpolled(queue: &str, timeout: Period) -> Failure {
    Code::Unavailable.because(format!("no worker polled task queue {queue} within {timeout}"))
}

pub fn timeout_of(worker: &WorkerDescription) -> Period {
    worker.queue_timeout.unwrap_or(DEFAULT_QUEUE_TIMEOUT)
}

/// Begins every workflow that works on one cluster. Returns the queue to move to, if the context
/// has one of its own and a worker polls that.
pub async fn begin<W>(
    ctx: &WorkflowContext<W>,
    (operation, verb): (&str, Verb),
    input: &Value,
    state: impl Fn(&mut W) -> &mut WorkflowState,
) -> Result<Option<String>, WorkflowTermination> {
    let worker = label_workflow(ctx, operation, input).await;
    let run_id = original_run_id(ctx, worker.as_ref());
    ctx.state_mut(|workflow| state(workflow).original_run_id = run_id);
    let Some(worker) = worker else { return Ok(None) };
    // A gate that is named by its workflow needs no cluster, whose workers may be down.
    let context = input["context"].as_str().filter(|_| input["workflowId"].is_null());
    let queue = context.and_then(|name| worker.task_queues.get(name));
    // It moves only once, in case two workers' settings point at each other.
    let has_moved = ctx.info().continued_from_run_id().is_some();
    let Some(queue) = queue.filter(|queue| *queue != ctx.task_queue() && !has_moved) else {
        return Ok(None);
    };
    let timeout = timeout_of(&worker);
    if !is_polled(ctx, queue, FIRST_PROBE_TIMEOUT).await {
        let event = LogEvent::new(now(ctx), waiting_for(queue, timeout));
        ctx.set_current_details(event.text.clone());
        ctx.state_mut(|workflow| {
            state(workflow).progress =
                Progress { phase: event.text.clone(), events: vec![event], ..Progress::default() }
        });
        if !is_polled(ctx, queue, timeout).await {
            let is_cancelled = ctx.cancellation_token().is_cancelled();
            let failure =
                if is_cancelled { Failure::cancelled() } else { unpolled(queue, timeout) };
            return refuse(ctx, verb, failure).map(|_: Report| None);
        }
    }
    Ok(Some(queue.clone()))
}
