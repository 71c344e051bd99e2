//! `slipway batch`: reads and checks every stack, stores the bundles, and only then starts.

mod bind;
mod manifests;
mod places;
mod review;
mod status;

pub use status::status;

use super::CommandResult;
use crate::app::App;
use crate::calls::call;
use crate::flags::DetachFlag;
use crate::manifests::read_data_file;
use crate::output::{CommandOutput, ExitKind, TypedCommand, confirm, same_command};
use crate::temporal::{Launch, Launcher};
use serde_json::json;
use slipway_contract::batch::{BatchArguments, BatchInput, SurveyStacks, TeardownSelection};
use slipway_contract::failure::Failure;
use slipway_contract::remedy::{Remedy, batch_command};
use slipway_contract::report::Report;
use slipway_policy::identity::Digest;
use slipway_policy::record::OperationOutcome;
use slipway_policy::stack::labels::StackSelector;
use slipway_policy::text::counted;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct BatchArgs {
    /// The batch file; paths in it are relative to it
    file: PathBuf,
    /// Set the variable ${{ vars.NAME }} of the batch file; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    var: Vec<(String, String)>,
    /// Run only the stacks whose labels match this kubectl-style selector
    #[arg(short = 'l', long)]
    selector: Option<StackSelector>,
    /// Tear the stacks down, dependants first
    #[arg(long)]
    teardown: bool,
    /// Preview every stack, and write nothing
    #[arg(long)]
    plan: bool,
    /// Exit with 3 if anything would change
    #[arg(long, requires = "plan")]
    exit_code: bool,
    /// Do exactly what the plan with this digest showed, or nothing, without asking
    #[arg(long, value_name = "PLAN", conflicts_with = "plan")]
    expect: Option<Digest>,
    /// Tear down the stacks that a named batch no longer lists, once all others have succeeded
    #[arg(long)]
    prune_stacks: bool,
    /// Skip the stacks that already run the same manifests, and the stages that they have passed
    #[arg(long)]
    resume: bool,
    /// Do not ask before a teardown
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    detach: DetachFlag,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("it is not NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The flags that control how a batch is run, as opposed to what it contains.
#[derive(Clone, Copy)]
struct BatchRunFlags {
    yes: bool,
    detach: bool,
    exit_code: bool,
    /// The flag that makes the same command a preview.
    preview_flag: &'static str,
}

pub async fn run(app: &App, args: BatchArgs) -> CommandResult {
    let about_file = |failure: Failure| failure.about(args.file.display());
    let given =
        BatchArguments { vars: args.var, selector: args.selector, context: app.context_name() };
    let data = read_data_file(&args.file)?;
    let mut batch = BatchInput::from_file(&data, &given).map_err(about_file)?;
    batch.teardown |= args.teardown;
    batch.plan |= args.plan;
    batch.prune_stacks |= args.prune_stacks;
    batch.skip_deployed |= args.resume;
    batch.expect = args.expect.or(batch.expect);
    let checked = batch.check_names().and(batch.check_stacks()).and(batch.graph().map(drop));
    checked.map_err(about_file)?;
    places::fill_in_targets(app, &mut batch).await?;
    if batch.teardown {
        for stack in &mut batch.stacks {
            stack.drop_source();
        }
    } else {
        manifests::resolve_sources(app, args.file.parent().unwrap_or(Path::new("")), &mut batch)
            .await?;
    }
    places::find_dropped(app, &mut batch).await;
    run_batch(
        app,
        batch,
        BatchRunFlags {
            yes: args.yes,
            detach: args.detach.detach,
            exit_code: args.exit_code,
            preview_flag: "--plan",
        },
    )
    .await
}

/// Runs `slipway teardown -l`, which tears down the matching stacks as one batch.
pub async fn tear_down_selected(
    app: &App,
    selection: TeardownSelection,
    yes: bool,
    detach: bool,
) -> CommandResult {
    let mut batch = selection.batch(call::<SurveyStacks>(app, selection.survey()).await?);
    if batch.stacks.is_empty() {
        return Ok(selection.nothing_found(batch).into());
    }
    places::fill_in_targets(app, &mut batch).await?;
    run_batch(
        app,
        batch,
        BatchRunFlags { yes, detach, exit_code: false, preview_flag: "--preview" },
    )
    .await
}

async fn run_batch(app: &App, mut batch: BatchInput, manner: BatchRunFlags) -> CommandResult {
    if batch.plan {
        return Ok(show_plan(review::review_batch(app, &batch).await?, manner));
    }
    let mut confirmed = Vec::new();
    if batch.expect.is_some() {
        let review = review::review_batch(app, &batch).await?;
        batch.bind_to_review(&review)?;
        confirmed = review
            .results
            .into_iter()
            .skip(if batch.teardown { 0 } else { batch.stacks.len() })
            .collect();
    } else if !manner.yes {
        confirmed = confirm_teardowns(app, &mut batch).await?;
    }
    let launcher = Launcher::new(app, manner.detach)?;
    bind::bind(app, &launcher, &mut batch, &confirmed).await?;
    let input = json!(batch);
    BatchInput::parse(&input)?;
    let mut report = launcher.run(Launch::batch(input)).await?;
    if !report.ok && crate::output::was_typed("--expect") {
        report
            .next
            .push(TypedCommand::typed().without_value("--expect").with(&[manner.preview_flag]));
    } else if !report.ok {
        // A stack that is gone is skipped in any case.
        report.next.push(same_command(if batch.teardown { &[] } else { &["--resume"] }));
    } else if manner.detach {
        report.dropped_stacks = batch.dropped_stacks(&[]);
        report.next.extend(report.workflow_id.iter().map(|id| batch_command("status", id)));
        report.offer(&Remedy::Status, &batch.stacks[0].deploy.target);
    } else if report.dropped_stacks.iter().any(|dropped| dropped.standing.is_none())
        && !batch.prune_stacks
    {
        report.next.push(TypedCommand::typed().without_value("--expect").with(&["--prune-stacks"]));
    }
    Ok(report.into())
}

fn show_plan(mut review: Report, manner: BatchRunFlags) -> CommandOutput {
    let has_changes = review.ok && review.results.iter().any(Report::has_changes);
    if let Some(plan) = review.plan.as_ref().filter(|_| has_changes) {
        review
            .next
            .push(TypedCommand::typed().after_preview().with(&["--expect", &plan.to_string()]));
    }
    let shown = CommandOutput::review(review);
    if has_changes && manner.exit_code { shown.with_exit(ExitKind::NeedsAttention) } else { shown }
}

/// Previews the batch's teardowns, if any, and returns the previews once a person confirms them.
async fn confirm_teardowns(
    app: &App,
    batch: &mut BatchInput,
) -> Result<Vec<Report>, CommandOutput> {
    let whole = batch.clone();
    let teardown = match &mut batch.pruning {
        Some(pruning) => pruning,
        None if batch.teardown => batch,
        None => return Ok(Vec::new()),
    };
    let previews = review::previews(app, teardown).await?;
    // A worker's teardown cannot be bound to a preview that has no digest.
    let is_unbound = |(stack, preview): (_, &Report)| {
        !places::is_prepared_locally(app, stack)
            && preview.plan.is_none()
            && preview.outcome != OperationOutcome::Absent
    };
    let shown = CommandOutput::review(Report { plan: None, ..whole.review(previews.clone()) });
    if teardown.stacks.iter().zip(&previews).any(is_unbound) {
        return Err(shown);
    }
    let stacks = counted(previews.len(), if whole.teardown { "stack" } else { "dropped stack" });
    confirm(shown, &format!("Tear down {stacks}?"), false, same_command(&["--yes"])).await?;
    teardown.expect_each(&previews);
    Ok(previews)
}
