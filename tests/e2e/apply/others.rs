//! A deploy takes nothing that is another's, and cuts nothing from it.

use super::manifests::*;
use super::steps::*;
use slipway_tests::harness::*;

#[test]
fn an_object_of_another_live_helm_release_moves_only_with_take_over() {
    let t = in_namespace("other-helm");
    t.file("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    let kept = plain("kept").annotated("helm.sh/resource-policy", "keep");
    t.file("chart/templates/all.yaml", &bundle(&[plain("shared"), kept]));
    t.helm(&["install", "prod", "chart", "-n", "$NS"]).succeeds();

    for flags in [&[][..], &["--force-conflicts"]] {
        let refused = t.on("deploy", &[plain("shared")], flags).exits(1);
        refused.says("Helm release prod in namespace $NS").says("--take-over");
    }
    assert_eq!(t.get("ConfigMap/shared").label("slipway.dev/stack"), None);
    t.on("plan", &[plain("shared")], &["--take-over"]).succeeds().never_says("kubectl delete");

    t.helm(&["uninstall", "prod", "-n", "$NS", "--keep-history"]).succeeds();
    t.on("deploy", &[plain("kept")], &[]).succeeds();
}

#[test]
fn fluxs_labels_claim_an_object_while_its_kustomization_exists() {
    const GROUP: &str = "kustomize.toolkit.fluxcd.io";
    let t = in_namespace("other-flux");
    t.apply(&crate::teardown::support::crd(GROUP, "Kustomization"));
    t.await_object(&format!("CRD/kustomizations.{GROUP}"), |crd| {
        crd.condition("Established").is_some_and(|it| it["status"] == "True")
    });
    let theirs = plain("c")
        .labelled(&format!("{GROUP}/name"), "apps")
        .labelled(&format!("{GROUP}/namespace"), "$NS");
    t.apply(&bundle(&[object(&format!("{GROUP}/v1"), "Kustomization", "apps"), theirs]));

    t.on("deploy", &[plain("c")], &[]).exits(1).says("Flux's Kustomization");

    t.delete(&format!("Kustomization.{GROUP}/apps"));
    t.on("deploy", &[plain("c")], &[]).succeeds();
}

#[test]
fn fluxs_if_not_present_is_create_only_even_with_take_over() {
    let t = in_namespace("other-once");
    let holding = |word| {
        secret("s", json!({"k": word})).annotated("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent")
    };
    const OWNER: &str = "kustomize.toolkit.fluxcd.io/name";
    t.apply_as("kustomize-controller", &bundle(&[holding("real").labelled(OWNER, "apps")]));
    let real = t.get("Secret/s").at("/data").clone();

    t.on("deploy", &[holding("placeholder")], &["--take-over"]).succeeds();

    assert_eq!(t.get("Secret/s").at("/data"), &real);
    assert_eq!(t.get("Secret/s").label(OWNER), None, "Flux would prune it");
}

#[test]
fn no_write_of_a_crd_drops_a_field_that_an_object_uses() {
    let t = in_namespace("other-crd");
    t.on("deploy", &[widget_crd(&["size", "policy", "unused"])], &[]).succeeds();
    t.apply(&bundle(&[widget("theirs", json!({"size": 1, "policy": 2}))]));

    let refused = t.on("deploy", &[widget_crd(&["size"])], &["--force-conflicts"]).exits(2);
    refused.says("Widget.$GROUP/$NS/theirs").says(".spec.policy").never_says("unused");
    assert_eq!(t.get("Widget/theirs").at("/spec/policy"), 2);

    t.on("deploy", &[widget_crd(&["size", "policy"])], &[]).succeeds();
}

#[test]
fn a_declared_object_gives_up_only_the_fields_that_the_deploy_takes_out() {
    let t = in_namespace("other-own");
    let release = |fields: &[&str], spec| [widget_crd(fields), widget("w", spec)];
    t.on("deploy", &release(&["size", "old", "policy"], json!({"size": 1, "old": 1})), &[])
        .succeeds();
    t.patch("Widget/w", json!({"spec": {"policy": 2}}));

    let refused = t.on("deploy", &release(&["size"], json!({"size": 1})), &[]).exits(2);
    refused.says(".spec.policy").never_says("lacks .spec.old");

    t.on("deploy", &release(&["size", "policy"], json!({"size": 1})), &[]).succeeds();
    assert_eq!(t.get("Widget/w").at("/spec"), &json!({"size": 1, "policy": 2}));
}

#[test]
fn the_adoption_of_a_crd_that_is_newer_than_the_workers_discovery_drops_no_field() {
    let t = in_namespace("other-new-crd");
    t.on("deploy", &[plain("c")], &[]).succeeds();
    t.apply_as("kubectl-client-side-apply", &bundle(&[widget_crd(&["size", "policy"])]));
    t.await_object("CRD/widgets.$GROUP", |crd| {
        crd.condition("Established").is_some_and(|it| it["status"] == "True")
    });
    t.apply(&bundle(&[widget("theirs", json!({"size": 1, "policy": 2}))]));

    let narrow = [plain("c"), widget_crd(&["size"])];
    t.on("deploy", &narrow, &["--force-conflicts"]).exits(2).says(".spec.policy");

    assert_eq!(t.get("Widget/theirs").at("/spec/policy"), 2);
}

#[test]
fn a_pipe_that_gave_no_values_is_refused() {
    let t = in_namespace("other-pipe");
    t.file("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    t.file("chart/templates/all.yaml", &bundle(&[plain("c")]));
    let plan = |values: &str| {
        t.command(&["plan", "$STACK", "-n", "$NS", "--chart=chart", "--values", values])
    };

    let empty_pipe = || std::io::pipe().or_fail().0;
    let remote = ["plan", "$STACK", "--remote", "--chart=oci://127.0.0.1:9/chart", "--values"];
    for pipe in ["-", "/dev/stdin"] {
        plan(pipe).stdin_from(empty_pipe()).run().exits(2).says("gave nothing");
        t.command(&remote)
            .args(&[pipe, "--allow-inline-secrets"])
            .stdin_from(empty_pipe())
            .run()
            .exits(2)
            .says("gave nothing");
    }
    plan(&t.file("empty.yaml", "")).run().succeeds();
    plan("/dev/null").run().succeeds();
}
