//! Builds the bundles of a batch's stacks, and plans them.

use super::SourceReader;
use super::reading::{BatchStackContents, BatchStackRead, may_be_fixed_by_dependencies, read};
use crate::apply::{DeployPlanOptions, LoadedBundle, plan};
use crate::concurrently;
use crate::memory::{BATCH_TEXT, MemoryPermit, MemoryPool};
use crate::source::{self, RenderedSnapshot};
use crate::task::{Engine, StackTask};
use slipway_contract::batch::{BatchStack, RenderState};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::preparation::{Preparation, PreparationWork};
use slipway_contract::report::Report;
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::text::counted;
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

/// One stack of a batch, with its bundle.
pub struct BatchStackBundle<'a> {
    pub task: &'a StackTask,
    pub stack: &'a BatchStack,
    /// The bundle, or why there is none until its dependencies are deployed.
    pub pinned: Result<LoadedBundle, Failure>,
    /// The digest of the copy of the stack's source, from which it can be rendered again.
    pub snapshot: Option<Digest>,
    /// The encoded snapshot, if it has just been taken and is not in the record yet.
    pub new_snapshot: Option<Vec<u8>>,
    /// Why an output that the manifests use could not be read yet.
    pub unknown_output: Option<Failure>,
}

impl BatchStackBundle<'_> {
    pub fn rendering(&self) -> RenderState {
        match &self.pinned {
            Err(_) => RenderState::Failed,
            Ok(_) if self.snapshot.is_some() && self.stack.state.awaits_others => {
                RenderState::Provisional
            }
            Ok(_) => RenderState::Final,
        }
    }
}

/// The bundles of all the stacks that are being prepared together.
pub struct BatchBundles<'a> {
    pub engine: &'a Engine,
    pub work: &'a PreparationWork,
    pub stacks: Vec<BatchStackBundle<'a>>,
    /// Bounds how many large stacks are planned or stored at once.
    room: MemoryPool,
    reader: SourceReader,
    /// The Namespaces, CRDs and RGDs that the batch declares, by kubeconfig context.
    definitions: BTreeMap<&'a str, BTreeSet<ObjectKey>>,
}

impl<'a> BatchBundles<'a> {
    /// Builds every stack's bundle, or fails with the manifest faults of all the stacks.
    pub async fn build(
        engine: &'a Engine,
        work: &'a PreparationWork,
        tasks: &'a [StackTask],
        reader: SourceReader,
    ) -> Result<Self, Failure> {
        let mut reads = Vec::new();
        let mut catalogs = BTreeMap::<&str, Catalog>::new();
        let mut text_bytes = 0;
        for (stack, task) in work.stacks.iter().zip(tasks) {
            // The record has a provisional bundle only where a gate has shown its plan.
            let renders_again =
                work.steps.contains(&Preparation::Pin) || stack.state.expected_plan.is_none();
            let read = read(task, stack, reader, renders_again)
                .await
                .map_err(|it| it.about(stack.name()))?;
            let catalog = match catalogs.entry(task.cluster.context()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert((*task.cluster.catalog().await?).clone()),
            };
            for manifest in read.contents.manifests() {
                catalog.expect_definition(manifest);
                text_bytes += manifest.json().len();
            }
            text_bytes += read.new_snapshot.as_ref().map_or(0, Vec::len);
            if reader == SourceReader::Worker && text_bytes > BATCH_TEXT {
                return Err(too_large());
            }
            reads.push(read);
        }
        let mut all = Self {
            engine,
            work,
            stacks: Vec::new(),
            room: MemoryPool::for_batch(),
            reader,
            definitions: BTreeMap::new(),
        };
        let mut faults = Vec::new();
        for ((read, stack), task) in reads.into_iter().zip(&work.stacks).zip(tasks) {
            let BatchStackRead { contents, new_snapshot, unknown_output } = read;
            let snapshot = new_snapshot.as_deref().map(Digest::of).or(stack.state.snapshot.clone());
            let context = task.cluster.context();
            let namespace = task.cluster.default_namespace();
            let pinned = match contents {
                BatchStackContents::Stored(pinned) => Ok(*pinned),
                BatchStackContents::Unrendered(failure) => Err(failure),
                BatchStackContents::Fresh(fresh) => {
                    let RenderedSnapshot { reading, found, manifests } = *fresh;
                    match source::bundle(
                        reading.finish(),
                        &manifests,
                        namespace,
                        &catalogs[context],
                    ) {
                        Ok(bundle) => Ok(LoadedBundle::new(bundle, found).await),
                        Err(failure)
                            if snapshot.is_some()
                                && may_be_fixed_by_dependencies(stack, &failure) =>
                        {
                            Err(failure)
                        }
                        Err(failure) => {
                            faults.extend(
                                failure.causes().iter().map(|it| format!("{}: {it}", stack.name())),
                            );
                            continue;
                        }
                    }
                }
            };
            let keys = pinned.iter().flat_map(|pinned| pinned.bundle.objects.keys());
            let definitions = keys.filter(|key| key.kind.is_definition()).cloned();
            all.definitions.entry(context).or_default().extend(definitions);
            all.stacks.push(BatchStackBundle {
                task,
                stack,
                pinned,
                snapshot,
                new_snapshot,
                unknown_output,
            });
        }
        if faults.is_empty() {
            return Ok(all);
        }
        let count = counted(faults.len(), "fault");
        let verdict = format!("{count} in the batch's manifests; nothing was changed");
        Err(Code::InvalidInput.because(verdict).with_evidence(faults))
    }

