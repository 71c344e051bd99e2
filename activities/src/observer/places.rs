//! Lists the objects of every kind in a namespace, or at cluster scope.

use super::unknown;
use crate::cluster::{Api, ClusterError, Filter, none_if_404};
use crate::concurrently::concurrently;
use crate::survey::MAX_NAMESPACE_LISTS;
use crate::task::ClusterTask;
use slipway_contract::failure::Failure;
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::catalog::{ApiResource, Catalog, ResourceScope};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::removal::occupancy::IgnoredOccupants;
use slipway_policy::removal::{ListingPlace, PlaceListing, UnknownFact};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The pauses, in milliseconds, in which discovery may notice that a kind has gone.
const DISCOVERY_PAUSES: [u64; 8] = [0, 100, 250, 500, 500, 1000, 1000, 2000];

const PAGE_SIZE: usize = 500;

type Listings = BTreeMap<ListingPlace, PlaceListing>;

#[derive(Clone, Copy, PartialEq)]
enum ListEffort {
    /// Retry each list in full, since any kind that is not listed keeps a namespace.
    Thorough,
    /// Retry custom kinds only briefly. Missing one only changes how an owner is deleted.
    Quick,
}

pub async fn contents(
    site: &ClusterTask,
    catalog: &Catalog,
    places: &BTreeSet<ListingPlace>,
) -> Result<Listings, Failure> {
    list_all(site, catalog, places, ListEffort::Thorough).await
}

pub async fn neighbours(
    site: &ClusterTask,
    catalog: &Catalog,
    places: &BTreeSet<ListingPlace>,
) -> Result<Listings, Failure> {
    list_all(site, catalog, places, ListEffort::Quick).await
}

async fn list_all(
    site: &ClusterTask,
    catalog: &Catalog,
    places: &BTreeSet<ListingPlace>,
    effort: ListEffort,
) -> Result<Listings, Failure> {
    let mut listings: Listings =
        places.iter().map(|place| (place.clone(), PlaceListing::default())).collect();
    for listing in listings.values_mut() {
        for group in &catalog.stale_groups {
            let why = format!("discovery is incomplete: no answer from API group {group}");
            listing.add_gap(GroupKind::new(group, ""), UnknownFact::Failed(why));
        }
    }
    let ignored = IgnoredOccupants::new(&site.settings.injected, catalog);
    // A ComponentStatus is a health check that runs when it is listed, and no stored object.
    let is_wanted =
        |it: &&ApiResource| ignored.must_list(it) && !it.kind.is(("", "ComponentStatus"));
    let apis: Vec<Api> = catalog.resources().filter(is_wanted).map(Api::of).collect();
    let lists = concurrently(apis.iter().map(|api| list_kind(site, api, places, effort))).await;
    for (api, lists) in apis.iter().zip(lists) {
        for (place, listed) in lists {
            let listing = listings.entry(place.clone()).or_default();
            match listed {
                Ok(objects) => {
                    for live in objects {
                        listing.add(live);
                    }
                }
                Err(error) if error.is_outage() => {
                    return Err(error.into_failure(format!("list the objects of {}", api.kind)));
                }
                Err(error) => listing.add_gap(api.kind.clone(), unknown(&error)),
            }
        }
    }
    Ok(listings)
}

async fn list_kind<'p>(
    site: &ClusterTask,
    api: &Api,
    places: &'p BTreeSet<ListingPlace>,
    effort: ListEffort,
) -> Vec<(&'p ListingPlace, Result<Vec<Live>, ClusterError>)> {
    let scope = if api.is_namespaced { ResourceScope::Namespaced } else { ResourceScope::Cluster };
    let places: Vec<&ListingPlace> = places.iter().filter(|place| place.scope() == scope).collect();
    // Most kinds have few objects in the whole cluster, and then one request serves every
    // namespace.
    if places.len() > MAX_NAMESPACE_LISTS
        && let Ok(Some(all)) =
            site.cluster.list_live_if_few(api, &Filter::default(), PAGE_SIZE).await
    {
        let within = |place: &ListingPlace| {
            let is_here =
                |live: &&Live| place.namespace().is_none_or(|it| live.key.namespace() == Some(it));
            Ok(all.iter().filter(is_here).cloned().collect())
        };
        return places.into_iter().map(|place| (place, within(place))).collect();
    }
    let lists = concurrently(places.iter().map(|place| list_one(site, api, place, effort))).await;
    places.into_iter().zip(lists).collect()
}

async fn list_one(
    site: &ClusterTask,
    api: &Api,
    place: &ListingPlace,
    effort: ListEffort,
) -> Result<Vec<Live>, ClusterError> {
    let cluster = &site.cluster;
    let filter = Filter::within(place.namespace());
    if effort == ListEffort::Quick && !api.kind.is_built_in() {
        // A kind that is no longer served has no object that the garbage collector could delete.
        return Ok(none_if_404(cluster.list_live_with_short_retries(api, &filter).await)?
            .unwrap_or_default());
    }
    let mut listed = cluster.list_live(api, &filter).await;
    // A kind whose list answers 404 may have been deleted a moment ago.
    for pause in DISCOVERY_PAUSES {
        if !listed.as_ref().is_err_and(|error| error.has_code(404)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        let fresh = cluster.catalog().await.map_err(ClusterError::Halted)?;
        listed = match Api::find(&fresh, &api.kind) {
            Some(api) => cluster.list_live(&api, &filter).await,
            None if fresh.stale_groups.contains(&api.kind.group) => listed,
            None => Ok(Vec::new()),
        };
    }
    listed
}
