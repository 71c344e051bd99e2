//! `list`, `status` and `wait` agree on whether a stack needs a person, and say why.

use super::support::*;
use crate::engine::batch::batch;
use crate::engine::support::*;
use crate::production::activities::execute;
use crate::releases::stages::{deploy_by_hand, staged};
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;

#[test]
fn a_wait_that_fails_after_an_apply_needs_a_person_and_stops_the_prune() {
    let t = case("answer-alone");
    let apply = |objects: Value| {
        let input = json!({"stack": "$STACK", "source": {"documents": objects}});
        execute(&t, "Apply", &input).succeeds().json()["result"]["bundle"].take()
    };
    apply(json!([config_map("old", "1")]));
    let bundle = apply(json!([held_pod("bad")]));
    fail_pod(&t, "bad");

    execute(&t, "WaitForReady", &json!({"stack": "$STACK"})).exits(1);

    let row = listed(&t, &["--failed"]).expect("it needs a person");
    assert!(row["outcome"] == "failed" && row["reason"].to_string().contains("no room"), "{row:#}");
    t.slipway(&["status", "$STACK"]).says("deploy failed").says("slipway rollback $STACK");
    execute(&t, "Prune", &json!({"stack": "$STACK", "bundle": bundle})).exits(1).says("NotReady");
    assert!(t.exists("ConfigMap/old") && listed(&t, &["--failed"]).is_some());
    assert!(shown(&t, "status")["cause"].to_string().contains("no room"));
}

#[test]
fn a_new_stack_at_its_stages_gate_names_the_batch_which_has_a_status_of_its_own() {
    let t = case("answer-stage");
    let stacks = [staged("web", "prod", &[config_map("web", "1")])];
    let file = json!({"stages": [{"name": "prod", "gated": true}], "stacks": stacks});
    let release = detached(&t, batch(&t, &file, &OWN_RECORDS));
    release.await_gate();
    let json_of = |words: &[&str]| {
        t.command(words).args(&OWN_RECORDS).args(&["-ojson"]).run().succeeds().json()
    };

    let status = eventually("the batch is found", || {
        Some(json_of(&["status", "$STACK-web"])).filter(|it| it["batch"].is_string())
    });
    let id = status.text_or_empty("/batch");
    assert_eq!([&status["outcome"], &status["stage"]], ["awaiting-approval", "prod"]);
    assert!(status["needsAPerson"] == false && !status["next"].to_string().contains("teardown"));
    let listed = eventually("it is listed", || {
        Some(json_of(&["list"])["batches"][0].take()).filter(|it| it["stage"] == "prod")
    });
    assert_eq!([&listed["workflowId"], &listed["outcome"]], [id, "awaiting-approval"]);
    t.slipway(&["status", id, "--exit-code"]).exits(3).says("ConfigMap/$NS/web");

    suggested(&t, &status, "approve").run().succeeds();
    t.command(&["wait", "$STACK-web"]).args(&OWN_RECORDS).run().succeeds();
    assert!(t.exists("ConfigMap/web"));
    release.result();
    t.slipway(&["status", id, "--exit-code"]).succeeds().says("batch succeeded");
    t.slipway(&["status", "batch-that-never-ran"]).exits(1).says("there is no stack");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_batch_that_rolls_back_leaves_the_cause_in_its_result_and_in_each_status() {
    let t = case("answer-back");
    for name in ["good", "bad"] {
        deploy_by_hand(&t, name, "old");
    }
    let stacks = [
        staged("good", "one", &[config_map("good", "new")]),
        staged("bad", "two", &[config_map("bad", "new"), held_pod("bad")]),
    ];
    let stages = json!([{"name": "one"}, {"name": "two"}]);
    let file = json!({"onFailure": "rollback", "stages": stages, "stacks": stacks});
    let release = batch(&t, &file, &["-ojson"]).spawn();
    fail_pod(&t, "bad");

    assert!(release.wait().exits(1).json()["error"]["evidence"].to_string().contains("no room"));

    let status = |name| t.slipway(&["status", &format!("$STACK-{name}"), "-ojson"]).json();
    let (good, bad) = (status("good"), status("bad"));
    assert_eq!([&good["rolledBackTo"], &bad["rolledBackTo"]], [1, 1]);
    assert_eq!([&good["needsAPerson"], &bad["needsAPerson"]], [false, true]);
    assert!(good.text_or_empty("/reason").contains(&t.expand("$STACK-bad failed")), "{good:#}");
    t.slipway(&["status", "$STACK-bad", "--exit-code"])
        .exits(3)
        .says("no room")
        .says("rolled back to revision 1")
        .never_says("deploy succeeded");
    suggested(&t, &bad, "dismiss").run().succeeds();
    t.slipway(&["status", "$STACK-bad", "--exit-code"]).succeeds();
}

#[test]
fn a_command_warns_when_the_worker_acts_in_another_context() {
    let t = case("answer-context");
    let theirs = t.file("theirs", &kubeconfig(&[("deployer", &t.cluster().access)]));
    let _worker = t.worker_with(|worker| worker.env("KUBECONFIG", &theirs));

    let deploy = t.deploy(&config_maps(&["page"], "1"), &["-ojson"]).succeeds();

    let report = deploy.says("context deployer, server").json();
    assert_eq!(report["context"], "deployer");
    assert!(report.text_or_empty("/warnings/0").contains("give --context"), "{report:#}");
}
