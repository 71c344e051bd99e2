//! Work that stops halfway, and whoever picks it up.

use super::*;
use slipway_tests::proxy::Verdict;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_retried_apply_does_not_write_again_what_it_applied() {
    let t = case("once");
    let proxy = t.proxy();
    let one_at_a_time = format!("{PATIENT_RETRIES}\n[worker]\nrequests-per-cluster = 1");
    let first = t.worker_with(|worker| worker.settings(&one_at_a_time).access(&proxy.access));
    let (victim, writes) = (first.clone(), AtomicUsize::new(0));
    proxy.on_request(move |request| {
        if is_map_write(request) && writes.fetch_add(1, SeqCst) == 3 {
            victim.kill();
        }
        Verdict::Pass
    });
    let deploy = t.with_manifest("deploy", &config_maps(8, "a"), &["-o", "json"]).spawn();
    eventually("the worker to be killed", || !first.is_running());
    let _worker = worker_behind(&t, &proxy);
    assert_eq!(deploy.wait().succeeds().json()["counts"], json!({"create": 8}));
    assert_eq!(proxy.log().iter().filter(|exchange| is_map_write(&exchange.request)).count(), 8);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn rolling_restarts_use_up_no_attempt() {
    let t = case("rolling");
    // With one attempt and this timeout, only a handover can keep the deploy going.
    let start = || {
        t.worker_with(|worker| {
            worker.settings("[profiles.long-infra]\nattempts = 1\nheartbeat-timeout = '15m'")
        })
    };
    let mut worker = start();
    let deploy = t.with_manifest("deploy", HELD, &[]).spawn();
    for _ in 0..3 {
        worker.await_line(IS_HELD);
        let next = start();
        worker.signal(Signal::TERM);
        worker.wait().succeeds();
        worker = next;
    }
    let_through(&t);
    deploy.wait().succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_wait_that_outlasts_its_attempts_keeps_its_own_deadline() {
    let t = case("outlast");
    let worker = t.worker_with(|worker| {
        worker.settings("[profiles.long-infra]\nattempts = 1\nstart-to-close = '15s'")
    });
    let report = t.deploy(HELD, &["--timeout", "25s", "-o", "json"]).exits(1).json();
    assert_eq!(report["error"]["code"], "Timeout");
    assert!(worker.output().matches("outlasts this attempt").count() >= 2, "{}", worker.output());
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn cancel_and_ctrl_c_say_what_they_leave_and_the_next_command_picks_it_up() {
    let client = case("cancel");
    for t in [client.sibling("cancel").embedded(), client] {
        t.create_namespace();
        for is_by_signal in [true, false] {
            let deploy = t.with_manifest("deploy", HELD, &[]).spawn();
            deploy.await_line(IS_HELD);
            if is_by_signal {
                deploy.signal(Signal::INT);
            } else {
                t.slipway(&["cancel", "$STACK"]).succeeds().says("carries on from there");
            }
            deploy
                .wait()
                .exits(1)
                .says("carries on from there")
                .says("slipway retry $STACK")
                .never_says("lock");
            t.slipway(&["list", "--failed"]).says("$STACK");
            t.slipway(&["status", "$STACK"]).says("deploy cancelled").says("Service/$NS/held");
        }
        t.slipway(&["cancel", "$STACK"]).succeeds().says("no operation is running");
        t.teardown(&[]).succeeds().never_says("lock");
        assert!(!t.exists("Service/held"));
    }
}
