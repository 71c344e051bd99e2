//! Verdicts, in real waits.

use super::parts::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

const BRIEFLY: &[&str] = &["--timeout", "1s"];

#[test]
fn a_flux_build_failure_is_terminal_but_not_a_progress_reason_or_an_old_failure() {
    let t = housed(Case::new("flux"));
    serve(&t, "kustomize.toolkit.fluxcd.io", "Kustomization", true);
    let apps = |path| {
        object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps", json!({"path": path}))
    };
    let reference = "Kustomization.kustomize.toolkit.fluxcd.io/apps";
    let first = start(&t, &[&apps("broken")], &["--grace", "1h"]);
    pronounce(&t, reference, 1, "False", "DependencyNotReady");
    first.await_line("DependencyNotReady");
    pronounce(&t, reference, 1, "False", "BuildFailed");
    first.wait().exits(1).says("the controller says BuildFailed");

    deploy(&t, &[&apps("mended")], BRIEFLY).exits(1).says("not ready within");

    pronounce(&t, reference, 2, "True", "ReconciliationSucceeded");
    deploy(&t, &[&apps("mended")], &[]).succeeds();
}

#[test]
fn a_custom_resource_is_ready_only_when_its_controller_speaks_of_its_generation() {
    let t = housed(Case::new("generations"));
    serve(&t, "$GROUP", "Widget", true);
    serve(&t, "$GROUP", "Note", false);
    let note = object("$GROUP/v1", "Note", "plain", json!({}));
    let mut ignored = widget("ignored", 1);
    ignored["metadata"]["annotations"] = json!({"slipway.dev/wait": "false"});
    let with_size = |size, flags| deploy(&t, &[&widget("w", size), &note, &ignored], flags);

    with_size(1, BRIEFLY).exits(1).says("/w was not ready within");
    pronounce(&t, "Widget/w", 1, "True", "Fine");
    with_size(1, &[]).succeeds();

    with_size(2, BRIEFLY).exits(1).says("generation");
    let unversioned = json!([{"type": "Ready", "status": "True"}]);
    t.patch_status("Widget/w", json!({"observedGeneration": 1, "conditions": unversioned}));
    with_size(2, BRIEFLY).exits(1).says("generation");
    t.patch_status("Widget/w", json!({"observedGeneration": 2}));
    with_size(2, &[]).succeeds();
}

#[test]
fn rules_come_from_the_settings_and_from_the_call() {
    let t = housed(Case::new("rules"));
    serve(&t, "$GROUP", "Widget", true);
    let settings = r#"
        [[rules]]
        group = "$GROUP"
        kind = "Widget"
        ready = [{ path = "status.mood", value = "sunny" }]
        failed = [{ condition = "Ready", status = "False", reason = "Sulking" }]

        [[rules]]
        group = "apps"
        kind = "Deployment"
        fatal = [{ contains = "no database", advice = "Order one first." }]
    "#;
    let _worker = t.worker_with(|worker| worker.settings(settings));
    let sulking = start(&t, &[&widget("w", 1)], &["--grace", "1h"]);
    pronounce(&t, "Widget/w", 1, "False", "Sulking");
    sulking.wait().exits(1).says("Sulking");

    pronounce(&t, "Widget/w", 1, "False", "Musing");
    t.patch_status("Widget/w", json!({"mood": "sunny"}));
    deploy(&t, &[&widget("w", 1)], &[]).succeeds();

    let failed = json!([{"path": "status.mood", "value": "sunny"}]);
    let rules = json!([{"group": "$GROUP", "kind": "Widget", "failed": failed}]);
    let input =
        json!({"stack": "$STACK", "source": {"documents": [widget("w", 1)]}, "rules": rules});
    t.execute_workflow("slipway.Deploy", &input).exits(1).says("sunny");

    let fatal = start(&t, &[&manual("Deployment", "web")], &["--grace", "1h"]);
    report(&t, &pods_of(&t, "web", 1)[0], crashing(1));
    fatal.wait().exits(1).says("advice: Order one first.");
}

#[test]
fn a_jobs_outcome_is_caught_after_its_ttl_has_removed_it() {
    let t = housed(Case::new("ttl"));
    let (proxy, watcher) = (t.proxy(), t.sibling("watcher"));
    let job_path = t.expand("/apis/batch/v1/namespaces/$NS/jobs");
    // The wait gets its first look only when the Job has come and gone.
    proxy.on_request(move |request| {
        if !request.is_mutating() && request.path == job_path {
            eventually("the Job is gone", || watcher.list(&job_path).is_empty());
        }
        Verdict::Pass
    });
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let (mut good, mut bad) = (workload("Job", "good", "true"), manual("Job", "bad"));
    for job in [&mut good, &mut bad] {
        job["spec"]["ttlSecondsAfterFinished"] = 0.into();
    }

    deploy(&t, &[&good], &[]).succeeds();
    assert!(!t.exists("Job/good"));

    let failing = start(&t, &[&bad], &[]);
    replay(&t, &pods_of(&t, "bad", 1)[0], "job-failed");
    failing.wait().exits(1).says("BackoffLimitExceeded");
}

#[test]
fn what_is_held_does_not_block_and_a_load_balancer_says_what_it_lacks() {
    let t = housed(Case::new("held"));
    let mut paused = manual("Deployment", "paused");
    paused["spec"]["paused"] = true.into();
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "$STACK"},
        "provisioner": "$GROUP/none", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let wish = json!({
        "storageClassName": "$STACK", "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Mi"}},
    });
    let claim = object("v1", "PersistentVolumeClaim", "data", wish);
    let sets = |script| {
        let [mut parted, mut by_hand] =
            ["parted", "by-hand"].map(|name| workload("StatefulSet", name, script));
        parted["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": 1}});
        by_hand["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        [parted, by_hand]
    };
    for script in ["old", "new"] {
        let [parted, by_hand] = sets(script);
        deploy(&t, &[&paused, &class, &claim, &parted, &by_hand], &[]).succeeds();
    }
    let status = t.slipway(&["status", "$STACK", "-o", "json"]).succeeds().json();
    let held = status.items("/objects").iter().filter(|object| object["state"] == "held");
    let mut held: Vec<_> = held.map(|object| object.text_or_empty("/name")).collect();
    held.sort_unstable();
    assert_eq!(held, ["by-hand", "data", "parted", "paused"], "{status}");

    let ports = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    let balanced = start(&t, &[&object("v1", "Service", "front", ports)], &[]);
    balanced.await_line("address");
    t.patch_status("Service/front", json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}));
    balanced.wait().succeeds();
}
