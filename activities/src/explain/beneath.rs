//! Finds the contents and dependents that a terminating object waits for.

use crate::cluster::{Api, ClusterError, Filter};
use crate::observer;
use crate::task::ClusterTask;
use slipway_policy::identity::{CRD, JOB, NAMESPACE, POD, REPLICA_SET, RGD};
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::lineage;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::removal::{ListingPlace, PlaceListing};
use std::collections::BTreeSet;

const MAX_EXPANDED_OBJECTS: usize = 40;

/// Returns the objects, plus their contents and dependents that are still terminating.
pub async fn with_their_blockers(
    site: &ClusterTask,
    catalog: &Catalog,
    objects: &[Live],
) -> Vec<Live> {
    let mut all = objects.to_vec();
    for live in objects.iter().take(MAX_EXPANDED_OBJECTS) {
        let beneath = beneath(site, catalog, live).await.unwrap_or_default();
        all.extend(beneath.into_iter().filter(Live::is_terminating));
    }
    let mut seen = BTreeSet::new();
    all.retain(|live| seen.insert(live.uid().to_owned()));
    all
}

/// Lists what must go before the object can: a Namespace's contents, a CRD's instances, or an
/// owner's dependents.
pub(super) async fn beneath(
    site: &ClusterTask,
    catalog: &Catalog,
    live: &Live,
) -> Result<Vec<Live>, ClusterError> {
    let cluster = &site.cluster;
    let kinds = match &live.key {
        key if key.is(NAMESPACE) => {
            let place = BTreeSet::from([ListingPlace::Namespace(key.name.clone())]);
            let listings =
                observer::contents(site, catalog, &place).await.map_err(ClusterError::Halted)?;
            return Ok(listings.into_values().flat_map(PlaceListing::into_objects).collect());
        }
        key if key.is(CRD) => {
            return match catalog.resources().find(|resource| resource.crd_name() == key.name) {
                Some(resource) => cluster.list_live(&Api::of(resource), &Filter::default()).await,
                None => Ok(Vec::new()),
            };
        }
        key if key.is(RGD) => vec![kro::GRAPH_REVISION],
        _ if kro::is_instance(live) => {
            return crate::kro::descendants(cluster, catalog, live).await;
        }
        _ if live.meta.finalizers.iter().any(|name| name == "foregroundDeletion") => {
            vec![REPLICA_SET, JOB, POD]
        }
        _ => Vec::new(),
    };
    let mut nearby = Vec::new();
    for kind in kinds {
        if let Some(api) = Api::find(catalog, &kind.into()) {
            nearby.extend(cluster.list_live(&api, &Filter::within(live.key.namespace())).await?);
        }
    }
    let mut family = BTreeSet::from([live.uid().to_owned()]);
    lineage::add_descendants(&mut family, &nearby);
    nearby.retain(|other| family.contains(other.uid()));
    Ok(nearby)
}
