//! One attempt of an activity, from its input to its report.

use super::Activities;
use super::claim::{claim, workflow_id};
use super::supervise::supervise;
use crate::calls;
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::metrics::{self, EndedOperation};
use crate::session::{LockClaim, note_totals};
use crate::spans;
use crate::task::ClusterTask;
use futures::future::{BoxFuture, FutureExt};
use jiff::Timestamp;
use opentelemetry::KeyValue;
use opentelemetry::trace::TraceContextExt;
use serde::Serialize;
use serde_json::Value;
use slipway_contract::activity::ServeInput;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ParentStep, Target};
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::step::TeardownStep;
use slipway_contract::{Input, parse, span_attribute};
use slipway_policy::identity::Label;
use slipway_policy::masking::Masked;
use slipway_policy::record::Verb;
use slipway_policy::text::period::Period;
use std::time::{Duration, Instant};
use temporalio_common::error::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

type AttemptFuture<'a, Output> = BoxFuture<'a, Result<Output, Failure>>;

fn short_name(ctx: &ActivityContext) -> &str {
    ctx.info().activity_type.trim_start_matches("slipway.")
}

pub fn current_trace_id() -> Option<String> {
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
        slipway.preview = (target["dryRun"] == true || target["preview"] == true).then_some(true),
    );
    // Fails only where tracing is off.
    let _ = span.set_parent(opentelemetry::Context::current());
    span
}

fn record_metrics(phase: &str, took: Duration, report: &Report) {
    metrics::PHASE_SECONDS.with_label_values(&[phase]).observe(took.as_secs_f64());
    // The next attempt counts again what this one did.
    let is_final = report.error.as_ref().is_none_or(|failure| !failure.code.is_retryable());
    let has_acted = !report.preview && report.gate.is_none() && is_final;
    for (action, count) in report.counts.iter().filter(|_| has_acted) {
        metrics::OBJECTS.with_label_values(&[action.to_string()]).inc_by(*count as u64);
    }
}

/// Whether the attempt was only interrupted or cancelled, which does not count as failing.
fn was_interrupted(failure: &Failure) -> bool {
    matches!(failure.code, Code::Interrupted | Code::Cancelled)
}

fn log_failure(report: &Masked<Report>, journal: &Journal, span: &tracing::Span) {
    let Some(failure) = &report.error else { return };
    if was_interrupted(failure) {
        return span.in_scope(|| tracing::info!("the attempt ended: {failure}"));
    }
    let diagnosis = failure.diagnosis();
    span.in_scope(|| tracing::warn!(code = %failure.code, "the attempt ended: {diagnosis}"));
    span.set_attribute("error.type", failure.code.to_string());
    spans::fail(span, &journal.mask(diagnosis));
}

/// Ends an attempt with the report in its journal.
pub fn result_from_journal(
    ctx: &ActivityContext,
    journal: &Journal,
    result: Result<(), Failure>,
) -> Result<Report, ActivityError> {
    to_activity_result(ctx, journal.mask(journal.conclude(result)))
}

/// Turns a masked report into the activity's result. This is the only way from an activity into
/// Temporal's history.
fn to_activity_result(
    ctx: &ActivityContext,
    report: Masked<Report>,
) -> Result<Report, ActivityError> {
    let mut report = report.into_inner();
    report.cap();
    if let Some(failure) = report.error.as_ref().filter(|it| !was_interrupted(it)) {
        opentelemetry::Context::current()
            .span()
            .set_attribute(KeyValue::new(span_attribute::DIAGNOSIS, failure.diagnosis()));
    }
    match report.error.clone() {
        None => Ok(report),
        // With the failure type `Paused`, the server keeps the activity until it is unpaused. For
        // `Interrupted`, our workflows would start a new one at once.
        Some(failure) if failure.code == Code::Interrupted && ctx.is_cancelled() => {
            let paused = ApplicationFailure::builder(failure.to_string())
                .type_name("Paused".to_owned())
                .next_retry_delay(Duration::from_secs(1));
            Err(ActivityError::application(paused.details(report).build()))
        }
        // Temporal accepts a cancellation only if it asked for one.
        Some(failure) if failure.code == Code::Cancelled && ctx.is_cancelled() => {
            Err(ActivityError::cancelled_with_details(report))
        }
        Some(failure) => Err(ActivityError::application(report.into_failure(failure))),
    }
}

fn journal_for(ctx: &ActivityContext, claim: &LockClaim) -> Journal {
    let mut waited = claim.step.waited.clone();
    let beat = ctx.heartbeat_details().deserialize::<Progress>().ok().flatten();
    waited.extend(beat.unwrap_or_default().waited);
    let report = Report {
        trace_id: current_trace_id(),
        workflow_id: workflow_id(ctx),
        ..Report::new(claim.step.verb, None)
    };
    Journal::new(report, waited)
}

