//! The permission to delete one object.

use super::order::is_workload;
use crate::identity::{GroupKind, POD, RGD};
use crate::kubernetes::live::Live;
use serde::Serialize;

/// Evidence that one object has passed every delete rule, at this UID and resourceVersion.
///
/// Its fields are private and it has no public constructor, so this does not compile:
///
/// ```compile_fail,E0451
/// use slipway_policy::kubernetes::live::Live;
/// use slipway_policy::removal::{Basis, Proof, Propagation};
///
/// fn forge(object: Live) -> Proof {
///     Proof { object, basis: Basis::Member, propagation: Propagation::Background }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Proof {
    object: Live,
    basis: ProofBasis,
    propagation: Propagation,
}

/// Why the object is ours to delete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProofBasis {
    /// It is in the record, has the stack's labels, and was applied by its field manager.
    Member,
    /// A Namespace, CRD or RGD that the stack created or inherited, and is the last to hold.
    Definition,
    /// The CRD that kro generated for the stack's RGD.
    GeneratedCrd,
    /// An instance that kro created again, with no spec, after we had deleted it.
    RecreatedInstance,
    /// It was recorded as a child or dependent of an object that is now gone.
    Descendant,
    /// Its namespace goes with its occupants.
    Occupant,
    /// A member that a deploy creates again.
    Replacement,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Propagation {
    Foreground,
    Background,
    /// Some dependent must stay. The others are deleted afterwards, one by one.
    Orphan,
}

impl Propagation {
    /// The default policy for a kind. A workload's 404 must mean that its pods are gone, and an
    /// RGD's that its revisions are. Elsewhere, a foreground delete would take an object's children
    /// from under its finalizer.
    pub(super) fn usual_for(kind: &GroupKind) -> Self {
        if (is_workload(kind) && !kind.is(POD)) || kind.is(RGD) {
            Self::Foreground
        } else {
            Self::Background
        }
    }
}

impl Proof {
    pub(super) fn new(object: &Live, basis: ProofBasis, propagation: Propagation) -> Self {
        Self { object: object.clone(), basis, propagation }
    }

    pub fn object(&self) -> &Live {
        &self.object
    }

    pub fn basis(&self) -> ProofBasis {
        self.basis
    }

    pub fn propagation(&self) -> Propagation {
        self.propagation
    }

    /// The proof for a later version of the object, if nothing that the rules read has changed.
    /// A status that never rests would otherwise outrun every new plan.
    pub fn renewed(&self, now: &Live) -> Option<Self> {
        let old = &self.object.meta;
        let new = &now.meta;
        let keeps_its_managers = old.managed_fields.iter().all(|entry| {
            entry.operation != "Apply"
                || !entry.subresource.is_empty()
                || now.applied_by(&entry.manager).is_some()
        });
        let is_as_judged = old.uid == new.uid
            && old.generation.is_some()
            && old.generation == new.generation
            && old.labels == new.labels
            && old.annotations == new.annotations
            && old.finalizers == new.finalizers
            && old.owner_references == new.owner_references
            && keeps_its_managers;
        is_as_judged.then(|| Self::new(now, self.basis, self.propagation))
    }
}
