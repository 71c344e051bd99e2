//! Drives a deploy. Apply runs its steps, and hands each wait and the prune to this workflow, which
//! makes activities of them. On failure, the same may follow for the last good revision.

use crate::operation::OperationWorkflow;
use crate::run::{CompletedStep, OperationRun, refuse};
use crate::test::run_tests;
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::activity::{Apply, Prune, WaitForReady};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    ApplyInput, ApplyOptions, DeployInput, DeployOptions, EXPIRY_CALLER, ManifestOptions,
    PruneInput, PruneMode, PruneOptions, Target, WaitInput, WaitSubjects,
};
use slipway_contract::item::Action;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_contract::step::{
    ApplyOutput, ApplyStep, DeleteGate, DeployConsent, PruneStep, RequestTime, WaitStep,
};
use slipway_policy::hook::HookPhase;
use slipway_policy::record::{SourceCommit, Verb};
use slipway_policy::text::short_list;
use temporalio_workflow::{WorkflowContext, WorkflowResult};

pub async fn plan<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    let input = match parse(&json) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Plan, failure),
    };
    let mut run = OperationRun::new(ctx, Verb::Plan, input.target.clone());
    run.report.preview = true;
    let result = apply(&mut run, &input, "plan", ApplyStep::default()).await.map(drop);
    run.finish(result).await
}

pub async fn deploy<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    let input = match parse(&json) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Deploy, failure),
    };
    carry_out(OperationRun::new(ctx, Verb::Deploy, input.target.clone()), input).await
}

pub async fn carry_out<W: OperationWorkflow>(
    mut run: OperationRun<'_, W>,
    input: DeployInput,
) -> WorkflowResult<Report> {
    let ctx = run.ctx;
    let DeployOptions { gated, expect, approved, .. } = input.options.clone();
    run.requested = input.options.requested.map(RequestTime::ByClusterClock).or(run.requested);
    run.setback.clone_from(&input.options.setback);
    let DeployOptions { commit, repository, .. } = input.options.clone();
    run.report.checkout = SourceCommit { commit, repository }.sanitized();
    let mut consent = if gated {
        Some(DeployConsent::Ask(expect))
    } else {
        expect.map(DeployConsent::Given).or(approved.map(DeployConsent::Listed))
    };
    let (applied, expiry) = loop {
        let expiry = input.options.ttl.map(|ttl| run.new_timer(ttl));
        let first = ApplyStep {
            input: input_for_retry(&input),
            record_namespace_uid: input.options.record_namespace_uid.clone(),
            expiry: expiry.clone(),
            consent,
            ..ApplyStep::default()
        };
        match apply_or_gate(&mut run, &input, "apply", first).await {
            Ok(CompletedStep { held: Some(plan), .. }) => {
                // A gate that had no plan to show would have to ask again.
                consent =
                    Some(plan.plan.clone().map_or(DeployConsent::Ask(None), DeployConsent::Given));
                if let Err(failure) = run.pass_gate(Some(plan), input.options.gate_timeout).await {
                    return run.finish(Err(failure)).await;
                }
            }
            applied => break (applied.map(|done| done.output), expiry),
        }
    };
    // A deploy with `expect` may have ended before it had the lock. A retry would then repeat an
    // earlier operation.
    run.can_retry = input.options.expect.is_none() || run.report.revision.is_some();
    let last_good = run.carry.last_good_revision;
    let has_failure_hooks = run.carry.has_failure_hooks;
    // A deploy that failed halfway has left objects too, so it expires as well. After an outage or
    // a cancel nobody knows whether it did, and a timer that the record does not name does nothing.
    let is_unknown = applied.as_ref().is_err_and(|failure| {
        failure.code.is_retryable()
            || (failure.code == Code::Cancelled
                && expiry.is_some()
                && ctx.patched("expiry-after-a-cancel"))
    });
    if let Some(expiry) = expiry.filter(|_| run.report.expires.is_some() || is_unknown) {
        let target = Target { by: Some(EXPIRY_CALLER.to_owned()), ..run.target.clone() };
        let started = run.start_timer(&expiry, target, Default::default()).await;
        run.report.warnings.extend(started.err().map(|failure| failure.message));
    }
    let ready = async {
        let has_dropped = later_waves(&mut run, &input, applied?).await?;
        if input.options.test {
            run_tests(&mut run).await?;
        }
        Ok::<_, Failure>(has_dropped)
    };
    let result = match ready.await {
        Ok(has_dropped) => match prune(&mut run, &input, has_dropped).await {
            Ok(()) => read_outputs(&mut run, &input).await,
            Err(failure) => Err(failure),
        },
        Err(failure) => {
            if has_failure_hooks && failure.code.triggers_failure_hooks() {
                let step = ApplyStep { hooks: Some(HookPhase::OnFailure), ..ApplyStep::default() };
                let result = apply(&mut run, &input, "run the SyncFail hooks", step).await;
                run.report.warnings.extend(result.err().map(|failure| failure.to_string()));
            }
            if input.options.rollback_on_failure {
                roll_back(&mut run, &input, &failure, last_good).await;
            }
            Err(failure)
        }
    };
    run.finish(result).await
}

