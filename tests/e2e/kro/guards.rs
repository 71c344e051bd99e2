//! What kro must not be let at.

use super::graphs::*;
use slipway_tests::harness::*;

#[test]
#[ignore = "is slow, so .ci/run runs it"]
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
#[ignore = "is slow, so .ci/run runs it"]
fn adopted_kept_and_other_stacks_children_block_and_forget_leaves_them_running() {
    let t = Case::new("protected");
    t.create_namespace();
    t.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: adopted}, data: {own: theirs}}");
    let names = ["adopted", "kept", "claimed"];
    let [adopted, kept, claimed] = names.map(|name| instance("App", name, json!({})));
    let graph = rgd("App", &[config(OWN_NAME)]);
    t.deploy(&bundle(&[&graph, &adopted, &kept, &claimed]), &[]).succeeds();
    // A write within the second of the instance's birth would make the child look older than it.
    std::thread::sleep(std::time::Duration::from_secs(1));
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

/// A node whose ConfigMap has a keep mark.
fn receipt() -> Value {
    let mut node = config("receipt");
    node["template"]["metadata"]["labels"] = json!({"slipway.dev/keep": "receipt"});
    node
}

/// The RGD `Tenant`, another object, and an instance `one` whose child is `$NS-child`.
fn tenant_beside(other: Value) -> [Value; 3] {
    [rgd("Tenant", &[space()]), other, instance("Tenant", "one", json!({"target": "$NS-child"}))]
}

#[test]
fn the_child_of_an_instance_that_stays_is_an_occupant() {
    let t = Case::new("staying");
    t.create_namespace();
    let mut guest = config("guest");
    guest["template"]["metadata"]["namespace"] = "${schema.spec.target}".into();
    let [tenant, app, one] = tenant_beside(rgd("App", &[guest]));
    t.deploy(&bundle(&[&tenant, &app, &one]), &[]).succeeds();
    let mut kept = instance("App", "kept", json!({"target": "$NS-child"}));
    kept["metadata"]["labels"] = json!({"slipway.dev/keep": "receipt"});
    t.deploy(&bundle(&[&tenant, &app, &one, &kept]), &[]).succeeds();

    t.teardown(&[]).exits(1).says("it holds ConfigMap/$NS-child/guest");

    assert_untouched(&t, &["Tenant/one", "ConfigMap/$NS-child/guest"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn an_instance_in_a_child_namespace_keeps_it_for_the_sake_of_its_own_children() {
    let t = Case::new("within");
    t.create_namespace();
    let mut receipt = receipt();
    receipt["template"]["metadata"]["namespace"] = "$NS".into();
    let [tenant, app, one] = tenant_beside(rgd("App", &[receipt]));
    t.deploy(&bundle(&[&tenant, &app, &one]), &[]).succeeds();
    let mut inside = instance("App", "inside", json!({}));
    inside["metadata"]["namespace"] = "$NS-child".into();
    t.deploy(&bundle(&[&tenant, &app, &one, &inside]), &[]).succeeds();

    let moved = instance("Tenant", "one", json!({"target": "$NS-moved"}));
    let refused = t.deploy(&bundle(&[&tenant, &app, &moved, &inside]), &[]).exits(1);
    refused.says("kro would delete ConfigMap/$NS/receipt");
    t.teardown(&["--forget"]).succeeds();

    assert_untouched(&t, &["Tenant/one", "App/$NS-child/inside", "ConfigMap/receipt"]);
}

#[test]
fn one_short_name_does_not_let_the_children_of_two_instances_go() {
    let t = Case::new("short-name");
    t.create_namespace();
    t.apply(&bundle(&[&core("Namespace", "$NS-other")]));
    let (graph, here) = (rgd("App", &[receipt()]), instance("App", "one", json!({})));
    let mut there = here.clone();
    there["metadata"]["namespace"] = "$NS-other".into();
    t.deploy(&bundle(&[&graph, &here, &there]), &[]).succeeds();

    let flags = ["--prune", "--let-kro-delete", "ConfigMap/receipt"];
    t.deploy(&bundle(&[&graph]), &flags).exits(1).says("could mean");

    assert_untouched(&t, &["App/one", "App/$NS-other/one"]);
}

#[test]
fn instances_that_outlived_their_rgd_are_guarded_against_a_different_one() {
    let t = Case::new("outlived");
    t.create_namespace();
    let [mut tenant, first, mut one] = tenant_beside(core("ConfigMap", "first"));
    // An RGD of a later wave is judged a second time, after the record has been told of it.
    for object in [&mut tenant, &mut one] {
        object["metadata"]["annotations"] = json!({"slipway.dev/wave": "1"});
    }
    t.deploy(&bundle(&[&first, &tenant, &one]), &["-n", "$NS"]).succeeds();
    move_in(&t, "$NS-child");
    t.delete("RGD/$STACK-tenant");
    t.await_gone("RGD/$STACK-tenant");

    let without = rgd("Tenant", &[config(OWN_NAME)]);
    t.deploy(&bundle(&[&without, &one]), &[]).exits(1).says("Secret/$NS-child/theirs");
    assert_gone(&t, &["RGD/$STACK-tenant"]);

    t.deploy(&bundle(&[&first, &tenant, &one]), &["-n", "$NS"]).succeeds();
    assert_untouched(&t, &["Namespace/$NS-child"]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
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
#[ignore = "is slow, so .ci/run runs it"]
fn an_edit_that_renames_a_claim_is_refused_until_the_claim_is_named() {
    let t = Case::new("renamed-claim");
    t.create_namespace();
    let mut claim = core("PersistentVolumeClaim", "${schema.spec.target}");
    claim["spec"] =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let graph = rgd("App", &[node("data", claim)]);
    let deploy = |name: &str, flags: &[&str]| {
        let flags = [&["--no-wait"], flags].concat();
        t.deploy(&bundle(&[&graph, &instance("App", "one", json!({"target": name}))]), &flags)
    };
    let old = "PersistentVolumeClaim/old";
    deploy("old", &[]).succeeds();
    t.await_object(old, |_| true);

    deploy("new", &[]).exits(1).says("PersistentVolumeClaim/$NS/old (it may hold data");
    assert_untouched(&t, &[old]);

    deploy("new", &["--let-kro-delete", old]).succeeds();
    t.await_gone(old);

    let new = "PersistentVolumeClaim/new";
    t.await_object(new, |_| true);
    t.slipway(&["rollback", "$STACK", "--no-wait"]).exits(1).says("--let-kro-delete");
    assert_untouched(&t, &[new]);
    t.slipway(&["rollback", "$STACK", "--no-wait", "--let-kro-delete", new]).succeeds();
    t.await_object(old, |_| true);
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
