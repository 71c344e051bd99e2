//! One consent binds the gate, the timer and every retry, and protection ends it.

use super::*;
use crate::ops::support::OWN_RECORDS;
use crate::teardown::support::{finalize, hold};

#[test]
fn a_stack_that_is_protected_in_mid_hook_loses_nothing() {
    let t = in_namespace("life-protect");
    t.on("deploy", &[app(1), claim("data"), backup()], &["--no-wait"]).succeeds();
    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    pending_pod(&t, "backup");

    t.slipway(&["protect", "$STACK"]).succeeds();
    end_pod(&t, "backup", "Succeeded");

    teardown.wait().exits(1).says("has protected the stack");
    assert!(t.exists("ConfigMap/app"));
    assert_eq!(t.get("PersistentVolumeClaim/data").at("/metadata/deletionTimestamp"), &Value::Null);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn a_gate_asks_before_a_delete_hook_although_nothing_will_be_deleted() {
    let t = in_namespace("life-gate");
    let kept = app(1).labelled("slipway.dev/keep", "true");
    t.on("deploy", &[kept, hook("backup", "pre-delete")], &[]).succeeds();

    let teardown = detached(&t, t.command(&["teardown", "$STACK", "--yes", "--gated"]));
    teardown.await_gate();
    t.slipway(&["reject", "$STACK"]).succeeds();

    teardown.failure("GateRejected");
    assert_eq!(take_story(&t), ["app"]);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn the_timer_of_a_hold_keeps_to_no_hooks() {
    let t = in_namespace("life-waived");
    t.on("deploy", &[app(1), hook("backup", "pre-delete")], &[]).succeeds();
    t.teardown(&["--hold=1s", "--no-hooks"]).succeeds();
    t.await_gone(RECORD);
    assert_eq!(take_story(&t), ["app", "app"]);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn retry_all_keeps_to_keep_crds() {
    let t = in_namespace("life-crds");
    t.on("deploy", &[app(1), widget_crd(&["size"])], &OWN_RECORDS).succeeds();
    hold(&t, "ConfigMap/app");
    t.teardown(&[&OWN_RECORDS[..], &["--keep-crds", "--timeout=1s"]].concat()).exits(1);
    finalize(&t, "ConfigMap/app");

    t.command(&["retry", "--all", "--yes", "--timeout=1m"]).args(&OWN_RECORDS).run().exits(3);

    assert!(!t.exists("ConfigMap/app"));
    assert!(t.exists("CustomResourceDefinition/widgets.$GROUP"));
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn a_backup_counts_only_under_its_own_mandate() {
    let t = in_namespace("life-backup");
    let objects = [app(1), hook("a-backup", "pre-delete"), manual(hook("drain", "pre-delete"))];
    t.on("deploy", &objects, &[]).succeeds();
    let blocked = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    end_pod(&t, "drain", "Failed");
    blocked.wait().exits(1);
    t.slipway(&["dismiss", "$STACK"]).succeeds();
    take_story(&t);

    let again = t.command(&["retry", "$STACK", "--yes"]).spawn();
    end_pod(&t, "drain", "Succeeded");

    again.wait().succeeds();
    assert_eq!(take_story(&t), ["a-backup", "drain", "app"]);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn a_delete_hook_of_a_stack_that_was_never_installed_is_skipped() {
    let t = in_namespace("life-skip");
    let objects = [
        app(1),
        object("v1", "ServiceAccount", "backup"),
        manual(hook("seed", "pre-install")),
        backup().with("spec.template.spec.serviceAccountName", "backup"),
    ];
    let deploy = t.with_manifest("deploy", &bundle(&objects), &["-n", "$NS"]).spawn();
    end_pod(&t, "seed", "Failed");
    deploy.wait().exits(1);

    t.teardown(&[]).succeeds().says("Job/$NS/backup is skipped");

    assert_eq!(take_story(&t), ["seed"]);
    assert!(!t.exists(RECORD));
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn what_is_torn_down_depends_on_nothing() {
    let base = in_namespace("life-base");
    let t = base.sibling("life-top");
    t.create_namespace();
    let _worker = t.worker_with(|worker| worker.settings("keep-records = '1h'"));
    let dependency = base.expand("--depends-on=$STACK");
    base.on("deploy", &[plain("base")], &[]).succeeds();
    t.on("deploy", &[app(1)], &[&dependency]).succeeds();
    base.teardown(&[]).exits(1);

    t.teardown(&[]).succeeds();
    t.on("deploy", &[invalid()], &[&dependency]).exits(2);

    base.teardown(&[]).succeeds();
}
