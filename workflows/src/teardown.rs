//! Walks the phases of a teardown. Each starts only when the one before is really gone.

use crate::expire;
use crate::operation::Operation;
use crate::run::{Done, Run, refuse};
use jiff::Timestamp;
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::activity::{Delete, PrepareTeardown, TeardownNamespace};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    Escapes, RemovalInput, RemovalOptions, TeardownInput, TeardownOptions,
};
use slipway_contract::report::Report;
use slipway_contract::step::{Gating, Instead, TeardownStep};
use slipway_policy::identity::Digest;
use slipway_policy::period::Period;
use slipway_policy::record::{Expiry, Outcome, Timer, Verb, pause_before_try, timer_of_try};
use slipway_policy::removal::Phase;
use temporalio_workflow::{WorkflowContext, WorkflowResult};

pub async fn teardown<W: Operation>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    let input = match TeardownInput::parse(&json).and_then(|it| it.check().map(|()| it)) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Teardown, failure),
    };
    carry_out(Run::new(ctx, Verb::Teardown, input.target.clone()), input).await
}

pub async fn carry_out<W: Operation>(
    mut run: Run<'_, W>,
    input: TeardownInput,
) -> WorkflowResult<Report> {
    let (began, mut consent) = (run.now(), Consent::so_far(&input.options));
    let result = match walk(&mut run, &input, &mut consent).await {
        // A timer that a redeploy has replaced has nothing to do, which is no failure.
        Err(failure)
            if failure.code == Code::Superseded && input.options.expiry_timer.is_some() =>
        {
            run.report.outcome = Outcome::Superseded;
            Ok(())
        }
        result => result,
    };
    let has_run = result.as_ref().err().is_none_or(|failure| failure.code == Code::Blocked);
    if !run.report.preview && run.can_retry && has_run {
        run.report.warn_of_unused(&input.escapes);
    }
    if let Consent::Given(approved) = consent
        && may_mend(&run, &input, &result)
    {
        try_again_later(&mut run, &input.options, approved, began).await;
    }
    run.finish(result).await
}

/// What a later try may delete.
enum Consent {
    /// The teardown has not got as far as the record, or past its gate.
    Pending,
    /// For the objects of this stored list, or for all.
    Given(Option<Digest>),
}

impl Consent {
    fn so_far(options: &TeardownOptions) -> Self {
        match options.expiry_timer {
            Some(_) => Self::Given(options.approved.clone()),
            None => Self::Pending,
        }
    }
}

/// Nothing that a person has decided, or has yet to decide, is tried again.
fn may_mend<W: Operation>(
    run: &Run<'_, W>,
    input: &TeardownInput,
    result: &Result<(), Failure>,
) -> bool {
    let is_unfinished = match result {
        Ok(()) => run.report.outcome == Outcome::Retained,
        Err(Failure { code, .. }) => matches!(
            code,
            Code::Blocked | Code::HookFailed | Code::Timeout | Code::Denied | Code::Unavailable
        ),
    };
    let deletes = !run.report.preview && input.options.hold.is_none() && !input.options.disown;
    is_unfinished && deletes && run.unapproved == 0 && !run.is_cancelled()
}

async fn try_again_later<W: Operation>(
    run: &mut Run<'_, W>,
    options: &TeardownOptions,
    approved: Option<Digest>,
    began: Timestamp,
) {
    let Some(until) = options.keep_trying.map(|period| period.after(began)) else { return };
    let tries = options.tries.unwrap_or(0) + 1;
    let Some(pause) = pause_before_try(tries, Period::between(run.now(), until)) else { return };
    let mut timer = Expiry { approved, ..expire::timer_for(run, Timer::NextTry, pause) };
    if let Some(earlier) = options.expiry_timer.as_ref().filter(|it| **it == run.ctx.workflow_id())
    {
        timer.timer = timer_of_try(earlier, tries);
    }
    let next = TeardownOptions {
        keep_crds: options.keep_crds,
        keep_trying: Some(Period::between(timer.at, until).rounded()),
        tries: Some(tries),
        ..TeardownOptions::default()
    };
    if expire::start(run, &timer, next).await {
        (run.report.next_try, run.next_try) = (Some(timer.at), Some(timer));
    }
}

