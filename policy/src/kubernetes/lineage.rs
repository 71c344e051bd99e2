//! Finds the parents and children of objects, for readiness, status and deletion.

use crate::identity::{EVENT, GroupKind, ObjectKey};
use crate::kro;
use crate::kubernetes::catalog::{ApiResource, Catalog, ResourceScope};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use std::collections::BTreeSet;

/// The label with a Job's UID. It is its pods' only link after a delete without propagation.
pub const JOB_UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

/// The UIDs of an object's parents: by owner reference, or else by the labels of kro and Jobs.
pub fn parents(live: &Live) -> Vec<&str> {
    let owners: Vec<&str> =
        live.meta.owner_references.iter().map(|owner| owner.uid.as_str()).collect();
    if !owners.is_empty() {
        return owners;
    }
    let labelled =
        [kro::INSTANCE_ID, JOB_UID_LABEL].into_iter().filter_map(|label| live.label(label));
    labelled.filter(|uid| *uid != live.uid()).take(1).collect()
}

/// Adds to `going` every candidate whose parents are all in it, at any depth.
pub fn add_descendants(going: &mut BTreeSet<String>, candidates: &[Live]) {
    loop {
        let follows = |live: &&Live| {
            let parents = parents(live);
            !going.contains(live.uid())
                && !parents.is_empty()
                && parents.iter().all(|uid| going.contains(*uid))
        };
        let found: Vec<String> =
            candidates.iter().filter(follows).map(|live| live.uid().to_owned()).collect();
        if found.is_empty() {
            return;
        }
        going.extend(found);
    }
}

/// Finds the parent of `live` among `known`, for showing a tree. Owner references come first, then
/// kro's and Flux's labels, then Argo CD's where exactly one Application fits.
pub fn parent_among<'a>(live: &Live, known: &[&'a Live]) -> Option<&'a Live> {
    let others = || known.iter().copied().filter(|other| other.uid() != live.uid());
    let linked = parents(live);
    if !linked.is_empty() {
        return others().find(|other| linked.contains(&other.uid()));
    }
    if let Some(owner) = flux_owners(live).next() {
        return others().find(|other| other.key == owner);
    }
    let instance = argo_instance(live).or(live.label("app.kubernetes.io/instance"))?;
    let mut fitting = others().filter(|other| {
        let qualified = format!("{}_{}", other.key.namespace().unwrap_or_default(), other.key.name);
        other.key.is(("argoproj.io", "Application"))
            && (other.key.name == instance || qualified == instance)
    });
    fitting.next().filter(|_| fitting.next().is_none())
}

/// The HelmRelease and the Kustomization that Flux's labels on an object name.
pub fn flux_owners(live: &Live) -> impl Iterator<Item = ObjectKey> + '_ {
    let kinds = [
        ("helm.toolkit.fluxcd.io", "HelmRelease"),
        ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ];
    kinds.into_iter().filter_map(|(group, kind)| {
        let label = |part| live.label(&format!("{group}/{part}"));
        Some(GroupKind::new(group, kind).named(label("namespace"), label("name")?))
    })
}

/// The Application that Argo CD's own marks on an object name. One outside Argo CD's namespace is
/// named `namespace_name`.
pub fn argo_instance(live: &Live) -> Option<&str> {
    let tracking_id = live.annotation("argocd.argoproj.io/tracking-id");
    tracking_id.and_then(|id| id.split(':').next()).or(live.label("argocd.argoproj.io/instance"))
}

/// The namespaces, besides its own, in which an object puts its children.
pub fn target_namespaces(object: &Object) -> BTreeSet<String> {
    let named = ["/spec/targetNamespace", "/spec/destination/namespace"]
        .into_iter()
        .filter_map(|at| object.text(at));
    let argo =
        object.items("/status/resources").iter().filter_map(|resource| resource.text("/namespace"));
    // Flux lists what it applied as `namespace_name_group_kind`.
    let flux = object
        .items("/status/inventory/entries")
        .iter()
        .filter_map(|entry| entry.text("/id")?.split('_').next());
    named.chain(argo).chain(flux).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// The kinds that controllers most often create.
const COMMON_CHILDREN: [&str; 16] = [
    "ConfigMap",
    "CronJob",
    "DaemonSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "Ingress",
    "Job",
    "PersistentVolumeClaim",
    "Pod",
    "PodDisruptionBudget",
    "ReplicaSet",
    "Role",
    "Secret",
    "Service",
    "ServiceAccount",
    "StatefulSet",
];

/// The kinds that the children of these custom resources can have, the likeliest first.
/// `known` are children that have been found already.
pub fn child_kinds<'a>(
    catalog: &'a Catalog,
    parents: &[&Object],
    known: &[Live],
) -> Vec<&'a ApiResource> {
    let texts: Vec<String> =
        parents.iter().map(|it| format!("{}{}", it.at("/spec"), it.at("/status"))).collect();
    // A parent names a kind in a reference, or in Flux's `namespace_name_group_kind`.
    let is_named = |kind: &GroupKind| {
        let names = [format!("\"{}\"", kind.kind), format!("_{}\"", kind.kind)];
        known.iter().any(|child| child.key.kind == *kind)
            || texts.iter().any(|text| names.iter().any(|name| text.contains(name)))
    };
    let shared_labels = |kind: &GroupKind| {
        let shared = |parent: &&Object| {
            kind.group
                .rsplit('.')
                .zip(parent.group().rsplit('.'))
                .take_while(|(a, b)| a == b)
                .count()
        };
        parents.iter().map(shared).max().unwrap_or(0)
    };
    let is_noise =
        |kind: &GroupKind| kind.is(EVENT) || kind.group == "events.k8s.io" || kind.is_metrics();
    let mut kinds: Vec<&ApiResource> = catalog
        .resources()
        .filter(|it| it.listable && it.scope == ResourceScope::Namespaced && !is_noise(&it.kind))
        .collect();
    kinds.sort_by_cached_key(|ApiResource { kind, .. }| {
        let is_common = kind.is_built_in() && COMMON_CHILDREN.contains(&kind.kind.as_str());
        let kinship = if kind.is_built_in() { 0 } else { shared_labels(kind) };
        std::cmp::Reverse((is_named(kind), is_common, kinship, !kind.is_built_in()))
    });
    kinds
}
