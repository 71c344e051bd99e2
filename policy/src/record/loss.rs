//! How widely a deploy with no record looks for the objects of a record that was deleted.
//!
//! A deleted record looks like a new stack, and only the stack's marks tell the two apart. Finding
//! those costs one list for each kind, so most first deploys look only where objects are likely.

use crate::bundle::Bundle;
use crate::identity::{
    CONFIG_MAP, DEPLOYMENT, GroupKind, KnownKind, NAMESPACE, SECRET, SERVICE, SERVICE_ACCOUNT,
    STATEFUL_SET,
};
use crate::kubernetes::catalog::ApiResource;
use crate::stack::options::PruneMode;
use std::collections::BTreeSet;

/// Nearly every stack has an object of one of these kinds.
const COMMON_KINDS: [KnownKind; 7] =
    [NAMESPACE, CONFIG_MAP, SECRET, SERVICE, SERVICE_ACCOUNT, DEPLOYMENT, STATEFUL_SET];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TraceSearch {
    /// The common kinds, and those that the manifests declare.
    LikelyKinds,
    EveryKind,
}

impl TraceSearch {
    /// A prune promises to leave nothing undeclared, so it must look everywhere. So must a stack that
    /// has no object of a common kind, since its earlier revisions may have had none either.
    pub fn for_deploy(bundle: &Bundle, prune: PruneMode) -> Self {
        let has_common_kind = bundle.objects.keys().any(|key| is_common(&key.kind));
        if prune == PruneMode::Never && has_common_kind {
            Self::LikelyKinds
        } else {
            Self::EveryKind
        }
    }

    /// Whether the search lists this resource.
    pub fn covers(self, resource: &ApiResource, declared: &BTreeSet<&GroupKind>) -> bool {
        let is_likely = declared.contains(&resource.kind) || is_common(&resource.kind);
        (resource.listable && is_likely) || (self == Self::EveryKind && may_hold_members(resource))
    }
}

fn is_common(kind: &GroupKind) -> bool {
    COMMON_KINDS.iter().any(|common| kind.is(*common))
}

/// Whether a stack's objects can be of this kind. Events, metrics and health checks are only derived.
pub fn may_hold_members(resource: &ApiResource) -> bool {
    let kind = &resource.kind;
    let is_derived =
        kind.is_built_in() && ["Event", "ComponentStatus"].contains(&kind.kind.as_str());
    resource.listable && !is_derived && !kind.is_metrics()
}
