//! The `status` call: a stack's last operation, and the current state of its objects.

use super::CallContext;
use super::batches::pending_batch_deploy;
use crate::inspect::{ChildSearch, tree};
use crate::session::no_such_stack;
use crate::task::StackTask;
use crate::temporal::client::{
    NamedWorkflowHandle, WorkflowProgressState, activity, query, workflow_summary,
};
use crate::temporal::pending::may_touch;
use slipway_contract::call::{self, Call, CallReply, StatusInput};
use slipway_contract::failure::Failure;
use slipway_contract::progress::Progress;
use slipway_contract::record::StackHead;
use slipway_contract::remedy::{Remedy, Suggestion};
use slipway_contract::report::Report;
use slipway_contract::view::{ObjectStatusNode, StackRow, Status, last_report, next_remedies};
use slipway_policy::record::OperationOutcome;
use std::time::Duration;

pub async fn status(
    context: &CallContext,
    input: StatusInput,
) -> Result<CallReply<Status>, Failure> {
    let task = context.task(&input.target).await?;
    let stored = task.store().read().await?;
    let (uid, head) = stored.map(|stored| (stored.uid().to_owned(), stored.head)).unzip();
    let search =
        if input.options.all_kinds { ChildSearch::AllKinds } else { ChildSearch::LikelyKinds };
    let (objects, turn) = tokio::join!(
        tree(&task, head.as_ref(), search),
        pending_batch_deploy(context, &task, uid.as_deref())
    );
    let objects = objects?;
    let stack = task.stack.name.to_string();
    let (mut row, last) = match &head {
        Some(head) => {
            (StackRow::new(stack, head, task.cluster.now()), full_last_report(&task, head).await)
        }
        None if objects.is_empty() => return Err(no_such_stack(&task).await),
        None => {
            let reason = "its record is lost; these objects have its marks".to_owned();
            (StackRow::without_record(stack, OperationOutcome::Interrupted, reason), None)
        }
    };
    let mut next_steps = next_remedies(&row, head.as_ref());
    let not_live =
        head.as_ref().and_then(|head| head.live_if_as_requested().err()).map(|it| it.to_string());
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
        row: StackRow { context: Some(task.cluster.context().to_owned()), ..row },
        server: task.cluster.server(),
        last,
        cause: head.as_ref().and_then(StackHead::setback).map(|setback| setback.failure.clone()),
        ready: objects.iter().all(ObjectStatusNode::is_done),
        live_revision: head.as_ref().and_then(|head| head.revisions().live()).map(|it| it.number),
        not_live,
        objects,
        warnings: task.journal.conclude(Ok(())).warnings,
    };
    let mut reply = CallReply { next, remedies, ..CallReply::new(status) };
    for remedy in &next_steps {
        reply.offer(remedy, &task.target);
    }
    Ok(reply)
}

/// Returns the last report, with all that a gate asks to approve. The record's own copy is
/// truncated.
pub(super) async fn full_last_report(task: &StackTask, head: &StackHead) -> Option<Report> {
    let mut last = last_report(head, task.cluster.now())?;
    let Some(gate) = last.gate.clone() else { return Some(last) };
    last.restore_truncated(
        task.store().shown_at_gate(&gate).await.ok().flatten().unwrap_or_default(),
    );
    Some(last)
}

/// Returns the progress from the running activity's heartbeat or, between activities, from the
/// workflow's query.
async fn progress(
    context: &CallContext,
    task: &StackTask,
    record_uid: &str,
    row: &StackRow,
) -> Option<Progress> {
    let id = row.workflow_id.as_ref().filter(|_| row.outcome == OperationOutcome::Running)?;
    let read = async {
        let client = (context.temporal)().await?;
        may_touch(task, record_uid, &client, id).await.ok()?.then_some(())?;
        let handle = client.get_workflow_handle(id);
        match activity(&handle).await.ok()? {
            WorkflowProgressState::Running { progress, .. } if !progress.phase.is_empty() => {
                Some(*progress)
            }
            // Someone else's workflow may have a query of that name, with another meaning.
            _ if is_slipway_workflow(&handle).await => query(&handle).await,
            _ => None,
        }
    };
    let progress = tokio::time::timeout(Duration::from_secs(2), read).await.ok()??;
    // Omit the gate's plan, which the status already has as its last report.
    Some(Progress { events: Vec::new(), plan: None, ..progress }).filter(|it| !it.phase.is_empty())
}

async fn is_slipway_workflow(handle: &NamedWorkflowHandle) -> bool {
    workflow_summary(handle).await.is_some_and(|it| it.workflow_type.starts_with("slipway."))
}
