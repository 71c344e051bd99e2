//! Everything that is in a namespace.

use crate::cluster::{Api, Error, Filter, found};
use crate::concurrently::concurrently;
use crate::task::Task;
use slipway_policy::catalog::Catalog;
use slipway_policy::live::{Live, Owner};
use slipway_policy::removal::occupancy::{Census, Contents, Counting, Ignored, needs_body};
use slipway_policy::text::some_of;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// In milliseconds. They are many because, where CRDs come and go, each listing may miss another.
const DISCOVERY_PAUSES: [u64; 10] = [0, 100, 250, 250, 500, 500, 500, 1000, 1000, 2000];

/// As far as it can be listed, with the first reason why that is not all.
pub async fn list_all(
    task: &Task,
    catalog: &Catalog,
    namespace: &str,
) -> (Vec<Live>, Option<Error>) {
    let ignored = Ignored::new(&task.settings.injected, catalog);
    let apis: Vec<Api> =
        catalog.resources().filter(|resource| ignored.must_list(resource)).map(Api::of).collect();
    let filter = Filter::within(Some(namespace));
    let stale = (!catalog.stale_groups.is_empty()).then(|| {
        Error::doubt(format!(
            "discovery is incomplete: no answer from API group {}",
            some_of(&catalog.stale_groups)
        ))
    });
    let (mut objects, mut doubt) = (Vec::new(), stale);
    for listed in concurrently(apis.iter().map(|api| task.cluster.list_live(api, &filter))).await {
        match listed {
            Ok(more) => objects.extend(more),
            Err(error) => doubt = doubt.or(Some(error)),
        }
    }
    (objects, doubt)
}

/// A kind whose list answers 404 may have been deleted a moment ago. Discovery tells, once it has
/// caught up.
async fn list_whole(task: &Task, catalog: &Catalog, namespace: &str) -> Result<Vec<Live>, Error> {
    let (mut objects, mut doubt) = list_all(task, catalog, namespace).await;
    for pause in DISCOVERY_PAUSES {
        if !doubt.as_ref().is_some_and(|error| error.has_code(404)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
        let fresh = task.cluster.catalog().await.map_err(Error::Halted)?;
        (objects, doubt) = list_all(task, &fresh, namespace).await;
    }
    doubt.map_or(Ok(objects), Err)
}

/// Who is in a namespace, once the objects in `going` are taken as deleted.
/// `seen` carries resourceVersions from one census to the next, to tell whether a Lease is renewed.
pub async fn census(
    task: &Task,
    catalog: &Catalog,
    namespace: &str,
    going: impl Fn(&Live) -> bool,
    seen: &mut BTreeMap<String, String>,
    gone: &BTreeSet<String>,
) -> Result<Census, Error> {
    let objects = list_whole(task, catalog, namespace).await?;
    let mut contents = Contents::default();
    for live in objects.iter().filter(|live| needs_body(live)) {
        let Some(api) = Api::find(catalog, &live.key.kind) else { continue };
        contents.bodies.extend(
            task.cluster.get_key(&api, &live.key).await?.map(|body| (live.key.clone(), body)),
        );
    }
    contents.vanished_owners = vanished_owners(task, catalog, namespace, &objects).await?;
    let mut all_going = gone.clone();
    all_going.extend(objects.iter().filter(|live| going(live)).map(|live| live.uid().to_owned()));
    let versions = objects
        .iter()
        .map(|live| (live.uid().to_owned(), live.meta.resource_version.clone()))
        .collect();
    contents.objects = objects;
    let ignored = Ignored::new(&task.settings.injected, catalog);
    let census = Counting {
        stack: &task.stack,
        ignored: &ignored,
        going: &all_going,
        seen,
        now: task.cluster.now(),
    }
    .census(contents);
    *seen = versions;
    Ok(census)
}

/// The garbage collector will delete whatever has only these for owners.
async fn vanished_owners(
    task: &Task,
    catalog: &Catalog,
    namespace: &str,
    objects: &[Live],
) -> Result<BTreeSet<String>, Error> {
    let present: BTreeSet<&str> = objects.iter().map(Live::uid).collect();
    let named = objects
        .iter()
        .flat_map(|live| &live.meta.owner_references)
        .filter(|owner| !present.contains(owner.uid.as_str()));
    let owners: BTreeMap<&str, &Owner> = named.map(|owner| (owner.uid.as_str(), owner)).collect();
    let answers =
        concurrently(owners.values().map(|owner| has_vanished(task, catalog, namespace, owner)))
            .await;
    let answers = answers.into_iter().collect::<Result<Vec<bool>, _>>()?;
    Ok(owners
        .into_keys()
        .zip(answers)
        .filter(|(_, has_vanished)| *has_vanished)
        .map(|(uid, _)| uid.to_owned())
        .collect())
}

/// The collector leaves alone an object whose owner's kind is not served, and so do we.
async fn has_vanished(
    task: &Task,
    catalog: &Catalog,
    namespace: &str,
    owner: &Owner,
) -> Result<bool, Error> {
    let Some(api) = Api::find(catalog, &owner.group_kind()) else { return Ok(false) };
    let live =
        found(task.cluster.get_live(&api, &api.kind.named(Some(namespace), &owner.name)).await)?
            .flatten();
    Ok(live.is_none_or(|live| live.uid() != owner.uid))
}

/// Whether the garbage collector is about to delete the object.
pub async fn is_orphan(task: &Task, catalog: &Catalog, live: &Live) -> Result<bool, Error> {
    for owner in &live.meta.owner_references {
        if !has_vanished(task, catalog, live.key.namespace().unwrap_or_default(), owner).await? {
            return Ok(false);
        }
    }
    Ok(!live.meta.owner_references.is_empty())
}
