//! Runs a [`Call`] as an activity, and declares the workflows that consist only of calls.

use crate::answer::answer;
use crate::extend::extend;
use crate::labels::set_outcome;
use crate::operation::WorkflowState;
use crate::run::{end, report_of, retry_policy};
use serde_json::Value;
use slipway_contract::activity::{Serve, ServeInput};
use slipway_contract::call::{self, Call};
use slipway_contract::failure::Code;
use slipway_contract::profile::Profile;
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::{Input, WorkflowArgument, parse};
use slipway_policy::record::{OperationOutcome, Verb};
use slipway_policy::text::period::Period;
use std::time::Duration;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ActivityOptions, ContinueAsNewOptions, RetryPolicy, WorkflowCancellationToken, WorkflowContext,
    WorkflowContextView, WorkflowResult,
};

#[derive(Clone, Copy)]
pub(crate) enum CallRetries {
    /// Three quick attempts: someone waits for the answer, and would rather hear of an outage.
    Few,
    Profile,
    /// Unlimited attempts, for a wait, which takes as many as its length needs.
    Endless,
}

pub(crate) struct CallOptions<'a> {
    pub summary: String,
    pub profile: Profile,
    pub retries: CallRetries,
    /// Another task queue than the workflow's, and how long to wait for a worker there.
    pub queue: Option<(&'a str, Period)>,
    pub cancellation: Option<WorkflowCancellationToken>,
}

impl CallOptions<'_> {
    pub fn new(summary: impl Into<String>, profile: Profile, retries: CallRetries) -> Self {
        Self { summary: summary.into(), profile, retries, queue: None, cancellation: None }
    }

    async fn json<W>(
        self,
        ctx: &WorkflowContext<W>,
        call: &str,
        input: Value,
    ) -> Result<Value, Box<Report>> {
        let quick = |attempts| {
            RetryPolicy::builder()
                .initial_interval(Duration::from_secs(1))
                .backoff_coefficient(1.0)
                .maximum_attempts(attempts)
                .non_retryable_error_types([Code::Unavailable.to_string()])
                .build()
        };
        let retries = match self.retries {
            CallRetries::Few => quick(3),
            CallRetries::Endless => quick(0),
            CallRetries::Profile => retry_policy(self.profile, None),
        };
        let options = ActivityOptions::with_start_to_close_timeout(self.profile.start_to_close.0)
            .heartbeat_timeout(self.profile.heartbeat_timeout.0)
            .retry_policy(retries)
            .maybe_task_queue(self.queue.map(|(queue, _)| queue.to_owned()))
            .maybe_schedule_to_start_timeout(
                self.queue.map(|(_, timeout)| timeout.0.max(Duration::from_secs(1))),
            )
            .maybe_cancellation_token(self.cancellation)
            .summary(self.summary);
        let input = ServeInput { call: call.to_owned(), input };
        ctx.execute_activity(Serve, input, options.build())
            .await
            .map_err(|it| Box::new(report_of(it)))
    }

    pub async fn run<C: Call, W>(
        self,
        ctx: &WorkflowContext<W>,
        input: &C::Input,
    ) -> Result<C::Output, Box<Report>> {
        let output = self.json(ctx, C::NAME, input.to_json()).await?;
        parse(&output).map_err(|failure| Box::new(Report::failed(None, failure)))
    }
}

async fn serve<C: Call, W: AsRef<WorkflowState>>(
    ctx: &WorkflowContext<W>,
    json: Value,
    retries: CallRetries,
) -> Result<Value, Box<Report>> {
    C::Input::parse(&json).map_err(|failure| Report::failed(None, failure))?;
    let profile = ctx.state(|workflow| workflow.as_ref().profile);
    CallOptions::new(C::NAME, profile, retries).json(ctx, C::NAME, json).await
}

/// Declares workflows that take no lock, and whose result is not a report.
macro_rules! call_workflows {
    ($($name:ident, $workflow:literal, |$ctx:ident, $json:ident| $work:expr;)+) => {$(
        #[workflow]
        #[derive(Default)]
        pub struct $name(WorkflowState);

        impl $name {
            pub fn new(profile: Profile) -> Self {
                Self(WorkflowState { profile, ..WorkflowState::default() })
            }
        }

        impl AsRef<WorkflowState> for $name {
            fn as_ref(&self) -> &WorkflowState {
                &self.0
            }
        }

        #[workflow_methods]
        impl $name {
            #[run(name = $workflow)]
            pub async fn run(ctx: &mut WorkflowContext<Self>, input: WorkflowArgument) -> WorkflowResult<Value> {
                let operation = stringify!($name).to_lowercase();
                if let Some(queue) = crate::queue::begin(ctx, (&operation, Verb::Deploy), &input.0, |it| &mut it.0).await? {
                    let options = ContinueAsNewOptions::builder().task_queue(queue).build();
                    match ctx.continue_as_new(input, options)? {}
                }
                let $ctx = &*ctx;
                let $json = input.0;
                match $work.await {
                    Ok(output) => {
                        set_outcome($ctx, OperationOutcome::Succeeded);
                        Ok(output)
                    }
                    Err(report) => end($ctx, *report).map(|_| Value::Null),
                }
            }

            #[query(name = "progress")]
            pub fn progress(&self, _ctx: &WorkflowContextView) -> Progress {
                self.0.progress.clone()
            }
        }
    )+};
}

call_workflows! {
    List, "slipway.List", |ctx, json| serve::<call::List, _>(ctx, json, CallRetries::Few);
    Status, "slipway.Status", |ctx, json| serve::<call::Status, _>(ctx, json, CallRetries::Few);
    History, "slipway.History", |ctx, json| serve::<call::History, _>(ctx, json, CallRetries::Few);
    Drift, "slipway.Drift", |ctx, json| serve::<call::Drift, _>(ctx, json, CallRetries::Few);
    Logs, "slipway.Logs", |ctx, json| serve::<call::Logs, _>(ctx, json, CallRetries::Few);
    Show, "slipway.Show", |ctx, json| serve::<call::Show, _>(ctx, json, CallRetries::Few);
    Explain, "slipway.Explain", |ctx, json| serve::<call::Explain, _>(ctx, json, CallRetries::Few);
    Wait, "slipway.Wait", |ctx, json| serve::<call::Wait, _>(ctx, json, CallRetries::Endless);
    Protect, "slipway.Protect", |ctx, json| serve::<call::Protect, _>(ctx, json, CallRetries::Few);
    Dismiss, "slipway.Dismiss", |ctx, json| serve::<call::Dismiss, _>(ctx, json, CallRetries::Few);
    Cancel, "slipway.Cancel", |ctx, json| serve::<call::Cancel, _>(ctx, json, CallRetries::Few);
    SurveyStacks, "slipway.SurveyStacks", |ctx, json| serve::<slipway_contract::batch::SurveyStacks, _>(ctx, json, CallRetries::Few);
    FindRetries, "slipway.FindRetries", |ctx, json| serve::<call::FindRetries, _>(ctx, json, CallRetries::Few);
    Extend, "slipway.Extend", |ctx, json| extend(ctx, json);
    Approve, "slipway.Approve", |ctx, json| answer(ctx, json, true);
    Reject, "slipway.Reject", |ctx, json| answer(ctx, json, false);
}
