//! Checks whether an object that the stack would adopt belongs to another tool's live release.

use super::DryRunner;
use crate::claims;
use crate::concurrently::locked;
use slipway_contract::failure::Failure;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::apply::{Ownership, TakeOver};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use tokio::sync::OnceCell;

/// A cache of which releases exist, so that each is looked up once for all its objects.
pub type ReleaseExistenceCache = Mutex<BTreeMap<ToolClaim, Arc<OnceCell<bool>>>>;

impl DryRunner<'_, '_> {
    /// Refuses an object that another tool's release still manages, unless it is being taken over.
    pub(super) async fn check_other_release(
        &self,
        change: &Change<'_>,
    ) -> Result<Option<RefusalCause>, Failure> {
        let applier = &self.preflight.applier;
        let adopted = change.live.as_ref().filter(|live| {
            applier.take_over == TakeOver::Nothing
                && applier.ownership(live) == Ownership::Unclaimed
        });
        for claim in adopted.into_iter().flat_map(ToolClaim::on) {
            if self.preflight.is_predecessor(&claim) {
                continue;
            }
            let known = locked(&self.releases).entry(claim.clone()).or_default().clone();
            if *known.get_or_try_init(|| claims::exists(self.preflight.task, &claim)).await? {
                return Ok(Some(RefusalCause::OtherRelease(claim)));
            }
        }
        Ok(None)
    }
}
