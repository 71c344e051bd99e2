//! Assesses Jobs, which are ready when they are complete.

use crate::health::condition::Condition;
use crate::health::{State, Verdict};
use crate::object::{Fields, Object};

pub fn has_ended(job: &Object) -> bool {
    outcome(job).is_some()
}

fn outcome(job: &Object) -> Option<Verdict> {
    let holds = |name| Condition::current(job, name, true);
    // `FailureTarget` is final, and comes before the last pods have stopped.
    let failure = holds("Failed")
        .or_else(|| holds("FailureTarget"))
        .map(|failed| failed.verdict(State::Failed));
    failure.or_else(|| holds("Complete").map(|_| Verdict::ready("COMPLETE", "it has completed")))
}

pub fn assess(job: &Object) -> Verdict {
    outcome(job).unwrap_or_else(|| {
        if job.is_true("/spec/suspend") {
            return Verdict::held("SUSPENDED", "spec.suspend is true");
        }
        let succeeded = job.number("/status/succeeded").unwrap_or(0);
        Verdict::counting(
            succeeded,
            job.number("/spec/completions").unwrap_or(1),
            "pods have succeeded",
        )
    })
}
