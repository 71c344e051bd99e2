//! Writes kro's conditions: each names its generation, and `Ready` repeats the first that does not
//! hold.

use crate::api::Api;
use crate::stand_in::controller::now;
use anyhow::Result;
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::{JsonFields, Object};

/// A condition, and the reason that it carries while it holds.
pub(super) type Stage = (&'static str, &'static str);

/// The condition that does not hold.
#[derive(Debug)]
pub(super) struct Setback {
    pub condition: &'static str,
    pub reason: &'static str,
    pub message: String,
}

pub(super) fn write(
    api: &Api,
    object: &Object,
    state: &str,
    stages: &[Stage],
    setback: Option<&Setback>,
) -> Result<()> {
    let mut conditions = Vec::new();
    let mut is_reached = true;
    for &(name, reason) in stages {
        let own_setback = setback.filter(|setback| setback.condition == name);
        conditions.extend(is_reached.then(|| condition(object, (name, reason), own_setback)));
        is_reached &= own_setback.is_none();
    }
    conditions.push(condition(object, ("Ready", "Ready"), setback));
    let status = json!({"state": state, "conditions": conditions});
    if *object.at("/status") != status {
        let patch = json!({"metadata": {"uid": object.uid()}, "status": status});
        api.patch(&format!("{}/status", api.path_of(object)?), &patch)?;
    }
    Ok(())
}

fn condition(object: &Object, (name, reason): Stage, setback: Option<&Setback>) -> Value {
    let status = if setback.is_none() { "True" } else { "False" };
    let unchanged = object.condition(name).filter(|earlier| earlier["status"] == status);
    json!({
        "type": name,
        "status": status,
        "reason": setback.map_or(reason, |setback| setback.reason),
        "message": setback.map_or("", |setback| &setback.message),
        "observedGeneration": object.at("/metadata/generation"),
        "lastTransitionTime": unchanged.map_or(now().into(), |earlier| earlier["lastTransitionTime"].clone()),
    })
}
