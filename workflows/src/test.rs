//! Runs a chart's tests, as an operation of its own or as a step of a deploy.

use crate::operation::OperationWorkflow;
use crate::run::{OperationRun, refuse};
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::activity::RunTests;
use slipway_contract::call::StackInput;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::RunTestsInput;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::step::NoDetails;
use slipway_policy::record::Verb;
use temporalio_workflow::{WorkflowContext, WorkflowResult};

pub async fn test<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    let input = match StackInput::parse(&json) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Test, failure),
    };
    let mut run = OperationRun::new(ctx, Verb::Test, input.target);
    run.can_retry = false;
    let result = run_tests(&mut run).await;
    if result.as_ref().is_err_and(|failure| failure.code == Code::HookFailed) {
        run.report.offer(&Remedy::Test, &run.target);
    }
    run.finish(result).await
}

pub async fn run_tests<W: OperationWorkflow>(run: &mut OperationRun<'_, W>) -> Result<(), Failure> {
    let input = |target, within| RunTestsInput { target, within };
    run.step(RunTests, "run the tests", NoDetails {}, input).await.map(drop)
}
