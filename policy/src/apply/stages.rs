//! Decides when, within a wave, an object may be checked again or written. Throughout, `changes`
//! are those of the wave that are not written yet.

use super::admission;
use super::cause::RefusalCause;
use super::change::{Change, Decision};
use crate::bundle::{ApplyStage, Bundle, Definers};
use crate::identity::{KnownKind, NAMESPACE, ObjectKey, RGD};
use crate::kro::graph;
use crate::kubernetes::catalog::Catalog;
use crate::report::failure::Code;
use crate::report::item::Action;
use crate::stack::inventory::Inventory;
use crate::text::period::Period;
use std::collections::BTreeSet;
use std::time::Duration;

/// How long the API server's caches may take to learn of a new role, class or schema.
const CACHE_LAG: Duration = Duration::from_secs(3);
/// How long a new quota may take to work. Admission reads its status, which a controller must
/// write.
const QUOTA_LAG: Duration = Duration::from_secs(45);
/// How long to wait for a webhook's backend before the webhook is written.
pub const WEBHOOK_BACKEND_TIMEOUT: Period = Period::seconds(30);
const RESOURCE_QUOTA: KnownKind = ("", "ResourceQuota");

/// A bundle's definitions, part of the way through a wave.
pub struct Definitions<'d, 'a> {
    pub bundle: &'a Bundle,
    pub definers: &'d Definers<'a>,
    /// The definitions that are known to be usable.
    pub usable: &'d BTreeSet<&'a ObjectKey>,
}

impl<'a> Definitions<'_, 'a> {
    /// Returns the definitions that a stage needs, and that are written but not known to be usable.
    pub fn to_await(&self, changes: &[Change<'a>], stage: ApplyStage) -> BTreeSet<&'a ObjectKey> {
        let mut needed = BTreeSet::new();
        for change in changes.iter().filter(|change| change.place.stage == stage) {
            needed.extend(self.of(change));
            if change.key.is(RGD) {
                let used = graph::used_kinds(&change.manifest);
                needed.extend(used.iter().filter_map(|kind| self.definers.get(kind).copied()));
            }
        }
        needed
            .retain(|key| !self.is_usable(key) && !changes.iter().any(|change| change.key == *key));
        needed
    }

    /// Finds an object whose kind one of `awaited` defines, and that the cluster does not serve
    /// yet.
    pub fn first_unserved<'c>(
        &self,
        changes: &'c [Change<'a>],
        awaited: &BTreeSet<&'a ObjectKey>,
        catalog: &Catalog,
    ) -> Option<&'c Change<'a>> {
        changes.iter().find(|change| {
            self.of(change).iter().any(|key| awaited.contains(key))
                && !catalog.serves(&change.key.kind, change.manifest.version())
        })
    }

    /// The unverified objects whose needs are met. A kind counts as met at the object's own stage,
    /// or earlier if its definition is known to be usable.
    pub fn due_for_recheck(
        &self,
        changes: &[Change<'a>],
        stage: ApplyStage,
    ) -> BTreeSet<&'a ObjectKey> {
        let pending: BTreeSet<&ObjectKey> = changes.iter().map(|change| change.key).collect();
        let is_due = |change: &&Change<'a>| {
            let Decision::Unverified { awaits, .. } = &change.decision else { return false };
            let has_kind = change.place.stage <= stage
                || self.of(change).iter().all(|key| self.is_usable(key));
            has_kind
                && change.leaving.is_none()
                && awaits.iter().all(|key| *key == change.key || !pending.contains(key))
        };
        changes.iter().filter(is_due).map(|change| change.key).collect()
    }

    fn of(&self, change: &Change<'a>) -> Vec<&'a ObjectKey> {
        self.bundle.definitions_for(change.key, self.definers)
    }

    fn is_usable(&self, key: &ObjectKey) -> bool {
        key.is(NAMESPACE) || self.usable.contains(key)
    }
}

/// Whether the change creates a Namespace or a CRD, and nothing stands in its way.
pub fn is_new_foundation(change: &Change<'_>) -> bool {
    change.place.stage == ApplyStage::Foundations
        && change.live.is_none()
        && matches!(change.decision, Decision::Write(_))
}

/// The workloads that a webhook of this stage could keep from starting, if it came before them.
pub fn backends_to_await<'a>(
    changes: &[Change<'a>],
    stage: ApplyStage,
    bundle: &'a Bundle,
) -> BTreeSet<&'a ObjectKey> {
    let hooks =
        changes.iter().filter(|it| stage == ApplyStage::Admission && it.place.stage == stage);
    let hooks = hooks.filter(|hook| admission::can_block_startup(&hook.manifest));
    let mut backends: BTreeSet<_> =
        hooks.flat_map(|hook| bundle.backend_workloads(&hook.manifest)).collect();
    backends.retain(|key| changes.iter().all(|unwritten| unwritten.key != *key));
    backends
}

/// Returns how long a refusal may only mean that the server has not caught up with `written`.
pub fn allowed_lag(change: &Change<'_>, written: &BTreeSet<ObjectKey>) -> Duration {
    let is_its_quota =
        |key: &ObjectKey| key.is(RESOURCE_QUOTA) && key.namespace == change.key.namespace;
    match change.refusal() {
        Some(RefusalCause::Quota(_)) if written.iter().any(is_its_quota) => QUOTA_LAG,
        Some(cause) if matches!(cause.code(), Code::InvalidInput | Code::Denied) => CACHE_LAG,
        _ => Duration::ZERO,
    }
}

/// Whether a recheck found what only a new pass can deal with: an object that has changed hands,
/// or a replacement, which must be announced in the record first.
pub fn needs_new_pass(change: &Change<'_>, inventory: &Inventory) -> bool {
    let is_unannounced = change.action() == Action::Replace
        && inventory.get(change.key).is_some_and(|entry| entry.uid.is_some());
    change.is_stale() || is_unannounced
}

/// Finds an object that has been waiting for a late kind, which the cluster now serves.
pub fn first_newly_served<'a>(changes: &[Change<'a>], catalog: &Catalog) -> Option<&'a ObjectKey> {
    let has_arrived = |it: &&Change<'a>| it.awaits_kind() && it.manifest.is_served_by(catalog);
    changes.iter().find(has_arrived).map(|change| change.key)
}

/// Whether the object is verified, and its stage has come.
pub fn is_due_for_write(change: &Change<'_>, stage: ApplyStage) -> bool {
    change.place.stage <= stage
        && matches!(change.decision, Decision::Write(_) | Decision::Unchanged(_))
}

/// Clears what each unverified object awaits, so that those which wait for each other are judged.
pub fn break_deadlock(changes: &mut [Change<'_>]) {
    for change in changes {
        if let Decision::Unverified { awaits, .. } = &mut change.decision {
            awaits.clear();
        }
    }
}
