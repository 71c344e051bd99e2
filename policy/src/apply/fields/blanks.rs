//! Finds the nulls and blanks in a manifest that mean "someone else fills this in". Sending one
//! would make us the field's owner, and the next apply would erase its value.

use super::counterpart;
use crate::identity::{CRD, SERVICE, SERVICE_ACCOUNT, VOLUME_CLAIM};
use crate::kubernetes::object::Object;
use serde_json::Value;

/// The placeholders for a `caBundle`. The last is a line break in base64, which generators write to
/// get past a required field.
const NO_CERTIFICATE: [&str; 3] = ["", "\n", "Cg=="];

/// Removes the blank fields that the server or a controller fills in. Other blanks are values:
/// `storageClassName: ""` means no class.
pub fn remove_placeholders(body: &mut Object) {
    let hooks = |body: &Object| {
        let count = body.0["webhooks"].as_array().map_or(0, Vec::len);
        (0..count).map(|index| format!("/webhooks/{index}/clientConfig/caBundle")).collect()
    };
    let own = |pointers: &[&str]| pointers.iter().map(|it| (*it).to_owned()).collect();
    let pointers: Vec<String> = match body.group() {
        "admissionregistration.k8s.io" => hooks(body),
        "apiregistration.k8s.io" => own(&["/spec/caBundle"]),
        _ if body.is(CRD) => own(&["/spec/conversion/webhook/clientConfig/caBundle"]),
        _ if body.is(SERVICE) => own(&["/spec/clusterIP", "/spec/clusterIPs"]),
        _ if body.is(SERVICE_ACCOUNT) => own(&["/secrets", "/imagePullSecrets"]),
        _ if body.is(VOLUME_CLAIM) => own(&["/spec/volumeName"]),
        _ => Vec::new(),
    };
    let is_blank = |value: &Value| match value {
        Value::String(text) => NO_CERTIFICATE.contains(&text.as_str()),
        other => other.as_array().is_some_and(Vec::is_empty),
    };
    for pointer in pointers {
        if body.0.pointer(&pointer).is_some_and(is_blank) {
            remove(body, &pointer);
        }
    }
}

pub fn remove(body: &mut Object, pointer: &str) {
    if let Some((parent, name)) = pointer.rsplit_once('/') {
        body.remove(parent, &name.replace("~1", "/").replace("~0", "~"));
    }
}

/// Returns pointers to the null fields of `body` whose counterpart in `other` satisfies `wanted`.
pub fn nulls(body: &Value, other: &Value, wanted: fn(Option<&Value>) -> bool) -> Vec<String> {
    let beneath = |step: String, body: &Value, other: Option<&Value>| {
        let found = nulls(body, other.unwrap_or(&Value::Null), wanted);
        found.into_iter().map(move |rest| format!("/{step}{rest}")).collect::<Vec<_>>()
    };
    match body {
        Value::Object(map) => {
            let field = |(name, field): (&String, &Value)| {
                let step = name.replace('~', "~0").replace('/', "~1");
                if field.is_null() && wanted(other.get(name)) {
                    vec![format!("/{step}")]
                } else {
                    beneath(step, field, other.get(name))
                }
            };
            map.iter().flat_map(field).collect()
        }
        Value::Array(items) => {
            let item = |(index, item): (usize, &Value)| {
                beneath(index.to_string(), item, counterpart(item, index, other))
            };
            items.iter().enumerate().flat_map(item).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether the server ignored a null, given what it stored. It keeps a null where the schema allows
/// one, and turns it into an empty string in a map of strings.
pub fn was_ignored(stored: Option<&Value>) -> bool {
    stored.is_none_or(|value| !value.is_null() && value != "")
}
