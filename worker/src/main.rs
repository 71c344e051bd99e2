//! The `slipway` program: a Temporal worker, and the commands that drive it.

mod app;
mod cli;
mod commands;
mod endpoints;
mod flags;
mod manifests;
mod output;
mod telemetry;
mod temporal;

fn main() -> std::process::ExitCode {
    app::main().into()
}
