//! Holding before a delete until a person answers.

use super::support::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Request;

/// A stack of `stays` and `goes`.
fn deployed(stem: &str) -> Case {
    let t = case(stem);
    t.deploy(&config_maps(&["stays", "goes"], "1"), &[]).succeeds();
    t
}

/// A deploy of `stays` alone, which has reached its gate.
fn at_gate(t: &Case, flags: &[&str]) -> Running {
    let deploy = t.with_manifest("deploy", &config_maps(&["stays"], "2"), &["--prune=gated"]);
    held(deploy.args(flags))
}

fn held(command: Invocation) -> Running {
    let running = command.spawn();
    running.await_line("slipway approve $STACK");
    running
}

fn answer(t: &Case, verb: &str, reason: &str) -> Run {
    t.command(&[verb, "$STACK", "--reason", reason]).env("SLIPWAY_BY", "release-desk").run()
}

#[test]
fn a_gated_prune_waits_for_readiness_and_then_for_approval() {
    let t = deployed("gate");
    let next = manifest(&[config_map("stays", "2"), held_pod("slow")]);
    let deploy = t.with_manifest("deploy", &next, &["--prune=gated", "-o", "json"]).spawn();
    t.await_object("Pod/slow", |_| true);
    answer(&t, "approve", "too early").exits(1).says("not waiting at a gate");
    start_pod(&t, "slow");
    deploy.await_line("slipway approve $STACK");
    deploy.await_line("ConfigMap/$NS/goes");

    let status = shown(&t, "status");
    assert_eq!(status["outcome"], "awaiting-approval");
    assert_eq!(column(&status["last"]["deleted"], "uid"), [t.get("ConfigMap/goes").uid()]);
    assert_eq!(value_of(&t, "stays"), "2");
    let another_list = format!("sha256:{}", "0".repeat(64));
    t.slipway(&["approve", "$STACK", "--gate", &another_list]).exits(1).says("not the list");
    assert!(t.exists("ConfigMap/goes"));

    let approve = suggested(&t, &status, "approve").args(&["--reason", "ticket 7"]);
    approve.env("SLIPWAY_BY", "release-desk").run().succeeds().says("ConfigMap/$NS/goes");
    let report = deploy.wait().succeeds().json();
    let approval = json!({"approved": true, "by": "release-desk", "reason": "ticket 7"});
    assert_eq!(report["approval"], approval);
    assert_eq!(column(&report["deleted"], "name"), ["goes"]);
    assert_eq!(report["counts"]["delete"], 1);
    assert!(!t.exists("ConfigMap/goes") && t.exists("ConfigMap/stays"));
    t.slipway(&["logs", "$STACK"]).succeeds().says("approved by release-desk: ticket 7");
    t.slipway(&["logs", "$STACK", "-o", "wide"]).succeeds().says("approved by release-desk");

    // With nothing to delete there is no gate.
    t.deploy(&next, &["--prune=gated"]).succeeds().never_says("approv");
}

#[test]
fn a_gate_that_is_rejected_runs_out_or_is_cancelled_deletes_nothing() {
    let t = deployed("no");
    let deploy = at_gate(&t, &[]);
    answer(&t, "reject", "still in use").succeeds();
    deploy.wait().exits(1).says("rejected by release-desk: still in use; nothing was deleted");
    t.slipway(&["status", "$STACK"]).says("rejected by release-desk: still in use");

    let flags = ["--prune=gated", "--gate-timeout", "1s", "-o", "json"];
    let report = t.deploy(&config_maps(&["stays"], "2"), &flags).exits(1).json();
    assert_eq!(report["error"]["code"], "GateExpired");
    assert_eq!(report["deleted"], json!([]));
    answer(&t, "approve", "too late").exits(1).says("not waiting at a gate");
    t.slipway(&["list", "--failed"]).says("$STACK");

    let deploy = at_gate(&t, &[]);
    t.slipway(&["cancel", "$STACK"]).succeeds();
    deploy.wait().exits(1).says("nothing was deleted");
    assert_eq!(shown(&t, "status")["outcome"], "cancelled");
    assert!(t.exists("ConfigMap/goes"));
}

#[test]
fn a_gate_whose_workflow_is_gone_can_still_be_cancelled() {
    let t = deployed("orphan");
    let _deploy = at_gate(&t, &[]);
    let status = shown(&t, "status");
    Workflow::named(&t, status.text_or_empty("/workflowId")).call(&["terminate"]).succeeds();
    t.slipway(&["cancel", "$STACK"]).succeeds();
    assert_eq!(shown(&t, "status")["outcome"], "cancelled");
    assert!(t.exists("ConfigMap/goes"));
}

#[test]
fn an_approval_does_not_cover_a_recreated_object() {
    let t = deployed("namesake");
    let deploy = at_gate(&t, &["-o", "json"]);
    let mut copy = config_map("goes", "theirs");
    copy["metadata"]["labels"] = t.get("ConfigMap/goes").at("/metadata/labels").clone();
    t.delete("ConfigMap/goes");
    t.apply_as("slipway:$STACK", &copy.to_string());
    answer(&t, "approve", "").succeeds();
    let report = deploy.wait().json();
    assert_eq!(column(&report["retained"], "name"), ["goes"], "{report:#}");
    assert_eq!(value_of(&t, "goes"), "theirs");
}

