//! The files that a package installs beside the binary: shell completions and man pages.

use super::CommandResult;
use crate::output::CommandOutput;
use serde_json::json;
use slipway_contract::failure::Code;
use std::path::Path;

pub fn completions(shell: clap_complete::Shell) -> CommandOutput {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::help::command(), "slipway", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    CommandOutput::new(json!({"script": script}), script, Vec::new())
}

pub fn man_pages(folder: &Path) -> CommandResult {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(crate::help::command(), folder))
        .map_err(|error| Code::InvalidInput.because(error).about(folder.display()))?;
    let text = format!("the man pages are in {}\n", folder.display());
    Ok(CommandOutput::new(json!({"folder": folder.display().to_string()}), text, Vec::new()))
}
