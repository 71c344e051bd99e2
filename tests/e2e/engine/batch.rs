//! Many stacks as one operation.

use super::support::*;
use crate::apply::manifests::Edit;
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use slipway_tests::sandbox::{Cluster, Options};

/// The stack `$STACK-NAME`, whose manifest is written beside the batch file.
fn stack(t: &Case, name: &str, objects: &[Value], needs: &[&str]) -> Value {
    t.file(&format!("fleet/{name}.yaml"), &manifest(objects));
    let needs: Vec<String> = needs.iter().map(|need| format!("$STACK-{need}")).collect();
    json!({"name": format!("$STACK-{name}"), "files": [format!("{name}.yaml")], "dependsOn": needs})
}

/// A [`stack`] of one ConfigMap, named as it is.
fn small(t: &Case, name: &str, needs: &[&str]) -> Value {
    stack(t, name, &[config_map(name, "1")], needs)
}

/// The stack as a Temporal client gives it.
fn inline(name: &str, object: Value, needs: &[&str]) -> Value {
    let needs: Vec<String> = needs.iter().map(|need| format!("$STACK-{need}")).collect();
    json!({"name": format!("$STACK-{name}"), "source": {"documents": [object]}, "dependsOn": needs})
}

pub fn batch<'a>(t: &'a Case, file: &Value, flags: &[&str]) -> Invocation<'a> {
    t.file("fleet/batch.yaml", &file.to_string());
    t.command(&["batch", "fleet/batch.yaml"]).args(flags)
}

pub fn standings(report: &Value) -> Vec<&str> {
    column(&report["stacks"], "standing")
}

/// The ConfigMaps that were written with this verb since the last look, in order.
fn written(t: &Case, verb: &str) -> Vec<String> {
    let writes = t.take_audit().into_iter().filter(|entry| entry.is_write() && entry.verb == verb);
    writes.filter(|entry| entry.resource == "configmaps").map(|entry| entry.name).collect()
}

