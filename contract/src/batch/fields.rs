//! The fields that a batch's stack may have, for its schema.

use super::BatchStack;
use crate::input::DeployInput;
use crate::source::{Chart, Git, Values};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value};
use slipway_policy::identity::Label;
use std::borrow::Cow;

/// A stack's place in the batch, and its source as the flags of `slipway deploy` spell it.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
struct OwnFields {
    /// In place of `context`: the same stack in each of these.
    contexts: Option<Vec<String>>,
    /// Where the workers poll that reach its cluster. Default: its context's, or else the batch's.
    task_queue: Option<String>,
    stage: Option<Label>,
    /// The stacks of the batch that must succeed first.
    depends_on: Option<Vec<Label>>,
    /// For a teardown.
    keep_crds: Option<bool>,
    /// Files or folders.
    files: Option<Vec<String>>,
    kustomize: Option<String>,
    /// A chart's reference.
    chart: Option<TextOr<Chart>>,
    chart_version: Option<String>,
    values: Option<Values>,
    set: Option<Vec<String>>,
    set_string: Option<Vec<String>>,
    set_file: Option<Vec<String>>,
    set_json: Option<Vec<String>>,
    /// A repository's URL. Paths are then inside it.
    git: Option<TextOr<Git>>,
    /// A branch, a tag or a commit of that repository.
    r#ref: Option<String>,
    oci: Option<String>,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "TextOr{T}")]
#[expect(dead_code, reason = "only its schema is used")]
enum TextOr<T> {
    Text(String),
    Whole(T),
}

/// The fields of a deploy, and then the stack's own. Only its name is required.
impl JsonSchema for BatchStack {
    fn schema_name() -> Cow<'static, str> {
        "BatchStack".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = properties(generator);
        properties.insert("name".to_owned(), generator.subschema_for::<Label>().to_value());
        json_schema!({
            "type": "object", "properties": properties, "required": ["name"], "additionalProperties": false,
        })
    }
}

/// The schema of `defaults`: any field of a stack but its name.
pub struct StackDefaults;

impl JsonSchema for StackDefaults {
    fn schema_name() -> Cow<'static, str> {
        "StackDefaults".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "properties": properties(generator), "additionalProperties": false})
    }
}

fn properties(generator: &mut SchemaGenerator) -> Map<String, Value> {
    let mut properties = Map::new();
    for schema in [DeployInput::json_schema(generator), OwnFields::json_schema(generator)] {
        let fields = schema.get("properties").and_then(Value::as_object);
        properties.extend(fields.cloned().unwrap_or_default());
    }
    properties.remove("stack");
    properties
}
