//! Plans the next steps of a removal.
//!
//! A plan holds steps of one urgency only: blocks, or else retains, or else entries to record, or
//! else deletes and waits. So an object is never deleted beside a decision that would have kept it.

use super::order::{DeleteOrder, is_podless, is_workload};
use super::rules::{self, DeleteRole, DeleteSubject, Objection, dependents, namespace};
use super::step::DeleteReporting;
use super::{
    AccessRemoval, KeepReason, KeptObject, Phase, PlannedDelete, Proof, ProofBasis, Propagation,
    Queries, Removal, RemovalFacts, RemovalPurpose, RemovalStep, RemovalView, RemovalWait,
    WaitLimit, Waiver,
};
use crate::identity::{CRD, DEPLOYMENT, NAMESPACE, ObjectKey};
use crate::kro;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::JsonFields;
use crate::stack::inventory::{Entry, EntryOrigin, ObjectRef};
use std::collections::{BTreeMap, BTreeSet};

/// The most namespaces deleted at once, so that each delete soon follows the lists that proved it
/// empty.
const MAX_NAMESPACES_PER_PLAN: usize = 16;

impl Removal<'_> {
    /// Returns the next steps, or the reads that they need first. No steps means that the phase is
    /// over.
    pub fn plan(&self, facts: &RemovalFacts) -> Result<Vec<RemovalStep>, Box<Queries>> {
        self.decide(facts, |view| view.next_steps())
    }
}

pub(super) struct Candidate<'a> {
    pub subject: DeleteSubject<'a>,
    pub goes_with: Option<&'a ObjectKey>,
    pub turn: DeleteOrder,
}

#[derive(Default)]
pub(super) struct Agenda<'a> {
    /// The objects to judge, by UID, since one object can be both recorded and a descendant.
    candidates: BTreeMap<&'a str, Candidate<'a>>,
    pub steps: Vec<RemovalStep>,
    blocked: BTreeSet<(ObjectKey, String)>,
}

impl<'a> Agenda<'a> {
    pub fn add(&mut self, candidate: Candidate<'a>) {
        let uid = candidate.subject.live.uid();
        if candidate.subject.role == DeleteRole::Recorded || !self.candidates.contains_key(uid) {
            self.candidates.insert(uid, candidate);
        }
    }

    /// Adds a step that blocks on the object or, with `--forget`, drops it from the record.
    pub fn block(&mut self, view: &RemovalView, held: KeptObject) {
        if view.removal.is_kept_or_blocked(&held.key)
            && held.keep_reason != KeepReason::NeedsOperator
        {
            return;
        }
        let lets_go =
            view.request.forget && !matches!(held.keep_reason, KeepReason::AmbiguousEscape(_));
        let reason = if lets_go { String::new() } else { held.keep_reason.to_string() };
        if self.blocked.insert((held.key.clone(), reason)) {
            self.steps.push(if lets_go {
                RemovalStep::LetGo(held)
            } else {
                RemovalStep::Block(held)
            });
        }
    }

    /// The steps of the highest urgency.
    fn most_urgent(mut self) -> Vec<RemovalStep> {
        let urgency = |step: &RemovalStep| match step {
            RemovalStep::Block(_) => 0,
            RemovalStep::Retain(_) | RemovalStep::LetGo(_) => 1,
            RemovalStep::Record(_)
            | RemovalStep::Tell(_)
            | RemovalStep::ReleaseFinalizers(_)
            | RemovalStep::AwaitKroFinalizer(_) => 2,
            _ => 3,
        };
        let highest = self.steps.iter().map(urgency).min();
        self.steps.retain(|step| Some(urgency(step)) == highest);
        self.steps
    }
}

