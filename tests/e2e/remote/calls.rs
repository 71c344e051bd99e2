//! The commands as workflows.

use super::remote;
use crate::engine::support::*;
use crate::ops::support::OWN_RECORDS;
use slipway_tests::harness::*;

#[track_caller]
fn json_of(command: Invocation) -> Value {
    command.args(&["-o", "json"]).run().succeeds().json()
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stack_lives_its_whole_life_with_no_kubeconfig() {
    let t = case("remote");
    let run = |words: &[&str]| json_of(remote(t.command(words)));
    let with = |verb, yaml: &str, flags: &[&str]| remote(t.with_manifest(verb, yaml, flags));
    let (first, second) = (config_maps(&["a", "b"], "1"), config_maps(&["a"], "2"));

    let plan = json_of(with("plan", &first, &[]));
    assert_eq!(plan["plan"], json_of(t.with_manifest("plan", &first, &[]))["plan"]);
    with("deploy", &first, &["--expect", plan.text_or_empty("/plan")]).run().succeeds();
    with("deploy", &second, &["--prune"]).run().succeeds();
    assert!(value_of(&t, "a") == "2" && !t.exists("ConfigMap/b"));

    for verb in ["status", "history", "drift", "logs", "show"] {
        assert_eq!(run(&[verb, "$STACK"]), shown(&t, verb), "{verb}");
    }
    assert!(
        run(&["history", "$STACK"])
            .text_or_empty("/revisions/0/source/path/0")
            .starts_with("manifest-")
    );
    assert_eq!(run(&["rollback", "$STACK"])["revision"], 3);
    assert_eq!([value_of(&t, "a"), value_of(&t, "b")], ["1", "1"]);
    assert_eq!(run(&["wait", "$STACK"])["ok"], true);

    run(&["protect", "$STACK"]);
    let refused =
        remote(t.command(&["teardown", "$STACK", "--yes", "-o", "json"])).run().exits(1).json();
    assert_eq!(refused["remedies"][0]["workflow"], "slipway.Protect");
    assert!(refused.text_or_empty("/next/0").ends_with("--off --remote"), "{refused:#}");
    t.execute_workflow("slipway.Protect", &refused["remedies"][0]["input"]).succeeds();

    t.take_audit();
    remote(t.command(&["teardown", "$STACK"])).run().exits(2).says("ConfigMap/$NS/b").says("--yes");
    let preview = run(&["teardown", "$STACK", "--preview"]);
    assert!(!t.take_audit().iter().any(|entry| entry.is_write()));
    run(&["teardown", "$STACK", "--expect", preview.text_or_empty("/plan")]);
    assert!(!t.exists("ConfigMap/a") && record_of(&t, "$STACK").is_empty());
    let absent = remote(t.command(&["status", "$STACK", "-o", "json"])).run().exits(1).json();
    assert_eq!(absent["error"]["code"], "NoSuchStack");
}

#[test]
fn what_cannot_travel_inline_is_refused_by_its_file_and_line() {
    let t = case("inline");
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: $NS}, stringData: {k: v}}";
    t.file("all.yaml", &format!("{}---\n{secret}", config_maps(&["a"], "1")));
    let deploy = |flags: &[&str]| remote(t.command(&["deploy", "$STACK"]).args(flags)).run();
    deploy(&["-f", "all.yaml"]).exits(2).says("all.yaml:4").says("--allow-inline-secrets");
    assert!(!t.exists("ConfigMap/a"));
    deploy(&["-f", "all.yaml", "--allow-inline-secrets"]).succeeds();
    t.file("twice.yaml", &config_maps(&["a", "a"], "1"));
    deploy(&["-f", "twice.yaml"]).exits(2).says("twice.yaml:4").never_says("source.documents");
    t.file("chart/Chart.yaml", "name: c");
    deploy(&["--chart", "./chart"]).exits(2).says("only the worker can render it");
    let embedded = remote(t.command(&["status", "$STACK"])).without_env("TEMPORAL_ADDRESS");
    embedded.run().exits(2).says("--remote needs a Temporal server");
}

