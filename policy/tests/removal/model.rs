//! A model of a cluster: its API server, garbage collector, namespace controller, kro, a
//! provisioner and a policy engine.
//! It protects nothing, so whatever a plan would destroy is destroyed.

use crate::objects::{Build, CATALOG, FINALIZER, at};
use serde_json::{Value, json};
use slipway_policy::bundle::defined_kind;
use slipway_policy::identity::{CRD, GroupKind, NAMESPACE, ObjectKey, StackId};
use slipway_policy::kro;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::removal::{
    Caller, Fact, ListQuery, ListingPlace, PlaceListing, Proof, Propagation, Queries, RemovalFacts,
    RemovalStep, StepOutcome, UnknownFact,
};
use slipway_policy::stack::inventory::{Entry, Inventory};
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

/// The label of a Lease that somebody keeps renewing.
pub const RENEWED: &str = "example.com/renewed";

/// The annotation that names the workload which deletes a volume, or registers a webhook
/// configuration.
pub const WORKLOAD: &str = "example.com/workload";

#[derive(Clone, Default)]
pub struct Cluster {
    objects: BTreeMap<ObjectKey, (Object, Live)>,
    /// The UIDs of all that has been deleted or is terminating, by whatever means.
    pub destroyed: BTreeSet<String>,
    pub unreadable: BTreeMap<GroupKind, UnknownFact>,
    /// The kinds that the caller has no right to delete.
    pub undeletable: BTreeSet<GroupKind>,
    /// Whether the operator is dead, so that its finalizers stay on and no volume is reclaimed.
    pub is_operator_dead: bool,
    pub caller: Caller,
    seconds: i64,
}

impl Cluster {
    pub fn of(objects: impl IntoIterator<Item = Object>) -> Self {
        let mut cluster = Self::default();
        for object in objects {
            cluster.put(object);
        }
        cluster
    }

    pub fn put(&mut self, object: Object) {
        let live = Live::of(&object);
        assert!(!live.uid().is_empty(), "the metadata must be readable: {}", object.0);
        self.objects.insert(object.key(), (object, live));
    }

    pub fn edit(&mut self, key: &ObjectKey, change: impl FnOnce(Object) -> Object) {
        let (object, live) = self.objects.remove(key).unwrap();
        self.put(change(object).with("metadata.resourceVersion", live.meta.resource_version + "+"));
    }

    pub fn all(&self) -> impl Iterator<Item = &Live> {
        self.objects.values().map(|(_, live)| live)
    }

    /// Builds the inventory that a stack would have if it had created all that has its marks.
    pub fn inventory(&self, stack: &StackId) -> Inventory {
        let entry = |(object, live): &(Object, Live)| {
            let mut entry = Entry::recovered(live, stack)?;
            if !live.key.kind.is_definition() {
                entry.origin = slipway_policy::stack::inventory::EntryOrigin::Created;
            }
            Some((live.key.clone(), Entry { defines: defined_kind(object), ..entry }))
        };
        self.objects.values().filter_map(entry).collect()
    }

    fn readable(&self, kind: &GroupKind) -> Fact<()> {
        self.unreadable.get(kind).cloned().map_or(Ok(()), Err)
    }

    fn selected(&self, selector: &ListQuery) -> Fact<impl Iterator<Item = &(Object, Live)>> {
        self.readable(&selector.kind)?;
        Ok(self.objects.values().filter(move |(_, live)| {
            live.key.kind == selector.kind
                && (selector.namespace.is_none() || selector.namespace == live.key.namespace)
                && selector
                    .label
                    .as_ref()
                    .is_none_or(|(name, value)| live.label(name) == Some(value))
        }))
    }

    fn listing(&self, place: &ListingPlace) -> PlaceListing {
        let is_here = |live: &&Live| match place {
            ListingPlace::AllNamespaces => live.key.namespace.is_some(),
            _ => live.key.namespace() == place.namespace(),
        };
        let mut listing = PlaceListing::default();
        for live in self.all().filter(is_here).filter(|it| self.readable(&it.key.kind).is_ok()) {
            listing.add(live.clone());
        }
        for (kind, why) in &self.unreadable {
            if CATALOG.get(kind).unwrap().scope == place.scope() {
                listing.add_gap(kind.clone(), why.clone());
            }
        }
        listing
    }

