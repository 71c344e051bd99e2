//! Corrects what Temporal's plugin sends of a workflow.

use opentelemetry::{Context, trace::SpanId};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

const LONG_LIVED: [&str; 3] = ["RunWorkflow:", "StartActivity:", "StartChildWorkflow:"];

#[derive(Debug)]
pub struct WorkflowSpans<P> {
    inner: P,
    open: Mutex<HashMap<SpanId, SpanData>>,
}

impl<P> WorkflowSpans<P> {
    pub fn new(inner: P) -> Self {
        Self { inner, open: Mutex::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<SpanId, SpanData>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: SpanProcessor> SpanProcessor for WorkflowSpans<P> {
    fn on_start(&self, span: &mut Span, context: &Context) {
        let is_long_lived =
            |data: &SpanData| LONG_LIVED.iter().any(|prefix| data.name.starts_with(prefix));
        if let Some(data) = span.exported_data().filter(is_long_lived) {
            self.open().insert(data.span_context.span_id(), data);
        }
        self.inner.on_start(span, context);
    }

    fn on_end(&self, span: SpanData) {
        self.open().remove(&span.span_context.span_id());
        // The CLI asks for progress all the time, and a long gate would drown in the answers.
        if !span.name.starts_with("HandleQuery:") {
            self.inner.on_end(span);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    /// Ends what is still open. The worker that carries on only replays those spans and never sends
    /// them, so the trace would fall apart at every rolling update.
    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        for (_, span) in self.open().drain() {
            self.inner.on_end(SpanData { end_time: SystemTime::now(), ..span });
        }
        self.inner.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
