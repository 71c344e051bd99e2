//! What kro would delete because of an apply.

use crate::model::Cluster;
use crate::objects::*;
use serde_json::{Value, json};
use slipway_policy::identity::ObjectName;
use slipway_policy::kro;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{
    KeepReason, Removal, RemovalFacts, RemovalPurpose, RemovalRequest, UnknownFact,
};

const APP: &str = "App/n/one";
const TENANT: &str = "Namespace/tenant";
const RECEIPT: &str = "ConfigMap/n/receipt";

fn space(name: &str) -> Value {
    let template = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    json!({"id": "space", "includeWhen": ["${schema.spec.wanted}"], "template": template})
}

fn app(target: &str, wanted: bool) -> Object {
    ours(APP).with("spec", json!({"target": target, "wanted": wanted}))
}

/// The protected children that kro may delete.
fn losses(objects: Vec<Object>, current: Option<&Object>, edited: &Object) -> Vec<String> {
    losses_despite(&[], objects, current, edited)
}

/// The protected children that kro may delete, and that `--let-kro-delete` does not name.
fn losses_despite(
    let_kro_delete: &[ObjectName],
    objects: Vec<Object>,
    current: Option<&Object>,
    edited: &Object,
) -> Vec<String> {
    let (cluster, us) = (Cluster::of(objects), stack("ours"));
    let removal = Removal::keeping_everything(
        RemovalRequest { let_kro_delete, ..RemovalRequest::new(us.clone(), RemovalPurpose::Prune) },
        cluster.inventory(&us),
    );
    let losses =
        cluster.decide(&mut RemovalFacts::default(), |it| removal.kro_losses(it, current, edited));
    let name = |keep_reason: &KeepReason| match keep_reason {
        KeepReason::KroCascades(child, _) => child.to_string(),
        other => other.to_string(),
    };
    losses.protected.iter().map(name).collect()
}

#[test]
fn the_apply_set_id_is_the_one_that_kro_computes() {
    // `printf one.n.App.kro.run | openssl dgst -binary -sha256 | basenc --base64url`
    assert_eq!(
        kro::apply_set_id(&key(APP)),
        "applyset-moQ7QdBLKhNs_l_JDp0IMtJY2qMCSElwnAnzkq2dhgY-v1"
    );
}

#[test]
fn a_new_instance_may_not_prune_what_an_earlier_one_left() {
    let left = || strangers(TENANT).child_of(APP).labelled(kro::INSTANCE_ID, "the earlier one");
    for (name, new, is_occupied, is_refused) in [
        ("${schema.spec.target}", app("other", true), true, true),
        ("${schema.spec.target}", app("other", true), false, false),
        ("${schema.spec.target}", app("tenant", true), true, false),
        ("ten${schema.spec.target}", app("ant", true), true, false),
        ("${schema.spec.target}", app("tenant", false), true, true),
        ("${schema.spec.target.lowerAscii()}", app("tenant", true), true, true),
    ] {
        let mut objects = vec![graph(json!([space(name)])), left()];
        objects.extend(is_occupied.then(|| strangers("Secret/tenant/theirs")));
        let expected = &[TENANT][..usize::from(is_refused)];
        assert_eq!(losses(objects, None, &new), expected, "{name} for {}", new.0["spec"]);
    }
}

#[test]
fn an_edit_may_not_drop_a_namespace_that_holds_what_must_stay() {
    let current = app("tenant", true).reconciled("Namespace,Secret", "tenant");
    let inside = "Secret/tenant/s";
    for (occupant, target, is_refused) in [
        (strangers(inside), "tenant", false),
        (strangers(inside), "other", true),
        (ours(inside), "other", true),
        (strangers(inside).child_of(APP), "other", false),
        (strangers(inside).child_of(APP).kept(), "other", true),
    ] {
        // A later kro has no `node-id` label, and that must not open the guard.
        let child = strangers(TENANT).child_of(APP);
        let objects =
            vec![graph(json!([space("${schema.spec.target}")])), current.clone(), child, occupant];
        let expected = &[TENANT][..usize::from(is_refused)];
        assert_eq!(losses(objects, Some(&current), &app(target, true)), expected);
    }
}

/// An RGD whose one node, `config`, is a ConfigMap of this name.
fn config_graph(name: &str) -> Object {
    let template = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    graph(json!([{"id": "config", "template": template}]))
}

fn receipt() -> Object {
    strangers(RECEIPT).child_of(APP).labelled(kro::NODE_ID, "config")
}

#[test]
fn an_edit_of_an_instance_may_not_surely_drop_a_child_with_a_keep_mark() {
    let current = app("receipt", true).reconciled("ConfigMap", "");
    for (name, child, edited, is_refused) in [
        ("${schema.spec.target}", receipt().kept(), app("other", true), true),
        ("${schema.spec.target}", receipt(), app("other", true), false),
        ("${schema.spec.target}", receipt().kept(), app("receipt", false), false),
        ("${schema.spec.target}", receipt().kept().terminating(), app("other", true), false),
        ("${schema.spec.target + ''}", receipt().kept(), app("other", true), false),
    ] {
        let objects = vec![config_graph(name), current.clone(), child];
        let expected = &[RECEIPT][..usize::from(is_refused)];
        assert_eq!(losses(objects, Some(&current), &edited), expected, "{name}");
    }
}

