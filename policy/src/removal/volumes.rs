//! Follows volume claims to their storage. A volume that its provisioner deletes is part of its
//! claim's delete, and any other is reported as left behind.

use super::order::Turn;
use super::planner::Agenda;
use super::rules::{Role, Subject};
use super::view::unless_forbidden;
use super::{Deletion, Fact, Selector, Step, Unknown, View};
use crate::identity::{ObjectKey, PERSISTENT_VOLUME, STATEFUL_SET, VOLUME_CLAIM};
use crate::inventory::{BoundVolume, Entry, ObjectRef};
use crate::left_behind::{LeftBehind, handle_of};
use crate::live::Live;
use crate::object::{Fields, Object};

/// A volume's reclaim policy: what becomes of it when its claim is gone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reclaim {
    Retain,
    Delete,
    /// The volume stays, and its data is erased.
    Recycle,
}

impl Reclaim {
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
pub(super) enum Binding<'a> {
    Unbound,
    Bound(&'a Object),
    /// Bound to the volume of this name, which a namespace's admin may have no right to read.
    Unreadable(&'a str),
}

impl<'a> View<'a> {
    pub(super) fn binding(&self, claim: &ObjectRef) -> Fact<Binding<'a>> {
        let name = self.body(&claim.key)?.and_then(|claim| claim.text("/spec/volumeName"));
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(Binding::Unbound) };
        match self.body(&ObjectKey::of(PERSISTENT_VOLUME, None, name)) {
            Err(Unknown::Forbidden(_)) => Ok(Binding::Unreadable(name)),
            read => Ok(read?
                .filter(|it| is_bound_to(it, claim))
                .map_or(Binding::Unbound, Binding::Bound)),
        }
    }

    /// The claim's volume, unless the stack itself declares that and so gives it a turn of its own.
    pub(super) fn bound_volume(&self, claim: &ObjectRef) -> Fact<Option<BoundVolume>> {
        let (name, uid) = match self.binding(claim)? {
            Binding::Bound(volume) if !self.inventory.contains_key(&volume.key()) => {
                (volume.name(), Some(volume.uid().to_owned()))
            }
            Binding::Unreadable(name) => (name, None),
            Binding::Bound(_) | Binding::Unbound => return Ok(None),
        };
        Ok(Some(BoundVolume { name: name.to_owned(), uid, claim: claim.clone() }))
    }

    /// The storage left behind by a PersistentVolume with the Retain policy. Deleting one deletes
    /// only the API object.
    pub(super) fn retained_storage(&self, subject: &Subject) -> Fact<Option<Box<LeftBehind>>> {
        let key = &subject.live.key;
        if !key.is(PERSISTENT_VOLUME) || subject.role == Role::Occupant {
            return Ok(None);
        }
        let volume = self.body(key)?.filter(|volume| Reclaim::of(volume) == Reclaim::Retain);
        let why = "its reclaim policy is Retain, so its storage outlasts it";
        Ok(volume.map(|volume| Box::new(LeftBehind::behind(volume, why))))
    }

    pub(super) fn claims_made_by(&self, set: &ObjectKey) -> Fact<Vec<&'a Live>> {
        let has_templates = |set: &&Object| !set.items(TEMPLATES).is_empty();
        let Some(set) = self.body(set)?.filter(has_templates) else { return Ok(Vec::new()) };
        let has_its_labels = |claim: &Live| {
            let mut labels = set.at("/spec/selector/matchLabels").as_object().into_iter().flatten();
            labels.all(|(name, value)| claim.label(name) == value.as_str())
        };
        let mut claims = unless_forbidden(self.list(&Selector::of(VOLUME_CLAIM, set.namespace())))?;
        claims.retain(|it| {
            would_mount(set, &it.key) && has_its_labels(it) && !self.inventory.contains_key(&it.key)
        });
        Ok(claims)
    }

    /// Whether a StatefulSet that is there now has inherited the claim from one that has gone.
    pub(super) fn is_inherited(&self, claim: &ObjectKey) -> Fact<bool> {
        let sets = self.list_bodies(&Selector::of(STATEFUL_SET, claim.namespace()));
        Ok(unless_forbidden(sets)?.into_iter().any(|set| would_mount(set, claim)))
    }

    pub(super) fn claim_left_behind(&self, claim: &ObjectRef) -> Fact<Option<LeftBehind>> {
        let why = if self.removal.retained.contains(&claim.key) {
            "a StatefulSet made it, and it is retained"
        } else {
            "a StatefulSet made it, and `teardown --delete-leftovers` deletes such claims"
        };
        let (body, handle) = match (self.body(&claim.key), self.binding(claim)) {
            (Err(Unknown::Forbidden(_)), _) => {
                return Ok(Some(LeftBehind::named(claim.key.clone(), why)));
            }
            (body, Ok(Binding::Bound(volume))) => (body?, handle_of(volume)),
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
            Err(Unknown::Forbidden(_)) => {
                let why = format!(
                    "it may not be read, so whether it goes with {} is not known",
                    claim.key
                );
                agenda.steps.push(Step::Tell(Box::new(LeftBehind::named(key, why))));
                return Ok(false);
            }
            read => read?,
        };
        let Some(volume) = volume else {
            gone.extend(bound.uid.clone().map(|uid| ObjectRef { key, uid }));
            return Ok(true);
        };
        let why = match Reclaim::of(volume) {
            _ if !is_bound_to(volume, claim) => return Ok(true),
            Reclaim::Recycle => return Ok(true),
            Reclaim::Retain => {
                format!("its reclaim policy is Retain, so it outlasts {}", claim.key)
            }
            // An earlier teardown has deleted the claim, and waited in vain.
            Reclaim::Delete if self.request.forget && !self.is_gone(&claim.uid) => {
                "its provisioner has not deleted it".to_owned()
            }
            Reclaim::Delete => {
                if self.removal.is_open(&key) {
                    let deletion =
                        Deletion::new(Live::of(volume), Some(of.key.clone()), Turn::LEFTOVERS);
                    agenda.steps.push(Step::Follow(deletion));
                }
                return Ok(false);
            }
        };
        agenda.steps.push(Step::Tell(Box::new(LeftBehind::object(volume, why))));
        Ok(false)
    }
}
