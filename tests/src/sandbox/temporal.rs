//! Temporal's development server, with its state in a file.

use super::service::{Service, free_port};
use super::{Options, Tuning};
use crate::scratch::Scratch;
use anyhow::{Context, Result};
use std::path::Path;

const FAST: &str = "--dynamic-config-value history.transferProcessorMaxPollRPS=1000
    --dynamic-config-value matching.numTaskqueueReadPartitions=1
    --dynamic-config-value matching.numTaskqueueWritePartitions=1
    --sqlite-pragma synchronous=OFF";

pub struct Temporal {
    pub address: String,
    /// The URL of the web UI, where it is served.
    pub ui: Option<String>,
    /// The URL of the HTTP API, which takes Nexus requests. None for an attached server.
    pub http: Option<String>,
    server: Option<Server>,
}

struct Server {
    service: Service,
    scratch: Scratch,
}

impl Temporal {
    pub fn start(options: Options) -> Result<Self> {
        let scratch = Scratch::new("temporal")?;
        let (port, http_port) = (free_port()?, free_port()?);
        let ui_port = options.ui.then(free_port).transpose()?;
        let ui = ui_port.map_or("--headless".to_owned(), |port| format!("--ui-port {port}"));
        let tuning = if options.tuning == Tuning::Fast { FAST } else { "" };
        let arguments = format!(
            "server start-dev --ip 127.0.0.1 --port {port} --http-port {http_port} --db-filename temporal.db {ui} {tuning}"
        );
        let service = Service::tool("temporal", &scratch, &arguments)?;
        let temporal = Self {
            address: format!("127.0.0.1:{port}"),
            ui: ui_port.map(|port| format!("http://127.0.0.1:{port}")),
            http: Some(format!("http://127.0.0.1:{http_port}")),
            server: Some(Server { service, scratch }),
        };
        temporal.resume()?;
        Ok(temporal)
    }

    pub fn attach(address: String) -> Self {
        Self { address, ui: None, http: None, server: None }
    }

    /// Kills the server. Its workflows carry on after [`resume`](Self::resume).
    pub fn stop(&self) -> Result<()> {
        self.server().map(|server| server.service.stop())
    }

    pub fn resume(&self) -> Result<()> {
        let Server { service, scratch } = self.server()?;
        let describe = ["operator", "namespace", "describe", "--namespace", "default"];
        let answers = || -> Result<bool> {
            let mut probe = scratch.command("temporal")?;
            Ok(probe.args(describe).args(["--address", &self.address]).output()?.status.success())
        };
        // Connecting is far cheaper than starting the CLI.
        let listens = || std::net::TcpStream::connect(&self.address).is_ok();
        service.start(|| listens() && answers().unwrap_or(false))
    }

    /// The folder with the server's log and its database, `temporal.db`.
    pub fn folder(&self) -> Result<&Path> {
        Ok(self.server()?.scratch.path())
    }

    fn server(&self) -> Result<&Server> {
        self.server.as_ref().context("this Temporal server is attached, not the sandbox's own")
    }
}
