//! Gives one decision its view of the facts, without what has been deleted, or would have been by
//! now.

use super::lookahead::DecisionCache;
use super::{
    Caller, Fact, KeepReason, ListQuery, ListingPlace, Phase, PlaceListing, Queries, Removal,
    RemovalFacts, RemovalPurpose, RemovalRequest, UnknownFact, Waiver,
};
use crate::identity::ObjectKey;
use crate::kubernetes::catalog::{Catalog, ResourceScope};
use crate::kubernetes::live::{Live, OwnerReference};
use crate::kubernetes::object::Object;
use crate::stack::inventory::Inventory;
use crate::stack::marks;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) struct RemovalView<'a> {
    pub removal: &'a Removal<'a>,
    pub request: &'a RemovalRequest<'a>,
    pub inventory: &'a Inventory,
    pub catalog: &'a Catalog,
    pub(super) facts: &'a RemovalFacts,
    pub(super) memo: DecisionCache<'a>,
    /// The waivers that the rules have used since this was last emptied.
    pub waivers: RefCell<Vec<Waiver>>,
    unread: RefCell<Queries>,
}

impl Removal<'_> {
    /// Runs `decision` on the facts. If it needed any that are unread, returns the queries instead.
    pub(crate) fn decide<T>(
        &self,
        facts: &RemovalFacts,
        decision: impl FnOnce(&RemovalView) -> T,
    ) -> Result<T, Box<Queries>> {
        let view = RemovalView {
            removal: self,
            request: &self.request,
            inventory: &self.inventory,
            catalog: &facts.catalog,
            facts,
            memo: DecisionCache::default(),
            waivers: RefCell::default(),
            unread: RefCell::default(),
        };
        let decided = decision(&view);
        let unread = view.unread.take();
        if unread == Queries::default() { Ok(decided) } else { Err(Box::new(unread)) }
    }
}

/// Collects facts. Unlike `collect`, it goes on after an unknown, so that one round asks for every
/// missing fact.
pub(crate) fn collect_facts<T>(facts: impl IntoIterator<Item = Fact<T>>) -> Fact<Vec<T>> {
    facts.into_iter().collect::<Vec<_>>().into_iter().collect()
}

/// Treats a forbidden read as empty. It is for reads that only add to what is known, and that a
/// namespace's admin may have no right to.
pub(super) fn unless_forbidden<T: Default>(read: Fact<T>) -> Fact<T> {
    match read {
        Err(UnknownFact::Forbidden(_)) => Ok(T::default()),
        read => read,
    }
}

impl<'a> RemovalView<'a> {
    /// The reason to keep an object by its marks alone: a keep mark, or another stack's claim.
    pub(super) fn keep_reason_from_marks(&self, live: &Live) -> Option<KeepReason> {
        let other = || marks::other_claimant(live, &self.request.stack).map(KeepReason::OtherStack);
        marks::keep_mark(live).map(KeepReason::KeepMark).or_else(other)
    }

