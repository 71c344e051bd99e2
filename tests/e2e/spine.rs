//! Deploy and teardown from end to end: through the CLI, through Temporal alone, and embedded.

use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

/// All four phases, in the worst order for applying them.
const STACK: &str = "
    {apiVersion: $GROUP/v1alpha1, kind: Site, metadata: {name: home, namespace: $NS}, spec: {text: hello}}
    ---
    {apiVersion: v1, kind: ConfigMap, metadata: {name: own, namespace: $NS}}
    ---
    apiVersion: kro.run/v1alpha1
    kind: ResourceGraphDefinition
    metadata: {name: $STACK}
    spec:
      schema: {group: $GROUP, apiVersion: v1alpha1, kind: Site, spec: {text: string}}
      resources:
        - id: page
          template:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: page}
            data: {text: '${schema.spec.text}'}
    ---
    {apiVersion: v1, kind: Namespace, metadata: {name: $NS}}
";
const PHASES: [&str; 5] =
    ["sites", "configmaps", "namespaces", "resourcegraphdefinitions", "customresourcedefinitions"];
const EVERYTHING: [&str; 4] =
    ["Site.$GROUP/home", "Namespace/$NS", "RGD/$STACK", "CRD/sites.$GROUP"];
const QUICK_RETRIES: &str = "[profiles.long-infra]\nheartbeat-timeout = '4s'\ninitial-interval = '1s'\nbackoff = 1.0\nattempts = 10";

#[test]
fn a_kro_stack_comes_down_in_four_phases_each_after_a_real_404() {
    let t = Case::new("phases");
    t.deploy(STACK, &[]).succeeds().says("context sandbox, server https://127.0.0.1");
    assert_eq!(t.get("ConfigMap/page").text("/data/text"), Some("hello"));
    assert!(EVERYTHING.iter().all(|object| t.exists(object)));
    t.slipway(&["status", "$STACK"]).succeeds().says("Site.$GROUP/$NS/home").says("READY");
    t.take_audit();

    t.teardown(&[]).succeeds();
    let ours: Vec<_> = t.take_audit().into_iter().filter(|entry| entry.user == "admin").collect();
    let deletes: Vec<_> = ours
        .iter()
        .filter(|entry| {
            entry.verb == "delete"
                && entry.is_write()
                && entry.status < 300
                && entry.resource != "secrets"
        })
        .collect();
    assert_eq!(deletes.iter().map(|entry| entry.resource.as_str()).collect::<Vec<_>>(), PHASES);
    for pair in deletes.windows(2).filter(|pair| pair[0].resource != "configmaps") {
        let saw_it_gone = ours.iter().any(|entry| {
            (&entry.resource, entry.status) == (&pair[0].resource, 404)
                && entry.received < pair[1].received
        });
        assert!(
            saw_it_gone,
            "{} were deleted before {} were gone",
            pair[1].resource, pair[0].resource
        );
    }
    assert!(!EVERYTHING.iter().any(|object| t.exists(object)));
    t.teardown(&[]).succeeds().says("no stack $STACK in record namespace slipway-system");
}

#[test]
fn a_new_worker_finishes_what_a_killed_one_began_with_kro() {
    let t = Case::new("killed");
    let proxy = t.proxy();
    let start = || t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access));
    let mut worker = start();
    let deploy = || t.with_manifest("deploy", STACK, &[]).spawn();
    let teardown = || t.command(&["teardown", "$STACK", "--yes"]).spawn();
    let operations: [(&str, &dyn Fn() -> Running); 2] =
        [("/resourcegraphdefinitions/", &deploy), ("/api/v1/namespaces/", &teardown)];
    for (is_up, (place, begin)) in [true, false].into_iter().zip(operations) {
        let (victim, target) = (worker.clone(), t.expand(&format!("{place}$STACK")));
        proxy.on_request(move |request| {
            if request.is_write() && request.path.contains(&target) && victim.is_running() {
                victim.kill();
            }
            Verdict::Pass
        });
        let command = begin();
        eventually("the worker to be killed", || !worker.is_running());
        assert!(command.is_running());
        worker = start();
        command.wait().succeeds();
        assert!(EVERYTHING.iter().all(|object| t.exists(object) == is_up));
    }
}

