//! The four activities, called on their own with no workflow around them.

use super::{BALANCER, assign_address};
use slipway_tests::harness::*;

pub fn execute(t: &Case, name: &str, input: &Value) -> Run {
    let (name, id) = (format!("slipway.{name}"), format!("$STACK-{:x}", fastrand::u32(..)));
    t.program("temporal")
        .args(&["activity", "start", "--start-to-close-timeout=10m", "--activity-id", &id])
        .args(&["--task-queue", t.task_queue(), "--type", &name, "--input", &input.to_string()])
        .run()
        .succeeds();
    // A loaded server may turn the poll for the result away.
    let result = || t.temporal(&["activity", "result", "--output=json", "--activity-id", &id]);
    eventually("it has a result", || Some(result()).filter(|run| !run.stderr.contains("is busy")))
}

#[track_caller]
fn call(t: &Case, name: &str, input: Value) -> Value {
    execute(t, name, &input).succeeds().json()["result"].take()
}

#[track_caller]
fn refused(t: &Case, name: &str, input: Value, code: &str) -> Run {
    execute(t, name, &input).exits(1).says(&format!("{code:?}"))
}

/// An input for Apply: ConfigMaps of these names in `$NS`, and further fields.
fn holding(names: &[&str], mut fields: Value) -> Value {
    let document = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"k": "ours"}});
    fields["source"] = json!({"documents": names.iter().map(document).collect::<Value>()});
    fields["stack"] = json!("$STACK");
    fields["namespace"] = json!("$NS");
    fields
}

#[test]
fn apply_takes_dry_run_force_and_a_field_manager() {
    let t = Case::new("apply-alone");
    t.create_namespace();
    t.take_audit();
    let planned = call(&t, "Apply", holding(&["a"], json!({"dryRun": true})));
    assert_eq!((&planned["preview"], &planned["counts"]), (&json!(true), &json!({"create": 1})));
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));

    let applied = call(&t, "Apply", holding(&["a"], json!({"fieldManager": "team"})));
    assert!(applied["bundle"].is_string() && applied["bundle"] == planned["bundle"], "{applied}");
    assert_eq!(t.get("ConfigMap/a").at("/metadata/managedFields/0/manager"), "team");

    t.patch("ConfigMap/a", json!({"data": {"k": "theirs"}}));
    refused(&t, "Apply", holding(&["a"], json!({"fieldManager": "team"})), "Conflict")
        .says("tester");
    assert_eq!(t.get("ConfigMap/a").at("/data/k"), "theirs");
    call(&t, "Apply", holding(&["a"], json!({"fieldManager": "team", "force": true})));
    assert_eq!(t.get("ConfigMap/a").at("/data/k"), "ours");

    refused(&t, "Apply", json!({"stack": "$STACK"}), "InvalidInput").says("missing field `source`");
    refused(&t, "Apply", holding(&["a"], json!({"dryrun": true})), "InvalidInput").says("dryrun");
    t.teardown(&[]).succeeds();
    assert!(!t.exists("ConfigMap/a"));
}

#[test]
fn wait_for_ready_takes_a_stack_and_returns_outputs() {
    let t = Case::new("wait-stack");
    refused(&t, "WaitForReady", json!({"stack": "$STACK"}), "NoSuchStack");
    let documents = [t.objects(BALANCER).remove(0).0];
    call(&t, "Apply", json!({"stack": "$STACK", "source": {"documents": documents}}));
    refused(&t, "WaitForReady", json!({"stack": "$STACK", "timeout": "1s"}), "Timeout")
        .says("load balancer");

    let ip =
        json!({"object": "Service/default/$STACK", "path": "status.loadBalancer.ingress.0.ip"});
    assign_address(&t);
    let ready = call(&t, "WaitForReady", json!({"stack": "$STACK", "outputs": {"ip": ip}}));
    assert_eq!(ready["outputs"], json!({"ip": "192.0.2.7"}));
}