#[test]
fn what_was_not_listed_needs_a_new_approval() {
    let t = case("unlisted");
    let keep = |name, word: Value| {
        t.patch(name, json!({"metadata": {"labels": {"slipway.dev/keep": word}}}));
    };
    t.deploy(&config_maps(&["stays", "goes", "late", "last"], "1"), &[]).succeeds();
    let operations = [
        (
            t.with_manifest("deploy", &config_maps(&["stays", "last"], "2"), &["--prune=gated"]),
            "ConfigMap/late",
        ),
        (t.command(&["teardown", "$STACK", "--yes", "--gated"]), "ConfigMap/last"),
    ];
    for (command, unlisted) in operations {
        keep(unlisted, json!("for-now"));
        let operation = held(command.args(&["-o", "json"]));
        keep(unlisted, Value::Null);
        answer(&t, "approve", "").succeeds();
        let report = operation.wait().exits(1).says("a new approval is needed").json();
        assert_eq!(report["counts"]["delete"], 1, "{report:#}");
        assert!(t.exists(unlisted));

        let retry = held(suggested(&t, &report, "retry"));
        answer(&t, "approve", "").succeeds().says("deletion of 1 object");
        retry.wait().succeeds();
        assert!(!t.exists(unlisted));
    }
}

#[test]
fn an_approved_namespace_does_not_take_a_newcomer_with_it() {
    let t = Case::new("newcomer");
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": "$NS", "labels": {"slipway.dev/disposable": "true"}}});
    t.deploy(&manifest(&[namespace, config_map("own", "1")]), &[]).succeeds();
    let teardown = held(t.command(&["teardown", "$STACK", "--yes", "--gated"]));
    t.apply(&config_maps(&["newcomer"], "1"));
    answer(&t, "approve", "").succeeds();
    teardown.wait().exits(3).says("newcomer").says("not on the list");
    assert!(t.exists("ConfigMap/newcomer") && !t.exists("ConfigMap/own"));
}

#[test]
fn a_newer_deploy_supersedes_a_waiting_gate() {
    let t = deployed("newer");
    let both = config_maps(&["stays", "goes"], "3");
    let deploy = at_gate(&t, &["-o", "json"]);
    t.deploy(&both, &[]).succeeds();
    assert_eq!(deploy.wait().exits(1).json()["outcome"], "superseded");
    answer(&t, "approve", "").exits(1).says("not waiting at a gate");
    let outcomes = ["succeeded", "superseded", "succeeded"];
    assert_eq!(column(&shown(&t, "history")["revisions"], "outcome"), outcomes);

    let teardown = held(t.command(&["teardown", "$STACK", "--yes", "--gated"]));
    t.deploy(&both, &[]).succeeds();
    teardown.wait().exits(1).says("superseded the gate; nothing was deleted");
    assert_eq!(shown(&t, "status")["outcome"], "succeeded");
    assert_eq!(value_of(&t, "goes"), "3");
}

#[test]
fn a_temporal_client_sees_and_answers_gates() {
    let t = deployed("client");
    let source = json!({"documents": [config_map("stays", "2")]});
    let input = json!({"stack": "$STACK", "source": source, "prune": "gated"});
    let deploy = Workflow::start(&t, "slipway.Deploy", &input);
    let progress = deploy.await_gate();
    assert_eq!(progress["waitingFor"], json!([t.expand("ConfigMap/$NS/goes")]));
    deploy.call(&["show"]).says(r#""startToFireTimeout": "172800s""#);
    deploy.answer("approve", &json!({"who": "x"})).exits(1).says("unknown field `who`");
    let yes = json!({"by": "pipeline", "reason": "canary is green", "gate": progress["gate"]});
    deploy.answer("approve", &yes).succeeds();
    assert_eq!(deploy.result()["approval"]["reason"], "canary is green");
    assert!(!t.exists("ConfigMap/goes"));

    let input = json!({"stack": "$STACK", "gated": true});
    let teardown = Workflow::start(&t, "slipway.Teardown", &input);
    teardown.await_gate();
    teardown.answer("reject", &json!({"by": "pipeline"})).succeeds();
    assert_eq!(teardown.failure("GateRejected")["approval"]["approved"], false);
    assert!(t.exists("ConfigMap/stays"));

    // The two kinds of client meet at the same gate.
    let teardown = Workflow::start(&t, "slipway.Teardown", &input);
    teardown.await_gate();
    answer(&t, "approve", "retired").succeeds();
    assert_eq!(teardown.result()["approval"]["by"], "release-desk");
    assert!(!t.exists("ConfigMap/stays"));
    t.slipway(&["status", "$STACK"]).exits(1);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_gate_and_its_approval_outlive_their_workers() {
    let t = deployed("gate-kill");
    let first = quick_worker(&t);
    let deploy = at_gate(&t, &[]);
    first.kill();
    let is_the_delete =
        |request: &Request| request.method == "DELETE" && request.path.ends_with("/goes");
    let (_, _last) = kill_worker_at(&t, is_the_delete, || answer(&t, "approve", "go").succeeds());
    deploy.wait().succeeds().says("approved by release-desk");
    assert!(!t.exists("ConfigMap/goes") && t.exists("ConfigMap/stays"));
}
