//! Labels on stacks, and the selectors that match them. Both use Kubernetes' syntax.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::{fmt, str::FromStr};

/// The most labels that a stack may have. They are in the record's head, which must stay small.
pub const MAX_LABELS: usize = 64;

pub type Labels = BTreeMap<String, String>;

fn is_word(text: &str, longest: usize) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|character| is_plain(character) || "-_.".contains(character))
}

fn checked_key(key: &str) -> Result<String, String> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_word(prefix, 253) && is_word(name, 63),
        None => is_word(key, 63),
    };
    is_valid.then(|| key.to_owned()).ok_or(format!("{key:?} is not a label's key"))
}

fn checked_value(value: &str) -> Result<String, String> {
    let is_valid = value.is_empty() || is_word(value, 63);
    is_valid.then(|| value.to_owned()).ok_or(format!("{value:?} is not a label's value"))
}

pub fn check(labels: &Labels) -> Result<(), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!("a stack may have {MAX_LABELS} labels"));
    }
    labels.iter().try_for_each(|(key, value)| checked_key(key).and(checked_value(value)).map(drop))
}

/// `KEY=VALUE` sets a label, and `KEY-` removes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct LabelChange {
    key: String,
    value: Option<String>,
}

impl LabelChange {
    pub fn apply_to(&self, labels: &mut Labels) {
        match &self.value {
            Some(value) => labels.insert(self.key.clone(), value.clone()),
            None => labels.remove(&self.key),
        };
    }
}

impl FromStr for LabelChange {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match (text.split_once('='), text.strip_suffix('-')) {
            (Some((key, value)), _) => {
                Ok(Self { key: checked_key(key)?, value: Some(checked_value(value)?) })
            }
            (None, Some(key)) => Ok(Self { key: checked_key(key)?, value: None }),
            (None, None) => Err(format!("{text:?} is neither KEY=VALUE nor KEY-")),
        }
    }
}

crate::serde_as_text!(LabelChange, |change| match change.value {
    Some(value) => format!("{}={value}", change.key),
    None => format!("{}-", change.key),
});

#[derive(Clone, Debug, PartialEq)]
enum LabelRequirement {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
}

/// A selector, as for `kubectl -l`. It is never empty, so it cannot choose every stack by mistake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct StackSelector {
    text: String,
    requirements: Vec<(String, LabelRequirement)>,
}

impl StackSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|(key, test)| match (test, labels.get(key)) {
            (LabelRequirement::In(values), value) => {
                value.is_some_and(|value| values.contains(value))
            }
            (LabelRequirement::NotIn(values), value) => {
                value.is_none_or(|value| !values.contains(value))
            }
            (LabelRequirement::Exists, value) => value.is_some(),
            (LabelRequirement::Absent, value) => value.is_none(),
        })
    }
}

fn requirement(text: &str) -> Result<(String, LabelRequirement), String> {
    let one = |value: &str| checked_value(value.trim()).map(|value| vec![value]);
    let (key, test) = if let Some((head, list)) =
        text.strip_suffix(')').and_then(|it| it.split_once('('))
    {
        let values =
            list.split(',').map(|value| checked_value(value.trim())).collect::<Result<_, _>>()?;
        match head.trim_end().rsplit_once(char::is_whitespace) {
            Some((key, "in")) if !list.trim().is_empty() => (key, LabelRequirement::In(values)),
            Some((key, "notin")) if !list.trim().is_empty() => {
                (key, LabelRequirement::NotIn(values))
            }
            _ => return Err(format!("{text:?} is neither KEY in (VALUES) nor KEY notin (VALUES)")),
        }
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, LabelRequirement::NotIn(one(value)?))
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, LabelRequirement::In(one(value)?))
    } else {
        text.strip_prefix('!')
            .map_or((text, LabelRequirement::Exists), |key| (key, LabelRequirement::Absent))
    };
    Ok((checked_key(key.trim())?, test))
}

impl FromStr for StackSelector {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("the selector is empty".to_owned());
        }
        let mut is_in_list = false;
        let parts = text.split(|character| {
            is_in_list = character == '(' || (is_in_list && character != ')');
            character == ',' && !is_in_list
        });
        let requirements = parts.map(|part| requirement(part.trim())).collect::<Result<_, _>>()?;
        Ok(Self { text: text.to_owned(), requirements })
    }
}

impl fmt::Display for StackSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

crate::serde_as_text!(StackSelector, |selector| selector.text);
