//! An answer that proves nothing is not taken for knowledge.

use super::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A worker whose first request of this kind gets the verdict.
fn misled_once(
    t: &Case,
    verdict: Verdict,
    is_aimed_at: fn(&Request) -> bool,
) -> (FaultProxy, Running) {
    let (proxy, is_spent) = (t.proxy(), AtomicBool::new(false));
    proxy.on_request(move |request| {
        if is_aimed_at(request) && !is_spent.swap(true, SeqCst) { verdict } else { Verdict::Pass }
    });
    let worker = t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access));
    (proxy, worker)
}

#[test]
fn a_gateways_404_on_a_delete_is_not_taken_as_deleted() {
    let t = case("html-404");
    let is_the_delete: fn(&Request) -> bool = |request| {
        request.is_write() && request.method == "DELETE" && request.path.ends_with("/app")
    };
    let (proxy, _worker) = misled_once(&t, Verdict::Page(404), is_the_delete);
    deploy(&t, &["app"], "1").run().succeeds();
    let report = t.teardown(&["-o", "json"]).succeeds().json();
    assert_eq!(sorted_names(&report["deleted"]), ["app"]);
    assert!(!t.exists("ConfigMap/app"));
    let deletes = proxy.log().into_iter().filter(|one| is_the_delete(&one.request));
    assert_eq!(deletes.map(|one| one.status).collect::<Vec<_>>(), [Some(404), Some(200)]);
}

#[test]
fn a_conflict_on_a_chunk_is_not_taken_as_stored() {
    let t = case("chunk-409");
    let is_a_chunk: fn(&Request) -> bool =
        |request| request.method == "POST" && request.body["data"]["chunk"].is_string();
    let (proxy, _worker) = misled_once(&t, Verdict::Refuse(409), is_a_chunk);
    // With inline documents it is the worker, and not the CLI, that stores the bundle.
    let input = json!({"stack": "$STACK", "source": {"documents": [config_map("app", "1")]}});
    assert_eq!(Workflow::start(&t, "slipway.Deploy", &input).result()["outcome"], "succeeded");

    let mut chunks = proxy.log().into_iter().filter(|one| is_a_chunk(&one.request));
    let refused = chunks.next().expect("a deploy stores chunks");
    assert_eq!(refused.status, Some(409));
    let name = refused.request.body.at("/metadata/name");
    assert!(
        chunks.any(|one| one.request.body.at("/metadata/name") == name && one.status == Some(201))
    );
    t.slipway(&["drift", "$STACK"]).succeeds();
}

#[test]
fn a_deploy_that_shares_nothing_with_a_lost_record_finds_the_old_objects() {
    let t = case("lost");
    let lose_the_record = || {
        for secret in record_of(&t, "$STACK") {
            t.delete(&format!("Secret/slipway-system/{}", secret.name()));
        }
    };
    deploy(&t, &["a", "b"], "1").run().succeeds();
    lose_the_record();
    let report = deploy(&t, &["c"], "2").run().succeeds().json();
    assert_eq!(sorted_names(&report["wouldPrune"]), ["a", "b"], "{report:#}");
    assert!(!report.items("/warnings").is_empty(), "{report:#}");
    assert!(t.exists("ConfigMap/a") && t.exists("ConfigMap/b"));

    lose_the_record();
    let report = deploy(&t, &["d"], "3").args(&["--prune"]).run().succeeds().json();
    assert_eq!(sorted_names(&report["deleted"]), ["a", "b", "c"], "{report:#}");
    assert!(["a", "b", "c"].iter().all(|name| !t.exists(&format!("ConfigMap/{name}"))));
}

#[test]
fn a_failure_that_is_an_outage_rolls_nothing_back() {
    let t = case("outage");
    let (proxy, is_cut) = (t.proxy(), AtomicBool::new(false));
    // Only the wait is blinded, so a rollback would get through.
    proxy.on_request(move |request| {
        if request.method != "GET" || !request.path.contains("/pods") {
            Verdict::Pass
        } else if request.is_watch() {
            is_cut.store(true, SeqCst);
            Verdict::Hang
        } else if is_cut.load(SeqCst) {
            Verdict::Refuse(404)
        } else {
            Verdict::Pass
        }
    });
    let _worker = t.worker_with(|worker| {
        worker.settings("[profiles.long-infra]\nattempts = 1").access(&proxy.access)
    });
    deploy(&t, &["app"], "1").run().succeeds();
    let release = manifest(&[config_map("app", "2"), held_pod("web")]);
    let flags = ["--rollback-on-failure", "--timeout", "2s", "-o", "json"];
    let report = t.deploy(&release, &flags).exits(1).json();
    assert_eq!(report["error"]["code"], "Unavailable", "{report:#}");
    assert_eq!(report["rollback"], Value::Null);
    assert_eq!(value_of(&t, "app"), "2");
}
