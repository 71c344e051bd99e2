//! Finds the objects that another object cannot work without.

use super::order::is_workload;
use super::{Caller, Fact, KeepReason, ListQuery, Phase, RemovalView, UnknownFact, rbac};
use crate::bundle::{API_SERVICE, is_admission_config, selected_by, selects};
use crate::hook::is_job_or_pod;
use crate::identity::{
    CONFIG_MAP, CRD, GroupKind, KnownKind, ObjectKey, PERSISTENT_VOLUME, SECRET, SERVICE,
    SERVICE_ACCOUNT, STATEFUL_SET, VOLUME_CLAIM,
};
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::inventory::Entry;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// The most replicas whose claim names are generated, since a manifest can ask for any number. Pods
/// that exist name their own claims.
const MAX_ORDINALS: i64 = 1000;

/// The objects that this one names and requires. Optional references are left out.
pub fn references(object: &Object) -> BTreeSet<ObjectKey> {
    let mut found = called_services(object);
    let mut add = |kind: KnownKind, is_namespaced: bool, name: Option<&str>| {
        let namespace = object.namespace().filter(|_| is_namespaced);
        found.extend(name.map(|name| ObjectKey::of(kind, namespace, name)));
    };
    let spec = object.pod_spec();
    if let Some(spec) = spec {
        let mut named = Vec::new();
        required_by_pod(spec, &mut named);
        for (kind, name) in named {
            add(kind, true, Some(name));
        }
        let account = spec.text("/serviceAccountName").or(spec.text("/serviceAccount"));
        add(SERVICE_ACCOUNT, true, account);
        add(("scheduling.k8s.io", "PriorityClass"), false, spec.text("/priorityClassName"));
        add(("node.k8s.io", "RuntimeClass"), false, spec.text("/runtimeClassName"));
    }
    if let Some(puller) = spec.or(object.is(SERVICE_ACCOUNT).then_some(&object.0)) {
        for secret in puller.items("/imagePullSecrets") {
            add(SECRET, true, secret.text("/name"));
        }
    }
    if object.is(STATEFUL_SET) {
        let first = object.number("/spec/ordinals/start").unwrap_or(0);
        let count = object.number("/spec/replicas").unwrap_or(1).clamp(1, MAX_ORDINALS);
        for template in object.items("/spec/volumeClaimTemplates") {
            for ordinal in first..first.saturating_add(count) {
                let stem = template.text_or_empty("/metadata/name");
                add(VOLUME_CLAIM, true, Some(&format!("{stem}-{}-{ordinal}", object.name())));
            }
        }
    }
    if object.is(VOLUME_CLAIM) {
        add(PERSISTENT_VOLUME, false, object.text("/spec/volumeName"));
    }
    found
}

fn required_by_pod<'a>(value: &'a Value, found: &mut Vec<(KnownKind, &'a str)>) {
    for item in value.as_array().into_iter().flatten() {
        required_by_pod(item, found);
    }
    for (field, inner) in value.as_object().into_iter().flatten() {
        let named = match field.as_str() {
            _ if inner["optional"] == true => None,
            "configMap" | "configMapRef" | "configMapKeyRef" => Some((CONFIG_MAP, "name")),
            "secret" | "azureFile" if inner["secretName"].is_string() => {
                Some((SECRET, "secretName"))
            }
            "secret" | "secretRef" | "secretKeyRef" | "nodePublishSecretRef" => {
                Some((SECRET, "name"))
            }
            "persistentVolumeClaim" => Some((VOLUME_CLAIM, "claimName")),
            _ => None,
        };
        found.extend(named.and_then(|(kind, field)| Some((kind, inner[field].as_str()?))));
        required_by_pod(inner, found);
    }
}

/// The Services that the API server calls for a webhook, a conversion or an aggregated API.
pub fn called_services(object: &Object) -> BTreeSet<ObjectKey> {
    if !calls_services(&object.group_kind()) {
        return BTreeSet::new();
    }
    let hooks = object.items("/webhooks").iter().map(|hook| hook.at("/clientConfig/service"));
    let others = ["/spec/conversion/webhook/clientConfig/service", "/spec/service"];
    let key = |it: &Value| Some(ObjectKey::of(SERVICE, it.text("/namespace"), it.text("/name")?));
    hooks.chain(others.map(|pointer| object.at(pointer))).filter_map(key).collect()
}

