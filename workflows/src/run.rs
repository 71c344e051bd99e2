//! One operation on one stack: its steps, its report and its end.

use crate::expire;
use crate::labels::{set_diagnosis, set_outcome, trace_end};
use crate::operation::OperationWorkflow;
use jiff::Timestamp;
use serde_json::json;
use slipway_contract::Input;
use slipway_contract::activity::{Finish, FinishInput, StepActivity, UnfinishedStep};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ParentStep, Target, TeardownOptions};
use slipway_contract::item::Item;
use slipway_contract::profile::Profile;
use slipway_contract::remedy::{Escape, Remedy};
use slipway_contract::report::{Report, push_new};
use slipway_contract::step::{OperationStep, RequestTime, StepCarryover};
use slipway_policy::record::{
    LogEvent, OperationOutcome, RevisionFailure, Timer, Verb, merge_events,
};
use slipway_policy::text::period::Period;
use std::collections::BTreeSet;
use std::time::Duration;
use temporalio_workflow::common::error::{ActivityExecutionError, IncomingError};
use temporalio_workflow::{
    ActivityCancellationType, ActivityOptions, LocalActivityOptions, RetryPolicy,
    WorkflowCancellationToken, WorkflowContext, WorkflowResult, WorkflowTermination,
};

/// The state that an operation's workflow keeps from step to step.
pub struct OperationRun<'a, W> {
    pub ctx: &'a WorkflowContext<W>,
    pub target: Target,
    pub report: Report,
    /// The state that the latest step handed back, whether or not it failed.
    pub carry: StepCarryover,
    /// How many objects have stayed because no approval covered them.
    pub unapproved: usize,
    /// Whether to suggest `slipway retry` after a failure.
    pub can_retry: bool,
    /// The time of the request: the workflow's start, unless the CLI gives another.
    pub requested: Option<RequestTime>,
    /// Whether the deploy has failed, and its automatic rollback has begun.
    pub is_rolling_back: bool,
    pub next_try: Option<Timer>,
    /// The escapes that have had an effect in any step.
    pub used_escapes: Vec<Escape>,
    /// The failure that caused the operation, if it is a rollback with `undo`.
    pub setback: Option<RevisionFailure>,
    sequence: u32,
    /// The workflows of the timers that the operation has started.
    timers: Vec<String>,
    /// The workflows of the timers that the record no longer names.
    spent_timers: BTreeSet<String>,
    /// The single spent timer, in a history from before format 3.
    spent_timer: Option<String>,
    unfinished: Option<UnfinishedStep>,
}

/// A step that has succeeded.
pub struct CompletedStep<Output> {
    pub output: Output,
    /// The preview to approve, if the step has stopped at a gate.
    pub held: Option<Report>,
}

impl<'a, W: OperationWorkflow> OperationRun<'a, W> {
    pub fn new(ctx: &'a WorkflowContext<W>, verb: Verb, target: Target) -> Self {
        let report = Report {
            workflow_id: Some(ctx.workflow_id().to_owned()),
            ..Report::new(verb, Some(&target.stack))
        };
        let started = ctx.state(|workflow| workflow.as_ref().asked_at);
        Self {
            ctx,
            target,
            report,
            carry: StepCarryover::default(),
            unapproved: 0,
            can_retry: true,
            requested: started.map(RequestTime::ByTemporalClock),
            is_rolling_back: false,
            next_try: None,
            used_escapes: Vec::new(),
            setback: None,
            sequence: 0,
            unfinished: None,
            timers: Vec::new(),
            spent_timers: BTreeSet::new(),
            spent_timer: None,
        }
    }

    pub fn now(&self) -> Timestamp {
        now(self.ctx)
    }

    /// Returns the id that holds the stack's lock.
    fn operation(&self) -> String {
        self.ctx.state(|workflow| workflow.as_ref().original_run_id.clone())
    }

    pub fn is_cancelled(&self) -> bool {
        self.ctx.cancellation_token().is_cancelled()
    }

    pub fn note(&mut self, text: &str) {
        let event = LogEvent::new(self.now(), text);
        merge_events(&mut self.report.events, &[event]);
    }

