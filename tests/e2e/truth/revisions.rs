//! What a revision remembers, and which ones a rollback can reach.

use super::*;
use crate::production::activities::execute;

fn deploy_as_team(t: &Case, value: &str) {
    let source = json!({"documents": [config_map("app", value)]});
    let input = json!({"stack": "$STACK", "source": source, "fieldManager": "team"});
    Workflow::start(t, "slipway.Deploy", &input).result();
}

#[test]
fn an_apply_whose_wait_failed_is_no_good_revision() {
    let t = case("unproven");
    deploy(&t, &["app"], "good").run().succeeds();
    let source = json!({"documents": [config_map("app", "broken"), held_pod("web")]});
    execute(&t, "Apply", &json!({"stack": "$STACK", "source": source})).succeeds();
    fail_pod(&t, "web");
    execute(&t, "WaitForReady", &json!({"stack": "$STACK"})).exits(1).says("NotReady");
    deploy(&t, &["app"], "latest").run().succeeds();
    t.slipway(&["rollback", "$STACK"]).succeeds();
    assert_eq!(value_of(&t, "app"), "good");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn unchanged_deploys_leave_the_previous_release_within_reach() {
    let t = case("reach");
    deploy(&t, &["app"], "previous").run().succeeds();
    deploy(&t, &["app"], "current").run().succeeds();
    for _ in 0..10 {
        deploy(&t, &["app"], "current").run().succeeds();
    }
    t.slipway(&["rollback", "$STACK"]).succeeds();
    assert_eq!(value_of(&t, "app"), "previous");
}

#[test]
fn drift_keeps_to_the_revisions_field_manager_after_a_rejected_teardown() {
    let t = case("own-manager");
    deploy_as_team(&t, "1");
    let teardown =
        Workflow::start(&t, "slipway.Teardown", &json!({"stack": "$STACK", "gated": true}));
    teardown.await_gate();
    t.slipway(&["reject", "$STACK"]).succeeds();
    teardown.failure("GateRejected");
    t.slipway(&["drift", "$STACK"]).succeeds();

    t.apply_as("night-shift", &config_maps(&["app"], "by hand"));
    let drift = t.slipway(&["drift", "$STACK", "-o", "json"]).exits(3).json();
    assert_eq!(drift["objects"][0]["managers"], json!(["night-shift"]), "{drift:#}");
}

#[test]
fn a_revision_remembers_its_message_and_source() {
    let t = case("message");
    t.file("app.yaml", &config_maps(&["app"], "1"));
    t.slipway(&["deploy", "$STACK", "-f", "app.yaml", "--message", "first light"]).succeeds();
    let revision = shown(&t, "history")["revisions"][0].take();
    assert_eq!(revision["message"], "first light");
    assert!(revision.text_or_empty("/source/path/0").ends_with("app.yaml"), "{revision:#}");
}

#[test]
fn a_revision_remembers_its_options() {
    let t = case("options");
    deploy_as_team(&t, "1");
    assert_eq!(shown(&t, "history")["revisions"][0]["options"]["fieldManager"], "team");
}

#[test]
fn after_an_automatic_rollback_nothing_advises_the_broken_release() {
    let t = case("rolled-back");
    deploy(&t, &["app"], "good").run().succeeds();
    let release = manifest(&[config_map("app", "broken"), held_pod("web")]);
    let flags = ["--rollback-on-failure", "--prune", "-o", "json"];
    let failing = t.with_manifest("deploy", &release, &flags).spawn();
    fail_pod(&t, "web");
    let (report, status) = (failing.wait().exits(1).json(), shown(&t, "status"));
    assert_eq!(status["rolledBackTo"], 1, "{status:#}");
    for next in [&report["next"], &status["next"]] {
        assert!(!next.to_string().contains("slipway retry"), "{next}");
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_path_that_changes_between_attempts_is_still_one_bundle() {
    let t = case("pinned-path");
    let path = t.file("app.yaml", &config_maps(&["app", "last"], "1"));
    let settings = format!("{QUICK_RETRIES}\n[sources]\nroots = [{}]", json!(t.folder()));
    let proxy = t.proxy();
    let first = t.worker_with(|worker| worker.settings(&settings).access(&proxy.access));
    let input = json!({"stack": "$STACK", "source": {"path": path}});
    let begin = || Workflow::start(&t, "slipway.Deploy", &input);
    let deploy = kill_between_writes(&t, &proxy, &first, "1", begin);
    t.file("app.yaml", &config_maps(&["app", "last"], "2"));
    let _next = t.worker_with(|worker| worker.settings(&settings));

    let report = deploy.result();
    assert_eq!([value_of(&t, "app"), value_of(&t, "last")], ["1", "1"]);
    let history = shown(&t, "history");
    assert_eq!(column(&history["revisions"], "bundle"), [report.text_or_empty("/bundle")]);
}

#[test]
fn a_batch_leaves_no_record_of_a_new_stack_that_it_skipped() {
    let t = case("skipped");
    t.apply(&config_maps(&["db"], "theirs"));
    t.file("db.yaml", &config_maps(&["db"], "1"));
    t.file("web.yaml", &config_maps(&["web"], "1"));
    let stacks = json!([
        {"name": "$STACK-db", "files": ["db.yaml"]},
        {"name": "$STACK-web", "files": ["web.yaml"], "dependsOn": ["$STACK-db"]},
    ]);
    t.file("batch.yaml", &json!({"stacks": stacks}).to_string());
    let report = t.slipway(&["batch", "batch.yaml", "-o", "json"]).exits(1).json();
    assert_eq!(column(&report["stacks"], "standing"), ["failed", "skipped"]);
    assert_eq!(record_of(&t, "$STACK-web"), []);
}
