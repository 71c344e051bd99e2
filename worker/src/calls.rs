//! Runs a [`Call`] in this process or, with `--remote`, as a workflow.

use crate::app::App;
use crate::output::{CommandOutput, say};
use crate::temporal::{Launcher, TemporalAddress};
use futures::FutureExt;
use serde_json::Value;
use slipway_activities::calls::{CallContext, ServedCall};
use slipway_activities::journal::Journal;
use slipway_contract::call::{Call, PageRequest};
use slipway_contract::report::Report;
use slipway_contract::{Input, parse};
use slipway_policy::masking::Masked;

/// Builds the context for calls that run in this process.
pub fn context(app: &App) -> CallContext {
    let connector = app.connector();
    let temporal = move || {
        let connector = connector.clone();
        let connect = async move {
            let connected = TemporalAddress::configured().ok()??.connect(&connector).await;
            Some(connected.inspect_err(|failure| say(&*failure.message)).ok()?.quiet)
        };
        connect.boxed()
    };
    let journal = Journal::new(Report::default(), Default::default());
    CallContext { engine: app.engine.clone(), journal, temporal: Box::new(temporal) }
}

pub async fn call<C: ServedCall>(app: &App, input: C::Input) -> Result<C::Output, CommandOutput> {
    if app.global.remote {
        call_through_temporal::<C>(&Launcher::new(app, false)?, &input)
            .await
            .map_err(failed_call_output)
    } else {
        call_locally::<C>(app, input).await
    }
}

pub async fn call_locally<C: ServedCall>(
    app: &App,
    input: C::Input,
) -> Result<C::Output, CommandOutput> {
    call_locally_in::<C>(&context(app), input).await
}

pub async fn call_locally_in<C: ServedCall>(
    context: &CallContext,
    input: C::Input,
) -> Result<C::Output, CommandOutput> {
    let served = C::serve(context, input).await;
    served
        .map(Masked::into_inner)
        .map_err(|failure| failed_call_output(Box::new(context.journal.conclude(Err(failure)))))
}

/// Runs a call as a workflow, and joins all the pages of its reply.
pub async fn call_through_temporal<C: Call>(
    launcher: &Launcher<'_>,
    input: &C::Input,
) -> Result<C::Output, Box<Report>> {
    let mut input = input.to_json();
    let mut reply = launcher.call(C::NAME, input.clone()).await?;
    while let Some(token) = reply.get("nextPageToken").and_then(Value::as_str) {
        input["pageToken"] = token.into();
        PageRequest::join(&mut reply, launcher.call(C::NAME, input.clone()).await?);
    }
    parse(&reply).map_err(|failure| Box::new(Report::failed(None, failure)))
}

/// Renders a failed call. A call is not an operation, so it gets a summary only if it suggests
/// commands.
pub fn failed_call_output(report: Box<Report>) -> CommandOutput {
    match report.error.clone().filter(|_| report.next.is_empty()) {
        Some(failure) => failure.into(),
        None => (*report).into(),
    }
}
