//! The programs that a test runs.

use super::case::Route;
use super::stage::DEFAULT_QUEUE;
use super::{Case, Invocation, Run, Running};
use crate::wait::OrFail;
use crate::{lock, product};
use serde_json::Value;
use std::ffi::OsStr;
use std::path::Path;

impl Case {
    /// Prepares any program, pointed at the sandbox, with the pinned tools on its PATH.
    #[track_caller]
    pub fn program(&self, program: impl AsRef<OsStr>) -> Invocation<'_> {
        let command = self.sandbox().command(&self.scratch, program).or_fail();
        Invocation::new(command, &self.scratch, &self.names)
    }

    /// Prepares a `slipway` command, to adjust and then run or spawn.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> Invocation<'_> {
        let slipway = self.program(product::binary().or_fail()).args(arguments);
        if matches!(*lock(&self.route), Route::Embedded) {
            return slipway.without_env("TEMPORAL_ADDRESS");
        }
        slipway.env("SLIPWAY_TASK_QUEUE", self.task_queue())
    }

    #[track_caller]
    pub fn slipway(&self, arguments: &[&str]) -> Run {
        self.command(arguments).run()
    }

    /// Prepares `slipway VERB $STACK -f FILE FLAGS`, with the manifest in that file.
    #[track_caller]
    pub fn with_manifest(&self, verb: &str, yaml: &str, flags: &[&str]) -> Invocation<'_> {
        let name = format!("manifest-{:08x}.yaml", fastrand::u32(..));
        self.file(&name, yaml);
        self.command(&[verb, "$STACK", "-f", &name]).args(flags)
    }

    #[track_caller]
    pub fn deploy(&self, yaml: &str, flags: &[&str]) -> Run {
        self.with_manifest("deploy", yaml, flags).run()
    }

    #[track_caller]
    pub fn plan(&self, yaml: &str, flags: &[&str]) -> Run {
        self.with_manifest("plan", yaml, flags).run()
    }

    /// Runs `slipway teardown $STACK --yes FLAGS`.
    #[track_caller]
    pub fn teardown(&self, flags: &[&str]) -> Run {
        self.command(&["teardown", "$STACK", "--yes"]).args(flags).run()
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Run {
        self.program("kubectl").args(arguments).run()
    }

    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> Run {
        self.program("helm").args(arguments).run()
    }

    #[track_caller]
    pub fn temporal(&self, arguments: &[&str]) -> Run {
        self.program("temporal").args(arguments).run()
    }

    /// Runs a workflow to its end through the `temporal` CLI, which prints JSON.
    #[track_caller]
    pub fn execute_workflow(&self, name: &str, input: &Value) -> Run {
        let execute = self.program("temporal").args(&["workflow", "execute", "--output=json"]);
        let (queue, input) = (self.task_queue(), input.to_string());
        execute.args(&["--task-queue", queue, "--type", name, "--input", &input]).run()
    }

    /// Returns the task queue of the test's workflows, and starts the shared worker if it is
    /// needed.
    pub fn task_queue(&self) -> &str {
        if matches!(*lock(&self.route), Route::OwnQueue { .. }) {
            return &self.names.stack;
        }
        self.stage.ensure_worker();
        DEFAULT_QUEUE
    }

    /// Starts a worker on the task queue `$STACK`, to which the test's commands go from now on.
    #[track_caller]
    pub fn worker(&self) -> Running {
        self.worker_with(|worker| worker)
    }

    /// Starts a [`worker`](Self::worker) with settings, access or variables of its own.
    #[track_caller]
    pub fn worker_with(&self, adjust: impl FnOnce(Invocation<'_>) -> Invocation<'_>) -> Running {
        self.worker_from(product::binary().or_fail(), adjust)
    }

    /// Starts a worker as [`worker_with`](Self::worker_with) does, from another binary.
    #[track_caller]
    pub fn worker_from(
        &self,
        binary: &Path,
        adjust: impl FnOnce(Invocation<'_>) -> Invocation<'_>,
    ) -> Running {
        let queue = &self.names.stack;
        let slipway = self.program(binary).env("SLIPWAY_TASK_QUEUE", queue);
        let worker = adjust(slipway.args(&["worker"])).spawn();
        match &mut *lock(&self.route) {
            Route::OwnQueue { logs } => logs.push(worker.stderr.clone()),
            other => *other = Route::OwnQueue { logs: vec![worker.stderr.clone()] },
        }
        self.stage.await_polling(&worker, queue);
        worker
    }
}
