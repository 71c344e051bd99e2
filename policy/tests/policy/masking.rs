//! Stored manifests are shown without a Secret's values, wherever those are quoted.

use crate::support::object;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use slipway_policy::apply::diff::manifest_changes;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::masking::{MASK, Redactor, masked};

fn secret() -> Object {
    let data = json!({"short": "eA==", "pin": BASE64_STANDARD.encode("73519046")});
    let metadata = json!({"labels": {"tier": "db"}, "annotations": {"copy": "x"}});
    object("Secret/n/s", json!({"metadata": metadata, "type": "Opaque", "data": data}))
}

#[test]
fn a_secret_keeps_its_keys_labels_and_type() {
    let shown = masked(&secret(), &Redactor::default());
    assert_eq!(shown.at("/data"), &json!({"short": MASK, "pin": MASK}));
    assert_eq!(shown.annotation("copy"), Some(MASK));
    assert_eq!((shown.label("tier"), shown.text("/type")), (Some("db"), Some("Opaque")));
}

#[test]
fn a_quoted_value_is_masked_in_texts_numbers_and_field_names() {
    let spec = json!({"args": ["--pin=73519046"], "pin": 73519046, "users": {"73519046": 1}});
    let shown = masked(&object("Widget/n/w", json!({"spec": spec})), &Redactor::of([&secret()]));
    let expected = json!({"args": [format!("--pin={MASK}")], "pin": MASK, "users": {MASK: 1}});
    assert_eq!(shown.at("/spec"), &expected);
}

#[test]
fn a_secret_that_comes_or_goes_shows_no_value() {
    for (old, new, side) in [(None, Some(&secret()), "to"), (Some(&secret()), None, "from")] {
        assert_eq!(
            json!(manifest_changes(old, new)),
            json!([
                {"path": ".data.pin", side: MASK},
                {"path": ".data.short", side: MASK},
                {"path": ".metadata.annotations.copy", side: MASK},
                {"path": ".metadata.labels.tier", side: "db"},
                {"path": ".type", side: "Opaque"},
            ])
        );
    }
}
