//! Deleting what a stack no longer declares.

use super::approval::{approved, ask_about_deletes, preview_apart};
use super::executor::{Real, Simulated};
use super::run::Run;
use super::{recount_deletes, request};
use crate::session::{self, Claim, Session};
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, PruneInput};
use slipway_contract::record::{self, Head};
use slipway_contract::step::Gating;
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::{Digest, ObjectKey, ObjectName};
use slipway_policy::inventory::{Inventory, Listing};
use slipway_policy::removal::{Approved, Purpose, Request};
use std::collections::BTreeSet;

fn escapes(let_kro_delete: &[ObjectName]) -> Escapes {
    Escapes { let_kro_delete: let_kro_delete.to_vec(), ..Escapes::default() }
}

pub struct PrunePreview<'a> {
    pub bundle: &'a Bundle,
    /// The workloads whose pods the deploy will have replaced by then.
    pub rolling: BTreeSet<ObjectKey>,
    pub let_kro_delete: &'a [ObjectName],
    /// The planner is not the one who deploys, so its own rights say nothing.
    pub is_read_only: bool,
}

pub async fn preview_prune(
    task: &Task,
    PrunePreview { bundle, rolling, let_kro_delete, is_read_only }: PrunePreview<'_>,
    inventory: Inventory,
) -> Result<(), Failure> {
    if inventory.values().all(|entry| entry.listing != Listing::Dropped) {
        return Ok(());
    }
    let escapes = escapes(let_kro_delete);
    let request =
        Request { declared: &bundle.objects, rolling, ..request(task, Purpose::Prune, &escapes) };
    let mut simulated = Simulated::new(task, &[]);
    simulated.has_dry_runs = !is_read_only;
    let result = Run::new(task, simulated, request, inventory).await?.all_phases().await;
    if is_read_only {
        task.journal.report(|it| it.deleted.iter_mut().for_each(|item| item.unverified = true));
    }
    result
}

/// The `slipway.Prune` activity.
pub async fn prune(task: &Task, claim: &Claim, input: &PruneInput) -> Result<(), Failure> {
    let (stored, digest) = (session::existing(task).await?, &input.options.bundle);
    check_latest(&stored.head, digest)?;
    let session = Session::open(task, claim, stored, None).await?;
    check_latest(&session.head().await, digest)?;
    // The revision is one to return to, however the prune and its gate end.
    if !claim.is_standalone && session.head().await.revisions.last().is_some_and(|it| !it.is_good())
    {
        session.update(|head| head.revisions.rolled_out()).await?;
    }
    let (task, store) = (&session.task, task.store());
    let (inventory, bundle) = tokio::try_join!(session.inventory(), store.bundle(digest))?;
    let mut inventory = inventory.ok_or_else(|| {
        Code::StaleBundle
            .because("the record's inventory is lost, so nothing is pruned; deploy again")
    })?;
    bundle.relist(&mut inventory);
    refuse_to_empty(task, Some(&session.head().await), &bundle, &inventory)?;
    task.journal.hide_secrets_of(digest, &bundle);
    let gate = input.within.details().gate;
    let escapes = escapes(&input.options.let_kro_delete);
    let planned = session.head().await.last.and_then(|last| last.approved);
    let mut request = Request {
        declared: &bundle.objects,
        approved: approved(task, gate.as_ref(), planned.as_ref(), &escapes).await?,
        ..request(task, Purpose::Prune, &escapes)
    };
    if matches!(gate, Some(Gating::Ask)) {
        let preview =
            preview_apart(task, None, request.clone(), &escapes, inventory.clone()).await?;
        if ask_about_deletes(&session, preview).await? {
            return Ok(());
        }
        request.approved = Approved::Only(BTreeSet::new());
    }
    let mut run = Run::new(task, Real::new(&session, &inventory, &[]), request, inventory).await?;
    let result = recount_deletes(&session, run.all_phases().await).await;
    // Unless it has a gate to ask at, a retry would take what the plan did not show.
    if task.journal.carry(|carry| carry.unapproved > 0) && !asks_again(&session.head().await) {
        session.update(Head::forbid_retry).await?;
    }
    result
}

fn asks_again(head: &Head) -> bool {
    let request = head.last.as_ref().and_then(|last| last.request.as_ref());
    matches!(request, Some(record::Request::Deploy(input)) if input.options.has_gate())
}

/// For a prune of a protected stack.
pub fn refuse_to_empty(
    task: &Task,
    head: Option<&Head>,
    bundle: &Bundle,
    inventory: &Inventory,
) -> Result<(), Failure> {
    let head = head.filter(|_| bundle.would_empty(inventory));
    let checked = head.map_or(Ok(()), |head| head.check_unprotected("a prune that would empty it"));
    checked.inspect_err(|_| task.suggest(&slipway_contract::remedy::Remedy::Unprotect))
}

fn check_latest(head: &Head, bundle: &Digest) -> Result<(), Failure> {
    match head.revisions.last() {
        Some(latest) if latest.bundle == *bundle => Ok(()),
        _ => Err(Code::StaleBundle
            .because(format!("bundle {bundle} is not the stack's latest, so nothing is pruned"))),
    }
}
