//! The last step of a teardown that runs on rights which the stack itself grants.
//!
//! Deleting any one of those objects may end the right to delete the rest, or the record. So the
//! rest are made dependents of one binding, the record goes, and then that binding: the garbage
//! collector does what is left. A crash in between leaves marks, by which a retry finds them.

use super::{PlannedDelete, Proof, rbac};
use crate::identity::NAMESPACE;
use crate::kubernetes::live::Live;
use crate::stack::inventory::ObjectRef;

#[derive(Debug)]
pub struct AccessRemoval {
    /// Objects that each get the paired binding as their owner.
    pub chained: Vec<(Proof, ObjectRef)>,
    /// The objects that are deleted directly, in this order, after the record.
    pub anchors: Vec<Proof>,
    pub(super) deletions: Vec<PlannedDelete>,
}

impl AccessRemoval {
    pub(super) fn new(proofs: Vec<Proof>, deletions: Vec<PlannedDelete>) -> Self {
        let bindings: Vec<Live> = proofs.iter().map(|proof| proof.object().clone()).collect();
        let mut step = Self { chained: Vec::new(), anchors: Vec::new(), deletions };
        for proof in proofs {
            let live = proof.object();
            match owner_for(live, &bindings).filter(|owner| owner.uid() != live.uid()) {
                Some(owner) => step.chained.push((proof, owner.into())),
                None => step.anchors.push(proof),
            }
        }
        step.anchors.sort_by_key(|proof| {
            let key = &proof.object().key;
            (rbac::is_binding(&key.kind), key.is(NAMESPACE))
        });
        step
    }
}

/// The binding that can own `live`: a cluster-wide one, or else one in its namespace.
fn owner_for<'a>(live: &Live, objects: &'a [Live]) -> Option<&'a Live> {
    let bindings = || objects.iter().filter(|other| rbac::is_binding(&other.key.kind));
    let cluster_wide = bindings().find(|binding| binding.key.namespace.is_none());
    cluster_wide.or_else(|| bindings().find(|binding| binding.key.namespace == live.key.namespace))
}
