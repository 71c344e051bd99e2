//! The order of an apply, and of a removal.

use crate::support::{bare, catalog, object, seeded};
use proptest::prelude::*;
use proptest::sample::subsequence;
use serde_json::{Value, json};
use slipway_policy::bundle::{Bundle, BundleOptions, defined_kind};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::manifest::{self, Document};
use slipway_policy::removal::{Caller, Phase, RemovalLayout, is_structural};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, Inventory};
use slipway_policy::stack::marks;
use std::collections::{BTreeMap, BTreeSet};

const WIDGETS: &str = "CustomResourceDefinition/widgets.example.com";
const RGDS: &str = "CustomResourceDefinition/resourcegraphdefinitions.kro.run";
const INNER: &str = "ResourceGraphDefinition/z-inner";
const OUTER: &str = "ResourceGraphDefinition/a-outer";
const HOOK: &str = "ValidatingWebhookConfiguration/widgets";

fn crd(id: &str, group: &str, kind: &str, version: &str, scope: &str) -> Object {
    let (names, versions) = (json!({"kind": kind}), json!([{"name": version}]));
    object(
        id,
        json!({"spec": {"group": group, "names": names, "versions": versions, "scope": scope}}),
    )
}

fn rgd(id: &str, kind: &str, template: Object) -> Object {
    let schema = json!({"kind": kind, "apiVersion": "v1alpha1"});
    object(id, json!({"spec": {"schema": schema, "resources": [{"template": template}]}}))
}

/// A Deployment in a namespace of its own, with rights over one group. All are called `name`.
fn controller(name: &str, group: &str) -> [Object; 5] {
    let rules = json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["patch"]}]);
    let subjects = json!([{"kind": "ServiceAccount", "namespace": name, "name": name}]);
    let role = json!({"kind": "ClusterRole", "name": name});
    let spec = json!({"template": {"spec": {"serviceAccountName": name}}});
    [
        bare(&format!("Namespace/{name}")),
        bare(&format!("ServiceAccount/{name}/{name}")),
        object(&format!("ClusterRole/{name}"), json!({"rules": rules})),
        object(
            &format!("ClusterRoleBinding/{name}"),
            json!({"subjects": subjects, "roleRef": role}),
        ),
        object(&format!("Deployment/{name}/{name}"), json!({"spec": spec})),
    ]
}

/// An app, an operator, kro with nested graphs, and the worker that removes them all.
fn platform() -> Vec<Object> {
    let hooks = json!([{"clientConfig": {"service": {"namespace": "operator"}}}]);
    let mut objects = vec![
        crd(WIDGETS, "example.com", "Widget", "v1", "Namespaced"),
        crd(RGDS, "kro.run", "ResourceGraphDefinition", "v1alpha1", "Cluster"),
        rgd(INNER, "App", bare("Widget/w")),
        rgd(OUTER, "Site", bare("App/a")),
        object(HOOK, json!({"webhooks": hooks})),
        object("Deployment/shop/web", json!({"spec": {"template": {"spec": {}}}})),
    ];
    objects
        .extend(["Namespace/shop", "ConfigMap/shop/c", "Widget/shop/w", "Site/shop/s"].map(bare));
    objects.extend(controller("operator", "example.com"));
    objects.extend(controller("graphs", "kro.run"));
    objects.extend(controller("worker", "apps"));
    objects
}

pub fn bundle(objects: &[Object]) -> Bundle {
    let document = |(line, object): (usize, &Object)| Document {
        object: slipway_policy::bundle::Manifest::of(object),
        origin: manifest::SourceLocation { file: "f".to_owned(), line },
    };
    let bundle_options =
        BundleOptions { namespace: "default", create_namespace: None, images: &[] };
    let documents = objects.iter().enumerate().map(document).collect();
    Bundle::build(documents, &bundle_options, &catalog(objects)).unwrap()
}

/// The platform in random waves, in two orders.
fn waved() -> impl Strategy<Value = (Vec<Object>, Vec<Object>)> {
    prop::collection::vec(-2..3, platform().len()).prop_flat_map(|waves: Vec<i32>| {
        let mut objects = platform();
        for (object, wave) in objects.iter_mut().zip(waves) {
            object.set(&["metadata", "annotations", marks::WAVE], wave.to_string());
        }
        (Just(objects.clone()), Just(objects).prop_shuffle())
    })
}

