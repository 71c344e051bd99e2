//! `protect`, `--hold`, `restore` and `disown`.

use super::support::*;
use crate::engine::support::{Workflow, timer};
use crate::teardown::support::*;
use slipway_tests::harness::*;

const CRON_JOB: &str =
    "{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly, namespace: $NS},
  spec: {schedule: '0 0 29 2 *', jobTemplate: {spec: {template:
    {spec: {restartPolicy: Never, containers: [{name: main, image: '$IMAGE'}]}}}}}}";

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_protected_stack_refuses_every_caller_that_would_empty_it() {
    let t = Case::new("protect");
    let both = bundle(&[NAMESPACE, CONFIG]);
    t.deploy(&bundle(&[&both, STRANGER]), &[]).succeeds();
    t.slipway(&["protect", "$STACK"]).succeeds();

    t.teardown(&[]).exits(1).says("has protected the stack").says("slipway protect $STACK --off");
    Workflow::start(&t, "slipway.Teardown", &json!({"stack": "$STACK", "forget": true}))
        .failure("Protected");
    t.deploy(NAMESPACE, &["--prune"]).exits(1).says("a prune that would empty it");
    let expiring = t.deploy(&both, &["--prune", "--ttl=1s", "-ojson"]).succeeds().json();
    timer(&t, &expiring).call(&["result"]).exits(1).says("has protected the stack");
    assert_gone(&t, &["Secret/theirs"]);
    assert_standing(&t, &["ConfigMap/config"]);

    t.slipway(&["protect", "$STACK", "--off"]).succeeds();
    t.teardown(&[]).succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_hold_stops_workloads_deletes_nothing_and_can_be_undone() {
    let t = Case::new("hold");
    let operator = workload("Deployment", "operator", "$NS", "operator");
    let rights = account_with_rights("operator", "$NS", "$GROUP");
    t.deploy(
        &bundle(&[NAMESPACE, &crd("$GROUP", "Widget"), &widget("w"), &rights, &operator]),
        &[],
    )
    .succeeds();
    let app = t.sibling("held-app");
    app.deploy(&bundle(&[NAMESPACE, CLAIM, MOUNTS_CLAIM, CRON_JOB]), &["--no-wait"]).succeeds();
    app.patch("Deployment/db", json!({"spec": {"replicas": 3}}));
    let claim = app.get("PersistentVolumeClaim/data").uid().to_owned();

    preview(&t, &["--hold=1h"]).has_line("warnings", "these deletes follow in 1h");
    teardown(&t, &["--hold=1h"], 0)
        .explains("retained", "Deployment/operator", "the teardown or the API server needs it")
        .explains("retained", "Widget/w", "only its operator could stop");
    assert_eq!(t.get("Deployment/operator").at("/spec/replicas"), 1);
    let held = teardown(&app, &["--hold=1h"], 0).lists("deleted", &[]).json.clone();
    assert_eq!(listed(&app, &[]).unwrap_or_default()["outcome"], "held");
    assert_eq!(app.get("Deployment/db").at("/spec/replicas"), 0);
    assert_eq!(app.get("CronJob/nightly").at("/spec/suspend"), true);

    app.slipway(&["restore", "$STACK", "--no-wait"]).succeeds().never_says("does not come back");

    assert_eq!(app.get("Deployment/db").at("/spec/replicas"), 3);
    assert_eq!(app.get("CronJob/nightly").at("/spec/suspend"), false);
    assert_eq!(app.get("PersistentVolumeClaim/data").uid(), claim);
    timer(&app, &held).call(&["result"]).says("CANCELED");
    app.slipway(&["restore", "$STACK"]).exits(2).says("neither held nor torn down");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_hold_ends_in_the_teardown() {
    let t = Case::new("hold-ends");
    t.deploy(&bundle(&[NAMESPACE, &workload("Deployment", "web", "$NS", "default")]), &[])
        .succeeds();

    let held = teardown(&t, &["--hold=1s"], 0).json;

    assert_eq!(timer(&t, &held).result()["outcome"], "succeeded");
    assert_gone(&t, &["Namespace/$NS", RECORD]);
}

#[test]
fn a_kept_record_says_who_did_it_and_brings_the_objects_back() {
    let t = Case::new("kept-record");
    t.create_namespace();
    let _worker = t.worker_with(|worker| worker.settings("keep-records = '1h'"));
    t.deploy(CONFIG, &[]).succeeds();
    t.command(&["teardown", "$STACK", "--yes"]).env("SLIPWAY_BY", "night-shift").run().succeeds();
    assert_gone(&t, &["ConfigMap/config"]);

    t.teardown(&[]).succeeds().says("its record is kept until");
    for verb in ["history", "logs"] {
        t.slipway(&[verb, "$STACK"]).succeeds().says("by night-shift");
    }
    t.slipway(&["restore", "$STACK"])
        .succeeds()
        .says("the data of what was deleted does not come back");

    assert_standing(&t, &["ConfigMap/config"]);
    t.slipway(&["status", "$STACK"]).succeeds().never_says("is kept until");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_kept_record_goes_when_its_time_is_up() {
    let t = Case::new("spent-record");
    t.create_namespace();
    let _worker = t.worker_with(|worker| worker.settings("keep-records = '1s'").args(&OWN_RECORDS));
    t.deploy(CONFIG, &OWN_RECORDS).succeeds();
    t.teardown(&OWN_RECORDS).succeeds();

    eventually("the record is gone", || t.list("Secret").is_empty());

    t.command(&["restore", "$STACK"]).args(&OWN_RECORDS).run().exits(1).says("keep-records");
}

#[test]
fn a_disowned_stack_runs_on_and_kubectl_can_take_over() {
    let t = Case::new("disown");
    let page = CONFIG.replace("}}", "}, data: {value: one}}");
    let web = workload("Deployment", "web", "$NS", "default");
    t.deploy(&bundle(&[NAMESPACE, &page, &web]), &[]).succeeds();
    t.slipway(&["disown", "$STACK"]).exits(2).says("--yes");

    t.slipway(&["disown", "$STACK", "--yes"]).succeeds().says("nothing was deleted");

    assert_gone(&t, &[RECORD]);
    t.teardown(&[]).succeeds().says("nothing to tear down");
    for reference in ["Namespace/$NS", "ConfigMap/config", "Deployment/web"] {
        let object = t.get(reference);
        assert!(
            !is_terminating(&object) && !object.0.to_string().contains("slipway"),
            "{:#}",
            object.0
        );
    }
    let changed = t.file("page.yaml", &format!("---\n{}", page.replace("one", "two")));
    t.kubectl(&["apply", "--server-side", "-f", &changed]).succeeds();
    t.slipway(&["teardown", "--help"]).says("Delete what can be deleted").says("slipway disown");
}
