//! Deploys a stack to a throwaway cluster, changes it, and tears it down.

use anyhow::Result;
use clap::Parser;
use slipway_tests::process::Process;
use slipway_tests::sandbox::{Options, Sandbox};
use slipway_tests::scratch::{Scratch, last_lines, read_log};
use slipway_tests::{product, repository, tools};
use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode};

const STEPS: [(&str, &str); 5] = [
    (
        "Deploy a namespace, a CRD, a kro RGD and an instance of each",
        "deploy shop -f examples/demo/platform.yaml -f examples/demo/v1.yaml",
    ),
    ("See what runs", "status shop"),
    (
        "Preview a change that scales the site and drops a ConfigMap",
        "plan shop -f examples/demo/platform.yaml -f examples/demo/v2.yaml --prune",
    ),
    ("Deploy it", "deploy shop -f examples/demo/platform.yaml -f examples/demo/v2.yaml --prune"),
    ("Tear down: custom resources, the namespace, the RGD, the CRDs", "teardown shop --yes"),
];

/// Deploys a stack to a throwaway cluster, changes it, and tears it down.
#[derive(Parser)]
struct Arguments {
    /// Leave the sandbox and its worker up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    match demonstrate(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn demonstrate(arguments: &Arguments) -> Result<()> {
    let tools = tools::folder()?;
    println!("# Build slipway");
    let binary = product::binary()?;
    println!("# Start etcd, Kubernetes and Temporal, with stand-ins for the kubelet and kro");
    let sandbox = Sandbox::start(Options { ui: arguments.keep, ..Options::default() })?;
    let scratch = Scratch::new("demo")?;
    let slipway = |line: &str| -> Result<Command> {
        let mut command = sandbox.command(&scratch, binary)?;
        command.args(line.split(' ')).current_dir(repository());
        command.envs(std::env::var_os("TERM").map(|terminal| ("TERM", terminal)));
        Ok(command)
    };

    let log = scratch.path().join("worker.log");
    let output = File::create(&log)?;
    let _worker = Process::spawn(slipway("worker")?.stdout(output.try_clone()?).stderr(output))?;
    for (purpose, line) in STEPS {
        println!("\n# {purpose}\n$ slipway {line}");
        Process::run(&mut slipway(line)?).inspect_err(|_| {
            eprintln!("The worker's last lines:\n{}", last_lines(read_log(&log).lines(), 20));
        })?;
    }
    if arguments.keep {
        stay_up(&sandbox, binary.parent().unwrap_or(binary), &tools)?;
    }
    Ok(())
}

fn stay_up(sandbox: &Sandbox, binaries: &Path, tools: &Path) -> Result<()> {
    println!("\n# The sandbox stays up until Ctrl-C. To use it from another terminal:");
    println!("export KUBECONFIG='{}'", sandbox.cluster.kubeconfig.display());
    println!("export TEMPORAL_ADDRESS={}", sandbox.temporal.address);
    println!("export PATH='{}':\"$PATH\":'{}'", binaries.display(), tools.display());
    println!("# Temporal's UI: {}", sandbox.temporal.ui.as_deref().unwrap_or_default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(tokio::signal::ctrl_c())?)
}
