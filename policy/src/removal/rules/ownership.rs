//! The delete rules that check whether an object is the stack's to delete.

use super::{DeleteRole, DeleteSubject, RuleResult};
use crate::identity::{NAMESPACE, ObjectKey, RGD, StackId, VOLUME_CLAIM};
use crate::kro;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::JsonFields;
use crate::removal::lookahead::Ancestry;
use crate::removal::view::OwnerState;
use crate::removal::{KeepReason, RemovalPurpose, RemovalView};
use crate::stack::inventory::{Entry, EntryOrigin};
use crate::stack::marks;

fn is_replaced(view: &RemovalView, subject: &DeleteSubject) -> bool {
    view.request.purpose == RemovalPurpose::Replace && subject.role == DeleteRole::Recorded
}

pub fn not_declared(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let declared = view.request.declared;
    let live = subject.live;
    if declared.is_empty() || is_replaced(view, subject) {
        return Ok(());
    }
    let by_uid = view.entry_with_uid(live.uid());
    if declared.contains_key(&live.key) || by_uid.is_some_and(|it| declared.contains_key(&it.key)) {
        return Err(KeepReason::Declared.into());
    }
    // Two API groups can serve one object, and the record may not know its UID under the new one.
    let kinds =
        view.memo.declared_kinds.get_or_init(|| declared.keys().map(|it| &it.kind).collect());
    for kind in kinds.iter().filter(|kind| kind.kind == live.key.kind.kind) {
        let alias = kind.named(live.key.namespace(), &live.key.name);
        if declared.contains_key(&alias)
            && view.metadata(&alias)?.is_some_and(|other| other.uid() == live.uid())
        {
            return Err(KeepReason::Declared.into());
        }
    }
    Ok(())
}

pub fn owned(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let stack = &view.request.stack;
    let live = subject.live;
    let entry = view.inventory.get(&live.key);
    if subject.role == DeleteRole::Recorded {
        return Ok(entry.map_or(Err(KeepReason::Recreated), |entry| is_ours(stack, entry, live))?);
    }
    if let Some(other) = marks::other_claimant(live, stack)
        && !has_copied_marks(subject)
        && !has_labels_of_its_instance(subject)
    {
        return Err(KeepReason::OtherStack(other).into());
    }
    match (subject.role, entry) {
        (DeleteRole::Occupant, Some(_)) if !is_in_named_namespace(view, live) => {
            Err(KeepReason::KeptByStack.into())
        }
        (DeleteRole::Occupant, _) => Ok(()),
        _ if view.removal.is_kept_or_blocked(&live.key) => Err(KeepReason::KeptByStack.into()),
        (role, Some(entry)) if entry.is_same_object(live) => match view.own_keep_reason(entry)? {
            // These two say that kro, and not the stack, is the one to delete it.
            Some(KeepReason::KroChild(_) | KeepReason::Adopted) if role == DeleteRole::KroChild => {
                kro::guard::not_adopted(view, subject)
            }
            Some(keep_reason) => Err(keep_reason.into()),
            None => kro::guard::not_adopted(view, subject),
        },
        _ => kro::guard::not_adopted(view, subject),
    }
}

pub fn is_in_named_namespace(view: &RemovalView, live: &Live) -> bool {
    live.key.namespace().is_some_and(|name| view.request.delete_occupants.contains(name))
}

pub fn no_keep_mark(_: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    match marks::keep_mark(subject.live).filter(|_| !has_copied_marks(subject)) {
        Some(mark) => Err(KeepReason::KeepMark(mark).into()),
        None => Ok(()),
    }
}

/// Whether the object's marks are only copies of its owner's. The control plane copies them to
/// these kinds, and leaves them when the owner loses its own.
fn has_copied_marks(subject: &DeleteSubject) -> bool {
    let kind = &subject.live.key.kind;
    subject.role == DeleteRole::Dependent
        && kind.is_built_in()
        && ["ControllerRevision", "EndpointSlice", "ReplicaSet"].contains(&kind.kind.as_str())
}

/// Whether a kro child's stack labels are only those of its instance, which a template has copied.
fn has_labels_of_its_instance(subject: &DeleteSubject) -> bool {
    let child = subject.live;
    let Some(labelled) = marks::labelled_stack(child) else { return false };
    subject.role == DeleteRole::KroChild
        && !child.key.kind.is_definition()
        && marks::member_of(child).is_none()
        && subject.parent.and_then(|instance| marks::labelled_stack(instance.live))
            == Some(labelled)
}

