//! Runs a Temporal dev server and a worker for the length of one command. They keep no state, since
//! the stack's record has it all.

use super::{Temporal, TemporalAddress, serve::serve};
use crate::app::App;
use slipway_activities::temporal::{Activities, PermittedWorkflow};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::source::program::Program;
use slipway_workflows::{Answerer, TerminalAnswer};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use tokio::process::{Child, Command};
use tokio::sync::watch;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
/// How many times to try starting the server. Another process may take the free port first.
const START_ATTEMPTS: usize = 3;
/// A shell wrapper that kills the server's process group when our end of its standard input closes,
/// however this process ends.
const WATCHDOG: &str =
    r#"exec 3<&0; { read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;
/// Server settings that cut latency. By default, each step of a workflow is delayed by about 100
/// ms.
const TUNING: [&str; 3] = [
    "history.transferProcessorMaxPollRPS=1000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
];

/// The server and the worker of one command. Both end when this is dropped.
pub struct EmbeddedServer {
    pub temporal: Temporal,
    /// Names the one workflow whose activities the worker may run.
    pub permit: watch::Sender<Option<PermittedWorkflow>>,
    /// The only answer that the worker's gates accept.
    pub answer: TerminalAnswer,
    _server: Child,
}

/// Finds the `temporal` program.
pub fn program() -> Result<PathBuf, Failure> {
    let chosen = std::env::var_os("SLIPWAY_TEMPORAL_PROGRAM");
    which::which(chosen.unwrap_or_else(|| Program::Temporal.name().into()))
        .map_err(|_| Code::InvalidInput.because(Program::Temporal.missing()))
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    Code::Unavailable.because("the embedded Temporal server did not start").with_evidence([cause])
}

impl EmbeddedServer {
    pub async fn start(app: &App, program: &Path) -> Result<Self, Failure> {
        let mut started = start_server(app, program).await;
        for _ in 1..START_ATTEMPTS {
            if started.is_err() {
                started = start_server(app, program).await;
            }
        }
        let (server, temporal) = started?;
        let permit = watch::Sender::new(None);
        let activities = Activities::embedded(app.engine.clone(), permit.subscribe());
        let answer = TerminalAnswer::default();
        let answerer = Answerer::Terminal(answer.clone());
        let runtime = tokio::runtime::Handle::current();
        let client = temporal.clone();
        let work = move || {
            let serving = serve(&client, activities, answerer, Default::default());
            if let Err(failure) = runtime.block_on(serving) {
                crate::output::say(failure.to_string());
            }
        };
        std::thread::Builder::new().stack_size(8 << 20).spawn(work).map_err(failed)?;
        Ok(Self { temporal, permit, answer, _server: server })
    }
}

/// Starts the dev server on a free loopback port, and waits until it answers.
async fn start_server(app: &App, program: &Path) -> Result<(Child, Temporal), Failure> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|listener| listener.local_addr())
        .map_err(failed)?
        .port();
    let name = format!("slipway-{}", uuid::Uuid::new_v4().simple());
    let mut command = Command::new("/bin/sh");
    command.args(["-c", WATCHDOG, "sh"]).arg(program).args([
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--log-level",
        "never",
    ]);
    command
        .args(["--port", &port.to_string(), "--namespace", &name])
        .args(TUNING.iter().flat_map(|value| ["--dynamic-config-value", value]));
    // The user's Temporal and telemetry settings are not meant for this server, and it must make no
    // outside calls.
    let is_foreign = |name: &std::ffi::OsString| {
        name.to_str().is_some_and(|name| name.starts_with("TEMPORAL_") || name.starts_with("OTEL_"))
    };
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !is_foreign(name)))
        .env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
    // In its own process group, the server survives Ctrl-C, so that the cancellation can finish.
    let mut server = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(failed)?;
    let url =
        format!("http://127.0.0.1:{port}").parse::<temporalio_client::Url>().map_err(failed)?;
    // The namespace's name is unique, so finding it proves that the server on this port is ours.
    let address = TemporalAddress::local(url, name);
    let began = Instant::now();
    while began.elapsed() < STARTUP_TIMEOUT {
        if server.try_wait().map_err(failed)?.is_some() {
            let output = server.wait_with_output().await.map_err(failed)?;
            return Err(failed(
                String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it exited"),
            ));
        }
        if tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok()
            && let Ok(temporal) = address.connect(&app.connector()).await
            && temporal.check().await.is_ok()
        {
            return Ok((server, temporal));
        }
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    Err(failed("it gave no answer within a minute"))
}
