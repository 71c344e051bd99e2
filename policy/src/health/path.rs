//! Parses and follows the field paths that rules use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;

/// `status.phase`, or a JSON pointer where a key holds a dot. The step `*` is every item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Path {
    text: String,
    steps: Vec<String>,
}

impl TryFrom<String> for Path {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let steps: Vec<String> = match text.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => text.strip_prefix('.').unwrap_or(&text).split('.').map(str::to_owned).collect(),
        };
        if steps.iter().any(|step| step.is_empty() || step.contains(['[', ']', '{', '}', '$'])) {
            return Err(format!(
                "{text:?} is not a path such as status.phase, status.items.*.state or /status/phase"
            ));
        }
        Ok(Self { text, steps })
    }
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        path.text
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Path {
    pub fn is_in_status(&self) -> bool {
        self.steps.first().is_some_and(|step| step == "status")
    }

    /// Whether the path reads anything at or below these steps.
    pub(super) fn enters(&self, steps: &[&str]) -> bool {
        self.steps.iter().zip(steps).all(|(own, other)| own == "*" || own == other)
    }

    /// The text at the first place that it reaches.
    pub(super) fn text<'a>(&self, root: &'a Value) -> Option<&'a str> {
        self.values(root).first()?.as_str()
    }

    /// One value for each place that the path reaches; null where the field is absent.
    pub fn values<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        reach(&self.steps, root)
    }

    /// Like `values`, but without the path's last step.
    pub(super) fn parents<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        reach(self.steps.split_last().map_or(&[], |(_, above)| above), root)
    }
}

fn reach<'a>(steps: &[String], root: &'a Value) -> Vec<&'a Value> {
    steps.iter().fold(vec![root], |places, step| {
        places.into_iter().flat_map(|at| follow(at, step)).collect()
    })
}

fn follow<'a>(place: &'a Value, step: &str) -> Vec<&'a Value> {
    match (place, step) {
        (Value::Array(items), "*") => items.iter().collect(),
        (Value::Object(fields), "*") => fields.values().collect(),
        (_, "*") => Vec::new(),
        (Value::Array(_), _) => {
            vec![step.parse().map_or(&Value::Null, |index: usize| &place[index])]
        }
        _ => vec![&place[step]],
    }
}
