//! `slipway deploy`: applies manifests as a stack, and waits until it is ready.

use super::CommandResult;
use crate::app::{App, ci_checkout};
use crate::flags::{DetachFlag, PermissionFlags, PlanFlags, WaitFlags};
use crate::manifests::ManifestFlags;
use crate::output::{TypedCommand, say};
use crate::temporal::{Launch, Launcher};
use jiff::Timestamp;
use slipway_activities::StackTask;
use slipway_activities::apply::{
    DeployPlanOptions, LoadedBundle, check_expected_plan, explain_unstable_rendering,
    torn_down_failure,
};
use slipway_activities::store::StoredHead;
use slipway_activities::temporal::client::id_prefix;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DeployInput, DeployOptions};
use slipway_contract::item::Action;
use slipway_contract::remedy::Permission;
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_contract::{Input, workflow};
use slipway_policy::identity::{Label, StackRef};
use slipway_policy::record::{OperationOutcome, SourceCommit, Ticket, Verb};
use slipway_policy::stack::labels::LabelChange;
use slipway_policy::text::period::Period;
use std::time::Instant;

#[derive(clap::Args)]
pub struct DeployArgs {
    /// The stack's name: a DNS label
    stack: Label,
    #[command(flatten)]
    permissions: PermissionFlags,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    consent: PlanFlags,
    /// A stack that cannot be torn down while this one exists; may be repeated [default: as before]
    #[arg(long, value_name = "[NAMESPACE/]STACK", num_args = 0..=1, value_delimiter = ',')]
    depends_on: Option<Vec<StackRef>>,
    /// Add a label to the stack, or remove one with KEY-; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<LabelChange>,
    /// Tear the stack down after this long; a later deploy resets or clears the timer
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Period>,
    /// If the deploy fails, return to the last good revision
    #[arg(long)]
    rollback_on_failure: bool,
    /// Run the chart's tests once the stack is ready; if one fails, so does the deploy
    #[arg(long, conflicts_with_all = ["no_wait", "files", "kustomize"])]
    test: bool,
    /// A note for the revision, which `slipway history` shows
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// The commit that is deployed, for `history` and traces [default: that of --git, or the CI
    /// job's]
    #[arg(long, value_name = "SHA", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    commit: Option<String>,
    #[command(flatten)]
    detach: DetachFlag,
    #[command(flatten)]
    manifests: ManifestFlags,
}

pub async fn run(app: &App, args: DeployArgs) -> CommandResult {
    let began = Instant::now();
    // The worker takes a git source's own commit.
    let of_ci = if args.manifests.is_git() { SourceCommit::default() } else { ci_checkout() };
    let options = DeployOptions {
        commit: args.commit.clone().or(of_ci.commit),
        repository: of_ci.repository,
        message: args.message.clone(),
        ttl: args.ttl,
        rollback_on_failure: args.rollback_on_failure,
        test: args.test,
        prune: args.permissions.prune().unwrap_or_default(),
        no_wait: args.waiting.no_wait,
        gate_timeout: args.waiting.gate_timeout,
        gated: args.consent.gated,
        expect: args.consent.expect.clone(),
        depends_on: args.depends_on.clone(),
        label: args.label.clone(),
        ..DeployOptions::default()
    };
    let launcher = Launcher::new(app, args.detach.detach)?;
    launcher.check(&serde_json::json!(options))?;
    let input = DeployInput {
        target: app.target(&args.stack),
        manifests: Source::Documents(Vec::new()).into(),
        applying: args.permissions.applying(app),
        wait_options: args.waiting.wait_options(app),
        options,
    };
    let mut report = if app.global.remote {
        run_remotely(&launcher, workflow::DEPLOY, &args.manifests, input).await?
    } else {
        deploy_locally(app, &args, &launcher, input, began).await?
    };
    offer_permissions(&mut report);
    Ok(report.into())
}

/// Runs a deploy or a plan with `--remote`. The worker reads the manifests, or gets them inline.
pub(super) async fn run_remotely(
    launcher: &Launcher<'_>,
    workflow: &'static str,
    flags: &ManifestFlags,
    mut input: DeployInput,
) -> Result<Report, Failure> {
    let (manifests, origins) = flags.inlined().await?;
    input.manifests = manifests;
    input.options.provenance = origins.provenance.clone();
    let mut report = launcher.run(Launch::remote(workflow, &input, &input.target)?).await?;
    origins.restore(&mut report);
    Ok(report)
}

/// Checks `--expect` before the workflow starts, although the worker checks again under the lock.
/// Here a stale plan leaves even the record untouched, and the chart can be rendered again.
async fn check_plan(
    task: &StackTask,
    flags: &ManifestFlags,
    pinned: &LoadedBundle,
    input: &DeployInput,
) -> Result<(), Failure> {
    match check_expected_plan(task, pinned, DeployPlanOptions::of(input)).await {
        Err(stale) if stale.code == Code::StalePlan && flags.can_render_again() => {
            Err(stale.with_evidence(explain_unstable_rendering(pinned, &flags.pin(task).await?)))
        }
        checked => checked.map(drop),
    }
}

