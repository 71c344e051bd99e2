//! Reads the metadata of many objects with few requests.

use crate::cluster::{Api, Cluster, ClusterError, Filter};
use crate::concurrently::concurrently;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_policy::identity::{CRD, GroupKind, NAMESPACE, ObjectKey, StackId};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

/// Up to this many objects of one kind are read one by one.
pub const MAX_SINGLE_READS: usize = 4;
/// In more namespaces than this, one list across the cluster is cheaper than a list in each.
pub const MAX_NAMESPACE_LISTS: usize = 3;

/// A namespace with more objects than this for each one that is wanted is too crowded to list.
const LISTED_PER_KEY: usize = 3;

/// The metadata that was read for some keys. An object that is in neither map does not exist.
#[derive(Default)]
pub struct MetadataSurvey {
    pub live: BTreeMap<ObjectKey, Live>,
    /// Why an object could not be read.
    pub doubts: BTreeMap<ObjectKey, ClusterError>,
}

/// Selects the stack's objects of one kind.
pub fn selector(stack: &StackId, kind: &GroupKind) -> String {
    if kind.is_definition() { marks::holder_label(stack) } else { marks::member_selector(stack) }
}

/// Returns the filters for the stack's objects: a cluster-wide one if that is cheaper, and one for
/// each namespace.
pub fn filters(
    stack: &StackId,
    kind: &GroupKind,
    namespaces: &BTreeSet<Option<&str>>,
) -> (Option<Filter>, Vec<Filter>) {
    let filter = |namespace| Filter::within(namespace).labelled(selector(stack, kind));
    (
        (namespaces.len() > MAX_NAMESPACE_LISTS).then(|| filter(None)),
        namespaces.iter().copied().map(filter).collect(),
    )
}

pub fn by_kind<'a>(
    keys: impl IntoIterator<Item = &'a ObjectKey>,
) -> BTreeMap<&'a GroupKind, Vec<&'a ObjectKey>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for key in keys {
        groups.entry(&key.kind).or_default().push(key);
    }
    groups
}

/// Runs `list` across the cluster where that is cheaper and allowed, and otherwise in each
/// namespace.
pub async fn list_own<T: Send, F>(
    stack: &StackId,
    kind: &GroupKind,
    keys: &[&ObjectKey],
    list: impl Fn(Filter) -> F + Send + Sync,
) -> Result<Vec<T>, ClusterError>
where
    F: Future<Output = Result<Vec<T>, ClusterError>> + Send,
{
    let (everywhere, each) =
        filters(stack, kind, &keys.iter().map(|key| key.namespace()).collect());
    if let Some(filter) = everywhere {
        match list(filter).await {
            Err(error) if error.has_code(403) => {}
            listed => return listed,
        }
    }
    let lists = concurrently(each.into_iter().map(list))
        .await
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    Ok(lists.into_iter().flatten().collect())
}

/// Reads the metadata of `keys`: first by the stack's labels, and then the rest by name.
pub async fn survey(
    task: &StackTask,
    catalog: &Catalog,
    keys: BTreeSet<&ObjectKey>,
) -> Result<MetadataSurvey, Failure> {
    let mut survey = MetadataSurvey::default();
    let mut served = Vec::new();
    for (kind, keys) in by_kind(keys.iter().copied()) {
        match Api::find(catalog, kind) {
            Some(api) => served.push((api, keys)),
            None => {
                let doubt = why_unserved_may_exist(&task.cluster, catalog, kind).await;
                survey
                    .doubts
                    .extend(keys.into_iter().filter_map(|key| Some((key.clone(), doubt.clone()?))));
            }
        }
    }
    let first_looks =
        concurrently(served.iter().map(|(api, keys)| first_read(task, api, keys))).await;
    let mut unsettled: Vec<(&Api, &ObjectKey)> = Vec::new();
    for ((api, keys), (seen, is_complete)) in served.iter().zip(first_looks) {
        unsettled.extend(
            keys.iter()
                .filter(|key| !is_complete && !seen.live.contains_key(**key))
                .map(|key| (api, *key)),
        );
        survey.extend(seen);
    }
    let is_absent = |survey: &MetadataSurvey, name: &str| {
        let namespace = ObjectKey::of(NAMESPACE, None, name);
        keys.contains(&namespace)
            && !survey.live.contains_key(&namespace)
            && !survey.doubts.contains_key(&namespace)
    };
    let mut groups: BTreeMap<(&Api, Option<&str>), Vec<&ObjectKey>> = BTreeMap::new();
    for (api, key) in unsettled
        .into_iter()
        .filter(|(_, key)| !key.namespace().is_some_and(|name| is_absent(&survey, name)))
    {
        groups.entry((api, key.namespace())).or_default().push(key);
    }
    for seen in
        concurrently(groups.iter().map(|((api, _), keys)| by_name(&task.cluster, api, keys))).await
    {
        survey.extend(seen);
    }
    survey.live.retain(|key, _| keys.contains(key));
    match survey.doubts.iter().find(|(_, error)| error.is_outage()) {
        Some((key, error)) => Err(error.clone().into_failure(format!("read {key}"))),
        None => Ok(survey),
    }
}

