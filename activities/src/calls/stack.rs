//! The small calls on one stack: `history`, `logs`, `show`, `wait`, `protect` and `dismiss`.

use super::CallContext;
use crate::inspect;
use crate::session::{MAX_HEAD_READ_AGE, read_existing_record};
use crate::task::StackTask;
use slipway_contract::call::{CallReply, ProtectInput, ShowInput, StackInput};
use slipway_contract::failure::Failure;
use slipway_contract::record::StackHeadEvent;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::view::{Dismissal, Protection, Show, StackHistory, StackLogs, TeardownEntry};
use slipway_policy::record::{AttentionReason, LogEvent, Verb};

pub async fn history(
    context: &CallContext,
    input: StackInput,
) -> Result<CallReply<StackHistory>, Failure> {
    let task = context.task(&input.target).await?;
    let head = read_existing_record(&task).await?.head;
    let outcome = head.outcome(task.cluster.now());
    let teardown = head.last().filter(|last| last.verb == Verb::Teardown);
    Ok(CallReply::new(StackHistory {
        stack: input.target.stack,
        revisions: head.history(task.cluster.now()).to_vec(),
        teardown: teardown.map(|last| TeardownEntry {
            by: last.by.clone(),
            at: last.started,
            outcome,
        }),
    }))
}

pub async fn logs(
    context: &CallContext,
    input: StackInput,
) -> Result<CallReply<StackLogs>, Failure> {
    let task = context.task(&input.target).await?;
    let head = read_existing_record(&task).await?.head;
    let outcome = head.outcome(task.cluster.now());
    let mut reply = CallReply::new(StackLogs {
        stack: input.target.stack,
        outcome,
        events: head.events().to_vec(),
    });
    if outcome.needs_a_person() {
        reply.offer(&Remedy::Status, &task.target);
    }
    Ok(reply)
}

pub async fn show(context: &CallContext, input: ShowInput) -> Result<CallReply<Show>, Failure> {
    let task = context.task(&input.target).await?;
    Ok(CallReply::new(match input.options.against {
        Some(against) => inspect::compare(&task, input.options.revision, against).await?,
        None => inspect::manifests(&task, input.options.revision).await?,
    }))
}

pub async fn wait(context: &CallContext, input: StackInput) -> Result<Report, Failure> {
    let mut task = context.task(&input.target).await?;
    task.journal.report(|report| report.operation = Verb::Wait);
    let waited = super::batches::wait_for_batch_deploy(context, &task).await?;
    task.site.timeout.0 = task.timeout.0.saturating_sub(waited);
    inspect::wait_until_ready(&task).await?;
    let mut report = task.journal.conclude(Ok(()));
    report.cap();
    Ok(report)
}

/// Returns an event for the stack's log that names the caller.
fn log_event_by_caller(task: &StackTask, what: &str) -> StackHeadEvent {
    let news = format!("{what}, by {}", task.target.caller());
    StackHeadEvent::Logged(vec![LogEvent::new(task.cluster.now(), news)])
}

pub async fn protect(
    context: &CallContext,
    input: ProtectInput,
) -> Result<CallReply<Protection>, Failure> {
    let task = context.task(&input.target).await?;
    let protected = !input.options.off;
    if read_existing_record(&task).await?.head.protected_by().is_some() != protected {
        let events = if protected {
            let by = task.target.caller().to_owned();
            [StackHeadEvent::Protected { by }, log_event_by_caller(&task, "protected")]
        } else {
            [StackHeadEvent::Unprotected, log_event_by_caller(&task, "no longer protected")]
        };
        context
            .cancel_timers(&task, task.store().update_without_lock(events).await?.spent_timers)
            .await;
    }
    // A teardown may have ended in between.
    let head = read_existing_record(&task).await?.head;
    // The lock's holder may still start writes based on a read of the head from before the
    // protection. Wait until any such read has expired.
    if protected && head.is_locked(task.cluster.now()) {
        tokio::time::sleep(MAX_HEAD_READ_AGE).await;
        read_existing_record(&task).await?;
    }
    let mut reply = CallReply::new(Protection { stack: input.target.stack, protected });
    if head.trouble(task.cluster.now()) == Some(AttentionReason::LapsedHold) {
        reply.offer(&Remedy::Restore, &task.target);
    }
    Ok(reply)
}

pub async fn dismiss(
    context: &CallContext,
    input: StackInput,
) -> Result<CallReply<Dismissal>, Failure> {
    let task = context.task(&input.target).await?;
    let head = read_existing_record(&task).await?.head;
    if head.needs_a_person(task.cluster.now()) {
        let operation = head.last().map(|last| last.id.clone());
        let dismissal =
            StackHeadEvent::Dismissed { operation, by: task.target.caller().to_owned() };
        let effects = task
            .store()
            .update_without_lock([dismissal, log_event_by_caller(&task, "dismissed")])
            .await?;
        context.cancel_timers(&task, effects.spent_timers).await;
    }
    let dismissed = read_existing_record(&task).await?.head.is_dismissed();
    Ok(CallReply::new(Dismissal { stack: input.target.stack, dismissed }))
}
