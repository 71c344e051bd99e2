//! The delete rules for kro. A delete that kro makes because of ours counts as ours. This is all
//! that removal knows of kro.

use super::{INSTANCE_ID, PART_OF, graph};
use crate::identity::{CRD, GroupKind, ObjectKey, RGD};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::JsonFields;
use crate::removal::rules::{DeleteRole, DeleteSubject, Objection, RuleResult, check, dependents};
use crate::removal::{
    Fact, KeepReason, KeptObject, ListQuery, Phase, RemovalStep, RemovalView, UnknownFact, Waiver,
    collect_facts,
};
use crate::stack::inventory::{Entry, EntryOrigin, EntryRole};
use crate::stack::marks;
use std::collections::BTreeMap;

/// The delete rule for an instance: each child must pass every rule, as if Slipway deleted it.
pub(crate) fn children_may_go(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let instance = subject.live;
    if !super::is_instance(instance) {
        return Ok(());
    }
    let block = |keep_reason| Objection::Block(vec![KeptObject::new(instance, keep_reason)]);
    let unchecked = |unknown| block(KeepReason::KroUnchecked(unknown));
    if may_have_hidden_children(view, instance).map_err(unchecked)? {
        return Err(block(KeepReason::KroUnsupported));
    }
    let mut children = children(view, instance).map_err(unchecked)?;
    // A child in an occupant's namespace is judged as an occupant itself.
    let occupied = subject.chain().filter(|it| it.role == DeleteRole::Occupant);
    let occupied: Vec<_> = occupied.map(|it| &it.live.key.namespace).collect();
    children.retain(|it| !subject.comes_from(it) && !occupied.contains(&&it.key.namespace));
    let mut keep_reasons = protected(view, subject, &children)?;
    let is_any_held = !keep_reasons.is_empty();
    keep_reasons.retain(
        |keep_reason| !matches!(keep_reason, KeepReason::KroCascades(_, why) if **why == KeepReason::NotApproved),
    );
    if !keep_reasons.is_empty() {
        let blockers =
            keep_reasons.into_iter().map(|keep_reason| KeptObject::new(instance, keep_reason));
        return Err(Objection::Block(blockers.collect()));
    }
    match contested_child(view, subject).map_err(unchecked)? {
        // The child's rightful owner may be about to be deleted too.
        Some(child) => Err(Objection::Postpone(KeepReason::KroContested {
            child: Box::new(child.key.clone()),
            owner: super::describe_owner(child),
        })),
        None if is_any_held => Err(KeepReason::NotApproved.into()),
        None => Ok(()),
    }
}

/// Returns why kro must not delete these children. A nested instance's reasons name its own
/// children.
pub(super) fn protected(
    view: &RemovalView,
    instance: &DeleteSubject,
    children: &[&Live],
) -> Result<Vec<KeepReason>, Objection> {
    let verdicts: Vec<RuleResult> = children
        .iter()
        .map(|child| check(view, &instance.taking(child, DeleteRole::KroChild)))
        .collect();
    let mut keep_reasons = Vec::new();
    for (child, verdict) in children.iter().zip(verdicts) {
        match verdict {
            Ok(()) => {}
            Err(Objection::Retain(keep_reason)) => {
                keep_reasons.push(KeepReason::KroCascades(child.key.clone(), Box::new(keep_reason)))
            }
            Err(Objection::Block(nested)) => {
                keep_reasons.extend(nested.into_iter().map(|it| it.keep_reason))
            }
            Err(other) => return Err(other),
        }
    }
    Ok(keep_reasons)
}

/// Applies `--let-kro-delete`, which waives any reason to keep one child, except a missing
/// approval.
pub(crate) fn waive(
    view: &RemovalView,
    subject: &DeleteSubject,
    objection: Objection,
) -> RuleResult {
    let key = &subject.live.key;
    let mut names = view.request.let_kro_delete.iter();
    let Some(name) = names.find(|name| subject.role == DeleteRole::KroChild && name.matches(key))
    else {
        return Err(objection);
    };
    match objection {
        Objection::Retain(keep_reason) if keep_reason != KeepReason::NotApproved => {
            view.waivers.borrow_mut().push(Waiver {
                name: name.clone(),
                child: key.clone(),
                keep_reason,
            });
            Ok(())
        }
        Objection::Wait(_) => Ok(()),
        other => Err(other),
    }
}

