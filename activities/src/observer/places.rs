//! Listing every kind in a namespace, or outside all namespaces.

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

/// In milliseconds, for discovery to notice that a kind has gone.
const DISCOVERY_PAUSES: [u64; 8] = [0, 100, 250, 500, 500, 1000, 1000, 2000];

const ONE_PAGE: usize = 500;

type Listings = BTreeMap<Place, Listing>;

#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// Any gap keeps a namespace.
    Thorough,
    /// A gap in someone's custom kind only changes how an owner is deleted, so it is not worth waiting for.
    Quick,
}

pub async fn contents(
    task: &Site,
    catalog: &Catalog,
    places: &BTreeSet<Place>,
) -> Result<Listings, Failure> {
    list_all(task, catalog, places, Effort::Thorough).await
}

pub async fn neighbours(
    task: &Site,
    catalog: &Catalog,
    places: &BTreeSet<Place>,
) -> Result<Listings, Failure> {
    list_all(task, catalog, places, Effort::Quick).await
}

async fn list_all(
    task: &Site,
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
    let ignored = Ignored::new(&task.settings.injected, catalog);
    // A ComponentStatus is a health check that runs when it is listed, and no stored object.
    let is_wanted = |it: &&Resource| ignored.must_list(it) && !it.kind.is(("", "ComponentStatus"));
    let apis: Vec<Api> = catalog.resources().filter(is_wanted).map(Api::of).collect();
    let lists = concurrently(apis.iter().map(|api| list_kind(task, api, places, effort))).await;
    for (api, lists) in apis.iter().zip(lists) {
        for (place, listed) in lists {
            let listing = listings.entry(place.clone()).or_default();
            match listed {
                Ok(objects) => objects.into_iter().for_each(|live| listing.add(live)),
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
    task: &Site,
    api: &Api,
    places: &'p BTreeSet<Place>,
    effort: Effort,
) -> Vec<(&'p Place, Result<Vec<Live>, Error>)> {
    let scope = if api.is_namespaced { Scope::Namespaced } else { Scope::Cluster };
    let places: Vec<&Place> = places.iter().filter(|place| place.scope() == scope).collect();
    // Most kinds have few objects in the whole cluster, and then one request serves every namespace.
    if places.len() > FEW_NAMESPACES
        && let Ok(Some(all)) =
            task.cluster.list_live_if_few(api, &Filter::default(), ONE_PAGE).await
    {
        let within = |place: &Place| {
            let is_here =
                |live: &&Live| place.namespace().is_none_or(|it| live.key.namespace() == Some(it));
            Ok(all.iter().filter(is_here).cloned().collect())
        };
        return places.into_iter().map(|place| (place, within(place))).collect();
    }
    let lists = concurrently(places.iter().map(|place| list_one(task, api, place, effort))).await;
    places.into_iter().zip(lists).collect()
}

async fn list_one(
    task: &Site,
    api: &Api,
    place: &Place,
    effort: Effort,
) -> Result<Vec<Live>, Error> {
    let (cluster, filter) = (&task.cluster, Filter::within(place.namespace()));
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
