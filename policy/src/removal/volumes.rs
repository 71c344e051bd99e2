//! Follows volume claims to their storage. A volume that its provisioner deletes is part of its
//! claim's delete, and any other is reported as left behind.

use super::order::DeleteOrder;
use super::planner::Agenda;
use super::rules::{DeleteRole, DeleteSubject};
use super::view::unless_forbidden;
use super::{Fact, ListQuery, PlannedDelete, RemovalStep, RemovalView, UnknownFact};
use crate::identity::{ObjectKey, PERSISTENT_VOLUME, STATEFUL_SET, VOLUME_CLAIM};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::report::left_behind::{LeftBehind, handle_of};
use crate::stack::inventory::{BoundVolume, Entry, ObjectRef};

/// A volume's reclaim policy: what becomes of it when its claim is gone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReclaimPolicy {
    Retain,
    Delete,
    /// The volume stays, and its data is erased.
    Recycle,
}

impl ReclaimPolicy {
    pub fn of(volume: &Object) -> Self {
        match volume.text("/spec/persistentVolumeReclaimPolicy") {
            Some("Delete") => Self::Delete,
            Some("Recycle") => Self::Recycle,
            _ => Self::Retain,
        }
    }
}

pub fn provisioner_of(volume: &Object) -> Option<&str> {
    volume.annotation("pv.kubernetes.io/provisioned-by").or(volume.text("/spec/csi/driver"))
}

fn is_bound_to(volume: &Object, claim: &ObjectRef) -> bool {
    volume.text("/spec/claimRef/uid") == Some(&claim.uid)
}

const TEMPLATES: &str = "/spec/volumeClaimTemplates";

/// Whether the StatefulSet would mount this claim. It names each claim after its template and pod.
fn would_mount(set: &Object, claim: &ObjectKey) -> bool {
    let (stem, ordinal) = claim.name.rsplit_once('-').unwrap_or_default();
    let mut templates = set.items(TEMPLATES).iter().filter_map(|it| it.text("/metadata/name"));
    ordinal.parse::<u32>().is_ok() && templates.any(|name| stem == format!("{name}-{}", set.name()))
}

