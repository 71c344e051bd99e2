//! A stack's last operation, and its objects as they are now.

use super::Context;
use crate::inspect::{Search, tree};
use crate::session::no_such_stack;
use crate::task::Task;
use crate::temporal::client::{Activity, activity};
use slipway_contract::call::{self, Call, Reply, StatusInput};
use slipway_contract::failure::Failure;
use slipway_contract::progress::Progress;
use slipway_contract::record::Head;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::view::{Node, Row, Status, last_report};
use slipway_policy::record::Outcome;
use std::time::Duration;

pub async fn status(context: &Context, input: StatusInput) -> Result<Reply<Status>, Failure> {
    let task = context.task(&input.target).await?;
    let head = task.store().read().await?.map(|stored| stored.head);
    let search = if input.options.all_kinds { Search::AllKinds } else { Search::LikelyKinds };
    let objects = tree(&task, head.as_ref(), search).await?;
    let stack = task.stack.name.to_string();
    let (row, last) = match &head {
        Some(head) => (Row::new(stack, head, task.cluster.now()), last_in_full(&task, head).await),
        None if objects.is_empty() => return Err(no_such_stack(&task).await),
        None => {
            let reason = "its record is lost; these objects have its marks".to_owned();
            (Row::in_trouble(stack, Outcome::Interrupted, reason), None)
        }
    };
    let remedy = match row.outcome {
        Outcome::Running => Some(Remedy::FollowLogs),
        _ if row.held && !row.outcome.is_open() => Some(Remedy::Restore),
        outcome if !outcome.needs_a_person() || row.rolled_back_to.is_some() => None,
        _ if row.operation.is_some() => Some(Remedy::Retry),
        _ => Some(Remedy::Teardown),
    };
    let Report { mut next, mut remedies, .. } = last.clone().unwrap_or_default();
    // A record of release 0.1.0 has only the commands.
    next.retain(|command| !command.starts_with("slipway status"));
    remedies.retain(|it| it.workflow.as_deref() != Some(call::Status::NAME));
    let status = Status {
        progress: progress(context, &row).await,
        row: Row { context: Some(task.cluster.context().to_owned()), ..row },
        server: task.cluster.server(),
        last,
        ready: objects.iter().all(Node::is_done),
        live_revision: head.as_ref().and_then(|head| head.revisions().live()).map(|it| it.number),
        not_live: head
            .as_ref()
            .and_then(|head| head.live_as_asked().err())
            .map(|it| it.to_string()),
        objects,
        warnings: task.journal.conclude(Ok(())).warnings,
    };
    let mut reply = Reply { next, remedies, ..Reply::new(status) };
    if let Some(remedy) = remedy {
        reply.offer(&remedy, &task.target);
    }
    Ok(reply)
}

/// The record's report is cut short, but what a gate asks about must be shown whole.
async fn last_in_full(task: &Task, head: &Head) -> Option<Report> {
    let mut last = last_report(head, task.cluster.now())?;
    let Some(gate) = last.gate.clone() else { return Some(last) };
    last.fill_in(task.store().shown_at_gate(&gate).await.ok().flatten().unwrap_or_default());
    Some(last)
}

/// From the running activity's heartbeat, where Temporal is at hand.
async fn progress(context: &Context, row: &Row) -> Option<Progress> {
    let id = row.workflow_id.as_ref().filter(|_| row.outcome == Outcome::Running)?;
    let beat = async {
        match activity(&(context.temporal)().await?.get_workflow_handle(id)).await {
            Ok(Activity::Running { progress, .. }) if !progress.phase.is_empty() => {
                Some(Progress { events: Vec::new(), ..*progress })
            }
            _ => None,
        }
    };
    tokio::time::timeout(Duration::from_secs(2), beat).await.ok()?
}