/// The phases by id, when `leaving` go out of `objects` and the worker removes them.
fn phases(objects: &[Object], leaving: &[Object], groups: &[&str]) -> BTreeMap<String, Phase> {
    let entry = |object: &Object| Entry {
        defines: defined_kind(object),
        ..Entry::new(object.key(), EntryOrigin::Created)
    };
    let inventory: Inventory = objects.iter().map(|object| (object.key(), entry(object))).collect();
    let structure: Vec<Object> =
        objects.iter().filter(|object| is_structural(&object.group_kind())).cloned().collect();
    let caller = Caller {
        user: "system:serviceaccount:worker:worker".to_owned(),
        groups: groups.iter().map(ToString::to_string).collect(),
    };
    let phases = RemovalLayout {
        inventory: &inventory,
        leaving: &leaving.iter().map(Object::key).collect(),
        live: &objects.iter().map(|object| (object.key(), Live::of(object))).collect(),
        structure: &structure,
        catalog: &catalog(objects),
        caller: Some(&caller),
    }
    .phases();
    assert_eq!(phases.len(), leaving.len());
    leaving.iter().map(|object| (object.uid().to_owned(), phases[&object.key()])).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_order_of_files_changes_neither_places_nor_digest((objects, shuffled) in waved()) {
        let (one, other) = (bundle(&objects), bundle(&shuffled));
        prop_assert_eq!(one.places(), other.places());
        prop_assert_eq!(one.encode(), other.encode());
    }

    #[test]
    fn definitions_come_before_their_users_whatever_the_waves((objects, _) in waved()) {
        let bundle = bundle(&objects);
        let places = bundle.places();
        let place = |id: &str| places[&bare(id).key()];
        for (definition, user) in [
            (WIDGETS, "Widget/shop/w"), (WIDGETS, INNER), (RGDS, INNER), (RGDS, OUTER),
            (INNER, OUTER), (OUTER, "Site/shop/s"),
        ] {
            prop_assert!(place(definition) < place(user), "{definition} before {user}");
        }
        for object in &objects {
            let own = place(object.uid());
            if let Some(namespace) = object.namespace() {
                prop_assert!(place(&format!("Namespace/{namespace}")) < own, "{}", object.uid());
            }
            let asked: i32 = object.annotation(marks::WAVE).unwrap().parse().unwrap();
            let may_move = object.group_kind().is_definition();
            prop_assert!(own.wave == asked || (may_move && own.wave < asked), "{}", object.uid());
        }
    }

    #[test]
    fn whatever_leaves_its_finalizer_and_the_callers_rights_outlive_it(
        objects in Just(platform()).prop_shuffle(),
        leaving in subsequence(platform(), 15..=platform().len()),
    ) {
        let phases = phases(&objects, &leaving, &[]);
        let mut pairs = vec![("Widget/shop/w", WIDGETS), ("Site/shop/s", OUTER), (OUTER, RGDS)];
        let (operator, kro) = (controller("operator", ""), controller("graphs", ""));
        pairs.extend(operator.iter().map(|part| ("Widget/shop/w", part.uid())));
        if phases.contains_key("Deployment/graphs/graphs") {
            pairs.extend(kro.iter().flat_map(|part| [(INNER, part.uid()), (OUTER, part.uid())]));
        }
        for (first, then) in pairs {
            if let (Some(earlier), Some(later)) = (phases.get(first), phases.get(then)) {
                prop_assert!(earlier < later, "{first} before {then}");
            }
        }
        for (id, phase) in phases.iter().filter(|(id, _)| *id != "Namespace/worker") {
            prop_assert_eq!(*phase == Phase::Access, id.ends_with("/worker"), "{}", id);
        }
    }
}

#[test]
fn one_wave_is_applied_in_stages() {
    let bundle = bundle(&platform());
    let places = bundle.places();
    let order = [
        "Namespace/shop",
        "ClusterRole/operator",
        "ClusterRoleBinding/operator",
        "Deployment/graphs/graphs",
        INNER,
        OUTER,
        "Widget/shop/w",
        HOOK,
    ];
    assert!(order.map(|id| places[&bare(id).key()]).is_sorted_by(|a, b| a < b), "{places:#?}");
}

#[test]
fn graphs_that_use_each_other_still_get_places() {
    let circle = bundle(&[rgd(INNER, "App", bare("Site/s")), rgd(OUTER, "Site", bare("App/a"))]);
    assert_eq!(circle.places().len(), 2);
}

#[test]
fn a_whole_platform_goes_in_phases() {
    let phases = phases(&platform(), &platform(), &[]);
    for (id, phase) in [
        ("Widget/shop/w", Phase::CustomResources),
        ("Deployment/shop/web", Phase::Objects),
        ("Deployment/operator/operator", Phase::Operators),
        ("ClusterRoleBinding/operator", Phase::Operators),
        (HOOK, Phase::Operators),
        ("Namespace/operator", Phase::Namespaces),
        (OUTER, Phase::Rgds),
        ("Deployment/graphs/graphs", Phase::DefinitionOperators),
        ("Namespace/graphs", Phase::OperatorNamespaces),
        (RGDS, Phase::Crds),
        ("ClusterRoleBinding/worker", Phase::Access),
        ("Namespace/worker", Phase::Access),
    ] {
        assert_eq!(phases[id], phase, "{id}");
    }
}

#[test]
fn a_superuser_needs_no_rights_kept() {
    let phases = phases(&platform(), &platform(), &["system:masters"]);
    assert!(!phases.values().collect::<BTreeSet<_>>().contains(&Phase::Access));
}

#[test]
fn without_rbac_to_tell_any_workload_may_be_the_operator() {
    let mut objects = platform();
    for object in &mut objects {
        object.set(&["subjects"], Value::Null);
    }
    assert!(phases(&objects, &objects, &[])["Deployment/shop/web"] >= Phase::Operators);
}
