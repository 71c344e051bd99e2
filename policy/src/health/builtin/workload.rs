//! Assesses Deployments, StatefulSets, DaemonSets and ReplicaSets.

use crate::health::condition::Condition;
use crate::health::matcher::is_empty;
use crate::health::{HealthState, HealthVerdict, generation};
use crate::kubernetes::object::{JsonFields, Object};

/// The pod counts of a rollout, for any kind of workload.
struct Rollout {
    wanted: i64,
    existing: i64,
    updated: i64,
    available: i64,
}

impl Rollout {
    fn of_replicas(workload: &Object) -> Self {
        Self {
            wanted: workload.number("/spec/replicas").unwrap_or(1),
            existing: count(workload, "replicas"),
            updated: count(workload, "updatedReplicas"),
            available: count(workload, "availableReplicas"),
        }
    }

    fn old(&self) -> i64 {
        self.existing.saturating_sub(self.updated).max(0)
    }

    fn verdict(&self) -> HealthVerdict {
        let Self { wanted, existing, updated, available } = *self;
        // Old pods count as available too, and must not make a rollout look further on than it is.
        let new_and_available = available.saturating_sub(self.old()).min(updated).max(0);
        if wanted == 0 && existing > 0 {
            HealthVerdict::waiting(format!("scaling down from {existing} pods to 0"))
        } else if wanted == 0 {
            HealthVerdict::ready("READY", "it wants no pods")
        } else if updated < wanted || available < wanted || self.old() > 0 {
            let verdict = HealthVerdict::counting(
                new_and_available.min(wanted),
                wanted,
                "pods are updated and available",
            );
            verdict.adding(&if self.old() > 0 {
                format!("{} of an old revision left", self.old())
            } else {
                String::new()
            })
        } else if existing > wanted {
            HealthVerdict::waiting(format!("scaling down from {existing} pods to {wanted}"))
        } else {
            HealthVerdict::ready("READY", format!("{available} of {wanted} pods are available"))
        }
    }

    fn held_until_deleted(&self, workload: &Object) -> Option<HealthVerdict> {
        let reason = format!("{} pods keep their old revision until they are deleted", self.old());
        let is_held =
            workload.text("/spec/updateStrategy/type") == Some("OnDelete") && self.old() > 0;
        is_held.then(|| HealthVerdict::held("OnDelete", reason))
    }
}

fn count(workload: &Object, field: &str) -> i64 {
    workload.at("/status")[field].as_i64().unwrap_or(0)
}

/// The verdict if the status is behind the spec. These controllers always write
/// `observedGeneration`, so its absence means that they have not looked.
fn lag(workload: &Object) -> Option<HealthVerdict> {
    if is_empty(workload.at("/status")) {
        return Some(HealthVerdict::unobserved());
    }
    generation::lag(workload, Some(count(workload, "observedGeneration")))
}

fn with_replica_failure(workload: &Object, verdict: HealthVerdict) -> HealthVerdict {
    match Condition::current(workload, "ReplicaFailure", true) {
        Some(failure) if verdict.state == HealthState::Progressing => {
            verdict.adding(failure.message())
        }
        _ => verdict,
    }
}

pub fn deployment(deployment: &Object) -> HealthVerdict {
    if deployment.is_true("/spec/paused") {
        return HealthVerdict::held("PAUSED", "its rollout is paused");
    }
    lag(deployment).unwrap_or_else(|| {
        let verdict = Rollout::of_replicas(deployment).verdict();
        let overdue = Condition::current(deployment, "Progressing", false).filter(|found| {
            found.reason() == "ProgressDeadlineExceeded" && verdict.state != HealthState::Ready
        });
        overdue.map_or_else(
            || with_replica_failure(deployment, verdict),
            |found| found.verdict(HealthState::Failed),
        )
    })
}

pub fn replica_set(set: &Object) -> HealthVerdict {
    lag(set).unwrap_or_else(|| {
        with_replica_failure(
            set,
            Rollout { updated: count(set, "replicas"), ..Rollout::of_replicas(set) }.verdict(),
        )
    })
}

pub fn stateful_set(set: &Object) -> HealthVerdict {
    let available = set.number("/status/availableReplicas").unwrap_or(count(set, "readyReplicas"));
    let rollout = Rollout { available, ..Rollout::of_replicas(set) };
    lag(set)
        .or_else(|| rollout.held_until_deleted(set))
        .or_else(|| partitioned(set, &rollout))
        .or_else(|| revision_pending(set, &rollout))
        .unwrap_or_else(|| rollout.verdict())
}

/// Waits for the controller to make the new revision the current one, which ends a rolling update.
fn revision_pending(set: &Object, rollout: &Rollout) -> Option<HealthVerdict> {
    let current = set.text("/status/currentRevision")?;
    let update = set.text("/status/updateRevision")?;
    let is_rolling =
        set.text("/spec/updateStrategy/type") != Some("OnDelete") && rollout.wanted > 0;
    (is_rolling && current != update && rollout.verdict().state == HealthState::Ready)
        .then(|| HealthVerdict::waiting(format!("waiting for revision {update} to become current")))
}

/// Reports a partitioned rollout as held, once the pods from the partition up are rolled out.
fn partitioned(set: &Object, rollout: &Rollout) -> Option<HealthVerdict> {
    let partition = set
        .number("/spec/updateStrategy/rollingUpdate/partition")
        .filter(|partition| *partition > 0)?;
    let Rollout { wanted, updated, available, .. } = *rollout;
    let has_reached_it = updated >= wanted.saturating_sub(partition) && available >= wanted;
    (has_reached_it && updated < wanted).then(|| {
        HealthVerdict::held(
            "PARTITIONED",
            format!("{updated} of {wanted} pods are updated; the partition is {partition}"),
        )
    })
}

pub fn daemon_set(set: &Object) -> HealthVerdict {
    let rollout = Rollout {
        wanted: count(set, "desiredNumberScheduled"),
        existing: count(set, "currentNumberScheduled"),
        updated: count(set, "updatedNumberScheduled"),
        available: count(set, "numberAvailable"),
    };
    lag(set).or_else(|| rollout.held_until_deleted(set)).unwrap_or_else(|| rollout.verdict())
}
