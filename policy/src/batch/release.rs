//! Tracks which stages of a release have passed, so that a resume may skip them.
//!
//! A stage's approval, soak and verification vouch for the whole release, and not only for the
//! stage's own stacks: they are what lets the later stages begin.

use crate::identity::{Digest, Label};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The length of a pass's digest. It is short, since the passes of all stacks share one payload.
const DIGEST_DIGITS: usize = 16;

/// One stack of a release.
#[derive(Serialize)]
pub struct ReleaseStack<'a> {
    pub name: &'a Label,
    /// The stack's context, or else its task queue.
    pub place: Option<&'a str>,
    pub stage: Option<&'a Label>,
    /// The source that names its stored manifests.
    pub source: Option<&'a Value>,
}

/// The checks that a stage requires. Durations are left out, since they may change between runs.
#[derive(Serialize)]
pub struct StageChecks<'a> {
    pub stage: &'a Label,
    pub is_gated: bool,
    pub soaks: bool,
    pub verified_by: Option<&'a str>,
}

/// The digest of all that a release deploys, in whichever order its file lists the stacks.
pub struct ReleaseDigest(Digest);

impl ReleaseDigest {
    pub fn of<'a>(components: impl IntoIterator<Item = ReleaseStack<'a>>) -> Self {
        let lines: BTreeSet<String> =
            components.into_iter().map(|component| json!(component).to_string()).collect();
        Self(Digest::of(json!(lines).to_string().as_bytes()))
    }

    /// Returns the proof that this release has passed those checks.
    pub fn pass(&self, checks: &StageChecks, at: Timestamp) -> StagePass {
        StagePass { of: self.pass_digest(checks), at }
    }

    fn pass_digest(&self, checks: &StageChecks) -> String {
        Digest::of(json!([self.0, checks]).to_string().as_bytes()).short(DIGEST_DIGITS).to_owned()
    }

    /// Counts the leading stages that this release has passed. Each comes with its stacks' passes.
    ///
    /// Once a stage has run again, what the later ones had passed before no longer counts.
    pub fn stages_passed(&self, stages: &[(StageChecks, Vec<Option<StagePass>>)]) -> usize {
        let mut previous = None;
        for (index, (checks, passes)) in stages.iter().enumerate() {
            let subject = self.pass_digest(checks);
            let holds = |pass: &StagePass| pass.of == subject && Some(pass.at) >= previous;
            if !passes.iter().all(|pass| pass.as_ref().is_some_and(holds)) {
                return index;
            }
            previous = passes.iter().flatten().map(|pass| pass.at).max();
        }
        stages.len()
    }
}

/// The proof that a stage has passed in one release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StagePass {
    /// A digest of every stack's manifests, and of the stage's checks.
    of: String,
    at: Timestamp,
}
