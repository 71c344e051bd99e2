//! The result of one stack of a batch.

use super::BatchStack;
use crate::failure::Failure;
use crate::item::Action;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::batch::StackProgress;
use slipway_policy::batch::release::StagePass;
use slipway_policy::identity::{Digest, Label};
use slipway_policy::record::Undo;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StackResult {
    pub name: Label,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_queue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Label>,
    pub standing: StackProgress,
    /// The stack's stage has passed, including its soak and its verification.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed: bool,
    /// The release in which the stage passed. Resuming another release repeats the stage's checks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass: Option<StagePass>,
    /// The unfinished release that deployed the stack. A resume continues that release, and a
    /// rollback undoes all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// No worker polled the stack's task queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreachable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outputs: BTreeMap<String, Value>,
    /// The result of the stack's rollback, with `onFailure: rollback`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Undo>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rollback_reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow_id: Option<String>,
    /// The number of objects for each action. Until the stack starts, these are its plan's counts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<Action, usize>,
    /// The teardown retained an object that the stack created.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept_something: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The stack's failure, with the start of its evidence. Only a batch's first failures have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

impl StackResult {
    pub fn revoke_pass(&mut self) {
        self.passed = false;
        self.pass = None;
    }
}

impl std::fmt::Display for StackResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.context.as_ref().or(self.task_queue.as_ref()) {
            Some(place) => write!(f, "{} ({place})", self.name),
            None => write!(f, "{}", self.name),
        }
    }
}

impl BatchStack {
    pub fn is(&self, result: &StackResult) -> bool {
        let place = result.context.as_deref().or(result.task_queue.as_deref());
        (self.name(), self.place()) == (&result.name, place)
    }

    /// Returns the result of tearing down a stack that does not exist.
    pub fn absent(&self) -> StackResult {
        StackResult {
            reason: "there is no such stack".to_owned(),
            ..self.result(StackProgress::Succeeded)
        }
    }

    pub fn result(&self, standing: StackProgress) -> StackResult {
        StackResult {
            name: self.name().clone(),
            context: self.deploy.target.context.clone(),
            task_queue: self.task_queue.clone(),
            stage: self.stage.clone(),
            standing,
            passed: false,
            pass: None,
            release: None,
            unreachable: false,
            bundle: None,
            revision: None,
            outputs: BTreeMap::new(),
            rollback: None,
            rollback_reason: String::new(),
            workflow_id: None,
            counts: BTreeMap::new(),
            kept_something: false,
            reason: String::new(),
            error: None,
        }
    }
}
