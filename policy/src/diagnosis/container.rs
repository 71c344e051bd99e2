//! Reads one container's status together with its spec.

use super::{ContainerRun, LogSource};
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use jiff::Timestamp;
use serde_json::Value;

/// An upper bound on the kubelet's back-off, which is five minutes for a restart as for a pull.
pub(super) const MAX_KUBELET_BACKOFF: Period = Period::seconds(360);
/// The greatest age, when a wait begins, of a pod that this deploy made. An older one was there
/// before.
const MAX_NEW_POD_AGE: Period = Period::seconds(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContainerRole {
    Init,
    Sidecar,
    Main,
}

#[derive(Clone, Copy)]
pub(super) struct Container<'a> {
    pub pod: &'a Object,
    pub role: ContainerRole,
    status: &'a Value,
}

/// A container run that has ended.
pub(super) struct ContainerExit<'a> {
    pub state: &'a Value,
    pub log: LogSource,
}

/// The pod's containers, in the order in which they start.
pub(super) fn containers(pod: &Object) -> impl Iterator<Item = Container<'_>> {
    let early = pod.items("/status/initContainerStatuses").iter().map(move |status| {
        let spec =
            pod.items("/spec/initContainers").iter().find(|spec| spec["name"] == status["name"]);
        let is_sidecar = spec.is_some_and(|spec| spec["restartPolicy"] == "Always");
        Container {
            pod,
            status,
            role: if is_sidecar { ContainerRole::Sidecar } else { ContainerRole::Init },
        }
    });
    early.chain(pod.items("/status/containerStatuses").iter().map(move |status| Container {
        pod,
        status,
        role: ContainerRole::Main,
    }))
}

pub(super) fn runs_to_completion(pod: &Object) -> bool {
    matches!(pod.text("/spec/restartPolicy"), Some("Never" | "OnFailure"))
}

pub(super) fn has_ended(pod: &Object) -> bool {
    matches!(pod.text("/status/phase"), Some("Succeeded" | "Failed"))
}

impl<'a> Container<'a> {
    /// When the run that is under way began.
    pub fn started(self) -> Option<Timestamp> {
        self.status.time("/state/running/startedAt")
    }

    /// When the pod was created, if this deploy created it. Its crashes then count even from before
    /// the first look.
    pub fn created_at_if_new(self, wait_began: Timestamp) -> Option<Timestamp> {
        let born = self.pod.time("/metadata/creationTimestamp");
        born.filter(|born| Period::between(*born, wait_began) < MAX_NEW_POD_AGE)
    }

    pub fn name(self) -> &'a str {
        self.status.text_or_empty("/name")
    }

    pub fn title(self) -> String {
        match self.role {
            ContainerRole::Init => format!("init container {}", self.name()),
            ContainerRole::Sidecar => format!("sidecar {}", self.name()),
            ContainerRole::Main => format!("container {}", self.name()),
        }
    }

    pub fn image(self) -> &'a str {
        self.status.text_or_empty("/image")
    }

    pub fn restarts(self) -> i64 {
        self.status.number("/restartCount").unwrap_or_default()
    }

    pub fn is_running(self) -> bool {
        self.status["state"]["running"].is_object()
    }

    pub fn is_ready(self) -> bool {
        self.status.is_true("/ready")
    }

    /// When the current run began, if the kubelet calls it ready only because it has no probe.
    pub fn unprobed_start(self) -> Option<Timestamp> {
        let spec =
            self.pod.items("/spec/containers").iter().find(|spec| spec["name"] == self.name())?;
        let has_probe = spec["readinessProbe"].is_object() || spec["startupProbe"].is_object();
        // Only a container runtime gives an id, and without one there is no process that could die.
        self.status.text("/containerID").filter(|_| !has_probe)?;
        self.started()
    }

    pub fn has_started(self) -> bool {
        self.is_running() || self.last_exit().is_some()
    }

    /// The reason and the message, if the container is waiting.
    pub fn waiting(self) -> Option<(&'a str, &'a str)> {
        let waiting = self.status["state"].get("waiting")?;
        Some((waiting.text_or_empty("/reason"), waiting.text_or_empty("/message")))
    }

    /// The log of the run in the container's present state, unless it is waiting.
    pub fn current_log(self) -> Option<LogSource> {
        let has_run = self.is_running() || self.status["state"]["terminated"].is_object();
        has_run.then(|| self.log(ContainerRun::Current, self.restarts()))
    }

    pub fn last_exit(self) -> Option<ContainerExit<'a>> {
        self.current_exit().or_else(|| self.previous_exit())
    }

    pub fn previous_exit(self) -> Option<ContainerExit<'a>> {
        // The count goes up only when the next run begins.
        let restart = if self.waiting().is_some() {
            self.restarts()
        } else {
            self.restarts().saturating_sub(1)
        };
        let state = self.status["lastState"].get("terminated")?;
        Some(ContainerExit { state, log: self.log(ContainerRun::Previous, restart.max(0)) })
    }

    /// Whether the container has done its work and is not meant to run again.
    pub fn is_finished(self) -> bool {
        let Some(exit) = self.current_exit() else { return false };
        match self.role {
            ContainerRole::Init => exit.code() == 0,
            ContainerRole::Main => exit.code() == 0 && runs_to_completion(self.pod),
            // The kubelet kills a sidecar, often with code 137, once the main containers are done.
            ContainerRole::Sidecar => has_ended(self.pod) || self.has_outlived_main_containers(),
        }
    }

    /// Whether the container has crashed and is not running again yet.
    pub fn is_down(self) -> bool {
        match self.waiting() {
            Some(("CrashLoopBackOff" | "RunContainerError" | "PostStartHookError", _)) => {
                self.has_started()
            }
            Some(_) => false,
            None => self.current_exit().is_some() && !self.is_finished(),
        }
    }

    fn has_outlived_main_containers(self) -> bool {
        let mut main = containers(self.pod).filter(|other| other.role == ContainerRole::Main);
        runs_to_completion(self.pod) && main.all(|other| other.current_exit().is_some())
    }

    fn current_exit(self) -> Option<ContainerExit<'a>> {
        Some(ContainerExit {
            state: self.status["state"].get("terminated")?,
            log: self.log(ContainerRun::Current, self.restarts()),
        })
    }

    fn log(self, run: ContainerRun, restart: i64) -> LogSource {
        LogSource { pod: self.pod.key(), container: self.name().to_owned(), run, restart }
    }
}

impl<'a> ContainerExit<'a> {
    pub fn code(&self) -> i64 {
        self.state.number("/exitCode").unwrap_or_default()
    }

    /// The termination reason, such as `OOMKilled`.
    pub fn reason(&self) -> &'a str {
        self.state.text("/reason").unwrap_or("Error")
    }

    pub fn message(&self) -> &'a str {
        self.state.text_or_empty("/message").trim()
    }
}
