//! Jobs that have run: one that its TTL has removed is done, and one that failed can run again.

use super::change::{Change, Decision};
use crate::diagnosis::ended_at;
use crate::identity::{JOB, ObjectKey};
use crate::kubernetes::object::{JsonFields, Object};
use crate::record::Revision;
use crate::stack::inventory::{Entry, EntryRole, Inventory, JobSuccess};
use crate::text::period::Period;
use jiff::Timestamp;
use std::collections::BTreeSet;

pub fn ttl(change: &Change<'_>) -> Option<Period> {
    let job = change.key.is(JOB).then(|| change.manifest.parse())?;
    let seconds = job.number("/spec/ttlSecondsAfterFinished")?;
    (!job.is_true("/spec/suspend")).then(|| Period::seconds(seconds.unsigned_abs()))
}

/// Notes the Jobs that a wait has seen complete. Returns whether the inventory changed.
pub fn note_completed(
    inventory: &mut Inventory,
    completed: &BTreeSet<ObjectKey>,
    began: Timestamp,
) -> bool {
    let mut has_changed = false;
    for entry in inventory.values_mut().filter(|it| it.ttl.is_some() && completed.contains(&it.key))
    {
        if !matches!(entry.success, Some(JobSuccess::Seen(_))) {
            entry.success = Some(JobSuccess::Seen(began));
            has_changed = true;
        }
    }
    has_changed
}

/// Assumes that the other Jobs of a good revision succeeded, so that they count as run once gone.
pub fn note_successes(inventory: &mut Inventory, latest: Option<&Revision>) {
    let success = latest.filter(|it| it.is_good()).map(|it| JobSuccess::Assumed(it.at));
    for entry in inventory.values_mut().filter(|entry| entry.key.is(JOB)) {
        if entry.applied.is_some() && entry.listing == EntryRole::Declared {
            entry.success = entry.success.or(success);
        }
    }
}

/// Whether the TTL explains why a Job is missing. One that went sooner than its TTL allows was
/// deleted by someone.
pub fn has_expired(entry: &Entry, ttl: Option<Period>, now: Timestamp) -> bool {
    let (Some(JobSuccess::Seen(began) | JobSuccess::Assumed(began)), Some(ttl)) =
        (entry.success, ttl)
    else {
        return false;
    };
    ttl.after(began) <= now
}

/// Leaves alone each Job that has run as it is declared now, and has been removed by its TTL.
pub fn skip_expired(changes: &mut [Change<'_>], inventory: &Inventory, now: Timestamp) {
    for change in changes.iter_mut().filter(|it| it.live.is_none() && it.doubt.is_none()) {
        if let Some(entry) = inventory.get(change.key)
            && entry
                .applied
                .as_ref()
                .is_some_and(|applied| applied.matches_manifest(&change.digest))
            && has_expired(entry, ttl(change), now)
        {
            change.decision = Decision::Unchanged(entry.applied.clone());
        }
    }
}

/// Returns the earlier success that a Job's new entry keeps. An assumed one is dropped while the
/// Job exists, since its status can be read.
pub fn success_to_keep(change: &Change<'_>, earlier: Option<&Entry>) -> Option<JobSuccess> {
    let success = earlier?.success.filter(|_| ttl(change).is_some())?;
    let is_same_run = match (&change.live, success) {
        (None, _) => change.is_unchanged(),
        (Some(live), JobSuccess::Seen(_)) => {
            earlier?.is_same_object(live) && change.action() != crate::report::item::Action::Replace
        }
        (Some(_), JobSuccess::Assumed(_)) => false,
    };
    is_same_run.then_some(success)
}

pub fn had_failed_by(job: &Object, time: Timestamp) -> bool {
    let holds = |name| job.condition(name).is_some_and(|it| it["status"] == "True");
    job.is(JOB) && (holds("Failed") || holds("FailureTarget")) && ended_at(job) <= Some(time)
}
