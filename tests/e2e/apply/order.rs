//! Refusals that come of what is there already, or not there yet.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn stacks_that_create_one_namespace_at_once_all_share_it() {
    let t = Case::new("race");
    let others = ["race-b", "race-c"].map(|stem| t.sibling(stem));
    for round in 0..4 {
        let file = t.expand(&bundle(&[namespace(&format!("$NS-{round}"))]));
        let stacks = others.iter().chain([&t]);
        let deploys: Vec<_> =
            stacks.map(|it| it.with_manifest("deploy", &file, &[]).spawn()).collect();
        for deploy in &deploys {
            deploy.wait().succeeds();
        }
    }
}

#[test]
fn a_node_port_that_the_stacks_own_dropped_service_holds_is_explained() {
    let t = in_namespace("renamed");
    let exposed = |name| service(name).with("spec.type", "NodePort");
    t.on("deploy", &[exposed("old")], &[]).succeeds();
    let port = t.get("Service/old").at("/spec/ports/0/nodePort").clone();
    let ports = json!([{"port": 80, "nodePort": port}]);
    let refused = t.on("deploy", &[exposed("new").with("spec.ports", ports)], &["--prune"]);
    refused.exits(2).says("the stack's own Service/$NS/old holds it");
    assert!(t.exists("Service/old"));
}

#[test]
fn a_mistyped_field_is_caught_before_its_namespace_exists() {
    let t = Case::new("typo");
    let probe = containers_with("readynessProbe", json!({"tcpSocket": {"port": 80}}));
    let objects = [namespace("$NS"), deployment("web").with(CONTAINERS, probe)];
    for verb in ["plan", "deploy"] {
        t.on(verb, &objects, &[]).exits(2).says("readynessProbe");
    }
    assert!(!t.exists("Namespace/$NS"));
}

#[test]
fn an_owner_that_is_not_there_is_named_before_the_garbage_collector_acts() {
    let t = in_namespace("stale-owner");
    let owned = |uid: &str| {
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid});
        [plain("c").with("metadata.ownerReferences", json!([owner]))]
    };
    let stale = owned("11111111-2222-3333-4444-555555555555");
    t.on("deploy", &stale, &[]).exits(2).says("its owner ConfigMap/$NS/owner does not exist");
    t.apply(&bundle(&[plain("owner").with("metadata.namespace", "$NS")]));
    t.on("deploy", &stale, &[]).exits(2).says("ConfigMap/$NS/owner");
    t.deploy_as_planned(&owned(t.get("ConfigMap/owner").uid()), &[]);
}

#[test]
fn a_server_that_refuses_a_create_only_apply_gets_an_ordinary_create() {
    let t = in_namespace("calico").embedded();
    let proxy = t.proxy();
    // Stands in for Calico's aggregated server.
    proxy.on_request(|request| {
        let is_create = request.body["metadata"]["resourceVersion"] == "1";
        if request.is_write() && is_create && request.body["kind"] == "ConfigMap" {
            Verdict::Invalid("resourceVersion should not be set on objects to be created")
        } else {
            Verdict::Pass
        }
    });
    for data in [json!({"a": "1", "b": "1"}), json!({"a": "2"})] {
        let deploy =
            t.with_manifest("deploy", &bundle(&[config("c", data.clone())]), &["-n", "$NS"]);
        deploy.access(&proxy.access).run().succeeds();
        assert_eq!(*t.get("ConfigMap/c").at("/data"), data);
    }
}
