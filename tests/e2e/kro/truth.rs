//! When an RGD or an instance counts as ready.

use super::graphs::*;
use slipway_tests::harness::*;
use slipway_tests::stand_in::kubelet::MANUAL;

#[test]
fn a_crash_loop_under_a_ready_instance_fails_the_deploy() {
    let t = Case::new("crash-under");
    let graph = rgd("App", &[node("web", deployment(OWN_NAME, json!({MANUAL: "true"})))]);
    let outer = rgd("Outer", &[inner("App")]);
    let manifest = bundle(&[&home(), &graph, &outer, &instance("Outer", "one", json!({}))]);
    let deploy = t.with_manifest("deploy", &manifest, &["--grace", "1s"]).spawn();
    t.await_object("Outer/one", |one| one.at("/status/state") == "ACTIVE");
    let pod = eventually("the pod is there", || t.list("Pod").pop());

    let crashed = json!({"exitCode": 3, "reason": "Error", "message": "no database"});
    let main = json!({
        "name": "main", "image": "$IMAGE", "imageID": "", "ready": false, "restartCount": 2,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": crashed},
    });
    let status = json!({"phase": "Running", "containerStatuses": [main]});
    t.patch_status(&format!("Pod/{}", pod.name()), status);

    deploy.wait().exits(1).says("no database").says("a child of App");
    let status = t.slipway(&["status", "$STACK", "-o", "json"]).json();
    let outer = status.items("/objects").iter().find(|object| object["kind"] == "Outer");
    assert_eq!(outer.map(|outer| &outer["word"]), Some(&json!("CrashLoopBackOff")), "{status}");
}

#[test]
fn a_template_that_breaks_the_instances_fails_the_deploy_in_kros_words() {
    let t = Case::new("broken-template");
    let manifest =
        |name| bundle(&[&home(), &rgd("App", &[config(name)]), &instance("App", "one", json!({}))]);
    t.deploy(&manifest("fine"), &[]).succeeds();

    let broken = t.deploy(&manifest("Not_A_Name"), &["--grace", "1s"]).exits(1);

    broken.says("ERROR").says("resource reconciliation failed").says("Not_A_Name");
}

#[test]
fn an_error_that_mends_within_the_grace_period_passes() {
    let t = Case::new("mends");
    let mut elsewhere = config(OWN_NAME);
    elsewhere["template"]["metadata"]["namespace"] = "$NS-late".into();
    let manifest =
        bundle(&[&home(), &rgd("App", &[elsewhere]), &instance("App", "one", json!({}))]);
    let deploy = t.with_manifest("deploy", &manifest, &["--grace", "3m"]).spawn();
    deploy.await_line("ERROR");

    t.apply(&bundle(&[&core("Namespace", "$NS-late")]));

    deploy.wait().succeeds();
    assert!(t.exists("ConfigMap/$NS-late/one"));
}

#[test]
fn a_bad_expression_fails_at_once() {
    let t = Case::new("typo");
    let graph = rgd("App", &[config("${schema.spec.absent}")]);
    t.deploy(&bundle(&[&graph]), &["--grace", "1h"]).exits(1).says("absent");
}

pub fn widget_crd(fields: Value) -> Value {
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.$GROUP"},
        "spec": {
            "group": "$GROUP",
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version],
        },
    })
}

pub fn uses_widget(spec: Value) -> Value {
    rgd("App", &[node("widget", instance("Widget", OWN_NAME, spec))])
}

#[test]
fn an_rgd_is_applied_after_the_crd_that_it_uses() {
    let t = Case::new("after-crd");
    let crd = widget_crd(json!({"text": {"type": "string"}}));
    t.deploy(&bundle(&[&uses_widget(json!({"text": "x"})), &crd]), &[]).succeeds();

    let writes =
        t.take_audit().into_iter().filter(|entry| entry.user == "admin" && entry.is_write());
    let order: Vec<_> =
        writes.map(|entry| entry.resource).filter(|kind| kind != "secrets").collect();
    assert_eq!(order, ["customresourcedefinitions", "resourcegraphdefinitions"]);
}

#[test]
fn a_graph_that_waits_for_a_kind_is_waited_out_with_the_reason() {
    let t = Case::new("late-kind");
    let deploy =
        t.with_manifest("deploy", &bundle(&[&uses_widget(json!({"text": "x"}))]), &[]).spawn();
    deploy.await_line("a kind that is not served yet");

    t.apply(&bundle(&[&widget_crd(json!({"text": {"type": "string"}}))]));

    deploy.wait().succeeds();
}
