//! The signs in counts of replicas and nodes.

use crate::health::Verdict;
use serde_json::Value;

/// The field that says how many are wanted, then those that must reach it.
const COUNTS: [(&str, &[&str]); 6] = [
    ("desiredReplicas", REPLICAS),
    ("replicas", REPLICAS),
    ("desiredNumberScheduled", &["numberReady", "numberAvailable", "updatedNumberScheduled"]),
    ("expectedNodes", &["availableNodes"]),
    ("instances", &["readyInstances"]),
    ("size", &["ready"]),
];
const REPLICAS: &[&str] =
    &["readyReplicas", "availableReplicas", "updatedReplicas", "updatedReadyReplicas"];

/// `declared` is the spec's own number of replicas, which outranks the status's.
pub fn signs(holder: &Value, declared: Option<i64>) -> Vec<Verdict> {
    let mut signs = Vec::new();
    for (total, parts) in COUNTS {
        let declared = declared.filter(|_| total == "replicas");
        let Some(want) = declared.or(holder[total].as_i64()) else { continue };
        for part in parts {
            match holder[*part].as_i64() {
                Some(have) if have < want => {
                    signs.push(Verdict::counting(have, want, &format!("in {part}")))
                }
                // Being updated is no proof of being ready.
                Some(have) if !matches!(*part, "updatedReplicas" | "updatedNumberScheduled") => {
                    signs.push(Verdict::ready("READY", format!("{have} of {want} in {part}")));
                }
                _ => {}
            }
        }
    }
    signs
}
