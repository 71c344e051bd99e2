//! Watches one workload through one wait.

use super::container::{Container, containers};
use super::events::EventIndex;
use super::finding::{FindingSeverity, WorkloadFinding};
use super::one_shot::{Stopwatch, is_one_shot};
use super::report::{self, FindingGroup};
use super::restarts::RestartHistory;
use super::revision::pods_of;
use super::{
    DiagnosisInput, Observation, Outlook, PeerProgress, WorkloadProblem, controller, held, pod,
};
use crate::kubernetes::object::Object;
use crate::text::period::Period;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// How long an ordinary step may take before it is worth telling.
const SLOW_STEP_THRESHOLD: Period = Period::seconds(10);
/// The most progress lines for one workload, in case its messages never repeat.
const MAX_PROGRESS_LINES: usize = 50;

/// Tracks one workload's problems over time. Call [`WorkloadObserver::observe`] on every change, at least
/// once a second, and once more when the workload looks ready. Periods are measured by
/// [`DiagnosisInput::now`] alone, so the cluster's clock may differ.
#[derive(Default)]
pub struct WorkloadObserver {
    /// Each container's restart history, by the pod's UID and the container's name.
    histories: BTreeMap<(String, String), RestartHistory>,
    /// When each finding was first seen, by the pod's UID and the topic. An entry outlives its
    /// finding, as the kubelet's reports flicker.
    first_seen: BTreeMap<(String, String), (FindingSeverity, Timestamp)>,
    told: BTreeSet<String>,
    stopwatch: Option<Stopwatch>,
    /// The latest evidence from pods. A Job that gives up deletes its running pods, and the
    /// evidence with them.
    last_evidence: Vec<String>,
}

impl WorkloadObserver {
    pub fn observe(&mut self, scene: &DiagnosisInput<'_>) -> Observation {
        let DiagnosisInput { workload, nearby, .. } = *scene;
        let pods = pods_of(workload, nearby);
        let events = EventIndex::among(nearby);
        let (mut findings, mut outlook) = self.crashes(&pods, scene);
        if !controller::has_succeeded(workload) {
            findings.extend(controller::verdict(scene, &pods));
            findings.extend(held::blocking_pod(workload, nearby));
            findings.extend(controller::refusal(workload, nearby, &pods, &events));
            findings
                .extend(pods.iter().flat_map(|pod| pod::findings(pod, &events.about(pod), scene)));
            if is_one_shot(workload) {
                let stopwatch =
                    self.stopwatch.get_or_insert_with(|| Stopwatch::new(scene.wait_began));
                findings.extend(stopwatch.check(scene, &pods));
            }
        }
        let causes = report::group(
            findings.into_iter().filter_map(|finding| self.aged(finding, scene)).collect(),
        );
        if causes.first().is_some_and(|worst| worst.lead.gravity >= FindingSeverity::Fatal) {
            outlook = Outlook::Doomed;
        }
        let mut trouble = report::trouble(workload, &causes, &events);
        if let Some(trouble) = trouble.as_mut().filter(|_| is_one_shot(workload)) {
            self.keep_or_restore_evidence(trouble, &causes, &pods);
        }
        let to_others = match outlook {
            Outlook::Fine | Outlook::Settling => PeerProgress::Progressing,
            Outlook::Crashing if self.has_a_try_left(&pods) => PeerProgress::Undecided,
            _ => PeerProgress::Still,
        };
        Observation { news: self.news(&causes), trouble, outlook, to_others }
    }

    /// Restarts the grace periods, since time that passed unseen does not count. A Job's start and
    /// run timeouts are on real time, and run on.
    pub fn restart_clocks(&mut self, now: Timestamp) {
        self.first_seen.clear();
        for history in self.histories.values_mut() {
            history.restart_clocks(now);
        }
    }

    fn has_a_try_left(&self, pods: &[&Object]) -> bool {
        pods.iter().copied().flat_map(containers).any(|container| {
            self.histories.get(&id(container)).is_some_and(|it| it.has_a_try_left(container))
        })
    }

    fn crashes<'a>(
        &mut self,
        pods: &[&'a Object],
        scene: &DiagnosisInput<'_>,
    ) -> (Vec<WorkloadFinding<'a>>, Outlook) {
        let mut findings = Vec::new();
        let mut worst = Outlook::Fine;
        for container in pods.iter().copied().flat_map(containers) {
            let history = self
                .histories
                .entry(id(container))
                .or_insert_with(|| RestartHistory::begin(container, scene.wait_began, scene.now));
            history.update(container, scene);
            if history.is_on_probation(container, scene) {
                worst = worst.max(Outlook::Settling);
            }
            if let Some((finding, outlook)) = history.judge(container, scene) {
                findings.push(finding);
                worst = worst.max(outlook);
            }
        }
        (findings, worst)
    }

    /// Rates a finding by how long it has lasted. Time in which it could still clear up uses no
    /// grace.
    fn aged<'a>(
        &mut self,
        finding: WorkloadFinding<'a>,
        scene: &DiagnosisInput<'_>,
    ) -> Option<WorkloadFinding<'a>> {
        let key = (finding.pod.map_or("", Object::uid).to_owned(), finding.topic.clone());
        let fresh = (finding.gravity, scene.now);
        let seen = self.first_seen.entry(key).or_insert(fresh);
        if seen.0 != finding.gravity {
            *seen = fresh;
        }
        let age = Period::between(seen.1, scene.now);
        match finding.gravity {
            FindingSeverity::Slow if age < SLOW_STEP_THRESHOLD => None,
            FindingSeverity::Lasting if age >= scene.limits.grace => {
                Some(WorkloadFinding { gravity: FindingSeverity::Fatal, ..finding })
            }
            _ => Some(finding),
        }
    }

    fn keep_or_restore_evidence(
        &mut self,
        trouble: &mut WorkloadProblem,
        causes: &[FindingGroup<'_>],
        pods: &[&Object],
    ) {
        if causes.iter().any(|cause| cause.lead.pod.is_some()) {
            self.last_evidence.clone_from(&trouble.evidence);
        } else if pods.is_empty()
            && causes.iter().any(|cause| cause.lead.gravity == FindingSeverity::Verdict)
        {
            trouble.evidence.splice(..0, self.last_evidence.iter().cloned());
        }
    }

    fn news(&mut self, causes: &[FindingGroup<'_>]) -> Vec<String> {
        let is_new = |cause: &&FindingGroup| {
            self.told.len() < MAX_PROGRESS_LINES && self.told.insert(cause.lead.topic.clone())
        };
        causes.iter().filter(is_new).map(FindingGroup::news).collect()
    }
}

fn id(container: Container<'_>) -> (String, String) {
    (container.pod.uid().to_owned(), container.name().to_owned())
}
