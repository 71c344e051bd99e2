//! A teardown's first step: it takes the lock under a mandate, and does what its mode says.

use super::dependants;
use super::disown::disown;
use super::hooks::{self, DeleteHooks};
use super::preview::{preview_separately, preview_teardown};
use super::timer::{TimerWakeup, wake};
use super::{
    TEARDOWN_PHRASE, check_unprotected, conclude, record_for_teardown, record_unless_removed,
    report_if_torn_down, teardown_request, terms_of,
};
use crate::hold::stop_workloads;
use crate::hook_runs::wait_for_running_hooks;
use crate::recovery::inventory_of;
use crate::removal::approval::{ApprovedScope, approval_list, ask_at_gate, store_approval};
use crate::removal::executor::ClusterExecutor;
use crate::removal::lockout::with_webhook_rescue;
use crate::removal::run::RemovalRun;
use crate::session::{LockClaim, LockRequest, Session};
use crate::store::StoredHead;
use crate::task::StackTask;
use crate::wait::recorded_wait_options;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, RemovalInput, TeardownInput, TeardownMode};
use slipway_contract::record::{self, StackHeadEvent};
use slipway_contract::remedy::{Escape, Remedy};
use slipway_contract::step::TeardownOutput;
use slipway_policy::apply::admission::WebhookLockout;
use slipway_policy::identity::Digest;
use slipway_policy::record::{MandateScope, MandateSource, MandateTerms, Timer};
use slipway_policy::removal::Phase;
use slipway_policy::stack::inventory::Inventory;
use temporalio_client::Client;

pub async fn prepare_teardown(
    task: &StackTask,
    temporal: &Client,
    claim: &LockClaim,
    input: &RemovalInput,
) -> Result<TeardownOutput, Failure> {
    let mode = input.mode();
    if mode == TeardownMode::Preview {
        preview_teardown(task, input.options.keep_crds, &input.escapes).await?;
        return Ok(TeardownOutput::default());
    }
    let stored = match input.within.details().timer {
        Some(timer) => match wake(task, temporal, &claim.step.operation, &timer.id).await? {
            TimerWakeup::Due(stored) => Some(*stored),
            TimerWakeup::PutOff(pause) => {
                return Ok(TeardownOutput { put_off: Some(pause), ..TeardownOutput::default() });
            }
        },
        None if task.target.record_uid.is_some() => record_unless_removed(task, claim).await?,
        None => record_for_teardown(task).await?,
    };
    let Some(stored) = stored else { return Ok(TeardownOutput::default()) };
    check_unprotected(task, &stored.head)?;
    let is_new = !stored.head.is_open_for(&claim.step.operation);
    if mode != TeardownMode::Disown && is_new && report_if_torn_down(task, &stored.head) {
        return Ok(TeardownOutput::default());
    }

    let session = take_lock(task, claim, input, stored).await?;
    session.stop_when_protected(TEARDOWN_PHRASE).await?;
    let inventory = inventory_of(&session.task, Some(&session.head().await)).await?;
    let next_phase = match mode {
        TeardownMode::Disown => disown(&session, inventory).await.map(|()| None)?,
        _ => plan_phases(&session, input, mode, inventory).await?,
    };
    Ok(TeardownOutput { next_phase, ..TeardownOutput::default() })
}

/// Takes the stack's lock. The mandate is recorded in the same write, so no retry can lack it.
async fn take_lock(
    task: &StackTask,
    claim: &LockClaim,
    input: &RemovalInput,
    stored: StoredHead,
) -> Result<Session, Failure> {
    let step = input.within.details();
    let request = record::parse_stored_input::<TeardownInput>(step.input).ok();
    let keep_trying = request.as_ref().and_then(|request| request.options.keep_trying);
    let mut terms = MandateTerms { keep_trying, ..terms_of(input) };
    // Check the plan before taking the lock, so that a stale one leaves the record as it was.
    if let Some(plan) = &input.options.expect {
        terms.scope =
            MandateScope::Listed(check_plan(task, &stored, plan, &terms, &input.escapes).await?);
    }
    let listed = terms.scope.list().cloned();
    let authority = match (input.mode(), step.timer, input.options.mandate.clone()) {
        (TeardownMode::Gated | TeardownMode::Disown, ..) => None,
        (_, Some(timer), _) => Some(MandateSource::Timer { id: timer.id, listed }),
        (_, _, Some(mandate)) => Some(MandateSource::Retry { mandate, listed }),
        _ => Some(MandateSource::Person {
            by: task.target.caller().to_owned(),
            terms: terms.clone(),
        }),
    };

    // Only a person's teardown may delete a dead webhook before it has the lock. Until then, a
    // timer cannot know that it is still the stack's timer.
    let scope = match &authority {
        _ if input.mode() != TeardownMode::Delete => MandateScope::Nothing,
        Some(MandateSource::Retry { listed: None, .. }) => stored
            .head
            .mandate_to_retry()
            .map_or(MandateScope::Nothing, |mandate| mandate.terms.scope.clone()),
        Some(MandateSource::Person { .. } | MandateSource::Retry { .. }) => terms.scope,
        Some(MandateSource::Timer { .. }) | None => MandateScope::Nothing,
    };
    let permit = ApprovedScope::read(task, &scope).await?;
    let may_go = |lockout: &WebhookLockout| permit.covers(lockout.configuration.uid());
    let request = request.map(|input| record::OperationInput::Teardown(Box::new(input)));
    let wanted = LockRequest { request, authority, ..LockRequest::default() };
    with_webhook_rescue(task, may_go, Session::open_for(task, claim, stored, wanted)).await
}

