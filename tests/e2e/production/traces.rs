//! Tests the OpenTelemetry traces that an operation exports.

use super::collector::{Collector, FLUSH_TIMEOUT, exporting};
use super::{BALANCER, CONFIG_MAP, assign_address, fronts};
use slipway_tests::harness::*;
use slipway_tests::sandbox::{LoopbackCertificate, free_port};
use std::net::TcpListener;

const JOB_TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const JOB_SPAN: &str = "00f067aa0ba902b7";
const WORKFLOW: &str = "RunWorkflow:slipway.Deploy";

fn trace_id(run: &Run) -> String {
    run.json()["traceId"].as_str().expect("the result has a trace id").to_owned()
}

fn one_operation_is_one_trace(protocol: &str) {
    let (t, collector) = (Case::new("trace"), Collector::start());
    let worker = t.worker_with(|worker| {
        collector
            .receiving(protocol, worker)
            .env("OTEL_SERVICE_NAME", "deployer")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=platform")
    });
    collector
        .receiving(protocol, t.with_manifest("deploy", CONFIG_MAP, &[]))
        .env("TRACEPARENT", format!("00-{JOB_TRACE}-{JOB_SPAN}-01"))
        .run()
        .succeeds()
        .says(&format!("trace {JOB_TRACE}"));
    let teardown = t.command(&["teardown", "$STACK", "--yes", "-ojson"]);
    let teardown = trace_id(&collector.receiving(protocol, teardown).run().succeeds());
    collector.await_trace(&teardown, &["slipway teardown", "RunWorkflow:slipway.Teardown"]);
    worker.signal(Signal::TERM);
    worker.wait().succeeds();

    let trace = collector.trace(JOB_TRACE);
    trace.assert_is_one_tree();
    assert_eq!(trace.named("slipway deploy").parent, JOB_SPAN);
    trace.assert_has("slipway deploy > GET");
    trace.assert_has(&format!(
        "slipway deploy > StartWorkflow:slipway.Deploy > {WORKFLOW} > StartActivity:slipway.Apply \
         > RunActivity:slipway.Apply > Apply > apply ConfigMap > PATCH"
    ));
    assert_eq!(trace.named("slipway deploy").attributes["service.name"], "slipway");
    let object = trace.named("apply ConfigMap");
    assert_eq!(object.attributes["k8s.namespace.name"], "default");
    assert_eq!(object.attributes["k8s.object.name"], t.names.stack);
    assert_eq!(object.attributes["service.name"], "deployer");
    assert_eq!(object.headers["x-team"], "platform");
    let request = &trace.named("PATCH").attributes;
    assert_eq!(request["http.request.method"], "PATCH");
    assert_eq!(request["server.address"], "127.0.0.1");
    assert!(request["http.response.status_code"].starts_with("20"), "{request:?}");
    assert!(request["url.full"].ends_with(&t.expand("/configmaps/$STACK")), "{request:?}");

    let removal = collector.trace(&teardown);
    removal.assert_is_one_tree();
    assert!(removal.paths().iter().any(|path| path.ends_with("delete ConfigMap > DELETE")));
    let all = collector.all();
    assert_eq!(all.len(), trace.0.len() + removal.0.len(), "a span is in neither trace: {all:#?}");
    assert!(all.iter().all(|span| span.error.is_none()), "{all:#?}");
}

#[test]
fn one_operation_is_one_trace_over_grpc() {
    one_operation_is_one_trace("grpc");
}

#[test]
fn one_operation_is_one_trace_over_http() {
    one_operation_is_one_trace("http/protobuf");
}

#[test]
fn a_replay_sends_no_span_twice() {
    let (t, collector) = (Case::new("replay"), Collector::start());
    let traced = || t.worker_with(|worker| collector.receiving("grpc", worker));
    let first = traced();
    let deploy = collector.receiving("grpc", t.with_manifest("deploy", BALANCER, &["-ojson"]));
    let deploy = deploy.spawn();
    deploy.await_line("load balancer");
    first.signal(Signal::TERM);
    first.wait().succeeds();

    // It has never seen the workflow, so it replays the history.
    let second = traced();
    assign_address(&t);
    let id = trace_id(&deploy.wait().succeeds());
    second.signal(Signal::TERM);
    second.wait().succeeds();
    let trace = collector.await_trace(&id, &["slipway deploy"]);
    trace.assert_is_one_tree();
    for name in [WORKFLOW, "StartActivity:slipway.Apply", "Apply", "Finish"] {
        assert_eq!(trace.count(name), 1, "{name} in {:#?}", trace.paths());
    }
    assert_eq!(trace.count("HandleQuery:progress"), 0);
    assert_eq!(trace.count("WaitForReady"), 2, "each worker's attempt has a span");
}

