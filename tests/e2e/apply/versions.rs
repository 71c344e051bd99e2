//! CRDs whose versions change.

use super::manifests::*;
use super::steps::*;
use crate::teardown::support::{on_first_write, proxied_worker};
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;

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

const OLD: &str = "/apis/$GROUP/v1beta1/namespaces/$NS/widgets/w";
const NEW: &str = "/apis/$GROUP/v1/namespaces/$NS/widgets/w";

/// Deploys a Widget at `v1beta1`, which lacks the field `tier` of `v1`, and writes its status
/// there.
fn widget_of_two_schemas(stem: &str, stored: &str, tier: Value) -> Case {
    let t = in_namespace(stem);
    let number = json!({"type": "integer", "maximum": 100});
    let version = |name: &str, spec: Value| {
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let fields = json!({"spec": {"type": "object", "properties": spec}, "status": status});
        json!({"name": name, "served": true, "storage": name == stored, "subresources": {"status": {}},
               "schema": {"openAPIV3Schema": {"type": "object", "properties": fields}}})
    };
    let versions = json!([
        version("v1beta1", json!({"size": number, "count": number})),
        version("v1", json!({"size": number, "count": number, "tier": tier})),
    ]);
    t.apply(&bundle(&[widget_crd(&[]).with("spec.versions", versions)]));
    let old = [widget("w", json!({"size": 1})).with("apiVersion", "$GROUP/v1beta1")];
    eventually("the kind is served", || t.on("deploy", &old, &["--no-wait"]).status.success());
    t.patch_status(OLD, json!({"first": 1}));
    t
}

#[test]
fn a_controller_at_a_version_without_a_defaulted_field_blocks_no_change() {
    let t =
        widget_of_two_schemas("two-schemas", "v1", json!({"type": "string", "default": "basic"}));
    let sized = |size: u32| [widget("w", json!({"size": size}))];
    for size in [2, 3] {
        let plan = t.deploy_as_planned(&sized(size), &["--no-wait"]);
        assert_eq!(changed_paths(&plan, "w"), [".spec.size"]);
    }
    t.patch_status(OLD, json!({"second": 2}));
    t.deploy_as_planned(&sized(4), &["--no-wait"]);

    let live = t.get(NEW);
    assert_eq!(live.at("/spec"), &json!({"size": 4, "tier": "basic"}));
    let entries = live.items("/metadata/managedFields");
    let theirs: Vec<_> = entries.iter().filter(|it| it["manager"] == "tester").collect();
    assert_eq!(theirs.len(), 1, "{entries:#?}");
    for field in ["f:first", "f:second"] {
        assert!(theirs[0]["fieldsV1"]["f:status"][field].is_object(), "{entries:#?}");
    }

    t.patch(OLD, json!({"spec": {"count": 7}}));
    t.slipway(&["drift", "$STACK"]).succeeds();
    assert_eq!(actions(&t.on("plan", &sized(4), &["-ojson"]).succeeds().json()), [""; 0]);
}

#[test]
fn preflight_still_refuses_a_bad_change_to_an_object_of_two_schemas() {
    let t = widget_of_two_schemas("two-checked", "v1beta1", json!({"type": "string"}));
    t.patch(OLD, json!({"spec": {"count": 7}}));
    let before = t.get(NEW);
    let deploy = |spec: Value| t.on("deploy", &[widget("w", spec), plain("c")], &["--no-wait"]);

    deploy(json!({"tier": "gold", "sise": 2})).exits(2).says(".spec.sise");
    deploy(json!({"tier": "gold", "size": 101})).exits(2).says("less than or equal to 100");
    let contested = json!({"tier": "gold", "count": 8});
    deploy(contested.clone()).exits(1).says("tester").says(".spec.count");
    assert_eq!(t.get(NEW), before);
    assert!(!t.exists("ConfigMap/c"));

    t.on("deploy", &[widget("w", contested)], &["--no-wait", "--force-conflicts"]).succeeds();
    let live = t.get(NEW);
    assert_eq!((live.number("/spec/count"), live.number("/spec/size")), (Some(8), None));
}

#[test]
fn a_write_at_the_old_version_after_the_dry_run_blocks_no_change() {
    let t = widget_of_two_schemas("two-raced", "v1", json!({"type": "string", "default": "basic"}));
    let (proxy, _worker) = proxied_worker(&t);
    let deploy = |size: u32| t.on("deploy", &[widget("w", json!({"size": size}))], &["--no-wait"]);
    deploy(2).succeeds();
    let controller = t.api().clone();
    let status = t.expand(&format!("{OLD}/status"));
    on_first_write(&proxy, t.expand(NEW), move |_| {
        controller.patch(&status, &json!({"status": {"second": 2}})).or_fail();
        Verdict::Pass
    });

    deploy(3).succeeds();

    let live = t.get(NEW);
    assert_eq!((live.number("/spec/size"), live.number("/status/second")), (Some(3), Some(2)));
}
