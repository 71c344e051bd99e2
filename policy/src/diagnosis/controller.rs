//! Reads what a workload's controller reports: that it has given up, or that it cannot create pods.

use super::DiagnosisInput;
use super::container::{Container, containers};
use super::events::EventIndex;
use super::finding::{FindingSeverity, WorkloadFinding};
use super::revision::{current_replica_set, is_observed, reported_replica_set};
use crate::identity::{DEPLOYMENT, JOB, POD, REPLICA_SET};
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use jiff::Timestamp;
use serde_json::Value;

pub const DEADLINE_PASSED: &str = "ProgressDeadlineExceeded";
/// How long before a wait an event must have happened not to be this deploy's doing.
const PRE_DEPLOY_MARGIN: Period = Period::seconds(5);

pub(super) fn has_succeeded(workload: &Object) -> bool {
    workload.text("/status/phase") == Some("Succeeded")
        || ["Complete", "SuccessCriteriaMet"]
            .iter()
            .any(|name| true_condition(workload, name).is_some())
}

/// Whether a custom resource's controller has written a status for this generation. Until then,
/// that controller may be the very workload that crashes.
pub fn has_current_status(resource: &Object) -> bool {
    let reports = resource.items("/status/conditions").iter().chain([resource.at("/status")]);
    let observed = reports.filter_map(|report| report.number("/observedGeneration")).max();
    resource.at("/status").as_object().is_some_and(|status| !status.is_empty())
        && observed.is_none_or(|observed| Some(observed) >= resource.number("/metadata/generation"))
}

pub(super) fn verdict(
    scene: &DiagnosisInput<'_>,
    pods: &[&Object],
) -> Option<WorkloadFinding<'static>> {
    let workload = scene.workload;
    let (report, gravity) = if workload.is(JOB) {
        // Failed follows only once the pods are gone, and their logs with them.
        (
            true_condition(workload, "Failed")
                .or_else(|| true_condition(workload, "FailureTarget"))?,
            FindingSeverity::Verdict,
        )
    } else if workload.is(POD) {
        (
            Some(workload.at("/status")).filter(|status| status["phase"] == "Failed")?,
            FindingSeverity::Verdict,
        )
    } else {
        let condition = passed_deadline(workload, scene.nearby)?;
        (condition, weigh_deadline(condition, pods, scene.wait_began))
    };
    let message = report
        .text("/message")
        .map_or_else(|| format!("the {} has failed", workload.kind()), str::to_owned);
    Some(WorkloadFinding::new(gravity, report.text("/reason").unwrap_or("Failed"), message))
}

/// Rates a passed progress deadline. One that passed before the deploy says nothing of what the
/// deploy has fixed.
fn weigh_deadline(condition: &Value, pods: &[&Object], wait_began: Timestamp) -> FindingSeverity {
    let passed = condition.time("/lastUpdateTime").unwrap_or(wait_began);
    let has_started_since = |container: Container<'_>| {
        container.started().is_some_and(|started| started > passed) && container.restarts() == 0
    };
    if Period::between(passed, wait_began) < PRE_DEPLOY_MARGIN {
        FindingSeverity::Verdict
    } else if pods.iter().copied().flat_map(containers).any(has_started_since) {
        FindingSeverity::Passing
    } else {
        FindingSeverity::Lasting
    }
}

fn passed_deadline<'a>(deployment: &'a Object, nearby: &[&Object]) -> Option<&'a Value> {
    let condition =
        deployment.condition("Progressing").filter(|found| found["reason"] == DEADLINE_PASSED)?;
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

/// Finds a refusal to create pods, by a quota or by admission.
pub(super) fn refusal(
    workload: &Object,
    nearby: &[&Object],
    pods: &[&Object],
    events: &EventIndex<'_>,
) -> Option<WorkloadFinding<'static>> {
    let message = if workload.is(DEPLOYMENT) || workload.is(REPLICA_SET) {
        let creator = current_replica_set(workload, nearby).unwrap_or(workload);
        let condition =
            true_condition(creator, "ReplicaFailure").filter(|_| is_observed(workload))?;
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
    let finding = WorkloadFinding::about(
        "cannot create pods",
        FindingSeverity::Passing,
        "FailedCreate",
        cause,
    );
    Some(finding.ignoring_numbers())
}

fn true_condition<'a>(workload: &'a Object, name: &str) -> Option<&'a Value> {
    workload.condition(name).filter(|condition| condition["status"] == "True")
}
