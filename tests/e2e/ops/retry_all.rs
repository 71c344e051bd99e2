//! `retry --all` and `dismiss` respect what people have decided.

use super::support::*;
use crate::engine::support::*;
use crate::teardown::support::{assert_standing, finalize, hold};
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn what_was_cancelled_rejected_or_rolled_back_is_passed_over_and_a_gate_holds_nobody_up() {
    let cancelled = case("cancelled");
    let [rejected, rolled, gated, blocked] =
        ["rejected", "rolled", "a-gated", "z-blocked"].map(case);
    let place = ["--record-namespace", cancelled.names.namespace.as_str()];
    let run = |t: &Case, words: &[&str]| t.command(words).args(&place).run();
    let at_gate = |t| {
        let workflow =
            detached(t, t.command(&["teardown", "$STACK", "--yes", "--gated"]).args(&place));
        workflow.await_gate();
        workflow
    };
    for t in [&cancelled, &rejected, &rolled, &gated, &blocked] {
        t.deploy(&config_maps(&["page"], "1"), &place).succeeds();
    }
    let workflow = at_gate(&cancelled);
    run(&cancelled, &["cancel", "$STACK"]).succeeds();
    workflow.call(&["result"]);
    let workflow = at_gate(&rejected);
    run(&rejected, &["reject", "$STACK"]).succeeds();
    workflow.failure("GateRejected");
    let broken = manifest(&[config_map("page", "2"), held_pod("never")]);
    rolled
        .with_manifest("deploy", &broken, &["--rollback-on-failure", "--timeout=1s"])
        .args(&place)
        .run()
        .exits(1);
    run(&gated, &["teardown", "$STACK", "--yes", "--gated", "--gate-timeout=1s"]).exits(1);
    hold(&blocked, "ConfigMap/page");
    run(&blocked, &["teardown", "$STACK", "--yes", "--timeout=1s"]).exits(1);
    finalize(&blocked, "ConfigMap/page");

    run(&blocked, &["retry", "--all", "--yes", "--timeout=3m"])
        .succeeds()
        .says(&cancelled.expand("$STACK was cancelled, so it is passed over"))
        .says(&rejected.expand("$STACK was rejected at its gate, so it is passed over"))
        .says(&rolled.expand("$STACK was rolled back, so it is passed over"))
        .says(&gated.expand("$STACK has a gate, so it was only started"));

    assert_eq!(listed(&blocked, &place), None);
    assert_eq!(value_of(&rolled, "page"), "1");
    for t in [&cancelled, &rejected, &gated] {
        assert_standing(t, &["ConfigMap/page"]);
    }
}

#[test]
fn a_dismissed_stack_is_off_the_list_until_its_next_operation() {
    let t = case("dismiss");
    let run = |words: &[&str]| t.command(words).args(&OWN_RECORDS).run();
    t.deploy(&config_maps(&["page"], "1"), &OWN_RECORDS).succeeds();
    run(&["dismiss", "$STACK"]).succeeds().says("nothing to dismiss");
    t.patch("ConfigMap/page", json!({"metadata": {"labels": {"slipway.dev/keep": "yes"}}}));
    run(&["teardown", "$STACK", "--yes"]).exits(3);
    run(&["list", "--exit-code"]).exits(3);

    run(&["dismiss", "$STACK"]).succeeds();
    run(&["list", "--exit-code"]).succeeds().says("retained").says("dismissed by");
    run(&["retry", "--all", "--yes"]).succeeds().says("no stack needs a retry");

    run(&["retry", "$STACK"]).exits(3);
    run(&["list", "--exit-code"]).exits(3);
}
