//! Decides which fields of an object the stack owns, and which it leaves to the server and others.

pub(super) mod blanks;
pub(super) mod ignore;
pub(super) mod leftovers;
mod path;
pub(super) mod set;

pub use ignore::{IgnoreRule, IgnoredFields};
pub use path::FieldPath;

use serde_json::Value;

/// The fields by which lists commonly tell their items apart, the most telling first.
const ITEM_KEYS: [&str; 5] = ["mountPath", "name", "host", "containerPort", "port"];

/// Finds the item that corresponds to `item` in another copy of its list: by key, or else by index.
fn counterpart<'a>(item: &Value, index: usize, list: &'a Value) -> Option<&'a Value> {
    let items = list.as_array()?;
    let Some(key) = ITEM_KEYS.into_iter().find(|key| item.get(key).is_some()) else {
        return items.get(index);
    };
    let is_same = |other: &&Value| other[key] == item[key];
    items.get(index).filter(is_same).or_else(|| items.iter().find(is_same))
}
