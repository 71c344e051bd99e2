//! Checks a workload's readiness against the pods of its current revision.

use super::ReadinessPass;
use crate::diagnosis::{self, DiagnosisInput, MissingConfig, Observation, Outlook, PeerProgress};
use crate::identity::{EVENT, GroupKind, JOB, POD};
use crate::kubernetes::object::{JsonFields, Object};
use crate::kubernetes::pod_selector::PodSelector;
use crate::text::period::Period;
use crate::wait::answers::WaitLookup;
use crate::wait::copies::{CachedWatch, Watch, WatchSelector};
use crate::wait::status::{FailureCause, ObjectStatus, Readiness};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// The most event watches in a namespace, since each holds a connection. Beyond that, one watch
/// takes all its events.
const MAX_EVENT_WATCHES: usize = 24;

fn pod_watches(workload: &Object, selector: &PodSelector) -> impl Iterator<Item = Watch> {
    let watch =
        |kind| Watch::new(kind, workload.namespace(), WatchSelector::Pods(selector.clone()));
    diagnosis::kinds_below(workload).map(watch)
}

impl<'a> ReadinessPass<'a> {
    pub(super) fn follow_pods(&mut self, workload: &'a Object, status: &mut ObjectStatus) {
        let ended_earlier = diagnosis::ended_at(workload).filter(|ended| self.is_earlier(*ended));
        let is_idle =
            workload.number("/spec/replicas") == Some(0) || (status.is_held && workload.is(JOB));
        if is_idle || (status.readiness == Readiness::Done && ended_earlier.is_some()) {
            return;
        }
        if let Some(ended) = ended_earlier.filter(|_| self.goal.operation_began.is_some()) {
            let reason = format!(
                "it failed at {ended}, before this deploy, and was not run again ({}); `slipway retry` runs it again",
                status.reason
            );
            return status.set(status.readiness, &status.word.clone(), &reason);
        }
        let Some(nearby) = self.nearby(workload, status) else { return };
        if status.is_held && diagnosis::is_starting_pods(workload, &nearby) {
            status.is_held = false;
            status.set(Readiness::Waiting, "PROGRESSING", "its new pods are not ready yet");
        }
        let needs = diagnosis::needs(workload, &nearby);
        if workload.is(JOB) && needs.is_empty() {
            self.memory.running_jobs.insert(workload.key());
        } else {
            self.memory.running_jobs.remove(&workload.key());
        }
        self.seen.questions.extend(needs.into_iter().map(WaitLookup::Present));
        self.seen.logs.extend(diagnosis::streamable_logs(workload, &nearby));
        let observed = self.observe(workload, &nearby);
        let may_have_died_unseen =
            self.is_recovering && diagnosis::has_unprobed_container(workload, &nearby);
        status.readiness = match (observed.outlook, status.readiness) {
            (Outlook::Doomed, _) => Readiness::Failed(FailureCause::Unhealthy),
            (Outlook::Settling | Outlook::Crashing, Readiness::Done) => Readiness::Settling,
            (_, Readiness::Done) if may_have_died_unseen => Readiness::Settling,
            // Only the diagnosis knows whether that deadline was this rollout's.
            (_, Readiness::Failed(_)) if status.word == diagnosis::DEADLINE_PASSED => {
                Readiness::Waiting
            }
            (_, readiness) => readiness,
        };
        let prospect = match (status.readiness, self.memory.prospects.get(&status.key)) {
            (Readiness::Waiting | Readiness::Settling, _) => observed.to_others,
            // It has come up on its last try, so those that need it get one more.
            (Readiness::Done, Some(PeerProgress::Undecided)) => PeerProgress::Progressing,
            _ => PeerProgress::Still,
        };
        if prospect != PeerProgress::Still {
            self.prospects.insert(status.key.clone(), prospect);
        }
        self.seen.news.extend(observed.news.iter().map(|news| format!("{}: {news}", status.key)));
        if let Some(trouble) = observed.trouble.filter(|_| status.readiness != Readiness::Done) {
            status.set(status.readiness, &trouble.word, &trouble.summary);
            status.trouble = Some(trouble);
        } else if status.readiness == Readiness::Settling {
            let reason = if may_have_died_unseen {
                "the cluster was out of reach, so a container with no probe must be seen to stay up"
            } else {
                "a container has only just started, and must stay up"
            };
            status.set(Readiness::Settling, "SETTLING", reason);
        }
    }

