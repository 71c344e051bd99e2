//! Records an object's descendants and volumes in its entry, before that object is deleted.

use super::planner::Candidate;
use super::rules::{DeleteRole, DeleteSubject, Objection, dependents, namespace};
use super::{RemovalView, collect_facts};
use crate::identity::{NAMESPACE, STATEFUL_SET, VOLUME_CLAIM};
use crate::kro;
use crate::kubernetes::live::Live;
use crate::stack::inventory::{Entry, ObjectRef};
use std::collections::BTreeSet;

impl<'a> RemovalView<'a> {
    /// The entry, updated to list everything that goes with the object. None if it does already.
    pub(super) fn entry_with_descendants(
        &self,
        candidate: &Candidate,
        cascade: &dependents::Cascade<'a>,
    ) -> Result<Option<Entry>, Objection> {
        let subject = &candidate.subject;
        let key = candidate.goes_with.unwrap_or(&subject.live.key);
        let Some(entry) = self.inventory.get(key) else { return Ok(None) };
        let mut noted = entry.clone();
        let mut going = vec![ObjectRef::from(subject.live)];
        if subject.role != DeleteRole::Occupant {
            going.extend(self.note_descendants(subject, cascade, &mut noted)?);
        }
        if !subject.live.is_terminating() {
            going.extend(self.unrecorded_descendants(subject)?);
        }
        let claims = going.iter().filter(|it| it.key.is(VOLUME_CLAIM));
        for volume in
            collect_facts(claims.map(|claim| self.bound_volume(claim)))?.into_iter().flatten()
        {
            if !noted.volumes.contains(&volume) {
                noted.volumes.push(volume);
            }
        }
        // A replacement takes over the claims, and those of an occupant go with the namespace.
        if self.request.purpose != super::RemovalPurpose::Replace && !entry.key.is(NAMESPACE) {
            let sets = going.iter().filter(|it| it.key.is(STATEFUL_SET));
            let mut made = collect_facts(sets.map(|set| self.claims_made_by(&set.key)))?.concat();
            made.retain(|claim| going.iter().all(|other| other.uid != claim.uid()));
            noted.made_claims = merged(&noted.made_claims, &made);
        }
        Ok((noted != *entry).then_some(noted))
    }

    /// Adds the object's children and dependents to `entry`. Returns all descendants, and not only
    /// those that the entry needs.
    fn note_descendants(
        &self,
        subject: &DeleteSubject,
        cascade: &dependents::Cascade<'a>,
        entry: &mut Entry,
    ) -> Result<Vec<ObjectRef>, Objection> {
        let mut children = Vec::new();
        let mut found = Vec::new();
        kro::guard::collect_family(self, subject, &mut children, &mut found)?;
        let mut taken = Vec::new();
        if !subject.live.is_terminating() && subject.role != DeleteRole::KroChild {
            taken = dependents::taken(self, subject)?;
        }
        found.extend(taken.iter().filter(|live| dependents::is_shown(self, live)));
        let mut orphans = Vec::new();
        for live in cascade.taken.iter().filter(|_| cascade.orphans()) {
            let is_listed = !cascade.spared.is_empty() || dependents::is_shown(self, live);
            if is_listed { found.push(live) } else { orphans.push(*live) }
        }
        // A dependent that has lost its reference since an earlier attempt is no longer one.
        if subject.role == DeleteRole::Recorded && !subject.live.is_terminating() {
            entry.dependents.clear();
            entry.orphans.clear();
            entry.orphans_dependents = false;
        }
        entry.children = merged(&entry.children, &children);
        entry.dependents = merged(&entry.dependents, &found);
        entry.orphans = merged(&entry.orphans, &orphans);
        entry.orphans_dependents |= cascade.orphans();
        let descendants = children.into_iter().chain(found).chain(taken);
        Ok(descendants.map(ObjectRef::from).collect())
    }

    /// The objects that go with this one although no entry lists them: a namespace's occupants, and
    /// the children of an occupying kro instance, wherever they are.
    pub(super) fn unrecorded_descendants(
        &self,
        subject: &DeleteSubject,
    ) -> Result<Vec<ObjectRef>, Objection> {
        let mut occupants = Vec::new();
        let mut children = Vec::new();
        let mut shown = Vec::new();
        if subject.role == DeleteRole::Occupant {
            kro::guard::collect_family(self, subject, &mut children, &mut shown)?;
        } else if subject.role == DeleteRole::Recorded && subject.live.key.is(NAMESPACE) {
            occupants = namespace::occupants_to_delete(self, subject)?;
        }
        for live in &occupants {
            let occupant = subject.taking(live, DeleteRole::Occupant);
            kro::guard::collect_family(self, &occupant, &mut children, &mut shown)?;
        }
        Ok(occupants.iter().chain(children).chain(shown).map(ObjectRef::from).collect())
    }
}

fn merged(known: &[ObjectRef], more: &[&Live]) -> Vec<ObjectRef> {
    let more = more.iter().copied().map(ObjectRef::from);
    known.iter().cloned().chain(more).collect::<BTreeSet<_>>().into_iter().collect()
}
