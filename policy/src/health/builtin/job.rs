//! Assesses Jobs, which are ready when they are complete.

use crate::health::condition::Condition;
use crate::health::{HealthState, HealthVerdict};
use crate::kubernetes::object::{JsonFields, Object};

pub fn has_ended(job: &Object) -> bool {
    outcome(job).is_some()
}

fn outcome(job: &Object) -> Option<HealthVerdict> {
    let holds = |name| Condition::current(job, name, true);
    // `FailureTarget` is final, and comes before the last pods have stopped.
    let failure = holds("Failed")
        .or_else(|| holds("FailureTarget"))
        .map(|failed| failed.verdict(HealthState::Failed));
    failure
        .or_else(|| holds("Complete").map(|_| HealthVerdict::ready("COMPLETE", "it has completed")))
}

pub fn assess(job: &Object) -> HealthVerdict {
    outcome(job).unwrap_or_else(|| {
        if job.is_true("/spec/suspend") {
            return HealthVerdict::held("SUSPENDED", "spec.suspend is true");
        }
        let succeeded = job.number("/status/succeeded").unwrap_or(0);
        HealthVerdict::counting(
            succeeded,
            job.number("/spec/completions").unwrap_or(1),
            "pods have succeeded",
        )
    })
}
