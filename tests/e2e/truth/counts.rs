//! Counts, lists and `logs` cover the whole operation, across attempts.

use super::*;
use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// No clock shows this number, so in `logs` it can only be the total.
const TOTAL: usize = 67;
const BEFORE_THE_SIGNAL: usize = 25;

/// In sorted order.
fn many() -> Vec<String> {
    (0..TOTAL).map(|index| format!("m{index:02}")).collect()
}

fn deploy_many(t: &Case) -> Invocation<'_> {
    deploy(t, &many().iter().map(String::as_str).collect::<Vec<_>>(), "1")
}

/// Runs the command, with a signal to the worker partway through its writes to [`many`].
fn interrupted<'a>(t: &'a Case, signal: Signal, command: impl FnOnce() -> Invocation<'a>) -> Value {
    let proxy = t.proxy();
    let first = t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access));
    let (victim, writes) = (first.clone(), AtomicUsize::new(0));
    proxy.on_request(move |request| {
        if !request.is_write() || !request.path.contains("/configmaps/m") {
            return Verdict::Pass;
        }
        match writes.fetch_add(1, SeqCst).cmp(&BEFORE_THE_SIGNAL) {
            Ordering::Less => Verdict::Pass,
            Ordering::Equal => {
                victim.signal(signal);
                Verdict::Pass
            }
            // However slow the signal is, the rest is left for the next worker.
            Ordering::Greater => Verdict::Disconnect,
        }
    });
    let running = command().spawn();
    first.wait();
    let _next = quick_worker(t);
    running.wait().succeeds().json()
}

/// How often `logs` mentions the total.
#[track_caller]
fn totals_in_logs(t: &Case) -> usize {
    let logs = t.slipway(&["logs", "$STACK"]).succeeds().stdout;
    let words = logs.split([' ', '\n', ',', ';', '(', ')']);
    words.filter(|word| *word == TOTAL.to_string()).count()
}

fn apply_is_counted_whole(signal: Signal) {
    let t = case("mid-apply");
    let report = interrupted(&t, signal, || deploy_many(&t));
    assert_eq!(report["counts"], json!({"create": TOTAL}));
    assert_eq!(sorted_names(&report["objects"]), many());
    assert!(totals_in_logs(&t) > 0);
}

fn prune_is_counted_whole(signal: Signal) {
    let t = case("mid-prune");
    deploy_many(&t).run().succeeds();
    let earlier = totals_in_logs(&t);
    let report = interrupted(&t, signal, || deploy(&t, &["app"], "2").args(&["--prune"]));
    assert_eq!(report["counts"], json!({"create": 1, "delete": TOTAL}));
    assert_eq!(sorted_names(&report["deleted"]), many());
    assert!(totals_in_logs(&t) > earlier);
}

fn teardown_is_counted_whole(signal: Signal) {
    let t = case("mid-teardown");
    deploy_many(&t).run().succeeds();
    let report = interrupted(&t, signal, || t.command(&["teardown", "$STACK", "--yes", "-ojson"]));
    assert_eq!(report["counts"], json!({"delete": TOTAL}));
    assert_eq!(sorted_names(&report["deleted"]), many());
}

#[test]
fn an_apply_is_counted_whole_after_sigterm() {
    apply_is_counted_whole(Signal::TERM);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_apply_is_counted_whole_after_sigkill() {
    apply_is_counted_whole(Signal::KILL);
}

#[test]
fn a_prune_is_counted_whole_after_sigterm() {
    prune_is_counted_whole(Signal::TERM);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_prune_is_counted_whole_after_sigkill() {
    prune_is_counted_whole(Signal::KILL);
}

#[test]
fn a_teardown_is_counted_whole_after_sigterm() {
    teardown_is_counted_whole(Signal::TERM);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_teardown_is_counted_whole_after_sigkill() {
    teardown_is_counted_whole(Signal::KILL);
}

#[test]
fn a_cancelled_teardown_reports_what_it_had_deleted() {
    let t = case("cancelled");
    deploy(&t, &["a", "b", "stuck"], "1").run().succeeds();
    // Objects with a finalizer go first, so all three have one.
    for name in ["ConfigMap/a", "ConfigMap/b", "ConfigMap/stuck"] {
        t.patch(name, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    }
    let teardown = t.command(&["teardown", "$STACK", "--yes", "-o", "json"]).spawn();
    for name in ["ConfigMap/a", "ConfigMap/b"] {
        t.await_object(name, |map| map.text("/metadata/deletionTimestamp").is_some());
        t.patch(name, json!({"metadata": {"finalizers": []}}));
    }
    t.slipway(&["cancel", "$STACK"]).succeeds();
    let report = teardown.wait().exits(1).json();
    assert_eq!(report["outcome"], "cancelled");
    assert_eq!(sorted_names(&report["deleted"]), ["a", "b"], "{report:#}");
    assert_eq!(report["counts"]["delete"], 2);
}

#[test]
fn a_delete_whose_answer_was_lost_is_counted_although_its_object_went_unseen() {
    let t = case("unseen");
    deploy(&t, &["app"], "1").run().succeeds();
    t.patch("ConfigMap/app", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let proxy = t.proxy();
    let _worker = t.worker_with(|worker| worker.settings(QUICK_RETRIES).access(&proxy.access));
    let (deletes, is_gone) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
    let has_gone = is_gone.clone();
    proxy.on_request(move |request| match request.method.as_str() {
        _ if !request.path.ends_with("/configmaps/app") => Verdict::Pass,
        "DELETE" if deletes.fetch_add(1, SeqCst) == 0 => Verdict::LoseResponse,
        // The repeated delete meets a conflict, and the read that follows must find nothing.
        "GET" if deletes.load(SeqCst) > 0 && !has_gone.load(SeqCst) => Verdict::Disconnect,
        _ => Verdict::Pass,
    });
    let teardown = t.command(&["teardown", "$STACK", "--yes", "-o", "json"]).spawn();
    eventually("the repeated delete", || {
        proxy.log().iter().any(|it| it.request.method == "DELETE" && it.status == Some(409))
    });
    t.patch("ConfigMap/app", json!({"metadata": {"finalizers": []}}));
    is_gone.store(true, SeqCst);
    assert_eq!(teardown.wait().succeeds().json()["counts"], json!({"delete": 1}));
}
