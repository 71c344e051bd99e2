//! Serves the worker's `/metrics`, `/livez` and `/readyz`.

use crate::temporal::Temporal;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use slipway_contract::failure::{Code, Failure};
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use temporalio_common::telemetry::metrics::CoreMeter;
use temporalio_common::telemetry::{
    PrometheusExporterOptions, TelemetryOptions, start_prometheus_metric_exporter,
};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long the workflow loop may stall before `/livez` fails. By then it will not recover.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct HttpEndpoints {
    /// The address of the Temporal core's own exporter, which `/metrics` relays. The core has no
    /// other way to serve its metrics.
    core_metrics: SocketAddr,
    temporal: watch::Receiver<Option<Temporal>>,
    draining: CancellationToken,
    pulse: watch::Sender<Instant>,
}

impl HttpEndpoints {
    /// Starts the HTTP server. Also returns the options that route the core's metrics to it.
    pub async fn serve(
        address: SocketAddr,
        temporal: watch::Receiver<Option<Temporal>>,
        draining: CancellationToken,
    ) -> Result<(Self, TelemetryOptions), Failure> {
        let failed = |error: &dyn Display| {
            Code::InvalidInput.because(format!("could not listen on {address}: {error}"))
        };
        let listener = TcpListener::bind(address).await.map_err(|error| failed(&error))?;
        let options = PrometheusExporterOptions::builder()
            .socket_addr((Ipv4Addr::LOCALHOST, 0).into())
            .counters_total_suffix(true)
            .unit_suffix(true)
            .use_seconds_for_durations(true);
        let core =
            start_prometheus_metric_exporter(options.build()).map_err(|error| failed(&error))?;
        let endpoints = Self {
            core_metrics: core.bound_addr,
            temporal,
            draining,
            pulse: watch::Sender::new(Instant::now()),
        };
        tracing::info!(
            "serving /metrics, /livez and /readyz on {}",
            listener.local_addr().unwrap_or(address)
        );
        let routes = Router::new()
            .route("/metrics", get(metrics))
            .route("/livez", get(live))
            .route("/healthz", get(live))
            .route("/readyz", get(ready));
        tokio::spawn(axum::serve(listener, routes.with_state(endpoints.clone())).into_future());
        let meter: Arc<dyn CoreMeter> = core.meter;
        Ok((endpoints, TelemetryOptions::builder().metrics(meter).build()))
    }

    /// Keeps `/livez` healthy. Run it on the thread that runs the workflows, to prove that it is
    /// alive.
    pub async fn report_liveness(&self) {
        loop {
            self.pulse.send_replace(Instant::now());
            tokio::time::sleep(LIVENESS_INTERVAL).await;
        }
    }
}

async fn metrics(State(endpoints): State<HttpEndpoints>) -> String {
    let core = async {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(2))
            .build()?;
        client.get(format!("http://{}/metrics", endpoints.core_metrics)).send().await?.text().await
    };
    slipway_activities::metrics::render() + &core.await.unwrap_or_default()
}

/// Serves `/livez`. It does not check Temporal, since a restart fixes only a stuck process.
async fn live(State(endpoints): State<HttpEndpoints>) -> (StatusCode, &'static str) {
    if endpoints.pulse.borrow().elapsed() < LIVENESS_TIMEOUT {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the loop that runs workflows is stuck\n")
    }
}

async fn ready(State(endpoints): State<HttpEndpoints>) -> (StatusCode, String) {
    let temporal = endpoints.temporal.borrow().clone();
    let fault = match temporal {
        _ if endpoints.draining.is_cancelled() => "the worker is shutting down".to_owned(),
        None => "the worker has not reached Temporal yet".to_owned(),
        Some(temporal) => match temporal.check().await {
            Ok(()) => return (StatusCode::OK, "ok\n".to_owned()),
            Err(failure) => failure.to_string(),
        },
    };
    (StatusCode::SERVICE_UNAVAILABLE, fault + "\n")
}
