//! Tests the kubelet stand-in.

use slipway_tests::harness::*;
use slipway_tests::stand_in::kubelet::MANUAL;

fn workload(api_version: &str, kind: &str, restart_policy: &str, selector: &str) -> String {
    format!(
        "
        apiVersion: {api_version}
        kind: {kind}
        metadata: {{name: w}}
        spec:
          {selector}
          template:
            metadata: {{labels: {{app: {kind}}}}}
            spec:
              restartPolicy: {restart_policy}
              terminationGracePeriodSeconds: 1
              initContainers: [{{name: init, image: '$IMAGE', command: ['true']}}]
              containers: [{{name: main, image: '$IMAGE', command: [sleep, '{}']}}]
        ",
        if restart_policy == "Always" { "600" } else { "0" }
    )
}

fn workloads_run_and_go(t: &Case) {
    t.create_namespace();
    let servers = [("Deployment", "readyReplicas"), ("DaemonSet", "numberReady")];
    for (kind, ready) in servers {
        let selector = format!("selector: {{matchLabels: {{app: {kind}}}}}");
        t.apply(&workload("apps/v1", kind, "Always", &selector));
        t.await_object(&format!("{kind}/w"), |live| live.0["status"][ready] == 1);
    }
    t.apply(&workload("batch/v1", "Job", "OnFailure", ""));
    t.await_object("Job/w", |job| job.condition("Complete").is_some());

    t.delete("Namespace/$NS");
    t.await_gone("Namespace/$NS");
}

#[test]
fn the_stand_in_runs_workloads_and_lets_them_go() {
    workloads_run_and_go(&Case::new("workloads"));
}

#[test]
fn the_stand_in_leaves_a_manual_pod_alone() {
    let t = Case::new("manual");
    t.create_namespace();
    for (name, annotation) in [("manual", MANUAL), ("usual", "other")] {
        t.apply(&format!(
            "
            apiVersion: v1
            kind: Pod
            metadata: {{name: {name}, annotations: {{{annotation}: 'true'}}}}
            spec: {{containers: [{{name: main, image: '$IMAGE'}}]}}
            "
        ));
    }

    t.await_object("Pod/usual", |pod| pod.at("/status/phase") == "Running");

    assert_eq!(t.get("Pod/manual").at("/status/phase"), "Pending");
    let failed = t.patch_status("Pod/manual", json!({"phase": "Failed"}));
    assert_eq!(failed.at("/status/phase"), "Failed");
}

mod kubelet_real {
    use super::*;

    #[test]
    #[ignore = "needs a cluster with a real kubelet"]
    fn runs_the_same_workloads() {
        workloads_run_and_go(&Case::with_real_kubelet("workloads"));
    }
}