#[test]
fn a_faulty_batch_is_refused_before_anything_is_written() {
    let t = case("faulty");
    let (sound, cycle) = (small(&t, "ok", &[]), [("a", "b"), ("b", "c"), ("c", "a")]);
    let cycle = cycle.map(|(name, need)| small(&t, name, &[need]));
    let path = "$STACK-a -> $STACK-b -> $STACK-c -> $STACK-a";
    t.file("fleet/broken.yaml", "kind: ConfigMap");
    t.take_audit();
    for (stacks, fault) in [
        (json!([sound, cycle[0], cycle[1], cycle[2]]), path),
        (json!([sound, cycle[0]]), "the batch has no stack $STACK-b"),
        (json!([sound, sound]), "listed twice"),
        (json!([sound, {"name": "x", "files": ["ok.yaml"], "prnue": "never"}]), "prnue"),
        (json!([sound, {"name": "x", "files": ["missing.yaml"]}]), "missing.yaml"),
        (json!([sound, {"name": "x", "files": ["broken.yaml"]}]), "broken.yaml"),
        (json!([sound, {"name": "x", "files": ["ok.yaml"], "context": "nowhere"}]), "nowhere"),
        (json!([sound, {"name": "x"}]), "files"),
        (json!([]), "from 1 to"),
    ] {
        let refused = batch(&t, &json!({"stacks": stacks}), &["-o", "json"]).run();
        assert_eq!(refused.exits(2).says(fault).json()["ok"], false);
    }
    let refusal = Workflow::start(&t, "slipway.Batch", &json!({"stacks": cycle}));
    assert!(refusal.failure("InvalidInput").to_string().contains(&t.expand(path)));
    assert!(!t.take_audit().iter().any(|entry| entry.is_write()
        && entry.resource != "serviceaccounts"
        && entry.name != "kube-root-ca.crt"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_failure_skips_only_its_dependants_and_a_retry_runs_what_is_left() {
    let t = case("skip");
    t.apply(&config_maps(&["db"], "theirs"));
    let stacks = [
        small(&t, "cdn", &["web"]),
        small(&t, "web", &["db"]),
        small(&t, "db", &[]),
        small(&t, "docs", &[]),
    ];
    let run = |budget| {
        let file = json!({"concurrency": 1, "maxFailures": budget, "stacks": stacks});
        batch(&t, &file, &["-o", "json"]).run().exits(1)
    };
    let spent = run(0).says("maxFailures (0)").json();
    assert_eq!(standings(&spent), ["skipped", "skipped", "failed", "skipped"]);
    assert!(!t.exists("ConfigMap/docs"));

    let told = run(1).says("$STACK-docs: succeeded").says("1 succeeded, 1 failed, 2 skipped");
    let report = told.says("$STACK-db had to succeed first").json();
    assert_eq!(standings(&report), ["skipped", "skipped", "failed", "succeeded"]);
    assert!(report.text_or_empty("/stacks/2/reason").contains("tester"), "{report:#}");
    suggested(&t, &report, "status").run().says("$STACK-db");

    t.delete("ConfigMap/db");
    t.take_audit();
    let resumed = suggested(&t, &report, "batch").run().succeeds().json();
    assert_eq!(standings(&resumed), ["succeeded"; 4]);
    assert_eq!(resumed["stacks"][3]["workflowId"], Value::Null, "docs was not run again");
    assert_eq!(written(&t, "patch"), ["db", "web", "cdn"]);

    let file = json!({"stacks": stacks[..3]});
    let preview = batch(&t, &file, &["--teardown"]).run().exits(2);
    preview.says("ConfigMap/$NS/web").says("--teardown --yes");
    batch(&t, &file, &["--teardown", "--plan"]).run().succeeds().says("ConfigMap/$NS/db");
    batch(&t, &file, &["--teardown", "--yes"]).run().succeeds();
    assert_eq!(written(&t, "delete"), ["cdn", "web", "db"]);
    batch(&t, &file, &["--teardown", "--yes"]).run().succeeds().says("there is no such stack");
}

#[test]
fn order_holds_across_a_stack_that_is_already_done() {
    let t = case("across");
    t.apply(&config_maps(&["db"], "theirs"));
    let stacks = [("db", &[][..]), ("web", &["db"]), ("cdn", &["web"])];
    let stacks = stacks.map(|(name, needs)| inline(name, config_map(name, "1"), needs));
    let earlier = json!([{"name": "$STACK-web", "standing": "succeeded"}]);
    let input = json!({"stacks": stacks, "maxFailures": 9, "resume": earlier});
    let report = Workflow::start(&t, "slipway.Batch", &input).failure("BatchFailed");
    assert_eq!(standings(&report), ["failed", "succeeded", "skipped"]);
    assert_eq!(report["next"], json!([t.expand("slipway status $STACK-db")]));
    assert!(!t.exists("ConfigMap/web") && !t.exists("ConfigMap/cdn"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_temporal_client_follows_a_batch_that_keeps_to_its_concurrency() {
    let t = case("bound");
    let stacks = ["a", "b", "c"].map(|name| inline(name, held_pod(name), &[]));
    let input = |flag: &str, on: bool| json!({"concurrency": 2, "stacks": stacks, flag: on});
    let plan = Workflow::start(&t, "slipway.Batch", &input("plan", true)).result();
    assert_eq!(plan["stacks"][2]["counts"], json!({"create": 1}));
    assert!(t.list("Pod").is_empty());

    let deploy = Workflow::start(&t, "slipway.Batch", &input("plan", false));
    t.await_object("Pod/a", |_| true);
    t.await_object("Pod/b", |_| true);
    let progress = deploy.await_progress(|progress| progress["total"] == 3);
    assert_eq!(standings(&progress), ["running", "running", "pending"]);
    assert!(!t.exists("Pod/c"));
    start_pod(&t, "b");
    let progress = deploy.await_progress(|progress| progress["done"] == 1);
    assert_eq!(standings(&progress), ["running", "succeeded", "running"]);
    assert_eq!(progress["waitingFor"], json!([t.expand("$STACK-a"), t.expand("$STACK-c")]));
    for name in ["a", "c"] {
        start_pod(&t, name);
    }
    assert_eq!(standings(&deploy.result()), ["succeeded"; 3]);

    let gone = Workflow::start(&t, "slipway.Batch", &input("teardown", true)).result();
    assert!(standings(&gone) == ["succeeded"; 3] && t.list("Pod").is_empty());
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn one_stack_uses_the_kind_and_namespace_that_another_brings() {
    let t = Case::new("brings").embedded();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "$NS"}});
    let version = json!({"name": "v1", "served": true, "storage": true,
                         "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "tags.$GROUP"},
        "spec": {"group": "$GROUP", "scope": "Namespaced", "versions": [version],
                 "names": {"kind": "Tag", "plural": "tags"}}});
    let tag = json!({"apiVersion": "$GROUP/v1", "kind": "Tag",
                     "metadata": {"name": "one", "namespace": "$NS"}});
    let app = stack(&t, "app", &[tag, config_map("app", "1")], &["base"]);
    let mut file = json!({"stacks": [app, stack(&t, "base", &[namespace, crd], &[])]});

    let plan = batch(&t, &file, &["--plan"]).run().succeeds();
    plan.says("plan of $STACK-app: 2 to create").says("plan of $STACK-base: 2 to create");
    batch(&t, &file, &["--detach"]).run().exits(2).says("TEMPORAL_ADDRESS");
    assert!(!t.take_audit().iter().any(|entry| entry.is_write()));

    batch(&t, &file, &[]).run().succeeds();
    assert!(t.exists("Tag/one") && t.exists("ConfigMap/app"));
    file["stacks"][0]["prune"] = json!("gated");
    batch(&t, &file, &[]).run().exits(2).says("TEMPORAL_ADDRESS");
    batch(&t, &file, &["--teardown"]).run().exits(2).says("will go too");
    batch(&t, &file, &["--teardown", "--yes"]).run().succeeds();
    assert!(!t.exists("Namespace/$NS") && !t.exists("CRD/tags.$GROUP"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_batch_spans_two_api_servers() {
    let t = Case::new("two");
    let other = Cluster::start(Options { without_kro: true, ..Options::default() }).or_fail();
    let (east, west) = (t.cluster().access.clone(), other.access.clone());
    let both = kubeconfig(&[("east", &east), ("west", &west)]);
    let _worker = t.worker_with(|worker| worker.kubeconfig(&both));
    let placed = |name, context: &str, needs: &[&str]| {
        let mut object = config_map(&format!("$STACK-{name}"), context);
        object["metadata"]["namespace"] = json!("default");
        let mut stack = stack(&t, &format!("{name}-{context}"), &[object], needs);
        stack["name"] = json!(format!("$STACK-{name}"));
        stack["context"] = json!(context);
        stack
    };
    let stacks =
        [placed("web", "east", &["db"]), placed("web", "west", &["db"]), placed("db", "west", &[])];
    let run =
        |flags| batch(&t, &json!({"stacks": stacks}), flags).kubeconfig(&both).run().succeeds();
    let values_in = |context| {
        let get = t.program("kubectl").kubeconfig(&both).args(&["get", "--context", context]);
        let named =
            get.args(&["-n", "default", "cm/$STACK-db", "cm/$STACK-web", "--ignore-not-found"]);
        let values = named.args(&["-o", "custom-columns=:.data.value", "--no-headers"]).run();
        values.succeeds().stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    run(&[]).says(&east.server).says(&west.server).says("$STACK-web (west): succeeded");
    assert_eq!([values_in("east"), values_in("west")], ["east", "west west"]);
    run(&["--teardown", "--yes"]);
    assert_eq!([values_in("east"), values_in("west")], ["", ""]);
}

#[test]
fn a_stack_of_a_batch_can_hold_at_a_gate_and_the_batch_can_be_cancelled() {
    let t = case("interrupt");
    t.file("old.yaml", &config_maps(&["old"], "1"));
    t.slipway(&["deploy", "$STACK-db", "-f", "old.yaml"]).succeeds();
    let mut db = small(&t, "db", &[]);
    db["prune"] = json!("gated");
    let stacks = [db, stack(&t, "web", &[held_pod("web")], &["db"]), small(&t, "cdn", &["web"])];
    let running = batch(&t, &json!({"stacks": stacks}), &["-o", "json"]).spawn();
    running.await_line("slipway approve $STACK-db");
    eventually("the gate is open", || t.slipway(&["approve", "$STACK-db"]).status.success());
    t.await_object("Pod/web", |_| true);
    assert!(!t.exists("ConfigMap/old"));

    let line = running.await_line("workflow batch-");
    let id = line.split([' ', ',']).nth(1).unwrap_or_default();
    Workflow::named(&t, id).call(&["cancel"]).succeeds();
    let report = running.wait().exits(1).json();
    assert_eq!(report["outcome"], "cancelled");
    assert_eq!(standings(&report), ["succeeded", "failed", "skipped"]);
    t.slipway(&["status", "$STACK-web"]).says("deploy cancelled");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_batch_outlives_its_worker() {
    let t = case("batch-kill");
    let file =
        json!({"stacks": [small(&t, "a", &[]), small(&t, "b", &["a"]), small(&t, "c", &["b"])]});
    t.take_audit();
    let (running, _next) = kill_worker_at(
        &t,
        |request| request.path.ends_with("/configmaps/b"),
        || batch(&t, &file, &["-o", "json"]).spawn(),
    );
    assert_eq!(standings(&running.wait().succeeds().json()), ["succeeded"; 3]);
    assert_eq!(written(&t, "patch"), ["a", "b", "c"]);
}

/// 200 stacks that fail at once, between two that succeed. Returns the last run's history.
fn long_batch(t: &Case, failing: Value) -> Run {
    // The stacks of a queue that answers late are not checked beforehand, so each fails by itself.
    let (_worker, late) = (t.worker(), t.sibling("late"));
    let failing = failing.with("taskQueue", late.names.stack.clone());
    let failing = |number| failing.clone().with("name", format!("{}-{number}", t.names.stack));
    let mut stacks = vec![inline("first", config_map("first", "1"), &[])];
    stacks.extend((0..200).map(failing));
    stacks.push(inline("last", config_map("last", "1"), &["first"]));
    let input = t.file("input.json", &json!({"stacks": stacks, "maxFailures": 200}).to_string());
    let long = Workflow::named(t, "$STACK");
    long.call(&["start", "-t", t.task_queue(), "--type=slipway.Batch", "--input-file", &input])
        .succeeds();
    long.await_progress(|progress| progress["done"] == 2);
    let _late_worker = late.worker();
    for done in (20..=200).step_by(20) {
        long.await_progress(|progress| progress.number("/done") >= Some(done));
    }
    long.call(&["result"]).exits(1).says("2 succeeded, 200 failed, 0 skipped");
    assert!(t.exists("ConfigMap/first") && t.exists("ConfigMap/last"));
    long.call(&["show"])
}

#[test]
#[ignore = "runs 202 child workflows, which takes long"]
fn a_long_batch_of_small_reports_waits_for_nothing() {
    let lost = json!({"context": "nowhere", "source": {"documents": []}});
    long_batch(&case("long"), lost).never_says("continuedExecutionRunId");
}

#[test]
#[ignore = "runs 202 child workflows, which takes long"]
fn a_long_batch_of_large_reports_continues_as_new_with_what_it_knows() {
    // Each number is a fault, and each fault a line of evidence.
    let faulty = json!({"source": {"documents": vec![1; 200]}});
    let history = long_batch(&case("long"), faulty).says("continuedExecutionRunId").json();
    assert!(history.items("/events").len() < 100);
}
