//! Revisions, and returning to one.

use super::support::*;
use slipway_tests::harness::*;

fn outcomes(t: &Case) -> Vec<String> {
    column(&shown(t, "history")["revisions"], "outcome").into_iter().map(str::to_owned).collect()
}

/// Deploys `app` with this value, and a pod that fails.
fn failing_deploy(t: &Case, value: &str, pod: &str, flags: &[&str]) -> Run {
    let objects = manifest(&[config_map("app", value), held_pod(pod)]);
    let deploy = t.with_manifest("deploy", &objects, flags).spawn();
    fail_pod(t, pod);
    deploy.wait().exits(1)
}

#[test]
fn ten_revisions_are_kept_with_their_bundles_and_no_more() {
    let t = case("ten");
    let deploy = |number: u32| {
        let app = config_maps(&["app"], &number.to_string());
        let deploy = t.with_manifest("deploy", &app, &["-o", "json"]);
        deploy.env("SLIPWAY_BY", format!("job-{number}")).run().succeeds().json()
    };
    let reports: Vec<Value> = (1..=12).map(deploy).collect();
    let history = shown(&t, "history");
    assert_eq!(history.items("/revisions").len(), 10);
    for (revision, number) in history.items("/revisions").iter().zip(3..) {
        assert_eq!(revision["number"], number);
        assert_eq!(revision["by"], format!("job-{number}"));
        assert_eq!(revision["bundle"], reports[number - 1]["bundle"]);
        assert!(revision["outcome"] == "succeeded" && revision.time("/at").is_some());
    }
    let record = t.list("Secret/slipway-system");
    let bundles = record.iter().filter(|secret| {
        secret.name().contains(&t.names.stack)
            && secret.label("slipway.dev/record-part") == Some("bundle")
    });
    assert_eq!(bundles.count(), 10);

    t.slipway(&["rollback", "$STACK", "2"]).exits(2).says("no revision 2");
    t.slipway(&["rollback", "$STACK", "3"]).succeeds().says("revision 13");
    assert_eq!(value_of(&t, "app"), "3");
    t.slipway(&["history", "$STACK"]).succeeds().says("rollback to 3");
    // The rollback has pushed out the very revision that it names.
    t.slipway(&["retry", "$STACK"]).succeeds();
}

#[test]
fn a_rollback_prunes_as_the_deploy_that_it_undoes_did() {
    let t = case("back");
    let (old, new) = (config_maps(&["app"], "1"), config_maps(&["app", "added"], "2"));
    t.slipway(&["rollback", "$STACK"]).exits(1).says("$STACK");
    t.deploy(&old, &[]).succeeds();
    t.slipway(&["rollback", "$STACK"]).exits(2).says("no earlier good revision");
    t.deploy(&new, &[]).succeeds();

    // A deploy that was refused is not the one being undone.
    t.apply(&config_maps(&["theirs"], "theirs"));
    t.deploy(&config_maps(&["theirs"], "3"), &["--prune"]).exits(1);
    t.slipway(&["rollback", "$STACK"]).succeeds().says("would prune ConfigMap/$NS/added");
    assert!(value_of(&t, "app") == "1" && t.exists("ConfigMap/added"));

    t.deploy(&new, &["--prune"]).succeeds();
    t.slipway(&["rollback", "$STACK"]).succeeds().says("--prune=never");
    assert!(value_of(&t, "app") == "1" && !t.exists("ConfigMap/added"));

    let input = json!({"stack": "$STACK", "source": {"revision": 2}});
    assert_eq!(Workflow::start(&t, "slipway.Deploy", &input).result()["revision"], 6);
    assert_eq!(value_of(&t, "added"), "2");
}