/// Objects if one `--let-kro-delete` name has matched two objects.
pub(crate) fn ambiguity(used: &[&Waiver]) -> Option<KeepReason> {
    let children = || used.iter().map(|waiver| &waiver.child);
    used.iter()
        .find_map(|waiver| waiver.name.resolve(children()).err())
        .map(KeepReason::AmbiguousEscape)
}

/// The delete rule that keeps a child which is older than its instance. kro takes over any object
/// that a template names, and later deletes it.
pub(crate) fn not_adopted(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let child = subject.live;
    let Some(instance) = subject.parent.filter(|_| subject.role == DeleteRole::KroChild) else {
        return Ok(());
    };
    let is_the_stacks = match view.inventory.get(&child.key) {
        _ if child.key.kind.is_definition() => {
            marks::owning_stack(child).as_ref() == Some(&view.request.stack)
        }
        entry => {
            entry.is_some_and(|it| it.origin == EntryOrigin::Created && it.is_same_object(child))
        }
    };
    if super::is_older(child, instance.live) && !is_the_stacks {
        return Err(KeepReason::KroAdopted.into());
    }
    Ok(())
}

/// Lists an instance's children as kro does: by the ApplySet's label, which an earlier instance of
/// this name shared.
pub(super) fn children<'a>(view: &RemovalView<'a>, instance: &Live) -> Fact<Vec<&'a Live>> {
    labelled_for(view, instance, super::child_selectors(view.catalog, instance))
}

/// Lists the objects with the instance's ApplySet label or its UID label. kro 0.9.3 deletes by
/// name, so it also reaches a child that has lost the ApplySet's label.
fn labelled_for<'a>(
    view: &RemovalView<'a>,
    instance: &Live,
    places: Vec<ListQuery>,
) -> Fact<Vec<&'a Live>> {
    let id = super::apply_set_id(&instance.key);
    let selectors = places.into_iter().flat_map(|place| {
        [place.clone().labelled(PART_OF, &id), place.labelled(INSTANCE_ID, instance.uid())]
    });
    let found =
        collect_facts(selectors.map(|selector| view.list(&selector)))?.into_iter().flatten();
    let by_key: BTreeMap<&ObjectKey, &Live> = found.map(|live| (&live.key, live)).collect();
    Ok(by_key.into_values().filter(|child| child.uid() != instance.uid()).collect())
}

/// An instance's children, through nested instances. Any other object has none.
pub(crate) fn descendants<'a>(view: &RemovalView<'a>, instance: &Live) -> Fact<Vec<&'a Live>> {
    let mut found = Vec::<&Live>::new();
    let mut next = 0;
    if super::is_instance(instance) {
        found = children(view, instance)?;
    }
    while let Some(child) = found.get(next).copied() {
        if super::is_instance(child) {
            let mut nested = children(view, child)?;
            nested.retain(|new| found.iter().all(|known| known.uid() != new.uid()));
            found.extend(nested);
        }
        next += 1;
    }
    Ok(found)
}

/// The children to record before the instance goes, and those of their dependents that are shown.
/// A terminating instance is past guarding, so only its unprotected children count as ours.
pub(crate) fn collect_family<'a>(
    view: &RemovalView<'a>,
    subject: &DeleteSubject,
    family: &mut Vec<&'a Live>,
    shown: &mut Vec<&'a Live>,
) -> RuleResult {
    if !super::is_instance(subject.live) {
        return Ok(());
    }
    let unchecked =
        |why| Objection::Block(vec![KeptObject::new(subject.live, KeepReason::KroUnchecked(why))]);
    for child in children(view, subject.live).map_err(unchecked)? {
        let nested = subject.taking(child, DeleteRole::KroChild);
        if !subject.comes_from(child) && check(view, &nested).is_ok() {
            family.push(child);
            shown.extend(dependents::shown(view, &nested).unwrap_or_default());
            collect_family(view, &nested, family, shown)?;
        }
    }
    Ok(())
}

