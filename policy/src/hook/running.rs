//! A hook's Job or Pod that has not ended. Nothing may delete, suspend or overlap one that is at work.

use super::{HookLog, HookRun, Moment, RunState, has_completed, is_run, was_made_as_hook};
use crate::identity::{JOB, POD};
use crate::live::Live;
use crate::object::{Fields, Object};

/// How a hook's Job or Pod stands in the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunStatus {
    Succeeded,
    Failed,
    /// One of its containers runs, so to delete it would cut that short.
    AtWork,
    /// It has not ended, and none of its containers runs: it has yet to start, or cannot.
    Idle,
}

/// What the start of a hook does about another run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clearance {
    GoOn,
    /// Waits for it to end. The hook does not start if it does not.
    Await,
    /// It may be about to start, as when its image is being pulled.
    AwaitStart,
    /// It has done nothing, and must not start later, beside this hook.
    Delete,
}

/// Whether the object is the Job or the Pod of a hook.
pub fn is_hook_run(object: &Object) -> bool {
    is_run(&object.key()) && was_made_as_hook(&Live::of(object))
}

impl RunStatus {
    /// `pods` are those of a Job. An init container's work counts too, which the Job does not show.
    pub fn of(run: &Object, pods: &[Object]) -> Self {
        let holds = |name| run.condition(name).is_some_and(|it| it["status"] == "True");
        let runs_a_container = |pod: &Object| {
            let starting = pod.items("/status/initContainerStatuses");
            pod.at("/status/phase") == "Running"
                || starting.iter().any(|it| it.at("/state/running").is_object())
        };
        if has_completed(run) {
            Self::Succeeded
        } else if (run.is(JOB) && holds("Failed")) || run.at("/status/phase") == "Failed" {
            Self::Failed
        } else if run.number("/status/ready") > Some(0)
            || (run.is(POD) && runs_a_container(run))
            || pods.iter().any(runs_a_container)
        {
            Self::AtWork
        } else {
            Self::Idle
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    /// `is_unresolved`: it was started, and nobody has seen it fail.
    pub fn is_spared_by_a_prune(self, is_unresolved: bool) -> bool {
        self == Self::AtWork || (self == Self::Idle && is_unresolved)
    }

    /// Decides for a hook of this moment. A failure's hooks leave what has failed, as evidence.
    pub fn clearance(self, is_unresolved: bool, moment: Moment) -> Clearance {
        match self {
            Self::Succeeded | Self::Failed => Clearance::GoOn,
            Self::AtWork => Clearance::Await,
            Self::Idle if is_unresolved => Clearance::AwaitStart,
            Self::Idle if moment == Moment::OnFailure => Clearance::GoOn,
            Self::Idle => Clearance::Delete,
        }
    }
}

impl HookLog {
    pub fn is_unresolved(&self, run: &Object) -> bool {
        self.unresolved().any(|started| started.object == run.key())
    }

    /// Takes in how a run has ended while nobody watched, so that its object may go.
    pub fn resolve(&mut self, object: &Object, status: RunStatus) {
        let is_it = |run: &&HookRun| match &run.state {
            RunState::Started { uid, .. } => uid == object.uid(),
            _ => run.object == object.key(),
        };
        let state = match status {
            RunStatus::Succeeded => RunState::Succeeded,
            RunStatus::Failed => RunState::Failed { uid: Some(object.uid().to_owned()) },
            RunStatus::AtWork | RunStatus::Idle => return,
        };
        let run = self.unresolved().find(is_it).cloned();
        if let Some(run) = run {
            self.put(HookRun { state, ..run });
        }
    }
}
