//! The rules that every delete must pass.
//!
//! What the garbage collector, the namespace controller or kro would delete because of our delete
//! passes the same rules. [`DeleteRole`] says in which of these ways an object would go.

mod approval;
mod definition;
pub(crate) mod dependents;
pub(super) mod in_use;
pub(super) mod namespace;
mod operator;
mod ownership;
mod registration;
mod volume;

pub use ownership::may_delete;

use super::{
    Fact, KeepReason, KeptObject, Occupant, RemovalView, RemovalWait, UnknownFact, WaitLimit,
};
use crate::kro;
use crate::kubernetes::live::Live;

pub struct DeleteRule {
    pub name: &'static str,
    check: fn(&RemovalView, &DeleteSubject) -> RuleResult,
}

const fn rule(
    name: &'static str,
    check: fn(&RemovalView, &DeleteSubject) -> RuleResult,
) -> DeleteRule {
    DeleteRule { name, check }
}

/// The delete rules, in order. The first objection is the one reported, except that a missing
/// approval comes last.
pub const RULES: [DeleteRule; 16] = [
    // The latest bundle does not declare it, by key or by UID.
    rule("not-declared", ownership::not_declared),
    // It is the stack's: in the record under this UID, with its marks and its field manager.
    rule("owned", ownership::owned),
    // It has no keep mark of Slipway, Helm, Flux or Argo CD.
    rule("no-keep-mark", ownership::no_keep_mark),
    // It was in the preview that a person agreed to.
    rule("approved", approval::approved),
    // It was not dropped merely because the stack was deployed to another namespace.
    rule("not-moved", approval::not_moved),
    // No object that stays has become its controller.
    rule("not-controlled", ownership::not_controlled),
    // No workload, pod, webhook or CRD that stays needs it.
    rule("not-in-use", in_use::not_in_use),
    // What the stack's pods have registered is of no use without them.
    rule("backends-go", registration::backends_go),
    // An operator has nothing left to finalize.
    rule("nothing-to-finalize", operator::nothing_to_finalize),
    // What must go before it is gone.
    rule("in-order", definition::in_order),
    // kro would delete nothing with it that must stay.
    rule("kro-children", kro::guard::children_may_go),
    // The garbage collector would delete nothing with it that must stay.
    rule("dependents", dependents::may_go),
    // A provisioner would delete no volume with it that must stay.
    rule("volume", volume::may_go),
    // A namespace is empty, or may take its occupants along.
    rule("empty", namespace::empty),
    // A CRD is not asked to be kept, and no RGD would create it again.
    rule("crd-unclaimed", definition::crd_unclaimed),
    // No object of a CRD's or an RGD's kind remains.
    rule("kind-unused", definition::kind_unused),
];

/// How many of the first rules read only the object and the record. Only these apply to an object
/// that is terminating already.
const OBJECT_ONLY_RULES: usize = 5;

/// The way in which an object would be deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeleteRole {
    /// It has an entry, and this is its turn.
    Recorded,
    /// It has an owner reference to something that goes, or is a leftover of that.
    Dependent,
    KroChild,
    /// It is in a namespace that goes with its occupants.
    Occupant,
}

#[derive(Clone, Copy)]
pub(crate) struct DeleteSubject<'s> {
    pub live: &'s Live,
    pub role: DeleteRole,
    /// The object that this one would go with. None if Slipway itself sends the delete.
    pub parent: Option<&'s DeleteSubject<'s>>,
}

impl<'s> DeleteSubject<'s> {
    pub fn new(live: &'s Live, role: DeleteRole) -> Self {
        Self { live, role, parent: None }
    }

    pub fn taking(&'s self, live: &'s Live, role: DeleteRole) -> Self {
        Self { live, role, parent: Some(self) }
    }

    /// This subject, its parent, and so on upwards.
    pub fn chain(&self) -> impl Iterator<Item = &DeleteSubject<'s>> {
        std::iter::successors(Some(self), |subject| subject.parent)
    }

    /// Whether `live` is in this subject's chain. Owner references and kro's graphs can form
    /// cycles.
    pub fn comes_from(&self, live: &Live) -> bool {
        self.chain().any(|subject| subject.live.uid() == live.uid())
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Objection {
    /// The object stays, and the removal goes on.
    Retain(KeepReason),
    /// The removal stops at these objects.
    Block(Vec<KeptObject>),
    /// Another object's delete may clear this. If none does, it blocks.
    Postpone(KeepReason),
    Wait(Box<RemovalWait>),
    ReleaseFinalizers(Vec<Live>),
}

pub(crate) type RuleResult = Result<(), Objection>;

impl From<KeepReason> for Objection {
    fn from(keep_reason: KeepReason) -> Self {
        Self::Retain(keep_reason)
    }
}

/// A fact that could not be read keeps the object.
impl From<UnknownFact> for Objection {
    fn from(unknown: UnknownFact) -> Self {
        Self::Retain(KeepReason::Doubt(unknown))
    }
}

impl Objection {
    fn wait_for(objects: Vec<&Live>, wait_limit: WaitLimit, otherwise: Option<KeepReason>) -> Self {
        let objects = objects.into_iter().cloned().collect();
        Self::Wait(Box::new(RemovalWait { objects, subjects: Vec::new(), wait_limit, otherwise }))
    }

    /// Turns the objects waited for into a reason to keep their namespace, for a caller that cannot
    /// wait.
    pub fn into_occupants(self) -> KeepReason {
        let objects = if let Self::Wait(wait) = self { wait.objects } else { Vec::new() };
        KeepReason::Occupied(
            objects.into_iter().map(|it| Occupant { key: it.key, keep_reason: None }).collect(),
        )
    }

    /// The reason to keep an object that would go with another. An error is a reason to wait.
    pub fn into_keep_reason(self) -> Result<KeepReason, Self> {
        match self {
            Self::Retain(keep_reason) | Self::Postpone(keep_reason) => Ok(keep_reason),
            Self::Block(mut held) if !held.is_empty() => Ok(held.swap_remove(0).keep_reason),
            other => Err(other),
        }
    }
}

pub(crate) fn check(view: &RemovalView, subject: &DeleteSubject) -> RuleResult {
    let rules = match subject.role {
        _ if !subject.live.is_terminating() => &RULES[..],
        DeleteRole::Recorded => &RULES[..OBJECT_ONLY_RULES],
        DeleteRole::Occupant if subject.parent.is_some() => &RULES[..OBJECT_ONLY_RULES],
        _ => &[],
    };
    let mut verdict = Ok(());
    for rule in rules {
        match (rule.check)(view, subject).or_else(|it| kro::guard::waive(view, subject, it)) {
            Ok(()) => {}
            // What the preview retained is not approved either, and its own reason says more.
            unapproved @ Err(Objection::Retain(KeepReason::NotApproved)) => verdict = unapproved,
            objection => return objection,
        }
    }
    verdict
}

pub(crate) fn check_object_only_rules(
    view: &RemovalView,
    subject: &DeleteSubject,
) -> Fact<Option<KeepReason>> {
    match RULES[..OBJECT_ONLY_RULES].iter().try_for_each(|rule| (rule.check)(view, subject)) {
        Err(Objection::Retain(KeepReason::Doubt(unknown))) => Err(unknown),
        verdict => Ok(verdict.err().and_then(|objection| objection.into_keep_reason().ok())),
    }
}
