//! A stack that depends on others is rendered when they are there.

use super::{charted, small};
use crate::apply::manifests::Edit;
use crate::engine::batch::{batch, standings};
use crate::engine::support::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_tests::harness::*;

const LOOKUP: &str = r#"lookup "v1" "ConfigMap" "$NS" "db" | dig "data" "value" "none""#;

fn stacks(t: &Case, address: &str) -> [Value; 2] {
    [small("db", address), charted(t, "web", LOOKUP).with("dependsOn", json!(["$STACK-db"]))]
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_chart_sees_what_its_dependency_has_made_and_its_early_plan_says_so() {
    let t = case("turn");
    let file = json!({"stacks": stacks(&t, "first")});
    let plan = batch(&t, &file, &["--plan", "-ojson"]).run().succeeds().json();
    assert_eq!(plan["results"][0]["provisional"], Value::Null);
    assert_eq!(plan["results"][1]["provisional"], true);
    batch(&t, &file, &["--plan"]).run().succeeds().says("provisional");

    batch(&t, &file, &[]).run().succeeds();
    assert_eq!(value_of(&t, "web"), "first");
    batch(&t, &json!({"stacks": stacks(&t, "second")}), &["--resume"]).run().succeeds();
    assert_eq!(value_of(&t, "web"), "second");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stack_that_differs_from_its_expected_plan_is_stale_and_then_can_be_finished() {
    let t = case("turn-stale");
    let file = json!({"stacks": stacks(&t, "address")});
    let run_as_planned = || {
        let plan = batch(&t, &file, &["--plan", "-ojson"]).run().succeeds().json();
        batch(&t, &file, &["--expect", plan.text_or_empty("/plan"), "-ojson"]).run()
    };
    let stale = run_as_planned().exits(1).json();
    assert_eq!(standings(&stale), ["succeeded", "failed"]);
    assert_eq!(stale["stacks"][1]["error"]["code"], "StalePlan");
    assert!(!t.exists("ConfigMap/web"));

    run_as_planned().succeeds();
    assert_eq!(value_of(&t, "web"), "address");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stack_that_differs_from_its_approved_plan_asks_again() {
    let t = case("turn-gate");
    let stacks = stacks(&t, "address").map(|stack| stack.with("stage", "only"));
    let file = json!({"stages": [{"name": "only", "gated": true}], "stacks": stacks});
    let running = batch(&t, &file, &[]).spawn();
    let line = running.await_line("slipway approve batch-");
    t.slipway(&line.split(' ').skip(2).collect::<Vec<_>>()).succeeds();
    running.await_line("differs from its provisional plan");
    assert!(!t.exists("ConfigMap/web"));
    eventually("it waits at its own gate", || {
        t.slipway(&["approve", "$STACK-web"]).status.success()
    });
    running.wait().succeeds();
    assert_eq!(value_of(&t, "web"), "address");
}

#[test]
fn a_chart_is_pinned_before_the_first_write_although_it_is_rendered_later() {
    let t = case("turn-pinned");
    let db = json!({"name": "$STACK-db", "source": {"documents": [held_pod("db")]}});
    let web = charted(&t, "web", r#""as it was""#).with("dependsOn", json!(["$STACK-db"]));
    let running = batch(&t, &json!({"stacks": [db, web]}), &[]).spawn();
    t.await_object("Pod/db", |_| true);
    charted(&t, "web", r#""edited meanwhile""#);
    start_pod(&t, "db");
    running.wait().succeeds();
    assert_eq!(value_of(&t, "web"), "as it was");
}

#[test]
fn a_worker_that_reads_the_chart_itself_renders_it_in_turn_too() {
    let t = case("turn-remote");
    let roots = format!("[sources]\nroots = [{:?}]", t.folder());
    let _worker = t.worker_with(|worker| worker.settings(&roots));
    let [db, web] = stacks(&t, "address");
    let chart = t.folder().join("fleet/web");
    let input = json!({"stacks": [db, web.with("chart", json!(chart))]});
    Workflow::start(&t, "slipway.Batch", &input).result();
    assert_eq!(value_of(&t, "web"), "address");
}

#[test]
fn the_values_of_a_chart_that_cannot_be_rendered_yet_stay_out_of_the_history() {
    let t = case("turn-values");
    let needs_db = r#"(lookup "v1" "ConfigMap" "$NS" "db").data.value"#;
    let web = charted(&t, "web", needs_db)
        .with("set", json!(["password=${{ vars.password }}"]))
        .with("dependsOn", json!(["$STACK-db"]));
    let file = json!({"stacks": [small("db", "address"), web]});
    let workflow = detached(&t, batch(&t, &file, &["--var", "password=hunter2"]));
    workflow.result();
    assert_eq!(value_of(&t, "web"), "address");
    let first = &workflow.events()[0]["workflowExecutionStartedEventAttributes"];
    let input = BASE64_STANDARD.decode(first.text_or_empty("/input/payloads/0/data")).or_fail();
    let input = String::from_utf8_lossy(&input);
    assert!(input.contains("snapshot") && !input.contains("hunter2"), "{input}");
}

#[test]
fn a_release_may_mix_a_chart_that_waits_with_a_stack_of_another_task_queue() {
    let t = case("turn-mixed");
    let _worker = t.worker();
    let _other = t.worker_with(|worker| worker.env("SLIPWAY_TASK_QUEUE", &t.names.namespace));
    let [db, web] = stacks(&t, "address");
    let stacks = [db, web, small("far", "1").with("taskQueue", "$NS")];
    let file =
        json!({"stages": [{"name": "only"}], "defaults": {"stage": "only"}, "stacks": stacks});
    batch(&t, &file, &[]).run().succeeds();
    assert_eq!(value_of(&t, "web"), "address");
}
