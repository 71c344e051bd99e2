//! The inputs of retry, rollback and restore, which take their work from the stack's record.

use super::{ApplyFlags, PruneMode, Target, WaitOptions};
use crate::compose::compose;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::Digest;
use slipway_policy::record::Verb;
use slipway_policy::text::period::Period;

compose! {
    /// The input of `slipway.Retry`.
    RetryInput { target: Target, options: RetryOptions }
}
compose! {
    /// The input of `slipway.Rollback`.
    RollbackInput { target: Target, applying: ApplyFlags, wait_options: WaitOptions, options: RollbackOptions }
}
compose! {
    /// The input of `slipway.Restore`.
    RestoreInput { target: Target, wait_options: WaitOptions, options: RestoreOptions }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryOptions {
    /// Retries only this kind of operation, `deploy` or `teardown`, and refuses the other.
    pub only: Option<Verb>,
    /// Confirms the teardown of a half-deleted stack whose record is lost.
    pub yes: bool,
    /// The preview that the retry is bound to. Set by `retry --all`.
    #[schemars(skip)]
    pub seen: Option<SeenRetry>,
}

/// The retry that `retry --all` previewed for one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenRetry {
    /// The id of the operation to repeat. If another has run since, nothing is repeated.
    pub last: Option<String>,
    /// The objects that the teardown would delete, if a person has read that list.
    pub shown: Option<slipway_policy::record::ApprovalList>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackOptions {
    /// The revision to return to. Default: the last good one that differs from the current one.
    pub revision: Option<u32>,
    /// The deploy to undo, by its workflow id or its batch's `release`. Give it in place of
    /// `revision`. The stack returns to what it had before, unless it has been deployed since.
    pub undo: Option<String>,
    /// The failure that made the rollback necessary. Set by a batch.
    #[schemars(skip)]
    pub setback: Option<slipway_policy::record::RevisionFailure>,
    /// The prune mode. Default: that of the deploy that this undoes.
    pub prune: Option<PruneMode>,
    /// Skips the wait for readiness, even between waves.
    pub no_wait: bool,
    /// Waits for an `approve` update before the first write.
    pub gated: bool,
    /// The digest of a plan of that revision, from its `plan` field.
    pub expect: Option<Digest>,
    /// How long a gate waits for an answer. Default: 48h.
    pub gate_timeout: Option<Period>,
    /// A note for the revision, which `history` shows.
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreOptions {
    /// Skips the wait for readiness, even between waves.
    pub no_wait: bool,
}
