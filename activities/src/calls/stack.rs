//! The small calls on one stack: `history`, `logs`, `show`, `wait`, `protect` and `dismiss`.

use super::Context;
use crate::inspect;
use crate::session::{OLDEST_LOOK, existing};
use crate::task::Task;
use slipway_contract::call::{ProtectInput, Reply, ShowInput, StackInput};
use slipway_contract::failure::Failure;
use slipway_contract::record::StackEvent;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::view::{Dismissal, History, Logs, Protection, Show, Teardown};
use slipway_policy::record::{Event, Trouble, Verb};

pub async fn history(context: &Context, input: StackInput) -> Result<Reply<History>, Failure> {
    let task = context.task(&input.target).await?;
    let head = existing(&task).await?.head;
    let outcome = head.outcome(task.cluster.now());
    let teardown = head.last().filter(|last| last.verb == Verb::Teardown);
    Ok(Reply::new(History {
        stack: input.target.stack,
        revisions: head.history(task.cluster.now()).to_vec(),
        teardown: teardown.map(|last| Teardown { by: last.by.clone(), at: last.started, outcome }),
    }))
}

pub async fn logs(context: &Context, input: StackInput) -> Result<Reply<Logs>, Failure> {
    let task = context.task(&input.target).await?;
    let head = existing(&task).await?.head;
    let outcome = head.outcome(task.cluster.now());
    let mut reply =
        Reply::new(Logs { stack: input.target.stack, outcome, events: head.events().to_vec() });
    if outcome.needs_a_person() {
        reply.offer(&Remedy::Status, &task.target);
    }
    Ok(reply)
}

pub async fn show(context: &Context, input: ShowInput) -> Result<Reply<Show>, Failure> {
    let task = context.task(&input.target).await?;
    Ok(Reply::new(match input.options.against {
        Some(against) => inspect::compare(&task, input.options.revision, against).await?,
        None => inspect::manifests(&task, input.options.revision).await?,
    }))
}

pub async fn wait(context: &Context, input: StackInput) -> Result<Report, Failure> {
    let mut task = context.task(&input.target).await?;
    task.journal.report(|report| report.operation = Verb::Wait);
    let waited = super::batches::await_turn(context, &task).await?;
    task.site.timeout.0 = task.timeout.0.saturating_sub(waited);
    inspect::wait_until_ready(&task).await?;
    let mut report = task.journal.conclude(Ok(()));
    report.cap();
    Ok(report)
}

/// Returns an event for the stack's log that names the caller.
fn signed(task: &Task, what: &str) -> StackEvent {
    let news = format!("{what}, by {}", task.target.caller());
    StackEvent::Logged(vec![Event::new(task.cluster.now(), news)])
}

pub async fn protect(context: &Context, input: ProtectInput) -> Result<Reply<Protection>, Failure> {
    let task = context.task(&input.target).await?;
    let protected = !input.options.off;
    if existing(&task).await?.head.protected_by().is_some() != protected {
        let events = if protected {
            let by = task.target.caller().to_owned();
            [StackEvent::Protected { by }, signed(&task, "protected")]
        } else {
            [StackEvent::Unprotected, signed(&task, "no longer protected")]
        };
        context.cancel_timers(&task, task.store().amend(events).await?.spent_timers).await;
    }
    // A teardown may have ended in between.
    let head = existing(&task).await?.head;
    // The lock's holder may still start writes based on a read of the head from before the
    // protection. Wait until any such read has expired.
    if protected && head.is_locked(task.cluster.now()) {
        tokio::time::sleep(OLDEST_LOOK).await;
        existing(&task).await?;
    }
    let mut reply = Reply::new(Protection { stack: input.target.stack, protected });
    if head.trouble(task.cluster.now()) == Some(Trouble::LapsedHold) {
        reply.offer(&Remedy::Restore, &task.target);
    }
    Ok(reply)
}

pub async fn dismiss(context: &Context, input: StackInput) -> Result<Reply<Dismissal>, Failure> {
    let task = context.task(&input.target).await?;
    let head = existing(&task).await?.head;
    if head.needs_a_person(task.cluster.now()) {
        let operation = head.last().map(|last| last.id.clone());
        let dismissal = StackEvent::Dismissed { operation, by: task.target.caller().to_owned() };
        let effects = task.store().amend([dismissal, signed(&task, "dismissed")]).await?;
        context.cancel_timers(&task, effects.spent_timers).await;
    }
    let dismissed = existing(&task).await?.head.is_dismissed();
    Ok(Reply::new(Dismissal { stack: input.target.stack, dismissed }))
}