#[test]
fn wait_for_ready_takes_anyones_objects_and_rules() {
    let t = Case::new("wait-objects");
    t.create_namespace();
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: job}, data: {state: broken}}");
    let state = |word| json!([{"path": "data.state", "value": word}]);
    let input = |outputs| {
        json!({
            "objects": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "$NS", "name": "job"}],
            "rules": [{"kind": "ConfigMap", "ready": state("done"), "failed": state("broken")}],
            "grace": "1s",
            "outputs": outputs,
        })
    };
    let output = |object, path| json!({"it": {"object": object, "path": path}});
    refused(&t, "WaitForReady", input(json!({})), "NotReady").says("broken");
    t.patch("ConfigMap/job", json!({"data": {"state": "done"}}));
    t.take_audit();
    let ready = call(&t, "WaitForReady", input(output("ConfigMap/$NS/job", "data.state")));
    assert_eq!(ready["outputs"]["it"], "done");
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));

    refused(&t, "WaitForReady", input(output("ConfigMap/$NS/job", "data.other")), "InvalidInput");
    refused(&t, "WaitForReady", input(output("Secret/$NS/any", "data")), "InvalidInput")
        .says("cannot come from a Secret");
    refused(&t, "WaitForReady", json!({}), "InvalidInput");
}

#[test]
fn prune_refuses_any_bundle_but_the_latest() {
    let t = Case::new("prune-alone");
    t.create_namespace();
    let old = call(&t, "Apply", holding(&["a", "b"], json!({})));
    let new = call(&t, "Apply", holding(&["b", "c"], json!({})));
    let present = || ["a", "b", "c"].map(|name| t.exists(&format!("ConfigMap/{name}")));
    refused(&t, "Prune", json!({"stack": "$STACK", "bundle": old["bundle"]}), "StaleBundle");
    assert_eq!(present(), [true, true, true]);
    let pruned = call(&t, "Prune", json!({"stack": "$STACK", "bundle": new["bundle"]}));
    assert_eq!(pruned["deleted"][0]["name"], "a");
    assert_eq!(present(), [false, true, true]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn teardown_namespace_applies_both_gates() {
    let (t, adopter) = (Case::new("gates"), Case::new("adopter"));
    let teardown = |t| call(t, "TeardownNamespace", json!({"stack": "$STACK", "namespace": "$NS"}));
    let keeps = |t, why: &str| {
        let report = teardown(t);
        assert!(report.text_or_empty("/retained/0/reason").contains(why), "{report}");
        assert_eq!(t.get("Namespace/$NS").text("/status/phase"), Some("Active"));
    };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "$NS"}});
    let only_the_namespace = json!({"stack": "$STACK", "source": {"documents": [namespace]}});

    adopter.create_namespace();
    keeps(&adopter, "not create");
    call(&adopter, "Apply", only_the_namespace.clone());
    keeps(&adopter, "not create");

    call(&t, "Apply", only_the_namespace);
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: strangers}}");
    keeps(&t, "strangers");
    t.delete("ConfigMap/strangers");
    assert_eq!(teardown(&t)["deleted"][0]["name"], t.names.namespace);
    assert!(!t.exists("Namespace/$NS"));
    assert_eq!(teardown(&t)["ok"], true);
    refused(&t, "TeardownNamespace", json!({"stack": "$STACK"}), "InvalidInput").says("namespace");
}

#[test]
fn temporals_own_view_shows_what_an_operation_waits_for() {
    let t = Case::new("visible");
    let started = t.deploy(BALANCER, &["--detach", "-ojson"]).succeeds().json();
    let id = started.text_or_empty("/workflowId");
    assert!(id.starts_with(&t.names.stack), "{id}");
    let show = |verb| t.temporal(&["workflow", verb, "--workflow-id", id]).succeeds();
    eventually("the heartbeat names the cause", || {
        show("describe").stdout.contains("load balancer")
    });
    show("describe").says("deploy $STACK in sandbox");
    show("metadata").says("**$STACK**: wait");
    assign_address(&t);
    show("result");
}
