//! Reads Argo CD's Applications, and Flux's Kustomizations and HelmReleases: which objects they
//! list, and whether they would recreate a deleted one.

use super::AdoptionSource;
use crate::apply::arrival::AdoptionExclusion;
use crate::apply::claim::{ToolClaim, argo_application};
use crate::identity::{GroupKind, KnownKind, ObjectKey};
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::lineage::flux_owners;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::report::stuck::KubectlFix;
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const APPLICATION: KnownKind = ("argoproj.io", "Application");
pub(super) const KUSTOMIZATION: KnownKind = ("kustomize.toolkit.fluxcd.io", "Kustomization");
const APPLICATION_SET: KnownKind = ("argoproj.io", "ApplicationSet");
const HELM_RELEASE: KnownKind = ("helm.toolkit.fluxcd.io", "HelmRelease");
const ARGO_CASCADE: &str = "resources-finalizer.argocd.argoproj.io";

/// Whether the object has an inventory of its own. Deleting it would delete all of that unchecked.
pub(super) fn is_reconciler(key: &ObjectKey) -> bool {
    [APPLICATION, APPLICATION_SET, HELM_RELEASE, KUSTOMIZATION].into_iter().any(|kind| key.is(kind))
}

/// An Argo CD Application, or a Flux Kustomization or HelmRelease.
pub struct Reconciler(pub Object);

impl Reconciler {
    fn is_argo_application(&self) -> bool {
        self.0.is(APPLICATION)
    }

    /// Whether the reconciler deploys to this cluster, which the worker knows by the address
    /// `server`.
    pub fn is_for_this_cluster(&self, server: &str) -> bool {
        if !self.is_argo_application() {
            return self.0.at("/spec/kubeConfig").is_null();
        }
        let destination = self.0.at("/spec/destination");
        match destination.text("/server").filter(|it| !it.is_empty()) {
            Some(address) => {
                ["https://kubernetes.default.svc", server].contains(&address.trim_end_matches('/'))
            }
            None => destination.text("/name") == Some("in-cluster"),
        }
    }

    /// Returns the command that suspends the reconciler, unless it is stopped or being deleted.
    pub fn suspend_command(&self) -> Option<KubectlFix> {
        let automated = self.0.at("/spec/syncPolicy/automated");
        let patch = if Live::of(&self.0).is_terminating() {
            return None;
        } else if !self.is_argo_application() {
            if self.0.is_true("/spec/suspend") {
                return None;
            }
            json!({"spec": {"suspend": true}})
        } else if automated.is_object() && automated["enabled"] != false {
            json!({"spec": {"syncPolicy": {"automated": null}}})
        } else if self.0.at("/operation").is_object() {
            json!({"status": {"operationState": {"phase": "Terminating"}}})
        } else {
            return None;
        };
        // A parent Kustomization undoes the edits of every other field manager.
        let manager = (!self.is_argo_application()).then_some("flux-client-side-apply");
        Some(KubectlFix::Patch { key: self.0.key(), patch: patch.to_string(), manager })
    }

    /// Names the object that manages this reconciler, and so may undo a suspension.
    pub fn parent(&self) -> Option<String> {
        let live = Live::of(&self.0);
        let mut owners = live.meta.owner_references.iter();
        let generator = owners.find(|owner| owner.group_kind().is(APPLICATION_SET));
        let generator = generator.map(|owner| format!("ApplicationSet {}", owner.name));
        generator.or(ToolClaim::on(&live).first().map(ToolClaim::to_string))
    }

    /// Returns the reconciler as a source to adopt. A HelmRelease has no inventory of its own, so
    /// it is adopted as its Helm release.
    pub fn as_source(&self) -> Option<AdoptionSource> {
        (!self.0.is(HELM_RELEASE)).then(|| AdoptionSource::GitOps(self.0.key()))
    }

