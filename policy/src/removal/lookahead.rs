//! Predicts which objects will stay and which will be deleted, before their turn comes.

use super::needs::Needs;
use super::rules::{self, DeleteRole, DeleteSubject, Objection};
use super::view::OwnerState;
use super::{Fact, KeepReason, RemovalView, collect_facts};
use crate::identity::{GroupKind, ObjectKey};
use crate::kro;
use crate::kubernetes::lineage;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::Object;
use crate::stack::inventory::Entry;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

/// The most owners to follow upwards, since owner references can form a cycle.
const MAX_OWNER_DEPTH: usize = 16;

/// The running pods of one namespace, by each object that they need.
pub(super) type PodsByNeed<'a> = BTreeMap<ObjectKey, Vec<&'a Object>>;

/// A cache of the values that one decision computes at most once.
#[derive(Default)]
pub(super) struct DecisionCache<'a> {
    by_uid: OnceCell<BTreeMap<&'a str, &'a Entry>>,
    leaving_descendants: OnceCell<BTreeSet<&'a str>>,
    doomed: OnceCell<Fact<BTreeSet<String>>>,
    pub declared_kinds: OnceCell<BTreeSet<&'a GroupKind>>,
    pub namespaces: OnceCell<BTreeSet<&'a str>>,
    pub needs: OnceCell<Needs>,
    pub staying_parents: OnceCell<Vec<&'a ObjectKey>>,
    pub pods_by_need: RefCell<BTreeMap<Option<String>, Fact<PodsByNeed<'a>>>>,
    pub operators: OnceCell<Result<(), Objection>>,
}

/// Where an object comes from, through its owners.
#[derive(PartialEq)]
pub(super) enum Ancestry<'a> {
    /// It descends from this object of the stack, which stays.
    Staying(&'a ObjectKey),
    /// It descends from objects that are gone, or that this removal deletes.
    Going,
    Stranger,
}

