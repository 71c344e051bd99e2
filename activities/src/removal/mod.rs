//! Prune and teardown. One engine does both, and previews both, so a preview cannot differ.

mod access;
mod approval;
mod blockers;
mod contents;
mod definitions;
mod guard;
mod instances;
mod layout;
mod namespaces;
mod one_namespace;
mod operators;
mod phase;
mod prune;
mod release;
mod settle;
mod sweep;
mod teardown;
mod waiting;

pub(crate) use guard::Guard;
pub(crate) use one_namespace::teardown_namespace;
pub(crate) use prune::{preview_prune, prune};
pub(crate) use teardown::{delete_phase, prepare_teardown};
pub use teardown::{preview_teardown, record_for_teardown};
pub(crate) use waiting::until_gone;

use crate::session::Session;
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_contract::input::Escapes;
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::Inventory;
use slipway_policy::kro::Waivers;
use slipway_policy::live::Live;
use slipway_policy::record::Verb;
use slipway_policy::removal::{Hold, Phase};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

struct Removal<'a> {
    task: &'a Task,
    /// None in a preview.
    session: Option<&'a Session>,
    verb: Verb,
    keep_crds: bool,
    escapes: &'a Escapes,
    waivers: Mutex<Waivers>,
    /// The UIDs that passed a gate, if there was one.
    approved: Option<BTreeSet<String>>,
    catalog: Arc<Catalog>,
    inventory: Inventory,
    /// The inventory as the record has it.
    saved: Inventory,
    /// The UIDs of what has been deleted, or would have been by now.
    going: BTreeSet<String>,
    phase: Option<Phase>,
    /// The resourceVersion, by UID, at which a Deployment was seen to have no pods.
    podless: BTreeMap<String, String>,
    /// Why objects of the current phase stay, for reasons beyond their own marks.
    holds: BTreeMap<ObjectKey, Hold>,
    /// What stands in the way of the current phase, a line each.
    obstacles: Vec<String>,
}

impl<'a> Removal<'a> {
    async fn new(
        task: &'a Task,
        session: Option<&'a Session>,
        verb: Verb,
        escapes: &'a Escapes,
        inventory: Inventory,
    ) -> Result<Self, Failure> {
        let task = session.map_or(task, |session| &session.task);
        Ok(Self {
            task,
            session,
            verb,
            keep_crds: false,
            escapes,
            waivers: Mutex::new(Waivers::new(&escapes.let_kro_delete)),
            approved: None,
            catalog: task
                .cluster
                .catalog_for(inventory.keys().map(|key| &key.kind).collect())
                .await?,
            saved: inventory.clone(),
            inventory,
            going: BTreeSet::new(),
            phase: None,
            podless: BTreeMap::new(),
            holds: BTreeMap::new(),
            obstacles: Vec::new(),
        })
    }

    fn is_preview(&self) -> bool {
        self.session.is_none()
    }

    fn is_approved(&self, live: &Live) -> bool {
        live.is_terminating()
            || self.approved.as_ref().is_none_or(|approved| approved.contains(live.uid()))
    }

    fn guard(&self) -> Guard<'_> {
        let unmoved = self.inventory.values().filter(|entry| entry.phase.is_none());
        Guard {
            task: self.task,
            catalog: &self.catalog,
            inventory: &self.inventory,
            waivers: &self.waivers,
            staying: unmoved.map(|entry| &entry.key).chain(self.holds.keys()).cloned().collect(),
            gone: &self.going,
            entered: BTreeSet::new(),
        }
    }

    async fn save(&mut self) -> Result<(), Failure> {
        if let Some(session) = self.session.filter(|_| self.inventory != self.saved) {
            session.save(&self.inventory, |_| {}).await?;
            self.saved = self.inventory.clone();
        }
        Ok(())
    }
}
