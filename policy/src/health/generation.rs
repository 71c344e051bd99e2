//! A status from an earlier generation proves neither ready nor failed.

use super::Verdict;
use crate::object::{Fields, Object};
use serde_json::Value;

/// The `observedGeneration` of a status or a condition. Some controllers write it as text.
pub fn observed_by(report: &Value) -> Option<i64> {
    let observed = report.get("observedGeneration")?;
    observed.as_i64().or_else(|| observed.as_str()?.parse().ok())
}

/// The verdict to give if `observed` is older than the object.
pub fn lag(object: &Object, observed: Option<i64>) -> Option<Verdict> {
    let (observed, current) = (observed?, object.number("/metadata/generation")?);
    (observed < current).then(|| match observed {
        ..=0 => Verdict::unobserved(),
        _ => Verdict::waiting(format!(
            "its status is of generation {observed}, not yet of {current}"
        )),
    })
}

pub fn status_lag(object: &Object) -> Option<Verdict> {
    lag(object, observed_by(object.at("/status")))
}
