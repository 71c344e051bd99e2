//! The order of a deploy, and workloads that follow their configuration.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

#[test]
fn a_wave_starts_only_when_the_one_before_is_ready() {
    let t = Case::new("waves");
    let mut crd = widget_crd(&["size"]);
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = status.clone();
        version["subresources"] = json!({"status": {}});
    }
    let argo = "argocd.argoproj.io/sync-wave";
    let objects = [
        plain("ten").annotated("slipway.dev/wave", "10").annotated(argo, "-5"),
        plain("two").annotated(argo, "2"),
        plain("zero"),
        widget("gate", json!({"size": 1})).annotated("slipway.dev/wave", "-1"),
        crd,
        namespace("$NS"),
    ];
    let rule = "[[rules]]\ngroup = '$GROUP'\nkind = 'Widget'\nready = [{ condition = 'Open' }]";
    let deploy =
        t.with_manifest("deploy", &bundle(&objects), &["-n", "$NS"]).settings(rule).spawn();
    eventually("the deploy waits for the gate", || {
        deploy.output().lines().any(|line| line.contains("/gate") && line.contains("Open"))
    });
    assert!(!t.exists("ConfigMap/zero"));
    t.take_writes();
    t.patch_status("Widget/gate", json!({"conditions": [{"type": "Open", "status": "True"}]}));
    deploy.wait().succeeds();
    assert_eq!(t.take_writes(), ["configmaps/zero", "configmaps/two", "configmaps/ten"]);
}

#[test]
fn a_workload_that_asks_for_it_rolls_with_the_configuration_that_it_uses() {
    let t = in_namespace("roll");
    let user = |name: &str| {
        deployment(name)
            .with("spec.replicas", 0)
            .with(
                CONTAINERS,
                containers_with("envFrom", json!([{"configMapRef": {"name": "used"}}])),
            )
            .with(
                "spec.template.spec.volumes",
                json!([{"name": "v", "secret": {"secretName": "token"}}]),
            )
    };
    let updated = |[used, token, unused]: [&str; 3]| {
        let objects = [
            user("rolls").annotated("slipway.dev/roll-on-config", "true"),
            user("stays"),
            config("used", json!({"a": used})),
            secret("token", json!({"a": token})),
            config("unused", json!({"a": unused})),
        ];
        actions(&t.on("deploy", &objects, &["-o", "json"]).succeeds().json())
    };
    let template = || t.get("Deployment/rolls").at("/spec/template").clone();
    updated(["1", "1", "1"]);
    let first = template();
    assert_eq!(updated(["1", "1", "2"]), ["update ConfigMap/unused"]);
    assert_eq!(updated(["2", "1", "2"]), ["update ConfigMap/used", "update Deployment/rolls"]);
    assert_ne!(template(), first);
    assert_eq!(updated(["2", "2", "2"]), ["update Deployment/rolls", "update Secret/token"]);
}
