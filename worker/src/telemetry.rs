//! Traces and logs. Traces are set up by the standard `OTEL_*` variables.

use crate::output::{Exit, Shown, say};
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider,
};
use slipway_contract::settings::LogFormat;
use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;
use temporalio_sdk::opentelemetry::{
    OpenTelemetryPlugin, WorkflowIdGenerator, WorkflowSpanProcessor,
};
use tracing_subscriber::filter::{EnvFilter, LevelFilter, Targets};
use tracing_subscriber::{Layer, layer::SubscriberExt, util::SubscriberInitExt};

/// Room for the spans of a large stack, which end faster than they are sent.
const QUEUE: usize = 32 * 1024;

#[derive(Clone, Copy)]
pub enum Role {
    Command,
    Worker(LogFormat),
}

pub struct Telemetry {
    provider: SdkTracerProvider,
    role: Role,
    is_exporting: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The variable for traces, or else the one for all signals.
fn otlp(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn exporter() -> Result<Option<SpanExporter>, String> {
    let is_off =
        variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let is_asked_for = variable("OTEL_TRACES_EXPORTER")
        .map_or(otlp("ENDPOINT").is_some(), |names| {
            names.split(',').any(|name| name.trim() == "otlp")
        });
    if is_off || !is_asked_for {
        return Ok(None);
    }
    let built = match otlp("PROTOCOL").as_deref() {
        Some("grpc") if otlp("ENDPOINT").is_some_and(|url| url.starts_with("https:")) => {
            let tls = opentelemetry_otlp::tonic_types::transport::ClientTlsConfig::new()
                .with_enabled_roots();
            SpanExporter::builder().with_tonic().with_tls_config(tls).build()
        }
        Some("grpc") => SpanExporter::builder().with_tonic().build(),
        Some("http/protobuf") | None => SpanExporter::builder().with_http().build(),
        Some(other) => {
            return Err(format!("the protocol {other} is not supported; use grpc or http/protobuf"));
        }
    };
    built.map(Some).map_err(|error| error.to_string())
}

impl Telemetry {
    /// Trace ids are made and passed on even where nothing is exported, since logs carry them.
    pub fn start(role: Role) -> Self {
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        if variable("OTEL_SERVICE_NAME").is_none()
            && !variable("OTEL_RESOURCE_ATTRIBUTES")
                .is_some_and(|pairs| pairs.contains("service.name="))
        {
            resource = resource.with_service_name("slipway");
        }
        let mut provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_id_generator(WorkflowIdGenerator::default());
        let exporter = exporter().unwrap_or_else(|fault| {
            say(format!("warning: traces are not exported: {fault}"));
            None
        });
        let is_exporting = exporter.is_some();
        if let Some(exporter) = exporter {
            let mut batches = BatchConfigBuilder::default();
            if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
                batches = batches.with_max_queue_size(QUEUE);
            }
            if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
                batches = batches.with_scheduled_delay(Duration::from_secs(1));
            }
            provider = provider.with_span_processor(WorkflowSpanProcessor::new(
                BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build(),
            ));
        }
        let telemetry = Self { provider: provider.build(), role, is_exporting };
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
        let spans = self
            .is_exporting
            .then(|| spans.with_filter(Targets::new().with_target("slipway", LevelFilter::DEBUG)));
        let (format, default) = match self.role {
            Role::Worker(format) => (format, "warn,slipway=info,kube_client=off"),
            Role::Command => (LogFormat::Text, "off"),
        };
        let logs = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal());
        let logs = match format {
            LogFormat::Text => logs.with_target(false).boxed(),
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let filter = EnvFilter::new(variable("SLIPWAY_LOG").unwrap_or_else(|| default.to_owned()));
        tracing_subscriber::registry().with(spans).with(logs.with_filter(filter)).init();
    }

    fn tracer(&self) -> SdkTracer {
        self.provider.tracer("slipway")
    }

    pub fn plugin(&self) -> temporalio_sdk::SimplePlugin {
        OpenTelemetryPlugin::builder().tracer(self.tracer()).build()
    }

    /// The current trace's id, if anyone could look it up.
    pub fn trace_id(&self) -> Option<String> {
        (self.is_exporting || variable("TRACEPARENT").is_some())
            .then(|| Context::current().span().span_context().trace_id().to_string())
    }

    /// Runs a command in a span of its own, beneath a CI job's `TRACEPARENT`. A worker has none.
    pub async fn traced(&self, command: (&str, impl Future<Output = Shown>)) -> Shown {
        let (name, work) = command;
        if matches!(self.role, Role::Worker(_)) {
            return work.await;
        }
        let carrier: HashMap<String, String> = ["traceparent", "tracestate"]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), variable(&name.to_uppercase())?)))
            .collect();
        let parent = TraceContextPropagator::new().extract(&carrier);
        let context =
            parent.with_span(self.tracer().start_with_context(format!("slipway {name}"), &parent));
        let shown = work.with_context(context.clone()).await;
        context.span().set_attribute(KeyValue::new("process.exit.code", shown.exit as i64));
        if matches!(shown.exit, Exit::Failed | Exit::BadInput) {
            context.span().set_status(Status::error(shown.complaint.clone()));
        }
        context.span().end();
        shown
    }

    /// Waits only briefly, so that a dead collector costs next to nothing.
    pub async fn flush(&self) {
        let patience =
            Duration::from_millis(if matches!(self.role, Role::Command) { 750 } else { 3000 });
        let provider = self.provider.clone();
        let _ = tokio::time::timeout(
            patience,
            tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(patience)),
        )
        .await;
    }
}
