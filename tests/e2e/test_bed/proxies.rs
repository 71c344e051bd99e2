//! Tests the fault proxy and the delay proxy.

use http::Method;
use slipway_tests::api::Api;
use slipway_tests::harness::*;
use slipway_tests::proxy::{DelayProxy, Verdict};
use std::time::Duration;

#[test]
fn the_fault_proxy_does_as_its_hook_says() {
    let t = Case::new("faults");
    t.create_namespace();
    let proxy = t.proxy();
    proxy.on_request(|request| match request.body.text_or_empty("/metadata/name") {
        "refused" => Verdict::Refuse(429),
        "disconnected" => Verdict::Disconnect,
        "lost" => Verdict::LoseResponse,
        _ => Verdict::Pass,
    });
    let api = Api::new(&proxy.access, "client").or_fail();
    let secrets = t.expand("/api/v1/namespaces/$NS/secrets");

    for (name, answer, is_performed) in [
        ("passed", Some(201), true),
        ("refused", Some(429), false),
        ("disconnected", None, false),
        ("lost", None, true),
    ] {
        let reply = api.call(Method::POST, &secrets, Some(&json!({"metadata": {"name": name}})));
        assert_eq!(reply.ok().map(|reply| reply.status), answer, "{name}");
        assert_eq!(t.exists(&format!("Secret/{name}")), is_performed, "{name}");
    }

    let statuses: Vec<_> = proxy.log().iter().map(|exchange| exchange.status).collect();
    assert_eq!(statuses, [Some(201), Some(429), None, Some(201)]);
}

#[test]
fn a_hook_can_race_the_request() {
    let t = Case::new("race");
    let namespace = json!({"metadata": {"name": t.names.namespace}});
    let (proxy, rival) = (t.proxy(), t.api().clone());
    proxy.on_request(move |request| {
        rival.post(&request.path, &request.body).or_fail();
        Verdict::Pass
    });

    let api = Api::new(&proxy.access, "client").or_fail();
    let reply = api.call(Method::POST, "/api/v1/namespaces", Some(&namespace)).or_fail();

    assert_eq!(reply.status, 409);
}

#[test]
fn the_fault_proxy_streams_a_watch_until_it_is_cut() {
    let t = Case::new("watch");
    t.create_namespace();
    let proxy = t.proxy();
    let api = Api::new(&proxy.access, "client").or_fail();
    let mut events = api.list_and_watch(&t.expand("/api/v1/namespaces/$NS/secrets")).or_fail();

    t.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}}");
    assert_eq!(events.next().unwrap().at("/object/metadata/name"), "s");

    assert_eq!(proxy.cut_watches(), 1);
    assert_eq!(events.next(), None);
}

#[test]
fn the_delay_proxy_is_transparent_to_tls() {
    let t = Case::new("delay");
    let proxy = DelayProxy::start(&t.cluster().access, Duration::from_millis(20)).or_fail();
    let kubectl = t.program("kubectl").access(&proxy.access);
    kubectl.args(&["get", "clusterroles"]).run().succeeds().says("cluster-admin");
}