#[test]
fn a_failed_span_carries_the_diagnosis_and_is_flushed_at_exit() {
    let (t, collector) = (Case::new("diagnosis").embedded(), Collector::start());
    let deploy = t.with_manifest("deploy", BALANCER, &["--timeout=1s", "-ojson"]);
    let deploy = collector.receiving("http/protobuf", deploy);
    // Nothing is sent on a schedule.
    let run = deploy.env("OTEL_BSP_SCHEDULE_DELAY", "3600000").run().exits(1);
    let trace = collector.await_trace(&trace_id(&run), &["slipway deploy"]);
    trace.assert_is_one_tree();
    for name in ["slipway deploy", WORKFLOW, "WaitForReady"] {
        let error = trace.named(name).error.clone().unwrap_or_default();
        assert!(
            error.contains("load balancer") && error.contains(&t.names.stack),
            "{name}: {error}"
        );
    }
    assert_eq!(trace.named("WaitForReady").attributes["error.type"], "Timeout");
    assert_eq!(trace.named("Apply").error, None);
}

#[test]
fn a_collector_behind_tls_is_trusted_by_its_certificate() {
    let (t, collector) = (Case::new("otlp-tls"), Collector::start());
    let certificate = LoopbackCertificate::generate().or_fail();
    let front = fronts::tls(collector.server.address.to_string(), &certificate, None);
    for protocol in ["grpc", "http/protobuf"] {
        let deploy = t.with_manifest("deploy", CONFIG_MAP, &["-ojson"]);
        let run = exporting(&format!("https://{}", front.address), protocol, deploy)
            .env(FLUSH_TIMEOUT.0, FLUSH_TIMEOUT.1)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", t.file("ca.pem", &certificate.authority))
            .run();
        collector.await_trace(&trace_id(&run.succeeds()), &["slipway deploy"]);
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_dead_collector_holds_nothing_up() {
    let t = Case::new("dead-collector");
    // The kernel accepts connections for it, and nothing ever answers.
    let silent = TcpListener::bind("127.0.0.1:0").or_fail();
    let silent = format!("http://{}", silent.local_addr().or_fail());
    let closed = format!("http://127.0.0.1:{}", free_port().or_fail());
    // Whatever waited for an export would outlast the test's patience.
    fn patient<'a>(url: &str, protocol: &str, command: Invocation<'a>) -> Invocation<'a> {
        exporting(url, protocol, command).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
    }
    let worker = t.worker_with(|worker| patient(&silent, "grpc", worker));
    for (url, protocol) in [(&silent, "http/protobuf"), (&closed, "grpc")] {
        patient(url, protocol, t.with_manifest("deploy", CONFIG_MAP, &[])).run().succeeds();
    }
    patient(&closed, "pigeon", t.command(&["status", "$STACK"]))
        .run()
        .succeeds()
        .says("traces are not exported: the protocol pigeon is not supported");
    worker.signal(Signal::TERM);
    worker.wait().succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_wait_is_one_span_and_no_status_is_debug_text() {
    let (t, collector) = (Case::new("readable").embedded(), Collector::start());
    let traced = |command| collector.receiving("http/protobuf", command).env("SLIPWAY_BY", "ci");
    t.deploy(&CONFIG_MAP.replace("default}", "default, finalizers: [example.com/hold]}"), &[])
        .succeeds();
    let teardown = |variable, value| {
        let teardown =
            traced(t.command(&["teardown", "$STACK", "--yes", "--timeout=2s", "-ojson"]));
        collector.await_trace(
            &trace_id(&teardown.env(variable, value).run().exits(1)),
            &["slipway teardown"],
        )
    };
    let trace = teardown("OTEL_RESOURCE_ATTRIBUTES", "service.version=theirs,service.name=ours");
    for name in ["slipway teardown", "RunWorkflow:slipway.Teardown"] {
        let attributes = &trace.named(name).attributes;
        assert_eq!(attributes["slipway.stack"], t.names.stack, "{name}");
        assert_eq!(attributes["slipway.caller"], "ci", "{name}");
        assert_eq!(
            (&*attributes["service.name"], &*attributes["service.version"]),
            ("ours", "theirs")
        );
    }
    let failed: Vec<_> = trace.0.iter().filter(|span| span.error.is_some()).collect();
    assert!(failed.iter().any(|span| span.name == "StartActivity:slipway.Delete"), "{failed:#?}");
    for span in failed {
        assert!(span.error.as_ref().is_some_and(|it| it.contains("example.com/hold")), "{span:#?}");
        assert!(
            span.error.as_ref().is_some_and(|it| !it.contains("ApplicationFailure")),
            "{span:#?}"
        );
    }
    let waits: Vec<_> = trace.0.iter().filter(|span| span.name.starts_with("wait: ")).collect();
    assert!(matches!(waits[..], [only] if only.events.len() == 1), "{waits:#?}");
    let [fine, usual] = ["true", ""].map(|it| teardown("SLIPWAY_TRACE_POLLS", it).count("GET"));
    assert!(fine > usual, "{fine}, {usual}");

    let before = collector.all().len();
    traced(t.with_manifest("plan", &CONFIG_MAP.replace("$STACK", "$STACK-2"), &[]))
        .run()
        .succeeds();
    let preview = collector.all().split_off(before);
    let is_marked = |name: &str| {
        preview
            .iter()
            .filter(|it| it.name == name)
            .all(|it| it.attributes.contains_key("slipway.preview"))
    };
    assert!(
        preview.iter().any(|it| it.name == "PATCH")
            && is_marked("PATCH")
            && is_marked("slipway plan"),
        "{preview:#?}"
    );
}

#[test]
fn an_operations_span_says_what_was_deployed_and_how_it_ended() {
    let (t, collector) = (Case::new("trace-ended"), Collector::start());
    let settings = "[contexts.sandbox]\nenvironment = 'staging'";
    let _worker = t.worker_with(|it| collector.receiving("grpc", it).settings(settings));
    let attributes_of = |command: Invocation| {
        let id = trace_id(&collector.receiving("grpc", command.args(&["-ojson"])).run());
        collector.await_trace(&id, &[WORKFLOW]).named(WORKFLOW).attributes.clone()
    };

    let in_ci = t.with_manifest("deploy", CONFIG_MAP, &[]).env("CI_COMMIT_SHA", "c0ffee");
    let first = attributes_of(in_ci.env("CI_PROJECT_URL", "https://git.example.com/web"));
    let failed =
        attributes_of(t.with_manifest("deploy", BALANCER, &["--commit=bad", "--timeout=1s"]));
    let back = attributes_of(t.command(&["rollback", "$STACK", "1"]));

    for (span, name, value) in [
        (&first, "cicd.pipeline.result", "success"),
        (&first, "deployment.status", "succeeded"),
        (&first, "deployment.environment.name", "staging"),
        (&first, "k8s.cluster.name", "sandbox"),
        (&first, "vcs.ref.head.revision", "c0ffee"),
        (&first, "vcs.repository.url.full", "https://git.example.com/web"),
        (&first, "slipway.revision", "1"),
        (&first, "slipway.objects.create", "1"),
        (&failed, "cicd.pipeline.result", "timeout"),
        (&failed, "slipway.outcome", "failed"),
        (&failed, "vcs.ref.head.revision", "bad"),
        (&back, "vcs.ref.head.revision", "c0ffee"),
    ] {
        assert_eq!(span.get(name).map(String::as_str), Some(value), "{name} in {span:#?}");
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn each_later_try_is_a_trace_of_its_own_that_links_to_the_first() {
    let (t, collector) = (Case::new("trace-tries"), Collector::start());
    let _worker = t.worker_with(|worker| collector.receiving("grpc", worker));
    t.deploy(CONFIG_MAP, &[]).succeeds();
    crate::teardown::support::hold(&t, "ConfigMap/default/$STACK");
    let teardown = t.command(&["teardown", "$STACK", "--yes", "--timeout=1s", "--keep-trying=10m"]);
    let first = trace_id(&collector.receiving("grpc", teardown.args(&["-ojson"])).run().exits(1));

    let later = eventually("two more tries have ended", || {
        let mut tries = collector.all();
        tries.retain(|span| span.name == "RunWorkflow:slipway.Teardown" && span.trace != first);
        Some(tries).filter(|tries| tries.len() >= 2)
    });

    assert_ne!(later[0].trace, later[1].trace);
    for span in later {
        assert_eq!((span.parent.as_str(), &span.links), ("", &vec![first.clone()]));
        assert_eq!(span.attributes["slipway.outcome"], "blocked");
    }
    let row = eventually("it needs a person", || crate::ops::support::listed(&t, &["--failed"]));
    assert!(row["stuckSince"].is_string(), "{row:#}");
}
