//! Whatever finalizes or serves an object outlives it.

use super::support::*;
use slipway_tests::harness::*;

const OPERATOR: [&str; 5] = [
    "Deployment/operator",
    "ServiceAccount/operator",
    "ClusterRoleBinding/$STACK",
    "ClusterRole/$STACK",
    "CRD/widgets.$GROUP",
];

fn deploy_operator(t: &Case, more: &[&str]) {
    let (definition, rights) =
        (crd("$GROUP", "Widget"), account_with_rights("operator", "$NS", "$GROUP"));
    let operator = workload("Deployment", "operator", "$NS", "operator");
    t.deploy(&bundle(&[&[NAMESPACE, &definition, &rights, &operator], more].concat()), &[])
        .succeeds();
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_operator_outlives_its_custom_resources() {
    let t = Case::new("operator");
    deploy_operator(&t, &[&widget("w")]);
    hold(&t, "Widget/w");

    let teardown = t.command(&["teardown", "$STACK", "--yes"]).spawn();
    teardown.await_line("Widget.$GROUP/$NS/w to go");
    assert_standing(&t, &OPERATOR);
    assert_eq!(t.get("Widget/w").items("/metadata/finalizers"), [FINALIZER]);
    finalize(&t, "Widget/w");
    teardown.wait().succeeds();

    assert_deleted_in_order(
        &t,
        &[
            &["widgets/w"],
            &["deployments/operator"],
            &["serviceaccounts/operator", "clusterrolebindings/$STACK", "clusterroles/$STACK"],
            &["namespaces/$NS"],
            &["customresourcedefinitions/widgets.$GROUP"],
        ],
    );
    assert_gone(&t, &OPERATOR);
    assert_gone(&t, &["Namespace/$NS", RECORD]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn a_strangers_finalized_object_keeps_the_operator_running() {
    let t = Case::new("undeclared");
    deploy_operator(&t, &[]);
    let theirs = "Widget/default/$STACK";
    t.apply(&widget("$STACK").replace("$NS", "default"));
    hold(&t, theirs);

    preview(&t, &[]).lists("blocked", &["Widget/$STACK"]);
    teardown(&t, &[], 1)
        .lists("deleted", &[])
        .explains("blocked", "Widget/$STACK", "not this stack's")
        .explains("blocked", "Widget/$STACK", FINALIZER);
    assert_standing(&t, &OPERATOR);
    assert_standing(&t, &[theirs]);

    // With no finalizer it needs no operator, but it still needs its CRD.
    finalize(&t, theirs);
    foretold_teardown(&t, &[], 3)
        .lists("retained", &["CustomResourceDefinition/widgets.$GROUP"])
        .explains("retained", "CustomResourceDefinition/widgets.$GROUP", "default/$STACK");
    assert_standing(&t, &[theirs]);
    assert_gone(&t, &["Deployment/operator"]);
}

#[test]
fn webhooks_go_before_their_backends() {
    let t = Case::new("webhook");
    t.create_namespace();
    let hook = |kind: &str| {
        format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: {kind}WebhookConfiguration,
  metadata: {{name: $STACK}},
  webhooks: [{{name: hook.$GROUP, sideEffects: None, admissionReviewVersions: [v1],
    clientConfig: {{service: {{name: backend, namespace: $NS}}}},
    rules: [{{apiGroups: [$GROUP], apiVersions: [v1], resources: ['*'], operations: ['*']}}]}}]}}"
        )
    };
    let backend = workload("Deployment", "backend", "$NS", "default");
    let stack = bundle(&[&backend, &service("backend"), &hook("Validating"), &hook("Mutating")]);
    t.deploy(&stack, &["--no-wait"]).succeeds();

    foretold_teardown(&t, &[], 0);

    let hooks = ["validatingwebhookconfigurations/$STACK", "mutatingwebhookconfigurations/$STACK"];
    assert_deleted_in_order(&t, &[&hooks, &["deployments/backend", "services/backend"]]);
}

/// Its Service has no endpoints, so it never answers.
const API_SERVICE: &str = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService,
  metadata: {name: v1.$GROUP},
  spec: {group: $GROUP, version: v1, groupPriorityMinimum: 1000, versionPriority: 10,
    insecureSkipTLSVerify: true, service: {name: backend, namespace: $NS}}}";

/// These share a sandbox of their own, because a dead APIService breaks discovery for everyone.
#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn api_services_go_first_and_a_dead_one_keeps_namespaces() {
    let owner = Case::private("apiservice");
    let (t, hung) = (owner.sibling("doubt"), owner.sibling("hung"));
    for stack in [&t, &hung] {
        stack.deploy(&bundle(&[NAMESPACE, CONFIG]), &[]).succeeds();
    }
    let stack = bundle(&[NAMESPACE, &service("backend"), API_SERVICE]);
    owner.deploy(&stack, &["--no-wait"]).succeeds();
    hung.delete("Namespace/$NS");
    hung.await_object("Namespace/$NS", |namespace| {
        let condition = namespace.condition("NamespaceDeletionDiscoveryFailure");
        condition.is_some_and(|condition| condition["status"] == "True")
    });

    foretold_teardown(&t, &[], 3).lists("deleted", &["ConfigMap/config"]).explains(
        "retained",
        "Namespace/$NS",
        &owner.names.group,
    );
    assert_standing(&t, &["Namespace/$NS"]);
    teardown(&hung, &["--timeout", "1s"], 1)
        .explains("blocked", "Namespace/$NS", "NamespaceDeletionDiscoveryFailure")
        .explains("blocked", "Namespace/$NS", &owner.names.group);

    teardown(&owner, &[], 0);
    assert_deleted_in_order(&owner, &[&["apiservices/v1.$GROUP"], &["services/backend"]]);
    t.slipway(&["retry", "$STACK"]).succeeds();
    assert_gone(&t, &["Namespace/$NS"]);
}
