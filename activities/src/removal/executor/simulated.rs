//! Predicts how each step of a removal would end, and writes nothing.

use super::release::preview_releases;
use super::{Executor, StepConcurrency, api};
use crate::cluster::{Api, Filter};
use crate::concurrently::locked;
use crate::explain::with_their_blockers;
use crate::task::StackTask;
use futures::future::{BoxFuture, FutureExt, try_join_all};
use slipway_contract::failure::Failure;
use slipway_contract::input::FinalizerRelease;
use slipway_policy::apply::admission::{ADMISSION_KINDS, intercepts_deletes};
use slipway_policy::bundle::is_admission_config;
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::kubernetes::refusal::Refusal;
use slipway_policy::record::Intent;
use slipway_policy::removal::{Proof, ProofBasis, RemovalStep, RemovalWait, StepOutcome};
use slipway_policy::stack::inventory::Inventory;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use tokio::sync::OnceCell;

/// The result of one dry-run delete, which stands for its whole kind in its namespace.
#[derive(Clone)]
enum DryRunSample {
    /// The dry run passed, for the object with this UID.
    Passed(String),
    /// RBAC forbade the delete, with this message.
    Forbidden(String),
    /// A webhook or an admission policy refused it, and may decide otherwise for each object.
    Intercepted,
}

type SharedDryRunSample = Arc<OnceCell<DryRunSample>>;

pub struct SimulatedExecutor<'a> {
    task: &'a StackTask,
    releases: &'a [FinalizerRelease],
    pub has_dry_runs: bool,
    denials: Mutex<BTreeMap<(GroupKind, Option<String>), SharedDryRunSample>>,
    /// The UIDs of the objects that have already been reported as stuck.
    hanging: Mutex<BTreeSet<String>>,
    /// The webhooks that would be gone by now.
    deleted_webhooks: Mutex<Vec<serde_json::Value>>,
    /// The names of the admission policies and bindings that would be gone by now.
    deleted_policies: Mutex<Vec<String>>,
    /// The cluster's webhook configurations and admission policies. None if they cannot be read.
    admission: OnceCell<Option<Vec<Object>>>,
}

impl<'a> SimulatedExecutor<'a> {
    pub fn new(task: &'a StackTask, releases: &'a [FinalizerRelease]) -> Self {
        Self {
            task,
            releases,
            has_dry_runs: true,
            denials: Mutex::default(),
            hanging: Mutex::default(),
            deleted_webhooks: Mutex::default(),
            deleted_policies: Mutex::default(),
            admission: OnceCell::new(),
        }
    }

    /// Whether admission may deny the delete of one object of this kind, and allow another's.
    async fn has_per_object_admission(&self, kind: &GroupKind, catalog: &Catalog) -> bool {
        let read = async || {
            let apis =
                ADMISSION_KINDS.iter().filter_map(|kind| Api::find(catalog, &(*kind).into()));
            let apis = Vec::from_iter(apis);
            let everywhere = Filter::default();
            let lists = apis.iter().map(|api| self.task.cluster.list(api, &everywhere));
            try_join_all(lists).await.ok().map(|lists| lists.concat())
        };
        let resource = catalog.resources().find(|resource| resource.kind == *kind);
        match self.admission.get_or_init(read).await.as_ref().zip(resource) {
            Some((all, resource)) => all.iter().any(|it| intercepts_deletes(it, resource)),
            None => true,
        }
    }

