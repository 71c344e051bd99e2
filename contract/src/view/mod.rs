//! What the [calls](crate::call) return.

mod batch;
mod row;

pub use batch::BatchRow;
pub use row::{Row, is_listed, last_report, ways_on};

use crate::failure::Failure;
use crate::item::{Action, Item};
use crate::progress::Progress;
use crate::report::Report;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::health::State;
use slipway_policy::identity::{Digest, Label, ObjectKey};
use slipway_policy::record::{Event, Outcome, Revision};
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub stacks: Vec<Row>,
    /// The running batches that have a stack here, if Temporal is in reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<BatchRow>,
    /// With `allContexts`: those that have task queues of their own, and take a call each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elsewhere: Vec<String>,
    /// The contexts that could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    #[serde(flatten)]
    pub row: Row,
    pub server: String,
    /// How the last operation ended, or what its gate holds back.
    pub last: Option<Report>,
    /// What made a batch roll the stack back, or why a wait after its last Apply failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Failure>,
    /// Of the step that is running.
    pub progress: Option<Progress>,
    pub objects: Vec<Node>,
    /// Of all the objects, on whichever page they are.
    pub ready: bool,
    /// The revision that was written last, which is not the latest if that failed in a pre-hook.
    #[serde(default, rename = "liveRevision", skip_serializing_if = "Option::is_none")]
    pub live_revision: Option<u32>,
    /// Why the release that was last asked for is not the one that runs, if it is not.
    #[serde(default, rename = "notLive", skip_serializing_if = "Option::is_none")]
    pub not_live: Option<String>,
    pub warnings: Vec<String>,
}

/// An object, with its runtime children.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ObjectStatus")]
pub struct Node {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub state: State,
    pub word: String,
    pub reason: String,
    /// The record tracks it, but the latest revision does not declare it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    /// It has been asked to go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub terminating: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
}

impl Node {
    /// Whether it is ready, held or no longer declared. Its state covers its children.
    pub fn is_done(&self) -> bool {
        self.dropped || self.state.is_done()
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub stack: Label,
    pub revisions: Vec<Revision>,
    /// The last operation, if it was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teardown: Option<Teardown>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TeardownEntry")]
pub struct Teardown {
    pub by: String,
    pub at: Timestamp,
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StackDrift")]
pub struct Drift {
    pub stack: Label,
    pub revision: u32,
    pub bundle: Option<Digest>,
    /// Each change leads from the revision to the cluster.
    pub objects: Vec<Item>,
    /// The fields that people have added by hand.
    #[serde(default)]
    pub added: Vec<slipway_policy::apply::hand_edits::AddedField>,
}

impl Drift {
    pub fn is_none(&self) -> bool {
        self.objects.is_empty() && self.added.is_empty()
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Drift")]
pub enum DriftResult {
    One(Drift),
    /// With `all` or a `selector`.
    Several {
        stacks: Vec<Drift>,
        /// The stacks that have no live revision to compare with.
        warnings: Vec<String>,
        /// The stacks that could not be read.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Failure>,
    },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Logs {
    pub stack: Label,
    pub outcome: Outcome,
    pub events: Vec<Event>,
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
        /// What leads from `against` to `revision`.
        objects: Vec<Item>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub causes: Vec<Group>,
    pub warnings: Vec<String>,
}

/// The objects that one thing holds up.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CauseGroup")]
pub struct Group {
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
    /// In words.
    pub state: String,
    pub last: Option<Report>,
}
