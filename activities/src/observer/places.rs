//! Lists the objects of every kind in a namespace, or at cluster scope.

use super::unknown;
use crate::cluster::{Api, Error, Filter, found};
use crate::concurrently::concurrently;
use crate::survey::FEW_NAMESPACES;
use crate::task::Site;
use slipway_contract::failure::Failure;
use slipway_policy::catalog::{Catalog, Resource, Scope};
use slipway_policy::identity::GroupKind;
use slipway_policy::live::Live;
use slipway_policy::removal::occupancy::Ignored;
use slipway_policy::removal::{Listing, Place, Unknown};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The pauses, in milliseconds, in which discovery may notice that a kind has gone.
const DISCOVERY_PAUSES: [u64; 8] = [0, 100, 250, 500, 500, 1000, 1000, 2000];

const ONE_PAGE: usize = 500;

type Listings = BTreeMap<Place, Listing>;

#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// Retry each list in full, since any kind that is not listed keeps a namespace.
    Thorough,
    /// Retry custom kinds only briefly. Missing one only changes how an owner is deleted.
    Quick,
}

pub async fn contents(
    site: &Site,
    catalog: &Catalog,
    places: &BTreeSet<Place>,
) -> Result<Listings, Failure> {
    list_all(site, catalog, places, Effort::Thorough).await
}

pub async fn neighbours(
    site: &Site,
    catalog: &Catalog,
    places: &BTreeSet<Place>,
) -> Result<Listings, Failure> {
    list_all(site, catalog, places, Effort::Quick).await
}

async fn list_all(
    site: &Site,
    catalog: &Catalog,
    places: &BTreeSet<Place>,
    effort: Effort,
) -> Result<Listings, Failure> {
    let mut listings: Listings =
        places.iter().map(|place| (place.clone(), Listing::default())).collect();
    for listing in listings.values_mut() {
        for group in &catalog.stale_groups {
            let why = format!("discovery is incomplete: no answer from API group {group}");
            listing.add_gap(GroupKind::new(group, ""), Unknown::Failed(why));
        }
    }
    let ignored = Ignored::new(&site.settings.injected, catalog);
    // A ComponentStatus is a health check that runs when it is listed, and no stored object.
    let is_wanted = |it: &&Resource| ignored.must_list(it) && !it.kind.is(("", "ComponentStatus"));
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
                    return Err(error.during(format!("list the objects of {}", api.kind)));
                }
                Err(error) => listing.add_gap(api.kind.clone(), unknown(&error)),
            }
        }
    }
    Ok(listings)
}

async fn list_kind<'p>(
    site: &Site,
    api: &Api,
    places: &'p BTreeSet<Place>,
    effort: Effort,
) -> Vec<(&'p Place, Result<Vec<Live>, Error>)> {
    let scope = if api.is_namespaced { Scope::Namespaced } else { Scope::Cluster };
    let places: Vec<&Place> = places.iter().filter(|place| place.scope() == scope).collect();
    // Most kinds have few objects in the whole cluster, and then one request serves every
    // namespace.
    if places.len() > FEW_NAMESPACES
        && let Ok(Some(all)) =
            site.cluster.list_live_if_few(api, &Filter::default(), ONE_PAGE).await
    {
        let within = |place: &Place| {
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
    site: &Site,
    api: &Api,
    place: &Place,
    effort: Effort,
) -> Result<Vec<Live>, Error> {
    let cluster = &site.cluster;
    let filter = Filter::within(place.namespace());
    if effort == Effort::Quick && !api.kind.is_built_in() {
        // A kind that is no longer served has no object that the garbage collector could delete.
        return Ok(found(cluster.list_live_impatiently(api, &filter).await)?.unwrap_or_default());
    }
    let mut listed = cluster.list_live(api, &filter).await;
    // A kind whose list answers 404 may have been deleted a moment ago.
    for pause in DISCOVERY_PAUSES {
        if !listed.as_ref().is_err_and(|error| error.has_code(404)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        let fresh = cluster.catalog().await.map_err(Error::Halted)?;
        listed = match Api::find(&fresh, &api.kind) {
            Some(api) => cluster.list_live(&api, &filter).await,
            None if fresh.stale_groups.contains(&api.kind.group) => listed,
            None => Ok(Vec::new()),
        };
    }
    listed
}
