//! Tests the rules on single fields: ignored paths, placeholders, CRD versions and webhook
//! selectors.

use super::*;
use crate::support::catalog;
use slipway_policy::apply::edit::{DryRunFindings, UpdateRequest};
use slipway_policy::apply::fields::{FieldPath, IgnoreRule, IgnoredFields};
use slipway_policy::apply::{admission, versions};
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::kubernetes::refusal::FieldConflict;

#[test]
fn a_path_reaches_what_it_names_in_each_spelling() {
    let side = |it: &str| {
        let items = json!([{"name": "a", "image": it}, {"name": "b", "image": it}]);
        json!({"spec": {"replicas": it, "containers": items}, "data": {"tls.crt": it}})
    };
    let (a, b) = ("/spec/containers/0/image", "/spec/containers/1/image");
    for (path, reached) in [
        ("spec.replicas", &["/spec/replicas"][..]),
        (".spec.replicas", &["/spec/replicas"]),
        ("/spec/replicas", &["/spec/replicas"]),
        ("data.tls.crt", &["/data/tls.crt"]),
        ("data['tls.crt']", &["/data/tls.crt"]),
        ("spec.containers.*.image", &[a, b]),
        ("spec.containers[*].image", &[a, b]),
        ("spec.containers[b].image", &[b]),
        ("spec.containers[0].image", &[a]),
        (r#".spec.containers[name="b"].image"#, &[b]),
        ("spec.absent.field", &[]),
    ] {
        let (mut ours, mut expected) = (side("ours"), side("ours"));
        for at in reached {
            *expected.pointer_mut(at).unwrap() = "theirs".into();
        }
        path.parse::<FieldPath>().unwrap().copy(&side("theirs"), &mut ours);
        assert_eq!(ours, expected, "{path}");
    }
    for path in [
        "",
        "spec..replicas",
        "spec[",
        "spec replicas",
        "$.spec",
        "a[?(@.b)]",
        "metadata",
        "*.replicas",
    ] {
        assert!(path.parse::<FieldPath>().is_err(), "{path}");
    }
}

#[test]
fn a_path_takes_only_a_missing_protocol_for_tcp() {
    for (path, left) in [("ports[port=80,protocol=TCP]", 0), ("ports[TCP]", 1), ("ports[a=TCP]", 1)]
    {
        let mut spec = json!({"ports": [{"port": 80}]});
        path.parse::<FieldPath>().unwrap().remove(&mut spec);
        assert_eq!(spec.items("/ports").len(), left, "{path}");
    }
}

#[test]
fn a_rule_covers_only_the_objects_that_it_names() {
    let ignored = |rule: Value| {
        IgnoredFields::of(&bare(MAP), &[serde_json::from_value::<IgnoreRule>(rule).unwrap()])
    };
    let rule = |name: &str, value: &str| {
        let mut rule = json!({"kind": "ConfigMap", "createOnly": true});
        rule[name] = value.into();
        rule
    };
    for (name, own) in [("kind", "ConfigMap"), ("group", ""), ("namespace", "shop"), ("name", "c")]
    {
        assert_eq!(ignored(rule(name, own)), IgnoredFields::Everything, "{name}");
        assert_eq!(ignored(rule(name, "other")), IgnoredFields::Fields(Vec::new()), "{name}");
    }
}

#[test]
fn a_placeholder_is_not_sent_and_any_other_blank_is() {
    for (id, field, blank, is_sent) in [
        ("Service/shop/s", "clusterIP", json!(""), false),
        ("Service/shop/s", "clusterIPs", json!([]), false),
        ("Service/shop/s", "clusterIP", json!("None"), true),
        ("PersistentVolumeClaim/shop/v", "volumeName", json!(""), false),
        ("PersistentVolumeClaim/shop/v", "storageClassName", json!(""), true),
    ] {
        let (applier, manifest) = (applier(), object(id, json!({"spec": {field: blank}})));
        let catalog = catalog([&manifest]);
        let body =
            UpdateRequest::new(&applier, &catalog, &manifest, &manifest, DryRunFindings::default())
                .body();
        assert_eq!(body.at("/spec").get(field).is_some(), is_sent, "{id} {field}");
    }
}

#[test]
fn a_crd_may_lose_only_a_version_that_nothing_is_stored_in() {
    let crd = |names: &[&str], served: bool| {
        let versions: Value =
            names.iter().map(|it| json!({"name": it, "served": served})).collect();
        object(CRD, json!({"spec": {"versions": versions}, "status": {"storedVersions": ["v1"]}}))
    };
    let stranding = |next| versions::crd_hazard(&crd(&["v1", "v2"], true), &next);
    let removed = versions::CrdHazard::StoredVersionRemoved(vec!["v1".to_owned()]);
    assert_eq!(stranding(crd(&["v1"], true)), None);
    assert_eq!(stranding(crd(&["v2"], true)), Some(removed));
    assert_eq!(stranding(crd(&["v1"], false)), Some(versions::CrdHazard::NothingServed));
}

#[test]
fn a_webhook_guards_the_record_only_if_it_fails_closed_and_selects_it() {
    let other =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["records"]});
    for (field, value, guards) in [
        ("failurePolicy", json!("Fail"), true),
        ("failurePolicy", json!("Ignore"), false),
        ("namespaceSelector", json!({"matchExpressions": [other]}), false),
        ("objectSelector", json!({"matchLabels": {"app": "web"}}), false),
    ] {
        let rule = json!({"apiGroups": ["*"], "resources": ["*"], "operations": ["UPDATE"]});
        let hooks = Object(json!({"webhooks": [{"name": "h", "rules": [rule], field: value}]}));
        let found = admission::webhook_blocking_record(&hooks, &stack("ours"), Default::default());
        assert_eq!(found.is_some(), guards, "{field}");
    }
}

#[test]
fn an_ignored_field_keeps_its_own_items_value_and_excuses_no_other_conflict() {
    let rules = |rules: &[(&str, &str)], annotations: Value| {
        let rules: Value = rules.iter().map(|(id, to)| json!({"id": id, "to": to})).collect();
        let spec = json!({"rules": rules, "other": annotations.to_string()});
        object(WIDGET, json!({"metadata": {"annotations": annotations}, "spec": spec}))
    };
    let ignoring = json!({marks::IGNORE_FIELDS: "spec.rules[id=a].to, metadata.annotations"});
    let manifest = rules(&[("new", "1"), ("a", "1"), ("b", "1")], ignoring);
    let mut live = rules(&[("a", "theirs"), ("b", "1")], json!({"note": "theirs"}));
    let fields = json!({"f:metadata": {"f:annotations": {"f:note": {}}}});
    live.set(&["metadata", "managedFields"], json!([{"manager": "other", "fieldsV1": fields}]));
    let (applier, catalog) = (applier(), catalog([&manifest]));
    let edit = UpdateRequest::new(&applier, &catalog, &manifest, &live, DryRunFindings::default());
    let body = edit.body();
    let sent: Vec<&str> =
        body.items("/spec/rules").iter().map(|it| it.text_or_empty("/to")).collect();
    assert_eq!((sent, body.annotation("note")), (vec!["1", "theirs", "1"], None));
    let forces = |field: &str| {
        edit.may_force(&[FieldConflict { manager: "other".into(), field: field.into() }])
    };
    assert_eq!([".spec.rules", ".spec.other"].map(forces), [true, false]);
}
