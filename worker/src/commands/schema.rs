//! `slipway schema`

use super::Ending;
use crate::output::Shown;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};
use slipway_contract::batch::BatchInput;
use slipway_contract::call::{self, Call};
use slipway_contract::failure::Code;
use slipway_contract::input::{
    AdoptInput, Answer, ApplyInput, DeployInput, PruneInput, RemovalInput, RestoreInput,
    RetryInput, RollbackInput, TeardownInput, WaitInput,
};
use slipway_contract::stage::VerifyInput;
use slipway_contract::{progress::Progress, report::Report, settings::Settings};
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Args {
    /// Only this one, such as slipway.Deploy, result, batch or settings
    name: Option<String>,
}

const DNS_LABEL: &str = "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$";

/// The derived schema, with what the parsers add to the types.
fn of<T: JsonSchema>() -> Value {
    let generator = SchemaSettings::draft2020_12().into_generator();
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    if let Some(label) = schema.pointer_mut("/$defs/Label") {
        label["pattern"] = json!(DNS_LABEL);
    }
    if schema["properties"]["forceConflicts"].is_object() {
        schema["properties"]["force"] =
            json!({"type": "boolean", "description": "The same as forceConflicts."});
    }
    schema
}

fn requiring(fields: &[&str], mut schema: Value) -> Value {
    schema["required"] = json!(fields);
    schema
}

/// A batch's stack takes the fields of a deploy, and has `name` in place of `stack`.
fn batch() -> Value {
    let (mut batch, deploy) = (of::<BatchInput>(), of::<DeployInput>());
    let entries = |key: &str| deploy[key].as_object().into_iter().flatten();
    for (name, definition) in entries("$defs") {
        batch["$defs"][name] = definition.clone();
    }
    let stack = &mut batch["$defs"]["BatchStack"];
    for (name, field) in entries("properties").filter(|(name, _)| *name != "stack") {
        stack["properties"][name] = field.clone();
    }
    stack["additionalProperties"] = json!(false);
    batch
}

/// Its input under its name, and its result as `NAME.result`.
fn of_call<C: Call<Input: JsonSchema, Output: JsonSchema>>() -> [(String, Value); 2] {
    [(C::NAME.to_owned(), of::<C::Input>()), (format!("{}.result", C::NAME), of::<C::Output>())]
}

fn schemas() -> BTreeMap<String, Value> {
    let calls = [
        of_call::<call::List>(),
        of_call::<call::Status>(),
        of_call::<call::History>(),
        of_call::<call::Drift>(),
        of_call::<call::Logs>(),
        of_call::<call::Show>(),
        of_call::<call::Explain>(),
        of_call::<call::Wait>(),
        of_call::<slipway_contract::extension::Extend>(),
        of_call::<call::Protect>(),
        of_call::<call::Dismiss>(),
        of_call::<call::Cancel>(),
    ];
    let others = [
        ("slipway.Adopt", of::<AdoptInput>()),
        ("slipway.Test", of::<call::StackInput>()),
        ("slipway.Retry", of::<RetryInput>()),
        ("slipway.Rollback", of::<RollbackInput>()),
        ("slipway.Restore", of::<RestoreInput>()),
        ("verify", of::<VerifyInput>()),
        ("slipway.Deploy", of::<DeployInput>()),
        ("slipway.Plan", of::<DeployInput>()),
        ("slipway.Teardown", of::<TeardownInput>()),
        ("slipway.Batch", batch()),
        ("slipway.Apply", of::<ApplyInput>()),
        ("slipway.WaitForReady", of::<WaitInput>()),
        ("slipway.Prune", of::<PruneInput>()),
        ("slipway.TeardownNamespace", requiring(&["stack", "namespace"], of::<RemovalInput>())),
        ("answer", of::<Answer>()),
        ("progress", of::<Progress>()),
        ("result", requiring(&["ok", "outcome", "next"], of::<Report>())),
        ("batch", batch()),
        ("settings", of::<Settings>()),
    ];
    let others = others.into_iter().map(|(name, schema)| (name.to_owned(), schema));
    others.chain(calls.into_iter().flatten()).collect()
}

pub fn run(args: &Args) -> Ending {
    let schemas = schemas();
    let Some(name) = &args.name else {
        let all = json!({"schemas": schemas});
        let text = format!("{all:#}\n");
        return Ok(Shown::new(all, text, Vec::new()));
    };
    let names = || schemas.keys().cloned().collect::<Vec<_>>().join(", ");
    let schema = schemas.get(name.as_str()).ok_or_else(|| {
        Code::InvalidInput.because(format!("there is no schema {name}; there are: {}", names()))
    })?;
    Ok(Shown::new(json!({"schemas": {name: schema}}), format!("{schema:#}\n"), Vec::new()))
}
