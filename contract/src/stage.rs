//! The stages of a batch.

use crate::batch::StackResult;
use crate::call::calls;
use crate::compose::compose;
use crate::input::Target;
use crate::report::Approval;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::batch::Standing;
use slipway_policy::identity::{Digest, Label};
use slipway_policy::period::Period;
use slipway_policy::release::{Checks, Pass};

pub const DEFAULT_VERIFY_TIMEOUT: Period = Period::seconds(3600);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Stage {
    pub name: Label,
    /// Holds for an `approve` update before the stage begins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gated: bool,
    /// Default: 48h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate_timeout: Option<Period>,
    /// How long its stacks must stay ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
}

impl Stage {
    pub fn checks(&self) -> Checks<'_> {
        Checks {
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
    pub workflow: String,
    pub task_queue: String,
    /// Default: 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

/// What a stage's `verify` workflow is given.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct VerifyInput {
    pub stage: Label,
    pub stacks: Vec<StackResult>,
}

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
    pub standing: Standing,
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
    /// None for a stack that was done earlier, and whose manifests are not known here.
    pub bundle: Option<Digest>,
    pub length: Period,
    pub grace: Option<Period>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PassOptions {
    pub bundle: Digest,
    pub stage: Label,
    pub pass: Option<Pass>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CompleteOptions {
    pub stacks: Vec<Released>,
}

/// A stack, and the release that has deployed it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    pub target: Target,
    pub release: String,
}
