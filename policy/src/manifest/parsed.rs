//! A parsed document of any shape, with the items of a list set aside.

use super::limits::{Exceeded, OBJECT_NODES};
use super::{LineFault, shape};
use serde_json::Value;

pub(super) struct Parsed {
    /// The document, with its top-level `items` left empty.
    pub value: Value,
    pub line: usize,
    pub items: Vec<ListItem>,
}

/// An entry under a top-level `items`. It is held as text, since one list may be the whole input.
pub(super) struct ListItem {
    json: String,
    nodes: usize,
    pub line: usize,
}

impl ListItem {
    pub fn new(value: &Value, nodes: usize, line: usize) -> Self {
        Self { json: value.to_string(), nodes, line }
    }

    pub fn parse(&self) -> Value {
        serde_json::from_str(&self.json).expect("it was written from a value of bounded depth")
    }
}

impl Parsed {
    /// Whether `items` is still the emptied list. A later key, or a merge, may have replaced it.
    fn lacks_its_items(&self) -> bool {
        self.value["items"].as_array().is_some_and(Vec::is_empty)
    }

    pub fn is_list_of_items(&self) -> bool {
        self.lacks_its_items() && shape::item_kind(&self.value).is_some()
    }

    /// Returns the document as one value, with its items put back.
    pub fn whole(mut self) -> Result<Value, LineFault> {
        if self.lacks_its_items() {
            if self.items.iter().map(|item| item.nodes).sum::<usize>() > OBJECT_NODES {
                return Err(LineFault::new(self.line, Exceeded::ObjectNodes));
            }
            self.value["items"] = self.items.iter().map(ListItem::parse).collect();
        }
        Ok(self.value)
    }
}
