//! Logs, metrics and probes.

use super::{CONFIG_MAP, fronts, in_repository};
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;
use slipway_tests::sandbox::{Options, Temporal};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};

pub const ANY_PORT: &str = "127.0.0.1:0";

pub struct Endpoints(String);

impl Endpoints {
    pub fn of(worker: &Running) -> Self {
        let line = worker.await_line("serving /metrics");
        let (_, port) = line.split_once("127.0.0.1:").expect("the line names an address");
        Self(format!("127.0.0.1:{}", port.split('"').next().unwrap_or_default()))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(&self.0).or_fail(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").or_fail();
        stream.read_to_string(&mut response).or_fail();
        let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
        (head["HTTP/1.0 ".len()..][..3].parse().or_fail(), body.to_owned())
    }

    pub fn await_status(&self, path: &str, status: u16) -> String {
        let look = || Some(self.get(path)).filter(|(seen, _)| *seen == status);
        eventually(&format!("{path} answers {status}"), look).1
    }
}

#[test]
fn metrics_and_json_logs_tell_what_happened() {
    let t = Case::new("metrics");
    let (proxy, has_refused) = (t.proxy(), AtomicBool::new(false));
    proxy.on_request(move |request| {
        let is_first_patch =
            request.method == "PATCH" && !has_refused.swap(true, Ordering::Relaxed);
        if is_first_patch { Verdict::Refuse(503) } else { Verdict::Pass }
    });
    let worker = t.worker_with(|worker| {
        worker.access(&proxy.access).args(&["--listen", ANY_PORT, "--log-format=json"])
    });
    let endpoints = Endpoints::of(&worker);
    let deployed = t.deploy(CONFIG_MAP, &["-ojson"]).succeeds().json();
    t.patch("ConfigMap/default/$STACK", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    t.teardown(&["--timeout=1s"]).exits(1);

    let (_, metrics) = endpoints.get("/metrics");
    for sample in [
        r#"slipway_operations_total{operation="deploy",outcome="succeeded"} 1"#,
        r#"slipway_operations_total{operation="deploy",outcome="failed"} 0"#,
        r#"slipway_operations_total{operation="teardown",outcome="blocked"} 1"#,
        r#"slipway_phase_duration_seconds_count{phase="Apply"} 1"#,
        r#"slipway_objects_total{action="create"} 1"#,
        r#"slipway_objects_total{action="blocked"} 1"#,
        r#"slipway_api_requests_total{code="503",method="PATCH"} 1"#,
        r#"slipway_api_retries_total{cause="server"} 1"#,
        "slipway_blocked_teardowns_total 1",
    ] {
        assert!(metrics.lines().any(|line| line == sample), "no {sample} in\n{metrics}");
    }
    assert!(metrics.contains("\ntemporal_workflow_completed_total{"), "{metrics}");
    // The task queue has the stack's name too.
    let labels = metrics.replace(&t.expand(r#"task_queue="$STACK""#), "");
    let unbounded = labels.lines().find(|line| line.contains(&t.names.stack));
    assert_eq!(unbounded, None);
    let alerts = std::fs::read_to_string(in_repository("config/monitoring/alerts.yaml")).or_fail();
    let words = alerts.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("slipway_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "an alert needs {name}");
    }

    let output = worker.output();
    let logs: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).or_fail()).collect();
    let of_deploy = logs.iter().find(|line| line["span"]["workflow"] == deployed["workflowId"]);
    let of_deploy = &of_deploy.expect("a line names the workflow")["span"];
    assert_eq!(of_deploy["stack"], t.names.stack);
    assert_eq!(of_deploy["trace_id"].as_str(), Some(deployed.text("/traceId").unwrap_or("none")));
    assert!(
        logs.iter().any(|line| line["level"] == "WARN" && line["code"] == "Blocked"),
        "{output}"
    );
}

#[test]
fn text_logs_name_the_trace_the_workflow_and_the_stack() {
    let t = Case::new("text-logs");
    let worker = t.worker();
    let deployed = t.deploy(CONFIG_MAP, &["-ojson"]).succeeds().json();
    let line = worker.await_line(deployed.text("/traceId").expect("the result has a trace id"));
    assert!(line.contains(&format!("workflow={}", deployed["workflowId"])), "{line}");
    assert!(line.contains(&t.expand(r#"stack="$STACK""#)), "{line}");
}

#[test]
fn readiness_follows_temporal_and_liveness_does_not() {
    let t = Case::new("probes").own_queue();
    let temporal = Temporal::start(Options::default()).or_fail();
    let own = |command: Invocation<'_>| command.env("TEMPORAL_ADDRESS", &temporal.address).spawn();
    let early = own(t.command(&["worker", "--listen", ANY_PORT]));
    let serving = Endpoints::of(&early);
    serving.await_status("/readyz", 200);

    temporal.stop().or_fail();
    let late = own(t.command(&["worker", "--listen", ANY_PORT]));
    let starting = Endpoints::of(&late);
    assert!(serving.await_status("/readyz", 503).contains(&temporal.address));
    assert!(starting.await_status("/readyz", 503).contains("has not reached Temporal"));
    assert_eq!([serving.get("/livez").0, starting.get("/livez").0], [200, 200]);
    own(t.command(&["worker", "--listen", &serving.0])).wait().exits(2).says("could not listen");

    temporal.resume().or_fail();
    serving.await_status("/readyz", 200);
    starting.await_status("/readyz", 200);
    own(t.with_manifest("deploy", CONFIG_MAP, &[])).wait().succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn following_a_gate_or_a_quiet_wait_costs_few_billed_actions() {
    let t = Case::new("billed");
    let (front, log) = fronts::call_log(t.sandbox().temporal.address.clone());
    let _worker = t.worker_with(|worker| worker.env("TEMPORAL_ADDRESS", front.address.to_string()));
    let calls = |method: &str| {
        log.lock().expect("no holder panics").iter().filter(|path| path.ends_with(method)).count()
    };
    t.deploy(CONFIG_MAP, &[]).succeeds();
    t.teardown(&["--gated", "--gate-timeout=10s"]).exits(1).says("slipway approve");
    let queries = calls("RespondQueryTaskCompleted");
    assert!((1..=4).contains(&queries), "{queries}");

    let balancer = "{apiVersion: v1, kind: Service, metadata: {name: $STACK}, spec:
        {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}}";
    let before = calls("RecordActivityTaskHeartbeat");
    t.deploy(balancer, &["--timeout=25s"]).exits(1);
    let beats = calls("RecordActivityTaskHeartbeat") - before;
    assert!((1..=17).contains(&beats), "{beats}");
}
