//! Whether another tool's live release has an object that the stack would adopt.

use super::Judge;
use crate::cluster::{Api, Filter};
use crate::concurrently::locked;
use crate::helm::{Lookup, find_installed};
use slipway_contract::failure::Failure;
use slipway_policy::apply::cause::Cause;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::claim::Claim;
use slipway_policy::apply::{Ownership, TakeOver};
use slipway_policy::identity::GroupKind;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use tokio::sync::OnceCell;

/// Whether each release exists. A release has many objects, and is looked for once.
pub type Releases = Mutex<BTreeMap<Claim, Arc<OnceCell<bool>>>>;

impl Judge<'_, '_> {
    pub(super) async fn other_release(
        &self,
        change: &Change<'_>,
    ) -> Result<Option<Cause>, Failure> {
        let applier = &self.preflight.applier;
        let adopted = change.live.as_ref().filter(|live| {
            applier.take_over == TakeOver::Nothing
                && applier.ownership(live) == Ownership::Unclaimed
        });
        for claim in adopted.into_iter().flat_map(Claim::on) {
            if self.preflight.is_predecessor(&claim) {
                continue;
            }
            let known = locked(&self.releases).entry(claim.clone()).or_default().clone();
            if *known.get_or_try_init(|| self.exists(&claim)).await? {
                return Ok(Some(Cause::OtherRelease(claim)));
            }
        }
        Ok(None)
    }

    /// A release that may not be looked for counts as one that exists.
    async fn exists(&self, claim: &Claim) -> Result<bool, Failure> {
        let task = self.preflight.task;
        let (kind, namespace, name) = match claim {
            Claim::Helm(release) => {
                return Ok(!matches!(find_installed(task, release).await?, Lookup::Absent));
            }
            Claim::Flux(owner) => (owner.kind.clone(), owner.namespace(), &owner.name),
            Claim::Argo { name } => (GroupKind::new("argoproj.io", "Application"), None, name),
        };
        let Some(api) = Api::find(&*task.cluster.catalog_for([&kind].into()).await?, &kind) else {
            return Ok(false);
        };
        match task.cluster.list_live(&api, &Filter::within(namespace)).await {
            Ok(owners) => Ok(owners.iter().any(|owner| owner.key.name == *name)),
            Err(error) if error.is_outage() => Err(error.during(format!("look for {claim}"))),
            Err(_) => Ok(true),
        }
    }
}
