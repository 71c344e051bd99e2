//! Logs the changes that a step is about to make, before it makes them.
//!
//! An attempt that dies takes its report with it, and the next finds the work already done. The
//! ledger says which objects to look at, and the cluster says which of them were changed.

use crate::identity::{Digest, ObjectKey, StackId};
use crate::kubernetes::live::Live;
use crate::report::item::{Action, Item};
use crate::stack::marks;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The most intents kept in the head. More go into a blob, because the head is written whole at
/// every renewal of the lock.
const MAX_INLINE_INTENTS: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The step that these intents belong to. Only the latest step can be attempted again.
    pub step: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inline: Vec<Intent>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blobs: Vec<Digest>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.inline.is_empty() && self.blobs.is_empty()
    }

    pub fn has_room_for(&self, intents: &[Intent]) -> bool {
        self.inline.len() + intents.len() <= MAX_INLINE_INTENTS
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// The change as it will be reported, but without the fields' values.
    #[serde(flatten)]
    pub item: Item,
    /// A digest of the object before the write. None for a create or a removal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    before: Option<String>,
}

/// A digest that changes with any apply that changes the object, but not with its status.
fn stamp(live: &Live) -> String {
    let meta = &live.meta;
    let version = meta.generation.map_or(meta.resource_version.clone(), |it| it.to_string());
    let stamp = json!([meta.uid, version, meta.labels, meta.annotations]).to_string();
    Digest::of(stamp.as_bytes()).short(12).to_owned()
}

impl Intent {
    pub fn to_write(item: Item, over: Option<&Live>) -> Self {
        Self { item: Item { changes: Vec::new(), ..item }, before: over.map(stamp) }
    }

    /// An intent to delete an object, or to drop it from the stack.
    pub fn to_remove(item: Item) -> Self {
        Self { item, before: None }
    }

    pub fn key(&self) -> &ObjectKey {
        &self.item.key
    }

    /// Whether the intended change took effect. `now` is the live object of that name, if any.
    pub fn has_happened(&self, stack: &StackId, now: Option<&Live>) -> bool {
        let same = now.filter(|live| Some(live.uid()) == self.item.uid.as_deref());
        match self.item.action {
            Action::Delete => same.is_none(),
            Action::Retained => same.is_some(),
            _ => {
                now.is_some_and(|it| marks::belongs_to(it, stack) && Some(stamp(it)) != self.before)
            }
        }
    }
}
