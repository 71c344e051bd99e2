//! Builders of small objects. An id is `KIND/[NAMESPACE/]NAME`, and serves as the UID too.

use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_policy::identity::{ObjectKey, StackId};
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::stack::marks;
use std::sync::{Arc, LazyLock};

/// Each kind with its API version, and whether it is namespaced.
const KINDS: [(&str, &str, bool); 28] = [
    ("APIService", "apiregistration.k8s.io/v1", false),
    ("App", "kro.run/v1alpha1", true),
    ("ClusterRole", "rbac.authorization.k8s.io/v1", false),
    ("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", false),
    ("ConfigMap", "v1", true),
    ("CronJob", "batch/v1", true),
    ("CustomResourceDefinition", "apiextensions.k8s.io/v1", false),
    ("Deployment", "apps/v1", true),
    ("Event", "events.k8s.io/v1", true),
    ("Event", "v1", true),
    ("Ingress", "networking.k8s.io/v1", true),
    ("IngressClass", "networking.k8s.io/v1", false),
    ("Job", "batch/v1", true),
    ("Lease", "coordination.k8s.io/v1", true),
    ("Namespace", "v1", false),
    ("PersistentVolume", "v1", false),
    ("PersistentVolumeClaim", "v1", true),
    ("Pod", "v1", true),
    ("ReplicaSet", "apps/v1", true),
    ("ResourceGraphDefinition", "kro.run/v1alpha1", false),
    ("Secret", "v1", true),
    ("Service", "v1", true),
    ("ServiceAccount", "v1", true),
    ("StatefulSet", "apps/v1", true),
    ("StorageClass", "storage.k8s.io/v1", false),
    ("Tenant", "example.com/v1", false),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1", false),
    ("Widget", "example.com/v1", true),
];

pub const WIDGETS: &str = "CustomResourceDefinition/widgets.example.com";
pub const APPS: &str = "CustomResourceDefinition/apps.kro.run";
pub const GRAPH: &str = "ResourceGraphDefinition/app";
pub const FINALIZER: &str = "example.com/hold";

pub static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let group = |(kind, api_version, is_namespaced): (&str, &str, bool)| {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = json!({
            "resource": format!("{}s", kind.to_lowercase()), "responseKind": {"kind": kind},
            "scope": if is_namespaced { "Namespaced" } else { "Cluster" }, "verbs": ["list"],
        });
        json!({"metadata": {"name": group}, "versions": [{"version": version, "resources": [resource]}]})
    };
    Arc::new(Catalog::from_discovery(&[json!({"items": KINDS.map(group)})]))
});

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

pub fn stack(name: &str) -> StackId {
    format!("records/{name}").parse().unwrap()
}

pub fn key(id: &str) -> ObjectKey {
    strangers(id).key()
}

