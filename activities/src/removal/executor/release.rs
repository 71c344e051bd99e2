//! `--release-finalizer`: the only way in which a finalizer is ever taken off.

use super::api;
use crate::cluster::{Api, ApiRequest, ClusterError};
use crate::task::StackTask;
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::FinalizerRelease;
use slipway_contract::item::Action;
use slipway_contract::remedy::Escape;
use slipway_policy::identity::{INGRESS, NAMESPACE, PERSISTENT_VOLUME, SERVICE};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::report::left_behind::LeftBehind;
use slipway_policy::text::short_list;
use std::collections::{BTreeMap, BTreeSet};

/// An object as it will be once the finalizers in `by` are removed.
struct FinalizerRemoval<'r> {
    live: Live,
    by: Vec<&'r FinalizerRelease>,
    /// The full object, for a kind whose metadata does not tell all.
    body: Option<Object>,
}

/// Finds the `blockers` that `releases` name. After a confirmed preview, a pattern matches only the
/// `approved` UIDs.
async fn matching_blockers<'r>(
    task: &StackTask,
    catalog: &Catalog,
    releases: &'r [FinalizerRelease],
    blockers: &[Live],
    approved: Option<&BTreeSet<String>>,
) -> Result<Vec<FinalizerRemoval<'r>>, Failure> {
    let mut named = BTreeMap::new();
    for release in releases {
        let one = if release.object.is_pattern() {
            Ok(None)
        } else {
            release.object.resolve(blockers.iter().map(|live| &live.key))
        };
        let one =
            one.map_err(|fault| Code::Blocked.because(format!("--release-finalizer {fault}")))?;
        let is_meant = |live: &&Live| {
            if release.object.is_pattern() {
                release.object.matches_pattern(&live.key)
                    && approved.is_none_or(|it| it.contains(live.uid()))
            } else {
                Some(&live.key) == one
            }
        };
        for live in blockers.iter().filter(is_meant) {
            let in_metadata = live.meta.finalizers.contains(&release.finalizer);
            if !in_metadata && !live.key.is(NAMESPACE) {
                continue;
            }
            let body = body_of(task, catalog, live).await?;
            if !in_metadata && !body.as_ref().is_some_and(|it| is_in_spec(it, release)) {
                continue;
            }
            let released = named.entry(&live.key).or_insert_with(|| FinalizerRemoval {
                live: live.clone(),
                by: Vec::new(),
                body,
            });
            released.live.meta.finalizers.retain(|name| *name != release.finalizer);
            released.by.push(release);
        }
    }
    Ok(named.into_values().collect())
}

/// Reads the full object where its metadata is not enough: a Namespace has finalizers in its spec,
/// and the other kinds stand for something outside the cluster.
async fn body_of(
    task: &StackTask,
    catalog: &Catalog,
    live: &Live,
) -> Result<Option<Object>, Failure> {
    let key = &live.key;
    let kinds = [NAMESPACE, PERSISTENT_VOLUME, SERVICE, INGRESS];
    if !kinds.into_iter().any(|kind| key.is(kind)) {
        return Ok(None);
    }
    let read = task.cluster.get_key(&api(catalog, &key.kind)?, key).await;
    let body = read.map_err(|error| error.into_failure(format!("read {key}")))?;
    Ok(body.filter(|body| body.uid() == live.uid()))
}

fn is_in_spec(object: &Object, release: &FinalizerRelease) -> bool {
    object.is(NAMESPACE)
        && object.items("/spec/finalizers").iter().any(|it| *it == release.finalizer)
}

/// Reports the released finalizers, and returns the UIDs of the objects that no operator's
/// finalizer holds any more.
fn report(task: &StackTask, released: Vec<FinalizerRemoval>) -> BTreeSet<String> {
    for FinalizerRemoval { live, by, body } in &released {
        let names = short_list(by.iter().map(|release| &release.finalizer));
        let why = format!("its finalizer {names} was released, so nothing cleans up after it");
        let left = body.as_ref().map(|body| LeftBehind::external_resource(body, why));
        if let Some(left) = left.filter(|it| it.handle.is_some() || it.address.is_some()) {
            task.journal.report(|report| report.leave_behind(left));
        }
        for release in by {
            let effect = format!("released {} on {}", release.finalizer, live.key);
            task.journal.record_escape(&Escape::ReleaseFinalizer((*release).clone()), effect);
        }
    }
    let freed = released.into_iter().filter(|released| !released.live.awaits_operator());
    freed.map(|released| released.live.meta.uid).collect()
}

pub async fn preview_releases(
    task: &StackTask,
    catalog: &Catalog,
    releases: &[FinalizerRelease],
    blockers: &[Live],
) -> Result<BTreeSet<String>, Failure> {
    let released = matching_blockers(task, catalog, releases, blockers, None).await?;
    let items = released.iter().map(|it| Action::Update.on_live(&it.live));
    task.journal.report(|report| report.released.extend(items));
    Ok(report(task, released))
}

/// Releases the finalizers that the user named, on those of `blockers` that have them. Each is
/// reported at once, since a later one may fail.
pub async fn release_finalizers(
    task: &StackTask,
    catalog: &Catalog,
    releases: &[FinalizerRelease],
    blockers: &[Live],
    approved: Option<&BTreeSet<String>>,
) -> Result<BTreeSet<String>, Failure> {
    let mut freed = BTreeSet::new();
    for released in matching_blockers(task, catalog, releases, blockers, approved).await? {
        match write(task, &api(catalog, &released.live.key.kind)?, &released).await {
            Ok(()) => freed.extend(report(task, vec![released])),
            Err(error) if error.has_code(409) || error.has_code(404) => {}
            Err(error) => {
                return Err(
                    error.into_failure(format!("release a finalizer of {}", released.live.key))
                );
            }
        }
    }
    Ok(freed)
}

async fn write(
    task: &StackTask,
    api: &Api,
    released: &FinalizerRemoval<'_>,
) -> Result<(), ClusterError> {
    let FinalizerRemoval { live, by, body } = released;
    let (in_spec, in_metadata): (Vec<&FinalizerRelease>, Vec<_>) =
        by.iter().partition(|release| body.as_ref().is_some_and(|it| is_in_spec(it, release)));
    if !in_metadata.is_empty() {
        let patch = json!({"metadata": {
            "uid": live.uid(),
            "resourceVersion": live.meta.resource_version,
            "finalizers": live.meta.finalizers,
        }});
        task.cluster.merge(api, &live.key, &patch, &task.stack.manager()).await?;
    }
    if in_spec.is_empty() {
        return Ok(());
    }
    let namespace = task.cluster.get_key(api, &live.key).await?;
    let Some(mut namespace) = namespace.filter(|now| now.uid() == live.uid()) else {
        return Ok(());
    };
    let mut rest = namespace.items("/spec/finalizers").to_vec();
    rest.retain(|name| in_spec.iter().all(|release| *name != release.finalizer));
    namespace.set(&["spec", "finalizers"], rest);
    let path = format!("{}/finalize", api.path(None, &live.key.name));
    task.cluster.send(ApiRequest::put(path, &namespace.0)).await.map(drop)
}
