//! Tells the binary which commit it is built from, for `slipway --version`.

use std::process::Command;

/// For a build from sources that have no `.git`, such as the image's.
const COMMIT_VARIABLE: &str = "SLIPWAY_COMMIT";

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn commit_of_checkout() -> Option<String> {
    // Sources that are unpacked inside another repository must not take its commit.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    for file in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", file])?;
        if std::path::Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "--short=7", "HEAD"])
}

fn main() {
    println!("cargo::rerun-if-env-changed={COMMIT_VARIABLE}");
    let given = std::env::var(COMMIT_VARIABLE).ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(commit_of_checkout).unwrap_or_else(|| "unknown commit".to_owned());
    println!("cargo::rustc-env=SLIPWAY_BUILD_COMMIT={commit}");
}
