//! Whether a deploy or a release can be taken back, and to which revision.

use super::{Head, Lifecycle, OperationOutcome, Revision, Verb};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How far one stack has come on the way back from a failed release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    Pending,
    Running,
    /// It has the revision again that it had before.
    RolledBack,
    /// It has the same manifests as before.
    Unchanged,
    /// Someone has deployed it or torn it down since.
    PassedOver,
    /// It has no good revision to return to, and is left in place.
    FirstDeploy,
    Unreachable,
    Failed,
}
crate::display_as_serialized!(Undo);

impl<Request, Report> Head<Request, Report> {
    /// Whether the stack is held, being torn down or torn down. A teardown that ended before any
    /// delete does not count.
    pub fn is_held_or_torn_down(&self) -> bool {
        let has_lost_objects = self.revisions.last().is_some_and(|it| it.torn_down.is_some());
        let is_at_work = self.last.as_ref().is_some_and(|last| {
            last.verb == Verb::Teardown
                && (last.outcome == OperationOutcome::Running || !last.ledger.is_empty())
        });
        match &self.life {
            Lifecycle::Running => is_at_work,
            Lifecycle::TearingDown(it) => is_at_work || has_lost_objects || it.next_try.is_some(),
            Lifecycle::Held { .. } | Lifecycle::Retaining(_) | Lifecycle::TornDown { .. } => true,
        }
    }

    /// Returns the last good revision that the stack had before a deploy, or why it stays as it is.
    /// `undone` is the deploy's workflow id, or a release, which may have deployed it several
    /// times.
    pub fn revision_before(&self, undone: &str) -> Result<&Revision, Undo> {
        // A deploy's automatic rollback shares its workflow id, but not its release.
        let of_release =
            self.revisions.iter().filter(|it| it.batch_release.as_deref() == Some(undone));
        let workflows: Vec<&str> =
            of_release.filter_map(|it| it.workflow_id.as_deref()).chain([undone]).collect();
        let is_own =
            |it: &Revision| it.workflow_id.as_deref().is_some_and(|id| workflows.contains(&id));
        if !self.revisions.iter().any(is_own) {
            return Err(Undo::Unchanged);
        }
        let first = self.revisions.iter().rposition(|it| !is_own(it)).map_or(0, |other| other + 1);
        let latest = self.revisions.last().filter(|it| is_own(it) && it.torn_down.is_none());
        // A deploy that was refused has changed nothing. One that is still open may be about to.
        let is_taken = self.last.as_ref().is_some_and(|last| {
            let is_part =
                !matches!(last.verb, Verb::Deploy | Verb::Teardown | Verb::Test | Verb::Adopt);
            !workflows.contains(&last.workflow_id.as_str()) && (last.outcome.is_open() || is_part)
        });
        let latest =
            latest.filter(|_| !is_taken && !self.is_held_or_torn_down()).ok_or(Undo::PassedOver)?;
        let mut earlier =
            self.revisions[..first].iter().rev().take_while(|it| it.torn_down.is_none());
        match earlier.find(|it| it.is_good()).ok_or(Undo::FirstDeploy)? {
            before if before.bundle == latest.bundle && latest.is_good() => Err(Undo::Unchanged),
            before => Ok(before),
        }
    }
}
