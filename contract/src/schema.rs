//! The JSON Schemas of all that a caller sends and receives.

use crate::api::{self, BatchInput, GateAnswer, Progress, Report, VerifyInput};
use crate::settings::Settings;
use crate::workflow;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// The name of the one document that has every type, for code generators.
const TYPES: &str = "types";

/// The name and the schemas of a public workflow or activity.
pub(crate) struct Signature {
    pub name: &'static str,
    input: fn() -> Value,
    output: fn() -> Value,
}

impl Signature {
    pub const fn of<Input: JsonSchema, Output: JsonSchema>(name: &'static str) -> Self {
        Self { name, input: of_input::<Input>, output: of_result::<Output> }
    }
}

fn generate<T: JsonSchema>(settings: SchemaSettings) -> Value {
    let settings = settings.with_transform(RecursiveTransform(simplify_enum));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn of_input<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().for_deserialize();
    generate::<T>(settings.with_transform(RecursiveTransform(add_aliases)))
}

/// Adds the other name that the parser accepts for a field.
fn add_aliases(schema: &mut Schema) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    if let Some(fields) = fields.filter(|fields| fields.contains_key("forceConflicts")) {
        let alias = json!({"type": "boolean", "description": "The same as forceConflicts."});
        fields.insert("force".to_owned(), alias);
    }
}

fn of_result<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// Rewrites a `oneOf` of documented names as one `enum`, which code generators turn into a real
/// type.
fn simplify_enum(schema: &mut Schema) {
    let Some(choices) = schema.get("oneOf").and_then(Value::as_array) else { return };
    let mut names = Vec::new();
    let mut lines =
        Vec::from_iter(schema.get("description").and_then(Value::as_str).map(String::from));
    for choice in choices {
        match (&choice["const"], choice["enum"].as_array()) {
            (Value::String(name), _) => {
                names.push(json!(name));
                lines.extend(choice["description"].as_str().map(|text| format!("{name}: {text}")));
            }
            (_, Some(plain)) => names.extend(plain.iter().cloned()),
            _ => return,
        }
    }
    schema.remove("oneOf");
    schema.insert("type".to_owned(), json!("string"));
    schema.insert("enum".to_owned(), json!(names));
    schema.insert("description".to_owned(), json!(lines.join("\n")));
}

/// Returns the names of a type's public fields.
pub(crate) fn field_names<T: JsonSchema>() -> Vec<String> {
    let schema = generate::<T>(SchemaSettings::draft2020_12());
    schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

/// Returns every schema by its name. A result's schema is named `NAME.result`.
pub fn all() -> BTreeMap<String, Value> {
    let mut schemas = BTreeMap::new();
    for Signature { name, input, output } in api::workflow::ALL.iter().chain(api::activity::ALL) {
        schemas.insert((*name).to_owned(), input());
        schemas.insert(format!("{name}.result"), output());
    }
    if let Some(schema) = schemas.get_mut("slipway.TeardownNamespace") {
        schema["required"] = json!(["stack", "namespace"]);
    }
    let messages = [
        ("answer", of_input::<GateAnswer>()),
        ("progress", of_result::<Progress>()),
        ("result", of_result::<Report>()),
        ("verify", of_result::<VerifyInput>()),
    ];
    schemas.extend(messages.map(|(name, schema)| (name.to_owned(), schema)));
    let types = merge_schemas(&schemas);
    let others =
        [(TYPES, types), ("batch", of_input::<BatchInput>()), ("settings", of_input::<Settings>())];
    schemas.extend(others.map(|(name, schema)| (name.to_owned(), schema)));
    for (name, schema) in &mut schemas {
        match name.as_str() {
            "batch" | workflow::BATCH => allow_expressions(schema),
            workflow::TEARDOWN => allow_selector(schema),
            // A command that fails before it has a stack prints little more than its error.
            "result" => schema["required"] = json!(["ok", "outcome", "next"]),
            _ => {}
        }
    }
    schemas
}

fn allow_expressions(batch: &mut Value) {
    for name in ["Label", "PruneMode", "OnFailure"] {
        let plain = batch["$defs"][name].take();
        batch["$defs"][name] =
            json!({"anyOf": [plain, {"type": "string", "pattern": "\\$\\{\\{"}]});
    }
}

fn allow_selector(teardown: &mut Value) {
    teardown["properties"]["selector"] = json!({
        "type": "string",
        "description": "In place of stack: every stack whose labels match, as one batch.",
    });
    teardown["required"] = json!([]);
    teardown["oneOf"] = json!([{"required": ["stack"]}, {"required": ["selector"]}]);
}

/// Puts every type of these schemas into one `$defs`, each once and under its own name.
fn merge_schemas(schemas: &BTreeMap<String, Value>) -> Value {
    let mut definitions = Map::new();
    let mut roots = Map::new();
    for schema in schemas.values() {
        let Value::Object(mut root) = schema.clone() else { continue };
        let title = schema["title"].as_str().unwrap_or_default();
        let reference = json!({"$ref": format!("#/$defs/{title}")});
        root.remove("$schema");
        let mut own: Map<String, Value> =
            root.remove("$defs").and_then(|it| it.as_object().cloned()).unwrap_or_default();
        own.insert(title.to_owned(), root.into());
        for (name, mut definition) in own {
            redirect_root(&mut definition, &reference);
            definition["title"] = json!(name);
            title_inline_objects(&mut definition, &name);
            definitions.entry(name).or_insert(definition);
        }
        roots.insert(title.to_owned(), reference);
    }
    json!({
        "$schema": schemas["result"]["$schema"],
        "title": "Slipway",
        "description": "Every input and result. Only the types under $defs have a meaning.",
        "type": "object",
        "properties": roots,
        "$defs": definitions,
    })
}

/// Gives a title to each inline object of a type, or a code generator would make one up.
fn title_inline_objects(schema: &mut Value, name: &str) {
    let entitle = |part: &mut Value, title: &str| {
        if part["properties"].is_object() {
            part["title"] = json!(title);
            title_inline_objects(part, title);
        }
    };
    for keyword in ["anyOf", "oneOf"] {
        for choice in schema.get_mut(keyword).and_then(Value::as_array_mut).into_iter().flatten() {
            entitle(choice, &format!("{name}Fields"));
        }
    }
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (field, part) in fields.into_iter().flatten() {
        entitle(part, &format!("{} {field}", name.trim_end_matches("Fields")));
    }
}

/// Points a recursive type's `#` references at `reference`, since the merged document has a
/// different root.
fn redirect_root(schema: &mut Value, reference: &Value) {
    match schema {
        Value::Object(fields) if fields.get("$ref").is_some_and(|target| target == "#") => {
            fields.insert("$ref".to_owned(), reference["$ref"].clone());
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                redirect_root(field, reference);
            }
        }
        Value::Array(items) => {
            for item in items {
                redirect_root(item, reference);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_name_means_one_type() {
        let schemas = all();
        let shared = &schemas[TYPES]["$defs"];
        let fields = |definition: &Value| {
            definition["properties"].as_object().map(|all| Vec::from_iter(all.keys().cloned()))
        };
        for (schema_name, schema) in &schemas {
            for (name, definition) in schema["$defs"].as_object().into_iter().flatten() {
                assert!(!name.ends_with(char::is_numeric), "{schema_name} has the type {name}");
                if !["settings", "batch", workflow::BATCH].contains(&schema_name.as_str()) {
                    assert_eq!(fields(definition), fields(&shared[name]), "{name}");
                    assert_eq!(definition["enum"], shared[name]["enum"], "{name}");
                }
            }
        }
    }
}
