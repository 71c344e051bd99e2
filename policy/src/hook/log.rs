//! How far the hooks of one release, or of one teardown, have come. The record's head holds it.
//!
//! The log of an unfinished release lasts until another's hook starts. So a migration that has
//! succeeded is not run again by a retry, even after a rollback.

use super::{Due, Moment, Occasion};
use crate::identity::{Digest, ObjectKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HookLog {
    of: Option<(Digest, Occasion)>,
    runs: Vec<HookRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    /// The hook's place in its schedule.
    pub index: usize,
    pub object: ObjectKey,
    /// The operation that started it, or that saw it fail.
    pub operation: String,
    pub state: RunState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RunState {
    /// Any earlier run has been deleted, so a Job of this name is this run.
    Intended,
    Started {
        uid: String,
        resource_version: String,
    },
    Succeeded,
    /// A delete hook that had nothing to act on, or nowhere to run.
    Skipped,
    /// By its pod's diagnosis, perhaps, while the Job lives on.
    Failed {
        uid: Option<String>,
    },
}

/// What an operation does when it comes to a hook.
#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    Start,
    Attach(&'a HookRun),
    Skip,
    /// It has failed in this very operation. Only a retry runs it again.
    GiveUp,
}

impl HookLog {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn is_of_tests(&self) -> bool {
        matches!(self.of, Some((_, Occasion::Test)))
    }

    /// What it says of this bundle on this occasion. A log of anything else says nothing.
    pub fn about(&self, bundle: &Digest, occasion: Occasion) -> Self {
        let of = Some((bundle.clone(), occasion));
        Self { runs: if self.of == of { self.runs.clone() } else { Vec::new() }, of }
    }

    pub(crate) fn forget(&mut self, bundle: &Digest, occasion: Occasion) {
        if self.of == Some((bundle.clone(), occasion)) {
            *self = Self::default();
        }
    }

    /// Forgets what delete hooks have done for other operations than this one.
    pub(crate) fn forget_delete_hooks_before(&mut self, operation: &str) {
        if matches!(self.of, Some((_, Occasion::Delete))) {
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

    /// Takes a hook of which the log says nothing as one that succeeded in an earlier operation.
    pub(crate) fn assume_success(&mut self, due: &Due) {
        if self.run_of(due).is_none() {
            let object = due.hook.instance("", due.point.moment).key();
            let (operation, state) = (String::new(), RunState::Succeeded);
            self.put(HookRun { index: due.index, object, operation, state });
        }
    }

    pub fn run_of(&self, due: &Due) -> Option<&HookRun> {
        self.runs.iter().find(|run| run.index == due.index && due.hook.makes(&run.object))
    }

    pub fn put(&mut self, run: HookRun) {
        self.runs.retain(|other| other.index != run.index);
        self.runs.push(run);
    }

    pub fn next(&self, due: &Due, operation: &str) -> Next<'_> {
        let Some(run) = self.run_of(due) else { return Next::Start };
        match (&run.state, run.operation == operation) {
            // Each failure calls for it anew.
            (_, false) if due.point.moment == Moment::OnFailure => Next::Start,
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
