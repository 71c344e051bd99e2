//! A yes covers what was shown, and nothing else.

use super::support::*;
use crate::engine::support::Workflow;
use crate::engine::terminal::on_terminal;
use crate::teardown::support::{FINALIZER, finalize, hold};
use base64::{Engine, engine::general_purpose::STANDARD};
use slipway_tests::harness::*;
use std::io::Write;

/// Runs `slipway ARGUMENTS` up to its question, lets `meanwhile` happen, and answers yes.
/// The run's stdout is the JSON result.
fn yes_after(t: &Case, arguments: &str, meanwhile: impl FnOnce()) -> Run {
    let (input, mut keyboard) = std::io::pipe().or_fail();
    let command = on_terminal(t, &format!("{arguments} -o json > result.json"));
    let asking = command.stdin_from(input).spawn();
    asking.await_line("[y/N]");
    meanwhile();
    keyboard.write_all(b"y\n").or_fail();
    let mut run = asking.wait();
    run.stderr += &run.stdout;
    run.stdout = std::fs::read_to_string(t.folder().join("result.json")).or_fail();
    run
}

#[track_caller]
fn assert_unfinished(run: &Run) {
    assert!(!run.status.success(), "expected a failure from\n{run}");
}

#[track_caller]
fn digest(report: &Value) -> &str {
    let plan = report.text_or_empty("/plan");
    assert!(plan.starts_with("sha256:"), "there is no digest in {report:#}");
    plan
}

#[test]
fn a_yes_to_a_teardown_does_not_cover_what_was_deployed_at_the_prompt() {
    let t = in_namespace("yes");
    let all = ["shown", "newcomer"].map(plain);
    t.on("deploy", &all[..1], &[]).succeeds();

    let run = yes_after(&t, "teardown $STACK", || drop(t.on("deploy", &all, &[]).succeeds()));

    Report::of(&t, &run)
        .lists("deleted", &["ConfigMap/shown"])
        .lists("retained", &["ConfigMap/newcomer"]);
    assert_unfinished(&run);
    assert_standing(&t, &["ConfigMap/newcomer"]);
    assert_gone(&t, &["ConfigMap/shown"]);
}

#[test]
fn a_retry_of_a_blocked_teardown_does_not_take_what_was_deployed_at_the_prompt() {
    let t = Case::new("yes-blocked");
    let shown = plain("shown").with("metadata.namespace", "$NS");
    // A Namespace has a later phase than the ConfigMap, so the teardown never comes to it.
    let all = [namespace("$NS"), shown, namespace("$NS-new")];
    t.deploy(&bundle(&all[..2]), &[]).succeeds();
    hold(&t, "ConfigMap/shown");

    let redeploy = || drop(t.deploy(&bundle(&all), &[]).succeeds());
    let run = yes_after(&t, "teardown $STACK --timeout 2s", redeploy);
    Report::of(&t, &run).lists("retained", &[]).explains("blocked", "ConfigMap/shown", FINALIZER);
    assert_unfinished(&run);
    finalize(&t, "ConfigMap/shown");

    let retry = t.slipway(&["retry", "$STACK", "--timeout", "3m"]);

    assert_standing(&t, &["Namespace/$NS-new"]);
    assert_unfinished(&retry);
    retry.says("Namespace/$NS-new: it was not among the objects that were approved");
}

#[test]
fn a_yes_to_a_batch_does_not_cover_what_was_deployed_at_the_prompt() {
    let t = in_namespace("yes-batch");
    let all = ["shown", "newcomer"].map(|name| plain(name).with("metadata.namespace", "$NS"));
    t.on("deploy", &all[..1], &[]).succeeds();
    t.file("stack.yaml", &bundle(&all[..1]));
    t.file("batch.yaml", "stacks: [{name: $STACK, files: [stack.yaml]}]");

    let redeploy = || drop(t.on("deploy", &all, &[]).succeeds());
    let run = yes_after(&t, "batch batch.yaml --teardown", redeploy);

    assert_standing(&t, &["ConfigMap/newcomer"]);
    assert_gone(&t, &["ConfigMap/shown"]);
    assert_unfinished(&run);
}

#[test]
fn a_yes_to_retry_all_does_not_cover_what_was_shown_as_retained() {
    let t = in_namespace("yes-retry");
    // With records of its own, so that `--all` reaches no other test's stack.
    let here = ["--record-namespace", "$NS"];
    let unmark = |name| t.patch(name, json!({"metadata": {"labels": {"slipway.dev/keep": null}}}));
    t.on("deploy", &["shown", "late"].map(plain).map(kept), &here).succeeds();
    t.teardown(&here).exits(3);
    unmark("ConfigMap/shown");

    let run =
        yes_after(&t, "retry --all --record-namespace $NS", || drop(unmark("ConfigMap/late")));

    assert_standing(&t, &["ConfigMap/late"]);
    assert_gone(&t, &["ConfigMap/shown"]);
    assert_eq!(run.json().at("/results/0/retained/0/name"), "late", "{run}");
    assert_unfinished(&run);
}

