//! `slipway list`: lists the stacks of a record namespace, and the running batches.

use super::CommandResult;
use crate::app::App;
use crate::calls::{call, call_through_temporal};
use crate::output::report::failure_lines;
use crate::output::table::{or_dash, table, table_time, time};
use crate::output::{CommandOutput, ExitKind, StyledText};
use crate::temporal::{Launcher, TemporalAddress};
use futures::future::join_all;
use jiff::Timestamp;
use slipway_contract::call::{CallReply, CallTarget, List, ListInput, ListOptions};
use slipway_contract::failure::Code;
use slipway_contract::report::Report;
use slipway_contract::view::{BatchRow, StackListing, StackRow};
use slipway_policy::text::period::Period;
use slipway_policy::text::shortened;
use std::collections::BTreeSet;

#[derive(clap::Args)]
pub struct ListArgs {
    /// List only the stacks that need a person
    #[arg(long)]
    failed: bool,
    /// List the stacks of every context in the kubeconfig
    #[arg(long)]
    all_contexts: bool,
    /// List only the stacks whose labels match this kubectl-style selector
    #[arg(short = 'l', long)]
    selector: Option<slipway_policy::stack::labels::StackSelector>,
    /// Also show each stack's namespaces, source, version and labels, as -o wide does
    #[arg(long)]
    wide: bool,
    /// Exit with 3 if a stack needs a person
    #[arg(long)]
    exit_code: bool,
}

/// Returns a stack's notes: how long it has been stuck, its next try, and who protected or
/// dismissed it.
pub fn notes(row: &StackRow) -> Vec<String> {
    let notes = [
        row.stuck_since
            .map(|at| format!("stuck for {}", Period::between(at, Timestamp::now()).rounded())),
        row.next_try.map(|at| format!("next try {}", time(at))),
        row.protected_by.as_ref().map(|by| format!("protected by {by}")),
        row.dismissed_by.as_ref().map(|by| format!("dismissed by {by}")),
    ];
    notes.into_iter().flatten().collect()
}

fn cells(row: &StackRow, is_wide: bool) -> Vec<StyledText> {
    let reason = Some(shortened(&row.reason, 200)).filter(|it| !it.is_empty());
    let notes: Vec<String> = notes(row).into_iter().chain(reason).collect();
    let cells = [
        row.stack.as_str().into(),
        or_dash(row.operation),
        StyledText::of(row.outcome),
        or_dash(row.revision),
        or_dash(row.started.map(table_time)),
        or_dash(row.expires.map(table_time)),
    ];
    let joined = |words: Vec<String>| or_dash(Some(words.join(",")).filter(|it| !it.is_empty()));
    let more = [
        joined(row.namespaces.clone()),
        or_dash(row.source.as_ref()),
        or_dash(row.version.as_ref()),
        joined(row.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()),
    ];
    let first = row.context.as_deref().map(StyledText::from).into_iter().chain(cells);
    first.chain(more.into_iter().filter(|_| is_wide)).chain([notes.join("; ").into()]).collect()
}

fn batch_table(batches: &[BatchRow]) -> StyledText {
    if batches.is_empty() {
        return StyledText::default();
    }
    let cells = |batch: &BatchRow| {
        vec![
            batch.workflow_id.as_str().into(),
            StyledText::of(batch.outcome),
            or_dash(batch.stage.as_ref()),
            format!("{}/{}", batch.done, batch.total).into(),
            batch.phase.as_str().into(),
        ]
    };
    StyledText::from("\n")
        + table(&["BATCH", "OUTCOME", "STAGE", "DONE", "NOW"], batches.iter().map(cells))
}

/// Adds the stacks and batches of each context that has its own task queue, by asking that queue's
/// workers.
async fn add_rows_of_other_queues(
    app: &App,
    options: &ListOptions,
    reply: &mut CallReply<StackListing>,
) {
    let ask = async |context: &String| {
        let place = CallTarget { context: Some(context.clone()), ..app.place() };
        let input = ListInput {
            place,
            options: ListOptions { all_contexts: false, ..options.clone() },
            page: Default::default(),
        };
        let launcher =
            TemporalAddress::required("its task queue").and_then(|_| Launcher::new(app, false));
        call_through_temporal::<List>(
            &launcher.map_err(|failure| Report::failed(None, failure))?,
            &input,
        )
        .await
    };
    let has_other_queue = |name: &&String| app.task_queue(Some(name)) != app.task_queue(None);
    let known_here = app.engine.settings.contexts.keys().filter(has_other_queue).cloned();
    let contexts: BTreeSet<String> = reply.body.elsewhere.drain(..).chain(known_here).collect();
    reply.body.stacks.retain(|row| row.context.as_ref().is_none_or(|it| !contexts.contains(it)));
    for (context, listed) in contexts.iter().zip(join_all(contexts.iter().map(&ask)).await) {
        match listed {
            Ok(CallReply { body, next, remedies, .. }) => {
                let rows = body
                    .stacks
                    .into_iter()
                    .map(|row| StackRow { context: Some(context.clone()), ..row });
                reply.body.stacks.extend(rows);
                // A batch that spans several contexts is in the reply of each, with its command.
                for batch in body.batches {
                    if reply.body.batches.iter().all(|it| it.workflow_id != batch.workflow_id) {
                        reply.body.batches.push(batch);
                    }
                }
                for command in next {
                    if !reply.next.contains(&command) {
                        reply.next.push(command);
                    }
                }
                reply.remedies.extend(remedies);
            }
            Err(report) => {
                let failure = reply
                    .body
                    .error
                    .get_or_insert(Code::Unavailable.because("the list is incomplete"));
                failure
                    .evidence
                    .extend(report.error.map(|it| format!("context {context}: {}", it.message)));
            }
        }
    }
}

pub async fn run(
    app: &App,
    ListArgs { failed, all_contexts, selector, wide, exit_code }: ListArgs,
) -> CommandResult {
    let is_wide = wide || app.global.output == crate::cli::OutputFormat::Wide;
    let options = ListOptions { failed, all_contexts, selector };
    let input =
        ListInput { place: app.place(), options: options.clone(), page: Default::default() };
    let mut reply = call::<List>(app, input).await?;
    if all_contexts {
        add_rows_of_other_queues(app, &options, &mut reply).await;
    }
    let StackListing { stacks, batches, error, .. } = &reply.body;
    let mut titles =
        vec!["CONTEXT", "STACK", "OPERATION", "OUTCOME", "REVISION", "STARTED", "EXPIRES"];
    titles.extend(["NAMESPACES", "SOURCE", "VERSION", "LABELS"].into_iter().filter(|_| is_wide));
    titles.push("REASON");
    let text = if stacks.is_empty() && error.is_none() {
        let home = app.place().record_namespace;
        let home = home.map_or("the worker's record namespace".to_owned(), |it| {
            format!("record namespace {it}")
        });
        let matching =
            options.selector.map(|it| format!(" with the labels {it}")).unwrap_or_default();
        format!("no stack{matching} {} {home}\n", if failed { "needs a person in" } else { "in" })
            .into()
    } else {
        table(&titles[usize::from(!all_contexts)..], stacks.iter().map(|row| cells(row, is_wide)))
    };
    let text = text + batch_table(batches);
    let exit = match error {
        Some(_) => ExitKind::Failed,
        None if exit_code && stacks.iter().any(|row| row.needs_a_person) => {
            ExitKind::NeedsAttention
        }
        None => ExitKind::Done,
    };
    Ok(CommandOutput {
        failure: error.iter().map(failure_lines).collect(),
        ..CommandOutput::reply(&reply, text)
    }
    .with_exit(exit))
}
