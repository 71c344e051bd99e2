//! Argo CD's `SkipDryRunOnMissingResource`. The test stands in for the operator that makes the CRD.

use super::manifests::*;
use super::steps::*;
use crate::engine::support::{column, held_pod, start_pod};
use crate::hooks::{end_pod, hook, manual, pending_pod};
use slipway_tests::harness::*;

const OPTIONS: &str = "argocd.argoproj.io/sync-options";

fn late(spec: Value) -> Value {
    widget("w", spec)
        .annotated(OPTIONS, "ServerSideApply=true, SkipDryRunOnMissingResource=true")
        .annotated("slipway.dev/wait", "false")
}

fn sized() -> Value {
    late(json!({"size": 1}))
}

fn define(t: &Case, scope: &str) {
    t.apply(&bundle(&[widget_crd(&["size"]).with("spec.scope", scope)]));
}

fn start(t: &Case, objects: &[Value]) -> Running {
    t.with_manifest("deploy", &bundle(objects), &["-n", "$NS", "--prune", "-ojson"]).spawn()
}

/// Checks that the stack has the Widget once, in this namespace, and that it stays until it is
/// dropped.
#[track_caller]
fn assert_settled(t: &Case, objects: &[Value], first: &Value, namespace: Option<&str>) {
    let uid = t.get("Widget/w").uid().to_owned();
    assert_eq!(item(first, "w")["namespace"].as_str(), namespace, "{first:#}");
    let status = t.slipway(&["status", "$STACK", "-ojson"]).succeeds().json();
    assert_eq!(column(&status["objects"], "name").iter().filter(|it| **it == "w").count(), 1);
    t.slipway(&["drift", "$STACK"]).succeeds();

    let again = t.on("deploy", objects, &["--prune", "-ojson"]).succeeds().json();
    assert_eq!(actions(&again), [""; 0], "{again:#}");
    assert_eq!(again["bundle"], first["bundle"]);
    assert_eq!(t.get("Widget/w").uid(), uid);

    t.on("deploy", &[plain("c")], &["--prune"]).succeeds();
    assert!(!t.exists("Widget/w"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_kind_that_its_own_wave_brings_is_waited_for_whatever_its_scope() {
    for scope in ["Namespaced", "Cluster"] {
        let t = in_namespace("late-kind");
        let early = plain("early").annotated("slipway.dev/wave", "-1");
        t.on("deploy", std::slice::from_ref(&early), &[]).succeeds();
        let objects = [early, plain("c"), sized()];
        let plan = t.on("plan", &objects, &["-ojson"]).succeeds().json();
        assert_eq!(item(&plan, "w")["unverified"], true);

        let deploy = start(&t, &objects);
        t.await_object("ConfigMap/c", |_| true);
        define(&t, scope);
        let done = deploy.wait().succeeds().json();

        assert_eq!(actions(&done), ["create ConfigMap/c", "create Widget/w"]);
        assert_eq!(done["counts"], json!({"create": 2, "unchanged": 1}));
        assert_eq!(done["bundle"], plan["bundle"]);
        assert_settled(&t, &objects, &done, (scope == "Namespaced").then_some(&t.names.namespace));
    }
}

#[test]
fn an_earlier_wave_may_bring_the_kind() {
    let t = in_namespace("late-wave");
    let objects = [held_pod("operator"), sized().annotated("argocd.argoproj.io/sync-wave", "1")];
    let deploy = start(&t, &objects);
    t.await_object("Pod/operator", |_| true);
    define(&t, "Cluster");
    start_pod(&t, "operator");
    let done = deploy.wait().succeeds().json();

    assert_eq!(done["counts"], json!({"create": 2}));
    assert_settled(&t, &objects, &done, None);
}

#[test]
fn a_hook_may_bring_the_kind_and_runs_once() {
    let t = in_namespace("late-hook");
    let objects = [manual(hook("install", "pre-install,pre-upgrade")), sized()];
    let deploy = start(&t, &objects);
    pending_pod(&t, "install");
    define(&t, "Cluster");
    end_pod(&t, "install", "Succeeded");
    let done = deploy.wait().succeeds().json();

    assert_settled(&t, &objects, &done, None);
    assert_eq!(crate::hooks::take_story(&t), ["install"]);
}

#[test]
fn a_kind_that_never_comes_fails_the_deploy_and_leaves_no_claim_to_its_name() {
    let t = in_namespace("late-never");
    let unmarked = sized().annotated(OPTIONS, "SkipDryRunOnMissingResource=false");
    t.on("deploy", &[unmarked], &[]).exits(2).says("unknown kind");
    let failed = t.on("deploy", &[plain("c"), sized()], &["--timeout=1s", "-ojson"]).exits(1);
    assert_eq!(failed.says("$GROUP/v1").json()["error"]["code"], "Timeout");

    define(&t, "Cluster");
    t.apply(&bundle(&[widget("w", json!({"size": 9}))]));
    let gone = t.teardown(&["-ojson"]).succeeds().json();

    assert_eq!(actions(&gone), ["delete ConfigMap/c"]);
    assert_eq!(t.get("Widget/w").number("/spec/size"), Some(9));
}

#[test]
fn the_object_is_checked_once_its_kind_is_served() {
    let t = in_namespace("late-check");
    let deploy = start(&t, &[plain("c"), late(json!({"sise": 1}))]);
    t.await_object("ConfigMap/c", |_| true);
    define(&t, "Cluster");
    deploy.wait().exits(1).says(".spec.sise");
    assert!(!t.exists("Widget/w"));

    let twice = [sized(), sized().with("metadata.namespace", "other")];
    t.on("deploy", &twice, &[]).exits(2).says("declared twice");
}
