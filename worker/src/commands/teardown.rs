//! `slipway teardown`: previews, confirms and runs the deletion of a stack.

use super::CommandResult;
use crate::app::App;
use crate::flags::DetachFlag;
use crate::output::{TypedCommand, confirm, same_command};
use crate::temporal::{Launch, Launcher};
use slipway_activities::removal::{confirmed_list, store_approval};
use slipway_activities::teardown::{preview_teardown, record_for_teardown};
use slipway_contract::batch::{SelectionOptions, TeardownSelection};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, FinalizerRelease, TeardownInput, TeardownOptions};
use slipway_contract::report::Report;
use slipway_contract::{Input, workflow};
use slipway_policy::identity::{Digest, Label, ObjectName, StackRef};
use slipway_policy::record::{ApprovalList, OperationOutcome, Verb};
use slipway_policy::text::period::Period;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["stack", "selector"])))]
pub struct TeardownArgs {
    /// The stack's name: a DNS label
    stack: Option<Label>,
    /// Tear down every stack whose labels match, as one batch; protected ones are skipped
    #[arg(short = 'l', long, conflicts_with_all = [
        "gated", "keep_trying", "hold", "release_finalizer", "delete_occupants", "delete_leftovers",
        "forget", "ignore_dependant", "let_kro_delete",
    ])]
    selector: Option<slipway_policy::stack::labels::StackSelector>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Show what would be deleted and what would stay, and write nothing
    #[arg(long, conflicts_with_all = ["expect", "gated", "detach"])]
    preview: bool,
    /// Delete exactly what the preview with this digest showed, or nothing, without asking
    #[arg(long, value_name = "PLAN")]
    expect: Option<Digest>,
    /// Leave the stack's CRDs in place
    #[arg(long)]
    keep_crds: bool,
    /// Wait for `slipway approve` before any delete
    #[arg(long)]
    gated: bool,
    /// How long the gate waits for an answer [default: 48h]
    #[arg(long, value_name = "DURATION", requires = "gated")]
    gate_timeout: Option<Period>,
    /// Keep retrying unattended for this long, if the teardown is blocked or retains something
    #[arg(long, value_name = "DURATION")]
    keep_trying: Option<Period>,
    /// Stop the workloads now, and tear down after this long; until then `slipway restore` undoes
    /// it
    #[arg(long, value_name = "DURATION")]
    hold: Option<Period>,
    #[command(flatten)]
    detach: DetachFlag,
    /// Remove a finalizer from an object that blocks the teardown, or from each that matches
    /// KIND/NAMESPACE/*
    #[arg(long, value_name = "OBJECT=NAME", help_heading = "Escapes")]
    release_finalizer: Vec<FinalizerRelease>,
    /// Delete a namespace that the stack created, with the occupants that the preview lists
    #[arg(long, value_name = "NAMESPACE", help_heading = "Escapes")]
    delete_occupants: Vec<Label>,
    /// Delete the claims that the stack's StatefulSets made, and the webhooks that its pods
    /// registered
    #[arg(long, help_heading = "Escapes")]
    delete_leftovers: bool,
    /// Delete what can be deleted, and stop tracking what is retained; `slipway disown` deletes
    /// nothing
    #[arg(long, help_heading = "Escapes")]
    forget: bool,
    /// Run no delete hook
    #[arg(long, help_heading = "Escapes")]
    no_hooks: bool,
    /// Tear the stack down even though the named stack depends on it
    #[arg(long, value_name = "[NAMESPACE/]STACK", help_heading = "Escapes")]
    ignore_dependant: Vec<StackRef>,
    /// Let kro delete this protected child
    #[arg(long, value_name = "OBJECT", help_heading = "Escapes")]
    let_kro_delete: Vec<ObjectName>,
}

