//! Finds the stack's provisioners, ingress controllers and load balancer controllers, by its
//! classes and RBAC. They manage things outside the cluster for objects of built-in kinds.

use super::order::{Phase, RemovalLayout, is_workload};
use super::volumes::{ReclaimPolicy, provisioner_of};
use super::{Caller, rbac};
use crate::identity::{
    GroupKind, INGRESS, KnownKind, NAMESPACE, ObjectKey, PERSISTENT_VOLUME, SERVICE, VOLUME_CLAIM,
};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use std::collections::BTreeSet;

const INGRESS_CLASS: KnownKind = ("networking.k8s.io", "IngressClass");
const STORAGE_CLASS: KnownKind = ("storage.k8s.io", "StorageClass");
const CSI_DRIVER: KnownKind = ("storage.k8s.io", "CSIDriver");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ControllerKind {
    Volumes,
    Ingresses,
    LoadBalancers,
}

impl ControllerKind {
    const ALL: [Self; 3] = [Self::Volumes, Self::Ingresses, Self::LoadBalancers];

    pub fn kind(self) -> KnownKind {
        match self {
            Self::Volumes => PERSISTENT_VOLUME,
            Self::Ingresses => INGRESS,
            Self::LoadBalancers => SERVICE,
        }
    }

    /// The phase in which such a controller goes. A provisioner must outlast the claims that go
    /// with a namespace.
    fn phase(self) -> Phase {
        if self == Self::Volumes { Phase::DefinitionOperators } else { Phase::Operators }
    }

    fn has_class(self, kind: &GroupKind) -> bool {
        match self {
            Self::Volumes => kind.is(STORAGE_CLASS) || kind.is(CSI_DRIVER),
            Self::Ingresses => kind.is(INGRESS_CLASS),
            Self::LoadBalancers => false,
        }
    }

    /// Whether the role grants what only such a controller needs. An application's operator updates
    /// Services and Ingresses too, but it also creates them.
    fn is_shown_by(self, role: &Object) -> bool {
        let (group, plural) = match self {
            Self::Volumes => return rbac::names(role, "", "persistentvolumes", &["delete", "*"]),
            Self::Ingresses => (INGRESS.0, "ingresses"),
            Self::LoadBalancers => ("", "services"),
        };
        role.kind() == "ClusterRole"
            && rbac::names(role, group, plural, &["update", "patch", "*"])
            && !rbac::names(role, group, plural, &["create"])
    }
}

pub(super) fn is_class(kind: &GroupKind) -> bool {
    ControllerKind::ALL.into_iter().any(|duty| duty.has_class(kind))
}

/// The workloads that make up one controller, all of which are being removed.
pub(super) struct Controller<'a> {
    pub duty: ControllerKind,
    pub workloads: Vec<&'a Object>,
    /// The stack's classes and drivers.
    pub classes: Vec<&'a Object>,
    /// False if it was found only by broad rights, which any application may have.
    is_certain: bool,
}

fn mentions(workload: &Object, name: &str) -> bool {
    !name.is_empty() && workload.pod_spec().is_some_and(|spec| spec.to_string().contains(name))
}

/// The name of the provisioner, controller or driver that serves a class.
fn driver_of(class: &Object) -> &str {
    class.text("/provisioner").or(class.text("/spec/controller")).unwrap_or(class.name())
}

impl Controller<'_> {
    /// Whether the controller itself mounts this volume, which can then only go after it.
    fn runs_on(&self, volume: &Object) -> bool {
        let claim = volume.at("/spec/claimRef");
        let claim =
            ObjectKey::of(VOLUME_CLAIM, claim.text("/namespace"), claim.text_or_empty("/name"));
        self.workloads.iter().any(|workload| super::references(workload).contains(&claim))
    }

    /// Whether this object of the duty's kind could not go cleanly without the controller.
    pub fn serves(&self, object: &Object) -> bool {
        let has_class = |name: &str| self.classes.iter().any(|class| class.name() == name);
        let is_finalized = Live::of(object).awaits_operator();
        match self.duty {
            ControllerKind::Volumes => {
                let is_its_driver = |driver: &str| {
                    self.classes.iter().any(|class| driver_of(class) == driver)
                        || self.workloads.iter().any(|workload| mentions(workload, driver))
                };
                let is_its_own = object.text("/spec/storageClassName").is_some_and(has_class)
                    || (self.is_certain && provisioner_of(object).is_some_and(is_its_driver));
                let is_released = object.text("/status/phase") == Some("Released");
                let needs_it = ReclaimPolicy::of(object) == ReclaimPolicy::Delete
                    || (is_finalized && !is_released);
                is_its_own && needs_it && !self.runs_on(object)
            }
            ControllerKind::Ingresses => {
                let class = object.text("/spec/ingressClassName");
                let class = class.or(object.annotation("kubernetes.io/ingress.class"));
                is_finalized && (self.classes.is_empty() || class.is_none_or(has_class))
            }
            ControllerKind::LoadBalancers => {
                is_finalized && object.text("/spec/type") == Some("LoadBalancer")
            }
        }
    }
}

