//! Lists the reasons for which a removal keeps an object, each with its message.

use super::UnknownFact;
use crate::identity::{GroupKind, ObjectKey, StackId};
use crate::kro;
use crate::text::short_list;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum KeepReason {
    Declared,
    Adopted,
    AdoptedClaim,
    Shared(Vec<StackId>),
    /// It was ours, and this stack has taken it over.
    TakenOver(StackId),
    /// It was never ours.
    OtherStack(StackId),
    /// Ours is gone, and this is someone else's of the same name.
    Recreated,
    Unproven(&'static str),
    /// It would go with something else, but the stack itself retains it.
    KeptByStack,
    KeepMark(String),
    NotApproved,
    /// An occupant that the preview did not show.
    NotListed,
    /// The bundle has the same objects in this namespace instead.
    MovedTo(String),
    ControlledBy(ObjectKey),
    NeededBy {
        user: Box<ObjectKey>,
        /// The name of the user's pod, where only that still needs it.
        pod: Option<String>,
    },
    /// A replacement never costs data.
    OutlivesReplacement,
    /// It is a volume or a claim, and an edit would make kro delete it.
    HoldsData,
    BackendStays(ObjectKey),
    KeepCrds,
    /// Something that must go first has stayed.
    After(ObjectKey),
    /// A definition of the stack's, which goes in a later phase or not at all.
    NotItsTurn,
    Finalizes(ObjectKey),
    /// Someone else's object, which needs an operator that is due to go.
    NeedsOperator,
    MayFinalize(GroupKind, UnknownFact),
    Occupied(Vec<Occupant>),
    KindInUse(Vec<ObjectKey>),
    ClaimedBy(ObjectKey),
    /// The garbage collector would delete this dependent, which must stay.
    Cascades(ObjectKey, Box<KeepReason>),
    /// kro would delete this child, which must stay.
    KroCascades(ObjectKey, Box<KeepReason>),
    /// The provisioner would delete this claim's volume, which must stay.
    Reclaims(ObjectKey, Box<KeepReason>),
    KroChild(String),
    KroAdopted,
    KroContested {
        child: Box<ObjectKey>,
        owner: String,
    },
    KroUnsupported,
    KroUnchecked(UnknownFact),
    NoLongerChild,
    /// One name in an escape fits two objects.
    AmbiguousEscape(String),
    /// The API server's own words.
    Refused(String),
    Doubt(UnknownFact),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Occupant {
    pub key: ObjectKey,
    /// A reason that keeps the namespace even if it may be deleted with its occupants.
    pub keep_reason: Option<KeepReason>,
}

impl KeepReason {
    /// Whether the object is someone else's concern from now on, and so leaves the record.
    pub fn ends_ownership(&self) -> bool {
        use KeepReason::*;
        matches!(
            self,
            Adopted
                | AdoptedClaim
                | Shared(_)
                | TakenOver(_)
                | Recreated
                | ControlledBy(_)
                | KroChild(_)
                | ClaimedBy(_)
        )
    }

    /// Whether the reason is about what kro would delete with an instance.
    pub fn is_about_kro(&self) -> bool {
        use KeepReason::*;
        matches!(self, KroCascades(..) | KroContested { .. } | KroUnsupported | KroUnchecked(_))
    }
}

impl Occupant {
    /// Whether `--delete-occupants`, with a new preview, could delete this occupant.
    pub fn could_be_taken(&self) -> bool {
        matches!(self.keep_reason, None | Some(KeepReason::NotListed | KeepReason::NotApproved))
    }
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.keep_reason {
            None => write!(f, "{}", self.key),
            Some(KeepReason::KroCascades(child, why)) => {
                write!(f, "{} (kro would delete {child}: {why})", self.key)
            }
            Some(keep_reason) => write!(f, "{} ({keep_reason})", self.key),
        }
    }
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Declared => write!(f, "this stack still declares it"),
            Self::Adopted => write!(f, "it was adopted: this stack did not create it"),
            Self::AdoptedClaim => write!(
                f,
                "it is an adopted volume claim: this stack is not known to have created it"
            ),
            Self::Shared(stacks) => write!(
                f,
                "it is still held by stack {}",
                short_list(stacks.iter().map(|stack| &stack.name))
            ),
            Self::TakenOver(stack) => write!(f, "it now belongs to stack {}", stack.name),
            Self::OtherStack(stack) => write!(f, "it belongs to stack {}", stack.name),
            Self::Recreated => {
                write!(f, "it is not the object that this stack applied: it has a new UID")
            }
            Self::Unproven(lack) => write!(f, "{lack}; a deploy that declares it adopts it again"),
            Self::KeptByStack => write!(f, "this stack keeps it"),
            Self::KeepMark(mark) => write!(f, "it has the keep mark {mark}"),
            Self::NotApproved => write!(f, "it was not among the objects that were approved"),
            Self::NotListed => write!(f, "it was not on the list that was confirmed"),
            Self::MovedTo(namespace) => write!(
                f,
                "the stack has moved to namespace {namespace}; a deploy with --allow-move lets it go"
            ),
            Self::ControlledBy(owner) => write!(f, "{owner} controls it now"),
            Self::NeededBy { user, pod: None } => write!(f, "{user} still needs it"),
            Self::NeededBy { user, pod: Some(pod) } => {
                write!(f, "pod {pod} of {user} still needs it")
            }
            Self::OutlivesReplacement => write!(f, "a replacement never deletes a volume claim"),
            Self::HoldsData => write!(f, "it may hold data"),
            Self::KeepCrds => write!(f, "--keep-crds was given"),
            Self::After(first) => write!(f, "{first} must go first"),
            Self::NotItsTurn => write!(f, "it goes in a later phase"),
            Self::Finalizes(object) => {
                write!(f, "it is part of the operator that must finalize {object}")
            }
            Self::NeedsOperator => write!(
                f,
                "it is not this stack's, and the operator that this would remove must finalize it"
            ),
            Self::MayFinalize(kind, why) => write!(
                f,
                "it may have to finalize objects of {kind}, which could not be listed: {why}"
            ),
            Self::Occupied(occupants) => {
                write!(f, "it is not empty: it holds {}", short_list(occupants))
            }
            Self::KindInUse(objects) => {
                write!(f, "objects of its kind remain: {}", short_list(objects))
            }
            Self::ClaimedBy(rgd) => write!(f, "{rgd} claims it"),
            Self::Cascades(dependent, why) => {
                write!(f, "the garbage collector would delete {dependent} with it, but {why}")
            }
            Self::KroCascades(child, why) => {
                write!(f, "kro would delete its child {child}, but {why}")
            }
            Self::Reclaims(volume, why) => {
                write!(f, "the data of {volume} would be deleted with it, but {why}")
            }
            Self::BackendStays(service) => write!(f, "{service}, which it calls, stays"),
            Self::KroChild(instance) => write!(f, "kro manages it as a child of {instance}"),
            Self::KroAdopted => write!(f, "kro adopted it: it is older than the instance"),
            Self::KroContested { child, owner } => write!(
                f,
                "it contests {child} with {owner}, and this kro would delete that child, although \
                 it is a child of {owner}; first edit this instance so that it names another, or \
                 delete {owner}"
            ),
            Self::KroUnsupported => write!(
                f,
                "it lacks kro's ApplySet marks, so what kro would delete cannot be found; Slipway \
                 supports kro {}",
                kro::SUPPORTED
            ),
            Self::KroUnchecked(why) => {
                write!(f, "what kro would delete with it could not be checked: {why}")
            }
            Self::NoLongerChild => write!(f, "it is no longer that instance's child"),
            Self::AmbiguousEscape(fault) => write!(f, "--let-kro-delete {fault}"),
            Self::Refused(words) => write!(f, "{words}"),
            Self::Doubt(why) => write!(f, "it could not be checked: {why}"),
        }
    }
}
