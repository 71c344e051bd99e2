//! A Temporal dev server and a worker that last for one command. They keep no state: the record does.

use super::{Address, Temporal, serve::serve};
use crate::app::App;
use slipway_activities::temporal::{Activities, Permit};
use slipway_contract::failure::{Code, Failure};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use tokio::process::{Child, Command};
use tokio::sync::watch;

const STARTUP: Duration = Duration::from_secs(60);
/// Another process may take the free port before the server does.
const TRIES: usize = 3;
/// Kills the server's process group when our end of its standard input closes, however we end.
const WATCHDOG: &str =
    r#"exec 3<&0; { read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;
/// By default a server holds each step of a workflow back for about 100 ms.
const TUNING: [&str; 3] = [
    "history.transferProcessorMaxPollRPS=1000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
];

pub struct Embedded {
    pub temporal: Temporal,
    pub permit: watch::Sender<Option<Permit>>,
    _server: Child,
}

/// The `temporal` program.
pub fn program() -> Result<PathBuf, Failure> {
    let name = std::env::var_os("SLIPWAY_TEMPORAL_PROGRAM").unwrap_or_else(|| "temporal".into());
    which::which(name).map_err(|_| {
        Code::InvalidInput.because(
            "set TEMPORAL_ADDRESS, or install the `temporal` program to run embedded: `brew install temporal`, or `conda install -c conda-forge temporalio-cli`",
        )
    })
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    Code::Unavailable.because("the embedded Temporal server did not start").showing([cause])
}

impl Embedded {
    pub async fn start(app: &App, program: &Path) -> Result<Self, Failure> {
        let mut started = start_server(app, program).await;
        for _ in 1..TRIES {
            if started.is_err() {
                started = start_server(app, program).await;
            }
        }
        let (server, temporal) = started?;
        let permit = watch::Sender::new(None);
        let activities = Activities::embedded(app.engine.clone(), permit.subscribe());
        let (runtime, client) = (tokio::runtime::Handle::current(), temporal.clone());
        let work = move || {
            if let Err(failure) = runtime.block_on(serve(&client, activities, Default::default())) {
                crate::output::say(failure.to_string());
            }
        };
        std::thread::Builder::new().stack_size(8 << 20).spawn(work).map_err(failed)?;
        Ok(Self { temporal, permit, _server: server })
    }
}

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
    // None of the user's settings are meant for it, and it is to call nobody.
    let is_foreign = |name: &std::ffi::OsString| {
        name.to_str().is_some_and(|name| name.starts_with("TEMPORAL_") || name.starts_with("OTEL_"))
    };
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !is_foreign(name)))
        .env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
    // In a group of its own, Ctrl-C leaves it running for as long as the cancellation needs it.
    let mut server = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(failed)?;
    let url =
        format!("http://127.0.0.1:{port}").parse::<temporalio_client::Url>().map_err(failed)?;
    // The namespace's name is ours alone, so finding it proves that the server on this port is too.
    let (address, began) = (Address::local(url, name), Instant::now());
    while began.elapsed() < STARTUP {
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
