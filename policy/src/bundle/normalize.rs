//! Turns a manifest as people have it into one that server-side apply handles well.

use crate::identity::{CONFIG_MAP, SECRET};
use crate::kubernetes::object::{JsonFields, Object};
use crate::manifest::{IS_LFS_POINTER, LFS_POINTER};
use crate::stack::marks;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

const SERVER_FIELDS: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
const SERVER_ANNOTATIONS: [&str; 3] = [
    marks::LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];

/// Normalises the object in place, and returns its faults.
pub fn normalize(object: &mut Object) -> Vec<String> {
    object.remove("", "status");
    for field in SERVER_FIELDS {
        object.remove("/metadata", field);
    }
    for field in ["labels", "annotations"] {
        if let Some(Value::Object(mut map)) = object.remove("/metadata", field) {
            map.retain(|name, _| {
                // Holder marks are only ever labels.
                let is_reserved = marks::is_reserved(name)
                    && (field == "labels" || name.starts_with("slipway.dev/"));
                !is_reserved && !SERVER_ANNOTATIONS.contains(&name.as_str())
            });
            if !map.is_empty() {
                object.set(&["metadata", field], map);
            }
        }
    }
    // The aggregation controller owns the rules, and an empty list would contest them.
    if object.kind() == "ClusterRole" && object.at("/aggregationRule").is_object() {
        object.remove("", "rules");
    }
    remove_null_timestamps(&mut object.0);
    let mut causes = Vec::new();
    if object.annotation(marks::REPLACE).is_some_and(|value| value != "on-immutable") {
        causes.push(format!("the annotation {} can only be \"on-immutable\"", marks::REPLACE));
    }
    causes.extend(crate::apply::fields::IgnoredFields::annotated(object).err());
    if object.is(SECRET) {
        fold_string_data(object, &mut causes);
    }
    causes.extend(lfs_pointer(object).map(|key| format!("{key} {IS_LFS_POINTER}")));
    causes
}

/// The key of a ConfigMap or a Secret that a chart or a generator has filled from a Git LFS
/// pointer.
fn lfs_pointer(object: &Object) -> Option<&String> {
    let is_pointer = |text: &str| {
        let start = decode_as_go_does(text.get(..56).unwrap_or_default()).unwrap_or_default();
        text.trim_start().as_bytes().starts_with(LFS_POINTER) || start.starts_with(LFS_POINTER)
    };
    let maps = ["/data", "/binaryData"].into_iter().filter_map(|at| object.at(at).as_object());
    let mut values = maps.flatten().filter(|_| object.is(SECRET) || object.is(CONFIG_MAP));
    values.find(|(_, value)| value.as_str().is_some_and(is_pointer)).map(|(key, _)| key)
}

/// Removes `creationTimestamp: null`. Generators print it in every embedded template, and the
/// server would count each as a change.
fn remove_null_timestamps(value: &mut Value) {
    for_each_field(value, &mut |name, field| {
        if name == "metadata" && field.get("creationTimestamp") == Some(&Value::Null) {
            field.as_object_mut().map(|metadata| metadata.remove("creationTimestamp"));
        }
    });
}

/// Visits the fields at any depth: in RGDs and operators' kinds too.
pub(super) fn for_each_field(value: &mut Value, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => {
            for item in items {
                for_each_field(item, visit);
            }
        }
        Value::Object(map) => {
            for (name, field) in map {
                visit(name, field);
                for_each_field(field, visit);
            }
        }
        _ => {}
    }
}

/// Moves a Secret's `stringData` into `data`. The server never stores `stringData`, so a key
/// dropped from it would never be removed. Values are checked here, as the server's error would
/// quote them.
fn fold_string_data(secret: &mut Object, causes: &mut Vec<String>) {
    for field in ["data", "stringData"] {
        let values = match secret.remove("", field) {
            Some(Value::Object(values)) => values,
            None | Some(Value::Null) => continue,
            Some(_) => {
                causes.push(format!("{field} must be a mapping"));
                continue;
            }
        };
        for (key, value) in values {
            let bytes = match (&value, field) {
                (Value::Null, _) => Ok(Vec::new()),
                (Value::String(text), "stringData") => Ok(text.clone().into_bytes()),
                (Value::String(text), _) => decode_as_go_does(text).ok_or("is not base64"),
                _ => Err("must be a string; quote it"),
            };
            match bytes {
                Ok(bytes) => secret.set(&["data", &key], BASE64_STANDARD.encode(bytes)),
                Err(cause) => causes.push(format!("{field}.{key} {cause}")),
            }
        }
    }
}

fn decode_as_go_does(text: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    let lenient =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    lenient.decode(text.replace(['\r', '\n'], "")).ok()
}
