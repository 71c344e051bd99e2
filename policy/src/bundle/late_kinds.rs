//! Objects whose kind the cluster may come to serve only while they are being deployed.
//!
//! Nothing tells whether such a kind is namespaced until it is served. So its objects are always
//! stored with a namespace, and the bundle has one digest before and after. In memory, an object
//! loses that namespace once its kind proves to have none.

use super::{Bundle, Manifest};
use crate::identity::{GroupKind, ObjectKey};
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::object::Object;
use std::collections::{BTreeMap, BTreeSet};

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const SKIP_DRY_RUN: &str = "SkipDryRunOnMissingResource=true";

/// The state of a bundle's objects whose kind may come late.
#[derive(Clone, Debug, Default)]
pub struct LateKinds {
    /// The objects whose kind is not served yet in their version.
    waiting: BTreeSet<ObjectKey>,
    /// The objects that would collide with another of the bundle if they lost their namespace.
    duplicates: BTreeSet<ObjectKey>,
    /// The stored key and manifest of each object that has lost its namespace, by its present key.
    stored: BTreeMap<ObjectKey, (ObjectKey, Manifest)>,
}

/// Whether the object allows its kind to come late. No deploy can add a built-in kind.
pub(super) fn is_allowed_by(object: &Object) -> bool {
    let options = object.annotation(SYNC_OPTIONS).unwrap_or_default();
    options.split(',').any(|option| option.trim() == SKIP_DRY_RUN)
        && !object.group_kind().is_built_in()
}

impl LateKinds {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn is_waiting(&self, key: &ObjectKey) -> bool {
        self.waiting.contains(key)
    }

    pub fn is_duplicate(&self, key: &ObjectKey) -> bool {
        self.duplicates.contains(key)
    }

    /// Whether this will be a waiting object's key, if its kind proves to be cluster-scoped.
    pub(super) fn may_become(&self, key: &ObjectKey) -> bool {
        key.namespace.is_none()
            && self.waiting.iter().any(|it| it.kind == key.kind && it.name == key.name)
    }

    pub(super) fn stored_form(&self, key: &ObjectKey) -> Option<(&ObjectKey, &Manifest)> {
        self.stored.get(key).map(|(key, manifest)| (key, manifest))
    }
}

impl Bundle {
    /// Marks the objects that may wait for their kind, unless the bundle itself defines that kind.
    pub(super) fn find_late_kinds(&mut self) {
        let definers = self.definers();
        let is_defined = |kind: &GroupKind| {
            definers.contains_key(kind) || definers.contains_key(&GroupKind::new(&kind.group, ""))
        };
        let late = self.objects.iter().filter(|(key, manifest)| {
            // The search of the text spares most objects from being parsed.
            manifest.json().contains(SKIP_DRY_RUN)
                && !is_defined(&key.kind)
                && is_allowed_by(&manifest.parse())
        });
        self.late_kinds.waiting = late.map(|(key, _)| key.clone()).collect();
    }

    /// Ends the wait of each object whose kind is served, and returns whether there was any.
    pub fn settle_kinds(&mut self, catalog: &Catalog) -> bool {
        let mut has_settled = false;
        for key in std::mem::take(&mut self.late_kinds.waiting) {
            let is_served = self.objects.get(&key).is_some_and(|it| it.is_served_by(catalog));
            let key = match catalog.get(&key.kind).map(|resource| resource.scope) {
                Some(ResourceScope::Cluster) => self.drop_namespace(key),
                Some(ResourceScope::Namespaced) | None => key,
            };
            if is_served {
                has_settled = true;
            } else {
                self.late_kinds.waiting.insert(key);
            }
        }
        has_settled
    }

    /// Removes the namespace of an object that proved to be cluster-scoped. Returns its new key.
    fn drop_namespace(&mut self, key: ObjectKey) -> ObjectKey {
        let bare = key.kind.named(None, &key.name);
        if bare == key {
            return key;
        }
        if self.objects.contains_key(&bare) {
            self.late_kinds.duplicates.insert(key.clone());
            return key;
        }
        let Some(stored) = self.objects.remove(&key) else { return key };
        let mut object = stored.parse();
        object.remove("/metadata", "namespace");
        self.objects.insert(bare.clone(), Manifest::of(&object));
        if let Some(origin) = self.origins.remove(&key) {
            self.origins.insert(bare.clone(), origin);
        }
        self.late_kinds.stored.insert(bare.clone(), (key, stored));
        bare
    }
}