    pub fn new_timer(&self, after: Period) -> Timer {
        expire::new_timer(self.ctx, &self.target.stack, after.after(self.now()))
    }

    pub async fn start_timer(
        &mut self,
        timer: &Timer,
        target: Target,
        options: TeardownOptions,
    ) -> Result<(), Failure> {
        expire::start(self.ctx, timer, target, options).await?;
        self.timers.push(timer.workflow_id().to_owned());
        Ok(())
    }

    /// Puts the phase into the `progress` query and into Temporal's UI.
    pub fn show(&self, phase: &str, waiting_for: Vec<String>) {
        let lines: String =
            waiting_for.iter().map(|line| format!("\n- {}", line.replace('\n', " "))).collect();
        self.ctx.set_current_details(format!("**{}**: {phase}\n{lines}", self.target.stack));
        self.ctx.state_mut(|workflow| {
            let progress = &mut workflow.as_mut().progress;
            progress.phase = phase.to_owned();
            progress.waiting_for = waiting_for;
            progress.events.clone_from(&self.report.events);
            progress.logs.clone_from(&self.report.logs);
        });
    }

    /// Runs an activity as a step, and repeats it whenever it is only interrupted, which uses up
    /// none of its attempts. A gate's preview is returned whole; any other result is added to the
    /// report.
    pub async fn step<A: StepActivity>(
        &mut self,
        activity: A,
        summary: &str,
        details: A::Details,
        input: impl Fn(Target, ParentStep<A::Details>) -> A::StepInput,
    ) -> Result<CompletedStep<A::StepOutput>, Failure> {
        let mut step = OperationStep { details, ..OperationStep::default() };
        step.operation = self.operation();
        step.verb = self.report.operation;
        step.number = self.sequence + 1;
        step.requested = self.requested;
        step.server.clone_from(&self.report.server);
        step.approved_by = self.report.approval.as_ref().map(|approval| approval.by.clone());
        loop {
            if self.is_cancelled() {
                return Err(Failure::cancelled());
            }
            self.sequence += 1;
            step.sequence = self.sequence;
            self.show(summary, Vec::new());
            let json =
                input(self.target.clone(), ParentStep { step: Some(step.clone()) }).to_json();
            let mut report = self
                .ctx
                .execute_activity(activity, json, self.options(summary))
                .await
                .unwrap_or_else(report_of);
            self.carry = report.carry.take().unwrap_or_default();
            if let Some(restart) = self.carry.restart.take() {
                self.ctx.state_mut(|workflow| workflow.as_mut().restart = Some(restart));
            }
            self.target.record_uid =
                self.carry.record_uid.clone().or(self.target.record_uid.take());
            if report.gate.is_none() {
                self.used_escapes.append(&mut self.carry.used_escapes);
            }
            self.spent_timers.extend(self.carry.spent_timers.iter().cloned());
            self.spent_timer = self.carry.spent_timer.clone().or(self.spent_timer.take());
            let is_cut_short = report.error.as_ref().is_some_and(|failure| {
                failure.code.is_retryable() || failure.code == Code::Cancelled
            });
            if report.gate.is_none() && !report.preview {
                self.count_changes(step.number, report.take_changes(), self.carry.is_recounted);
            }
            if !is_cut_short {
                self.commit_step_changes();
            }
            match report.error.clone() {
                Some(failure) if failure.code == Code::Interrupted => {
                    step.waited = self.carry.waited.clone();
                    step.is_repeat = true;
                    // The next run judges afresh whatever this one did not change.
                    report.clear_items();
                    self.report.merge_step(report);
                }
                None if report.gate.is_some() => {
                    let Report { events, context, server, environment, trace_id, .. } =
                        report.clone();
                    self.report.merge_step(Report {
                        events,
                        context,
                        server,
                        environment,
                        trace_id,
                        ..Report::default()
                    });
                    return Ok(CompletedStep { output: self.carry.output()?, held: Some(report) });
                }
                error => {
                    self.unapproved += self.carry.unapproved;
                    self.report.merge_step(report);
                    // A worker that died before it heard of the cancellation shows as a timeout.
                    if error
                        .as_ref()
                        .is_some_and(|failure| failure.code.is_retryable() && self.is_cancelled())
                    {
                        return Err(Failure::cancelled());
                    }
                    error.map_or(Ok(()), Err)?;
                    return Ok(CompletedStep { output: self.carry.output()?, held: None });
                }
            }
        }
    }

