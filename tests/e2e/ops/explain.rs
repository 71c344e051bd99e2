//! Each cause is followed to the thing that a person must mend.

use super::support::*;
use crate::teardown::support::*;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_strangers_namespace_is_held_by_an_object_whose_finalizer_someone_set() {
    let t = Case::new("explain-ns");
    t.create_namespace();
    t.apply(&bare("v1", "Secret", "theirs", "labels: {team: other}"));
    hold(&t, "Secret/theirs");
    t.delete("Namespace/$NS");
    t.await_object("Secret/theirs", is_terminating);
    t.take_audit();

    let cause = "finalizers: example.com/hold (set by tester)";
    t.slipway(&["explain", "Namespace/$NS"]).succeeds().says("Secret/$NS/theirs").says(cause);
    let stuck = t.slipway(&["explain", "--stuck", "-ojson"]).succeeds().json();
    let is_ours = |object: &Value| object["namespace"] == t.names.namespace;
    let group = stuck.items("/causes").iter().find(|it| it.items("/objects").iter().any(is_ours));
    assert_eq!(group.map(|it| it.text_or_empty("/cause")), Some(cause), "{stuck:#}");
    assert!(!t.take_audit().iter().any(|entry| entry.user == "admin" && entry.is_write()));

    let advice = t.slipway(&["explain", "Namespace/$NS", "-ojson"]).succeeds().json();
    for command in next(&advice) {
        paste(&t, command).succeeds();
    }
    t.await_gone("Namespace/$NS");
    t.slipway(&["explain", "Namespace/$NS"]).succeeds().says("does not exist");
    t.slipway(&["explain", "Nonsense/x"]).exits(2).says("serves no kind Nonsense");
}

#[test]
fn a_mounted_claim_names_the_pod_and_its_workload() {
    let t = Case::new("explain-claim");
    t.create_namespace();
    t.apply(&bundle(&[CLAIM, MOUNTS_CLAIM]));
    let pod = await_mounting_pod(&t);
    t.delete("PersistentVolumeClaim/data");

    let run = t.slipway(&["explain", "PersistentVolumeClaim/$NS/data", "-ojson"]).succeeds();
    let advice = run.says(&format!("Pod/$NS/{pod} of Deployment/$NS/db still mounts it")).json();

    paste(&t, next(&advice)[0]).succeeds();
    t.await_gone("PersistentVolumeClaim/data");
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_dead_admission_webhook_is_followed_to_its_backend_by_explain_a_preview_and_doctor() {
    let t = Case::new("explain-hook");
    t.create_namespace();
    t.deploy(CONFIG, &[]).succeeds();
    t.apply(&bundle(&[
        &service("guard"),
        &scaled_to_zero("guard"),
        &delete_webhook("", "configmaps"),
    ]));
    await_refusal_of_delete(&t, "configmap/config");
    let chain = "ValidatingWebhookConfiguration/$STACK is down, since \
                 Service/$NS/guard has no endpoints: it selects Deployment/$NS/guard, which is scaled to 0";

    t.slipway(&["explain", "ConfigMap/$NS/config"]).succeeds().says(chain);
    t.slipway(&["doctor"]).says(chain);
    foretold_teardown(&t, &[], 1)
        .lists("deleted", &[])
        .explains("blocked", "ConfigMap/config", chain)
        .has_line("next", "scale Deployment guard --replicas=1");

    t.delete("ValidatingWebhookConfiguration/$STACK");
}

/// The dead kind would hold up the deletion of every other test's namespace.
#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_dead_conversion_webhook_is_named_with_its_crd() {
    let t = Case::private("explain-convert").embedded();
    t.create_namespace();
    t.apply(&bundle(&[&crd("$GROUP", "Widget"), &widget("w"), &service("convert")]));
    let mut second = t.get("CRD/widgets.$GROUP").at("/spec/versions/0").clone();
    second["name"] = "v2".into();
    second["storage"] = false.into();
    let client = json!({"service": {"name": "convert", "namespace": "$NS"}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
    t.patch(
        "CRD/widgets.$GROUP",
        json!([{"op": "add", "path": "/spec/versions/-", "value": second},
               {"op": "add", "path": "/spec/conversion", "value": {"strategy": "Webhook", "webhook": webhook}}]),
    );
    let chain = "the conversion webhook of CustomResourceDefinition/widgets.$GROUP is down, \
                 since Service/$NS/convert has no endpoints: it selects no workload";

    t.slipway(&["doctor"]).says(chain);
    t.slipway(&["explain", "Widget/$NS/w"]).says(chain);
}

#[test]
fn when_kro_is_down_it_has_not_begun() {
    let t = Case::private("explain-down");
    t.deploy(&bundle(&[NAMESPACE, crate::teardown::kro::RGD, crate::teardown::kro::INSTANCE]), &[])
        .succeeds();
    t.cluster().kro.stop();

    let report = teardown(&t, &["--timeout=1s"], 1);

    report.explains("blocked", "App/app", "kro has not begun, since no child is terminating");
    assert!(!next(&report.json).iter().any(|it| it.contains("delete") || it.contains("release")));
    t.slipway(&["explain", "App/$NS/app"]).succeeds().says("kro has not begun");
}

#[test]
fn a_dead_operator_is_found_by_its_rights() {
    let t = Case::new("explain-operator");
    t.create_namespace();
    let rights = account_with_rights("default", "$NS", "$GROUP");
    t.apply(&bundle(&[
        &crd("$GROUP", "Widget"),
        &widget("w"),
        &rights,
        &scaled_to_zero("operator"),
    ]));
    hold(&t, "Widget/w");
    t.delete("Widget/w");

    let run = t.slipway(&["explain", "Widget.$GROUP/$NS/w", "-ojson"]).succeeds();
    let advice = run.says("Deployment/$NS/operator, which is scaled to 0").json();

    assert!(
        matches!(next(&advice)[..], [safe, last] if safe.contains(" scale ") && last.contains(" patch "))
    );
    finalize(&t, "Widget/w");
}

#[test]
fn a_worker_that_has_lost_its_rights_says_which_it_lacks() {
    let t = Case::new("explain-rights");
    t.create_namespace();
    t.deploy(CONFIG, &[]).succeeds();
    let powerless = t.access_as("ServiceAccount/default");
    let _worker = t.worker_with(|worker| worker.access(&powerless));

    t.teardown(&[])
        .exits(1)
        .says("it takes the right to get secrets")
        .never_says("names another place");
}
