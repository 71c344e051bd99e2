//! Assesses kinds that depend on something optional, such as metrics. They may show a complaint,
//! but never block.

use crate::health::condition::Condition;
use crate::health::{HealthState, HealthVerdict};
use crate::kubernetes::object::{JsonFields, Object};

pub fn complaint(object: &Object) -> Option<HealthVerdict> {
    let when = |name, truth| {
        Condition::current(object, name, truth).map(|found| found.verdict(HealthState::Held))
    };
    match object.kind() {
        "CronJob" if object.is_true("/spec/suspend") => {
            Some(HealthVerdict::held("SUSPENDED", "spec.suspend is true"))
        }
        "HorizontalPodAutoscaler" => {
            when("AbleToScale", false).or_else(|| when("ScalingActive", false))
        }
        "PodDisruptionBudget" => when("DisruptionAllowed", false),
        "CertificateSigningRequest" => when("Denied", true).or_else(|| when("Failed", true)),
        _ => None,
    }
}
