//! What puts a timer off, and what leaves it alone.

use super::*;
use crate::engine::support::Workflow;

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn an_operation_that_writes_nothing_leaves_a_hold_running_and_says_so() {
    let t = in_namespace("life-refused");
    t.on("deploy", &[app(1)], &[]).succeeds();
    let held = hold_for(&t, "1h");
    let is_still_held = || {
        let status = shown(&t, "status");
        assert_eq!((&status["held"], &status["expires"]), (&json!(true), &held["expires"]));
    };

    t.on("deploy", &[invalid()], &[]).exits(2).says("the timer still runs");
    is_still_held();

    let gated = t.with_manifest("deploy", &bundle(&[app(2)]), &["-n", "$NS", "--gated"]).spawn();
    gated.await_line("slipway approve $STACK");
    t.slipway(&["reject", "$STACK"]).succeeds();
    gated.wait().exits(1).says("the timer still runs");
    is_still_held();
    t.slipway(&["status", "$STACK", "--exit-code"]).exits(3).says("held");
    t.slipway(&["wait", "$STACK"]).exits(1).says("the stack is held");

    t.on("deploy", &[app(2)], &[]).succeeds().says("the hold has ended");
    timer(&t, &held).call(&["result"]).says("CANCELED");
}

#[test]
fn a_timer_waits_while_a_gate_is_open() {
    let t = in_namespace("life-defer");
    t.on("deploy", &[app(1)], &["--ttl=1h"]).succeeds();
    let flags = ["-n", "$NS", "--gated"];
    let gated = detached(&t, t.with_manifest("deploy", &bundle(&[app(2)]), &flags));
    gated.await_gate();

    t.slipway(&["extend", "$STACK", "1s"]).succeeds();
    eventually("the timer has woken", || {
        shown(&t, "status").text_or_empty("/reason").contains("its timer waits for workflow")
    });
    assert!(t.exists("ConfigMap/app"));

    t.slipway(&["reject", "$STACK"]).succeeds();
    t.await_gone(RECORD);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_restore_that_was_sent_in_time_wins_although_the_worker_was_away() {
    let t = in_namespace("life-away");
    let worker = t.worker();
    t.on("deploy", &[app(1)], &[]).succeeds();
    let uid = t.get("ConfigMap/app").uid().to_owned();
    let held = hold_for(&t, "10s");
    worker.kill();
    let restore = Workflow::start(&t, "slipway.Restore", &json!({"stack": "$STACK"}));
    eventually("the hold's time is up", || held.time("/expires") < Some(jiff::Timestamp::now()));

    let _worker = t.worker();

    assert_eq!(restore.result()["outcome"], "succeeded");
    timer(&t, &held).call(&["result"]);
    assert_eq!(t.get("ConfigMap/app").uid(), uid);
    assert_eq!(shown(&t, "status")["expires"], Value::Null);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn a_hold_whose_time_passed_under_protection_needs_a_person() {
    let t = in_namespace("life-lapsed");
    t.on("deploy", &[app(1)], &[]).succeeds();
    hold_for(&t, "1h");
    t.slipway(&["protect", "$STACK"]).succeeds();
    t.slipway(&["extend", "$STACK", "1s"]).succeeds();
    eventually("the timer has been refused", || listed(&t, &["--failed"]));

    t.slipway(&["protect", "$STACK", "--off"]).succeeds();

    assert!(listed(&t, &["--failed"]).is_some() && t.exists("ConfigMap/app"));
    t.slipway(&["restore", "$STACK"]).succeeds();
    assert_eq!(listed(&t, &["--failed"]), None);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn a_deploy_that_clears_a_ttl_says_so_and_disown_leaves_no_timer() {
    let t = in_namespace("life-clear");
    t.on("deploy", &[app(1)], &["--ttl=1h"]).succeeds();
    t.on("deploy", &[app(1)], &[]).succeeds().says("has cleared the expiry");

    let expiring = t.on("deploy", &[app(1)], &["--ttl=1h", "-ojson"]).succeeds().json();
    let held = hold_for(&t, "1h");
    t.slipway(&["disown", "$STACK", "--yes"]).succeeds();

    for report in [expiring, held] {
        timer(&t, &report).call(&["result"]).says("CANCELED");
    }
    assert!(managers(&t.get("ConfigMap/app")).iter().all(|it| !it.contains("slipway")));
}