/// Stores the bundle in the record, and starts a workflow with only its digest.
async fn deploy_locally(
    app: &App,
    args: &DeployArgs,
    launcher: &Launcher<'_>,
    mut input: DeployInput,
    began: Instant,
) -> Result<Report, Failure> {
    let task = app.announced_task(Verb::Deploy, &args.stack).await?;
    let store = task.store();
    let record = async {
        let stored = store.read().await?;
        // Only an existing stack can have a teardown ahead of this deploy.
        let namespace_uid = if stored.is_some() { store.namespace_uid().await } else { None };
        Ok::<_, Failure>((stored, namespace_uid))
    };
    let (pinned, record, reached) =
        tokio::join!(args.manifests.pin(&task), record, launcher.connect_early());
    if let (Err(failure), Ok((stored, _))) = (&pinned, &record) {
        return Ok(refused(&task, stored.as_ref(), failure.clone()));
    }
    let pinned = pinned?;
    let (mut stored, record_namespace_uid) = record?;
    reached?;
    task.journal.report(|report| {
        report.warnings = pinned.bundle.notices.clone();
        report.bundle = Some(pinned.digest.clone());
    });
    let requested = task.cluster.time_of(began);
    input.target = task.target.clone();
    input.manifests = Source::Bundle(pinned.digest.clone()).into();
    input.manifests.allow_empty = args.manifests.allow_empty;
    input.options = DeployOptions {
        requested: Some(requested),
        record_namespace_uid,
        provenance: pinned.provenance(),
        ..input.options
    };
    if input.options.expect.is_some()
        && let Err(failure) = check_plan(&task, &args.manifests, &pinned, &input).await
    {
        return Ok(refused(&task, stored.as_ref(), failure));
    }
    let mut may_start_over = true;
    loop {
        let staged = pinned.stage_before_workflow(&task, &input, stored).await?;
        if args.detach.detach && input.options.record_namespace_uid.is_none() {
            input.options.record_namespace_uid = store.namespace_uid().await;
        }
        let pin = staged.uid().to_owned();
        input.target.record_uid = Some(pin.clone());
        let mut report = launcher.run(Launch::here(Verb::Deploy, input.to_json(), &task)).await?;
        let code =
            report.error.as_ref().map(|failure| failure.code).filter(|_| report.revision.is_none());
        if !std::mem::take(&mut may_start_over)
            || !matches!(code, Some(Code::WrongCluster | Code::StaleBundle | Code::Superseded))
        {
            add_source_locations(&mut report, &pinned);
            if report.outcome == OperationOutcome::Succeeded {
                report.notes = pinned.notes();
            }
            return Ok(report);
        }
        // A teardown that was ahead in the queue has removed the record, and the bundle with it.
        stored = store.read().await?;
        let is_gone = stored.as_ref().is_none_or(|now| now.uid() != pin);
        if is_gone && !may_outlive_teardown(launcher, &task, &staged, requested).await {
            report.conclude(Err(torn_down_failure()));
            report.next.clear();
            return Ok(report);
        }
        match &stored {
            Some(same) if same.uid() == pin && code != Some(Code::StaleBundle) => {
                return Ok(report);
            }
            Some(_) => pinned.store_again(&task).await?,
            None => {}
        }
        say("the stack's record changed while this deploy waited; starting it again");
    }
}

/// Reports a deploy that fails before its workflow starts, and warns that the stack's timers still
/// run.
fn refused(task: &StackTask, stored: Option<&StoredHead>, failure: Failure) -> Report {
    let mut report = task.journal.conclude(Err(failure));
    let countdowns = stored.into_iter().flat_map(|stored| stored.head.countdowns());
    report.warnings.extend(countdowns.map(|countdown| countdown.to_string()));
    report
}

/// Whether the teardown that removed the record was started before this deploy.
async fn may_outlive_teardown(
    launcher: &Launcher<'_>,
    task: &StackTask,
    staged: &StoredHead,
    requested: Timestamp,
) -> bool {
    let prefix = id_prefix(task.stack.name.as_str(), Verb::Teardown, staged.uid());
    if let Some(started) = launcher.latest_start(&prefix).await {
        return started <= requested;
    }
    staged.head.may_be_removed_before(&Ticket { requested, operation: String::new() })
}

/// Adds the file and line to each refusal. The worker has only the stored bundle, which has
/// neither.
fn add_source_locations(report: &mut Report, pinned: &LoadedBundle) {
    let Some(failure) = &mut report.error else { return };
    for item in report.objects.iter().filter(|item| item.action == Action::Refused) {
        let line = failure.evidence.iter_mut().find(|line| **line == item.line());
        if let Some((line, origin)) = line.zip(pinned.bundle.origins.get(&item.key)) {
            *line = format!("{origin}: {line}");
        }
    }
}

/// Suggests the command with the flags that resolve the conflicts, since a retry would fail again.
pub(super) fn offer_permissions(report: &mut Report) {
    report.offer_permissions();
    let is_offered =
        |field: &str| report.remedies.iter().any(|remedy| remedy.add.contains_key(field));
    let offered = |all: &[Permission]| -> Vec<&str> {
        let names = all.iter().map(|permission| permission.names());
        names.filter(|(field, _)| is_offered(field)).map(|(_, flag)| flag).collect()
    };
    let flags = offered(&Permission::CUMULATIVE);
    let choices = offered(&Permission::VALUES_CHOICES);
    let repeat = TypedCommand::typed().showing_values_of(report);
    if !choices.is_empty() {
        report.next = choices.iter().map(|flag| repeat.with(&[flag])).collect();
    } else if !flags.is_empty() {
        report.next = vec![repeat.with(&flags)];
    }
}
