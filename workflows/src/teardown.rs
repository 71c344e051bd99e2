//! Walks the phases of a teardown. Each starts only when the one before is really gone.

use crate::expire;
use crate::operation::OperationWorkflow;
use crate::run::{CompletedStep, OperationRun, refuse};
use jiff::Timestamp;
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::activity::{Delete, PrepareTeardown, TeardownNamespace};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    Escapes, RemovalInput, RemovalOptions, TeardownInput, TeardownMode, TeardownOptions,
};
use slipway_contract::report::Report;
use slipway_contract::step::RequestTime;
use slipway_contract::step::{DeleteGate, TeardownStep};
use slipway_policy::record::{OperationOutcome, Timer, Verb, pause_before_try};
use slipway_policy::removal::Phase;
use slipway_policy::text::period::Period;
use temporalio_workflow::{WorkflowContext, WorkflowResult};

pub async fn teardown<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    mut json: Value,
) -> WorkflowResult<Report> {
    crate::operation::drop_retired_field(ctx, &mut json, "yes");
    let input = match TeardownInput::parse(&json) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Teardown, failure),
    };
    carry_out(OperationRun::new(ctx, Verb::Teardown, input.target.clone()), input).await
}

pub async fn carry_out<W: OperationWorkflow>(
    mut run: OperationRun<'_, W>,
    mut input: TeardownInput,
) -> WorkflowResult<Report> {
    // Take the time out of the input that the record keeps, since a retry is a new request.
    run.requested =
        input.options.requested.take().map(RequestTime::ByClusterClock).or(run.requested);
    let mode = match input.mode() {
        Ok(mode) => mode,
        Err(failure) => return refuse(run.ctx, Verb::Teardown, failure),
    };
    if let Some(span) = &input.options.linked_span {
        crate::labels::link_to(span);
    }
    let is_from_timer = input.options.expiry_timer.is_some();
    let mut teardown =
        TeardownRun { began: run.now(), has_mandate: is_from_timer, run, input, mode };
    let result = match teardown.run_phases().await {
        Ok(PhasesOutcome::Ended) => Ok(()),
        // Only a timer can go back to sleep. A person who ran this in its place gets a failure.
        Ok(PhasesOutcome::PutOff(pause))
            if teardown.run.ctx.info().continued_from_run_id().is_some() =>
        {
            return expire::sleep_again(teardown.run.ctx, &teardown.input, pause);
        }
        Ok(PhasesOutcome::PutOff(_)) => {
            Err(Code::Blocked.because("the stack's timer waits for a gate or another request"))
        }
        // A timer that a redeploy has replaced has nothing to do, which is no failure.
        Err(failure) if failure.code == Code::Superseded && is_from_timer => {
            teardown.run.report.outcome = OperationOutcome::Superseded;
            Ok(())
        }
        Err(failure) => Err(failure),
    };
    let has_run = result.as_ref().err().is_none_or(|failure| failure.code == Code::Blocked);
    if !teardown.run.report.preview && teardown.run.can_retry && has_run {
        teardown.run.report.warn_of_unused(&teardown.input.escapes, &teardown.run.used_escapes);
    }
    if teardown.should_schedule_retry(&result) {
        teardown.schedule_retry().await;
    }
    teardown.run.finish(result).await
}

struct TeardownRun<'a, W> {
    run: OperationRun<'a, W>,
    input: TeardownInput,
    mode: TeardownMode<Period>,
    began: Timestamp,
    /// Whether the record has a mandate that a later try could act under.
    has_mandate: bool,
}

enum PhasesOutcome {
    Ended,
    /// The timer that started the teardown is not due, and is to ask again after this long.
    PutOff(Period),
}

