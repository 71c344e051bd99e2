//! Finds the other objects in the same namespace that a rule's verdict depends on.

use super::{Path, ReadinessRules};
use crate::identity::{GroupKind, ObjectKey};
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The polling interval assumed for a controller whose own is not set, or cannot be read.
const DEFAULT_POLL_INTERVAL: Period = Period::seconds(60);

/// An object that the controller makes, and on which it does not report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AwaitedObject")]
pub struct AwaitedObject {
    #[serde(default)]
    group: String,
    kind: String,
    /// The field that has its name.
    pub(super) name: Path,
}

/// An object that the controller polls, and that the status is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PolledObject")]
pub struct PolledObject {
    /// The field that has its `apiVersion`, `kind` and `name`.
    pub(super) reference: Path,
    /// The field that says how often it is polled. Without a value, that is once a minute.
    pub(super) interval: Path,
}

impl ReadinessRules {
    /// The object that must be ready beside this one.
    pub fn awaited_by(&self, object: &Object) -> Option<ObjectKey> {
        let kind = object.group_kind();
        let awaited = self.for_kind(&kind).find_map(|rule| rule.awaits.as_ref())?;
        let name = awaited.name.text(&object.0)?;
        Some(GroupKind::new(&awaited.group, &awaited.kind).named(object.namespace(), name))
    }

    /// The object that this one's status is about, and how often its controller looks at that.
    pub fn subject_of(&self, object: &Object) -> Option<(ObjectKey, Period)> {
        let kind = object.group_kind();
        let subject = self.for_kind(&kind).find_map(|rule| rule.reports_on.as_ref())?;
        let reference = *subject.reference.values(&object.0).first()?;
        let group = reference.text_or_empty("/apiVersion").split_once('/').map_or("", |it| it.0);
        let kind = GroupKind::new(group, reference.text("/kind")?);
        let interval = subject.interval.text(&object.0).and_then(|text| text.parse().ok());
        let key = kind.named(object.namespace(), reference.text("/name")?);
        Some((key, interval.unwrap_or(DEFAULT_POLL_INTERVAL)))
    }
}
