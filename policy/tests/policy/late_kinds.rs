//! Bundles with an object whose kind is not served yet.

use serde_json::{Value, json};
use slipway_policy::bundle::{Bundle, BundleOptions, Manifest};
use slipway_policy::identity::{GroupKind, ObjectKey};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::manifest::{Document, SourceLocation};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, EntryRole, Inventory};

const SKIP: &str = "SkipDryRunOnMissingResource=true";

fn serving(scope: &str, version: &str) -> Catalog {
    let resource =
        json!({"resource": "widgets", "scope": scope, "responseKind": {"kind": "Widget"}});
    let versions = json!([{"version": version, "resources": [resource]}]);
    let group = json!({"metadata": {"name": "example.com"}, "versions": versions});
    Catalog::from_discovery(&[json!({"items": [group]})])
}

fn widget(options: &str) -> Value {
    let annotations = json!({"argocd.argoproj.io/sync-options": options});
    json!({"apiVersion": "example.com/v1", "kind": "Widget",
           "metadata": {"name": "w", "annotations": annotations}})
}

fn build(object: Value, catalog: &Catalog) -> Option<Bundle> {
    let origin = SourceLocation { file: "f".to_owned(), line: 1 };
    let document = Document { object: Manifest::of(&Object(object)), origin };
    let bundle_options = BundleOptions { namespace: "shop", create_namespace: None, images: &[] };
    Bundle::build(vec![document], &bundle_options, catalog).ok()
}

fn key(namespace: Option<&str>) -> ObjectKey {
    GroupKind::new("example.com", "Widget").named(namespace, "w")
}

#[test]
fn the_option_is_read_as_argo_cd_reads_it() {
    let is_accepted = |object: Value| build(object, &Catalog::stable()).is_some();
    assert!(is_accepted(widget(SKIP)));
    assert!(is_accepted(widget(&format!("Prune=false, {SKIP} ,"))));
    for options in ["", "SkipDryRunOnMissingResource=false", &SKIP.to_lowercase()] {
        assert!(!is_accepted(widget(options)), "{options}");
    }
    let mut built_in = widget(SKIP);
    built_in["apiVersion"] = json!("apps/v1");
    assert!(!is_accepted(built_in));
}

#[test]
fn the_stored_bundle_is_the_same_before_and_after_the_kind_is_served() {
    let stored = build(widget(SKIP), &Catalog::stable()).unwrap().encode();
    for (scope, namespace) in [("Namespaced", Some("shop")), ("Cluster", None)] {
        let catalog = serving(scope, "v1");
        let mut early = Bundle::decode(&stored).unwrap();
        assert!(!early.settle_kinds(&Catalog::stable()));
        assert!(early.settle_kinds(&catalog) && early.late_kinds.is_empty());
        for bundle in [early, build(widget(SKIP), &catalog).unwrap()] {
            assert_eq!(bundle.objects[&key(namespace)].namespace(), namespace);
            assert_eq!(bundle.objects.len(), 1);
            assert_eq!(bundle.encode(), stored);
        }
    }
}

#[test]
fn an_object_waits_for_its_version_too() {
    let mut bundle = build(widget(SKIP), &serving("Cluster", "v1beta1")).unwrap();
    assert!(bundle.late_kinds.is_waiting(&key(None)));
    assert!(bundle.settle_kinds(&serving("Cluster", "v1")));
}

#[test]
fn a_cluster_scoped_object_is_not_dropped_while_its_kind_is_not_served() {
    let bundle = build(widget(SKIP), &Catalog::stable()).unwrap();
    let keys = [key(None), key(Some("elsewhere"))];
    let mut inventory: Inventory = keys
        .iter()
        .map(|key| (key.clone(), Entry::new(key.clone(), EntryOrigin::Created)))
        .collect();
    bundle.relist(&mut inventory);
    assert_eq!(keys.map(|key| inventory[&key].listing), [EntryRole::Declared, EntryRole::Dropped]);
}
