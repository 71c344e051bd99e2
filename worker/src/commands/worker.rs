//! `slipway worker`: serves Slipway's workflows and activities until it is stopped.

use super::CommandResult;
use crate::app::App;
use crate::endpoints::HttpEndpoints;
use crate::output::CommandOutput;
use crate::temporal::{Temporal, TemporalAddress, nexus, serve::serve, stop_signal};
use futures::FutureExt;
use slipway_activities::notify;
use slipway_activities::rounds::scan_records_forever;
use slipway_activities::temporal::Activities;
use slipway_contract::failure::Code;
use slipway_contract::settings::{LogFormat, Settings};
use std::net::SocketAddr;
use std::time::Duration;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The time limit for a shutdown. Activities yield at once, so this bounds the rest, such as
/// reporting to a Temporal that is down.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// The address on which to serve /metrics, /livez and /readyz, such as 127.0.0.1:9464
    #[arg(long, env = "SLIPWAY_LISTEN", hide_env = true, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The format of log lines; SLIPWAY_LOG sets their level [default: text]
    #[arg(long, env = "SLIPWAY_LOG_FORMAT", hide_env = true, value_name = "FORM")]
    log_format: Option<LogFormatFlag>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormatFlag {
    Text,
    Json,
}

impl WorkerArgs {
    pub fn override_settings(&self, settings: &mut Settings) {
        settings.worker.listen = self.listen.or(settings.worker.listen);
        let format = self.log_format.map(|format| {
            if format == LogFormatFlag::Json { LogFormat::Json } else { LogFormat::Text }
        });
        settings.log_format = format.unwrap_or(settings.log_format);
    }
}

pub async fn run(app: &App) -> CommandResult {
    let address = TemporalAddress::required("a worker")?;
    let settings = &app.engine.settings;
    address.codec(&app.connector())?;
    for receiver in &settings.notify {
        notify::url_of(receiver).map_err(|fault| Code::InvalidInput.because(fault))?;
    }
    let draining = CancellationToken::new();
    let connected = watch::Sender::new(None);
    let stop = stop_signal();
    let (endpoints, metrics) = match settings.worker.listen {
        Some(listen) => {
            Some(HttpEndpoints::serve(listen, connected.subscribe(), draining.clone()).await?)
                .unzip()
        }
        None => (None, None),
    };
    if settings.worker.listen.is_some()
        || settings.keep_records.is_some()
        || !settings.notify.is_empty()
    {
        let temporal = connected.subscribe();
        let client = move || temporal.borrow().as_ref().map(|it: &Temporal| it.quiet.clone());
        tokio::spawn(scan_records_forever(app.engine.clone(), client));
    }
    let serving = async {
        let Some(temporal) = draining.run_until_cancelled(connect(app, &address)).await else {
            return Ok(());
        };
        connected.send_replace(Some(temporal.clone()));
        tracing::info!("serving task queue {} at {}", settings.task_queue, temporal.address);
        let activities = Activities::new(app.engine.clone(), draining.clone());
        let endpoints = draining.run_until_cancelled(nexus::serve(&temporal, settings));
        let work = serve(
            &temporal,
            activities,
            slipway_workflows::Answerer::AnyClient,
            metrics.unwrap_or_default(),
        );
        tokio::try_join!(work, endpoints.map(Ok)).map(drop)
    };
    let stopping = async {
        stop.await;
        tracing::info!("shutting down; running work is handed to other workers");
        draining.cancel();
        tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
    };
    tokio::select! {
        result = serving => result?,
        () = stopping => {}
        Some(()) = futures::future::OptionFuture::from(endpoints.as_ref().map(HttpEndpoints::report_liveness)) => {}
    }
    Ok(CommandOutput::new(serde_json::json!({}), String::new(), Vec::new()))
}

/// Connects to Temporal, and retries for ever, since Temporal may be starting too.
async fn connect(app: &App, address: &TemporalAddress) -> Temporal {
    let mut pause = Duration::from_millis(250);
    loop {
        let checked = async {
            let temporal = address.connect(&app.connector()).await?;
            temporal.check().await?;
            // Without its codec, a worker could only let the tasks that it takes time out.
            temporal.await_codec().await.map(|()| temporal)
        };
        match checked.await {
            Ok(temporal) => return temporal,
            Err(failure) => tracing::warn!("{}: {}", failure.message, failure.evidence.join("; ")),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}
