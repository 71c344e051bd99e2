//! Reads what the order of a removal depends on, and gives each leaving object its phase.

use super::Removal;
use crate::cluster::{Api, Request};
use crate::concurrently::concurrently;
use crate::survey::{by_kind, list_own, survey};
use serde_json::{Value, json};
use slipway_contract::failure::Failure;
use slipway_policy::bundle::defined_kind;
use slipway_policy::identity::{CRD, DEPLOYMENT, NAMESPACE, ObjectKey, RGD};
use slipway_policy::inventory::Origin;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::object::{Fields, Object};
use slipway_policy::removal::{Caller, Layout, Phase, is_podless, is_structural, rbac};
use std::collections::{BTreeMap, BTreeSet};

impl Removal<'_> {
    /// Returns the first phase.
    pub(super) async fn lay_out(
        &mut self,
        leaving: &BTreeSet<ObjectKey>,
    ) -> Result<Option<Phase>, Failure> {
        self.task.journal.begin("working out the order", leaving.len());
        self.learn_defined_kinds(leaving).await?;
        // Without definitions or rights, a stack has no operator, and kinds alone give the order.
        let is_plain = !self
            .inventory
            .keys()
            .any(|key| key.is(CRD) || key.is(RGD) || key.kind.group == rbac::GROUP);
        let wanted = leaving.iter().filter(|key| !is_plain || key.is(NAMESPACE)).collect();
        let live = survey(self.task, &self.catalog, wanted).await?.live;
        let structure = if is_plain { Vec::new() } else { self.structure().await? };
        let caller = if leaving.iter().any(|key| key.kind.group == rbac::GROUP) {
            self.caller().await
        } else {
            None
        };
        let phases = self.layout(leaving, &live, &structure, caller.as_ref()).phases();
        for (key, entry) in &mut self.inventory {
            entry.phase = phases.get(key).copied();
            // Its creator may have left it to this stack since the entry was made.
            let is_ours = |live| marks::custodian(live).as_ref() == Some(&self.task.stack);
            if key.is(NAMESPACE) && live.get(key).is_some_and(is_ours) {
                entry.origin = Origin::Created;
            }
        }
        self.undo_chains(leaving).await?;
        let has_doomed_occupants =
            live.values().any(|live| live.key.is(NAMESPACE) && self.takes_occupants(live));
        Ok(if has_doomed_occupants { Some(Phase::CustomResources) } else { self.phase_after(None) })
    }

    pub(super) fn layout<'l>(
        &'l self,
        leaving: &'l BTreeSet<ObjectKey>,
        live: &'l BTreeMap<ObjectKey, Live>,
        structure: &'l [Object],
        caller: Option<&'l Caller>,
    ) -> Layout<'l> {
        Layout {
            inventory: &self.inventory,
            leaving,
            live,
            structure,
            catalog: &self.catalog,
            caller,
        }
    }

    pub(super) fn phase_after(&self, done: Option<Phase>) -> Option<Phase> {
        self.inventory
            .values()
            .filter_map(|entry| entry.phase)
            .filter(|phase| Some(*phase) > done)
            .min()
    }

    /// An entry that was found by its marks does not know which kind it defines.
    async fn learn_defined_kinds(&mut self, leaving: &BTreeSet<ObjectKey>) -> Result<(), Failure> {
        let unknown = self.inventory.values_mut().filter(|entry| {
            (entry.key.is(CRD) || entry.key.is(RGD))
                && entry.defines.is_none()
                && leaving.contains(&entry.key)
        });
        for entry in unknown.collect::<Vec<_>>() {
            let Some(api) = Api::find(&self.catalog, &entry.key.kind) else { continue };
            let definition = self
                .task
                .cluster
                .get_key(&api, &entry.key)
                .await
                .map_err(|error| error.during(format!("read {}", entry.key)))?;
            entry.defines = definition.as_ref().and_then(defined_kind);
        }
        Ok(())
    }

    /// A foreground delete costs the garbage collector several writes. Without pods it buys nothing.
    pub(super) async fn find_podless(&mut self, present: &[Live]) {
        let (task, api) = (self.task, &Api::known(DEPLOYMENT));
        let keys: Vec<&ObjectKey> =
            present.iter().map(|live| &live.key).filter(|key| key.is(DEPLOYMENT)).collect();
        let list = move |filter| async move { task.cluster.list(api, &filter).await };
        let deployments = list_own(&task.stack, &api.kind, &keys, list).await.unwrap_or_default();
        let version = |object: &Object| {
            (object.uid().to_owned(), object.text_or_empty("/metadata/resourceVersion").to_owned())
        };
        self.podless =
            deployments.iter().filter(|object| is_podless(object)).map(version).collect();
    }

    /// The stack's workloads, hooks and RBAC, whole. What may not be read may not be deleted either.
    pub(super) async fn structure(&self) -> Result<Vec<Object>, Failure> {
        let task = self.task;
        let kinds = by_kind(self.inventory.keys().filter(|key| is_structural(&key.kind)));
        let served: Vec<(Api, Vec<&ObjectKey>)> = kinds
            .into_iter()
            .filter_map(|(kind, keys)| Some((Api::find(&self.catalog, kind)?, keys)))
            .collect();
        let lists = served.iter().map(|(api, keys)| {
            list_own(&task.stack, &api.kind, keys, move |filter| async move {
                task.cluster.list(api, &filter).await
            })
        });
        let mut structure = Vec::new();
        for listed in concurrently(lists).await {
            match listed {
                Ok(objects) => structure.extend(
                    objects.into_iter().filter(|object| self.inventory.contains_key(&object.key())),
                ),
                Err(error) if error.has_code(403) => {}
                Err(error) => return Err(error.during("read the stack's workloads and rights")),
            }
        }
        Ok(structure)
    }

    async fn caller(&self) -> Option<Caller> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let request =
            Request::new(http::Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews")
                .sending("application/json", &review);
        let answer: Value = self.task.cluster.send(request.dry_run()).await.ok()?.json().ok()?;
        let groups = answer
            .items("/status/userInfo/groups")
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect();
        Some(Caller { user: answer.text("/status/userInfo/username")?.to_owned(), groups })
    }
}
