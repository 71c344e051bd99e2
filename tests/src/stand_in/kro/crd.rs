//! Turns an RGD's simple schema into a CRD.

use super::definition_labels;
use serde_json::{Map, Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};

pub(super) fn generate(rgd: &Object) -> Object {
    let schema = rgd.at("/spec/schema");
    let (group, kind) = (schema.text_or_empty("/group"), schema.text_or_empty("/kind"));
    let plural = plural(&kind.to_lowercase());
    let conditions = json!({"type": "array", "items": free_form()});
    let status = json!({"state": {"type": "string"}, "conditions": conditions});
    let properties = json!({
        "spec": object_schema(schema.at("/spec")),
        "status": {"type": "object", "properties": status},
    });
    Object(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "labels": definition_labels(rgd)},
        "spec": {
            "group": group,
            "scope": schema.text("/scope").unwrap_or("Namespaced"),
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": schema["apiVersion"],
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
            }],
        },
    }))
}

fn plural(noun: &str) -> String {
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| noun.ends_with(end)) => format!("{noun}es"),
        _ => format!("{noun}s"),
    }
}

fn free_form() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn object_schema(fields: &Value) -> Value {
    let fields = || fields.as_object().into_iter().flatten();
    let schema_of =
        |field: &Value| field.as_str().map_or_else(|| object_schema(field), field_schema);
    let properties: Map<_, _> =
        fields().map(|(name, field)| (name.clone(), schema_of(field))).collect();
    let is_required =
        |field: &Value| field.as_str().is_some_and(|text| text.contains("required=true"));
    let required: Vec<_> =
        fields().filter(|(_, field)| is_required(field)).map(|(name, _)| name).collect();
    if required.is_empty() {
        json!({"type": "object", "properties": properties, "default": {}})
    } else {
        json!({"type": "object", "properties": properties, "required": required})
    }
}

/// Reads a declaration such as `integer | default=3`.
fn field_schema(declaration: &str) -> Value {
    let (name, markers) = declaration.split_once('|').unwrap_or((declaration, ""));
    let mut schema = type_schema(name.trim());
    if let Some((_, rest)) = markers.split_once("default=") {
        let as_json = serde_json::Deserializer::from_str(rest).into_iter::<Value>().next();
        let as_json = as_json.and_then(Result::ok);
        let fitting = as_json.filter(|value| value.is_string() || schema["type"] != "string");
        schema["default"] = fitting.unwrap_or_else(|| rest.split(' ').next().into());
    }
    schema
}

fn type_schema(name: &str) -> Value {
    if let Some(item) = name.strip_prefix("[]") {
        return json!({"type": "array", "items": type_schema(item)});
    }
    if let Some(value) = name.strip_prefix("map[string]") {
        return json!({"type": "object", "additionalProperties": type_schema(value)});
    }
    match name {
        "object" => free_form(),
        "float" => json!({"type": "number"}),
        _ => json!({"type": name}),
    }
}
