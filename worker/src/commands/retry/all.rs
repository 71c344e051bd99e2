//! `slipway retry --all`: retries every stack that needs it.

use super::RetryArgs;
use crate::app::App;
use crate::calls::{call, call_locally};
use crate::commands::CommandResult;
use crate::commands::chosen::launch;
use crate::output::report::warning_line;
use crate::output::{CommandOutput, ExitKind, confirm, same_command, say};
use crate::temporal::{Launch, Launcher};
use futures::StreamExt;
use serde_json::json;
use slipway_contract::call::{
    ChooseRetry, ChosenOperation, DueRetry, FindRetries, FindRetriesInput,
};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{RetryInput, RetryOptions};
use slipway_contract::report::Report;
use slipway_contract::{parse, workflow};
use slipway_policy::record::OperationOutcome;
use slipway_policy::text::counted;
use std::cell::Cell;

const MAX_CONCURRENT_RETRIES: usize = 10;

pub async fn run(app: &App, args: &RetryArgs) -> CommandResult {
    let launcher = &Launcher::new(app, args.detach.detach)?;
    app.announce().await?;
    let options = RetryOptions { only: args.only(), yes: args.yes, seen: None };
    let found = call::<FindRetries>(app, FindRetriesInput { place: app.place(), options }).await?;
    for warning in &found.warnings {
        say(warning_line(warning));
    }
    if found.due.is_empty() {
        let json = json!({"results": [], "warnings": found.warnings});
        return Ok(CommandOutput::new(json, "no stack needs a retry\n".to_owned(), Vec::new()));
    }
    let question = format!("Retry {}?", counted(found.due.len(), "stack"));
    let previews =
        CommandOutput::several(found.due.iter().map(|due| due.preview.clone()).collect());
    confirm(previews.with_exit(ExitKind::Done), &question, args.yes, same_command(&["--yes"]))
        .await?;
    let is_cancelled = &Cell::new(false);
    let retries = futures::stream::iter(found.due).map(|due| async move {
        if is_cancelled.get() {
            return None;
        }
        let begun = Report::new(due.preview.operation, Some(&due.stack));
        let report =
            retry(app, launcher, due).await.unwrap_or_else(|it| Report::failed(Some(begun), it));
        is_cancelled.set(is_cancelled.get() || report.outcome == OperationOutcome::Cancelled);
        Some(report)
    });
    // An embedded worker serves one workflow at a time.
    let at_once = if launcher.is_embedded() { 1 } else { MAX_CONCURRENT_RETRIES };
    let mut reports: Vec<Report> =
        retries.buffer_unordered(at_once).filter_map(std::future::ready).collect().await;
    reports.sort_by(|a, b| a.stack.cmp(&b.stack));
    let mut shown = CommandOutput::several(reports);
    shown.json["warnings"] = json!(found.warnings);
    Ok(shown)
}

async fn retry(app: &App, launcher: &Launcher<'_>, due: DueRetry) -> Result<Report, Failure> {
    // A gate may wait for days, so a gated retry is only started.
    let detached =
        (due.has_gate && !launcher.is_embedded()).then(|| Launcher::new(app, true)).transpose()?;
    let launcher = detached.as_ref().unwrap_or(launcher);
    let target = app.target(&due.stack);
    let options = RetryOptions { seen: Some(due.seen), ..RetryOptions::default() };
    let input = RetryInput { target: target.clone(), options };
    let mut report = if app.global.remote {
        launcher.run(Launch::remote(workflow::RETRY, &input, &target)?).await?
    } else {
        let choice = call_locally::<ChooseRetry>(app, input).await;
        match choice
            .map_err(|shown| parse(&shown.json["error"]).unwrap_or_else(|failure| failure))?
        {
            ChosenOperation::Run { request, .. } => {
                launch(launcher, &app.task(request.verb(), &target).await?, request).await?
            }
            ChosenOperation::Done(report) => return Ok(*report),
            ChosenOperation::Confirm(_) => return Err(Code::Blocked.because("its record is lost")),
        }
    };
    report
        .warnings
        .extend(detached.map(|_| format!("{} has a gate, so it was only started", due.stack)));
    Ok(report)
}
