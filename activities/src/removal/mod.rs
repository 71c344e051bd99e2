//! Carries out the plans of `slipway_policy::removal`, or simulates them for a preview.

pub(crate) mod approval;
pub(crate) mod executor;
pub(crate) mod lockout;
mod prune;
mod replace;
mod reporter;
pub(crate) mod run;
mod waiting;

pub(crate) use approval::{ApprovedScope, hold_at_gate, store_list};
pub use approval::{approval_list, confirmed_list, store_approval};
pub(crate) use lockout::with_webhook_rescue_if;
pub(crate) use prune::{PrunePreview, preview_prune, prune, refuse_to_empty};
pub(crate) use replace::{Replacement, Replacements};
pub(crate) use reporter::report_waiver;
pub(crate) use waiting::until_gone;

use crate::session::Session;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::input::Escapes;
use slipway_policy::removal::{RemovalPurpose, RemovalRequest};

pub(crate) fn request<'a>(
    task: &'a StackTask,
    purpose: RemovalPurpose,
    escapes: &'a Escapes,
) -> RemovalRequest<'a> {
    RemovalRequest {
        injected: &task.settings.injected,
        forget: escapes.forget,
        delete_leftovers: escapes.delete_leftovers && purpose == RemovalPurpose::Teardown,
        delete_occupants: escapes.delete_occupants.iter().map(ToString::to_string).collect(),
        let_kro_delete: &escapes.let_kro_delete,
        release_finalizers: escapes.release_finalizer.iter().map(|it| it.object.clone()).collect(),
        ..RemovalRequest::new(task.stack.clone(), purpose)
    }
}

/// Corrects the report's count of deletes. An object can go before the step sees its delete
/// accepted, if the answer was lost or an earlier attempt sent it. Where every delete was reported,
/// this makes no request.
pub(crate) async fn recount_deletes(
    session: &Session,
    result: Result<(), Failure>,
) -> Result<(), Failure> {
    let has_record = session.task.journal.carry(|carry| !carry.record_is_gone);
    let is_final = result.as_ref().err().is_none_or(|failure| !failure.code.is_retryable());
    if has_record && is_final { result.and(session.recount().await) } else { result }
}
