//! The stacks that a named batch no longer lists.

use super::{short_names, small};
use crate::apply::manifests::Edit;
use crate::engine::batch::batch;
use crate::engine::support::*;
use slipway_tests::harness::*;

fn named(names: &[&str]) -> Value {
    let stack = |name: &&str| small(name, "1").with("labels", json!({"is": name}));
    json!({"name": "$STACK", "stacks": Vec::from_iter(names.iter().map(stack))})
}

fn dropped(t: &Case, run: Run) -> Vec<String> {
    short_names(t, &run.json()["droppedStacks"], "name")
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_dropped_stack_is_named_and_goes_only_when_that_is_asked_and_confirmed() {
    let t = case("dropped");
    let run = |names, flags: &[&str]| batch(&t, &named(names), flags).args(&["-ojson"]).run();
    run(&["kept", "old"], &[]).succeeds();
    assert!(dropped(&t, run(&["kept", "old"], &["-l", "is=kept"]).succeeds()).is_empty());
    run(&["kept", "old"], &["-l", "is=kept", "--prune-stacks", "--yes"]).succeeds();

    assert_eq!(dropped(&t, run(&["kept"], &["--plan"]).succeeds()), ["old"]);
    assert_eq!(dropped(&t, run(&["kept"], &[]).succeeds().says("--prune-stacks")), ["old"]);
    run(&["kept"], &["--prune-stacks"]).exits(2).says("--yes");
    assert!(t.exists("ConfigMap/old"));

    let pruned = run(&["kept"], &["--prune-stacks", "--yes"]).succeeds().json();
    assert_eq!(column(&pruned["droppedStacks"], "standing"), ["succeeded"]);
    assert!(!t.exists("ConfigMap/old") && t.exists("ConfigMap/kept"));
    assert!(dropped(&t, run(&["kept"], &[]).succeeds()).is_empty());
}

#[test]
fn a_prune_of_stacks_keeps_to_the_usual_rules() {
    let t = case("dropped-rules");
    batch(&t, &named(&["kept", "needed", "plain", "protected"]), &[]).run().succeeds();
    t.slipway(&["protect", "$STACK-protected"]).succeeds();
    let outsider = config_maps(&["outsider"], "1");
    t.deploy(&outsider, &["--depends-on", "$STACK-needed"]).succeeds();

    let failing = named(&["kept"]).with("stacks", json!([small("outsider", "stolen")]));
    batch(&t, &failing, &["--prune-stacks", "--yes"]).run().exits(1);
    assert!(t.exists("ConfigMap/plain") && t.exists("ConfigMap/kept"));

    let run = batch(&t, &named(&["kept"]), &["--prune-stacks", "--yes", "-ojson"]).run();
    let report = run.exits(1).json();
    let standing = |name: &str| {
        let mut all = report.items("/droppedStacks").iter();
        all.find(|it| it["name"] == t.expand(name)).map(|it| it["standing"].clone())
    };
    assert_eq!(standing("$STACK-needed"), Some(json!("failed")));
    assert_eq!(standing("$STACK-plain"), Some(json!("succeeded")));
    assert_eq!(standing("$STACK-protected"), Some(json!("skipped")));
    let left = ["needed", "plain", "protected"].map(|it| t.exists(&format!("ConfigMap/{it}")));
    assert_eq!(left, [true, false, true]);
}

#[test]
fn a_stack_that_another_batch_has_taken_is_not_dropped() {
    let t = case("dropped-moved");
    batch(&t, &named(&["kept", "moved"]), &[]).run().succeeds();
    batch(&t, &named(&["moved"]).with("name", "$STACK-other"), &[]).run().succeeds();
    let run = batch(&t, &named(&["kept"]), &["--prune-stacks", "--yes", "-ojson"]).run();
    assert!(dropped(&t, run.succeeds()).is_empty());
    assert!(t.exists("ConfigMap/moved"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_worker_finds_and_prunes_the_dropped_stacks_under_one_digest() {
    let t = case("dropped-remote");
    Workflow::start(&t, "slipway.Batch", &named(&["kept", "old"])).result();
    let run = |flags: &[&str]| {
        batch(&t, &named(&["kept"]), flags).args(&["--remote", "--prune-stacks", "-ojson"]).run()
    };
    let plan = run(&["--plan", "--exit-code"]).exits(3).json();
    assert_eq!(column(&plan["results"][1]["deleted"], "name"), ["old"]);
    t.file("more.yaml", &config_maps(&["old", "unseen"], "1"));
    t.slipway(&["deploy", "$STACK-old", "-f", "more.yaml"]).succeeds();
    let stale = run(&["--expect", plan.text_or_empty("/plan")]).exits(1).json();
    assert_eq!(stale["error"]["code"], "StalePlan");
    assert!(t.exists("ConfigMap/unseen"));

    let plan = run(&["--plan"]).succeeds().json();
    run(&["--expect", plan.text_or_empty("/plan")]).succeeds();
    assert!(!t.exists("ConfigMap/old") && t.exists("ConfigMap/kept"));
}

#[test]
fn a_dropped_stack_that_is_deployed_again_meanwhile_stays() {
    let t = case("dropped-again");
    batch(&t, &named(&["old"]), &[]).run().succeeds();
    let slow = json!({"name": "$STACK-slow", "source": {"documents": [held_pod("slow")]}});
    let file = named(&[]).with("stacks", json!([slow]));
    let pruning = batch(&t, &file, &["--prune-stacks", "--yes"]).spawn();
    t.await_object("Pod/slow", |_| true);
    batch(&t, &named(&["old"]).with("name", "$STACK-other"), &[]).run().succeeds();
    start_pod(&t, "slow");
    pruning.wait().says("was started after");
    assert!(t.exists("ConfigMap/old"));
}

#[test]
fn another_record_namespaces_copy_of_a_listed_stack_is_not_dropped() {
    let t = case("dropped-homes");
    let file = |map: &str| {
        let shared = small("shared", "1").with("recordNamespace", "slipway-system");
        let stacks = [shared, small(map, "1").with("name", "$STACK-web")];
        json!({"name": "$STACK", "defaults": {"context": "test"}, "stacks": stacks})
    };
    let named = slipway_tests::api::kubeconfig(&[("test", &t.cluster().access)]);
    let _worker = t.worker_with(|worker| worker.kubeconfig(&named));
    let run = |map, flags| batch(&t, &file(map), flags).kubeconfig(&named).run().succeeds();
    run("first", &["--record-namespace", "$NS"]);
    run("second", &["--prune-stacks", "--yes"]);
    assert!(t.exists("ConfigMap/first") && t.exists("ConfigMap/second"));
}

#[test]
fn a_dropped_stack_goes_on_the_terms_that_its_file_gave_it() {
    let t = case("dropped-terms");
    let crd = crate::apply::manifests::widget_crd(&["size"]);
    let operator = json!({"name": "$STACK-crd", "keepCrds": true, "source": {"documents": [crd]}});
    batch(&t, &named(&[]).with("stacks", json!([operator])), &[]).run().succeeds();
    batch(&t, &named(&["kept"]), &["--prune-stacks", "--yes"]).run();
    assert!(t.exists("ConfigMap/kept") && t.exists("CustomResourceDefinition/widgets.$GROUP"));
}

#[test]
fn a_new_stack_over_a_kept_record_has_no_batch_and_no_labels_but_a_restored_one_has() {
    let t = case("dropped-kept");
    let settings = "keep-records = \"1h\"";
    let _worker = t.worker_with(|worker| worker.settings(settings));
    let file = named(&["fresh", "restored"]);
    batch(&t, &file, &[]).run().succeeds();
    batch(&t, &file, &["--teardown", "--yes"]).settings(settings).run().succeeds();
    t.slipway(&["restore", "$STACK-restored"]).succeeds();
    t.file("fresh.yaml", &config_maps(&["fresh"], "2"));
    t.slipway(&["deploy", "$STACK-fresh", "-f", "fresh.yaml"]).succeeds();
    let plan = batch(&t, &named(&["kept"]), &["--plan", "-ojson"]).run().succeeds();
    assert_eq!(dropped(&t, plan), ["restored"]);
    t.slipway(&["list", "-l", "is=fresh"]).succeeds().never_says("$STACK-fresh");
}
