//! Whether the release that an object's marks name is still there.

use crate::cluster::{Api, Filter};
use crate::helm::{Lookup, find_installed};
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_policy::apply::claim::Claim;
use slipway_policy::identity::GroupKind;

/// A release that may not be looked for counts as one that exists.
pub async fn exists(task: &Task, claim: &Claim) -> Result<bool, Failure> {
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
