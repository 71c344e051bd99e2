//! Assesses kinds that have no rule, by the conventions that most controllers share.
//!
//! Each convention yields signs, and the gravest sign wins: one good sign never outweighs a bad
//! one. Controllers also report errors on their usual way up, so a bad sign only keeps a deploy
//! waiting.

mod conditions;
mod counts;
mod fields;
mod vocabulary;

pub use fields::tells_readiness;

use super::condition::Condition;
use super::matcher::is_empty;
use super::{HealthState, HealthVerdict, StatusSchema, generation};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

/// How far below `status` the states of an object's parts are looked for.
const MAX_STATUS_DEPTH: usize = 3;

pub fn assess(object: &Object, promise: StatusSchema) -> HealthVerdict {
    match most_severe_sign(object, promise) {
        sign if sign.state == HealthState::Failed => {
            HealthVerdict::progressing(sign.word, sign.reason)
        }
        sign => sign,
    }
}

fn most_severe_sign(object: &Object, promise: StatusSchema) -> HealthVerdict {
    let status = object.at("/status");
    if promise == StatusSchema::NoStatus && is_empty(status) {
        return HealthVerdict::present();
    }
    if let Some(field) =
        ["paused", "suspend", "suspended"].iter().find(|field| object.at("/spec")[**field] == true)
    {
        return HealthVerdict::held("SUSPENDED", format!("spec.{field} is true"));
    }
    let of_conditions = conditions::signs(object, status);
    if let Some(lag) = generation::status_lag(object) {
        // A condition may be of this generation while the status as a whole is not.
        return most_severe(of_conditions)
            .filter(|sign| sign.state == HealthState::Failed)
            .unwrap_or(lag);
    }
    if conditions::summary(object, status).is_some_and(|summary| !summary.is_current()) {
        // The fields beside a stale summary are as old as it is.
        return most_severe(of_conditions).unwrap_or_else(HealthVerdict::unobserved);
    }
    let mut signs = of_conditions;
    signs.extend(fields::signs(object, status, "status"));
    signs.extend(counts::signs(status, object.number("/spec/replicas")));
    let has_summary = conditions::summary(object, status).is_some() || fields::has_summary(status);
    if has_summary {
        signs.retain(|sign| {
            sign.state != HealthState::Unknown || conditions::summary(object, status).is_none()
        });
    } else {
        part_signs(object, status, "status", MAX_STATUS_DEPTH, &mut signs);
    }
    match (most_severe(signs), promise) {
        (Some(sign), StatusSchema::Conditions)
            if sign.state == HealthState::Ready && !has_controller_reported(object) =>
        {
            HealthVerdict::unobserved()
        }
        (Some(sign), _) => sign,
        (None, _) => without_signs(object, promise),
    }
}

/// Whether a controller has written the status. A schema's defaults can fill in fields, so not just
/// any will do. Some controllers promise conditions and only ever write a phase.
fn has_controller_reported(object: &Object) -> bool {
    let status = object.at("/status");
    !is_empty(status.at("/conditions"))
        || generation::observed_by(status).is_some()
        || fields::has_summary(status)
}

fn without_signs(object: &Object, promise: StatusSchema) -> HealthVerdict {
    let status = object.at("/status");
    let has_conditions = Condition::all(object).next().is_some();
    match promise {
        _ if has_conditions => HealthVerdict::unknown(
            "none of its conditions tells readiness; add a rule for its kind",
        ),
        StatusSchema::NoStatus => HealthVerdict::present(),
        StatusSchema::Conditions => HealthVerdict::unobserved(),
        StatusSchema::Status if is_empty(status) => HealthVerdict::unobserved(),
        StatusSchema::Status if generation::observed_by(status).is_some() => HealthVerdict::ready(
            "READY",
            "its controller has seen this generation and reports no fault",
        ),
        StatusSchema::Unknown if is_empty(status) => HealthVerdict::unknown(
            "it has no status, and only its CRD can tell whether it will get one",
        ),
        _ => {
            HealthVerdict::unknown("nothing in its status tells readiness; add a rule for its kind")
        }
    }
}

/// Collects verdicts from nested status fields. An object with no summary is as ready as its parts.
fn part_signs(
    object: &Object,
    holder: &Value,
    place: &str,
    depth: usize,
    signs: &mut Vec<HealthVerdict>,
) {
    let Some(depth) = depth.checked_sub(1) else { return };
    for (name, value) in holder.as_object().into_iter().flatten() {
        if name == "conditions" || vocabulary::is_about_the_past(name) {
            continue;
        }
        let place = format!("{place}.{name}");
        for part in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let found = [
                conditions::signs(object, part),
                fields::signs(object, part, &place),
                counts::signs(part, None),
            ];
            signs.extend(
                found
                    .into_iter()
                    .flatten()
                    .filter(|sign| !matches!(sign.state, HealthState::Unknown | HealthState::Held)),
            );
            part_signs(object, part, &place, depth, signs);
        }
    }
}

fn most_severe(signs: Vec<HealthVerdict>) -> Option<HealthVerdict> {
    signs.into_iter().min_by_key(|sign| match sign.state {
        HealthState::Failed => 0,
        HealthState::Held => 1,
        HealthState::Progressing => 2,
        HealthState::Unknown => 3,
        HealthState::Ready => 4,
    })
}
