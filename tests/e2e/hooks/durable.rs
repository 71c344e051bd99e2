//! A hook outlives the worker that started it.

use super::*;
use crate::apply::steps::*;
use crate::durability::QUICK_RETRIES;
use slipway_tests::tools::{Release, released_slipway};

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn another_worker_attaches_to_the_running_job() {
    let t = in_namespace("hook-kill");
    let first = t.worker_with(|worker| worker.settings(QUICK_RETRIES));
    let file = bundle(&[app(1), manual(hook("migrate", "pre-install"))]);
    let deploy = t.with_manifest("deploy", &file, &["-n", "$NS"]).spawn();
    pending_pod(&t, "migrate");
    first.kill();
    let second = t.worker_with(|worker| worker.settings(QUICK_RETRIES));
    second.await_line("which was started earlier");
    end_pod(&t, "migrate", "Succeeded");
    deploy.wait().succeeds();
    assert_eq!(take_story(&t), ["migrate", "app"]);
}

#[test]
#[ignore = "the simulation of deploys proves its rule, so .ci/run runs it"]
fn a_retry_attaches_to_a_job_that_outlasted_the_timeout() {
    let t = in_namespace("hook-slow");
    let slow = manual(hook("migrate", "pre-install")).with("spec.ttlSecondsAfterFinished", 0);
    t.on("deploy", &[app(1), slow], &["--timeout=2s"])
        .exits(1)
        .says("Job/$NS/migrate: pre-install, running");
    // Its TTL removes it while nobody looks.
    end_pod(&t, "migrate", "Succeeded");
    t.await_gone("Job/migrate");
    t.slipway(&["retry", "$STACK", "--timeout=1m"]).succeeds();
    assert_eq!(take_story(&t), ["migrate", "app"]);
}

#[test]
#[ignore = "builds release 0.1.0, unless SLIPWAY_TEST_RELEASED_BIN names it"]
fn a_stack_of_the_last_release_upgrades_without_its_install_hooks() {
    let t = in_namespace("hook-old").embedded();
    let objects = |version| {
        let key = plain("key").annotated("helm.sh/hook", "pre-install");
        [app(version), key, hook("seed", "pre-install"), hook("migrate", "pre-install,pre-upgrade")]
    };
    let old =
        t.program(released_slipway(Release::Format1).or_fail()).without_env("TEMPORAL_ADDRESS");
    old.args(&["deploy", "$STACK", "-n", "$NS", "-f", &t.file("old.yaml", &bundle(&objects(1)))])
        .run()
        .succeeds();
    take_story(&t);
    t.on("deploy", &objects(1), &["--prune"]).succeeds();
    assert_eq!(t.take_writes(), [""; 0]);
    t.on("deploy", &objects(2), &["--prune"]).succeeds();
    t.slipway(&["rollback", "$STACK", "1", "--prune"]).succeeds();
    assert_eq!(take_story(&t), ["migrate", "app", "app"]);
    assert!(t.exists("ConfigMap/key"));
    t.teardown(&[]).succeeds();
    assert!(t.list("Job").is_empty() && !t.exists("ConfigMap/key"));
}

#[test]
#[ignore = "the simulation of deploys proves its rule, so .ci/run runs it"]
fn another_bundle_does_not_cut_a_running_hook_short() {
    let t = in_namespace("hook-busy");
    let up = |version| {
        t.on("deploy", &[app(version), manual(hook("migrate", "pre-install"))], &["--timeout=2s"])
    };
    up(1).exits(1);
    crate::engine::support::start_pod(&t, pending_pod(&t, "migrate").name());
    let running = t.await_object("Job/migrate", |job| job.number("/status/ready") == Some(1));
    up(2).exits(1).says("is still at work");
    assert_eq!(t.get("Job/migrate").uid(), running.uid());
}
