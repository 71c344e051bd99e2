//! A server that can be stopped and started again, on the same port and with the same data.

use crate::lock;
use crate::process::Process;
use crate::scratch::{Scratch, last_lines, read_log};
use crate::wait::until;
use anyhow::{Context, Result, bail};
use std::collections::BTreeSet;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

pub(super) struct Service {
    name: &'static str,
    log: PathBuf,
    command: Mutex<Command>,
    process: Mutex<Option<Process>>,
}

impl Service {
    pub(super) fn new(name: &'static str, scratch: &Scratch, mut command: Command) -> Result<Self> {
        let log = scratch.path().join(format!("{name}.log"));
        let output = File::create(&log)?;
        command.stdout(output.try_clone()?).stderr(output);
        Ok(Self { name, log, command: Mutex::new(command), process: Mutex::default() })
    }

    /// Prepares one of the pinned tools as a service. No argument may hold white space.
    pub(super) fn tool(name: &'static str, scratch: &Scratch, arguments: &str) -> Result<Self> {
        let mut command = scratch.command(crate::tools::server(name)?)?;
        command.args(arguments.split_whitespace());
        Self::new(name, scratch, command)
    }

    /// Starts the server unless it runs, and waits until it is ready.
    pub(super) fn start(&self, is_ready: impl Fn() -> bool) -> Result<()> {
        let mut slot = lock(&self.process);
        let process = match &mut *slot {
            Some(running) => running,
            None => slot.insert(Process::spawn(&mut lock(&self.command))?),
        };
        let ready = until("it is ready", || match process.exit_status()? {
            Some(status) => bail!("it ended ({status})"),
            None => Ok(is_ready()),
        });
        ready.with_context(|| {
            format!("{} did not start:\n{}\n", self.name, last_lines(self.log().lines(), 20))
        })
    }

    /// Kills the server, as a crash would.
    pub(super) fn stop(&self) {
        lock(&self.process).take();
    }

    pub(super) fn log(&self) -> String {
        read_log(&self.log)
    }
}

/// Picks a loopback port for a program that is yet to start. It lies below the range that the
/// kernel gives to outgoing connections, so it also stays free while its server restarts.
pub fn free_port() -> Result<u16> {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let is_free = |&port: &u16| {
        lock(&GIVEN).insert(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
    };
    (0..1000).map(|_| fastrand::u16(12_000..32_000)).find(is_free).context("no port is free")
}
