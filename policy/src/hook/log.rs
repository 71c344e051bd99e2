//! Tracks the progress of the hooks of one release or one teardown, in the record's head.
//!
//! The log of an unfinished release lasts until a hook of another release starts. So a retry does
//! not repeat a migration that has succeeded, even after a rollback.

use super::{HookOperation, HookPhase, ScheduledHook};
use crate::identity::{Digest, ObjectKey};
use serde::{Deserialize, Serialize};

/// The latest run of each hook, for one bundle on one occasion, such as an upgrade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HookLog {
    of: Option<(Digest, HookOperation)>,
    runs: Vec<HookRun>,
}

/// One run of a hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    /// The hook's place in its schedule.
    pub index: usize,
    pub object: ObjectKey,
    /// The operation that started the run, or that saw it end.
    pub operation: String,
    pub state: RunState,
}

/// The progress of a hook's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RunState {
    /// The object is about to be created. Any earlier run has been deleted, so a Job of this name
    /// is this run.
    Intended,
    Started {
        uid: String,
        resource_version: String,
    },
    Succeeded,
    /// A delete hook that had nothing to act on, or nowhere to run.
    Skipped,
    /// The run has failed. The verdict may come from its pod's diagnosis, while the Job lives on.
    Failed {
        uid: Option<String>,
    },
}

/// The action that an operation takes when it comes to a hook.
#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    Start,
    /// Follow a run that has begun, and has not been seen to end.
    Attach(&'a HookRun),
    Skip,
    /// The hook has already failed in this operation. Only a retry runs it again.
    GiveUp,
}

impl HookLog {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn is_of_tests(&self) -> bool {
        matches!(self.of, Some((_, HookOperation::Test)))
    }

    /// Returns the log for this bundle and occasion, which is empty if this log is of any other.
    pub fn about(&self, bundle: &Digest, occasion: HookOperation) -> Self {
        let of = Some((bundle.clone(), occasion));
        Self { runs: if self.of == of { self.runs.clone() } else { Vec::new() }, of }
    }

    pub(crate) fn forget(&mut self, bundle: &Digest, occasion: HookOperation) {
        if self.of == Some((bundle.clone(), occasion)) {
            *self = Self::default();
        }
    }

    /// Forgets the runs of delete hooks that belong to other operations.
    pub(crate) fn forget_delete_hooks_before(&mut self, operation: &str) {
        if matches!(self.of, Some((_, HookOperation::Delete))) {
            self.runs.retain(|run| run.operation == operation);
        }
    }

    /// The runs that nobody has seen end.
    pub fn unresolved(&self) -> impl Iterator<Item = &HookRun> {
        self.runs
            .iter()
            .filter(|run| matches!(run.state, RunState::Intended | RunState::Started { .. }))
    }

    /// The objects of the runs that have begun, and not succeeded.
    pub(crate) fn unsuccessful(&self) -> impl Iterator<Item = &ObjectKey> {
        self.runs.iter().filter(|run| run.state != RunState::Succeeded).map(|run| &run.object)
    }

    /// Records a hook as having succeeded in an earlier operation, unless the log has a run of it.
    pub(crate) fn assume_success(&mut self, due: &ScheduledHook) {
        if self.run_of(due).is_none() {
            let object = due.hook.instance("", due.point.moment).key();
            let operation = String::new();
            let state = RunState::Succeeded;
            self.put(HookRun { index: due.index, object, operation, state });
        }
    }

    pub fn run_of(&self, due: &ScheduledHook) -> Option<&HookRun> {
        self.runs.iter().find(|run| run.index == due.index && due.hook.makes(&run.object))
    }

    /// Adds a run, in place of any earlier run of the same hook.
    pub fn put(&mut self, run: HookRun) {
        self.runs.retain(|other| other.index != run.index);
        self.runs.push(run);
    }

    /// Decides what this operation does about the hook.
    pub fn next(&self, due: &ScheduledHook, operation: &str) -> Next<'_> {
        let Some(run) = self.run_of(due) else { return Next::Start };
        match (&run.state, run.operation == operation) {
            // A failure hook runs again for each operation that fails.
            (_, false) if due.point.moment == HookPhase::OnFailure => Next::Start,
            (RunState::Intended | RunState::Started { .. }, _) => Next::Attach(run),
            (RunState::Succeeded, _) | (RunState::Skipped, true) => Next::Skip,
            (RunState::Failed { .. }, true) => Next::GiveUp,
            (RunState::Failed { .. } | RunState::Skipped, false) => Next::Start,
        }
    }

    /// Whether a later hook has taken over this run's object.
    pub fn is_reused(&self, run: &HookRun) -> bool {
        self.runs.iter().any(|later| later.index > run.index && later.object == run.object)
    }
}
