//! A sandbox, with the worker that its tests share.

use super::{Invocation, Names, Running};
use crate::product;
use crate::sandbox::Sandbox;
use crate::scratch::Scratch;
use crate::wait::OrFail;
use anyhow::{Result, anyhow};
use serde_json::Value;
use slipway_policy::kubernetes::object::JsonFields;
use std::sync::{Arc, LazyLock, OnceLock};

pub(super) const DEFAULT_QUEUE: &str = "slipway";

pub(super) struct Stage {
    pub worker: OnceLock<Running>,
    pub sandbox: Sandbox,
    pub is_shared: bool,
    names: Names,
    scratch: Scratch,
}

impl Stage {
    pub(super) fn new(sandbox: Sandbox, is_shared: bool) -> Result<Arc<Self>> {
        let (names, scratch) = (Names::unique("worker"), Scratch::new("worker")?);
        Ok(Arc::new(Self { worker: OnceLock::new(), sandbox, is_shared, names, scratch }))
    }

    /// Returns the shared stage, which the first test that asks starts. If that fails, every test
    /// that asks fails with it.
    pub(super) fn shared() -> Result<Arc<Self>> {
        static SHARED: LazyLock<Result<Arc<Stage>>> = LazyLock::new(|| {
            // The build comes first, since it can take longer than any wait that it interrupts.
            product::binary()?;
            Stage::new(Sandbox::attach_or_start()?, true)
        });
        SHARED.as_ref().cloned().map_err(|error| anyhow!("there is no sandbox: {error:#}"))
    }

    pub(super) fn ensure_worker(&self) {
        self.worker.get_or_init(|| {
            let slipway = self.invocation(product::binary().or_fail().as_os_str());
            let worker = slipway.args(&["worker"]).spawn();
            self.await_polling(&worker, DEFAULT_QUEUE);
            worker
        });
    }

    /// Waits until the queue has a poller. Temporal remembers a poller for minutes, so only a
    /// queue's first worker is waited for.
    #[track_caller]
    pub(super) fn await_polling(&self, worker: &Running, queue: &str) {
        worker.await_while_running("it polls its task queue", || {
            let describe = ["task-queue", "describe", "--output=json", "--task-queue", queue];
            let answer = self.invocation("temporal".as_ref()).args(&describe).run();
            let description: Value = serde_json::from_str(&answer.stdout).ok()?;
            description.items("/pollers").first().map(drop)
        });
    }

    fn invocation(&self, program: &std::ffi::OsStr) -> Invocation<'_> {
        let command = self.sandbox.command(&self.scratch, program).or_fail();
        Invocation::new(command, &self.scratch, &self.names)
    }
}
