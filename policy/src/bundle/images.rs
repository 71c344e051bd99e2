//! Rewrites containers' images for `--image FROM=TO`, such as to point them at a mirror.

use super::normalize::for_each_field;
use crate::kubernetes::object::Object;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::str::FromStr;

/// An image rewrite, `FROM=TO`. `FROM` is a whole image, a repository, or a leading part of a
/// repository's path.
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
            .filter(|rule| !rule.from.is_empty() && !rule.to.is_empty())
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

/// Rewrites each container's image by the longest rule that fits it. Returns the rules that fitted.
pub fn rewrite<'a>(object: &mut Object, rules: &'a [ImageRewrite]) -> Vec<&'a ImageRewrite> {
    let mut fitted = Vec::new();
    for_each_field(&mut object.0, &mut |name, field| {
        let holds_containers =
            ["containers", "initContainers", "ephemeralContainers"].contains(&name);
        for container in field.as_array_mut().filter(|_| holds_containers).into_iter().flatten() {
            let Some(Value::String(image)) = container.get_mut("image") else { continue };
            let fitting = rules.iter().filter_map(|rule| Some((rule, rule.applied_to(image)?)));
            let best = fitting
                .inspect(|(rule, _)| fitted.push(*rule))
                .max_by_key(|(rule, _)| rule.from.len());
            if let Some((_, rewritten)) = best {
                *image = rewritten;
            }
        }
    });
    fitted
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
