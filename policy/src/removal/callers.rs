//! Finds other people's webhook configurations, APIServices and CRDs that call the stack's
//! Services. A policy engine or an operator often registers them at run time.

use super::order::is_workload;
use super::rules::{self, DeleteRole, DeleteSubject, namespace::takes_occupants};
use super::view::unless_forbidden;
use super::{
    Approved, Fact, KeepReason, ListQuery, Queries, Removal, RemovalFacts, RemovalView,
    called_services, collect_facts,
};
use crate::bundle::{API_SERVICE, selects};
use crate::identity::{CRD, KnownKind, NAMESPACE, ObjectKey, SERVICE};
use crate::kro;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::inventory::{Entry, Inventory, ServiceCaller};
use std::collections::BTreeSet;

const REGISTRATIONS: [KnownKind; 3] = [
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
    API_SERVICE,
];

impl Removal<'_> {
    pub(super) fn callers(&self) -> impl Iterator<Item = &ServiceCaller> {
        self.inventory.values().flat_map(|entry| &entry.callers)
    }

    pub(super) fn as_leftover(&self, key: &ObjectKey) -> Option<&ServiceCaller> {
        let can_be = REGISTRATIONS.into_iter().any(|kind| key.is(kind));
        can_be.then(|| self.callers().find(|it| it.is_leftover && it.object.key == *key)).flatten()
    }

    /// Returns the inventory with its entries' callers brought up to date. Its phases must be set.
    pub fn find_callers(&self, facts: &RemovalFacts) -> Result<Fact<Inventory>, Box<Queries>> {
        self.decide(facts, |view| view.with_callers(self.inventory.clone()))
    }
}

impl<'a> RemovalView<'a> {
    pub(super) fn with_callers(&self, mut inventory: Inventory) -> Fact<Inventory> {
        let may_hold_backend = |entry: &Entry| {
            let takes_strangers = || {
                self.metadata(&entry.key).ok().flatten().is_some_and(|it| takes_occupants(self, it))
            };
            entry.phase.is_some()
                && (entry.key.is(SERVICE)
                    || (is_workload(&entry.key.kind) && !entry.listing.is_incidental())
                    || (entry.key.is(NAMESPACE) && takes_strangers()))
        };
        let exposed: Vec<ObjectKey> =
            inventory.values().filter(|it| may_hold_backend(it)).map(|it| it.key.clone()).collect();
        // A caller that is gone for now stays noted, since a pod may be about to register it again.
        for entry in inventory.values_mut().filter(|entry| entry.phase.is_none()) {
            entry.callers.clear();
        }
        if exposed.is_empty() {
            return Ok(inventory);
        }
        let lists = REGISTRATIONS
            .map(|kind| unless_forbidden(self.list_bodies(&ListQuery::of(kind, None))));
        let converting = self.converting_crds();
        for caller in collect_facts(lists.into_iter().chain([converting]))?.concat() {
            let services = called_services(caller);
            let mut backends = BTreeSet::new();
            // Its Service may be gone by now, and then only the record knows the workloads.
            for entry in inventory.values_mut() {
                let earlier = entry.callers.extract_if(.., |it| it.object.key == caller.key());
                backends
                    .extend(earlier.map(|_| entry.key.clone()).filter(|key| !key.is(NAMESPACE)));
            }
            let homes: BTreeSet<&str> = services.iter().filter_map(ObjectKey::namespace).collect();
            let is_near = |key: &ObjectKey| homes.contains(key.namespace().unwrap_or(&key.name));
            if !exposed.iter().any(is_near) || inventory.contains_key(&caller.key()) {
                continue;
            }
            backends.extend(self.backends(&services)?);
            let is_leftover = !caller.is(CRD)
                && self.keep_reason_from_marks(&Live::of(caller)).is_none()
                && self.loses_all_backends(caller, &backends, &inventory)?;
            let approved = self
                .removal
                .as_leftover(&caller.key())
                .filter(|it| self.is_approved_leftover(&it.object.key));
            let object =
                approved.map_or_else(|| (&Live::of(caller)).into(), |it| it.object.clone());
            let noted = ServiceCaller { object, is_leftover };
            let is_called =
                |key: &&ObjectKey| backends.contains(*key) || (key.is(NAMESPACE) && is_near(key));
            for key in exposed.iter().filter(is_called) {
                inventory.entry(key.clone()).and_modify(|entry| entry.callers.push(noted.clone()));
            }
        }
        Ok(inventory)
    }

