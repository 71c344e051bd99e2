//! Tracks which deletes a person has approved: at a prompt, at a gate, or by a plan's digest.

use super::executor::SimulatedExecutor;
use super::lockout::with_webhook_rescue;
use super::run::RemovalRun;
use crate::session::Session;
use crate::store::BlobKind;
use crate::task::StackTask;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DEFAULT_GATE_TIMEOUT, Escapes};
use slipway_contract::item::{Action, Item};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_policy::identity::Digest;
use slipway_policy::record::{
    ApprovalLine, ApprovalList, MandateScope, OpenGate, OperationOutcome, encode_lines,
};
use slipway_policy::removal::{Approved, RemovalRequest};
use slipway_policy::stack::inventory::{Inventory, ObjectRef};
use std::collections::BTreeSet;

/// Hashes what a preview would change. Objects that it would leave alone do not count.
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

/// Returns the items that approving this preview covers. They include deletes whose dry run was
/// denied, since the worker may have rights that the previewer lacks.
fn covered(preview: &Report) -> Vec<Item> {
    let deleted = preview
        .items()
        .filter(|item| matches!(item.action, Action::Delete | Action::Replace) || item.denied);
    let mut seen = BTreeSet::new();
    deleted.chain(&preview.released).filter(|it| seen.insert((&it.key, &it.uid))).cloned().collect()
}

fn object_refs<'a>(items: impl IntoIterator<Item = &'a Item>) -> impl Iterator<Item = ObjectRef> {
    let known = |item: &Item| Some(ObjectRef { key: item.key.clone(), uid: item.uid.clone()? });
    items.into_iter().filter_map(known)
}

/// Lists the deletes and the delete hooks that a preview shows.
pub fn approval_list(preview: &Report) -> ApprovalList {
    let mut lines: Vec<_> = object_refs(&covered(preview)).map(ApprovalLine::Object).collect();
    let hooks_of = preview.bundle.iter().filter(|_| !preview.hooks.is_empty()).cloned().collect();
    lines.push(ApprovalLine::Hooks { hooks_of });
    ApprovalList(lines)
}

/// Lists what a yes at a prompt covers. Of the objects that the preview keeps, those that match
/// `at_once` may go as soon as the rules allow, and the rest only in a retry.
pub fn confirmed_list(preview: &Report, at_once: impl Fn(&Item) -> bool) -> ApprovalList {
    let (now, later): (Vec<&Item>, Vec<&Item>) =
        preview.retained.iter().chain(&preview.blocked).partition(|item| at_once(item));
    let mut list = approval_list(preview);
    list.0.extend(object_refs(now).map(ApprovalLine::Object));
    list.0.extend(object_refs(later).map(|for_retries| ApprovalLine::ForRetries { for_retries }));
    list
}

/// Stores an approval list for a mandate that is still to be given. The record must exist.
pub async fn store_approval(task: &StackTask, list: &ApprovalList) -> Result<Digest, Failure> {
    let store = task.store();
    let uids = list.uids(false);
    let put = store.put(BlobKind::Approval, encode_lines(&list.0));
    with_webhook_rescue(task, |lockout| uids.contains(lockout.configuration.uid()), put).await
}

/// The scope of a mandate, with its list read from the record.
pub struct ApprovedScope {
    /// The approved objects and hooks. `None` approves everything.
    list: Option<ApprovalList>,
    is_retry: bool,
}

impl ApprovedScope {
    pub async fn read(task: &StackTask, scope: &MandateScope) -> Result<Self, Failure> {
        let list = match scope {
            MandateScope::Everything => None,
            MandateScope::Listed(list) => Some(task.store().approval(list).await?),
            MandateScope::Nothing => Some(approval_list(&Report::default())),
        };
        Ok(Self { list, is_retry: false })
    }

    /// Adapts the scope to the head's last operation, since a retry may cover more objects.
    pub fn for_last_operation(self, head: &StackHead) -> Self {
        Self { is_retry: head.is_retry(), ..self }
    }

    /// Returns the approved UIDs, or `None` if everything is approved.
    pub fn uids(&self) -> Option<BTreeSet<String>> {
        self.list.as_ref().map(|list| list.uids(self.is_retry))
    }

    pub fn covers(&self, uid: &str) -> bool {
        self.uids().is_none_or(|uids| uids.contains(uid))
    }

    pub fn covers_hooks_of(&self, bundle: &Digest) -> bool {
        self.list.as_ref().is_none_or(|list| list.covers_hooks_of(bundle))
    }

    /// Converts the scope to the form that the planner takes.
    pub fn approved(&self, escapes: &Escapes) -> Approved {
        self.uids().map_or_else(|| listed_occupants(escapes), Approved::Only)
    }
}

pub(crate) fn listed_occupants(escapes: &Escapes) -> Approved {
    match &escapes.listed_occupants {
        Some(uids) => Approved::Occupants(uids.iter().cloned().collect()),
        None => Approved::Everything,
    }
}

/// Simulates the removal into the task's report. Finding blockers is not a failure.
pub(crate) async fn preview(
    task: &StackTask,
    request: RemovalRequest<'_>,
    escapes: &Escapes,
    inventory: Inventory,
) -> Result<(), Failure> {
    let simulated = SimulatedExecutor::new(task, &escapes.release_finalizer);
    match RemovalRun::new(task, simulated, request, inventory).await?.all_phases().await {
        Err(failure) if failure.code != Code::Blocked => return Err(failure),
        _ => task.journal.report(|report| report.plan = Some(plan_digest(report))),
    }
    Ok(())
}

pub async fn store_list(session: &Session, preview: &Report) -> Result<Digest, Failure> {
    session.put(BlobKind::Gate, approval_list(preview).0).await
}

/// Stores what the preview shows, and gives up the lock until a person has answered.
pub(crate) async fn ask_at_gate(session: &Session, preview: Report) -> Result<(), Failure> {
    hold_at_gate(session, store_list(session, &preview).await?, preview).await
}

/// Records that the operation waits at a gate. `gate` is the blob with the full list to approve.
pub async fn hold_at_gate(
    session: &Session,
    gate: Digest,
    mut preview: Report,
) -> Result<(), Failure> {
    let task = &session.task;
    preview.gate = Some(gate.clone());
    preview.carry = None;
    task.journal.report(|report| {
        *report = Report { carry: report.carry.take(), outcome: report.outcome, ..preview.clone() }
    });
    preview.next = [Remedy::Approve, Remedy::Reject].map(|it| it.command(&task.target)).into();
    preview.remedies =
        [Remedy::Approve, Remedy::Reject].map(|it| it.suggestion(&task.target)).into();
    preview.outcome = OperationOutcome::AwaitingApproval;
    preview.events.clear();
    preview.cap_for_record();
    let head = session.head().await;
    let request = head.last().and_then(|last| last.request.as_ref());
    let timeout = request.map_or(DEFAULT_GATE_TIMEOUT, |request| request.gate_timeout());
    let gate = OpenGate { list: gate, deadline: Some(timeout.after(task.cluster.now())) };
    session.apply([StackHeadEvent::GateOpened { gate, report: Box::new(preview) }]).await.map(drop)
}
