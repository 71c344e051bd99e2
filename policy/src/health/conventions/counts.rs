//! Infers readiness from counts of replicas and nodes.

use super::vocabulary::StatusWords;
use crate::health::{HealthState, HealthVerdict};
use serde_json::Value;

/// The field that says how many are wanted, then those that must reach it.
const COUNTS: [(&str, &[&str]); 7] = [
    ("desiredReplicas", REPLICAS),
    ("replicas", REPLICAS),
    ("desiredNumberScheduled", &["numberReady", "numberAvailable", "updatedNumberScheduled"]),
    ("expectedNodes", &["availableNodes"]),
    ("instances", &["readyInstances"]),
    ("members", &["readyMembers"]),
    ("size", &["ready"]),
];
const REPLICAS: &[&str] =
    &["readyReplicas", "availableReplicas", "updatedReplicas", "updatedReadyReplicas"];

/// A verdict for each count in `holder`. `declared` is the spec's own number of replicas, which
/// outranks the status's.
pub fn signs(holder: &Value, declared: Option<i64>) -> Vec<HealthVerdict> {
    let mut signs = Vec::new();
    for (total, parts) in COUNTS {
        let declared = declared.filter(|_| total == "replicas");
        let Some(want) = declared.or(holder[total].as_i64()) else { continue };
        for part in parts {
            let sign = holder[*part].as_i64().map(|have| reached(have, want, part));
            // Being updated is no proof of being ready.
            let is_proof = !matches!(*part, "updatedReplicas" | "updatedNumberScheduled");
            signs.extend(sign.filter(|sign| is_proof || sign.state != HealthState::Ready));
        }
    }
    signs.extend(
        holder.as_object().into_iter().flatten().filter_map(|(name, value)| fraction(name, value)),
    );
    signs
}

/// Judges a count that is written for display, as in `readyTasks: 1/3`.
fn fraction(name: &str, value: &Value) -> Option<HealthVerdict> {
    let (have, want) = value.as_str()?.split_once('/')?;
    let have: i64 = have.parse().ok()?;
    let want: i64 = want.parse().ok()?;
    StatusWords::of(name).has("ready replicas available").then(|| reached(have, want, name))
}

fn reached(have: i64, want: i64, field: &str) -> HealthVerdict {
    if have < want {
        return HealthVerdict::counting(have, want, &format!("in {field}"));
    }
    HealthVerdict::ready("READY", format!("{have} of {want} in {field}"))
}
