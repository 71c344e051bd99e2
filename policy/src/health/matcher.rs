//! Parses and evaluates a rule's matches: by condition, by condition and reason, or by path and
//! value.

use super::condition::{Condition, status_text};
use super::path::Path;
use super::{HealthState, HealthVerdict, generation};
use crate::kubernetes::object::{JsonFields, Object};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenMatch", into = "WrittenMatch")]
#[schemars(with = "WrittenMatch")]
pub struct Match {
    test: MatchTest,
    and: Vec<Match>,
    message: Option<Path>,
    lasting: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum MatchTest {
    Condition { name: String, truth: Option<bool>, reasons: Option<Choices>, under: Option<Path> },
    Field { path: Path, expected: Expected },
}

#[derive(Clone, Debug, PartialEq)]
enum Expected {
    Anything,
    OneOf(Choices),
    NoneOf(Choices),
    SameAs(Path),
    DiffersFrom(Path),
    LagsBehind(Path),
}

/// A test of a condition or of a path.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(
    expecting = "a match such as { condition = \"Ready\" } or { path = \"status.phase\", value = \"Done\" }"
)]
#[schemars(rename = "Match")]
struct WrittenMatch {
    /// The type of a condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<String>,
    /// The condition's status: True (the default), False or Unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Choices>,
    /// The condition's reason, or a list of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Choices>,
    /// What holds the `conditions` list, if not `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    under: Option<Path>,
    /// A field. Alone, it matches when the field is not empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<Path>,
    /// The field's value, or a list of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Choices>,
    /// Matches a field that is set to anything but this value or these.
    #[serde(skip_serializing_if = "Option::is_none")]
    not: Option<Choices>,
    /// Another field, which must have the same value.
    #[serde(skip_serializing_if = "Option::is_none")]
    same_as: Option<Path>,
    /// Another field; both must be set, to different values.
    #[serde(skip_serializing_if = "Option::is_none")]
    differs_from: Option<Path>,
    /// The field that this one is a controller's copy of. Matches once there is a copy, or anything
    /// beside it, and the two differ by more than blanks.
    #[serde(skip_serializing_if = "Option::is_none")]
    lags_behind: Option<Path>,
    /// Further matches that must hold too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    and: Vec<Match>,
    /// A field whose text explains the verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Path>,
    /// Makes a failure terminal only once it has lasted for the grace period.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lasting: bool,
}

/// A string, number or boolean, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
struct Choices(Value);

impl TryFrom<Value> for Choices {
    type Error = String;
    fn try_from(value: Value) -> Result<Self, String> {
        let choices = Self(value);
        if choices.items().is_empty()
            || choices.items().iter().any(|item| scalar_text(item).is_none())
        {
            return Err(format!(
                "expected a string, number or boolean, or a list of some, not {}",
                choices.0
            ));
        }
        Ok(choices)
    }
}

impl Choices {
    fn items(&self) -> &[Value] {
        self.0.as_array().map_or(std::slice::from_ref(&self.0), Vec::as_slice)
    }

    /// Compares as text, so that `"3"` in a rule matches `3` in an object.
    fn include(&self, text: &str) -> bool {
        self.items().iter().filter_map(scalar_text).any(|choice| choice == text)
    }

    fn listed(&self) -> String {
        self.items().iter().filter_map(scalar_text).collect::<Vec<_>>().join(" or ")
    }

