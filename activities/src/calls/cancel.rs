//! Cancels a stack's operation: through Temporal if that is reachable, or else through the record.

use super::CallContext;
use crate::session::finish::{finish, recount};
use crate::session::read_existing_record;
use crate::store::StoredHead;
use crate::task::{Engine, StackTask};
use crate::temporal::client::{
    NamedWorkflowHandle, final_report, id_prefix, remote_id_prefix, running,
};
use crate::temporal::pending::may_touch;
use slipway_contract::call::{CallReply, StackInput};
use slipway_contract::failure::Failure;
use slipway_contract::input::Target;
use slipway_contract::record::StackHeadEvent;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::view::{Cancellation, last_report};
use slipway_contract::workflow::{ADOPT, DEPLOY, RESTORE, RETRY, ROLLBACK, TEARDOWN, TEST};
use slipway_policy::record::{OperationOutcome, TimerKind, Verb};
use std::time::Duration;
use temporalio_client::Client;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn cancel(
    context: &CallContext,
    input: StackInput,
) -> Result<CallReply<Cancellation>, Failure> {
    let task = context.task(&input.target).await?;
    let stored = read_existing_record(&task).await?;
    let temporal = (context.temporal)().await;
    let holder = stored.head.last().filter(|last| last.outcome.is_open());
    let id = match (holder, &temporal) {
        (Some(holder), _) => Some(holder.workflow_id.clone()),
        (None, Some(temporal)) => {
            find_queued_workflow(temporal, &context.engine, &input.target, &stored).await
        }
        (None, None) => None,
    };
    let Some(id) = id else { return cancel_scheduled_retry(context, &task, &stored).await };
    // The operation may be one activity of someone else's workflow, which we must not cancel.
    let is_ours = holder.is_none_or(|holder| holder.activity.is_none());
    let handle: Option<NamedWorkflowHandle> = match temporal {
        Some(temporal) if is_ours && may_touch(&task, stored.uid(), &temporal, &id).await? => {
            Some(temporal.get_workflow_handle(&id))
        }
        _ => None,
    };
    if handle.is_none() && holder.is_none() {
        return cancel_scheduled_retry(context, &task, &stored).await;
    }
    let cancelling = async {
        let told = match handle {
            Some(handle) if handle.cancel(Default::default()).await.is_ok() => {
                Some(final_report(&handle).await)
            }
            _ => None,
        };
        // A workflow that was terminated has left its operation open.
        let is_unsettled = |report: &Report| {
            report.error.as_ref().is_some_and(|failure| failure.code.is_retryable())
        };
        match holder.filter(|_| told.as_ref().is_none_or(is_unsettled)) {
            Some(holder) => cancel_through_record(&task, &holder.id).await,
            None => Ok(told),
        }
    };
    let ended = tokio::time::timeout(CANCEL_TIMEOUT, cancelling).await.unwrap_or(Ok(None))?;
    let state = match &ended {
        Some(report) if report.outcome == OperationOutcome::Cancelled => Failure::cancelled().message,
        Some(report) => format!("it had already ended: {}", report.outcome),
        None => "it has been asked to stop, and no worker has answered yet; the lock frees itself after 30s of silence".to_owned(),
    };
    let mut reply = CallReply::new(Cancellation {
        stack: input.target.stack,
        cancelled: ended
            .as_ref()
            .is_none_or(|report| report.outcome == OperationOutcome::Cancelled),
        workflow_id: Some(id),
        state,
        last: ended,
    });
    reply.offer(&Remedy::Status, &task.target);
    reply.offer(&Remedy::Retry, &task.target);
    Ok(reply)
}

/// Handles a cancel when no operation is running: it only cancels a teardown's scheduled retry.
async fn cancel_scheduled_retry(
    context: &CallContext,
    task: &StackTask,
    stored: &StoredHead,
) -> Result<CallReply<Cancellation>, Failure> {
    let stack = task.stack.name.clone();
    let cancelled = stored.head.timer_at(TimerKind::NextTry).is_some();
    if cancelled {
        let effects = task.store().update_without_lock([StackHeadEvent::NextTryCancelled]).await?;
        context.cancel_timers(task, effects.spent_timers).await;
    }
    let held_until = stored.head.timer_at(TimerKind::Hold);
    let state = match held_until {
        Some(at) => format!(
            "no operation is running on stack {stack}, but it is held, and goes at {at:.0} unless it is restored"
        ),
        None if cancelled => format!("the teardown of stack {stack} will not try again"),
        None => format!("no operation is running on stack {stack}"),
    };
    let mut reply =
        CallReply::new(Cancellation { stack, cancelled, workflow_id: None, state, last: None });
    if held_until.is_some() {
        reply.offer(&Remedy::Restore, &task.target);
    }
    Ok(reply)
}

/// Finds the workflow of an operation that has not taken the lock yet. Only Temporal knows of it.
async fn find_queued_workflow(
    temporal: &Client,
    engine: &Engine,
    target: &Target,
    stored: &StoredHead,
) -> Option<String> {
    let is_over = |id: &String| stored.head.last().is_some_and(|last| last.workflow_id == *id);
    let any_of = |prefixes: &[String]| {
        Vec::from_iter(prefixes.iter().map(|it| format!("WorkflowId STARTS_WITH '{it}'")))
            .join(" OR ")
    };
    let mut query = any_of(
        &[Verb::Deploy, Verb::Teardown, Verb::Test, Verb::Adopt]
            .map(|verb| id_prefix(target.stack.as_str(), verb, stored.uid())),
    );
    // A remote caller's workflow id has only the names that the caller gave. Those mean this
    // cluster only on this cluster's task queue.
    if target.context.is_some() || engine.is_worker() {
        let queue = engine.settings.task_queue_of(target.context.as_deref());
        let queue = serde_json::json!(queue.unwrap_or(&engine.settings.task_queue));
        let remote = [DEPLOY, TEARDOWN, RETRY, ROLLBACK, RESTORE, TEST, ADOPT]
            .map(|name| remote_id_prefix(name, target));
        query += &format!(" OR (({}) AND TaskQueue = {queue})", any_of(&remote));
    }
    running(temporal, &format!("({query})")).await.into_iter().find(|id| !is_over(id))
}

/// Requests the cancellation in the record, and waits for the operation to end. This is for a
/// Temporal server that we cannot reach, such as an embedded one.
async fn cancel_through_record(
    task: &StackTask,
    operation: &str,
) -> Result<Option<Report>, Failure> {
    task.store()
        .update_without_lock([StackHeadEvent::CancelRequested { operation: operation.to_owned() }])
        .await?;
    while let Some(stored) = task.store().read().await? {
        if !stored.head.is_open_for(operation) {
            return Ok(last_report(&stored.head, task.cluster.now())
                .filter(|report| !report.outcome.is_open()));
        }
        // Finish the operation here if it is at a gate or its worker has died, since nothing else
        // would.
        if let Some(last) =
            stored.head.last().filter(|_| !stored.head.is_locked(task.cluster.now()))
        {
            let mut begun = Report::new(last.verb, Some(&task.stack.name));
            if let Some(changes) = recount(task, operation, last.ledger.step).await {
                begun.merge_step(changes);
                begun
                    .warnings
                    .push("only the last step that changed anything is counted".to_owned());
            }
            let report = Report::failed(Some(begun), Failure::cancelled());
            finish(task, operation, &report, &Default::default()).await?;
            continue;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(None)
}