    pub fn decide<T>(
        &self,
        facts: &mut RemovalFacts,
        decision: impl Fn(&RemovalFacts) -> Result<T, Box<Queries>>,
    ) -> T {
        facts.catalog = CATALOG.clone();
        facts.now = at(self.seconds);
        loop {
            let queries = match decision(facts) {
                Ok(decided) => return decided,
                Err(queries) => queries,
            };
            let read = |key: &ObjectKey| self.readable(&key.kind).map(|()| self.objects.get(key));
            for key in queries.metadata {
                facts.metadata.insert(key.clone(), read(&key).map(|it| it.map(|it| it.1.clone())));
            }
            for key in queries.bodies {
                facts.bodies.insert(key.clone(), read(&key).map(|it| it.map(|it| it.0.clone())));
            }
            for selector in queries.lists {
                let listed =
                    self.selected(&selector).map(|all| all.map(|it| it.1.clone()).collect());
                facts.lists.insert(selector, listed);
            }
            for selector in queries.body_lists {
                let listed =
                    self.selected(&selector).map(|all| all.map(|it| it.0.clone()).collect());
                facts.body_lists.insert(selector, listed);
            }
            facts.contents.extend(queries.contents.iter().map(|it| (it.clone(), self.listing(it))));
            facts
                .neighbours
                .extend(queries.neighbours.iter().map(|it| (it.clone(), self.listing(it))));
            let may_delete = |it: ListQuery| (it.clone(), !self.undeletable.contains(&it.kind));
            facts.may_delete.extend(queries.may_delete.into_iter().map(may_delete));
            if queries.caller {
                facts.caller = Some(Ok(self.caller.clone()));
            }
        }
    }

    pub fn perform(&mut self, step: &RemovalStep) -> StepOutcome {
        match step {
            RemovalStep::Delete(proof, _) => self.delete(proof),
            RemovalStep::LetGo(held) => {
                if self
                    .objects
                    .get(&held.key)
                    .is_some_and(|(_, it)| marks::belongs_to(it, &crate::objects::stack("ours")))
                {
                    self.edit(&held.key, |mut object| {
                        object.remove("/metadata/labels", marks::STACK);
                        object.remove(
                            "/metadata/labels",
                            &marks::holder_label(&crate::objects::stack("ours")),
                        );
                        object
                    });
                }
                StepOutcome::Done
            }
            RemovalStep::Wait(wait) => self.wait(&wait.objects),
            RemovalStep::GiveUpAccess(last) => {
                for proof in last.chained.iter().map(|(proof, _)| proof).chain(&last.anchors) {
                    self.destroy(&proof.object().key);
                }
                StepOutcome::Done
            }
            RemovalStep::AwaitRecreation(_) | RemovalStep::AwaitKroFinalizer(_) => {
                StepOutcome::Changed
            }
            RemovalStep::ReleaseFinalizers(_) => step.simulated(),
            _ => StepOutcome::Done,
        }
    }

    fn wait(&mut self, objects: &[Live]) -> StepOutcome {
        let (mut gone, mut stuck) = (BTreeSet::new(), Vec::new());
        for awaited in objects {
            let now = self.objects.get(&awaited.key).map(|(_, live)| live.clone());
            match now.filter(|live| live.uid() == awaited.uid()) {
                None => drop(gone.insert(awaited.uid().to_owned())),
                Some(lease) if lease.label(RENEWED).is_some() => {
                    let now = json!(at(self.seconds));
                    self.edit(&lease.key, |lease| lease.with("spec.renewTime", now));
                }
                Some(lease) if lease.key.kind.kind == "Lease" => self.seconds += 3,
                Some(live) => stuck.push(live),
            }
        }
        StepOutcome::Waited { gone, stuck }
    }

