//! Pods that really run.

use super::parts::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;

const SERVE: &str = "exec sleep 3600";
/// What it prints is not in its own text, so that only its log can tell.
const CRASH: &str = "echo cannot reach db $((6 * 7)); exit 3";
const LAST_LINE: &str = "| cannot reach db 42";
const SHORT_GRACE: &[&str] = &["--grace", "3s"];

fn case(stem: &str) -> Case {
    housed(Case::with_real_kubelet(stem))
}

fn sidecar(script: &str) -> Value {
    let mut sidecar = container("proxy", script);
    sidecar["restartPolicy"] = "Always".into();
    json!([sidecar])
}

/// A Deployment whose container `app` has these further fields.
fn app_with(script: &str, fields: &[(&str, Value)]) -> Value {
    let mut web = workload("Deployment", "web", script);
    for (name, value) in fields {
        pod_spec(&mut web)["containers"][0][name] = value.clone();
    }
    web
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_crash_loop_fails_with_its_log_line_and_a_mended_one_passes() {
    let t = case("crash");
    deploy(&t, &[&app_with(CRASH, &[])], &[]).exits(1).says(LAST_LINE).says("code 3");
    deploy(&t, &[&app_with(SERVE, &[])], &[]).succeeds();
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn running_out_of_memory_is_named() {
    let limit = ("resources", json!({"limits": {"memory": "16Mi"}}));
    let greedy = app_with("sleep 1; exec dd if=/dev/zero of=/dev/null bs=64M count=4", &[limit]);
    deploy(&case("oom"), &[&greedy], &[]).exits(1).says("OOMKilled");
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_crashing_init_container_is_quoted() {
    let mut web = app_with(SERVE, &[]);
    pod_spec(&mut web)["initContainers"] = json!([container("migrate", CRASH)]);
    deploy(&case("init"), &[&web], SHORT_GRACE)
        .exits(1)
        .says("init container migrate")
        .says(LAST_LINE);
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_crashing_sidecar_is_quoted() {
    let mut web = app_with(SERVE, &[]);
    pod_spec(&mut web)["initContainers"] = sidecar(CRASH);
    deploy(&case("sidecar"), &[&web], SHORT_GRACE).exits(1).says("sidecar proxy").says(LAST_LINE);
}

#[test]
#[ignore = "needs a cluster with a real kubelet on this machine"]
fn bad_and_missing_images_fail_early() {
    let t = case("images");
    let bad = app_with(SERVE, &[("image", json!("$IMAGE:Not::Valid"))]);
    deploy(&t, &[&bad], &["--grace", "1h"]).exits(1).says("InvalidImageName");

    let serve_nothing = |listener| axum::serve(listener, axum::Router::new()).into_future();
    let registry = LoopbackServer::start(serve_nothing).or_fail();
    let missing = app_with(SERVE, &[("image", json!(format!("{}/missing:1", registry.address)))]);
    deploy(&t, &[&missing], SHORT_GRACE).exits(1).says("missing:1: not found");
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_missing_secret_fails_and_one_that_arrives_passes() {
    let t = case("secret");
    let web = app_with(SERVE, &[("envFrom", json!([{"secretRef": {"name": "late"}}]))]);
    deploy(&t, &[&web], SHORT_GRACE).exits(1).says("secret \"late\" not found");

    let again = start(&t, &[&web], &[]);
    again.await_line("secret \"late\" not found");
    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: late}}");
    again.wait().succeeds();
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_pod_may_crash_until_its_database_is_up() {
    let t = case("database");
    let mut web = app_with(&format!("[ -e /shared/$STACK ] && {SERVE}; {CRASH}"), &[]);
    let mut db = workload("Deployment", "db", &format!("sleep 25; touch /shared/$STACK; {SERVE}"));
    pod_spec(&mut db)["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["test", "-e", "/shared/$STACK"]}, "periodSeconds": 2, "timeoutSeconds": 10});
    for pod in [pod_spec(&mut web), pod_spec(&mut db)] {
        pod["volumes"] = json!([{"name": "shared", "hostPath": {"path": "/run/$STACK", "type": "DirectoryOrCreate"}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "shared", "mountPath": "/shared"}]);
    }

    deploy(&t, &[&web, &db], SHORT_GRACE).succeeds().says("exited with code 3");
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_failed_job_is_quoted() {
    let failed = deploy(&case("job"), &[&workload("Job", "migrate", CRASH)], &[]).exits(1);
    failed.says("BackoffLimitExceeded").says(&format!("    {LAST_LINE}"));
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_one_shot_streams_its_log_and_keeps_to_its_bounds() {
    let t = case("one-shot");
    let check = |name, script| {
        let spec = pod_spec(&mut workload("Job", name, script)).take();
        object("v1", "Pod", name, spec)
    };
    deploy(&t, &[&check("quick", "echo checked $((6 * 7))")], &[]).succeeds().says("| checked 42");

    let slow = check("slow", "echo begun $((6 * 7)); exec sleep 3600");
    let overrun = deploy(&t, &[&slow], &["--run-timeout", "8s"]).exits(1);
    overrun.says("slow/app | begun 42").says("RunTimeout");

    let mut stuck = check("stuck", "true");
    stuck["spec"]["initContainers"] = json!([container("wait", SERVE)]);
    deploy(&t, &[&stuck], &["--start-timeout", "3s"]).exits(1).says("StartTimeout");
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_sidecars_restart_fails_a_one_shot() {
    let mut job = workload("Job", "check", SERVE);
    pod_spec(&mut job)["initContainers"] = sidecar(&format!("sleep 2; {CRASH}"));
    deploy(&case("lost-sidecar"), &[&job], &["--grace", "1h"]).exits(1).says("SidecarRestarted");
}

#[test]
#[ignore = "needs a cluster with a real kubelet"]
fn a_crash_loop_under_an_instance_fails_with_its_log_line() {
    let schema = json!({"group": "$GROUP", "apiVersion": "v1alpha1", "kind": "App", "spec": {"text": "string"}});
    let rgd = json!({
        "apiVersion": "kro.run/v1alpha1", "kind": "ResourceGraphDefinition", "metadata": {"name": "$STACK"},
        "spec": {"schema": schema, "resources": [{"id": "web", "template": app_with(CRASH, &[])}]},
    });
    let one = object("$GROUP/v1alpha1", "App", "one", json!({}));
    deploy(&case("instance"), &[&rgd, &one], SHORT_GRACE)
        .exits(1)
        .says(LAST_LINE)
        .says("a child of App");
}
