//! What a workload's controller says: that it has given up, or that it cannot create pods.

use super::events::Events;
use super::finding::{Finding, Gravity};
use super::revision::{current_replica_set, is_observed, reported_replica_set};
use crate::identity::{DEPLOYMENT, JOB, POD, REPLICA_SET};
use crate::object::{Fields, Object};
use serde_json::Value;

pub(super) fn has_succeeded(workload: &Object) -> bool {
    workload.text("/status/phase") == Some("Succeeded")
        || ["Complete", "SuccessCriteriaMet"].iter().any(|name| holding(workload, name).is_some())
}

pub(super) fn verdict(workload: &Object, nearby: &[&Object]) -> Option<Finding<'static>> {
    let report = if workload.is(JOB) {
        // Failed follows only once the pods are gone, and their logs with them.
        holding(workload, "Failed").or_else(|| holding(workload, "FailureTarget"))?
    } else if workload.is(POD) {
        Some(workload.at("/status")).filter(|status| status["phase"] == "Failed")?
    } else {
        passed_deadline(workload, nearby)?
    };
    let message = report
        .text("/message")
        .map_or_else(|| format!("the {} has failed", workload.kind()), str::to_owned);
    Some(Finding::new(Gravity::Verdict, report.text("/reason").unwrap_or("Failed"), message))
}

fn passed_deadline<'a>(deployment: &'a Object, nearby: &[&Object]) -> Option<&'a Value> {
    let condition = deployment
        .condition("Progressing")
        .filter(|found| found["reason"] == "ProgressDeadlineExceeded")?;
    // The condition can outlive the rollout that it was about.
    let is_stale = match (reported_replica_set(deployment), current_replica_set(deployment, nearby))
    {
        (Some(reported), Some(current)) => reported != current.name(),
        (Some(reported), None) => {
            nearby.iter().any(|set| set.is(REPLICA_SET) && set.name() == reported)
        }
        (None, _) => false,
    };
    (is_observed(deployment) && !is_stale && !deployment.is_true("/spec/paused"))
        .then_some(condition)
}

/// A refusal to create pods, by a quota or by admission.
pub(super) fn refusal(
    workload: &Object,
    nearby: &[&Object],
    pods: &[&Object],
    events: &Events<'_>,
) -> Option<Finding<'static>> {
    let message = if workload.is(DEPLOYMENT) || workload.is(REPLICA_SET) {
        let creator = current_replica_set(workload, nearby).unwrap_or(workload);
        let condition = holding(creator, "ReplicaFailure").filter(|_| is_observed(workload))?;
        condition.text("/message").filter(|_| condition["reason"] == "FailedCreate")?
    } else {
        let event =
            events.about(workload).into_iter().find(|event| event.reason() == "FailedCreate")?;
        let is_overtaken =
            pods.iter().any(|pod| pod.time("/metadata/creationTimestamp") > event.last_seen());
        Some(event.message()).filter(|_| !is_overtaken)?
    };
    // Each try names another pod.
    let cause = message.split_once("\" is ").map_or(message, |(_, cause)| cause);
    let finding =
        Finding::new(Gravity::Passing, "FailedCreate", format!("cannot create pods: {cause}"));
    Some(finding.whatever_the_numbers())
}

fn holding<'a>(workload: &'a Object, name: &str) -> Option<&'a Value> {
    workload.condition(name).filter(|condition| condition["status"] == "True")
}
