//! The delete rule that a namespace must be empty, whether we, kro or the garbage collector would
//! delete it.

use super::{DeleteRole, DeleteSubject, Objection, RuleResult, check};
use crate::identity::{NAMESPACE, ObjectKey, POD};
use crate::kro;
use crate::kubernetes::lineage;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::JsonFields;
use crate::removal::occupancy::{
    IgnoredOccupants, LEASE, NamespaceContents, Occupancy, OccupancyCheck, needs_body,
};
use crate::removal::view::OwnerState;
use crate::removal::{
    Fact, KeepReason, Occupant, Phase, RemovalPurpose, RemovalView, WaitLimit, collect_facts,
};
use crate::stack::inventory::Entry;
use crate::stack::marks;
use std::collections::BTreeSet;

pub fn empty(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    if subject.live.key.is(NAMESPACE) {
        occupants_to_delete(view, subject).map(drop)
    } else {
        Ok(())
    }
}

pub fn takes_occupants(view: &RemovalView, namespace: &Live) -> bool {
    let may_take = view.inventory.get(&namespace.key).is_some_and(Entry::may_delete_contents);
    (may_take && namespace.label(marks::DISPOSABLE) == Some("true"))
        || view.request.delete_occupants.contains(&namespace.key.name)
}

/// The occupants that would go with the namespace.
pub fn occupants_to_delete(
    view: &RemovalView,
    subject: &DeleteSubject,
) -> Result<Vec<Live>, Objection> {
    let Occupancy { mut occupants, departing } = census(view, subject)?;
    // A declared object keeps its namespace even if it is of a kind that does not count.
    let home = Some(subject.live.key.name.as_str());
    let mut declared = view.request.declared.keys().filter(|key| key.namespace() == home);
    let is_counted = |key: &&ObjectKey| occupants.iter().any(|live| live.key == **key);
    if let Some(key) = declared.next().filter(|key| !is_counted(key)) {
        let occupant = Occupant { key: key.clone(), keep_reason: Some(KeepReason::Declared) };
        return Err(KeepReason::Occupied(vec![occupant]).into());
    }
    // A Deployment says more to a person than its pods do.
    occupants.sort_by_key(|live| !lineage::parents(live).is_empty());
    if subject.role == DeleteRole::Recorded && takes_occupants(view, subject.live) {
        let anchors = objections(view, subject, &occupants, check)?;
        return if anchors.is_empty() {
            Ok(occupants)
        } else {
            Err(KeepReason::Occupied(anchors).into())
        };
    }
    // An instance goes with its namespace, and kro then deletes its children elsewhere.
    let contents = view.contents(&subject.live.key.name)?.into_iter();
    let instances = contents.filter(|live| kro::is_instance(live) && !live.is_terminating());
    let instances: Vec<Live> = instances.filter(|it| !subject.comes_from(it)).cloned().collect();
    let mut anchors = if is_early(view, subject) {
        objections(view, subject, &instances, kro::guard::children_may_go)?
    } else {
        Vec::new()
    };
    occupants.retain(|live| anchors.iter().all(|anchor| anchor.key != live.key));
    let occupant =
        |live: Live| Occupant { keep_reason: known_keep_reason(view, &live), key: live.key };
    anchors.extend(occupants.into_iter().map(occupant));
    if !anchors.is_empty() {
        return Err(KeepReason::Occupied(anchors).into());
    }
    // Before the stack's own objects have gone, only a Lease can be waited out.
    let can_wait = |live: &&Live| !is_early(view, subject) || live.key.is(LEASE);
    let awaited: Vec<&Live> = departing.iter().filter(can_wait).collect();
    if awaited.is_empty() {
        return Ok(Vec::new());
    }
    Err(Objection::wait_for(awaited, WaitLimit::Full, None))
}

/// A reason that no escape would delete this occupant, if one is known without a further read.
fn known_keep_reason(view: &RemovalView, occupant: &Live) -> Option<KeepReason> {
    let is_recorded = view.inventory.contains_key(&occupant.key);
    let is_in_use = is_recorded && view.request.purpose == RemovalPurpose::OneNamespace;
    view.keep_reason_from_marks(occupant).or(is_in_use.then_some(KeepReason::KeptByStack))
}

