//! Tears down a single namespace, for other teams' workflows.

use super::{conclude, delete_phase};
use crate::cluster::Api;
use crate::recovery::inventory_of;
use crate::removal::approval::listed_occupants;
use crate::removal::executor::ClusterExecutor;
use crate::removal::run::RemovalRun;
use crate::removal::{recount_deletes, request};
use crate::session::{LockClaim, Session, read_pinned};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::RemovalInput;
use slipway_contract::item::Action;
use slipway_contract::step::TeardownOutput;
use slipway_policy::identity::{NAMESPACE, ObjectKey};
use slipway_policy::record::InventoryState;
use slipway_policy::removal::{KeepReason, Phase, RemovalPurpose, RemovalRequest};
use slipway_policy::stack::inventory::Entry;

/// The `slipway.TeardownNamespace` activity.
pub async fn teardown_namespace(
    task: &StackTask,
    claim: &LockClaim,
    input: &RemovalInput,
) -> Result<TeardownOutput, Failure> {
    if claim.is_standalone {
        teardown_standalone(task, claim, input).await.map(|()| TeardownOutput::default())
    } else {
        delete_phase(task, claim, input).await
    }
}

async fn teardown_standalone(
    task: &StackTask,
    claim: &LockClaim,
    input: &RemovalInput,
) -> Result<(), Failure> {
    let options = &input.options;
    if options.preview
        || options.expect.is_some()
        || options.approved.is_some()
        || options.mandate.is_some()
    {
        return Err(Code::InvalidInput
            .because("preview, expect, approved and mandate are for slipway.Teardown"));
    }
    let name = input
        .options
        .namespace
        .as_ref()
        .ok_or_else(|| Code::InvalidInput.because("missing field `namespace`"))?;
    let key = ObjectKey::of(NAMESPACE, None, name.as_str());
    let live = task
        .cluster
        .get_live(&Api::known(NAMESPACE), &key)
        .await
        .map_err(|error| error.into_failure(format!("read {key}")))?;
    let marked = live.as_ref().and_then(|live| Entry::recovered(live, &task.stack));
    let stored = match read_pinned(task).await? {
        None if marked.is_some() => Some(task.store().create(InventoryState::Lost).await?),
        stored => stored,
    };
    let report_as_adopted = || {
        if let Some(live) = &live {
            task.journal.add(Action::Retained.on_live(live).because(KeepReason::Adopted));
        }
    };
    let Some(stored) = stored else {
        report_as_adopted();
        return Ok(());
    };
    super::check_unprotected(task, &stored.head)?;
    let session = Session::open(task, claim, stored).await?;
    let task = &session.task;
    let escapes = &input.escapes;
    let head = session.head().await;
    session.stop_when_protected(super::TEARDOWN_PHRASE).await?;
    let inventory = inventory_of(task, Some(&head)).await?;
    let request = RemovalRequest {
        approved: listed_occupants(escapes),
        ..request(task, RemovalPurpose::OneNamespace, escapes)
    };
    let executor = ClusterExecutor::new(&session, &inventory, &escapes.release_finalizer);
    let mut run = RemovalRun::new(task, executor, request, inventory).await?;
    let removal = &mut run.removal;
    // The marks know best whether the namespace has been left to this stack.
    let origin = marked.as_ref().map(|marked| marked.origin.clone());
    match removal.inventory.get(&key).cloned().or(marked) {
        None => report_as_adopted(),
        Some(entry) => {
            for entry in removal.inventory.values_mut() {
                entry.phase = None;
            }
            let origin = origin.unwrap_or(entry.origin);
            let entry = Entry { phase: Some(Phase::Namespaces), origin, ..entry };
            removal.inventory.insert(key.clone(), entry);
            recount_deletes(&session, run.phase(Phase::Namespaces).await).await?;
        }
    }
    if run.removal.inventory.is_empty() || run.removal.inventory.contains_key(&key) {
        conclude(&session, &run.removal).await?;
    }
    Ok(())
}
