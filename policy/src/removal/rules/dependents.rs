//! The delete rule for dependents: what the garbage collector deletes with an object counts as our
//! delete.

use super::{DeleteRole, DeleteSubject, Objection, RuleResult, check};
use crate::hook::is_job_or_pod;
use crate::identity::{GroupKind, PERSISTENT_VOLUME, POD, STATEFUL_SET, VOLUME_CLAIM};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::JsonFields;
use crate::removal::lookahead::Ancestry;
use crate::removal::order::is_workload;
use crate::removal::view::OwnerState;
use crate::removal::{
    Fact, KeepReason, KeptObject, ListQuery, ListingPlace, RemovalPurpose, RemovalView,
    UnknownFact, Unlisted, collect_facts,
};
use std::collections::BTreeSet;

/// An object's direct dependents, by what is to become of them.
#[derive(Default)]
pub struct Cascade<'a> {
    pub taken: Vec<&'a Live>,
    /// The dependents that must stay. If there are any, the delete orphans all dependents, and
    /// `taken` are deleted afterwards.
    pub spared: Vec<KeptObject>,
    pub unlisted: Option<Unlisted>,
}

impl Cascade<'_> {
    pub fn orphans(&self) -> bool {
        !self.spared.is_empty() || matches!(self.unlisted, Some(Unlisted::Orphaned(_)))
    }
}

/// The kinds that could not be listed, each with why.
type UnlistedKinds<'a> = Vec<&'a (GroupKind, UnknownFact)>;

pub fn may_go(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    cascade(view, subject).map(drop)
}

pub fn cascade<'a>(
    view: &RemovalView<'a>,
    subject: &DeleteSubject,
) -> Result<Cascade<'a>, Objection> {
    let mut cascade = Cascade::default();
    // An occupant's dependents are in the same namespace, and are judged as occupants.
    if subject.role == DeleteRole::Occupant {
        return Ok(cascade);
    }
    let (mut dependents, gaps) = direct(view, subject.live)?;
    dependents.retain(|live| !subject.comes_from(live));
    let verdicts: Vec<RuleResult> = dependents
        .iter()
        .map(|live| check(view, &subject.taking(live, DeleteRole::Dependent)))
        .collect();
    let mut is_approved = true;
    for (live, verdict) in dependents.into_iter().zip(verdicts) {
        match verdict.err().map(Objection::into_keep_reason).transpose()? {
            None | Some(KeepReason::NotApproved) if has_other_owner(view, subject, live)? => {}
            None => cascade.taken.push(live),
            Some(KeepReason::NotApproved) => is_approved = false,
            Some(keep_reason @ KeepReason::Doubt(_)) => return Err(keep_reason.into()),
            Some(keep_reason) if can_orphan(view, subject, live, &keep_reason) => {
                cascade.spared.push(KeptObject::new(live, keep_reason))
            }
            Some(keep_reason) => {
                return Err(KeepReason::Cascades(live.key.clone(), Box::new(keep_reason)).into());
            }
        }
    }
    // When the owner is itself a dependent, the topmost owner makes this choice.
    if !gaps.is_empty() && (subject.parent.is_none() || subject.role == DeleteRole::KroChild) {
        cascade.unlisted = Some(handle_unlisted_kinds(view, subject, &cascade, &gaps)?);
    }
    if is_approved { Ok(cascade) } else { Err(KeepReason::NotApproved.into()) }
}

/// Decides how to delete an owner when some kinds cannot be listed. A namespace's admin cannot list
/// every kind, and other teams' kinds break. Neither may stop all deletes for good, so the owner
/// orphans its dependents, and the checked ones are deleted afterwards. That must not leave pods
/// running, though.
fn handle_unlisted_kinds(
    view: &RemovalView,
    owner: &DeleteSubject,
    cascade: &Cascade,
    gaps: &UnlistedKinds,
) -> Fact<Unlisted> {
    let kinds = gaps.iter().map(|(kind, _)| kind.clone()).collect();
    let key = &owner.live.key;
    let can_ask =
        owner.role != DeleteRole::KroChild && !view.is_last_step() && !key.kind.is_definition();
    // A replacement keeps no record, so after a crash an orphaned ReplicaSet would run on
    // unnoticed.
    let can_resume = view.request.purpose != RemovalPurpose::Replace
        || cascade.taken.is_empty()
        || is_job_or_pod(key);
    let sees_children = !gaps.iter().any(|(kind, _)| is_made_by(kind, &key.kind));
    let places: BTreeSet<ListQuery> = cascade
        .taken
        .iter()
        .map(|it| ListQuery::of(it.key.kind.clone(), it.key.namespace()))
        .collect();
    if !cascade.spared.is_empty()
        || (can_ask
            && can_resume
            && sees_children
            && !collect_facts(places.iter().map(|it| view.may_delete(it)))?.contains(&false))
    {
        return Ok(Unlisted::Orphaned(kinds));
    }
    // A list that fails may work later. A right may never come, and an aggregated API may never
    // return.
    let may_pass = |(kind, why): &&&(GroupKind, UnknownFact)| {
        !kind.kind.is_empty() && matches!(why, UnknownFact::Failed(_))
    };
    match gaps.iter().find(may_pass) {
        Some((_, why)) => Err(why.clone()),
        None => Ok(Unlisted::Collected(kinds)),
    }
}

