//! One phase of a teardown, and what follows the last.

use super::hooks::{self, DeleteHooks};
use super::{TEARDOWN_PHRASE, dependants, record_unless_removed, teardown_request, terms_of};
use crate::removal::approval::ApprovedScope;
use crate::removal::executor::ClusterExecutor;
use crate::removal::recount_deletes;
use crate::removal::run::RemovalRun;
use crate::session::{LockClaim, LockRequest, Session};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::RemovalInput;
use slipway_contract::record::StackHeadEvent;
use slipway_contract::remedy::{Escape, Remedy};
use slipway_contract::step::{DeleteGate, TeardownOutput};
use slipway_policy::record::{MandateScope, MandateSource, MandateTerms, OperationOutcome};
use slipway_policy::removal::{Phase, Removal, RemovalPurpose};

/// Returns the consent that a later step brings. It counts only if the operation has no mandate
/// yet, as after a gate.
fn authority(task: &StackTask, claim: &LockClaim, input: &RemovalInput) -> MandateSource {
    let terms = terms_of(input);
    let scope = match input.within.details().gate {
        Some(DeleteGate::Approved(list)) => MandateScope::Listed(list),
        Some(DeleteGate::NothingToApprove | DeleteGate::Ask) => MandateScope::Nothing,
        None => terms.scope.clone(),
    };
    MandateSource::Person {
        by: claim.approver_or_caller(task),
        terms: MandateTerms { scope, ..terms },
    }
}

pub async fn delete_phase(
    task: &StackTask,
    claim: &LockClaim,
    input: &RemovalInput,
) -> Result<TeardownOutput, Failure> {
    let step = input.within.details();
    let phase = step.phase.ok_or_else(|| {
        Code::InvalidInput.because("this activity is only for Slipway's own teardown")
    })?;
    let Some(stored) = record_unless_removed(task, claim).await? else {
        return Ok(TeardownOutput::default());
    };
    let wanted =
        LockRequest { authority: Some(authority(task, claim, input)), ..Default::default() };
    let session = Session::open_for(task, claim, stored, wanted).await?;
    let task = &session.task;
    let escapes = &input.escapes;
    session.stop_when_protected(TEARDOWN_PHRASE).await?;
    let mut inventory = session.inventory().await?.ok_or_else(|| {
        Code::Blocked.because("the record's inventory was lost during the teardown; a retry finds the stack by its marks")
    })?;
    // Check for dependants again, since a gate may have waited for days.
    let is_whole = session.head().await.revisions().last().is_none_or(|it| it.torn_down.is_none());
    if step.gate.is_some() && is_whole {
        dependants::check(task, escapes, &[]).await?;
    }

    let head = session.apply([StackHeadEvent::TeardownBegun]).await?;
    let terms = head.mandate().map_or_else(|| terms_of(input), |mandate| mandate.terms.clone());
    let permit = ApprovedScope::read(task, &terms.scope).await?.for_last_operation(&head);
    if phase <= Phase::DeleteHooks
        && let Some(hooks) = DeleteHooks::of(task, &head, &terms).await?
    {
        hooks.run_ahead_of(phase, &session, &permit, &mut inventory).await?;
    }
    let request = teardown_request(task, &terms, escapes, permit.approved(escapes));
    let executor = ClusterExecutor::new(&session, &inventory, &escapes.release_finalizer)
        .limited_to(&request.approved);
    let mut run = RemovalRun::new(task, executor, request, inventory).await?;
    if step.gate.is_some() && is_whole {
        run.find_callers().await?;
    }
    let result = recount_deletes(&session, run.phase(phase).await).await;
    let has_deleted =
        task.journal.report(|report| !report.deleted.is_empty()) && phase < Phase::Access;
    if has_deleted && !run.removal.inventory.is_empty() {
        session.apply([StackHeadEvent::ObjectsDeleted]).await?;
    }
    result?;

    let record = (has_deleted && run.removal.inventory.is_empty()).then_some(Phase::Record);
    let next = run.removal.next_phase().or(record);
    let next_phase = hooks::next_phase(&head, &terms, Some(phase), next);
    if next_phase.is_none() {
        conclude(&session, &run.removal).await?;
    }
    Ok(TeardownOutput { next_phase, ..TeardownOutput::default() })
}

/// Ends a teardown by removing the record, unless that still tracks something or is to be kept.
pub async fn conclude(session: &Session, removal: &Removal<'_>) -> Result<(), Failure> {
    let task = &session.task;
    let head = session.head().await;
    let now = task.cluster.now();
    let is_whole = removal.request.purpose == RemovalPurpose::Teardown;
    let is_empty = removal.inventory.is_empty();
    let has_history =
        is_whole && head.life().kept_until().is_none() && !head.revisions().is_empty();
    let keeps_for = task.settings.keep_records.filter(|_| has_history && is_empty);
    let is_kept = keeps_for.is_some() || head.is_within_retention(now);
    let has_record = task.journal.carry(|carry| !carry.record_is_gone);
    if is_empty && !(is_kept && has_record) {
        return session.remove_record().await;
    }
    if is_whole {
        let kept_until = keeps_for.map(|period| period.after(now)).or(head.life().kept_until());
        session.apply([StackHeadEvent::TeardownEnded { kept_until }]).await?;
    }
    if is_empty {
        task.suggest(&Remedy::Restore);
    } else {
        task.journal.report(|report| report.outcome = OperationOutcome::Retained);
        if is_whole {
            task.suggest(&Remedy::TeardownWith(Escape::Forget));
        }
    }
    Ok(())
}
