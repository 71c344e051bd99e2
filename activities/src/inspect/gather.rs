//! Reads a stack's objects, and all that could be their children.

use crate::cluster::{Api, Cluster, ClusterError, Filter};
use crate::concurrently::concurrently;
use crate::survey::{by_kind, list_own};
use crate::task::StackTask;
use slipway_policy::diagnosis;
use slipway_policy::health::{self, ReadinessRules};
use slipway_policy::identity::{CRON_JOB, EVENT, JOB, ObjectKey, POD, REPLICA_SET};
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::lineage;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::kubernetes::pod_selector::PodSelector;
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::text::counted;
use std::collections::{BTreeMap, BTreeSet};

const MAX_LIKELY_KINDS: usize = 30;
/// The most lists of one object's events in a namespace. Beyond it, one list takes them all.
const MAX_EVENT_LISTS: usize = 24;

/// Reads in full those of the stack's objects whose readiness needs more than their metadata.
async fn own_objects(
    task: &StackTask,
    catalog: &Catalog,
    inventory: &Inventory,
    rules: &ReadinessRules,
) -> BTreeMap<ObjectKey, Object> {
    let kinds = by_kind(inventory.keys().filter(|key| health::has_readiness(&key.kind, rules)));
    let served: Vec<_> = kinds
        .into_iter()
        .filter_map(|(kind, keys)| Some((Api::find(catalog, kind)?, keys)))
        .collect();
    let lists = served.iter().map(|(api, keys)| {
        list_own(&task.stack, &api.kind, keys, move |filter| async move {
            Ok(task.cluster.list_reduced(api, &filter, |it| rules.strip_unread_fields(it)).await?.0)
        })
    });
    concurrently(lists)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .map(|object| (object.key(), object))
        .collect()
}

/// How far `status` looks for the children of custom resources, which may be of any kind.
#[derive(Clone, Copy, PartialEq)]
pub enum ChildSearch {
    LikelyKinds,
    AllKinds,
}

/// A stack's objects and their possible children, as read from the cluster.
pub struct RelatedObjects<'a> {
    task: &'a StackTask,
    rules: &'a ReadinessRules,
    /// The metadata of every object that could be a child.
    pub others: Vec<Live>,
    /// The full objects, the stack's and the others, whose readiness needs more than metadata.
    pub whole: BTreeMap<ObjectKey, Object>,
    /// The lists that have been made already, so that none is repeated.
    listed: BTreeSet<(Api, Filter)>,
}

impl<'a> RelatedObjects<'a> {
    pub async fn read(
        task: &'a StackTask,
        catalog: &Catalog,
        rules: &'a ReadinessRules,
        inventory: &Inventory,
        own: &BTreeMap<ObjectKey, Live>,
        search: ChildSearch,
    ) -> Self {
        let whole = own_objects(task, catalog, inventory, rules).await;
        let mut found = Self { task, rules, others: Vec::new(), whole, listed: BTreeSet::new() };
        for instance in own.values().filter(|live| kro::is_instance(live)).collect::<Vec<_>>() {
            let children = crate::kro::descendants(&task.cluster, catalog, instance).await;
            found.others.extend(children.unwrap_or_default());
        }
        found.list_custom_resource_children(catalog, search).await;
        found.list_workload_children(own).await;
        let awaited = found.whole.values().filter_map(|object| {
            let key = rules.awaited_by(object)?;
            let named = Filter::within(key.namespace()).with_field("metadata.name", &key.name);
            Some((Api::find(catalog, &key.kind)?, named))
        });
        found.list(awaited.collect()).await;
        let mut uids: BTreeSet<String> = own.values().map(|live| live.uid().to_owned()).collect();
        found.others.retain(|live| uids.insert(live.uid().to_owned()));
        found
    }

