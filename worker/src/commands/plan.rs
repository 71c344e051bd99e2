//! `slipway plan`: shows what a deploy would do. It needs Temporal only with `--remote`.

use super::CommandResult;
use super::deploy::{offer_permissions, run_remotely};
use crate::app::App;
use crate::flags::PermissionFlags;
use crate::manifests::ManifestFlags;
use crate::output::report::Unchanged;
use crate::output::{CommandOutput, ExitKind, TypedCommand};
use crate::temporal::Launcher;
use slipway_activities::apply::{DeployPlanOptions, plan};
use slipway_contract::input::{DeployInput, DeployOptions, ManifestOptions};
use slipway_contract::source::Source;
use slipway_contract::workflow;
use slipway_policy::identity::Label;
use slipway_policy::record::Verb;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The stack's name: a DNS label
    stack: Label,
    #[command(flatten)]
    permissions: PermissionFlags,
    /// Add or remove a stack label, as for a deploy; a label changes no object
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<slipway_policy::stack::labels::LabelChange>,
    /// Exit with 3 if anything would change
    #[arg(long)]
    exit_code: bool,
    /// List the unchanged objects too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    manifests: ManifestFlags,
}

pub async fn run(app: &App, args: PlanArgs) -> CommandResult {
    let input = DeployInput {
        target: app.target(&args.stack),
        manifests: ManifestOptions {
            allow_empty: args.manifests.allow_empty,
            ..Source::Documents(Vec::new()).into()
        },
        applying: args.permissions.applying(app),
        wait_options: Default::default(),
        options: DeployOptions {
            prune: args.permissions.prune().unwrap_or_default(),
            label: args.label.clone(),
            ..Default::default()
        },
    };
    let mut report = if app.global.remote {
        run_remotely(&Launcher::new(app, false)?, workflow::PLAN, &args.manifests, input).await?
    } else {
        let task = app.task(Verb::Plan, &input.target).await?;
        let planned = async {
            let pinned = args.manifests.pin(&task).await?;
            plan(&task, &pinned, DeployPlanOptions::of(&input)).await
        };
        task.journal.conclude(planned.await)
    };
    offer_permissions(&mut report);
    let has_changes = report.ok && report.has_changes();
    if has_changes {
        let repeat = TypedCommand::typed().after_preview().into_deploy().showing_values_of(&report);
        let deploy = |flags: &[&str]| repeat.with(flags);
        report
            .next
            .extend(report.plan.as_ref().map(|plan| deploy(&["--expect", &plan.to_string()])));
        // A chart may render differently each time.
        if report.plan.is_none() || args.manifests.is_chart() {
            report.next.push(deploy(&[]));
        }
    }
    let shown =
        CommandOutput::report(report, if args.all { Unchanged::Listed } else { Unchanged::Hidden });
    Ok(if has_changes && args.exit_code {
        shown.with_exit(ExitKind::NeedsAttention)
    } else {
        shown
    })
}
