//! Infers readiness from a list of conditions.

use super::vocabulary::{self, StatusWords};
use crate::health::condition::Condition;
use crate::health::{HealthState, HealthVerdict};
use crate::kubernetes::object::Object;
use serde_json::Value;

/// The condition types that sum up a whole object, best first.
const SUMMARIES: [&str; 3] = ["Ready", "Succeeded", "Available"];
/// The types that can contradict a summary: a resource stays `Ready` while an update to it fails.
const CRITICAL_TYPES: [&str; 5] = ["Synced", "Healthy", "Available", "Reconciled", "Succeeded"];
/// Types whose truth depends on use or on an option, not on health.
const INCIDENTAL: &str = "active enabled";

pub fn summary<'a>(object: &'a Object, holder: &'a Value) -> Option<Condition<'a>> {
    SUMMARIES
        .iter()
        .find_map(|name| Condition::under(object, holder).find(|found| found.name() == *name))
}

pub fn signs(object: &Object, holder: &Value) -> Vec<HealthVerdict> {
    let summary = summary(object, holder);
    let is_vouched_for = summary.is_some_and(|summary| summary.truth() == Some(true));
    let others = Condition::under(object, holder)
        .filter(|other| Some(other.name()) != summary.map(Condition::name));
    // A list with no statuses is a log, in which only the last entry still holds.
    let mut conditions: Vec<Condition> = summary.into_iter().chain(others).collect();
    if conditions.iter().all(|condition| !condition.has_status()) {
        let last = Condition::under(object, holder).last();
        return last.and_then(|entry| log_sign(entry)).into_iter().collect();
    }
    conditions.retain(|condition| condition.has_status());
    // Crossplane's composites, in any group, report this before they first report `Ready`.
    let is_only_synced =
        |only: &Condition| only.name() == "Synced" && only.reason() == "ReconcileSuccess";
    if conditions.iter().all(is_only_synced) {
        return vec![HealthVerdict::waiting("waiting for Ready=True")];
    }
    let sign = |condition: Condition| {
        let is_decisive = Some(condition.name()) == summary.map(Condition::name)
            || CRITICAL_TYPES.contains(&condition.name());
        match StatusWords::of(condition.name()).condition_state() {
            HealthState::Ready if is_decisive => Some(judge_positive_condition(object, condition)),
            HealthState::Ready if is_vouched_for => None,
            HealthState::Ready
                if StatusWords::of(condition.name()).ends_with(INCIDENTAL)
                    && condition.truth() != Some(true) =>
            {
                None
            }
            HealthState::Ready => Some(judge_positive_condition(object, condition)),
            HealthState::Unknown if is_vouched_for || !condition.is_current() => None,
            HealthState::Unknown => by_reason(condition),
            state => judge_negative_condition(condition, state),
        }
    };
    conditions.into_iter().filter_map(sign).collect()
}

fn log_sign(entry: Condition) -> Option<HealthVerdict> {
    let state = StatusWords::of(entry.name()).condition_state();
    let sign = HealthVerdict::quoting(
        state,
        entry.name(),
        format!("its last condition is {}", entry.name()),
    );
    (state != HealthState::Unknown)
        .then(|| entry.lag().unwrap_or_else(|| sign.adding(entry.message())))
}

/// Judges a condition that should be true.
fn judge_positive_condition(object: &Object, condition: Condition) -> HealthVerdict {
    let reason = StatusWords::of(condition.reason());
    let is_final = condition.name() == "Succeeded" && vocabulary::is_one_shot(object.kind());
    let state = match condition.truth() {
        Some(true) if condition.name() == "Running" && is_still_running(object, &reason) => {
            HealthState::Progressing
        }
        Some(true) if reason.mean_failure() && reason.ends_with("failed") => HealthState::Failed,
        Some(true) => HealthState::Ready,
        Some(false) if condition.name() == "Running" && reason.mean_success() => HealthState::Ready,
        Some(false) if reason.mean_failure() || condition.severity() == "Error" || is_final => {
            HealthState::Failed
        }
        _ => HealthState::Progressing,
    };
    condition.lag().unwrap_or_else(|| condition.verdict(state))
}

/// Whether a true `Running` condition means unfinished. Operators built on Ansible report a
/// reconciliation under way as `Running` for the reason `Running`.
fn is_still_running(object: &Object, reason: &StatusWords) -> bool {
    vocabulary::is_one_shot(object.kind()) || reason.has("running")
}

/// Judges a condition that should be false or absent, and otherwise means `state`.
fn judge_negative_condition(condition: Condition, state: HealthState) -> Option<HealthVerdict> {
    let reason = StatusWords::of(condition.reason());
    // As on a Deployment, `Progressing` stays true after the end, and turns false on giving up.
    let is_progress = condition.name() == "Progressing";
    let is_true = condition.truth()?;
    if !condition.is_current() {
        return None;
    }
    if !is_true {
        return (is_progress && reason.mean_failure())
            .then(|| condition.verdict(HealthState::Failed));
    }
    if is_progress && reason.ends_with("available complete completed reconciled succeeded") {
        return None;
    }
    let has_failed = state == HealthState::Progressing && reason.mean_failure();
    Some(condition.verdict(if has_failed { HealthState::Failed } else { state }))
}

/// Judges a condition of an unfamiliar type by its reason.
fn by_reason(condition: Condition) -> Option<HealthVerdict> {
    let reason = StatusWords::of(condition.reason());
    match condition.truth() {
        Some(false) if reason.mean_failure() => Some(condition.verdict(HealthState::Failed)),
        Some(false) | None if reason.mean_progress() => {
            Some(condition.verdict(HealthState::Progressing))
        }
        Some(true) if reason.state() == HealthState::Ready => {
            Some(condition.verdict(HealthState::Ready))
        }
        _ => None,
    }
}
