//! Takes a deploy's lock, and meanwhile makes the reads that need not wait for it.

use super::pinned::LoadedBundle;
use super::plan::DeployPlanOptions;
use super::turn;
use crate::recovery::has_marked_objects;
use crate::session::{LockClaim, Session};
use crate::store::StoredHead;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::input::ApplyInput;
use slipway_contract::step::DeployConsent;
use slipway_policy::record::{InventoryState, TraceSearch};
use slipway_policy::stack::inventory::Inventory;
use std::time::{Duration, Instant};

/// How long a search for the stack's objects stays valid while the deploy waits for the lock. After
/// a longer wait, other operations may have run in between.
const SEARCH_RESULT_TTL: Duration = Duration::from_secs(2);

/// The results of the reads that were made beside the lock.
#[derive(Default)]
pub struct ReadAhead {
    /// The record is new, and a search has just found no object with the stack's marks.
    pub is_traceless: bool,
    /// An inventory, with the state that named it. It counts only if the head still has that state.
    pub inventory: Option<(InventoryState, Inventory)>,
}

pub async fn lock_and_read_ahead(
    task: &StackTask,
    claim: &LockClaim,
    input: &ApplyInput,
    pinned: &LoadedBundle,
    stored: Option<StoredHead>,
) -> Result<(Session, ReadAhead), Failure> {
    let head = stored.as_ref().map(|stored| stored.head.clone());
    let turn = turn::stage_and_lock(task, claim, input, pinned, stored);
    let turn = async {
        match input.within.details().consent {
            Some(DeployConsent::Ask(_)) => turn.await,
            _ => pinned.bypassing_own_webhook(task, DeployPlanOptions::of_apply(input), turn).await,
        }
    };
    // Any objects that the search finds may belong to a deploy that went first, so it is then
    // repeated under the lock.
    let search = async {
        let is_new = head.as_ref().is_none_or(|it| *it.inventory() == InventoryState::Unwritten);
        let breadth = TraceSearch::for_deploy(&pinned.bundle, input.options.prune);
        is_new && has_marked_objects(task, pinned.bundle.objects.keys(), breadth).await == Ok(false)
    };
    // Another operation that holds the lock is likely to replace the inventory.
    let inventory = async {
        let head = head.as_ref().filter(|head| !head.is_locked(task.cluster.now()))?;
        Some((head.inventory().clone(), task.store().inventory(head).await.ok()??))
    };
    let began = Instant::now();
    let (session, is_traceless, inventory) =
        tokio::join!(Box::pin(turn), Box::pin(search), Box::pin(inventory));
    let is_traceless = is_traceless && began.elapsed() < SEARCH_RESULT_TTL;
    Ok((session?, ReadAhead { is_traceless, inventory }))
}