#[test]
fn an_edit_may_not_drop_a_claim_or_what_is_not_the_instances_own() {
    let claim = "PersistentVolumeClaim/n/data";
    let (current, edited) = (config_graph("receipt"), graph(json!([])));
    let instance = app("receipt", true).reconciled("ConfigMap,PersistentVolumeClaim", "");
    let adopted = receipt().with("metadata.creationTimestamp", json!(at(-2000)));
    for (child, is_refused) in [
        (receipt(), false),
        (adopted, true),
        (receipt().of_stack("theirs"), true),
        (receipt().of_stack("ours"), true),
        (strangers(claim).child_of(APP).labelled(kro::NODE_ID, "data"), true),
    ] {
        let id = child.key().to_string();
        let objects = vec![current.clone(), instance.clone(), child];
        let expected = &[id.as_str()][..usize::from(is_refused)];
        assert_eq!(losses(objects.clone(), Some(&current), &edited), expected);
        let named: ObjectName = id.parse().unwrap();
        assert!(losses_despite(&[named], objects, Some(&current), &edited).is_empty(), "{id}");
    }
}

#[test]
fn an_edit_may_not_drop_a_nested_instance_that_has_a_claim() {
    let (inner, claim) = ("App/n/inner", "PersistentVolumeClaim/n/data");
    let template = json!({"apiVersion": "kro.run/v1", "kind": "App", "metadata": {"name": "${schema.spec.target}"}});
    let current = app("inner", true).reconciled("App.kro.run", "");
    let nested = strangers(inner).child_of(APP).labelled(kro::NODE_ID, "inner");
    let objects = vec![
        graph(json!([{"id": "inner", "template": template}])),
        current.clone(),
        nested.reconciled("PersistentVolumeClaim", ""),
        strangers(claim).child_of(inner),
    ];
    let shown = [inner, claim].map(|id| (key(id).to_string(), false));
    assert_eq!(planned(objects.clone(), &current, &app("other", true)), shown);
    assert_eq!(losses(objects, Some(&current), &app("other", true)), [claim]);
}

const CLAIM: &str = "PersistentVolumeClaim/n/old";

fn claim_node(name: &str) -> Value {
    let template =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}});
    json!({"id": "data", "template": template})
}

fn claim_of(instance: &str) -> Object {
    strangers(CLAIM).child_of(instance).labelled(kro::NODE_ID, "data")
}

/// What a plan says that kro would delete, each with whether that is unverified.
fn planned(objects: Vec<Object>, current: &Object, edited: &Object) -> Vec<(String, bool)> {
    let (cluster, us) = (Cluster::of(objects), stack("ours"));
    let request = RemovalRequest::new(us.clone(), RemovalPurpose::Prune);
    let removal = Removal::keeping_everything(request, cluster.inventory(&us));
    let items = cluster
        .decide(&mut RemovalFacts::default(), |it| removal.kro_would_delete(it, current, edited));
    items.unwrap().iter().map(|item| (item.key.to_string(), item.unverified)).collect()
}

#[test]
fn a_claim_is_guarded_whichever_way_its_name_comes_from_the_instance() {
    let named = |name: &str| app(name, true).labelled("disk", name);
    let current = named("old").reconciled("PersistentVolumeClaim", "");
    let sibling = config_graph("${schema.spec.target}").0["spec"]["resources"][0].clone();
    for (name, edited, is_unverified) in [
        ("${config.metadata.name}", named("new"), Some(false)),
        ("${config.metadata.name + ''}", named("new"), Some(true)),
        ("${config.metadata.name + ''}", named("old").with("spec.wanted", false), None),
        ("${schema.metadata.labels.disk}", named("old").labelled("disk", "new"), Some(false)),
        ("${schema.metadata.labels.disk}", named("old").labelled("team", "new"), None),
        (
            "${data.metadata.name}${data.metadata.name}${schema.spec.target}",
            named("new"),
            Some(true),
        ),
        ("${schema.spec.other.lowerAscii()}-config", named("new"), None),
    ] {
        let objects =
            vec![graph(json!([sibling, claim_node(name)])), current.clone(), claim_of(APP)];
        let shown = Vec::from_iter(is_unverified.map(|it| (CLAIM.to_owned(), it)));
        assert_eq!(planned(objects.clone(), &current, &edited), shown, "{name}");
        let refused = &[CLAIM][..usize::from(is_unverified == Some(false))];
        assert_eq!(losses(objects, Some(&current), &edited), refused, "{name}");
    }
}

