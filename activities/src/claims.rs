//! Finds the Helm release, Argo CD Application or Flux object that an object's marks name.

use crate::cluster::{Api, ClusterError, Filter};
use crate::helm::{HelmLookup, find_installed};
use crate::task::ClusterTask;
use slipway_contract::failure::Failure;
use slipway_policy::adoption::{APPLICATION, Reconciler};
use slipway_policy::apply::claim::ToolClaim;

/// Whether the claimed release exists. If the caller may not look for it, it is assumed to.
pub async fn exists(site: &ClusterTask, claim: &ToolClaim) -> Result<bool, Failure> {
    if let ToolClaim::Helm(release) = claim {
        return Ok(!matches!(find_installed(site, release).await?, HelmLookup::Absent));
    }
    match list(site, claim).await {
        Ok(found) => Ok(!found.is_empty()),
        Err(error) if error.is_outage() => Err(error.into_failure(format!("look for {claim}"))),
        Err(_) => Ok(true),
    }
}

/// Lists the Argo CD or Flux objects behind a claim. Several Applications may have one name.
pub async fn reconcilers(
    site: &ClusterTask,
    claim: &ToolClaim,
) -> Result<Vec<Reconciler>, Failure> {
    match list(site, claim).await {
        Err(error) if error.has_code(403) => {
            site.journal.warn(format!("{claim} may not be read, and may put objects back"));
            Ok(Vec::new())
        }
        found => found.map_err(|error| error.into_failure(format!("look for {claim}"))),
    }
}

async fn list(site: &ClusterTask, claim: &ToolClaim) -> Result<Vec<Reconciler>, ClusterError> {
    let (kind, namespace, name) = match claim {
        ToolClaim::Helm(_) => return Ok(Vec::new()),
        ToolClaim::Flux(owner) => (owner.kind.clone(), owner.namespace(), &owner.name),
        ToolClaim::Argo { name } => (APPLICATION.into(), None, name),
    };
    let catalog = site.cluster.catalog_for([&kind].into()).await.map_err(ClusterError::Halted)?;
    let Some(api) = Api::find(&catalog, &kind) else { return Ok(Vec::new()) };
    let named = Filter::within(namespace).with_field("metadata.name", name);
    Ok(site.cluster.list(&api, &named).await?.into_iter().map(Reconciler).collect())
}
