//! The spans that Slipway adds to an activity's.

use crate::task::ClusterTask;
use opentelemetry::trace::Status;
use slipway_policy::identity::ObjectKey;
use slipway_policy::masking::{Masked, Redactor};
use slipway_policy::report::failure::DIAGNOSIS_BYTES;
use slipway_policy::text::shortened;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The span of one thing done to one object.
pub fn object_span(site: &ClusterTask, verb: &str, key: &ObjectKey) -> tracing::Span {
    tracing::debug_span!(
        "object",
        otel.name = format!("{verb} {}", key.kind),
        k8s.namespace.name = key.namespace(),
        k8s.object.kind = key.kind.kind,
        k8s.object.name = key.name,
        slipway.preview = site.journal.is_preview().then_some(true),
    )
}

/// Marks a span as failed, with a message of Slipway's own that can quote no Secret.
pub fn fail_with_own_message(span: &tracing::Span, verdict: String) {
    fail(span, &Redactor::default().mask(verdict));
}

pub fn fail(span: &tracing::Span, diagnosis: &Masked<String>) {
    span.set_status(Status::error(shortened(diagnosis, DIAGNOSIS_BYTES)));
}