/// Whether the owner's controller makes objects of this built-in kind, which orphaning would leak.
fn is_made_by(kind: &GroupKind, owner: &GroupKind) -> bool {
    if !owner.is_built_in() {
        return is_workload(kind);
    }
    let made: &[&str] = match owner.kind.as_str() {
        "CronJob" => &["Job"],
        "DaemonSet" | "StatefulSet" => &["ControllerRevision", "Pod"],
        "Deployment" => &["ReplicaSet"],
        "Job" | "ReplicaSet" | "ReplicationController" => &["Pod"],
        "Pod" => &["PersistentVolumeClaim"],
        "Service" => &["EndpointSlice"],
        _ => &[],
    };
    kind.is_built_in() && made.contains(&kind.kind.as_str())
}

fn can_orphan(
    view: &RemovalView,
    owner: &DeleteSubject,
    dependent: &Live,
    keep_reason: &KeepReason,
) -> bool {
    let manifest = view.request.declared.get(&dependent.key);
    // Only a delete that we send ourselves can ask for orphaning.
    owner.parent.is_none()
        && owner.role != DeleteRole::KroChild
        && !view.is_last_step()
        // An orphaned ReplicaSet would run on, for the sake of one pod's claim.
        && !matches!(keep_reason, KeepReason::Cascades(..))
        // The next deploy would put the reference back, and the collector would then act on it.
        && manifest.is_none_or(|manifest| manifest.items("/metadata/ownerReferences").is_empty())
}

fn has_other_owner(view: &RemovalView, subject: &DeleteSubject, dependent: &Live) -> Fact<bool> {
    let references = dependent.meta.owner_references.iter();
    for reference in references.filter(|owner| owner.uid != subject.live.uid()) {
        let stays = match view.owner(dependent, reference)? {
            OwnerState::There(owner) => view.ancestry(owner)? != Ancestry::Going,
            OwnerState::Gone => false,
            OwnerState::Unresolvable => true,
        };
        if stays {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The dependents that go with the object, at any depth.
pub fn taken<'a>(
    view: &RemovalView<'a>,
    subject: &DeleteSubject,
) -> Result<Vec<&'a Live>, Objection> {
    let mut found = Vec::new();
    for live in cascade(view, subject)?.taken.into_iter().filter(|live| !live.is_terminating()) {
        found.push(live);
        found.extend(taken(view, &subject.taking(live, DeleteRole::Dependent))?);
    }
    Ok(found)
}

/// The dependents that go with the object, and that a preview shows.
pub fn shown<'a>(
    view: &RemovalView<'a>,
    subject: &DeleteSubject,
) -> Result<Vec<&'a Live>, Objection> {
    Ok(taken(view, subject)?.into_iter().filter(|live| is_shown(view, live)).collect())
}

/// Whether a preview lists this dependent. Pods, ReplicaSets and the like come and go, so their
/// owner stands for them.
pub fn is_shown(view: &RemovalView, dependent: &Live) -> bool {
    holds_data(dependent)
        || dependent.key.kind.is_definition()
        || view.inventory.contains_key(&dependent.key)
}

/// Whether the object is a volume or a claim. A generic ephemeral volume's claim does not count,
/// since it lives and dies with its pod.
pub fn holds_data(live: &Live) -> bool {
    let is_ephemeral = live
        .meta
        .owner_references
        .iter()
        .any(|owner| owner.controller && owner.group_kind().is(POD));
    (live.key.is(VOLUME_CLAIM) && !is_ephemeral) || live.key.is(PERSISTENT_VOLUME)
}

fn direct<'a>(view: &RemovalView<'a>, owner: &Live) -> Fact<(Vec<&'a Live>, UnlistedKinds<'a>)> {
    let places = match owner.key.namespace() {
        Some(namespace) => vec![ListingPlace::Namespace(namespace.to_owned())],
        // A controller may own objects anywhere. Nothing is gained by reading the whole cluster
        // for each ClusterRole.
        None if !owner.key.kind.is_built_in() && !owner.key.kind.is_definition() => {
            vec![ListingPlace::ClusterScope, ListingPlace::AllNamespaces]
        }
        None => {
            let used = || view.inventory.keys().filter_map(|key| key.namespace()).collect();
            let namespaces = view.memo.namespaces.get_or_init(used).iter();
            let others = namespaces.filter(|name| {
                !owner.key.is(crate::identity::NAMESPACE) || **name != owner.key.name
            });
            others
                .map(|name| ListingPlace::Namespace((*name).to_owned()))
                .chain([ListingPlace::ClusterScope])
                .collect()
        }
    };
    let mut dependents = Vec::new();
    let mut gaps = UnlistedKinds::new();
    for listing in collect_facts(places.iter().map(|place| view.neighbours(place)))? {
        for (kind, why) in &listing.gaps {
            if keeps_owner(view, owner, kind, why)? {
                return Err(why.clone());
            }
        }
        gaps.extend(listing.gaps.iter().filter(|(kind, _)| !kind.is_metrics()));
        dependents.extend(listing.owned_by(owner.uid()).filter(|live| view.has(live)));
    }
    Ok((dependents, gaps))
}

/// Whether a failed list of `kind` keeps the owner. A built-in kind that fails will soon work
/// again, and a StatefulSet's claims are data.
fn keeps_owner(
    view: &RemovalView,
    owner: &Live,
    kind: &GroupKind,
    why: &UnknownFact,
) -> Fact<bool> {
    if !matches!(why, UnknownFact::Forbidden(_)) {
        return Ok(kind.is_built_in());
    }
    if !owner.key.is(STATEFUL_SET) || !kind.is(VOLUME_CLAIM) {
        return Ok(false);
    }
    let policy = "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted";
    Ok(view.body(&owner.key)?.is_some_and(|set| set.text(policy) == Some("Delete")))
}
