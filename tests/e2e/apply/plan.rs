//! A plan: every outcome, and no write.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

#[track_caller]
fn assert_nothing_written(t: &Case) {
    let audit = t.take_audit();
    let ours: Vec<_> = audit.iter().filter(|entry| entry.user == "admin").collect();
    assert!(ours.iter().any(|entry| entry.uri.contains("dryRun=")));
    assert!(!ours.iter().any(|entry| entry.is_write()), "{ours:#?}");
}

fn workflow_plan(t: &Case, objects: &[Value], record_namespace: &str) -> Value {
    let input = json!({
        "stack": "$STACK",
        "namespace": "$NS",
        "recordNamespace": record_namespace,
        "source": {"documents": objects},
        "prune": "owned-only",
    });
    t.execute_workflow("slipway.Plan", &input).succeeds().json()["result"].take()
}

#[test]
fn a_first_plan_makes_no_record_and_needs_no_temporal() {
    let t = in_namespace("first-plan");
    t.take_audit();
    let flags = ["-n", "$NS", "--record-namespace", "$NS-records", "--exit-code"];
    let alone =
        t.with_manifest("plan", &bundle(&[plain("c")]), &flags).without_env("TEMPORAL_ADDRESS");
    alone.env("PATH", "").run().exits(3).says("1 to create").says("next: slipway deploy $STACK");
    assert_eq!(actions(&workflow_plan(&t, &[plain("c")], "$NS-records")), ["create ConfigMap/c"]);
    assert_nothing_written(&t);
    assert!(!t.exists("Namespace/$NS-records"));
}

#[test]
fn a_plan_tells_each_outcome_and_writes_nothing() {
    let t = in_namespace("outcomes");
    let frozen = |word| {
        config("frozen", json!({"a": word}))
            .with("immutable", true)
            .annotated("slipway.dev/replace", "on-immutable")
    };
    let web = |word| {
        deployment("web")
            .with("spec.replicas", 0)
            .with(CONTAINERS, containers_with("args", json!([word])))
    };
    let kept = plain("kept").labelled("slipway.dev/keep", "yes");
    let edited = config("edited", json!({"same": "1", "changed": "1", "removed": "1"}));
    t.on(
        "deploy",
        &[plain("same"), edited, web("one"), frozen("one"), plain("dropped"), kept],
        &[],
    )
    .succeeds();
    t.kubectl(&["apply", "-n", "$NS", "-f", &t.file("stray.yaml", &bundle(&[plain("stray")]))])
        .succeeds();
    t.take_audit();

    let edited = config("edited", json!({"same": "1", "changed": "2", "added": "1"}));
    let next = [plain("same"), edited, web("two"), frozen("two"), plain("new"), plain("stray")];
    let plan = t.on("plan", &next, &["--prune", "-o", "json"]).succeeds().json();
    let expected = [
        "adopt ConfigMap/stray",
        "create ConfigMap/new",
        "delete ConfigMap/dropped",
        "replace ConfigMap/frozen",
        "retained ConfigMap/kept",
        "update ConfigMap/edited",
        "update Deployment/web",
    ];
    assert_eq!(actions(&plan), expected);
    assert_eq!(item(&plan, "same")["action"], "unchanged");
    assert_eq!(changed_paths(&plan, "web"), [".spec.template.spec.containers[app].args[0]"]);
    t.on("plan", &next, &["--prune", "--exit-code"])
        .exits(3)
        .says("+ .data.added: \"1\"")
        .says("~ .data.changed: \"1\" -> \"2\"")
        .says("- .data.removed: \"1\"")
        .says(plan.text_or_empty("/plan"));

    let by_workflow = workflow_plan(&t, &next, "slipway-system");
    assert_eq!((actions(&by_workflow), &by_workflow["bundle"]), (actions(&plan), &plan["bundle"]));

    let refused =
        t.on("plan", &[plain("new"), config("bad", json!({"no spaces": ""}))], &["-o", "json"]);
    assert_eq!(item(&refused.exits(2).json(), "bad")["action"], "refused");
    assert_nothing_written(&t);
}
