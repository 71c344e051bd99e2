//! The evidence of a failed wait, with the last lines of crashed containers.

use super::logs::log_request;
use crate::concurrently::concurrently;
use crate::task::ClusterTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::diagnosis::{ContainerRun, LogSource};
use slipway_policy::text::{counted, shell_quoted, shortened};
use slipway_policy::wait::{FailureCause, ObjectStatus, Readiness, WaitOutcome};
use std::time::Duration;

const TAIL_LINES: usize = 20;
const MAX_EXPLAINED: usize = 10;
const LOG_TIMEOUT: Duration = Duration::from_secs(5);

/// Turns a wait's outcome into a result, with evidence. `unready` are the objects that were not done.
pub async fn result(
    task: &ClusterTask,
    outcome: &WaitOutcome,
    unready: &[ObjectStatus],
) -> Result<(), Failure> {
    let (subject, verb) = match unready {
        [one] => (one.key.to_string(), "was"),
        _ => (counted(unready.len(), "object"), "were"),
    };
    let timeout = task.timeout;
    let (failure, statuses) = match outcome {
        WaitOutcome::Ready => return Ok(()),
        WaitOutcome::Failed(failed) => (failure_of(failed), failed.as_slice()),
        WaitOutcome::TimedOut => {
            (Code::Timeout.because(format!("{subject} {verb} not ready within {timeout}")), unready)
        }
        WaitOutcome::Unavailable => {
            let message = format!(
                "the cluster could not be read, so it is unknown whether {subject} became ready within {timeout}"
            );
            (Code::Unavailable.because(message), unready)
        }
    };
    Err(explain(task, failure, statuses).await)
}

/// Builds the failure's message, which names only the first object. The evidence has them all.
fn failure_of(failed: &[ObjectStatus]) -> Failure {
    let Some(first) = failed.first() else { return Code::NotReady.because("an object failed") };
    let is_forbidden = first.readiness == Readiness::Failed(FailureCause::Forbidden);
    let code = if is_forbidden { Code::Denied } else { Code::NotReady };
    let parent = first.parent.as_ref().map(|parent| format!(", a child of {parent},"));
    code.because(format!("{}{} failed: {}", first.key, parent.unwrap_or_default(), first.word))
}

/// Adds the evidence about each object to the failure. A read that fails only leaves its part out.
async fn explain(task: &ClusterTask, failure: Failure, statuses: &[ObjectStatus]) -> Failure {
    let mut worst_first: Vec<&ObjectStatus> = statuses.iter().collect();
    worst_first.sort_by_key(|status| status.trouble.is_none());
    let parts = concurrently(
        worst_first.iter().take(MAX_EXPLAINED).map(|status| lines_about(task, status)),
    )
    .await;
    let more = statuses
        .len()
        .checked_sub(MAX_EXPLAINED)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    failure.with_evidence(parts.into_iter().flatten().chain(more))
}

async fn lines_about(task: &ClusterTask, status: &ObjectStatus) -> Vec<String> {
    let mut lines = vec![status.to_string()];
    let Some(trouble) = &status.trouble else { return lines };
    let said = format!("{}: {}", trouble.word, trouble.summary);
    lines.extend(
        trouble
            .evidence
            .iter()
            .filter(|line| **line != said)
            .map(|line| format!("  {}", line.trim_start())),
    );
    for source in &trouble.logs {
        let name = format!("{}/{}", source.pod.name, source.container);
        match tokio::time::timeout(LOG_TIMEOUT, last_lines(task, source))
            .await
            .unwrap_or_else(|_| Err("no answer".to_owned()))
        {
            Ok(log) if log.trim().is_empty() => lines.push(format!("  the log of {name} is empty")),
            Ok(log) => {
                lines.push(format!("  the last lines of {name}:"));
                lines.extend(
                    task.journal
                        .clean(&log)
                        .lines()
                        .map(|line| format!("    | {}", shortened(line, 500))),
                );
            }
            Err(why) => lines.push(format!("  the log of {name} could not be read: {why}")),
        }
        let previous = if source.run == ContainerRun::Previous { " --previous" } else { "" };
        let namespace = source.pod.namespace().unwrap_or_default();
        let context = shell_quoted(task.cluster.context());
        task.journal.suggest(format!(
            "kubectl --context {context} -n {} logs {} -c {}{previous}",
            shell_quoted(namespace),
            shell_quoted(&source.pod.name),
            shell_quoted(&source.container)
        ));
    }
    lines.extend(
        trouble
            .advice
            .iter()
            .filter(|advice| !advice.is_empty())
            .map(|advice| format!("  advice: {advice}")),
    );
    lines
}

/// Reads the tail of a container's log. It tries the other run too, since the container may have
/// restarted, or its last run been removed, since the wait looked.
async fn last_lines(task: &ClusterTask, source: &LogSource) -> Result<String, String> {
    let other = if source.run == ContainerRun::Previous {
        ContainerRun::Current
    } else {
        ContainerRun::Previous
    };
    let mut outcomes = Vec::new();
    for run in [source.run, other] {
        let reply = task
            .cluster
            .send(
                log_request(source, run)
                    .with("tailLines", TAIL_LINES)
                    .with("limitBytes", 256 * 1024),
            )
            .await;
        match reply.map(|reply| String::from_utf8_lossy(&reply.body).into_owned()) {
            Ok(log) if log.starts_with("unable to retrieve container logs") => {
                outcomes.push(Err(log))
            }
            Ok(log) if !log.trim().is_empty() => return Ok(log),
            outcome => outcomes.push(outcome.map_err(|error| error.to_string())),
        }
    }
    outcomes.swap_remove(0)
}
