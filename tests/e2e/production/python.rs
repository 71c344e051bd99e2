//! Callers in another language. `.ci/run` makes the environment that these need.

use super::collector::Collector;
use super::{BALANCER, in_repository};
use slipway_tests::harness::*;

fn python<'a>(t: &'a Case, script: &str) -> Invocation<'a> {
    t.program(in_repository(".tools/python/bin/python")).args(&["-B", &in_repository(script)])
}

#[track_caller]
fn validate(t: &Case, valid: &[(&str, Value)], invalid: &[(&str, Value)]) {
    let schemas = t.slipway(&["schema"]).succeeds().json()["schemas"].take();
    let cases = json!({"schemas": schemas, "valid": valid, "invalid": invalid});
    python(t, "tests/e2e/production/validate.py").stdin(&cases.to_string()).run().succeeds();
}

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn the_example_runs_as_one_trace_across_both_languages() {
    let (t, collector) = (Case::new("python"), Collector::start());
    let worker = t.worker_with(|worker| collector.receiving("grpc", worker));
    let example =
        python(&t, "examples/python/preview.py").env("SLIPWAY_TASK_QUEUE", t.task_queue());
    let example = collector.receiving("http/protobuf", example.args(&["$STACK"]));
    let reports = example.run().succeeds().json();
    assert!(reports.text_or_empty("/ready/outputs/address").starts_with("10.96."), "{reports}");
    assert_eq!(reports["deployed"]["objects"][0]["name"], "settings");
    assert_eq!(reports["pruned"]["deleted"][0]["name"], "db");
    assert_eq!(reports["removed"]["deleted"][0]["name"], t.names.stack);
    assert!(!t.exists("Namespace/$STACK"));
    let results = ["ready", "deployed", "pruned", "removed"];
    validate(&t, &results.map(|name| ("result", reports[name].clone())), &[]);

    let id = reports.text_or_empty("/removed/traceId");
    collector.await_trace(id, &["TeardownNamespace", "RunActivity:slipway.TeardownNamespace"]);
    worker.signal(Signal::TERM);
    worker.wait().succeeds();
    let trace = collector.trace(id);
    trace.assert_is_one_tree();
    assert_eq!(trace.0.len(), collector.all().len());
    assert_eq!(trace.named("StartWorkflow:Preview").attributes["telemetry.sdk.language"], "python");
    for name in ["Apply", "WaitForReady", "Prune", "RunWorkflow:slipway.Deploy", "PATCH"] {
        assert_eq!(trace.named(name).attributes["telemetry.sdk.language"], "rust");
    }
}

#[test]
#[ignore = "needs jsonschema in .tools/python"]
fn the_schemas_agree_with_real_inputs_and_results() {
    let t = Case::new("schemas");
    let source = json!({"documents": [t.objects(BALANCER).remove(0).0]});
    let rule =
        json!({"kind": "Service", "ready": [{"path": "spec.type", "value": "LoadBalancer"}]});
    let deploy = json!({
        "stack": "$STACK", "source": source, "prune": "owned-only", "timeout": "5m",
        "force": true, "image": ["a=b"], "rules": [rule], "letKroDelete": [], "context": null,
    });
    let batch =
        json!({"concurrency": 2, "stacks": [{"name": "$STACK", "source": source, "noWait": true}]});
    let teardown =
        json!({"stack": "$STACK", "keepCrds": true, "releaseFinalizer": ["Service/a=b"]});
    let mut valid = Vec::new();
    for (name, input) in [
        ("slipway.Plan", &deploy),
        ("slipway.Deploy", &deploy),
        ("slipway.Batch", &batch),
        ("slipway.Teardown", &teardown),
    ] {
        let ended = t.execute_workflow(name, input).succeeds().json();
        let query = ["workflow", "query", "-ojson", "--name=progress", "--workflow-id"];
        let progress =
            t.program("temporal").args(&query).args(&[ended.text_or_empty("/workflowId")]);
        valid.push(("progress", progress.run().succeeds().json()["queryResult"][0].take()));
        // The `temporal` CLI prints an empty list as null.
        let fields = ended["result"].as_object().into_iter().flatten();
        let result = fields
            .map(|(key, value)| (key, if value.is_null() { json!([]) } else { value.clone() }));
        valid.extend([(name, input.clone()), ("result", result.collect())]);
    }
    valid.push(("result", t.deploy(BALANCER, &["--timeout=1s", "-ojson"]).exits(1).json()));
    valid.push(("result", t.plan(&BALANCER.replace("80", "81"), &["-ojson"]).succeeds().json()));
    let example = std::fs::read_to_string(in_repository("config/slipway.example.toml")).or_fail();
    valid.extend([
        ("settings", json!({"toml": example.replace("\n#: ", "\n")})),
        ("batch", json!({"stacks": [{"name": "web", "files": ["web.yaml"], "dependsOn": ["db"], "prune": "owned-only"}]})),
        ("slipway.Apply", json!({"stack": "a", "source": {"path": "a"}, "dryRun": true, "force": true})),
        ("slipway.WaitForReady", json!({"objects": ["Job/a", {"kind": "Job", "name": "b"}]})),
        ("slipway.Prune", json!({"stack": "a", "bundle": valid[2].1["bundle"]})),
        ("slipway.TeardownNamespace", json!({"stack": "a", "namespace": "b"})),
    ]);
    let invalid = [
        ("slipway.Deploy", json!({"stack": "a"})),
        ("slipway.Deploy", json!({"stack": "a", "source": source, "prnue": "never"})),
        ("slipway.Deploy", json!({"stack": "a", "source": source, "prune": "all"})),
        ("slipway.Deploy", json!({"stack": "Not a label", "source": source})),
        ("slipway.Prune", json!({"stack": "a"})),
        ("slipway.TeardownNamespace", json!({"stack": "a"})),
        ("batch", json!({"stacks": [{"name": "a", "prune": "all"}]})),
        ("batch", json!({"stacks": [{"name": "a", "dependsOnn": []}]})),
        ("settings", json!({"task-qeue": "a"})),
        ("result", json!({})),
    ];
    validate(&t, &valid, &invalid);
}
