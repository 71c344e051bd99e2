//! The `slipway` program: a Temporal worker, and the commands that drive it.

mod app;
mod calls;
mod cli;
mod commands;
mod endpoints;
mod flags;
mod help;
mod inline;
mod manifests;
mod output;
mod start;
mod telemetry;
mod temporal;

fn main() -> std::process::ExitCode {
    start::main().into()
}