impl MetadataSurvey {
    fn extend(&mut self, other: Self) {
        self.live.extend(other.live);
        self.doubts.extend(other.doubts);
    }
}

/// Makes the first read of one kind. Also returns whether that has settled every key.
async fn first_read(task: &StackTask, api: &Api, keys: &[&ObjectKey]) -> (MetadataSurvey, bool) {
    if keys.len() <= MAX_SINGLE_READS {
        return (by_name(&task.cluster, api, keys).await, true);
    }
    let list = async |filter| task.cluster.list_live(api, &filter).await;
    let mut seen = MetadataSurvey::default();
    match list_own(&task.stack, &api.kind, keys, list).await {
        Err(error) if error.is_outage() => {
            seen.doubts.extend(keys.iter().map(|key| ((*key).clone(), error.clone())));
            return (seen, true);
        }
        listed => seen
            .live
            .extend(listed.unwrap_or_default().into_iter().map(|live| (live.key.clone(), live))),
    }
    if !api.kind.is(NAMESPACE) {
        return (seen, false);
    }
    // Nothing need be looked for in a namespace that is absent, so these are settled first.
    let rest: Vec<&ObjectKey> =
        keys.iter().copied().filter(|key| !seen.live.contains_key(key)).collect();
    seen.extend(by_name(&task.cluster, api, &rest).await);
    (seen, true)
}

/// Reads objects of one kind, whoever owns them. More than `MAX_SINGLE_READS` keys must be in one namespace.
async fn by_name(cluster: &Cluster, api: &Api, keys: &[&ObjectKey]) -> MetadataSurvey {
    let mut seen = MetadataSurvey::default();
    let namespace = Filter::within(keys.first().and_then(|key| key.namespace()));
    if keys.len() > MAX_SINGLE_READS
        && let Ok(Some(all)) =
            cluster.list_live_if_few(api, &namespace, LISTED_PER_KEY * keys.len()).await
    {
        let wanted: BTreeSet<&ObjectKey> = keys.iter().copied().collect();
        seen.live.extend(
            all.into_iter()
                .filter(|live| wanted.contains(&live.key))
                .map(|live| (live.key.clone(), live)),
        );
        return seen;
    }
    for (key, result) in
        keys.iter().zip(concurrently(keys.iter().map(|key| cluster.get_live(api, key))).await)
    {
        match result {
            Ok(live) => seen.live.extend(live.map(|live| ((*key).clone(), live))),
            Err(error) => drop(seen.doubts.insert((*key).clone(), error)),
        }
    }
    seen
}

/// Returns why a kind that discovery does not list may still have objects, if it may.
pub async fn why_unserved_may_exist(
    cluster: &Cluster,
    catalog: &Catalog,
    kind: &GroupKind,
) -> Option<ClusterError> {
    if catalog.stale_groups.contains(&kind.group) {
        return Some(ClusterError::Doubt(format!(
            "the server of API group {} is not answering",
            kind.group
        )));
    }
    let api = Api::known(CRD);
    let crds = match cluster.list_live(&api, &Filter::default()).await {
        Ok(crds) => crds,
        // Whoever may not read CRDs has only discovery to go by.
        Err(error) if error.has_code(403) => return None,
        Err(error) => return Some(error),
    };
    let is_unlisted = |name: &str| {
        name.split_once('.').is_some_and(|(_, group)| group == kind.group)
            && !catalog.resources().any(|served| served.crd_name() == name)
    };
    for crd in crds.iter().filter(|crd| is_unlisted(&crd.key.name)) {
        match cluster.get_key(&api, &crd.key).await {
            Ok(Some(crd)) if slipway_policy::removal::hides_objects(&crd, kind) => {
                return Some(ClusterError::Doubt(format!(
                    "its CRD {} serves no version",
                    crd.name()
                )));
            }
            Ok(_) => {}
            Err(error) => return Some(error),
        }
    }
    None
}