/// A hold's timer is started first. One that the record does not come to name does nothing.
async fn instead<W: Operation>(
    run: &mut Run<'_, W>,
    options: &TeardownOptions,
) -> Result<Option<Instead>, Failure> {
    let Some(hold) = options.hold.filter(|_| !options.preview) else {
        return Ok(options.disown.then_some(Instead::Disown));
    };
    let TeardownOptions { keep_crds, keep_trying, .. } = *options;
    let timer =
        Expiry { approved: options.approved.clone(), ..expire::timer_for(run, Timer::Hold, hold) };
    match expire::start(
        run,
        &timer,
        TeardownOptions { keep_crds, keep_trying, ..Default::default() },
    )
    .await
    {
        true => Ok(Some(Instead::Hold(timer))),
        false => Err(Code::Unavailable.because("the hold has no timer, so nothing was stopped")),
    }
}

async fn walk<W: Operation>(
    run: &mut Run<'_, W>,
    input: &TeardownInput,
    consent: &mut Consent,
) -> Result<(), Failure> {
    let TeardownOptions { keep_crds, preview, expect, approved, gated, .. } = input.options.clone();
    let mut options = RemovalOptions { namespace: None, keep_crds, preview, expect, approved };
    let removal = |options: &RemovalOptions| {
        let options = options.clone();
        move |target, within| RemovalInput {
            target,
            options: options.clone(),
            escapes: input.escapes.clone(),
            within,
        }
    };
    let first = TeardownStep {
        input: repeatable(input),
        gate: gated.then_some(Gating::Ask),
        expiry: input.options.expiry_timer.clone().map(|timer| Expiry {
            at: run.now(),
            timer,
            kind: Timer::Ttl,
            approved: None,
        }),
        instead: instead(run, &input.options).await?,
        phase: None,
    };
    run.report.preview = preview;
    let prepared = run.step(PrepareTeardown, "work out the order", first, removal(&options)).await;
    run.can_retry = !prepared
        .as_ref()
        .is_err_and(|failure| matches!(failure.code, Code::StalePlan | Code::Protected));
    // Only a dependant blocks this step, and may yet go.
    if prepared.as_ref().is_err_and(|failure| failure.code == Code::Blocked) {
        let is_bound = options.expect.is_some() || options.approved.is_some();
        run.can_retry = !is_bound || input.options.expiry_timer.is_some();
        if !gated && options.expect.is_none() && run.ctx.patched("labels-and-queues") {
            *consent = Consent::Given(options.approved.clone());
        }
    }
    let Done { mut output, held } = prepared?;
    options.expect = None;
    options.approved = output.approved.take().or(options.approved);
    let gate = run.pass_gate(held, input.options.gate_timeout).await?;
    let gate = gate.or(gated.then_some(Gating::NothingToApprove));
    *consent = match &gate {
        Some(Gating::Approved(list)) => Consent::Given(Some(list.clone())),
        Some(_) => Consent::Pending,
        None => Consent::Given(options.approved.clone()),
    };
    while let Some(phase) = output.next_phase {
        let (summary, step) = (
            format!("delete {}", phase.noun()),
            TeardownStep { phase: Some(phase), gate: gate.clone(), ..TeardownStep::default() },
        );
        let done = match phase {
            Phase::Namespaces | Phase::OperatorNamespaces => {
                run.step(TeardownNamespace, &summary, step, removal(&options)).await?
            }
            _ => run.step(Delete, &summary, step, removal(&options)).await?,
        };
        output = done.output;
    }
    run.check_all_was_approved(gated)
}

fn repeatable(input: &TeardownInput) -> Value {
    let mut input = TeardownInput { escapes: Escapes::default(), ..input.clone() };
    input.target.record_uid = None;
    input.options = TeardownOptions {
        expiry_timer: None,
        tries: None,
        expect: None,
        approved: None,
        ..input.options
    };
    input.to_json()
}
