//! Holds the facts that a removal has read from the cluster, and the queries still to be run.

use super::Caller;
use crate::identity::{GroupKind, ObjectKey};
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::Object;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub type Fact<T> = Result<T, UnknownFact>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnknownFact {
    /// Not read yet. A decision that meets this is thrown away, and made again after the read.
    #[error("it has not been read")]
    Unread,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

/// The objects of one kind, in one namespace or in all, with one label or with any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListQuery {
    pub kind: GroupKind,
    pub namespace: Option<String>,
    pub label: Option<(&'static str, String)>,
}

impl ListQuery {
    pub fn of(kind: impl Into<GroupKind>, namespace: Option<&str>) -> Self {
        Self { kind: kind.into(), namespace: namespace.map(str::to_owned), label: None }
    }

    pub fn labelled(self, name: &'static str, value: &str) -> Self {
        Self { label: Some((name, value.to_owned())), ..self }
    }
}

/// Where to list objects of every kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ListingPlace {
    Namespace(String),
    AllNamespaces,
    ClusterScope,
}

impl ListingPlace {
    pub fn namespace(&self) -> Option<&str> {
        if let Self::Namespace(name) = self { Some(name) } else { None }
    }

    /// The scope of the kinds that are found there.
    pub fn scope(&self) -> ResourceScope {
        if *self == Self::ClusterScope { ResourceScope::Cluster } else { ResourceScope::Namespaced }
    }
}

/// The objects of every kind in one place.
#[derive(Default)]
pub struct PlaceListing {
    pub(super) objects: Vec<Live>,
    /// The kinds that could not be listed. A whole API group has an empty kind.
    pub(super) gaps: Vec<(GroupKind, UnknownFact)>,
    /// Indexes into `objects`, by the UID of an owner.
    by_owner: BTreeMap<String, Vec<usize>>,
}

impl PlaceListing {
    pub fn add(&mut self, live: Live) {
        for owner in &live.meta.owner_references {
            self.by_owner.entry(owner.uid.clone()).or_default().push(self.objects.len());
        }
        self.objects.push(live);
    }

    pub fn add_gap(&mut self, kind: GroupKind, why: UnknownFact) {
        self.gaps.push((kind, why));
    }

    pub fn gaps(&self) -> impl Iterator<Item = &UnknownFact> {
        self.gaps.iter().map(|(_, why)| why)
    }

    pub fn into_objects(self) -> Vec<Live> {
        self.objects
    }

    pub(super) fn owned_by<'a>(&'a self, uid: &str) -> impl Iterator<Item = &'a Live> + use<'a> {
        self.by_owner.get(uid).into_iter().flatten().map(|index| &self.objects[*index])
    }
}

/// The results of a removal's reads. Each map answers the set of the same name in [`Queries`].
#[derive(Default)]
pub struct RemovalFacts {
    pub catalog: Arc<Catalog>,
    pub now: Timestamp,
    pub metadata: BTreeMap<ObjectKey, Fact<Option<Live>>>,
    pub bodies: BTreeMap<ObjectKey, Fact<Option<Object>>>,
    pub lists: BTreeMap<ListQuery, Fact<Vec<Live>>>,
    pub body_lists: BTreeMap<ListQuery, Fact<Vec<Object>>>,
    pub contents: BTreeMap<ListingPlace, PlaceListing>,
    pub neighbours: BTreeMap<ListingPlace, PlaceListing>,
    pub may_delete: BTreeMap<ListQuery, bool>,
    pub caller: Option<Fact<Caller>>,
}

impl RemovalFacts {
    /// Forgets all but the metadata of single objects and the caller's rights, which a delete
    /// checks.
    pub fn expire(&mut self) {
        *self = Self {
            catalog: self.catalog.clone(),
            now: self.now,
            metadata: std::mem::take(&mut self.metadata),
            may_delete: std::mem::take(&mut self.may_delete),
            ..Self::default()
        };
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Queries {
    pub metadata: BTreeSet<ObjectKey>,
    pub bodies: BTreeSet<ObjectKey>,
    pub lists: BTreeSet<ListQuery>,
    pub body_lists: BTreeSet<ListQuery>,
    /// Places to list, to prove a namespace empty. A kind that cannot be listed keeps the
    /// namespace, so a slow one is worth waiting for.
    pub contents: BTreeSet<ListingPlace>,
    /// Places to list, to find an object's dependents. Another team's broken kind must not hold
    /// that up.
    pub neighbours: BTreeSet<ListingPlace>,
    /// The objects for which to check the caller's right to delete.
    pub may_delete: BTreeSet<ListQuery>,
    /// Whether to ask who the removal runs as.
    pub caller: bool,
}
