//! The preparation of a batch's stacks on one task queue, before any of them starts.

use crate::batch::{BatchInput, BatchStack, RenderState, StackResult};
use crate::call::calls;
use crate::compose::compose;
use crate::input::ManifestOptions;
use crate::report::Report;
use crate::source::Source;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::batch::release::StagePass;
use slipway_policy::batch::{StackGraph, StackProgress};
use slipway_policy::identity::{Digest, Label, StackRef};
use slipway_policy::record::Provenance;

calls! {
    /// Internal: prepares stacks, and returns one entry for each, in order.
    PrepareBatch(PrepareInput) -> Vec<PreparedStack>;
}

compose! {
    PrepareInput { work: PreparationWork }
}

/// The stacks to prepare on one task queue, and the steps to run for each.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreparationWork {
    pub stacks: Vec<BatchStack>,
    #[serde(default)]
    pub steps: Vec<Preparation>,
    /// How many stacks there are on all task queues. Their previews share one payload.
    pub batch_size: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_name: Option<Label>,
    /// The batch's other stacks. For deploys, these are the file's stacks and the dropped ones. For
    /// teardowns, they are the stacks that will no longer depend on those torn down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<BatchNeighbour>,
}

/// Another stack of the batch.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BatchNeighbour {
    pub name: Label,
    #[serde(flatten)]
    #[schemars(skip)]
    pub place: slipway_policy::batch::census::RecordPlace,
}

impl BatchNeighbour {
    pub fn of(stack: &BatchStack) -> Self {
        Self { name: stack.name().clone(), place: stack.record_place() }
    }
}

/// One step in preparing a stack. Its manifests are read first, unless it is to be torn down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Preparation {
    /// Returns each plan, whatever its verdict.
    Plan,
    /// Fails if a plan does.
    RequirePlan,
    /// Fails if a plan does, and otherwise returns each.
    ShowPlan,
    /// Fails unless each stack has its expected plan, and stores what that deletes.
    ConfirmPlan,
    /// Stores each bundle in its stack's record. One that was provisional is rendered again first.
    Pin,
    /// Returns the preview of each teardown.
    PreviewTeardown,
    /// Fails unless each stack's `expect` is its preview, and stores what that covers.
    ConfirmTeardown,
}

/// The result of preparing one stack.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreparedStack {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Report>,
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub counts: std::collections::BTreeMap<crate::item::Action, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<PinnedBundle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Digest>,
    /// The UID of the record that a teardown is pinned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_uid: Option<String>,
}

/// A stack's stored bundle, and the facts that were read from its record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinnedBundle {
    /// The bundle's digest. `None` if it could not be rendered yet, or if the source is a revision.
    pub bundle: Option<Digest>,
    #[serde(default)]
    pub rendering: RenderState,
    pub snapshot: Option<Digest>,
    /// The reason why the bundle could not be rendered yet.
    pub warning: Option<String>,
    pub record_uid: String,
    /// The record namespace that was used, since each worker may have a different default.
    pub record_namespace: Option<Label>,
    pub provenance: Option<Provenance>,
    /// When the deploy was requested, by the cluster's clock. A later deploy supersedes this one.
    pub requested: Timestamp,
    /// The last operation succeeded with this very bundle, these labels and these dependencies.
    pub is_deployed: bool,
    /// The dependencies that the batch names, plus the recorded ones that are outside the batch.
    pub dependencies: Option<Vec<StackRef>>,
    pub passed_stage: Option<Label>,
    pub pass: Option<StagePass>,
    /// The unfinished release that made the stack's latest revision.
    pub release: Option<String>,
}

