//! Where a plain server-side apply does what nobody meant.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

#[test]
fn dropping_replicas_for_an_autoscaler_keeps_the_live_count() {
    let t = in_namespace("replicas");
    t.on("deploy", &[deployment("web").with("spec.replicas", 3)], &["--no-wait"]).succeeds();
    let plan = t.deploy_as_planned(&[deployment("web")], &["--no-wait"]);
    assert_eq!(changed_paths(&plan, "web"), [""; 0]);
    let live = t.get("Deployment/web");
    assert_eq!(
        (live.at("/spec/replicas"), live.at("/metadata/generation")),
        (&json!(3), &json!(1))
    );

    t.patch(&format!("{}/scale", t.path("Deployment/web")), json!({"spec": {"replicas": 2}}));
    t.deploy_as_planned(&[deployment("web").labelled("version", "2")], &["--no-wait"]);
    assert_eq!(t.get("Deployment/web").at("/spec/replicas"), 2);
}

#[test]
fn dropping_replicas_keeps_the_count_of_a_scalable_custom_resource_too() {
    let t = in_namespace("scalable");
    let mut crd = widget_crd(&["replicas", "size"]);
    let scale =
        json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    crd["spec"]["versions"][0]["subresources"] = json!({"scale": scale});
    t.apply(&bundle(&[
        crd,
        widget_crd(&["replicas", "size"])
            .with("spec.names", json!({"kind": "Gadget", "plural": "gadgets"}))
            .with("metadata.name", "gadgets.$GROUP"),
    ]));
    let both = |spec: Value| [widget("w", spec.clone()), widget("g", spec).with("kind", "Gadget")];
    t.on("deploy", &both(json!({"replicas": 3, "size": 1})), &["--no-wait"]).succeeds();
    t.deploy_as_planned(&both(json!({"size": 1})), &["--no-wait"]);
    assert_eq!(t.get("Widget/w").at("/spec/replicas"), 3);
    // Nothing can autoscale a Gadget, so its field goes like any other.
    assert!(t.get("Gadget/g").at("/spec/replicas").is_null());
}

#[test]
fn a_deployment_switches_to_recreate_and_back() {
    let t = in_namespace("recreate");
    let web = || deployment("web").with("spec.replicas", 0);
    t.on("deploy", &[web()], &[]).succeeds();
    let plan = t.deploy_as_planned(&[web().with("spec.strategy.type", "Recreate")], &[]);
    assert!(changed_paths(&plan, "web").contains(&".spec.strategy.type"), "{plan:#}");
    assert_eq!(t.get("Deployment/web").at("/spec/strategy"), &json!({"type": "Recreate"}));
    t.deploy_as_planned(&[web()], &[]);
    assert_eq!(t.get("Deployment/web").at("/spec/strategy/type"), "RollingUpdate");
    // What people write to get `kubectl apply` through the same switch.
    let spelled_out = json!({"type": "Recreate", "rollingUpdate": null});
    t.deploy_as_planned(&[web().with("spec.strategy", spelled_out)], &[]);
    assert_eq!(t.get("Deployment/web").at("/spec/strategy"), &json!({"type": "Recreate"}));
}

#[test]
fn an_aggregated_cluster_role_with_empty_rules_redeploys() {
    let t = Case::new("aggregated");
    let rules = json!([{"apiGroups": ["$GROUP"], "resources": ["widgets"], "verbs": ["get"]}]);
    let part =
        rbac("ClusterRole", "$STACK-part").labelled("part-of", "$STACK").with("rules", rules);
    let whole = rbac("ClusterRole", "$STACK").with("rules", json!([])).with(
        "aggregationRule.clusterRoleSelectors",
        json!([{"matchLabels": {"part-of": "$STACK"}}]),
    );
    t.on("deploy", &[whole.clone(), part.clone()], &[]).succeeds();
    t.await_object("ClusterRole/$STACK", |role| role.items("/rules").len() == 1);
    t.deploy_as_planned(&[whole.labelled("version", "2"), part], &[]);
    assert_eq!(t.get("ClusterRole/$STACK").items("/rules").len(), 1);
}

#[test]
fn null_timestamps_and_server_defaults_cause_no_write() {
    let t = in_namespace("no-write");
    let resources = json!({"requests": {"cpu": "0.1", "memory": "1024Mi"}});
    let generated = [
        deployment("web")
            .with("spec.replicas", 0)
            .with("metadata.creationTimestamp", Value::Null)
            .with("spec.template.metadata.creationTimestamp", Value::Null)
            .with("spec.strategy", json!({}))
            .with(CONTAINERS, containers_with("resources", resources))
            .with("status", json!({})),
        deployment("db").with("kind", "StatefulSet").with("spec.replicas", 0).with(
            "spec.volumeClaimTemplates",
            json!([claim("data").with("metadata.creationTimestamp", Value::Null)]),
        ),
        service("headless").with("spec.clusterIP", "None"),
    ];
    t.on("deploy", &generated, &[]).succeeds();
    // Someone's annotation leaves the record unable to vouch for the objects by itself.
    for reference in ["Deployment/web", "StatefulSet/db", "Service/headless"] {
        t.patch(reference, json!({"metadata": {"annotations": {"seen": "yes"}}}));
    }
    t.take_writes();
    t.on("deploy", &generated, &[]).succeeds().says("3 unchanged");
    assert_eq!(t.take_writes(), [""; 0]);
}

#[test]
fn duplicate_ports_and_variables_are_named() {
    let t = in_namespace("duplicates");
    let variables = json!([{"name": "MODE", "value": "a"}, {"name": "MODE", "value": "b"}]);
    let ports = json!([{"name": "a", "containerPort": 80}, {"name": "b", "containerPort": 80}]);
    let objects = [
        deployment("variables").with(CONTAINERS, containers_with("env", variables)),
        deployment("ports").with(CONTAINERS, containers_with("ports", ports)),
    ];
    t.on("deploy", &objects, &[])
        .exits(2)
        .says(r#".env: duplicate entries for key [name="MODE"]"#)
        .says(".ports: duplicate entries for key [containerPort=80");
}
