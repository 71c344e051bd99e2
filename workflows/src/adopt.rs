//! `slipway.Adopt`: makes a stack of what another tool has deployed.

use crate::operation::OperationWorkflow;
use crate::run::{OperationRun, refuse};
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::activity::AdoptObjects;
use slipway_contract::input::{AdoptInput, AdoptObjectsInput};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::step::NoDetails;
use slipway_policy::record::Verb;
use temporalio_workflow::{WorkflowContext, WorkflowResult};

pub async fn adopt<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    let AdoptInput { target, options } = match AdoptInput::parse(&json) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Adopt, failure),
    };
    let mut run = OperationRun::new(ctx, Verb::Adopt, target);
    run.can_retry = false;
    let input = |target, within| AdoptObjectsInput { target, options: options.clone(), within };
    let result = run.step(AdoptObjects, "adopt the objects", NoDetails {}, input).await.map(drop);
    if result.is_ok() && !options.preview {
        run.report.offer(&Remedy::PreviewTeardown, &run.target);
    }
    run.finish(result).await
}
