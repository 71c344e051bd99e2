//! Tests `slipway extend`, which moves the end of a TTL or a hold.

use super::*;
use crate::remote::remote;

#[track_caller]
fn hours_left(t: &Case) -> Option<i64> {
    let expires = shown(t, "status").time("/expires");
    expires.map(|at| (at.duration_since(jiff::Timestamp::now()).as_mins() + 30) / 60)
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn it_moves_an_expiry_or_a_hold_and_deploys_nothing() {
    let t = in_namespace("extend");
    t.slipway(&["extend", "$STACK", "1h"]).exits(1);
    t.on("deploy", &[app(1)], &[]).succeeds();
    t.slipway(&["extend", "$STACK", "1h"]).exits(2).says("no expiry to extend");
    let first = t.on("deploy", &[app(1)], &["--ttl=1h", "-ojson"]).succeeds().json();
    t.slipway(&["extend", "$STACK", "soon"]).exits(2);
    take_story(&t);

    remote(t.command(&["extend", "$STACK", "5h"])).run().succeeds();
    assert_eq!(hours_left(&t), Some(5));
    timer(&t, &first).call(&["result"]).says("CANCELED");

    hold_for(&t, "1h");
    t.slipway(&["extend", "$STACK", "9h"]).succeeds();
    assert_eq!(hours_left(&t), Some(9));
    t.slipway(&["restore", "$STACK"]).succeeds();
    assert_eq!(hours_left(&t), Some(5));
    assert_eq!(take_story(&t), [""; 0]);

    t.slipway(&["extend", "$STACK", "1s"]).succeeds();
    t.await_gone(RECORD);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn it_leaves_a_gate_open_and_does_not_stop_a_teardown() {
    let t = in_namespace("extend-gate");
    t.on("deploy", &[app(1), backup()], &["--ttl=1h"]).succeeds();
    let teardown = detached(&t, t.command(&["teardown", "$STACK", "--yes", "--gated"]));
    teardown.await_gate();

    t.slipway(&["extend", "$STACK", "2h"]).succeeds();
    assert_eq!(shown(&t, "status")["outcome"], "awaiting-approval");

    let _approval = t.command(&["approve", "$STACK"]).spawn();
    pending_pod(&t, "backup");
    t.slipway(&["extend", "$STACK", "3h"]).exits(1).says("its teardown has begun");
    end_pod(&t, "backup", "Succeeded");
    assert_eq!(teardown.result()["outcome"], "succeeded");
}
