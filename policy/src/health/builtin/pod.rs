//! Assesses bare Pods. Whether a crash loop or a failed pull will recover is for `diagnosis` to
//! say, over time.

use crate::health::condition::Condition;
use crate::health::{HealthState, HealthVerdict};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

pub fn assess(pod: &Object) -> HealthVerdict {
    let is_one_shot = matches!(pod.text("/spec/restartPolicy"), Some("Never" | "OnFailure"));
    match pod.text_or_empty("/status/phase") {
        "Succeeded" => HealthVerdict::ready("COMPLETE", "it has run to completion"),
        "Failed" => failure(pod),
        "Running" if !is_one_shot && Condition::current(pod, "Ready", true).is_some() => {
            HealthVerdict::ready("READY", "its containers are ready")
        }
        phase => obstacle(pod).unwrap_or_else(|| match phase {
            "Running" if is_one_shot => {
                HealthVerdict::progressing("RUNNING", "waiting for it to run to completion")
            }
            "Running" => readiness(pod),
            _ => HealthVerdict::progressing("Pending", "its containers have not started yet"),
        }),
    }
}

fn containers(pod: &Object) -> impl Iterator<Item = &Value> {
    pod.items("/status/initContainerStatuses").iter().chain(pod.items("/status/containerStatuses"))
}

fn failure(pod: &Object) -> HealthVerdict {
    if let Some(reason) = pod.text("/status/reason") {
        return HealthVerdict::quoting(HealthState::Failed, reason, "it has failed")
            .adding(pod.text_or_empty("/status/message"));
    }
    // Sidecars are killed once the pod has failed, so the main containers explain it first.
    let main_first = pod
        .items("/status/containerStatuses")
        .iter()
        .chain(pod.items("/status/initContainerStatuses"));
    let mut exits = main_first.filter_map(|container| bad_exit(container, HealthState::Failed));
    exits.next().unwrap_or_else(|| HealthVerdict::failed("Failed", "it has failed"))
}

fn bad_exit(container: &Value, state: HealthState) -> Option<HealthVerdict> {
    let end = container.at("/state/terminated");
    let code = end.number("/exitCode").filter(|code| *code != 0)?;
    let reason = format!("container {} exited with code {code}", container.text_or_empty("/name"));
    Some(
        HealthVerdict::quoting(state, end.text_or_empty("/reason"), reason)
            .adding(end.text_or_empty("/message").trim()),
    )
}

fn bad_wait(container: &Value) -> Option<HealthVerdict> {
    let reason = container.text("/state/waiting/reason")?;
    let state = match reason {
        "ContainerCreating" | "PodInitializing" => return None,
        "InvalidImageName" => HealthState::Failed,
        _ => HealthState::Progressing,
    };
    let verdict = HealthVerdict::quoting(
        state,
        reason,
        format!("container {} is in {reason}", container.text_or_empty("/name")),
    );
    Some(verdict.adding(container.text_or_empty("/state/waiting/message")))
}

fn obstacle(pod: &Object) -> Option<HealthVerdict> {
    containers(pod)
        .find_map(|container| {
            bad_wait(container).or_else(|| bad_exit(container, HealthState::Progressing))
        })
        .or_else(|| {
            Condition::current(pod, "PodScheduled", false)
                .map(|found| found.verdict(HealthState::Progressing))
        })
}

fn readiness(pod: &Object) -> HealthVerdict {
    let statuses = pod.items("/status/containerStatuses");
    let ready = statuses.iter().filter(|container| container.is_true("/ready")).count();
    HealthVerdict::counting(ready as i64, statuses.len() as i64, "containers are ready")
        .adding(Condition::named(pod, "Ready").map_or("", Condition::message))
}
