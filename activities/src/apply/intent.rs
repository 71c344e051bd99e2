//! What the record must say before the first write.

use super::change::Ruling;
use super::preflight::Pass;
use crate::session::{Claim, Session};
use crate::task::Task;
use slipway_contract::input::ApplyInput;
use slipway_contract::item::Action;
use slipway_contract::source::Source;
use slipway_policy::bundle::defined_kind;
use slipway_policy::identity::Digest;
use slipway_policy::inventory::{Entry, Inventory, Listing};
use slipway_policy::live::Live;
use slipway_policy::record::{Expiry, Head, Outcome, Revision};
use slipway_policy::removal::may_delete;

/// Gives every judged object its entry, and marks as dropped what the bundle no longer declares.
pub fn record(task: &Task, pass: &Pass<'_>, inventory: &mut Inventory) {
    for change in &pass.changes {
        let earlier = inventory.get(change.key);
        let entry = match earlier {
            Some(earlier) if change.doubt.is_some() => earlier.clone(),
            _ => Entry::intended(
                earlier,
                change.key,
                change.live.as_ref().filter(|_| change.action() != Action::Replace),
                &task.stack,
            ),
        };
        let applied = match &change.ruling {
            Ruling::Unchanged(fingerprint) => fingerprint.clone(),
            _ => entry.applied.clone(),
        };
        let (wave, defines) = (change.place.wave, defined_kind(change.manifest));
        inventory.insert(
            change.key.clone(),
            Entry { listing: Listing::Declared, wave, defines, applied, phase: None, ..entry },
        );
    }
    for key in &pass.undeclared {
        inventory
            .entry(key.clone())
            .and_modify(|entry| (entry.listing, entry.phase) = (Listing::Dropped, None));
    }
    // An RGD's CRD, and an instance's children, are still to be seen to when it is gone.
    for key in &pass.vanished {
        if inventory
            .get(key)
            .is_some_and(|entry| entry.children.is_empty() && entry.generated_kind().is_none())
        {
            inventory.remove(key);
        }
    }
}

/// Says what a prune would have deleted.
pub fn report_dropped(task: &Task, dropped: &[Live], inventory: &Inventory) {
    let may_go = |live: &&Live| {
        inventory.get(&live.key).is_some_and(|entry| may_delete(&task.stack, entry, live).is_ok())
    };
    for live in dropped.iter().filter(may_go) {
        task.journal.add(
            Action::WouldPrune
                .on_live(live)
                .because("it is no longer declared; --prune would delete it"),
        );
    }
}

/// The changes to the head with which a revision begins.
pub struct Opening {
    revision: Revision,
    expiry: Option<Expiry>,
    sets_expiry: bool,
}

impl Opening {
    pub fn new(session: &Session, claim: &Claim, input: &ApplyInput, bundle: &Digest) -> Self {
        let rollback_to = match input.manifests.source {
            Source::Revision(number) => Some(number),
            _ => None,
        };
        let revision = Revision {
            number: 1,
            bundle: bundle.clone(),
            by: session.operation.by.clone(),
            at: session.operation.started,
            outcome: Outcome::Running,
            operation: session.operation.id.clone(),
            rollback_to,
        };
        // A rollback leaves the timer alone. Any other deploy resets or clears it.
        Self {
            revision,
            sets_expiry: rollback_to.is_none() || claim.step.expiry.is_some(),
            expiry: claim.step.expiry.clone(),
        }
    }

    pub fn apply_to(&self, head: &mut Head) {
        head.add_revision(self.revision.clone());
        if self.sets_expiry {
            head.expiry.clone_from(&self.expiry);
        }
    }
}
