//! Decides, while waiting for readiness, where each object stands and when the wait ends.
//!
//! # Flow
//!
//! The caller gives a [`Waiter`] what its watches deliver, and calls [`Waiter::look`] after every
//! change and a few times a second. Each look says what else to watch or read, and what to do next.
//!
//! # Guarantees
//!
//! - A stale copy proves nothing. What depends on it is neither ready nor failed.
//! - A watch can be dead without saying so. So a failure, a timeout, and any readiness that rests
//!   on pods or children are given only straight after a fresh list.
//! - After an outage, every grace period and every probation starts again.

mod answers;
mod copies;
mod look;
mod notes;
mod status;
mod waiter;

pub use answers::{LookupAnswer, LookupCache, WaitLookup};
pub use copies::{Watch, WatchEvent, WatchFault, WatchSelector};
pub use status::{FailureCause, ObjectStatus, Readiness};
pub use waiter::{LookResult, WaitAction, WaitOutcome, Waiter};

use crate::health::{ReadinessRules, has_readiness};
use crate::identity::ObjectKey;
use crate::stack::inventory::{Entry, EntryRole, Inventory};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// The objects that a wait is for.
pub struct WaitGoal {
    pub keys: Vec<ObjectKey>,
    pub kind: WaitGoalKind,
    /// Each object's resourceVersion as it was applied.
    pub applied_at: BTreeMap<ObjectKey, String>,
    /// The objects whose last write changed only metadata.
    pub same_spec: BTreeSet<ObjectKey>,
    /// Jobs that completed in an earlier deploy, and that their TTL may have removed.
    pub may_have_expired: BTreeSet<ObjectKey>,
    /// When the operation began, if the wait is part of one.
    pub operation_began: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WaitGoalKind {
    /// Anyone's objects. One that is missing may yet be created.
    Named,
    /// Objects with the stack's labels. One that stays missing is a failure.
    Members,
    /// Members that other objects need. They are waited for even if marked otherwise.
    Prerequisites,
    /// Like `Prerequisites`, but a Job or a Pod is done only when it has completed.
    Hook,
}

impl WaitGoal {
    pub fn new(keys: Vec<ObjectKey>, kind: WaitGoalKind) -> Self {
        Self {
            keys,
            kind,
            applied_at: BTreeMap::new(),
            same_spec: BTreeSet::new(),
            may_have_expired: BTreeSet::new(),
            operation_began: None,
        }
    }

    /// A goal of the declared objects of one wave, or of all.
    pub fn declared(inventory: &Inventory, wave: Option<i32>, rules: &ReadinessRules) -> Self {
        let is_due = |entry: &&Entry| {
            entry.listing == EntryRole::Declared
                && wave.is_none_or(|wave| entry.wave == wave && !entry.has_stayed)
                && has_readiness(&entry.key.kind, rules)
        };
        // A namespace that the stack may not mark is only used, and cannot be watched by its marks.
        let is_marked = |entry: &&Entry| entry.applied.is_some() || !entry.key.kind.is_definition();
        let mut goal = Self::new(Vec::new(), WaitGoalKind::Members);
        for entry in inventory.values().filter(is_due).filter(is_marked) {
            goal.keys.push(entry.key.clone());
            if entry.ttl.is_some() && entry.success.is_some() {
                goal.may_have_expired.insert(entry.key.clone());
            }
            if let Some(applied) = &entry.applied {
                goal.applied_at.insert(entry.key.clone(), applied.resource_version.clone());
                goal.same_spec.extend(applied.kept_generation.then(|| entry.key.clone()));
            }
        }
        goal
    }
}
