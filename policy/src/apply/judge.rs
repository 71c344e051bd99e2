//! Decides about one object before its dry run, and after the server has refused that dry run.

use super::cause::{RefusalCause, redacted};
use super::change::{Change, Decision, DeferredCheck, Write, WriteMethod};
use super::edit::DryRunFindings;
use super::{Applier, Ownership, excuse};
use crate::bundle::{ApplyPosition, Bundle, Definers};
use crate::hook::Hook;
use crate::identity::{NAMESPACE, ObjectKey, RGD};
use crate::kubernetes::catalog::Catalog;
use crate::kubernetes::object::JsonFields;
use crate::kubernetes::refusal::Refusal;
use crate::report::item::Action;
use crate::stack::inventory::{EntryOrigin, Fingerprint, Inventory};
use std::collections::BTreeSet;

/// The inputs by which one round of dry runs is judged.
pub struct DryRunRound<'r, 'a> {
    pub applier: &'r Applier,
    pub bundle: &'a Bundle,
    pub definers: &'r Definers<'a>,
    /// Definitions that other stacks of a batch bring.
    pub expected: &'r BTreeSet<ObjectKey>,
    pub catalog: &'r Catalog,
    pub inventory: &'r Inventory,
    pub pending: PendingWrites<'a>,
}

/// The objects that are still to be written.
pub struct PendingWrites<'a> {
    keys: Vec<&'a ObjectKey>,
    /// The definitions among `keys` that do not exist yet.
    absent: BTreeSet<&'a ObjectKey>,
    /// The wave and stage of each of `keys`, in the same order.
    places: Vec<ApplyPosition>,
}