    /// Simulates a delete. One dry run for each kind and namespace shows whether RBAC allows it.
    /// Where admission has a say, each object gets its own dry run.
    async fn delete(&self, proof: &Proof, catalog: &Catalog) -> Result<StepOutcome, Failure> {
        let live = proof.object();
        let key = &proof.object().key;
        let api = api(catalog, &key.kind)?;
        let denial = locked(&self.denials)
            .entry((key.kind.clone(), key.namespace.clone()))
            .or_default()
            .clone();
        let refusal = async || {
            let error = self.task.cluster.dry_run_delete(&api, proof).await.err()?;
            error.refusal().cloned()
        };
        let sample = async || match refusal().await {
            Some(refusal) if refusal.forbids_deletes() => DryRunSample::Forbidden(refusal.message),
            Some(refusal) if refusal.is_by_admission() => DryRunSample::Intercepted,
            _ => DryRunSample::Passed(live.uid().to_owned()),
        };
        // A descendant is for kro or the garbage collector to delete, with rights of their own.
        if self.has_dry_runs && proof.basis() != ProofBasis::Descendant {
            let words = match denial.get_or_init(sample).await {
                DryRunSample::Passed(uid) if uid == live.uid() => None,
                DryRunSample::Passed(_)
                    if !self.has_per_object_admission(&key.kind, catalog).await =>
                {
                    None
                }
                DryRunSample::Forbidden(words) => Some(words.clone()),
                DryRunSample::Passed(_) | DryRunSample::Intercepted => {
                    refusal().await.filter(Refusal::is_by_admission).map(|it| it.message)
                }
            };
            let is_outdated = |words: &String| {
                locked(&self.deleted_webhooks)
                    .iter()
                    .any(|hook| words.contains(&hook["name"].to_string()))
                    || locked(&self.deleted_policies)
                        .iter()
                        .any(|it| words.contains(&format!("'{it}'")))
            };
            if let Some(words) = words.filter(|words| !is_outdated(words)) {
                return Ok(StepOutcome::Refused(words));
            }
        }
        if key.kind.kind.starts_with("ValidatingAdmissionPolicy") {
            locked(&self.deleted_policies).push(key.name.clone());
        }
        if is_admission_config(&key.kind)
            && let Ok(Some(configuration)) = self.task.cluster.get_key(&api, key).await
        {
            locked(&self.deleted_webhooks).extend(configuration.items("/webhooks").iter().cloned());
        }
        preview_releases(self.task, catalog, self.releases, std::slice::from_ref(live)).await?;
        Ok(StepOutcome::Gone)
    }

    /// Simulates a wait. An object that is terminating on an operator's finalizer is reported as
    /// stuck, and then treated as gone.
    async fn wait(&self, wait: &RemovalWait, catalog: &Catalog) -> Result<StepOutcome, Failure> {
        let mut stuck: Vec<Live> =
            wait.objects.iter().filter(|it| it.is_terminating()).cloned().collect();
        stuck = with_their_blockers(self.task, catalog, &stuck).await;
        let freed = preview_releases(self.task, catalog, self.releases, &stuck).await?;
        let mut hanging = locked(&self.hanging);
        stuck.retain(|live| {
            live.awaits_operator()
                && !freed.contains(live.uid())
                && hanging.insert(live.uid().to_owned())
        });
        let gone = wait.objects.iter().chain(&stuck).map(|live| live.uid().to_owned()).collect();
        Ok(StepOutcome::Waited { gone, stuck })
    }
}

impl Executor for SimulatedExecutor<'_> {
    fn perform<'a>(
        &'a self,
        step: &'a RemovalStep,
        catalog: &'a Catalog,
        _: StepConcurrency,
    ) -> BoxFuture<'a, Result<StepOutcome, Failure>> {
        match step {
            RemovalStep::Delete(proof, _) => self.delete(proof, catalog).boxed(),
            RemovalStep::Wait(wait) => self.wait(wait, catalog).boxed(),
            RemovalStep::ReleaseFinalizers(objects) => {
                let freed = preview_releases(self.task, catalog, self.releases, objects);
                freed.map(|freed| freed.map(StepOutcome::Released)).boxed()
            }
            _ => std::future::ready(Ok(step.simulated())).boxed(),
        }
    }

    fn announce(&self, _: Vec<Intent>) -> BoxFuture<'_, Result<(), Failure>> {
        std::future::ready(Ok(())).boxed()
    }

    fn save<'a>(&'a mut self, _: &'a Inventory) -> BoxFuture<'a, Result<(), Failure>> {
        std::future::ready(Ok(())).boxed()
    }

    fn only_simulates(&self) -> bool {
        true
    }
}