    /// Whether the reconciler may manage any of these objects. Argo CD's marks may omit the
    /// Application's namespace, so only its status can tell it from another of the same name.
    pub fn may_manage_any<'k>(
        &self,
        mut keys: impl Iterator<Item = &'k ObjectKey>,
        catalog: &Catalog,
    ) -> bool {
        !self.is_argo_application()
            || self.listed(catalog).is_none_or(|listed| keys.any(|key| listed.contains(key)))
    }

    /// Returns the objects that the reconciler's status lists, or `None` if that has no inventory.
    pub fn listed(&self, catalog: &Catalog) -> Option<BTreeSet<ObjectKey>> {
        let pointer = if self.is_argo_application() {
            "/status/resources"
        } else {
            "/status/inventory/entries"
        };
        let entries = self.0.at(pointer).as_array()?.iter();
        let parts = entries.filter_map(|it| {
            if self.is_argo_application() { argo_entry(it) } else { flux_entry(it) }
        });
        let key = |(kind, namespace, name): (GroupKind, &str, String)| {
            let is_cluster_wide =
                catalog.get(&kind).is_some_and(|it| it.scope == ResourceScope::Cluster);
            kind.named(Some(namespace).filter(|it| !it.is_empty() && !is_cluster_wide), &name)
        };
        Some(parts.map(key).collect())
    }

    /// Checks that the object's own marks show that this reconciler applied it.
    pub fn check_manages(&self, live: &Live) -> Result<(), AdoptionExclusion> {
        let own = self.0.key();
        let has_marks = if self.is_argo_application() {
            let elsewhere = format!("{}_{}", own.namespace().unwrap_or_default(), own.name);
            match argo_application(live).or(live.label("app.kubernetes.io/instance")) {
                Some(name) => name == own.name || name == elsewhere,
                // Argo CD puts no mark on a CRD.
                None => {
                    let mut managers = live.meta.managed_fields.iter();
                    live.key.kind.is_definition()
                        && managers.any(|it| it.manager.starts_with("argocd-"))
                }
            }
        } else {
            flux_owners(live).any(|owner| owner == own)
        };
        if has_marks { Ok(()) } else { Err(AdoptionExclusion::Unmarked) }
    }

    /// Tells the user what to do with the reconciler and its finalizer once its objects are
    /// adopted.
    pub fn advice_after_adoption(&self) -> String {
        let live = Live::of(&self.0);
        let cascade = live.meta.finalizers.iter().find(|it| it.starts_with(ARGO_CASCADE));
        let then = match cascade {
            _ if live.is_terminating() => {
                "It is being deleted, and until its finalizer is off, its controller may delete these \
                 objects too, under none of Slipway's rules"
                    .to_owned()
            }
            Some(finalizer) => format!(
                "Do not sync it. Take its finalizer {finalizer} off before you delete it, or Argo CD \
                 deletes all that it still tracks, kept or not"
            ),
            None if self.is_argo_application() => {
                "Do not sync it. It has no finalizer, so `kubectl delete` removes it alone".to_owned()
            }
            None => "Delete it while it is suspended: Flux then takes its finalizer off, and prunes nothing".to_owned(),
        };
        format!("{} is not adopted, and no teardown deletes it. {then}", live.key)
    }
}

fn argo_entry(entry: &Value) -> Option<(GroupKind, &str, String)> {
    let kind = GroupKind::new(entry.text_or_empty("/group"), entry.text("/kind")?);
    Some((kind, entry.text_or_empty("/namespace"), entry.text("/name")?.to_owned()))
}

/// Parses an entry of Flux's inventory. An id is `namespace_name_group_kind`, with `__` for each
/// colon in the name of a role or a binding.
fn flux_entry(entry: &Value) -> Option<(GroupKind, &str, String)> {
    let (namespace, rest) = entry.text("/id")?.split_once('_')?;
    let (rest, kind) = rest.rsplit_once('_')?;
    let (name, group) = rest.rsplit_once('_')?;
    Some((GroupKind::new(group, kind), namespace, name.replace("__", ":")))
}
