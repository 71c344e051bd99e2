//! Infers readiness from a status's own fields: phases, flags and errors.

use super::vocabulary::{self, StatusWords};
use crate::health::matcher::is_empty;
use crate::health::{HealthState, HealthVerdict};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

/// The fields that speak for a whole object.
const SUMMARIES: [&str; 4] = ["phase", "state", "status", "health"];
/// The last words of fields that speak for an aspect, such as `syncStatus`.
const ASPECTS: &str = "phase state status health compliant result";
const FLAGS: [&str; 7] =
    ["ready", "readyToUse", "healthy", "available", "succeeded", "success", "provisioned"];
const ERRORS: [&str; 7] = [
    "errMsg",
    "error",
    "errors",
    "errorMessage",
    "failureMessage",
    "failureReason",
    "validationErrors",
];
const EXPLANATIONS: [&str; 5] = ["/message", "/error", "/errorMessage", "/reason", "/description"];

/// Whether a status field of this name is one that a controller fills in to report on its work.
pub fn tells_readiness(field: &str) -> bool {
    SUMMARIES.contains(&field)
        || FLAGS.contains(&field)
        || ["readyReplicas", "availableReplicas"].contains(&field)
}

pub fn has_summary(status: &Value) -> bool {
    ["phase", "state", "status"]
        .iter()
        .any(|field| status[*field].as_str().is_some_and(|text| !text.is_empty()))
}

pub fn signs(object: &Object, holder: &Value, place: &str) -> Vec<HealthVerdict> {
    let explanation =
        EXPLANATIONS.iter().find_map(|pointer| holder.text(pointer)).unwrap_or_default();
    let sign = |(name, value): (&String, &Value)| match value {
        _ if is_empty(value) => None,
        _ if ERRORS.contains(&name.as_str()) => error(value, &format!("{place}.{name}")),
        Value::Bool(_) | Value::String(_) if FLAGS.contains(&name.as_str()) => {
            let is_set: bool =
                value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok())?;
            let state = if is_set { HealthState::Ready } else { HealthState::Progressing };
            Some(
                HealthVerdict::quoting(state, "", format!("{place}.{name} is {is_set}"))
                    .adding(explanation),
            )
        }
        Value::String(text) => {
            let state = phase(object, name, text)?;
            Some(
                HealthVerdict::quoting(state, text, format!("{place}.{name} is {text}"))
                    .adding(explanation),
            )
        }
        _ => None,
    };
    holder.as_object().into_iter().flatten().filter_map(sign).collect()
}

fn phase(object: &Object, field: &str, text: &str) -> Option<HealthState> {
    let is_summary = SUMMARIES.contains(&field);
    let is_aspect =
        StatusWords::of(field).ends_with(ASPECTS) && !vocabulary::is_about_the_past(field);
    if !is_summary && (!is_aspect || StatusWords::of(field).has("desired target")) {
        return None;
    }
    let words = StatusWords::of(text);
    match words.state() {
        HealthState::Ready
            if vocabulary::is_one_shot(object.kind())
                && words.has("running active created accepted") =>
        {
            Some(HealthState::Progressing)
        }
        HealthState::Unknown | HealthState::Held if !is_summary => None,
        HealthState::Progressing if (!is_summary || field == "health") && words.has("unknown") => {
            None
        }
        state => Some(state),
    }
}

fn error(value: &Value, place: &str) -> Option<HealthVerdict> {
    let first = value.get(0).unwrap_or(value);
    let text = first.as_str().or(first.text("/message")).filter(|text| !text.is_empty())?;
    Some(HealthVerdict::failed("FAILED", place).adding(text))
}
