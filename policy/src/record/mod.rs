//! The head of a stack's record: its lock, its revisions and its last operation.
//!
//! The head is one Secret, changed only by compare-and-swap. It points to immutable blobs, each of
//! which is written before the head names it.

mod attention;
mod format;
mod ledger;
mod lock;
mod outcome;
mod provenance;
mod revision;
mod undo;

pub use attention::pause_before_try;
pub use format::{
    HEAD_FORMAT, Unreadable, decode_lines, each_line, encode_lines, encode_lines_of_epoch,
};
pub use ledger::{Intent, Ledger};
pub use lock::{Admission, Applicant, Lock, SILENCE, Ticket, Turn};
pub use outcome::{Event, Outcome, Verb, merge_events};
pub use provenance::Provenance;
pub use revision::{Revision, RevisionOptions, RevisionState, Revisions, TornDown};
pub use undo::Undo;

use crate::hook::{HookLog, Occasion};
use crate::identity::{Digest, StackRef};
use crate::period::Period;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A workflow has this long to record that its gate has expired.
const GATE_MARGIN: Period = Period::seconds(5);

/// The contract says what a `Request` and a `Report` are. No decision here looks into them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[serde(bound(deserialize = "Request: DeserializeOwned, Report: DeserializeOwned"))]
pub struct Head<Request, Report> {
    pub format: u64,
    pub lock: Lock,
    /// The operations that wait for the lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queue: Vec<Ticket>,
    pub inventory: InventoryState,
    pub revisions: Revisions,
    pub last: Option<Operation<Request, Report>>,
    /// The operations before `last`, so that one of them cannot come back and undo its successor.
    pub earlier: Vec<String>,
    pub gate: Option<Digest>,
    /// When the gate expires. Its workflow may be unable to say so then.
    pub gate_deadline: Option<Timestamp>,
    pub expiry: Option<Expiry>,
    /// Who has forbidden a teardown, an expiry, and a prune that would empty the stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protected_by: Option<String>,
    /// The stack has been torn down, and only its history is kept, until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_until: Option<Timestamp>,
    pub events: Vec<Event>,
    #[serde(default, skip_serializing_if = "HookLog::is_empty")]
    pub hooks: HookLog,
    /// The latest bundle that was stored for two deploys. Neither may take it back from the other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged_twice: Option<Digest>,
    /// Bundles that the head has let go of, and that are still to be deleted.
    pub discarded: BTreeSet<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InventoryState {
    /// A new head. The stack may still have objects, if an earlier record was deleted.
    Unwritten,
    /// The head that this one replaces could not be read.
    Lost,
    Empty,
    Stored(Digest),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[serde(bound(deserialize = "Request: DeserializeOwned, Report: DeserializeOwned"))]
pub struct Operation<Request, Report> {
    pub id: String,
    pub verb: Verb,
    pub workflow_id: String,
    pub by: String,
    /// When it was asked for, which gives it its place among the stack's operations.
    pub requested: Option<Timestamp>,
    /// When it took the lock.
    pub started: Timestamp,
    pub outcome: Outcome,
    /// The bundle that it deploys, whatever has become of its source.
    pub bundle: Option<Digest>,
    /// What repeats it, without its escapes.
    #[serde(deserialize_with = "format::or_none")]
    pub request: Option<Request>,
    /// How it ended, or what its gate holds back.
    #[serde(deserialize_with = "format::or_none")]
    pub report: Option<Report>,
    #[serde(default)]
    pub ledger: Ledger,
    /// Of a deploy that is bound to a plan: the list of all that it may delete or replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<Digest>,
    /// Who has said that its outcome needs no more attention.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub at: Timestamp,
    /// The id of the timer's workflow. A timer acts only while it is the one named here.
    pub timer: String,
    #[serde(default, skip_serializing_if = "Timer::is_ttl")]
    pub kind: Timer,
    /// The list of objects that a person has confirmed, which binds the timer's teardown too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<Digest>,
}

/// The later tries of a timer's teardown count as that timer, since an outage may keep them out of the record.
fn first_of_tries(timer: &str) -> &str {
    timer.split_once(TRY).map_or(timer, |(first, _)| first)
}

pub fn timer_of_try(earlier: &str, number: u32) -> String {
    format!("{}{TRY}{number}", first_of_tries(earlier))
}

const TRY: &str = ".try-";

/// Why a timer will start a teardown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timer {
    #[default]
    Ttl,
    Hold,
    /// It gives way to any other operation.
    NextTry,
}

impl Timer {
    fn is_ttl(&self) -> bool {
        *self == Self::Ttl
    }
}

impl<Request, Report> Head<Request, Report> {
    pub fn new(inventory: InventoryState) -> Self {
        Self {
            format: HEAD_FORMAT,
            lock: Lock::default(),
            queue: Vec::new(),
            inventory,
            revisions: Revisions::default(),
            last: None,
            earlier: Vec::new(),
            gate: None,
            gate_deadline: None,
            expiry: None,
            protected_by: None,
            kept_until: None,
            events: Vec::new(),
            hooks: HookLog::default(),
            staged_twice: None,
            discarded: BTreeSet::new(),
        }
    }