    /// Adds to the changes counted for the current step. A recount replaces what its earlier runs
    /// reported.
    fn count_changes(&mut self, step: u32, changes: Report, is_recounted: bool) {
        match self.unfinished.as_mut().filter(|_| !is_recounted) {
            Some(unfinished) => unfinished.changes.merge_step(changes),
            None => self.unfinished = Some(UnfinishedStep { step, changes }),
        }
    }

    /// Moves the changes counted for the latest step into the report, as final.
    pub fn commit_step_changes(&mut self) {
        if let Some(unfinished) = self.unfinished.take() {
            self.report.merge_step(unfinished.changes);
        }
    }

    fn options(&self, summary: &str) -> ActivityOptions {
        let profile = self.ctx.state(|workflow| workflow.as_ref().profile);
        ActivityOptions::with_start_to_close_timeout(profile.start_to_close.0)
            .heartbeat_timeout(profile.heartbeat_timeout.0)
            .retry_policy(retry_policy(profile, Some(Code::Interrupted)))
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
            .summary(format!("{}: {summary}", self.target.stack))
            .build()
    }

    /// Writes the outcome to the record, frees the lock, and ends the workflow.
    pub async fn finish(mut self, result: Result<(), Failure>) -> WorkflowResult<Report> {
        self.report.conclude(result);
        self.suggest_next();
        self.record_outcome().await;
        let mut spent = std::mem::take(&mut self.spent_timers);
        spent.retain(|id| self.target.may_cancel_timer(id));
        expire::cancel(self.ctx, self.spent_timer.take().into_iter().chain(spent)).await;
        trace_end(&self.report);
        let blockers = self.report.blocked.iter().map(Item::line);
        self.show(&self.report.outcome.to_string(), blockers.collect());
        end(self.ctx, self.report)
    }

    fn suggest_next(&mut self) {
        let code = self.report.error.as_ref().map(|error| error.code);
        let remedies: &[Remedy] = match (self.report.outcome, self.report.operation) {
            _ if self.report.error.as_ref().is_some_and(|error| error.code.is_bad_input()) => &[],
            _ if code == Some(Code::Protected) => &[Remedy::Unprotect],
            (OperationOutcome::Held, _) => &[Remedy::Restore],
            _ if self.report.preview || !self.can_retry => &[],
            // A retry would deploy the broken release again.
            _ if self.report.rolled_back().is_some() => &[Remedy::Status, Remedy::History],
            (OperationOutcome::Blocked, Verb::Teardown) if code == Some(Code::HookFailed) => {
                &[Remedy::Retry, Remedy::TeardownWith(Escape::NoHooks)]
            }
            (OperationOutcome::Succeeded, Verb::Deploy) | (OperationOutcome::Superseded, _) => {
                &[Remedy::Status]
            }
            (outcome, _) if outcome.needs_a_person() => &[Remedy::Status, Remedy::Retry],
            _ => &[],
        };
        for remedy in remedies {
            self.report.offer(remedy, &self.target);
        }
        self.report.offer_permissions();
    }

