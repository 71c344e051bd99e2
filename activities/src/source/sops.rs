//! Decrypts SOPS-encrypted files with the `sops` program.

use super::scratch::ScratchDir;
use super::{SourceAccess, invalid, program};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::manifest::encrypted_text;
use slipway_policy::source::program::Program;

/// Decrypts a file of manifests or values. Returns `None` if it is not encrypted.
pub async fn decrypt(
    name: &str,
    bytes: &[u8],
    access: SourceAccess<'_>,
) -> Result<Option<Vec<u8>>, Failure> {
    let Some(text) = encrypted_text(bytes) else { return Ok(None) };
    if access.allowed.is_some_and(|sources| !sources.sops) {
        let why = "SOPS has encrypted it, and `sources.sops` does not let the worker decrypt for this caller";
        return Err(Code::NotAllowed.because(why).about(name));
    }
    let mut sops = program::find(Program::Sops).map_err(|missing| missing.about(name))?;
    let mut scratch = ScratchDir::new()?;
    let copy = scratch.new_path();
    let form = if text.trim_start().starts_with('{') { "json" } else { "yaml" };
    scratch.write(&copy, text.as_bytes()).map_err(|error| invalid(name, error))?;
    sops.args(["--decrypt", "--input-type", form, "--output-type", form]).arg(copy);
    let plain = program::run(&mut sops, str::to_owned).await.map_err(|complaint| {
        let verdict = format!("sops could not decrypt {name}; nothing was changed");
        Code::InvalidInput
            .because(verdict)
            .with_evidence(complaint.lines().filter(|it| !it.trim().is_empty()))
    })?;
    Ok(Some(plain))
}