#[test]
fn a_namespace_that_was_shown_empty_does_not_go_with_a_newcomer() {
    let t = Case::new("shown-empty");
    t.deploy(&bundle(&[namespace("$NS")]), &[]).succeeds();

    let move_in = || t.apply(&bundle(&[secret("theirs", json!({}))]));
    let run = yes_after(&t, "teardown $STACK --delete-occupants $NS", move_in);

    Report::of(&t, &run).lists("deleted", &[]).explains("retained", "Namespace/$NS", "theirs");
    assert_unfinished(&run);
    assert_standing(&t, &["Namespace/$NS", "Secret/theirs"]);
}

#[test]
fn an_empty_list_of_occupants_from_temporal_allows_none() {
    let t = Case::new("empty-list");
    t.deploy(&bundle(&[namespace("$NS")]), &[]).succeeds();
    t.apply(&bundle(&[secret("theirs", json!({}))]));

    let input = json!({"stack": "$STACK", "deleteOccupants": ["$NS"], "listedOccupants": []});
    let run = t.execute_workflow("slipway.Teardown", &input);

    assert_standing(&t, &["Namespace/$NS", "Secret/theirs"]);
    run.says("Secret/$NS/theirs");
}

#[test]
fn an_approval_that_cannot_be_read_is_refused_and_one_with_no_argument_counts() {
    let t = in_namespace("unreadable");
    t.on("deploy", &[plain("only")], &[]).succeeds();
    let teardown =
        Workflow::start(&t, "slipway.Teardown", &json!({"stack": "$STACK", "gated": true}));
    let gate = teardown.await_gate()["gate"].take();
    let approve = ["update", "execute", "--name", "approve"];

    for encoding in ["binary/encrypted", "binary/plain"] {
        let (payload, meta) = (STANDARD.encode("not JSON"), format!("encoding={encoding}"));
        let input = ["--input", &payload, "--input-base64", "--input-meta", &meta];
        teardown.call(&[&approve[..], &input].concat()).exits(1);
        assert_eq!(teardown.await_progress(Value::is_object)["gate"], gate);
        assert_standing(&t, &["ConfigMap/only"]);
    }

    teardown.call(&approve).succeeds();
    teardown.result();
    assert_gone(&t, &["ConfigMap/only"]);
}

#[test]
fn a_teardown_that_expects_a_plan_carries_out_that_plan_or_nothing() {
    let t = in_namespace("expect");
    let all = ["shown", "newcomer"].map(plain);
    let teardown = |flags: &[&str]| t.command(&["teardown", "$STACK", "-ojson"]).args(flags).run();
    t.on("deploy", &all[..1], &[]).succeeds();
    t.take_audit();
    let stale = teardown(&["--preview"]).succeeds().json();
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));
    digest(&planned_prune(&t, &all).json);
    t.on("deploy", &all, &[]).succeeds();

    let refused = teardown(&["--expect", digest(&stale)]).exits(1).json();
    assert_eq!(refused.at("/error/code"), "StalePlan");
    assert_standing(&t, &["ConfigMap/shown", "ConfigMap/newcomer"]);

    let fresh = teardown(&["--preview"]).succeeds().json();
    teardown(&["--expect", digest(&fresh)]).succeeds();
    assert_gone(&t, &["ConfigMap/shown", "ConfigMap/newcomer"]);
}

#[test]
fn a_temporal_client_previews_a_teardown_and_expects_its_plan() {
    let t = in_namespace("expect-flow");
    let all = ["shown", "newcomer"].map(plain);
    let teardown = |input: Value| Workflow::start(&t, "slipway.Teardown", &input);
    let preview = || teardown(json!({"stack": "$STACK", "preview": true})).result();
    t.on("deploy", &all[..1], &[]).succeeds();
    t.take_audit();
    let stale = preview();
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));
    t.on("deploy", &all, &[]).succeeds();

    teardown(json!({"stack": "$STACK", "expect": digest(&stale)})).failure("StalePlan");
    assert_standing(&t, &["ConfigMap/shown", "ConfigMap/newcomer"]);

    teardown(json!({"stack": "$STACK", "expect": digest(&preview())})).result();
    assert_gone(&t, &["ConfigMap/shown", "ConfigMap/newcomer"]);
}
