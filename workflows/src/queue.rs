//! Reaching the task queue of a cluster that has its own.

use crate::labels::introduce;
use crate::run::{now, refuse};
use serde_json::Value;
use slipway_contract::activity::{DescribeWorker, WorkerDescription};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::settings::DEFAULT_QUEUE_TIMEOUT;
use slipway_policy::period::Period;
use slipway_policy::record::{Event, Verb};
use std::time::Duration;
use temporalio_workflow::{ActivityOptions, RetryPolicy, WorkflowContext, WorkflowTermination};

/// A queue that has not answered by then is named.
pub const FIRST_TRY: Period = Period::seconds(4);

/// Whether a worker takes a task from the queue within this time.
pub async fn is_polled<W>(ctx: &WorkflowContext<W>, queue: &str, within: Period) -> bool {
    let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(15))
        .task_queue(queue.to_owned())
        .schedule_to_start_timeout(within.0.max(Duration::from_secs(1)))
        .retry_policy(RetryPolicy::builder().maximum_attempts(3).build())
        .summary(format!("reach task queue {queue}"));
    ctx.execute_activity(DescribeWorker, (), options.build()).await.is_ok()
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

/// Every workflow of one cluster begins here. It returns the queue to move to, if the context has
/// one of its own and a worker polls that.
pub async fn begin<W>(
    ctx: &WorkflowContext<W>,
    (operation, verb): (&str, Verb),
    input: &Value,
    progress: impl Fn(&mut W) -> &mut Progress,
) -> Result<Option<String>, WorkflowTermination> {
    let Some(worker) = introduce(ctx, operation, input).await else { return Ok(None) };
    let queue = input["context"].as_str().and_then(|name| worker.task_queues.get(name));
    // It moves only once, in case two workers' settings point at each other.
    let has_moved = ctx.info().continued_from_run_id().is_some();
    let Some(queue) = queue.filter(|queue| *queue != ctx.task_queue() && !has_moved) else {
        return Ok(None);
    };
    let timeout = timeout_of(&worker);
    if !is_polled(ctx, queue, FIRST_TRY).await {
        let event = Event::new(now(ctx), waiting_for(queue, timeout));
        ctx.set_current_details(event.text.clone());
        ctx.state_mut(|workflow| {
            *progress(workflow) =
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
