//! Stores each stack's bundle in its record, and reads what the batch must know of that record.

use super::bundles::{BatchBundles, unmet_dependencies_warning};
use super::{id_of, neighbours_of};
use crate::concurrently;
use crate::session::read_pinned;
use crate::store::BlobKind;
use slipway_contract::failure::Failure;
use slipway_contract::preparation::{PinnedBundle, Preparation};
use slipway_contract::record::StackHead;
use slipway_contract::source::Source;
use slipway_policy::identity::{StackId, StackRef};
use slipway_policy::record::{InventoryState, OperationOutcome};
use std::collections::BTreeSet;
use std::time::Instant;

impl BatchBundles<'_> {
    /// Stores every stack's bundle, and returns a `PinnedBundle` for each, in order.
    pub async fn pin(&self, began: Instant) -> Result<Vec<PinnedBundle>, Failure> {
        let one = async |at: usize| {
            self.pin_one(at, began).await.map_err(|it| it.about(self.stacks[at].stack.name()))
        };
        let pins: Vec<_> = (0..self.stacks.len()).map(&one).collect();
        concurrently(pins).await.into_iter().collect()
    }

    async fn pin_one(&self, at: usize, began: Instant) -> Result<PinnedBundle, Failure> {
        let one = &self.stacks[at];
        let _room = self.room_for(one).await;
        let task = one.task;
        let stack = one.stack;
        let rendering = one.rendering();
        let stored = read_pinned(task).await?;
        // A provisional bundle is read again only if a gate has shown its plan.
        let is_needed = rendering.is_final() || self.work.steps.contains(&Preparation::ShowPlan);
        let stored = match (one.pinned.as_ref().ok().filter(|_| is_needed), stored) {
            // A later stage may never run, so do not delete a broken webhook to store its bundle.
            (Some(pinned), stored) if stack.stage.is_some() => pinned.stage(task, stored).await?,
            (Some(pinned), stored) => {
                pinned.stage_before_workflow(task, &stack.deploy, stored).await?
            }
            (None, Some(stored)) => stored,
            (None, None) => task.store().create(InventoryState::Unwritten).await?,
        };
        if let Some(snapshot) = one.new_snapshot.as_ref().filter(|_| !rendering.is_final()) {
            task.store().put(BlobKind::ChartInputs, snapshot.clone()).await?;
        }
        let head = &stored.head;
        let pinned = one.pinned.as_ref().ok();
        let dependencies =
            stack.state.dependencies.clone().unwrap_or_else(|| self.dependencies(at, head));
        let is_as_listed = head.depends_on() == dependencies
            && stack.deploy.options.labels_after(head.labels()) == *head.labels()
            && self
                .work
                .batch_name
                .as_ref()
                .is_none_or(|name| head.membership().is_some_and(|it| it.batch == *name));
        let has_bundle = head.last().zip(pinned).is_some_and(|(last, pinned)| {
            last.outcome == OperationOutcome::Succeeded
                && last.bundle.as_ref() == Some(&pinned.digest)
        });
        let names_revision = matches!(stack.deploy.manifests.source, Source::Revision(_));
        let given = stack.deploy.options.provenance.clone();
        let found = pinned.and_then(|it| it.provenance());
        let latest = head.revisions().last();
        Ok(PinnedBundle {
            bundle: pinned.filter(|_| !names_revision).map(|pinned| pinned.digest.clone()),
            rendering,
            snapshot: one.snapshot.clone(),
            warning: one
                .pinned
                .as_ref()
                .err()
                .map(|failure| unmet_dependencies_warning(stack, failure)),
            record_uid: stored.uid().to_owned(),
            record_namespace: Some(task.stack.record_namespace.clone()),
            // A chart's own provenance wins, since it has the release that the chart was rendered
            // as. Otherwise the caller's does: only the caller knows where inline documents came
            // from.
            provenance: found.clone().filter(|it| it.is_chart()).or(given).or(found),
            requested: task.cluster.time_of(began),
            is_deployed: has_bundle && is_as_listed && head.live_if_as_requested().is_ok(),
            dependencies: Some(dependencies),
            passed_stage: latest.and_then(|latest| latest.passed_stage.clone()),
            pass: latest.and_then(|latest| latest.pass.clone()),
            release: latest.and_then(|latest| latest.batch_release.clone()),
        })
    }

    /// Returns the stack's dependencies. The batch file decides those within the batch, and the
    /// record supplies the others.
    fn dependencies(&self, at: usize, head: &StackHead) -> Vec<StackRef> {
        let task = self.stacks[at].task;
        let stack = self.stacks[at].stack;
        let beside = neighbours_of(self.engine, self.work, at, task);
        let recorded = head.depends_on().into_iter().map(|it| task.stack.resolve(&it));
        let mut all: Vec<StackId> = recorded.filter(|needed| !beside.contains(needed)).collect();
        for name in &stack.depends_on {
            let near = beside.iter().find(|other| other.name == *name).cloned();
            let far = self.work.neighbours.iter().find(|other| other.name == *name);
            let in_own_home = || task.stack.resolve(&StackRef::new(None, name.clone()));
            all.push(
                near.or(far.map(|other| id_of(self.engine, other))).unwrap_or_else(in_own_home),
            );
        }
        let named: BTreeSet<StackRef> =
            all.iter().map(|needed| task.stack.reference_to(needed)).collect();
        named.into_iter().collect()
    }
}
