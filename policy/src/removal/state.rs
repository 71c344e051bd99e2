//! Tracks a removal's progress, and applies each step's outcome to it.

use super::step::DeleteReporting;
use super::{
    KeepReason, KeptObject, Phase, PlannedDelete, RemovalEvent, RemovalRequest, RemovalStep,
    RemovalWait, StepOutcome, Waiver,
};
use crate::identity::{NAMESPACE, ObjectKey, RGD};
use crate::kubernetes::live::{Live, Meta};
use crate::report::left_behind::LeftBehind;
use crate::stack::inventory::{BoundVolume, EntryOrigin, Inventory, ObjectRef};
use std::collections::{BTreeMap, BTreeSet};

/// The state of one prune, teardown or replacement. Only the inventory is saved; after a crash, all
/// else is found again from the cluster.
pub struct Removal<'a> {
    pub request: RemovalRequest<'a>,
    pub inventory: Inventory,
    pub(super) phase: Option<Phase>,
    /// The UIDs of what has been deleted, or would have been by now.
    pub(super) gone: BTreeSet<String>,
    pub(super) gone_namespaces: BTreeSet<String>,
    /// Deletes that were accepted, and whose objects are still there.
    pub(super) deleting: BTreeMap<ObjectKey, PlannedDelete>,
    pub(super) retained: BTreeSet<ObjectKey>,
    /// The retained objects that have left the record.
    pub(super) let_go: BTreeSet<ObjectKey>,
    /// The entries that this phase has let go of.
    dropped: Inventory,
    /// The objects that block the removal, each with its metadata if that could be read.
    blocked: BTreeMap<ObjectKey, Option<Live>>,
    /// Whether anything has blocked this phase.
    is_blocked: bool,
    /// Whether no further delete may be sent.
    pub(super) is_stopped: bool,
    /// The resourceVersion, by UID, of each object waited for. It tells whether a Lease is renewed.
    pub(super) seen_versions: BTreeMap<String, String>,
    /// Whether releasing the named finalizers freed each object, by UID.
    pub(super) released: BTreeMap<String, bool>,
    /// The UIDs of instances that have had their time to get kro's finalizer.
    pub(super) awaited: BTreeSet<String>,
    pub(super) may_be_recreated: BTreeSet<ObjectKey>,
    pub(super) waivers: Vec<Waiver>,
    /// The leftover callers deleted since an object of the stack last went. Running pods may
    /// register one again at once, so it is no use to delete it twice.
    pub(super) unregistered: BTreeSet<ObjectKey>,
    /// The objects already reported as left behind.
    pub(super) told: BTreeSet<ObjectKey>,
}

impl<'a> Removal<'a> {
    pub fn new(request: RemovalRequest<'a>, inventory: Inventory) -> Self {
        Self {
            request,
            inventory,
            phase: None,
            gone: BTreeSet::new(),
            gone_namespaces: BTreeSet::new(),
            deleting: BTreeMap::new(),
            retained: BTreeSet::new(),
            let_go: BTreeSet::new(),
            dropped: Inventory::new(),
            blocked: BTreeMap::new(),
            is_blocked: false,
            is_stopped: false,
            seen_versions: BTreeMap::new(),
            released: BTreeMap::new(),
            awaited: BTreeSet::new(),
            may_be_recreated: BTreeSet::new(),
            waivers: Vec::new(),
            unregistered: BTreeSet::new(),
            told: BTreeSet::new(),
        }
    }

    /// A removal in which all of the stack stays, for judging what someone else would delete.
    pub fn keeping_everything(request: RemovalRequest<'a>, mut inventory: Inventory) -> Self {
        for entry in inventory.values_mut() {
            entry.phase = None;
        }
        Self::new(request, inventory)
    }

    pub fn begin(&mut self, phase: Phase) {
        self.phase = Some(phase);
        self.dropped.clear();
        self.is_blocked = false;
        self.is_stopped = false;
    }

    pub fn next_phase(&self) -> Option<Phase> {
        let phases = self.inventory.values().filter_map(|entry| entry.phase);
        phases.filter(|phase| Some(*phase) > self.phase).min()
    }

