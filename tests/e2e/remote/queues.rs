//! A task queue for each cluster, and the way to Temporal.

use super::remote;
use crate::apply::manifests::Edit;
use crate::engine::batch::{batch, standings};
use crate::engine::support::*;
use crate::production::fronts;
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use std::sync::atomic::Ordering;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_context_has_its_own_queue_and_only_its_worker_has_its_credentials() {
    let (t, access) = (case("hub"), |t: &Case, name| kubeconfig(&[(name, &t.cluster().access)]));
    let factory = t.sibling("factory");
    let settings = format!("[contexts.factory]\ntask-queue = '{}'", factory.names.stack);
    let _hub = t.worker_with(|worker| worker.settings(&settings).kubeconfig(&access(&t, "office")));
    let _inside = factory.worker_with(|worker| worker.kubeconfig(&access(&t, "factory")));
    let command = |words: &[&str]| remote(t.command(words).args(&["--record-namespace", "$NS"]));

    // The hub passes it on, for a caller who knows nothing of the queues.
    t.file("a.yaml", &config_maps(&["a"], "1"));
    command(&["deploy", "a", "-f", "a.yaml", "--context", "factory"]).run().succeeds();
    let listed = command(&["list", "--all-contexts", "-o", "json"]).run().succeeds().json();
    assert_eq!(column(&listed["stacks"], "context"), ["office", "factory"]);
    command(&["status", "a", "--context", "ofice"])
        .run()
        .exits(2)
        .says("worker on task queue $STACK")
        .says("did you mean office?");

    t.file("fleet/b.yaml", &config_maps(&["b"], "1"));
    t.file("fleet/c.yaml", &config_maps(&["c"], "1"));
    let file = json!({"stacks": [{"name": "$STACK-b", "files": ["b.yaml"]}, {"name": "$STACK-c", "context": "factory", "files": ["c.yaml"], "dependsOn": ["$STACK-b"]}]});
    let run =
        |flags: &[&str]| batch(&t, &file, flags).settings(&settings).args(&["-o", "json"]).run();
    let plans = run(&["--plan"]).succeeds().json();
    assert_eq!(
        [&plans["results"][1]["context"], &plans["results"][1]["counts"]["create"]],
        [&json!("factory"), &json!(1)]
    );
    let deployed = run(&[]).succeeds().json();
    assert_eq!(deployed["stacks"][1]["taskQueue"], factory.names.stack);
    assert_eq!(run(&["--resume"]).succeeds().json()["stacks"][1]["workflowId"], Value::Null);
    run(&["--teardown", "--yes"]).succeeds();
    assert!(!t.exists("ConfigMap/b") && !t.exists("ConfigMap/c"));
}

#[test]
fn a_queue_that_nobody_polls_is_named_and_fails_alone() {
    let t = case("unpolled");
    let stack = |name: &str| json!({"name": format!("$STACK-{name}"), "source": {"documents": [config_map(name, "1")]}});
    let file = json!({"queueTimeout": "2s", "concurrency": 1, "stacks": [stack("far").with("taskQueue", "$STACK-nobody"), stack("near")]});
    let ended = batch(&t, &file, &["-o", "json"]).run().exits(1);
    let report =
        ended.says("no worker is polling task queue $STACK-nobody; waiting up to 2s").json();
    assert_eq!(standings(&report), ["failed", "succeeded"]);
    assert!(report["stacks"][0]["unreachable"] == true && t.exists("ConfigMap/near"));

    let lone = t.with_manifest(
        "deploy",
        &config_maps(&["far"], "1"),
        &["--task-queue", "$STACK-nobody", "-o", "json"],
    );
    let report = lone
        .settings("queue-timeout = '1s'")
        .run()
        .exits(1)
        .says("no worker polled task queue $STACK-nobody")
        .json();
    Workflow::named(&t, report.text_or_empty("/workflowId")).call(&["describe"]).says("TERMINATED");
}