    fn as_truth(&self) -> Result<Option<bool>, String> {
        match self.listed().to_lowercase().as_str() {
            "true" => Ok(Some(true)),
            "false" => Ok(Some(false)),
            "unknown" => Ok(None),
            _ => Err(format!("a condition's `status` is True, False or Unknown, not {}", self.0)),
        }
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// Drops empty, false and zero fields, as a Go program does when it writes the value back. Helm's
/// values are free-form, and so are copied as they are.
fn without_blanks(value: &Value) -> Value {
    let tidied = match value {
        Value::Object(fields) => {
            let tidy = |(name, field): (&String, &Value)| match name.as_str() {
                "valuesObject" if !is_empty(field) => (name.clone(), field.clone()),
                _ => (name.clone(), without_blanks(field)),
            };
            Value::Object(fields.iter().map(tidy).filter(|(_, it)| !it.is_null()).collect())
        }
        Value::Array(items) => items.iter().map(without_blanks).collect(),
        other => other.clone(),
    };
    if is_empty(&tidied) || tidied == false || tidied == 0 { Value::Null } else { tidied }
}

impl TryFrom<WrittenMatch> for Match {
    type Error = String;
    fn try_from(written: WrittenMatch) -> Result<Self, String> {
        let WrittenMatch { condition, status, reason, under, path, and, message, lasting, .. } =
            written;
        let given = [
            written.value.map(Expected::OneOf),
            written.not.map(Expected::NoneOf),
            written.same_as.map(Expected::SameAs),
            written.differs_from.map(Expected::DiffersFrom),
            written.lags_behind.map(Expected::LagsBehind),
        ];
        let mut given = given.into_iter().flatten();
        let expected = given.next().unwrap_or(Expected::Anything);
        if given.next().is_some() {
            let keys = "`value`, `not`, `sameAs`, `differsFrom` and `lagsBehind`";
            return Err(format!("a match takes only one of {keys}"));
        }
        let test = match (condition, path) {
            (Some(name), None) if name.is_empty() => return Err("`condition` is empty".into()),
            (Some(_), None) if expected != Expected::Anything => {
                return Err(
                    "`value` and its like go with `path`; a `condition` takes `status`".into()
                );
            }
            (Some(name), None) => {
                let truth = status.map_or(Ok(Some(true)), |status| status.as_truth())?;
                MatchTest::Condition { name, truth, reasons: reason, under }
            }
            (None, Some(_)) if status.is_some() || reason.is_some() || under.is_some() => {
                return Err(
                    "`status`, `reason` and `under` go with `condition`; a `path` takes `value`"
                        .into(),
                );
            }
            (None, Some(path)) => MatchTest::Field { path, expected },
            _ => return Err("a match needs exactly one of `condition` and `path`".into()),
        };
        Ok(Self { test, and, message, lasting })
    }
}

impl From<Match> for WrittenMatch {
    fn from(Match { test, and, message, lasting }: Match) -> Self {
        let common = Self { and, message, lasting, ..Self::default() };
        match test {
            MatchTest::Condition { name, truth, reasons, under } => {
                let status = Some(Choices(status_text(truth).into()));
                Self { condition: Some(name), status, reason: reasons, under, ..common }
            }
            MatchTest::Field { path, expected } => {
                let common = Self { path: Some(path), ..common };
                match expected {
                    Expected::Anything => common,
                    Expected::OneOf(choices) => Self { value: Some(choices), ..common },
                    Expected::NoneOf(choices) => Self { not: Some(choices), ..common },
                    Expected::DiffersFrom(other) => Self { differs_from: Some(other), ..common },
                    Expected::LagsBehind(other) => Self { lags_behind: Some(other), ..common },
                    Expected::SameAs(other) => Self { same_as: Some(other), ..common },
                }
            }
        }
    }
}

/// The result of a test at one place: the verdict that it supports, or what is still awaited there.
type MatchResult = Result<HealthVerdict, HealthVerdict>;

impl Match {
    /// The verdict `state`, if the test holds in any place that it reaches.
    pub(super) fn anywhere(&self, object: &Object, state: HealthState) -> Option<HealthVerdict> {
        let found = self.test.findings(object, state).into_iter().find_map(Result::ok)?;
        let verdict = self.explained(found, object);
        let verdict = if self.lasting && state == HealthState::Failed {
            verdict.if_it_lasts()
        } else {
            verdict
        };
        self.and.iter().all(|other| other.anywhere(object, state).is_some()).then_some(verdict)
    }

    /// Ready if the test holds in every place that it reaches, of which there must be one.
    pub(super) fn everywhere(&self, object: &Object) -> MatchResult {
        let findings = self
            .test
            .findings(object, HealthState::Ready)
            .into_iter()
            .collect::<Result<Vec<_>, _>>();
        let ready = findings
            .map_err(|awaited| self.explained(awaited, object))?
            .pop()
            .ok_or_else(HealthVerdict::unobserved)?;
        self.and.iter().try_for_each(|other| other.everywhere(object).map(drop))?;
        Ok(ready)
    }

    pub(super) fn paths(&self) -> Vec<&Path> {
        let own = match &self.test {
            MatchTest::Condition { under, .. } => [under.as_ref(), None],
            MatchTest::Field { path, expected } => match expected {
                Expected::SameAs(other)
                | Expected::DiffersFrom(other)
                | Expected::LagsBehind(other) => [Some(path), Some(other)],
                _ => [Some(path), None],
            },
        };
        let own = own.into_iter().flatten().chain(&self.message);
        own.chain(self.and.iter().flat_map(Self::paths)).collect()
    }

    fn explained(&self, verdict: HealthVerdict, object: &Object) -> HealthVerdict {
        let texts = self.message.iter().flat_map(|path| path.values(&object.0));
        verdict.adding(
            texts.filter_map(Value::as_str).find(|text| !text.is_empty()).unwrap_or_default(),
        )
    }
}

impl MatchTest {
    fn findings(&self, object: &Object, state: HealthState) -> Vec<MatchResult> {
        match self {
            Self::Condition { name, truth, reasons, under } => {
                let holders = under
                    .as_ref()
                    .map_or_else(|| vec![object.at("/status")], |path| path.values(&object.0));
                let judge = |holder| {
                    let Some(found) =
                        Condition::under(object, holder).find(|found| found.name() == name)
                    else {
                        return Err(HealthVerdict::waiting(format!(
                            "waiting for {name}={}",
                            status_text(*truth)
                        )));
                    };
                    let reason_fits =
                        reasons.as_ref().is_none_or(|reasons| reasons.include(found.reason()));
                    match found.lag() {
                        Some(lag) => Err(lag),
                        None if found.truth() == *truth && reason_fits => Ok(found.verdict(state)),
                        None => Err(found.verdict(HealthState::Progressing)),
                    }
                };
                holders.into_iter().map(judge).collect()
            }
            Self::Field { path, expected } => match generation::status_lag(object) {
                Some(lag) if path.is_in_status() => vec![Err(lag)],
                _ => path
                    .values(&object.0)
                    .into_iter()
                    .map(|at| expected.judge(object, path, at, state))
                    .collect(),
            },
        }
    }
}

impl Expected {
    fn judge(
        &self,
        object: &Object,
        path: &Path,
        value: &Value,
        state: HealthState,
    ) -> MatchResult {
        let text = scalar_text(value);
        let (holds, wanted) = match self {
            Self::Anything => (!is_empty(value), "set".to_owned()),
            Self::OneOf(choices) => {
                (text.as_ref().is_some_and(|text| choices.include(text)), choices.listed())
            }
            Self::NoneOf(choices) => (
                text.as_ref().is_some_and(|text| !choices.include(text)),
                format!("other than {}", choices.listed()),
            ),
            Self::DiffersFrom(other) => {
                let differs =
                    other.values(&object.0).iter().any(|other| !other.is_null() && *other != value);
                (!value.is_null() && differs, format!("different from {other}"))
            }
            Self::LagsBehind(other) => {
                let has_copy = path.parents(&object.0).iter().any(|it| !it.is_null());
                let differs = |original: &&Value| without_blanks(original) != without_blanks(value);
                (has_copy && other.values(&object.0).iter().any(differs), format!("behind {other}"))
            }
            Self::SameAs(other) => (
                !value.is_null() && other.values(&object.0) == [value],
                format!("equal to {other}"),
            ),
        };
        let shown = match text {
            _ if is_empty(value) => "not set".to_owned(),
            Some(text) => text,
            None => "set".to_owned(),
        };
        if let (true, Self::DiffersFrom(other) | Self::LagsBehind(other)) = (holds, self) {
            Ok(HealthVerdict::quoting(state, "", format!("{path} differs from {other}")))
        } else if holds {
            Ok(HealthVerdict::quoting(
                state,
                value.as_str().unwrap_or_default(),
                format!("{path} is {shown}"),
            ))
        } else {
            Err(HealthVerdict::waiting(format!("waiting for {path} to be {wanted}; it is {shown}")))
        }
    }
}
