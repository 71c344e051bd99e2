//! Adopts what another tool has deployed as a stack, from that tool's own inventory.

mod gitops;
mod source;

pub use gitops::{APPLICATION, Reconciler};
pub use source::AdoptionSource;

use crate::apply::arrival;
use crate::apply::arrival::AdoptionExclusion;
use crate::bundle::{Bundle, BundleOptions};
use crate::hook;
use crate::identity::{NAMESPACE, SERVICE, StackId};
use crate::kro;
use crate::kubernetes::catalog::Catalog;
use crate::kubernetes::live::Live;
use crate::manifest::{Document, ManifestFault};
use crate::removal::occupancy::{IgnoredOccupants, NamespaceContents, OccupancyCheck};
use crate::stack::inventory::{Entry, EntryOrigin, EntryRole};
use crate::stack::marks;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// Whether the cluster, or Slipway itself, cannot do without this namespace.
pub fn is_reserved(namespace: &str, record_namespaces: &[&str]) -> bool {
    namespace == "default"
        || namespace.starts_with("kube-")
        || record_namespaces.contains(&namespace)
}

/// Refuses an object that can never be adopted, whatever an inventory or its other marks say.
pub fn check_adoptable(
    live: &Live,
    stack: &StackId,
    record_namespaces: &[&str],
) -> Result<(), AdoptionExclusion> {
    if live.key.is(NAMESPACE) && is_reserved(&live.key.name, record_namespaces) {
        return Err(AdoptionExclusion::Reserved);
    }
    if gitops::is_reconciler(&live.key) && !live.is_terminating() {
        return Err(AdoptionExclusion::Nested);
    }
    marks::other_claimant(live, stack)
        .map_or(Ok(()), |other| Err(AdoptionExclusion::OtherStack(other)))
}

/// Returns a namespace's objects, except those that have an owner or are injected.
pub fn occupants(
    objects: Vec<Live>,
    stack: &StackId,
    ignored: &IgnoredOccupants,
    now: Timestamp,
) -> Vec<Live> {
    let services: BTreeSet<String> =
        objects.iter().filter(|it| it.key.is(SERVICE)).map(|it| it.key.name.clone()).collect();
    let counting =
        OccupancyCheck { stack, ignored, going: &BTreeSet::new(), seen: &BTreeMap::new(), now };
    let mut occupants =
        counting.census(NamespaceContents { objects, ..NamespaceContents::default() }).occupants;
    let mut seen = BTreeSet::new();
    occupants.retain(|live| {
        let follows_service = live.key.is(("", "Endpoints")) && services.contains(&live.key.name);
        let has_owner =
            !live.meta.owner_references.is_empty() || kro::is_child(live) || follows_service;
        !has_owner && seen.insert(live.uid().to_owned())
    });
    occupants
}

/// Returns the entry of an object whose adoption a person has confirmed. It counts as created by
/// the stack. Objects that arrive in a namespace later are not the stack's, even if it is
/// disposable.
pub fn entry(live: &Live, listing: EntryRole) -> Entry {
    Entry {
        spares_occupants: live.key.is(NAMESPACE),
        ..arrival::entry(live, EntryOrigin::Created, listing)
    }
}

/// Builds a bundle from a release's manifests, for its delete hooks and what those need. It is
/// never applied, so a document that no longer could be is left out. Also returns the faults of
/// such hooks.
pub fn bundle_of(
    documents: Vec<Document>,
    namespace: &str,
    catalog: &Catalog,
) -> (Bundle, Vec<ManifestFault>) {
    let bundle_options = BundleOptions { namespace, create_namespace: None, images: &[] };
    let mut all = Bundle::default();
    let mut faults = Vec::new();
    for document in documents {
        let is_hook = hook::is_hook(&document.object.parse().0);
        match Bundle::build(vec![document], &bundle_options, catalog) {
            Ok(mut one) => {
                all.objects.append(&mut one.objects);
                all.hooks.append(&mut one.hooks);
            }
            Err(mut more) if is_hook => faults.append(&mut more),
            Err(_) => {}
        }
    }
    all.hooks.sort_by(|a, b| (&a.key, a.manifest.json()).cmp(&(&b.key, b.manifest.json())));
    (all, faults)
}
