//! The timer behind `--ttl`. It outlives its deploy, and becomes a teardown when it fires.

use crate::operation::Operation;
use crate::run::{Run, now};
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_contract::input::{Escapes, Target, TeardownInput, TeardownOptions};
use slipway_contract::report::Report;
use slipway_contract::{Input, parse, workflow::TEARDOWN};
use slipway_policy::period::Period;
use slipway_policy::record::Expiry;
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

pub fn timer_for<W: Operation>(run: &Run<'_, W>, ttl: Period) -> Expiry {
    Expiry {
        at: ttl.after(run.now()),
        timer: format!("{}-expiry-{}", run.target.stack, run.ctx.run_id()),
    }
}

pub async fn start<W: Operation>(run: &mut Run<'_, W>, expiry: &Expiry) {
    let teardown = TeardownInput {
        target: Target { by: Some("expiry".to_owned()), ..run.target.clone() },
        options: TeardownOptions {
            expiry_timer: Some(expiry.timer.clone()),
            ..TeardownOptions::default()
        },
        escapes: Escapes::default(),
    };
    let options = ChildWorkflowOptions::builder()
        .workflow_id(expiry.timer.clone())
        .parent_close_policy(ParentClosePolicy::Abandon)
        .cancellation_token(WorkflowCancellationToken::new())
        .static_summary(format!("tear down {} at {:.0}", run.target.stack, expiry.at));
    let input = json!({"at": expiry.at, "teardown": teardown.to_json()});
    if let Err(error) = run.ctx.start_child_workflow(Expire::run, input, options.build()).await {
        run.report.warnings.push(format!("the expiry timer could not be started: {error}"));
    }
}
