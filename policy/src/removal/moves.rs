//! Detects a stack that moves between namespaces. A deploy to the wrong namespace would otherwise
//! prune all that the stack has in the right one.

use crate::bundle::ManifestMap;
use crate::identity::{GroupKind, NAMESPACE, ObjectKey, STATEFUL_SET, VOLUME_CLAIM};
use crate::stack::inventory::{EntryRole, Inventory};
use std::collections::BTreeMap;

/// Maps each namespace that this bundle moves the stack out of to the one that it moves to.
///
/// An object moves when its kind and name appear in a namespace where the last bundle did not have
/// them. The stack moves when more objects move out of a namespace than stay, or when one has data.
pub fn find(inventory: &Inventory, declared: &ManifestMap) -> BTreeMap<String, String> {
    let is_new =
        |key: &&ObjectKey| inventory.get(key).is_none_or(|it| it.listing == EntryRole::Dropped);
    let new = declared.keys().filter(is_new);
    let arrivals: BTreeMap<(&GroupKind, &str), &str> =
        new.filter_map(|key| Some(((&key.kind, key.name.as_str()), key.namespace()?))).collect();
    let mut moving: BTreeMap<&str, Vec<(&ObjectKey, &str)>> = BTreeMap::new();
    for key in inventory.keys().filter(|key| !declared.contains_key(key)) {
        if let Some((from, to)) = key.namespace().zip(arrivals.get(&(&key.kind, &*key.name))) {
            moving.entry(from).or_default().push((key, to));
        }
    }
    let mut moves = BTreeMap::new();
    for (from, objects) in moving {
        let staying = declared.keys().filter(|key| key.namespace() == Some(from)).count();
        let has_data = objects.iter().any(|(key, _)| key.is(VOLUME_CLAIM) || key.is(STATEFUL_SET));
        if objects.len() > staying || has_data {
            moves.insert(from.to_owned(), objects[0].1.to_owned());
        }
    }
    moves
}

/// Notes, on the entries that the bundle drops from a namespace, where their objects have gone.
/// Call it before the bundle's own entries are added.
pub fn note(inventory: &mut Inventory, declared: &ManifestMap) {
    let moves = find(inventory, declared);
    for (key, entry) in inventory {
        let home = if key.is(NAMESPACE) { Some(key.name.as_str()) } else { key.namespace() };
        if declared.contains_key(key) {
            entry.moved_to = None;
        } else if let Some(to) = home.and_then(|home| moves.get(home)) {
            entry.moved_to = Some(to.clone());
        }
    }
}

/// Lets whatever has moved be pruned, as `--allow-move` asks.
pub fn allow(inventory: &mut Inventory) {
    for entry in inventory.values_mut() {
        entry.moved_to = None;
    }
}
