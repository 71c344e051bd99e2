//! The manifests that are timed.

use serde_json::{Value, json};
use slipway_tests::harness::IMAGE;

pub const NAMESPACES: usize = 10;
pub const KINDS: usize = 5;

pub fn config_map(namespace: &str, name: &str, text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {"text": text}})
}

/// Builds a manifest of `count` objects, equally of five kinds, in ten namespaces. The first
/// `changed` ConfigMaps get other data.
pub fn manifests(name: &str, count: usize, changed: usize) -> String {
    let namespace = |index: usize| format!("{name}-{}", index % NAMESPACES);
    let mut objects: Vec<Value> = (0..NAMESPACES).map(|index| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace(index)}})).collect();
    for index in 0..count / KINDS {
        let (name, namespace) = (format!("app-{index}"), namespace(index));
        let (metadata, labels) =
            (json!({"name": name, "namespace": namespace}), json!({"app": name}));
        let mut random =
            fastrand::Rng::with_seed((index + if index < changed { count } else { 0 }) as u64);
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(1024).collect();
        objects.extend([
            config_map(&namespace, &name, &text),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"token": "bm90IGEgcmVhbCB0b2tlbg=="}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]}}),
            deployment(&namespace, &name, 0),
        ]);
    }
    stream(objects)
}

pub fn deployment(namespace: &str, name: &str, replicas: usize) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": IMAGE}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

pub fn stream(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().map(|object| format!("---\n{object}\n")).collect()
}
