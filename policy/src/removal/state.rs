//! Tracks a removal's progress, and applies each step's outcome to it.

use super::step::Mention;
use super::{Deletion, Event, Held, Hold, Outcome, Phase, Request, Step, Wait, Waiver};
use crate::identity::{NAMESPACE, ObjectKey, RGD};
use crate::inventory::{BoundVolume, Inventory, ObjectRef, Origin};
use crate::left_behind::LeftBehind;
use crate::live::{Live, Meta};
use std::collections::{BTreeMap, BTreeSet};

/// The state of one prune, teardown or replacement. Only the inventory is saved; after a crash, all
/// else is found again from the cluster.
pub struct Removal<'a> {
    pub request: Request<'a>,
    pub inventory: Inventory,
    pub(super) phase: Option<Phase>,
    /// The UIDs of what has been deleted, or would have been by now.
    pub(super) gone: BTreeSet<String>,
    pub(super) gone_namespaces: BTreeSet<String>,
    /// Deletes that were accepted, and whose objects are still there.
    pub(super) deleting: BTreeMap<ObjectKey, Deletion>,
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
    pub fn new(request: Request<'a>, inventory: Inventory) -> Self {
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
    pub fn of_nothing(request: Request<'a>, mut inventory: Inventory) -> Self {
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

    pub(crate) fn is_held(&self, key: &ObjectKey) -> bool {
        self.retained.contains(key) || self.blocked.contains_key(key)
    }

    /// Whether the object is still to be decided on.
    pub(super) fn is_open(&self, key: &ObjectKey) -> bool {
        !self.is_held(key) && !self.deleting.contains_key(key)
    }

    pub fn advance(&mut self, step: Step, outcome: Outcome) -> Vec<Event> {
        let mut events = Vec::new();
        match (step, outcome) {
            (Step::AwaitKroFinalizer(live), _) => drop(self.awaited.insert(live.meta.uid)),
            (Step::AwaitRecreation(key), _) => drop(self.may_be_recreated.remove(&key)),
            (_, Outcome::Changed) => {}
            (Step::Record(entry), _) => drop(self.inventory.insert(entry.key.clone(), entry)),
            (Step::Forget(key, descendants), _) => self.forget(&key, descendants, &mut events),
            (Step::Tell(left), _) => {
                if !self.request.delete_leftovers && self.as_leftover(&left.key).is_some() {
                    events.push(Event::SparedLeftover);
                }
                self.tell(*left, &mut events)
            }
            (Step::Retain(held), _) => self.retain(held, &mut events),
            (Step::LetGo(held), Outcome::Refused(words)) if !self.request.forget => {
                self.block(Held { hold: Hold::Refused(words), ..held }, &mut events)
            }
            (Step::LetGo(held), _) => self.let_go(held, &mut events),
            (Step::Block(held), _) => {
                self.is_stopped = true;
                self.block(held, &mut events);
            }
            (Step::Delete(_, deletion), Outcome::Refused(words)) => {
                self.refused(deletion, words, &mut events)
            }
            (Step::Delete(_, deletion) | Step::Follow(deletion), outcome) => {
                self.accepted(&deletion, &mut events);
                match outcome {
                    Outcome::Gone => self.deleted(deletion, &mut events),
                    _ => drop(self.deleting.insert(deletion.object.key.clone(), deletion)),
                }
            }
            (Step::Wait(wait), Outcome::Waited { gone, stuck }) => {
                self.waited(wait, &gone, stuck, &mut events)
            }
            (Step::ReleaseFinalizers(objects), Outcome::Released(freed)) => {
                for live in objects {
                    self.released.insert(live.meta.uid.clone(), freed.contains(live.uid()));
                }
            }
            (Step::GiveUpAccess(last), _) => {
                for deletion in last.deletions {
                    self.accepted(&deletion, &mut events);
                    events.push(Event::GaveUpAccess(ObjectRef::from(&deletion.object)));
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
                        !events
                            .iter()
                            .any(|it| matches!(it, Event::GaveUpAccess(own) if own == dependent))
                    });
                    self.all_gone_with(&key, others.collect(), &mut events);
                }
            }
            (Step::Wait(_) | Step::ReleaseFinalizers(_), _) => {}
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
    fn accepted(&mut self, deletion: &Deletion, events: &mut Vec<Event>) {
        let key = &deletion.object.key;
        if deletion.may_be_recreated {
            self.may_be_recreated.insert(key.clone());
        }
        let is_named = key.is(NAMESPACE) && self.request.delete_occupants.contains(&key.name);
        if is_named && deletion.goes_with.is_none() && !deletion.object.is_terminating() {
            events.push(Event::TookOccupants(key.clone()));
        }
        if deletion.mention == Mention::Leftover {
            events.push(Event::TookLeftover);
        }
        events.extend(deletion.unlisted.clone().map(|kinds| Event::Unlisted(key.clone(), kinds)));
        events.extend(deletion.storage.clone().map(Event::LeftBehind));
        for waiver in &deletion.waivers {
            if self.waivers.iter().all(|earlier| earlier.child != waiver.child) {
                self.waivers.push(waiver.clone());
                events.push(Event::Waived(waiver.clone()));
            }
        }
        // The stack's own objects have a turn of their own.
        for held in &deletion.spared {
            if !self.inventory.contains_key(&held.key) && !self.is_held(&held.key) {
                self.retain(held.clone(), events);
            }
        }
    }

    fn deleted(&mut self, deletion: Deletion, events: &mut Vec<Event>) {
        let Deletion { object, goes_with, occupants, mention, .. } = deletion;
        if super::needs::calls_services(&object.key.kind) && goes_with.is_some() {
            self.unregistered.insert(object.key.clone());
        } else {
            self.unregistered.clear();
        }
        if self.take_as_gone(&object) && mention != Mention::Implied {
            events.push(Event::Deleted { object: ObjectRef::from(&object), goes_with });
        }
        self.all_gone_with(&object.key, occupants, events);
    }

    fn all_gone_with(&mut self, key: &ObjectKey, objects: Vec<ObjectRef>, events: &mut Vec<Event>) {
        for object in objects {
            if self.gone.insert(object.uid.clone()) {
                events.push(Event::Deleted { object, goes_with: Some(key.clone()) });
            }
        }
    }

    fn forget(&mut self, key: &ObjectKey, descendants: Vec<ObjectRef>, events: &mut Vec<Event>) {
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

    fn retain(&mut self, held: Held, events: &mut Vec<Event>) {
        // It was judged before its turn, and must not be judged again.
        if let Some(entry) = self.inventory.get_mut(&held.key).filter(|it| it.phase > self.phase) {
            entry.phase = None;
        }
        self.retained.insert(held.key.clone());
        match self.as_leftover(&held.key) {
            // It was never the stack's to retain.
            Some(_) => self.tell(LeftBehind::named(held.key, held.hold.to_string()), events),
            None => events.push(Event::Retained(held)),
        }
    }

    fn tell(&mut self, left: LeftBehind, events: &mut Vec<Event>) {
        if self.told.insert(left.key.clone()) {
            events.push(Event::LeftBehind(Box::new(left)));
        }
    }

    fn let_go(&mut self, held: Held, events: &mut Vec<Event>) {
        let entry = self.inventory.remove(&held.key);
        self.dropped.extend(entry.clone().map(|entry| (held.key.clone(), entry)));
        if self.request.forget {
            // What is left in place must not go with a disposable namespace a phase later.
            let home = held.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
            if let Some(home) = home.and_then(|home| self.inventory.get_mut(&home)) {
                home.spares_occupants = true;
            }
            if !held.hold.ends_our_claim() {
                events.push(Event::Forgot(held.key.clone()));
            }
        }
        if held.key.is(RGD) && held.hold.ends_our_claim() {
            let generated = Origin::GeneratedBy(held.key.name.clone());
            let crds = self.inventory.extract_if(.., |_, entry| entry.origin == generated);
            for (key, crd) in crds.collect::<Vec<_>>() {
                let meta = Meta { uid: crd.uid.unwrap_or_default(), ..Meta::default() };
                self.retain(
                    Held::new(&Live { key, meta }, Hold::ClaimedBy(held.key.clone())),
                    events,
                );
            }
        }
        // The entry was only an intent, and this object was never the stack's.
        let was_intent = entry.is_some_and(|entry| entry.applied.is_none() && entry.uid.is_none());
        if held.hold != Hold::Recreated || !was_intent {
            self.let_go.insert(held.key.clone());
            self.retain(held, events);
        }
    }

    fn block(&mut self, held: Held, events: &mut Vec<Event>) {
        self.is_blocked = true;
        self.blocked.insert(held.key.clone(), held.live.clone());
        events.push(Event::Blocked(held));
    }

    fn refused(&mut self, deletion: Deletion, words: String, events: &mut Vec<Event>) {
        let words = match deletion.goes_with {
            Some(_) => format!("could not delete {}: {words}", deletion.object.key),
            None => words,
        };
        let held = Held::new(&deletion.object, Hold::Refused(words));
        if self.request.forget {
            return self.let_go(held, events);
        }
        self.is_stopped |= deletion.turn.holds_up_the_rest();
        self.block(held, events);
    }

    fn waited(
        &mut self,
        wait: Wait,
        gone: &BTreeSet<String>,
        stuck: Vec<Live>,
        events: &mut Vec<Event>,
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
            Some(hold) if is_over => {
                for subject in &wait.subjects {
                    let held = Held::new(subject, hold.clone());
                    if self.request.forget {
                        self.let_go(held, events);
                    } else {
                        self.retain(held, events);
                    }
                }
            }
            _ if is_best_effort => events.push(Event::Lingering(stuck)),
            _ => {
                self.is_blocked |= is_over;
                self.is_stopped |= is_over;
                events.push(Event::Stuck(stuck));
            }
        }
    }
}
