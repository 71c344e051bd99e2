//! Which hooks start nothing and are not waited for, so that several can be created in one step.

use super::{HookLog, ScheduledHook};
use crate::bundle::Bundle;
use crate::identity::{CONFIG_MAP, KnownKind, SECRET, SERVICE_ACCOUNT};
use crate::stack::inventory::Inventory;
use std::collections::BTreeSet;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Creating one of these has no effect of its own, so a crash may safely repeat it.
const PASSIVE_KINDS: [KnownKind; 7] = [
    CONFIG_MAP,
    SECRET,
    SERVICE_ACCOUNT,
    (RBAC, "Role"),
    (RBAC, "RoleBinding"),
    (RBAC, "ClusterRole"),
    (RBAC, "ClusterRoleBinding"),
];

/// The hooks at the start of `due` that are passive, belong to one moment, and have never run.
///
/// A hook that replaces an object is left out. If several were deleted first and one then failed,
/// the others would stay deleted.
pub fn passive_prefix<'d, 'h>(
    due: &'d [&'d ScheduledHook<'h>],
    log: &HookLog,
    bundle: &Bundle,
    inventory: &Inventory,
) -> &'d [&'d ScheduledHook<'h>] {
    let mut keys = BTreeSet::new();
    let joins = |next: &&&ScheduledHook| {
        let key = &next.hook.key;
        PASSIVE_KINDS.iter().any(|kind| key.is(*kind))
            && !next.hook.is_awaited()
            && !next.hook.has_generated_name
            && next.point.moment == due[0].point.moment
            && log.run_of(next).is_none()
            && !bundle.objects.contains_key(key)
            && !inventory.contains_key(key)
            && keys.insert(key.clone())
    };
    &due[..due.iter().take_while(joins).count()]
}
