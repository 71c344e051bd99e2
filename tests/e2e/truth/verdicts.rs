//! How an operation is said to have ended.

use super::*;
use base64::{Engine, engine::general_purpose::STANDARD};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_refusal_after_an_earlier_attempt_wrote_is_no_bad_input() {
    let t = case("second-try");
    let proxy = t.proxy();
    let start = || t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access));
    let first = start();
    deploy(&t, &["app"], "1").run().succeeds();
    let command = deploy(&t, &["app", "last"], "2").args(&["--ttl=1h", "--rollback-on-failure"]);
    let running = kill_between_writes(&t, &proxy, &first, "2", || command.spawn());
    proxy.on_request(|request| {
        if request.is_mutating() && request.path.ends_with("/last") {
            Verdict::Refuse(422)
        } else {
            Verdict::Pass
        }
    });
    let _next = start();

    let report = running.wait().exits(1).json();
    assert_eq!(report["revision"], 2, "{report:#}");
    assert_eq!(report["rollback"]["ok"], true, "{report:#}");
    assert_eq!(value_of(&t, "app"), "1");
    assert!(report.time("/expires").is_some(), "{report:#}");
    let timer = timer(&t, &report).call(&["describe"]).succeeds().json();
    assert_eq!(timer["workflowExecutionInfo"]["status"], "WORKFLOW_EXECUTION_STATUS_RUNNING");
}

#[test]
fn an_unapproved_leftover_blocks_beside_more_retained_objects_than_a_list_holds() {
    let t = case("crowd");
    let kept = |index| {
        let mut map = config_map(&format!("kept-{index}"), "1");
        map["metadata"]["labels"] = json!({"slipway.dev/keep": "always"});
        map
    };
    let keep_leftover = |word: Value| {
        t.patch("ConfigMap/leftover", json!({"metadata": {"labels": {"slipway.dev/keep": word}}}));
    };
    let crowd = manifest(&(0..300).map(kept).collect::<Vec<_>>());
    t.deploy(&(crowd + &config_maps(&["app", "goes", "leftover"], "1")), &[]).succeeds();
    keep_leftover(json!("for-now"));
    let gated = deploy(&t, &["app"], "2").args(&["--prune=gated"]).spawn();
    gated.await_line("slipway approve $STACK");
    keep_leftover(Value::Null);
    t.slipway(&["approve", "$STACK"]).succeeds();

    let report = gated.wait().exits(1).json();
    assert_eq!(report["error"]["code"], "Blocked");
    assert_eq!(report["counts"]["retained"], 301);
    assert!(t.exists("ConfigMap/leftover") && !t.exists("ConfigMap/goes"));
}

#[test]
fn a_gate_that_expires_in_an_outage_shows_as_failed() {
    let t = case("gate-outage");
    let (proxy, is_cut) = (t.proxy(), Arc::new(AtomicBool::new(false)));
    let cut = is_cut.clone();
    // The outage begins just as the worker would record the expiry.
    proxy.on_request(move |request| {
        cut.fetch_or(head_in(&request.body).to_string().contains("GateExpired"), SeqCst);
        if cut.load(SeqCst) { Verdict::Disconnect } else { Verdict::Pass }
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    deploy(&t, &["app", "goes"], "1").run().succeeds();
    let _gated = deploy(&t, &["app"], "2").args(&["--prune=gated", "--gate-timeout=1s"]).spawn();
    eventually("the outage begins", || is_cut.load(SeqCst));
    eventually("the stack shows as failed", || shown(&t, "status")["outcome"] == "failed");
    assert!(t.exists("ConfigMap/goes"));
}

#[test]
fn retry_all_tears_down_a_stack_whose_expiry_was_lost() {
    const HEAD: &str = "Secret/slipway.$STACK";
    let t = case("lost-expiry");
    // `--all` must not reach other tests' stacks.
    let own_records = ["--record-namespace", "$NS"];
    let retry_all = || t.command(&["retry", "--all", "--yes"]).args(&own_records).run().succeeds();
    let deployed = deploy(&t, &["app"], "1").args(&own_records).args(&["--ttl=1h"]).run();
    timer(&t, &deployed.succeeds().json()).call(&["terminate"]).succeeds();
    retry_all();
    assert!(t.exists("ConfigMap/app"), "its time has not come");

    let mut head = head_in(&t.get(HEAD));
    head["expiry"]["at"] = "2020-01-01T00:00:00Z".into();
    t.patch(HEAD, json!({"data": {"head": STANDARD.encode(head.to_string())}}));
    retry_all();
    assert!(!t.exists("ConfigMap/app") && !t.exists(HEAD));
}
