//! Decides whether a namespace is empty, ignoring what the cluster itself puts there.

use crate::identity::{GroupKind, KnownKind, ObjectKey, SECRET, SERVICE, StackId};
use crate::kubernetes::catalog::{ApiResource, Catalog};
use crate::kubernetes::lineage;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::marks;
use crate::text::period::Period;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const LEASE: KnownKind = ("coordination.k8s.io", "Lease");
const RBAC: &str = super::rbac::GROUP;
/// The longest time to wait for a Lease to expire. One that lasts longer keeps its namespace.
const MAX_LEASE_WAIT: Period = Period::seconds(180);

/// Objects that a cluster puts into every namespace, and that do not keep one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Injected {
    /// The API group to match. The core group is the empty string.
    #[serde(default)]
    pub group: String,
    /// The kind to match.
    pub kind: String,
    /// A name, or the start of one followed by `*`.
    pub name: Option<String>,
    /// A label that the object must have: `KEY` or `KEY=VALUE`.
    pub label: Option<String>,
}

/// A built-in ignore rule: group, kind and name.
type BuiltinIgnoreRule = (&'static str, &'static str, &'static str);

const IGNORED_EVERYWHERE: [BuiltinIgnoreRule; 21] = [
    ("", "ServiceAccount", "default"),
    ("", "ConfigMap", "kube-root-ca.crt"),
    ("", "Event", "*"),
    ("events.k8s.io", "Event", "*"),
    ("metrics.k8s.io", "*", "*"),
    ("custom.metrics.k8s.io", "*", "*"),
    ("external.metrics.k8s.io", "*", "*"),
    ("", "ResourceQuota", "gke-resource-quotas"),
    ("", "ConfigMap", "istio-ca-root-cert"),
    ("", "ConfigMap", "istio-ca-crl"),
    ("", "ConfigMap", "openshift-service-ca.crt"),
    (RBAC, "RoleBinding", "system:image-pullers"),
    (RBAC, "RoleBinding", "system:image-builders"),
    (RBAC, "RoleBinding", "system:deployers"),
    // A second view of the RBAC objects, which are counted under their own group.
    ("authorization.openshift.io", "RoleBinding", "*"),
    ("authorization.openshift.io", "Role", "*"),
    ("packages.operators.coreos.com", "PackageManifest", "*"),
    ("wgpolicyk8s.io", "PolicyReport", "*"),
    ("openreports.io", "Report", "*"),
    ("reports.kyverno.io", "EphemeralReport", "*"),
    ("aquasecurity.github.io", "ConfigAuditReport", "*"),
];

/// Copies that a controller keeps in many namespaces: group, kind and label.
const IGNORED_COPIES: [BuiltinIgnoreRule; 2] = [
    ("operators.coreos.com", "ClusterServiceVersion", "olm.copiedFrom"),
    ("", "ConfigMap", "trust.cert-manager.io/bundle"),
];

/// Objects that are ignored only on OpenShift. Elsewhere these ordinary names would be someone's
/// own.
const IGNORED_ON_OPENSHIFT: [BuiltinIgnoreRule; 11] = [
    ("", "ServiceAccount", "pipeline"),
    ("", "Secret", "pipeline-dockercfg-*"),
    ("", "ConfigMap", "config-service-cabundle"),
    ("", "ConfigMap", "config-trusted-cabundle"),
    (RBAC, "RoleBinding", "openshift-pipelines-edit"),
    (RBAC, "RoleBinding", "pipelines-scc-rolebinding"),
    ("", "ServiceAccount", "builder"),
    ("", "ServiceAccount", "deployer"),
    ("", "Secret", "builder-dockercfg-*"),
    ("", "Secret", "default-dockercfg-*"),
    ("", "Secret", "deployer-dockercfg-*"),
];

fn fits(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
}

/// The rules for objects that do not keep a namespace. A kind that is wholly ignored is not listed.
pub struct IgnoredOccupants(Vec<Injected>);

impl IgnoredOccupants {
    pub fn new(extra: &[Injected], catalog: &Catalog) -> Self {
        let openshift =
            if catalog.has_group("project.openshift.io") { &IGNORED_ON_OPENSHIFT[..] } else { &[] };
        let rule = |(group, kind, name): &BuiltinIgnoreRule| Injected {
            group: (*group).to_owned(),
            kind: (*kind).to_owned(),
            name: Some((*name).to_owned()),
            label: None,
        };
        let copy = |builtin: &BuiltinIgnoreRule| Injected {
            name: None,
            label: Some(builtin.2.to_owned()),
            ..rule(builtin)
        };
        let shipped = IGNORED_EVERYWHERE
            .iter()
            .chain(openshift)
            .map(rule)
            .chain(IGNORED_COPIES.iter().map(copy));
        Self(shipped.chain(extra.iter().cloned()).collect())
    }

    fn of_kind<'a>(&'a self, kind: &'a GroupKind) -> impl Iterator<Item = &'a Injected> {
        self.0.iter().filter(|rule| rule.group == kind.group && fits(&rule.kind, &kind.kind))
    }

    pub fn must_list(&self, resource: &ApiResource) -> bool {
        let covers_all = |rule: &Injected| {
            rule.label.is_none() && rule.name.as_deref().is_none_or(|name| name == "*")
        };
        resource.listable && !self.of_kind(&resource.kind).any(covers_all)
    }

    fn covers(&self, live: &Live) -> bool {
        let has_label = |label: &str| match label.split_once('=') {
            Some((name, value)) => live.label(name) == Some(value),
            None => live.label(label).is_some(),
        };
        self.of_kind(&live.key.kind).any(|rule| {
            rule.name.as_deref().is_none_or(|name| fits(name, &live.key.name))
                && rule.label.as_deref().is_none_or(has_label)
        })
    }
}

/// Whether the whole object must be read to tell if it keeps its namespace.
pub fn needs_body(live: &Live) -> bool {
    live.key.is(LEASE)
        || (live.key.is(SECRET) && live.annotation("kubernetes.io/service-account.name").is_some())
}

/// The objects found by one listing of a namespace.
#[derive(Default)]
pub struct NamespaceContents {
    pub objects: Vec<Live>,
    /// The full objects, for those that `needs_body` picks.
    pub bodies: BTreeMap<ObjectKey, Object>,
    /// The UIDs of owners that those objects name and that no longer exist.
    pub vanished_owners: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Occupancy {
    /// The objects that keep the namespace.
    pub occupants: Vec<Live>,
    /// The objects that are on their way out. They are waited for, never taken as gone.
    pub departing: Vec<Live>,
}

pub struct OccupancyCheck<'a> {
    pub stack: &'a StackId,
    pub ignored: &'a IgnoredOccupants,
    /// The UIDs of objects that are taken as deleted already.
    pub going: &'a BTreeSet<String>,
    /// The resourceVersion that each object had at an earlier look, by UID.
    pub seen: &'a BTreeMap<String, String>,
    pub now: Timestamp,
}

enum Presence {
    Nobody,
    Departing,
    Occupant,
}

impl OccupancyCheck<'_> {
    pub fn census(&self, contents: NamespaceContents) -> Occupancy {
        let mut going: BTreeSet<String> =
            self.going.union(&contents.vanished_owners).cloned().collect();
        lineage::add_descendants(&mut going, &contents.objects);
        let presences: Vec<Presence> =
            contents.objects.iter().map(|live| self.presence(live, &contents, &going)).collect();
        let mut census = Occupancy::default();
        for (live, presence) in contents.objects.into_iter().zip(presences) {
            match presence {
                Presence::Nobody => {}
                Presence::Departing => census.departing.push(live),
                Presence::Occupant => census.occupants.push(live),
            }
        }
        census
    }

    fn presence(
        &self,
        live: &Live,
        contents: &NamespaceContents,
        going: &BTreeSet<String>,
    ) -> Presence {
        let stays = |key: ObjectKey| {
            contents.objects.iter().any(|other| other.key == key && !going.contains(other.uid()))
        };
        let sibling = |kind, name: &str| ObjectKey::of(kind, live.key.namespace(), name);
        let body = contents.bodies.get(&live.key);
        if self.going.contains(live.uid()) {
            return Presence::Nobody;
        }
        if going.contains(live.uid()) || (live.is_terminating() && live.meta.finalizers.is_empty())
        {
            return Presence::Departing;
        }
        // Endpoints have no owner reference: their Service's name is the link.
        let is_managed = live.label("endpoints.kubernetes.io/managed-by").is_some()
            || live
                .meta
                .managed_fields
                .iter()
                .any(|entry| entry.manager == "kube-controller-manager");
        if live.key.is(("", "Endpoints")) && is_managed && !stays(sibling(SERVICE, &live.key.name))
        {
            return Presence::Departing;
        }
        if marks::keep_mark(live).is_some() || marks::other_claimant(live, self.stack).is_some() {
            return Presence::Occupant;
        }
        match body {
            _ if self.ignored.covers(live) => Presence::Nobody,
            Some(lease) if live.key.is(LEASE) => self.lease_presence(live, lease),
            Some(secret) if secret.text("/type") == Some("kubernetes.io/service-account-token") => {
                match live.annotation("kubernetes.io/service-account.name").unwrap_or_default() {
                    "default" => Presence::Nobody,
                    account if stays(sibling(crate::identity::SERVICE_ACCOUNT, account)) => {
                        Presence::Occupant
                    }
                    _ => Presence::Departing,
                }
            }
            _ => Presence::Occupant,
        }
    }

    /// Classifies a Lease: it counts while somebody renews it. One that a deleted pod held is left
    /// to expire.
    fn lease_presence(&self, live: &Live, lease: &Object) -> Presence {
        let duration = Period::seconds(
            lease.number("/spec/leaseDurationSeconds").unwrap_or(15).unsigned_abs(),
        );
        let renewed = lease.time("/spec/renewTime").or(lease.time("/spec/acquireTime"));
        let Some(lapses) = renewed.map(|renewed| duration.after(renewed)) else {
            return Presence::Nobody;
        };
        if lease.text_or_empty("/spec/holderIdentity").is_empty() || lapses < self.now {
            return Presence::Nobody;
        }
        let renewed_since =
            self.seen.get(live.uid()).is_some_and(|version| *version != live.meta.resource_version);
        if renewed_since || Period::between(self.now, lapses) > MAX_LEASE_WAIT {
            Presence::Occupant
        } else {
            Presence::Departing
        }
    }
}
