//! Diagnoses rollouts that stand still: on purpose, or behind a pod of an older revision.

use super::container::containers;
use super::finding::{FindingSeverity, WorkloadFinding};
use super::revision::{current_pods, is_observed, outdated_pods};
use crate::identity::{JOB, STATEFUL_SET};
use crate::kubernetes::object::{JsonFields, Object};

fn is_ready(pod: &Object) -> bool {
    pod.condition("Ready").is_some_and(|condition| condition["status"] == "True")
}

/// Whether the pod has finished. An evicted pod stays, beside the one that has taken its place.
fn has_ended(pod: &Object) -> bool {
    matches!(pod.text("/status/phase"), Some("Failed" | "Succeeded"))
}

/// Whether a workload whose rollout is held has pods of its new revision still to bring up.
pub fn is_starting_pods(workload: &Object, nearby: &[&Object]) -> bool {
    let existing = workload.number("/status/replicas").unwrap_or(0);
    // A Deployment that was created paused never gets a pod.
    let is_scaling_up = existing > 0 && Some(existing) < workload.number("/spec/replicas");
    !workload.is(JOB)
        && ((existing > 0 && !is_observed(workload))
            || is_scaling_up
            || !current_pods(workload, nearby)
                .into_iter()
                .all(|pod| is_ready(pod) || has_ended(pod)))
}

/// Finds an old, unready pod that blocks a rollout. A StatefulSet replaces no pod until all are
/// ready, not even the one that is broken.
pub(super) fn blocking_pod<'a>(set: &Object, nearby: &[&'a Object]) -> Option<WorkloadFinding<'a>> {
    let goes_in_order = set.is(STATEFUL_SET)
        && set.text("/spec/podManagementPolicy") != Some("Parallel")
        && set.text("/spec/updateStrategy/type") != Some("OnDelete");
    let pod = outdated_pods(set, nearby).find(|pod| goes_in_order && !is_ready(pod))?;
    let reason = containers(pod).find_map(|it| Some(it.waiting()?.0));
    let reason = reason.filter(|it| !["ContainerCreating", "PodInitializing"].contains(it));
    let keeps_failing = containers(pod).any(|it| it.restarts() > 1 && !it.is_ready());
    let gravity = match reason {
        Some("CrashLoopBackOff") | None if !keeps_failing => FindingSeverity::Slow,
        _ => FindingSeverity::Lasting,
    };
    let name = pod.name();
    let namespace = pod.namespace().unwrap_or_default();
    let message = format!(
        "pod {name} is of an older revision and not ready, which holds up the rollout; \
         `kubectl delete pod -n {namespace} {name}` frees it"
    );
    let mut finding = WorkloadFinding::new(gravity, "OldPodNotReady", message).in_pod(pod);
    finding.details.extend(reason.map(|reason| format!("its state: {reason}")));
    Some(finding)
}