/// Whether the instance may have children that cannot be listed. A supported kro writes the
/// ApplySet's marks before any child. Without them, the instance must be shown to have none.
pub(super) fn may_have_hidden_children(view: &RemovalView, instance: &Live) -> Fact<bool> {
    if !super::has_finalizer(instance) || super::has_apply_set(instance) {
        return Ok(false);
    }
    let rgds = view.list_bodies(&ListQuery::of(RGD, None))?;
    let Some(rgd) = graph::defining(rgds, &instance.key.kind) else { return Ok(true) };
    let kinds = graph::nodes(rgd).iter().filter_map(graph::node_kind);
    let places = kinds.map(|kind| ListQuery::of(kind, None)).collect();
    let has_converged = view.body(&instance.key)?.is_some_and(|body| {
        let conditions = body.items("/status/conditions");
        let is_true =
            |name: &str| conditions.iter().any(|it| it["type"] == name && it["status"] == "True");
        is_true("Ready") || is_true("InstanceSynced")
    });
    Ok(has_converged || !labelled_for(view, instance, places)?.is_empty())
}

/// Another instance's child that this one names too, and that its kro would delete by that name.
fn contested_child<'a>(view: &RemovalView<'a>, subject: &DeleteSubject) -> Fact<Option<&'a Live>> {
    if super::deletes_by_label(subject.live) {
        return Ok(None);
    }
    let keys = view.body(&subject.live.key)?.map(super::contested_children).unwrap_or_default();
    let named = collect_facts(keys.iter().map(|key| view.metadata(key)))?.into_iter().flatten();
    let is_ours =
        |child: &Live| subject.chain().any(|it| child.label(INSTANCE_ID) == Some(it.live.uid()));
    Ok(named.into_iter().find(|child| !is_ours(child)))
}

/// Whether this is an instance without kro's finalizer yet. If deleted now, it may be created
/// again.
pub(crate) fn lacks_finalizer(view: &RemovalView, live: &Live) -> bool {
    let kind = &live.key.kind;
    if kind.is_built_in()
        || kind.is_definition()
        || super::has_finalizer(live)
        || live.is_terminating()
    {
        return false;
    }
    // An instance that kro has not touched yet is known only by its CRD.
    let crd = || crd_of(view, kind).and_then(|key| view.metadata(&key).ok().flatten());
    super::is_instance(live) || crd().is_some_and(|crd| crd.label(super::RGD_NAME).is_some())
}

fn crd_of(view: &RemovalView, kind: &GroupKind) -> Option<ObjectKey> {
    Some(ObjectKey::of(CRD, None, &view.catalog.get(kind)?.crd_name()))
}

/// Adds an RGD's generated CRD to the inventory. kro leaves the CRD behind, and once the RGD is
/// gone nothing else would lead to it.
pub(crate) fn record_generated_crd(view: &RemovalView, rgd: &Entry) -> Option<RemovalStep> {
    let kind = rgd.generated_kind().filter(|_| view.phase() == Some(Phase::Rgds))?;
    let key = crd_of(view, kind)?;
    if view.inventory.contains_key(&key) || view.removal.is_kept_or_blocked(&key) {
        return None;
    }
    let stack = &view.request.stack;
    let is_ours = match view.metadata(&rgd.key).ok()? {
        None => rgd.origin == EntryOrigin::Created && rgd.uid.is_some(),
        // The RGD's other holders may leave at any moment, and then this stack removes it.
        Some(live) => {
            crate::removal::may_delete(stack, rgd, live).is_ok()
                || (marks::creator(live).is_some() && !marks::other_holders(live, stack).is_empty())
        }
    };
    match is_ours.then(|| view.metadata(&key))? {
        Ok(crd) => {
            let crd = crd.filter(|crd| crd.label(super::RGD_NAME) == Some(&rgd.key.name))?;
            Some(RemovalStep::Record(Entry {
                uid: Some(crd.uid().to_owned()),
                listing: EntryRole::Dropped,
                defines: Some(kind.clone()),
                phase: Some(Phase::Crds),
                ..Entry::new(key, EntryOrigin::GeneratedBy(rgd.key.name.clone()))
            }))
        }
        Err(why) => {
            let may_skip = view.request.forget || matches!(why, UnknownFact::Forbidden(_));
            let held = KeptObject { key, live: None, keep_reason: KeepReason::Doubt(why) };
            Some(if may_skip { RemovalStep::Retain(held) } else { RemovalStep::Block(held) })
        }
    }
}
