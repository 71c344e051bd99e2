//! The timer behind `--ttl`, `--hold` and `--keep-trying`.
//!
//! It outlives its operation, and becomes a teardown when it fires. That teardown first asks the
//! record whether it is due, and becomes this timer again if it is not.

use crate::labels::{in_new_trace, own_span};
use crate::operation::WorkflowState;
use crate::reset::already_exists;
use crate::run::now;
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    DEFAULT_KEEP_TRYING, Escapes, Target, TeardownInput, TeardownOptions,
};
use slipway_contract::report::Report;
use slipway_contract::workflow::{EXPIRE, TEARDOWN};
use slipway_contract::{Input, parse};
use slipway_policy::identity::Label;
use slipway_policy::record::Timer;
use slipway_policy::text::period::Period;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ChildWorkflowOptions, ContinueAsNewOptions, ParentClosePolicy, TimerResult,
    WorkflowCancellationToken, WorkflowContext, WorkflowResult, WorkflowTermination,
};

#[workflow]
#[derive(Default)]
pub struct Expire;

#[workflow_methods]
impl Expire {
    #[run(name = "slipway.Expire")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, input: Value) -> WorkflowResult<()> {
        crate::labels::label_workflow(ctx, "expire", &input["teardown"]).await;
        let at: Timestamp =
            parse(&input["at"]).map_err(|failure| Report::default().into_failure(failure))?;
        let left = Period::between(now(ctx), at).max(Period::seconds(1));
        if ctx.timer(left.0).await == TimerResult::Cancelled {
            return Err(WorkflowTermination::cancelled());
        }
        let options = ContinueAsNewOptions::builder().workflow_type(TEARDOWN.to_owned()).build();
        // Start a new trace: days may have passed, and each try would nest under the one before.
        match in_new_trace(|| ctx.continue_as_new(input["teardown"].clone(), options))? {}
    }
}

/// Returns the one timer that this workflow may set for the stack.
pub fn new_timer<W: AsRef<WorkflowState>>(
    ctx: &WorkflowContext<W>,
    stack: &Label,
    at: Timestamp,
) -> Timer {
    let run_id = ctx.state(|workflow| workflow.as_ref().original_run_id.clone());
    Timer::new(format!("{stack}-expiry-{run_id}"), at)
}

/// Builds the input of `slipway.Expire`.
fn input_of(at: Timestamp, teardown: &TeardownInput) -> Value {
    json!({"at": at, "teardown": teardown.to_json()})
}

/// Starts the timer's workflow. Nobody will be there to retry its teardown, so that keeps trying
/// unless `options` say how long. What it may delete is in the record.
pub async fn start<W>(
    ctx: &WorkflowContext<W>,
    timer: &Timer,
    target: Target,
    options: TeardownOptions,
) -> Result<(), Failure> {
    let child = ChildWorkflowOptions::builder()
        .workflow_id(timer.workflow_id().to_owned())
        .parent_close_policy(ParentClosePolicy::Abandon)
        .cancellation_token(WorkflowCancellationToken::new())
        .static_summary(format!("tear down {} at {:.0}", target.stack, timer.at));
    let options = TeardownOptions {
        expiry_timer: Some(timer.id.clone()),
        keep_trying: options.keep_trying.or(Some(DEFAULT_KEEP_TRYING)),
        linked_span: options.linked_span.clone().or_else(own_span),
        ..options
    };
    let input = input_of(timer.at, &TeardownInput { target, options, escapes: Escapes::default() });
    match ctx.start_child_workflow(Expire::run, input, child.build()).await {
        Ok(_) => Ok(()),
        // This operation started it itself, before a reset.
        Err(error) if already_exists(&error) => Ok(()),
        Err(error) => {
            Err(Code::Unavailable.because(format!("the timer could not be started: {error}")))
        }
    }
}

/// Turns a timer's teardown back into the timer, for `pause`.
pub fn sleep_again<W, T>(
    ctx: &WorkflowContext<W>,
    teardown: &TeardownInput,
    pause: Period,
) -> WorkflowResult<T>
where
    W: crate::operation::OperationWorkflow,
{
    let options = ContinueAsNewOptions::builder().workflow_type(EXPIRE.to_owned()).build();
    Err(W::continue_as_new(ctx, input_of(pause.after(now(ctx)), teardown), options))
}

/// Cancels timers' workflows. One that cannot be cancelled finds, when it fires, that it is no
/// longer the stack's timer.
pub async fn cancel<W>(ctx: &WorkflowContext<W>, workflows: impl IntoIterator<Item = String>) {
    for id in workflows.into_iter().filter(|id| id != ctx.workflow_id()) {
        let _ = ctx.external_workflow(id, None).cancel(None).await;
    }
}