    fn look_up<Q: Ord + Clone, A>(
        &self,
        answers: &'a BTreeMap<Q, A>,
        query: &Q,
        unread: fn(&mut Queries) -> &mut BTreeSet<Q>,
    ) -> Fact<&'a A> {
        answers.get(query).ok_or_else(|| {
            unread(&mut self.unread.borrow_mut()).insert(query.clone());
            UnknownFact::Unread
        })
    }

    pub fn is_gone(&self, uid: &str) -> bool {
        self.removal.gone.contains(uid)
    }

    fn is_there(&self, uid: &str, namespace: Option<&str>) -> bool {
        !self.is_gone(uid)
            && namespace.is_none_or(|name| !self.removal.gone_namespaces.contains(name))
    }

    pub(super) fn has(&self, live: &Live) -> bool {
        self.is_there(live.uid(), live.key.namespace())
    }

    pub fn metadata(&self, key: &ObjectKey) -> Fact<Option<&'a Live>> {
        let read = self.look_up(&self.facts.metadata, key, |unread| &mut unread.metadata)?;
        Ok(read.as_ref().map_err(UnknownFact::clone)?.as_ref().filter(|live| self.has(live)))
    }

    pub fn body(&self, key: &ObjectKey) -> Fact<Option<&'a Object>> {
        let read = self.look_up(&self.facts.bodies, key, |unread| &mut unread.bodies)?;
        let body = read.as_ref().map_err(UnknownFact::clone)?.as_ref();
        Ok(body.filter(|body| self.is_there(body.uid(), body.namespace())))
    }

    pub fn list(&self, selector: &ListQuery) -> Fact<Vec<&'a Live>> {
        let read = self.look_up(&self.facts.lists, selector, |unread| &mut unread.lists)?;
        Ok(read
            .as_ref()
            .map_err(UnknownFact::clone)?
            .iter()
            .filter(|live| self.has(live))
            .collect())
    }

    pub fn list_bodies(&self, selector: &ListQuery) -> Fact<Vec<&'a Object>> {
        let read =
            self.look_up(&self.facts.body_lists, selector, |unread| &mut unread.body_lists)?;
        let bodies = read.as_ref().map_err(UnknownFact::clone)?.iter();
        Ok(bodies.filter(|body| self.is_there(body.uid(), body.namespace())).collect())
    }

    /// Everything in a namespace. A kind that could not be listed makes it all unknown.
    pub fn contents(&self, namespace: &str) -> Fact<Vec<&'a Live>> {
        let place = ListingPlace::Namespace(namespace.to_owned());
        let listing = self.look_up(&self.facts.contents, &place, |unread| &mut unread.contents)?;
        match listing.gaps.first() {
            Some((_, why)) => Err(why.clone()),
            None => Ok(listing.objects.iter().filter(|live| self.has(live)).collect()),
        }
    }

    pub(super) fn neighbours(&self, place: &ListingPlace) -> Fact<&'a PlaceListing> {
        self.look_up(&self.facts.neighbours, place, |unread| &mut unread.neighbours)
    }

    pub(super) fn may_delete(&self, selector: &ListQuery) -> Fact<bool> {
        self.look_up(&self.facts.may_delete, selector, |unread| &mut unread.may_delete).copied()
    }

    pub(super) fn caller(&self) -> Option<&'a Caller> {
        self.unread.borrow_mut().caller |= self.facts.caller.is_none();
        self.facts.caller.as_ref()?.as_ref().ok()
    }

    /// Looks up the owner that an owner reference of `live` names.
    pub(super) fn owner(&self, live: &Live, reference: &OwnerReference) -> Fact<OwnerState<'a>> {
        if self.is_gone(&reference.uid) {
            return Ok(OwnerState::Gone);
        }
        let Some(resource) = self.catalog.get(&reference.group_kind()) else {
            return Ok(OwnerState::Unresolvable);
        };
        let namespace = match (resource.scope, live.key.namespace()) {
            (ResourceScope::Cluster, _) => None,
            (ResourceScope::Namespaced, None) => return Ok(OwnerState::Unresolvable),
            (ResourceScope::Namespaced, namespace) => namespace,
        };
        let found = self.metadata(&resource.kind.named(namespace, &reference.name))?;
        Ok(found
            .filter(|owner| owner.uid() == reference.uid)
            .map_or(OwnerState::Gone, OwnerState::There))
    }

    pub fn phase(&self) -> Option<Phase> {
        self.removal.phase
    }

    /// Whether all that is left goes in one step, with the record.
    pub(super) fn is_last_step(&self) -> bool {
        self.request.purpose == RemovalPurpose::Teardown && self.phase() == Some(Phase::Access)
    }
}

pub(super) enum OwnerState<'a> {
    There(&'a Live),
    Gone,
    /// The owner cannot be looked up. The garbage collector leaves such a dependent alone, and so
    /// do we.
    Unresolvable,
}
