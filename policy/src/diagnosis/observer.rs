//! Watches one workload through one wait.

use super::container::{Container, containers};
use super::events::Events;
use super::finding::{Finding, Gravity};
use super::one_shot::{Stopwatch, is_one_shot};
use super::report::{self, Cause};
use super::restarts::History;
use super::revision::pods_of;
use super::{Observation, Others, Outlook, Scene, Trouble, controller, held, pod};
use crate::{object::Object, period::Period};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// How long an ordinary step may take before it is worth telling.
const SLOW: Period = Period::seconds(10);
/// The most progress lines for one workload, in case its messages never repeat.
const NEWS: usize = 50;

/// Tracks one workload's problems over time. Call [`Observer::observe`] on every change, at least
/// once a second, and once more when the workload looks ready. Periods are measured by
/// [`Scene::now`] alone, so the cluster's clock may differ.
#[derive(Default)]
pub struct Observer {
    /// Each container's restart history, by the pod's UID and the container's name.
    histories: BTreeMap<(String, String), History>,
    /// When each finding was first seen, by the pod's UID and the topic. An entry outlives its
    /// finding, as the kubelet's reports flicker.
    first_seen: BTreeMap<(String, String), (Gravity, Timestamp)>,
    told: BTreeSet<String>,
    stopwatch: Option<Stopwatch>,
    /// The latest evidence from pods. A Job that gives up deletes its running pods, and the
    /// evidence with them.
    last_evidence: Vec<String>,
}

impl Observer {
    pub fn observe(&mut self, scene: &Scene<'_>) -> Observation {
        let Scene { workload, nearby, .. } = *scene;
        let pods = pods_of(workload, nearby);
        let events = Events::among(nearby);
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
        if causes.first().is_some_and(|worst| worst.lead.gravity >= Gravity::Fatal) {
            outlook = Outlook::Doomed;
        }
        let mut trouble = report::trouble(workload, &causes, &events);
        if let Some(trouble) = trouble.as_mut().filter(|_| is_one_shot(workload)) {
            self.keep_or_restore_evidence(trouble, &causes, &pods);
        }
        let to_others = match outlook {
            Outlook::Fine | Outlook::Settling => Others::Progressing,
            Outlook::Crashing if self.has_a_try_left(&pods) => Others::Undecided,
            _ => Others::Still,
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
        scene: &Scene<'_>,
    ) -> (Vec<Finding<'a>>, Outlook) {
        let mut findings = Vec::new();
        let mut worst = Outlook::Fine;
        for container in pods.iter().copied().flat_map(containers) {
            let history = self
                .histories
                .entry(id(container))
                .or_insert_with(|| History::begin(container, scene.wait_began, scene.now));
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
    fn aged<'a>(&mut self, finding: Finding<'a>, scene: &Scene<'_>) -> Option<Finding<'a>> {
        let key = (finding.pod.map_or("", Object::uid).to_owned(), finding.topic.clone());
        let fresh = (finding.gravity, scene.now);
        let seen = self.first_seen.entry(key).or_insert(fresh);
        if seen.0 != finding.gravity {
            *seen = fresh;
        }
        let age = Period::between(seen.1, scene.now);
        match finding.gravity {
            Gravity::Slow if age < SLOW => None,
            Gravity::Lasting if age >= scene.limits.grace => {
                Some(Finding { gravity: Gravity::Fatal, ..finding })
            }
            _ => Some(finding),
        }
    }

    fn keep_or_restore_evidence(
        &mut self,
        trouble: &mut Trouble,
        causes: &[Cause<'_>],
        pods: &[&Object],
    ) {
        if causes.iter().any(|cause| cause.lead.pod.is_some()) {
            self.last_evidence.clone_from(&trouble.evidence);
        } else if pods.is_empty()
            && causes.iter().any(|cause| cause.lead.gravity == Gravity::Verdict)
        {
            trouble.evidence.splice(..0, self.last_evidence.iter().cloned());
        }
    }

    fn news(&mut self, causes: &[Cause<'_>]) -> Vec<String> {
        let is_new =
            |cause: &&Cause| self.told.len() < NEWS && self.told.insert(cause.lead.topic.clone());
        causes.iter().filter(is_new).map(Cause::news).collect()
    }
}

fn id(container: Container<'_>) -> (String, String) {
    (container.pod.uid().to_owned(), container.name().to_owned())
}
