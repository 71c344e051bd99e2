//! The attributes of Slipway's spans. Where OpenTelemetry's conventions for CI/CD, deployments and
//! version control have a name, it is used.

use crate::failure::Code;
use crate::report::Report;
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use opentelemetry::{KeyValue, StringValue};
use serde::{Deserialize, Serialize};
use slipway_policy::record::{OperationOutcome, Verb};

pub const STACK: &str = "slipway.stack";
pub const CONTEXT: &str = "slipway.context";
pub const CALLER: &str = "slipway.caller";
pub const PREVIEW: &str = "slipway.preview";
/// Carries a failure's cause on a span of Temporal's, until the worker makes it the span's status.
pub const DIAGNOSIS: &str = "slipway.diagnosis";

/// Returns the value of `cicd.pipeline.result`. `error` means a fault outside the release itself.
pub fn pipeline_result(report: &Report) -> &'static str {
    match (report.outcome, report.error.as_ref().map(|failure| failure.code)) {
        (OperationOutcome::Superseded | OperationOutcome::Absent, _) => "skip",
        (_, None) => "success",
        (_, Some(Code::Cancelled | Code::GateRejected)) => "cancellation",
        (_, Some(Code::Timeout | Code::GateExpired)) => "timeout",
        (_, Some(code)) if code.is_retryable() => "error",
        (_, Some(_)) => "failure",
    }
}

/// Returns the attributes that say what an operation deployed, where, and how it ended.
pub fn result_attributes(report: &Report) -> Vec<KeyValue> {
    fn text(key: &'static str, value: Option<impl Into<StringValue>>) -> Option<KeyValue> {
        value.map(|value| KeyValue::new(key, value.into()))
    }
    let stack = report.stack.as_ref().map(ToString::to_string);
    let is_deploy = report.operation == Verb::Deploy && !report.preview;
    let status = is_deploy.then_some(if report.ok { "succeeded" } else { "failed" });
    let rollback = report.rollback.as_ref().map(|rollback| rollback.outcome.to_string());
    let named = [
        text("cicd.pipeline.name", Some(report.operation.to_string())),
        text("cicd.pipeline.result", Some(pipeline_result(report))),
        text("cicd.pipeline.run.id", report.workflow_id.clone()),
        text("error.type", report.error.as_ref().map(|failure| failure.code.to_string())),
        text("deployment.name", stack.filter(|_| is_deploy)),
        text("deployment.id", report.workflow_id.clone().filter(|_| is_deploy)),
        text("deployment.status", status),
        text("deployment.environment.name", report.environment.clone()),
        text("k8s.cluster.name", report.context.clone()),
        text("vcs.ref.head.revision", report.checkout.commit.clone()),
        text("vcs.repository.url.full", report.checkout.repository.clone()),
        text("slipway.outcome", Some(report.outcome.to_string())),
        text("slipway.rollback.outcome", rollback),
        text("slipway.bundle", report.bundle.as_ref().map(ToString::to_string)),
        report.revision.map(|number| KeyValue::new("slipway.revision", i64::from(number))),
    ];
    let counts = report.counts.iter().map(|(action, count)| {
        KeyValue::new(
            format!("slipway.objects.{action}"),
            i64::try_from(*count).unwrap_or(i64::MAX),
        )
    });
    named.into_iter().flatten().chain(counts).collect()
}

/// A link to a span of another trace, in a form that fits in a workflow's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpanLink {
    trace: String,
    span: String,
}

impl SpanLink {
    pub fn to(span: &SpanContext) -> Option<Self> {
        let trace = span.trace_id().to_string();
        let span_id = span.span_id().to_string();
        span.is_valid().then_some(Self { trace, span: span_id })
    }

    pub fn context(&self) -> Option<SpanContext> {
        let trace = TraceId::from_hex(&self.trace).ok()?;
        let span = SpanId::from_hex(&self.span).ok()?;
        Some(SpanContext::new(trace, span, TraceFlags::SAMPLED, true, TraceState::NONE))
    }
}
