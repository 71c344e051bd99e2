//! Exports spans to a collector, as the standard `OTEL_*` variables configure it.

use super::variable;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};
use opentelemetry_otlp::{SpanExporter as OtlpExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter};
use std::error::Error;
use std::time::Duration;
use tokio::sync::watch;

/// The export queue's size. It has room for a large stack's spans, which end faster than they are
/// sent.
const QUEUE_SIZE: usize = 32 * 1024;
const BATCH_DELAY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);

type ExportError = Box<dyn Error + Send + Sync>;

/// Whether the collector took the latest batch.
pub type IsAnswering = watch::Receiver<bool>;

/// An exporter that records whether its latest export succeeded.
#[derive(Debug)]
struct MonitoredExporter {
    exporter: OtlpExporter,
    is_answering: watch::Sender<bool>,
}

impl SpanExporter for MonitoredExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        self.is_answering.send_replace(result.is_ok());
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Builds the span processor, or returns `None` if no export is configured.
pub fn processor() -> Result<Option<(BatchSpanProcessor, IsAnswering)>, ExportError> {
    if !is_export_enabled() {
        return Ok(None);
    }
    let mut batches = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        batches = batches.with_max_queue_size(QUEUE_SIZE);
    }
    if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        batches = batches.with_scheduled_delay(BATCH_DELAY);
    }
    let (is_answering, answers) = watch::channel(false);
    let processor =
        BatchSpanProcessor::builder(MonitoredExporter { exporter: exporter()?, is_answering });
    Ok(Some((processor.with_batch_config(batches.build()).build(), answers)))
}

/// Reads an OTLP variable: the one for traces, or else the one for all signals.
fn otlp(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_export_enabled() -> bool {
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let names_otlp = |names: String| names.split(',').any(|name| name.trim() == "otlp");
    !is_off && variable("OTEL_TRACES_EXPORTER").map_or(otlp("ENDPOINT").is_some(), names_otlp)
}

fn exporter() -> Result<OtlpExporter, ExportError> {
    let read = |path| std::fs::read(&path).map_err(|error| format!("{path}: {error}"));
    let authority = otlp("CERTIFICATE").map(read).transpose()?;
    match otlp("PROTOCOL").as_deref() {
        Some("grpc") => over_grpc(authority),
        Some("http/protobuf") | None => over_http(authority),
        Some(other) => {
            Err(format!("the protocol {other} is not supported; use grpc or http/protobuf").into())
        }
    }
}

fn over_grpc(authority: Option<Vec<u8>>) -> Result<OtlpExporter, ExportError> {
    let mut exporter = OtlpExporter::builder().with_tonic();
    if otlp("ENDPOINT").is_some_and(|url| url.starts_with("https:")) {
        exporter = exporter.with_tls_config(match authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_enabled_roots(),
        });
    }
    Ok(exporter.build()?)
}

fn over_http(authority: Option<Vec<u8>>) -> Result<OtlpExporter, ExportError> {
    let timeout = otlp("TIMEOUT").and_then(|milliseconds| milliseconds.parse().ok());
    let mut client = reqwest::blocking::Client::builder()
        .timeout(timeout.map_or(TIMEOUT, Duration::from_millis));
    if let Some(pem) = authority {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
    }
    // The blocking client refuses to be built on an async thread.
    let client = tokio::task::block_in_place(|| client.build())?;
    Ok(OtlpExporter::builder().with_http().with_http_client(client).build()?)
}
