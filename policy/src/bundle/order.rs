//! The order in which a bundle is applied: by wave, and within a wave by stage.

use super::{API_SERVICE, Bundle, Manifest, ManifestMap};
use crate::identity::{CRD, GroupKind, NAMESPACE, ObjectKey, RGD, SERVICE};
use crate::kro::graph;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::marks;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApplyPosition {
    pub wave: i32,
    pub stage: ApplyStage,
}

/// A step within a wave. The objects of one stage are independent, and are applied concurrently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApplyStage {
    /// Namespaces and CRDs.
    Foundations,
    /// The objects that pods and admission look up: accounts, roles, configuration, classes,
    /// quotas.
    Prerequisites,
    Bindings,
    Workloads,
    ApiServices,
    /// RGDs, which follow workloads since kro may be one. The number is how deep it builds on
    /// others.
    Graphs(usize),
    CustomResources,
    /// Webhook configurations and policy bindings. They come last, so that a webhook whose backend
    /// is still starting cannot refuse the rest.
    Admission,
}

/// Whether the kind is a webhook configuration or an admission policy's binding.
pub fn is_admission_config(kind: &GroupKind) -> bool {
    kind.group == "admissionregistration.k8s.io" && !kind.kind.ends_with("Policy")
}

/// The kind that a CRD or RGD defines. For an APIService with a backend, its group and no kind.
pub fn defined_kind(object: &Object) -> Option<GroupKind> {
    if object.is(CRD) {
        Some(GroupKind::new(object.text("/spec/group")?, object.text("/spec/names/kind")?))
    } else if object.is(RGD) {
        graph::generated_kind(object)
    } else if object.is(API_SERVICE) && object.at("/spec/service").is_object() {
        Some(GroupKind::new(object.text("/spec/group")?, ""))
    } else {
        None
    }
}

pub(super) fn wave_of(object: &Object) -> Result<i32, String> {
    let named = |name: &'static str| Some((name, object.annotation(name)?));
    match named(marks::WAVE).or_else(|| named("argocd.argoproj.io/sync-wave")) {
        Some((name, text)) => {
            text.trim().parse().map_err(|_| format!("{name} must be an integer, not {text:?}"))
        }
        None => Ok(0),
    }
}

pub(crate) fn stage_of(kind: &GroupKind) -> ApplyStage {
    match kind.kind.as_str() {
        _ if kind.is(NAMESPACE) || kind.is(CRD) => ApplyStage::Foundations,
        _ if kind.is(RGD) => ApplyStage::Graphs(0),
        _ if kind.is(API_SERVICE) => ApplyStage::ApiServices,
        _ if is_admission_config(kind) => ApplyStage::Admission,
        _ if !kind.is_built_in() => ApplyStage::CustomResources,
        "ServiceAccount" | "Role" | "ClusterRole" | "ConfigMap" | "PriorityClass"
        | "RuntimeClass" | "StorageClass" | "IngressClass" | "ResourceQuota" | "LimitRange"
        | "PersistentVolume" | "NetworkPolicy" => ApplyStage::Prerequisites,
        // A token Secret whose account is missing is deleted at once.
        "RoleBinding" | "ClusterRoleBinding" | "Secret" | "PersistentVolumeClaim" | "Service" => {
            ApplyStage::Bindings
        }
        _ => ApplyStage::Workloads,
    }
}

pub fn selects(service: &Object, workload: &Object) -> bool {
    let (Some(selector), Some(template)) =
        (service.at("/spec/selector").as_object(), workload.pod_template_pointer())
    else {
        return false;
    };
    let labels = workload.at(template).at("/metadata/labels");
    workload.namespace() == service.namespace()
        && !selector.is_empty()
        && selector.iter().all(|(name, value)| labels[name] == *value)
}

/// The declared workloads whose pods a Service selects.
pub(crate) fn selected_by<'a>(
    service: &'a Object,
    declared: &'a ManifestMap,
) -> impl Iterator<Item = (&'a ObjectKey, &'a Manifest)> {
    declared.iter().filter(move |(key, other)| {
        key.namespace() == service.namespace()
            && stage_of(&key.kind) == ApplyStage::Workloads
            && selects(service, &other.parse())
    })
}

impl Bundle {
    /// The Services of the bundle that a webhook configuration calls.
    fn services_of<'a>(&'a self, hook: &Object) -> impl Iterator<Item = &'a Manifest> {
        hook.items("/webhooks").iter().filter_map(|webhook| {
            let called = webhook.at("/clientConfig/service");
            self.objects.get(&ObjectKey::of(
                SERVICE,
                called.text("/namespace"),
                called.text("/name")?,
            ))
        })
    }

    /// Returns the bundle's workloads behind the Services that a webhook configuration calls.
    pub fn backend_workloads<'a>(&'a self, hook: &Object) -> impl Iterator<Item = &'a ObjectKey> {
        let selected = self.services_of(hook).flat_map(|it| selected_by(it, &self.objects));
        selected.map(|(key, _)| key)
    }

    fn backends_of<'a>(&'a self, hook: &'a Object) -> impl Iterator<Item = &'a Manifest> {
        self.backend_workloads(hook).map(|key| &self.objects[key]).chain(self.services_of(hook))
    }

    /// Returns each object's wave and stage. A definition moves to the earliest wave that needs it.
    /// A webhook is delayed to its backend's wave, since it could otherwise block that from being
    /// created.
    pub fn places(&self) -> BTreeMap<&ObjectKey, ApplyPosition> {
        let place = |key: &ObjectKey, object: &Manifest| {
            let backends = is_admission_config(&key.kind)
                .then(|| self.backends_of(object))
                .into_iter()
                .flatten();
            let wave = backends.chain([object]).map(Manifest::wave).max();
            ApplyPosition { wave: wave.unwrap_or(0), stage: stage_of(&key.kind) }
        };
        let mut places: BTreeMap<_, _> =
            self.objects.iter().map(|(key, object)| (key, place(key, object))).collect();
        let definers = self.definers();
        let mut needs: Vec<(&ObjectKey, &ObjectKey)> = Vec::new();
        for (key, object) in &self.objects {
            let used = if key.is(RGD) { graph::used_kinds(object) } else { Vec::new() };
            let used = used.iter().filter_map(|kind| definers.get(kind).copied());
            let needed = self.definitions_for(key, &definers).into_iter().chain(used);
            needs.extend(needed.filter(|needed| *needed != key).map(|needed| (key, needed)));
        }
        // RGDs that build on each other in a circle never settle; kro then says what is missing.
        for _ in 0..definers.len() + 2 {
            let mut moved = false;
            for (user, needed) in &needs {
                let of_user = places[user];
                let of_needed = places[needed];
                if let Some(place) =
                    places.get_mut(needed).filter(|_| of_needed.wave > of_user.wave)
                {
                    place.wave = of_user.wave;
                    moved = true;
                }
                if let (ApplyStage::Graphs(own), ApplyStage::Graphs(below)) =
                    (of_user.stage, of_needed.stage)
                    && let Some(place) = places.get_mut(user).filter(|_| own <= below)
                {
                    place.stage = ApplyStage::Graphs(below + 1);
                    moved = true;
                }
            }
            if !moved {
                break;
            }
        }
        places
    }
}
