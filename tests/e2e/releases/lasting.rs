//! Workflows that are reset, that run for long, or that are given a name which Temporal refuses.

use super::stages::{deploy_by_hand, staged};
use crate::apply::manifests::Edit;
use crate::engine::batch::batch;
use crate::engine::support::*;
use slipway_tests::harness::*;

const CHILD_START: &str = "START_CHILD_WORKFLOW_EXECUTION_INITIATED";
const LAST_TASK: &str = "WORKFLOW_TASK_COMPLETED";

fn await_events(workflow: &Workflow, kind: &str, count: usize) {
    let is_meant = |event: &&Value| event["eventType"] == format!("EVENT_TYPE_{kind}");
    eventually(kind, || workflow.events().iter().filter(is_meant).count() >= count);
}

#[test]
fn a_deploy_that_is_reset_finishes_and_keeps_its_timer() {
    let t = case("reset");
    let source = json!({"documents": [held_pod("web")]});
    let deploy = Workflow::start(
        &t,
        "slipway.Deploy",
        &json!({"stack": "$STACK", "source": source, "ttl": "1h"}),
    );
    await_events(&deploy, "ACTIVITY_TASK_SCHEDULED", 2);
    let described = deploy.call(&["describe"]).succeeds().json();
    let run = described.text_or_empty("/workflowExecutionInfo/execution/runId");
    let timer = format!("$STACK-expiry-{run}");
    deploy.reset_before(LAST_TASK);
    await_events(&deploy, "ACTIVITY_TASK_SCHEDULED", 2);
    deploy.reset_before(CHILD_START);
    start_pod(&t, "web");
    let report = deploy.result();
    assert!(report["revision"] == 1 && report["warnings"].is_null(), "{report:#}");
    Workflow::named(&t, &timer).call(&["describe"]).says("RUNNING");
    let head = head_in(&t.get("Secret/slipway-system/slipway.$STACK"));
    assert!(head.to_string().contains(&t.expand(&timer)), "{head:#}");
}

#[test]
fn a_failed_deploy_that_is_reset_runs_again() {
    let t = case("rewound");
    let source = json!({"documents": [held_pod("web")]});
    let input = json!({"stack": "$STACK", "source": source, "ttl": "1h", "timeout": "1s"});
    let deploy = Workflow::start(&t, "slipway.Deploy", &input);
    assert_eq!(deploy.report()["ok"], false);
    start_pod(&t, "web");
    deploy.reset_before(CHILD_START);
    let report = deploy.result();
    let status = shown(&t, "status");
    assert!(
        status["outcome"] == "succeeded" && status["expires"] == report["expires"],
        "{status:#}"
    );
    timer(&t, &report).call(&["describe"]).says("RUNNING");
}

#[test]
fn a_batch_that_is_reset_goes_on_beside_its_children_and_can_still_go_back() {
    let t = case("reset-batch");
    deploy_by_hand(&t, "web", "old");
    let stacks = [
        staged("web", "one", &[config_map("web", "new"), held_pod("web")]),
        staged("api", "two", &[config_map("api", "new")]),
    ];
    let stages = json!([{"name": "one"}, {"name": "two", "gated": true}]);
    let file = json!({"onFailure": "rollback", "stages": stages, "stacks": stacks});
    let release = Workflow::start(&t, "slipway.Batch", &file);
    t.await_object("Pod/web", |_| true);
    for point in [CHILD_START, LAST_TASK] {
        release.reset_before(point);
        await_events(&release, "CHILD_WORKFLOW_EXECUTION_STARTED", 1);
    }
    start_pod(&t, "web");
    let gate = release.await_gate()["gate"].take();
    release.reset_before(LAST_TASK);
    assert_eq!(release.await_gate()["gate"], gate);
    release.answer("reject", &json!({})).succeeds();
    assert_eq!(release.failure("GateRejected")["stacks"][0]["rollback"], "rolled-back");
    assert_eq!(value_of(&t, "web"), "old");
}

