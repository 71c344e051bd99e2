//! A field's path, as people, diffs and the server's complaints write it.

use super::counterpart;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeSet;
use std::{fmt, str::FromStr};

/// A path to a field, such as `spec.replicas`, `webhooks.*.clientConfig.caBundle` or
/// `spec.containers[app].image`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct FieldPath {
    text: String,
    steps: Vec<PathSegment>,
}
crate::serde_as_text!(FieldPath, |path| path.text);

#[derive(Clone, Debug, PartialEq)]
enum PathSegment {
    Every,
    Name(String),
    /// A selector in brackets: an index, a name, or `key=value` pairs.
    Pick(String),
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let steps = match text.strip_prefix('/') {
            Some(pointer) => {
                let unescaped = |step: &str| step.replace("~1", "/").replace("~0", "~");
                pointer
                    .split('/')
                    .map(|step| PathSegment::new(&unescaped(step), PathSegment::Name))
                    .collect()
            }
            None => dotted(text.strip_prefix('.').unwrap_or(text)),
        };
        let steps: Vec<PathSegment> = steps.ok_or_else(|| {
            format!("{text:?} is not a path such as spec.replicas or spec.containers[app].image")
        })?;
        if reaches_identity(&steps) {
            return Err(format!(
                "{text:?} covers the object's name; name the fields, or use create-only"
            ));
        }
        Ok(Self { text: text.to_owned(), steps })
    }
}

fn reaches_identity(steps: &[PathSegment]) -> bool {
    match steps {
        [PathSegment::Every, ..] => true,
        [PathSegment::Name(first)] | [PathSegment::Name(first), PathSegment::Every, ..] => {
            first == "metadata"
        }
        _ => false,
    }
}

fn dotted(mut rest: &str) -> Option<Vec<PathSegment>> {
    let mut steps = Vec::new();
    loop {
        let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        steps.push(
            PathSegment::new(name, PathSegment::Name)
                .filter(|_| !name.contains([' ', ']', '$', '{']))?,
        );
        rest = after;
        while let Some(opened) = rest.strip_prefix('[') {
            let (inside, after) = opened.split_once(']').filter(|_| !opened.starts_with('?'))?;
            steps.push(PathSegment::new(inside, PathSegment::Pick)?);
            rest = after;
        }
        if rest.is_empty() {
            return Some(steps);
        }
        rest = rest.strip_prefix('.')?;
    }
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

impl PathSegment {
    fn new(text: &str, step: fn(String) -> Self) -> Option<Self> {
        match text {
            "" => None,
            "*" => Some(Self::Every),
            _ => Some(step(text.to_owned())),
        }
    }

    fn picks(&self, index: usize, item: &Value) -> bool {
        let (Self::Name(text) | Self::Pick(text)) = self else { return true };
        let has = |pair: &str| {
            let (key, wanted) = pair.split_once('=').unwrap_or(("name", pair));
            match item.get(key) {
                Some(value) => unquoted(&value.to_string()) == unquoted(wanted),
                None => key == "protocol" && unquoted(wanted) == DEFAULT_PROTOCOL,
            }
        };
        text.parse() == Ok(index) || text.split(',').all(has)
    }
}

/// The default of a port's `protocol`, the only part of a list's key that a manifest may leave out.
pub(super) const DEFAULT_PROTOCOL: &str = "TCP";

impl FieldPath {
    /// Returns the path's field names, without the steps into lists.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match step {
            PathSegment::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub(super) fn has_only_names(&self) -> bool {
        self.names().count() == self.steps.len()
    }

    /// Copies the values at this path into `into`. A list item that `from` lacks stays as it is.
    pub fn copy(&self, from: &Value, into: &mut Value) {
        copy(&self.steps, from, into);
    }

    /// Removes every field and list item that the path matches from `value`.
    pub fn remove(&self, value: &mut Value) {
        remove(&self.steps, value);
    }
}

fn remove(steps: &[PathSegment], value: &mut Value) {
    match (steps, value) {
        ([step, rest @ ..], Value::Array(items)) => {
            for index in (0..items.len()).rev() {
                if !step.picks(index, &items[index]) {
                    continue;
                }
                if rest.is_empty() {
                    items.remove(index);
                } else {
                    remove(rest, &mut items[index]);
                }
            }
        }
        (_, Value::Object(map)) => {
            for (key, rest) in keys(steps, map, &Value::Null) {
                match map.get_mut(&key) {
                    Some(field) if !rest.is_empty() => remove(rest, field),
                    _ => drop(map.remove(&key)),
                }
            }
        }
        _ => {}
    }
}

fn copy(steps: &[PathSegment], from: &Value, into: &mut Value) {
    match (steps, into) {
        ([], into) => *into = from.clone(),
        ([step, rest @ ..], Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                let is_by_key = matches!(step, PathSegment::Pick(text) if text.contains('='));
                let picked = from
                    .as_array()
                    .filter(|_| is_by_key)
                    .map(|others| others.iter().find(|other| step.picks(index, other)));
                if let Some(from) = picked.unwrap_or_else(|| counterpart(item, index, from))
                    && step.picks(index, item)
                {
                    copy(rest, from, item);
                }
            }
        }
        (_, Value::Object(map)) => {
            for (key, rest) in keys(steps, map, from) {
                match (from.get(&key), map.get_mut(&key)) {
                    (None, _) if rest.is_empty() => drop(map.remove(&key)),
                    (Some(from), None) if rest.is_empty() => drop(map.insert(key, from.clone())),
                    (from, Some(field)) => copy(rest, from.unwrap_or(&Value::Null), field),
                    (_, None) => {}
                }
            }
        }
        _ => {}
    }
}

/// The keys of either map that the first steps name, each with the steps that are left.
/// A key may have dots in it, as `tls.crt` does.
fn keys<'s>(
    steps: &'s [PathSegment],
    map: &Map<String, Value>,
    other: &Value,
) -> Vec<(String, &'s [PathSegment])> {
    let all: BTreeSet<&String> =
        map.keys().chain(other.as_object().into_iter().flat_map(Map::keys)).collect();
    let mut parts = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let rest = &steps[index + 1..];
        match step {
            PathSegment::Every if index == 0 => {
                return all.iter().map(|it| ((*it).clone(), rest)).collect();
            }
            PathSegment::Every => break,
            PathSegment::Name(part) | PathSegment::Pick(part) => parts.push(unquoted(part)),
        }
        if all.contains(&parts.join(".")) {
            return vec![(parts.join("."), rest)];
        }
    }
    Vec::new()
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
