//! The fields that a batch's stack may have, for its schema.

use super::BatchStack;
use crate::input::DeployInput;
use crate::source::{ChartSource, Git, ValuesSource};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value};
use slipway_policy::identity::Label;
use std::borrow::Cow;

/// The fields that only a batch's stack has: its place in the batch, and its source, spelt like the
/// flags of `slipway deploy`.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
struct BatchStackSchema {
    /// The contexts to deploy the same stack to. Give it in place of `context`.
    contexts: Option<Vec<String>>,
    /// The task queue of the workers that reach the stack's cluster. Default: its context's, or
    /// else the batch's.
    task_queue: Option<String>,
    /// The stage that the stack belongs to.
    stage: Option<Label>,
    /// The stacks of the batch that must succeed first.
    depends_on: Option<Vec<Label>>,
    /// Leaves the stack's CRDs in place at a teardown.
    keep_crds: Option<bool>,
    /// Files or folders of manifests.
    files: Option<Vec<String>>,
    /// A folder with a kustomization.
    kustomize: Option<String>,
    /// A Helm chart, or just its reference.
    chart: Option<TextOr<ChartSource>>,
    /// The chart's version, or a range of versions.
    chart_version: Option<String>,
    /// The chart's values: a mapping, a file, or a list of those.
    values: Option<ValuesSource>,
    /// Chart values as `KEY=VALUE`, like Helm's `--set`.
    set: Option<Vec<String>>,
    /// Chart values as `KEY=STRING`, like Helm's `--set-string`.
    set_string: Option<Vec<String>>,
    /// Chart values as `KEY=FILE`, like Helm's `--set-file`.
    set_file: Option<Vec<String>>,
    /// Chart values as `KEY=JSON`, like Helm's `--set-json`.
    set_json: Option<Vec<String>>,
    /// A git repository, or just its URL. The source's paths are then inside it.
    git: Option<TextOr<Git>>,
    /// The branch, tag or commit of the `git` repository.
    r#ref: Option<String>,
    /// An OCI artifact of manifests, as `oci://HOST/NAME:TAG`.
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

/// A stack's schema has a deploy's fields and its own. Only its name is required.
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
    for schema in [DeployInput::json_schema(generator), BatchStackSchema::json_schema(generator)] {
        let fields = schema.get("properties").and_then(Value::as_object);
        properties.extend(fields.cloned().unwrap_or_default());
    }
    properties.remove("stack");
    properties
}