pub(super) fn calls_services(kind: &GroupKind) -> bool {
    kind.is(CRD) || kind.is(API_SERVICE) || is_admission_config(kind)
}

fn can_need(kind: &GroupKind) -> bool {
    is_workload(kind)
        || calls_services(kind)
        || rbac::is_binding(kind)
        || kind.is(SERVICE_ACCOUNT)
        || kind.is(VOLUME_CLAIM)
}

/// The objects needed, directly or indirectly, by those that stay. Each is mapped to one user.
#[derive(Default)]
pub(super) struct Needs {
    users: BTreeMap<ObjectKey, ObjectKey>,
    /// The users for whose sake something of the stack's is retained.
    anchors: BTreeSet<ObjectKey>,
}

impl Needs {
    pub fn user_of(&self, key: &ObjectKey) -> Option<&ObjectKey> {
        self.users.get(key)
    }

    /// The object that needs `key`, the one that needs that, and so on.
    pub fn users_of(&self, key: &ObjectKey) -> impl Iterator<Item = &ObjectKey> {
        std::iter::successors(self.user_of(key), |user| self.user_of(user)).take(self.users.len())
    }

    pub fn retains_something_for(&self, user: &ObjectKey) -> bool {
        self.anchors.contains(user)
    }
}

impl RemovalView<'_> {
    pub(super) fn needs(&self) -> &Needs {
        self.memo.needs.get_or_init(|| {
            let declared = self.request.declared.keys().filter(|key| can_need(&key.kind));
            let retained = self.inventory.values().filter(|entry| self.is_retained_user(entry));
            let let_go = self.removal.let_go.iter().filter(|key| can_need(&key.kind));
            let mut callers: BTreeSet<&ObjectKey> =
                self.removal.callers().map(|it| &it.object.key).collect();
            callers.retain(|key| {
                self.caller_stays(key).unwrap_or_else(|why| why != UnknownFact::Unread)
            });
            let own = declared.chain(retained.map(|entry| &entry.key)).chain(let_go);
            let mut users: Vec<ObjectKey> = own.chain(callers.iter().copied()).cloned().collect();
            let mut needs = Needs::default();
            let mut visited = BTreeSet::new();
            while let Some(user) = users.pop() {
                if !visited.insert(user.clone()) {
                    continue;
                }
                // An operator takes its webhooks away as it finalizes the custom resource that has
                // their Service, so that is no reason to spare the Service.
                let is_early =
                    callers.contains(&user) && self.phase() == Some(Phase::CustomResources);
                let counts = |key: &ObjectKey| {
                    *key != user && (!is_early || self.inventory.contains_key(key))
                };
                for key in self.needed_by(&user).into_iter().filter(counts) {
                    if can_need(&key.kind) && self.inventory.contains_key(&key) {
                        users.push(key.clone());
                    }
                    if !self.request.declared.contains_key(&user) && self.stays_ours(&key) {
                        needs.anchors.insert(user.clone());
                    }
                    needs.users.entry(key).or_insert_with(|| user.clone());
                }
            }
            needs
        })
    }

    pub(super) fn stays_ours(&self, key: &ObjectKey) -> bool {
        let entry = self.inventory.get(key).filter(|_| !self.request.declared.contains_key(key));
        entry.is_some_and(
            |entry| !matches!(self.own_keep_reason(entry), Ok(Some(keep_reason)) if keep_reason.ends_ownership()),
        )
    }

    fn is_retained_user(&self, entry: &Entry) -> bool {
        let is_old_run =
            entry.listing.is_incidental() && entry.phase.is_none() && is_job_or_pod(&entry.key);
        if !can_need(&entry.key.kind)
            || self.request.declared.contains_key(&entry.key)
            || is_old_run
        {
            return false;
        }
        let stays = self.own_keep_reason(entry).and_then(|keep_reason| match keep_reason {
            None | Some(KeepReason::NotApproved) if entry.key.is(CRD) => self.crd_will_stay(entry),
            keep_reason => Ok(keep_reason.is_some()),
        });
        stays.unwrap_or_else(|unknown| unknown != UnknownFact::Unread)
    }

    /// Whether a CRD with a conversion webhook will stay. This must be predicted, because the CRD's
    /// turn comes after its webhook's.
    fn crd_will_stay(&self, crd: &Entry) -> Fact<bool> {
        let Some(body) = self.body(&crd.key)? else { return Ok(false) };
        let Some(kind) = crd.defines.clone().filter(|_| !called_services(body).is_empty()) else {
            return Ok(false);
        };
        if self.request.keep_crds {
            return Ok(true);
        }
        for live in self.list(&ListQuery::of(kind, None))? {
            let stays = match self.entry_with_uid(live.uid()) {
                Some(entry) => self.own_keep_reason(entry)?.is_some(),
                None => !self.is_departing(live)? || live.is_terminating(),
            };
            if stays {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn needed_by(&self, user: &ObjectKey) -> BTreeSet<ObjectKey> {
        match self.try_needed_by(user) {
            Ok(needed) => needed,
            Err(UnknownFact::Unread) => BTreeSet::new(),
            // The user cannot be read, so it may need anything within its reach.
            Err(_) => {
                let is_in_reach = |key: &&ObjectKey| match user.namespace() {
                    Some(_) => key.namespace == user.namespace,
                    None => {
                        calls_services(&user.kind) && (key.is(SERVICE) || is_workload(&key.kind))
                    }
                };
                self.inventory.keys().filter(is_in_reach).cloned().collect()
            }
        }
    }

    fn try_needed_by(&self, user: &ObjectKey) -> Fact<BTreeSet<ObjectKey>> {
        let declared = self.request.declared.get(user).map(|manifest| manifest.parse());
        let object = if declared.is_some() { declared.as_ref() } else { self.body(user)? };
        let Some(object) = object else { return Ok(BTreeSet::new()) };
        let mut needed = references(object);
        for service in called_services(object) {
            needed.extend(self.backends_of(&service)?);
        }
        // To drop the rights or the Service of a declared workload is an ordinary edit.
        if declared.is_some() {
            return Ok(needed);
        }
        if rbac::is_binding(&user.kind) {
            needed.insert(rbac::role_of(object));
        }
        if let Some(name) = object.text("/spec/serviceName").filter(|_| user.is(STATEFUL_SET)) {
            needed.insert(ObjectKey::of(SERVICE, user.namespace(), name));
        }
        if let Some(account) = Caller::of_workload(object) {
            let bindings = self.leaving_bodies(|key| rbac::is_binding(&key.kind))?.into_iter();
            needed.extend(bindings.filter(|it| account.is_bound_by(it)).map(Object::key));
        }
        Ok(needed)
    }

    /// The leaving workloads behind a Service, unless a declared one is behind it too.
    fn backends_of(&self, key: &ObjectKey) -> Fact<Vec<ObjectKey>> {
        let Some(service) = self.manifest_or_body(key)? else { return Ok(Vec::new()) };
        if selected_by(service, self.request.declared).next().is_some() {
            return Ok(Vec::new());
        }
        let is_nearby = |it: &ObjectKey| is_workload(&it.kind) && it.namespace == key.namespace;
        let workloads = self.leaving_bodies(is_nearby)?.into_iter();
        Ok(workloads.filter(|workload| selects(service, workload)).map(Object::key).collect())
    }

    fn manifest_or_body(&self, key: &ObjectKey) -> Fact<Option<&Object>> {
        match self.request.declared.get(key) {
            None => self.body(key),
            Some(manifest) => Ok(Some(manifest)),
        }
    }

    fn leaving_bodies(&self, wanted: impl Fn(&ObjectKey) -> bool) -> Fact<Vec<&Object>> {
        let entries = self.inventory.values().filter(|it| wanted(&it.key) && self.is_leaving(it));
        Ok(super::collect_facts(entries.map(|entry| self.body(&entry.key)))?
            .into_iter()
            .flatten()
            .collect())
    }
}

/// Whether applying this manifest makes its controller replace every pod that it has.
pub fn rolls_its_pods(workload: &Object) -> bool {
    workload.group() == "apps"
        && ["DaemonSet", "Deployment", "StatefulSet"].contains(&workload.kind())
        && !workload.is_true("/spec/paused")
        && workload.text("/spec/updateStrategy/type") != Some("OnDelete")
        && workload.number("/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0) == 0
}
