//! The types of `slipway.Approve` and `slipway.Reject`, which find a waiting gate and answer it.
//!
//! Finding and answering are separate calls, so that a retry cannot answer a gate that has opened
//! since.

use crate::batch::StackResult;
use crate::call::{CallTarget, calls};
use crate::compose::compose;
use crate::input::GateAnswer;
use crate::item::{Action, Item};
use crate::report::Report;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::{Digest, Label};
use std::collections::BTreeMap;

calls! {
    /// Internal: finds the gate, and what it holds back.
    FindGate(AnswerInput) -> WaitingGate;
    /// Internal: sends the update to the workflow that waits.
    SendAnswer(SendInput) -> ();
}

compose! {
    /// The input of `slipway.Approve` and of `slipway.Reject`.
    AnswerInput { place: CallTarget, options: AnswerOptions }
}

compose! {
    SendInput { options: SendOptions }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AnswerOptions {
    /// The stack that waits at a gate, or one that the waiting stage of a batch will deploy.
    pub stack: Option<String>,
    /// The workflow id of a batch whose stage waits. Give it in place of `stack`.
    pub workflow_id: Option<String>,
    /// The reason for the answer, which is recorded.
    pub reason: Option<String>,
    /// The digest of the gate that was shown. If given, the answer applies to no other gate.
    pub gate: Option<Digest>,
}

/// An `approve` or `reject` update, and the workflow to send it to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SendOptions {
    pub workflow_id: String,
    pub approved: bool,
    pub answer: GateAnswer,
    /// Makes the update idempotent: Temporal accepts each id only once.
    pub update_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingGate {
    pub workflow_id: String,
    pub gate: Option<Digest>,
    pub held: GatedWork,
}

/// The work that waits for approval at a gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GatedWork {
    Stack { name: Label, plan: Box<Report> },
    Stage { name: Label, stacks: Vec<StackResult>, plans: Vec<Report> },
}

/// The answer that a gate accepted, and the work that it covers.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Answered {
    /// The workflow that waited.
    pub workflow_id: String,
    pub approved: bool,
    pub answer: GateAnswer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<Label>,
    /// The objects that the stack's operation will change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<Vec<Item>>,
    /// The number of objects for each action. It is complete even if `objects` is truncated.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<Action, usize>,
    /// The digest of the manifests, if the gate held back a whole deploy and not only deletes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Label>,
    /// The stage's stacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stacks: Option<Vec<StackResult>>,
    /// The plans of the stage's stacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plans: Option<Vec<Report>>,
}

impl WaitingGate {
    /// Returns an update that answers this gate and no later one.
    pub fn update(&self, input: &AnswerInput, approved: bool) -> SendOptions {
        let answer = GateAnswer {
            by: input.place.by.clone(),
            reason: input.options.reason.clone(),
            gate: input.options.gate.clone().or(self.gate.clone()),
        };
        SendOptions { workflow_id: self.workflow_id.clone(), approved, answer, update_id: None }
    }
}

impl Answered {
    /// Counts the objects that the stack's operation will change.
    pub fn count(&self) -> usize {
        let changes = self.counts.iter().filter(|(action, _)| action.changes_something());
        changes.map(|(_, count)| count).sum::<usize>().max(self.objects.iter().flatten().count())
    }

    pub fn new(sent: SendOptions, held: GatedWork) -> Self {
        let SendOptions { workflow_id, approved, answer, .. } = sent;
        let answered = Self { workflow_id, approved, answer, ..Self::default() };
        match held {
            GatedWork::Stack { name, plan } => {
                let changes = plan.items().filter(|item| item.action.changes_something());
                Self {
                    stack: Some(name),
                    objects: Some(changes.cloned().collect()),
                    bundle: plan.bundle.clone().filter(|_| plan.is_plan_of_deploy()),
                    counts: plan.counts,
                    ..answered
                }
            }
            GatedWork::Stage { name, stacks, plans } => {
                Self { stage: Some(name), stacks: Some(stacks), plans: Some(plans), ..answered }
            }
        }
    }
}
