//! The dry run before the first write, and the failures of it that prove nothing.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

fn unverified(plan: &Value) -> Vec<&str> {
    let marked = items(plan).filter(|item| item.is_true("/unverified"));
    let mut names: Vec<_> = marked.map(|item| item.text_or_empty("/name")).collect();
    names.sort();
    names
}

#[test]
fn an_invalid_last_object_leaves_the_first_untouched() {
    let t = in_namespace("preflight");
    t.on("deploy", &[plain("first")], &[]).succeeds();
    t.take_writes();
    let objects = [
        config("first", json!({"a": "2"})),
        plain("second"),
        deployment("typo").with("spec.replica", 1),
        deployment("last").with("spec.replicas", -1).annotated("slipway.dev/wave", "5"),
    ];
    t.on("deploy", &objects, &[])
        .exits(2)
        .says(".yaml:6: Deployment/$NS/typo")
        .says(".spec.replica: field not declared")
        .says(".yaml:8: Deployment/$NS/last")
        .says("spec.replicas: Invalid value")
        .says("nothing was changed");
    assert_eq!(t.take_writes(), [""; 0]);
    assert_eq!(t.get("ConfigMap/first").at("/data/a"), "1");
}

#[test]
fn a_missing_namespace_is_refused_with_the_way_out() {
    let t = Case::new("homeless");
    t.on("deploy", &[plain("c")], &[]).exits(2).says("--create-namespace");
    let plan = t.deploy_as_planned(&[plain("c")], &["--create-namespace"]);
    assert_eq!(unverified(&plan), ["c"]);
    assert!(t.exists("ConfigMap/c"));
}

#[test]
fn a_kind_or_a_field_that_the_bundle_brings_is_checked_once_it_is_there() {
    let t = in_namespace("new-kind");
    let plan = t.deploy_as_planned(&[widget("w", json!({"size": 1})), widget_crd(&["size"])], &[]);
    assert_eq!(unverified(&plan), ["w"]);

    let wider = [widget("w", json!({"size": 1, "depth": 2})), widget_crd(&["size", "depth"])];
    assert_eq!(unverified(&t.deploy_as_planned(&wider, &[])), ["w"]);
    assert_eq!(t.get("Widget/w").at("/spec/depth"), 2);

    // With the definition unchanged, the server's word stands.
    let wrong = [widget("w", json!({"colour": 1})), widget_crd(&["size", "depth"])];
    t.on("deploy", &wrong, &[]).exits(2).says("colour");
}

#[test]
fn an_unverified_object_that_proves_invalid_stops_its_fellows() {
    let t = Case::new("late");
    let objects = [namespace("$NS"), plain("good"), deployment("bad").with("spec.replicas", -1)];
    t.on("plan", &objects, &[]).succeeds().says("unverified");
    t.on("deploy", &objects, &[]).exits(1).says("spec.replicas: Invalid value");
    assert!(t.exists("Namespace/$NS") && !t.exists("ConfigMap/good"));
}

#[test]
fn a_pod_may_need_an_account_and_classes_from_the_bundle() {
    let t = in_namespace("pod-needs");
    let objects = [
        pod("account").with("spec.serviceAccountName", "runner"),
        pod("priority").with("spec.priorityClassName", "$STACK"),
        pod("runtime").with("spec.runtimeClassName", "$STACK"),
        pod("all")
            .with("spec.serviceAccountName", "runner")
            .with("spec.priorityClassName", "$STACK")
            .with("spec.runtimeClassName", "$STACK"),
        object("v1", "ServiceAccount", "runner"),
        object("scheduling.k8s.io/v1", "PriorityClass", "$STACK").with("value", 1),
        object("node.k8s.io/v1", "RuntimeClass", "$STACK").with("handler", "runc"),
    ];
    t.on("plan", &objects[..1], &[]).exits(1).says("runner");
    let plan = t.deploy_as_planned(&objects, &["--no-wait"]);
    assert_eq!(unverified(&plan), ["account", "all", "priority", "runtime"]);
    assert_eq!(t.list("Pod").len(), 4);
}

/// Only someone who may not bind every role has the role looked up.
#[test]
fn a_binding_may_need_a_role_from_the_bundle() {
    let t = Case::new("role-needs");
    t.create_namespace();
    let user = t.control_plane().new_user().or_fail();
    t.apply(&bundle(&[binding("admin", "ClusterRole", "admin", &user.name)]));
    await_admin(&t, &user.access);
    let _worker = t.worker_with(|worker| worker.access(&user.access));
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
    let yaml = bundle(&[
        binding("readers", "Role", "reader", "someone"),
        rbac("Role", "reader").with("rules", rules),
    ]);
    let flags = ["-n", "$NS", "--record-namespace", "$NS", "-o", "json"];
    let run =
        |verb| t.with_manifest(verb, &yaml, &flags).access(&user.access).run().succeeds().json();
    assert_eq!(unverified(&run("plan")), ["readers"]);
    run("deploy");
    assert!(t.exists("RoleBinding/readers"));
}

#[test]
fn a_quota_that_the_bundle_raises_does_not_refuse_it() {
    let t = in_namespace("quota");
    let quota = |most: &str| object("v1", "ResourceQuota", "q").with("spec.hard.services", most);
    t.on("deploy", &[quota("0")], &[]).succeeds();
    t.await_object("ResourceQuota/q", |quota| quota.at("/status/used/services") == "0");
    eventually("the quota is enforced", || {
        !t.on("plan", &[quota("0"), service("s")], &[]).status.success()
    });
    assert_eq!(unverified(&t.deploy_as_planned(&[quota("1"), service("s")], &[])), ["s"]);
}

#[test]
fn the_servers_warnings_are_passed_on() {
    let t = in_namespace("warnings");
    let dated = [deployment("web")
        .with("spec.replicas", 0)
        .with("spec.template.spec.nodeSelector", json!({"beta.kubernetes.io/os": "linux"}))];
    for verb in ["plan", "deploy"] {
        let report = t.on(verb, &dated, &["-o", "json"]).succeeds().json();
        assert_eq!(report.items("/warnings").len(), 1, "{report:#}");
        assert!(report.text_or_empty("/warnings/0").contains("deprecated since"), "{report:#}");
    }
}
