//! Runs a removal against the model, as the activities run one against a cluster.

use crate::model::Cluster;
use slipway_policy::removal::{
    KeepReason, Phase, Removal, RemovalEvent, RemovalFacts, RemovalPurpose, RemovalRequest,
    RemovalStep, StepOutcome, Unlisted,
};
use slipway_policy::stack::inventory::Inventory;
use std::collections::{BTreeMap, BTreeSet};

/// The most steps that one phase may take before it counts as an endless loop.
const MOST_STEPS: usize = 1000;

/// The outcome of a removal, with each object named by its id.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub deleted: BTreeSet<String>,
    pub retained: BTreeMap<String, KeepReason>,
    pub blocked: BTreeMap<String, Option<KeepReason>>,
    pub left_behind: BTreeSet<String>,
    /// The owners whose dependents the garbage collector took unchecked.
    pub unchecked: BTreeSet<String>,
}

impl Report {
    fn add(&mut self, event: RemovalEvent) {
        let id = |key: &slipway_policy::identity::ObjectKey| {
            let parts = [Some(key.kind.kind.as_str()), key.namespace(), Some(&key.name)];
            parts.into_iter().flatten().collect::<Vec<_>>().join("/")
        };
        match event {
            RemovalEvent::Deleted { object, .. } | RemovalEvent::GaveUpAccess(object) => {
                self.left_behind.remove(&object.uid);
                // What is registered again has its id and a `+` for a UID.
                self.deleted.insert(object.uid.trim_end_matches('+').to_owned());
            }
            RemovalEvent::Retained(held) => {
                drop(self.retained.insert(id(&held.key), held.keep_reason))
            }
            RemovalEvent::Blocked(held) => {
                drop(self.blocked.insert(id(&held.key), Some(held.keep_reason)))
            }
            RemovalEvent::Stuck(all) | RemovalEvent::Lingering(all) => {
                self.blocked.extend(all.iter().map(|it| (id(&it.key), None)))
            }
            RemovalEvent::LeftBehind(left) => self.left_behind.extend([id(&left.key)]),
            RemovalEvent::Unlisted(owner, Unlisted::Collected(_)) => {
                self.unchecked.insert(id(&owner));
            }
            RemovalEvent::Unlisted(..)
            | RemovalEvent::TookLeftover
            | RemovalEvent::SparedLeftover => {}
            RemovalEvent::Forgot(_) | RemovalEvent::TookOccupants(_) | RemovalEvent::Waived(_) => {}
        }
    }
}

fn lay_out(cluster: &Cluster, removal: &mut Removal, facts: &mut RemovalFacts) -> Option<Phase> {
    if removal.request.purpose == RemovalPurpose::Replace {
        return Some(Phase::Objects);
    }
    let (inventory, first) = cluster.decide(facts, |facts| removal.lay_out(facts)).ok()?;
    removal.inventory = inventory;
    first
}

pub fn preview(cluster: &Cluster, request: &RemovalRequest, inventory: &Inventory) -> Report {
    let (mut removal, mut facts) =
        (Removal::new(request.clone(), inventory.clone()), RemovalFacts::default());
    let (mut report, mut next) = (Report::default(), lay_out(cluster, &mut removal, &mut facts));
    while let Some(phase) = next {
        removal.begin(phase);
        for count in 0.. {
            assert!(count < MOST_STEPS, "the preview does not end");
            let steps = cluster.decide(&mut facts, |facts| removal.plan(facts));
            if steps.is_empty() && !removal.resume() {
                break;
            }
            for step in steps {
                let outcome = step.simulated();
                for event in removal.advance(step, outcome) {
                    report.add(event);
                }
            }
        }
        next = removal.next_phase();
    }
    report
}

/// Runs a removal, and saves its progress in `record`. `before_step` may change the cluster, and
/// returns false to kill the worker there.
pub fn run(
    cluster: &mut Cluster,
    request: &RemovalRequest,
    record: &mut Inventory,
    mut before_step: impl FnMut(&mut Cluster) -> bool,
) -> Report {
    let (mut removal, mut facts) =
        (Removal::new(request.clone(), record.clone()), RemovalFacts::default());
    let (mut report, mut next) = (Report::default(), lay_out(cluster, &mut removal, &mut facts));
    while let Some(phase) = next {
        // Each phase of a teardown is an activity of its own, which knows only the record.
        if request.purpose == RemovalPurpose::Teardown {
            record.clone_from(&removal.inventory);
            removal = Removal::new(request.clone(), record.clone());
            facts = RemovalFacts::default();
        }
        removal.begin(phase);
        for count in 0.. {
            assert!(count < MOST_STEPS, "the removal does not end");
            let steps = cluster.decide(&mut facts, |facts| removal.plan(facts));
            let must_save = steps.iter().any(|step| matches!(step, RemovalStep::Record(_)));
            if steps.is_empty() {
                break;
            }
            for step in steps {
                if !before_step(cluster) {
                    return report;
                }
                let outcome = cluster.perform(&step);
                if let (StepOutcome::Changed, Some(key)) = (&outcome, step.key()) {
                    facts.metadata.remove(key);
                }
                if matches!(outcome, StepOutcome::Changed | StepOutcome::Waited { .. }) {
                    facts.expire();
                }
                for event in removal.advance(step, outcome) {
                    report.add(event);
                }
            }
            if must_save {
                *record = removal.checkpoint();
            }
        }
        facts.expire();
        record.clone_from(&removal.inventory);
        next = removal.next_phase().filter(|_| !removal.is_blocked());
    }
    report
}
