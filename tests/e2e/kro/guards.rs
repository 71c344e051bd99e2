//! What kro must not be let at.

use super::graphs::*;
use slipway_tests::harness::*;

#[test]
fn an_occupied_child_namespace_blocks_prune_and_teardown_until_it_is_named() {
    let t = Case::new("occupied");
    t.create_namespace();
    let (tenant, outer) = (rgd("Tenant", &[space()]), rgd("Outer", &[inner("Tenant")]));
    let one = instance("Outer", "one", json!({"target": "$NS-child"}));
    t.deploy(&bundle(&[&tenant, &outer, &one]), &[]).succeeds();
    move_in(&t, "$NS-child");
    let (child, occupant) = ("Namespace/$NS-child", "Secret/$NS-child/theirs");

    t.plan(&bundle(&[&tenant, &outer]), &["--prune"]).says(child).says(occupant);
    t.deploy(&bundle(&[&tenant, &outer]), &["--prune"]).exits(1).says(child).says(occupant);
    t.slipway(&["teardown", "$STACK"]).exits(2).says(child).says(occupant);
    let blocked = t.teardown(&["-o", "json"]).exits(1).says(child).says(occupant).json();
    assert!(blocked["next"].to_string().contains("--let-kro-delete"), "{blocked}");
    assert_untouched(&t, &["Outer/one", "Tenant/one", child, occupant, "RGD/$STACK-tenant"]);

    t.teardown(&["--let-kro-delete", child]).succeeds().says(occupant);
    assert_gone(&t, &[child, "RGD/$STACK-tenant", "CRD/tenants.$GROUP", "CRD/outers.$GROUP"]);
}

#[test]
fn adopted_kept_and_other_stacks_children_block_and_forget_leaves_them_running() {
    let t = Case::new("protected");
    t.create_namespace();
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: adopted}, data: {own: theirs}}");
    let names = ["adopted", "kept", "claimed"];
    let [adopted, kept, claimed] = names.map(|name| instance("App", name, json!({})));
    let graph = rgd("App", &[config(OWN_NAME)]);
    t.deploy(&bundle(&[&graph, &adopted, &kept, &claimed]), &[]).succeeds();
    t.patch("ConfigMap/kept", json!({"metadata": {"labels": {"slipway.dev/keep": "receipt"}}}));
    let other = t.sibling("claimant");
    let mut theirs = core("ConfigMap", "claimed");
    theirs["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "kro"});
    other.deploy(&bundle(&[&theirs]), &["-n", &t.names.namespace]).succeeds();

    t.teardown(&[])
        .exits(1)
        .says("ConfigMap/$NS/adopted, but kro adopted it")
        .says("ConfigMap/$NS/kept, but it has the keep mark")
        .says(&format!("ConfigMap/$NS/claimed, but it belongs to stack {}", other.names.stack));

    t.teardown(&["--forget"]).succeeds().says("let go of App");
    for name in names {
        assert_untouched(&t, &[&format!("App/{name}"), &format!("ConfigMap/{name}")]);
        assert_eq!(t.get(&format!("App/{name}")).label("slipway.dev/stack"), None);
    }
    assert_untouched(&t, &["RGD/$STACK-app", "CRD/apps.$GROUP"]);
    t.slipway(&["list"]).succeeds().never_says("$STACK");
}

#[test]
fn only_an_edit_that_would_drop_a_protected_namespace_is_refused() {
    let t = Case::new("edits");
    t.create_namespace();
    let graph = rgd("Tenant", &[space(), config(OWN_NAME)]);
    let deploy = |graph: &Value, spec: Value, flags: &[&str]| {
        t.deploy(&bundle(&[graph, &instance("Tenant", "one", spec)]), flags)
    };
    let (child, occupant) = ("Namespace/$NS-child", "Secret/$NS-child/theirs");
    deploy(&graph, json!({"target": "$NS-child"}), &[]).succeeds();
    move_in(&t, "$NS-child");

    for (graph, spec) in [
        (&graph, json!({"target": "$NS-moved"})),
        (&graph, json!({"target": "$NS-child", "wanted": false})),
        (&rgd("Tenant", &[config(OWN_NAME)]), json!({"target": "$NS-child"})),
    ] {
        let refused = deploy(graph, spec, &[]).says(occupant).says("--let-kro-delete");
        assert!(!refused.status.success(), "{refused}");
    }
    assert_eq!(t.get("Tenant/one").at("/metadata/generation"), 1);
    assert_eq!(t.get("RGD/$STACK-tenant").at("/metadata/generation"), 1);

    let graph = rgd("Tenant", &[space(), config("renamed")]);
    deploy(&graph, json!({"target": "$NS-child", "text": "bye"}), &[]).succeeds();
    assert_eq!(t.get("ConfigMap/renamed").at("/data/text"), "bye");
    assert_untouched(&t, &[child, occupant]);

    deploy(&graph, json!({"target": "$NS-moved"}), &["--let-kro-delete", child]).succeeds();
    t.await_gone(occupant);
}

#[test]
fn two_stacks_share_an_rgd_only_with_equal_contents() {
    let t = Case::new("shared-rgd");
    let other = t.sibling("second");
    let graph = rgd("App", &[config(OWN_NAME)]);
    let mut wider = graph.clone();
    wider["spec"]["schema"]["spec"]["extra"] = "string".into();
    t.deploy(&bundle(&[&graph]), &[]).succeeds();

    let refused = other.deploy(&t.expand(&bundle(&[&wider])), &[]).says(&t.names.stack);
    assert!(!refused.status.success(), "{refused}");
    assert!(t.get("RGD/$STACK-app").at("/spec/schema/spec/extra").is_null());

    other.deploy(&t.expand(&bundle(&[&graph])), &[]).succeeds();
}
