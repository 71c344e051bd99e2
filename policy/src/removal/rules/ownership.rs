//! The delete rules that check whether an object is the stack's to delete.

use super::{Check, Role, Subject};
use crate::identity::{NAMESPACE, ObjectKey, RGD, StackId, VOLUME_CLAIM};
use crate::inventory::{Entry, Origin};
use crate::kro;
use crate::live::Live;
use crate::marks;
use crate::object::Fields;
use crate::removal::lookahead::Ancestry;
use crate::removal::view::OwnerState;
use crate::removal::{Hold, Purpose, View};

fn is_replaced(view: &View, subject: &Subject) -> bool {
    view.request.purpose == Purpose::Replace && subject.role == Role::Recorded
}

pub fn not_declared(view: &View, subject: &Subject) -> Check {
    let declared = view.request.declared;
    let live = subject.live;
    if declared.is_empty() || is_replaced(view, subject) {
        return Ok(());
    }
    let by_uid = view.entry_with_uid(live.uid());
    if declared.contains_key(&live.key) || by_uid.is_some_and(|it| declared.contains_key(&it.key)) {
        return Err(Hold::Declared.into());
    }
    // Two API groups can serve one object, and the record may not know its UID under the new one.
    let kinds =
        view.memo.declared_kinds.get_or_init(|| declared.keys().map(|it| &it.kind).collect());
    for kind in kinds.iter().filter(|kind| kind.kind == live.key.kind.kind) {
        let alias = kind.named(live.key.namespace(), &live.key.name);
        if declared.contains_key(&alias)
            && view.metadata(&alias)?.is_some_and(|other| other.uid() == live.uid())
        {
            return Err(Hold::Declared.into());
        }
    }
    Ok(())
}

pub fn owned(view: &View, subject: &Subject) -> Check {
    let stack = &view.request.stack;
    let live = subject.live;
    let entry = view.inventory.get(&live.key);
    if subject.role == Role::Recorded {
        return Ok(entry.map_or(Err(Hold::Recreated), |entry| is_ours(stack, entry, live))?);
    }
    if let Some(other) = marks::other_claimant(live, stack).filter(|_| !has_copied_marks(subject)) {
        return Err(Hold::OtherStack(other).into());
    }
    match (subject.role, entry) {
        (Role::Occupant, Some(_)) if !is_in_named_namespace(view, live) => {
            Err(Hold::KeptByStack.into())
        }
        (Role::Occupant, _) => Ok(()),
        _ if view.removal.is_held(&live.key) => Err(Hold::KeptByStack.into()),
        (role, Some(entry)) if entry.is_same_object(live) => match view.own_hold(entry)? {
            // These two say that kro, and not the stack, is the one to delete it.
            Some(Hold::KroChild(_) | Hold::Adopted) if role == Role::KroChild => {
                kro::guard::not_adopted(view, subject)
            }
            Some(hold) => Err(hold.into()),
            None => kro::guard::not_adopted(view, subject),
        },
        _ => kro::guard::not_adopted(view, subject),
    }
}

pub fn is_in_named_namespace(view: &View, live: &Live) -> bool {
    live.key.namespace().is_some_and(|name| view.request.delete_occupants.contains(name))
}

pub fn no_keep_mark(_: &View, subject: &Subject) -> Check {
    match marks::keep_mark(subject.live).filter(|_| !has_copied_marks(subject)) {
        Some(mark) => Err(Hold::KeepMark(mark).into()),
        None => Ok(()),
    }
}

/// Whether the object's marks are only copies of its owner's. The control plane copies them to
/// these kinds, and leaves them when the owner loses its own.
fn has_copied_marks(subject: &Subject) -> bool {
    let kind = &subject.live.key.kind;
    subject.role == Role::Dependent
        && kind.is_built_in()
        && ["ControllerRevision", "EndpointSlice", "ReplicaSet"].contains(&kind.kind.as_str())
}

pub fn not_controlled(view: &View, subject: &Subject) -> Check {
    let live = subject.live;
    if subject.role != Role::Recorded || is_replaced(view, subject) || live.key.kind.is_definition()
    {
        return Ok(());
    }
    let instance = live.label(kro::INSTANCE_ID).and_then(|uid| view.entry_with_uid(uid));
    if let Some(instance) = instance.filter(|entry| entry.key != live.key)
        && view.stays(instance)?
    {
        return Err(Hold::ControlledBy(instance.key.clone()).into());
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
            Err(Hold::ControlledBy(owner.key.clone()).into())
        }
        _ => Ok(()),
    }
}

/// Checks only the object's own ownership and keep marks. A delete must pass the other rules too.
pub fn may_delete(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), Hold> {
    is_ours(stack, entry, live)?;
    marks::keep_mark(live).map_or(Ok(()), |mark| Err(Hold::KeepMark(mark)))
}

fn is_ours(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), Hold> {
    if kro::is_recreated_by_kro(live) {
        return Ok(());
    }
    if !entry.is_same_object(live) {
        return Err(if marks::belongs_to(live, stack) {
            Hold::Unproven("it has this stack's marks but a new UID")
        } else {
            Hold::Recreated
        });
    }
    match &entry.origin {
        Origin::GeneratedBy(rgd) => is_our_generated_crd(stack, rgd, live),
        _ if live.key.kind.is_definition() => is_our_definition(stack, live),
        _ => is_our_member(stack, entry, live),
    }
}

fn is_our_member(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), Hold> {
    let foreseen = entry.is_about_to_be_marked.then(|| stack.clone());
    match marks::member_of(live).or(foreseen) {
        Some(other) if other != *stack => Err(Hold::TakenOver(other)),
        Some(_) if live.key.is(VOLUME_CLAIM) && entry.origin == Origin::Adopted => {
            Err(Hold::AdoptedClaim)
        }
        Some(_) => Ok(()),
        // The write that the entry announced never happened.
        None if entry.uid.is_none()
            || (entry.origin == Origin::Adopted && entry.applied.is_none()) =>
        {
            Err(Hold::Recreated)
        }
        None if marks::labelled_stack(live).as_ref() == Some(stack) => {
            Err(Hold::Unproven("this stack's field manager no longer owns any of it"))
        }
        None => Err(Hold::Unproven("it no longer carries this stack's labels")),
    }
}

fn is_our_definition(stack: &StackId, live: &Live) -> Result<(), Hold> {
    let others = marks::other_holders(live, stack);
    if !others.is_empty() {
        Err(Hold::Shared(others))
    } else if marks::custodian(live).as_ref() != Some(stack) {
        Err(Hold::Adopted)
    } else if !marks::belongs_to(live, stack) {
        Err(Hold::Unproven("it no longer carries this stack's label"))
    } else if !marks::was_applied_as_holder(live, stack) {
        Err(Hold::Unproven("this stack's field manager no longer owns any of it"))
    } else if live.key.is(NAMESPACE) && kro::is_child(live) {
        Err(Hold::KroChild(kro::owner_in_words(live)))
    } else {
        Ok(())
    }
}

fn is_our_generated_crd(stack: &StackId, rgd: &str, live: &Live) -> Result<(), Hold> {
    let others = marks::other_holders(live, stack);
    match live.label(kro::RGD_NAME) {
        _ if !others.is_empty() => Err(Hold::Shared(others)),
        Some(name) if name == rgd => Ok(()),
        Some(name) => Err(Hold::ClaimedBy(ObjectKey::of(RGD, None, name))),
        None => Err(Hold::Adopted),
    }
}