pub fn not_controlled(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let live = subject.live;
    if subject.role != DeleteRole::Recorded
        || is_replaced(view, subject)
        || live.key.kind.is_definition()
    {
        return Ok(());
    }
    let instance = live.label(kro::INSTANCE_ID).and_then(|uid| view.entry_with_uid(uid));
    if let Some(instance) = instance.filter(|entry| entry.key != live.key)
        && view.stays(instance)?
    {
        return Err(KeepReason::ControlledBy(instance.key.clone()).into());
    }
    let Some(reference) = live.meta.owner_references.iter().find(|owner| owner.controller) else {
        return Ok(());
    };
    // A manifest may name an owner itself, and that takes nothing from the stack.
    let applied = live.applied_by(&marks::manager_on(live, &view.request.stack));
    if applied.is_some_and(|ours| !ours.fields().at("/f:metadata/f:ownerReferences").is_null()) {
        return Ok(());
    }
    match view.owner(live, reference)? {
        OwnerState::There(owner)
            if !owner.is_terminating() && view.ancestry(owner)? != Ancestry::Going =>
        {
            Err(KeepReason::ControlledBy(owner.key.clone()).into())
        }
        _ => Ok(()),
    }
}

/// Checks only the object's own ownership and keep marks. A delete must pass the other rules too.
pub fn may_delete(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), KeepReason> {
    is_ours(stack, entry, live)?;
    marks::keep_mark(live).map_or(Ok(()), |mark| Err(KeepReason::KeepMark(mark)))
}

fn is_ours(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), KeepReason> {
    if kro::is_recreated_by_kro(live) {
        return Ok(());
    }
    if !entry.is_same_object(live) {
        return Err(if marks::belongs_to(live, stack) {
            KeepReason::Unproven("it has this stack's marks but a new UID")
        } else {
            KeepReason::Recreated
        });
    }
    match &entry.origin {
        EntryOrigin::GeneratedBy(rgd) => is_our_generated_crd(stack, rgd, live),
        _ if live.key.kind.is_definition() => is_our_definition(stack, live),
        _ => is_our_member(stack, entry, live),
    }
}

fn is_our_member(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), KeepReason> {
    let foreseen = entry.is_about_to_be_marked.then(|| stack.clone());
    match marks::member_of(live).or(foreseen) {
        Some(other) if other != *stack => Err(KeepReason::TakenOver(other)),
        Some(_) if live.key.is(VOLUME_CLAIM) && entry.origin == EntryOrigin::Adopted => {
            Err(KeepReason::AdoptedClaim)
        }
        Some(_) => Ok(()),
        // The write that the entry announced never happened.
        None if entry.uid.is_none()
            || (entry.origin == EntryOrigin::Adopted && entry.applied.is_none()) =>
        {
            Err(KeepReason::Recreated)
        }
        None if marks::labelled_stack(live).as_ref() == Some(stack) => {
            Err(KeepReason::Unproven("this stack's field manager no longer owns any of it"))
        }
        None => Err(KeepReason::Unproven("it no longer carries this stack's labels")),
    }
}

fn is_our_definition(stack: &StackId, live: &Live) -> Result<(), KeepReason> {
    let others = marks::other_holders(live, stack);
    if !others.is_empty() {
        Err(KeepReason::Shared(others))
    } else if marks::owning_stack(live).as_ref() != Some(stack) {
        Err(KeepReason::Adopted)
    } else if !marks::belongs_to(live, stack) {
        Err(KeepReason::Unproven("it no longer carries this stack's label"))
    } else if !marks::was_applied_as_holder(live, stack) {
        Err(KeepReason::Unproven("this stack's field manager no longer owns any of it"))
    } else if live.key.is(NAMESPACE) && kro::is_child(live) {
        Err(KeepReason::KroChild(kro::describe_owner(live)))
    } else {
        Ok(())
    }
}

fn is_our_generated_crd(stack: &StackId, rgd: &str, live: &Live) -> Result<(), KeepReason> {
    let others = marks::other_holders(live, stack);
    match live.label(kro::RGD_NAME) {
        _ if !others.is_empty() => Err(KeepReason::Shared(others)),
        Some(name) if name == rgd => Ok(()),
        Some(name) => Err(KeepReason::ClaimedBy(ObjectKey::of(RGD, None, name))),
        None => Err(KeepReason::Adopted),
    }
}
