//! CRDs whose versions change.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

const CRD: &str = "CustomResourceDefinition/widgets.$GROUP";

fn at_v2(name: &str, size: u32) -> Value {
    widget(name, json!({"size": size})).with("apiVersion", "$GROUP/v2")
}

fn only_version(index: usize) -> Value {
    let crd = widget_crd(&["size"]);
    let version = crd["spec"]["versions"][index].clone().with("storage", true);
    crd.with("spec.versions", json!([version]))
}

#[test]
fn a_removed_version_leaves_no_managed_fields_behind() {
    let t = in_namespace("retired");
    t.on("deploy", &[widget_crd(&["size"]), at_v2("ours", 1), at_v2("idle", 1)], &[]).succeeds();
    let theirs = |it: Value| bundle(&[it.with("metadata.namespace", "$NS")]);
    t.apply_as("stranger", &theirs(at_v2("theirs", 1)));
    t.apply_as("stranger", &theirs(object("$GROUP/v2", "Widget", "ours").labelled("seen", "yes")));

    let size = |size: u32| json!({"size": size});
    t.deploy_as_planned(&[only_version(0), widget("ours", size(2)), widget("idle", size(1))], &[]);
    let get = |name| t.get(&format!("/apis/$GROUP/v1/namespaces/$NS/widgets/{name}"));
    assert_eq!(
        (get("ours").number("/spec/size"), get("ours").label("seen")),
        (Some(2), Some("yes"))
    );
    for name in ["ours", "idle", "theirs"] {
        let entries = get(name).at("/metadata/managedFields").to_string();
        assert!(entries.contains("/v1") && !entries.contains("/v2"), "{name}: {entries}");
    }
    assert!(managers(&get("ours")).contains(&"stranger"));
}

#[test]
fn a_crd_change_that_would_strand_objects_is_refused_before_any_write() {
    let t = in_namespace("stranded");
    let first = [widget_crd(&["size"]), widget("w", json!({"size": 1}))];
    t.on("deploy", &first, &[]).succeeds();
    let refused = t.on("deploy", &[only_version(1), at_v2("w", 1), plain("c")], &[]).exits(2);
    refused.says("it removes v1, in which objects may be stored");
    let mut unserved = only_version(0);
    unserved["spec"]["versions"][0]["served"] = false.into();
    t.on("deploy", &[unserved, plain("c")], &[]).exits(2).says("it serves no version");
    assert!(!t.exists("ConfigMap/c") && t.get(CRD).items("/spec/versions").len() == 2);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn with_conversion_dead_the_stored_version_still_answers() {
    let t = Case::private("no-conversion");
    t.create_namespace();
    t.apply(&bundle(&[widget_crd(&["size"])]));
    let objects = [widget("w", json!({"size": 1}))];
    eventually("the kind is served", || t.on("deploy", &objects, &[]).status.success());
    let client = json!({"service": {"namespace": "$NS", "name": "gone"}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
    t.patch(CRD, json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    let preferred = ["get", "--raw", "/apis/$GROUP/v2/namespaces/$NS/widgets/w"];
    eventually("conversion fails", || t.kubectl(&preferred).stderr.contains("conversion webhook"));

    t.on("deploy", &[widget("w", json!({"size": 2}))], &["--timeout=20s"]).succeeds();
    t.slipway(&["status", "$STACK", "--exit-code"]).succeeds();
    t.teardown(&["--timeout=20s"]).succeeds();
    assert!(!t.exists("/apis/$GROUP/v1/namespaces/$NS/widgets/w"));
}
