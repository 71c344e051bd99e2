//! Orders a removal's deletes, so that whatever finalizes an object outlives it.

use super::controllers::Controller;
use super::rbac::{self, Caller};
use crate::bundle::{API_SERVICE, is_admission_config};
use crate::identity::{CRD, GroupKind, NAMESPACE, ObjectKey, RGD, SERVICE_ACCOUNT};
use crate::kro;
use crate::kubernetes::catalog::{ApiResource, Catalog};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::inventory::Inventory;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A stage of a removal. Each starts only when the objects of the one before are really gone.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    CustomResources,
    Objects,
    /// The controllers of custom kinds, Ingresses and load balancers, with all that they run on.
    Operators,
    /// The post-delete hooks run, and then what the delete hooks needed goes.
    DeleteHooks,
    Namespaces,
    Rgds,
    /// The controllers that must outlast namespaces: kro and provisioners.
    DefinitionOperators,
    OperatorNamespaces,
    Crds,
    /// The rights that the teardown itself runs with.
    Access,
    /// The record itself, with no objects. Its ledger outlives the last delete, until that is
    /// reported.
    Record,
}
crate::display_as_serialized!(Phase);

impl Phase {
    pub fn noun(self) -> &'static str {
        match self {
            Self::CustomResources => "custom resources",
            Self::Objects => "objects",
            Self::Operators => "operators",
            Self::DeleteHooks => "what the delete hooks need",
            Self::Namespaces => "namespaces",
            Self::Rgds => "RGDs",
            Self::DefinitionOperators => "kro and provisioners",
            Self::OperatorNamespaces => "the operators' namespaces",
            Self::Crds => "CRDs",
            Self::Access => "the teardown's own access",
            Self::Record => "the record",
        }
    }
}

/// The order within a phase. Objects of one turn go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DeleteOrder(Tier, Reverse<i32>, Tier);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// What an object of an earlier turn has left behind.
    Leftovers,
    /// Webhook configurations and APIServices go before their backends.
    Webhooks,
    /// Objects with an operator's finalizer, which go while every workload still runs.
    Finalized,
    Workloads,
    Rest,
    Namespaces,
    Occupants,
}

impl DeleteOrder {
    pub const LEFTOVERS: Self = Self(Tier::Leftovers, Reverse(0), Tier::Leftovers);
    pub const OCCUPANTS: Self = Self(Tier::Occupants, Reverse(0), Tier::Occupants);

    /// The object's turn. Later waves go first, and workloads precede the rest only within their
    /// wave.
    pub fn of(live: &Live, wave: i32) -> Self {
        let tier = match &live.key.kind {
            kind if is_admission_config(kind) || kind.is(API_SERVICE) => Tier::Webhooks,
            _ if live.awaits_operator() => Tier::Finalized,
            kind if is_workload(kind) => Tier::Workloads,
            kind if kind.is(NAMESPACE) => Tier::Namespaces,
            _ => Tier::Rest,
        };
        Self(if tier == Tier::Rest { Tier::Workloads } else { tier }, Reverse(wave), tier)
    }

    /// Whether later turns must wait if a delete of this one is refused.
    pub fn blocks_later_deletes(self) -> bool {
        self.0 < Tier::Workloads
    }
}

/// Whether a Deployment wants no pods, and its controller has seen that it has none.
pub(super) fn is_podless(deployment: &Object) -> bool {
    deployment.number("/spec/replicas") == Some(0)
        && deployment.number("/status/observedGeneration")
            == deployment.number("/metadata/generation")
        && ["/status/replicas", "/status/terminatingReplicas"]
            .iter()
            .all(|count| deployment.number(count).unwrap_or(0) == 0)
}

pub(super) fn is_workload(kind: &GroupKind) -> bool {
    const KINDS: [&str; 8] = [
        "CronJob",
        "DaemonSet",
        "Deployment",
        "Job",
        "Pod",
        "ReplicaSet",
        "ReplicationController",
        "StatefulSet",
    ];
    kind.is_built_in() && KINDS.contains(&kind.kind.as_str())
}

/// Whether the order depends on more than the metadata of objects of this kind.
pub fn is_structural(kind: &GroupKind) -> bool {
    is_workload(kind)
        || is_admission_config(kind)
        || kind.is(API_SERVICE)
        || kind.group == rbac::GROUP
        || super::controllers::is_class(kind)
}

/// Whether a CRD that discovery does not list may still have objects of this kind in storage.
pub fn hides_objects(crd: &Object, kind: &GroupKind) -> bool {
    let is_established =
        crd.condition("Established").is_some_and(|condition| condition["status"] == "True");
    let is_served = crd.items("/spec/versions").iter().any(|version| version.is_true("/served"));
    crate::bundle::defined_kind(crd).as_ref() == Some(kind) && is_established && !is_served
}

