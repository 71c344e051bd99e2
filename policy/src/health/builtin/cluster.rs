//! Assesses Services, and the objects that make up or extend the cluster.

use crate::health::condition::Condition;
use crate::health::{State, Verdict};
use crate::object::{Fields, Object};

pub fn service(service: &Object) -> Verdict {
    if service.text("/spec/type") != Some("LoadBalancer") {
        return Verdict::present();
    }
    match service.items("/status/loadBalancer/ingress").first() {
        None => {
            Verdict::progressing("NoAddress", "waiting for the load balancer to give it an address")
        }
        Some(entry) => Verdict::ready("READY", "the load balancer has an address")
            .adding(entry.text("/ip").or(entry.text("/hostname")).unwrap_or_default()),
    }
}

pub fn namespace(namespace: &Object) -> Verdict {
    match namespace.text("/status/phase") {
        Some("Terminating") => Verdict::progressing("TERMINATING", "it is being deleted"),
        _ => Verdict::ready("READY", "it is active"),
    }
}

pub fn crd(crd: &Object) -> Verdict {
    if let Some(conflict) = Condition::current(crd, "NamesAccepted", false) {
        return conflict.verdict(State::Failed);
    }
    match Condition::current(crd, "Terminating", true) {
        Some(terminating) => terminating.verdict(State::Progressing),
        None => by_condition(crd, "Established"),
    }
}

pub fn by_condition(object: &Object, name: &str) -> Verdict {
    let Some(condition) = Condition::named(object, name) else {
        return Verdict::waiting(format!("waiting for {name}=True"));
    };
    let state = if condition.truth() == Some(true) { State::Ready } else { State::Progressing };
    condition.lag().unwrap_or_else(|| condition.verdict(state))
}
