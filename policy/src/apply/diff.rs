//! The field-level difference between a live object and what an apply would make of it.

use super::line_diff::{DiffSide, unified};
use crate::identity::{Digest, SECRET};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{Object, parsed_size};
use crate::masking::MASK;
use crate::stack::marks;
use crate::text::{clean_json, shortened};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

/// The memory for the changes of a whole bundle, and the most that one object gets of it.
const BUNDLE_DIFF_BYTES: usize = 128 << 20;
const OBJECT_DIFF_BYTES: usize = 4 << 20;
const CHANGE_SIZE: usize = 256;
/// The path of the change that sums up those for which there is no room.
const OTHER_FIELDS: &str = "…";
/// The longest list in which moved items are found. That is too slow for longer ones, which are
/// compared index by index.
const MAX_ALIGNED_ITEMS: usize = 5000;
/// A value with more bytes than this is shown as a line diff.
const LONG_VALUE_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldChange {
    pub path: String,
    /// The old value. Absent when the field is added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    /// The new value. Absent when the field is removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
    /// Whether `from` or `to` is only an excerpt of a long value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
    /// The lines of a unified diff, for a value that is long or has several lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
    /// How many lines were left off the end of `diff`, to fit a payload.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_lines: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl FieldChange {
    pub fn new(path: &str, from: Option<Value>, to: Option<Value>) -> Self {
        let path = path.to_owned();
        Self { path, from, to, shortened: false, diff: Vec::new(), omitted_lines: 0 }
    }

    /// Swaps the old value and the new. Call it before [`Self::prepare_to_show`].
    pub fn reverse(&mut self) {
        std::mem::swap(&mut self.from, &mut self.to);
    }

    pub fn has_diff(&self) -> bool {
        !self.diff.is_empty() || self.omitted_lines > 0
    }

    /// Redacts the values, makes the line diff, and only then shortens them: a secret that has
    /// been cut through could no longer be found.
    pub fn prepare_to_show(&mut self, clean: &impl Fn(&str) -> String) {
        let is_prepared = self.shortened || self.has_diff();
        let [old, new] = [&mut self.from, &mut self.to].map(|value| {
            let value = value.as_mut()?;
            let raw = as_lines(value);
            clean_json(value, clean);
            Some(DiffSide { raw, redacted: as_lines(value) })
        });
        if is_prepared {
            return;
        }
        let values = || [&self.from, &self.to].into_iter().flatten();
        let has_lines = |value: &Value| value.as_str().is_some_and(|text| text.contains('\n'));
        if values().any(|value| has_lines(value) || as_one_text(value).len() > LONG_VALUE_BYTES) {
            self.diff = unified(old.as_ref(), new.as_ref());
            self.shorten();
        }
    }

    /// Shortens long values, keeping the part where they begin to differ.
    fn shorten(&mut self) {
        let same = match (&self.from, &self.to) {
            (Some(Value::String(from)), Some(Value::String(to))) => {
                from.bytes().zip(to.bytes()).take_while(|(a, b)| a == b).count()
            }
            _ => 0,
        };
        for value in [&mut self.from, &mut self.to].into_iter().flatten() {
            let text = as_one_text(value);
            if text.len() > LONG_VALUE_BYTES {
                let start = text.floor_char_boundary(same.saturating_sub(LONG_VALUE_BYTES / 8));
                let lead = if start > 0 { "…" } else { "" };
                *value = format!("{lead}{}", shortened(&text[start..], LONG_VALUE_BYTES)).into();
                self.shortened = true;
            }
        }
    }
}

fn as_one_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Formats a value for a line diff. A list or a map gets a line for each entry.
fn as_lines(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned)
}

/// The top-level fields of an object, without what the server keeps for itself. Only the metadata
/// is copied, since the rest may be large.
fn contents(object: &Object) -> BTreeMap<&str, Cow<'_, Value>> {
    const SERVERS: [&str; 5] =
        ["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"];
    let mut contents = BTreeMap::new();
    for (name, value) in object.0.as_object().into_iter().flatten() {
        let value = match (name.as_str(), value) {
            ("status", _) => continue,
            ("metadata", Value::Object(fields)) => {
                let own = fields.iter().filter(|(name, _)| !SERVERS.contains(&name.as_str()));
                Cow::Owned(own.map(|(name, field)| (name, field.clone())).collect())
            }
            _ => Cow::Borrowed(value),
        };
        contents.insert(name.as_str(), value);
    }
    contents
}

/// Whether the write would change nothing, neither a value nor who owns it.
pub fn is_no_op(current: &Object, result: &Object, manager: &str) -> bool {
    let owned = |object| Live::of(object).applied_by(manager).map(|entry| entry.fields());
    has_same_contents(current, result) && owned(current) == owned(result)
}

pub fn has_same_contents(current: &Object, result: &Object) -> bool {
    contents(current) == contents(result)
}