pub async fn run(app: &App, args: TeardownArgs) -> CommandResult {
    if let Some(selector) = args.selector {
        let TeardownArgs { preview, expect, keep_crds, no_hooks, .. } = args;
        let options = SelectionOptions { selector, preview, expect, keep_crds, no_hooks };
        let selection = TeardownSelection { place: app.place(), options };
        return super::batch::tear_down_selected(app, selection, args.yes, args.detach.detach)
            .await;
    }
    let stack = args.stack.ok_or_else(|| Code::InvalidInput.because("name a stack"))?;
    app.announce().await?;
    let input = TeardownInput {
        target: app.target(&stack),
        options: TeardownOptions {
            keep_crds: args.keep_crds,
            gated: args.gated,
            gate_timeout: args.gate_timeout,
            expect: args.expect,
            keep_trying: args.keep_trying,
            hold: args.hold,
            ..TeardownOptions::default()
        },
        escapes: Escapes {
            release_finalizer: args.release_finalizer,
            delete_occupants: args.delete_occupants,
            listed_occupants: None,
            delete_leftovers: args.delete_leftovers,
            forget: args.forget,
            no_hooks: args.no_hooks,
            ignore_dependant: args.ignore_dependant,
            let_kro_delete: args.let_kro_delete,
        },
    };
    input.mode()?;
    if args.preview {
        let mut preview = preview(app, &input).await?;
        if let Some(plan) = preview.plan.as_ref().filter(|_| preview.has_changes()) {
            let consent =
                if args.hold.is_some() { &["--yes"][..] } else { &["--expect", &plan.to_string()] };
            preview.next.insert(0, TypedCommand::typed().after_preview().with(consent));
        }
        return Ok(preview.into());
    }
    let launcher = Launcher::new(app, args.detach.detach);
    if args.detach.detach || args.hold.or(args.keep_trying).is_some() {
        launcher.as_ref().map_err(Failure::clone)?.check(&input.to_json())?;
    }
    let has_escapes = args.forget || !input.escapes.named().is_empty();
    if input.options.expect.is_some() || (args.yes && !has_escapes) {
        return Ok(launch(app, &launcher?, input, None).await?.into());
    }
    if app.global.remote && args.hold.or(args.keep_trying).is_some() {
        let why = "with --remote, later deletes cannot be bound to a preview; look with --preview, and then give --yes and no escape";
        return Err(Code::InvalidInput.because(why).into());
    }
    preview_confirm_and_run(app, launcher, input, args.yes).await
}

/// Previews a teardown, asks for confirmation, and deletes only what the preview showed. An error
/// in `launcher` matters only after the confirmation.
pub async fn preview_confirm_and_run(
    app: &App,
    launcher: Result<Launcher<'_>, Failure>,
    mut input: TeardownInput,
    yes: bool,
) -> CommandResult {
    let preview = preview(app, &input).await?;
    if !preview.ok || preview.outcome == OperationOutcome::Absent {
        return Ok(preview.into());
    }
    // A later try also deletes what the preview retains, once the rules allow that.
    let deletes_later = input.options.keep_trying.or(input.options.hold).is_some();
    let shown = confirmed_list(&preview, |_| deletes_later);
    if app.global.remote {
        input.options.expect = Some(preview.plan.clone().ok_or_else(|| {
            Code::Rejected.because("the worker's preview has no digest to confirm")
        })?);
    }
    let question = format!("Tear down {}?", input.target.stack);
    confirm(preview.into(), &question, yes, same_command(&["--yes"])).await?;
    Ok(launch(app, &launcher?, input, Some(&shown)).await?.into())
}

pub async fn preview(app: &App, input: &TeardownInput) -> Result<Report, Failure> {
    let TeardownOptions { keep_crds, hold, .. } = input.options;
    let mut preview = if app.global.remote {
        let options = TeardownOptions { keep_crds, preview: true, ..TeardownOptions::default() };
        let input = TeardownInput { options, ..input.clone() };
        Launcher::new(app, false)?
            .run(Launch::remote(workflow::TEARDOWN, &input, &input.target)?)
            .await?
    } else {
        let task = app.task(Verb::Teardown, &input.target).await?;
        task.journal.conclude(preview_teardown(&task, keep_crds, &input.escapes).await)
    };
    let later =
        hold.map(|hold| format!("the workloads stop now, and these deletes follow in {hold}"));
    preview.warnings.splice(..0, later);
    Ok(preview)
}

pub async fn launch(
    app: &App,
    launcher: &Launcher<'_>,
    mut input: TeardownInput,
    confirmed: Option<&ApprovalList>,
) -> Result<Report, Failure> {
    if app.global.remote {
        return launcher.run(Launch::remote(workflow::TEARDOWN, &input, &input.target)?).await;
    }
    launcher.check(&input.to_json())?;
    let task = &app.task(Verb::Teardown, &input.target).await?;
    let (stored, reached) = tokio::join!(record_for_teardown(task), launcher.connect_early());
    let Some(stored) = stored? else { return Ok(task.journal.conclude(Ok(()))) };
    reached?;
    task.journal.report(|report| report.warnings.clear());
    input.target.record_uid = Some(stored.uid().to_owned());
    if let Some(shown) = confirmed {
        input.options.approved = Some(store_approval(task, shown).await?);
    }
    let report = launcher.run(Launch::here(Verb::Teardown, input.to_json(), task)).await?;
    // Another teardown, ahead in the queue, may have done the job.
    if report.error.as_ref().is_some_and(|failure| failure.code == Code::WrongCluster)
        && record_for_teardown(task).await?.is_none()
    {
        return Ok(task.journal.conclude(Ok(())));
    }
    Ok(report)
}
