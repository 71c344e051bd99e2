//! The small calls on one stack.

use super::Context;
use crate::inspect;
use crate::session::existing;
use crate::task::Task;
use slipway_contract::call::{DriftInput, ProtectInput, Reply, ShowInput, StackInput};
use slipway_contract::failure::Failure;
use slipway_contract::item::{Action, Item};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::view::{Dismissal, Drift, History, Logs, Protection, Show, Teardown};
use slipway_policy::record::{Event, Verb};

pub async fn history(context: &Context, input: StackInput) -> Result<Reply<History>, Failure> {
    let task = context.task(&input.target).await?;
    let mut head = existing(&task).await?.head;
    let outcome = head.outcome(task.cluster.now());
    head.revisions.settle(outcome);
    let teardown = head.last.filter(|last| last.verb == Verb::Teardown);
    Ok(Reply::new(History {
        stack: input.target.stack,
        revisions: head.revisions.to_vec(),
        teardown: teardown.map(|last| Teardown { by: last.by, at: last.started, outcome }),
    }))
}

pub async fn logs(context: &Context, input: StackInput) -> Result<Reply<Logs>, Failure> {
    let task = context.task(&input.target).await?;
    let head = existing(&task).await?.head;
    let outcome = head.outcome(task.cluster.now());
    let mut reply = Reply::new(Logs { stack: input.target.stack, outcome, events: head.events });
    if outcome.needs_a_person() {
        reply.offer(&Remedy::Status, &task.target);
    }
    Ok(reply)
}

pub async fn drift(context: &Context, input: DriftInput) -> Result<Reply<Drift>, Failure> {
    let task = context.task(&input.target).await?;
    let Report { error, objects, revision, bundle, .. } =
        task.journal.conclude(inspect::drift(&task).await);
    error.map_or(Ok(()), Err)?;
    let drifted = objects.into_iter().filter(|item| item.action != Action::Unchanged);
    let (objects, revision) = (drifted.map(as_drift).collect(), revision.unwrap_or_default());
    let mut reply = Reply::new(Drift { stack: input.target.stack, revision, bundle, objects });
    if !reply.body.objects.is_empty() {
        reply.offer(&Remedy::UndoDrift { revision }, &task.target);
    }
    Ok(reply)
}

/// Says what happened to the object, where a plan says what would mend it.
fn as_drift(item: Item) -> Item {
    let reason = match (item.action, item.managers.as_slice()) {
        (Action::Create, _) => "it is missing".to_owned(),
        (Action::Update, []) => "changed, by a writer that left no trace of its name".to_owned(),
        (Action::Update, managers) => format!("changed by {}", managers.join(", ")),
        (Action::Adopt, _) => "it is no longer this stack's".to_owned(),
        _ => item.reason,
    };
    Item { reason, ..item }
}

pub async fn show(context: &Context, input: ShowInput) -> Result<Reply<Show>, Failure> {
    let task = context.task(&input.target).await?;
    Ok(Reply::new(match input.options.against {
        Some(against) => inspect::compare(&task, input.options.revision, against).await?,
        None => inspect::manifests(&task, input.options.revision).await?,
    }))
}

pub async fn wait(context: &Context, input: StackInput) -> Result<Report, Failure> {
    let task = context.task(&input.target).await?;
    task.journal.report(|report| report.operation = Verb::Wait);
    inspect::wait_until_ready(&task).await?;
    let mut report = task.journal.conclude(Ok(()));
    report.cap();
    Ok(report)
}

fn signed<'a>(task: &'a Task, what: &str) -> (&'a str, Event) {
    let by = task.target.caller();
    (by, Event::new(task.cluster.now(), format!("{what}, by {by}")))
}

pub async fn protect(context: &Context, input: ProtectInput) -> Result<Reply<Protection>, Failure> {
    let (task, protected) = (context.task(&input.target).await?, !input.options.off);
    existing(&task).await?;
    let (by, news) = signed(&task, if protected { "protected" } else { "no longer protected" });
    task.store().protect(protected.then_some(by), news).await?;
    // A teardown may have ended in between.
    existing(&task).await?;
    Ok(Reply::new(Protection { stack: input.target.stack, protected }))
}

pub async fn dismiss(context: &Context, input: StackInput) -> Result<Reply<Dismissal>, Failure> {
    let task = context.task(&input.target).await?;
    let (by, news) = signed(&task, "dismissed");
    task.store().dismiss(&existing(&task).await?, by, news).await?;
    let dismissed = existing(&task).await?.head.is_dismissed();
    Ok(Reply::new(Dismissal { stack: input.target.stack, dismissed }))
}
