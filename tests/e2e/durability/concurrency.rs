//! One operation at a time for each stack, whichever Temporal server runs it.

use super::*;
use slipway_tests::proxy::Verdict;

const WAITS: &str = "waiting for the stack's lock";

#[test]
fn a_second_operation_waits_on_any_temporal_server_and_says_for_whom() {
    let t = case("queue");
    let first = t.with_manifest("deploy", HELD, &[]).env("SLIPWAY_BY", "the-first").spawn();
    first.await_line(IS_HELD);
    let second = t
        .with_manifest("deploy", &config_maps(1, "a"), &["--timeout", "1s"])
        .without_env("TEMPORAL_ADDRESS")
        .spawn();
    assert!(second.await_line(WAITS).contains("deploy by the-first"));
    assert!(!t.exists("ConfigMap/c0"));
    let_through(&t);
    first.wait().succeeds();
    second.wait().succeeds();
    assert!(t.exists("ConfigMap/c0"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_deploy_queued_behind_a_teardown_starts_the_stack_afresh() {
    let t = case("behind");
    let proxy = t.proxy();
    let worker = t.worker_with(|worker| worker.settings(PATIENT_RETRIES).access(&proxy.access));
    t.deploy(&config_maps(1, "a"), &[]).succeeds();
    t.patch("ConfigMap/c0", json!({"metadata": {"finalizers": ["test.slipway.dev/hold"]}}));
    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    teardown.await_line("waiting for ConfigMap");
    let deploy = t.with_manifest("deploy", &config_maps(1, "b"), &[]).spawn();
    deploy.await_line(WAITS);
    // As if it had been detached: nobody is left to start it again.
    deploy.kill();
    // Its next attempt must know the new record too.
    let victim = worker.clone();
    proxy.on_request(move |request| {
        if is_map_write(request) && request.method == "PATCH" {
            victim.kill();
            Verdict::Disconnect
        } else {
            Verdict::Pass
        }
    });
    t.patch("ConfigMap/c0", json!({"metadata": {"finalizers": []}}));
    eventually("the worker to be killed", || !worker.is_running());
    let _worker = t.worker();
    teardown.wait().succeeds();
    t.await_object("ConfigMap/c0", |map| map.text("/data/k") == Some("b"));
    t.slipway(&["retry", "$STACK"]).succeeds().says("1 unchanged");
}

#[test]
fn a_queued_deploy_keeps_a_bundle_that_the_one_before_it_discards() {
    let t = case("discarded");
    t.apply_as("other-tool", &config_maps(1, "theirs"));
    t.deploy(&config_maps(1, "a"), &[]).exits(1);
    let first = t.with_manifest("deploy", HELD, &[]).spawn();
    first.await_line(IS_HELD);
    let second = t.with_manifest("deploy", &config_maps(1, "a"), &["--force-conflicts"]).spawn();
    second.await_line(WAITS);
    let_through(&t);
    first.wait().succeeds();
    second.wait().succeeds();
    t.slipway(&["drift", "$STACK"]).succeeds();
}

#[test]
fn a_terminated_holder_needs_no_unlock() {
    let t = case("terminated");
    let id = t.deploy(HELD, &["--detach", "-o", "json"]).succeeds().json()["workflowId"].clone();
    eventually("the wait", || {
        t.slipway(&["status", "$STACK"]).stdout.contains("now: waiting for readiness")
    });
    t.temporal(&["workflow", "terminate", "-w", id.as_str().unwrap()]).succeeds();
    t.teardown(&[]).succeeds();
    assert!(!t.exists("Service/held"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_killed_embedded_command_needs_no_unlock_and_leaves_no_server() {
    let t = case("dead").embedded();
    let deploy = t.with_manifest("deploy", HELD, &[]).spawn();
    deploy.await_line(IS_HELD);
    let server = super::access::embedded_server(&deploy);
    deploy.kill();
    eventually("its server to end", || std::net::TcpStream::connect(&server.address).is_err());
    let_through(&t);
    t.slipway(&["retry", "$STACK"]).succeeds().says("1 unchanged");
}

#[test]
fn several_embedded_commands_run_at_once() {
    let first = case("many").embedded();
    let cases = [first.sibling("many").embedded(), first.sibling("many").embedded(), first];
    for t in &cases {
        t.create_namespace();
    }
    let deploys: Vec<Running> =
        cases.iter().map(|t| t.with_manifest("deploy", HELD, &[]).spawn()).collect();
    for deploy in &deploys {
        deploy.await_line(IS_HELD);
    }
    for t in &cases {
        let_through(t);
    }
    for deploy in &deploys {
        deploy.wait().succeeds();
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn stacks_of_one_name_under_different_record_namespaces_are_strangers() {
    let t = case("namesake");
    let (here, there) =
        (["--record-namespace", "$NS-a", "--prune"], ["--record-namespace", "$NS-b", "--prune"]);
    let map = |name: &str| {
        format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: $NS-both}}}}\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: $NS-both}}}}"
        )
    };
    t.deploy(&map("a"), &here).succeeds();
    let before = t.get("ConfigMap/$NS-both/a");
    t.deploy(&map("a"), &there).exits(1).says("record namespace $NS-a");
    t.deploy(&map("b"), &there).succeeds();
    t.teardown(&there[..2]).succeeds();
    // With no record left, only marks lead to objects.
    t.teardown(&there[..2]).succeeds().says("nothing to tear down");
    assert_eq!(t.get("ConfigMap/$NS-both/a"), before);
    assert!(!t.exists("ConfigMap/$NS-both/b"));
    t.teardown(&here[..2]).succeeds();
    assert!(!t.exists("Namespace/$NS-both"));
}

#[test]
fn an_operation_pinned_to_another_record_writes_nothing() {
    let t = case("pinned");
    t.deploy(&config_maps(1, "a"), &[]).succeeds();
    t.take_audit();
    t.execute_workflow(
        "slipway.Teardown",
        &json!({"stack": t.names.stack, "recordUid": "of-another-cluster"}),
    )
    .exits(1)
    .says("another cluster");
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));
}
