//! One attempt of an activity: heartbeats, cancellation, shutdown and the report.

use super::Activities;
use super::claim::{claim, supersede_gate, workflow_id};
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::metrics;
use crate::session::{Claim, finish};
use crate::task::Site;
use futures::future::BoxFuture;
use opentelemetry::trace::{Status, TraceContextExt};
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::{Input, parse};
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// Between any two beats of the whole worker, on average.
const BETWEEN_BEATS: Duration = Duration::from_millis(50);
/// Each running attempt holds a clone, which counts it.
static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
const LONGEST_MARGIN: Duration = Duration::from_secs(30);

type Work<'a> = BoxFuture<'a, Result<(), Failure>>;

fn short_name(ctx: &ActivityContext) -> &str {
    ctx.info().activity_type.trim_start_matches("slipway.")
}

fn current_trace_id() -> Option<String> {
    let trace = opentelemetry::Context::current().span().span_context().clone();
    trace.is_valid().then(|| trace.trace_id().to_string())
}

pub fn attempt_span(ctx: &ActivityContext, target: &Value) -> tracing::Span {
    let info = ctx.info();
    let span = tracing::info_span!(
        parent: None,
        "attempt",
        otel.name = short_name(ctx),
        trace_id = current_trace_id(),
        workflow = info.workflow_id,
        stack = target["stack"].as_str().and_then(|name| name.parse::<Label>().ok()).map(|name| name.to_string()),
        attempt = i64::from(info.attempt),
    );
    // Fails only where tracing is off.
    let _ = span.set_parent(opentelemetry::Context::current());
    span
}

/// Each beat is a write to Temporal's database, so the more attempts there are, the rarer each one's.
fn heartbeat_interval(ctx: &ActivityContext) -> Duration {
    let shared = BETWEEN_BEATS * u32::try_from(Arc::strong_count(&RUNNING)).unwrap_or(u32::MAX);
    ctx.info().heartbeat_timeout.map_or(shared, |timeout| shared.min(timeout / 4))
}

/// Whether only as much time is left as it may take to tell Temporal that the attempt gives way.
fn is_nearly_over(ctx: &ActivityContext) -> bool {
    let (Some(began), Some(deadline)) = (ctx.info().started_time, ctx.info().deadline) else {
        return false;
    };
    let margin = deadline.duration_since(began).unwrap_or_default() / 3;
    SystemTime::now() + margin.min(LONGEST_MARGIN) > deadline
}

fn measure(phase: &str, took: Duration, report: &Report) {
    metrics::PHASE_SECONDS.with_label_values(&[phase]).observe(took.as_secs_f64());
    let has_acted = !report.preview && report.gate.is_none();
    for (action, count) in report.counts.iter().filter(|_| has_acted) {
        metrics::OBJECTS.with_label_values(&[action.to_string()]).inc_by(*count as u64);
    }
}

/// An attempt that only gave way has not failed.
fn tell_of(failure: &Failure, span: &tracing::Span) {
    if matches!(failure.code, Code::Interrupted | Code::Cancelled) {
        return span.in_scope(|| tracing::info!("the attempt ended: {failure}"));
    }
    let diagnosis = slipway_policy::text::shortened(&failure.to_string(), 8 * 1024);
    span.in_scope(|| tracing::warn!(code = %failure.code, "the attempt ended: {diagnosis}"));
    span.set_attribute("error.type", failure.code.to_string());
    span.set_status(Status::error(diagnosis));
}

pub fn answer(ctx: &ActivityContext, mut report: Report) -> Result<Report, ActivityError> {
    report.cap();
    match report.error.clone() {
        None => Ok(report),
        // Temporal accepts a cancellation only if it asked for one.
        Some(failure) if failure.code == Code::Cancelled && ctx.is_cancelled() => {
            Err(ActivityError::cancelled_with_details(report))
        }
        Some(failure) => Err(ActivityError::application(report.into_failure(failure))),
    }
}

