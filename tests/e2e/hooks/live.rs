//! The record knows which release is live, and which hooks another one owes.

use super::*;
use crate::apply::steps::*;
use crate::engine::support::shown;

/// A workload that never becomes ready.
fn broken() -> Value {
    manual(deployment("web"))
}

#[test]
fn after_a_failed_migration_everything_goes_by_the_live_revision() {
    let t = in_namespace("live-failed");
    t.on("deploy", &[app(1)], &[]).succeeds();
    let next = bundle(&[app(2), manual(hook("migrate", "pre-upgrade"))]);
    let deploy = t.with_manifest("deploy", &next, &["-n", "$NS"]).spawn();
    end_pod(&t, "migrate", "Failed");
    deploy.wait().exits(1);

    assert_eq!(shown(&t, "status")["liveRevision"], 1);
    t.slipway(&["drift", "$STACK"]).succeeds();
    t.slipway(&["wait", "$STACK"]).exits(1).says("is not live; revision 1 is");
    t.slipway(&["status", "$STACK", "--exit-code"]).exits(3);

    t.teardown(&["--hold=1h"]).succeeds();
    t.slipway(&["restore", "$STACK"]).succeeds();
    assert_eq!(take_story(&t), ["app", "migrate"]);

    let back = t.command(&["rollback", "$STACK", "2"]).spawn();
    end_pod(&t, "migrate", "Succeeded");
    back.wait().succeeds();
    assert_eq!(take_story(&t), ["migrate", "app"]);
    t.slipway(&["wait", "$STACK"]).succeeds();
}

#[test]
#[ignore = "the simulation of deploys proves its rule, so .ci/run runs it"]
fn a_stack_that_never_became_ready_is_installed() {
    let t = in_namespace("live-password");
    let password = |word| secret("db", json!({"password": word}));
    let password = |word| password(word).annotated("helm.sh/hook", "pre-install");
    t.on("deploy", &[password("first"), broken()], &["--timeout=1s"]).exits(1);
    let first = t.get("Secret/db");

    t.on("deploy", &[password("second"), deployment("web")], &[]).succeeds();

    assert_eq!(t.get("Secret/db").at("/data"), first.at("/data"));
}

#[test]
#[ignore = "the simulation of deploys proves its rule, so .ci/run runs it"]
fn a_retried_restore_runs_the_install_hooks() {
    let t = in_namespace("live-restore");
    let _worker = t.worker_with(|worker| worker.settings("keep-records = '1h'"));
    let first = bundle(&[app(1), manual(hook("seed", "pre-install"))]);
    let deploy = t.with_manifest("deploy", &first, &["-n", "$NS"]).spawn();
    end_pod(&t, "seed", "Succeeded");
    deploy.wait().succeeds();
    t.teardown(&[]).succeeds();
    take_story(&t);

    for (command, phase, exit) in [("restore", "Failed", 1), ("retry", "Succeeded", 0)] {
        let running = t.command(&[command, "$STACK"]).spawn();
        end_pod(&t, "seed", phase);
        running.wait().exits(exit);
    }

    assert_eq!(take_story(&t), ["seed", "seed", "app"]);
}

#[test]
#[ignore = "the simulation of deploys proves its rule, so .ci/run runs it"]
fn unchanged_is_judged_against_what_a_hook_last_wrote() {
    let t = in_namespace("live-config");
    let hooked = |version| app(version).annotated("helm.sh/hook", "pre-install,pre-upgrade");
    let good = [hooked(1), deployment("web")];
    t.on("deploy", &good, &[]).succeeds();
    for flags in [&["--timeout=1s"][..], &["--timeout=5s", "--rollback-on-failure"]] {
        t.on("deploy", &[hooked(2), broken()], flags).exits(1);

        t.on("deploy", &good, &[]).succeeds();

        assert_eq!(t.get("ConfigMap/app").at("/data/version"), "1");
    }
}

#[test]
#[ignore = "the simulation of deploys proves its rule, so .ci/run runs it"]
fn a_source_of_hooks_alone_does_not_prune_the_application() {
    let t = in_namespace("live-empty");
    t.on("deploy", &[app(1)], &[]).succeeds();
    let only_hooks = [hook("migrate", "pre-upgrade")];

    for verb in ["plan", "deploy"] {
        t.on(verb, &only_hooks, &["--prune"]).exits(2).says("--allow-empty");
    }

    assert_eq!(take_story(&t), ["app"]);
    t.on("deploy", &only_hooks, &["--prune", "--allow-empty"]).succeeds();
    assert!(!t.exists("ConfigMap/app"));
}

#[test]
fn a_timeout_names_the_post_hooks_and_argos_sync_runs_ahead_of_the_wait() {
    let t = in_namespace("live-post");
    let init = hook("init", "post-install,post-upgrade");
    t.on("deploy", &[broken(), init.clone()], &["--timeout=1s"]).exits(1).says("Job/$NS/init");
    assert!(!t.exists("Job/init"));

    let synced = [broken(), init.annotated("argocd.argoproj.io/hook", "Sync")];
    let plan = t.on("plan", &synced, &["-ojson"]).succeeds().json();
    let steps = crate::engine::support::column(&plan["steps"], "step");
    assert_eq!(steps, ["write", "hooks", "wait"]);
    let _deploy = t.with_manifest("deploy", &bundle(&synced), &["-n", "$NS"]).spawn();
    t.await_object("Job/init", |job| job.number("/status/succeeded") == Some(1));
}
