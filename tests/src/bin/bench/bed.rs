//! The sandbox, with Temporal at its default settings, and the means to time commands on it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use slipway_policy::kubernetes::object::JsonFields;
use slipway_tests::api::{Access, Api};
use slipway_tests::process::{Process, memory_kib};
use slipway_tests::product;
use slipway_tests::sandbox::{Options, Sandbox, Tuning};
use slipway_tests::scratch::{Scratch, read_log};
use slipway_tests::wait::until;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

pub struct Bed {
    pub sandbox: Sandbox,
    pub scratch: Scratch,
    /// The binaries to compare, each with its title. This checkout's comes first.
    pub builds: Vec<(&'static str, PathBuf)>,
    names: AtomicUsize,
}

/// A route to the API server, direct or by a proxy, with a task queue for the workers that use it.
pub struct Route<'a> {
    pub bed: &'a Bed,
    pub access: Access,
    binary: PathBuf,
    kubeconfig: PathBuf,
    queue: String,
}

pub struct Timed {
    pub seconds: f64,
    pub stdout: String,
}

impl Bed {
    pub fn start(released: Option<&Path>) -> Result<Self> {
        let mut builds = vec![("slipway", product::binary()?.to_owned())];
        builds.extend(released.map(std::path::absolute).transpose()?.map(|it| ("released", it)));
        let sandbox = Sandbox::start(Options {
            tuning: Tuning::Stock,
            without_kro: true,
            ..Options::default()
        })?;
        Ok(Self { sandbox, scratch: Scratch::new("bench")?, builds, names: AtomicUsize::new(0) })
    }

    pub fn api(&self) -> &Api {
        &self.sandbox.cluster.api
    }

    pub fn fresh(&self, stem: &str) -> String {
        format!("{stem}{}", self.names.fetch_add(1, Relaxed))
    }

    pub fn write(&self, name: &str, contents: &str) -> Result<String> {
        Ok(self.scratch.write(name, contents)?.display().to_string())
    }

    pub fn route(&self, access: &Access) -> Result<Route<'_>> {
        self.route_of(&self.builds[0].1, access)
    }

    pub fn route_of(&self, binary: &Path, access: &Access) -> Result<Route<'_>> {
        let queue = self.fresh("route");
        let kubeconfig = self.scratch.write(&queue, access.kubeconfig())?;
        Ok(Route {
            bed: self,
            access: access.clone(),
            binary: binary.to_owned(),
            kubeconfig,
            queue,
        })
    }

    /// Makes a namespace with `strangers` unrelated Pods, and as many Events and ConfigMaps.
    pub fn namespace(&self, strangers: usize) -> Result<String> {
        let name = self.fresh("space");
        self.api().post("/api/v1/namespaces", &serde_json::json!({"metadata": {"name": name}}))?;
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        until("its default account", || self.api().get(&account))?;
        slipway_tests::crowd::fill(self.api(), &name, strangers)?;
        Ok(name)
    }

    pub fn direct(&self) -> Result<Route<'_>> {
        self.route(&self.sandbox.cluster.access)
    }
}

impl Route<'_> {
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<Command> {
        let mut command = self.bed.sandbox.command(&self.bed.scratch, program)?;
        command
            .args(arguments)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("SLIPWAY_TASK_QUEUE", &self.queue);
        Ok(command)
    }

    pub fn slipway(&self, arguments: &[&str]) -> Result<Command> {
        self.command(&self.binary, arguments)
    }

    pub fn worker(&self) -> Result<Process> {
        let log = self.bed.scratch.path().join(self.bed.fresh("worker"));
        let worker = Process::spawn(self.slipway(&["worker"])?.stderr(File::create(&log)?))?;
        until("the worker to poll", || {
            Ok(read_log(&log).contains("serving task queue")
                && self.slipway(&["doctor"])?.output()?.status.success())
        })?;
        Ok(worker)
    }

    /// Fetches the history events of one run of a workflow.
    pub fn history(&self, id: &str, run: &str) -> Result<Vec<Value>> {
        let shown = time(
            self.command("temporal", &["workflow", "show", "-o", "json", "-w", id, "-r", run])?,
        )?;
        Ok(shown.json()?.items("/events").to_vec())
    }
}

/// Runs and times a command, which must succeed.
pub fn time(mut command: Command) -> Result<Timed> {
    let began = Instant::now();
    let output =
        command.output().with_context(|| format!("running {:?}", command.get_program()))?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(
        output.status.success(),
        "{:?} failed: {}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(Timed { seconds, stdout: String::from_utf8_lossy(&output.stdout).into_owned() })
}

impl Timed {
    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.stdout)?)
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns [`memory_kib`] in megabytes.
pub fn megabytes(process: &Process, field: &str) -> Result<u64> {
    Ok(memory_kib(process.id(), field)? * 1024 / 1_000_000)
}
