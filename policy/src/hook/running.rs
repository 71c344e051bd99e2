//! Handles a hook's Job or Pod that has not ended. Nothing may delete, suspend or overlap a running
//! one.

use super::{
    HookLog, HookPhase, HookRun, RunState, has_completed, is_job_or_pod, was_made_as_hook,
};
use crate::identity::{JOB, POD};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};

/// The state of a hook's Job or Pod in the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunStatus {
    Succeeded,
    Failed,
    /// A container is running, so a delete would cut its work short.
    AtWork,
    /// The run has not ended, and no container is running: it has yet to start, or cannot.
    Idle,
}

/// The action to take on another hook run before a hook starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OverlapAction {
    GoOn,
    /// Wait for the run to end. If it does not, the hook does not start.
    Await,
    /// Wait for the run, which may be about to start, as when its image is being pulled.
    AwaitStart,
    /// Delete the run. It has done nothing, and must not start later, beside this hook.
    Delete,
}

/// Whether the object is the Job or the Pod of a hook.
pub fn is_hook_run(object: &Object) -> bool {
    is_job_or_pod(&object.key()) && was_made_as_hook(&Live::of(object))
}

impl RunStatus {
    /// Reads the state of a Pod, or of a Job and its `pods`. A running init container counts too,
    /// which the Job does not show.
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

    /// Whether a prune keeps the run. `is_unresolved` means that it was started, and not seen to
    /// fail.
    pub fn is_spared_by_a_prune(self, is_unresolved: bool) -> bool {
        self == Self::AtWork || (self == Self::Idle && is_unresolved)
    }

    /// Decides what a hook of this moment does about the run. Failure hooks keep a failed run as
    /// evidence.
    pub fn overlap_action(self, is_unresolved: bool, moment: HookPhase) -> OverlapAction {
        match self {
            Self::Succeeded | Self::Failed => OverlapAction::GoOn,
            Self::AtWork => OverlapAction::Await,
            Self::Idle if is_unresolved => OverlapAction::AwaitStart,
            Self::Idle if moment == HookPhase::OnFailure => OverlapAction::GoOn,
            Self::Idle => OverlapAction::Delete,
        }
    }
}

impl HookLog {
    pub fn is_unresolved(&self, run: &Object) -> bool {
        self.unresolved().any(|started| started.object == run.key())
    }

    /// Records the result of a run that ended unobserved, so that its object may be deleted.
    pub fn resolve(&mut self, object: &Object, status: RunStatus) {
        let is_same_run = |run: &&HookRun| match &run.state {
            RunState::Started { uid, .. } => uid == object.uid(),
            _ => run.object == object.key(),
        };
        let state = match status {
            RunStatus::Succeeded => RunState::Succeeded,
            RunStatus::Failed => RunState::Failed { uid: Some(object.uid().to_owned()) },
            RunStatus::AtWork | RunStatus::Idle => return,
        };
        let run = self.unresolved().find(is_same_run).cloned();
        if let Some(run) = run {
            self.put(HookRun { state, ..run });
        }
    }
}
