//! The one-line summary of a stack, built from its record alone.

use crate::failure::Code;
use crate::record::StackHead;
use crate::remedy::Remedy;
use crate::report::Report;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::{Label, StackRef};
use slipway_policy::record::{
    AttentionReason, InventoryState, Lifecycle, OperationOutcome, TimerKind, Verb,
};
use slipway_policy::stack::labels::Labels;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "StackRow")]
pub struct StackRow {
    pub stack: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    pub operation: Option<Verb>,
    pub outcome: OperationOutcome,
    pub revision: Option<u32>,
    /// The last deploy failed, and an automatic rollback returned to this revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_back_to: Option<u32>,
    pub by: Option<String>,
    pub started: Option<Timestamp>,
    pub workflow_id: Option<String>,
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_try: Option<Timestamp>,
    /// The stack's workloads are stopped, whatever its last operation was.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// When the stack's teardown first ended with work left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed_by: Option<String>,
    /// The workflow id of the running batch that has yet to deploy the stack. Only a status has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// The stack's stage in that batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Label>,
    pub reason: String,
    /// The stacks that cannot be torn down while this one exists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<StackRef>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The first few namespaces that the stack's objects are in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The source of the running manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The version of the running manifests: a chart's version, an artifact's tag, or a commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub needs_a_person: bool,
}

impl StackRow {
    pub fn new(stack: String, head: &StackHead, now: Timestamp) -> Self {
        let last = head.last();
        let report = last_report(head, now).unwrap_or_default();
        let was_rolled_back = report.rolled_back().is_some()
            || (head.setback().is_some() && last_operation_made_latest_revision(head));
        let rolled_back_to =
            head.revisions().last().filter(|_| was_rolled_back).and_then(|it| it.rollback_to);
        let revisions = head.revisions();
        let running = revisions.live().or(revisions.last());
        // A rollback's own source is only a number.
        let origin = running.and_then(|running| {
            revisions.iter().rfind(|it| it.bundle == running.bundle && it.rollback_to.is_none())
        });
        let origin = origin.or(running);
        let mut row = Self {
            stack,
            operation: last.map(|last| last.verb),
            outcome: if head.is_unused() { OperationOutcome::Absent } else { head.outcome(now) },
            revision: head.revisions().last().map(|latest| latest.number),
            rolled_back_to,
            by: last.map(|last| last.by.clone()),
            started: last.map(|last| last.started),
            workflow_id: last.map(|last| last.workflow_id.clone()),
            context: None,
            expires: head.timer_at(TimerKind::Hold).or(head.timer_at(TimerKind::Expiry)),
            next_try: head.timer_at(TimerKind::NextTry).filter(|_| !head.is_locked(now)),
            held: matches!(head.life(), Lifecycle::Held { .. }),
            stuck_since: head.life().teardown().and_then(|teardown| teardown.stuck_since),
            protected_by: head.protected_by().map(str::to_owned),
            dismissed_by: last.and_then(|last| last.dismissed_by.clone()),
            batch: None,
            stage: None,
            reason: reason(head, &report, rolled_back_to, now),
            depends_on: head.depends_on(),
            labels: head.labels().clone(),
            namespaces: running.map(|it| it.namespaces.clone()).unwrap_or_default(),
            source: origin.and_then(|it| it.source.as_ref()).map(ToString::to_string),
            version: origin
                .and_then(|it| it.source.as_ref()?.version().or(it.checkout.commit.clone())),
            needs_a_person: head.needs_a_person(now),
        };
        // An operation that has ended without a write has left the hold as it was.
        if let Lifecycle::Held { mandate, timer: Some(_) } = head.life()
            && !row.outcome.is_open()
            && row.outcome != OperationOutcome::Interrupted
        {
            row.operation = Some(Verb::Teardown);
            row.outcome = OperationOutcome::Held;
            row.by = Some(mandate.by.clone());
            row.started = Some(mandate.at);
            row.workflow_id = Some(mandate.workflow_id.clone());
        }
        row
    }

    /// Builds the row of a stack whose record is missing or unreadable.
    pub fn without_record(stack: String, outcome: OperationOutcome, reason: String) -> Self {
        Self { stack, outcome, reason, needs_a_person: true, ..Self::default() }
    }
}

/// Whether the last operation made the latest revision, and succeeded.
fn last_operation_made_latest_revision(head: &StackHead) -> bool {
    let made = head.revisions().last().zip(head.last());
    made.is_some_and(|(latest, last)| latest.operation == last.id && last.outcome.is_success())
}

/// Returns the remedies that can move the stack on. `head` is `None` if its record is lost.
pub fn next_remedies(row: &StackRow, head: Option<&StackHead>) -> Vec<Remedy> {
    let has_request = head.and_then(StackHead::last).is_some_and(|last| last.request.is_some());
    let has_way_back = head.is_some_and(|head| head.revisions().previous_good().is_some());
    match row.outcome {
        OperationOutcome::Running if row.operation.is_some() => vec![Remedy::FollowLogs],
        OperationOutcome::AwaitingApproval if row.operation.is_some() => {
            vec![Remedy::Approve, Remedy::Reject]
        }
        _ if row.held => vec![Remedy::Restore],
        _ if !row.needs_a_person && !row.outcome.needs_a_person() => Vec::new(),
        // A retry would deploy the broken release again.
        _ if row.rolled_back_to.is_some() => {
            Vec::from_iter(row.needs_a_person.then_some(Remedy::Dismiss))
        }
        _ if row.operation.is_none() => vec![Remedy::Teardown],
        _ if head.is_some_and(|head| head.setback().is_some()) => {
            vec![if has_way_back { Remedy::Rollback } else { Remedy::Dismiss }]
        }
        outcome if outcome.needs_a_person() && has_request => vec![Remedy::Retry],
        outcome if outcome.needs_a_person() => vec![Remedy::Dismiss],
        // A timer has not acted, or a teardown has work left.
        _ => vec![Remedy::Teardown],
    }
}