impl Activities {
    pub(super) async fn serve_call(
        &self,
        ctx: &ActivityContext,
        input: &ServeInput,
    ) -> Result<Value, ActivityError> {
        let span = attempt_span(ctx, &input.input);
        let claim = claim(ctx, Verb::Deploy, &Value::Null);
        span.context().span().update_name(input.call.trim_start_matches("slipway.").to_owned());
        let client = ctx.client();
        let context = calls::CallContext {
            engine: self.engine.clone(),
            journal: journal_for(ctx, &claim),
            temporal: Box::new(move || std::future::ready(Some(client.clone())).boxed()),
        };
        let mut output = Value::Null;
        let attempt = async {
            self.check_permit(ctx).await?;
            output = calls::serve(&context, input).await?;
            Ok(())
        };
        let supervised = supervise(ctx, &claim, &context.journal, &self.draining, attempt);
        let result = supervised.instrument(span.clone()).await;
        let journal = &context.journal;
        let report = journal.mask(Report { carry: None, ..journal.conclude(result) });
        log_failure(&report, journal, &span);
        to_activity_result(ctx, report).map(|_| output)
    }

    pub(super) async fn run<I: Input + Send + Sync, O: Serialize>(
        &self,
        ctx: &ActivityContext,
        verb: Verb,
        json: &Value,
        work: impl for<'a> FnOnce(ClusterTask, &'a LockClaim, &'a I) -> AttemptFuture<'a, O> + Send,
    ) -> Result<Report, ActivityError> {
        let span = attempt_span(ctx, json);
        let began = Instant::now();
        let claim = claim(ctx, verb, json);
        let journal = journal_for(ctx, &claim);
        let attempt = async {
            let input = I::parse(json)?;
            self.check_permit(ctx).await?;
            let site =
                self.engine.site(&parse::<Target<Option<Label>>>(json)?, journal.clone()).await?;
            let output = work(site, &claim, &input).await?;
            journal.carry(|carry| carry.set_output(&output));
            Ok(())
        };
        let result = supervise(ctx, &claim, &journal, &self.draining, attempt)
            .instrument(span.clone())
            .await;
        if result.as_ref().err().is_none_or(|failure| !failure.code.is_retryable()) {
            span.in_scope(|| note_totals(&journal));
        }
        let mut report = journal.conclude(result);
        report.offer_permissions();
        let has_ended = finish_or_unlock(ctx, &claim, &mut report).instrument(span.clone()).await;
        let report = journal.mask(report);
        if has_ended {
            let took = claim.scheduled.map(|at| Period::between(at, Timestamp::now()).0);
            let ended = EndedOperation {
                operation: &claim.step.operation,
                report: &report,
                took,
                is_way_back: false,
            };
            self.publish_end(ctx, ended).instrument(span.clone()).await;
        }
        if report.gate.is_some() || (claim.is_standalone && !report.preview) {
            self.send_state_alert(ctx, json).instrument(span.clone()).await;
        }
        let phase = parse::<ParentStep<TeardownStep>>(json).ok().and_then(|it| it.details().phase);
        let phase = phase.map_or(short_name(ctx).to_owned(), |phase| phase.to_string());
        record_metrics(&phase, began.elapsed(), &report);
        log_failure(&report, &journal, &span);
        to_activity_result(ctx, report)
    }
}

/// Ends an operation that was this activity alone, and frees a lock that nobody will use. Returns
/// whether an operation has ended.
async fn finish_or_unlock(ctx: &ActivityContext, claim: &LockClaim, report: &mut Report) -> bool {
    let taken = locked(&claim.taken).take();
    let code = report.error.as_ref().map(|failure| failure.code);
    let has_record = report.carry.as_ref().is_some_and(|carry| !carry.record_is_gone);
    if claim.is_standalone {
        report.carry = None;
    }
    let taken = taken.filter(|_| has_record);
    // Temporal's cancellation may only mean that this attempt timed out, so the operation stays
    // open.
    if report.error.as_ref().is_some_and(was_interrupted) && ctx.is_cancelled() {
        if let Some(taken) = taken {
            let _ = tokio::time::timeout(Duration::from_secs(5), taken.release()).await;
        }
        return false;
    }
    if !claim.is_standalone || code.is_some_and(Code::is_retryable) {
        return false;
    }
    if let Some(taken) = taken
        && let (Err(failure), None) = (taken.finish(report).await, code)
    {
        report.conclude(Err(failure));
    }
    // A wait for anyone's objects is no operation on a stack.
    report.stack.is_some() && report.error.as_ref().is_none_or(|it| !it.code.is_retryable())
}
