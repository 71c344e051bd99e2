//! The `list` and `explain` calls, which cover a whole cluster.

use super::CallContext;
use super::batches::{is_batch_within, running_batches};
use crate::explain;
use crate::store::{RecordStore, StoredHead};
use crate::temporal::pending::RecordLocation;
use futures::future::join_all;
use slipway_contract::call::{CallReply, CallTarget, ExplainInput, ListInput, ListOptions};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::remedy::{Remedy, batch_command};
use slipway_contract::view::{BatchRow, Explanation, StackListing, StackRow, is_listed};
use slipway_policy::identity::Label;
use slipway_policy::record::OperationOutcome;

const MAX_SUGGESTIONS: usize = 10;

async fn rows(context: &CallContext, place: &CallTarget) -> Result<Vec<StackRow>, Failure> {
    let site = context.engine.site(&place.target(()), context.journal.clone()).await?;
    let records = RecordStore::all(&site.cluster, record_namespace_of(context, place)).await?;
    let now = site.cluster.now();
    let row = |(stack, stored): (String, Result<StoredHead, Failure>)| match stored {
        Ok(stored) if !is_listed(&stored.head, now) => None,
        Ok(stored) => Some(StackRow::new(stack, &stored.head, now)),
        Err(failure) => {
            Some(StackRow::without_record(stack, OperationOutcome::Failed, failure.message))
        }
    };
    Ok(records.into_iter().filter_map(row).collect())
}

fn record_namespace_of<'a>(context: &'a CallContext, place: &'a CallTarget) -> &'a Label {
    place.record_namespace.as_ref().unwrap_or(&context.engine.settings.record_namespace)
}

/// Lists the running batches that have a stack in this context or, with `all_contexts`, in any.
async fn batches(
    context: &CallContext,
    place: &CallTarget,
    options: &ListOptions,
) -> Vec<BatchRow> {
    if options.failed || options.selector.is_some() {
        return Vec::new();
    }
    let own = place.context.clone().or_else(|| context.engine.default_context());
    let aim = RecordLocation {
        settings: &context.engine.settings,
        context: own.as_deref().filter(|_| !options.all_contexts),
        record_namespace: record_namespace_of(context, place),
        record_uid: None,
    };
    let mut rows = Vec::new();
    for batch in running_batches(context, aim, None).await {
        if place.endpoint.is_none() || is_batch_within(context, aim, &batch.id).await {
            rows.push(BatchRow::new(&batch.id, batch.progress.as_ref()));
        }
    }
    rows
}

/// Lists the stacks of every context that this task queue serves.
async fn list_all_contexts(
    context: &CallContext,
    place: &CallTarget,
) -> Result<StackListing, Failure> {
    let within = |name| CallTarget { context: Some(name), ..place.clone() };
    let settings = &context.engine.settings;
    let mut served = context.engine.contexts()?;
    served.retain(|name| {
        settings.task_queue_of(Some(name)).is_none_or(|it| *it == settings.task_queue)
    });
    let places: Vec<CallTarget> = served.iter().cloned().map(within).collect();
    let lists = join_all(places.iter().map(|place| rows(context, place))).await;
    let mut stacks = Vec::new();
    let mut unread = Vec::new();
    for (CallTarget { context, .. }, listed) in places.into_iter().zip(lists) {
        match listed {
            Ok(rows) => stacks
                .extend(rows.into_iter().map(|row| StackRow { context: context.clone(), ..row })),
            Err(failure) => {
                unread.push(format!("context {}: {}", context.unwrap_or_default(), failure.message))
            }
        }
    }
    let is_incomplete = !unread.is_empty();
    let failure = Code::Unavailable.because("the list is incomplete").with_evidence(unread);
    let elsewhere = settings.contexts.keys().filter(|name| !served.contains(name));
    Ok(StackListing {
        stacks,
        batches: Vec::new(),
        elsewhere: elsewhere.cloned().collect(),
        error: is_incomplete.then_some(failure),
    })
}

pub async fn list(
    context: &CallContext,
    input: ListInput,
) -> Result<CallReply<StackListing>, Failure> {
    let ListInput { place, options, .. } = input;
    let stacks = async {
        if options.all_contexts {
            list_all_contexts(context, &place).await
        } else {
            Ok(StackListing { stacks: rows(context, &place).await?, ..StackListing::default() })
        }
    };
    let (listing, batches) = tokio::join!(stacks, batches(context, &place, &options));
    let mut listing = StackListing { batches, ..listing? };
    listing.stacks.retain(|row| !options.failed || row.needs_a_person);
    if let Some(selector) = &options.selector {
        listing.stacks.retain(|row| selector.matches(&row.labels));
    }
    let target = |row: &StackRow| {
        let target = place.target(row.stack.parse().ok()?);
        Some(Target { context: row.context.clone().or(target.context), ..target })
    };
    let troubled = listing.stacks.iter().filter(|row| row.needs_a_person).filter_map(target);
    let troubled: Vec<Target> = troubled.take(MAX_SUGGESTIONS).collect();
    let mut reply = CallReply { ok: listing.error.is_none(), ..CallReply::new(listing) };
    for target in &troubled {
        reply.offer(&Remedy::Status, target);
    }
    let gated =
        reply.body.batches.iter().filter(|it| it.outcome == OperationOutcome::AwaitingApproval);
    let commands: Vec<String> = gated.map(|it| batch_command("status", &it.workflow_id)).collect();
    reply.next.extend(commands.into_iter().take(MAX_SUGGESTIONS));
    Ok(reply)
}

pub async fn explain(
    context: &CallContext,
    input: ExplainInput,
) -> Result<CallReply<Explanation>, Failure> {
    let site = context.engine.site(&input.place.target(()), context.journal.clone()).await?;
    match (&input.options.object, input.options.stuck) {
        (Some(name), false) => explain::object(&site, name).await,
        (None, true) => explain::stuck(&site).await,
        _ => Err(Code::InvalidInput.because("give exactly one of object and stuck")),
    }
}
