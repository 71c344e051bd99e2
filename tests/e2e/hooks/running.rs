//! Nothing deletes, suspends or overlaps a hook that is at work.

use super::*;
use crate::apply::steps::*;
use crate::engine::support::start_pod;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_migration_that_outlasts_its_timeout_runs_on_and_counts() {
    let t = in_namespace("hook-at-work");
    t.on("deploy", &[app(1)], &[]).succeeds();
    let next = [app(2), manual(hook("migrate", "pre-upgrade"))];
    let flags = ["-n", "$NS", "--timeout=5s", "--rollback-on-failure", "--prune"];
    let deploy = t.with_manifest("deploy", &bundle(&next), &flags).spawn();
    let pod = pending_pod(&t, "migrate").name().to_owned();
    start_pod(&t, &pod);
    let uid = t.get("Job/migrate").uid().to_owned();
    let runs_on = || {
        let job = t.get("Job/migrate");
        assert!(job.uid() == uid && job.at("/spec/suspend") == false, "{:#}", job.0);
        assert_eq!(job.at("/metadata/deletionTimestamp"), &Value::Null);
    };

    deploy.wait().exits(1);
    runs_on();
    t.on("deploy", &[app(1)], &["--prune"]).succeeds().says("has not ended, so it is not pruned");
    runs_on();
    t.teardown(&["--hold=1h", "--timeout=1s"]).succeeds();
    runs_on();
    let renamed = [app(3), hook("migrate-again", "pre-upgrade")];
    t.on("deploy", &renamed, &["--timeout=1s"]).exits(1).says("is still at work");
    runs_on();

    t.patch_status(&format!("Pod/{pod}"), json!({"phase": "Succeeded"}));
    t.await_object("Job/migrate", |job| job.condition("Complete").is_some());
    t.on("deploy", &[app(1)], &["--prune"]).succeeds();
    t.on("deploy", &next, &[]).succeeds();
    assert_eq!(take_story(&t), ["app", "migrate", "app"]);
}
