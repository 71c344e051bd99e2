//! `slipway teardown`

use super::Ending;
use crate::app::App;
use crate::flags::Detach;
use crate::output::{confirm, same_command};
use crate::temporal::{Launch, Launcher};
use slipway_activities::Task;
use slipway_activities::removal::{preview_teardown, record_for_teardown};
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, Release, TeardownInput, TeardownOptions};
use slipway_contract::report::Report;
use slipway_policy::identity::{Label, ObjectName};
use slipway_policy::period::Period;
use slipway_policy::record::{Outcome, Verb};

/// More UIDs than this would not fit in a workflow's input.
const MOST_LISTED: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// The stack's name: a DNS label
    stack: Label,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Leave the stack's CRDs in place
    #[arg(long)]
    keep_crds: bool,
    /// Hold before any delete, until `slipway approve`
    #[arg(long)]
    gated: bool,
    /// How long the gate waits for an answer [default: 48h]
    #[arg(long, value_name = "DURATION", requires = "gated")]
    gate_timeout: Option<Period>,
    #[command(flatten)]
    detach: Detach,
    /// Take one finalizer off one object that blocks the teardown
    #[arg(long, value_name = "OBJECT=NAME", help_heading = "Escapes")]
    release_finalizer: Vec<Release>,
    /// Delete a namespace that the stack created, with the occupants that the preview lists
    #[arg(long, value_name = "NAMESPACE", help_heading = "Escapes")]
    delete_occupants: Vec<Label>,
    /// Let go of what is retained: it stays, without the stack's marks
    #[arg(long, help_heading = "Escapes")]
    forget: bool,
    /// Let kro delete this protected child
    #[arg(long, value_name = "OBJECT", help_heading = "Escapes")]
    let_kro_delete: Vec<ObjectName>,
}

pub async fn run(app: &App, args: Args) -> Ending {
    let task = app.announced_task(Verb::Teardown, &args.stack).await?;
    let Args {
        keep_crds,
        gated,
        gate_timeout,
        release_finalizer,
        delete_occupants,
        forget,
        let_kro_delete,
        ..
    } = args;
    let mut input = TeardownInput {
        target: task.target.clone(),
        options: TeardownOptions { keep_crds, gated, gate_timeout, ..TeardownOptions::default() },
        escapes: Escapes {
            release_finalizer,
            delete_occupants,
            listed_occupants: None,
            forget,
            let_kro_delete,
        },
    };
    let launcher = Launcher::new(app, args.detach.detach);
    if args.detach.detach {
        launcher.as_ref().map_err(Failure::clone)?;
    }
    if !args.yes || forget || !input.escapes.flags().is_empty() {
        let preview = preview(app, &input).await?;
        if !preview.ok || preview.outcome == Outcome::Absent {
            return Ok(preview.into());
        }
        if !input.escapes.delete_occupants.is_empty() {
            let is_named = |name: &str| {
                input.escapes.delete_occupants.iter().any(|named| named.as_str() == name)
            };
            let occupants =
                preview.deleted.iter().filter(|item| item.key.namespace().is_some_and(is_named));
            input.escapes.listed_occupants =
                Some(occupants.filter_map(|item| item.uid.clone()).take(MOST_LISTED).collect());
        }
        confirm(
            preview.into(),
            &format!("Tear down {}?", args.stack),
            args.yes,
            same_command(&["--yes"]),
        )
        .await?;
    }
    Ok(launch(&launcher?, &task, input).await?.into())
}

pub async fn preview(app: &App, input: &TeardownInput) -> Result<Report, Failure> {
    let task = app.task(Verb::Teardown, &input.target).await?;
    Ok(task.journal.conclude(preview_teardown(&task, input).await))
}

pub async fn launch(
    launcher: &Launcher<'_>,
    task: &Task,
    mut input: TeardownInput,
) -> Result<Report, Failure> {
    launcher.check(&input.to_json())?;
    let (stored, reached) = tokio::join!(record_for_teardown(task), launcher.reach());
    let Some(stored) = stored? else { return Ok(task.journal.conclude(Ok(()))) };
    reached?;
    task.journal.report(|report| report.warnings.clear());
    input.target.record_uid = Some(stored.uid().to_owned());
    let report = launcher
        .run(Launch { verb: Verb::Teardown, input: input.to_json(), task: Some(task) })
        .await?;
    // Another teardown, ahead in the queue, may have done the job.
    if report.error.as_ref().is_some_and(|failure| failure.code == Code::WrongCluster)
        && record_for_teardown(task).await?.is_none()
    {
        return Ok(task.journal.conclude(Ok(())));
    }
    Ok(report)
}
