//! Pods that do not come up, with statuses from recordings or written by hand.

use super::parts::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

const NO_GRACE: &[&str] = &["--grace", "0s"];

#[test]
fn what_does_not_mend_itself_fails_early_with_its_evidence() {
    let t = housed(Case::new("terminal"));
    for (case, evidence) in [
        ("oom", "code 137 (OOMKilled)"),
        ("invalid-image", "invalid reference format"),
        ("image-missing", "missing:1: not found"),
        ("image-denied", "401 Unauthorized"),
        ("missing-secret", "secret \"absent\" not found"),
        ("missing-key", "couldn't find key url"),
        ("missing-volume", "configmap \"absent\" not found"),
    ] {
        let stack = t.sibling("terminal");
        let yaml = t.expand(&manifest(&[&manual("Deployment", case)]));
        let deploy = stack.with_manifest("deploy", &yaml, NO_GRACE).spawn();
        replay(&t, &pods_of(&t, case, 1)[0], case);
        deploy.wait().exits(1).says(evidence);
    }
}

#[test]
fn a_crash_opens_with_its_evidence_groups_its_pods_and_survives_a_failed_read() {
    let t = housed(Case::new("evidence"));
    let mut web = manual("Deployment", "web");
    web["spec"]["replicas"] = 2.into();
    deploy(&t, &[&web], &["--no-wait"]).succeeds();
    let pods = pods_of(&t, "web", 2);
    for pod in &pods {
        replay(&t, pod, "crash");
    }

    let failed = deploy(&t, &[&web], NO_GRACE).exits(1);
    let failed = failed.says(&format!("pods: {}, {}", pods[0].name(), pods[1].name()));
    let failed = failed.says("termination message: no database").says("event BackOff");
    let text = format!("{}{}", failed.stdout, failed.stderr);
    let place = |part| text.find(part).unwrap_or_else(|| panic!("no {part:?} in {text}"));
    assert!(place("termination message") < place("failed: CrashLoopBackOff"), "{text}");

    let proxy = t.proxy();
    proxy.on_request(|request| {
        let is_evidence = request.path.ends_with("/log") || request.path.ends_with("/events");
        if is_evidence { Verdict::Refuse(403) } else { Verdict::Pass }
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    deploy(&t, &[&web], NO_GRACE).exits(1).says("exited with code 3").says("could not be read");
}

#[test]
fn a_daemon_sets_failure_names_the_node() {
    let t = housed(Case::new("daemon"));
    let deploy = start(&t, &[&manual("DaemonSet", "agent")], NO_GRACE);
    replay(&t, &pods_of(&t, "agent", 1)[0], "daemon-crash");
    deploy.wait().exits(1).says("node: stand-in");
}

#[test]
fn each_passing_reason_is_said_once_and_fails_nothing() {
    let t = housed(Case::new("passing"));
    let mut web = manual("Deployment", "web");
    pod_spec(&mut web)["serviceAccountName"] = "late".into();
    let deploy = start(&t, &[&web], NO_GRACE);
    deploy.await_line("serviceaccount \"late\" not found");
    t.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: late}}");
    let pod = pods_of(&t, "web", 1).remove(0);
    let reasons = [
        ("unschedulable", "0/1 nodes are available"),
        ("image-throttled", "429 Too Many Requests"),
        ("probe", "Readiness probe failed"),
    ];
    for (case, reason) in reasons {
        replay(&t, &pod, case);
        deploy.await_line(reason);
    }

    report(&t, &pod, running(0));

    let done = deploy.wait().succeeds();
    for (_, reason) in reasons {
        assert_eq!(done.stderr.matches(reason).count(), 1, "{reason} in {done}");
    }
}

#[test]
fn a_secret_that_has_arrived_is_no_longer_missing() {
    let t = housed(Case::new("arrived"));
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: absent}}");
    let web = manual("Deployment", "web");
    deploy(&t, &[&web], &["--no-wait"]).succeeds();
    replay(&t, &pods_of(&t, "web", 1)[0], "missing-secret");

    deploy(&t, &[&web], &["--grace", "0s", "--timeout", "2s"]).exits(1).says("not ready within");

    t.delete("Secret/absent");
    deploy(&t, &[&web], NO_GRACE).exits(1).says("failed: CreateContainerConfigError");
}