impl<'a> RemovalView<'a> {
    pub(super) fn entry_with_uid(&self, uid: &str) -> Option<&'a Entry> {
        let index = || {
            let entries = self.inventory.values();
            // One object can have two keys, as an Event does. The one that stays speaks for it.
            let (staying, leaving): (Vec<_>, Vec<_>) = entries.partition(|it| it.phase.is_none());
            let entries = leaving.into_iter().chain(staying);
            entries.filter_map(|entry| Some((entry.uid.as_deref()?, entry))).collect()
        };
        self.memo.by_uid.get_or_init(index).get(uid).copied()
    }

    /// Whether this removal has yet to decide on the entry, or is deleting it.
    pub(super) fn is_leaving(&self, entry: &Entry) -> bool {
        entry.phase.is_some()
            && entry.phase >= self.phase()
            && !self.removal.is_kept_or_blocked(&entry.key)
    }

    /// Why the entry's object stays, by the rules that read no other object.
    pub(super) fn own_keep_reason(&self, entry: &Entry) -> Fact<Option<KeepReason>> {
        if !self.is_leaving(entry) {
            return Ok(Some(KeepReason::KeptByStack));
        }
        let Some(live) = self.metadata(&entry.key)? else { return Ok(None) };
        rules::check_object_only_rules(self, &DeleteSubject::new(live, DeleteRole::Recorded))
    }

    /// Whether the entry's object stays: by [`Self::own_keep_reason`], or because something that stays
    /// needs it.
    pub(super) fn stays(&self, entry: &Entry) -> Fact<bool> {
        Ok(self.own_keep_reason(entry)?.is_some() || self.needs().user_of(&entry.key).is_some())
    }

    pub(super) fn ancestry(&self, live: &Live) -> Fact<Ancestry<'a>> {
        self.ancestry_within(live, MAX_OWNER_DEPTH)
    }

    fn ancestry_within(&self, live: &Live, depth: usize) -> Fact<Ancestry<'a>> {
        if let Some(entry) = self.entry_with_uid(live.uid()) {
            return self.ancestry_of_entry(entry);
        }
        if let Some(key) = self.removal.let_go.get(&live.key) {
            return Ok(Ancestry::Staying(key));
        }
        if depth == 0 || self.removal.is_kept_or_blocked(&live.key) {
            return Ok(Ancestry::Stranger);
        }
        if self.leaving_descendants().contains(live.uid()) {
            return Ok(Ancestry::Going);
        }
        if live.meta.owner_references.is_empty() {
            return self.ancestry_by_label(live, depth);
        }
        let lines = collect_facts(live.meta.owner_references.iter().map(|reference| {
            match self.owner(live, reference)? {
                OwnerState::There(owner) => self.ancestry_within(owner, depth - 1),
                OwnerState::Gone => Ok(Ancestry::Going),
                OwnerState::Unresolvable => Ok(Ancestry::Stranger),
            }
        }))?;
        let rank = |line: &Ancestry| match line {
            Ancestry::Staying(_) => 0,
            Ancestry::Stranger => 1,
            Ancestry::Going => 2,
        };
        Ok(lines.into_iter().min_by_key(rank).unwrap_or(Ancestry::Stranger))
    }

    fn ancestry_of_entry(&self, entry: &'a Entry) -> Fact<Ancestry<'a>> {
        Ok(if self.stays(entry)? { Ancestry::Staying(&entry.key) } else { Ancestry::Going })
    }

    /// Traces ancestry by labels, since kro's children, and the pods of a Job that kro has deleted,
    /// have no owner references.
    fn ancestry_by_label(&self, live: &Live, depth: usize) -> Fact<Ancestry<'a>> {
        let Some(parent) = lineage::parents(live).pop() else { return Ok(Ancestry::Stranger) };
        if self.is_gone(parent) || self.leaving_descendants().contains(parent) {
            return Ok(Ancestry::Going);
        }
        let instance = kro::instance_of(live).map(|key| self.metadata(&key)).transpose()?;
        match instance.flatten().filter(|instance| instance.uid() == parent) {
            Some(instance) => self.ancestry_within(instance, depth - 1),
            None => Ok(Ancestry::Stranger),
        }
    }

    /// The recorded descendants of entries whose objects have been deleted.
    fn leaving_descendants(&self) -> &BTreeSet<&'a str> {
        self.memo.leaving_descendants.get_or_init(|| {
            let is_deleted = |entry: &&Entry| {
                entry.descendants().chain(&entry.orphans).next().is_some()
                    && self.is_leaving(entry)
                    && self.metadata(&entry.key).is_ok_and(|live| live.is_none())
            };
            let descendants = self
                .inventory
                .values()
                .filter(is_deleted)
                .flat_map(|it| it.descendants().chain(&it.orphans));
            descendants.map(|known| known.uid.as_str()).collect()
        })
    }

    /// The UIDs of the stack's objects that are still to be deleted, and of kro's children of them.
    pub(super) fn uids_to_delete(&self) -> Fact<&BTreeSet<String>> {
        let of_entry = |entry: &Entry| {
            if self.stays(entry)? {
                return Ok(Vec::new());
            }
            let Some(live) = self.metadata(&entry.key)? else { return Ok(Vec::new()) };
            let family = kro::guard::descendants(self, live)?.into_iter().chain([live]);
            Ok(family.map(|live| live.uid().to_owned()).collect())
        };
        let doomed = self.memo.doomed.get_or_init(|| {
            let uids = collect_facts(self.inventory.values().map(of_entry))?.into_iter().flatten();
            Ok(uids.chain(self.leaving_descendants().iter().map(ToString::to_string)).collect())
        });
        doomed.as_ref().map_err(Clone::clone)
    }

    /// Whether the object is terminating, or the garbage collector is about to delete it.
    pub(super) fn is_departing(&self, live: &Live) -> Fact<bool> {
        Ok(live.is_terminating() || self.has_lost_its_owners(live, MAX_OWNER_DEPTH)?)
    }

    fn has_lost_its_owners(&self, live: &Live, depth: usize) -> Fact<bool> {
        let references = &live.meta.owner_references;
        if depth == 0 || references.is_empty() || self.removal.is_kept_or_blocked(&live.key) {
            return Ok(false);
        }
        let is_lost = |reference| match self.owner(live, reference)? {
            OwnerState::Gone => Ok(true),
            OwnerState::There(owner) => self.has_lost_its_owners(owner, depth - 1),
            OwnerState::Unresolvable => Ok(false),
        };
        Ok(collect_facts(references.iter().map(is_lost))?.into_iter().all(|is_lost| is_lost))
    }
}