fn objections(
    view: &RemovalView,
    namespace: &DeleteSubject,
    occupants: &[Live],
    check: fn(&RemovalView, &DeleteSubject) -> RuleResult,
) -> Result<Vec<Occupant>, Objection> {
    let verdicts: Vec<RuleResult> = occupants
        .iter()
        .map(|live| check(view, &namespace.taking(live, DeleteRole::Occupant)))
        .collect();
    let mut anchors = Vec::new();
    for (live, verdict) in occupants.iter().zip(verdicts) {
        if let Err(objection) = verdict {
            anchors.push(Occupant {
                key: live.key.clone(),
                keep_reason: Some(objection.into_keep_reason()?),
            });
        }
    }
    Ok(anchors)
}

/// Whether the namespace is judged while objects that go with it or before it are still there.
fn is_early(view: &RemovalView, subject: &DeleteSubject) -> bool {
    subject.role != DeleteRole::Recorded
        || view.is_last_step()
        || view.phase() < Some(Phase::Namespaces)
}

fn census(view: &RemovalView, subject: &DeleteSubject) -> Fact<Occupancy> {
    let objects = view.contents(&subject.live.key.name)?;
    let whole = objects.iter().filter(|live| needs_body(live));
    let bodies = collect_facts(whole.map(|live| view.body(&live.key)));
    let vanished_owners = vanished_owners(view, &objects);
    let contents = NamespaceContents {
        bodies: bodies?.into_iter().flatten().map(|body| (body.key(), body.clone())).collect(),
        vanished_owners: vanished_owners?,
        objects: objects.into_iter().cloned().collect(),
    };
    let (going, staying) = if is_early(view, subject) {
        predict_deletes(view, subject, &contents)?
    } else {
        Default::default()
    };
    let mut census = OccupancyCheck {
        stack: &view.request.stack,
        ignored: &IgnoredOccupants::new(view.request.injected, view.catalog),
        going: &going,
        seen: &view.removal.seen_versions,
        now: view.facts.now,
    }
    .census(contents);
    // What must stay does not follow its owner, though it names that owner until then.
    let is_spared = |live: &mut Live| {
        (staying.contains(live.uid()) || view.removal.is_kept_or_blocked(&live.key))
            && !live.is_terminating()
    };
    census.occupants.extend(census.departing.extract_if(.., is_spared));
    Ok(census)
}

/// The UIDs of these objects' owners that no longer exist. The garbage collector will delete
/// whatever has no other owner.
fn vanished_owners(view: &RemovalView, objects: &[&Live]) -> Fact<BTreeSet<String>> {
    let present: BTreeSet<&str> = objects.iter().map(|live| live.uid()).collect();
    let mut states = Vec::new();
    for live in objects {
        for owner in live.meta.owner_references.iter().filter(|it| !present.contains(&*it.uid)) {
            let state = view.owner(live, owner);
            states.push(state.map(|it| matches!(it, OwnerState::Gone).then(|| owner.uid.clone())));
        }
    }
    Ok(collect_facts(states)?.into_iter().flatten().collect())
}

type Uids = BTreeSet<String>;

/// Predicts the UIDs that would be deleted even if the namespace stayed, and those that must stay
/// whatever their owners do.
fn predict_deletes(
    view: &RemovalView,
    subject: &DeleteSubject,
    contents: &NamespaceContents,
) -> Fact<(Uids, Uids)> {
    let mut going = view.uids_to_delete()?.clone();
    let mut staying = Uids::new();
    for parent in subject.chain().skip(1) {
        let family = kro::guard::descendants(view, parent.live)?.into_iter().chain([parent.live]);
        going.extend(family.map(|live| live.uid().to_owned()));
    }
    let mut followers = Vec::new();
    for live in &contents.objects {
        let must_stay = match view.inventory.get(&live.key) {
            Some(entry) => view.stays(entry)?,
            None => {
                view.removal.is_kept_or_blocked(&live.key)
                    || view.request.declared.contains_key(&live.key)
                    || view.keep_reason_from_marks(live).is_some()
            }
        };
        if must_stay {
            going.remove(live.uid());
            staying.insert(live.uid().to_owned());
        } else {
            followers.push(live.clone());
        }
    }
    lineage::add_descendants(&mut going, &followers);
    // Leader election names the holder after its pod.
    let pods: Vec<&Live> =
        followers.iter().filter(|live| live.key.is(POD) && going.contains(live.uid())).collect();
    for lease in followers.iter().filter(|live| live.key.is(LEASE)) {
        let holder = contents.bodies.get(&lease.key).and_then(|it| it.text("/spec/holderIdentity"));
        let holder = holder.and_then(|identity| identity.split('_').next());
        if pods.iter().any(|pod| Some(pod.key.name.as_str()) == holder) {
            going.insert(lease.uid().to_owned());
        }
    }
    Ok((going, staying))
}