impl<'a> RemovalView<'a> {
    fn next_steps(&self) -> Vec<RemovalStep> {
        let mut agenda = self.agenda();
        if self.removal.is_stopped {
            agenda
                .steps
                .retain(|step| matches!(step, RemovalStep::Forget(..) | RemovalStep::Tell(_)));
            agenda.candidates.clear();
        }
        if !agenda.steps.is_empty() {
            return agenda.most_urgent();
        }
        let mut candidates: Vec<Candidate> =
            std::mem::take(&mut agenda.candidates).into_values().collect();
        candidates.sort_by_key(|candidate| (candidate.turn, &candidate.subject.live.key));
        // One instance that stays can keep another, whichever wave that is in.
        let judges_all = self.phase() == Some(Phase::CustomResources) || self.is_last_step();
        let under_way = self.removal.deleting.values().next().map(|deletion| deletion.turn);
        let turn = under_way.or(candidates.first().map(|first| first.turn).filter(|_| !judges_all));
        candidates.retain(|candidate| turn.is_none_or(|turn| candidate.turn == turn));
        if !judges_all && candidates.iter().all(|it| it.subject.live.key.is(NAMESPACE)) {
            candidates.truncate(MAX_NAMESPACES_PER_PLAN);
        }
        let postponed = self.judge(&candidates, &mut agenda);
        if agenda.steps.is_empty() && under_way.is_some() {
            return vec![self.wait_for_deletions()];
        }
        if agenda.steps.is_empty() {
            for held in postponed {
                agenda.block(self, held);
            }
        }
        if agenda.steps.is_empty() && !self.removal.is_stopped {
            self.delete_finalized_occupants(&mut agenda);
        }
        agenda.most_urgent()
    }

