//! Assesses Services, and the objects that make up or extend the cluster.

use crate::health::condition::Condition;
use crate::health::{HealthState, HealthVerdict};
use crate::kubernetes::object::{JsonFields, Object};

pub fn service(service: &Object) -> HealthVerdict {
    if service.text("/spec/type") != Some("LoadBalancer") {
        return HealthVerdict::present();
    }
    match service.items("/status/loadBalancer/ingress").first() {
        None => HealthVerdict::progressing(
            "NoAddress",
            "waiting for the load balancer to give it an address",
        ),
        Some(entry) => HealthVerdict::ready("READY", "the load balancer has an address")
            .adding(entry.text("/ip").or(entry.text("/hostname")).unwrap_or_default()),
    }
}

pub fn namespace(namespace: &Object) -> HealthVerdict {
    match namespace.text("/status/phase") {
        Some("Terminating") => HealthVerdict::progressing("TERMINATING", "it is being deleted"),
        _ => HealthVerdict::ready("READY", "it is active"),
    }
}

pub fn crd(crd: &Object) -> HealthVerdict {
    if let Some(conflict) = Condition::current(crd, "NamesAccepted", false) {
        return conflict.verdict(HealthState::Failed);
    }
    match Condition::current(crd, "Terminating", true) {
        Some(terminating) => terminating.verdict(HealthState::Progressing),
        None => by_condition(crd, "Established"),
    }
}

pub fn by_condition(object: &Object, name: &str) -> HealthVerdict {
    let Some(condition) = Condition::named(object, name) else {
        return HealthVerdict::waiting(format!("waiting for {name}=True"));
    };
    let state =
        if condition.truth() == Some(true) { HealthState::Ready } else { HealthState::Progressing };
    condition.lag().unwrap_or_else(|| condition.verdict(state))
}
