//! Choosing stacks by their labels.

use super::short_names;
use crate::engine::support::*;
use slipway_tests::harness::*;

/// Its stacks have a record namespace to themselves, so that `--all` means only them.
fn own(t: &Case, arguments: &[&str]) -> Run {
    t.command(arguments).args(&["--record-namespace", "$NS"]).run()
}

fn deploy(t: &Case, name: &str, flags: &[&str]) {
    let file = t.file(&format!("{name}.yaml"), &config_maps(&[name], "1"));
    own(t, &[&["deploy", &format!("$STACK-{name}"), "-f", &file], flags].concat()).succeeds();
}

#[test]
fn list_and_drift_choose_by_label_and_a_later_deploy_keeps_the_labels() {
    let t = case("labels");
    deploy(&t, "a", &["--label", "team=x", "--label", "old=yes"]);
    deploy(&t, "a", &["--label", "old-"]);
    deploy(&t, "b", &["--label", "team=y"]);
    t.patch("ConfigMap/b", json!({"data": {"value": "edited"}}));
    for way in ["-ojson", "--remote"] {
        let chosen = |arguments: &[&str], code| {
            let json = if way == "-ojson" { &[way][..] } else { &[way, "-ojson"] };
            let found = own(&t, &[arguments, json].concat()).exits(code).json();
            short_names(&t, &found["stacks"], "stack")
        };
        assert_eq!(chosen(&["list", "-l", "team=x,!old"], 0), ["a"]);
        assert_eq!(chosen(&["drift", "-l", "team in (x,z)"], 0), ["a"]);
        assert_eq!(chosen(&["drift", "--all"], 3), ["a", "b"]);
    }
    own(&t, &["list", "--wide"]).succeeds().says("NAMESPACES").says("b.yaml");
    for command in ["list", "drift", "teardown"] {
        own(&t, &[command, "-l", ""]).exits(2).says("empty");
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_teardown_by_selector_follows_dependencies_and_passes_over_protected_stacks() {
    for way in [&[][..], &["--remote"]] {
        let t = case("by-label");
        deploy(&t, "db", &["--label", "pr=7"]);
        deploy(&t, "web", &["--label", "pr=7", "--depends-on", "$STACK-db"]);
        deploy(&t, "precious", &["--label", "pr=7"]);
        deploy(&t, "other", &["--label", "pr=8"]);
        own(&t, &["protect", "$STACK-precious"]).succeeds();
        let teardown =
            |flags: &[&str]| own(&t, &[&["teardown", "-l", "pr=7"], way, flags].concat());

        teardown(&[]).exits(2).says("ConfigMap/$NS/db").says("ConfigMap/$NS/web");
        let preview = teardown(&["--preview", "-ojson"]).succeeds().json();
        assert!(t.exists("ConfigMap/web"));
        let done = teardown(&["--expect", preview.text_or_empty("/plan")]).succeeds();
        done.says("$STACK-precious is protected");
        let left =
            ["db", "web", "precious", "other"].map(|it| t.exists(&format!("ConfigMap/{it}")));
        assert_eq!(left, [false, false, true, true]);
        teardown(&["--yes"]).succeeds();
    }
}

#[test]
fn a_temporal_client_tears_down_by_selector_and_a_held_stack_goes_too() {
    let t = case("by-label-client");
    deploy(&t, "plain", &["--label", "pr=7"]);
    deploy(&t, "held", &["--label", "pr=7"]);
    own(&t, &["teardown", "$STACK-held", "--hold", "1h", "--yes"]).succeeds();
    let input = json!({"selector": "pr=7", "recordNamespace": "$NS"});
    let report = Workflow::start(&t, "slipway.Teardown", &input).result();
    assert_eq!(column(&report["stacks"], "standing"), ["succeeded", "succeeded"]);
    assert!(!t.exists("ConfigMap/plain") && !t.exists("ConfigMap/held"));
}

#[test]
fn retry_all_needs_no_cluster_access_with_remote() {
    let t = case("retry-remote");
    deploy(&t, "stuck", &[]);
    t.patch("ConfigMap/stuck", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    own(&t, &["teardown", "$STACK-stuck", "--yes", "--timeout", "1s"]).exits(1);
    t.patch("ConfigMap/stuck", json!({"metadata": {"finalizers": null}}));
    let retry = ["retry", "--all", "--yes", "--remote", "--record-namespace", "$NS"];
    t.command(&retry).env("KUBECONFIG", "absent").run().succeeds().says("$STACK-stuck");
    let failed = own(&t, &["list", "--failed", "-ojson"]).json();
    assert_eq!(failed["stacks"], json!([]));
}
