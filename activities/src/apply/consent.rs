//! Binds a deploy to a plan that a person has approved, by its digest or at a gate.
//!
//! # Guarantees
//!
//! - The plan is made again under the stack's lock, before the first write, and must be the same.
//! - From then on, the deploy replaces and prunes only the UIDs that the plan listed.
//!
//! # Caveats
//!
//! A declared object that someone edits during the deploy is still written when its wave comes.

use super::pinned::{self, LoadedBundle};
use super::plan::{DeployPlanOptions, plan};
use crate::removal::{ApprovedScope, hold_at_gate, store_list};
use crate::session::{LockClaim, Session};
use crate::store::{BlobKind, StoredHead};
use crate::task::StackTask;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyInput, DeployInput};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::report::Report;
use slipway_contract::step::DeployConsent;
use slipway_policy::record::{MandateScope, MandateTerms};
use slipway_policy::text::short_list;
use std::collections::BTreeSet;

/// A plan that matched the expected digest, and the lock's epoch at the time of that check.
pub struct CheckedPlan {
    plan: Report,
    epoch: u64,
}

/// Whether a deploy may proceed, or must wait for approval.
#[derive(PartialEq)]
pub enum ConsentOutcome {
    GoOn,
    AtTheGate,
}

/// Explains a stale plan whose chart renders differently each time. Returns `None` if the two
/// renderings are the same.
pub fn explain_unstable_rendering(first: &LoadedBundle, again: &LoadedBundle) -> Option<String> {
    let others: BTreeSet<_> = again.bundle.manifests().map(|(_, it)| it.digest()).collect();
    let unstable = first.bundle.manifests().filter(|(_, it)| !others.contains(&it.digest()));
    (first.digest != again.digest).then(|| {
        format!(
            "the chart renders differently each time, in {}, so no plan of it can be expected; give \
             its random or timed values yourself, or use a gated deploy, which renders once",
            short_list(unstable.map(|(key, _)| key))
        )
    })
}

/// Plans the deploy in a separate report, and fails unless the plan is the expected one. On
/// failure, copies the refused objects and the remedies into the task's report.
pub async fn check_expected_plan(
    task: &StackTask,
    pinned: &LoadedBundle,
    planning: DeployPlanOptions<'_>,
) -> Result<Report, Failure> {
    let plan_task = task.for_preview(task.journal.report(|report| report.clone()));
    let mut report = plan_task.journal.conclude(plan(&plan_task, pinned, planning).await);
    let Some(failure) = report.error.take() else { return Ok(report) };
    let is_obstacle = |item: &&Item| matches!(item.action, Action::Refused | Action::Blocked);
    for item in report.items().filter(is_obstacle) {
        task.journal.add(item.clone());
    }
    task.journal.report(|own| {
        own.next = report.next;
        own.remedies = report.remedies;
    });
    Err(failure)
}

/// Plans the deploy, and checks the plan against any digest that the caller has approved.
async fn plan_and_check(
    task: &StackTask,
    input: &ApplyInput,
    pinned: &LoadedBundle,
) -> Result<Report, Failure> {
    let expect = match input.within.details().consent {
        Some(DeployConsent::Given(plan) | DeployConsent::Ask(Some(plan))) => Some(plan),
        _ => None,
    };
    let planning =
        DeployPlanOptions { expect: expect.as_ref(), ..DeployPlanOptions::of_apply(input) };
    match check_expected_plan(task, pinned, planning).await {
        Err(stale)
            if stale.code == Code::StalePlan
                && pinned.provenance().is_some_and(|it| it.is_chart()) =>
        {
            let again = pinned::read_from_source(task, &input.manifests).await?;
            Err(stale.with_evidence(explain_unstable_rendering(pinned, &again)))
        }
        other => other,
    }
}

/// Whether the record already holds the consent to this operation.
fn has_recorded_consent(head: &StackHead, operation: &str) -> bool {
    head.is_open_for(operation) && head.mandate().is_some()
}

/// Checks the expected plan before the lock is taken, so that a stale plan leaves the record
/// untouched. Returns `None` if there is nothing to check yet.
pub async fn check_before_lock(
    task: &StackTask,
    claim: &LockClaim,
    input: &ApplyInput,
    pinned: &LoadedBundle,
    stored: Option<&StoredHead>,
) -> Result<Option<CheckedPlan>, Failure> {
    let head = stored.map(|stored| &stored.head);
    let skips_check = head.is_some_and(|head| {
        head.is_locked(task.cluster.now()) || has_recorded_consent(head, &claim.step.operation)
    });
    match input.within.details().consent {
        Some(DeployConsent::Given(_) | DeployConsent::Ask(Some(_))) if !skips_check => {
            let epoch = head.map_or(0, |head| head.lock().epoch);
            Ok(Some(CheckedPlan { plan: plan_and_check(task, input, pinned).await?, epoch }))
        }
        _ => Ok(None),
    }
}

/// Checks the plan under the lock, and then either records the consent or opens a gate.
pub async fn record_consent_or_open_gate(
    session: &Session,
    claim: &LockClaim,
    input: &ApplyInput,
    pinned: &LoadedBundle,
    checked: Option<CheckedPlan>,
) -> Result<ConsentOutcome, Failure> {
    let step = input.within.details();
    let head = session.head().await;
    let is_settled = has_recorded_consent(&head, &session.operation.id);
    let Some(consent) = step.consent.filter(|_| !is_settled) else {
        return Ok(ConsentOutcome::GoOn);
    };
    // A check from before the lock is valid only if nobody has held the lock in between.
    let mut plan = match checked.filter(|checked| checked.epoch + 1 == head.lock().epoch) {
        Some(checked) => checked.plan,
        None => plan_and_check(&session.task, input, pinned).await?,
    };
    let options = DeployInput::parse(&step.input).map(|it| it.options).unwrap_or_default();
    if options.test && !pinned.bundle.tests.is_empty() {
        let tests = short_list(pinned.bundle.tests.iter().map(|test| &test.key));
        plan.warnings.push(format!("these tests will run after the deploy: {tests}"));
    }
    let ttl = options.ttl;
    plan.warnings
        .extend(ttl.map(|ttl| format!("the stack will be torn down {ttl} after this deploy")));
    if matches!(consent, DeployConsent::Ask(_)) && (plan.has_changes() || ttl.is_some()) {
        let shown = plan.items().filter(|item| item.action.changes_something());
        let gate = session.put(BlobKind::Gate, shown.cloned().collect::<Vec<_>>()).await?;
        return hold_at_gate(session, gate, plan).await.map(|()| ConsentOutcome::AtTheGate);
    }
    let list = store_list(session, &plan).await?;
    let terms = MandateTerms { scope: MandateScope::Listed(list), ..MandateTerms::default() };
    session
        .apply([StackHeadEvent::Consented { by: claim.approver_or_caller(&session.task), terms }])
        .await?;
    Ok(ConsentOutcome::GoOn)
}

/// Returns the UIDs that the deploy may replace, or `None` if it is not bound to a plan. An
/// automatic rollback is never bound to one.
pub async fn approved_uids(
    session: &Session,
    input: &ApplyInput,
) -> Result<Option<BTreeSet<String>>, Failure> {
    match session.head().await.mandate().filter(|_| !input.within.details().is_rollback) {
        Some(mandate) => Ok(ApprovedScope::read(&session.task, &mandate.terms.scope).await?.uids()),
        None => Ok(None),
    }
}
