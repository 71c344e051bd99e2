//! Operations on a stack take effect in the order in which they were started.

use super::*;

const WAITS: &str = "waiting for the stack's lock";

/// A deploy that has the stack until its pod `held` starts.
fn holder(t: &Case) -> Running {
    let objects = manifest(&[config_map("app", "1"), held_pod("held")]);
    let deploy = t.with_manifest("deploy", &objects, &["-o", "json"]).spawn();
    t.await_object("Pod/held", |_| true);
    deploy
}

fn waiter(t: &Case, value: &str) -> Running {
    let waiter = deploy(t, &["app"], value).spawn();
    waiter.await_line(WAITS);
    waiter
}

/// A deploy that cannot begin until the test starts a worker of its own.
fn stranded<'a>(t: &'a Case, names: &[&str]) -> Workflow<'a> {
    let deploy = t.with_manifest("deploy", &config_maps(names, "stranded"), &[]);
    detached(t, deploy.env("SLIPWAY_TASK_QUEUE", &t.names.stack))
}

#[test]
fn queued_deploys_take_effect_in_the_order_started() {
    let t = case("in-order");
    let deploys = [holder(&t), waiter(&t, "2"), waiter(&t, "3")];
    start_pod(&t, "held");
    assert_eq!(deploys.map(|deploy| deploy.wait().succeeds().json()["revision"].take()), [1, 2, 3]);
    assert_eq!(value_of(&t, "app"), "3");
}

#[test]
fn of_deploys_started_with_no_worker_the_newest_wins() {
    let t = case("no-worker").own_queue();
    let names = ["first", "second", "third"];
    let deploys = names.map(|name| {
        detached(&t, t.with_manifest("deploy", &config_maps(&["app", name], name), &[]))
    });
    let _worker = t.worker();
    let reports = deploys.map(|deploy| deploy.report());
    assert_eq!(reports[2]["outcome"], "succeeded", "{:#}", reports[2]);
    assert_eq!(value_of(&t, "app"), "third");
    for (name, report) in names.iter().zip(&reports) {
        let has_written = t.exists(&format!("ConfigMap/{name}"));
        assert_eq!(report["outcome"], if has_written { "succeeded" } else { "superseded" });
        assert_eq!(report["revision"].is_number(), has_written, "{report:#}");
    }
    let revisions: Vec<i64> = reports.iter().filter_map(|one| one.number("/revision")).collect();
    assert!(revisions.is_sorted(), "{revisions:?}");
}

#[test]
fn a_deploy_that_was_overtaken_is_superseded_and_writes_nothing() {
    let t = case("overtaken");
    let older = stranded(&t, &["app", "older"]);
    deploy(&t, &["app"], "newer").run().succeeds();
    let _worker = t.worker();
    assert_eq!(older.report()["outcome"], "superseded");
    assert!(value_of(&t, "app") == "newer" && !t.exists("ConfigMap/older"));
    assert_eq!(shown(&t, "status")["outcome"], "succeeded");
}

#[test]
fn a_terminated_waiter_holds_nobody_up() {
    let t = case("dead-waiter");
    let worker = t.worker();
    let first = holder(&t);
    let doomed = detached(&t, t.with_manifest("deploy", &config_maps(&["app"], "2"), &[]));
    worker.await_line(WAITS);
    let last = waiter(&t, "3");
    doomed.call(&["terminate"]).succeeds();
    start_pod(&t, "held");
    first.wait().succeeds();
    last.wait().succeeds();
    assert_eq!(value_of(&t, "app"), "3");
}

#[test]
fn a_deploy_started_before_a_teardown_does_not_bring_the_stack_back() {
    let t = case("stays-gone");
    deploy(&t, &["app"], "1").run().succeeds();
    let older = stranded(&t, &["app"]);
    t.teardown(&[]).succeeds();
    let _worker = t.worker();
    assert_eq!(older.report()["outcome"], "superseded");
    assert!(!t.exists("ConfigMap/app"));
    assert_eq!(record_of(&t, "$STACK"), []);
}

#[test]
fn a_clients_deploy_that_knows_no_record_does_not_bring_the_stack_back_either() {
    let t = case("stays-gone-too");
    deploy(&t, &["app"], "1").run().succeeds();
    let documents = t.objects(&config_maps(&["app"], "older"));
    let input =
        json!({"stack": "$STACK", "context": "sandbox", "source": {"documents": documents}});
    let start = ["workflow", "start", "--type", "slipway.Deploy", "--workflow-id", "$STACK-older"];
    let unpolled = ["--task-queue", "$STACK", "--input", &input.to_string()];
    t.temporal(&[&start[..], &unpolled].concat()).succeeds();
    t.teardown(&["--context", "sandbox"]).succeeds();
    eventually("Temporal lists the teardown", || {
        let query = "WorkflowId STARTS_WITH '$STACK-teardown'";
        t.temporal(&["workflow", "list", "-ojson", "--query", query]).json().get(0).map(drop)
    });
    let _worker = t.worker();
    let older = Workflow::named(&t, &t.expand("$STACK-older"));
    assert_eq!(older.report()["outcome"], "superseded");
    assert!(!t.exists("ConfigMap/app"));
    assert_eq!(record_of(&t, "$STACK"), []);

    t.execute_workflow("slipway.Deploy", &input).succeeds();
    assert_eq!(value_of(&t, "app"), "older");
}
