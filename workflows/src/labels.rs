//! Sets what makes a workflow findable: its memo, its search attributes and its span's attributes.

use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use serde_json::Value;
use slipway_contract::activity::{DescribeWorker, WorkerDescription};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::ANONYMOUS_CALLER;
use slipway_contract::report::Report;
use slipway_contract::settings::search_attribute;
use slipway_contract::span_attribute::{self, SpanLink};
use slipway_policy::record::OperationOutcome;
use slipway_policy::text::{printable, shortened};
use std::time::Duration;
use temporalio_workflow::common::SearchAttributeKey;
use temporalio_workflow::{
    LocalActivityOptions, MemoValue, RetryPolicy, WorkflowCancellationToken, WorkflowContext,
};

const OUTCOME: SearchAttributeKey<String> = SearchAttributeKey::keyword(search_attribute::OUTCOME);

/// Labels the workflow from its unchecked input, and returns the worker's description. Returns
/// `None` for a run that predates the `labels-and-queues` patch.
pub async fn label_workflow<W>(
    ctx: &WorkflowContext<W>,
    operation: &str,
    input: &Value,
) -> Option<WorkerDescription> {
    if !ctx.patched("labels-and-queues") {
        return None;
    }
    let options = LocalActivityOptions::builder()
        .start_to_close_timeout(Duration::from_secs(30))
        .retry_policy(RetryPolicy::builder().maximum_attempts(3).build())
        .cancellation_token(WorkflowCancellationToken::new())
        .summary("read the worker's settings".to_owned());
    let worker = ctx.execute_local_activity(DescribeWorker, (), options.build()).await;
    let worker = worker.unwrap_or_default();
    let field = |name: &str| input[name].as_str().map(|text| shortened(&printable(text), 200));
    let is_preview = input["preview"] == true || input["plan"] == true;
    // A search for teardowns that are stuck must not find their previews.
    let operation = if is_preview { format!("{operation}-preview") } else { operation.to_owned() };
    let stack = field("stack");
    let caller = field("by").or(Some(ANONYMOUS_CALLER.to_owned()));
    let context = field("context").or(worker.context.clone().filter(|_| input["stacks"].is_null()));
    let span = Context::current();
    let is_plan = is_preview || operation == "plan";
    span.span().set_attributes(is_plan.then(|| KeyValue::new(span_attribute::PREVIEW, true)));
    let mut memo = Vec::new();
    let mut attributes = vec![OUTCOME.value_set(OperationOutcome::Running.to_string())];
    for (name, searchable, traced, value) in [
        ("stack", search_attribute::STACK, Some(span_attribute::STACK), stack),
        ("context", search_attribute::CONTEXT, Some(span_attribute::CONTEXT), context),
        ("operation", search_attribute::OPERATION, None, Some(operation)),
        ("caller", search_attribute::CALLER, Some(span_attribute::CALLER), caller),
    ] {
        let Some(value) = value else { continue };
        span.span().set_attributes(traced.map(|key| KeyValue::new(key, value.clone())));
        attributes.push(SearchAttributeKey::keyword(searchable).value_set(value.clone()));
        memo.push((name, Some(MemoValue::new(value))));
    }
    // This cannot fail, since a string always converts.
    let _ = ctx.upsert_memo(memo);
    if worker.is_searchable {
        ctx.upsert_search_attributes(attributes);
    }
    Some(worker)
}

pub fn set_outcome<W>(ctx: &WorkflowContext<W>, outcome: OperationOutcome) {
    if ctx.search_attributes().contains_key(&OUTCOME) && ctx.patched("labels-and-queues") {
        ctx.upsert_search_attributes([OUTCOME.value_set(outcome.to_string())]);
    }
}

pub fn set_diagnosis(failure: &Failure) {
    if failure.code != Code::Cancelled {
        Context::current()
            .span()
            .set_attribute(KeyValue::new(span_attribute::DIAGNOSIS, failure.diagnosis()));
    }
}

/// Sets attributes on the workflow's span for what the operation deployed, and how it ended.
pub fn trace_end(report: &Report) {
    Context::current().span().set_attributes(span_attribute::result_attributes(report));
}

pub fn own_span() -> Option<SpanLink> {
    SpanLink::to(Context::current().span().span_context())
}

pub fn link_to(other: &SpanLink) {
    if let Some(span) = other.context() {
        Context::current().span().add_link(span, Vec::new());
    }
}

/// Runs `start` beneath no span, so that the run which it starts is the root of a new trace.
pub fn in_new_trace<T>(start: impl FnOnce() -> T) -> T {
    // Temporal's plugin falls back to the workflow's span if the context has none at all.
    let _guard = Context::new().with_remote_span_context(SpanContext::NONE).attach();
    start()
}