fn is_named_kro(workload: &Object) -> bool {
    workload.name().split('-').any(|word| word == "kro")
}

/// The inputs from which the order of a removal is computed.
pub struct RemovalLayout<'a> {
    pub inventory: &'a Inventory,
    pub leaving: &'a BTreeSet<ObjectKey>,
    pub live: &'a BTreeMap<ObjectKey, Live>,
    /// The stack's live objects of the kinds that `is_structural` picks, in full.
    pub structure: &'a [Object],
    pub catalog: &'a Catalog,
    /// Who the removal runs as, where that is known.
    pub caller: Option<&'a Caller>,
}

impl RemovalLayout<'_> {
    pub fn phases(&self) -> BTreeMap<ObjectKey, Phase> {
        let operators = self.operator_objects_in(Phase::Operators);
        let late = self.operator_objects_in(Phase::DefinitionOperators);
        let access = self.access();
        let phase = |key: &ObjectKey| match &key.kind {
            _ if access.contains(key) => Phase::Access,
            kind if kind.is(CRD) => Phase::Crds,
            kind if kind.is(RGD) => Phase::Rgds,
            kind if kind.is(NAMESPACE) && late.contains(key) => Phase::OperatorNamespaces,
            kind if kind.is(NAMESPACE) => Phase::Namespaces,
            kind if !kind.is_built_in() => Phase::CustomResources,
            kind if !is_workload(kind) && self.live.get(key).is_some_and(Live::awaits_operator) => {
                Phase::Objects
            }
            _ if late.contains(key) => Phase::DefinitionOperators,
            _ if operators.contains(key) => Phase::Operators,
            _ => Phase::Objects,
        };
        self.leaving.iter().map(|key| (key.clone(), phase(key))).collect()
    }

    /// The operators and controllers of `phase`, with all that they run on.
    fn operator_objects_in(&self, phase: Phase) -> BTreeSet<ObjectKey> {
        let mut workloads = self.operators_of(&self.operated(phase));
        let controllers = self.controllers(phase);
        workloads.extend(controllers.iter().flat_map(|it| &it.workloads));
        let mut going = self.dependencies_of(&workloads);
        going.extend(controllers.iter().flat_map(|it| &it.classes).map(|class| class.key()));
        if phase == Phase::DefinitionOperators && !controllers.is_empty() {
            going = &going - &self.storage_users(&workloads);
        }
        going
    }

    /// Whether a workload of the stack may be kro. `controllers` are known to be something else.
    pub(super) fn may_run_kro(&self, controllers: &[Controller]) -> bool {
        let Some(rgds) = self.catalog.get(&RGD.into()) else { return false };
        let mut workloads = self.structure.iter().filter(|it| is_workload(&it.group_kind()));
        let is_controller = |workload: &Object| {
            controllers.iter().flat_map(|it| &it.workloads).any(|it| it.uid() == workload.uid())
        };
        workloads.any(|it| is_named_kro(it) || (self.can_finalize(it, rgds) && !is_controller(it)))
    }

    /// The kinds whose objects the operators of `phase` finalize.
    pub fn operated(&self, phase: Phase) -> Vec<&ApiResource> {
        let defined: BTreeSet<&GroupKind> = self
            .inventory
            .values()
            .filter(|entry| entry.key.is(CRD))
            .filter_map(|entry| entry.defines.as_ref())
            .collect();
        let is_ours = |resource: &ApiResource| {
            let named = |role: &Object| {
                rbac::names_finalizers_of(role, &resource.kind.group, &resource.plural)
            };
            defined.contains(&resource.kind)
                || (!resource.kind.is_built_in() && self.structure.iter().any(named))
        };
        let finalized_here = |kind: &GroupKind| {
            self.leaving.iter().any(|key| {
                key.kind == *kind && self.live.get(key).is_some_and(Live::awaits_operator)
            })
        };
        let wanted = |resource: &&ApiResource| {
            let late = resource.kind.is_definition() || resource.kind.is(kro::GRAPH_REVISION);
            match phase {
                Phase::DefinitionOperators => {
                    late && (is_ours(resource) || finalized_here(&resource.kind))
                }
                _ => !late && is_ours(resource),
            }
        };
        self.catalog.resources().filter(wanted).collect()
    }

    /// The leaving workloads that finalize these kinds. The stack's RBAC tells which can. If it
    /// names none, but the kind's CRD leaves too, any of them may be the one.
    pub(super) fn operators_of(&self, kinds: &[&ApiResource]) -> Vec<&Object> {
        let workloads = || self.structure.iter().filter(|object| is_workload(&object.group_kind()));
        let leaves = |workload: &&Object| self.leaving.contains(&workload.key());
        let mut operators = Vec::new();
        for resource in kinds {
            let able: Vec<&Object> =
                workloads().filter(|workload| self.can_finalize(workload, resource)).collect();
            let named_kro = |workload: &&Object| resource.kind.is(RGD) && is_named_kro(workload);
            let named: Vec<&Object> = workloads().filter(named_kro).collect();
            let crd_leaves = self.leaving.contains(&ObjectKey::of(CRD, None, &resource.crd_name()));
            match (able.is_empty(), named.is_empty()) {
                // While one of them stays, as after a rename, the kind keeps its operator.
                (false, _) if able.iter().all(leaves) => operators.extend(able),
                (true, false) => operators.extend(named.into_iter().filter(leaves)),
                (true, true) if crd_leaves && !resource.kind.is(kro::GRAPH_REVISION) => {
                    operators.extend(workloads().filter(leaves))
                }
                _ => {}
            }
        }
        operators
    }

    pub(super) fn can_finalize(&self, workload: &Object, resource: &ApiResource) -> bool {
        let Some(account) = Caller::of_workload(workload) else { return false };
        let grants = |role: ObjectKey| match self
            .structure
            .iter()
            .find(|object| object.name() == role.name && object.key() == role)
        {
            Some(role) => rbac::can_finalize(role, &resource.kind.group, &resource.plural),
            None => !rbac::is_known_read_only(&role),
        };
        self.structure
            .iter()
            .filter(|binding| account.is_bound_by(binding))
            .map(rbac::role_of)
            .any(grants)
    }

    /// Everything that these workloads may depend on: their namespaces with all contents, the
    /// webhooks that call into those, and the stack's RBAC, since roles aggregate.
    fn dependencies_of(&self, operators: &[&Object]) -> BTreeSet<ObjectKey> {
        let homes: BTreeSet<&str> =
            operators.iter().filter_map(|workload| workload.namespace()).collect();
        let neighbours =
            self.structure.iter().filter(|it| it.namespace().is_some_and(|it| homes.contains(it)));
        let accounts: Vec<Caller> = neighbours.filter_map(Caller::of_workload).collect();
        let mut support = BTreeSet::new();
        for object in self.structure {
            let services = object
                .items("/webhooks")
                .iter()
                .map(|hook| hook.at("/clientConfig"))
                .chain([object.at("/spec")]);
            if services
                .filter_map(|config| config.text("/service/namespace"))
                .any(|namespace| homes.contains(namespace))
            {
                support.insert(object.key());
            }
            if accounts.iter().any(|account| account.is_bound_by(object)) {
                support.extend([object.key(), rbac::role_of(object)]);
            }
        }
        let at_home = |key: &&ObjectKey| match key.namespace() {
            Some(namespace) => homes.contains(namespace),
            None if key.is(NAMESPACE) => homes.contains(key.name.as_str()),
            None => {
                !homes.is_empty()
                    && (key.is((rbac::GROUP, "ClusterRole"))
                        || key.is(("scheduling.k8s.io", "PriorityClass")))
            }
        };
        support.extend(self.leaving.iter().filter(at_home).cloned());
        support
    }

    /// The objects that the removal itself runs with: the caller's bindings, roles, account and
    /// workload, what that workload references, and their namespaces.
    fn access(&self) -> BTreeSet<ObjectKey> {
        let is_superuser =
            |caller: &&Caller| caller.groups.iter().any(|group| group == "system:masters");
        let Some(caller) = self.caller.filter(|caller| !is_superuser(caller)) else {
            return BTreeSet::new();
        };
        let bindings = self.structure.iter().filter(|object| caller.is_bound_by(object));
        let runs_as_us = |object: &&Object| {
            Caller::of_workload(object).is_some_and(|account| account.user == caller.user)
        };
        let mut access: BTreeSet<ObjectKey> =
            bindings.flat_map(|binding| [binding.key(), rbac::role_of(binding)]).collect();
        for workload in self.structure.iter().filter(runs_as_us) {
            access.extend(super::references(workload).into_iter().chain([workload.key()]));
        }
        access.extend(
            self.leaving
                .iter()
                .filter(|key| key.is(SERVICE_ACCOUNT) && caller.is_account(key))
                .cloned(),
        );
        access.retain(|key| self.leaving.contains(key));
        let homes: Vec<ObjectKey> = access
            .iter()
            .filter_map(|key| Some(ObjectKey::of(NAMESPACE, None, key.namespace()?)))
            .collect();
        access.extend(homes);
        access
    }
}
