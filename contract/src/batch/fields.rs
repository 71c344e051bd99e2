//! The fields that a batch's stack may have, for its schema.

use crate::input::DeployInput;
use crate::source::{Chart, Git, Values};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value};
use std::borrow::Cow;

/// A source, spelt as the flags of `slipway deploy` are.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
struct ShortSource {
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

/// The fields of a deploy, none of them required, and the short forms of its source.
pub struct StackFields;

impl JsonSchema for StackFields {
    fn schema_name() -> Cow<'static, str> {
        "StackFields".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = Map::new();
        for schema in [DeployInput::json_schema(generator), ShortSource::json_schema(generator)] {
            let fields = schema.get("properties").and_then(Value::as_object);
            properties.extend(fields.cloned().unwrap_or_default());
        }
        // The stack itself has these, in another form.
        for name in ["stack", "context", "dependsOn"] {
            properties.remove(name);
        }
        json_schema!({"type": "object", "properties": properties})
    }
}