impl BatchStack {
    /// Points the stack at its stored bundle. Returns the earlier result that a resume needs, if
    /// any.
    pub fn pin(&mut self, pin: PinnedBundle) -> Option<StackResult> {
        let deploy = &mut self.deploy;
        if pin.bundle.is_none() && pin.snapshot.is_some() {
            deploy.options.provenance.get_or_insert(deploy.manifests.source.provenance());
        }
        // Values must stay out of the history, so the snapshot stands in until there is a bundle.
        if let Some(bundle) = pin.bundle.clone().or(pin.snapshot.clone()) {
            let ManifestOptions { namespace, allow_empty, .. } = deploy.manifests.clone();
            deploy.manifests =
                ManifestOptions { namespace, allow_empty, ..Source::Bundle(bundle).into() };
        }
        deploy.target.record_uid = Some(pin.record_uid);
        deploy.target.record_namespace =
            pin.record_namespace.or(deploy.target.record_namespace.take());
        deploy.options.requested.get_or_insert(pin.requested);
        deploy.options.provenance = pin.provenance.or(deploy.options.provenance.take());
        self.state.dependencies = pin.dependencies;
        self.state.snapshot = pin.snapshot;
        self.state.rendering = pin.rendering;
        if pin.rendering.is_final() {
            self.state.outputs.clear();
        }
        if !pin.is_deployed {
            let begun =
                |id| StackResult { release: Some(id), ..self.result(StackProgress::Pending) };
            return pin.release.map(begun);
        }
        Some(StackResult {
            passed: pin.passed_stage.is_some() && pin.passed_stage == self.stage,
            pass: pin.pass,
            release: pin.release,
            bundle: pin.bundle,
            ..self.result(StackProgress::Succeeded)
        })
    }
}

impl BatchInput {
    /// Builds the preparation request for some stacks of one task queue. `awaits_others` says which
    /// of them depend on a stack that has yet to be deployed.
    pub fn work(
        &self,
        members: &[usize],
        steps: &[Preparation],
        awaits_others: impl Fn(usize) -> bool,
    ) -> PreparationWork {
        let stack = |at: &usize| {
            let mut stack = self.stacks[*at].clone();
            // The caller of a plan may know of dependencies that are not among its stacks.
            stack.state.awaits_others =
                awaits_others(*at) || (self.plan && stack.state.awaits_others);
            stack
        };
        let stacks: Vec<BatchStack> = members.iter().map(stack).collect();
        let mut neighbours = self.redeployed.clone();
        if !self.teardown && stacks.iter().any(|stack| stack.state.dependencies.is_none()) {
            neighbours.extend(self.stacks.iter().chain(&self.unselected).map(BatchNeighbour::of));
            neighbours.extend(self.dropped_stacks(&[]).into_iter().map(|dropped| BatchNeighbour {
                name: dropped.name,
                place: slipway_policy::batch::census::RecordPlace {
                    context: dropped.context,
                    task_queue: dropped.task_queue,
                    record_namespace: dropped.record_namespace,
                },
            }));
        }
        neighbours.retain(|other| {
            stacks.iter().any(|it| {
                it.task_queue == other.place.task_queue || it.depends_on.contains(&other.name)
            })
        });
        PreparationWork {
            stacks,
            steps: steps.to_vec(),
            batch_size: members.len(),
            batch_name: self.name.clone(),
            neighbours,
        }
    }

    /// Applies the results of a preparation. With `skipDeployed`, it marks the stacks that are
    /// already deployed to be skipped.
    pub fn take_prepared(&mut self, prepared: Vec<(usize, PreparedStack)>, order: &StackGraph) {
        let mut known = Vec::new();
        for (at, PreparedStack { pin, approved, record_uid, .. }) in prepared {
            let stack = &mut self.stacks[at];
            if approved.is_some() {
                stack.state.expected_plan = None;
                stack.deploy.options.approved = approved;
                stack.deploy.options.expect.take_if(|_| self.teardown);
            }
            stack.deploy.target.record_uid = record_uid.or(stack.deploy.target.record_uid.take());
            let Some(mut pin) = pin else { continue };
            self.continued_warnings.extend(pin.warning.take());
            known.extend(stack.pin(pin).filter(|_| self.skip_deployed).map(|result| (at, result)));
        }
        let is_done = |at: usize, result: &StackResult| {
            result.standing == StackProgress::Succeeded && self.stacks[at].is(result)
        };
        let mut standings: Vec<StackProgress> = vec![StackProgress::Pending; self.stacks.len()];
        for (at, standing) in standings.iter_mut().enumerate() {
            if self.resume.iter().chain(known.iter().map(|(_, it)| it)).any(|it| is_done(at, it)) {
                *standing = StackProgress::Succeeded;
            }
        }
        for (at, mut result) in known {
            // A stack's manifests may change once one of its dependencies is deployed.
            if !self.stacks[at].state.rendering.is_final()
                && order.unmet_dependency(at, &standings).is_some()
            {
                result.standing = StackProgress::Pending;
            }
            self.resume.push(result);
        }
    }
}
