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

use super::pinned::{self, Pinned};
use super::plan::{Planning, plan};
use crate::removal::{Permit, hold_at_gate, store_list};
use crate::session::{Claim, Session};
use crate::store::{BlobKind, Stored};
use crate::task::Task;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyInput, DeployInput};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::{Head, StackEvent};
use slipway_contract::report::Report;
use slipway_contract::step::Consent;
use slipway_policy::record::{Scope, Terms};
use slipway_policy::text::some_of;
use std::collections::BTreeSet;

/// A plan that matched the expected digest, and the lock's epoch at the time of that check.
pub struct Checked {
    plan: Report,
    epoch: u64,
}

/// Whether a deploy may proceed, or must wait for approval.
#[derive(PartialEq)]
pub enum Settled {
    GoOn,
    AtTheGate,
}

/// Explains a stale plan whose chart renders differently each time. Returns `None` if the two
/// renderings are the same.
pub fn unstable_rendering(first: &Pinned, again: &Pinned) -> Option<String> {
    let others: BTreeSet<_> = again.bundle.manifests().map(|(_, it)| it.digest()).collect();
    let unstable = first.bundle.manifests().filter(|(_, it)| !others.contains(&it.digest()));
    (first.digest != again.digest).then(|| {
        format!(
            "the chart renders differently each time, in {}, so no plan of it can be expected; give \
             its random or timed values yourself, or use a gated deploy, which renders once",
            some_of(unstable.map(|(key, _)| key))
        )
    })
}

/// Plans the deploy in a separate report, and fails unless the plan is the expected one. On
/// failure, copies the refused objects and the remedies into the task's report.
pub async fn check_expected(
    task: &Task,
    pinned: &Pinned,
    planning: Planning<'_>,
) -> Result<Report, Failure> {
    let plan_task = task.apart(task.journal.report(|report| report.clone()));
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
async fn planned(task: &Task, input: &ApplyInput, pinned: &Pinned) -> Result<Report, Failure> {
    let expect = match input.within.details().consent {
        Some(Consent::Given(plan) | Consent::Ask(Some(plan))) => Some(plan),
        _ => None,
    };
    let planning = Planning { expect: expect.as_ref(), ..Planning::of_apply(input) };
    match check_expected(task, pinned, planning).await {
        Err(stale)
            if stale.code == Code::StalePlan
                && pinned.provenance().is_some_and(|it| it.is_chart()) =>
        {
            let again = pinned::read(task, &input.manifests).await?;
            Err(stale.showing(unstable_rendering(pinned, &again)))
        }
        other => other,
    }
}

/// Whether the record already holds the consent to this operation.
fn is_settled(head: &Head, operation: &str) -> bool {
    head.is_open_for(operation) && head.mandate().is_some()
}

/// Checks the expected plan before the lock is taken, so that a stale plan leaves the record
/// untouched. Returns `None` if there is nothing to check yet.
pub async fn before_the_lock(
    task: &Task,
    claim: &Claim,
    input: &ApplyInput,
    pinned: &Pinned,
    stored: Option<&Stored>,
) -> Result<Option<Checked>, Failure> {
    let head = stored.map(|stored| &stored.head);
    let skips_check = head.is_some_and(|head| {
        head.is_locked(task.cluster.now()) || is_settled(head, &claim.step.operation)
    });
    match input.within.details().consent {
        Some(Consent::Given(_) | Consent::Ask(Some(_))) if !skips_check => {
            let epoch = head.map_or(0, |head| head.lock().epoch);
            Ok(Some(Checked { plan: planned(task, input, pinned).await?, epoch }))
        }
        _ => Ok(None),
    }
}

/// Checks the plan under the lock, and then either records the consent or opens a gate.
pub async fn settle(
    session: &Session,
    claim: &Claim,
    input: &ApplyInput,
    pinned: &Pinned,
    checked: Option<Checked>,
) -> Result<Settled, Failure> {
    let step = input.within.details();
    let head = session.head().await;
    let is_settled = is_settled(&head, &session.operation.id);
    let Some(consent) = step.consent.filter(|_| !is_settled) else { return Ok(Settled::GoOn) };
    // A check from before the lock is valid only if nobody has held the lock in between.
    let mut plan = match checked.filter(|checked| checked.epoch + 1 == head.lock().epoch) {
        Some(checked) => checked.plan,
        None => planned(&session.task, input, pinned).await?,
    };
    let options = DeployInput::parse(&step.input).map(|it| it.options).unwrap_or_default();
    if options.test && !pinned.bundle.tests.is_empty() {
        let tests = some_of(pinned.bundle.tests.iter().map(|test| &test.key));
        plan.warnings.push(format!("these tests will run after the deploy: {tests}"));
    }
    let ttl = options.ttl;
    plan.warnings
        .extend(ttl.map(|ttl| format!("the stack will be torn down {ttl} after this deploy")));
    if matches!(consent, Consent::Ask(_)) && (plan.has_changes() || ttl.is_some()) {
        let shown = plan.items().filter(|item| item.action.changes_something());
        let gate = session.put(BlobKind::Gate, shown.cloned().collect::<Vec<_>>()).await?;
        return hold_at_gate(session, gate, plan).await.map(|()| Settled::AtTheGate);
    }
    let list = store_list(session, &plan).await?;
    let terms = Terms { scope: Scope::Listed(list), ..Terms::default() };
    session.apply([StackEvent::Consented { by: claim.consenter(&session.task), terms }]).await?;
    Ok(Settled::GoOn)
}

/// Returns the UIDs that the deploy may replace, or `None` if it is not bound to a plan. An
/// automatic rollback is never bound to one.
pub async fn approved_uids(
    session: &Session,
    input: &ApplyInput,
) -> Result<Option<BTreeSet<String>>, Failure> {
    match session.head().await.mandate().filter(|_| !input.within.details().is_rollback) {
        Some(mandate) => Ok(Permit::read(&session.task, &mandate.terms.scope).await?.uids()),
        None => Ok(None),
    }
}
