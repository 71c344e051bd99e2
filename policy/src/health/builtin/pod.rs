//! Assesses bare Pods. Whether a crash loop or a failed pull will recover is for `diagnosis` to
//! say, over time.

use crate::health::condition::Condition;
use crate::health::{State, Verdict};
use crate::object::{Fields, Object};
use serde_json::Value;

pub fn assess(pod: &Object) -> Verdict {
    let is_one_shot = matches!(pod.text("/spec/restartPolicy"), Some("Never" | "OnFailure"));
    match pod.text_or_empty("/status/phase") {
        "Succeeded" => Verdict::ready("COMPLETE", "it has run to completion"),
        "Failed" => failure(pod),
        "Running" if !is_one_shot && Condition::current(pod, "Ready", true).is_some() => {
            Verdict::ready("READY", "its containers are ready")
        }
        phase => obstacle(pod).unwrap_or_else(|| match phase {
            "Running" if is_one_shot => {
                Verdict::progressing("RUNNING", "waiting for it to run to completion")
            }
            "Running" => readiness(pod),
            _ => Verdict::progressing("Pending", "its containers have not started yet"),
        }),
    }
}

fn containers(pod: &Object) -> impl Iterator<Item = &Value> {
    pod.items("/status/initContainerStatuses").iter().chain(pod.items("/status/containerStatuses"))
}

fn failure(pod: &Object) -> Verdict {
    if let Some(reason) = pod.text("/status/reason") {
        return Verdict::quoting(State::Failed, reason, "it has failed")
            .adding(pod.text_or_empty("/status/message"));
    }
    // Sidecars are killed once the pod has failed, so the main containers explain it first.
    let main_first = pod
        .items("/status/containerStatuses")
        .iter()
        .chain(pod.items("/status/initContainerStatuses"));
    let mut exits = main_first.filter_map(|container| bad_exit(container, State::Failed));
    exits.next().unwrap_or_else(|| Verdict::failed("Failed", "it has failed"))
}

fn bad_exit(container: &Value, state: State) -> Option<Verdict> {
    let end = container.at("/state/terminated");
    let code = end.number("/exitCode").filter(|code| *code != 0)?;
    let reason = format!("container {} exited with code {code}", container.text_or_empty("/name"));
    Some(
        Verdict::quoting(state, end.text_or_empty("/reason"), reason)
            .adding(end.text_or_empty("/message").trim()),
    )
}

fn bad_wait(container: &Value) -> Option<Verdict> {
    let reason = container.text("/state/waiting/reason")?;
    let state = match reason {
        "ContainerCreating" | "PodInitializing" => return None,
        "InvalidImageName" => State::Failed,
        _ => State::Progressing,
    };
    let verdict = Verdict::quoting(
        state,
        reason,
        format!("container {} is in {reason}", container.text_or_empty("/name")),
    );
    Some(verdict.adding(container.text_or_empty("/state/waiting/message")))
}

fn obstacle(pod: &Object) -> Option<Verdict> {
    containers(pod)
        .find_map(|container| {
            bad_wait(container).or_else(|| bad_exit(container, State::Progressing))
        })
        .or_else(|| {
            Condition::current(pod, "PodScheduled", false)
                .map(|found| found.verdict(State::Progressing))
        })
}

fn readiness(pod: &Object) -> Verdict {
    let statuses = pod.items("/status/containerStatuses");
    let ready = statuses.iter().filter(|container| container.is_true("/ready")).count();
    Verdict::counting(ready as i64, statuses.len() as i64, "containers are ready")
        .adding(Condition::named(pod, "Ready").map_or("", Condition::message))
}
