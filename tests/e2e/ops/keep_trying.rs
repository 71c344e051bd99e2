//! A teardown that finishes by itself.

use super::support::*;
use crate::engine::support::{Workflow, timer};
use crate::teardown::support::*;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn it_finishes_once_the_cause_is_mended_and_never_repeats_an_escape() {
    let t = Case::new("keep-trying");
    t.deploy(&bundle(&[NAMESPACE, CONFIG]), &[]).succeeds();
    hold(&t, "ConfigMap/config");
    t.apply(STRANGER);

    let flags = ["--keep-trying=1h", "--timeout=1s", "--delete-occupants=$NS"];
    let first = teardown(&t, &flags, 1).json;
    assert_eq!(listed(&t, &[]).unwrap_or_default()["nextTry"], first["nextTry"]);
    t.slipway(&["list"]).succeeds().says("next try");
    finalize(&t, "ConfigMap/config");

    let second = timer(&t, &first).report();
    assert_eq!((&second["outcome"], second["nextTry"].is_string()), (&json!("retained"), true));
    assert_standing(&t, &["Secret/theirs"]);
    t.delete("Secret/theirs");
    t.await_gone("Namespace/$NS");
    eventually("the stack is off the list", || listed(&t, &["--failed"]).is_none());
}

#[test]
fn it_gives_way_to_a_newer_operation() {
    let t = Case::new("gives-way");
    t.deploy(&bundle(&[NAMESPACE, CONFIG]), &[]).succeeds();
    t.apply(STRANGER);
    let first = teardown(&t, &["--keep-trying=1h"], 3).json;
    let next_try: Workflow = timer(&t, &first);

    t.deploy(&bundle(&[NAMESPACE, CONFIG]), &[]).succeeds();
    assert_eq!(listed(&t, &[]).unwrap_or_default()["nextTry"], Value::Null);
    next_try.call(&["result"]);

    assert_standing(&t, &["ConfigMap/config"]);
    assert_eq!(listed(&t, &[]).unwrap_or_default()["operation"], "deploy");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_disposable_environment_expires_whole() {
    let t = Case::new("disposable");
    let flags = ["-n", "$NS", "--create-namespace", "--disposable"];
    t.deploy(CONFIG, &flags).succeeds();
    t.apply(STRANGER);

    t.deploy(CONFIG, &[&flags[..], &["--ttl=1s"]].concat()).succeeds();

    t.await_gone("Namespace/$NS");
    t.await_gone(RECORD);
}

#[test]
fn embedded_there_is_nobody_to_come_back() {
    let t = Case::new("no-timer").embedded();
    for flag in ["--keep-trying", "--hold"] {
        t.teardown(&[flag, "1h"]).exits(2).says(&format!("{flag} needs a Temporal server"));
    }
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_later_try_is_bound_by_the_confirmation() {
    let t = Case::new("bound-tries");
    t.deploy(&bundle(&[DISPOSABLE, CONFIG]), &[]).succeeds();
    hold(&t, "ConfigMap/config");
    let plan = preview(&t, &[]).json["plan"].as_str().unwrap_or_default().to_owned();
    teardown(&t, &["--keep-trying=1h", "--timeout=1s", "--expect", &plan], 1);

    t.apply(STRANGER);
    finalize(&t, "ConfigMap/config");

    eventually("a later try keeps the namespace", || {
        listed(&t, &[]).is_some_and(|row| row["reason"].to_string().contains("theirs"))
    });
    assert_standing(&t, &["Namespace/$NS", "Secret/theirs"]);
}

#[test]
fn cancel_ends_the_tries() {
    let t = Case::new("cancel-tries");
    t.deploy(NAMESPACE, &[]).succeeds();
    t.apply(STRANGER);
    let first = teardown(&t, &["--keep-trying=1h"], 3).json;

    t.slipway(&["cancel", "$STACK"]).succeeds();
    t.delete("Secret/theirs");

    timer(&t, &first).call(&["result"]);
    assert_eq!(listed(&t, &[]).unwrap_or_default()["nextTry"], Value::Null);
    assert_standing(&t, &["Namespace/$NS"]);
}