/// Lists the changed fields, without Slipway's own marks. A Secret's keys show; its values never
/// do.
pub fn changes(current: &Object, result: &Object) -> Vec<FieldChange> {
    let [old, new] = [current, result].map(|object| {
        let mut contents = contents(object);
        let mut metadata = Object(contents.remove("metadata").unwrap_or_default().into_owned());
        for map in ["labels", "annotations"] {
            let mut entries = metadata.0[map].as_object().cloned().unwrap_or_default();
            entries.retain(|name, _| {
                !marks::is_reserved(name)
                    && ![marks::LAST_APPLIED, marks::MANAGED_BY].contains(&name.as_str())
            });
            metadata.set(&[map], entries);
        }
        contents.insert("metadata", Cow::Owned(metadata.0));
        contents
    });
    let mut found = Vec::new();
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let [from, to] = [&old, &new].map(|it| it.get(name).map_or(&Value::Null, Cow::as_ref));
        compare(&format!(".{name}"), from, to, &mut found);
    }
    for change in &mut found {
        let hidden = result.is(SECRET)
            && !change.path.starts_with(".metadata.labels")
            && change.path != ".type";
        for value in [&mut change.from, &mut change.to].into_iter().flatten() {
            if hidden {
                *value = MASK.into();
            }
        }
    }
    found
}

/// Cuts an object's changes down to its share of the memory, in a bundle of this many objects. What
/// is left out is given by its digest, so that a plan still covers it.
pub fn summarised(mut found: Vec<FieldChange>, objects: usize) -> Vec<FieldChange> {
    let summary = |what: String, text: String| {
        Value::from(format!("{what}, with the digest {}", Digest::of(text.as_bytes())))
    };
    let share = (BUNDLE_DIFF_BYTES / objects.max(1)).min(OBJECT_DIFF_BYTES);
    let rest = found.split_off(found.len().min(share / 2 / CHANGE_SIZE));
    let mut room = share / 2;
    for change in &mut found {
        // A text takes no more memory here than in its manifest.
        let values = [&mut change.from, &mut change.to].into_iter().flatten();
        for value in values.filter(|value| value.is_array() || value.is_object()) {
            if let Some(left) = room.checked_sub(parsed_size(value)) {
                room = left;
                continue;
            }
            let text = value.to_string();
            *value = summary(format!("{} bytes that there is no room to show", text.len()), text);
            change.shortened = true;
        }
    }
    if !rest.is_empty() {
        let side = |of: fn(&FieldChange) -> &Option<Value>| {
            let lines = rest.iter().map(|it| format!("{}\n", json!([it.path, of(it)])));
            Some(summary(format!("{} more fields", rest.len()), lines.collect()))
        };
        let change = FieldChange::new(OTHER_FIELDS, side(|it| &it.from), side(|it| &it.to));
        found.push(FieldChange { shortened: true, ..change });
    }
    found.shrink_to_fit();
    found
}

/// Lists the changes between two manifests of one object. If one is absent, all fields change.
pub fn manifest_changes(old: Option<&Object>, new: Option<&Object>) -> Vec<FieldChange> {
    let Some(any) = new.or(old) else { return Vec::new() };
    let metadata = json!({"name": any.name(), "namespace": any.namespace()});
    let bare =
        Object(json!({"apiVersion": any.api_version(), "kind": any.kind(), "metadata": metadata}));
    summarised(changes(old.unwrap_or(&bare), new.unwrap_or(&bare)), 1)
}

fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<FieldChange>) {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if from == to {
        return;
    }
    if is_map(from) && is_map(to) {
        let names: BTreeSet<&String> = [from, to]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|map| map.keys())
            .collect();
        if !names.is_empty() {
            for name in names {
                compare(&format!("{path}.{name}"), &from[name], &to[name], found);
            }
            return;
        }
    }
    if let (Some(old), Some(new)) = (by_name(from), by_name(to)) {
        let before = found.len();
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [from, to] = [&old, &new].map(|it| it.get(name).copied().unwrap_or(&Value::Null));
            compare(&format!("{path}[{name}]"), from, to, found);
        }
        // With no item changed, the order is what differs.
        if found.len() > before {
            return;
        }
    }
    if let (Value::Array(old), Value::Array(new)) = (from, to) {
        return compare_items(path, old, new, found);
    }
    let present = |value: &Value| (!value.is_null()).then(|| value.clone());
    found.push(FieldChange::new(path, present(from), present(to)));
}

/// Compares two lists. Each item that differs gets its index in the new list, or else in the old.
fn compare_items(path: &str, old: &[Value], new: &[Value], found: &mut Vec<FieldChange>) {
    let steps = if old.len().max(new.len()) > MAX_ALIGNED_ITEMS {
        vec![(DiffTag::Replace, 0..old.len(), 0..new.len())]
    } else {
        let [old, new] = [old, new].map(|items| Vec::from_iter(items.iter().map(Value::to_string)));
        capture_diff_slices(Algorithm::Myers, &old, &new).iter().map(DiffOp::as_tag_tuple).collect()
    };
    for (_, removed, added) in steps.into_iter().filter(|(tag, ..)| *tag != DiffTag::Equal) {
        for offset in 0..removed.len().max(added.len()) {
            let before = removed.clone().nth(offset);
            let after = added.clone().nth(offset);
            let path = format!("{path}[{}]", after.or(before).unwrap_or_default());
            match (before.map(|at| &old[at]), after.map(|at| &new[at])) {
                (Some(from), Some(to)) => compare(&path, from, to, found),
                (from, to) => found.push(FieldChange::new(&path, from.cloned(), to.cloned())),
            }
        }
    }
}

/// Indexes a list's items by `name`. Of several items with one name, the first wins.
fn by_name(list: &Value) -> Option<BTreeMap<&str, &Value>> {
    list.as_array()?.iter().rev().map(|item| Some((item["name"].as_str()?, item))).collect()
}
