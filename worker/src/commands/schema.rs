//! `slipway schema`

use super::Ending;
use crate::output::Shown;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};
use slipway_contract::batch::BatchInput;
use slipway_contract::failure::Code;
use slipway_contract::input::{
    Answer, ApplyInput, DeployInput, PruneInput, RemovalInput, TeardownInput, WaitInput,
};
use slipway_contract::{progress::Progress, report::Report, settings::Settings};
use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct Args {
    /// Only this one, such as slipway.Deploy, result, batch or settings
    name: Option<String>,
}

fn of<T: JsonSchema>() -> Value {
    SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<T>().to_value()
}

pub fn run(args: &Args) -> Ending {
    let mut apply = of::<ApplyInput>();
    apply["properties"]["force"] =
        json!({"type": "boolean", "description": "The same as forceConflicts."});
    let schemas = BTreeMap::from([
        ("slipway.Deploy", of::<DeployInput>()),
        ("slipway.Plan", of::<DeployInput>()),
        ("slipway.Teardown", of::<TeardownInput>()),
        ("slipway.Batch", of::<BatchInput>()),
        ("slipway.Apply", apply),
        ("slipway.WaitForReady", of::<WaitInput>()),
        ("slipway.Prune", of::<PruneInput>()),
        ("slipway.TeardownNamespace", of::<RemovalInput>()),
        ("answer", of::<Answer>()),
        ("progress", of::<Progress>()),
        ("result", of::<Report>()),
        ("batch", of::<BatchInput>()),
        ("settings", of::<Settings>()),
    ]);
    let Some(name) = &args.name else {
        return Ok(Shown::new(
            json!({"schemas": schemas}),
            format!("{:#}\n", json!({"schemas": schemas})),
            Vec::new(),
        ));
    };
    let names = || schemas.keys().copied().collect::<Vec<_>>().join(", ");
    let schema = schemas.get(name.as_str()).ok_or_else(|| {
        Code::InvalidInput.because(format!("there is no schema {name}; there are: {}", names()))
    })?;
    Ok(Shown::new(json!({"schemas": {name: schema}}), format!("{schema:#}\n"), Vec::new()))
}
