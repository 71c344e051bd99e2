//! One attempt of an activity: heartbeats, cancellation, shutdown and the report.

use super::Activities;
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::metrics;
use crate::session::{Claim, finish};
use crate::task::{Site, Task};
use futures::future::BoxFuture;
use opentelemetry::trace::{Status, TraceContextExt};
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Target, Within};
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::step::Step;
use slipway_contract::{Input, parse, workflow};
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};
use temporalio_client::{UntypedSignal, UntypedWorkflow};
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// Between any two beats of the whole worker, on average.
const BETWEEN_BEATS: Duration = Duration::from_millis(50);
/// Each running attempt holds a clone, which counts it.
static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
/// The time before an attempt's deadline at which a wait gives way.
const MARGIN: Duration = Duration::from_secs(2);

type Work<'a> = BoxFuture<'a, Result<(), Failure>>;

pub fn attempt_span(ctx: &ActivityContext, target: &Value) -> tracing::Span {
    let (info, parent) = (ctx.info(), opentelemetry::Context::current());
    let trace = parent.span().span_context().clone();
    let span = tracing::info_span!(
        parent: None,
        "attempt",
        otel.name = info.activity_type.trim_start_matches("slipway."),
        trace_id = trace.is_valid().then(|| trace.trace_id().to_string()),
        workflow = info.workflow_id,
        stack = target["stack"].as_str().and_then(|name| name.parse::<Label>().ok()).map(|name| name.to_string()),
        attempt = i64::from(info.attempt),
    );
    // Fails only where tracing is off.
    let _ = span.set_parent(parent);
    span
}

/// Each beat is a write to Temporal's database, so the more attempts there are, the rarer each one's.
fn heartbeat_interval(ctx: &ActivityContext) -> Duration {
    let shared = BETWEEN_BEATS * u32::try_from(Arc::strong_count(&RUNNING)).unwrap_or(u32::MAX);
    ctx.info().heartbeat_timeout.map_or(shared, |timeout| shared.min(timeout / 4))
}

fn gave_way(failure: &Failure) -> bool {
    matches!(failure.code, Code::Interrupted | Code::Cancelled)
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
        let trace = opentelemetry::Context::current().span().span_context().clone();
        let report = Report {
            trace_id: trace.is_valid().then(|| trace.trace_id().to_string()),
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
        self.hand_back(&claim, json, &journal, &mut report).instrument(span.clone()).await;
        let phase = claim.step.phase.map_or_else(
            || ctx.info().activity_type.trim_start_matches("slipway.").to_owned(),
            |phase| phase.to_string(),
        );
        metrics::PHASE_SECONDS.with_label_values(&[phase]).observe(began.elapsed().as_secs_f64());
        for (action, count) in
            report.counts.iter().filter(|_| !report.preview && report.gate.is_none())
        {
            metrics::OBJECTS.with_label_values(&[action.to_string()]).inc_by(*count as u64);
        }
        if let Some(failure) = report.error.as_ref().filter(|failure| !gave_way(failure)) {
            let diagnosis = slipway_policy::text::shortened(&failure.to_string(), 8 * 1024);
            span.in_scope(
                || tracing::warn!(code = %failure.code, "the attempt ended: {diagnosis}"),
            );
            span.set_attribute("error.type", failure.code.to_string());
            span.set_status(Status::error(diagnosis));
        }
        if let Some(failure) = report.error.as_ref().filter(|failure| gave_way(failure)) {
            span.in_scope(|| tracing::info!("the attempt ended: {failure}"));
        }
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
                let left = ctx
                    .info()
                    .deadline
                    .map(|deadline| deadline.duration_since(SystemTime::now()).unwrap_or_default());
                if journal.is_waiting() && left.is_some_and(|left| left < MARGIN) {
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

    /// Ends an operation that was this activity alone, and frees a lock that nobody will use.
    async fn hand_back(&self, claim: &Claim, json: &Value, journal: &Journal, report: &mut Report) {
        let (taken, code) =
            (locked(&claim.taken).take(), report.error.as_ref().map(|failure| failure.code));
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
            let finished = async {
                let task: Task = self.engine.task(&parse(json)?, journal.clone()).await?;
                finish::finish(&task, &taken.operation, &capped).await
            };
            if let (Err(failure), None) = (finished.await, code) {
                report.conclude(Err(failure));
            }
        }
    }
}

/// None for an activity that a client started with no workflow.
fn workflow_id(ctx: &ActivityContext) -> Option<String> {
    ctx.info().workflow_id.clone().filter(|id| !id.is_empty())
}

fn claim(ctx: &ActivityContext, verb: Verb, json: &Value) -> Claim {
    let info = ctx.info();
    let step = parse::<Within>(json).ok().and_then(|within| within.step);
    let run = info
        .workflow_run_id
        .as_ref()
        .or(info.activity_run_id.as_ref())
        .cloned()
        .unwrap_or_default();
    let verb = if json["dryRun"] == true { Verb::Plan } else { verb };
    Claim {
        is_standalone: step.is_none(),
        step: step.unwrap_or_else(|| Step {
            operation: format!("{run}/{}", info.activity_id),
            verb,
            ..Step::default()
        }),
        workflow_id: workflow_id(ctx).unwrap_or_else(|| info.activity_id.clone()),
        attempt: info.attempt,
        taken: Default::default(),
    }
}

/// Tells a workflow at a gate that its turn is over. One that this cannot reach, on another
/// Temporal server, learns it when it is approved.
async fn supersede_gate(ctx: &ActivityContext, claim: &Claim) {
    let Some(id) = locked(&claim.taken)
        .as_mut()
        .and_then(|taken| taken.displaced_gate.take())
        .filter(|id| *id != claim.workflow_id)
    else {
        return;
    };
    let handle = ctx.client().get_workflow_handle::<UntypedWorkflow>(id);
    let signal = handle.signal(
        UntypedSignal::new(workflow::SUPERSEDE),
        RawValue::new(Vec::new()),
        Default::default(),
    );
    let _ = tokio::time::timeout(Duration::from_secs(5), signal).await;
}