    /// Reads the CRDs that may have a conversion webhook. CRDs are large, so their managed fields
    /// are used to choose which.
    fn converting_crds(&self) -> Fact<Vec<&'a Object>> {
        if !self.inventory.keys().any(|key| key.is(SERVICE)) {
            return Ok(Vec::new());
        }
        let may_convert = |crd: &&Live| {
            let managers = &crd.meta.managed_fields;
            let mut webhooks = managers
                .iter()
                .map(|it| !it.fields().at("/f:spec/f:conversion/f:webhook").is_null());
            !self.inventory.contains_key(&crd.key)
                && (managers.is_empty() || webhooks.any(|has| has))
        };
        let crds = ListQuery::of(CRD, None);
        let listed = unless_forbidden(self.list(&crds))?;
        unless_forbidden(match listed.into_iter().filter(may_convert).collect::<Vec<_>>()[..] {
            [] => Ok(Vec::new()),
            [only] => self.body(&only.key).map(Vec::from_iter),
            _ => self.list_bodies(&crds),
        })
    }

    /// The keys of these Services, and of the stack's workloads behind them.
    fn backends(&self, services: &BTreeSet<ObjectKey>) -> Fact<BTreeSet<ObjectKey>> {
        let read = |key| unless_forbidden(self.body(key));
        let is_near = |key: &&ObjectKey| services.iter().any(|it| it.namespace == key.namespace);
        let nearby = self.inventory.keys().filter(|key| is_workload(&key.kind)).filter(is_near);
        let bodies = collect_facts(services.iter().map(read));
        let workloads = collect_facts(nearby.map(read));
        let bodies: Vec<&Object> = bodies?.into_iter().flatten().collect();
        let is_selected =
            |workload: &&Object| bodies.iter().any(|service| selects(service, workload));
        let selected = workloads?.into_iter().flatten().filter(is_selected).map(Object::key);
        Ok(selected.chain(services.iter().cloned()).collect())
    }

    /// Whether all of a caller's backends are the stack's, and due to go.
    fn loses_all_backends(
        &self,
        caller: &Object,
        backends: &BTreeSet<ObjectKey>,
        inventory: &Inventory,
    ) -> Fact<bool> {
        let goes = |key: &ObjectKey| match inventory.get(key).and_then(|entry| entry.phase) {
            None => Ok(self.metadata(key).is_ok_and(|live| live.is_none())
                && self.removal.as_leftover(&caller.key()).is_some()),
            Some(_) => self.metadata(key)?.map_or(Ok(true), |live| {
                let keep_reason = rules::check_object_only_rules(
                    self,
                    &DeleteSubject::new(live, DeleteRole::Recorded),
                )?;
                Ok(matches!(keep_reason, None | Some(KeepReason::NotApproved)))
            }),
        };
        let has_url =
            caller.items("/webhooks").iter().any(|it| it.text("/clientConfig/url").is_some());
        Ok(!has_url && !collect_facts(backends.iter().map(goes))?.contains(&false))
    }

    /// Finds the caller in a list of its kind. Lists are read again after each wait, so this sees a
    /// caller that a pod has registered anew.
    pub(super) fn caller_now(&self, key: &ObjectKey) -> Fact<Option<&'a Live>> {
        let listed = self.list(&ListQuery::of(key.kind.clone(), None))?;
        Ok(listed.into_iter().find(|live| live.key == *key))
    }

    /// Whether this removal deletes the caller ahead of its backends, if the rules allow that.
    pub(super) fn takes_caller(&self, caller: &Live) -> Fact<bool> {
        if self.removal.as_leftover(&caller.key).is_none()
            || self.removal.is_kept_or_blocked(&caller.key)
        {
            return Ok(false);
        }
        // The garbage collector would delete it in the end, but after its backends.
        let owners =
            caller.meta.owner_references.iter().map(|owner| self.will_delete_entry(&owner.uid));
        let owners = collect_facts(owners)?;
        Ok(self.request.delete_leftovers || (!owners.is_empty() && !owners.contains(&false)))
    }

    fn will_delete_entry(&self, uid: &str) -> Fact<bool> {
        self.entry_with_uid(uid)
            .map_or(Ok(false), |entry| Ok(self.own_keep_reason(entry)?.is_none()))
    }

    /// Whether the approval covers this leftover caller, however often it is registered again.
    pub(super) fn is_approved_leftover(&self, key: &ObjectKey) -> bool {
        match (&self.request.approved, self.removal.as_leftover(key)) {
            (Approved::Only(uids), Some(caller)) => uids.contains(&caller.object.uid),
            (_, caller) => caller.is_some(),
        }
    }

    /// Whether the caller will still be there when its backends' turn comes.
    pub(super) fn caller_stays(&self, key: &ObjectKey) -> Fact<bool> {
        let Some(caller) = self.caller_now(key)? else { return Ok(false) };
        if self.keep_reason_from_marks(caller).is_some() || self.removal.is_kept_or_blocked(key) {
            return Ok(true);
        }
        let goes_with_instance =
            caller.label(kro::INSTANCE_ID).map_or(Ok(false), |uid| self.will_delete_entry(uid))?;
        let is_taken = self.takes_caller(caller)? && self.is_approved_leftover(key);
        Ok(!is_taken && !goes_with_instance && !self.is_departing(caller)?)
    }
}
