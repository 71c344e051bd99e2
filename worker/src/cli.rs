//! Defines the commands, and the flags that all of them take. clap prints the doc comments as help.

use crate::commands::{
    adopt, answer, batch, cancel, deploy, disown, drift, explain, extend, health, list, logs, plan,
    protect, restore, retry, rollback, schema, show, status, teardown, worker,
};
use clap::{Args, Parser, Subcommand, ValueEnum};
use slipway_policy::identity::Label;
use slipway_policy::text::period::Period;
use std::path::PathBuf;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("SLIPWAY_BUILD_COMMIT"), ")");

/// Deploys to Kubernetes, and takes down what it deployed
#[derive(Parser)]
#[command(name = "slipway", version = VERSION, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Apply manifests as a stack, and wait until it is ready
    Deploy(deploy::DeployArgs),
    /// Show what a deploy would do, and write nothing
    Plan(plan::PlanArgs),
    /// Run the tests of a stack's chart
    Test(StackNameArgs),
    /// Delete a stack, and nothing that is not its own
    Teardown(teardown::TeardownArgs),
    /// Make a stack of what Helm, Argo CD or Flux has deployed, or of a namespace
    Adopt(adopt::AdoptArgs),
    /// Repeat a stack's last operation, without its escapes
    Retry(retry::RetryArgs),
    /// Say why an object does not go, whoever made it
    Explain(explain::ExplainArgs),
    /// Undo a held teardown, or deploy a torn-down stack again
    Restore(restore::RestoreArgs),
    /// Give a stack's expiry or hold a new time
    Extend(extend::ExtendArgs),
    /// Make a stack refuse any teardown
    Protect(protect::ProtectArgs),
    /// Take a stack off the list of those that need a person
    Dismiss(StackNameArgs),
    /// Let go of a stack, and leave all of it running
    Disown(disown::DisownArgs),
    /// Show a stack's last operation and its objects
    Status(status::StatusArgs),
    /// Wait until a stack's operation has ended and it is ready
    Wait(StackNameArgs),
    /// List the stacks of a record namespace
    List(list::ListArgs),
    /// Show what has happened to a stack
    Logs(logs::LogsArgs),
    /// Stop a stack's running operation
    Cancel(cancel::CancelArgs),
    /// Let an operation or a stage that waits at a gate go on
    Approve(answer::AnswerArgs),
    /// End an operation or a batch that waits at a gate
    Reject(answer::AnswerArgs),
    /// Compare the cluster with a stack's live revision
    Drift(drift::DriftArgs),
    /// List a stack's revisions
    History(StackNameArgs),
    /// Print a revision's manifests or values, or its difference from another
    Show(show::ShowArgs),
    /// Deploy an earlier revision again
    Rollback(rollback::RollbackArgs),
    /// Deploy or tear down many stacks, across clusters
    Batch(batch::BatchArgs),
    /// Give readiness verdicts for objects in files, with no cluster
    Health(health::HealthArgs),
    /// Serve Slipway's workflows and activities
    Worker(worker::WorkerArgs),
    /// Check Temporal, the worker, the cluster and the rights needed
    Doctor,
    /// Print the JSON Schemas of inputs, results and files
    Schema(schema::SchemaArgs),
    /// Print a completion script for a shell
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command into a folder, for packaging
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Args)]
pub struct StackNameArgs {
    /// The stack's name: a DNS label
    pub stack: Label,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct GlobalFlags {
    /// The kubeconfig file [default: KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, global = true, env = "SLIPWAY_KUBECONFIG", hide_env = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, env = "SLIPWAY_CONTEXT", hide_env = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Where stacks' records are kept [default: slipway-system]
    #[arg(
        long,
        global = true,
        env = "SLIPWAY_RECORD_NAMESPACE",
        hide_env = true,
        value_name = "NAME"
    )]
    pub record_namespace: Option<Label>,
    /// Bounds each wait on the cluster [default: 10m]
    #[arg(long, global = true, env = "SLIPWAY_TIMEOUT", hide_env = true, value_name = "DURATION")]
    pub timeout: Option<Period>,
    /// The form of results; markdown is for plans and previews
    #[arg(
        short,
        long,
        global = true,
        env = "SLIPWAY_OUTPUT",
        hide_env = true,
        default_value = "text",
        value_name = "FORM"
    )]
    pub output: OutputFormat,
    /// The settings file [default: slipway/config.toml in the user's config folder]
    #[arg(long, global = true, env = "SLIPWAY_CONFIG", hide_env = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Temporal's task queue [default: slipway]
    #[arg(long, global = true, env = "SLIPWAY_TASK_QUEUE", hide_env = true, value_name = "NAME", value_parser = task_queue)]
    pub task_queue: Option<String>,
    /// Go through Temporal alone, and read no kubeconfig
    #[arg(long, global = true, env = "SLIPWAY_REMOTE", hide_env = true, value_parser = clap::builder::FalseyValueParser::new())]
    pub remote: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
    Markdown,
    Wide,
}

fn task_queue(name: &str) -> Result<String, String> {
    slipway_policy::temporal::limits::check_task_queue(name)
        .map_err(|fault| format!("it {fault}"))?;
    Ok(name.to_owned())
}