#[test]
fn a_failed_deploy_returns_to_the_last_good_revision_and_reports_both() {
    let t = case("undo");
    failing_deploy(&t, "0", "first", &["--rollback-on-failure", "--prune"]).says("left in place");
    assert!(t.exists("Pod/first") && value_of(&t, "app") == "0");
    t.deploy(&config_maps(&["app", "dropped"], "1"), &["--prune"]).succeeds();

    let failed = failing_deploy(&t, "2", "second", &["--rollback-on-failure", "-o", "json"]);
    let report =
        failed.says("no room").says("rolled back").says("left in place: Pod/$NS/second").json();
    assert_eq!(report["error"]["code"], "NotReady");
    assert_eq!((&report["ok"], &report["rollback"]["ok"]), (&json!(false), &json!(true)));
    assert_eq!(report["wouldPrune"], Value::Null, "what it dropped is declared again");
    assert!(t.exists("Pod/second") && value_of(&t, "app") == "1");
    assert_eq!(outcomes(&t), ["failed", "succeeded", "failed", "succeeded"]);
    t.slipway(&["drift", "$STACK"]).succeeds();
    suggested(&t, &report, "--prune").run().succeeds();
    assert!(!t.exists("Pod/second"));

    failing_deploy(&t, "3", "third", &["--rollback-on-failure", "--prune"]).says("rolled back");
    assert!(!t.exists("Pod/third") && t.exists("ConfigMap/dropped"));
    failing_deploy(&t, "4", "fourth", &["--rollback-on-failure", "--prune=gated"])
        .says("rolled back");
    assert!(t.exists("Pod/fourth"), "nobody approved a delete");
    assert_eq!(value_of(&t, "app"), "1");
}

#[test]
fn a_temporal_client_hears_when_the_rollback_fails_too() {
    let t = case("twice");
    t.deploy(&config_maps(&["app", "shared"], "1"), &[]).succeeds();
    t.apply(&config_maps(&["shared"], "theirs"));
    let rollback_of = |value, pod| {
        let source = json!({"documents": [config_map("app", value), held_pod(pod)]});
        let input = json!({"stack": "$STACK", "source": source, "rollbackOnFailure": true});
        let deploy = Workflow::start(&t, "slipway.Deploy", &input);
        fail_pod(&t, pod);
        deploy.failure("NotReady")["rollback"].take()
    };
    assert_eq!(rollback_of("1", "bad")["error"]["code"], "Conflict");
    assert_eq!(outcomes(&t), ["succeeded", "failed"]);

    // Where anything can go back, it does.
    assert_eq!(column(&rollback_of("2", "worse")["retained"], "name"), ["shared"]);
    assert_eq!([value_of(&t, "app"), value_of(&t, "shared")], ["1", "theirs"]);
}

#[test]
fn a_failed_redeploy_of_the_same_manifests_does_not_return_to_an_older_release() {
    let t = case("same");
    t.deploy(&config_maps(&["app"], "1"), &[]).succeeds();
    let release = manifest(&[config_map("app", "2"), held_pod("web")]);
    let deploy = t.with_manifest("deploy", &release, &[]).spawn();
    start_pod(&t, "web");
    deploy.wait().succeeds();
    failing_deploy(&t, "2", "web", &["--rollback-on-failure"]);
    assert_eq!(value_of(&t, "app"), "2");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_rollback_outlives_its_worker() {
    let t = case("undo-kill");
    t.deploy(&config_maps(&["app"], "good"), &[]).succeeds();
    let release = manifest(&[config_map("app", "bad"), held_pod("bad")]);
    let (deploy, _next) = kill_worker_at(
        &t,
        |request| request.body["data"]["value"] == "good",
        || {
            let flags = ["--rollback-on-failure", "--prune"];
            let deploy = t.with_manifest("deploy", &release, &flags).spawn();
            fail_pod(&t, "bad");
            deploy
        },
    );
    deploy.wait().exits(1).says("no room").says("rolled back");
    assert!(value_of(&t, "app") == "good" && !t.exists("Pod/bad"));
    assert_eq!(outcomes(&t), ["succeeded", "failed", "succeeded"]);
}
