//! Prune and teardown: in which order objects go, and whether each one may.

pub mod occupancy;
mod order;
pub mod rbac;

pub use order::{Layout, Phase, Propagation, Tier, is_podless, is_structural};
pub use rbac::Caller;

use crate::identity::{GroupKind, NAMESPACE, ObjectKey, StackId, VOLUME_CLAIM};
use crate::inventory::{Entry, Inventory, Origin};
use crate::kro;
use crate::live::Live;
use crate::marks;
use crate::object::{Fields, Object};
use crate::record::Verb;
use crate::text::some_of;
use std::fmt;

/// Why an object stays.
#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    Adopted,
    AdoptedClaim,
    Shared(Vec<StackId>),
    Moved(StackId),
    /// Ours is gone, and this is someone else's of the same name.
    Namesake,
    KroChild(String),
    ClaimedBy(ObjectKey),
    KeepMark(String),
    Unproven(&'static str),
    Occupied(Vec<String>),
    InUse(Vec<ObjectKey>),
    /// Something that must go first has stayed.
    After(ObjectKey),
    Finalizes(ObjectKey),
    /// A kro instance whose deletion would destroy this.
    Protects(String),
    KeepCrds,
    NotApproved,
    Doubt(String),
}

impl Hold {
    /// Whether the object is someone else's concern from now on, and so leaves the record.
    pub fn ends_our_claim(&self) -> bool {
        use Hold::*;
        matches!(
            self,
            Adopted | AdoptedClaim | Shared(_) | Moved(_) | Namesake | KroChild(_) | ClaimedBy(_)
        )
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Adopted => write!(f, "it was adopted: this stack did not create it"),
            Self::AdoptedClaim => write!(
                f,
                "it is an adopted volume claim: this stack is not known to have created it"
            ),
            Self::Shared(stacks) => write!(
                f,
                "it is still held by stack {}",
                some_of(stacks.iter().map(|stack| &stack.name))
            ),
            Self::Moved(stack) => write!(f, "it now belongs to stack {}", stack.name),
            Self::Namesake => {
                write!(f, "it is not the object that this stack applied: it has a new UID")
            }
            Self::KroChild(instance) => write!(f, "kro manages it as a child of {instance}"),
            Self::ClaimedBy(rgd) => write!(f, "{rgd} claims it"),
            Self::KeepMark(mark) => write!(f, "it has the keep mark {mark}"),
            Self::Unproven(lack) => write!(f, "{lack}; a deploy that declares it adopts it again"),
            Self::Occupied(occupants) => {
                write!(f, "it is not empty: it holds {}", some_of(occupants))
            }
            Self::InUse(objects) => write!(f, "objects of its kind remain: {}", some_of(objects)),
            Self::After(first) => write!(f, "{first} must go first"),
            Self::Finalizes(object) => {
                write!(f, "it is part of the operator that must finalize {object}")
            }
            Self::Protects(child) => write!(f, "{child}"),
            Self::KeepCrds => write!(f, "--keep-crds was given"),
            Self::NotApproved => write!(f, "it was not among the objects that were approved"),
            Self::Doubt(why) => write!(f, "it could not be checked: {why}"),
        }
    }
}

/// Whether a retained object leaves the record, with the stack's marks taken off it.
pub fn lets_go(hold: &Hold, entry: &Entry, inventory: &Inventory, verb: Verb) -> bool {
    let home =
        entry.key.namespace().and_then(|name| inventory.get(&ObjectKey::of(NAMESPACE, None, name)));
    match hold {
        // Its entry is all that saves it from going with a disposable namespace.
        Hold::AdoptedClaim => !home.is_some_and(Entry::may_take_occupants),
        Hold::KeepMark(_) | Hold::Unproven(_) => {
            verb == Verb::Teardown && entry.origin == Origin::Adopted
        }
        _ => hold.ends_our_claim(),
    }
}

/// The ownership gate that every delete passes. Definitions have further gates after it.
pub fn may_delete(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), Hold> {
    if !entry.is_same_object(live) && !kro::is_ghost(live) {
        let ours = marks::belongs_to(live, stack);
        return Err(if ours {
            Hold::Unproven("it has this stack's marks but a new UID")
        } else {
            Hold::Namesake
        });
    }
    match &entry.origin {
        _ if kro::is_ghost(live) => Ok(()),
        Origin::GeneratedBy(rgd) => generated_proof(stack, rgd, live),
        _ if live.key.kind.is_definition() => definition_proof(stack, live),
        _ => member_proof(stack, entry, live),
    }?;
    marks::keep_mark(live).map_or(Ok(()), |mark| Err(Hold::KeepMark(mark)))
}

fn member_proof(stack: &StackId, entry: &Entry, live: &Live) -> Result<(), Hold> {
    match marks::member_of(live) {
        Some(other) if other != *stack => Err(Hold::Moved(other)),
        Some(_) if live.key.is(VOLUME_CLAIM) && entry.origin == Origin::Adopted => {
            Err(Hold::AdoptedClaim)
        }
        Some(_) => Ok(()),
        // The write that the entry announced never happened.
        None if entry.uid.is_none()
            || (entry.origin == Origin::Adopted && entry.applied.is_none()) =>
        {
            Err(Hold::Namesake)
        }
        None if marks::labelled_stack(live).as_ref() == Some(stack) => {
            Err(Hold::Unproven("this stack's field manager no longer owns any of it"))
        }
        None => Err(Hold::Unproven("it no longer carries this stack's labels")),
    }
}

fn definition_proof(stack: &StackId, live: &Live) -> Result<(), Hold> {
    let others = marks::other_holders(live, stack);
    if !others.is_empty() {
        Err(Hold::Shared(others))
    } else if marks::custodian(live).as_ref() != Some(stack) {
        Err(Hold::Adopted)
    } else if !marks::belongs_to(live, stack) {
        Err(Hold::Unproven("it no longer carries this stack's label"))
    } else if !marks::was_applied_as_holder(live, stack) {
        Err(Hold::Unproven("this stack's field manager no longer owns any of it"))
    } else if live.key.is(NAMESPACE) && live.label(kro::INSTANCE_ID).is_some() {
        Err(Hold::KroChild(kro::owner_in_words(live)))
    } else {
        Ok(())
    }
}

fn generated_proof(stack: &StackId, rgd: &str, live: &Live) -> Result<(), Hold> {
    let others = marks::other_holders(live, stack);
    match live.label(kro::RGD_NAME) {
        _ if !others.is_empty() => Err(Hold::Shared(others)),
        Some(name) if name == rgd => Ok(()),
        Some(name) => Err(Hold::ClaimedBy(ObjectKey::of(crate::identity::RGD, None, name))),
        None => Err(Hold::Adopted),
    }
}

/// Whether a CRD that discovery does not list may still have objects of this kind in storage.
pub fn hides_objects(crd: &Object, kind: &GroupKind) -> bool {
    let is_established =
        crd.condition("Established").is_some_and(|condition| condition["status"] == "True");
    let is_served = crd.items("/spec/versions").iter().any(|version| version.is_true("/served"));
    crate::bundle::defined_kind(crd).as_ref() == Some(kind) && is_established && !is_served
}
