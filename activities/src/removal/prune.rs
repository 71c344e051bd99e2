//! Prunes the objects that a stack no longer declares.

use super::approval::{ApprovedScope, approval_list, ask_at_gate, preview};
use super::executor::{ClusterExecutor, SimulatedExecutor};
use super::run::RemovalRun;
use super::{recount_deletes, request};
use crate::hook_runs::spare_from_prune;
use crate::session::{self, LockClaim, Session};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, PruneInput};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::step::DeleteGate;
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::HookLog;
use slipway_policy::identity::{Digest, ObjectKey, ObjectName};
use slipway_policy::record::{MandateScope, MandateTerms};
use slipway_policy::removal::{Approved, RemovalPurpose, RemovalRequest};
use slipway_policy::stack::inventory::{EntryRole, Inventory};
use std::collections::BTreeSet;

/// The words that complete "it refuses …" for a protected stack.
const EMPTYING_PRUNE_PHRASE: &str = "a prune that would empty it";

fn escapes(let_kro_delete: &[ObjectName]) -> Escapes {
    Escapes { let_kro_delete: let_kro_delete.to_vec(), ..Escapes::default() }
}

pub struct PrunePreview<'a> {
    pub bundle: &'a Bundle,
    /// The workloads whose pods the deploy will have replaced by then.
    pub rolling: BTreeSet<ObjectKey>,
    pub let_kro_delete: &'a [ObjectName],
    /// Whether someone else will deploy the plan, so that the planner's own rights say nothing.
    pub is_read_only: bool,
    pub hooks: &'a HookLog,
}

pub async fn preview_prune(
    task: &StackTask,
    PrunePreview { bundle, rolling, let_kro_delete, is_read_only, hooks }: PrunePreview<'_>,
    mut inventory: Inventory,
) -> Result<(), Failure> {
    spare_from_prune(task, hooks, &mut inventory).await?;
    if inventory.values().all(|entry| entry.listing != EntryRole::Dropped) {
        return Ok(());
    }
    let escapes = escapes(let_kro_delete);
    let request = RemovalRequest {
        declared: &bundle.objects,
        rolling,
        ..request(task, RemovalPurpose::Prune, &escapes)
    };
    let mut simulated = SimulatedExecutor::new(task, &[]);
    simulated.has_dry_runs = !is_read_only;
    let result = RemovalRun::new(task, simulated, request, inventory).await?.all_phases().await;
    if is_read_only {
        task.journal.report(|report| {
            for item in &mut report.deleted {
                item.unverified = true;
            }
        });
    }
    result
}

/// The `slipway.Prune` activity.
pub async fn prune(task: &StackTask, claim: &LockClaim, input: &PruneInput) -> Result<(), Failure> {
    let stored = session::read_existing_record(task).await?;
    let digest = &input.options.bundle;
    check_latest(&stored.head, digest)?;
    // Refuse before taking the lock, so that the earlier failure stays the stack's last operation.
    if claim.is_standalone && !stored.head.is_locked(task.cluster.now()) {
        check_latest_is_good(&stored.head)?;
    }
    let session = Session::open(task, claim, stored).await?;
    check_latest(&session.head().await, digest)?;
    if claim.is_standalone {
        check_latest_is_good(&session.head().await)?;
    } else {
        // The revision is now a valid rollback target, however the prune and its gate end.
        session.apply([StackHeadEvent::RolledOut]).await?;
    }
    let store = task.store();
    let task = &session.task;
    let (inventory, bundle) = tokio::try_join!(session.inventory(), store.bundle(digest))?;
    let mut inventory = inventory.ok_or_else(|| {
        Code::StaleBundle
            .because("the record's inventory is lost, so nothing is pruned; deploy again")
    })?;
    // An object's needs are judged by its manifest, and one that could not go back differs from it.
    if let Some(stayed) = inventory.values().find(|entry| entry.has_stayed) {
        let key = &stayed.key;
        task.journal
            .warn(format!("nothing is pruned, since {key} could not go back, and may need it"));
        return Ok(());
    }
    bundle.relist(&mut inventory);
    let head = session.head().await;
    let log = spare_from_prune(task, head.hooks(), &mut inventory).await?;
    session.apply([StackHeadEvent::HooksAdvanced(log)]).await?;
    // A step of a deploy was checked before that deploy's first write.
    let allows_empty =
        !claim.is_standalone || head.revisions().last().is_some_and(|it| it.options.allow_empty);
    refuse_to_empty(task, Some(&head), &bundle, &inventory, allows_empty)?;
    task.journal.hide_secrets_of(digest, &bundle);
    let gate = input.within.details().gate;
    let escapes = escapes(&input.options.let_kro_delete);
    if bundle.would_empty(&inventory) {
        session.stop_when_protected(EMPTYING_PRUNE_PHRASE).await?;
    }
    if let Some(DeleteGate::Approved(list)) = &gate {
        let terms =
            MandateTerms { scope: MandateScope::Listed(list.clone()), ..MandateTerms::default() };
        session
            .apply([StackHeadEvent::Consented { by: claim.approver_or_caller(task), terms }])
            .await?;
    }
    let scope = session.head().await.mandate().map(|it| it.terms.scope.clone()).unwrap_or_default();
    let mut request = RemovalRequest {
        declared: &bundle.objects,
        approved: ApprovedScope::read(task, &scope).await?.approved(&escapes),
        ..request(task, RemovalPurpose::Prune, &escapes)
    };
    if matches!(gate, Some(DeleteGate::Ask)) {
        let apart = task.for_preview(task.journal.report(|report| report.clone()));
        preview(&apart, request.clone(), &escapes, inventory.clone()).await?;
        let preview = apart.journal.conclude(Ok(()));
        if !approval_list(&preview).is_empty() {
            return ask_at_gate(&session, preview).await;
        }
        request.approved = Approved::Only(BTreeSet::new());
    }
    let mut run =
        RemovalRun::new(task, ClusterExecutor::new(&session, &inventory, &[]), request, inventory)
            .await?;
    recount_deletes(&session, run.all_phases().await).await
}

/// Refuses to prune after a failed revision, since what it dropped may be all that still works.
fn check_latest_is_good(head: &StackHead) -> Result<(), Failure> {
    match head.revisions().last().filter(|latest| !latest.is_good()) {
        Some(failed) => Err(Code::NotReady.because(format!(
            "revision {} has not become ready, so nothing is pruned",
            failed.number
        ))),
        None => Ok(()),
    }
}

/// Refuses a prune that would empty a protected stack, or leave any stack with only its hooks.
pub fn refuse_to_empty(
    task: &StackTask,
    head: Option<&StackHead>,
    bundle: &Bundle,
    inventory: &Inventory,
    allows_empty: bool,
) -> Result<(), Failure> {
    if !allows_empty && bundle.would_leave_only_hooks(inventory) {
        return Err(Code::InvalidInput.because(
            "the manifests have only hooks, so a prune would delete all of the stack's objects; --allow-empty allows that",
        ));
    }
    let head = head.filter(|_| bundle.would_empty(inventory));
    let checked = head.map_or(Ok(()), |head| head.check_unprotected(EMPTYING_PRUNE_PHRASE));
    checked.inspect_err(|_| task.suggest(&slipway_contract::remedy::Remedy::Unprotect))
}

fn check_latest(head: &StackHead, bundle: &Digest) -> Result<(), Failure> {
    match head.revisions().last() {
        Some(latest) if latest.bundle == *bundle => Ok(()),
        _ => Err(Code::StaleBundle
            .because(format!("bundle {bundle} is not the stack's latest, so nothing is pruned"))),
    }
}