/// The volume that a claim's `volumeName` refers to.
pub(super) enum ClaimBinding<'a> {
    Unbound,
    Bound(&'a Object),
    /// Bound to the volume of this name, which a namespace's admin may have no right to read.
    Unreadable(&'a str),
}

impl<'a> RemovalView<'a> {
    pub(super) fn binding(&self, claim: &ObjectRef) -> Fact<ClaimBinding<'a>> {
        let name = self.body(&claim.key)?.and_then(|claim| claim.text("/spec/volumeName"));
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            return Ok(ClaimBinding::Unbound);
        };
        match self.body(&ObjectKey::of(PERSISTENT_VOLUME, None, name)) {
            Err(UnknownFact::Forbidden(_)) => Ok(ClaimBinding::Unreadable(name)),
            read => Ok(read?
                .filter(|it| is_bound_to(it, claim))
                .map_or(ClaimBinding::Unbound, ClaimBinding::Bound)),
        }
    }

    /// The claim's volume, unless the stack itself declares that and so gives it a turn of its own.
    pub(super) fn bound_volume(&self, claim: &ObjectRef) -> Fact<Option<BoundVolume>> {
        let (name, uid) = match self.binding(claim)? {
            ClaimBinding::Bound(volume) if !self.inventory.contains_key(&volume.key()) => {
                (volume.name(), Some(volume.uid().to_owned()))
            }
            ClaimBinding::Unreadable(name) => (name, None),
            ClaimBinding::Bound(_) | ClaimBinding::Unbound => return Ok(None),
        };
        Ok(Some(BoundVolume { name: name.to_owned(), uid, claim: claim.clone() }))
    }

    /// The storage left behind by a PersistentVolume with the Retain policy. Deleting one deletes
    /// only the API object.
    pub(super) fn retained_storage(
        &self,
        subject: &DeleteSubject,
    ) -> Fact<Option<Box<LeftBehind>>> {
        let key = &subject.live.key;
        if !key.is(PERSISTENT_VOLUME) || subject.role == DeleteRole::Occupant {
            return Ok(None);
        }
        let volume =
            self.body(key)?.filter(|volume| ReclaimPolicy::of(volume) == ReclaimPolicy::Retain);
        let why = "its reclaim policy is Retain, so its storage outlasts it";
        Ok(volume.map(|volume| Box::new(LeftBehind::external_resource(volume, why))))
    }

    pub(super) fn claims_made_by(&self, set: &ObjectKey) -> Fact<Vec<&'a Live>> {
        let has_templates = |set: &&Object| !set.items(TEMPLATES).is_empty();
        let Some(set) = self.body(set)?.filter(has_templates) else { return Ok(Vec::new()) };
        let has_its_labels = |claim: &Live| {
            let mut labels = set.at("/spec/selector/matchLabels").as_object().into_iter().flatten();
            labels.all(|(name, value)| claim.label(name) == value.as_str())
        };
        let mut claims =
            unless_forbidden(self.list(&ListQuery::of(VOLUME_CLAIM, set.namespace())))?;
        claims.retain(|it| {
            would_mount(set, &it.key) && has_its_labels(it) && !self.inventory.contains_key(&it.key)
        });
        Ok(claims)
    }

    /// Whether a StatefulSet that is there now has inherited the claim from one that has gone.
    pub(super) fn is_inherited(&self, claim: &ObjectKey) -> Fact<bool> {
        let sets = self.list_bodies(&ListQuery::of(STATEFUL_SET, claim.namespace()));
        Ok(unless_forbidden(sets)?.into_iter().any(|set| would_mount(set, claim)))
    }

    pub(super) fn claim_left_behind(&self, claim: &ObjectRef) -> Fact<Option<LeftBehind>> {
        let why = if self.removal.retained.contains(&claim.key) {
            "a StatefulSet made it, and it is retained"
        } else {
            "a StatefulSet made it, and `teardown --delete-leftovers` deletes such claims"
        };
        let (body, handle) = match (self.body(&claim.key), self.binding(claim)) {
            (Err(UnknownFact::Forbidden(_)), _) => {
                return Ok(Some(LeftBehind::named(claim.key.clone(), why)));
            }
            (body, Ok(ClaimBinding::Bound(volume))) => (body?, handle_of(volume)),
            (body, _) => (body?, None),
        };
        Ok(body.map(|body| LeftBehind { handle, ..LeftBehind::object(body, why) }))
    }

    /// Awaits or reports a volume whose claim has gone. Returns whether it needs nothing more.
    pub(super) fn sweep_volume(
        &self,
        of: &Entry,
        bound: &BoundVolume,
        gone: &mut Vec<ObjectRef>,
        agenda: &mut Agenda<'a>,
    ) -> Fact<bool> {
        let key = bound.key();
        let claim = &bound.claim;
        if self.removal.told.contains(&key) || self.removal.retained.contains(&key) {
            return Ok(true);
        }
        if let Some(live) = self.metadata(&claim.key)?.filter(|live| live.uid() == claim.uid)
            && !self.is_departing(live)?
        {
            return Ok(true);
        }
        let volume = match self.body(&key) {
            Err(UnknownFact::Forbidden(_)) => {
                let why = format!(
                    "it may not be read, so whether it goes with {} is not known",
                    claim.key
                );
                agenda.steps.push(RemovalStep::Tell(Box::new(LeftBehind::named(key, why))));
                return Ok(false);
            }
            read => read?,
        };
        let Some(volume) = volume else {
            gone.extend(bound.uid.clone().map(|uid| ObjectRef { key, uid }));
            return Ok(true);
        };
        let why = match ReclaimPolicy::of(volume) {
            _ if !is_bound_to(volume, claim) => return Ok(true),
            ReclaimPolicy::Recycle => return Ok(true),
            ReclaimPolicy::Retain => {
                format!("its reclaim policy is Retain, so it outlasts {}", claim.key)
            }
            // An earlier teardown has deleted the claim, and waited in vain.
            ReclaimPolicy::Delete if self.request.forget && !self.is_gone(&claim.uid) => {
                "its provisioner has not deleted it".to_owned()
            }
            ReclaimPolicy::Delete => {
                if self.removal.is_undecided(&key) {
                    let deletion = PlannedDelete::new(
                        Live::of(volume),
                        Some(of.key.clone()),
                        DeleteOrder::LEFTOVERS,
                    );
                    agenda.steps.push(RemovalStep::Follow(deletion));
                }
                return Ok(false);
            }
        };
        agenda.steps.push(RemovalStep::Tell(Box::new(LeftBehind::object(volume, why))));
        Ok(false)
    }
}
