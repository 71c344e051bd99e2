//! Assesses kro's ResourceGraphDefinitions, and their instances in any group.

use super::condition::Condition;
use super::{HealthState, HealthVerdict, StatusSchema, conventions};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};

/// Why kro refused a graph.
#[derive(PartialEq)]
enum GraphRejection {
    KindNotServed,
    /// A typo, or a field that kro's cached schema of the kind does not have yet.
    UnknownField,
    BadGraph,
}

impl GraphRejection {
    fn of(message: &str) -> Self {
        const OF_A_FIELD: [&str; 3] =
            ["schema not found for field", "not found in schema", "undefined field"];
        if OF_A_FIELD.iter().any(|phrase| message.contains(phrase)) {
            Self::UnknownField
        } else if message.contains("schema not found") {
            Self::KindNotServed
        } else {
            Self::BadGraph
        }
    }
}

/// Whether kro refused the graph for a kind or a field that it may simply not have seen yet.
///
/// An unknown field reads the same as a typo, so its verdict is a failure. A caller that has just
/// changed another kind can wait instead: kro's schema cache expires after about 330 s.
pub fn rgd_may_recover(rgd: &Object) -> bool {
    Condition::current(rgd, "GraphAccepted", false)
        .is_some_and(|refused| GraphRejection::of(refused.message()) != GraphRejection::BadGraph)
}

pub(super) fn assess_rgd(rgd: &Object) -> HealthVerdict {
    if let Some(refused) = Condition::current(rgd, "GraphAccepted", false) {
        return match GraphRejection::of(refused.message()) {
            GraphRejection::KindNotServed => HealthVerdict::progressing(
                "WaitingForKind",
                "it uses a kind that is not served yet",
            )
            .adding(refused.message()),
            GraphRejection::UnknownField | GraphRejection::BadGraph => {
                refused.verdict(HealthState::Failed)
            }
        };
    }
    if let Some(refused) = Condition::current(rgd, "KindReady", false) {
        return HealthVerdict {
            word: "KindNotReady".into(),
            ..refused.verdict(HealthState::Failed)
        };
    }
    if let Some(stopped) = Condition::current(rgd, "ControllerReady", false) {
        return stopped.verdict(HealthState::Failed).if_it_lasts();
    }
    by_ready_condition(rgd, "Active").unwrap_or_else(HealthVerdict::unobserved)
}

/// Whether the status is kro's. A saved object may have lost the metadata that marks an instance.
pub(super) fn has_instance_status(object: &Object) -> bool {
    let has_conditions =
        ["InstanceManaged", "GraphResolved"].iter().all(|it| object.condition(it).is_some());
    !object.group_kind().is_built_in()
        && (has_conditions || crate::kro::is_instance(&Live::of(object)))
}

pub(super) fn assess_instance(instance: &Object) -> HealthVerdict {
    let reconcile = instance.annotation("kro.run/reconcile").unwrap_or_default();
    if ["suspended", "disabled"].iter().any(|value| reconcile.eq_ignore_ascii_case(value)) {
        return HealthVerdict::held(
            "SUSPENDED",
            format!("the annotation kro.run/reconcile is {reconcile}"),
        );
    }
    let lag = match Condition::named(instance, "Ready") {
        Some(ready) => ready.lag(),
        None => Condition::all(instance).find_map(Condition::lag),
    };
    match (lag, instance.text_or_empty("/status/state")) {
        (Some(lag), _) => lag,
        (None, "ERROR") => {
            HealthVerdict::failed("ERROR", complaint(instance).unwrap_or("kro reports ERROR"))
                .if_it_lasts()
        }
        // An RGD that declares conditions of its own replaces kro's, `Ready` included.
        (None, state) => by_ready_condition(instance, "ACTIVE").unwrap_or_else(|| match state {
            "" => HealthVerdict::unobserved(),
            _ => conventions::assess(instance, StatusSchema::Conditions),
        }),
    }
}

fn complaint(instance: &Object) -> Option<&str> {
    let kros_own = ["InstanceManaged", "GraphResolved", "ResourcesReady", "Ready"];
    let conditions = kros_own
        .iter()
        .filter_map(|name| Condition::named(instance, name))
        .chain(Condition::all(instance));
    conditions
        .filter(|condition| condition.truth() == Some(false) && condition.is_current())
        .map(Condition::message)
        .find(|message| !message.is_empty())
}

fn by_ready_condition(object: &Object, active: &str) -> Option<HealthVerdict> {
    let ready = Condition::named(object, "Ready")?;
    Some(ready.lag().unwrap_or_else(|| {
        match (ready.truth(), object.text_or_empty("/status/state")) {
            (Some(true), state) if state == active => {
                HealthVerdict::ready("READY", format!("kro reports {state} and Ready"))
            }
            (Some(true), state) => {
                HealthVerdict::waiting(format!("its state is {state:?}, not yet {active}"))
            }
            // kro words its ordinary second pass as a failure.
            _ if ready.message().ends_with("cluster mutated") => {
                HealthVerdict::waiting("kro has just written its children")
            }
            _ => ready.verdict(HealthState::Progressing),
        }
    }))
}