impl<'a> RemovalLayout<'a> {
    pub(super) fn controllers(&self, phase: Phase) -> Vec<Controller<'a>> {
        let duties = ControllerKind::ALL.into_iter().filter(|duty| duty.phase() == phase);
        duties.filter_map(|duty| self.controller(duty)).collect()
    }

    fn controller(&self, duty: ControllerKind) -> Option<Controller<'a>> {
        let classes: Vec<&Object> =
            self.structure.iter().filter(|it| duty.has_class(&it.group_kind())).collect();
        let select = |is_wanted: &dyn Fn(&Object) -> bool| -> Vec<&'a Object> {
            self.structure
                .iter()
                .filter(|it| is_workload(&it.group_kind()) && is_wanted(it))
                .collect()
        };
        let mut workloads = select(&|workload| {
            self.roles_of(workload).any(|role| duty.is_shown_by(role))
                || classes.iter().any(|class| mentions(workload, driver_of(class)))
        });
        let has_driver = classes.iter().any(|class| class.is(CSI_DRIVER));
        let is_certain = !workloads.is_empty() || has_driver;
        if workloads.is_empty() && !classes.is_empty() {
            let resource = self.catalog.get(&duty.kind().into())?;
            workloads =
                select(&|workload| !uses_claims(workload) && self.can_finalize(workload, resource));
        }
        // An application may bring a StorageClass for the cluster's provisioner, but no driver.
        if workloads.is_empty() && classes.iter().any(|class| !class.is(STORAGE_CLASS)) {
            workloads = select(&|workload| !uses_claims(workload));
        }
        // While one of them stays, as after a rename, the kind keeps its controller.
        let all_leave = workloads.iter().all(|workload| self.leaving.contains(&workload.key()));
        (!workloads.is_empty() && all_leave).then_some(Controller {
            duty,
            workloads,
            classes,
            is_certain,
        })
    }

    fn roles_of(&self, workload: &Object) -> impl Iterator<Item = &'a Object> {
        let account = Caller::of_workload(workload);
        let structure = self.structure;
        let bindings = structure
            .iter()
            .filter(move |it| account.as_ref().is_some_and(|account| account.is_bound_by(it)));
        bindings.filter_map(move |binding| {
            let role = rbac::role_of(binding);
            structure.iter().find(|object| object.name() == role.name && object.key() == role)
        })
    }

    /// The claims, and their workloads, that share a namespace with these controllers and are not
    /// what those run on. They must go while the provisioner still runs.
    pub(super) fn storage_users(&self, controllers: &[&Object]) -> BTreeSet<ObjectKey> {
        let own: BTreeSet<ObjectKey> = controllers
            .iter()
            .flat_map(|it| super::references(it).into_iter().chain([it.key()]))
            .collect();
        let workloads = self.structure.iter().filter(|it| uses_claims(it)).map(Object::key);
        let claims = self.leaving.iter().filter(|key| key.is(VOLUME_CLAIM)).cloned();
        // After an interruption, only its entry is left of a StatefulSet that has gone.
        let begun = self
            .inventory
            .values()
            .filter(|it| !it.made_claims.is_empty() || !it.volumes.is_empty());
        let begun = begun.map(|entry| entry.key.clone()).filter(|key| !key.is(NAMESPACE));
        workloads.chain(claims).chain(begun).filter(|key| !own.contains(key)).collect()
    }
}

fn uses_claims(workload: &Object) -> bool {
    let mut volumes = workload.pod_spec().into_iter().flat_map(|spec| spec.items("/volumes"));
    super::references(workload).iter().any(|key| key.is(VOLUME_CLAIM))
        || volumes.any(|volume| volume.get("ephemeral").is_some())
}
