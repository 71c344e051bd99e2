//! One test's share of a sandbox.

use super::Names;
use super::stage::Stage;
use crate::api::{Access, Api};
use crate::lock;
use crate::proxy::FaultProxy;
use crate::sandbox::{AuditEntry, AuditLog, Cluster, ControlPlane, Options, Sandbox};
use crate::scratch::{Scratch, last_lines, read_log};
use crate::wait::OrFail;
use anyhow::Context;
use serde_json::json;
use slipway_policy::kubernetes::object::JsonFields;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// One test's unique names and folder, with the means to run commands and to read and write
/// objects.
///
/// The placeholders of [`Names::expand`], such as `$NS`, are expanded in every manifest, argument,
/// object reference and expected text. A test that fails prints its workers' last lines.
pub struct Case {
    pub names: Names,
    pub(super) route: Mutex<Route>,
    pub(super) scratch: Scratch,
    pub(super) stage: Arc<Stage>,
    audit: Option<Mutex<AuditLog>>,
}

/// The worker that carries out the test's `slipway` commands.
pub(super) enum Route {
    SharedWorker,
    /// The test's own workers, on the task queue `$STACK`.
    OwnQueue {
        logs: Vec<PathBuf>,
    },
    Embedded,
}

impl Case {
    /// Starts a test in the shared sandbox. `stem` begins its names, so it must suit a DNS label.
    #[track_caller]
    pub fn new(stem: &str) -> Self {
        Self::on(Stage::shared().or_fail(), stem)
    }

    /// Starts a test with a sandbox to itself, which it may break. That costs some seconds.
    #[track_caller]
    pub fn private(stem: &str) -> Self {
        Self::private_with(stem, Options::default())
    }

    #[track_caller]
    pub fn private_with(stem: &str, options: Options) -> Self {
        Self::on(Sandbox::start(options).and_then(|it| Stage::new(it, false)).or_fail(), stem)
    }

    /// Starts a test that needs the real kro, and fails against the stand-in.
    #[track_caller]
    pub fn with_real_kro(stem: &str) -> Self {
        let case = Self::new(stem);
        assert!(case.cluster().kro.is_real(), "set SLIPWAY_TEST_KRO=real");
        case
    }

    /// Starts a test whose pods must really run, and fails without a real kubelet.
    #[track_caller]
    pub fn with_real_kubelet(stem: &str) -> Self {
        let case = Self::new(stem);
        let advice = "set SLIPWAY_TEST_KUBECONFIG and SLIPWAY_TEST_TEMPORAL";
        assert!(case.cluster().has_real_kubelet(), "{advice}");
        case
    }

    /// Makes another case in the same sandbox, with its own names and folder.
    pub fn sibling(&self, stem: &str) -> Self {
        Self::on(self.stage.clone(), stem)
    }

    /// Makes the test's commands run embedded, by giving them no Temporal address.
    pub fn embedded(self) -> Self {
        *lock(&self.route) = Route::Embedded;
        self
    }

    /// Sends the test's commands to the task queue `$STACK`, which no worker polls until the test
    /// starts one.
    pub fn own_queue(self) -> Self {
        *lock(&self.route) = Route::OwnQueue { logs: Vec::new() };
        self
    }

    fn on(stage: Arc<Stage>, stem: &str) -> Self {
        let control_plane = stage.sandbox.cluster.control_plane().ok();
        Self {
            names: Names::unique(stem),
            route: Mutex::new(Route::SharedWorker),
            scratch: Scratch::new(stem).or_fail(),
            audit: control_plane.map(|own| Mutex::new(own.audit_log().or_fail())),
            stage,
        }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.stage.sandbox
    }

    pub fn cluster(&self) -> &Cluster {
        &self.sandbox().cluster
    }

    #[track_caller]
    pub fn control_plane(&self) -> &ControlPlane {
        self.cluster().control_plane().or_fail()
    }

    pub fn api(&self) -> &Api {
        &self.cluster().api
    }

    pub fn expand(&self, text: &str) -> String {
        self.names.expand(text)
    }

    /// The home and working folder of the test's commands.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Writes a file into the test's folder, and returns its whole path.
    #[track_caller]
    pub fn file(&self, name: &str, text: &str) -> String {
        self.scratch.write(name, self.names.expand_block(text)).or_fail().display().to_string()
    }

    #[track_caller]
    pub fn proxy(&self) -> FaultProxy {
        FaultProxy::start(&self.cluster().access).or_fail()
    }

    /// Returns credentials for the ServiceAccount that `reference` names.
    #[track_caller]
    pub fn access_as(&self, reference: &str) -> Access {
        let path = format!("{}/token", self.path(reference));
        let granted = self.api().post(&path, &json!({"spec": {}})).or_fail();
        self.cluster().access.with_token(granted.text_or_empty("/status/token"))
    }

    /// Returns everyone's requests since the last call that mention one of the test's names.
    #[track_caller]
    pub fn take_audit(&self) -> Vec<AuditEntry> {
        let log = self.audit.as_ref().context("an attached cluster has no audit log").or_fail();
        lock(log).take_mentioning(&self.names.stack).or_fail()
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // Only the shared sandbox has tests after this one.
            if self.stage.is_shared {
                let _ = self.clear_leftovers();
            }
            return;
        }
        let show = |title: &str, log: &str, mention: &str| {
            let lines = last_lines(log.lines().filter(|line| line.contains(mention)), 25);
            if !lines.is_empty() {
                eprintln!("--- {title}\n{lines}");
            }
        };
        match (&*lock(&self.route), self.stage.worker.get()) {
            (Route::OwnQueue { logs }, _) => {
                for log in logs {
                    show("a worker of this test", &read_log(log), "");
                }
            }
            (Route::SharedWorker, Some(worker)) if worker.is_running() => {
                show("the shared worker, on this stack", &worker.output(), &self.names.stack);
                show("the shared worker's panics", &worker.output(), "panicked");
            }
            (Route::SharedWorker, Some(worker)) => {
                show("the shared worker died", &worker.output(), "")
            }
            _ => {}
        }
        show("kro, on this stack", &self.cluster().kro.log(), &self.names.stack);
    }
}