#[test]
fn temporal_alone_drives_both_workflows() {
    let t = Case::new("plain");
    t.create_namespace();
    let deploy = |name: &str| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": t.names.namespace}});
        t.execute_workflow(
            "slipway.Deploy",
            &json!({"stack": t.names.stack, "source": {"documents": [map]}, "prune": "owned-only"}),
        )
        .succeeds();
    };
    for name in ["old", "old", "new"] {
        deploy(name);
    }
    assert!(!t.exists("ConfigMap/old"));
    assert_eq!(
        t.get("ConfigMap/new").text("/metadata/managedFields/0/manager"),
        Some(t.expand("slipway:$STACK").as_str())
    );
    for _ in 0..2 {
        t.execute_workflow("slipway.Teardown", &json!({"stack": t.names.stack})).succeeds();
    }
    assert!(!t.exists("ConfigMap/new"));
    assert!(t.exists("Namespace/$NS"));
}

#[test]
fn bad_json_fails_the_workflow_and_names_the_field() {
    let t = Case::new("bad");
    for (workflow, input, expected) in [
        ("slipway.Deploy", json!({"stack": "a"}), "missing field `source`"),
        (
            "slipway.Deploy",
            json!({"stack": "a", "source": {"documents": []}, "prune": true}),
            "prune:",
        ),
        ("slipway.Teardown", json!({"stack": 7}), "stack:"),
        ("slipway.Teardown", json!({"stack": "a", "keepCRDs": true}), "unknown field `keepCRDs`"),
        ("slipway.Teardown", json!([]), "must be a JSON object"),
    ] {
        t.execute_workflow(workflow, &input).exits(1).says(expected);
    }
    t.temporal(&[
        "workflow",
        "execute",
        "--task-queue",
        t.task_queue(),
        "--type",
        "slipway.Deploy",
    ])
    .exits(1)
    .says("must be a JSON object");
}

#[test]
fn an_embedded_command_needs_only_a_kubeconfig_and_the_temporal_program() {
    let t = Case::new("embedded").embedded();
    t.create_namespace();
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: $NS}}";
    let report = t.deploy(map, &["-o", "json"]).succeeds().json();
    assert_eq!((&report["ok"], &report["counts"]), (&json!(true), &json!({"create": 1})));
    t.deploy(map, &["--detach"]).exits(2).says("TEMPORAL_ADDRESS");
    let lacking = t
        .with_manifest("deploy", map, &["-o", "json"])
        .env("PATH", "/nonexistent")
        .run()
        .exits(2)
        .says("install the `temporal` program");
    assert_eq!(lacking.json()["ok"], false);
    t.slipway(&["teardown", "$STACK"]).exits(2).says("ConfigMap/$NS/c");
    assert!(t.exists("ConfigMap/c"));
    t.teardown(&[]).succeeds();
    assert!(!t.exists("ConfigMap/c"));
}

#[test]
fn bad_usage_and_bad_settings_exit_2_with_one_json_document() {
    let t = Case::new("usage");
    let report = t
        .slipway(&["deploy", "Not_A_Label", "-f", "x", "-o", "json"])
        .exits(2)
        .says("DNS label")
        .json();
    assert_eq!((&report["ok"], &report["next"]), (&json!(false), &json!([])));
    t.command(&["list", "-o", "json"])
        .settings("task-qeue = 'x'")
        .run()
        .exits(2)
        .says("task-qeue")
        .json();
    t.slipway(&["status", "$STACK"]).exits(1).says("no stack $STACK");
}
