//! Defines the head of a stack's record, with its read-only accessors.

use super::{
    Expiry, HEAD_FORMAT, HookRelease, Ledger, Lifecycle, Lock, LogEvent, OperationOutcome,
    OperationRecord, Revisions, Ticket,
};
use crate::batch::census::BatchMembership;
use crate::hook::HookLog;
use crate::identity::{Digest, StackRef};
use crate::stack::labels::Labels;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The mutable part of a stack's record, stored in one Secret. The `contract` crate supplies
/// `Request` and `Report`; no decision here looks into them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[serde(bound(deserialize = "Request: DeserializeOwned, Report: DeserializeOwned"))]
pub struct Head<Request, Report> {
    pub(super) format: u64,
    pub(super) life: Lifecycle,
    /// The stack's TTL. It is separate from `life` because it outlasts a hold.
    pub(super) expiry: Option<Expiry>,
    /// Who protected the stack from a teardown, an expiry, and a prune that would empty it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) protected_by: Option<String>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub(super) labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) membership: Option<BatchMembership>,
    pub(super) lock: Lock,
    /// The operations that wait for the lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) queue: Vec<Ticket>,
    pub(super) last: Option<OperationRecord<Request, Report>>,
    /// The ids of the operations before `last`, so that none can come back and undo its successor.
    pub(super) earlier: Vec<String>,
    pub(super) inventory: InventoryState,
    pub(super) revisions: Revisions,
    /// The bundle of the latest deploy that took the lock, even if that was then refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) asked_for: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) release: Option<HookRelease>,
    #[serde(default, skip_serializing_if = "HookLog::is_empty")]
    pub(super) hooks: HookLog,
    /// The progress of the last operation's tests. Each operation runs them all.
    #[serde(default, skip_serializing_if = "HookLog::is_empty")]
    pub(super) tests: HookLog,
    /// A revision's number, and the `RevisionFailure` that it suffered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) setback: Option<(u32, super::RevisionFailure)>,
    /// The id of the last operation after which the stack needed nobody.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last_well: Option<String>,
    /// The digests of the alerts sent since `last_well`, latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) told: Vec<Digest>,
    pub(super) events: Vec<LogEvent>,
    /// The latest bundle that was stored for two deploys. Neither may delete it from under the
    /// other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) staged_twice: Option<Digest>,
    /// Bundles that the head no longer references, and that are still to be deleted.
    pub(super) discarded: BTreeSet<Digest>,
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

impl<Request, Report> Head<Request, Report> {
    pub fn new(inventory: InventoryState) -> Self {
        Self {
            format: HEAD_FORMAT,
            life: Lifecycle::Running,
            expiry: None,
            protected_by: None,
            labels: Labels::new(),
            membership: None,
            lock: Lock::default(),
            queue: Vec::new(),
            last: None,
            earlier: Vec::new(),
            inventory,
            revisions: Revisions::default(),
            asked_for: None,
            release: None,
            hooks: HookLog::default(),
            tests: HookLog::default(),
            setback: None,
            last_well: None,
            told: Vec::new(),
            events: Vec::new(),
            staged_twice: None,
            discarded: BTreeSet::new(),
        }
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The named batch that deployed the stack last.
    pub fn membership(&self) -> Option<&BatchMembership> {
        self.membership.as_ref()
    }

    pub fn life(&self) -> &Lifecycle {
        &self.life
    }

    pub fn protected_by(&self) -> Option<&str> {
        self.protected_by.as_deref()
    }

    pub fn lock(&self) -> &Lock {
        &self.lock
    }

    pub fn queue(&self) -> &[Ticket] {
        &self.queue
    }

    pub fn last(&self) -> Option<&OperationRecord<Request, Report>> {
        self.last.as_ref()
    }

    pub fn inventory(&self) -> &InventoryState {
        &self.inventory
    }

    pub fn revisions(&self) -> &Revisions {
        &self.revisions
    }

    pub fn hooks(&self) -> &HookLog {
        &self.hooks
    }

    pub fn events(&self) -> &[LogEvent] {
        &self.events
    }

    pub fn staged_twice(&self) -> Option<&Digest> {
        self.staged_twice.as_ref()
    }

    pub fn discarded(&self) -> &BTreeSet<Digest> {
        &self.discarded
    }

    /// Whether no operation has begun. A bundle may have been stored for one.
    pub fn is_unused(&self) -> bool {
        self.last.is_none() && self.inventory == InventoryState::Unwritten
    }

    /// The stacks that must outlast this one: the dependencies of its live and latest revisions.
    pub fn depends_on(&self) -> Vec<StackRef> {
        if self.life.has_ended() {
            return Vec::new();
        }
        let revisions = self.revisions.live().into_iter().chain(self.revisions.last());
        let needed: BTreeSet<&StackRef> = revisions.flat_map(|it| &it.depends_on).collect();
        needed.into_iter().cloned().collect()
    }

    /// Whether `operation` is the last operation, and has not ended.
    pub fn is_open_for(&self, operation: &str) -> bool {
        self.last.as_ref().is_some_and(|last| last.id == operation && last.outcome.is_open())
    }

    /// The last operation's outcome as of `now`. It is derived, since a dead worker cannot record
    /// it.
    pub fn outcome(&self, now: Timestamp) -> OperationOutcome {
        match self.last.as_ref().map(|last| last.outcome) {
            _ if self.has_expired_gate(now) => OperationOutcome::Failed,
            Some(OperationOutcome::Running) if self.is_locked(now) => OperationOutcome::Running,
            Some(OperationOutcome::Running) | None => OperationOutcome::Interrupted,
            Some(OperationOutcome::Succeeded) if self.failed_after_success() => {
                OperationOutcome::Failed
            }
            Some(outcome) => outcome,
        }
    }

    pub fn has_expired_gate(&self, now: Timestamp) -> bool {
        self.last.as_ref().is_some_and(|last| last.has_expired_gate(now))
    }

    /// The revisions, with the outcome that the last operation has now.
    pub fn history(&self, now: Timestamp) -> Revisions {
        let mut revisions = self.revisions.clone();
        revisions.settle(self.outcome(now));
        revisions
    }

    pub fn ledger_of(&self, step: u32) -> Ledger {
        let ledger = self.last.as_ref().map(|last| &last.ledger).filter(|it| it.step == step);
        ledger.cloned().unwrap_or(Ledger { step, ..Ledger::default() })
    }

    /// The bundles and the charts' inputs of its revisions, and those that a retry would deploy.
    pub fn bundles(&self) -> BTreeSet<Digest> {
        let retried =
            self.last.iter().flat_map(|last| last.bundle.iter().chain(&last.chart_inputs));
        let inputs = self.revisions.iter().filter_map(|revision| revision.chart_inputs());
        let bundles = self.revisions.iter().map(|revision| &revision.bundle);
        bundles.chain(inputs).chain(retried).cloned().collect()
    }

    /// Every blob that the head points to.
    pub fn blobs(&self) -> BTreeSet<Digest> {
        let mut blobs = self.bundles();
        if let InventoryState::Stored(inventory) = &self.inventory {
            blobs.insert(inventory.clone());
        }
        if let Some(last) = &self.last {
            blobs.extend(last.ledger.blobs.iter().cloned());
            blobs.extend(last.gate.iter().map(|gate| gate.list.clone()));
        }
        let mandates = self.mandate().into_iter().chain(self.life.mandate());
        blobs.extend(mandates.filter_map(|mandate| mandate.terms.scope.list()).cloned());
        blobs
    }
}
