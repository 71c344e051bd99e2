//! Deleting what a stack no longer declares.

use super::Removal;
use super::approval::approved;
use crate::session::{self, Claim, Session};
use crate::task::Task;
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, PruneInput};
use slipway_contract::step::Gating;
use slipway_policy::identity::{Digest, ObjectKey, ObjectName};
use slipway_policy::inventory::{Inventory, Listing};
use slipway_policy::record::{Head, Verb};
use std::collections::BTreeSet;

fn dropped(inventory: &Inventory) -> BTreeSet<ObjectKey> {
    inventory
        .values()
        .filter(|entry| entry.listing == Listing::Dropped)
        .map(|entry| entry.key.clone())
        .collect()
}

pub async fn preview_prune(
    task: &Task,
    inventory: Inventory,
    let_kro_delete: &[ObjectName],
) -> Result<(), Failure> {
    let (escapes, leaving) = (
        Escapes { let_kro_delete: let_kro_delete.to_vec(), ..Escapes::default() },
        dropped(&inventory),
    );
    Removal::new(task, None, Verb::Prune, &escapes, inventory).await?.run_all(&leaving).await
}

/// The `slipway.Prune` activity.
pub async fn prune(task: &Task, claim: &Claim, input: &PruneInput) -> Result<(), Failure> {
    let stored = session::existing(task).await?;
    check_latest(&stored.head, &input.options.bundle)?;
    let session = Session::open(task, claim, stored, Value::Null).await?;
    let head = session.head().await;
    check_latest(&head, &input.options.bundle)?;
    let lost = || {
        Code::StaleBundle
            .because("the record's inventory is lost, so nothing is pruned; deploy again")
    };
    let inventory = session.inventory().await?.ok_or_else(lost)?;
    let (escapes, leaving) = (
        Escapes { let_kro_delete: input.options.let_kro_delete.clone(), ..Escapes::default() },
        dropped(&inventory),
    );
    let mut removal = Removal::new(task, Some(&session), Verb::Prune, &escapes, inventory).await?;
    removal.approved = approved(task, claim).await?;
    if matches!(claim.step.gate, Some(Gating::Ask)) && removal.ask(&session, &leaving).await? {
        return Ok(());
    }
    removal.run_all(&leaving).await
}

fn check_latest(head: &Head, bundle: &Digest) -> Result<(), Failure> {
    match head.revisions.last() {
        Some(latest) if latest.bundle == *bundle => Ok(()),
        _ => Err(Code::StaleBundle
            .because(format!("bundle {bundle} is not the stack's latest, so nothing is pruned"))),
    }
}
