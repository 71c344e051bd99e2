//! Sets up traces and logs. The standard `OTEL_*` variables configure the traces.

mod export;
mod workflow_spans;

use crate::output::{CommandOutput, ExitKind, say};
use export::IsAnswering;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use slipway_contract::settings::LogFormat;
use std::collections::HashMap;
use std::time::Duration;
use temporalio_sdk::opentelemetry::{WorkflowIdGenerator, WorkflowSpanProcessor};
use tokio::time::timeout;
use tracing_subscriber::filter::{EnvFilter, LevelFilter, Targets};
use tracing_subscriber::{Layer, layer::SubscriberExt, util::SubscriberInitExt};
use workflow_spans::WorkflowSpans;

const FIRST_FLUSH_TIMEOUT: Duration = Duration::from_millis(750);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum ProcessRole {
    Command,
    Worker(LogFormat),
}

pub struct Telemetry {
    provider: SdkTracerProvider,
    pub role: ProcessRole,
    /// Whether the collector answers. `None` if nothing is exported.
    collector: Option<IsAnswering>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Builds the OpenTelemetry resource. Each later source of attributes overrides the earlier ones.
fn resource() -> Resource {
    let own = [("service.name", "slipway"), ("service.version", env!("CARGO_PKG_VERSION"))];
    Resource::builder_empty()
        .with_attributes(own.map(|(key, value)| KeyValue::new(key, value)))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(
            variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)),
        )
        .build()
}

impl Telemetry {
    /// Starts tracing and logging. Trace ids are made and propagated even if nothing is exported,
    /// since logs carry them.
    pub fn start(role: ProcessRole) -> Self {
        let (processor, collector) = export::processor()
            .inspect_err(|fault| say(format!("warning: traces are not exported: {fault}")))
            .unwrap_or_default()
            .unzip();
        let mut provider = SdkTracerProvider::builder()
            .with_resource(resource())
            .with_id_generator(WorkflowIdGenerator::default());
        if let Some(processor) = processor {
            let processor = WorkflowSpanProcessor::new(WorkflowSpans::new(processor));
            provider = provider.with_span_processor(processor);
        }
        let telemetry = Self { provider: provider.build(), role, collector };
        telemetry.subscribe();
        telemetry
    }

    fn subscribe(&self) {
        // Only our own targets: the spans of Temporal's core would flood a trace.
        let spans = tracing_opentelemetry::layer()
            .with_tracer(self.tracer())
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false);
        let with_polls =
            variable("SLIPWAY_TRACE_POLLS").is_some_and(|it| it == "true" || it == "1");
        let level = if with_polls { LevelFilter::TRACE } else { LevelFilter::DEBUG };
        let spans = self
            .collector
            .is_some()
            .then(|| spans.with_filter(Targets::new().with_target("slipway", level)));
        let (format, default) = match self.role {
            ProcessRole::Worker(format) => (format, "warn,slipway=info,kube_client=off"),
            ProcessRole::Command => (LogFormat::Text, "off"),
        };
        let logs = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(console::colors_enabled_stderr());
        let logs = match format {
            LogFormat::Text => logs.with_target(false).boxed(),
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let filter = EnvFilter::new(variable("SLIPWAY_LOG").unwrap_or_else(|| default.to_owned()));
        tracing_subscriber::registry().with(spans).with(logs.with_filter(filter)).init();
    }

    pub fn tracer(&self) -> SdkTracer {
        self.provider.tracer("slipway")
    }

    /// Returns the current trace's id, if anyone could look it up.
    pub fn trace_id(&self) -> Option<String> {
        (self.collector.is_some() || variable("TRACEPARENT").is_some())
            .then(|| Context::current().span().span_context().trace_id().to_string())
    }

    /// Runs a command in a span of its own, beneath a CI job's `TRACEPARENT`. A worker has none.
    pub async fn traced(
        &self,
        name: &str,
        attributes: impl FnOnce() -> Vec<KeyValue>,
        work: impl Future<Output = CommandOutput>,
    ) -> CommandOutput {
        if matches!(self.role, ProcessRole::Worker(_)) {
            return work.await;
        }
        let carrier: HashMap<String, String> = ["traceparent", "tracestate"]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), variable(&name.to_uppercase())?)))
            .collect();
        let parent = TraceContextPropagator::new().extract(&carrier);
        let context =
            parent.with_span(self.tracer().start_with_context(format!("slipway {name}"), &parent));
        if self.collector.is_some() {
            context.span().set_attributes(attributes());
        }
        let shown = work.with_context(context.clone()).await;
        context.span().set_attribute(KeyValue::new("process.exit.code", shown.exit as i64));
        if matches!(shown.exit, ExitKind::Failed | ExitKind::BadInput) {
            context
                .span()
                .set_status(Status::error(shown.failure.to_string().trim_end().to_owned()));
        }
        context.span().end();
        shown
    }

    /// Sends the remaining spans. A command waits long only for a collector that has answered, so a
    /// dead one costs next to nothing.
    pub async fn flush(&self) {
        let Some(collector) = &self.collector else { return };
        let asked = variable("OTEL_BSP_EXPORT_TIMEOUT").and_then(|millis| millis.parse().ok());
        let provider = self.provider.clone();
        let asked = asked.map(Duration::from_millis);
        let flush_timeout = asked.unwrap_or(FLUSH_TIMEOUT);
        let mut flushed =
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(flush_timeout));
        let is_late = timeout(asked.unwrap_or(FIRST_FLUSH_TIMEOUT), &mut flushed).await.is_err();
        let is_worth_more = *collector.borrow() || matches!(self.role, ProcessRole::Worker(_));
        if is_late && is_worth_more && asked.is_none() {
            let _ = timeout(FLUSH_TIMEOUT, flushed).await;
        }
    }
}