/// Parses and checks a deploy's input. An inline Secret is refused here, so that it is at least not
/// copied into an activity's input as well.
fn parse(json: &Value) -> Result<DeployInput, Failure> {
    let input = DeployInput::parse(json)?;
    input.manifests.check()?;
    input.options.check_labels()?;
    if input.options.test && input.options.no_wait {
        return Err(Code::InvalidInput
            .because("tests need a stack that is ready, so give only one of test and noWait"));
    }
    Ok(input)
}

/// Returns the input that `retry` repeats, without the one-time options and the record's UID. Apply
/// fills in the bundle once that is stored.
fn input_for_retry(input: &DeployInput) -> Value {
    let mut input = input.clone();
    input.applying.let_kro_delete.clear();
    input.applying.rerun_failed_jobs = false;
    // An edit that is made after this deploy is in no plan that anyone has seen.
    input.applying.revert_edits = false;
    input.target.record_uid = None;
    input.options.setback = None;
    let DeployOptions { commit, repository, .. } = input.options.clone();
    let checkout = SourceCommit { commit, repository }.sanitized();
    input.options.commit = checkout.commit;
    input.options.repository = checkout.repository;
    input.options.requested = None;
    input.options.record_namespace_uid = None;
    let namespace = input.manifests.namespace.take().filter(|_| !input.options.outputs.is_empty());
    let allow_empty = input.manifests.allow_empty;
    input.manifests =
        ManifestOptions { namespace, allow_empty, ..Source::Documents(Vec::new()).into() };
    input.to_json()
}

async fn apply<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    input: &DeployInput,
    summary: &str,
    step: ApplyStep,
) -> Result<ApplyOutput, Failure> {
    apply_or_gate(run, input, summary, step).await.map(|done| done.output)
}

async fn apply_or_gate<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    input: &DeployInput,
    summary: &str,
    step: ApplyStep,
) -> Result<CompletedStep<ApplyOutput>, Failure> {
    let step = ApplyStep { is_rollback: run.is_rolling_back, ..step };
    let stored = run.report.bundle.clone().filter(|_| step.wave.is_some() || step.hooks.is_some());
    let manifests =
        stored.map_or_else(|| input.manifests.clone(), |digest| Source::Bundle(digest).into());
    let options = ApplyOptions {
        dry_run: run.report.preview,
        no_wait: input.options.no_wait,
        prune: input.options.prune,
        message: input.options.message.clone(),
        commit: input.options.commit.clone(),
        repository: input.options.repository.clone(),
        provenance: input.options.provenance.clone(),
    };
    let input = |target, within| ApplyInput {
        target,
        manifests: manifests.clone(),
        applying: input.applying.clone(),
        wait_options: input.wait_options.clone(),
        options: options.clone(),
        within,
    };
    run.step(Apply, summary, step, input).await
}

/// Carries on after the first wave was applied. Returns whether there is anything to prune.
async fn later_waves<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    input: &DeployInput,
    mut applied: ApplyOutput,
) -> Result<bool, Failure> {
    let has_dropped = applied.has_dropped;
    loop {
        if let Some(wave) = applied.wave_to_await {
            let wait = |target: Target, within| WaitInput {
                target: target.with_stack(Some(target.stack.clone())),
                subjects: WaitSubjects::default(),
                wait_options: input.wait_options.clone(),
                within,
            };
            run.step(
                WaitForReady,
                "wait for readiness",
                WaitStep { wave: Some(wave), for_outputs: false },
                wait,
            )
            .await?;
        }
        let Some(wave) = applied.next_wave else { break };
        let step = ApplyStep { wave: Some(wave), ..ApplyStep::default() };
        applied = apply(run, input, &format!("apply wave {wave}"), step).await?;
    }
    if applied.has_hooks_left {
        let step = ApplyStep { hooks: Some(HookPhase::After), ..ApplyStep::default() };
        apply(run, input, "run the last hooks", step).await?;
    }
    Ok(has_dropped)
}