#[test]
fn an_edit_is_followed_into_a_nested_instance_that_stays() {
    let inner = "App/n/inner";
    let current = app("old", true).reconciled("App.kro.run", "");
    for (passed, edited, is_unverified) in [
        ("${schema.spec.target}", app("new", true), Some(false)),
        ("${schema.spec.target + ''}", app("new", true), Some(true)),
        ("${schema.spec.target + ''}", app("old", false), None),
    ] {
        let spec = json!({"target": passed, "wanted": "${schema.spec.wanted}"});
        let template = json!({"apiVersion": "kro.run/v1", "kind": "App", "metadata": {"name": "inner"}, "spec": spec});
        let nested = strangers(inner).child_of(APP).labelled(kro::NODE_ID, "inner");
        let objects = vec![
            graph(
                json!([{"id": "inner", "template": template}, claim_node("${schema.spec.target}")]),
            ),
            current.clone(),
            nested.with("spec", current.0["spec"].clone()).reconciled("PersistentVolumeClaim", ""),
            claim_of(inner),
        ];
        let shown = Vec::from_iter(is_unverified.map(|it| (CLAIM.to_owned(), it)));
        assert_eq!(planned(objects.clone(), &current, &edited), shown, "{passed}");
        let refused = &[CLAIM][..usize::from(is_unverified == Some(false))];
        assert_eq!(losses(objects, Some(&current), &edited), refused, "{passed}");
    }
}

#[test]
fn a_nested_instance_keeps_its_claim_through_an_edit_that_does_not_rename_it() {
    let inner = "App/n/inner";
    let node = |id: &str, name: &str, disk: Value| {
        let (metadata, spec) = (json!({"name": name}), json!({"disk": disk}));
        let template =
            json!({"apiVersion": "kro.run/v1", "kind": "App", "metadata": metadata, "spec": spec});
        json!({"id": id, "template": template})
    };
    let data = claim_node("${schema.spec.disk.name}");
    let current = graph(json!([node("db", "inner", json!({"size": 1})), data]));
    let nested = strangers(inner).child_of(APP).labelled(kro::NODE_ID, "db");
    let nested = nested.with("spec", json!({"disk": {"size": 1, "name": "old"}}));
    let objects = vec![
        current.clone(),
        app("x", true).reconciled("App.kro.run", ""),
        nested.reconciled("PersistentVolumeClaim", ""),
        claim_of(inner),
    ];
    for (nodes, is_dropped) in [
        (json!([node("db", "inner", json!({"size": 2})), data]), false),
        (json!([node("db", "inner", json!({"name": "new"})), data]), true),
        (
            json!([
                node("db", "second", json!({"name": "new"})),
                node("legacy", "inner", json!({"size": 1})),
                data,
            ]),
            false,
        ),
    ] {
        let shown = Vec::from_iter(is_dropped.then(|| (CLAIM.to_owned(), false)));
        assert_eq!(planned(objects.clone(), &current, &graph(nodes.clone())), shown, "{nodes}");
    }
}

#[test]
fn labels_that_a_template_copied_from_its_instance_protect_no_child() {
    let (current, edited) = (config_graph("receipt"), graph(json!([])));
    let instance = strangers(APP).of_stack("theirs").reconciled("ConfigMap", "");
    let mut copy = receipt();
    for (name, value) in instance.0["metadata"]["labels"].as_object().unwrap() {
        copy = copy.labelled(name, value.as_str().unwrap());
    }
    for (child, is_refused) in
        [(copy.clone(), false), (copy.kept(), true), (receipt().of_stack("theirs"), true)]
    {
        let objects = vec![current.clone(), instance.clone(), child];
        let expected = &[RECEIPT][..usize::from(is_refused)];
        assert_eq!(losses(objects, Some(&current), &edited), expected);
    }
}

#[test]
fn an_edit_of_an_rgd_drops_a_child_with_a_keep_mark_only_if_that_is_named() {
    let (current, edited) = (config_graph("receipt"), graph(json!([])));
    let instance = app("receipt", true).reconciled("ConfigMap", "");
    let objects = vec![current.clone(), instance, receipt().kept()];
    assert_eq!(losses(objects.clone(), Some(&current), &edited), [RECEIPT]);

    let named: ObjectName = RECEIPT.parse().unwrap();
    assert!(losses_despite(&[named], objects, Some(&current), &edited).is_empty());
}

#[test]
fn an_instance_whose_children_cannot_be_listed_hides_no_other_instances_claim() {
    let (current, edited) = (graph(json!([claim_node("old")])), graph(json!([])));
    let mut cluster = Cluster::of([
        current.clone(),
        app("x", true).reconciled("PersistentVolumeClaim", ""),
        claim_of(APP),
        strangers("App/n/other").reconciled("Secret", ""),
    ]);
    cluster.unreadable.insert(key("Secret/n/s").kind, UnknownFact::Forbidden("no".into()));
    let us = stack("ours");
    let request = RemovalRequest::new(us.clone(), RemovalPurpose::Prune);
    let removal = Removal::keeping_everything(request, cluster.inventory(&us));
    let losses = cluster
        .decide(&mut RemovalFacts::default(), |it| removal.kro_losses(it, Some(&current), &edited));
    assert_eq!(
        losses.protected,
        [KeepReason::KroCascades(key(CLAIM), KeepReason::HoldsData.into())]
    );
}