    /// A bundle may have been stored for it, but no operation has begun.
    pub fn is_unused(&self) -> bool {
        self.last.is_none() && self.inventory == InventoryState::Unwritten
    }

    /// The stacks that must outlast this one. There are none once its own teardown has run to its end.
    pub fn depends_on(&self) -> &[StackRef] {
        let has_gone = |last: &Operation<Request, Report>| {
            last.verb == Verb::Teardown
                && matches!(last.outcome, Outcome::Succeeded | Outcome::Retained)
        };
        match self.revisions.last() {
            Some(latest) if !self.last.as_ref().is_some_and(has_gone) => &latest.depends_on,
            _ => &[],
        }
    }

    /// Whether this is the last operation, and has not ended.
    pub fn is_open_for(&self, operation: &str) -> bool {
        self.last.as_ref().is_some_and(|last| last.id == operation && last.outcome.is_open())
    }

    /// What the deploy's hooks have made may be gone, so the next deploy runs them all again.
    pub fn note_teardown(&mut self, so_far: TornDown) {
        self.revisions.note_teardown(so_far);
        if let Some(latest) = self.revisions.last() {
            self.hooks = self.hooks.about(&latest.bundle, Occasion::Delete);
        }
    }

    /// Leaves `retry` nothing to repeat.
    pub fn forbid_retry(&mut self) {
        if let Some(last) = &mut self.last {
            last.request = None;
        }
    }

    pub fn ledger_of(&self, step: u32) -> Ledger {
        let ledger = self.last.as_ref().map(|last| &last.ledger).filter(|it| it.step == step);
        ledger.cloned().unwrap_or(Ledger { step, ..Ledger::default() })
    }

    pub fn set_ledger(&mut self, ledger: Ledger) {
        if let Some(last) = &mut self.last {
            last.ledger = ledger;
        }
    }

    pub fn has_expired_gate(&self, now: Timestamp) -> bool {
        self.last.as_ref().is_some_and(|last| last.outcome == Outcome::AwaitingApproval)
            && self.gate_deadline.is_some_and(|deadline| GATE_MARGIN.after(deadline) < now)
    }

    pub fn outcome(&self, now: Timestamp) -> Outcome {
        match self.last.as_ref().map(|last| last.outcome) {
            _ if self.has_expired_gate(now) => Outcome::Failed,
            Some(Outcome::Running) if self.is_locked(now) => Outcome::Running,
            Some(Outcome::Running) | None => Outcome::Interrupted,
            Some(outcome) => outcome,
        }
    }

    pub fn expires_by(&self, timer: &str) -> bool {
        self.expiry
            .as_ref()
            .is_some_and(|expiry| first_of_tries(&expiry.timer) == first_of_tries(timer))
    }

    /// The bundles of its revisions, and the one that a retry would deploy.
    pub fn bundles(&self) -> BTreeSet<Digest> {
        let retried = self.last.as_ref().and_then(|last| last.bundle.as_ref());
        self.revisions.iter().map(|revision| &revision.bundle).chain(retried).cloned().collect()
    }

    /// Every blob that the head points to.
    pub fn blobs(&self) -> BTreeSet<Digest> {
        let inventory = match &self.inventory {
            InventoryState::Stored(digest) => Some(digest),
            _ => None,
        };
        let ledger = self.last.iter().flat_map(|last| &last.ledger.blobs);
        let planned = self.last.iter().flat_map(|last| &last.approved);
        let approved = self.expiry.iter().flat_map(|expiry| &expiry.approved).chain(planned);
        let others = inventory.into_iter().chain(&self.gate).chain(approved).chain(ledger).cloned();
        self.bundles().into_iter().chain(others).collect()
    }
}

pub(crate) use format::FORMAT_WITH_HOOKS;