    /// Collects what is left to do in this phase.
    fn agenda(&self) -> Agenda<'a> {
        let mut agenda = Agenda::default();
        // What a let-go object needs is retained now, as a later phase will not know of that
        // object.
        let is_due = |entry: &&Entry| {
            entry.phase == self.phase()
                || (entry.phase > self.phase()
                    && !self.removal.let_go.is_empty()
                    && self.is_needed_by_what_was_let_go(&entry.key))
        };
        for entry in self.inventory.values().filter(is_due) {
            if !self.removal.is_undecided(&entry.key) {
                continue;
            }
            agenda.steps.extend(kro::guard::record_generated_crd(self, entry));
            match self.metadata(&entry.key) {
                Ok(Some(live)) => {
                    let is_its_phase = entry.phase == self.phase();
                    if is_its_phase {
                        self.sweep_ahead(entry, &mut agenda);
                    }
                    agenda.add(Candidate {
                        subject: DeleteSubject::new(live, DeleteRole::Recorded),
                        goes_with: None,
                        turn: if is_its_phase {
                            DeleteOrder::of(live, entry.wave)
                        } else {
                            DeleteOrder::LEFTOVERS
                        },
                    })
                }
                Ok(None) => self.sweep(entry, &mut agenda),
                Err(unknown) => {
                    let keep_reason = KeepReason::Doubt(unknown);
                    agenda
                        .block(self, KeptObject { key: entry.key.clone(), live: None, keep_reason })
                }
            }
        }
        // The claims in a provisioner's own namespace cannot wait for that namespace's turn.
        if self.phase() == Some(Phase::DefinitionOperators) {
            let homes =
                self.inventory.values().filter(|it| it.phase == Some(Phase::OperatorNamespaces));
            for home in homes {
                self.sweep_storage(home, &mut Vec::new(), &mut agenda);
            }
        }
        agenda
    }

    fn is_needed_by_what_was_let_go(&self, key: &ObjectKey) -> bool {
        let let_go = &self.removal.let_go;
        let is_needed_by_its_pods = || {
            let Ok(Some(live)) = self.metadata(key) else { return false };
            let verdict =
                rules::in_use::no_pod_needs(self, &DeleteSubject::new(live, DeleteRole::Recorded));
            match verdict {
                Err(Objection::Retain(KeepReason::NeededBy { user, .. })) => let_go.contains(&user),
                verdict => matches!(verdict, Err(Objection::Retain(KeepReason::Doubt(_)))),
            }
        };
        self.needs().users_of(key).any(|user| let_go.contains(user))
            || (let_go.iter().any(|it| !it.kind.is_built_in()) && is_needed_by_its_pods())
    }

    /// Checks each candidate against the rules, and adds the resulting steps. Returns the objects
    /// that must wait for another's delete.
    fn judge(&self, candidates: &[Candidate], agenda: &mut Agenda) -> Vec<KeptObject> {
        let mut postponed = Vec::new();
        let mut cleared = Vec::new();
        let mut waits = Vec::<RemovalWait>::new();
        for candidate in candidates {
            let live = candidate.subject.live;
            match self.authorize_delete(candidate) {
                Ok(step) => cleared.push((candidate.turn, step)),
                // An orphan that was retained would run on, and the record would not know of it.
                Err(Objection::Retain(keep_reason @ KeepReason::Doubt(_)))
                    if self.mention_of(candidate) == DeleteReporting::Implied =>
                {
                    agenda.block(self, KeptObject::new(live, keep_reason))
                }
                Err(Objection::Retain(keep_reason)) => {
                    agenda.steps.push(self.retain(candidate, keep_reason))
                }
                Err(Objection::Block(all)) => {
                    for held in all {
                        agenda.block(self, held);
                    }
                }
                Err(Objection::Postpone(keep_reason)) => {
                    postponed.push(KeptObject::new(live, keep_reason))
                }
                Err(Objection::ReleaseFinalizers(objects)) => {
                    agenda.steps.retain(|step| !matches!(step, RemovalStep::ReleaseFinalizers(_)));
                    agenda.steps.push(RemovalStep::ReleaseFinalizers(objects));
                }
                Err(Objection::Wait(wait)) => {
                    let first =
                        |wait: &RemovalWait| wait.objects.first().map(|it| it.uid().to_owned());
                    match waits.iter_mut().find(|other| first(other) == first(&wait)) {
                        Some(same) => same.subjects.push(live.clone()),
                        None => waits.push(RemovalWait { subjects: vec![live.clone()], ..*wait }),
                    }
                }
            }
        }
        self.check_waivers(&cleared, agenda);
        // Whatever is waited for may yet keep one of the others.
        if !waits.is_empty()
            && (self.is_last_step() || self.phase() == Some(Phase::CustomResources))
        {
            cleared.clear();
        }
        agenda.steps.extend(waits.into_iter().map(RemovalStep::Wait));
        let is_delete =
            |step: &RemovalStep| matches!(step, RemovalStep::Delete(..) | RemovalStep::Follow(_));
        if self.is_last_step()
            && !cleared.is_empty()
            && cleared.len() == self.inventory.len()
            && cleared.iter().all(|(_, step)| is_delete(step))
        {
            agenda.steps.push(give_up_access(cleared.into_iter().map(|(_, step)| step)));
            return postponed;
        }
        let first = cleared.first().map(|(turn, _)| *turn);
        cleared.retain(|(turn, _)| Some(*turn) == first);
        agenda.steps.extend(cleared.into_iter().map(|(_, step)| step));
        postponed
    }

    fn retain(&self, candidate: &Candidate, keep_reason: KeepReason) -> RemovalStep {
        let live = candidate.subject.live;
        let entry = self
            .inventory
            .get(&live.key)
            .filter(|_| candidate.subject.role == DeleteRole::Recorded);
        if entry.is_some_and(|entry| self.lets_go(entry, &keep_reason)) {
            RemovalStep::LetGo(KeptObject::new(live, keep_reason))
        } else {
            RemovalStep::Retain(KeptObject::new(live, keep_reason))
        }
    }

    /// Whether a retained object leaves the record, with the stack's marks taken off it.
    fn lets_go(&self, entry: &Entry, keep_reason: &KeepReason) -> bool {
        let home = entry.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
        let home = home.and_then(|key| self.inventory.get(&key));
        let is_operators =
            |it: &Entry| matches!(it.phase, Some(Phase::Operators | Phase::DefinitionOperators));
        match (self.request.purpose, keep_reason) {
            (RemovalPurpose::Replace, _) | (_, KeepReason::Declared | KeepReason::NotApproved) => {
                false
            }
            _ if self.request.forget => true,
            // Without its entry, the next removal would take what it needs.
            _ if self.needs().retains_something_for(&entry.key) => false,
            _ if is_workload(&entry.key.kind) && self.has_pod_with_needs(&entry.key) => false,
            _ if entry.key.is(CRD) && self.inventory.values().any(is_operators) => false,
            // Its entry is all that saves it from going with a disposable namespace.
            (_, KeepReason::AdoptedClaim) => !home.is_some_and(Entry::may_delete_contents),
            (purpose, KeepReason::KeepMark(_) | KeepReason::Unproven(_)) => {
                purpose == RemovalPurpose::Teardown && entry.origin == EntryOrigin::Adopted
            }
            _ => keep_reason.ends_ownership(),
        }
    }

    /// Whether an old pod of the workload needs something that its manifest no longer names.
    fn has_pod_with_needs(&self, workload: &ObjectKey) -> bool {
        let is_near =
            |entry: &&Entry| entry.phase.is_some() && entry.key.namespace == workload.namespace;
        let mut objects =
            self.inventory.values().filter(is_near).filter_map(|it| self.metadata(&it.key).ok()?);
        objects.any(|live| {
            let verdict = rules::in_use::no_pod_needs(self, &DeleteSubject::new(live, DeleteRole::Recorded));
            matches!(verdict, Err(Objection::Retain(KeepReason::NeededBy { user, .. })) if *user == *workload)
                && self.stays_ours(&live.key)
        })
    }

    /// The next step toward the object's delete, if no rule objects. Only this makes a proof.
    fn authorize_delete(&self, candidate: &Candidate) -> Result<RemovalStep, Objection> {
        let subject = &candidate.subject;
        let live = candidate.subject.live;
        self.waivers.take();
        rules::check(self, subject)?;
        let mut deletion = PlannedDelete {
            waivers: self.waivers.take(),
            mention: self.mention_of(candidate),
            ..PlannedDelete::new(live.clone(), candidate.goes_with.cloned(), candidate.turn)
        };
        if subject.role == DeleteRole::Recorded && kro::guard::lacks_finalizer(self, live) {
            if kro::is_new(live, self.facts.now) && !self.removal.awaited.contains(live.uid()) {
                return Ok(RemovalStep::AwaitKroFinalizer(live.clone()));
            }
            deletion.may_be_recreated = true;
        }
        // Neither delete can orphan dependents: a terminating object is past that, and a kro child
        // is deleted as kro would do it.
        let cascade = if live.is_terminating() || subject.role == DeleteRole::KroChild {
            dependents::Cascade::default()
        } else {
            dependents::cascade(self, subject)?
        };
        if let Some(entry) = self.entry_with_descendants(candidate, &cascade)? {
            return Ok(RemovalStep::Record(entry));
        }
        deletion.storage = self.retained_storage(subject)?;
        if live.is_terminating() {
            return Ok(RemovalStep::Follow(deletion));
        }
        deletion.occupants = self.unrecorded_descendants(subject)?;
        let propagation =
            if cascade.orphans() { Propagation::Orphan } else { self.propagation(live) };
        deletion.unlisted = cascade.unlisted;
        deletion.spared = cascade.spared;
        Ok(RemovalStep::Delete(Proof::new(live, self.basis(subject), propagation), deletion))
    }

    fn mention_of(&self, candidate: &Candidate) -> DeleteReporting {
        let live = candidate.subject.live;
        let entry = candidate.goes_with;
        let Some(entry) = entry.and_then(|key| self.inventory.get(key)) else {
            return DeleteReporting::Listed;
        };
        let is_among = |known: &[ObjectRef]| known.iter().any(|it| it.uid == live.uid());
        let is_leftover =
            is_among(&entry.made_claims) || self.removal.as_leftover(&live.key).is_some();
        if is_among(&entry.orphans) {
            DeleteReporting::Implied
        } else if is_leftover && self.request.delete_leftovers {
            DeleteReporting::Leftover
        } else {
            DeleteReporting::Listed
        }
    }

    fn basis(&self, subject: &DeleteSubject) -> ProofBasis {
        let origin = self.inventory.get(&subject.live.key).map(|entry| &entry.origin);
        match subject.role {
            DeleteRole::Occupant => ProofBasis::Occupant,
            DeleteRole::Dependent | DeleteRole::KroChild => ProofBasis::Descendant,
            _ if self.request.purpose == RemovalPurpose::Replace => ProofBasis::Replacement,
            _ if kro::is_recreated_by_kro(subject.live) => ProofBasis::RecreatedInstance,
            _ if matches!(origin, Some(EntryOrigin::GeneratedBy(_))) => ProofBasis::GeneratedCrd,
            _ if subject.live.key.kind.is_definition() => ProofBasis::Definition,
            DeleteRole::Recorded => ProofBasis::Member,
        }
    }

    /// Chooses the delete's propagation policy. A foreground delete costs the garbage collector
    /// several writes, and buys nothing for a Deployment with no pods.
    fn propagation(&self, live: &Live) -> Propagation {
        let body = live.key.is(DEPLOYMENT).then(|| self.body(&live.key).ok().flatten()).flatten();
        let version = Some(live.meta.resource_version.as_str());
        match body.filter(|body| body.text("/metadata/resourceVersion") == version) {
            Some(deployment) if is_podless(deployment) => Propagation::Background,
            _ => Propagation::usual_for(&live.key.kind),
        }
    }

    /// Blocks a delete if one `--let-kro-delete` name matches two objects, even of different
    /// instances.
    fn check_waivers(&self, cleared: &[(DeleteOrder, RemovalStep)], agenda: &mut Agenda) {
        let mut used: Vec<&Waiver> = self.removal.waivers.iter().collect();
        for (_, step) in cleared {
            let RemovalStep::Delete(_, deletion) = step else { continue };
            used.extend(&deletion.waivers);
            if let Some(keep_reason) =
                kro::guard::ambiguity(&used).filter(|_| !deletion.waivers.is_empty())
            {
                agenda.block(self, KeptObject::new(&deletion.object, keep_reason));
            }
        }
    }

    fn wait_for_deletions(&self) -> RemovalStep {
        RemovalStep::Wait(RemovalWait {
            objects: self.removal.deleting.values().map(|it| it.object.clone()).collect(),
            subjects: Vec::new(),
            wait_limit: if self.phase() == Some(Phase::Crds) {
                WaitLimit::Short
            } else {
                WaitLimit::Full
            },
            otherwise: None,
        })
    }

    /// Deletes early the occupants that have a finalizer, in namespaces that go with their
    /// occupants. The controllers that must finalize them still run then.
    fn delete_finalized_occupants(&self, agenda: &mut Agenda) {
        if self.phase() != Some(Phase::CustomResources)
            || self.request.purpose == RemovalPurpose::Replace
        {
            return;
        }
        for entry in self.inventory.values().filter(|it| it.key.is(NAMESPACE) && it.phase.is_some())
        {
            let Ok(Some(live)) = self.metadata(&entry.key) else { continue };
            let subject = DeleteSubject::new(live, DeleteRole::Recorded);
            if live.is_terminating()
                || !namespace::takes_occupants(self, live)
                || rules::check(self, &subject).is_err()
            {
                continue;
            }
            let occupants = namespace::occupants_to_delete(self, &subject).unwrap_or_default();
            let finalized = occupants
                .iter()
                .filter(|it| it.awaits_operator() && self.removal.is_undecided(&it.key));
            let candidates = finalized.map(|live| Candidate {
                subject: DeleteSubject::new(live, DeleteRole::Occupant),
                goes_with: Some(&entry.key),
                turn: DeleteOrder::OCCUPANTS,
            });
            self.judge(&candidates.collect::<Vec<_>>(), agenda);
        }
    }
}

fn give_up_access(steps: impl Iterator<Item = RemovalStep>) -> RemovalStep {
    let mut proofs = Vec::new();
    let mut deletions = Vec::new();
    for step in steps {
        match step {
            RemovalStep::Delete(proof, deletion) => {
                proofs.push(proof);
                deletions.push(deletion);
            }
            RemovalStep::Follow(deletion) => deletions.push(deletion),
            _ => {}
        }
    }
    RemovalStep::GiveUpAccess(AccessRemoval::new(proofs, deletions))
}