async fn prune<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    input: &DeployInput,
    has_dropped: bool,
) -> Result<(), Failure> {
    let Some(bundle) = run.report.bundle.clone().filter(|_| has_dropped) else { return Ok(()) };
    let options = PruneOptions { bundle, let_kro_delete: input.applying.let_kro_delete.clone() };
    let prune = |target, within| PruneInput { target, options: options.clone(), within };
    let gate = match input.options.prune {
        PruneMode::Never => return Ok(()),
        PruneMode::OwnedOnly => None,
        // The approval of the plan has covered it.
        PruneMode::Gated if input.options.gated => None,
        PruneMode::Gated => {
            let asking = PruneStep { gate: Some(DeleteGate::Ask) };
            let held = run.step(Prune, "list what would be pruned", asking, prune).await?.held;
            // With nothing to delete there is no gate, and the step has done all there was to do.
            let Some(approval) = run.pass_gate(held, input.options.gate_timeout).await? else {
                return Ok(());
            };
            Some(approval)
        }
    };
    run.step(Prune, "prune", PruneStep { gate }, prune).await?;
    run.check_all_was_approved(input.options.has_gate())
}

async fn read_outputs<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    input: &DeployInput,
) -> Result<(), Failure> {
    if input.options.outputs.is_empty() {
        return Ok(());
    }
    let read = |target: Target, within| WaitInput {
        target: target.with_stack(Some(target.stack.clone())),
        subjects: WaitSubjects {
            outputs: input.options.outputs.clone(),
            namespace: input.manifests.namespace.clone(),
            objects: Vec::new(),
        },
        wait_options: Default::default(),
        within,
    };
    let step = WaitStep { wave: None, for_outputs: true };
    run.step(WaitForReady, "read the outputs", step, read).await.map(drop)
}

async fn roll_back<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    failed: &DeployInput,
    failure: &Failure,
    last_good: Option<u32>,
) {
    if run.report.revision.is_none() || matches!(failure.code, Code::Cancelled | Code::Superseded) {
        return;
    }
    if failure.code.is_retryable() && run.ctx.patched("no-rollback-in-an-outage") {
        let warning = "an outage says nothing against the release, so it was not rolled back";
        return run.report.warnings.push(warning.to_owned());
    }
    let Some(revision) = last_good else {
        let warning = "there is no good revision to roll back to, so everything is left in place for diagnosis";
        return run.report.warnings.push(warning.to_owned());
    };
    let mut input = failed.clone();
    input.manifests = Source::Revision(revision).into();
    input.applying.rerun_failed_jobs = false;
    input.applying.revert_edits = false;
    input.options.message = None;
    input.options.provenance = None;
    // Nobody has approved any delete.
    if input.options.is_bound() {
        input.options.prune = PruneMode::Never;
    }
    run.commit_step_changes();
    run.is_rolling_back = true;
    let fresh = Report {
        events: std::mem::take(&mut run.report.events),
        ..Report::new(Verb::Deploy, None)
    };
    let original = std::mem::replace(&mut run.report, fresh);
    run.note(&format!("rolling back to revision {revision}: {}", failure.message));
    let result = async {
        let summary = format!("roll back to revision {revision}");
        let first = apply(run, &input, &summary, ApplyStep::default()).await?;
        let has_dropped = later_waves(run, &input, first).await?;
        prune(run, &input, has_dropped).await
    };
    let result = result.await;
    run.commit_step_changes();
    let mut rollback = std::mem::replace(&mut run.report, original);
    rollback.conclude(result);
    run.report.events = std::mem::take(&mut rollback.events);
    if let Some(current) = rollback.revision {
        report_rollback_leftovers(run, &rollback, current);
    }
    run.report.rollback = Some(Box::new(rollback));
}

/// Corrects the report after a rollback. What the failed revision dropped is declared again, and
/// what it added stays unless that was pruned.
fn report_rollback_leftovers<W: OperationWorkflow>(
    run: &mut OperationRun<'_, W>,
    rollback: &Report,
    current: u32,
) {
    run.report.would_prune.clear();
    run.report.counts.remove(&Action::WouldPrune);
    for item in &rollback.retained {
        run.report.warnings.push(format!("the rollback left {}: {}", item.key, item.reason));
    }
    if rollback.would_prune.is_empty() {
        return;
    }
    let left = short_list(rollback.would_prune.iter().map(|item| &item.key));
    run.report.warnings.push(format!("the rollback does not prune, so it left in place: {left}"));
    run.report.offer(&Remedy::Prune { revision: current }, &run.target);
}
