//! An operation's progress, as sent in heartbeats and returned by the `progress` query.

use crate::batch::StackResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::Digest;
use slipway_policy::record::LogEvent;
use slipway_policy::report::container_log::ContainerLog;
use slipway_policy::text::period::Period;
use std::collections::BTreeMap;

/// How long each wait has lasted, by name, so that a new attempt keeps the old deadline.
pub type Waits = BTreeMap<String, Period>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub phase: String,
    pub done: usize,
    pub total: usize,
    /// The context in which the worker acts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// The things that the operation is waiting for, each with its reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<String>,
    /// The digest of the gate, while the operation waits for approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Digest>,
    /// The plan that awaits approval, with its diff. For a stage, `results` has each stack's plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Box<crate::report::Report>>,
    /// The stage that a batch is in, or waits to begin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<slipway_policy::identity::Label>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<StackResult>,
    /// The latest events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<LogEvent>,
    /// The latest log lines of Jobs and one-shot Pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<ContainerLog>,
    #[serde(skip_serializing_if = "Waits::is_empty")]
    pub waited: Waits,
}
