//! `slipway adopt`: makes a stack of objects that another tool deployed.

use super::CommandResult;
use crate::app::App;
use crate::output::{TypedCommand, confirm, same_command};
use crate::temporal::{Launch, Launcher};
use slipway_activities::adopt::preview_adoption;
use slipway_contract::failure::Failure;
use slipway_contract::input::{AdoptInput, AdoptOptions};
use slipway_contract::report::Report;
use slipway_contract::{Input, workflow};
use slipway_policy::adoption::AdoptionSource;
use slipway_policy::identity::{Digest, Label};
use slipway_policy::record::{InventoryState, Verb};

#[derive(clap::Args)]
pub struct AdoptArgs {
    /// The new stack's name: a DNS label
    stack: Label,
    /// The objects to adopt: helm:NAMESPACE/RELEASE, argo:NAMESPACE/APPLICATION,
    /// flux:NAMESPACE/KUSTOMIZATION or namespace:NAME
    #[arg(long, value_name = "SOURCE")]
    from: AdoptionSource,
    /// Show what would be adopted, and write nothing
    #[arg(long, conflicts_with = "expect")]
    preview: bool,
    /// Show the preview, and adopt without asking
    #[arg(short, long)]
    yes: bool,
    /// Adopt exactly what the preview with this digest showed, or nothing, without asking
    #[arg(long, value_name = "PLAN")]
    expect: Option<Digest>,
}

pub async fn run(app: &App, args: AdoptArgs) -> CommandResult {
    app.announce().await?;
    let options = AdoptOptions { from: args.from, preview: true, expect: None };
    let mut input = AdoptInput { target: app.target(&args.stack), options };
    let mut preview = preview(app, &input).await?;
    let Some(plan) = preview.plan.clone().filter(|_| preview.ok) else { return Ok(preview.into()) };
    if args.preview {
        let command = TypedCommand::typed().after_preview().with(&["--expect", &plan.to_string()]);
        preview.next.insert(0, command);
        return Ok(preview.into());
    }
    if args.expect.is_none() {
        let question = format!("Adopt these as stack {}?", args.stack);
        confirm(preview.into(), &question, args.yes, same_command(&["--yes"])).await?;
    }
    input.options.preview = false;
    input.options.expect = args.expect.or(Some(plan));
    Ok(launch(app, input).await?.into())
}

async fn preview(app: &App, input: &AdoptInput) -> Result<Report, Failure> {
    if app.global.remote {
        return launch(app, input.clone()).await;
    }
    let task = app.task(Verb::Adopt, &input.target).await?;
    Ok(task.journal.conclude(preview_adoption(&task, &input.options.from).await))
}

async fn launch(app: &App, mut input: AdoptInput) -> Result<Report, Failure> {
    let launcher = Launcher::new(app, false)?;
    if app.global.remote {
        return launcher.run(Launch::remote(workflow::ADOPT, &input, &input.target)?).await;
    }
    launcher.connect_early().await?;
    let task = app.task(Verb::Adopt, &input.target).await?;
    // The record's UID binds the workflow to this cluster.
    let stored = match task.store().read().await? {
        Some(stored) => stored,
        None => task.store().create(InventoryState::Unwritten).await?,
    };
    input.target.record_uid = Some(stored.uid().to_owned());
    launcher.run(Launch::here(Verb::Adopt, input.to_json(), &task)).await
}
