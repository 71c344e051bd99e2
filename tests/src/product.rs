//! Finds the `slipway` binary.

use crate::process::Process;
use crate::repository;
use anyhow::{Context, Result, anyhow};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Returns `SLIPWAY_BIN`, or else this checkout's binary, brought up to date once per process.
pub fn binary() -> Result<&'static Path> {
    static BINARY: LazyLock<Result<PathBuf>> = LazyLock::new(|| match env::var_os("SLIPWAY_BIN") {
        Some(given) => Ok(std::path::absolute(given)?),
        None => build(),
    });
    BINARY.as_deref().map_err(|error| anyhow!("there is no slipway binary: {error:#}"))
}

/// Builds `slipway` and returns its path. Cargo builds no other package's binary for `--test e2e`
/// or `--bin demo`, and a stale one would mislead.
fn build() -> Result<PathBuf> {
    let mut folder = env::current_exe()?;
    folder.pop();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--workspace", "--bin", "slipway"]);
    if folder.ends_with("deps") {
        folder.pop();
        // Naming a test turns on the features of dev-dependencies, as `cargo test` had them.
        cargo.args(["--test", "e2e"]);
    }
    let profile = folder.file_name().context("this program is not in a target folder")?;
    if profile != "debug" {
        cargo.arg("--profile").arg(profile);
    }
    // Build scripts watch what cargo sets for a running test, and would rebuild their crates.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    Process::run(&mut cargo)?;
    Ok(folder.join("slipway"))
}
