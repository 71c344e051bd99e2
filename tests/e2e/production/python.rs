//! Callers in another language. `.ci/run` makes the environment that these need.

use super::collector::Collector;
use super::in_repository;
use base64::prelude::{BASE64_STANDARD, Engine};
use slipway_tests::harness::*;
use slipway_tests::sandbox::{Cluster, Options};
use std::io::Write;
use std::net::TcpStream;

pub fn python<'a>(t: &'a Case, script: &str) -> Invocation<'a> {
    t.program(in_repository(".tools/python/bin/python")).args(&["-B", &in_repository(script)])
}

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn the_preview_example_runs_as_one_trace_across_both_languages() {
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
    for name in ["ready", "deployed", "pruned", "removed"] {
        assert_fits_schema("result", &reports[name]);
    }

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

pub const CODEC_KEY: &str = "YW4gQUVTIGtleSB0aGF0IG9ubHkgYSB0ZXN0IHVzZXM=";
const CODEC_AUTH: &str = "Bearer of-this-test";
/// The name of the objects in the example's manifests.
const OBJECT: &str = "storefront";
const GREETINGS: [&str; 3] = ["canary-first-41c7e0", "canary-second-9be25d", "canary-stale-6a08f3"];

fn release<'a>(t: &'a Case, command: &[&str]) -> Invocation<'a> {
    let script = python(t, "examples/python/release.py").without_env("KUBECONFIG");
    let script = script.env("CODEC_KEY", CODEC_KEY).env("USER", "ada");
    script.args(&["--staging=$STACK", "--production=$NS", "$STACK"]).args(command)
}

/// Says yes to the plan, but only after `meanwhile`.
fn approve_after(command: Invocation<'_>, meanwhile: impl FnOnce()) -> Run {
    let (stdin, mut keyboard) = std::io::pipe().or_fail();
    let running = command.stdin_from(stdin).spawn();
    running.await_line("Go ahead?");
    meanwhile();
    writeln!(keyboard, "y").or_fail();
    running.wait()
}

/// Every text in the document, and what each one holds if it is base64.
fn texts(document: &Value) -> String {
    match document {
        Value::Array(all) => all.iter().map(texts).collect(),
        Value::Object(all) => all.iter().map(|(key, it)| format!("{key}\n{}", texts(it))).collect(),
        Value::String(text) => {
            let decoded = BASE64_STANDARD.decode(text).unwrap_or_default();
            format!("{text}\n{}\n", String::from_utf8_lossy(&decoded))
        }
        _ => String::new(),
    }
}

