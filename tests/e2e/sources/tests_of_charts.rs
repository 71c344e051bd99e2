//! Tests `slipway test` and `deploy --test`, which run a chart's tests.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::*;
use crate::hooks::{end_pod, hook, manual};

fn chart_with_test(t: &Case, test: Value) {
    write_chart(t, "c", "1.0.0");
    t.file("c/templates/tests/check.yaml", &bundle(&[test]));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn tests_run_each_time_and_are_no_part_of_the_release() {
    let t = in_namespace("chart-test");
    chart_with_test(&t, hook("check-{{ randAlpha 5 | lower }}", "test-success"));
    deploy(&t, &["--chart", "c"]).run().succeeds();
    assert!(t.list("Job").is_empty());
    let mut runs = Vec::new();
    for flags in [&[][..], &["--remote"]] {
        let report = t.command(&["test", "$STACK", "-ojson"]).args(flags).run().succeeds().json();
        assert_eq!(
            [&report["hooks"][0]["event"], &report["hooks"][0]["state"]],
            ["test", "succeeded"]
        );
        runs.push(t.list("Job")[0].uid().to_owned());
    }
    assert_ne!(runs[0], runs[1]);

    deploy(&t, &["--chart", "c", "--test"])
        .run()
        .succeeds()
        .says("1 unchanged")
        .never_says("would prune");
    assert_eq!(t.list("Job").len(), 1);
    t.teardown(&[]).succeeds();
    assert!(t.list("Job").is_empty());
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_failed_test_fails_the_deploy_and_starts_its_rollback() {
    let t = in_namespace("test-fails");
    chart_with_test(&t, manual(hook("check", "test")));
    deploy(&t, &["--chart", "c", "--set", "word=good"]).run().succeeds();
    let bad = deploy(&t, &["--chart", "c", "--set", "word=bad", "--test", "--rollback-on-failure"])
        .spawn();
    end_pod(&t, "check", "Failed");
    bad.wait().exits(1).says("the test hook Job");
    assert_eq!(app_says(&t, "word"), "good");
    t.slipway(&["test", "$STACK"]).exits(1).says("cannot be tested");

    deploy(&t, &["--chart", "c", "--reuse-values"]).run().succeeds();
    let testing = t.command(&["test", "$STACK"]).spawn();
    end_pod(&t, "check", "Failed");
    testing.wait().exits(1).says("slipway test $STACK");
    t.slipway(&["retry", "$STACK"]).exits(2).says("slipway test");
    deploy(&t, &["--chart", "c", "--reuse-values"]).run().succeeds().says("1 unchanged");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_test_survives_its_worker_and_leaves_a_gate_and_a_hold_alone() {
    let t = in_namespace("test-durable");
    chart_with_test(&t, manual(hook("check", "test")));
    let worker = t.worker();
    deploy(&t, &["--chart", "c"]).run().succeeds();
    t.slipway(&["protect", "$STACK"]).succeeds();
    let testing = t.command(&["test", "$STACK"]).spawn();
    let job = eventually("the test runs", || t.find("Job/check"));
    worker.kill();
    let _worker = t.worker();
    end_pod(&t, "check", "Succeeded");
    testing.wait().succeeds();
    assert_eq!(t.get("Job/check").uid(), job.uid());
    t.slipway(&["protect", "$STACK", "--off"]).succeeds();

    let gated = deploy(&t, &["--chart", "c", "--set", "word=next", "--gated"]).spawn();
    gated.await_line("slipway approve");
    t.slipway(&["test", "$STACK"]).exits(1).says("cannot be tested");
    t.slipway(&["approve", "$STACK"]).succeeds();
    gated.wait().succeeds();
    t.teardown(&["--hold", "1h"]).succeeds();
    t.slipway(&["test", "$STACK"]).exits(1).says("is held");
    t.slipway(&["restore", "$STACK"]).succeeds();
}

#[test]
fn only_a_chart_has_tests() {
    let t = in_namespace("no-chart");
    t.deploy(&bundle(&[plain("a")]), &[]).succeeds();
    t.slipway(&["test", "$STACK"]).exits(2).says("only a chart has tests");
    t.slipway(&["status", "$STACK", "--exit-code"]).succeeds();
}
