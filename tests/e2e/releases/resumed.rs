//! What belongs to one release, however many runs it takes.

use super::stages::{deploy_by_hand, staged};
use crate::apply::manifests::Edit;
use crate::engine::batch::batch;
use crate::engine::support::*;
use slipway_tests::harness::*;

/// Answers the next gate, and returns the progress that it showed.
fn answer(workflow: &Workflow, update: &str) -> Value {
    let progress = workflow.await_gate();
    workflow.answer(update, &json!({"gate": progress["gate"]})).succeeds();
    progress
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_approval_of_one_release_does_not_count_for_the_next() {
    let t = case("belongs");
    let release = |value: &str, flags: &[&str]| {
        let stacks = [
            staged("same", "one", &[config_map("same", "1")]),
            staged("web", "two", &[config_map("web", value)]),
        ];
        let stages = json!([{"name": "one", "gated": true}, {"name": "two"}]);
        detached(&t, batch(&t, &json!({"stages": stages, "stacks": stacks}), flags))
    };
    let first = release("1", &[]);
    answer(&first, "approve");
    first.result();
    for flags in [&[][..], &["--resume"]] {
        let second = release("2", flags);
        assert_eq!(answer(&second, "reject")["stage"], "one");
        second.failure("GateRejected");
    }
    assert_eq!(value_of(&t, "web"), "1");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stage_does_only_what_its_gate_showed() {
    let t = case("shown");
    deploy_by_hand(&t, "web", "old");
    // Each plan says that it creates this, and only the first deploy will.
    let shared = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "$NS-both"}});
    let stacks = [
        staged("web", "prod", &[config_map("web", "new"), shared.clone()]).with("force", true),
        staged("api", "prod", &[shared]).with("dependsOn", json!(["$STACK-web"])),
    ];
    let file = json!({"stages": [{"name": "prod", "gated": true}], "stacks": stacks});
    let stale = Workflow::start(&t, "slipway.Batch", &file);
    assert_eq!(stale.await_gate()["plan"]["results"][0]["objects"].items("").len(), 2);
    t.patch("ConfigMap/web", json!({"data": {"value": "edited"}}));
    answer(&stale, "approve");
    let report = stale.failure("StalePlan");
    assert_eq!(column(&report["stacks"], "standing"), ["skipped"; 2]);
    assert_eq!(value_of(&t, "web"), "edited");

    let again = batch(&t, &file, &["--resume"]).spawn();
    let line = again.await_line("slipway approve batch-");
    t.slipway(&line.split(' ').skip(2).collect::<Vec<_>>()).succeeds();
    again.wait().succeeds().says("edited");
    assert_eq!(value_of(&t, "web"), "new");
}

#[test]
fn an_approved_stage_prunes_on_its_way_forward_and_back() {
    let t = case("pruned");
    t.file("old.yaml", &config_maps(&["old"], "1"));
    t.slipway(&["deploy", "$STACK-web", "-f", "old.yaml"]).succeeds();
    let stacks = [
        staged("web", "one", &[config_map("new", "1")]).with("prune", "owned-only"),
        staged("api", "two", &[config_map("api", "1")]),
    ];
    let stages = json!([{"name": "one", "gated": true}, {"name": "two", "gated": true}]);
    let file = json!({"onFailure": "rollback", "stages": stages, "stacks": stacks});
    let release = Workflow::start(&t, "slipway.Batch", &file);
    let exist = || ["ConfigMap/old", "ConfigMap/new"].map(|name| t.exists(name));
    answer(&release, "approve");
    release.await_progress(|it| it["stage"] == "two");
    assert_eq!(exist(), [false, true]);
    answer(&release, "reject");
    release.failure("GateRejected");
    assert_eq!(exist(), [true, false]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_resumed_release_goes_back_whole_and_a_complete_one_stays() {
    let t = case("whole");
    let release = |value: &str, last: Value, flags: &[&str]| {
        let stacks = [
            staged("same", "one", &[config_map("same", "1")]),
            staged("web", "one", &[config_map("web", value)]),
            staged("api", "two", &[config_map("api", value)]),
        ];
        let stages = json!([{"name": "one"}, last.with("name", "two")]);
        let file = json!({"onFailure": "rollback", "stages": stages, "stacks": stacks});
        detached(&t, batch(&t, &file, flags))
    };
    release("old", json!({}), &[]).result();
    let cut = release("new", json!({"gated": true}), &["--resume"]);
    cut.await_gate();
    cut.call(&["terminate"]).succeeds();
    assert_eq!(value_of(&t, "web"), "new");

    let resumed = release("new", json!({"gated": true}), &["--resume"]);
    answer(&resumed, "reject");
    let report = resumed.failure("GateRejected");
    assert_eq!(column(&report["stacks"], "rollback"), ["", "rolled-back", ""]);
    assert_eq!(["web", "api"].map(|name| value_of(&t, name)), ["old"; 2]);
}
