//! Tells an image that is missing or denied from a pull that may yet succeed.

use super::DiagnosisInput;
use super::container::{Container, MAX_KUBELET_BACKOFF};
use super::events::KubeEvent;
use super::finding::{FindingSeverity, WorkloadFinding};
use crate::text::period::Period;

/// Phrases that mark a pull error as transient. They win over `PERMANENT_PULL_ERRORS`, as registries also answer
/// "denied" to a client that is over its quota.
const TRANSIENT_PULL_ERRORS: [&str; 9] = [
    "too many requests",
    "toomanyrequests",
    "rate limit",
    "rate exceeded",
    "quota",
    "timeout",
    "deadline exceeded",
    "connection re",
    "service unavailable",
];

const PERMANENT_PULL_ERRORS: [&str; 12] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "does not exist",
    "no match for platform",
    "no matching manifest",
    "unauthorized",
    "forbidden",
    "denied",
    "authentication required",
    "authorization failed",
    "no basic auth credentials",
];

/// Diagnoses a container's image pull. `events` are the container's own, newest first.
pub(super) fn finding<'a>(
    container: Container<'a>,
    events: &[KubeEvent<'_>],
    scene: &DiagnosisInput<'_>,
) -> Option<WorkloadFinding<'a>> {
    let (reason, message) = container.waiting()?;
    match reason {
        "InvalidImageName" => {
            Some(WorkloadFinding::in_container(container, FindingSeverity::Fatal, reason, message))
        }
        "ErrImageNeverPull" => Some(WorkloadFinding::in_container(
            container,
            FindingSeverity::Lasting,
            reason,
            message,
        )),
        "ErrImagePull" | "ImagePullBackOff" => {
            Some(failed_pull(container, reason, message, events, scene))
        }
        "ContainerCreating" | "PodInitializing" => {
            let latest =
                events.iter().find(|event| matches!(event.reason(), "Pulling" | "Pulled"))?;
            let cause = format!("still pulling image {}", container.image());
            (latest.reason() == "Pulling").then(|| {
                WorkloadFinding::in_container(container, FindingSeverity::Slow, "Pulling", &cause)
            })
        }
        _ => None,
    }
}

fn failed_pull<'a>(
    container: Container<'a>,
    reason: &str,
    message: &str,
    events: &[KubeEvent<'_>],
    scene: &DiagnosisInput<'_>,
) -> WorkloadFinding<'a> {
    let failure = events.iter().find(|event| event.message().starts_with("Failed to pull image"));
    let cause = match reason {
        "ErrImagePull" => Some(message),
        // While it backs off, an older kubelet gives the cause only in an event.
        _ => message
            .split_once("\": ErrImagePull: ")
            .map(|(_, cause)| cause)
            .or(failure.map(|event| event.message())),
    }
    .unwrap_or(message);
    // The deploy may have mended the cause, which only the kubelet's next pull can tell.
    let awaits_first_try = container.created_at_if_new(scene.wait_began).is_none()
        && failure.and_then(|event| event.last_seen()).is_some_and(|failed| {
            failed.as_second() < scene.wait_began.as_second()
                && Period::between(failed, scene.now) < MAX_KUBELET_BACKOFF
        });
    let gravity = if is_lasting(cause) && !awaits_first_try {
        FindingSeverity::Lasting
    } else {
        FindingSeverity::Passing
    };
    WorkloadFinding::in_container(container, gravity, reason, cause)
        .with_topic(format!("pull {} {gravity:?}", container.image()))
}

fn is_lasting(cause: &str) -> bool {
    // An image's own name, which is quoted or holds a slash, may contain any of the signs.
    let words: Vec<&str> =
        cause.split_whitespace().filter(|word| !word.contains(['/', '"'])).collect();
    let prose = words.join(" ").to_lowercase();
    !TRANSIENT_PULL_ERRORS.iter().any(|sign| prose.contains(sign))
        && PERMANENT_PULL_ERRORS.iter().any(|sign| prose.contains(sign))
}
