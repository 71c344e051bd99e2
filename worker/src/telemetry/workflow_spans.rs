//! Corrects the workflow spans that Temporal's OpenTelemetry plugin emits.

use opentelemetry::Context;
use opentelemetry::trace::{SpanId, Status};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use slipway_contract::span_attribute::DIAGNOSIS;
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

    /// Replaces the plugin's error status with Slipway's diagnosis. The plugin uses an error's
    /// debug text, and counts a cancellation or a continue-as-new as a failure.
    fn put_diagnosis_in_status(&self, span: &mut SpanData) {
        let mut open = self.open();
        let from_child = open.remove(&span.span_context.span_id()).map(|opened| opened.status);
        let own = span.attributes.extract_if(.., |it| it.key.as_str() == DIAGNOSIS).last();
        let is_plugins = span.events.iter().any(|event| event.name == "exception");
        if !is_plugins {
            return;
        }
        span.events.events.retain(|event| event.name != "exception");
        span.status = match (own, from_child) {
            (Some(diagnosis), _) => Status::error(diagnosis.value.to_string()),
            _ if span.name.starts_with("Run") => Status::Unset,
            (None, Some(failed @ Status::Error { .. })) => failed,
            (None, _) => Status::error(
                "it was cancelled or cut short, or it failed in another process, whose span has the cause",
            ),
        };
        if let Some(parent) =
            open.get_mut(&span.parent_span_id).filter(|it| it.name.starts_with("Start"))
        {
            parent.status = span.status.clone();
        }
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

    fn on_end(&self, mut span: SpanData) {
        self.put_diagnosis_in_status(&mut span);
        // The CLI queries progress constantly, and those spans would flood a long gate's trace.
        if !span.name.starts_with("HandleQuery:") {
            self.inner.on_end(span);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner.force_flush()
    }

    /// Ends the spans that are still open. The next worker only replays them and never sends them,
    /// so the trace would fall apart at every rolling update.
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
