//! Picks the status changes that are worth printing as progress.

use super::status::{ObjectStatus, Readiness};
use crate::identity::ObjectKey;
use std::collections::{BTreeMap, BTreeSet};

const MAX_REPORTED_OBJECTS: usize = 50;

/// The progress told so far. An object is reported once for each status word, and when it is done.
#[derive(Default)]
pub(super) struct ProgressNotes {
    told: BTreeMap<ObjectKey, BTreeSet<String>>,
    settling: BTreeSet<ObjectKey>,
}

impl ProgressNotes {
    pub fn about(&mut self, statuses: &[ObjectStatus]) -> Vec<String> {
        let mut notes = Vec::new();
        self.settling.clear();
        for status in statuses.iter().filter(|status| status.readiness != Readiness::Unread) {
            let is_plain = status.readiness == Readiness::Done && !status.is_held;
            if !self.told.contains_key(&status.key)
                && (is_plain || self.told.len() >= MAX_REPORTED_OBJECTS)
            {
                continue;
            }
            if status.readiness == Readiness::Settling {
                self.settling.insert(status.key.clone());
            }
            let is_new =
                self.told.entry(status.key.clone()).or_default().insert(status.word.clone());
            // The diagnosis tells of trouble itself, once for each cause.
            if is_new && status.trouble.is_none() {
                notes.push(status.to_string());
            }
        }
        notes
    }

    /// Whether the notes would call an object ready only because time has passed.
    pub fn would_tell_of_settling(&self, statuses: &[ObjectStatus]) -> bool {
        statuses.iter().any(|status| {
            status.readiness == Readiness::Done && self.settling.contains(&status.key)
        })
    }
}
