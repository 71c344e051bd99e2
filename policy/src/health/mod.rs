//! Decides whether an object is ready, as one pure function of the object, the rules and a few
//! facts.

mod builtin;
mod condition;
mod conventions;
mod facts;
mod generation;
mod kro;
mod matcher;
mod path;
mod related;
mod rule;
mod rules;
mod verdict;

pub use facts::{HealthFacts, StatusSchema, VolumeBinding};
pub use generation::{is_of_this_generation, last_applied, last_reported};
pub use kro::rgd_may_recover;
pub use matcher::Match;
pub use path::Path;
pub use rule::{FatalMessage, ReadinessRule};
pub use rules::ReadinessRules;
pub use verdict::{Certainty, HealthState, HealthVerdict};

use crate::identity::{GroupKind, JOB, RGD};
use crate::kubernetes::object::{JsonFields, Object};

/// The annotation to set to `"false"` on an object that a deploy must not wait for.
pub const WAIT_ANNOTATION: &str = "slipway.dev/wait";

/// Judges an object's readiness. A waiter is done at `Ready` and `Held`, and keeps waiting on
/// `Progressing` and `Unknown`.
pub fn assess(object: &Object, rules: &ReadinessRules, facts: &HealthFacts) -> HealthVerdict {
    if is_terminating(object) {
        return HealthVerdict::progressing("TERMINATING", "it is being deleted");
    }
    let kind = object.group_kind();
    let object = &*generation::as_trusted(object, rules);
    let by_default = || {
        if kind.is_built_in() {
            builtin::assess(object, facts)
        } else if kind.is(RGD) {
            kro::assess_rgd(object)
        } else if kro::has_instance_status(object) {
            kro::assess_instance(object)
        } else {
            conventions::assess(object, facts.promise)
        }
    };
    rules
        .for_kind(&kind)
        .find_map(|rule| rule.assess(object, by_default))
        .unwrap_or_else(by_default)
}

/// Whether the verdict would differ if the object had no status.
pub fn rests_on_status(object: &Object, rules: &ReadinessRules, facts: &HealthFacts) -> bool {
    let mut bare = object.clone();
    bare.remove("", "status");
    assess(&bare, rules, facts) != assess(object, rules, facts)
}

/// Whether objects of this kind can keep a waiter waiting. Built-in kinds that cannot need no
/// watch.
pub fn has_readiness(kind: &GroupKind, rules: &ReadinessRules) -> bool {
    !kind.is_built_in() || builtin::can_block(kind) || rules.for_kind(kind).next().is_some()
}

pub fn is_waited_for(object: &Object) -> bool {
    object.annotation(WAIT_ANNOTATION) != Some("false")
}

/// Whether the object is being deleted. A Job that its own TTL removes does not count, and is
/// judged by its outcome: a waiter may see it in no other state.
fn is_terminating(object: &Object) -> bool {
    let expired_job = object.is(JOB)
        && object.number("/spec/ttlSecondsAfterFinished").is_some()
        && builtin::job_has_ended(object);
    object.text("/metadata/deletionTimestamp").is_some() && !expired_job
}
