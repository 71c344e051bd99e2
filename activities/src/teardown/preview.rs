//! Previews what a teardown would delete, retain and be blocked by. Nothing here writes.

use super::hooks::DeleteHooks;
use super::{check_unprotected, dependants, report_absent, report_if_torn_down, teardown_request};
use crate::recovery::inventory_of;
use crate::removal::approval::{listed_occupants, preview};
use crate::session::read_pinned;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::input::Escapes;
use slipway_contract::record::StackHead;
use slipway_contract::report::Report;
use slipway_policy::identity::StackId;
use slipway_policy::record::MandateTerms;
use slipway_policy::removal::RemovalRequest;
use slipway_policy::stack::inventory::Inventory;

pub async fn preview_teardown(
    task: &StackTask,
    keep_crds: bool,
    escapes: &Escapes,
) -> Result<(), Failure> {
    preview_teardown_ignoring(task, keep_crds, escapes, &[]).await
}

/// Like [`preview_teardown`], but as if the stacks in `going_first` no longer depended on this one.
pub async fn preview_teardown_ignoring(
    task: &StackTask,
    keep_crds: bool,
    escapes: &Escapes,
    going_first: &[StackId],
) -> Result<(), Failure> {
    task.journal.report(|report| report.preview = true);
    let stored = read_pinned(task).await?;
    let head = stored.as_ref().map(|stored| &stored.head);
    head.map_or(Ok(()), |head| check_unprotected(task, head))?;
    if head.is_some_and(|head| report_if_torn_down(task, head)) {
        return Ok(());
    }
    let inventory = inventory_of(task, head).await?;
    let is_absent = stored.is_none() && inventory.is_empty();
    let terms = MandateTerms { keep_crds, no_hooks: escapes.no_hooks, ..MandateTerms::default() };
    let request = teardown_request(task, &terms, escapes, listed_occupants(escapes));
    preview_with_hooks(task, head, &terms, request, escapes, inventory).await?;
    if is_absent {
        report_absent(task).await;
        return Ok(());
    }
    let checked = dependants::check(task, escapes, going_first).await;
    let used = task.journal.carry(|carry| carry.used_escapes.clone());
    task.journal.report(|report| report.warn_of_unused(escapes, &used));
    checked
}

/// Previews the teardown with its delete hooks, for a mandate that is still to be given.
async fn preview_with_hooks(
    task: &StackTask,
    head: Option<&StackHead>,
    terms: &MandateTerms,
    mut request: RemovalRequest<'_>,
    escapes: &Escapes,
    inventory: Inventory,
) -> Result<(), Failure> {
    if let Some(head) = head
        && let Some(hooks) = DeleteHooks::of(task, head, terms).await?
    {
        request.hook_needs = hooks.needs(&inventory);
        let due = hooks.due(task, head, None).await?;
        task.journal.report(|report| {
            report.bundle = Some(hooks.digest().clone()).filter(|_| !due.is_empty());
            report.hooks = due;
        });
    }
    preview(task, request, escapes, inventory).await
}

/// Previews the teardown from within an operation, into a separate report.
pub(super) async fn preview_separately(
    task: &StackTask,
    head: &StackHead,
    terms: &MandateTerms,
    request: RemovalRequest<'_>,
    escapes: &Escapes,
    inventory: Inventory,
) -> Result<Report, Failure> {
    let apart = task.for_preview(task.journal.report(|report| report.clone()));
    preview_with_hooks(&apart, Some(head), terms, request, escapes, inventory).await?;
    Ok(apart.journal.conclude(Ok(())))
}
