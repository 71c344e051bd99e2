//! Nothing is left of what kro made.

use super::graphs::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::FaultProxy;
use slipway_tests::proxy::Verdict::{Pass, Refuse};
use slipway_tests::stand_in::kro::apply_set_id;

/// A worker that may write no pod.
fn worker_denied_pods(t: &Case) -> (FaultProxy, Running) {
    let proxy = t.proxy();
    proxy.on_request(|request| {
        if request.is_write() && request.path.contains("/pods/") { Refuse(403) } else { Pass }
    });
    let worker = t.worker_with(|worker| worker.access(&proxy.access));
    (proxy, worker)
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_nested_bundle_in_the_worst_order_goes_up_changes_and_leaves_nothing() {
    let t = Case::new("hardest");
    let bystander = t.sibling("bystander");
    bystander.create_namespace();
    bystander.apply(&bundle(&[&core("ConfigMap", "shop"), &core("Secret", "shop")]));
    let theirs = || ["ConfigMap/shop", "Secret/shop"].map(|name| bystander.get(name).0);
    let before = theirs();
    let manifest = |text: &str, nodes: &[Value]| {
        let shop = instance("Platform", "shop", json!({"text": text}));
        bundle(&[&shop, &rgd("Platform", &[inner("App"), job()]), &rgd("App", nodes), &home()])
    };
    let mut nodes = vec![config(OWN_NAME), node("web", deployment(OWN_NAME, json!({})))];

    t.deploy(&manifest("one", &nodes), &[]).succeeds();
    assert_eq!(t.get("ConfigMap/shop").at("/data/text"), "one");
    assert_eq!(t.get("Deployment/shop").at("/status/readyReplicas"), 1);
    assert!(t.get("Job/shop").condition("Complete").is_some());

    nodes.push(node("vault", core("Secret", OWN_NAME)));
    t.deploy(&manifest("two", &nodes), &["--prune"]).succeeds();
    assert_eq!(t.get("ConfigMap/shop").at("/data/text"), "two");
    assert!(t.exists("Secret/shop"));

    t.slipway(&["status", "$STACK"]).succeeds().says("─ App").says("─ Deployment").says("─ Pod");
    let preview = t.slipway(&["teardown", "$STACK"]).exits(2);
    preview.says("Secret/$NS/shop").says("Job/$NS/shop").says("Pod/$NS/shop-");

    t.teardown(&[]).succeeds();
    assert_gone(&t, &["Namespace/$NS", "RGD/$STACK-app", "RGD/$STACK-platform"]);
    assert_gone(&t, &["CRD/apps.$GROUP", "CRD/platforms.$GROUP"]);
    let is_ours = |revision: &Object| revision.name().contains(&t.names.stack);
    assert!(!t.list("GraphRevision").iter().any(is_ours));
    t.slipway(&["list"]).succeeds().never_says("$STACK");
    assert_eq!(theirs(), before);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_retry_finds_a_jobs_pods_after_their_instance_is_gone() {
    let t = Case::new("orphans");
    t.create_namespace();
    let graphs = [rgd("Task", &[job()]), rgd("Outer", &[inner("Task")])];
    let [one, two] = ["one", "two"].map(|name| instance("Outer", name, json!({})));
    t.deploy(&bundle(&[&graphs[0], &graphs[1], &one, &two]), &[]).succeeds();
    let pod_of = |job| t.list("Pod").into_iter().find(|pod| pod.label("job-name") == Some(job));

    let without_two = bundle(&[&graphs[0], &graphs[1], &one]);
    t.plan(&without_two, &["--prune"]).succeeds().says("Job/$NS/two").never_says("Job/$NS/one");
    t.deploy(&without_two, &["--prune"]).succeeds();
    assert!(pod_of("two").is_none());

    let pod = format!("Pod/{}", pod_of("one").expect("the other Job's pod stays").name());
    let (proxy, _worker) = worker_denied_pods(&t);
    t.teardown(&[]).exits(1).says("refused by the test's proxy");
    assert_gone(&t, &["Outer/one", "Job/one"]);
    assert_untouched(&t, &[&pod]);

    proxy.on_request(|_| Pass);
    t.teardown(&[]).succeeds();
    assert_gone(&t, &[&pod, "RGD/$STACK-task"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn forget_gets_past_a_jobs_pod_that_may_not_be_deleted() {
    let t = Case::new("denied-pod");
    t.create_namespace();
    let objects = [&rgd("Task", &[job()]), &instance("Task", "one", json!({}))];
    t.deploy(&bundle(&objects), &[]).succeeds();
    let (_proxy, _worker) = worker_denied_pods(&t);
    t.teardown(&[]).exits(1).says("could not delete Pod/$NS/one-");

    t.teardown(&["--forget"]).succeeds().says("could not delete Pod/$NS/one-");

    assert_gone(&t, &["RGD/$STACK-task"]);
    t.slipway(&["list"]).succeeds().never_says("$STACK");
}

#[test]
fn a_child_that_kro_forgot_is_deleted() {
    let t = Case::new("forgotten");
    t.create_namespace();
    let graph = rgd("App", &[config("${schema.spec.target}")]);
    let mut one = instance("App", "one", json!({"target": "first"}));
    t.deploy(&bundle(&[&graph, &one]), &[]).succeeds();

    one["metadata"]["annotations"] = json!({"kro.run/reconcile": "suspended"});
    one["spec"]["target"] = "second".into();
    t.deploy(&bundle(&[&graph, &one]), &[]).succeeds().says("SUSPENDED");
    assert_untouched(&t, &["ConfigMap/first"]);

    t.teardown(&[]).succeeds().says("ConfigMap/$NS/first");
    assert_gone(&t, &["ConfigMap/first"]);
}

#[test]
fn a_forgotten_child_that_kro_had_adopted_is_left_to_kro() {
    let t = Case::new("not-ours");
    t.create_namespace();
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: first}, data: {own: theirs}}");
    let graph = rgd("App", &[config("${schema.spec.target}")]);
    t.deploy(&bundle(&[&graph, &instance("App", "one", json!({"target": "first"}))]), &[])
        .succeeds();
    // Someone else deletes the instance, so it is past guarding when the teardown meets it.
    t.apply(
        "
        apiVersion: $GROUP/v1alpha1
        kind: App
        metadata:
          name: one
          annotations: {kro.run/reconcile: suspended}
          finalizers: [test.slipway.dev/hold]
        spec: {target: second}
        ",
    );
    t.delete("App/one");

    let release = "App/$NS/one=test.slipway.dev/hold";
    t.teardown(&["--release-finalizer", release]).succeeds();

    let deletes = t.take_audit().into_iter().filter(|entry| entry.verb == "delete");
    assert!(deletes.filter(|entry| entry.name == "first").all(|entry| entry.user != "admin"));
    match t.cluster().kro.version() {
        KroVersion::V0_9_3 => assert_untouched(&t, &["ConfigMap/first"]),
        // It goes by the label, so it forgets no child.
        KroVersion::V0_9_4 => assert_gone(&t, &["ConfigMap/first"]),
    }
}

#[test]
fn a_ghost_goes_in_spite_of_its_new_uid() {
    let t = Case::new("ghost");
    t.create_namespace();
    let graph = rgd("App", &[config(OWN_NAME)]);
    t.deploy(&bundle(&[&graph, &instance("App", "one", json!({}))]), &[]).succeeds();
    t.delete("App/one");
    t.await_gone("App/one");
    // The patch that kro sends, when it arrives just after a delete.
    t.apply_as(
        "kro.run/labeller",
        "{apiVersion: $GROUP/v1alpha1, kind: App, metadata: {name: one, finalizers: [kro.run/finalizer]}}",
    );
    t.await_object("App/one", |ghost| ghost.condition("Ready").is_some());

    t.teardown(&[]).succeeds();

    assert_gone(&t, &["CRD/apps.$GROUP", "ConfigMap/one"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_new_instance_gets_a_bounded_moment_for_kros_finalizer() {
    let t = Case::private("too-new");
    t.create_namespace();
    let graphs = t.sibling("graphs");
    graphs.deploy(&t.expand(&bundle(&[&rgd("App", &[config(OWN_NAME)])])), &[]).succeeds();
    t.cluster().kro.stop();
    let manifest = bundle(&[&instance("App", "one", json!({}))]);

    t.deploy(&manifest, &["--no-wait"]).succeeds();
    t.teardown(&["--timeout", "1s"]).succeeds();
    assert_gone(&t, &["App/one"]);

    t.deploy(&manifest, &["--no-wait"]).succeeds();
    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    teardown.await_line("kro's finalizer");
    let mut marks = json!({"finalizers": ["kro.run/finalizer"]});
    // This kro writes an empty inventory with its finalizer, and deletes nothing without one.
    if t.cluster().kro.version() == KroVersion::V0_9_4 {
        marks["labels"] = json!({"applyset.kubernetes.io/id": apply_set_id(&t.get("App/one"))});
        marks["annotations"] = json!({
            "applyset.kubernetes.io/tooling": "kro/v0.9.4",
            "applyset.kubernetes.io/contains-group-kinds": "",
            "applyset.kubernetes.io/additional-namespaces": "",
        });
    }
    t.patch("App/one", json!({"metadata": marks}));
    t.await_object("App/one", |one| !one.at("/metadata/deletionTimestamp").is_null());
    t.cluster().kro.start().or_fail();
    teardown.wait().succeeds();
    assert_gone(&t, &["App/one", "ConfigMap/one"]);
}

#[test]
fn a_hang_without_the_rgd_is_named_and_applying_it_frees_the_instance() {
    let t = Case::new("no-rgd");
    t.create_namespace();
    let graph = bundle(&[&rgd("App", &[config(OWN_NAME)])]);
    t.apply(&graph);
    t.await_object("RGD/$STACK-app", |rgd| rgd.at("/status/state") == "Active");
    t.deploy(&bundle(&[&instance("App", "one", json!({}))]), &[]).succeeds();
    t.delete("RGD/$STACK-app");
    t.await_gone("RGD/$STACK-app");

    t.teardown(&["--timeout", "2s"]).exits(1).says("its RGD is gone").says("apply --server-side");

    t.apply(&graph);
    t.teardown(&[]).succeeds();
    assert_gone(&t, &["App/one", "ConfigMap/one"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_hang_on_the_instances_own_namespace_is_named_and_a_release_frees_it() {
    let t = Case::new("own-home");
    let one = instance("App", "one", json!({"target": "$NS"}));
    t.deploy(&bundle(&[&home(), &rgd("App", &[space()]), &one]), &[]).succeeds();

    let hung = t.teardown(&["--timeout", "3s"]).exits(1);
    hung.says("holds its own Namespace").says("--release-finalizer");

    t.teardown(&["--release-finalizer", "App/$NS/one=kro.run/finalizer"]).succeeds();
    assert_gone(&t, &["Namespace/$NS", "CRD/apps.$GROUP"]);
}
