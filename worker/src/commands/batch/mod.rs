//! `slipway batch`: reads and checks every stack, stores the bundles, and only then starts.

mod deploy;
mod manifests;
mod stacks;
mod status;
mod teardown;

pub use status::status;

use super::Ending;
use crate::app::App;
use crate::flags::Detach;
use crate::manifests::read_data_file;
use crate::output::same_command;
use crate::temporal::Launch;
use serde_json::json;
use slipway_contract::batch::BatchInput;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::remedy::{Remedy, batch_command};
use stacks::Stacks;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The batch file; paths in it are relative to it
    file: PathBuf,
    /// Take the stacks down, dependants first
    #[arg(long)]
    teardown: bool,
    /// Preview every stack, and write nothing
    #[arg(long)]
    plan: bool,
    /// Skip the stacks that have these very manifests deployed, and the stages that they have passed
    #[arg(long)]
    resume: bool,
    /// Do not ask before a teardown
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    detach: Detach,
}

pub async fn run(app: &App, args: Args) -> Ending {
    let mut batch = read(&args.file)?;
    (batch.teardown, batch.plan) = (batch.teardown || args.teardown, batch.plan || args.plan);
    check(&batch).map_err(|failure| failure.about(args.file.display()))?;
    let stacks = Stacks::aim(app, &mut batch).await?;
    let launcher = match batch.teardown {
        true => teardown::prepare(app, &args, &mut batch, &stacks).await?,
        false => deploy::prepare(app, &args, &mut batch, &stacks).await?,
    };
    let input = json!(batch);
    BatchInput::parse(&input)?;
    let mut report = launcher.run(Launch::batch(input)).await?;
    if !report.ok {
        // A stack that is gone is skipped in any case.
        report.next.push(same_command(if batch.teardown { &[] } else { &["--resume"] }));
    } else if args.detach.detach {
        report.next.extend(report.workflow_id.iter().map(|id| batch_command("status", id)));
        report.offer(&Remedy::Status, &batch.stacks[0].teardown()?.target);
    }
    Ok(report.into())
}

fn read(file: &Path) -> Result<BatchInput, Failure> {
    let data = read_data_file(file)?;
    if !data.is_object() {
        let cause = "a batch file is a mapping with a list of `stacks`";
        return Err(Code::InvalidInput.because(cause).about(file.display()));
    }
    BatchInput::parse(&data).map_err(|failure| failure.about(file.display()))
}

fn check(batch: &BatchInput) -> Result<(), Failure> {
    batch.check_names()?;
    match batch.stacks.iter().position(|stack| !stack.has_source()).filter(|_| !batch.teardown) {
        Some(index) => Err(Code::InvalidInput
            .because(format!("stacks[{index}]: give `files` or `kustomize`, or `chart` or `oci`"))),
        None => batch.graph().and(batch.inputs()).map(drop),
    }
}
