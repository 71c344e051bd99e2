//! Checks that a document is a Kubernetes object, or a list of them.

use crate::hook::is_hook;
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

/// How many keys one fault names.
const KEYS_NAMED: usize = 5;

/// Returns the kind of a list's items, such as `Pod` for `PodList`. It is empty for a plain `List`.
pub(super) fn item_kind(document: &Value) -> Option<&str> {
    document["kind"].as_str()?.strip_suffix("List")
}

/// Takes the items out of a list; `None` if the document is no list.
pub(super) fn take_items(document: &mut Value) -> Option<Vec<Value>> {
    let is_plain = item_kind(document)?.is_empty();
    match document.get_mut("items") {
        Some(Value::Array(items)) => Some(std::mem::take(items)),
        Some(Value::Null) => Some(Vec::new()),
        None if is_plain => Some(Vec::new()),
        _ => None,
    }
}

/// Gives an item its list's type. The server leaves it off the items of a list such as a PodList.
pub(super) fn with_type_of_list(list: &Value, mut item: Value) -> Value {
    let is_untyped = item.is_object() && is_blank(&item["kind"]) && is_blank(&item["apiVersion"]);
    if let Some(kind) = item_kind(list).filter(|kind| is_untyped && !kind.is_empty()) {
        item["apiVersion"] = list["apiVersion"].clone();
        item["kind"] = kind.into();
    }
    item
}

/// Whether the document is kustomize's own file. That may omit its kind, and Flux has a real kind
/// of the same name.
pub(super) fn is_kustomization(file: &str, document: &Value) -> bool {
    let is_named_so = file.ends_with("kustomization.yaml") || file.ends_with("kustomization.yml");
    document
        .text("/apiVersion")
        .map_or(is_named_so, |version| version.starts_with("kustomize.config.k8s.io/"))
}

pub(super) fn named(mut document: Value) -> Value {
    if document.is_object() && document.text_or_empty("/metadata/name").is_empty() {
        let name = document.text("/metadata/generateName").unwrap_or("unnamed").to_owned();
        let mut object = Object(document);
        object.set(&["metadata", "name"], name);
        document = object.0;
    }
    document
}

pub const ENCRYPTED: &str =
    "SOPS has encrypted it, and only a file of manifests or of values can be decrypted";

/// Whether SOPS has encrypted the document. A `SopsSecret` is exempt: its operator needs it
/// encrypted.
pub fn is_encrypted(document: &Value) -> bool {
    document["sops"]["mac"].is_string() && document["kind"] != "SopsSecret"
}

/// Lists every fault that keeps `document` from being an object.
pub(super) fn faults(document: &Value) -> Vec<String> {
    if !document.is_object() {
        return vec![format!(
            "expected a mapping with apiVersion, kind and metadata, but found {}",
            type_name(document)
        )];
    }
    if is_encrypted(document) {
        return vec![ENCRYPTED.to_owned()];
    }
    let mut faults =
        vec![required("apiVersion", &document["apiVersion"]), required("kind", &document["kind"])];
    match &document["metadata"] {
        _ if document["kind"] == "List" => {
            faults.push(Some(format!(
                "items must be a sequence, but is {}",
                type_name(&document["items"])
            )));
        }
        metadata @ (Value::Object(_) | Value::Null) => faults.extend([
            name(metadata, is_hook(document)),
            path_segment("metadata.namespace", &metadata["namespace"]),
            text_map("metadata.labels", &metadata["labels"]),
            text_map("metadata.annotations", &metadata["annotations"]),
        ]),
        other => {
            faults.push(Some(format!("metadata must be a mapping, but is {}", type_name(other))))
        }
    }
    faults.into_iter().flatten().collect()
}

fn name(metadata: &Value, is_hook: bool) -> Option<String> {
    let name = &metadata["name"];
    let stem = &metadata["generateName"];
    if is_blank(name) && !is_blank(stem) {
        if is_hook {
            return path_segment("metadata.generateName", stem);
        }
        return Some("metadata.name is missing; generateName will not do, as a deploy must find its objects again".into());
    }
    required("metadata.name", name).or_else(|| path_segment("metadata.name", name))
}

fn required(field: &str, value: &Value) -> Option<String> {
    if is_blank(value) { Some(format!("{field} is missing")) } else { text(field, value) }
}

fn text(field: &str, value: &Value) -> Option<String> {
    match value {
        Value::Null | Value::String(_) => None,
        Value::Bool(_) | Value::Number(_) => {
            Some(format!("{field} must be a string, but is {}; quote it", type_name(value)))
        }
        Value::Array(_) | Value::Object(_) => {
            Some(format!("{field} must be a string, but is {}", type_name(value)))
        }
    }
}

/// Checks that a name is safe in a URL's path, where `..`, `/` or `%` would address something else.
fn path_segment(field: &str, value: &Value) -> Option<String> {
    match value.as_str() {
        Some("." | "..") => Some(format!("{field} may not be '.' or '..'")),
        Some(name) if name.contains(['/', '%']) => {
            Some(format!("{field} may not contain '/' or '%'"))
        }
        _ => text(field, value),
    }
}

fn text_map(field: &str, value: &Value) -> Option<String> {
    let entries = match value {
        Value::Null => return None,
        Value::Object(entries) => entries,
        other => {
            return Some(format!(
                "{field} must be a mapping of strings, but is {}",
                type_name(other)
            ));
        }
    };
    let mut wrong = entries.iter().filter_map(|(key, value)| match value {
        Value::Null | Value::String(_) => None,
        _ => text(&format!("{field}[{key:?}]"), value),
    });
    let mut named: Vec<String> = wrong.by_ref().take(KEYS_NAMED).collect();
    match wrong.count() {
        0 => {}
        more => named.push(format!("and so for {more} more")),
    }
    (!named.is_empty()).then(|| named.join("; "))
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a sequence",
        Value::Object(_) => "a mapping",
    }
}