/// Says in words what the stack's state is, and what went wrong.
fn reason(
    head: &StackHead,
    report: &Report,
    rolled_back_to: Option<u32>,
    now: Timestamp,
) -> String {
    if *head.inventory() == InventoryState::Lost && head.last().is_none() {
        return "its record is malformed; a teardown or a deploy finds it by its marks".to_owned();
    }
    if head.is_unused() {
        return "nothing is deployed yet; its manifests are stored for a deploy to come".to_owned();
    }
    let waits_for = head.countdowns().find_map(|it| it.timer.deferral.as_ref());
    let state = match (head.trouble(now), head.life(), waits_for) {
        (Some(AttentionReason::Overdue), _, Some(deferral)) if deferral.until > now => {
            Some(format!("it has expired, and its timer waits for workflow {}", deferral.workflow_id))
        }
        (Some(AttentionReason::Overdue), ..) => {
            Some("it has expired, and no teardown has begun; start one, or a worker".to_owned())
        }
        (_, _, Some(deferral)) => {
            Some(format!("its time is up, and its timer waits for workflow {}", deferral.workflow_id))
        }
        (_, Lifecycle::Held { timer, .. }, _) if timer.is_some() && head.protected_by().is_none() => {
            Some("its workloads are stopped until its teardown".to_owned())
        }
        (_, Lifecycle::Held { .. }, _) if !head.outcome(now).is_open() => Some(
            "its workloads are stopped, and no timer will tear it down; restore it, or tear it down"
                .to_owned(),
        ),
        (_, Lifecycle::TornDown { kept_until }, _) => {
            Some(format!("its record is kept until {kept_until:.0}"))
        }
        (Some(AttentionReason::UnfinishedTeardown), ..) => Some("its teardown has not finished".to_owned()),
        (Some(AttentionReason::NotReady), ..) => Some("it was applied, and did not become ready".to_owned()),
        _ => None,
    };
    let blocker = report.blocked.iter().chain(&report.retained).next();
    let fault = match (head.outcome(now), blocker, &report.error) {
        (OperationOutcome::Interrupted, ..) => Some("its worker went silent".to_owned()),
        (OperationOutcome::Blocked | OperationOutcome::Retained, Some(item), _) => {
            Some(item.line())
        }
        _ if let Some(setback) =
            head.setback().filter(|_| last_operation_made_latest_revision(head)) =>
        {
            let cause = Vec::from_iter(setback.failure.causes().first().cloned()).concat();
            Some(match rolled_back_to {
                Some(number) => format!("rolled back to revision {number}: {cause}"),
                None => cause,
            })
        }
        (outcome, _, Some(error)) if outcome.needs_a_person() => Some(match rolled_back_to {
            Some(number) => format!("rolled back to revision {number}: {}", error.message),
            None => error.message.clone(),
        }),
        _ => None,
    };
    Vec::from_iter(state.into_iter().chain(fault)).join("; ")
}

/// Returns the last operation's result, or the plan that waits at its gate.
pub fn last_report(head: &StackHead, now: Timestamp) -> Option<Report> {
    let last = head.last().filter(|last| last.outcome != OperationOutcome::Running)?;
    if !head.has_expired_gate(now) {
        let mut report = with_ages_at(last.report.clone()?, now);
        if let Some(setback) = head.setback().filter(|_| report.ok && head.failed_after_success()) {
            report.conclude(Err(setback.failure.clone()));
        }
        return Some(report);
    }
    let begun =
        Report { workflow_id: Some(last.workflow_id.clone()), ..Report::new(last.verb, None) };
    let why = "nobody answered the gate in time; nothing was deleted";
    Some(Report::failed(Some(begun), Code::GateExpired.because(why)))
}

fn with_ages_at(mut report: Report, now: Timestamp) -> Report {
    for item in report.blocked.iter_mut().chain(&mut report.retained) {
        let stored = item.line();
        item.refresh_age(now);
        let evidence = report.error.iter_mut().flat_map(|it| &mut it.evidence);
        for line in evidence.filter(|line| **line == stored) {
            *line = item.line();
        }
    }
    report
}

/// Whether the stack appears in lists. A first deploy that was refused before any write leaves no
/// stack.
pub fn is_listed(head: &StackHead, now: Timestamp) -> bool {
    let refusal =
        last_report(head, now).filter(|it| it.operation == Verb::Deploy).and_then(|it| it.error);
    let is_bare = head.revisions().is_empty()
        && matches!(head.inventory(), InventoryState::Unwritten | InventoryState::Empty);
    let was_refused = is_bare && refusal.is_some_and(|failure| !failure.code.is_retryable());
    !was_refused && !head.is_unused() && !head.is_past_retention(now)
}
