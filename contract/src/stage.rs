//! The stages of a batch.

use crate::batch::StackResult;
use crate::call::calls;
use crate::compose::compose;
use crate::input::Target;
use crate::report::Approval;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::batch::StackProgress;
use slipway_policy::batch::release::{StageChecks, StagePass};
use slipway_policy::identity::{Digest, Label};
use slipway_policy::text::period::Period;

pub const DEFAULT_VERIFY_TIMEOUT: Period = Period::seconds(3600);

/// A group of a batch's stacks that must succeed before the next group begins.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Stage")]
pub struct BatchStage {
    /// The stage's name, which its stacks give as their `stage`.
    pub name: Label,
    /// Waits for an `approve` update before the stage begins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gated: bool,
    /// How long the gate waits for an answer. Default: 48h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate_timeout: Option<Period>,
    /// How long the stage's stacks must stay ready before it passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
    /// A workflow of your own that must succeed before the stage passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
}

impl BatchStage {
    pub fn checks(&self) -> StageChecks<'_> {
        StageChecks {
            stage: &self.name,
            is_gated: self.gated,
            soaks: self.soak.is_some(),
            verified_by: self.verify.as_ref().map(|verify| verify.workflow.as_str()),
        }
    }
}

/// A workflow of your own, which must succeed after the soak.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Verify {
    /// The workflow's type name.
    pub workflow: String,
    /// The task queue to run the workflow on.
    pub task_queue: String,
    /// The time limit for the workflow. Default: 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

/// The input of a stage's `verify` workflow.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct VerifyInput {
    pub stage: Label,
    pub stacks: Vec<StackResult>,
}

/// The action that a batch takes when it fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    #[default]
    Stop,
    /// Returns each stack that the batch has changed to the revision that it had before.
    Rollback,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageResult {
    pub name: Label,
    pub standing: StackProgress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

calls! {
    /// Internal: watches one stack, and fails if it does not stay ready with this release.
    Soak(SoakInput) -> ();
    /// Internal: notes in a stack's record that its stage has passed, for a later resume.
    PassStage(PassInput) -> ();
    /// Internal: notes in some stacks' records that their release is complete.
    CompleteRelease(CompleteInput) -> ();
}

compose! {
    SoakInput { target: Target, options: SoakOptions }
}
compose! {
    PassInput { target: Target, options: PassOptions }
}
compose! {
    CompleteInput { options: CompleteOptions }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SoakOptions {
    /// The bundle that must stay deployed. `None` if an earlier run deployed the stack, and its
    /// manifests are not known here.
    pub bundle: Option<Digest>,
    pub length: Period,
    pub grace: Option<Period>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PassOptions {
    pub bundle: Digest,
    pub stage: Label,
    pub pass: Option<StagePass>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CompleteOptions {
    pub stacks: Vec<ReleasedStack>,
}

/// A stack, and the release that has deployed it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleasedStack {
    pub target: Target,
    pub release: String,
}
