//! A release in stages, and its way back.

use crate::apply::manifests::Edit;
use crate::engine::batch::{batch, standings};
use crate::engine::support::*;
use slipway_tests::api::kubeconfig;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;
use slipway_tests::sandbox::{Cluster, Options};
use std::sync::mpsc;

/// The stack `$STACK-NAME` in that stage.
pub fn staged(name: &str, stage: &str, objects: &[Value]) -> Value {
    json!({"name": format!("$STACK-{name}"), "stage": stage, "source": {"documents": objects}})
}

pub fn deploy_by_hand(t: &Case, name: &str, value: &str) {
    t.file("by-hand.yaml", &config_maps(&[name], value));
    t.slipway(&["deploy", &format!("$STACK-{name}"), "-f", "by-hand.yaml"]).succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stage_waits_for_its_soak_and_its_gate_and_a_resume_goes_on_from_there() {
    let t = case("stages");
    let stacks = [
        staged("first", "staging", &[held_pod("first")]).with("grace", "1s"),
        staged("second", "prod", &[config_map("second", "1")]),
    ];
    let file = |soak: &str| json!({"stages": [{"name": "staging", "soak": soak}, {"name": "prod", "gated": true}], "stacks": stacks});
    let soaking = detached(&t, batch(&t, &file("1h"), &[]));
    start_pod(&t, "first");
    let progress = soaking.await_progress(|it| it["phase"] == "stage staging soaks for 1h");
    assert_eq!(progress["stacks"][1]["reason"], "waits for stage staging");
    t.patch_status("Pod/first", json!({"conditions": [{"type": "Ready", "status": "False"}]}));
    let failed = soaking.failure("BatchFailed");
    assert_eq!(column(&failed["stages"], "standing"), ["failed", "skipped"]);

    start_pod(&t, "first");
    let rejected = batch(&t, &file("1s"), &["--resume", "-o", "json"]).spawn();
    rejected.await_line("slipway approve batch-");
    t.slipway(&["approve", "$STACK-first"]).exits(1).says("not waiting at a gate");
    let elsewhere = || t.slipway(&["approve", "$STACK-second", "--context", "other"]).exits(2);
    eventually("it points to the batch", || elsewhere().stderr.contains("slipway approve batch-"));
    eventually("the batch is listed", || t.slipway(&["reject", "$STACK-second"]).status.success());
    assert_eq!(
        rejected.wait().exits(1).says("stage staging soaks").json()["error"]["code"],
        "GateRejected"
    );
    assert!(!t.exists("ConfigMap/second"));

    let approved = batch(&t, &file("1h"), &["--resume"]).spawn();
    let line = approved.await_line("slipway approve batch-");
    t.slipway(&line.split(' ').skip(2).collect::<Vec<_>>()).succeeds().says("approved stage prod");
    approved.wait().succeeds().says("passed earlier");
    assert!(t.exists("ConfigMap/second"));
}

#[test]
fn a_stack_that_would_be_refused_in_the_last_stage_stops_the_first() {
    let t = case("planned");
    t.apply(&config_maps(&["second"], "theirs"));
    let stacks = [
        staged("first", "one", &[config_map("first", "1")]),
        staged("second", "two", &[config_map("second", "1")]),
    ];
    let file = json!({"stages": [{"name": "one"}, {"name": "two"}], "stacks": stacks});
    batch(&t, &file, &[]).run().exits(1).says("none was started").says("ConfigMap/$NS/second");
    assert!(!t.exists("ConfigMap/first"));
}

#[test]
fn a_failed_verification_takes_back_what_the_batch_changed_and_nothing_else() {
    let t = case("verify");
    for name in ["kept", "hotfixed"] {
        deploy_by_hand(&t, name, "old");
    }
    let stacks = ["kept", "hotfixed", "new"]
        .map(|name| staged(name, "only", &[config_map(name, "release")]));
    let verify = json!({"workflow": "SmokeTest", "taskQueue": "$STACK-qa"});
    let file = json!({"onFailure": "rollback", "stages": [{"name": "only", "verify": verify}], "stacks": stacks});
    let release = Workflow::start(&t, "slipway.Batch", &file);
    let progress = release.await_progress(|it| it.text_or_empty("/phase").contains("SmokeTest"));
    let check = Workflow::named(
        &t,
        progress.text_or_empty("/phase").rsplit(' ').next().unwrap_or_default(),
    );
    deploy_by_hand(&t, "hotfixed", "hotfix");
    check.call(&["describe"]).succeeds().says("$STACK-qa");
    check.call(&["terminate"]).succeeds();

    let report = release.failure("BatchFailed");
    assert_eq!(
        column(&report["stacks"], "rollback"),
        ["rolled-back", "passed-over", "first-deploy"]
    );
    assert_eq!(
        ["kept", "hotfixed", "new"].map(|name| value_of(&t, name)),
        ["old", "hotfix", "release"]
    );
}

#[test]
#[ignore = "starts two API servers and a Temporal server, and waits for a dead worker"]
fn three_stages_on_two_api_servers_end_as_they_began_although_the_way_back_is_cut() {
    let t = Case::private("fleet");
    let other = Cluster::start(Options { without_kro: true, ..Options::default() }).or_fail();
    let direct = kubeconfig(&[("east", &t.cluster().access), ("west", &other.access)]);
    let (proxy, (reached, wait)) = (t.proxy(), mpsc::channel());
    let doomed = t.worker_with(|worker| {
        worker
            .settings(QUICK_RETRIES)
            .kubeconfig(&kubeconfig(&[("east", &proxy.access), ("west", &other.access)]))
    });
    let in_default = |mut object: Value| {
        object["metadata"]["namespace"] = json!("default");
        object
    };
    let release = |value: &str, last: Option<Value>| {
        let objects = |name| vec![in_default(config_map(name, value))];
        let stacks = [
            staged("canary", "one", &objects("canary")).with("context", "west"),
            staged("web", "two", &objects("web")).with("contexts", json!(["east", "west"])),
            staged("api", "three", &[objects("api"), Vec::from_iter(last)].concat())
                .with("context", "east")
                .with("prune", "owned-only"),
        ];
        let stages = json!([{"name": "one", "soak": "1s"}, {"name": "two"}, {"name": "three"}]);
        batch(
            &t,
            &json!({"onFailure": "rollback", "stages": stages, "stacks": stacks}),
            &["-o", "json"],
        )
        .kubeconfig(&direct)
    };
    let values = || {
        let places =
            [(&other.api, "canary"), (t.api(), "web"), (&other.api, "web"), (t.api(), "api")];
        let value = |(api, name): (&slipway_tests::api::Api, _)| {
            let found = api.get(&t.path(&format!("ConfigMap/default/{name}"))).or_fail();
            found.map(|it| it.text_or_empty("/data/value").to_owned()).unwrap_or_default()
        };
        places.map(value)
    };
    release("old", None).run().succeeds();

    let running = release("new", Some(in_default(held_pod("broken")))).spawn();
    t.await_object("Pod/default/broken", |_| true);
    eventually("every stack has the release", || values() == ["new"; 4]);
    proxy.on_request(move |request| {
        if request.is_write() && request.path.ends_with("/configmaps/web") {
            reached.send(()).map_or(Verdict::Disconnect, |()| Verdict::Hang)
        } else {
            Verdict::Pass
        }
    });
    t.patch_status("Pod/default/broken", json!({"phase": "Failed", "reason": "Evicted"}));
    eventually("the way back has come to the second stage", || wait.try_recv().is_ok());
    doomed.kill();
    let [canary, web, _, api] = values();
    assert_eq!([canary, web, api], ["new", "new", "old"], "the last stage goes back first");
    t.sandbox().temporal.stop().and_then(|()| t.sandbox().temporal.resume()).or_fail();
    let _next = t.worker_with(|worker| worker.settings(QUICK_RETRIES).kubeconfig(&direct));

    let report = running.wait().exits(1).json();
    assert_eq!(standings(&report), ["succeeded", "succeeded", "succeeded", "failed"]);
    assert_eq!(column(&report["stacks"], "rollback"), ["rolled-back"; 4], "{report:#}");
    assert!(values() == ["old"; 4] && !t.exists("Pod/default/broken"));
}