    fn delete(&mut self, proof: &Proof) -> StepOutcome {
        let judged = proof.object();
        match self.objects.get(&judged.key) {
            None => return StepOutcome::Gone,
            Some((_, now))
                if (now.uid(), &now.meta.resource_version)
                    != (judged.uid(), &judged.meta.resource_version) =>
            {
                return StepOutcome::Changed;
            }
            Some(_) => {}
        }
        if proof.propagation() == Propagation::Orphan {
            self.disown(judged.uid());
        }
        self.destroy(&judged.key);
        if proof.propagation() == Propagation::Background
            && judged.key.kind.is_built_in()
            && self.all().all(|live| live.uid() != judged.uid())
        {
            return StepOutcome::Gone;
        }
        StepOutcome::Done
    }

    /// Takes the owner out of its dependents' references, and returns those that have none left.
    fn disown(&mut self, uid: &str) -> Vec<ObjectKey> {
        let is_dependent = |live: &&Live| live.meta.owner_references.iter().any(|it| it.uid == uid);
        let mut dependents: Vec<ObjectKey> =
            self.all().filter(is_dependent).map(|it| it.key.clone()).collect();
        for key in &dependents {
            self.edit(key, |object| {
                let others =
                    object.items("/metadata/ownerReferences").iter().filter(|it| it["uid"] != uid);
                let others: Value = others.cloned().collect();
                object.with("metadata.ownerReferences", others)
            });
        }
        dependents.retain(|key| self.objects[key].1.meta.owner_references.is_empty());
        dependents
    }

    fn destroy(&mut self, key: &ObjectKey) {
        let Some((object, live)) = self.objects.get(key).cloned() else { return };
        self.destroyed.insert(live.uid().to_owned());
        if self.is_operator_dead && live.meta.finalizers.iter().any(|name| name == FINALIZER) {
            return self.edit(key, Build::terminating);
        }
        self.objects.remove(key);
        let (id, defined) = (kro::apply_set_id(key), defined_kind(&object).filter(|_| key.is(CRD)));
        let follows = |other: &&Live| {
            (key.is(NAMESPACE) && other.key.namespace() == Some(&key.name))
                || defined.as_ref() == Some(&other.key.kind)
                || (kro::has_finalizer(&live) && other.label(kro::PART_OF) == Some(&id))
        };
        let followers: Vec<ObjectKey> =
            self.all().filter(follows).map(|it| it.key.clone()).collect();
        for follower in followers {
            // kro deletes a Job without propagation.
            if follower.kind.kind == "Job" && !key.is(NAMESPACE) {
                let uid = self.objects.get(&follower).map(|(_, job)| job.uid().to_owned());
                self.disown(&uid.unwrap_or_default());
            }
            self.destroy(&follower);
        }
        for orphan in self.disown(live.uid()) {
            self.destroy(&orphan);
        }
        self.reclaim_volume_of(live.uid());
        self.register_again(object);
    }

    /// Deletes or releases a deleted claim's volume. A volume that names its provisioner's workload
    /// is deleted only while that is there.
    fn reclaim_volume_of(&mut self, claim: &str) {
        let mut volumes = self.objects.values().map(|(object, _)| object);
        let Some(volume) = volumes.find(|it| it.text("/spec/claimRef/uid") == Some(claim)) else {
            return;
        };
        let is_served = !self.is_operator_dead && self.runs(volume.annotation(WORKLOAD));
        let key = volume.key();
        if is_served && volume.text("/spec/persistentVolumeReclaimPolicy") == Some("Delete") {
            self.destroy(&key);
        } else {
            self.edit(&key, |volume| volume.with("status.phase", "Released"));
        }
    }

    fn register_again(&mut self, deleted: Object) {
        let workload = deleted.annotation(WORKLOAD).filter(|_| deleted.kind().contains("Webhook"));
        if workload.is_some() && self.runs(workload) {
            let uid = format!("{}+", deleted.uid());
            self.put(deleted.with("metadata.uid", uid));
        }
    }

    fn runs(&self, workload: Option<&str>) -> bool {
        workload.is_none_or(|id| self.all().any(|live| live.uid() == id))
    }
}
