//! Fills a cluster with many objects that belong to no stack.

use crate::api::Api;
use crate::harness::IMAGE;
use crate::stand_in::kubelet::MANUAL;
use anyhow::{Result, anyhow};
use serde_json::{Value, json};

pub const CONNECTIONS: usize = 16;

/// Runs `send` for each item, on [`CONNECTIONS`] threads.
pub fn in_parallel<T: Sync>(items: &[T], send: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let send = &send;
        let share =
            |first| move || items.iter().skip(first).step_by(CONNECTIONS).try_for_each(send);
        let threads: Vec<_> = (0..CONNECTIONS).map(|first| scope.spawn(share(first))).collect();
        threads
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("a thread panicked"))?)
    })
}

/// Puts `count` Pods, Events and ConfigMaps each into a namespace that has its default account.
pub fn fill(api: &Api, namespace: &str, count: usize) -> Result<()> {
    let objects = |number| -> [(&str, Value); 3] {
        let name = format!("stranger-{number}");
        let metadata =
            json!({"name": name, "labels": {"app": name}, "annotations": {MANUAL: "true"}});
        let about = json!({"kind": "Pod", "namespace": namespace, "name": name, "uid": name});
        [
            (
                "pods",
                json!({"metadata": metadata, "spec": {"containers": [{"name": "app", "image": IMAGE}]}}),
            ),
            (
                "events",
                json!({"metadata": metadata, "involvedObject": about, "type": "Warning", "reason": "BackOff"}),
            ),
            ("configmaps", json!({"metadata": metadata})),
        ]
    };
    in_parallel(&(0..count).flat_map(objects).collect::<Vec<_>>(), |(plural, object)| {
        api.post(&format!("/api/v1/namespaces/{namespace}/{plural}"), object).map(drop)
    })
}

/// Builds the CRD of a namespaced kind that takes any fields, and so is ready once it exists.
pub fn crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