#[test]
fn a_client_gets_outputs_pages_and_remedies_as_data() {
    let t = case("client");
    let deploy = |stack: &str, object: &str, more: Value| {
        let mut input = json!({"stack": stack, "recordNamespace": "$NS", "source": {"documents": [config_map(object, "1")]}});
        input
            .as_object_mut()
            .expect("an object")
            .extend(more.as_object().cloned().unwrap_or_default());
        Workflow::start(&t, "slipway.Deploy", &input)
    };
    let outputs =
        json!({"outputs": {"value": {"object": "ConfigMap/$NS/a", "path": "data.value"}}});
    assert_eq!(deploy("one", "a", outputs).result()["outputs"], json!({"value": "1"}));
    let refused = deploy("two", "a", json!({})).report();
    assert_eq!(refused["remedies"][0], json!({"add": {"takeOver": true}}));
    let listed = || json_of(remote(t.command(&["list"]).args(&OWN_RECORDS)));
    assert_eq!(
        column(&listed()["stacks"], "stack"),
        ["one"],
        "a refused first deploy leaves no stack"
    );
    deploy("two", "a", refused["remedies"][0]["add"].clone()).result();

    let page = |token: &Value| {
        let input = json!({"recordNamespace": "$NS", "pageSize": 1, "pageToken": token});
        Workflow::start(&t, "slipway.List", &input).result()
    };
    let first = page(&Value::Null);
    let second = page(&first["nextPageToken"]);
    assert_eq!(
        [column(&first["stacks"], "stack"), column(&second["stacks"], "stack")],
        [["one"], ["two"]]
    );
    assert_eq!(second["nextPageToken"], Value::Null);
    let mistyped = json!({"stack": "twoo", "recordNamespace": "$NS"});
    let absent = Workflow::start(&t, "slipway.Status", &mistyped).failure("NoSuchStack");
    assert!(absent.text_or_empty("/error/message").ends_with("did you mean two?"), "{absent:#}");
    Workflow::start(&t, "slipway.Explain", &json!({})).failure("InvalidInput");
}

#[test]
fn a_blocked_teardown_is_explained_and_retried_remotely() {
    let t = case("night");
    let mut held = config_map("held", "1");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    t.deploy(&manifest(&[held]), &[]).succeeds();
    remote(t.command(&["teardown", "$STACK", "--yes", "--timeout=1s"])).run().exits(1);
    remote(t.command(&["explain", "ConfigMap/$NS/held"])).run().succeeds().says("example.com/hold");
    let age = || shown(&t, "status").text_or_empty("/last/blocked/0/reason").to_owned();
    let first = age();
    eventually("the age in the reason has grown", || age() != first);
    t.patch("ConfigMap/held", json!({"metadata": {"finalizers": null}}));
    let retried = json_of(remote(t.command(&["retry", "$STACK"])));
    assert_eq!(
        (&retried["operation"], &retried["outcome"]),
        (&json!("teardown"), &json!("succeeded"))
    );
}

#[test]
fn a_batch_workflow_checks_every_stack_before_its_first_write() {
    let t = case("checked");
    let sound = json!({"name": "$STACK-a", "source": {"documents": [config_map("a", "1")]}});
    let faulty = json!({"name": "$STACK-b", "source": {"documents": [{"kind": "ConfigMap"}]}, "dependsOn": ["$STACK-a"]});
    Workflow::start(&t, "slipway.Batch", &json!({"stacks": [sound, faulty]}))
        .failure("InvalidInput");
    assert!(!t.exists("ConfigMap/a") && record_of(&t, "$STACK-a").is_empty());

    Workflow::start(&t, "slipway.Batch", &json!({"stacks": [sound]})).result();
    let input = json!({"stacks": [sound], "teardown": true, "plan": true});
    let preview = Workflow::start(&t, "slipway.Batch", &input).result();
    assert!(
        preview["results"][0]["deleted"][0]["name"] == "a" && t.exists("ConfigMap/a"),
        "{preview:#}"
    );
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_gate_whose_diff_outgrows_a_payload_is_still_shown_and_answered_remotely() {
    const MAPS: usize = 40;
    let t = case("wide-gate");
    let lines: String = (0..1000).map(|line| format!("{line:060}\n")).collect();
    let maps: Vec<Value> = (0..MAPS).map(|at| config_map(&format!("c{at}"), &lines)).collect();
    let deploy = detached(&t, t.with_manifest("deploy", &manifest(&maps), &["--gated"]));
    deploy.await_gate();
    let whole = shown(&t, "status")["last"].take();
    assert!(whole.to_string().len() > 2 << 20, "{}", whole.to_string().len());

    let cut = json_of(remote(t.command(&["status", "$STACK"])))["last"].take();
    assert_eq!((&cut["gate"], &cut["counts"]), (&whole["gate"], &json!({"create": MAPS})));
    assert!(cut.items("/objects").iter().any(|it| it["changes"][0]["omittedLines"] == 1001));
    remote(t.command(&["approve", "$STACK"])).run().succeeds().says("40 objects");
    assert_eq!(deploy.result()["counts"], json!({"create": MAPS}));
}
