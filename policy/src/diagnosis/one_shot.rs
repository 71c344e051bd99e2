//! Handles one-shots, which are Jobs and Pods that run to completion: their logs, and their start
//! and run timeouts.

use super::container::{Container, ContainerRole, containers, runs_to_completion};
use super::finding::{FindingSeverity, WorkloadFinding};
use super::revision::pods_of;
use super::{DiagnosisInput, LogSource};
use crate::identity::{JOB, POD};
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use jiff::Timestamp;

const START_TIMEOUT: &str = "slipway.dev/start-timeout";
const RUN_TIMEOUT: &str = "slipway.dev/run-timeout";

pub fn is_one_shot(workload: &Object) -> bool {
    workload.is(JOB) || (workload.is(POD) && runs_to_completion(workload))
}

/// When a Job completed or failed.
pub fn ended_at(job: &Object) -> Option<Timestamp> {
    let failure = ["FailureTarget", "Failed"].into_iter().find_map(|name| job.condition(name));
    let failed =
        failure.filter(|it| it["status"] == "True").and_then(|it| it.time("/lastTransitionTime"));
    job.time("/status/completionTime").or(failed).filter(|_| job.is(JOB))
}

/// The runs of a one-shot that have a log, ended ones included. Each keeps its value from look to
/// look.
pub fn streamable_logs(workload: &Object, nearby: &[&Object]) -> Vec<LogSource> {
    if !is_one_shot(workload) {
        return Vec::new();
    }
    pods_of(workload, nearby)
        .into_iter()
        .flat_map(containers)
        .filter_map(Container::current_log)
        .collect()
}

/// Times a one-shot's start, and then its run.
pub(super) struct Stopwatch {
    waiting_since: Timestamp,
    running_since: Option<Timestamp>,
}

impl Stopwatch {
    pub fn new(wait_began: Timestamp) -> Self {
        Self { waiting_since: wait_began, running_since: None }
    }

    /// Reports a start or run timeout that has passed, and any annotation that cannot be parsed.
    pub fn check(
        &mut self,
        scene: &DiagnosisInput<'_>,
        pods: &[&Object],
    ) -> Vec<WorkloadFinding<'static>> {
        if scene.workload.is_true("/spec/suspend") {
            *self = Self::new(scene.now);
        } else if has_started(scene.workload, pods) {
            self.running_since.get_or_insert(scene.now);
        }
        let mut findings = Vec::new();
        let mut bound = |annotation: &str, default| match scene
            .workload
            .annotation(annotation)
            .map(str::parse::<Period>)
        {
            Some(Ok(period)) => Some(period),
            Some(Err(fault)) => {
                findings.push(WorkloadFinding::new(
                    FindingSeverity::Past,
                    "InvalidAnnotation",
                    format!("{annotation} is ignored: {fault}"),
                ));
                default
            }
            None => default,
        };
        let start = bound(START_TIMEOUT, scene.limits.start);
        let run = bound(RUN_TIMEOUT, scene.limits.run);
        let (since, bound, word, verb) = match self.running_since {
            None => (self.waiting_since, start, "StartTimeout", "start"),
            Some(since) => (since, run, "RunTimeout", "finish"),
        };
        if let Some(bound) = bound.filter(|bound| Period::between(since, scene.now) > *bound) {
            let message = format!("the {} did not {verb} within {bound}", scene.workload.kind());
            findings.push(WorkloadFinding::new(FindingSeverity::Verdict, word, message));
        }
        findings
    }
}

/// Whether a main container has started. A Job's own counts stand in for pods that cannot be read.
fn has_started(workload: &Object, pods: &[&Object]) -> bool {
    pods.iter()
        .copied()
        .flat_map(containers)
        .any(|container| container.role == ContainerRole::Main && container.has_started())
        || ["/status/ready", "/status/succeeded"]
            .iter()
            .any(|count| workload.number(count) > Some(0))
}
