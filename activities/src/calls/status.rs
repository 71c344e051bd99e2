//! The `status` call: a stack's last operation, and the current state of its objects.

use super::Context;
use super::batches::awaited_turn;
use crate::inspect::{Search, tree};
use crate::session::no_such_stack;
use crate::task::Task;
use crate::temporal::client::{Activity, Handle, activity, query, standing};
use crate::temporal::pending::may_touch;
use slipway_contract::call::{self, Call, Reply, StatusInput};
use slipway_contract::failure::Failure;
use slipway_contract::progress::Progress;
use slipway_contract::record::Head;
use slipway_contract::remedy::{Remedy, Suggestion};
use slipway_contract::report::Report;
use slipway_contract::view::{Node, Row, Status, last_report, ways_on};
use slipway_policy::record::Outcome;
use std::time::Duration;

pub async fn status(context: &Context, input: StatusInput) -> Result<Reply<Status>, Failure> {
    let task = context.task(&input.target).await?;
    let stored = task.store().read().await?;
    let (uid, head) = stored.map(|stored| (stored.uid().to_owned(), stored.head)).unzip();
    let search = if input.options.all_kinds { Search::AllKinds } else { Search::LikelyKinds };
    let (objects, turn) = tokio::join!(
        tree(&task, head.as_ref(), search),
        awaited_turn(context, &task, uid.as_deref())
    );
    let objects = objects?;
    let stack = task.stack.name.to_string();
    let (mut row, last) = match &head {
        Some(head) => (Row::new(stack, head, task.cluster.now()), last_in_full(&task, head).await),
        None if objects.is_empty() => return Err(no_such_stack(&task).await),
        None => {
            let reason = "its record is lost; these objects have its marks".to_owned();
            (Row::in_trouble(stack, Outcome::Interrupted, reason), None)
        }
    };
    let mut next_steps = ways_on(&row, head.as_ref());
    let not_live =
        head.as_ref().and_then(|head| head.live_as_asked().err()).map(|it| it.to_string());
    let not_live =
        not_live.or(turn.as_ref().map(|_| "a batch has a newer release to come".to_owned()));
    if let Some(turn) = turn {
        turn.add_to(&mut row, &mut next_steps);
    }
    // After a rollback, the last operation's suggestions may be out of date. Any suggestion to run
    // `status` is dropped too, since this is `status`.
    let mut offered = last.clone().filter(|_| row.rolled_back_to.is_none()).unwrap_or_default();
    let is_status = |it: &&Suggestion| it.workflow.as_deref() == Some(call::Status::NAME);
    let commands = offered.remedies.iter().filter(is_status).filter_map(|it| it.command.clone());
    let own: Vec<String> = commands.chain([Remedy::Status.command(&task.target)]).collect();
    offered.next.retain(|command| !own.contains(command));
    offered.align_remedies();
    let Report { next, remedies, .. } = offered;
    let status = Status {
        progress: progress(context, &task, uid.as_deref().unwrap_or_default(), &row).await,
        row: Row { context: Some(task.cluster.context().to_owned()), ..row },
        server: task.cluster.server(),
        last,
        cause: head.as_ref().and_then(Head::setback).map(|setback| setback.failure.clone()),
        ready: objects.iter().all(Node::is_done),
        live_revision: head.as_ref().and_then(|head| head.revisions().live()).map(|it| it.number),
        not_live,
        objects,
        warnings: task.journal.conclude(Ok(())).warnings,
    };
    let mut reply = Reply { next, remedies, ..Reply::new(status) };
    for remedy in &next_steps {
        reply.offer(remedy, &task.target);
    }
    Ok(reply)
}

/// Returns the last report, with all that a gate asks to approve. The record's own copy is
/// truncated.
pub(super) async fn last_in_full(task: &Task, head: &Head) -> Option<Report> {
    let mut last = last_report(head, task.cluster.now())?;
    let Some(gate) = last.gate.clone() else { return Some(last) };
    last.fill_in(task.store().shown_at_gate(&gate).await.ok().flatten().unwrap_or_default());
    Some(last)
}

/// Returns the progress from the running activity's heartbeat or, between activities, from the
/// workflow's query.
async fn progress(context: &Context, task: &Task, record_uid: &str, row: &Row) -> Option<Progress> {
    let id = row.workflow_id.as_ref().filter(|_| row.outcome == Outcome::Running)?;
    let read = async {
        let client = (context.temporal)().await?;
        may_touch(task, record_uid, &client, id).await.ok()?.then_some(())?;
        let handle = client.get_workflow_handle(id);
        match activity(&handle).await.ok()? {
            Activity::Running { progress, .. } if !progress.phase.is_empty() => Some(*progress),
            // Someone else's workflow may have a query of that name, with another meaning.
            _ if is_slipways(&handle).await => query(&handle).await,
            _ => None,
        }
    };
    let progress = tokio::time::timeout(Duration::from_secs(2), read).await.ok()??;
    // Omit the gate's plan, which the status already has as its last report.
    Some(Progress { events: Vec::new(), plan: None, ..progress }).filter(|it| !it.phase.is_empty())
}

async fn is_slipways(handle: &Handle) -> bool {
    standing(handle).await.is_some_and(|it| it.workflow_type.starts_with("slipway."))
}
