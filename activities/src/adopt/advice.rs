//! Suggests what to adopt when a command finds objects that another tool has deployed.

use crate::claims;
use crate::cluster::{Api, Filter};
use crate::task::{ClusterTask, StackTask};
use slipway_policy::adoption::{AdoptionSource, is_reserved};
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::helm::{OWNER, OWNER_HELM, ReleaseId};
use slipway_policy::identity::{NAMESPACE, SECRET};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

/// Finds the Helm releases that have the stack's name. Searches all namespaces or, if that fails,
/// the default one.
pub async fn helm_releases_with_stack_name(task: &StackTask) -> BTreeSet<ReleaseId> {
    let list = async |namespace| {
        let filter = Filter::within(namespace)
            .labelled(format!("{OWNER}={OWNER_HELM},name={}", task.stack.name));
        task.cluster.list_live_with_short_retries(&Api::known(SECRET), &filter).await
    };
    let records = match list(None).await {
        Err(_) => list(Some(task.cluster.default_namespace())).await,
        listed => listed,
    };
    records.iter().flatten().filter_map(|record| ReleaseId::of_record(&record.key)).collect()
}

/// Returns the other tool that manages the object, and the source to adopt in order to tear it
/// down. `known` caches the sources, so that each release is read once.
pub async fn managing_tool(
    site: &ClusterTask,
    live: &Live,
    known: &mut BTreeMap<ToolClaim, Option<AdoptionSource>>,
) -> (Option<ToolClaim>, Option<AdoptionSource>) {
    if marks::labelled_stack(live).is_some() || marks::holders(live).next().is_some() {
        return (None, None);
    }
    // Helm's claim comes last, and is the one to adopt where Flux drives Helm.
    let claim = ToolClaim::on_any(live).pop();
    let mut source = None;
    if let Some(claim) = &claim {
        if !known.contains_key(claim) {
            known.insert(claim.clone(), adoption_source_of(site, claim).await);
        }
        source.clone_from(&known[claim]);
    }
    let is_stuck_namespace = live.key.is(NAMESPACE)
        && live.is_terminating()
        && !is_reserved(&live.key.name, &[site.settings.record_namespace.as_str()]);
    (claim, source.or(is_stuck_namespace.then(|| AdoptionSource::Namespace(live.key.name.clone()))))
}

async fn adoption_source_of(site: &ClusterTask, claim: &ToolClaim) -> Option<AdoptionSource> {
    match claim {
        ToolClaim::Helm(release) => Some(AdoptionSource::Helm(release.clone())),
        _ => claims::reconcilers(site, claim).await.ok()?.first()?.as_source(),
    }
}
