//! Checks every input that Slipway accepts in a test, and every result, against `slipway schema`.

use super::Run;
use crate::product;
use crate::wait::OrFail;
use jsonschema::Validator;
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::manifest::read_data;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

/// Each schema, and its validator once one has been needed.
static SCHEMAS: LazyLock<BTreeMap<String, (Value, OnceLock<Validator>)>> = LazyLock::new(|| {
    let mut command = Command::new(product::binary().or_fail());
    let printed = command.arg("schema").env_clear().output().or_fail();
    let printed: Value = serde_json::from_slice(&printed.stdout).or_fail();
    let schemas = printed["schemas"].as_object().into_iter().flatten();
    schemas.map(|(name, schema)| (name.clone(), (schema.clone(), OnceLock::new()))).collect()
});

/// Makes a schema reject the fields that it does not list. A result's schema is published open, so
/// that it can gain fields.
fn close(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                close(field);
            }
            if fields.get("type").is_some_and(|it| it == "object")
                && fields.contains_key("properties")
            {
                fields.entry("unevaluatedProperties").or_insert(json!(false));
            }
        }
        Value::Array(items) => {
            for item in items {
                close(item);
            }
        }
        _ => {}
    }
}

/// Validates the document against the schema of this name, and returns the errors.
#[track_caller]
pub fn schema_faults(name: &str, document: &Value) -> Vec<String> {
    let (schema, validator) = &SCHEMAS[name];
    let validator = validator.get_or_init(|| {
        let mut schema = schema.clone();
        // A reply of several forms has its fields in two places.
        if schema["anyOf"].is_null() {
            close(&mut schema);
        }
        jsonschema::validator_for(&schema).or_fail()
    });
    let faults = validator.iter_errors(document);
    faults
        .map(|fault| format!("{name}: at {}: {}", fault.instance_path(), fault.masked()))
        .collect()
}

#[track_caller]
pub fn assert_fits_schema(name: &str, document: &Value) {
    let faults = schema_faults(name, document);
    assert!(faults.is_empty(), "{}\nin {document:#}", faults.join("\n"));
}

/// Checks a workflow's result as the `temporal` program prints it, with null for an empty list.
#[track_caller]
pub fn assert_printed_result_fits(workflow: &str, result: &Value) {
    fn nulls(value: &Value, path: String, found: &mut Vec<String>) {
        match value {
            Value::Null => found.push(path),
            Value::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    nulls(item, format!("{path}/{at}"), found);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    nulls(field, format!("{path}/{key}"), found);
                }
            }
            _ => {}
        }
    }
    let (name, mut result) = (format!("{workflow}.result"), result.clone());
    let faults = schema_faults(&name, &result).concat();
    let mut paths = Vec::new();
    nulls(&result, String::new(), &mut paths);
    for path in paths.into_iter().filter(|path| faults.contains(&format!("at {path}: "))) {
        if let Some(value) = result.pointer_mut(&path) {
            *value = json!([]);
        }
    }
    assert_fits_schema(&name, &result);
}

/// Checks what a finished command was given and has printed, where Slipway has a schema for that.
#[track_caller]
pub(super) fn check(words: &[String], folder: &Path, run: &Run) {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let printed: Value = serde_json::from_str(&run.stdout).unwrap_or_default();
    match words[..] {
        ["temporal", "workflow" | "activity", "execute", ..] if run.status.success() => {
            let after = |flag| words.iter().skip_while(|word| **word != flag).nth(1);
            let Some(name) = after("--type").filter(|name| SCHEMAS.contains_key(**name)) else {
                return;
            };
            let input = after("--input").and_then(|text| serde_json::from_str(text).ok());
            if let Some(input) = &input {
                assert_fits_schema(name, input);
            }
            if let Some(result) = printed.get("result") {
                assert_printed_result_fits(name, result);
            }
        }
        // The values alone are for people: no workflow returns them.
        ["slipway", "show", ..] if words.contains(&"--values") => {}
        ["slipway", command, ..] => {
            if let ["batch", file, ..] = words[1..]
                && run.status.success()
                && let Ok(bytes) = std::fs::read(folder.join(file))
            {
                assert_fits_schema(
                    "batch",
                    &read_data(file, &bytes).map_err(|fault| anyhow::anyhow!("{fault}")).or_fail(),
                );
            }
            check_printed(command, &printed);
        }
        _ => {}
    }
}

#[track_caller]
fn check_printed(command: &str, printed: &Value) {
    let is_named = |name: &&String| name.to_lowercase() == format!("slipway.{command}.result");
    let Some(own) = SCHEMAS.keys().find(is_named).filter(|_| printed.is_object()) else { return };
    // A command that fails prints a report, whatever its result would have been.
    let is_report = printed.text("/error/code").is_some() && printed["stacks"].is_null();
    assert_fits_schema(if is_report { "result" } else { own }, printed);
}