    /// Lists the possible children of custom resources. No selector finds an owner's objects, so
    /// whole kinds are listed.
    async fn list_custom_resource_children(&mut self, catalog: &Catalog, search: ChildSearch) {
        let parents: Vec<&Object> =
            self.whole.values().filter(|it| !it.group_kind().is_built_in()).collect();
        let homes = parents.iter().flat_map(|parent| {
            lineage::target_namespaces(parent)
                .into_iter()
                .chain(parent.namespace().map(str::to_owned))
        });
        let homes: BTreeSet<String> =
            homes.chain(self.others.iter().filter_map(|it| it.key.namespace.clone())).collect();
        let mut kinds = lineage::child_kinds(catalog, &parents, &self.others);
        if search == ChildSearch::LikelyKinds && !homes.is_empty() && kinds.len() > MAX_LIKELY_KINDS
        {
            let left = counted(kinds.split_off(MAX_LIKELY_KINDS).len(), "less likely kind");
            let warning = format!("{left} were not searched for children; --all-kinds does that");
            self.task.journal.warn(warning);
        }
        let within =
            |name| kinds.iter().map(move |kind| (Api::of(kind), Filter::within(Some(name))));
        self.list(homes.iter().flat_map(|name| within(name.as_str())).collect()).await;
    }

    async fn list_workload_children(&mut self, own: &BTreeMap<ObjectKey, Live>) {
        let schedules: Vec<&Live> = own.values().filter(|it| it.key.is(CRON_JOB)).collect();
        let jobs = |it: &&Live| (Api::known(JOB), Filter::within(it.key.namespace()));
        self.list(schedules.iter().map(jobs).collect()).await;
        let is_ours = |it: &&Object| {
            own.contains_key(&it.key())
                || lineage::parent_among(&Live::of(it), &schedules).is_some()
        };
        let workloads = self.whole.values().filter(|it| diagnosis::has_pods(&it.group_kind()));
        let workloads: Vec<&Object> = workloads.filter(|it| !it.is(POD)).filter(is_ours).collect();
        let selectors = PodSelector::for_workloads(&workloads);
        let mut places = BTreeSet::new();
        for workload in workloads {
            for kind in
                diagnosis::kinds_below(workload).filter(|it| [POD, REPLICA_SET].contains(it))
            {
                let api = Api::known(kind);
                let all = Filter::within(workload.namespace());
                if !self.listed.contains(&(api.clone(), all.clone())) {
                    places.insert((api, all.labelled(selectors[workload.uid()].to_string())));
                }
            }
        }
        self.list(places).await;
    }

    /// Lists the events that may say why these workloads are not ready.
    pub async fn events(&self, workloads: &[&Object]) -> Vec<Object> {
        let nearby: Vec<&Object> = self.whole.values().collect();
        let mut namespaces: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
        for witness in workloads.iter().flat_map(|it| diagnosis::event_subjects(it, &nearby)) {
            namespaces.entry(witness.namespace()).or_default().insert(witness.uid());
        }
        let filters = namespaces.into_iter().flat_map(|(namespace, uids)| match uids.len() {
            ..=MAX_EVENT_LISTS => {
                uids.iter().map(|it| Filter::within(namespace).for_involved_object(it)).collect()
            }
            _ => vec![Filter::within(namespace)],
        });
        let api = Api::known(EVENT);
        let filters = filters.collect::<Vec<_>>();
        let lists = concurrently(filters.iter().map(|it| self.task.cluster.list(&api, it))).await;
        lists.into_iter().flatten().flatten().collect()
    }

    async fn list(&mut self, mut places: BTreeSet<(Api, Filter)>) {
        places.retain(|place| self.listed.insert(place.clone()));
        let cluster = &self.task.cluster;
        let rules = self.rules;
        let reads = places.iter().map(|(api, filter)| read(cluster, api, filter, rules));
        for ((api, _), read) in places.iter().zip(concurrently(reads).await) {
            let (lives, objects) = read.unwrap_or_else(|error| {
                if error.is_transient() {
                    self.task.journal.warn(format!("{} could not be listed: {error}", api.kind));
                }
                Default::default()
            });
            self.others.extend(lives);
            self.whole.extend(objects.into_iter().map(|object| (object.key(), object)));
        }
    }
}

async fn read(
    cluster: &Cluster,
    api: &Api,
    filter: &Filter,
    rules: &ReadinessRules,
) -> Result<(Vec<Live>, Vec<Object>), ClusterError> {
    if !health::has_readiness(&api.kind, rules) {
        return Ok((cluster.list_live_with_short_retries(api, filter).await?, Vec::new()));
    }
    let (objects, _) =
        cluster.list_reduced(api, filter, |it| rules.strip_unread_fields(it)).await?;
    Ok((objects.iter().map(Live::of).collect(), objects))
}
