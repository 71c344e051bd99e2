//! Works out how a change to a CRD's versions affects the objects of its kind.

use super::fields::set::FieldSet;
use crate::identity::ObjectKey;
use crate::kubernetes::live::{FieldsEntry, Live};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;
use std::collections::BTreeSet;

/// Versions that a CRD is about to lose.
#[derive(Clone, Debug, PartialEq)]
pub struct VersionRemoval {
    pub removed: Vec<String>,
    /// A version that the CRD has both before and after.
    pub successor: String,
}

fn names(crd: &Object) -> impl Iterator<Item = &str> {
    crd.items("/spec/versions").iter().filter_map(|version| version.text("/name"))
}

impl VersionRemoval {
    pub fn between(current: &Object, next: &Object) -> Option<Self> {
        let (kept, removed): (Vec<&str>, Vec<&str>) =
            names(current).partition(|name| names(next).any(|other| other == *name));
        let is_stored = |name: &&&str| {
            next.items("/spec/versions")
                .iter()
                .any(|it| it["name"] == **name && it["storage"] == true)
        };
        let successor = (*kept.iter().find(is_stored).or(kept.first())?).to_owned();
        let removed: Vec<String> = removed.into_iter().map(str::to_owned).collect();
        (!removed.is_empty()).then_some(Self { removed, successor })
    }

    /// Moves the object's `managedFields` entries off the removed versions. Returns whether it had
    /// any.
    pub fn relabel(&self, live: &mut Live) -> bool {
        relabel(live, |version| self.removed.iter().any(|it| it == version), &self.successor)
    }
}

/// Moves the `managedFields` entries of versions at which the server cannot read the object, and
/// returns whether there were any. With one left, it refuses every apply. If the version is gone,
/// any other write also makes it forget all owners.
pub(super) fn relabel(live: &mut Live, is_unfit: impl Fn(&str) -> bool, successor: &str) -> bool {
    let prefix = format!("{}/", live.key.kind.group);
    let mut has_moved = false;
    for entry in &mut live.meta.managed_fields {
        if entry.api_version.strip_prefix(&prefix).is_some_and(&is_unfit) {
            entry.api_version = format!("{prefix}{successor}");
            has_moved = true;
        }
    }
    if has_moved {
        merge_duplicate_entries(&mut live.meta.managed_fields);
    }
    has_moved
}

/// Merges the entries that a move has given the same manager, operation and version. The server
/// would keep only the last.
fn merge_duplicate_entries(entries: &mut Vec<FieldsEntry>) {
    for entry in std::mem::take(entries) {
        let is_twin = |other: &&mut FieldsEntry| {
            other.manager == entry.manager
                && other.operation == entry.operation
                && other.api_version == entry.api_version
                && other.subresource == entry.subresource
        };
        match entries.iter_mut().find(is_twin) {
            Some(twin) => FieldSet::of([&*twin, &entry]).store_in(twin),
            None => entries.push(entry),
        }
    }
}

/// Returns why stored objects could not be read once the CRD `next` is in place.
pub fn crd_hazard(current: &Object, next: &Object) -> Option<CrdHazard> {
    let stored = current.items("/status/storedVersions").iter().filter_map(Value::as_str);
    let lost: Vec<String> =
        stored.filter(|it| names(next).all(|name| name != *it)).map(str::to_owned).collect();
    let serves = |crd: &Object| crd.items("/spec/versions").iter().any(|it| it.is_true("/served"));
    match names(next).next() {
        None => None,
        Some(_) if !lost.is_empty() => Some(CrdHazard::StoredVersionRemoved(lost)),
        Some(_) => (serves(current) && !serves(next)).then_some(CrdHazard::NothingServed),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum CrdHazard {
    StoredVersionRemoved(Vec<String>),
    /// The CRD serves no version. That matters only if the kind has objects.
    NothingServed,
    FieldsDropped {
        users: Vec<ObjectKey>,
        fields: BTreeSet<String>,
    },
    /// The schema may drop fields. Holds why its objects could not be listed.
    Unchecked(String),
}
