//! Tests `--ttl`, which tears a stack down when its time is up.

use super::support::*;
use crate::ops::support::listed;
use base64::{Engine, engine::general_purpose::STANDARD};
use slipway_tests::harness::*;

const HEAD: &str = "Secret/slipway-system/slipway.$STACK";

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_redeploy_resets_or_clears_the_timer_and_a_teardown_ends_it() {
    let t = case("ttl");
    let deploy = |flags: &[&str]| {
        let deploy = t.with_manifest("deploy", &config_maps(&["page"], "1"), flags);
        let report = deploy.args(&["-o", "json"]).run().succeeds().json();
        assert_eq!(listed(&t, &[]).unwrap_or_default()["expires"], report["expires"]);
        report
    };
    let is_cancelled = |report| drop(timer(&t, report).call(&["result"]).says("CANCELED"));
    let first = deploy(&["--ttl", "1h"]);
    let second = deploy(&["--ttl", "48h"]);
    let later = second.time("/expires").zip(first.time("/expires"));
    assert_eq!(later.map(|(new, old)| new.duration_since(old).as_hours()), Some(47));
    is_cancelled(&first);

    t.slipway(&["rollback", "$STACK", "1"]).succeeds().says("expires");
    assert_eq!(shown(&t, "status")["expires"], second["expires"]);
    assert_eq!(deploy(&[])["expires"], Value::Null);
    is_cancelled(&second);

    // A timer that missed its cancellation finds that it is no longer the stack's.
    let stale = json!({"stack": "$STACK", "expiryTimer": "one-that-was-replaced"});
    assert_eq!(
        Workflow::start_internally(&t, "slipway.Teardown", &stale).result()["outcome"],
        "superseded"
    );
    assert!(t.exists("ConfigMap/page"));

    let last = deploy(&["--ttl", "1h"]);
    t.patch("ConfigMap/page", json!({"metadata": {"labels": {"slipway.dev/keep": "receipt"}}}));
    t.teardown(&[]).exits(3);
    is_cancelled(&last);

    t.patch("ConfigMap/page", json!({"metadata": {"labels": {"slipway.dev/keep": null}}}));
    let last = deploy(&["--ttl", "1h"]);
    t.teardown(&[]).succeeds();
    is_cancelled(&last);
}

#[test]
fn a_stack_that_has_outlived_its_timer_needs_a_person() {
    let t = case("overdue");
    let deploy = t.with_manifest("deploy", &config_maps(&["page"], "1"), &["--ttl=1h", "-ojson"]);
    timer(&t, &deploy.run().succeeds().json()).call(&["terminate"]).succeeds();
    assert_eq!(listed(&t, &["--failed"]), None);

    let stored = STANDARD.decode(t.get(HEAD).text_or_empty("/data/head")).or_fail();
    let mut head: Value = serde_json::from_slice(&stored).or_fail();
    head["expiry"]["at"] = "2020-01-01T00:00:00Z".into();
    t.patch(HEAD, json!({"data": {"head": STANDARD.encode(head.to_string())}}));

    let row = listed(&t, &["--failed"]).expect("an expiry that never came needs a person");
    assert!(row.text_or_empty("/reason").contains("has expired"), "{row:#}");
}

#[test]
fn an_expiry_keeps_to_the_guards_and_a_blocked_one_is_listed() {
    let t = case("expire");
    let (mut stuck, mut receipt) = (config_map("stuck", "1"), config_map("receipt", "1"));
    stuck["metadata"]["finalizers"] = json!(["example.com/hold"]);
    receipt["metadata"]["labels"] = json!({"slipway.dev/keep": "receipt"});
    let source = json!({"documents": [config_map("page", "1"), stuck, receipt]});
    let input = json!({"stack": "$STACK", "source": source, "ttl": "1s", "timeout": "3s"});
    let report = Workflow::start(&t, "slipway.Deploy", &input).result();
    timer(&t, &report).call(&["result"]).exits(1).says("example.com/hold");

    let row = listed(&t, &["--failed"]).expect("a blocked expiry needs a person");
    assert_eq!([&row["operation"], &row["outcome"], &row["by"]], ["teardown", "blocked", "expiry"]);
    t.patch("ConfigMap/stuck", json!({"metadata": {"finalizers": null}}));
    t.slipway(&["retry", "$STACK", "--timeout", "3m"]).says("retained    ConfigMap/$NS/receipt");
    assert!(
        t.exists("ConfigMap/receipt")
            && !t.exists("ConfigMap/stuck")
            && !t.exists("ConfigMap/page")
    );
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_expiry_outlives_its_worker() {
    let t = case("ttl-kill");
    let (deploy, _next) = kill_worker_at(
        &t,
        |request| request.method == "DELETE" && request.path.ends_with("/page"),
        || t.with_manifest("deploy", &config_maps(&["page"], "1"), &["--ttl", "2s"]).spawn(),
    );
    deploy.wait().succeeds().says("expires");
    t.await_gone("ConfigMap/page");
    t.await_gone(HEAD);
    assert!(t.exists("Namespace/$NS"), "the namespace is not the stack's");
}

#[test]
fn embedded_there_is_nobody_to_keep_a_timer() {
    let t = case("ttl-embedded").embedded();
    let page = config_maps(&["page"], "1");
    t.deploy(&page, &["--ttl", "1h"]).exits(2).says("--ttl needs a Temporal server");
    assert!(!t.exists("ConfigMap/page") && !t.exists(HEAD));
}
