//! Which object made which. Readiness, status and deletion all ask here.

use crate::kro;
use crate::live::Live;
use crate::object::{Fields, Object};
use std::collections::BTreeSet;

/// A Job that is deleted without propagation leaves this label as its pods' only link.
pub const JOB_UID: &str = "batch.kubernetes.io/controller-uid";

/// The UIDs of an object's parents: by owner reference, or else by the labels of kro and Jobs.
pub fn parents(live: &Live) -> Vec<&str> {
    let owners: Vec<&str> =
        live.meta.owner_references.iter().map(|owner| owner.uid.as_str()).collect();
    if !owners.is_empty() {
        return owners;
    }
    let labelled = [kro::INSTANCE_ID, JOB_UID].into_iter().filter_map(|label| live.label(label));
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

/// The object among `known` that `live` is a child of, for showing a tree. Owner references
/// come first, then kro's and Flux's labels, then Argo CD's where exactly one Application fits.
pub fn parent_among<'a>(live: &Live, known: &[&'a Live]) -> Option<&'a Live> {
    let others = || known.iter().copied().filter(|other| other.uid() != live.uid());
    let linked = parents(live);
    if !linked.is_empty() {
        return others().find(|other| linked.contains(&other.uid()));
    }
    for (group, kind) in [
        ("helm.toolkit.fluxcd.io", "HelmRelease"),
        ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ] {
        if let Some(name) = live.label(&format!("{group}/name")) {
            let namespace = live.label(&format!("{group}/namespace"));
            return others().find(|other| {
                other.key.is((group, kind))
                    && other.key.name == name
                    && other.key.namespace() == namespace
            });
        }
    }
    let tracked =
        live.annotation("argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
    let instance = tracked
        .or(live.label("argocd.argoproj.io/instance"))
        .or(live.label("app.kubernetes.io/instance"))?;
    let mut fitting = others().filter(|other| {
        let qualified = format!("{}_{}", other.key.namespace().unwrap_or_default(), other.key.name);
        other.key.is(("argoproj.io", "Application"))
            && (other.key.name == instance || qualified == instance)
    });
    fitting.next().filter(|_| fitting.next().is_none())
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