#[test]
fn a_plan_stays_with_its_stack_when_another_queue_cannot_plan() {
    let (t, factory) = (case("misplanned"), Case::new("factory"));
    let _inside = factory.worker();
    let stack = |name: &str| json!({"name": format!("$STACK-{name}"), "source": {"documents": [config_map(name, "1")]}});
    let far = stack("far").with("taskQueue", factory.names.stack.clone()).with("context", "absent");
    let input = json!({"plan": true, "stacks": [far, stack("near")]});
    let report = Workflow::start(&t, "slipway.Batch", &input).failure("InvalidInput");
    assert_eq!(standings(&report), ["skipped", "succeeded"], "{report:#}");
}

#[test]
fn a_list_of_all_contexts_shows_each_batch_of_another_queue_once() {
    let (t, access) = (case("far"), |t: &Case, name| kubeconfig(&[(name, &t.cluster().access)]));
    let factory = t.sibling("factory");
    let settings = format!("[contexts.factory]\ntask-queue = '{}'", factory.names.stack);
    let _hub = t.worker_with(|worker| worker.settings(&settings).kubeconfig(&access(&t, "office")));
    let _inside = factory.worker_with(|worker| {
        worker.env("SLIPWAY_RECORD_NAMESPACE", t.expand("$NS")).kubeconfig(&access(&t, "factory"))
    });
    let stack = json!({
        "name": "$STACK",
        "context": "factory",
        "recordNamespace": "$NS",
        "taskQueue": factory.names.stack,
        "source": {"documents": [held_pod("far")]},
    });
    let running = Workflow::start(&t, "slipway.Batch", &json!({"stacks": [stack]}));
    t.await_object("Pod/far", |_| true);

    // Without the flag, the two workers look in different record namespaces.
    for flags in [&[][..], &["--record-namespace", "$NS"]] {
        let list = remote(t.command(&["list", "--all-contexts", "-o", "json"]).args(flags));
        let listed = list.run().succeeds().json();
        let ids = column(&listed["batches"], "workflowId");
        let own = ids.iter().filter(|id| id.starts_with(&t.names.stack));
        assert_eq!(own.count(), 1, "{listed:#}");
    }
    start_pod(&t, "far");
    running.result();
}

#[test]
fn temporal_is_reached_through_the_https_proxy() {
    let t = case("proxied");
    let (proxy, tunnels) = fronts::tunnel(t.sandbox().temporal.address.clone());
    let url = format!("http://{}", proxy.address);
    // Only the proxy can reach this name.
    fn behind<'a>(url: &str, command: Invocation<'a>) -> Invocation<'a> {
        command.env("HTTPS_PROXY", url).env("TEMPORAL_ADDRESS", "temporal.invalid:7233")
    }
    let _worker = t.worker_with(|worker| behind(&url, worker));
    behind(&url, t.with_manifest("deploy", &config_maps(&["a"], "1"), &[])).run().succeeds();
    assert!(tunnels.load(Ordering::Relaxed) >= 2);
}

#[test]
#[ignore = "waits for a silent task queue to be noticed"]
fn a_cluster_whose_worker_dies_midway_is_named_and_the_others_are_rolled_back() {
    let (t, factory) = (case("lost"), Case::new("factory"));
    let inside = factory.worker();
    t.deploy(&config_maps(&["near"], "old"), &[]).succeeds();
    let near = json!({"name": "$STACK", "source": {"documents": [config_map("near", "new")]}});
    let far = json!({"name": "$STACK-far", "taskQueue": factory.names.stack, "source": {"documents": [held_pod("far")]}});
    let input = json!({"onFailure": "rollback", "queueTimeout": "2s", "stacks": [near, far]});
    let release = Workflow::start(&t, "slipway.Batch", &input);
    t.await_object("Pod/far", |_| true);
    inside.kill();
    let report = release.failure("BatchFailed");
    assert_eq!(column(&report["stacks"], "rollback"), ["rolled-back", "unreachable"], "{report:#}");
    assert_eq!(value_of(&t, "near"), "old");
}
