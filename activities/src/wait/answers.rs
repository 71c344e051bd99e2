//! Asks the cluster what a verdict needs beyond the watched objects.

use crate::cluster::{Api, ClusterError, Filter, WatchTarget};
use crate::concurrently::concurrently;
use crate::task::ClusterTask;
use futures::StreamExt;
use slipway_policy::diagnosis::MissingConfig;
use slipway_policy::health::StatusSchema;
use slipway_policy::identity::{CRD, EVENT, GroupKind, ObjectKey};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::text::period::Period;
use slipway_policy::wait::{LookupAnswer, LookupCache, WaitLookup};
use std::collections::BTreeSet;

/// kro's cache of a kind's schema expires after about 330 s.
const KRO_SCHEMA_CACHE: Period = Period::seconds(400);

pub async fn ask(site: &ClusterTask, answers: &mut LookupCache, questions: BTreeSet<WaitLookup>) {
    let asked = questions.iter().map(|question| answer(site, answers.catalog(), question));
    let given = concurrently(asked).await;
    for (question, answer) in questions.into_iter().zip(given) {
        answers.record(question, answer, site.cluster.now());
    }
}

async fn answer(site: &ClusterTask, catalog: &Catalog, question: &WaitLookup) -> LookupAnswer {
    let cluster = &site.cluster;
    match question {
        WaitLookup::Kinds => match cluster.catalog().await {
            Ok(catalog) => LookupAnswer::Kinds(catalog),
            Err(failure) => LookupAnswer::Unavailable(failure.message),
        },
        WaitLookup::Promise(kind) => LookupAnswer::Promise(match catalog.get(kind) {
            Some(resource) => cluster.status_promise(resource).await,
            None => StatusSchema::Unknown,
        }),
        WaitLookup::BindsLate { claim, class } => {
            or_unavailable(binds_late(site, claim, class).await, LookupAnswer::Holds)
        }
        WaitLookup::Present(need) => {
            or_unavailable(is_present(site, catalog, need).await, LookupAnswer::Holds)
        }
        WaitLookup::JustChanged(kind) => {
            or_unavailable(has_just_changed(site, catalog, kind).await, LookupAnswer::Holds)
        }
        WaitLookup::LastState { job, version } => {
            or_unavailable(last_state(site, catalog, job, version).await, LookupAnswer::LastState)
        }
    }
}

/// Wraps a read's result as an answer. A lasting refusal, such as a 403, counts as "no", and an
/// outage as unavailable.
fn or_unavailable<T: Default>(
    result: Result<T, ClusterError>,
    answer: fn(T) -> LookupAnswer,
) -> LookupAnswer {
    match result {
        Err(error) if error.is_transient() => LookupAnswer::Unavailable(error.to_string()),
        result => answer(result.unwrap_or_default()),
    }
}

async fn is_present(
    site: &ClusterTask,
    catalog: &Catalog,
    need: &MissingConfig,
) -> Result<bool, ClusterError> {
    let Some(api) = Api::find(catalog, &need.object.kind) else { return Ok(false) };
    let has_key = |found: Object| {
        let has = |key| ["data", "binaryData"].iter().any(|map| !found.0[map][key].is_null());
        need.key.as_ref().is_none_or(has)
    };
    Ok(site.cluster.get_key(&api, &need.object).await?.is_some_and(has_key))
}

async fn has_just_changed(
    site: &ClusterTask,
    catalog: &Catalog,
    kind: &GroupKind,
) -> Result<bool, ClusterError> {
    let Some(resource) = catalog.get(kind) else { return Ok(false) };
    let key = ObjectKey::of(CRD, None, &resource.crd_name());
    let crd = site.cluster.get_live(&Api::known(CRD), &key).await?;
    let edited = crd
        .filter(|crd| crd.meta.generation > Some(1))
        .and_then(|crd| crd.meta.managed_fields.iter().filter_map(|entry| entry.time).max());
    Ok(edited.is_some_and(|edited| Period::between(edited, site.cluster.now()) < KRO_SCHEMA_CACHE))
}

/// Whether a claim's StorageClass is `WaitForFirstConsumer`. A caller who may not read the class
/// learns it from the claim's events.
async fn binds_late(
    site: &ClusterTask,
    claim: &ObjectKey,
    class: &str,
) -> Result<bool, ClusterError> {
    const LATE: Option<&str> = Some("WaitForFirstConsumer");
    if class.is_empty() {
        return Ok(false);
    }
    let classes = Api::known(("storage.k8s.io", "StorageClass"));
    if let Ok(class) = site.cluster.get(&classes, None, class).await {
        return Ok(class.is_some_and(|class| class.text("/volumeBindingMode") == LATE));
    }
    let filter = Filter::within(claim.namespace()).with_field("involvedObject.name", &claim.name);
    let events = site.cluster.list(&Api::known(EVENT), &filter).await?;
    Ok(events.iter().any(|event| event.text("/reason") == LATE))
}

/// Recovers the final state of a Job that its TTL has removed, by a watch from an older
/// resourceVersion. The server remembers recent changes.
async fn last_state(
    site: &ClusterTask,
    catalog: &Catalog,
    job: &ObjectKey,
    version: &str,
) -> Result<Option<Object>, ClusterError> {
    let Some(api) = Api::find(catalog, &job.kind) else { return Ok(None) };
    let filter = Filter::within(job.namespace()).with_field("metadata.name", &job.name);
    let mut events = Box::pin(site.cluster.watch(&WatchTarget { api, filter }, version, 2).await?);
    while let Some(event) = events.next().await {
        let (what, object) = event?;
        if what == "DELETED" {
            return Ok(Some(object));
        }
    }
    Ok(None)
}
