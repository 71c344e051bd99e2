//! RGDs, the CRDs that they generate, and a stack that holds kro itself.

use super::crds::{leave_at_once, sharing};
use super::support::*;
use slipway_tests::harness::*;
use slipway_tests::sandbox::Options;

pub const RGD: &str = "{apiVersion: kro.run/v1alpha1, kind: ResourceGraphDefinition,
  metadata: {name: $STACK},
  spec: {schema: {group: $GROUP, apiVersion: v1alpha1, kind: App, spec: {text: string | default=hi}},
    resources: [
      {id: config, template: {apiVersion: v1, kind: ConfigMap,
        metadata: {name: '${schema.metadata.name}'}, data: {text: '${schema.spec.text}'}}}]}}";
pub const INSTANCE: &str =
    "{apiVersion: $GROUP/v1alpha1, kind: App, metadata: {name: app, namespace: $NS}, spec: {}}";
const DEFINITIONS: [&str; 2] = ["RGD/$STACK", "CRD/apps.$GROUP"];
const LISTED_RGD: &str = "ResourceGraphDefinition/$STACK";
const LISTED_CRD: &str = "CustomResourceDefinition/apps.$GROUP";

#[test]
fn an_instance_and_its_children_go_then_the_namespace_the_rgd_and_its_crd() {
    let t = Case::new("kro-phases");
    t.deploy(&bundle(&[INSTANCE, RGD, NAMESPACE]), &[]).succeeds();
    hold(&t, "ConfigMap/app");
    let all = ["App/app", "ConfigMap/app", "Namespace/$NS", LISTED_RGD, LISTED_CRD];
    preview(&t, &[]).lists("deleted", &all);

    teardown(&t, &["--timeout", "1s"], 1);
    t.await_object("ConfigMap/app", is_terminating);
    teardown(&t, &["--timeout", "1s"], 1).explains("blocked", "ConfigMap/app", FINALIZER);
    assert_standing(&t, &["Namespace/$NS", "RGD/$STACK"]);
    finalize(&t, "ConfigMap/app");
    t.slipway(&["retry", "$STACK", "--timeout", "3m"]).succeeds();

    assert_deleted_in_order(
        &t,
        &[
            &["apps/app"],
            &["namespaces/$NS"],
            &["resourcegraphdefinitions/$STACK"],
            &["customresourcedefinitions/apps.$GROUP"],
        ],
    );
    assert_gone(&t, &["Namespace/$NS", "RGD/$STACK", "CRD/apps.$GROUP", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_rgd_stays_for_a_retained_namespace_and_for_an_instance_anywhere() {
    let t = Case::new("kro-gates");
    t.deploy(&bundle(&[NAMESPACE, RGD]), &[]).succeeds();
    t.apply(STRANGER);
    foretold_teardown(&t, &[], 3).explains("retained", LISTED_RGD, "Namespace/$NS must go first");

    t.delete("Secret/theirs");
    let theirs = "App/default/$STACK";
    t.apply(&INSTANCE.replace("app, namespace: $NS", "$STACK, namespace: default"));
    t.await_object("ConfigMap/default/$STACK", |_| true);
    foretold_teardown(&t, &[], 3).lists("deleted", &["Namespace/$NS"]).explains(
        "retained",
        LISTED_RGD,
        "App.$GROUP/default/$STACK",
    );
    assert_standing(&t, &DEFINITIONS);
    assert_standing(&t, &[theirs]);

    t.delete(theirs);
    t.slipway(&["retry", "$STACK"]).succeeds();
    assert_gone(&t, &DEFINITIONS);
}

#[test]
fn a_generated_crd_stays_once_another_rgd_claims_it() {
    let t = Case::new("kro-claimed");
    t.deploy(RGD, &[]).succeeds();
    foretold_teardown(&t, &["--keep-crds"], 3).lists("deleted", &[LISTED_RGD]);
    t.apply(&RGD.replace("name: $STACK", "name: $STACK-heir"));

    teardown(&t, &[], 0).explains("retained", LISTED_CRD, "$STACK-heir claims it");

    assert_standing(&t, &["CRD/apps.$GROUP", "RGD/$STACK-heir"]);
    t.delete("RGD/$STACK-heir");
}

#[test]
fn an_adopted_rgd_stays_with_its_crd() {
    let t = Case::new("kro-adopted");
    t.apply(RGD);
    t.deploy(RGD, &[]).succeeds();

    foretold_teardown(&t, &[], 0).lists("retained", &[LISTED_RGD]).lists("deleted", &[]);

    assert_standing(&t, &DEFINITIONS);
}

#[test]
fn of_two_that_leave_an_rgd_at_once_one_removes_it_and_its_crd() {
    let (t, joiner) = sharing("kro-shared", &[RGD]);
    assert_standing(&t, &DEFINITIONS);

    leave_at_once(&t, &joiner, &t.path("RGD/$STACK"));

    assert_gone(&t, &DEFINITIONS);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_namespace_that_kro_manages_is_never_claimed_nor_dropped_from_the_graph_unasked() {
    let t = Case::new("kro-child-ns");
    t.create_namespace();
    let home = "{apiVersion: v1, kind: Namespace, metadata: {name: $STACK-home}}";
    let with_home =
        RGD.replace("resources: [", &format!("resources: [{{id: home, template: {home}}},"));
    t.deploy(&bundle(&[&with_home, INSTANCE]), &[]).succeeds();
    t.apply(&STRANGER.replace("$NS", "$STACK-home"));

    let claimant = t.sibling("claimant");
    claimant.deploy(&t.expand(home), &[]).succeeds();
    assert_eq!(t.get("Namespace/$STACK-home").annotation(CREATED_BY), None);
    teardown(&claimant, &[], 0).lists("deleted", &[]);

    let without_home = bundle(&[RGD, INSTANCE]);
    t.deploy(&without_home, &[]).exits(1).says("--let-kro-delete Namespace/$STACK-home");
    assert_standing(&t, &["Namespace/$STACK-home", "Secret/$STACK-home/theirs"]);

    t.deploy(&without_home, &["--let-kro-delete", "Namespace/$STACK-home"]).succeeds();
    t.await_gone("Namespace/$STACK-home");
}

/// The Deployment stands for the sandbox's controller, which runs just as long as that does.
#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_stack_that_holds_kro_itself_removes_it_after_its_rgds() {
    let t = Case::private_with("kro-itself", Options { without_kro: true, ..Options::default() });
    let (kro, controller) = (&t.cluster().kro, "Deployment/$STACK-system/controller");
    let stack = bundle(&[
        INSTANCE,
        RGD,
        NAMESPACE,
        &workload("Deployment", "controller", "$STACK-system", "controller"),
        &account_with_rights("controller", "$STACK-system", "*"),
        &NAMESPACE.replace("$NS", "$STACK-system"),
        &kro.crds,
    ]);
    let deploy = t.with_manifest("deploy", &stack, &[]).spawn();
    eventually("kro is deployed", || t.exists(controller) || !deploy.is_running());
    kro.start().or_fail();
    deploy.wait().succeeds();

    t.apply(&RGD.replace("$STACK", "theirs").replace("kind: App", "kind: Other"));
    t.await_object("RGD/theirs", |rgd| rgd.at("/status/state") == "Active");
    teardown(&t, &[], 1).explains("blocked", "ResourceGraphDefinition/theirs", "not this stack's");
    assert_standing(&t, &[controller, "ClusterRoleBinding/$STACK", "RGD/theirs"]);
    t.delete("RGD/theirs");

    let retry = t.command(&["retry", "$STACK"]).spawn();
    eventually("kro is deleted", || {
        t.find(controller).is_none_or(|kro| is_terminating(&kro)) || !retry.is_running()
    });
    kro.stop();
    retry.wait().succeeds();

    assert_deleted_in_order(
        &t,
        &[
            &["apps/app"],
            &["namespaces/$NS"],
            &["resourcegraphdefinitions/$STACK"],
            &["deployments/controller"],
            &["clusterrolebindings/$STACK"],
            &["namespaces/$STACK-system"],
            &["customresourcedefinitions/apps.$GROUP"],
        ],
    );
    let left: Vec<_> = t.list("CRD").iter().map(|crd| crd.name().to_owned()).collect();
    assert_eq!(left, [t.expand("others.$GROUP")]);
}
