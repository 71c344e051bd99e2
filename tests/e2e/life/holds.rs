//! What a hold stops, and how it starts again.

use super::*;
use slipway_tests::stand_in::kubelet::NODE;

#[test]
fn a_backup_finds_the_database_running_after_a_hold() {
    let t = in_namespace("life-restart");
    t.on("deploy", &[deployment("db"), backup()], &[]).succeeds();
    hold_for(&t, "1h");
    assert_eq!(t.get("Deployment/db").at("/spec/replicas"), 0);

    t.slipway(&["extend", "$STACK", "1s"]).succeeds();

    pending_pod(&t, "backup");
    assert_eq!(t.get("Deployment/db").at("/status/readyReplicas"), 1);
    end_pod(&t, "backup", "Succeeded");
    t.await_gone(RECORD);
}

#[test]
#[ignore = "the simulation of lives proves its rule, so .ci/run runs it"]
fn a_restore_resumes_the_ttl_and_leaves_a_recreated_workload_alone() {
    let t = in_namespace("life-restore");
    let objects = [deployment("db"), deployment("web")];
    let deployed = t.on("deploy", &objects, &["--ttl=1h", "-ojson"]).succeeds().json();
    hold_for(&t, "48h");
    let mut copy = deployment("web").with("metadata.namespace", "$NS");
    for marks in ["labels", "annotations"] {
        copy["metadata"][marks] = t.get("Deployment/web").at("/metadata")[marks].clone();
    }
    t.delete("Deployment/web");
    t.await_gone("Deployment/web");
    t.apply(&copy.to_string());

    t.slipway(&["restore", "$STACK"]).succeeds().says("the expiry runs on");

    let resumed = shown(&t, "status").time("/expires").zip(deployed.time("/expires"));
    let delay = resumed.map(|(now, before)| now.duration_since(before));
    assert!(delay.is_some_and(|it| it.is_positive() && it.as_hours() == 0), "{delay:?}");
    for workload in ["Deployment/db", "Deployment/web"] {
        assert_eq!(t.get(workload).at("/spec/replicas"), 1);
    }
    t.on("deploy", &objects, &[]).succeeds();
}

#[test]
fn a_workload_whose_pod_lingers_is_not_called_stopped() {
    let t = in_namespace("life-linger");
    let lingering = manual(deployment("slow")).with("spec.template.spec.nodeName", NODE);
    t.on("deploy", &[deployment("quick"), lingering], &["--no-wait"]).succeeds();
    eventually("both have a pod", || t.list("Pod").len() == 2);

    let held = t.teardown(&["--hold=1h", "--timeout=5s", "-ojson"]).succeeds().json();

    assert_eq!(item(&held, "quick")["reason"], "it is stopped");
    assert_eq!(item(&held, "slow")["reason"], "it was not stopped: it still has 1 pod");
}

/// KEDA's CRD stands alone here: no controller scales anything.
#[test]
fn a_hold_pauses_its_own_keda_autoscaler_and_names_a_strangers() {
    const PAUSED: &str = "autoscaling.keda.sh/paused-replicas";
    let t = in_namespace("life-keda");
    let crd = crate::teardown::support::crd("keda.sh", "ScaledObject");
    t.apply(&crd);
    t.await_object("CustomResourceDefinition/scaledobjects.keda.sh", |crd| {
        crd.condition("Established").is_some_and(|it| it["status"] == "True")
    });
    let scaler = |name: &str| {
        let scaler = object("keda.sh/v1", "ScaledObject", name).with("metadata.namespace", "$NS");
        scaler.with("spec.scaleTargetRef.name", name)
    };
    t.on("deploy", &[deployment("own"), scaler("own"), deployment("other")], &[]).succeeds();
    t.apply(&scaler("other").to_string());

    let held = hold_for(&t, "1h");

    assert_eq!(t.get("ScaledObject.keda.sh/own").annotation(PAUSED), Some("0"));
    assert_eq!(t.get("Deployment/own").at("/spec/replicas"), 0);
    assert!(item(&held, "other").text_or_empty("/reason").contains("would start it again"));
    t.slipway(&["restore", "$STACK"]).succeeds();
    assert_eq!(t.get("ScaledObject.keda.sh/own").annotation(PAUSED), None);
}
