//! A teardown by selector, which finds its stacks and then continues as their batch.

use crate::call::{CallOptions, CallRetries};
use crate::operation::OperationWorkflow;
use crate::run::{end, refuse};
use serde_json::{Value, json};
use slipway_contract::Input;
use slipway_contract::batch::{SurveyStacks, TeardownSelection};
use slipway_contract::report::Report;
use slipway_contract::workflow::BATCH;
use slipway_policy::record::Verb;
use temporalio_workflow::{ContinueAsNewOptions, WorkflowContext, WorkflowResult};

pub async fn teardown<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    if json["selector"].is_null() {
        return crate::teardown::teardown(ctx, json).await;
    }
    let selection = match TeardownSelection::parse(&json) {
        Ok(selection) => selection,
        Err(failure) => return refuse(ctx, Verb::Teardown, failure),
    };
    let profile = ctx.state(|workflow| workflow.as_ref().profile);
    let calling = CallOptions::new("find the stacks", profile, CallRetries::Few);
    let batch = match calling.run::<SurveyStacks, _>(ctx, &selection.survey()).await {
        Ok(survey) => selection.batch(survey),
        Err(report) => return end(ctx, *report),
    };
    if batch.stacks.is_empty() {
        return end(ctx, selection.nothing_found(batch));
    }
    let options = ContinueAsNewOptions::builder().workflow_type(BATCH.to_owned()).build();
    Err(W::continue_as_new(ctx, json!(batch), options))
}
