//! Sets of fields, in the form that `managedFields` has them.

use super::path::DEFAULT_PROTOCOL;
use crate::kubernetes::live::FieldsEntry;
use serde_json::{Map, Value, json};
use std::fmt;

/// A tree whose keys are `f:NAME` for a field, `k:KEY` for a list's item and `v:VALUE` for a set's
/// member.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldSet(Value);

/// The path to one node of a [`FieldSet`].
#[derive(Clone, Debug, PartialEq)]
pub struct FieldLocation(Vec<String>);

impl FieldLocation {
    pub fn of_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(|name| format!("f:{name}")).collect())
    }

    pub fn of_pointer(pointer: &str) -> Self {
        Self::of_names(pointer.split('/').skip(1))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| step.strip_prefix("f:"))
    }

    /// Whether this is an item of a list, and not a field.
    pub fn is_item(&self) -> bool {
        self.0.last().is_some_and(|step| !step.starts_with("f:"))
    }

    pub fn find<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| child(value, step))
    }
}

impl fmt::Display for FieldLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| match step.split_once(':') {
            Some(("f", name)) => write!(f, ".{name}"),
            other => write!(f, "[{}]", other.unwrap_or_default().1.trim_matches(['{', '}'])),
        })
    }
}

fn is_item(item: &Value, step: &str) -> bool {
    match step.split_once(':').map(|(sort, json)| (sort, serde_json::from_str(json))) {
        Some(("k", Ok(Value::Object(key)))) => key.iter().all(|(name, part)| {
            item.get(name)
                .map_or(name == "protocol" && *part == DEFAULT_PROTOCOL, |own| own == part)
        }),
        Some(("v", Ok(member))) => *item == member,
        _ => false,
    }
}

fn child<'v>(value: &'v Value, step: &str) -> Option<&'v Value> {
    match step.strip_prefix("f:") {
        Some(name) => value.get(name),
        None => value.as_array()?.iter().find(|item| is_item(item, step)),
    }
}

fn child_mut<'v>(value: &'v mut Value, step: &str) -> Option<&'v mut Value> {
    match step.strip_prefix("f:") {
        Some(name) => value.get_mut(name),
        None => value.as_array_mut()?.iter_mut().find(|item| is_item(item, step)),
    }
}

/// Returns a node's children. It skips the key `.`, which only says that the node is in the set.
fn branches(node: &Value) -> impl Iterator<Item = (&String, &Value)> {
    node.as_object().into_iter().flatten().filter(|(step, _)| *step != ".")
}

impl FieldSet {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a FieldsEntry>) -> Self {
        let mut set = json!({});
        for entry in entries {
            union_into(&mut set, &entry.fields());
        }
        Self(set)
    }

    pub fn store_in(&self, entry: &mut FieldsEntry) {
        entry.fields_v1 = serde_json::value::to_raw_value(&self.0).ok();
    }

    fn node(&self, at: &FieldLocation) -> &Value {
        at.0.iter().fold(&self.0, |node, step| &node[step])
    }

    /// Whether the set has the field, or anything beneath it.
    pub fn touches(&self, at: &FieldLocation) -> bool {
        !self.node(at).is_null()
    }

    /// Returns the set's fields and items directly beneath `at`.
    pub fn beneath(&self, at: &FieldLocation) -> Vec<FieldLocation> {
        let below = |(step, _): (&String, _)| {
            FieldLocation([&at.0[..], std::slice::from_ref(step)].concat())
        };
        branches(self.node(at)).map(below).collect()
    }

    /// Whether this set has all that `other` has at and beneath `at`.
    pub fn covers(&self, other: &Self, at: &FieldLocation) -> bool {
        fn covers(node: &Value, other: &Value) -> bool {
            !node.is_null() && branches(other).all(|(step, inner)| covers(&node[step], inner))
        }
        covers(self.node(at), other.node(at))
    }

    /// Adds the field, with what `other` has beneath it.
    pub fn add(&mut self, at: &FieldLocation, other: &Self) {
        let beneath = other.node(at).clone();
        let branch = at.0.iter().rev().fold(beneath, |inner, step| json!({step: inner}));
        union_into(&mut self.0, &branch);
    }

    pub fn remove(&mut self, at: &FieldLocation) {
        /// Returns whether the node has become empty. Left in place, it would mean the node itself.
        fn remove(node: &mut Value, steps: &[String]) -> bool {
            let (Some(map), [step, rest @ ..]) = (node.as_object_mut(), steps) else { return true };
            map.get_mut(step).is_some_and(|inner| remove(inner, rest))
                && map.remove(step).is_some()
                && map.is_empty()
        }
        remove(&mut self.0, &at.0);
    }

    /// The topmost fields of the set that `value` lacks.
    pub fn absent_from(&self, value: &Value) -> Vec<FieldLocation> {
        fn walk(node: &Value, value: &Value, above: &[String], found: &mut Vec<FieldLocation>) {
            for (step, inner) in branches(node) {
                let here = [above, std::slice::from_ref(step)].concat();
                match child(value, step) {
                    Some(field) => walk(inner, field, &here, found),
                    None => found.push(FieldLocation(here)),
                }
            }
        }
        let mut found = Vec::new();
        walk(&self.0, value, &[], &mut found);
        found
    }

    /// The part of `value` that is in the set.
    pub fn extract(&self, value: &Value) -> Value {
        extract(&self.0, value)
    }

    /// Removes a field from `value` as an apply does, sparing only the parts that are in `kept`.
    pub fn drop_from(&self, value: &mut Value, at: &FieldLocation, kept: &Self) {
        let Some((last, above)) = at.0.split_last() else { return };
        if let Some(parent) = above.iter().try_fold(value, |value, step| child_mut(value, step)) {
            drop_unkept(parent, last, self.node(at), kept.node(at));
        }
    }

    /// Merges `manifest` into `value`. The set tells which lists are merged item by item.
    pub fn merge(&self, manifest: &Value, value: &mut Value) {
        merge(&self.0, manifest, value);
    }
}

