//! Tells whether a status is of the current generation. An earlier one proves neither ready nor
//! failed.

use super::{HealthVerdict, ReadinessRules};
use crate::kubernetes::object::{JsonFields, Object};
use jiff::Timestamp;
use serde_json::Value;
use std::borrow::Cow;

/// The `observedGeneration` of a status or a condition. Some controllers write it as text.
pub fn observed_by(report: &Value) -> Option<i64> {
    let observed = report.get("observedGeneration")?;
    observed.as_i64().or_else(|| observed.as_str()?.parse().ok())
}

/// The verdict to give if `observed` is older than the object.
pub fn lag(object: &Object, observed: Option<i64>) -> Option<HealthVerdict> {
    let observed = observed?;
    let current = object.number("/metadata/generation")?;
    (observed < current).then(|| match observed {
        ..=0 => HealthVerdict::unobserved(),
        _ => HealthVerdict::waiting(format!(
            "its status is of generation {observed}, not yet of {current}"
        )),
    })
}

pub fn status_lag(object: &Object) -> Option<HealthVerdict> {
    lag(object, observed_by(object.at("/status")))
}

/// The object, less an `observedGeneration` that its controller does not keep current.
pub(super) fn as_trusted<'a>(object: &'a Object, rules: &ReadinessRules) -> Cow<'a, Object> {
    let mut object = Cow::Borrowed(object);
    if rules.for_kind(&object.group_kind()).any(|rule| rule.ignores_generation) {
        object.to_mut().remove("/status", "observedGeneration");
    }
    object
}

/// Whether the status is known to be about the current spec. The first spec has had no other.
pub fn is_of_this_generation(object: &Object, rules: &ReadinessRules) -> bool {
    let object = as_trusted(object, rules);
    let reports = object.items("/status/conditions").iter().chain([object.at("/status")]);
    let observed = reports.filter_map(observed_by).max().unwrap_or(1);
    object.number("/metadata/generation").is_none_or(|current| observed >= current)
}

fn last_write(object: &Object, is_meant: impl Fn(&Value) -> bool) -> Option<Timestamp> {
    let writes = object.items("/metadata/managedFields").iter().filter(|it| is_meant(it));
    writes.filter_map(|entry| entry.time("/time")).max()
}

fn is_manifest(entry: &Value) -> bool {
    entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// When an apply last changed the object, to the second.
pub fn last_applied(object: &Object) -> Option<Timestamp> {
    last_write(object, is_manifest)
}

/// When the status last changed. Without a status subresource, any write but an apply may have
/// changed it.
pub fn last_reported(object: &Object) -> Option<Timestamp> {
    last_write(object, |entry| entry["subresource"] == "status")
        .or_else(|| last_write(object, |entry| !is_manifest(entry)))
}
