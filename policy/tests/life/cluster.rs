//! The stack's objects, and the patches that stop and start its database.

use crate::release::Part;
use serde_json::{Value, json};
use slipway_policy::identity::StackId;
use slipway_policy::removal::Phase;
use slipway_policy::removal::pause::{Pause, decide};
use slipway_policy::stack::inventory::{Entry, EntryOrigin};
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

pub type Uid = u32;

const REPLICAS: u64 = 3;

#[derive(Default)]
pub struct Cluster {
    pub objects: BTreeMap<Part, Uid>,
    /// The patch that starts the database again, as the inventory keeps it.
    pub restart: Option<Value>,
    replicas: u64,
    last_uid: Uid,
}

impl Cluster {
    pub fn has(&self, part: Part) -> bool {
        self.objects.contains_key(&part)
    }

    pub fn is_stopped(&self) -> bool {
        self.has(Part::Database) && self.replicas != REPLICAS
    }

    /// Creates the object if it is missing. The manifest leaves the replicas to others.
    pub fn write(&mut self, part: Part) {
        if !self.has(part) {
            self.recreate(part);
        }
    }

    pub fn recreate(&mut self, part: Part) {
        self.last_uid += 1;
        self.objects.insert(part, self.last_uid);
        if part == Part::Database {
            self.replicas = REPLICAS;
        }
    }

    /// Notes how to start the database again, and returns the patch that stops it.
    pub fn prepare_stop(&mut self) -> Option<Value> {
        let uid = self.objects.get(&Part::Database)?.to_string();
        let stack: StackId = "records/shop".parse().unwrap();
        let mut object = Part::Database.manifest();
        object.set(&["spec", "replicas"], self.replicas);
        object.set(&["metadata", "uid"], uid.clone());
        object.set(&["metadata", "labels", marks::STACK], "shop");
        object.set(&["metadata", "labels", marks::RECORD_NAMESPACE], "records");
        let applied = json!({"manager": stack.manager(), "operation": "Apply"});
        object.set(&["metadata", "managedFields"], json!([applied]));
        let created = Entry::new(object.key(), EntryOrigin::Created);
        let entry = Entry { uid: Some(uid), phase: Some(Phase::Objects), ..created };
        match decide(&stack, &entry, &object, &BTreeSet::new()) {
            Pause::Stop { stop, restart } => {
                self.restart.get_or_insert(restart);
                Some(stop)
            }
            Pause::Idle => None,
            Pause::Running(why) => panic!("the database cannot be stopped: {why}"),
        }
    }

    pub fn patch(&mut self, patch: &Value) {
        self.replicas = patch["spec"]["replicas"].as_u64().unwrap();
    }

    /// Starts the database again, and returns whether a hold had stopped it.
    pub fn restart_workloads(&mut self) -> bool {
        let Some(restart) = self.restart.take() else { return false };
        self.patch(&restart);
        true
    }
}
