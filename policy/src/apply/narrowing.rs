//! Finds the fields that a CRD's new schema would prune from stored objects.
//!
//! The API server prunes every field that a schema does not know, as soon as the object is read.

use super::fields::ignore::IgnoredFields;
use super::fields::set::FieldSet;
use super::{Applier, handover};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

/// The fields that an object has whatever its schema says.
const UNIVERSAL: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The schema of each version that both CRDs have, before and after.
fn schemas<'a>(
    current: &'a Object,
    next: &'a Object,
) -> impl Iterator<Item = (&'a str, &'a Value, &'a Value)> {
    const SCHEMA: &str = "/schema/openAPIV3Schema";
    current.items("/spec/versions").iter().filter_map(|old| {
        let new = next.items("/spec/versions").iter().find(|new| new["name"] == old["name"])?;
        Some((old.text("/name")?, old.at(SCHEMA), new.at(SCHEMA)))
    })
}

/// Whether any version loses a field. If none does, no object needs to be read.
pub fn is_narrowed(current: &Object, next: &Object) -> bool {
    schemas(current, next).any(|(_, old, new)| drops_fields(old, new))
}

fn keeps_unknown_fields(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true
}

/// Returns the schema of an object's field, if it has one.
fn field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    let any = Some(&schema["additionalProperties"]).filter(|it| it.is_object());
    schema["properties"].get(name).or(any)
}

fn drops_fields(old: &Value, new: &Value) -> bool {
    let mut named = old["properties"].as_object().into_iter().flatten();
    let loses_named = named.any(|(name, old)| {
        field(new, name).map_or(!keeps_unknown_fields(new), |new| drops_fields(old, new))
    });
    let within = |part| {
        old[part].is_object() && (!new[part].is_object() || drops_fields(&old[part], &new[part]))
    };
    // A field that gets a schema of its own no longer keeps whatever is beneath it.
    let mut names = new["properties"].as_object().into_iter().flat_map(|fields| fields.keys());
    let names_more = names.any(|name| old["properties"].get(name).is_none());
    loses_named
        || (keeps_unknown_fields(old) && (!keeps_unknown_fields(new) || names_more))
        || within("items")
        || within("additionalProperties")
}

/// Returns the parts of a stored object that survive the deploy, and that a new schema could prune.
/// If the deploy writes the object, those are its manifest and what other managers have set.
pub fn surviving_parts(applier: &Applier, stored: Object, manifest: Option<Object>) -> Vec<Object> {
    let is_written_whole = |manifest: &Object| matches!(IgnoredFields::of(manifest, &applier.ignore_rules), IgnoredFields::Fields(paths) if paths.is_empty());
    let Some(manifest) = manifest.filter(is_written_whole) else { return vec![stored] };
    let others = handover::split_managed_fields(applier, &Live::of(&stored)).1;
    let mut theirs = Object(FieldSet::of(&others).extract(&stored.0));
    theirs.set(&["apiVersion"], stored.api_version());
    vec![manifest, theirs]
}

/// Returns the paths of the fields that `next` would cut from a stored object.
pub fn lost_fields(current: &Object, next: &Object, object: &Object) -> Vec<String> {
    let mut lost = Vec::new();
    for (_, old, new) in schemas(current, next).filter(|(version, ..)| *version == object.version())
    {
        let fields = object.0.as_object().into_iter().flatten();
        // A controller writes the status again, and no person could take a field out of it.
        let own =
            fields.filter(|(name, _)| *name != "status" && !UNIVERSAL.contains(&name.as_str()));
        find_lost(
            &own.map(|(name, value)| (name.clone(), value.clone())).collect(),
            (old, new),
            "",
            &mut lost,
        );
    }
    lost
}

fn find_lost(value: &Value, (old, new): (&Value, &Value), path: &str, lost: &mut Vec<String>) {
    for item in value.as_array().into_iter().flatten().filter(|_| new["items"].is_object()) {
        find_lost(item, (&old["items"], &new["items"]), &format!("{path}[]"), lost);
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let before = field(old, name).unwrap_or(&Value::Null);
        let is_embedded =
            new["x-kubernetes-embedded-resource"] == true && UNIVERSAL.contains(&name.as_str());
        match field(new, name) {
            _ if is_embedded => {}
            Some(after) => find_lost(inner, (before, after), &path, lost),
            // The server has filled such a value in, so nobody's data is in it.
            None if keeps_unknown_fields(new) || before.get("default") == Some(inner) => {}
            None if lost.contains(&path) => {}
            None => lost.push(path),
        }
    }
}
