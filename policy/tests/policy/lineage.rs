//! Whose child an object is.

use crate::support::{at, live};
use serde_json::{Value, json};
use slipway_policy::kro::{INSTANCE_ID, is_older};
use slipway_policy::kubernetes::lineage::parent_among;
use slipway_policy::kubernetes::live::Live;

const INSTANCE: &str = "app.kubernetes.io/instance";

#[test]
fn the_strongest_link_names_the_parent() {
    let known = [
        "Deployment/n/web",
        "App/n/app",
        "HelmRelease/flux/chart",
        "Kustomization/flux/base",
        "Application/argo/only",
        "Application/argo/twin",
        "Application/team/twin",
    ]
    .map(|id| live(id, json!({})));
    let known: Vec<&Live> = known.iter().collect();
    let flux = |tool: &str, namespace: &str, name: &str| {
        let label = |part| format!("{tool}.toolkit.fluxcd.io/{part}");
        json!({"labels": {label("namespace"): namespace, label("name"): name, INSTANCE: "only"}})
    };
    let owned =
        |uid| json!({"ownerReferences": [{"uid": uid}], "labels": {INSTANCE_ID: "App/n/app"}});
    let tracked = json!({
        "annotations": {"argocd.argoproj.io/tracking-id": "team_twin:/ConfigMap:n/x"},
        "labels": {INSTANCE: "only"},
    });
    for (metadata, parent) in [
        (owned("Deployment/n/web"), Some("Deployment/n/web")),
        (owned("a stranger"), None),
        (json!({"labels": {INSTANCE_ID: "App/n/app", INSTANCE: "only"}}), Some("App/n/app")),
        (flux("helm", "flux", "chart"), Some("HelmRelease/flux/chart")),
        (flux("kustomize", "flux", "base"), Some("Kustomization/flux/base")),
        (flux("kustomize", "elsewhere", "base"), None),
        (tracked, Some("Application/team/twin")),
        (json!({"labels": {INSTANCE: "only"}}), Some("Application/argo/only")),
        (json!({"labels": {INSTANCE: "twin"}}), None),
        (json!({"labels": {INSTANCE: "web"}}), None),
        (json!({}), None),
    ] {
        let child = live("ConfigMap/n/x", metadata.clone());
        assert_eq!(parent_among(&child, &known).map(Live::uid), parent, "{metadata}");
    }
}

#[test]
fn an_application_that_manages_itself_is_not_its_own_parent() {
    let root =
        live("Application/argo/root", json!({"labels": {"argocd.argoproj.io/instance": "root"}}));
    assert!(parent_among(&root, &[&root]).is_none());
}

#[test]
fn within_its_instances_second_a_child_is_adopted_only_if_another_wrote_more_than_a_finalizer() {
    let born = at(0);
    let made =
        |id, writers: Value| live(id, json!({"creationTimestamp": born, "managedFields": writers}));
    for (manager, fields, is_adopted) in [
        ("kubectl", json!({"f:data": {}}), true),
        ("kubectl", json!({"f:metadata": {"f:finalizers": {}, "f:labels": {}}}), true),
        ("operator", json!({"f:metadata": {"f:finalizers": {}}}), false),
        ("kro.run/applyset", json!({"f:data": {}}), false),
    ] {
        let writer = json!({"manager": manager, "time": born, "fieldsV1": fields});
        let (child, instance) =
            (made("ConfigMap/n/c", json!([writer])), made("App/n/a", json!([])));
        assert_eq!(is_older(&child, &instance), is_adopted, "{manager} with {fields}");
    }
}