impl<'a> PendingWrites<'a> {
    pub fn among(changes: &[Change<'a>]) -> Self {
        let open = || changes.iter().filter(|change| !change.is_unchanged());
        let absent = open().filter(|change| {
            change.key.kind.is_definition() && change.live.is_none() && change.doubt.is_none()
        });
        Self {
            keys: open().map(|change| change.key).collect(),
            absent: absent.map(|change| change.key).collect(),
            places: open().map(|change| change.place).collect(),
        }
    }

    /// Returns the objects that a webhook may have looked for, and that are written before this
    /// one: all of an earlier wave, and those of an earlier stage that the refusal names.
    fn ahead_of(&self, change: &Change<'a>, refusal: &Refusal) -> Vec<&'a ObjectKey> {
        let ahead = self.keys.iter().zip(&self.places).filter(|(key, place)| {
            place.wave < change.place.wave
                || (**place < change.place
                    && refusal.mentions_word(&key.name)
                    && key.name != change.key.name)
        });
        ahead.map(|(key, _)| *key).collect()
    }
}

impl<'a> DryRunRound<'_, 'a> {
    /// Returns a decision if the object is refused or must wait, and so needs no dry run.
    pub fn before_dry_run(&self, change: &Change<'a>) -> Option<Decision<'a>> {
        if self.bundle.late_kinds.is_duplicate(change.key) {
            return Some(Decision::Refused(RefusalCause::DeclaredTwice));
        }
        if self.bundle.late_kinds.is_waiting(change.key) {
            let why = DeferredCheck::LateKind(change.manifest.api_version().to_owned());
            return Some(self.unverified(change, Vec::new(), why));
        }
        if let Some(live) = &change.live
            && let Some(cause) = self.applier.ownership_conflict(&change.manifest, live)
        {
            return Some(Decision::Refused(cause));
        }
        let missing = self.missing_definitions(change);
        if !missing.is_empty() {
            Some(self.unverified(
                change,
                missing.clone(),
                DeferredCheck::MissingDefinitions(missing),
            ))
        } else if change.leaving.is_some() {
            Some(self.unverified(change, vec![change.key], DeferredCheck::Terminating))
        } else {
            None
        }
    }

    /// Whether only the object's namespace is missing. The server validates the fields before that.
    pub fn lacks_only_namespace(&self, change: &Change<'a>) -> bool {
        let missing = self.missing_definitions(change);
        let is_schema_current =
            self.definers.get(&change.key.kind).is_none_or(|it| !self.pending.keys.contains(it));
        let has_kind = !self.bundle.late_kinds.is_waiting(change.key);
        has_kind
            && !missing.is_empty()
            && missing.iter().all(|key| key.is(NAMESPACE))
            && is_schema_current
    }

    /// Decides about an object whose kind the cluster does not serve, and the bundle does not
    /// define.
    pub fn unserved(&self, change: &Change<'a>) -> Decision<'a> {
        if !self.expected.is_empty() {
            return self.unverified(change, Vec::new(), DeferredCheck::KindFromBatch);
        }
        let api_version = change.manifest.api_version().to_owned();
        Decision::Refused(RefusalCause::KindNotServed { api_version })
    }

    fn missing_definitions(&self, change: &Change<'a>) -> Vec<&'a ObjectKey> {
        let is_served = self.catalog.serves(&change.key.kind, change.manifest.version());
        let mut definitions = self.bundle.definitions_for(change.key, self.definers);
        definitions.retain(|key| {
            let is_absent = self.pending.absent.contains(key);
            if key.is(NAMESPACE) {
                is_absent
            } else {
                !is_served || (is_absent && change.live.is_none())
            }
        });
        definitions
    }

    /// Decides whether a refusal stands, or only shows that something in the bundle must come
    /// first.
    pub fn judge_refusal(&self, change: &Change<'a>, refusal: &Refusal) -> Decision<'a> {
        // The loser of two creates may be told of a conflict, and not that the object exists.
        if refusal.is_stale() || (refusal.code == 409 && change.live.is_none()) {
            return match &change.doubt {
                Some(doubt) => Decision::Refused(RefusalCause::Unreadable(doubt.clone())),
                None => Decision::Stale,
            };
        }
        let mut awaits =
            excuse::may_lift_refusal(&change.manifest, refusal, self.bundle, &self.pending.keys);
        if refusal.is_webhook_denial() {
            awaits.extend(self.pending.ahead_of(change, refusal));
        }
        // A hook may create what is missing, such as a pod's service account. The object is judged
        // again once the hooks have run.
        let names_hook = |hook: &Hook| {
            hook.runs_in_deploys()
                && hook.key.name != change.key.name
                && refusal.mentions_word(&hook.key.name)
        };
        let awaits_hook =
            matches!(refusal.code, 403 | 404) && self.bundle.hooks.iter().any(names_hook);
        if !awaits.is_empty()
            || awaits_hook
            || excuse::backend_namespace(refusal, self.bundle).is_some()
        {
            let why = DeferredCheck::Excused(redacted(&change.manifest, refusal));
            return self.unverified(change, awaits, why);
        }
        let home = change.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
        if refusal.code == 404 && home.is_some_and(|home| self.expected.contains(&home)) {
            return self.unverified(change, Vec::new(), DeferredCheck::NamespaceFromBatch);
        }
        // A namespace's own admin may not mark it, and a bare manifest asks only that it exist.
        if refusal.forbids_patch() && self.is_borrowed_namespace(change) {
            return Decision::Unchanged(None);
        }
        Decision::Refused(RefusalCause::of(&change.manifest, refusal))
    }

    /// Whether this is an existing Namespace that the stack did not create, and only names.
    fn is_borrowed_namespace(&self, change: &Change<'a>) -> bool {
        let is_bare = ["/metadata/labels", "/metadata/annotations"]
            .iter()
            .all(|at| change.manifest.at(at).is_null());
        let is_held = self
            .inventory
            .get(change.key)
            .is_some_and(|entry| entry.origin == EntryOrigin::Created && entry.applied.is_some());
        change.key.is(NAMESPACE) && change.live.is_some() && is_bare && !is_held
    }

    /// Returns the decision for an object whose create the server would accept.
    pub fn create(&self, change: &Change<'a>, findings: DryRunFindings) -> Decision<'a> {
        let reason = if self.last_applied(change).is_some() { "it had been deleted" } else { "" };
        let method = WriteMethod { findings, ..WriteMethod::default() };
        Write { method, ..Write::plain(Action::Create, reason) }.into()
    }

    /// Whether this is the RGD that its instances last had, which leaves them as they are.
    pub fn restores_same_graph(&self, change: &Change<'a>) -> bool {
        change.key.is(RGD) && self.is_same_manifest(change)
    }

    /// Whether the manifest is the one last applied. Adding a first ignore rule does not change
    /// that.
    pub fn is_same_manifest(&self, change: &Change<'a>) -> bool {
        let applied = self.last_applied(change);
        applied.is_some_and(|it| {
            it.matches_manifest(&change.digest) || it.matches_manifest(&change.manifest.digest())
        })
    }

    fn last_applied(&self, change: &Change<'a>) -> Option<&Fingerprint> {
        self.inventory.get(change.key)?.applied.as_ref()
    }

    fn unverified(
        &self,
        change: &Change<'a>,
        awaits: Vec<&'a ObjectKey>,
        why: DeferredCheck<'a>,
    ) -> Decision<'a> {
        let action = match change.live.as_ref().map(|live| self.applier.field_ownership(live)) {
            None => Action::Create,
            Some(Ownership::Ours) => Action::Update,
            Some(_) => Action::Adopt,
        };
        Decision::Unverified { action, awaits, why }
    }
}

/// Whether a dry run is worth repeating: someone else's webhook may only be restarting.
pub fn should_retry(decision: &Decision<'_>, refusal: &Refusal) -> bool {
    matches!(decision, Decision::Refused(_)) && refusal.is_webhook_down()
}
