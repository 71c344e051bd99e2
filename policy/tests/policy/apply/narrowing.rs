//! Tests which fields objects would lose to a CRD's narrower schema.

use serde_json::{Value, json};
use slipway_policy::apply::narrowing::{is_narrowed, lost_fields};
use slipway_policy::kubernetes::object::Object;

fn crd(spec: Value) -> Object {
    let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
    Object(json!({"spec": {"versions": [{"name": "v1", "schema": schema}]}}))
}

#[test]
fn a_field_is_lost_only_if_an_object_uses_it_and_the_new_schema_would_prune_it() {
    let rule = |fields: Value| json!({"items": {"properties": fields}});
    let free = json!({"x-kubernetes-preserve-unknown-fields": true});
    let old = crd(json!({"properties": {
        "host": {}, "unused": {}, "mode": {"default": "auto"}, "extra": free,
        "rules": rule(json!({"path": {}, "policy": {}})),
    }}));
    let spec = json!({"host": "a", "mode": "auto", "extra": {"x": 1}, "rules": [{"path": "/", "policy": "deny"}]});
    let stored =
        Object(json!({"apiVersion": "example.com/v1", "metadata": {"name": "r"}, "spec": spec}));

    let narrow =
        crd(json!({"properties": {"host": {}, "extra": {}, "rules": rule(json!({"path": {}}))}}));
    assert!(is_narrowed(&old, &narrow));
    assert_eq!(lost_fields(&old, &narrow, &stored), [".spec.extra.x", ".spec.rules[].policy"]);
    assert_eq!(lost_fields(&old, &crd(free), &stored), [""; 0]);
    assert!(!is_narrowed(&narrow, &old) && !is_narrowed(&old, &old));
}
