//! Finds the objects that a teardown must leave in place until its hooks have run.

use super::HookOperation;
use crate::bundle::Bundle;
use crate::identity::{ObjectKey, SERVICE_ACCOUNT};
use crate::kubernetes::object::Object;
use crate::removal::{Caller, is_binding, references, role_of};
use crate::stack::inventory::Inventory;
use std::collections::BTreeSet;

/// Returns the delete hooks' own objects, what their pods refer to, and their accounts' RBAC.
pub fn needed_by_delete_hooks(bundle: &Bundle, inventory: &Inventory) -> BTreeSet<ObjectKey> {
    let is_about_rights = |key: &ObjectKey| is_binding(&key.kind) || key.is(SERVICE_ACCOUNT);
    let rights = bundle.manifests().filter(|(key, _)| is_about_rights(key));
    let rights: Vec<Object> = rights.map(|(_, manifest)| manifest.parse()).collect();
    let mut needed = BTreeSet::new();
    for hook in bundle.hooks.iter().filter(|hook| hook.runs_on(HookOperation::Delete)) {
        let object = hook.manifest.parse();
        needed.extend(inventory.keys().filter(|key| hook.makes(key)).cloned());
        needed.extend(references(&object));
        let Some(account) = Caller::of_workload(&object) else { continue };
        for other in &rights {
            if account.is_bound_by(other) {
                needed.extend([other.key(), role_of(other)]);
            } else if other.is(SERVICE_ACCOUNT) && account.is_account(&other.key()) {
                needed.extend(references(other).into_iter().chain([other.key()]));
            }
        }
    }
    needed
}
