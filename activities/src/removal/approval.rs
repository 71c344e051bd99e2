//! What a person has agreed to: at a prompt, at a gate, or by a plan's digest.

use super::delete_hooks::DeleteHooks;
use super::executor::Simulated;
use super::lockout::past_own_webhook;
use super::run::Run;
use crate::session::Session;
use crate::store::BlobKind;
use crate::task::Task;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DEFAULT_GATE_TIMEOUT, Escapes};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::Head;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_contract::step::Gating;
use slipway_policy::identity::Digest;
use slipway_policy::inventory::{Inventory, ObjectRef};
use slipway_policy::object::Object;
use slipway_policy::record::{Outcome, encode_lines};
use slipway_policy::removal::{Approved, Request};
use std::collections::BTreeSet;

/// Of what a preview would do. What it would leave alone does not count.
fn plan_digest(report: &Report) -> Digest {
    // Whoever carries the plan out may have the right that the previewer was denied.
    let action = |item: &Item| if item.denied { Action::Delete } else { item.action };
    let changes = report.items().filter(|item| action(item).changes_something());
    let line = |item: &Item| json!([action(item), item.key, item.uid, item.changes]).to_string();
    let lines: BTreeSet<String> =
        changes.map(line).chain(report.hooks.iter().map(|it| json!(it).to_string())).collect();
    let escapes: BTreeSet<&String> = report.escapes.iter().collect();
    Digest::of(json!([report.stack, report.bundle, lines, escapes]).to_string().as_bytes())
}

/// What a yes to this preview covers. A delete that its dry run was denied is among that: the
/// worker may have rights that the previewer lacks.
pub fn covered(preview: &Report) -> Vec<Item> {
    let deleted = preview
        .items()
        .filter(|item| matches!(item.action, Action::Delete | Action::Replace) || item.denied);
    let mut seen = BTreeSet::new();
    deleted.chain(&preview.released).filter(|it| seen.insert((&it.key, &it.uid))).cloned().collect()
}

fn known<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<ObjectRef> {
    let known = |item: &Item| Some(ObjectRef { key: item.key.clone(), uid: item.uid.clone()? });
    items.into_iter().filter_map(known).collect()
}

/// Stores the objects that a prompt showed, for a teardown's `approved`. The record must exist.
pub async fn store_approval(task: &Task, shown: &[Item]) -> Result<Digest, Failure> {
    let store = task.store();
    let put = store.put(BlobKind::Approval, encode_lines(known(shown)));
    past_own_webhook(task, |lockout| is_among(shown, lockout.configuration), put).await
}

pub(super) fn is_among(items: &[Item], object: &Object) -> bool {
    items.iter().any(|item| item.uid.as_deref() == Some(object.uid()))
}

/// A gate is asked after the other two, and about no more than they cover.
pub(super) async fn approved(
    task: &Task,
    gate: Option<&Gating>,
    list: Option<&Digest>,
    escapes: &Escapes,
) -> Result<Approved, Failure> {
    let list = match gate {
        Some(Gating::Approved(gate)) => Some(gate),
        Some(Gating::NothingToApprove) => return Ok(Approved::Only(BTreeSet::new())),
        Some(Gating::Ask) | None => list,
    };
    let Some(list) = list else { return Ok(listed_occupants(escapes)) };
    Ok(Approved::Only(task.store().gate(list).await?.into_iter().map(|known| known.uid).collect()))
}

pub(super) fn listed_occupants(escapes: &Escapes) -> Approved {
    match &escapes.listed_occupants {
        Some(uids) => Approved::Occupants(uids.iter().cloned().collect()),
        None => Approved::Everything,
    }
}

/// Puts what the removal would do into the task's report. To find blockers is no failure.
pub(super) async fn preview(
    task: &Task,
    teardown_of: Option<&Head>,
    mut request: Request<'_>,
    escapes: &Escapes,
    inventory: Inventory,
) -> Result<(), Failure> {
    let hooks = DeleteHooks::plan(task, teardown_of, escapes, &inventory, &mut request).await?;
    task.journal.report(|report| report.hooks = hooks);
    let simulated = Simulated::new(task, &escapes.release_finalizer);
    match Run::new(task, simulated, request, inventory).await?.all_phases().await {
        Err(failure) if failure.code != Code::Blocked => return Err(failure),
        _ => task.journal.report(|report| report.plan = Some(plan_digest(report))),
    }
    Ok(())
}

/// As [`preview`], into a report of its own.
pub(super) async fn preview_apart(
    task: &Task,
    teardown_of: Option<&Head>,
    request: Request<'_>,
    escapes: &Escapes,
    inventory: Inventory,
) -> Result<Report, Failure> {
    let apart = task.apart(task.journal.report(|report| report.clone()));
    preview(&apart, teardown_of, request, escapes, inventory).await?;
    Ok(apart.journal.conclude(Ok(())))
}

pub async fn store_list(session: &Session, preview: &Report) -> Result<Digest, Failure> {
    session.put(BlobKind::Gate, known(&covered(preview))).await
}

/// If the preview deletes anything, stores that list, gives up the lock, and returns true.
pub(super) async fn ask_about_deletes(session: &Session, preview: Report) -> Result<bool, Failure> {
    if covered(&preview).is_empty() {
        return Ok(false);
    }
    hold_at_gate(session, store_list(session, &preview).await?, preview).await.map(|()| true)
}

/// `gate` is the blob that has all of what the preview asks about.
pub async fn hold_at_gate(
    session: &Session,
    gate: Digest,
    mut preview: Report,
) -> Result<(), Failure> {
    let task = &session.task;
    (preview.gate, preview.carry) = (Some(gate.clone()), None);
    task.journal.report(|report| {
        *report = Report { carry: report.carry.take(), outcome: report.outcome, ..preview.clone() }
    });
    preview.next = [Remedy::Approve, Remedy::Reject].map(|it| it.command(&task.target)).into();
    preview.remedies =
        [Remedy::Approve, Remedy::Reject].map(|it| it.suggestion(&task.target)).into();
    preview.outcome = Outcome::AwaitingApproval;
    preview.events.clear();
    preview.cap_for_record();
    let request = session.head().await.last.and_then(|last| last.request);
    let timeout = request.map_or(DEFAULT_GATE_TIMEOUT, |request| request.gate_timeout());
    let deadline = timeout.after(task.cluster.now());
    session
        .update(|head| head.hold_at_gate(gate.clone(), deadline, preview.clone()))
        .await
        .map(drop)
}
