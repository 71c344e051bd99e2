//! Says what keeps an object from being deleted. A cause that cannot be read is left out.

use super::beneath::beneath;
use crate::cluster::{Api, Filter};
use crate::task::ClusterTask;
use slipway_contract::item::{Action, Finalizer, Item};
use slipway_policy::identity::{
    DEPLOYMENT, EVENT, KnownKind, NAMESPACE, ObjectKey, PERSISTENT_VOLUME, POD, RGD, STATEFUL_SET,
    VOLUME_CLAIM,
};
use slipway_policy::kro::hang::{self, KroFix};
use slipway_policy::kro::{self, graph};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::finalizers;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::removal::{KeepReason, references};
use slipway_policy::report::item::terminating_for;
use slipway_policy::report::stuck::{
    KubectlFix, StuckCause, WorkloadState, operators, why_volume_stays,
};
use slipway_policy::stack::inventory::ObjectRef;
use slipway_policy::text::short_list;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Mutex;

const WORKLOADS: [KnownKind; 3] = [DEPLOYMENT, STATEFUL_SET, ("apps", "DaemonSet")];
const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_KINDS: [KnownKind; 4] =
    [(RBAC, "ClusterRole"), (RBAC, "ClusterRoleBinding"), (RBAC, "Role"), (RBAC, "RoleBinding")];
const MAX_OWNER_DEPTH: usize = 4;

type Objects = Arc<[Object]>;

pub struct StuckDiagnoser<'a> {
    pub(super) site: &'a ClusterTask,
    pub(super) catalog: &'a Catalog,
    lists: Mutex<BTreeMap<&'static [KnownKind], Objects>>,
}

impl<'a> StuckDiagnoser<'a> {
    pub fn new(site: &'a ClusterTask, catalog: &'a Catalog) -> Self {
        Self { site, catalog, lists: Mutex::default() }
    }

    /// Lists these kinds across the cluster, and caches the result.
    pub(super) async fn list_cached(&self, kinds: &'static [KnownKind]) -> Objects {
        let mut lists = self.lists.lock().await;
        if let Some(known) = lists.get(kinds) {
            return known.clone();
        }
        let mut all = Vec::new();
        for api in
            Vec::from_iter(kinds.iter().filter_map(|it| Api::find(self.catalog, &(*it).into())))
        {
            all.extend(self.site.cluster.list(&api, &Filter::default()).await.unwrap_or_default());
        }
        lists.entry(kinds).or_insert(all.into()).clone()
    }

    pub(super) async fn workloads(&self) -> Objects {
        self.list_cached(&WORKLOADS).await
    }

    /// Builds a stuck object's report item: what holds it, who put that there and since when.
    pub fn item(
        &self,
        live: &Live,
        action: Action,
        hold: Option<&KeepReason>,
        cause: &StuckCause,
    ) -> Item {
        let mut parts: Vec<String> = hold.iter().map(ToString::to_string).collect();
        let terminating_since = live.meta.deletion_timestamp;
        let now = self.site.cluster.now();
        parts.extend(terminating_since.map(|since| terminating_for(since, now)));
        parts.extend(describe_finalizers(live).into_iter().chain(cause.lines.clone()));
        if parts.is_empty() {
            parts.push("its owner is gone, but it has not been collected".to_owned());
        }
        Item {
            finalizers: finalizers(live),
            terminating_since,
            observed_at: terminating_since.map(|_| now),
            ..action.on_live(live).because(parts.join("; "))
        }
    }

    pub async fn cause(&self, live: &Live) -> StuckCause {
        let mut cause = match &live.key {
            key if key.is(NAMESPACE) => self.why_namespace_stays(live).await,
            key if key.is(VOLUME_CLAIM) => self.who_mounts(key).await,
            key if key.is(PERSISTENT_VOLUME) => self.why_volume_stays(live).await,
            key if key.is(POD) && live.is_terminating() => self.why_pod_stays(key).await,
            _ if kro::is_instance(live) && live.is_terminating() => self.why_kro_hangs(live).await,
            _ => None,
        }
        .unwrap_or_default();
        if live.is_terminating() {
            cause
                .lines
                .extend(live.meta.finalizers.iter().filter_map(|it| finalizers::explained(it)));
        }
        if live.awaits_operator() {
            cause.add(self.who_finalizes(live).await);
        }
        if live.awaits_operator() || !live.is_terminating() {
            cause.add(self.dead_webhooks_of(live, "").await);
        }
        if !live.key.kind.is_built_in() {
            cause.add(self.dead_conversions(Some(&live.key.kind), "").await);
        }
        cause
    }

    /// Explains a refused delete by the webhook that the server's `words` say it could not call.
    pub async fn cause_of_refusal(&self, live: &Live, words: &str) -> StuckCause {
        let mut cause = self.dead_webhooks_of(live, words).await;
        if !live.key.kind.is_built_in() {
            cause.add(self.dead_conversions(Some(&live.key.kind), words).await);
        }
        cause
    }

    async fn body(&self, key: &ObjectKey) -> Option<Object> {
        self.site.cluster.get_key(&Api::find(self.catalog, &key.kind)?, key).await.ok()?
    }

