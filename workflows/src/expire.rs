//! The timer behind `--ttl`, `--hold` and `--keep-trying`. It outlives its operation, and becomes a teardown when it fires.

use crate::operation::Operation;
use crate::run::{Run, now};
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_contract::input::{
    DEFAULT_KEEP_TRYING, Escapes, Target, TeardownInput, TeardownOptions,
};
use slipway_contract::report::Report;
use slipway_contract::{Input, parse, workflow::TEARDOWN};
use slipway_policy::period::Period;
use slipway_policy::record::{Expiry, Timer};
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
        crate::labels::introduce(ctx, "expire", &input["teardown"]).await;
        let at: Timestamp =
            parse(&input["at"]).map_err(|failure| Report::default().into_failure(failure))?;
        let left = Period::between(now(ctx), at).max(Period::seconds(1));
        if ctx.timer(left.0).await == TimerResult::Cancelled {
            return Err(WorkflowTermination::cancelled());
        }
        let options = ContinueAsNewOptions::builder().workflow_type(TEARDOWN.to_owned()).build();
        match ctx.continue_as_new(input["teardown"].clone(), options)? {}
    }
}

pub fn timer_for<W: Operation>(run: &Run<'_, W>, kind: Timer, after: Period) -> Expiry {
    let timer = format!("{}-expiry-{}", run.target.stack, run.ctx.run_id());
    Expiry { at: after.after(run.now()), timer, kind, approved: None }
}

/// Nobody will be there to retry what it starts, so that keeps trying unless `options` say how long.
/// Returns whether it was started.
pub async fn start<W: Operation>(
    run: &mut Run<'_, W>,
    expiry: &Expiry,
    options: TeardownOptions,
) -> bool {
    let by =
        if expiry.kind == Timer::Ttl { Some("expiry".to_owned()) } else { run.target.by.clone() };
    let teardown = TeardownInput {
        target: Target { by, ..run.target.clone() },
        options: TeardownOptions {
            expiry_timer: Some(expiry.timer.clone()),
            approved: expiry.approved.clone(),
            keep_trying: options.keep_trying.or(Some(DEFAULT_KEEP_TRYING)),
            ..options
        },
        escapes: Escapes::default(),
    };
    let options = ChildWorkflowOptions::builder()
        .workflow_id(expiry.timer.clone())
        .parent_close_policy(ParentClosePolicy::Abandon)
        .cancellation_token(WorkflowCancellationToken::new())
        .static_summary(format!("tear down {} at {:.0}", run.target.stack, expiry.at));
    let input = json!({"at": expiry.at, "teardown": teardown.to_json()});
    let started = run.ctx.start_child_workflow(Expire::run, input, options.build()).await;
    let fault =
        started.as_ref().err().map(|error| format!("the timer could not be started: {error}"));
    run.report.warnings.extend(fault);
    started.is_ok()
}
