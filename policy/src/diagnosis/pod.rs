//! Finds what keeps one pod from starting or from being ready, other than crashes.

use super::container::{Container, containers, has_ended};
use super::events::KubeEvent;
use super::finding::{FindingSeverity, WorkloadFinding};
use super::{DiagnosisInput, PeerProgress, image, missing};
use crate::kubernetes::object::{JsonFields, Object};

/// Diagnoses one pod. `events` are the pod's own, newest first.
pub(super) fn findings<'a>(
    pod: &'a Object,
    events: &[KubeEvent<'_>],
    scene: &DiagnosisInput<'_>,
) -> Vec<WorkloadFinding<'a>> {
    if has_ended(pod) {
        return ended_by_the_node(pod).into_iter().collect();
    }
    let mut findings = Vec::new();
    findings.extend(unscheduled(pod));
    findings.extend(
        missing::failed_mounts(pod, events)
            .into_iter()
            .filter_map(|event| failed_mount(pod, event, scene)),
    );
    findings.extend(no_sandbox(pod, events));
    for container in containers(pod) {
        let own: Vec<KubeEvent> = events
            .iter()
            .copied()
            .filter(|event| event.container() == Some(container.name()))
            .collect();
        findings.extend(image::finding(container, &own, scene));
        findings.extend(not_created(container, scene));
        findings.extend(failing_probe(container, &own));
    }
    findings
}

/// Reports a pod that its node ended, as by an eviction or a rejection for lack of memory.
fn ended_by_the_node(pod: &Object) -> Option<WorkloadFinding<'_>> {
    let finding = WorkloadFinding::new(
        FindingSeverity::Past,
        pod.text("/status/reason")?,
        pod.text_or_empty("/status/message"),
    );
    Some(finding.in_pod(pod).ignoring_numbers())
}

fn unscheduled(pod: &Object) -> Option<WorkloadFinding<'_>> {
    let condition =
        pod.condition("PodScheduled").filter(|condition| condition["status"] == "False")?;
    let message = condition.text_or_empty("/message");
    // The rest says that nothing could be evicted to make room, which only buries the cause.
    let why = [" no new claims to deallocate", " preemption:"]
        .iter()
        .fold(message, |text, aside| text.split_once(aside).map_or(text, |(cause, _)| cause));
    let lacks_claim = why.contains("persistentvolumeclaim \"") && why.contains("\" not found");
    let gravity = if lacks_claim { FindingSeverity::Lasting } else { FindingSeverity::Passing };
    let word = condition.text("/reason").unwrap_or("Unschedulable");
    Some(WorkloadFinding::new(gravity, word, why).in_pod(pod).ignoring_numbers())
}

fn failed_mount<'a>(
    pod: &'a Object,
    event: KubeEvent<'_>,
    scene: &DiagnosisInput<'_>,
) -> Option<WorkloadFinding<'a>> {
    // Another workload, such as a node agent, may be about to make the path.
    let lacks_host_path = event.message().contains("hostPath type check failed")
        && scene.others < PeerProgress::Progressing;
    let is_missing = lacks_object(event.message(), pod, scene)? || lacks_host_path;
    let gravity = if is_missing && event.count() > 1 {
        FindingSeverity::Lasting
    } else {
        FindingSeverity::Passing
    };
    Some(WorkloadFinding::new(gravity, event.reason(), event.message()).in_pod(pod))
}

fn no_sandbox<'a>(pod: &'a Object, events: &[KubeEvent<'_>]) -> Option<WorkloadFinding<'a>> {
    const REASON: &str = "FailedCreatePodSandBox";
    let latest =
        events.iter().find(|event| event.reason() == REASON || event.container().is_some())?;
    let is_current = latest.reason() == REASON && !containers(pod).any(Container::is_running);
    // Each message names a new sandbox.
    is_current.then(|| {
        WorkloadFinding::new(FindingSeverity::Passing, REASON, latest.message())
            .in_pod(pod)
            .with_topic(REASON.to_owned())
    })
}

fn not_created<'a>(
    container: Container<'a>,
    scene: &DiagnosisInput<'_>,
) -> Option<WorkloadFinding<'a>> {
    let (reason, message) = container.waiting()?;
    let is_lasting = match reason {
        "CreateContainerConfigError" => {
            lacks_object(message, container.pod, scene)? || message.contains("runAsNonRoot")
        }
        "CreateContainerError" => message.contains("no command specified"),
        "ImageInspectError" | "RegistryUnavailable" | "SignatureValidationFailed" => false,
        _ => return None,
    };
    let cause = message.split_once(" (pod: ").map_or(message, |(cause, _)| cause);
    Some(WorkloadFinding::in_container(
        container,
        if is_lasting { FindingSeverity::Lasting } else { FindingSeverity::Passing },
        reason,
        cause,
    ))
}

/// Whether `message` is about a missing Secret, ConfigMap or key; `None` if that has since arrived.
/// While a Job may yet make it, it does not count as missing for good.
fn lacks_object(message: &str, pod: &Object, scene: &DiagnosisInput<'_>) -> Option<bool> {
    let needs = missing::named_in(message, pod);
    if needs.is_empty() {
        Some(false)
    } else {
        (!needs.iter().all(scene.present)).then_some(!scene.has_running_job)
    }
}

fn failing_probe<'a>(
    container: Container<'a>,
    events: &[KubeEvent<'_>],
) -> Option<WorkloadFinding<'a>> {
    if !container.is_running() || container.is_ready() {
        return None;
    }
    let message = events.iter().find(|event| event.reason() == "Unhealthy")?.message();
    // The probe's output holds the pod's address, or the time.
    let probe = message.split(':').next().unwrap_or_default();
    let finding =
        WorkloadFinding::in_container(container, FindingSeverity::Passing, "ProbeFailing", message);
    Some(finding.with_topic(format!("{probe} {}", container.name())))
}
