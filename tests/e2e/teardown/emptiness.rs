//! The second gate of a namespace.

use super::support::*;
use jiff::Timestamp;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;
use slipway_tests::sandbox::Options;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;

fn deployed(stem: &str, documents: &[&str]) -> Case {
    let t = Case::new(stem);
    t.deploy(&bundle(documents), &[]).succeeds();
    t.await_object("ServiceAccount/default", |_| true);
    t
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn what_every_namespace_has_and_the_stacks_descendants_do_not_keep_it() {
    let web = workload("Deployment", "web", "$NS", "default");
    let t = deployed("residue", &[NAMESPACE, &web, &service("web")]);
    t.await_object("Endpoints/web", |_| true);
    t.apply(&bundle(&[
        "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
          metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}}}",
        "{apiVersion: v1, kind: Event, metadata: {name: e}, involvedObject: {namespace: $NS}}",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding,
          metadata: {name: 'system:image-pullers'}, roleRef: {kind: ClusterRole, name: view}}",
        &bare("v1", "ConfigMap", "istio-ca-root-cert", ""),
        &bare("v1", "ConfigMap", "openshift-service-ca.crt", ""),
    ]));
    renew_lease(&t, "lapsed", Timestamp::UNIX_EPOCH, 15);
    renew_lease(&t, "lapsing", Timestamp::now(), 4);

    foretold_teardown(&t, &[], 0)
        .lists("deleted", &["Deployment/web", "Service/web", "Namespace/$NS"]);

    assert_gone(&t, &["Namespace/$NS", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_slow_descendant_is_waited_for() {
    let t = deployed("slow-child", &[NAMESPACE, CONFIG]);
    let owner = t.get("ConfigMap/config").uid().to_owned();
    let owned = format!(
        "ownerReferences: [{{apiVersion: v1, kind: ConfigMap, name: config, uid: {owner}}}]"
    );
    t.apply(&bare("v1", "Secret", "child", &owned));
    hold(&t, "Secret/child");

    teardown(&t, &["--timeout", "1s"], 1).lists("blocked", &["Secret/child"]);
    assert_standing(&t, &["Namespace/$NS"]);

    let retry = t.command(&["retry", "$STACK", "--timeout", "3m"]).spawn();
    retry.await_line("deleting namespaces");
    finalize(&t, "Secret/child");
    retry.wait().succeeds();
    assert_gone(&t, &["Namespace/$NS"]);
}

#[test]
fn real_occupants_keep_it_and_are_named() {
    let database = workload("StatefulSet", "db", "$NS", "default").replace(
        "spec: {selector",
        "spec: {volumeClaimTemplates: [{metadata: {name: data},
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}], selector",
    );
    let t = Case::new("occupied");
    t.deploy(&bundle(&[NAMESPACE, &database]), &["--no-wait"]).succeeds();
    t.await_object("PersistentVolumeClaim/data-db-0", |_| true);
    t.apply(&bundle(&[
        STRANGER,
        &crd("$GROUP", "Event"),
        &crd("$GROUP", "Secret"),
        &bare("$GROUP/v1", "Event", "e", ""),
        &bare(
            "$GROUP/v1",
            "Secret",
            "token",
            "annotations: {kubernetes.io/service-account.name: default}",
        ),
        // Only OpenShift makes an account of this name.
        &bare("v1", "ServiceAccount", "builder", ""),
    ]));

    let report = foretold_teardown(&t, &[], 3);

    report.lists("deleted", &["StatefulSet/db"]).has_line("next", "--delete-occupants $NS");
    for occupant in [
        "PersistentVolumeClaim/$NS/data-db-0",
        "Secret/$NS/theirs",
        "Event.$GROUP/$NS/e",
        "Secret.$GROUP/$NS/token",
        "ServiceAccount/$NS/builder",
    ] {
        report.explains("retained", "Namespace/$NS", occupant);
    }
    assert_standing(&t, &["Namespace/$NS", "PersistentVolumeClaim/data-db-0"]);
}