#[test]
fn a_crash_loop_is_terminal_only_at_its_next_restart_after_the_others_are_up() {
    let t = housed(Case::new("next-restart"));
    let workloads = [&manual("Deployment", "web"), &manual("Deployment", "db")];
    let deploy = start(&t, &workloads, NO_GRACE);
    let (web, db) = (pods_of(&t, "web", 1).remove(0), pods_of(&t, "db", 1).remove(0));
    report(&t, &web, crashing(2));
    deploy.await_line("CrashLoopBackOff");
    report(&t, &db, running(0));
    deploy.await_line("/db: READY");

    report(&t, &web, crashing(3));

    deploy.wait().exits(1).says("restarts: 3");
}

#[test]
fn a_crash_loop_waits_for_a_custom_resource_once_its_controller_is_at_work() {
    let t = housed(Case::new("operated"));
    serve(&t, "$GROUP", "Widget", true);
    let objects = [&manual("Deployment", "web"), &widget("db", 1)];
    deploy(&t, &objects, &["--no-wait"]).succeeds();
    let web = pods_of(&t, "web", 1).remove(0);
    pronounce(&t, "Widget/db", 1, "False", "Provisioning");
    report(&t, &web, crashing(2));

    let flags = ["--grace", "0s", "--timeout", "3s"];
    deploy(&t, &objects, &flags).exits(1).says("not ready within");

    // With no word from its controller, the crashing workload may be that controller.
    t.patch_status("Widget/db", Value::Null);
    let silent = start(&t, &objects, NO_GRACE);
    let mut restarts = 2;
    eventually("the loop is terminal", || {
        restarts += 1;
        report(&t, &web, crashing(restarts));
        !silent.is_running()
    });
    silent.wait().exits(1).says("failed: CrashLoopBackOff");
}

#[test]
fn a_restarted_container_must_stay_ready_and_an_old_revision_counts_for_nothing() {
    let t = housed(Case::new("settling"));
    let mut web = manual("Deployment", "web");
    let first = start(&t, &[&web], &["--grace", "4s"]);
    let old = pods_of(&t, "web", 1).remove(0);
    report(&t, &old, running(1));
    first.await_line("exited with code 3");
    t.await_object("Deployment/web", |web| web.at("/status/availableReplicas") == 1);
    report(&t, &old, crashing(2));
    first.wait().exits(1).says("failed: CrashLoopBackOff");

    web["spec"]["template"]["metadata"]["annotations"] = json!({});
    deploy(&t, &[&web], NO_GRACE).succeeds().never_says("CrashLoopBackOff");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_loop_from_before_the_deploy_gets_its_next_restart() {
    let t = housed(Case::new("old-loop"));
    let web = manual("Deployment", "web");
    deploy(&t, &[&web], &["--no-wait"]).succeeds();
    let pod = pods_of(&t, "web", 1).remove(0);
    let born = pod.time("/metadata/creationTimestamp").expect("a pod has a creation time");
    let mut backing_off = crashing(7);
    backing_off["containerStatuses"][0]["lastState"]["terminated"]["finishedAt"] = json!(born);
    report(&t, &pod, backing_off);
    eventually("the pod is old", || jiff::Timestamp::now().as_second() - born.as_second() > 16);

    let redeploy = start(&t, &[&web], NO_GRACE);
    redeploy.await_line("CrashLoopBackOff");
    report(&t, &pod, crashing(8));

    redeploy.wait().exits(1).says("restarts: 8");
}

#[test]
fn a_passed_deadline_and_a_one_shots_bounds_fail_at_once() {
    let t = housed(Case::new("bounds"));
    let mut late = manual("Deployment", "late");
    late["spec"]["progressDeadlineSeconds"] = 1.into();
    deploy(&t, &[&late], &["--grace", "1h"]).exits(1).says("ProgressDeadlineExceeded");

    let check = manual("Job", "check");
    deploy(&t, &[&check], &["--start-timeout", "1s"]).exits(1).says("did not start within 1s");
    report(&t, &pods_of(&t, "check", 1)[0], running(0));
    deploy(&t, &[&check], &["--run-timeout", "1s"]).exits(1).says("did not finish within 1s");
}