#[test]
fn a_batch_that_was_terminated_starts_its_children_again_after_a_reset() {
    let t = case("revived");
    let gated =
        json!({"name": "$STACK", "gated": true, "source": {"documents": [config_map("web", "1")]}});
    let release = Workflow::start(&t, "slipway.Batch", &json!({"stacks": [gated]}));
    await_events(&release, "CHILD_WORKFLOW_EXECUTION_STARTED", 1);
    let progress = release.await_progress(|_| true);
    let child = Workflow::named(&t, progress.text_or_empty("/stacks/0/workflowId"));
    child.await_gate();
    release.call(&["terminate"]).succeeds();
    child.call(&["result"]).says("TERMINATED");
    release.reset_before(LAST_TASK);
    await_events(&release, "CHILD_WORKFLOW_EXECUTION_STARTED", 2);
    child.await_gate();
    child.answer("approve", &json!({})).succeeds();
    assert!(release.result()["ok"] == true && t.exists("ConfigMap/web"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn watching_a_task_queue_adds_nothing_to_the_history() {
    let (t, factory) = (case("watched"), Case::new("factory"));
    let _inside = factory.worker();
    let source = json!({"documents": [config_map("far", "1")]});
    let far = json!({"name": "$STACK", "taskQueue": factory.names.stack, "gated": true, "source": source});
    let release = Workflow::start(&t, "slipway.Batch", &json!({"stacks": [far]}));
    let await_check = |number: i64| {
        eventually("the queue is checked again", || {
            let described = release.call(&["describe"]).json();
            described.items("/pendingActivities").iter().any(|it| {
                it["activityType"]["name"] == "slipway.WatchQueue"
                    && it.number("/attempt") > Some(number)
            })
        });
        release.events().len()
    };
    assert_eq!(await_check(1), await_check(2));
    t.slipway(&["approve", "$STACK"]).succeeds();
    assert_eq!(release.result()["ok"], true);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_release_continues_as_new_between_stages_and_on_its_way_back() {
    let t = case("bounded");
    let names = ["a", "b", "c"];
    let mut stacks = Vec::new();
    for name in names {
        deploy_by_hand(&t, name, "old");
        stacks.push(staged(name, name, &[config_map(name, "new")]));
    }
    let stages = json!([{"name": "a"}, {"name": "b", "gated": true}, {"name": "c", "gated": true}]);
    let file = json!({"onFailure": "rollback", "stages": stages, "stacks": stacks});
    let release = Workflow::start(&t, "slipway.Batch", &file);
    // From 4 MiB on, the server suggests continuing as new.
    let ballast = t.file("ballast.json", &json!("x".repeat(1 << 20)).to_string());
    for (stage, update) in [("b", "approve"), ("c", "reject")] {
        release.await_progress(|it| it["gate"].is_string() && it["stage"] == stage);
        for _ in 0..5 {
            // The server turns a signal away while the workflow is busy with the last one.
            let signal = ["signal", "--name", "ballast", "--input-file", &ballast];
            eventually("the signal is accepted", || release.call(&signal).status.success());
        }
        if update == "reject" {
            release.call(&["show"]).says("continuedExecutionRunId");
        }
        release.answer(update, &json!({})).succeeds();
    }
    let report = release.failure("GateRejected");
    assert_eq!(column(&report["stacks"], "rollback"), ["rolled-back", "rolled-back", ""]);
    assert_eq!(names.map(|name| value_of(&t, name)), ["old"; 3]);
    release.call(&["show"]).never_says("ballast");
}

#[test]
fn a_name_that_temporal_would_refuse_is_bad_input() {
    let t = case("names");
    let (stack, long) = (staged("web", "one", &[config_map("web", "1")]), "n".repeat(1100));
    let file = |stack: &Value, workflow: &str, queue: &str| {
        let verify = json!({"workflow": workflow, "taskQueue": queue});
        json!({"stages": [{"name": "one", "verify": verify}], "stacks": [stack]})
    };
    for (file, field) in [
        (file(&stack.clone().with("taskQueue", long.clone()), "Test", "qa"), "stacks[0].taskQueue"),
        (file(&stack, &long, "qa"), "stages[0].verify.workflow"),
        (file(&stack, "Test", "/_sys/qa"), "stages[0].verify.taskQueue"),
    ] {
        batch(&t, &file, &[]).run().exits(2).says(field);
        let report = Workflow::start(&t, "slipway.Batch", &file).failure("InvalidInput");
        assert!(report.text_or_empty("/error/message").contains(field), "{report:#}");
    }
    t.slipway(&["list", "--task-queue", &long]).exits(2).says("1000 bytes");
    assert!(!t.exists("ConfigMap/web"));
}
