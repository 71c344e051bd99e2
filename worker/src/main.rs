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
#[cfg(test)]
mod reference;
mod start;
mod telemetry;
mod temporal;

/// The system's allocator keeps what each thread has once used, so that peaks which follow one
/// another on different threads would add up.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    start::main().into()
}
