//! Previews what a teardown would delete, retain and be blocked by. Nothing here writes.

use super::hooks::DeleteHooks;
use super::{check_unprotected, dependants, note_absence, note_if_kept, teardown_request};
use crate::recovery::inventory_of;
use crate::removal::approval::{listed_occupants, preview};
use crate::session::read_pinned;
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_contract::input::Escapes;
use slipway_contract::record::Head;
use slipway_contract::report::Report;
use slipway_policy::identity::StackId;
use slipway_policy::inventory::Inventory;
use slipway_policy::record::Terms;
use slipway_policy::removal::Request;

pub async fn preview_teardown(
    task: &Task,
    keep_crds: bool,
    escapes: &Escapes,
) -> Result<(), Failure> {
    preview_teardown_before(task, keep_crds, escapes, &[]).await
}

/// Like [`preview_teardown`], but as if the stacks in `going_first` no longer depended on this one.
pub async fn preview_teardown_before(
    task: &Task,
    keep_crds: bool,
    escapes: &Escapes,
    going_first: &[StackId],
) -> Result<(), Failure> {
    task.journal.report(|report| report.preview = true);
    let stored = read_pinned(task).await?;
    let head = stored.as_ref().map(|stored| &stored.head);
    head.map_or(Ok(()), |head| check_unprotected(task, head))?;
    if head.is_some_and(|head| note_if_kept(task, head)) {
        return Ok(());
    }
    let inventory = inventory_of(task, head).await?;
    let is_absent = stored.is_none() && inventory.is_empty();
    let terms = Terms { keep_crds, no_hooks: escapes.no_hooks, ..Terms::default() };
    let request = teardown_request(task, &terms, escapes, listed_occupants(escapes));
    with_hooks(task, head, &terms, request, escapes, inventory).await?;
    if is_absent {
        note_absence(task).await;
        return Ok(());
    }
    let checked = dependants::check(task, escapes, going_first).await;
    let used = task.journal.carry(|carry| carry.used_escapes.clone());
    task.journal.report(|report| report.warn_of_unused(escapes, &used));
    checked
}

/// Previews the teardown with its delete hooks, for a mandate that is still to be given.
async fn with_hooks(
    task: &Task,
    head: Option<&Head>,
    terms: &Terms,
    mut request: Request<'_>,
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
pub(super) async fn preview_apart(
    task: &Task,
    head: &Head,
    terms: &Terms,
    request: Request<'_>,
    escapes: &Escapes,
    inventory: Inventory,
) -> Result<Report, Failure> {
    let apart = task.apart(task.journal.report(|report| report.clone()));
    with_hooks(&apart, Some(head), terms, request, escapes, inventory).await?;
    Ok(apart.journal.conclude(Ok(())))
}
