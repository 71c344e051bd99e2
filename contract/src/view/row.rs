//! A stack at a glance, from its record alone.

use crate::failure::Code;
use crate::record::Head;
use crate::report::Report;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::StackRef;
use slipway_policy::record::{InventoryState, Outcome, Timer, Verb};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Row {
    pub stack: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    pub operation: Option<Verb>,
    pub outcome: Outcome,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dismissed_by: Option<String>,
    pub reason: String,
    /// The stacks whose teardown it blocks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<StackRef>,
    pub needs_a_person: bool,
}

impl Row {
    pub fn new(stack: String, head: &Head, now: Timestamp) -> Self {
        let last = head.last.as_ref();
        let report = last_report(head, now).unwrap_or_default();
        let rolled_back_to =
            report.rolled_back().and(head.revisions.last()).and_then(|it| it.rollback_to);
        let blocker = report
            .blocked
            .iter()
            .chain(&report.retained)
            .next()
            .map(|item| format!("{}: {}", item.key, item.reason));
        let reason = match head.outcome(now) {
            _ if head.inventory == InventoryState::Lost && last.is_none() => Some(
                "its record is malformed; a teardown or a deploy finds it by its marks".to_owned(),
            ),
            _ if head.is_overdue(now) => {
                Some("it has expired, and no teardown has begun; start one, or a worker".to_owned())
            }
            Outcome::Held => Some("its workloads are stopped until its teardown".to_owned()),
            Outcome::Succeeded => {
                head.kept_until.map(|until| format!("its record is kept until {until:.0}"))
            }
            Outcome::Interrupted => Some("its worker went silent".to_owned()),
            Outcome::Blocked | Outcome::Retained if blocker.is_some() => blocker,
            outcome if outcome.needs_a_person() => report.error.map(|error| match rolled_back_to {
                Some(number) => format!("rolled back to revision {number}: {}", error.message),
                None => error.message,
            }),
            _ => None,
        };
        Self {
            stack,
            operation: last.map(|last| last.verb),
            outcome: head.outcome(now),
            revision: head.revisions.last().map(|latest| latest.number),
            rolled_back_to,
            by: last.map(|last| last.by.clone()),
            started: last.map(|last| last.started),
            workflow_id: last.map(|last| last.workflow_id.clone()),
            context: None,
            expires: head.timer_at(Timer::Ttl).or(head.timer_at(Timer::Hold)),
            next_try: head.timer_at(Timer::NextTry).filter(|_| !head.is_locked(now)),
            protected_by: head.protected_by.clone(),
            dismissed_by: last.and_then(|last| last.dismissed_by.clone()),
            reason: reason.unwrap_or_default(),
            depends_on: head.depends_on().to_vec(),
            needs_a_person: head.needs_a_person(now),
        }
    }

    /// Of a stack whose record cannot tell.
    pub fn in_trouble(stack: String, outcome: Outcome, reason: String) -> Self {
        Self { stack, outcome, reason, needs_a_person: true, ..Self::default() }
    }
}

/// How the last operation ended, or what its gate holds back.
pub fn last_report(head: &Head, now: Timestamp) -> Option<Report> {
    let last = head.last.as_ref().filter(|last| last.outcome != Outcome::Running)?;
    if !head.has_expired_gate(now) {
        return last.report.clone().map(|report| with_ages_at(report, now));
    }
    let begun =
        Report { workflow_id: Some(last.workflow_id.clone()), ..Report::new(last.verb, None) };
    let why = "nobody answered the gate in time; nothing was deleted";
    Some(Report::failed(Some(begun), Code::GateExpired.because(why)))
}

fn with_ages_at(mut report: Report, now: Timestamp) -> Report {
    for item in report.blocked.iter_mut().chain(&mut report.retained) {
        let current = item.reason_at(now);
        let stored = std::mem::replace(&mut item.reason, current);
        let own_line = format!("{}: {stored}", item.key);
        for line in
            report.error.iter_mut().flat_map(|it| &mut it.evidence).filter(|it| **it == own_line)
        {
            *line = format!("{}: {}", item.key, item.reason);
        }
    }
    report
}

/// Whether there is a stack to speak of. A first deploy that was refused before any write left none.
pub fn is_listed(head: &Head, now: Timestamp) -> bool {
    let refusal =
        last_report(head, now).filter(|it| it.operation == Verb::Deploy).and_then(|it| it.error);
    let is_bare = head.revisions.is_empty()
        && matches!(head.inventory, InventoryState::Unwritten | InventoryState::Empty);
    let was_refused = is_bare && refusal.is_some_and(|failure| !failure.code.is_retryable());
    !was_refused && !head.is_unused() && !head.is_spent(now)
}