/// The texts of the history of this workflow, and of all that it started.
fn histories(t: &Case, id: &str, flags: &[&str]) -> String {
    let show = ["workflow", "show", "-ojson", "--no-json-shorthand-payloads", "--workflow-id", id];
    let history = t.program("temporal").args(&show).args(flags).run().succeeds().json();
    let child = "/childWorkflowExecutionStartedEventAttributes/workflowExecution/workflowId";
    let children = history.items("/events").iter().filter_map(|event| event.text(child));
    texts(&history) + &children.map(|id| histories(t, id, flags)).collect::<String>()
}

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn the_release_example_spans_two_clusters_with_no_kubeconfig_and_nothing_in_plain() {
    let options = Options { without_kro: true, ..Options::default() };
    let (t, production) =
        (Case::private_with("release", options), Cluster::start(options).or_fail());
    let clusters = [t.cluster(), &production];
    let codec = python(&t, "examples/python/codec.py").args(&["0"]).env("CODEC_KEY", CODEC_KEY);
    let codec = codec.env("TEMPORAL_CODEC_AUTH", CODEC_AUTH).spawn();
    let endpoint = codec.await_line("listening on").replace("listening on ", "");
    let queues = [&t.names.stack, &t.names.namespace];
    let _workers = [0, 1].map(|at| {
        t.worker_with(|worker| {
            let worker = worker.access(&clusters[at].access).env("SLIPWAY_TASK_QUEUE", queues[at]);
            worker.env("TEMPORAL_CODEC_ENDPOINT", &endpoint).env("TEMPORAL_CODEC_AUTH", CODEC_AUTH)
        })
    });
    eventually("production's worker polls", || {
        let queue = t.temporal(&["task-queue", "describe", "-ojson", "--task-queue=$NS"]);
        !queue.succeeds().json().items("/pollers").is_empty()
    });

    let stages = ["staging", "production"];
    let namespace = t.path("Namespace/$STACK");
    let [service, deployment] =
        ["Service", "Deployment"].map(|kind| t.path(&format!("{kind}/$STACK/{OBJECT}")));
    let live = |path: &str, field: &str| {
        clusters.map(|it| it.api.get(path).or_fail().map_or(Value::Null, |it| it.at(field).clone()))
    };
    let greetings = || live(&deployment, "/spec/template/spec/containers/0/env/0/value");
    let deploy = |greeting: &str| release(&t, &["deploy", IMAGE, greeting]);
    let [first, second, stale] = GREETINGS;

    deploy(first).stdin("n").run().exits(1).says("create Service/storefront").says("NotApproved");
    assert_eq!(live(&namespace, "/kind"), [Value::Null, Value::Null]);
    let released = deploy(first).stdin("y").run().succeeds().json();
    assert_eq!(greetings(), [first; 2]);
    assert_eq!(
        stages.map(|it| released["addresses"][it].clone()),
        live(&service, "/spec/clusterIP")
    );
    assert!(released.text_or_empty("/addresses/production").starts_with("10.96."), "{released}");
    deploy(second).stdin("y").run().succeeds().says(first);
    assert_eq!(greetings(), [second; 2]);

    let status = release(&t, &["status"]).run().succeeds().json();
    for (stage, cluster) in stages.iter().zip(clusters) {
        let seen = ["server", "ready", "revision", "by"].map(|field| &status[stage][field]);
        assert_eq!(json!(seen), json!([cluster.access.server, true, 2, "ada"]), "{status}");
    }
    let rolled_back = release(&t, &["rollback"]).run().succeeds().json();
    assert_eq!(greetings(), [first; 2]);

    // The smoke test fails in staging, so production is never written to.
    let generation = live(&deployment, "/metadata/generation")[1].clone();
    let failed = deploy(" ").stdin("y").run().exits(1).says("greets nobody").json();
    assert_eq!(failed["stacks"][0]["rollback"], "rolled-back", "{failed}");
    assert_eq!(greetings(), [first; 2]);
    assert_eq!(live(&deployment, "/metadata/generation")[1], generation);

    let lose_service = || assert!(production.api.delete(&service, &json!({})).or_fail());
    approve_after(deploy(stale), lose_service).exits(1).says("StalePlan").says("task queue $NS");
    assert_eq!(greetings(), [first; 2]);

    let restore_service = || drop(deploy(second).stdin("y").run().succeeds());
    let refused = approve_after(release(&t, &["teardown"]), restore_service);
    refused.exits(1).says("delete Deployment/storefront").says("StalePlan").says("task queue $NS");
    assert_eq!(greetings(), [second; 2]);
    let removed = release(&t, &["teardown"]).stdin("y").run().succeeds().json();
    for path in [&service, &deployment, &namespace] {
        assert_eq!(live(path, "/kind"), [Value::Null, Value::Null], "{path}");
    }
    for result in [&released["batch"], &rolled_back["production"], &failed, &removed["batch"]] {
        assert_fits_schema("result", result);
    }

    // One for each command above. The list may lag behind.
    let roots = eventually("every run is listed", || {
        let query = "--query=WorkflowType IN ('Release', 'Status', 'Rollback', 'Teardown')";
        let runs = t.temporal(&["workflow", "list", "-ojson", query]).succeeds().json();
        let ids =
            runs.items("").iter().map(|it| it.text_or_empty("/execution/workflowId").to_owned());
        Some(ids.collect::<Vec<_>>()).filter(|ids| ids.len() == 10)
    });
    let read = |flags: &[&str]| roots.iter().map(|id| histories(&t, id, flags)).collect::<String>();
    let stored = read(&[]);
    let decrypted = read(&["--codec-endpoint", &endpoint, "--codec-auth", CODEC_AUTH]);
    // The database also has memos, heartbeats, and any workflow that is nobody's child.
    let files = std::fs::read_dir(t.sandbox().temporal.folder().or_fail()).or_fail();
    let database: Vec<u8> =
        files.filter_map(|it| std::fs::read(it.ok()?.path()).ok()).flatten().collect();
    let database = String::from_utf8_lossy(&database);
    for (place, text) in [("a history", &*stored), ("Temporal's database", &database)] {
        for reached in ["binary/encrypted", "slipway.Apply", "SmokeTest"] {
            assert!(text.contains(reached), "the search does not find {reached} in {place}");
        }
        for private in [first, second, stale, OBJECT, "greets nobody"] {
            assert!(decrypted.contains(private), "even the key does not reveal {private}");
            assert!(!text.contains(private), "{private} is in {place}");
        }
    }

    let mut stranger = TcpStream::connect(endpoint.trim_start_matches("http://")).or_fail();
    write!(stranger, "POST /decode HTTP/1.0\r\nContent-Length: 2\r\n\r\n{{}}").or_fail();
    let answer = std::io::read_to_string(stranger).or_fail();
    assert!(answer.starts_with("HTTP/1.1 401"), "{answer}");
}
