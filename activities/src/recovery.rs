//! Finds a stack's objects by their ownership marks, when its record is lost.

use crate::cluster::{ANY_VERSION, Api, ClusterError, Filter};
use crate::concurrently::concurrently;
use crate::survey::selector;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_policy::identity::{GroupKind, ObjectKey};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::record::{TraceSearch, may_hold_members};
use slipway_policy::stack::inventory::{Entry, Inventory};
use slipway_policy::stack::marks;
use std::collections::BTreeSet;

/// Rebuilds a stack's inventory from ownership marks alone. `hints` are namespaces to search if a
/// cluster-wide list is forbidden.
pub async fn recover(
    task: &StackTask,
    catalog: &Catalog,
    hints: BTreeSet<&str>,
) -> Result<Inventory, Failure> {
    let mut namespaces = hints;
    namespaces.extend([task.stack.record_namespace.as_str(), task.cluster.default_namespace()]);
    let apis: Vec<Api> =
        catalog.resources().filter(|it| may_hold_members(it)).map(Api::of).collect();
    let search = async |apis: &[Api], mode| {
        let lists = concurrently(apis.iter().map(|api| list_marked(task, api, &namespaces, mode)));
        let mut found = Inventory::new();
        let mut unseen = Vec::new();
        for (api, list) in apis.iter().zip(lists.await) {
            let (objects, coverage) = list.map_err(search_failed)?;
            let entries = objects.iter().filter_map(|live| Entry::recovered(live, &task.stack));
            found.extend(entries.map(|entry| (entry.key.clone(), entry)));
            unseen.extend((coverage != ListCoverage::Whole).then(|| api.clone()));
        }
        Ok::<_, Failure>((found, unseen))
    };
    let (mut inventory, mut unseen) = search(&apis, MarkSearchMode::Quick).await?;
    // The stack exists, so a kind that did not answer may hold some of it.
    if !inventory.is_empty() {
        let (mut more, still_unseen) = search(&unseen, MarkSearchMode::Thorough).await?;
        inventory.append(&mut more);
        unseen = still_unseen;
    }
    warn_of_gaps(task, &catalog.stale_groups, &unseen);
    Ok(inventory)
}

/// Names the API groups and the kinds that a search could not cover.
fn warn_of_gaps(task: &StackTask, groups: &BTreeSet<String>, kinds: &[Api]) {
    let groups = groups.iter().map(|group| format!("API group {group}"));
    let unseen: Vec<String> = groups.chain(kinds.iter().map(|it| it.kind.to_string())).collect();
    if !unseen.is_empty() {
        task.journal.warn(format!(
            "while looking for the stack by its marks, these could not be listed everywhere: {}",
            slipway_policy::text::short_list(unseen)
        ));
    }
}

fn search_failed(error: ClusterError) -> Failure {
    error.into_failure("look for the stack's objects by their marks")
}

/// How hard a search tries to list each kind.
#[derive(Clone, Copy, PartialEq)]
enum MarkSearchMode {
    /// Like `Quick`, but the API server may answer from its cache.
    Cached,
    /// Retries custom kinds only briefly, so that someone else's broken kind cannot delay the
    /// search.
    Quick,
    /// Retries every kind in full.
    Thorough,
}

/// How much of the cluster one kind's list has covered.
#[derive(Clone, Copy, PartialEq)]
enum ListCoverage {
    Whole,
    /// The account may list the kind only in some namespaces, or not at all.
    Forbidden,
    Failed,
}

/// Lists one kind's objects with the stack's labels.
async fn list_marked(
    task: &StackTask,
    api: &Api,
    namespaces: &BTreeSet<&str>,
    mode: MarkSearchMode,
) -> Result<(Vec<Live>, ListCoverage), ClusterError> {
    let list = async |namespace| {
        let filter = Filter::within(namespace).labelled(selector(&task.stack, &api.kind));
        let as_of = (mode == MarkSearchMode::Cached).then_some(ANY_VERSION);
        if api.kind.is_built_in() || mode == MarkSearchMode::Thorough {
            task.cluster.list_live_as_of(api, &filter, as_of).await
        } else {
            task.cluster.list_live_with_short_retries(api, &filter).await
        }
    };
    let mut found = Vec::new();
    match list(None).await {
        Ok(all) => Ok((all, ListCoverage::Whole)),
        Err(error) if error.is_outage() => Err(error),
        Err(error @ ClusterError::Doubt(_)) if mode == MarkSearchMode::Thorough => Err(error),
        Err(error) if error.has_code(403) => {
            for namespace in namespaces.iter().filter(|_| api.is_namespaced) {
                match list(Some(*namespace)).await {
                    Err(error) if error.is_outage() => return Err(error),
                    listed => found.extend(listed.unwrap_or_default()),
                }
            }
            Ok((found, ListCoverage::Forbidden))
        }
        // The kind's CRD was deleted a moment ago.
        Err(error) if error.has_code(404) => Ok((found, ListCoverage::Whole)),
        Err(_) => Ok((found, ListCoverage::Failed)),
    }
}

/// Whether a stack that has no inventory seems to have had one. `keys` are what it declares now.
pub async fn has_marked_objects<'a>(
    task: &StackTask,
    keys: impl Iterator<Item = &'a ObjectKey> + Clone,
    search: TraceSearch,
) -> Result<bool, Failure> {
    let declared: BTreeSet<&GroupKind> = keys.clone().map(|key| &key.kind).collect();
    let catalog = match search {
        TraceSearch::EveryKind => task.cluster.catalog().await?,
        TraceSearch::LikelyKinds => {
            task.cluster.catalog_for(declared.iter().copied().collect()).await?
        }
    };
    let resources = catalog.resources().filter(|it| search.covers(it, &declared));
    let apis: Vec<Api> = resources.map(Api::of).collect();
    let mut namespaces: BTreeSet<&str> = keys.filter_map(|key| key.namespace()).collect();
    namespaces.insert(task.cluster.default_namespace());
    let store = task.store();
    let (lists, has_stray_inventory) = tokio::join!(
        concurrently(apis.iter().map(|api| list_marked(
            task,
            api,
            &namespaces,
            MarkSearchMode::Cached
        ))),
        store.has_stray_inventory()
    );
    let mut failed = Vec::new();
    for (api, list) in apis.iter().zip(lists) {
        let (found, coverage) = list.map_err(search_failed)?;
        if coverage == ListCoverage::Failed {
            failed.push(api.clone());
        }
        if found.iter().any(|live| marks::belongs_to(live, &task.stack)) {
            return Ok(true);
        }
    }
    // A kind that this account may not list is no gap worth a warning at each first deploy.
    if search == TraceSearch::EveryKind {
        warn_of_gaps(task, &catalog.stale_groups, &failed);
    }
    // Whoever may only plan need not be able to list the record's Secrets.
    Ok(has_stray_inventory.unwrap_or_default())
}

/// Returns the record's inventory or, if there is none, one rebuilt from the ownership marks.
pub async fn inventory_of(
    task: &StackTask,
    head: Option<&slipway_contract::record::StackHead>,
) -> Result<Inventory, Failure> {
    if let Some(head) = head
        && let Some(inventory) = task.store().inventory(head).await?
    {
        return Ok(inventory);
    }
    let found = recover(task, &*task.cluster.catalog().await?, BTreeSet::new()).await?;
    if !found.is_empty() {
        task.journal.warn(
            "the stack's record was lost or malformed, so its objects were found by their marks",
        );
    }
    Ok(found)
}
