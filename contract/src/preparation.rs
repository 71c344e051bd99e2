//! What a batch has done for the stacks of one task queue, before any of them starts.

use crate::batch::BatchStack;
use crate::call::calls;
use crate::compose::compose;
use crate::report::Report;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::{Digest, Label, StackRef};
use slipway_policy::record::Provenance;
use slipway_policy::release::Pass;

calls! {
    /// Internal. Its result has an entry for each stack, in order.
    PrepareBatch(PrepareInput) -> Vec<Prepared>;
}

compose! {
    PrepareInput { work: Work }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub stacks: Vec<BatchStack>,
    #[serde(default)]
    pub steps: Vec<Preparation>,
    /// How many stacks there are on all task queues. Their previews share one payload.
    pub batch_size: usize,
}

/// Every stack's manifests are read first, unless it is to be torn down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Preparation {
    /// Returns each plan, whatever its verdict.
    Plan,
    /// Fails if a plan does.
    RequirePlan,
    /// Fails if a plan does, and otherwise returns each.
    ShowPlan,
    /// Fails unless each stack's `expect` is its plan, and stores what that deletes.
    ConfirmPlan,
    /// Stores each bundle in its stack's record.
    Pin,
    PreviewTeardown,
    /// Fails unless each stack's `expect` is its preview, and stores what that covers.
    ConfirmTeardown,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prepared {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Report>,
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub counts: std::collections::BTreeMap<crate::item::Action, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<Digest>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    pub bundle: Digest,
    pub record_uid: String,
    /// Each worker may have another default.
    pub record_namespace: Option<Label>,
    pub provenance: Option<Provenance>,
    /// By the cluster's clock. A deploy that is started later supersedes this one.
    pub requested: Timestamp,
    /// The last operation succeeded with this very bundle.
    pub is_deployed: bool,
    /// What its record names beyond the batch, and so the batch does not take away.
    pub also_depends_on: Vec<StackRef>,
    pub passed_stage: Option<Label>,
    pub pass: Option<Pass>,
    /// The unfinished release that made its latest revision.
    pub release: Option<String>,
}