    /// Plans every stack. A worker keeps only as much of each plan as `step` can use.
    pub async fn plan(&self, step: Preparation) -> Vec<Report> {
        let plan = async |at: usize| {
            let one = &self.stacks[at];
            let _room = self.room_for(one).await;
            let mut plan = self.plan_of(one).await;
            match (self.reader, step) {
                (SourceReader::Person, _) => {}
                // An approval needs every object, but none of their diffs.
                (SourceReader::Worker, Preparation::ConfirmPlan) => {
                    for item in &mut plan.objects {
                        item.changes = Vec::new();
                    }
                }
                (SourceReader::Worker, _) => plan.cap_as_one_of(self.work.batch_size),
            }
            plan
        };
        let plans: Vec<_> = (0..self.stacks.len()).map(&plan).collect();
        let mut plans = concurrently(plans).await;
        let is_unsettled: Vec<bool> =
            (0..plans.len()).map(|at| self.may_change(at, &plans)).collect();
        for ((plan, one), is_unsettled) in plans.iter_mut().zip(&self.stacks).zip(is_unsettled) {
            if !is_unsettled {
                // A missing output is an error here: no stack of this batch will produce it.
                if let Some(failure) = &one.unknown_output {
                    plan.conclude(Err(failure.clone()));
                }
                continue;
            }
            plan.provisional = true;
            plan.warnings.extend(
                one.unknown_output
                    .iter()
                    .map(|it| format!("{}: {} yet", one.stack.name(), it.message)),
            );
            let is_guesswork = one.pinned.is_err() || one.unknown_output.is_some();
            if let Some(failure) =
                plan.error.take_if(|it| is_guesswork && it.code != Code::StalePlan)
            {
                plan.warnings.push(unmet_dependencies_warning(one.stack, &failure));
                plan.plan = plan.plan.take().or(one.snapshot.clone());
                plan.outcome = Default::default();
                plan.conclude(Ok(()));
            }
        }
        plans
    }

    /// Waits until this stack can be worked on within the batch's memory.
    pub async fn room_for(&self, one: &BatchStackBundle<'_>) -> MemoryPermit<'_> {
        self.room.take_for(&one.pinned.as_ref().ok()?.bundle).await
    }

    async fn plan_of(&self, one: &BatchStackBundle<'_>) -> Report {
        let task = one.task.for_preview(one.task.journal.report(|report| report.clone()));
        let planned = match &one.pinned {
            Ok(pinned) => {
                let mut planning = DeployPlanOptions::of(&one.stack.deploy)
                    .with_batch_definitions(&self.definitions[task.cluster.context()]);
                planning.expect = one
                    .stack
                    .state
                    .expected_plan
                    .as_ref()
                    .filter(|it| Some(*it) != one.snapshot.as_ref())
                    .or(planning.expect);
                plan(&task, pinned, planning).await
            }
            Err(failure) => Err(failure.clone()),
        };
        task.journal.conclude(planned)
    }

    /// Whether the stack may render differently when its turn comes, because a stack that it
    /// depends on will change first.
    fn may_change(&self, at: usize, plans: &[Report]) -> bool {
        if self.stacks[at].rendering().is_final() {
            return false;
        }
        let mut to_visit = vec![at];
        let mut seen = BTreeSet::new();
        while let Some(user) = to_visit.pop() {
            let BatchStackBundle { stack, task, .. } = &self.stacks[user];
            for name in &stack.depends_on {
                let is_it = |it: &BatchStackBundle<'_>| {
                    it.stack.name() == name && it.task.cluster.context() == task.cluster.context()
                };
                match self.stacks.iter().position(is_it) {
                    Some(needed) if plans[needed].ok && !plans[needed].has_changes() => {
                        to_visit.extend(seen.insert(needed).then_some(needed));
                    }
                    _ => return true,
                }
            }
        }
        false
    }
}

fn too_large() -> Failure {
    Code::InvalidInput.because(format!(
        "the batch's manifests together are larger than the {} MiB that a worker reads at once; \
         split the batch. Nothing was changed",
        BATCH_TEXT >> 20
    ))
}

/// Words the warning for a stack that cannot be checked until its dependencies are deployed.
pub fn unmet_dependencies_warning(stack: &BatchStack, failure: &Failure) -> String {
    let cause = slipway_policy::text::shortened(&failure.causes().join("; "), 500);
    format!("{} cannot be checked until its dependencies are deployed: {cause}", stack.name())
}