#[test]
fn a_lease_that_somebody_renews_keeps_it() {
    let t = deployed("lease", &[NAMESPACE]);
    renew_lease(&t, "leader", Timestamp::now(), 120);

    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    eventually("the teardown ends", || {
        renew_lease(&t, "leader", Timestamp::now(), 120);
        !teardown.is_running()
    });

    teardown.wait().exits(3).says("Lease/$NS/leader");
    assert_standing(&t, &["Namespace/$NS"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn settings_excuse_more_but_no_page_or_kind_goes_unread() {
    const SETTINGS: &str = r#"
        [[injected]]
        kind = "ConfigMap"
        label = "injected-by=mesh"
        [[injected]]
        kind = "Secret"
        name = "company-ca-*"
    "#;
    let (t, page) = (Case::new("pages"), 500);
    let proxy = t.proxy();
    let _worker = t.worker_with(|worker| worker.access(&proxy.access).settings(SETTINGS));
    t.deploy(NAMESPACE, &[]).succeeds();
    let config_maps = t.expand("/api/v1/namespaces/$NS/configmaps");
    for index in 0..page {
        let metadata = json!({"name": format!("a{index}"), "labels": {"injected-by": "mesh"}});
        t.api().post(&config_maps, &json!({"metadata": metadata})).or_fail();
    }
    t.apply(&bare("v1", "Secret", "company-ca-1", ""));
    t.apply(&bare("v1", "ConfigMap", "z", "labels: {injected-by: hand}"));

    let report = teardown(&t, &[], 3);
    let reason = &report.item("retained", "Namespace/$NS")["reason"];
    assert_eq!(*reason, t.expand("it is not empty: it holds ConfigMap/$NS/z"));
    assert!(proxy.log().iter().any(|one| one.request.query.contains("continue=")));

    t.delete("ConfigMap/z");
    proxy.on_request(|request| {
        if request.query.contains("continue=") { Verdict::Refuse(403) } else { Verdict::Pass }
    });
    teardown(&t, &[], 3).explains("retained", "Namespace/$NS", "could not be checked");
    assert_standing(&t, &["Namespace/$NS"]);

    proxy.on_request(|_| Verdict::Pass);
    teardown(&t, &[], 0).lists("deleted", &["Namespace/$NS"]);
}

/// In a sandbox of its own, since these groups change what counts for everyone.
#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn metrics_policy_reports_and_openshifts_accounts_do_not_keep_it() {
    let t = Case::private_with("injected", Options { without_kro: true, ..Options::default() });
    t.deploy(NAMESPACE, &[]).succeeds();
    t.apply(&bundle(&[
        &crd("project.openshift.io", "Project"),
        &crd("wgpolicyk8s.io", "PolicyReport"),
        &crd("metrics.k8s.io", "PodMetric"),
        &bare("wgpolicyk8s.io/v1", "PolicyReport", "report", ""),
        &bare("metrics.k8s.io/v1", "PodMetric", "usage", ""),
        &bare("v1", "ServiceAccount", "builder", ""),
        &bare("v1", "Secret", "builder-dockercfg-x1", ""),
    ]));

    foretold_teardown(&t, &[], 0).lists("deleted", &["Namespace/$NS"]);
}

#[test]
fn a_disposable_namespace_goes_with_its_occupants_and_finalized_ones_go_first() {
    let controller = workload("Deployment", "controller", "$NS", "default");
    let t = deployed("disposable", &[DISPOSABLE, &controller]);
    t.apply(&bundle(&[STRANGER, &bare("v1", "Secret", "finalized", "")]));
    hold(&t, "Secret/finalized");
    let all = ["Namespace/$NS", "Deployment/controller", "Secret/theirs", "Secret/finalized"];
    preview(&t, &[]).lists("deleted", &all);

    let teardown = t.command(&["teardown", "$STACK", "--yes", "-o", "json"]).spawn();
    t.await_object("Secret/finalized", is_terminating);
    assert_standing(&t, &all[..3]);
    finalize(&t, "Secret/finalized");

    Report::of(&t, &teardown.wait().succeeds()).lists("deleted", &all).explains(
        "deleted",
        "Secret/theirs",
        "goes with Namespace/$NS",
    );
    assert_gone(&t, &all);
}

#[test]
fn a_keep_mark_or_another_stacks_object_keeps_even_a_disposable_namespace() {
    let t = deployed("anchored", &[DISPOSABLE]);
    let other = t.sibling("tenant");
    other.deploy(&t.expand(CONFIG), &[]).succeeds();
    t.apply(&bare("v1", "Secret", "kept", "labels: {slipway.dev/keep: receipt}"));
    t.apply(STRANGER);
    hold(&t, "Secret/theirs");

    for flags in [&[][..], &["--delete-occupants", "$NS"]] {
        foretold_teardown(&t, flags, 3)
            .lists("deleted", &[])
            .explains("retained", "Namespace/$NS", "slipway.dev/keep=receipt")
            .explains("retained", "Namespace/$NS", &other.names.stack);
    }

    assert_standing(&t, &["Namespace/$NS", "ConfigMap/config", "Secret/kept", "Secret/theirs"]);
}

#[test]
fn an_adopted_claim_does_not_go_with_a_disposable_namespace_even_when_it_is_let_go() {
    let t = deployed("claim", &[DISPOSABLE]);
    t.apply(CLAIM);
    t.deploy(&bundle(&[DISPOSABLE, CLAIM]), &["--no-wait"]).succeeds();
    let both = ["Namespace/$NS", "PersistentVolumeClaim/data"];

    foretold_teardown(&t, &[], 3).lists("retained", &both);
    foretold_teardown(&t, &["--forget"], 0).lists("retained", &both).lists("deleted", &[]);

    assert_standing(&t, &both);
}

#[test]
fn what_was_let_go_is_spared_by_the_retry_too() {
    let t = deployed("spared", &[DISPOSABLE]);
    t.apply(CLAIM);
    t.deploy(&bundle(&[DISPOSABLE, CLAIM]), &["--no-wait"]).succeeds();
    let (proxy, _worker) = proxied_worker(&t);
    // The teardown lets go of the claim, and gets no further than its next look at the namespace.
    let (claim, namespace) = (t.path("PersistentVolumeClaim/data"), t.path("Namespace/$NS"));
    let (is_let_go, (reached, has_reached)) = (AtomicBool::new(false), channel());
    proxy.on_request(move |request| {
        is_let_go.fetch_or(request.is_write() && request.path == claim, SeqCst);
        if !is_let_go.load(SeqCst) || request.path != namespace {
            return Verdict::Pass;
        }
        let _ = reached.send(());
        Verdict::Hang
    });
    let _forgetting = t.command(&["teardown", "$STACK", "--yes", "--forget"]).spawn();
    eventually("the namespace's phase", || has_reached.try_recv().is_ok());
    t.slipway(&["cancel", "$STACK"]).succeeds();
    proxy.on_request(|_| Verdict::Pass);
    assert_eq!(t.get("PersistentVolumeClaim/data").label("slipway.dev/stack"), None);

    teardown(&t, &[], 3).explains("retained", "Namespace/$NS", "PersistentVolumeClaim/$NS/data");
    assert_standing(&t, &["Namespace/$NS", "PersistentVolumeClaim/data"]);
}