impl Activities {
    pub(super) async fn run<I: Input + Send + Sync>(
        &self,
        ctx: &ActivityContext,
        verb: Verb,
        json: &Value,
        work: impl for<'a> FnOnce(Site, &'a Claim, &'a I) -> Work<'a> + Send,
    ) -> Result<Report, ActivityError> {
        let (span, began) = (attempt_span(ctx, json), Instant::now());
        let claim = claim(ctx, verb, json);
        let mut waited = claim.step.waited.clone();
        waited.extend(
            ctx.heartbeat_details()
                .deserialize::<Progress>()
                .ok()
                .flatten()
                .unwrap_or_default()
                .waited,
        );
        let report = Report {
            trace_id: current_trace_id(),
            workflow_id: workflow_id(ctx),
            ..Report::new(claim.step.verb, None)
        };
        let journal = Journal::new(report, waited);
        let attempt = async {
            let input = I::parse(json)?;
            self.check_permit(ctx).await?;
            let site =
                self.engine.site(&parse::<Target<Option<Label>>>(json)?, journal.clone()).await?;
            work(site, &claim, &input).await
        };
        let result = self.supervise(ctx, &claim, &journal, attempt).instrument(span.clone()).await;
        let mut report = journal.conclude(result);
        hand_back(&claim, &mut report).instrument(span.clone()).await;
        let phase = claim.step.phase.map_or(short_name(ctx).to_owned(), |phase| phase.to_string());
        measure(&phase, began.elapsed(), &report);
        report.error.iter().for_each(|failure| tell_of(failure, &span));
        answer(ctx, report)
    }

    /// Heartbeats beside the work, and ends it early where it must give way.
    async fn supervise(
        &self,
        ctx: &ActivityContext,
        claim: &Claim,
        journal: &Journal,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let beating = async {
            let (_counted, mut last_beat) = (RUNNING.clone(), Instant::now());
            loop {
                // The first beat is sent at once and the next ones are throttled, so it should say something.
                tokio::time::sleep(HEARTBEAT).await;
                if last_beat.elapsed() >= heartbeat_interval(ctx) {
                    last_beat = Instant::now();
                    let _ = ctx.record_heartbeat(journal.progress()).await;
                }
                supersede_gate(ctx, claim).await;
                if journal.is_waiting() && is_nearly_over(ctx) {
                    return Code::Interrupted
                        .because("the wait outlasts this attempt, and goes on in the next");
                }
            }
        };
        let mut work = std::pin::pin!(work);
        let result = tokio::select! {
            biased;
            failure = journal.halted() => Err(failure),
            () = self.draining.cancelled() => Err(Code::Interrupted.because("the worker is shutting down; another carries on")),
            () = ctx.cancelled() => Err(Failure::cancelled()),
            result = &mut work => result,
            failure = beating => Err(failure),
        };
        // While the work is still alive, so that its waits are still counted.
        let progress = journal.progress();
        journal.carry(|carry| carry.waited.clone_from(&progress.waited));
        if result.as_ref().is_err_and(|failure| failure.code == Code::Interrupted) {
            let _ = ctx.record_heartbeat(progress).await;
        }
        supersede_gate(ctx, claim).await;
        result
    }
}

/// Ends an operation that was this activity alone, and frees a lock that nobody will use.
async fn hand_back(claim: &Claim, report: &mut Report) {
    let taken = locked(&claim.taken).take();
    let code = report.error.as_ref().map(|failure| failure.code);
    let has_record = report.carry.as_ref().is_some_and(|carry| !carry.record_is_gone);
    if claim.is_standalone {
        report.carry = None;
    }
    let Some(taken) = taken.filter(|_| has_record) else { return };
    // A cancellation may only mean that this attempt timed out, so the operation stays open.
    if code == Some(Code::Cancelled) {
        let _ = tokio::time::timeout(Duration::from_secs(5), taken.let_go()).await;
    } else if claim.is_standalone && code.is_none_or(|code| !code.is_retryable()) {
        let mut capped = report.clone();
        capped.cap();
        finish::count(report);
        if let (Err(failure), None) = (taken.finish(&capped).await, code) {
            report.conclude(Err(failure));
        }
    }
}