fn union_into(into: &mut Value, from: &Value) {
    if let (Some(into), Some(from)) = (into.as_object_mut(), from.as_object()) {
        for (name, inner) in from {
            union_into(into.entry(name).or_insert_with(|| json!({})), inner);
        }
    }
}

fn extract(node: &Value, value: &Value) -> Value {
    match value {
        _ if node.as_object().is_some_and(Map::is_empty) => value.clone(),
        Value::Object(map) => {
            let own = |(name, field): (&String, &Value)| {
                Some((name.clone(), extract(node.get(format!("f:{name}"))?, field)))
            };
            Value::Object(map.iter().filter_map(own).collect())
        }
        Value::Array(items) => {
            let own = |item: &Value| {
                Some(extract(branches(node).find(|(step, _)| is_item(item, step))?.1, item))
            };
            items.iter().filter_map(own).collect()
        }
        _ => value.clone(),
    }
}

fn drop_unkept(parent: &mut Value, step: &str, dropped: &Value, kept: &Value) {
    match (step.strip_prefix("f:"), &mut *parent) {
        (Some(name), Value::Object(map)) if kept.is_null() => drop(map.remove(name)),
        (None, Value::Array(items)) if kept.is_null() => items.retain(|it| !is_item(it, step)),
        _ => {
            if let Some(value) = child_mut(parent, step) {
                for (step, inner) in branches(dropped) {
                    drop_unkept(value, step, inner, &kept[step]);
                }
            }
        }
    }
}

fn merge(node: &Value, manifest: &Value, value: &mut Value) {
    match (manifest, value) {
        (Value::Object(declared), Value::Object(map))
            if !node.as_object().is_some_and(Map::is_empty) =>
        {
            for (name, field) in declared {
                merge(&node[format!("f:{name}")], field, map.entry(name).or_insert(Value::Null));
            }
        }
        (Value::Array(declared), Value::Array(items)) if branches(node).next().is_some() => {
            for item in declared {
                let known = branches(node).find(|(step, _)| is_item(item, step));
                let place = known.and_then(|(step, inner)| {
                    Some((inner, items.iter_mut().find(|other| is_item(other, step))?))
                });
                match place {
                    Some((inner, live)) => merge(inner, item, live),
                    None => items.push(item.clone()),
                }
            }
        }
        (_, value) => *value = manifest.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_protocol_of_a_key_defaults_to_tcp() {
        let port = json!({"port": 80});
        assert!(is_item(&port, r#"k:{"port":80,"protocol":"TCP"}"#));
        assert!(!is_item(&port, r#"k:{"name":"TCP"}"#));
    }
}
