//! The retry, rollback and restore workflows. Each asks the record what to do, and then runs that
//! deploy or teardown.

use crate::call::{CallOptions, CallRetries};
use crate::operation::OperationWorkflow;
use crate::run::{OperationRun, end, refuse};
use crate::{deploy, teardown};
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::call::{Call, ChooseRestore, ChooseRetry, ChooseRollback, ChosenOperation};
use slipway_contract::failure::Code;
use slipway_contract::input::TeardownInput;
use slipway_contract::record::OperationInput;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_policy::record::Verb;
use temporalio_workflow::{WorkflowContext, WorkflowResult};

pub async fn retry<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    run_choice::<ChooseRetry, W>(ctx, json).await
}

pub async fn rollback<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    run_choice::<ChooseRollback, W>(ctx, json).await
}

pub async fn restore<W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    mut json: Value,
) -> WorkflowResult<Report> {
    crate::operation::drop_retired_field(ctx, &mut json, "gateTimeout");
    run_choice::<ChooseRestore, W>(ctx, json).await
}

async fn run_choice<C: Call<Output = ChosenOperation>, W: OperationWorkflow>(
    ctx: &WorkflowContext<W>,
    json: Value,
) -> WorkflowResult<Report> {
    let input = match C::Input::parse(&json) {
        Ok(input) => input,
        Err(failure) => return refuse(ctx, Verb::Deploy, failure),
    };
    let profile = ctx.state(|workflow| workflow.as_ref().profile);
    let choice = CallOptions::new("read the record", profile, CallRetries::Profile)
        .run::<C, W>(ctx, &input)
        .await;
    let (mut request, notes, warnings) = match choice {
        Err(report) | Ok(ChosenOperation::Done(report)) => return end(ctx, *report),
        Ok(ChosenOperation::Run { request, notes, warnings }) => (request, notes, warnings),
        Ok(ChosenOperation::Confirm(target)) if json["yes"] == true => {
            let input =
                TeardownInput { target, options: Default::default(), escapes: Default::default() };
            (OperationInput::Teardown(Box::new(input)), Vec::new(), Vec::new())
        }
        Ok(ChosenOperation::Confirm(target)) => {
            let why = "the stack is half deleted and its record is lost, so to go on with its teardown needs a yes";
            let begun = Report::new(Verb::Teardown, Some(&target.stack));
            let mut report = Report::failed(Some(begun), Code::InvalidInput.because(why));
            report.offer(&Remedy::PreviewTeardown, &target);
            return end(ctx, report);
        }
    };
    // The request's time is this workflow's start. Only an undo keeps that of what it undoes.
    if let OperationInput::Deploy(input) = &mut request {
        input.options.requested.take_if(|_| json["undo"].is_null());
    }
    let mut run = OperationRun::new(ctx, request.verb(), request.target_mut().clone());
    run.report.warnings = warnings;
    for note in &notes {
        run.note(note);
    }
    match request {
        OperationInput::Deploy(input) => deploy::carry_out(run, *input).await,
        OperationInput::Teardown(input) => teardown::carry_out(run, *input).await,
    }
}
