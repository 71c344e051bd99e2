//! A release whose uninstall the real Helm could not finish.

use super::*;
use crate::apply::manifests::*;
use crate::apply::steps::in_namespace;
use crate::hooks::{end_pod, hook, manual, take_story};
use crate::teardown::support::{FINALIZER, hold, is_terminating, teardown};
use slipway_tests::tools;

const RELEASE: &str = "helm:$NS/$STACK";

/// Beside a stranger's ConfigMap `theirs`.
fn install(t: &Case, more: &[Value]) {
    let objects =
        [&[plain("app"), deployment("web"), claim("data"), hook("seed", "pre-install")], more]
            .concat();
    t.file("c/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    t.file("c/templates/all.yaml", &bundle(&objects));
    t.helm(&["install", "$STACK", "c", "-n", "$NS", "--set", "word=given"]).succeeds();
    t.apply(&bundle(&[plain("theirs")]));
}

#[track_caller]
fn assert_only_the_strangers_is_left(t: &Case) {
    let kinds = ["ConfigMap", "Deployment", "Job", "PersistentVolumeClaim", "Pod", "Secret"];
    let left: Vec<String> =
        kinds.iter().flat_map(|kind| t.list(kind)).map(|it| it.name().to_owned()).collect();
    assert_eq!(left, ["kube-root-ca.crt", "theirs"]);
    assert!(t.get("ConfigMap/theirs").label("slipway.dev/stack").is_none());
    t.slipway(&["status", "$STACK"]).says("no stack");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_uninstall_that_a_failed_hook_has_stopped_is_finished() {
    let t = in_namespace("failed-hook");
    install(&t, &[manual(hook("backup", "pre-delete"))]);
    let helm = t.program(tools::folder().or_fail().join("helm"));
    let uninstall = helm.args(&["uninstall", "$STACK", "-n", "$NS"]).spawn();
    end_pod(&t, "backup", "Failed");
    uninstall.wait().exits(1);
    t.teardown(&[]).succeeds().says("slipway adopt $STACK --from helm:$NS/$STACK --preview");

    take_story(&t);
    let spec = t.get("Deployment/web").at("/spec").clone();
    adopt(&t, RELEASE, &[]).exits(2).says("Deployment/$NS/web").says("backup: pre-delete");
    assert_eq!(take_story(&t), [""; 0]);
    adopted(&t, RELEASE);
    assert_eq!(
        (take_story(&t), t.get("Deployment/web").at("/spec")),
        (vec!["app".to_owned()], &spec)
    );
    for command in ["drift", "rollback", "show"] {
        t.slipway(&[command, "$STACK"]).exits(2).says("has no bundle");
    }

    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    end_pod(&t, "backup", "Succeeded");
    teardown.wait().succeeds();
    assert_only_the_strangers_is_left(&t);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_uninstall_that_a_finalizer_holds_or_that_was_killed_is_finished() {
    let t = in_namespace("killed");
    install(&t, &[hook("after", "post-delete")]);
    hold(&t, "ConfigMap/app");
    let helm = t.program(tools::folder().or_fail().join("helm"));
    let uninstall = helm.args(&["uninstall", "$STACK", "-n", "$NS", "--wait"]).spawn();
    t.await_object("ConfigMap/app", is_terminating);
    uninstall.kill();
    t.slipway(&["explain", "ConfigMap/$NS/app"])
        .says("Helm release $STACK")
        .says("--from helm:$NS/$STACK");
    adopt(&t, RELEASE, &["--yes", "--remote"]).succeeds();
    let release = format!("ConfigMap/$NS/app={FINALIZER}");
    teardown(&t, &["--timeout", "10s"], 1).has_line("next", &release);
    adopt(&t, RELEASE, &["--yes"]).exits(2).says("its teardown has begun");
    assert_eq!(
        teardown(&t, &["--release-finalizer", &release], 0).json["hooks"][0]["state"],
        "succeeded"
    );
    assert_only_the_strangers_is_left(&t);

    let t = in_namespace("timed-out");
    install(&t, &[]);
    hold(&t, "ConfigMap/app");
    t.helm(&["uninstall", "$STACK", "-n", "$NS", "--wait", "--timeout=2s", "--keep-history"])
        .exits(1);
    adopted(&t, RELEASE);
    teardown(&t, &["--release-finalizer", &release], 0);
    assert_only_the_strangers_is_left(&t);

    let t = in_namespace("purged");
    install(&t, &[]);
    hold(&t, "ConfigMap/app");
    t.delete("Job/seed");
    t.helm(&["uninstall", "$STACK", "-n", "$NS", "--wait", "--timeout=2s"]).exits(1);
    adopted(&t, RELEASE).lists("objects", &["ConfigMap/app"]);
    teardown(&t, &["--release-finalizer", &release], 0);
    assert!(!t.exists("ConfigMap/app") && t.exists("ConfigMap/theirs"));
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn only_what_was_shown_and_still_has_the_releases_marks_is_taken() {
    let t = in_namespace("claimed");
    install(
        &t,
        &[
            plain("moved"),
            plain("unmarked"),
            plain("kept").annotated("helm.sh/resource-policy", "keep"),
        ],
    );
    let name = "meta.helm.sh/release-name";
    t.patch("ConfigMap/moved", json!({"metadata": {"annotations": {name: "other"}}}));
    let plan = adopt(&t, RELEASE, &["--preview", "-ojson"]).succeeds().json()["plan"].clone();
    t.patch("ConfigMap/unmarked", json!({"metadata": {"annotations": {name: null}}}));
    adopt(&t, RELEASE, &["--expect", plan.text_or_empty("")]).exits(1).says("no longer as plan");
    t.helm(&["status", "$STACK", "-n", "$NS"]).succeeds();

    adopted(&t, RELEASE).lists("retained", &["ConfigMap/moved", "ConfigMap/unmarked"]).explains(
        "retained",
        "ConfigMap/moved",
        "Helm release other",
    );
    adopt(&t, "namespace:$NS", &["--yes"]).exits(2).says("a stack of this name exists");
    teardown(&t, &[], 3).lists("retained", &["ConfigMap/kept"]);
    assert!(
        t.exists("ConfigMap/moved")
            && t.exists("ConfigMap/unmarked")
            && !t.exists("PersistentVolumeClaim/data")
    );
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_adopted_release_can_be_held_restored_given_back_and_deployed() {
    let t = in_namespace("life");
    install(&t, &[hook("backup", "pre-delete")]);
    let before = t.get("ConfigMap/app").at("/metadata/labels").clone();
    adopted(&t, RELEASE);
    t.teardown(&["--hold", "1h"]).succeeds();
    adopt(&t, RELEASE, &["--yes"]).exits(2).says("is held");
    t.slipway(&["restore", "$STACK"]).succeeds();
    assert_eq!(t.get("Deployment/web").at("/spec/replicas"), 1);
    t.slipway(&["teardown", "$STACK", "--preview"]).succeeds().says("backup: pre-delete");
    t.slipway(&["protect", "$STACK"]).succeeds();
    adopted(&t, RELEASE);
    t.teardown(&[]).exits(1).says("protected");
    t.slipway(&["protect", "$STACK", "--off"]).succeeds();

    t.slipway(&["disown", "$STACK", "--yes"]).succeeds();
    assert_eq!(*t.get("ConfigMap/app").at("/metadata/labels"), before);
    t.helm(&["upgrade", "$STACK", "c", "-n", "$NS", "--reuse-values"]).succeeds();

    adopted(&t, RELEASE);
    let deploy = ["deploy", "$STACK", "-n", "$NS", "--chart", "c", "--no-wait"];
    t.slipway(&deploy).exits(2).says("--reuse-values");
    take_story(&t);
    t.command(&deploy).args(&["--reuse-values"]).run().succeeds();
    assert!(!take_story(&t).contains(&"seed".to_owned()));
    t.slipway(&["drift", "$STACK"]).succeeds();
    t.slipway(&["rollback", "$STACK", "1"]).exits(2).says("has no bundle");
    teardown(&t, &[], 0);
    assert_only_the_strangers_is_left(&t);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_adoption_survives_its_worker() {
    let t = in_namespace("durable");
    install(&t, &[]);
    t.helm(&["upgrade", "$STACK", "c", "-n", "$NS"]).succeeds();
    let (proxy, worker) = crate::teardown::support::proxied_worker(&t);
    let newest = t.path("Secret/sh.helm.release.v1.$STACK.v2");
    crate::teardown::support::on_first_write(&proxy, newest, |_| {
        slipway_tests::proxy::Verdict::Hang
    });
    let adoption = t.command(&["adopt", "$STACK", "--from", RELEASE, "--yes"]).spawn();
    t.await_object("Secret/sh.helm.release.v1.$STACK.v1", |it| {
        it.label("owner") == Some("slipway")
    });
    worker.kill();
    let _worker = t.worker();
    adoption.wait().succeeds().says("6 adopted");
    teardown(&t, &[], 0);
    assert_only_the_strangers_is_left(&t);
}
