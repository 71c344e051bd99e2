//! Describes what a removal is asked to do, and what it is allowed to delete.

use super::occupancy::Injected;
use crate::bundle::ManifestMap;
use crate::identity::{ObjectKey, ObjectName, StackId};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemovalPurpose {
    Prune,
    Teardown,
    /// One namespace of the stack, and nothing else.
    OneNamespace,
    /// One object, which a deploy then creates again, or which a hook's policy deletes.
    Replace,
}

/// The UIDs that a person has agreed to lose: at a prompt, at a gate or by a plan's digest.
#[derive(Clone, Debug, Default)]
pub enum Approved {
    #[default]
    Everything,
    /// Everything, except that a namespace named for its occupants may take only these.
    Occupants(BTreeSet<String>),
    Only(BTreeSet<String>),
}

#[derive(Clone)]
pub struct RemovalRequest<'a> {
    pub stack: StackId,
    pub purpose: RemovalPurpose,
    /// The latest bundle. It is empty in a teardown.
    pub declared: &'a ManifestMap,
    /// The workloads whose pods the deploy will have replaced before it prunes. Only a plan sets
    /// this.
    pub rolling: BTreeSet<ObjectKey>,
    /// The objects that must outlast the teardown's hooks.
    pub hook_needs: BTreeSet<ObjectKey>,
    pub approved: Approved,
    pub injected: &'a [Injected],
    pub keep_crds: bool,
    pub forget: bool,
    /// Whether to also delete what the stack's workloads have made or registered.
    pub delete_leftovers: bool,
    /// Namespaces that go with their occupants.
    pub delete_occupants: BTreeSet<String>,
    pub let_kro_delete: &'a [ObjectName],
    /// Objects that the user wants a finalizer taken off.
    pub release_finalizers: Vec<ObjectName>,
}

impl RemovalRequest<'_> {
    pub fn new(stack: StackId, purpose: RemovalPurpose) -> Self {
        static NOTHING: ManifestMap = BTreeMap::new();
        Self {
            stack,
            purpose,
            declared: &NOTHING,
            rolling: BTreeSet::new(),
            hook_needs: BTreeSet::new(),
            approved: Approved::Everything,
            injected: &[],
            keep_crds: false,
            forget: false,
            delete_leftovers: false,
            delete_occupants: BTreeSet::new(),
            let_kro_delete: &[],
            release_finalizers: Vec::new(),
        }
    }
}
