//! `slipway schema`: prints the JSON Schemas of inputs, results and files.

use super::CommandResult;
use crate::output::CommandOutput;
use serde_json::json;
use slipway_contract::failure::Code;

#[derive(clap::Args)]
pub struct SchemaArgs {
    /// The one schema to print, such as slipway.Deploy, result, batch or settings; `types` is for
    /// code generators
    name: Option<String>,
}

pub fn run(args: &SchemaArgs) -> CommandResult {
    let schemas = slipway_contract::schema::all();
    let Some(name) = &args.name else {
        let all = json!({"schemas": schemas});
        let text = format!("{all:#}\n");
        return Ok(CommandOutput::new(all, text, Vec::new()));
    };
    let schema = schemas.get(name.as_str()).ok_or_else(|| {
        let names = schemas.keys().map(String::as_str).filter(|name| !name.ends_with(".result"));
        Code::InvalidInput.because(format!(
            "there is no schema {name}; a result's is NAME.result, and the others are: {}",
            Vec::from_iter(names).join(", ")
        ))
    })?;
    Ok(CommandOutput::new(json!({"schemas": {name: schema}}), format!("{schema:#}\n"), Vec::new()))
}
