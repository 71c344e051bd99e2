//! Small manifests to build bundles from.

use slipway_tests::harness::*;

/// One file with these documents.
pub fn bundle(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

pub trait Edit {
    /// Sets the field at a dotted path.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;
    fn annotated(self, name: &str, value: &str) -> Value;
    fn labelled(self, name: &str, value: &str) -> Value;
}

impl Edit for Value {
    fn with(self, path: &str, value: impl Into<Value>) -> Value {
        let mut object = Object(self);
        object.set(&path.split('.').collect::<Vec<_>>(), value);
        object.0
    }

    fn annotated(mut self, name: &str, value: &str) -> Value {
        self["metadata"]["annotations"][name] = value.into();
        self
    }

    fn labelled(mut self, name: &str, value: &str) -> Value {
        self["metadata"]["labels"][name] = value.into();
        self
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub fn config(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name).with("data", data)
}

pub fn plain(name: &str) -> Value {
    config(name, json!({"a": "1"}))
}

pub fn secret(name: &str, string_data: Value) -> Value {
    object("v1", "Secret", name).with("stringData", string_data)
}

pub fn containers() -> Value {
    json!([{"name": "app", "image": "$IMAGE", "command": ["sleep", "3600"]}])
}

/// The usual containers, with one more field.
pub fn containers_with(field: &str, value: Value) -> Value {
    json!([containers()[0].clone().with(field, value)])
}

pub const CONTAINERS: &str = "spec.template.spec.containers";

pub fn deployment(name: &str) -> Value {
    object("apps/v1", "Deployment", name)
        .with("spec.selector.matchLabels.app", name)
        .with("spec.template.metadata.labels.app", name)
        .with(CONTAINERS, containers())
}

pub fn job(name: &str, word: &str) -> Value {
    object("batch/v1", "Job", name)
        .with("spec.template.spec.restartPolicy", "Never")
        .with(CONTAINERS, containers_with("command", json!(["echo", word])))
}

pub fn pod(name: &str) -> Value {
    object("v1", "Pod", name).with("spec.containers", containers())
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name).with("spec.ports", json!([{"port": 80}]))
}

pub fn claim(name: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name)
        .with("spec.accessModes", json!(["ReadWriteOnce"]))
        .with("spec.resources.requests.storage", "1Mi")
}

pub fn rbac(kind: &str, name: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", kind, name)
}

pub fn binding(name: &str, role_kind: &str, role: &str, user: &str) -> Value {
    rbac("RoleBinding", name)
        .with(
            "roleRef",
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role}),
        )
        .with("subjects", json!([{"kind": "User", "name": user}]))
}

/// The kind `Widget`, at `v1` and `v2`, whose spec has these integer fields.
pub fn widget_crd(fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|name| (*name, json!({"type": "integer"}))).collect();
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let version = |name: &str| json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.$GROUP").with(
        "spec",
        json!({
            "group": "$GROUP",
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version("v1"), version("v2")],
        }),
    )
}

pub fn widget(name: &str, spec: Value) -> Value {
    object("$GROUP/v1", "Widget", name).with("spec", spec)
}
