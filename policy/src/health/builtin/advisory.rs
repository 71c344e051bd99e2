//! Assesses kinds that depend on something optional, such as metrics. They may show a complaint,
//! but never block.

use crate::health::condition::Condition;
use crate::health::{State, Verdict};
use crate::object::{Fields, Object};

pub fn hold(object: &Object) -> Option<Verdict> {
    let when = |name, truth| {
        Condition::current(object, name, truth).map(|found| found.verdict(State::Held))
    };
    match object.kind() {
        "CronJob" if object.is_true("/spec/suspend") => {
            Some(Verdict::held("SUSPENDED", "spec.suspend is true"))
        }
        "HorizontalPodAutoscaler" => {
            when("AbleToScale", false).or_else(|| when("ScalingActive", false))
        }
        "PodDisruptionBudget" => when("DisruptionAllowed", false),
        "CertificateSigningRequest" => when("Denied", true).or_else(|| when("Failed", true)),
        _ => None,
    }
}