    async fn record_outcome(&mut self) {
        let has_record = !self.carry.record_is_gone && !self.report.preview;
        let input = FinishInput {
            has_record,
            target: self.target.clone(),
            operation: self.operation(),
            report: self.report.clone(),
            unfinished: self.unfinished.clone(),
            next_try: self.next_try.clone(),
            timers: self.timers.clone(),
            asked_at: self.ctx.state(|workflow| workflow.as_ref().asked_at),
            setback: self.setback.clone(),
        };
        // After an outage or a cancellation, the caller is not kept waiting for the record.
        let persists =
            self.report.error.as_ref().is_none_or(|failure| {
                matches!(failure.code, Code::GateExpired | Code::GateRejected)
            });
        let options = LocalActivityOptions::builder()
            .start_to_close_timeout(Duration::from_secs(120))
            .retry_policy(
                RetryPolicy::builder()
                    .maximum_attempts(if persists { FinishInput::ATTEMPTS } else { 1 })
                    .build(),
            )
            .cancellation_token(WorkflowCancellationToken::new())
            .summary("record the outcome".to_owned());
        let recorded = self.ctx.execute_local_activity(Finish, json!(input), options.build()).await;
        let mut recorded = recorded.unwrap_or_else(report_of);
        let carry = recorded.carry.take().unwrap_or_default();
        if carry.is_recounted {
            self.count_changes(self.sequence, recorded.take_changes(), true);
        }
        self.commit_step_changes();
        for warning in std::mem::take(&mut recorded.warnings) {
            push_new(&mut self.report.warnings, warning);
        }
        let is_spent =
            |timer: &Timer| carry.spent_timers.iter().any(|it| it == timer.workflow_id());
        // If the record could not be written, it may not name the timer, which then does nothing.
        if recorded.error.is_some() || self.next_try.as_ref().is_some_and(is_spent) {
            self.report.next_try = None;
        }
        self.spent_timers.extend(carry.spent_timers);
        match recorded.error {
            Some(failure) if self.report.ok => {
                self.report.conclude(Err(
                    failure.about("the work is done, but the record could not be told")
                ));
                self.suggest_next();
            }
            _ => {}
        }
    }
}

/// Builds a profile's retry policy. `last` is a failure after which Temporal makes no more
/// attempts.
pub fn retry_policy(profile: Profile, last: Option<Code>) -> RetryPolicy {
    RetryPolicy::builder()
        .initial_interval(profile.initial_interval.0)
        .backoff_coefficient(profile.backoff)
        .maximum_attempts(profile.attempts)
        .non_retryable_error_types(last.map(|code| code.to_string()))
        .build()
}

pub fn now<W>(ctx: &WorkflowContext<W>) -> Timestamp {
    ctx.workflow_time().and_then(|time| time.try_into().ok()).unwrap_or_default()
}

/// Ends a workflow as its report says.
pub fn end<W>(ctx: &WorkflowContext<W>, mut report: Report) -> WorkflowResult<Report> {
    report.carry = None;
    report.cap();
    set_outcome(ctx, report.outcome);
    if let Some(failure) = &report.error {
        set_diagnosis(failure);
    }
    match report.error.clone() {
        None => Ok(report),
        Some(failure) if failure.code == Code::Cancelled => {
            Err(WorkflowTermination::cancelled_with_details(report))
        }
        Some(failure) => Err(report.into_failure(failure).into()),
    }
}

pub fn refuse<W>(ctx: &WorkflowContext<W>, verb: Verb, failure: Failure) -> WorkflowResult<Report> {
    let mut report = Report::new(verb, None);
    report.conclude(Err(failure));
    end(ctx, report)
}

pub fn report_of(error: ActivityExecutionError) -> Report {
    match error.as_cancelled() {
        Some(cancellation) => {
            Report::failed(cancellation.details().ok().flatten(), Failure::cancelled())
        }
        None => report_in(error.cause(), &error),
    }
}

/// Returns the report that a failure carries, or one that says why it has none.
pub fn report_in(cause: Option<&IncomingError>, error: &dyn std::fmt::Display) -> Report {
    match cause {
        Some(IncomingError::Application(failure)) => {
            Report::failed(failure.details().ok().flatten(), Code::Unavailable.because(failure))
        }
        Some(IncomingError::Cancelled(cancellation)) => {
            Report::failed(cancellation.details().ok().flatten(), Failure::cancelled())
        }
        Some(IncomingError::Timeout(timeout)) => Report::failed(
            None,
            Code::Unavailable
                .because(format!("no worker finished the step in its last attempt: {timeout}")),
        ),
        Some(other) => Report::failed(None, Code::Unavailable.because(other)),
        None => Report::failed(None, Code::Unavailable.because(error)),
    }
}
