//! A readiness rule for some kinds, as users and the shipped files write it.

use super::related::{AwaitedObject, PolledObject};
use super::{HealthState, HealthVerdict, Match, Path, generation};
use crate::identity::GroupKind;
use crate::kubernetes::object::Object;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to tell that objects of a kind are ready, held or failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "ReadinessRule")]
pub struct ReadinessRule {
    /// The API group, without a version. Empty for the core group; `*.example.com` for its
    /// subgroups.
    #[serde(default)]
    group: GroupPattern,
    /// A kind, a list of kinds, or `*` for every kind of the group.
    kind: Kinds,
    /// The source of the controller that the rule was checked against, with its version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) checked: Option<String>,
    /// The controller does not keep `status.observedGeneration` current, so it is not read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) ignores_generation: bool,
    /// Another object, which must be ready too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) awaits: Option<AwaitedObject>,
    /// Another object, whose change also outdates this one's status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) reports_on: Option<PolledObject>,
    /// The rule applies only to objects that match all of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    when: Vec<Match>,
    /// Failed when any of these matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    failed: Vec<Match>,
    /// Otherwise held when any of these matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    held: Vec<Match>,
    /// Otherwise progressing when any of these matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    progressing: Vec<Match>,
    /// Otherwise ready when all of these match, and progressing until then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ready: Vec<Match>,
    /// With no `ready` matches: ready by existing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    present: bool,
    /// Container termination messages that are fatal at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fatal: Vec<FatalMessage>,
}

/// A container termination message that is fatal at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FatalMessage {
    /// Text to look for in the message.
    #[serde(deserialize_with = "some_text")]
    pub contains: String,
    /// What to tell the person who sees the failure.
    #[serde(default)]
    pub advice: String,
}

fn some_text<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.is_empty() {
        return Err(serde::de::Error::custom(
            "`contains` is empty, so every message would be fatal",
        ));
    }
    Ok(text)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct GroupPattern(String);

impl TryFrom<String> for GroupPattern {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let allowed =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
        if text.strip_prefix("*.").unwrap_or(&text).chars().all(allowed) {
            return Ok(Self(text));
        }
        Err(format!(
            "{text:?} is not an API group such as example.com or *.example.com, with no version"
        ))
    }
}

impl GroupPattern {
    fn covers(&self, group: &str) -> bool {
        self.0.strip_prefix('*').map_or(self.0 == group, |suffix| group.ends_with(suffix))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`kind` must be a kind, a list of kinds, or \"*\"")]
enum KindNames {
    One(String),
    Several(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "KindNames")]
struct Kinds(KindNames);

impl TryFrom<KindNames> for Kinds {
    type Error = String;
    fn try_from(names: KindNames) -> Result<Self, String> {
        let kinds = Self(names);
        let is_kind = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        match kinds.names().iter().find(|name| *name != "*" && !is_kind(name)) {
            Some(name) => {
                Err(format!("{name:?} is not a kind such as Widget; its group goes in `group`"))
            }
            None if kinds.names().is_empty() => Err("`kind` lists no kind".into()),
            None => Ok(kinds),
        }
    }
}

impl Kinds {
    fn names(&self) -> &[String] {
        match &self.0 {
            KindNames::One(name) => std::slice::from_ref(name),
            KindNames::Several(names) => names,
        }
    }
}

impl ReadinessRule {
    pub fn covers(&self, kind: &GroupKind) -> bool {
        let names_it = |name: &String| name == "*" || name.eq_ignore_ascii_case(&kind.kind);
        self.group.covers(&kind.group) && self.kind.names().iter().any(names_it)
    }

    pub(super) fn can_fail(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Every path that the rule reads.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        let lists = [&self.when, &self.failed, &self.held, &self.progressing, &self.ready];
        let of_matches = lists.into_iter().flatten().flat_map(Match::paths);
        let of_subject = self.reports_on.iter().flat_map(|it| [&it.reference, &it.interval]);
        of_matches.chain(of_subject).chain(self.awaits.iter().map(|it| &it.name))
    }

    /// Judges the object, or gives `None` to leave it to the next rule. `by_default` is the verdict
    /// without any rule.
    pub(super) fn assess(
        &self,
        object: &Object,
        by_default: impl Fn() -> HealthVerdict,
    ) -> Option<HealthVerdict> {
        if self.when.iter().any(|test| test.everywhere(object).is_err()) {
            return None;
        }
        let any =
            |matches: &[Match], state| matches.iter().find_map(|test| test.anywhere(object, state));
        let interrupted = any(&self.failed, HealthState::Failed)
            .or_else(|| any(&self.held, HealthState::Held))
            .or_else(|| any(&self.progressing, HealthState::Progressing));
        if interrupted.is_some() {
            return interrupted;
        }
        if self.ready.is_empty() {
            return self.present.then(HealthVerdict::present);
        }
        Some(
            match self
                .ready
                .iter()
                .map(|test| test.everywhere(object))
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(proofs) => generation::status_lag(object).unwrap_or_else(|| {
                    HealthVerdict::ready(
                        "READY",
                        proofs.into_iter().map(|proof| proof.reason).collect::<Vec<_>>().join("; "),
                    )
                }),
                // A rule that is silent on failure must not turn a plain one into a timeout.
                Err(awaited) if !self.can_fail() => Some(by_default())
                    .filter(|verdict| verdict.state == HealthState::Failed)
                    .unwrap_or(awaited),
                Err(awaited) => awaited,
            },
        )
    }
}
