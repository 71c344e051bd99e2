//! The inputs of the workflows that take what they do from the stack's record.

use super::{Applying, Patience, PruneMode, Target};
use crate::compose::compose;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::Digest;
use slipway_policy::period::Period;
use slipway_policy::record::Verb;

compose! {
    /// The input of `slipway.Retry`.
    RetryInput { target: Target, options: RetryOptions }
}
compose! {
    /// The input of `slipway.Rollback`.
    RollbackInput { target: Target, applying: Applying, patience: Patience, options: RollbackOptions }
}
compose! {
    /// The input of `slipway.Restore`.
    RestoreInput { target: Target, patience: Patience, options: RestoreOptions }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryOptions {
    /// `deploy` or `teardown`: refuses to repeat the other.
    pub only: Option<Verb>,
    /// Where the record is lost, confirms the teardown of a stack that is half deleted.
    pub yes: bool,
    /// Set by `retry --all`.
    #[schemars(skip)]
    pub seen: Option<SeenRetry>,
}

/// What `retry --all` has previewed for one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenRetry {
    /// The operation to repeat. If another has run since, nothing is.
    pub last: Option<String>,
    /// What its teardown would delete, if a person has read that.
    pub shown: Option<slipway_policy::record::ApprovalList>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackOptions {
    /// Default: the last good one that differs from the current.
    pub revision: Option<u32>,
    /// In place of `revision`: the id of a deploy's workflow, or a batch's `release`. The stack
    /// returns to what it had before that, unless someone has deployed it since.
    pub undo: Option<String>,
    /// Set by a batch: what has failed.
    #[schemars(skip)]
    pub setback: Option<slipway_policy::record::Setback>,
    /// Default: as the deploy that this undoes.
    pub prune: Option<PruneMode>,
    pub no_wait: bool,
    /// Holds for an `approve` update before the first write.
    pub gated: bool,
    /// The `plan` of a plan of that revision.
    pub expect: Option<Digest>,
    /// Default: 48h.
    pub gate_timeout: Option<Period>,
    /// A note for the revision, which `history` shows.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreOptions {
    pub no_wait: bool,
}
