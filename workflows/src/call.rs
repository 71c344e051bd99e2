//! Running a [`Call`] as an activity, and the workflows that are nothing more than that.

use crate::labels::set_outcome;
use crate::operation::State;
use crate::run::{end, refuse, report_of, retry_policy};
use serde_json::Value;
use slipway_contract::activity::{Serve, ServeInput};
use slipway_contract::call::{self, Call};
use slipway_contract::failure::Code;
use slipway_contract::profile::Profile;
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::{Argument, Input, parse};
use slipway_policy::period::Period;
use slipway_policy::record::{Outcome, Verb};
use std::time::Duration;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ActivityOptions, ContinueAsNewOptions, RetryPolicy, WorkflowCancellationToken, WorkflowContext,
    WorkflowContextView, WorkflowResult,
};

#[derive(Clone, Copy)]
pub(crate) enum Retries {
    /// Someone waits for the answer, and would rather hear of an outage.
    Few,
    Profile,
    /// For a wait, which takes as many attempts as its length needs.
    Endless,
}

pub(crate) struct Calling<'a> {
    pub summary: String,
    pub profile: Profile,
    pub retries: Retries,
    /// Another task queue than the workflow's, and how long to wait for a worker there.
    pub queue: Option<(&'a str, Period)>,
    pub cancellation: Option<WorkflowCancellationToken>,
}

impl Calling<'_> {
    pub fn new(summary: impl Into<String>, profile: Profile, retries: Retries) -> Self {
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
            Retries::Few => quick(3),
            Retries::Endless => quick(0),
            Retries::Profile => retry_policy(self.profile, None),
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

async fn serve<C: Call, W>(
    ctx: &WorkflowContext<W>,
    json: Value,
    profile: Profile,
    retries: Retries,
) -> WorkflowResult<Value> {
    let ended = |ending: WorkflowResult<Report>| ending.map(|_| Value::Null);
    if let Err(failure) = C::Input::parse(&json) {
        return ended(refuse(ctx, Verb::Deploy, failure));
    }
    match Calling::new(C::NAME, profile, retries).json(ctx, C::NAME, json).await {
        Ok(output) => {
            set_outcome(ctx, Outcome::Succeeded);
            Ok(output)
        }
        Err(report) => ended(end(ctx, *report)),
    }
}

macro_rules! call_workflows {
    ($($name:ident, $workflow:literal, $retries:ident;)+) => {$(
        #[workflow]
        #[derive(Default)]
        pub struct $name(State);

        impl $name {
            pub fn new(profile: Profile) -> Self {
                Self(State { profile, ..State::default() })
            }
        }

        #[workflow_methods]
        impl $name {
            #[run(name = $workflow)]
            pub async fn run(ctx: &mut WorkflowContext<Self>, input: Argument) -> WorkflowResult<Value> {
                let operation = stringify!($name).to_lowercase();
                if let Some(queue) = crate::queue::begin(ctx, (&operation, Verb::Deploy), &input.0, |it| &mut it.0).await? {
                    let options = ContinueAsNewOptions::builder().task_queue(queue).build();
                    match ctx.continue_as_new(input, options)? {}
                }
                let profile = ctx.state(|workflow| workflow.0.profile);
                serve::<call::$name, _>(ctx, input.0, profile, Retries::$retries).await
            }

            #[query(name = "progress")]
            pub fn progress(&self, _ctx: &WorkflowContextView) -> Progress {
                self.0.progress.clone()
            }
        }
    )+};
}

call_workflows! {
    List, "slipway.List", Few;
    Status, "slipway.Status", Few;
    History, "slipway.History", Few;
    Drift, "slipway.Drift", Few;
    Logs, "slipway.Logs", Few;
    Show, "slipway.Show", Few;
    Explain, "slipway.Explain", Few;
    Wait, "slipway.Wait", Endless;
    Protect, "slipway.Protect", Few;
    Dismiss, "slipway.Dismiss", Few;
    Cancel, "slipway.Cancel", Few;
}
