//! A stack costs what is in it, whatever else the cluster holds.

use super::{case, config_maps};
use crate::apply::manifests::*;
use slipway_tests::crowd;
use slipway_tests::harness::*;
use slipway_tests::proxy::{Cost, FaultProxy};

/// Counts both the command's requests and its worker's.
fn cost(proxy: &FaultProxy, command: Invocation) -> Cost {
    proxy.cost_of(|| command.access(&proxy.access).run().succeeds()).0
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn strangers_in_the_namespace_are_not_read() {
    let [empty, crowded] = [0, 200].map(|strangers| {
        let t = case("crowd");
        crowd::fill(t.api(), &t.names.namespace, strangers).or_fail();
        let proxy = t.proxy();
        let _worker = t.worker_with(|worker| worker.access(&proxy.access));
        let deploy = |stack: &str, yaml: &str| {
            t.command(&["deploy", stack, "-n", "$NS", "-f", &t.file("stack.yaml", yaml)])
        };
        // The worker's first discovery is not the stack's cost.
        cost(&proxy, deploy("$STACK-first", &bundle(&[plain("first")])));
        let web = deployment("web").with("spec.minReadySeconds", 2);
        let waiting = cost(&proxy, deploy("$STACK", &bundle(&[web])));
        let status = cost(&proxy, t.command(&["status", "$STACK"]));
        let maps = cost(&proxy, deploy("$STACK-maps", &config_maps(5, "a")));
        t.delete("Namespace/$NS");
        [waiting, status, maps]
    });
    for (empty, crowded) in empty.iter().zip(crowded) {
        assert!(crowded.bytes < 2 * empty.bytes, "{crowded:?} against {empty:?}");
    }
}

#[test]
fn status_searches_the_likely_kinds_for_children_and_all_if_asked() {
    let t = case("kinds");
    // Status leaves kinds out only if there are many, and a bare Kubernetes 1.29 has too few.
    let unrelated = (0..8).map(|number| crowd::crd("$GROUP", &format!("Other{number}")));
    t.apply(&bundle(&unrelated.collect::<Vec<_>>()));
    let kinds = [crowd::crd("$GROUP", "Parent"), crowd::crd("$GROUP", "Sibling")];
    t.apply(&bundle(&kinds));
    t.deploy(&bundle(&[object("$GROUP/v1", "Parent", "p")]), &["-n", "$NS"]).succeeds();
    let owner = json!([{"apiVersion": "$GROUP/v1", "kind": "Parent", "name": "p", "uid": t.get("Parent/p").uid()}]);
    let children = [
        plain("common"),
        object("$GROUP/v1", "Sibling", "kin"),
        object("v1", "LimitRange", "rare"),
    ];
    t.apply(&bundle(&children.map(|child| child.with("metadata.ownerReferences", owner.clone()))));

    let proxy = t.proxy();
    let (cost, status) =
        proxy.cost_of(|| t.command(&["status", "$STACK"]).access(&proxy.access).run());
    status.succeeds().says("/common").says("/kin").says("--all-kinds");
    assert!(cost.requests <= 40, "{cost:?}");
    t.slipway(&["status", "$STACK", "--all-kinds"])
        .succeeds()
        .says("/rare")
        .never_says("--all-kinds");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_new_stack_and_unchanged_waves_take_few_requests() {
    let t = case("few");
    let proxy = t.proxy();
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    let wave = |number: i32| {
        plain(&format!("w{number}")).annotated("slipway.dev/wave", &number.to_string())
    };
    let waves = || {
        t.with_manifest("deploy", &bundle(&(0..20).map(wave).collect::<Vec<_>>()), &["-n", "$NS"])
    };
    cost(&proxy, waves());
    let unchanged = cost(&proxy, waves());
    assert!(unchanged.requests <= 18, "{unchanged:?}");

    let file = t.file("three.yaml", &config_maps(3, "a"));
    let new = cost(&proxy, t.command(&["deploy", "$STACK-new", "-f", &file]));
    assert!(new.requests <= 30, "{new:?}");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_object_that_is_slow_to_go_is_watched_and_not_polled() {
    let t = case("slow");
    t.deploy(&config_maps(1, "a"), &[]).succeeds();
    t.patch("ConfigMap/c0", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let proxy = t.proxy();
    let _worker = t.worker_with(|worker| worker.access(&proxy.access));
    t.teardown(&["--timeout=8s"]).exits(1).says("example.com/hold");
    let log = proxy.log();
    let after_delete =
        log.iter().skip_while(|it| !(it.request.is_write() && it.request.path.ends_with("/c0")));
    let reads: Vec<_> = after_delete.filter(|it| it.request.path.contains("/configmaps")).collect();
    assert!(reads.len() <= 10 && reads.iter().any(|it| it.request.is_watch()), "{reads:#?}");
}