    /// The inventory to save in the middle of a phase. It still has the entries that were let go,
    /// since an attempt that follows a crash must retain what their objects need.
    pub fn checkpoint(&self) -> Inventory {
        self.dropped.clone().into_iter().chain(self.inventory.clone()).collect()
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Goes on as if the blockers had gone, as a preview does. Returns whether there were any.
    pub fn resume(&mut self) -> bool {
        let blockers: Vec<_> = self.blocked.extract_if(.., |_, live| live.is_some()).collect();
        for live in blockers.iter().filter_map(|(_, live)| live.as_ref()) {
            self.take_as_gone(live);
        }
        std::mem::take(&mut self.is_stopped) || !blockers.is_empty()
    }

    /// Moves a webhook configuration up into this phase, and gives the deletes that it has refused
    /// another turn. Its own delete must still pass every rule.
    pub fn bring_forward(&mut self, configuration: &ObjectKey, refused: &[ObjectKey]) {
        if let Some(entry) = self.inventory.get_mut(configuration) {
            entry.phase = self.phase;
        }
        self.blocked.retain(|key, _| !refused.contains(key));
        self.is_blocked = !self.blocked.is_empty();
        self.is_stopped &= self.is_blocked;
    }

    pub(crate) fn is_kept_or_blocked(&self, key: &ObjectKey) -> bool {
        self.retained.contains(key) || self.blocked.contains_key(key)
    }

    /// Whether the object is still to be decided on.
    pub(super) fn is_undecided(&self, key: &ObjectKey) -> bool {
        !self.is_kept_or_blocked(key) && !self.deleting.contains_key(key)
    }

    pub fn advance(&mut self, step: RemovalStep, outcome: StepOutcome) -> Vec<RemovalEvent> {
        let mut events = Vec::new();
        match (step, outcome) {
            (RemovalStep::AwaitKroFinalizer(live), _) => drop(self.awaited.insert(live.meta.uid)),
            (RemovalStep::AwaitRecreation(key), _) => drop(self.may_be_recreated.remove(&key)),
            (_, StepOutcome::Changed) => {}
            (RemovalStep::Record(entry), _) => {
                drop(self.inventory.insert(entry.key.clone(), entry))
            }
            (RemovalStep::Forget(key, descendants), _) => {
                self.forget(&key, descendants, &mut events)
            }
            (RemovalStep::Tell(left), _) => {
                if !self.request.delete_leftovers && self.as_leftover(&left.key).is_some() {
                    events.push(RemovalEvent::SparedLeftover);
                }
                self.tell(*left, &mut events)
            }
            (RemovalStep::Retain(held), _) => self.retain(held, &mut events),
            (RemovalStep::LetGo(held), StepOutcome::Refused(words)) if !self.request.forget => self
                .block(KeptObject { keep_reason: KeepReason::Refused(words), ..held }, &mut events),
            (RemovalStep::LetGo(held), _) => self.let_go(held, &mut events),
            (RemovalStep::Block(held), _) => {
                self.is_stopped = true;
                self.block(held, &mut events);
            }
            (RemovalStep::Delete(_, deletion), StepOutcome::Refused(words)) => {
                self.refused(deletion, words, &mut events)
            }
            (RemovalStep::Delete(_, deletion) | RemovalStep::Follow(deletion), outcome) => {
                self.accepted(&deletion, &mut events);
                match outcome {
                    StepOutcome::Gone => self.deleted(deletion, &mut events),
                    _ => drop(self.deleting.insert(deletion.object.key.clone(), deletion)),
                }
            }
            (RemovalStep::Wait(wait), StepOutcome::Waited { gone, stuck }) => {
                self.waited(wait, &gone, stuck, &mut events)
            }
            (RemovalStep::ReleaseFinalizers(objects), StepOutcome::Released(freed)) => {
                for live in objects {
                    self.released.insert(live.meta.uid.clone(), freed.contains(live.uid()));
                }
            }
            (RemovalStep::GiveUpAccess(last), _) => {
                for deletion in last.deletions {
                    self.accepted(&deletion, &mut events);
                    events.push(RemovalEvent::GaveUpAccess(ObjectRef::from(&deletion.object)));
                    self.all_gone_with(&deletion.object.key, deletion.occupants, &mut events);
                }
                for (key, entry) in std::mem::take(&mut self.inventory) {
                    let claims = entry.made_claims.iter().map(|claim| claim.key.clone());
                    for storage in claims.chain(entry.volumes.iter().map(BoundVolume::key)) {
                        let why =
                            format!("it outlasts {key}, which goes with the teardown's own access");
                        self.tell(LeftBehind::named(storage, why), &mut events);
                    }
                    let others = entry.dependents.into_iter().filter(|dependent| {
                        !events.iter().any(
                            |it| matches!(it, RemovalEvent::GaveUpAccess(own) if own == dependent),
                        )
                    });
                    self.all_gone_with(&key, others.collect(), &mut events);
                }
            }
            (RemovalStep::Wait(_) | RemovalStep::ReleaseFinalizers(_), _) => {}
        }
        events
    }

    fn take_as_gone(&mut self, live: &Live) -> bool {
        if live.key.is(NAMESPACE) {
            self.gone_namespaces.insert(live.key.name.clone());
        }
        self.gone.insert(live.uid().to_owned())
    }

    /// Records the effects that are certain as soon as the API server has accepted the delete.
    fn accepted(&mut self, deletion: &PlannedDelete, events: &mut Vec<RemovalEvent>) {
        let key = &deletion.object.key;
        if deletion.may_be_recreated {
            self.may_be_recreated.insert(key.clone());
        }
        let is_named = key.is(NAMESPACE) && self.request.delete_occupants.contains(&key.name);
        if is_named && deletion.goes_with.is_none() && !deletion.object.is_terminating() {
            events.push(RemovalEvent::TookOccupants(key.clone()));
        }
        if deletion.mention == DeleteReporting::Leftover {
            events.push(RemovalEvent::TookLeftover);
        }
        events.extend(
            deletion.unlisted.clone().map(|kinds| RemovalEvent::Unlisted(key.clone(), kinds)),
        );
        events.extend(deletion.storage.clone().map(RemovalEvent::LeftBehind));
        for waiver in &deletion.waivers {
            if self.waivers.iter().all(|earlier| earlier.child != waiver.child) {
                self.waivers.push(waiver.clone());
                events.push(RemovalEvent::Waived(waiver.clone()));
            }
        }
        // The stack's own objects have a turn of their own.
        for held in &deletion.spared {
            if !self.inventory.contains_key(&held.key) && !self.is_kept_or_blocked(&held.key) {
                self.retain(held.clone(), events);
            }
        }
    }

    fn deleted(&mut self, deletion: PlannedDelete, events: &mut Vec<RemovalEvent>) {
        let PlannedDelete { object, goes_with, occupants, mention, .. } = deletion;
        if super::needs::calls_services(&object.key.kind) && goes_with.is_some() {
            self.unregistered.insert(object.key.clone());
        } else {
            self.unregistered.clear();
        }
        if self.take_as_gone(&object) && mention != DeleteReporting::Implied {
            events.push(RemovalEvent::Deleted { object: ObjectRef::from(&object), goes_with });
        }
        self.all_gone_with(&object.key, occupants, events);
    }

    fn all_gone_with(
        &mut self,
        key: &ObjectKey,
        objects: Vec<ObjectRef>,
        events: &mut Vec<RemovalEvent>,
    ) {
        for object in objects {
            if self.gone.insert(object.uid.clone()) {
                events.push(RemovalEvent::Deleted { object, goes_with: Some(key.clone()) });
            }
        }
    }

    fn forget(
        &mut self,
        key: &ObjectKey,
        descendants: Vec<ObjectRef>,
        events: &mut Vec<RemovalEvent>,
    ) {
        self.all_gone_with(key, descendants, events);
        let made_claims = self.inventory.remove(key).map(|it| it.made_claims).unwrap_or_default();
        // The namespace outlasts them in the record, so a later `--delete-leftovers` still finds
        // them.
        for claim in made_claims.into_iter().filter(|_| !self.request.delete_leftovers) {
            let home = ObjectKey::of(NAMESPACE, None, claim.key.namespace().unwrap_or_default());
            if let Some(home) = self.inventory.get_mut(&home) {
                home.made_claims.retain(|known| known.key != claim.key);
                home.made_claims.push(claim);
            }
        }
        if key.is(NAMESPACE) {
            self.inventory.retain(|other, entry| {
                other.namespace() != Some(&key.name)
                    || !entry.children.is_empty()
                    || entry.phase.is_none()
            });
        }
    }

    fn retain(&mut self, held: KeptObject, events: &mut Vec<RemovalEvent>) {
        // It was judged before its turn, and must not be judged again.
        if let Some(entry) = self.inventory.get_mut(&held.key).filter(|it| it.phase > self.phase) {
            entry.phase = None;
        }
        self.retained.insert(held.key.clone());
        match self.as_leftover(&held.key) {
            // It was never the stack's to retain.
            Some(_) => self.tell(LeftBehind::named(held.key, held.keep_reason.to_string()), events),
            None => events.push(RemovalEvent::Retained(held)),
        }
    }

    fn tell(&mut self, left: LeftBehind, events: &mut Vec<RemovalEvent>) {
        if self.told.insert(left.key.clone()) {
            events.push(RemovalEvent::LeftBehind(Box::new(left)));
        }
    }

    fn let_go(&mut self, held: KeptObject, events: &mut Vec<RemovalEvent>) {
        let entry = self.inventory.remove(&held.key);
        self.dropped.extend(entry.clone().map(|entry| (held.key.clone(), entry)));
        if self.request.forget {
            // What is left in place must not go with a disposable namespace a phase later.
            let home = held.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
            if let Some(home) = home.and_then(|home| self.inventory.get_mut(&home)) {
                home.spares_occupants = true;
            }
            if !held.keep_reason.ends_ownership() {
                events.push(RemovalEvent::Forgot(held.key.clone()));
            }
        }
        if held.key.is(RGD) && held.keep_reason.ends_ownership() {
            let generated = EntryOrigin::GeneratedBy(held.key.name.clone());
            let crds = self.inventory.extract_if(.., |_, entry| entry.origin == generated);
            for (key, crd) in crds.collect::<Vec<_>>() {
                let meta = Meta { uid: crd.uid.unwrap_or_default(), ..Meta::default() };
                self.retain(
                    KeptObject::new(&Live { key, meta }, KeepReason::ClaimedBy(held.key.clone())),
                    events,
                );
            }
        }
        // The entry was only an intent, and this object was never the stack's.
        let was_intent = entry.is_some_and(|entry| entry.applied.is_none() && entry.uid.is_none());
        if held.keep_reason != KeepReason::Recreated || !was_intent {
            self.let_go.insert(held.key.clone());
            self.retain(held, events);
        }
    }

    fn block(&mut self, held: KeptObject, events: &mut Vec<RemovalEvent>) {
        self.is_blocked = true;
        self.blocked.insert(held.key.clone(), held.live.clone());
        events.push(RemovalEvent::Blocked(held));
    }

    fn refused(&mut self, deletion: PlannedDelete, words: String, events: &mut Vec<RemovalEvent>) {
        let words = match deletion.goes_with {
            Some(_) => format!("could not delete {}: {words}", deletion.object.key),
            None => words,
        };
        let held = KeptObject::new(&deletion.object, KeepReason::Refused(words));
        if self.request.forget {
            return self.let_go(held, events);
        }
        self.is_stopped |= deletion.turn.blocks_later_deletes();
        self.block(held, events);
    }

    fn waited(
        &mut self,
        wait: RemovalWait,
        gone: &BTreeSet<String>,
        stuck: Vec<Live>,
        events: &mut Vec<RemovalEvent>,
    ) {
        let is_over = !stuck.is_empty() && wait.objects.iter().any(|it| !gone.contains(it.uid()));
        let is_best_effort = wait.subjects.is_empty() && self.phase == Some(Phase::Crds);
        let hanging: BTreeSet<&str> = stuck.iter().map(Live::uid).collect();
        for live in stuck.iter().filter(|live| gone.contains(live.uid())) {
            self.take_as_gone(live);
        }
        for live in &wait.objects {
            self.seen_versions.insert(live.uid().to_owned(), live.meta.resource_version.clone());
            let is_gone = gone.contains(live.uid());
            let ours = (is_gone || is_over).then(|| self.deleting.remove(&live.key)).flatten();
            match ours {
                Some(deletion) if is_gone && !hanging.contains(live.uid()) => {
                    self.deleted(deletion, events)
                }
                _ if is_gone => drop(self.take_as_gone(live)),
                Some(_) if is_best_effort => drop(self.retained.insert(live.key.clone())),
                Some(_) => drop(self.blocked.insert(live.key.clone(), None)),
                None => {}
            }
        }
        match wait.otherwise {
            _ if stuck.is_empty() => {}
            Some(keep_reason) if is_over => {
                for subject in &wait.subjects {
                    let held = KeptObject::new(subject, keep_reason.clone());
                    if self.request.forget {
                        self.let_go(held, events);
                    } else {
                        self.retain(held, events);
                    }
                }
            }
            _ if is_best_effort => events.push(RemovalEvent::Lingering(stuck)),
            _ => {
                self.is_blocked |= is_over;
                self.is_stopped |= is_over;
                events.push(RemovalEvent::Stuck(stuck));
            }
        }
    }
}