/// Checks that a fresh preview has the `expected` digest. Then stores its approval list, and
/// returns that list's digest.
async fn check_plan(
    task: &StackTask,
    stored: &StoredHead,
    expected: &Digest,
    terms: &MandateTerms,
    escapes: &Escapes,
) -> Result<Digest, Failure> {
    let inventory = inventory_of(task, Some(&stored.head)).await?;
    let approved = ApprovedScope::read(task, &terms.scope).await?.approved(escapes);
    let request = teardown_request(task, terms, escapes, approved);
    let preview =
        preview_separately(task, &stored.head, terms, request, escapes, inventory).await?;
    if preview.plan.as_ref() == Some(expected) {
        return store_approval(task, &approval_list(&preview)).await;
    }
    task.suggest(&Remedy::PreviewTeardown);
    let now = preview.deleted.iter().map(|item| format!("it would now delete {}", item.key));
    let verdict = format!("the teardown is no longer that of plan {expected}; nothing was deleted");
    Err(Code::StalePlan.because(verdict).with_evidence(now.chain(preview.escapes)))
}

/// Gives each object its phase, and returns the first.
async fn plan_phases(
    session: &Session,
    input: &RemovalInput,
    mode: TeardownMode<Timer>,
    inventory: Inventory,
) -> Result<Option<Phase>, Failure> {
    let task = &session.task;
    let escapes = &input.escapes;
    let head = session.head().await;
    dependants::check(task, escapes, &[]).await?;
    // A gate has no mandate yet, and asks about no more than its prompt covered.
    let terms = head.mandate().map_or_else(|| terms_of(input), |mandate| mandate.terms.clone());
    let permit = ApprovedScope::read(task, &terms.scope).await?.for_last_operation(&head);
    let mut request = teardown_request(task, &terms, escapes, permit.approved(escapes));
    if let Some(hooks) = DeleteHooks::of(task, &head, &terms).await? {
        hooks.check_permitted(task, &head, &permit).await?;
        request.hook_needs = hooks.needs(&inventory);
    }
    if !terms.no_hooks && !matches!(mode, TeardownMode::Hold(_)) {
        let waited =
            wait_for_running_hooks(task, &inventory, &recorded_wait_options(Some(&head))).await;
        waited.inspect_err(|_| task.suggest(&Remedy::TeardownWith(Escape::NoHooks)))?;
    }
    let mut run =
        RemovalRun::new(task, ClusterExecutor::unrecorded(task), request.clone(), inventory)
            .await?;
    let first = run.assign_phases().await?;
    let next_phase = hooks::next_phase(&head, &terms, None, first);
    let inventory = &run.removal.inventory;

    let mut events = Vec::new();
    match mode {
        TeardownMode::Hold(timer) => {
            return stop_workloads(session, inventory.clone(), timer).await.map(|()| None);
        }
        TeardownMode::Gated => {
            let preview =
                preview_separately(task, &head, &terms, request, escapes, inventory.clone())
                    .await?;
            if preview.has_changes() || !approval_list(&preview).is_empty() {
                session.save(inventory, []).await?;
                return ask_at_gate(session, preview).await.map(|()| next_phase);
            }
            let terms = MandateTerms { scope: MandateScope::Nothing, ..terms };
            events.push(StackHeadEvent::Consented { by: task.target.caller().to_owned(), terms });
        }
        _ => {}
    }
    events.push(StackHeadEvent::TeardownBegun);
    session.save(inventory, events).await?;
    if next_phase.is_none() {
        conclude(session, &run.removal).await?;
    }
    Ok(next_phase)
}
