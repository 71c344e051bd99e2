//! The results of the [calls](crate::call).

mod batch;
mod row;

pub use batch::BatchRow;
pub use row::{StackRow, is_listed, last_report, next_remedies};

use crate::failure::Failure;
use crate::item::{Action, Item};
use crate::progress::Progress;
use crate::report::Report;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::health::HealthState;
use slipway_policy::identity::{Digest, Label, ObjectKey};
use slipway_policy::record::{LogEvent, OperationOutcome, Revision};
use std::collections::BTreeMap;

/// The result of `slipway.List`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Listing")]
pub struct StackListing {
    pub stacks: Vec<StackRow>,
    /// The running batches that have a stack here, if Temporal is in reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<BatchRow>,
    /// The contexts that `allContexts` skipped, since each has its own task queue and needs its own
    /// call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elsewhere: Vec<String>,
    /// The failure that names the contexts that could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

/// The result of `slipway.Status`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    #[serde(flatten)]
    pub row: StackRow,
    pub server: String,
    /// The last operation's result, or the plan that waits at its gate.
    pub last: Option<Report>,
    /// The failure that made a batch roll the stack back, or that ended a wait after its last
    /// Apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Failure>,
    /// The progress of the running step.
    pub progress: Option<Progress>,
    pub objects: Vec<ObjectStatusNode>,
    /// Whether all objects are ready, including those on other pages.
    pub ready: bool,
    /// The revision that was written last, which is not the latest if that failed in a pre-hook.
    #[serde(default, rename = "liveRevision", skip_serializing_if = "Option::is_none")]
    pub live_revision: Option<u32>,
    /// The reason why the last requested release is not the one that runs, if it is not.
    #[serde(default, rename = "notLive", skip_serializing_if = "Option::is_none")]
    pub not_live: Option<String>,
    pub warnings: Vec<String>,
}

/// An object's readiness, with its runtime children.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ObjectStatus")]
pub struct ObjectStatusNode {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub state: HealthState,
    /// The state as a short word for a table, such as `READY` or `PROGRESSING(1/3)`.
    pub word: String,
    pub reason: String,
    /// The record tracks the object, but the latest revision does not declare it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    /// The object is being deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub terminating: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ObjectStatusNode>,
}

impl ObjectStatusNode {
    /// Whether the object is ready, held or no longer declared. Its state covers its children.
    pub fn is_done(&self) -> bool {
        self.dropped || self.state.is_done()
    }
}

/// The result of `slipway.History`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "History")]
pub struct StackHistory {
    pub stack: Label,
    pub revisions: Vec<Revision>,
    /// The last operation, if it was a teardown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teardown: Option<TeardownEntry>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TeardownEntry")]
pub struct TeardownEntry {
    pub by: String,
    pub at: Timestamp,
    pub outcome: OperationOutcome,
}

/// The differences between the cluster and a stack's live revision.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StackDrift")]
pub struct StackDrift {
    pub stack: Label,
    pub revision: u32,
    pub bundle: Option<Digest>,
    /// The objects that have drifted. Each change leads from the revision to the cluster.
    pub objects: Vec<Item>,
    /// The fields that people have added by hand.
    #[serde(default)]
    pub added: Vec<slipway_policy::apply::hand_edits::AddedField>,
}

impl StackDrift {
    pub fn is_none(&self) -> bool {
        self.objects.is_empty() && self.added.is_empty()
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Drift")]
pub enum DriftResult {
    One(StackDrift),
    /// The drift of several stacks, with `all` or a `selector`.
    Several {
        stacks: Vec<StackDrift>,
        /// A warning for each stack that has no live revision to compare with.
        warnings: Vec<String>,
        /// The failure that names the stacks that could not be read.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Failure>,
    },
}

/// The result of `slipway.Logs`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Logs")]
pub struct StackLogs {
    pub stack: Label,
    pub outcome: OperationOutcome,
    pub events: Vec<LogEvent>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Show {
    Manifests {
        stack: Label,
        revision: u32,
        bundle: Digest,
        manifests: Vec<Value>,
    },
    Comparison {
        stack: Label,
        revision: u32,
        against: u32,
        counts: BTreeMap<Action, usize>,
        /// The changes that lead from `against` to `revision`.
        objects: Vec<Item>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub causes: Vec<CauseGroup>,
    pub warnings: Vec<String>,
}

/// The objects that are stuck for the same cause.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CauseGroup")]
pub struct CauseGroup {
    pub cause: String,
    pub objects: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Protection {
    pub stack: Label,
    pub protected: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Dismissal {
    pub stack: Label,
    pub dismissed: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cancellation {
    pub stack: Label,
    pub cancelled: bool,
    /// The operation that was running, if one was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    /// The state after the cancellation, in words.
    pub state: String,
    pub last: Option<Report>,
}