pub fn strangers(id: &str) -> Object {
    let (kind, rest) = id.split_once('/').unwrap();
    let (namespace, name) = rest.split_once('/').map_or((None, rest), |(a, b)| (Some(a), b));
    let (_, api_version, _) = KINDS.iter().find(|known| known.0 == kind).unwrap();
    let metadata = json!({
        "name": name, "namespace": namespace, "uid": id, "resourceVersion": "1",
        "creationTimestamp": at(-1000),
    });
    Object(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
}

pub fn ours(id: &str) -> Object {
    strangers(id).of_stack("ours")
}

pub fn crd() -> Object {
    ours(WIDGETS).with("spec", json!({"group": "example.com", "names": {"kind": "Widget"}}))
}

pub fn with_conversion(crd: Object, namespace: &str, service: &str) -> Object {
    let service = json!({"namespace": namespace, "name": service});
    crd.with("spec.conversion.webhook.clientConfig.service", service)
}

pub fn service(id: &str, workload: &str) -> Object {
    ours(id).with("spec.selector.app", key(workload).name)
}

/// The ClusterRole and binding that let an account finalize Widgets.
pub fn operator_rights(namespace: &str, account: &str) -> [Object; 2] {
    rights(namespace, account, ("example.com", "*"), &["patch"])
}

/// A ClusterRole and its binding, both named after the account.
pub fn rights(
    namespace: &str,
    account: &str,
    (group, resource): (&str, &str),
    verbs: &[&str],
) -> [Object; 2] {
    let rules = json!([{"apiGroups": [group], "resources": [resource], "verbs": verbs}]);
    let subjects = json!([{"kind": "ServiceAccount", "namespace": namespace, "name": account}]);
    let binding = ours(&format!("ClusterRoleBinding/{account}")).with("subjects", subjects);
    [
        ours(&format!("ClusterRole/{account}")).with("rules", rules),
        binding.with("roleRef", json!({"kind": "ClusterRole", "name": account})),
    ]
}

pub const WEBHOOK: &str = "ValidatingWebhookConfiguration/policy";

/// A webhook configuration that the stack did not apply, and that calls these Services.
pub fn webhook(services: &[&str]) -> Object {
    let hook = |id: &&str| {
        let ObjectKey { namespace, name, .. } = key(id);
        json!({"clientConfig": {"service": {"namespace": namespace, "name": name}}})
    };
    strangers(WEBHOOK).with("webhooks", services.iter().map(hook).collect::<Value>())
}

/// Binds the claim to a volume of its name in the class `disks`, and returns both.
pub fn with_volume(claim: Object, policy: &str) -> [Object; 2] {
    let spec = json!({
        "claimRef": {"uid": claim.uid()}, "persistentVolumeReclaimPolicy": policy, "storageClassName": "disks",
    });
    let volume = strangers(&format!("PersistentVolume/{}", claim.name())).with("spec", spec);
    [claim.with("spec.volumeName", volume.name()), volume]
}

/// A StatefulSet with the claim template `data`.
pub fn stateful_set(id: &str) -> Object {
    ours(id).using(&[]).with("spec.volumeClaimTemplates", json!([{"metadata": {"name": "data"}}]))
}

/// An RGD of the kind App.
pub fn graph(nodes: Value) -> Object {
    ours(GRAPH).with("spec", json!({"schema": {"kind": "App"}, "resources": nodes}))
}

pub trait Build: Sized {
    /// Sets the field at `path`, which has dots between its parts.
    fn with(self, path: &str, value: impl Into<Value>) -> Self;
    fn labelled(self, name: &str, value: &str) -> Self;
    fn annotated(self, name: &str, value: &str) -> Self;
    fn of_stack(self, name: &str) -> Self;
    /// Makes the object a workload or a pod that cannot start without the objects in `ids`.
    fn using(self, ids: &[&str]) -> Self;
    fn owned_by(self, id: &str) -> Self;
    /// Marks an instance as kro does once it has children of these kinds in these other namespaces.
    fn reconciled(self, kinds: &str, namespaces: &str) -> Self;
    fn child_of(self, instance: &str) -> Self;

    fn kept(self) -> Self {
        self.labelled(marks::KEEP, "true")
    }

    fn controlled_by(self, id: &str) -> Self;

    fn finalized(self) -> Self {
        self.with("metadata.finalizers", json!([FINALIZER]))
    }

    fn terminating(self) -> Self {
        self.with("metadata.deletionTimestamp", json!(at(-5)))
    }
}

impl Build for Object {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        self.set(&path.split('.').collect::<Vec<_>>(), value);
        self
    }

    fn labelled(mut self, name: &str, value: &str) -> Self {
        self.set(&["metadata", "labels", name], value);
        self
    }

    fn annotated(mut self, name: &str, value: &str) -> Self {
        self.set(&["metadata", "annotations", name], value);
        self
    }

    fn of_stack(self, name: &str) -> Self {
        let applied = json!([{"manager": stack(name).manager(), "operation": "Apply"}]);
        let object = self.with("metadata.managedFields", applied);
        if object.group_kind().is_definition() {
            let held = object.labelled(&marks::holder_label(&stack(name)), "held");
            return held.annotated(marks::CREATED_BY, &stack(name).to_string());
        }
        object.labelled(marks::STACK, name).labelled(marks::RECORD_NAMESPACE, "records")
    }

    fn using(self, ids: &[&str]) -> Self {
        let (mut spec, mut volumes) = (json!({}), Vec::new());
        for ObjectKey { kind, name, .. } in ids.iter().map(|id| key(id)) {
            match kind.kind.as_str() {
                "ServiceAccount" => spec["serviceAccountName"] = name.into(),
                "ConfigMap" => volumes.push(json!({"configMap": {"name": name}})),
                "Secret" => volumes.push(json!({"secret": {"secretName": name}})),
                _ => volumes.push(json!({"persistentVolumeClaim": {"claimName": name}})),
            }
        }
        spec["volumes"] = volumes.into();
        let template = json!({"metadata": {"labels": {"app": self.name()}}, "spec": spec});
        match self.kind() {
            "Pod" => self.with("spec", spec),
            "CronJob" => self.with("spec.jobTemplate.spec.template", template),
            _ => self.with("spec.template", template),
        }
    }

    fn owned_by(self, id: &str) -> Self {
        let (owner, mut all) = (strangers(id), self.items("/metadata/ownerReferences").to_vec());
        all.push(json!({"apiVersion": owner.api_version(), "kind": owner.kind(), "name": owner.name(), "uid": id}));
        self.with("metadata.ownerReferences", all)
    }

    fn controlled_by(self, id: &str) -> Self {
        let mut object = self.owned_by(id);
        object.0["metadata"]["ownerReferences"][0]["controller"] = true.into();
        object
    }

    fn reconciled(self, kinds: &str, namespaces: &str) -> Self {
        self.with("metadata.finalizers", json!([kro::FINALIZER]))
            .annotated("applyset.kubernetes.io/contains-group-kinds", kinds)
            .annotated("applyset.kubernetes.io/additional-namespaces", namespaces)
    }

    fn child_of(self, instance: &str) -> Self {
        let parent = key(instance);
        self.with("metadata.creationTimestamp", json!(at(-500)))
            .labelled(kro::PART_OF, &kro::apply_set_id(&parent))
            .labelled(kro::INSTANCE_ID, instance)
            .labelled("kro.run/instance-group", &parent.kind.group)
            .labelled("kro.run/instance-kind", &parent.kind.kind)
            .labelled("kro.run/instance-namespace", parent.namespace().unwrap_or_default())
            .labelled("kro.run/instance-name", &parent.name)
    }
}