    /// Whether `time` is from before this operation or wait. The cluster's times are cut to whole
    /// seconds.
    fn is_earlier(&self, time: Timestamp) -> bool {
        match self.goal.operation_began {
            Some(began) => Period::between(time, began) >= Period::seconds(1),
            None => Period::between(time, self.memory.began) > Period::seconds(10),
        }
    }

    /// The workload's pods, revisions and events. None if the first two are unread or stale, and
    /// `status` then says why.
    fn nearby(
        &mut self,
        workload: &'a Object,
        status: &mut ObjectStatus,
    ) -> Option<Vec<&'a Object>> {
        let Some(selector) = self.memory.selectors.get(workload.uid()).cloned() else {
            self.newcomers.push(workload);
            status.set_unread();
            return None;
        };
        let views: Vec<_> = pod_watches(workload, &selector)
            .map(|it| if it.kind.is(POD) { self.read_descendants(it) } else { self.read(it) })
            .collect();
        let mut nearby = Vec::new();
        for view in views {
            match view {
                CachedWatch::Current(objects) => nearby.extend(objects.values()),
                // Whoever may not read pods has only the workload's own word to go by.
                CachedWatch::Forbidden(_) => {}
                CachedWatch::Unread => {
                    status.set_unread();
                    return None;
                }
                CachedWatch::Stale(why) => {
                    status.set_stale(why);
                    return None;
                }
            }
        }
        if status.readiness != Readiness::Done || status.is_held {
            let events = self.events(workload, &nearby);
            nearby.extend(events);
        }
        Some(nearby)
    }

    /// The events about a workload and its pods. They only add evidence, so a look goes on without
    /// those that it lacks.
    fn events(&mut self, workload: &'a Object, nearby: &[&'a Object]) -> Vec<&'a Object> {
        let namespace = workload.namespace().unwrap_or_default();
        let watch = |selector| Watch::new(EVENT, Some(namespace), selector);
        let mut watches: BTreeSet<Watch> = diagnosis::event_subjects(workload, nearby)
            .into_iter()
            .map(|witness| watch(WatchSelector::About(witness.uid().to_owned())))
            .collect();
        let is_here = |it: &&Watch| it.kind.is(EVENT) && it.namespace.as_deref() == Some(namespace);
        if self.memory.busy_namespaces.contains(namespace)
            || self.seen.used.iter().filter(is_here).count() + watches.len() > MAX_EVENT_WATCHES
        {
            self.memory.busy_namespaces.insert(namespace.to_owned());
            watches = BTreeSet::from([watch(WatchSelector::All)]);
        }
        let copies = watches.into_iter().filter_map(|watch| match self.read(watch) {
            CachedWatch::Current(events) => Some(events.values()),
            _ => None,
        });
        copies.flatten().collect()
    }

    /// Starts the watches of the workloads that this look is the first to see.
    pub(super) fn watch_new_workloads(&mut self) {
        self.memory.selectors.append(&mut PodSelector::for_workloads(&self.newcomers));
        for workload in &self.newcomers {
            self.seen.used.extend(pod_watches(workload, &self.memory.selectors[workload.uid()]));
        }
    }

    fn observe(&mut self, workload: &Object, nearby: &[&Object]) -> Observation {
        let answers = self.answers;
        let memory = &mut *self.memory;
        let key = workload.key();
        let fatal: Vec<_> = [key.kind.clone(), GroupKind::from(POD)]
            .iter()
            .flat_map(|kind| memory.rules.fatal_messages(kind))
            .map(|fatal| (fatal.contains, fatal.advice))
            .collect();
        let others = memory.prospects.iter().filter(|(other, _)| **other != key);
        let scene = DiagnosisInput {
            workload,
            nearby,
            // What could not be looked up must not be taken as missing.
            present: &|need: &MissingConfig| {
                answers.holds(&WaitLookup::Present(need.clone())).unwrap_or(true)
            },
            now: self.now,
            wait_began: memory.began,
            others: others.map(|(_, prospect)| *prospect).max().unwrap_or_default(),
            has_running_job: memory.running_jobs.iter().any(|job| *job != key),
            limits: &memory.limits,
            fatal: &fatal,
        };
        memory.observers.entry(workload.uid().to_owned()).or_default().observe(&scene)
    }
}
