//! Turns a manifest as people have it into one that server-side apply handles well.

use crate::identity::SECRET;
use crate::marks;
use crate::object::{Fields, Object};
use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::str::FromStr;

const SERVER_FIELDS: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];
const SERVER_ANNOTATIONS: [&str; 3] = [
    marks::LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];

/// `FROM=TO`. `FROM` is a whole image, a repository, or a leading part of a repository's path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct ImageRewrite {
    from: String,
    to: String,
}

impl FromStr for ImageRewrite {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let side = |side: &str| side.trim_end_matches('/').to_owned();
        let sides = text.split_once('=').map(|(from, to)| Self { from: side(from), to: side(to) });
        sides
            .filter(|r| !r.from.is_empty() && !r.to.is_empty())
            .ok_or(format!("{text:?} is not FROM=TO"))
    }
}
crate::serde_as_text!(ImageRewrite, |rewrite| format!("{}={}", rewrite.from, rewrite.to));

impl ImageRewrite {
    fn applied_to(&self, image: &str) -> Option<String> {
        let rest = image.strip_prefix(&self.from)?;
        // `host:5000/app` does not begin with the repository `host`.
        let is_version = rest.starts_with('@') || (rest.starts_with(':') && !rest.contains('/'));
        let pins_version = self.to.contains('/')
            && self.to.rsplit('/').next()?.contains([':', '@'])
            || !self.to.contains('/') && is_version && self.to.contains([':', '@']);
        if is_version && pins_version {
            return Some(self.to.clone());
        }
        (rest.is_empty() || is_version || rest.starts_with('/'))
            .then(|| format!("{}{rest}", self.to))
    }
}

/// The hook's name, for a Helm hook that an install or upgrade would not run.
pub fn skipped_hook(object: &Object) -> Option<&str> {
    let hooks = object.annotation("helm.sh/hook")?;
    let never_run = |hook: &str| {
        hook.starts_with("test") || hook.ends_with("-delete") || hook.ends_with("-rollback")
    };
    hooks.split(',').map(str::trim).all(never_run).then_some(hooks)
}

/// Returns what is wrong with the object.
pub fn normalize(object: &mut Object, images: &[ImageRewrite]) -> Vec<String> {
    object.remove("", "status");
    for field in SERVER_FIELDS {
        object.remove("/metadata", field);
    }
    for field in ["labels", "annotations"] {
        if let Some(Value::Object(mut map)) = object.remove("/metadata", field) {
            map.retain(|name, _| {
                !marks::is_reserved(name) && !SERVER_ANNOTATIONS.contains(&name.as_str())
            });
            if !map.is_empty() {
                object.set(&["metadata", field], map);
            }
        }
    }
    // The aggregation controller owns the rules, and an empty list would contest them.
    if object.kind() == "ClusterRole" && object.at("/aggregationRule").is_object() {
        object.remove("", "rules");
    }
    tidy(&mut object.0, images);
    let mut causes = Vec::new();
    if object.annotation(marks::REPLACE).is_some_and(|value| value != "on-immutable") {
        causes.push(format!("the annotation {} can only be \"on-immutable\"", marks::REPLACE));
    }
    if object.is(SECRET) {
        fold_string_data(object, &mut causes);
    }
    causes
}

/// Containers and embedded metadata are found at any depth: in RGDs and operators' kinds too.
fn tidy(value: &mut Value, images: &[ImageRewrite]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, images)),
        Value::Object(map) => {
            for (name, field) in map {
                match (name.as_str(), &mut *field) {
                    ("metadata", Value::Object(meta))
                        if meta.get("creationTimestamp") == Some(&Value::Null) =>
                    {
                        meta.remove("creationTimestamp");
                    }
                    (
                        "containers" | "initContainers" | "ephemeralContainers",
                        Value::Array(containers),
                    ) => {
                        containers
                            .iter_mut()
                            .for_each(|container| rewrite_image(container, images));
                    }
                    _ => {}
                }
                tidy(field, images);
            }
        }
        _ => {}
    }
}

fn rewrite_image(container: &mut Value, images: &[ImageRewrite]) {
    let Some(Value::String(image)) = container.get_mut("image") else { return };
    let fitting =
        images.iter().filter_map(|rewrite| Some((rewrite.from.len(), rewrite.applied_to(image)?)));
    if let Some((_, rewritten)) = fitting.max() {
        *image = rewritten;
    }
}

/// The server never stores `stringData`, so a key dropped from it would never be removed.
/// Values are checked here because the server's complaint would quote them.
fn fold_string_data(secret: &mut Object, causes: &mut Vec<String>) {
    for field in ["data", "stringData"] {
        let values = match secret.remove("", field) {
            Some(Value::Object(values)) => values,
            None | Some(Value::Null) => continue,
            Some(_) => {
                causes.push(format!("{field} must be a mapping"));
                continue;
            }
        };
        for (key, value) in values {
            let bytes = match (&value, field) {
                (Value::Null, _) => Ok(Vec::new()),
                (Value::String(text), "stringData") => Ok(text.clone().into_bytes()),
                (Value::String(text), _) => decode_as_go_does(text).ok_or("is not base64"),
                _ => Err("must be a string; quote it"),
            };
            match bytes {
                Ok(bytes) => secret.set(&["data", &key], BASE64_STANDARD.encode(bytes)),
                Err(cause) => causes.push(format!("{field}.{key} {cause}")),
            }
        }
    }
}

fn decode_as_go_does(text: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    let lenient =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    lenient.decode(text.replace(['\r', '\n'], "")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_rewritten_at_a_boundary_only() {
        for (rule, image, expected) in [
            ("nginx=mirror.test/nginx", "nginx:1.27", Some("mirror.test/nginx:1.27")),
            ("nginx=mirror.test/nginx:2", "nginx:1.27", Some("mirror.test/nginx:2")),
            ("nginx=nginx:2", "nginx@sha256:ab", Some("nginx:2")),
            ("nginx:1=other:2", "nginx:1", Some("other:2")),
            (
                "a.test/=mirror.test:5000/a/",
                "a.test/team/app:1",
                Some("mirror.test:5000/a/team/app:1"),
            ),
            ("a.test=mirror.test:5000", "a.test/app:1", Some("mirror.test:5000/app:1")),
            ("nginx=x", "nginx-exporter:1", None),
            ("nginx:1=x", "nginx:1.27", None),
            ("a.test=x", "a.test:5000/app", None),
        ] {
            let rewritten = rule.parse::<ImageRewrite>().unwrap().applied_to(image);
            assert_eq!(rewritten.as_deref(), expected, "{rule} on {image}");
        }
    }
}