impl<W: OperationWorkflow> TeardownRun<'_, W> {
    async fn run_phases(&mut self) -> Result<PhasesOutcome, Failure> {
        let TeardownOptions { keep_crds, preview, expect, approved, mandate, gate_timeout, .. } =
            self.input.options.clone();
        let is_gated = self.mode == TeardownMode::Gated;
        let mut options =
            RemovalOptions { namespace: None, keep_crds, preview, expect, approved, mandate };
        let escapes = self.input.escapes.clone();
        let removal = |options: &RemovalOptions| {
            let options = options.clone();
            let escapes = &escapes;
            move |target, within| RemovalInput {
                target,
                options: options.clone(),
                escapes: escapes.clone(),
                within,
            }
        };

        let first = self.first_step().await?;
        let run = &mut self.run;
        run.report.preview = preview;
        let prepared =
            run.step(PrepareTeardown, "work out the order", first, removal(&options)).await;
        let code = prepared.as_ref().err().map(|failure| failure.code);
        run.can_retry = !matches!(code, Some(Code::StalePlan | Code::Protected));
        // A dependant stack blocks this step and may yet go, so a later try is worthwhile.
        if code == Some(Code::Blocked) && !is_gated && options.expect.is_none() {
            self.has_mandate |= run.ctx.patched("labels-and-queues");
        }
        let CompletedStep { mut output, held } = prepared?;
        if let Some(pause) = output.put_off {
            return Ok(PhasesOutcome::PutOff(pause));
        }
        options.expect = None;
        options.approved = output.approved.take().or(options.approved);

        let gate = run.pass_gate(held, gate_timeout).await?;
        self.has_mandate = !is_gated || gate.is_some();
        let gate = gate.or(is_gated.then_some(DeleteGate::NothingToApprove));
        while let Some(phase) = output.next_phase {
            let summary = format!("delete {}", phase.noun());
            let step =
                TeardownStep { phase: Some(phase), gate: gate.clone(), ..Default::default() };
            let done = match phase {
                Phase::Namespaces | Phase::OperatorNamespaces => {
                    run.step(TeardownNamespace, &summary, step, removal(&options)).await?
                }
                _ => run.step(Delete, &summary, step, removal(&options)).await?,
            };
            output = done.output;
        }
        run.check_all_was_approved(is_gated).map(|()| PhasesOutcome::Ended)
    }

    /// Builds the details of the first step. A hold's timer is started first, and is cancelled
    /// later if the record does not come to name it.
    async fn first_step(&mut self) -> Result<TeardownStep, Failure> {
        let Self { run, input, .. } = self;
        let mode = match self.mode {
            TeardownMode::Preview => TeardownMode::Preview,
            TeardownMode::Disown => TeardownMode::Disown,
            TeardownMode::Gated => TeardownMode::Gated,
            TeardownMode::Delete => TeardownMode::Delete,
            TeardownMode::Hold(length) => {
                let timer = run.new_timer(length);
                let keep_trying = input.options.keep_trying;
                let options = TeardownOptions { keep_trying, ..TeardownOptions::default() };
                let started = run.start_timer(&timer, run.target.clone(), options).await;
                started.map_err(|failure| failure.about("nothing was stopped"))?;
                TeardownMode::Hold(timer)
            }
        };
        Ok(TeardownStep {
            input: input_for_retry(input),
            timer: input.options.expiry_timer.clone().map(|id| Timer::new(id, run.now())),
            mode: Some(mode),
            ..TeardownStep::default()
        })
    }

    /// Whether an unfinished teardown is worth another try. Nothing that a person has decided, or
    /// has yet to decide, is tried again.
    fn should_schedule_retry(&self, result: &Result<(), Failure>) -> bool {
        let is_unfinished = match result {
            Ok(()) => self.run.report.outcome == OperationOutcome::Retained,
            Err(Failure { code, .. }) => matches!(
                code,
                Code::Blocked | Code::HookFailed | Code::Timeout | Code::Denied | Code::Unavailable
            ),
        };
        matches!(self.mode, TeardownMode::Delete | TeardownMode::Gated)
            && is_unfinished
            && self.has_mandate
            && self.run.unapproved == 0
            && !self.run.is_cancelled()
    }

    async fn schedule_retry(&mut self) {
        let Self { run, input: TeardownInput { options, .. }, began, .. } = self;
        let Some(until) = options.keep_trying.map(|period| period.after(*began)) else { return };
        let tries = options.tries.unwrap_or(0) + 1;
        let Some(pause) = pause_before_try(tries, Period::between(run.now(), until)) else {
            return;
        };
        let mut timer = run.new_timer(pause);
        if let Some(id) = &options.expiry_timer {
            timer.id.clone_from(id);
            timer.workflow_id = Some(workflow_id_of_try(run.ctx.workflow_id(), tries));
        }
        let next = TeardownOptions {
            keep_trying: Some(Period::between(timer.at, until).rounded()),
            tries: Some(tries),
            // The first try's own link is to the operation that set its timer.
            linked_span: options.linked_span.clone().filter(|_| tries > 1),
            ..TeardownOptions::default()
        };
        match run.start_timer(&timer, run.target.clone(), next).await {
            Ok(()) => {
                run.report.next_try = Some(timer.at);
                run.next_try = Some(timer);
            }
            Err(failure) => run.report.warnings.push(failure.message),
        }
    }
}

/// Names a later try after the first, so that Temporal's UI lists them together.
fn workflow_id_of_try(earlier: &str, number: u32) -> String {
    const TRY: &str = ".try-";
    let first = earlier.split_once(TRY).map_or(earlier, |(first, _)| first);
    format!("{first}{TRY}{number}")
}

/// Returns the input that `retry` repeats. It keeps `noHooks`, which is part of what was agreed to,
/// and drops the escapes, which hold for one operation.
fn input_for_retry(input: &TeardownInput) -> Value {
    let escapes = Escapes { no_hooks: input.escapes.no_hooks, ..Escapes::default() };
    let mut input = TeardownInput { escapes, ..input.clone() };
    input.target.record_uid = None;
    input.options = TeardownOptions {
        expiry_timer: None,
        tries: None,
        linked_span: None,
        expect: None,
        approved: None,
        mandate: None,
        ..input.options
    };
    input.to_json()
}
