//! A preview promises, and a remedy offers, only what can succeed.

use super::support::*;
use crate::production::activities::execute;
use crate::teardown::support::*;
use slipway_tests::harness::*;

#[test]
fn a_preview_shows_a_policys_denial_for_each_object_that_it_concerns() {
    let t = Case::new("remedy-policy");
    t.create_namespace();
    let names = ["a-free", "b-locked", "c-free", "d-locked"];
    t.deploy(&crate::engine::support::config_maps(&names, "1"), &[]).succeeds();
    t.apply(
        "{apiVersion: $POLICY_API, kind: ValidatingAdmissionPolicy, metadata: {name: $STACK},
  spec: {matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [DELETE], resources: [configmaps]}]},
    validations: [{expression: \"!oldObject.metadata.name.endsWith('-locked')\", message: it is locked}]}}
---
{apiVersion: $POLICY_API, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $STACK},
  spec: {policyName: $STACK, validationActions: [Deny],
    matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}}}}",
    );
    let dry_run = || t.kubectl(&["-n", "$NS", "delete", "configmap/b-locked", "--dry-run=server"]);
    eventually("the policy is in force", || dry_run().stderr.contains("it is locked"));

    let previewed = t.teardown(&["--preview", "-ojson"]);

    Report::of(&t, &previewed)
        .lists("deleted", &["ConfigMap/a-free", "ConfigMap/c-free"])
        .explains("blocked", "ConfigMap/b-locked", "it is locked")
        .explains("blocked", "ConfigMap/d-locked", "it is locked");
}

#[test]
fn no_escape_is_offered_for_a_namespace_that_a_keep_mark_holds() {
    let t = Case::new("remedy-keep");
    t.deploy(NAMESPACE, &[]).succeeds();
    t.apply(STRANGER);
    t.patch("Secret/theirs", json!({"metadata": {"labels": {"slipway.dev/keep": "yes"}}}));

    for flags in [&[][..], &["--delete-occupants=$NS"]] {
        let kept = teardown(&t, flags, 3);
        kept.explains("retained", "Namespace/$NS", "keep mark");
        assert!(!next(&kept.json).concat().contains("--delete-occupants"), "{:#}", kept.json);
    }
}

#[test]
fn one_namespace_of_a_live_stack_is_never_answered_with_the_whole_teardown() {
    let t = Case::new("remedy-alone");
    t.deploy(&bundle(&[NAMESPACE, CONFIG]), &[]).succeeds();
    t.apply(STRANGER);
    let mut input = json!({"stack": "$STACK", "namespace": "$NS"});
    let remedies = |input: &Value| {
        execute(&t, "TeardownNamespace", input).succeeds().json()["result"]["remedies"].take()
    };
    assert_eq!(remedies(&input), Value::Null, "the stack's own ConfigMap holds it");

    t.delete("ConfigMap/config");
    let offered = remedies(&input);
    assert_eq!(offered, json!([{"add": {"deleteOccupants": [t.expand("$NS")]}}]));
    input["deleteOccupants"] = offered[0]["add"]["deleteOccupants"].clone();
    remedies(&input);
    assert_gone(&t, &["Namespace/$NS"]);
}

#[test]
fn a_name_with_a_line_break_forges_no_line() {
    let t = Case::new("remedy-forged");
    t.create_namespace();
    let role = crate::apply::manifests::rbac("Role", "a\n::error::forged");
    for verb in ["plan", "deploy"] {
        let run = t.with_manifest(verb, &role.to_string(), &["-n", "$NS"]).run().succeeds();
        assert!(run.to_string().lines().all(|line| !line.trim_start().starts_with(':')), "{run}");
    }
}
