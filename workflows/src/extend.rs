//! `slipway.Extend`: starts a new timer, has the record name it, and cancels the old one.
//!
//! It takes no lock, so it neither waits for an operation nor ends a gate.

use crate::call::{Calling, Retries};
use crate::expire;
use crate::labels::set_outcome;
use crate::operation::State;
use crate::run::{end, now};
use serde_json::{Value, json};
use slipway_contract::call::{Reply, StackInput};
use slipway_contract::extension::{
    CommitExtension, CommitInput, CommitOptions, ExtendInput, Extension, PrepareExtension,
};
use slipway_contract::input::TeardownOptions;
use slipway_contract::profile::Profile;
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::{Argument, Input};
use slipway_policy::record::{Outcome, Verb};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ContinueAsNewOptions, WorkflowContext, WorkflowContextView, WorkflowResult,
};

#[workflow]
#[derive(Default)]
pub struct Extend(State);

impl Extend {
    pub fn new(profile: Profile) -> Self {
        Self(State { profile, ..State::default() })
    }
}

impl AsRef<State> for Extend {
    fn as_ref(&self) -> &State {
        &self.0
    }
}

#[workflow_methods]
impl Extend {
    #[run(name = "slipway.Extend")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, input: Argument) -> WorkflowResult<Value> {
        let name = ("extend", Verb::Deploy);
        if let Some(queue) = crate::queue::begin(ctx, name, &input.0, |it| &mut it.0).await? {
            let options = ContinueAsNewOptions::builder().task_queue(queue).build();
            match ctx.continue_as_new(input, options)? {}
        }
        match extend(ctx, &input.0).await {
            Ok(reply) => {
                set_outcome(ctx, Outcome::Succeeded);
                Ok(json!(reply))
            }
            Err(report) => end(ctx, *report).map(|_| Value::Null),
        }
    }

    #[query(name = "progress")]
    pub fn progress(&self, _ctx: &WorkflowContextView) -> Progress {
        self.0.progress.clone()
    }
}

async fn extend(
    ctx: &WorkflowContext<Extend>,
    json: &Value,
) -> Result<Reply<Extension>, Box<Report>> {
    let failed = |failure| Box::new(Report::failed(None, failure));
    let ExtendInput { target, options } = ExtendInput::parse(json).map_err(failed)?;
    let profile = ctx.state(|workflow| workflow.0.profile);
    let calling = |summary| Calling::new(summary, profile, Retries::Few);

    let stack = StackInput { target: target.clone() };
    let task = calling("read the record").run::<PrepareExtension, _>(ctx, &stack).await?;
    let timer = expire::new_timer(ctx, &target.stack, options.duration.after(now(ctx)));
    let options = TeardownOptions { keep_trying: task.keep_trying, ..TeardownOptions::default() };
    expire::start(ctx, &timer, task.target, options).await.map_err(failed)?;

    // If this fails, the new timer is left to find out whether the record came to name it.
    let input = CommitInput { target, options: CommitOptions { timer } };
    let committed = calling("move the expiry").run::<CommitExtension, _>(ctx, &input).await?;
    expire::cancel(ctx, committed.spent_timers).await;
    Ok(committed.reply)
}
