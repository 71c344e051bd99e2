//! The steps of a teardown, and its preview.

mod dependants;
mod disown;
mod hooks;
mod one_namespace;
mod phase;
mod prepare;
mod preview;
mod timer;

pub(crate) use one_namespace::teardown_namespace;
use phase::conclude;
pub(crate) use phase::delete_phase;
pub(crate) use prepare::prepare_teardown;
pub use preview::preview_teardown;
pub(crate) use preview::preview_teardown_ignoring;

use crate::adopt::helm_releases_with_stack_name;
use crate::recovery::inventory_of;
use crate::removal::request;
use crate::session::{self, LockClaim, read_pinned};
use crate::store::StoredHead;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, RemovalInput};
use slipway_contract::record::StackHead;
use slipway_contract::remedy::Remedy;
use slipway_policy::adoption::AdoptionSource;
use slipway_policy::record::{InventoryState, MandateScope, MandateTerms, OperationOutcome};
use slipway_policy::removal::{Approved, RemovalPurpose, RemovalRequest};
use slipway_policy::text::short_list;

/// The words that complete "it refuses …" for a protected stack.
const TEARDOWN_PHRASE: &str = "a teardown";

fn teardown_request<'a>(
    task: &'a StackTask,
    terms: &MandateTerms,
    escapes: &'a Escapes,
    approved: Approved,
) -> RemovalRequest<'a> {
    RemovalRequest {
        keep_crds: terms.keep_crds,
        approved,
        ..request(task, RemovalPurpose::Teardown, escapes)
    }
}

/// Returns the terms that the input asks for. Once the record has a mandate, that overrides them.
fn terms_of(input: &RemovalInput) -> MandateTerms {
    MandateTerms {
        scope: MandateScope::of(input.options.approved.clone()),
        keep_crds: input.options.keep_crds,
        no_hooks: input.escapes.no_hooks,
        keep_trying: None,
    }
}

fn check_unprotected(task: &StackTask, head: &StackHead) -> Result<(), Failure> {
    head.check_unprotected(TEARDOWN_PHRASE).inspect_err(|_| task.suggest(&Remedy::Unprotect))
}

/// Reports the stack as absent if only its history is left, and returns whether that is so. A
/// second teardown must not overwrite who did the first.
fn report_if_torn_down(task: &StackTask, head: &StackHead) -> bool {
    let Some(until) =
        head.life().kept_until().filter(|_| head.is_within_retention(task.cluster.now()))
    else {
        return false;
    };
    task.journal.warn(format!(
        "stack {} has been torn down, and its record is kept until {until:.0}",
        task.stack.name
    ));
    task.journal.report(|report| report.outcome = OperationOutcome::Absent);
    task.journal.carry(|carry| carry.record_is_gone = true);
    true
}

async fn report_absent(task: &StackTask) {
    let store = task.store();
    let (mut hint, releases) =
        tokio::join!(store.similar_name(), helm_releases_with_stack_name(task));
    if !releases.is_empty() {
        hint += &format!("; there is {}, which must be adopted first", short_list(&releases));
    }
    for release in releases {
        task.suggest(&Remedy::PreviewAdoption(AdoptionSource::Helm(release)));
    }
    task.journal
        .warn(format!("{}, and no object there has its marks{hint}", task.not_found_message()));
    task.journal.report(|report| report.outcome = OperationOutcome::Absent);
    task.journal.carry(|carry| carry.record_is_gone = true);
}

/// Reads the stack's record, or recreates it if only the marks are left. Returns `None` if there is
/// no such stack.
pub async fn record_for_teardown(task: &StackTask) -> Result<Option<StoredHead>, Failure> {
    match read_pinned(task).await? {
        None if inventory_of(task, None).await?.is_empty() => {
            report_absent(task).await;
            Ok(None)
        }
        None => task.store().create(InventoryState::Lost).await.map(Some),
        stored => Ok(stored),
    }
}

/// Reads the record for a later step of a teardown. Returns `None` if an earlier attempt has
/// finished the teardown.
async fn record_unless_removed(
    task: &StackTask,
    claim: &LockClaim,
) -> Result<Option<StoredHead>, Failure> {
    match session::read_existing_record(task).await {
        // The record goes last, so its absence may mean success. If so, no marks are left either.
        Err(failure)
            if failure.code == Code::WrongCluster
                && claim.is_repeat()
                && task.store().read().await?.is_none() =>
        {
            if !inventory_of(task, None).await?.is_empty()
                || claim.step.server != Some(task.cluster.server())
            {
                return Err(failure);
            }
            task.journal.carry(|carry| carry.record_is_gone = true);
            Ok(None)
        }
        other => other.map(Some),
    }
}