    async fn why_namespace_stays(&self, live: &Live) -> Option<StuckCause> {
        let namespace = self.body(&live.key).await?;
        let raised =
            namespace.items("/status/conditions").iter().filter(|it| it["status"] == "True");
        let mut cause = StuckCause::default();
        for condition in raised {
            let name = condition.text_or_empty("/type");
            let words = condition.text_or_empty("/message");
            cause.lines.push(format!("{name}: {words}"));
            if name == "NamespaceDeletionDiscoveryFailure" {
                cause.add(self.dead_api_services().await);
            } else if name == "NamespaceDeletionContentFailure" {
                cause.add(self.dead_webhooks_of(live, words).await);
                cause.add(self.dead_conversions(None, words).await);
            }
        }
        if !live.is_terminating() {
            return Some(cause);
        }
        let in_spec = namespace.items("/spec/finalizers").iter().filter_map(|it| it.as_str());
        let (own, others): (Vec<_>, Vec<_>) =
            in_spec.partition(|it| *it == finalizers::NAMESPACE_FINALIZER);
        if cause.lines.is_empty() && !own.is_empty() {
            cause.lines.push("it waits for what is in it".to_owned());
        }
        for finalizer in others {
            cause.lines.push(format!(
                "its spec.finalizers has {finalizer}, which Kubernetes does not remove: that is for \
                 the controller that put it there"
            ));
            cause.finalizers_in_spec.push(finalizer.to_owned());
        }
        Some(cause)
    }

    async fn why_volume_stays(&self, live: &Live) -> Option<StuckCause> {
        let about = Filter::default().for_involved_object(live.uid());
        let events = self.site.cluster.list(&Api::known(EVENT), &about).await.unwrap_or_default();
        why_volume_stays(&self.body(&live.key).await?, &events)
    }

    async fn who_mounts(&self, claim: &ObjectKey) -> Option<StuckCause> {
        let pods = self
            .site
            .cluster
            .list(&Api::known(POD), &Filter::within(claim.namespace()))
            .await
            .ok()?;
        let mut cause = StuckCause::default();
        for pod in pods.iter().filter(|pod| references(pod).contains(claim)) {
            let top = self.topmost_owner(Live::of(pod)).await;
            let of = if top.is(POD) { String::new() } else { format!(" of {top}") };
            let mend = if top.is(DEPLOYMENT) || top.is(STATEFUL_SET) {
                KubectlFix::Scale(top, 0)
            } else if top.is(POD) {
                KubectlFix::Delete(top)
            } else {
                KubectlFix::Describe(top)
            };
            cause.add(StuckCause::with_line(
                format!("{}{of} still mounts it", pod.key()),
                Some(mend),
            ));
        }
        Some(cause)
    }

    async fn topmost_owner(&self, mut live: Live) -> ObjectKey {
        for _ in 0..MAX_OWNER_DEPTH {
            let Some(owner) = live.meta.owner_references.iter().find(|it| it.controller) else {
                break;
            };
            let key = owner.group_kind().named(live.key.namespace(), &owner.name);
            let Some(owner) = self.body(&key).await else { break };
            live = Live::of(&owner);
        }
        live.key
    }

    async fn why_pod_stays(&self, key: &ObjectKey) -> Option<StuckCause> {
        let node = ObjectKey::of(("", "Node"), None, self.body(key).await?.text("/spec/nodeName")?);
        let is_ready =
            self.body(&node).await?.condition("Ready").is_some_and(|it| it["status"] == "True");
        let line = format!("{node} is not ready, so no kubelet has stopped it");
        (!is_ready).then(|| StuckCause::with_line(line, Some(KubectlFix::Describe(node))))
    }

    async fn who_finalizes(&self, live: &Live) -> StuckCause {
        let mut managers: Vec<String> =
            finalizers(live).into_iter().flat_map(|it| it.set_by).collect();
        managers.extend(kro::has_finalizer(live).then(|| "kro".to_owned()));
        let resource = self.catalog.get(&live.key.kind);
        let rbac = if live.key.kind.is_built_in() {
            Objects::default()
        } else {
            self.list_cached(&RBAC_KINDS).await
        };
        let workloads = self.workloads().await;
        let mut cause = StuckCause::default();
        for state in operators(&managers, resource, &workloads, &rbac)
            .into_iter()
            .take(3)
            .map(WorkloadState::of)
        {
            cause.add(StuckCause::with_line(
                format!("its controller may be {state}"),
                Some(state.suggested_fix()),
            ));
        }
        cause
    }

    async fn why_kro_hangs(&self, live: &Live) -> Option<StuckCause> {
        let instance = self.body(&live.key).await?;
        let rgds = Api::find(self.catalog, &RGD.into())?;
        let rgds = self.site.cluster.list(&rgds, &Filter::default()).await.ok()?;
        let children = beneath(self.site, self.catalog, live).await.ok()?;
        let remaining: Vec<ObjectRef> = children.iter().map(ObjectRef::from).collect();
        let Some(hang) =
            hang::diagnose(&instance, graph::defining(&rgds, &live.key.kind), &remaining)
        else {
            return Some(StuckCause {
                has_better_cure: true,
                ..StuckCause::with_line(hang::waiting_for(&children), None)
            });
        };
        let mend = (hang.cure == KroFix::MendSpec).then(|| KubectlFix::Edit(live.key.clone()));
        let cause = StuckCause::with_line(format!("likely cause: {}", hang.cause), mend);
        Some(StuckCause { has_better_cure: hang.cure != KroFix::ReleaseFinalizer, ..cause })
    }
}

fn finalizers(live: &Live) -> Vec<Finalizer> {
    let finalizer =
        |name: &String| Finalizer { name: name.clone(), set_by: live.finalizer_managers(name) };
    live.meta.finalizers.iter().map(finalizer).collect()
}

pub(super) fn describe_finalizers(live: &Live) -> Option<String> {
    let named = |finalizer: Finalizer| match finalizer.set_by.as_slice() {
        [] => finalizer.name,
        managers => format!("{} (set by {})", finalizer.name, managers.join(", ")),
    };
    let all = finalizers(live);
    (!all.is_empty()).then(|| format!("finalizers: {}", short_list(all.into_iter().map(named))))
}
