//! Runs a [`Call`] in this process or, with `--remote`, as a workflow.

use crate::app::App;
use crate::output::{Shown, say};
use crate::temporal::{Address, Launcher};
use futures::FutureExt;
use serde_json::Value;
use slipway_activities::calls::{Context, Served};
use slipway_activities::journal::Journal;
use slipway_contract::call::{Call, Page};
use slipway_contract::report::Report;
use slipway_contract::{Input, parse};
use slipway_policy::masking::Masked;

/// Builds the context for calls that run in this process.
pub fn context(app: &App) -> Context {
    let connector = app.connector();
    let temporal = move || {
        let connector = connector.clone();
        let connect = async move {
            let connected = Address::configured().ok()??.connect(&connector).await;
            Some(connected.inspect_err(|failure| say(&*failure.message)).ok()?.quiet)
        };
        connect.boxed()
    };
    let journal = Journal::new(Report::default(), Default::default());
    Context { engine: app.engine.clone(), journal, temporal: Box::new(temporal) }
}

pub async fn call<C: Served>(app: &App, input: C::Input) -> Result<C::Output, Shown> {
    if app.global.remote {
        through_temporal::<C>(&Launcher::new(app, false)?, &input).await.map_err(refusal)
    } else {
        here::<C>(app, input).await
    }
}

pub async fn here<C: Served>(app: &App, input: C::Input) -> Result<C::Output, Shown> {
    here_in::<C>(&context(app), input).await
}

pub async fn here_in<C: Served>(context: &Context, input: C::Input) -> Result<C::Output, Shown> {
    let served = C::serve(context, input).await;
    served
        .map(Masked::into_inner)
        .map_err(|failure| refusal(Box::new(context.journal.conclude(Err(failure)))))
}

/// Runs a call as a workflow, and joins all the pages of its reply.
pub async fn through_temporal<C: Call>(
    launcher: &Launcher<'_>,
    input: &C::Input,
) -> Result<C::Output, Box<Report>> {
    let mut input = input.to_json();
    let mut reply = launcher.call(C::NAME, input.clone()).await?;
    while let Some(token) = reply.get("nextPageToken").and_then(Value::as_str) {
        input["pageToken"] = token.into();
        Page::join(&mut reply, launcher.call(C::NAME, input.clone()).await?);
    }
    parse(&reply).map_err(|failure| Box::new(Report::failed(None, failure)))
}

/// Renders a failed call. A call is not an operation, so it gets a summary only if it suggests
/// commands.
pub fn refusal(report: Box<Report>) -> Shown {
    match report.error.clone().filter(|_| report.next.is_empty()) {
        Some(failure) => failure.into(),
        None => (*report).into(),
    }
}
