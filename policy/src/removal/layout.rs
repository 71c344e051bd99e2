//! Assigns a phase to each inventory entry that is to be removed.

use super::controllers::is_class;
use super::rules::namespace::takes_occupants;
use super::view::unless_forbidden;
use super::{
    Fact, Phase, Queries, Removal, RemovalFacts, RemovalLayout, RemovalPurpose, RemovalView,
    is_structural, rbac,
};
use crate::bundle::defined_kind;
use crate::identity::{CRD, NAMESPACE, ObjectKey, RGD};
use crate::kubernetes::object::Object;
use crate::stack::inventory::{Entry, EntryOrigin, Inventory};
use crate::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

impl Removal<'_> {
    /// The inventory with its phases, and the first phase. A prune removes what the latest bundle
    /// does not declare, and a teardown declares nothing.
    pub fn lay_out(
        &self,
        facts: &RemovalFacts,
    ) -> Result<Fact<(Inventory, Option<Phase>)>, Box<Queries>> {
        self.decide(facts, |view| view.lay_out())
    }
}

impl RemovalView<'_> {
    fn lay_out(&self) -> Fact<(Inventory, Option<Phase>)> {
        let is_leaving = |entry: &&Entry| {
            !self.request.declared.contains_key(&entry.key)
                && (!entry.listing.is_incidental() || self.request.purpose != RemovalPurpose::Prune)
        };
        let leaving: BTreeSet<ObjectKey> =
            self.inventory.values().filter(is_leaving).map(|it| it.key.clone()).collect();
        let is_rbac = |key: &ObjectKey| key.kind.group == rbac::GROUP;
        // Without definitions, classes or rights, a stack has no operator, and kinds alone give the
        // order.
        let is_telling =
            |key: &ObjectKey| key.is(CRD) || key.is(RGD) || is_rbac(key) || is_class(&key.kind);
        let is_plain = !self.inventory.keys().any(is_telling);
        let wanted = leaving.iter().filter(|key| !is_plain || key.is(NAMESPACE));
        // What cannot be read now blocks its own phase.
        let read = wanted.filter_map(|key| self.metadata(key).ok().flatten());
        let live: BTreeMap<_, _> = read.map(|live| (live.key.clone(), live.clone())).collect();
        let caller = leaving.iter().any(is_rbac).then(|| self.caller()).flatten();
        let mut inventory = self.inventory.clone();
        for entry in inventory.values_mut() {
            // An entry that was found by its marks does not know which kind it defines.
            if (entry.key.is(CRD) || entry.key.is(RGD)) && entry.defines.is_none() {
                entry.defines = self.body(&entry.key).ok().flatten().and_then(defined_kind);
            }
            // Its creator may have left it to this stack since the entry was made.
            let custodian = live.get(&entry.key).and_then(marks::owning_stack);
            if entry.key.is(NAMESPACE) && custodian.as_ref() == Some(&self.request.stack) {
                entry.origin = EntryOrigin::Created;
            }
        }
        let structure = if is_plain { Vec::new() } else { self.structure()? };
        let catalog = self.catalog;
        let structure = &structure;
        let mut phases = RemovalLayout {
            inventory: &inventory,
            leaving: &leaving,
            live: &live,
            structure,
            catalog,
            caller,
        }
        .phases();
        for key in self.request.hook_needs.iter().filter(|key| key.kind.is_built_in()) {
            phases.entry(key.clone()).and_modify(|phase| *phase = Phase::DeleteHooks.max(*phase));
        }
        for (key, entry) in &mut inventory {
            entry.phase = phases.get(key).copied();
        }
        let has_doomed_occupants =
            live.values().any(|live| live.key.is(NAMESPACE) && takes_occupants(self, live));
        let first = phases.into_values().min();
        let first = if has_doomed_occupants { Some(Phase::CustomResources) } else { first };
        Ok((self.with_callers(inventory)?, first))
    }

    /// Reads the stack's workloads, webhooks and RBAC in full. Forbidden ones are skipped: what may
    /// not be read may not be deleted either.
    fn structure(&self) -> Fact<Vec<Object>> {
        let keys = self
            .inventory
            .keys()
            .chain(&self.removal.let_go)
            .filter(|key| is_structural(&key.kind));
        let bodies = keys.map(|key| unless_forbidden(self.body(key)));
        Ok(super::collect_facts(bodies)?.into_iter().flatten().cloned().collect())
    }

    /// Asks the layout about the operators and controllers that are still to go.
    pub(super) fn ask_layout<T>(&self, question: impl FnOnce(&RemovalLayout) -> T) -> Fact<T> {
        let leaving = self.inventory.values().filter(|entry| entry.phase.is_some());
        Ok(question(&RemovalLayout {
            inventory: self.inventory,
            leaving: &leaving
                .map(|entry| &entry.key)
                .chain(&self.removal.let_go)
                .cloned()
                .collect(),
            live: &BTreeMap::new(),
            structure: &self.structure()?,
            catalog: self.catalog,
            caller: None,
        }))
    }
}
