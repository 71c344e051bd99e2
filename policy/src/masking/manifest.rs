//! Masks the Secret values in a manifest, so that it may be shown.

use super::{MASK, Redactor};
use crate::identity::SECRET;
use crate::kubernetes::object::Object;
use serde_json::Value;

/// Masks all of a Secret's own values, and the redactor's values in any object.
pub fn masked(manifest: &Object, redactor: &Redactor) -> Object {
    let mut manifest = manifest.clone();
    if manifest.is(SECRET) {
        // Tools copy a Secret's values into its annotations.
        for pointer in ["/data", "/stringData", "/metadata/annotations"] {
            let map = manifest.0.pointer_mut(pointer).and_then(Value::as_object_mut);
            for value in map.into_iter().flat_map(|map| map.values_mut()) {
                *value = MASK.into();
            }
        }
    }
    mask_values(&mut manifest.0, redactor);
    manifest
}

/// Masks the redactor's values wherever they appear: in a string, as a number, or as a field's
/// name.
pub fn mask_values(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => *text = redactor.clean(text),
        Value::Number(number) if redactor.clean(&number.to_string()) == MASK => {
            *value = MASK.into()
        }
        Value::Array(items) => {
            for item in items {
                mask_values(item, redactor);
            }
        }
        Value::Object(map) => {
            for (name, mut field) in std::mem::take(map) {
                mask_values(&mut field, redactor);
                map.insert(redactor.clean(&name), field);
            }
        }
        _ => {}
    }
}
