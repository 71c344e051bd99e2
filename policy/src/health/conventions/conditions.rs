//! Infers readiness from a list of conditions.

use super::vocabulary::{self, Words};
use crate::health::condition::Condition;
use crate::health::{State, Verdict};
use crate::object::Object;
use serde_json::Value;

/// The condition types that sum up a whole object, best first.
const SUMMARIES: [&str; 3] = ["Ready", "Succeeded", "Available"];
/// The types that can contradict a summary: a resource stays `Ready` while an update to it fails.
const VITAL: [&str; 5] = ["Synced", "Healthy", "Available", "Reconciled", "Succeeded"];
/// Types whose truth depends on use or on an option, not on health.
const INCIDENTAL: &str = "active enabled";

pub fn summary<'a>(object: &'a Object, holder: &'a Value) -> Option<Condition<'a>> {
    SUMMARIES
        .iter()
        .find_map(|name| Condition::under(object, holder).find(|found| found.name() == *name))
}

pub fn signs(object: &Object, holder: &Value) -> Vec<Verdict> {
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
        return vec![Verdict::waiting("waiting for Ready=True")];
    }
    let sign = |condition: Condition| {
        let is_decisive = Some(condition.name()) == summary.map(Condition::name)
            || VITAL.contains(&condition.name());
        match Words::of(condition.name()).condition_state() {
            State::Ready if is_decisive => Some(virtue(object, condition)),
            State::Ready if is_vouched_for => None,
            State::Ready
                if Words::of(condition.name()).ends_with(INCIDENTAL)
                    && condition.truth() != Some(true) =>
            {
                None
            }
            State::Ready => Some(virtue(object, condition)),
            State::Unknown if is_vouched_for || !condition.is_current() => None,
            State::Unknown => by_reason(condition),
            state => trouble(condition, state),
        }
    };
    conditions.into_iter().filter_map(sign).collect()
}

fn log_sign(entry: Condition) -> Option<Verdict> {
    let state = Words::of(entry.name()).condition_state();
    let sign =
        Verdict::quoting(state, entry.name(), format!("its last condition is {}", entry.name()));
    (state != State::Unknown).then(|| entry.lag().unwrap_or_else(|| sign.adding(entry.message())))
}

/// Judges a condition that should be true.
fn virtue(object: &Object, condition: Condition) -> Verdict {
    let reason = Words::of(condition.reason());
    let is_final = condition.name() == "Succeeded" && vocabulary::is_one_shot(object.kind());
    let state = match condition.truth() {
        Some(true) if condition.name() == "Running" && is_still_running(object, &reason) => {
            State::Progressing
        }
        Some(true) if reason.tell_failure() && reason.ends_with("failed") => State::Failed,
        Some(true) => State::Ready,
        Some(false) if condition.name() == "Running" && reason.tell_success() => State::Ready,
        Some(false) if reason.tell_failure() || condition.severity() == "Error" || is_final => {
            State::Failed
        }
        _ => State::Progressing,
    };
    condition.lag().unwrap_or_else(|| condition.verdict(state))
}

/// Whether a true `Running` condition means unfinished. Operators built on Ansible report a
/// reconciliation under way as `Running` for the reason `Running`.
fn is_still_running(object: &Object, reason: &Words) -> bool {
    vocabulary::is_one_shot(object.kind()) || reason.has("running")
}

/// Judges a condition that should be false or absent, and otherwise means `state`.
fn trouble(condition: Condition, state: State) -> Option<Verdict> {
    let reason = Words::of(condition.reason());
    // As on a Deployment, `Progressing` stays true after the end, and turns false on giving up.
    let is_progress = condition.name() == "Progressing";
    let is_true = condition.truth()?;
    if !condition.is_current() {
        return None;
    }
    if !is_true {
        return (is_progress && reason.tell_failure()).then(|| condition.verdict(State::Failed));
    }
    if is_progress && reason.ends_with("available complete completed reconciled succeeded") {
        return None;
    }
    let has_failed = state == State::Progressing && reason.tell_failure();
    Some(condition.verdict(if has_failed { State::Failed } else { state }))
}

/// Judges a condition of an unfamiliar type by its reason.
fn by_reason(condition: Condition) -> Option<Verdict> {
    let reason = Words::of(condition.reason());
    match condition.truth() {
        Some(false) if reason.tell_failure() => Some(condition.verdict(State::Failed)),
        Some(false) | None if reason.tell_work() => Some(condition.verdict(State::Progressing)),
        Some(true) if reason.state() == State::Ready => Some(condition.verdict(State::Ready)),
        _ => None,
    }
}
