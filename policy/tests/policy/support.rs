//! Small objects, and the settings of every property test.

use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use slipway_policy::identity::StackId;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;

/// The same cases on every run, so a failure needs no regression file.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

pub fn stack(name: &str) -> StackId {
    format!("records/{name}").parse().unwrap()
}

/// The API version and the plural.
fn served_as(kind: &str) -> (&'static str, String) {
    let version = match kind {
        "Application" => "argoproj.io/v1alpha1",
        "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Deployment" | "ReplicaSet" => "apps/v1",
        "HelmRelease" => "helm.toolkit.fluxcd.io/v2",
        "Kustomization" => "kustomize.toolkit.fluxcd.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "ResourceGraphDefinition" | "App" | "Site" => "kro.run/v1alpha1",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        "Widget" => "example.com/v1",
        _ => "v1",
    };
    (version, format!("{}s", kind.to_lowercase()))
}

/// `id` is `KIND/[NAMESPACE/]NAME`, and serves as the UID too.
pub fn object(id: &str, fields: Value) -> Object {
    let (kind, rest) = id.split_once('/').unwrap();
    let (namespace, name) = rest.split_once('/').map_or((None, rest), |(a, b)| (Some(a), b));
    let mut object = Object(fields);
    object.set(&["apiVersion"], served_as(kind).0);
    object.set(&["kind"], kind);
    object.set(&["metadata", "name"], name);
    object.set(&["metadata", "uid"], id);
    if let Some(namespace) = namespace {
        object.set(&["metadata", "namespace"], namespace);
    }
    object
}

pub fn bare(id: &str) -> Object {
    object(id, json!({}))
}

pub fn live(id: &str, metadata: Value) -> Live {
    let live = Live::of(&object(id, json!({"metadata": metadata})));
    assert_eq!(live.uid(), id, "the metadata must be readable");
    live
}

/// A cluster that serves the kinds of these objects.
pub fn catalog<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Catalog {
    let group = |object: &Object| {
        let scope = object.namespace().map_or("Cluster", |_| "Namespaced");
        let resource = json!({
            "resource": served_as(object.kind()).1, "responseKind": {"kind": object.kind()},
            "scope": scope, "verbs": ["list"],
        });
        let version = json!({"version": object.version(), "resources": [resource]});
        json!({"metadata": {"name": object.group()}, "versions": [version]})
    };
    Catalog::from_discovery(&[json!({"items": objects.into_iter().map(group).collect::<Value>()})])
}
