//! Evaluates every awaited object once, which is called a look. A look reads only the cached
//! copies, and says what else it needs.

mod custom;
mod kro;
mod pods;

use super::answers::{LookupAnswer, LookupCache, WaitLookup};
use super::copies::{CachedWatch, Watch, WatchCache, WatchSelector, job_has_ended};
use super::status::{FailureCause, ObjectStatus, Readiness};
use super::{WaitGoal, WaitGoalKind};
use crate::diagnosis::{self, DiagnosisTimeouts, LogSource, PeerProgress, WorkloadObserver};
use crate::health::{self, Certainty, HealthState, HealthVerdict, ReadinessRules};
use crate::hook;
use crate::identity::{GroupKind, JOB, ObjectKey, RGD};
use crate::kubernetes::catalog::{ApiResource, ResourceScope};
use crate::kubernetes::object::Object;
use crate::kubernetes::pod_selector::PodSelector;
use crate::text::period::Period;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// The most namespaces that get a watch each. Beyond that, one across the cluster is cheaper.
const MAX_NAMESPACED_WATCHES: usize = 3;
/// The most objects of one kind, with no label in common, that get a watch each.
const MAX_NAMED_WATCHES: usize = 8;

/// A state that counts only if it lasts.
#[derive(PartialEq)]
enum TimedState {
    Missing,
    Failed,
    Unchanged(kro::Generations),
}

/// The state that carries over from one look to the next.
pub(super) struct WaitMemory {
    rules: ReadinessRules,
    limits: DiagnosisTimeouts,
    began: Timestamp,
    /// Each workload's observer, by its UID.
    observers: BTreeMap<String, WorkloadObserver>,
    /// Each object's `TimedState`, with the time at which that began.
    spells: BTreeMap<ObjectKey, (TimedState, Timestamp)>,
    /// The objects that may yet bring up something that a workload crashes without.
    prospects: BTreeMap<ObjectKey, PeerProgress>,
    /// The Jobs seen to complete. A Job's outcome stands when the Job is gone.
    pub completed: BTreeSet<ObjectKey>,
    /// Jobs that are under way, and lack nothing themselves.
    running_jobs: BTreeSet<ObjectKey>,
    /// Each workload's pod selector, by its UID.
    selectors: BTreeMap<String, PodSelector>,
    /// The namespaces in which one watch takes all events, in place of a watch for each object.
    busy_namespaces: BTreeSet<String>,
    /// Whether the timeout is long past, so that no silent controller is waited for any more.
    pub has_timed_out: bool,
}

impl WaitMemory {
    pub fn new(rules: ReadinessRules, limits: DiagnosisTimeouts, began: Timestamp) -> Self {
        Self {
            rules,
            limits,
            began,
            observers: BTreeMap::new(),
            spells: BTreeMap::new(),
            prospects: BTreeMap::new(),
            completed: BTreeSet::new(),
            running_jobs: BTreeSet::new(),
            selectors: BTreeMap::new(),
            busy_namespaces: BTreeSet::new(),
            has_timed_out: false,
        }
    }

    pub fn restart_clocks(&mut self, now: Timestamp) {
        self.spells.clear();
        for observer in self.observers.values_mut() {
            observer.restart_clocks(now);
        }
    }
}

#[derive(Default)]
pub(super) struct LookFindings {
    pub statuses: Vec<ObjectStatus>,
    pub news: Vec<String>,
    pub warnings: BTreeSet<String>,
    /// Every watch that the look read, or would have.
    pub used: BTreeSet<Watch>,
    /// The watches on pods and children, which may lag behind what their parents say of them.
    pub descendants: BTreeSet<Watch>,
    pub questions: BTreeSet<WaitLookup>,
    pub logs: BTreeSet<LogSource>,
    /// How many objects are open only because their controllers have not answered a change.
    pub unanswered: usize,
}

pub(super) struct ReadinessPass<'a> {
    goal: &'a WaitGoal,
    copies: &'a WatchCache,
    answers: &'a LookupCache,
    memory: &'a mut WaitMemory,
    now: Timestamp,
    /// Whether an outage has only just ended, so that the pods' statuses may be out of date.
    is_recovering: bool,
    seen: LookFindings,
    prospects: BTreeMap<ObjectKey, PeerProgress>,
    spells: BTreeMap<ObjectKey, (TimedState, Timestamp)>,
    visited: BTreeSet<&'a str>,
    /// The workloads whose pods are not watched yet.
    newcomers: Vec<&'a Object>,
}

impl<'a> ReadinessPass<'a> {
    pub fn new(
        goal: &'a WaitGoal,
        copies: &'a WatchCache,
        answers: &'a LookupCache,
        memory: &'a mut WaitMemory,
        now: Timestamp,
        is_recovering: bool,
    ) -> Self {
        Self {
            goal,
            copies,
            answers,
            memory,
            now,
            is_recovering,
            seen: LookFindings::default(),
            prospects: BTreeMap::new(),
            spells: BTreeMap::new(),
            visited: BTreeSet::new(),
            newcomers: Vec::new(),
        }
    }

    pub fn take(mut self) -> LookFindings {
        let mut by_kind: BTreeMap<&GroupKind, Vec<&ObjectKey>> = BTreeMap::new();
        for key in &self.goal.keys {
            by_kind.entry(&key.kind).or_default().push(key);
        }
        for (kind, keys) in by_kind {
            let Some(resource) = self.answers.catalog().get(kind) else {
                self.not_served(&keys);
                continue;
            };
            let shared = self.shared_watch(kind, &keys);
            for key in &keys {
                let watch =
                    shared.clone().unwrap_or_else(|| self.own_watch(resource, key, keys.len()));
                self.find(key, watch);
            }
        }
        self.watch_new_workloads();
        // What cannot be seen may be progressing. A kro instance is unread for a moment whenever it
        // gains a kind of child, which must earn that child no further try.
        for ObjectStatus { key, .. } in self.seen.statuses.iter().filter(|one| one.is_unknown()) {
            if diagnosis::has_pods(&key.kind) {
                self.prospects.insert(key.clone(), PeerProgress::Progressing);
            } else if !key.kind.is_built_in() {
                self.prospects.insert(key.clone(), PeerProgress::Undecided);
            }
        }
        self.memory.running_jobs.retain(|job| self.prospects.contains_key(job));
        self.memory.prospects = self.prospects;
        self.memory.spells = self.spells;
        self.seen
    }

    fn not_served(&mut self, keys: &[&ObjectKey]) {
        let answer = self.ask(WaitLookup::Kinds);
        self.seen.statuses.extend(keys.iter().map(|key| match answer {
            Some(LookupAnswer::Unavailable(why)) => ObjectStatus::stale(key, why),
            _ => ObjectStatus::new(key, Readiness::Waiting, "MISSING", "its kind is not served"),
        }));
    }

    /// One watch across the cluster, where there are many namespaces and that is allowed.
    fn shared_watch(&self, kind: &GroupKind, keys: &[&ObjectKey]) -> Option<Watch> {
        let namespaces: BTreeSet<_> = keys.iter().map(|key| key.namespace()).collect();
        let watch = Watch::new(kind.clone(), None, WatchSelector::Members);
        let is_forbidden = matches!(self.copies.view(&watch), CachedWatch::Forbidden(_));
        (self.goal.kind != WaitGoalKind::Named
            && namespaces.len() > MAX_NAMESPACED_WATCHES
            && !is_forbidden)
            .then_some(watch)
    }

    fn own_watch(&self, resource: &ApiResource, key: &ObjectKey, of_its_kind: usize) -> Watch {
        let is_member = self.goal.kind != WaitGoalKind::Named;
        let selector =
            if is_member && (of_its_kind > 1 || resource.scope == ResourceScope::Namespaced) {
                WatchSelector::Members
            } else if of_its_kind <= MAX_NAMED_WATCHES {
                // By name, a watch needs no more rights than a read.
                WatchSelector::Name(key.name.clone())
            } else {
                WatchSelector::All
            };
        Watch::new(key.kind.clone(), key.namespace(), selector)
    }

    fn read(&mut self, watch: Watch) -> CachedWatch<'a> {
        let view = self.copies.view(&watch);
        self.seen.used.insert(watch);
        view
    }

    fn read_descendants(&mut self, watch: Watch) -> CachedWatch<'a> {
        self.seen.descendants.insert(watch.clone());
        self.read(watch)
    }

    fn ask(&mut self, question: WaitLookup) -> Option<&'a LookupAnswer> {
        let answer = self.answers.get(&question);
        self.seen.questions.insert(question);
        answer
    }

    fn has_lasted(&mut self, key: &ObjectKey, spell: TimedState, period: Period) -> bool {
        let earlier = self.memory.spells.get(key).filter(|(before, _)| *before == spell);
        let since = earlier.map_or(self.now, |(_, since)| *since);
        self.spells.insert(key.clone(), (spell, since));
        Period::between(since, self.now) >= period
    }

    fn find(&mut self, key: &ObjectKey, watch: Watch) {
        let status = match self.read(watch) {
            CachedWatch::Unread => ObjectStatus::unread(key),
            CachedWatch::Stale(why) => ObjectStatus::stale(key, why),
            CachedWatch::Forbidden(why) => {
                ObjectStatus::new(key, Readiness::Failed(FailureCause::Forbidden), "Forbidden", why)
            }
            CachedWatch::Current(objects) => match objects.get(key) {
                Some(object) => return self.examine(object, None),
                None => return self.find_removed(key),
            },
        };
        self.seen.statuses.push(status);
    }

    /// Judges an object that is missing. A Job that ended and was then removed is judged by its
    /// last state.
    fn find_removed(&mut self, key: &ObjectKey) {
        let mut last = self.copies.removed_job(key);
        if let Some(version) = self.goal.applied_at.get(key)
            && key.is(JOB)
            && last.is_none()
            && !self.has_completed(key)
        {
            match self.ask(WaitLookup::LastState { job: key.clone(), version: version.clone() }) {
                Some(LookupAnswer::LastState(job)) => last = job.as_ref(),
                unanswered => return self.seen.statuses.push(unknown(key, unanswered)),
            }
        }
        match last.filter(|job| job_has_ended(job)) {
            Some(job) => self.examine(job, None),
            None => {
                let status = self.missing(key);
                self.seen.statuses.push(status);
            }
        }
    }

    fn has_completed(&self, job: &ObjectKey) -> bool {
        self.memory.completed.contains(job) || self.goal.may_have_expired.contains(job)
    }

    fn missing(&mut self, key: &ObjectKey) -> ObjectStatus {
        if self.has_completed(key) {
            let reason = "it completed, and has been removed";
            return ObjectStatus::new(key, Readiness::Done, "READY", reason);
        }
        if self.goal.kind == WaitGoalKind::Named {
            return ObjectStatus::new(key, Readiness::Waiting, "MISSING", "it does not exist yet");
        }
        let readiness = self.fail_after_grace(key, TimedState::Missing);
        let reason = "it has been deleted, or has lost the stack's labels, since it was applied";
        ObjectStatus::new(key, readiness, "MISSING", reason)
    }

    fn examine(&mut self, object: &'a Object, parent: Option<&ObjectKey>) {
        let is_waited_for =
            matches!(self.goal.kind, WaitGoalKind::Prerequisites | WaitGoalKind::Hook)
                || health::is_waited_for(object);
        if !self.visited.insert(object.uid()) || !is_waited_for {
            return;
        }
        let key = object.key();
        let answer = WaitLookup::about(object).and_then(|question| self.ask(question));
        let Some(facts) = self.answers.facts(object) else {
            return self.seen.statuses.push(unknown(&key, answer));
        };
        let verdict = health::assess(object, &self.memory.rules, &facts);
        let readiness = self.readiness(&key, &verdict, parent.is_some());
        let mut status = ObjectStatus {
            is_held: verdict.state == HealthState::Held,
            parent: parent.cloned(),
            ..ObjectStatus::new(&key, readiness, &verdict.word, &verdict.reason)
        };
        if object.is(RGD) && verdict.state == HealthState::Failed && health::rgd_may_recover(object)
        {
            self.wait_if_schema_changed(object, &mut status);
        } else if diagnosis::has_pods(&key.kind) {
            self.follow_pods(object, &mut status);
        } else if !key.kind.is_built_in()
            && crate::kro::is_instance(&crate::kubernetes::live::Live::of(object))
            && verdict.state != HealthState::Held
        {
            self.follow_children(object, &mut status);
        } else if verdict.state == HealthState::Progressing
            && !key.kind.is_built_in()
            && diagnosis::has_current_status(object)
        {
            // A database is as often an operator's resource as a StatefulSet.
            self.prospects.insert(key.clone(), PeerProgress::Progressing);
        } else if !key.kind.is_built_in()
            && matches!(verdict.state, HealthState::Ready | HealthState::Failed)
        {
            self.cross_check_status(object, &facts, &mut status);
        }
        let must_complete = self.goal.kind == WaitGoalKind::Hook && hook::is_job_or_pod(&key);
        if must_complete && status.readiness == Readiness::Done && !hook::has_completed(object) {
            status.is_held = false;
            let reason = format!("it has not completed: {}", verdict.reason);
            status.set(Readiness::Waiting, &verdict.word, &reason);
        }
        if key.is(JOB) && verdict.state == HealthState::Ready {
            self.memory.completed.insert(key);
        }
        self.seen.statuses.push(status);
    }

    fn readiness(&mut self, key: &ObjectKey, verdict: &HealthVerdict, is_child: bool) -> Readiness {
        match (verdict.state, verdict.certainty) {
            (HealthState::Ready | HealthState::Held, _) => Readiness::Done,
            // kro has found the child good enough, and it says nothing to the contrary.
            (HealthState::Unknown, _) if is_child => Readiness::Done,
            (HealthState::Failed, Certainty::Certain) => Readiness::Failed(FailureCause::Unhealthy),
            (HealthState::Failed, Certainty::IfItLasts) => {
                self.fail_after_grace(key, TimedState::Failed)
            }
            (HealthState::Progressing | HealthState::Unknown, _) => Readiness::Waiting,
        }
    }

    fn fail_after_grace(&mut self, key: &ObjectKey, spell: TimedState) -> Readiness {
        if self.has_lasted(key, spell, self.memory.limits.grace) {
            Readiness::Failed(FailureCause::Unhealthy)
        } else {
            Readiness::Waiting
        }
    }
}

/// The status of an object whose question has no answer that a verdict could use.
fn unknown(key: &ObjectKey, answer: Option<&LookupAnswer>) -> ObjectStatus {
    match answer {
        Some(LookupAnswer::Unavailable(why)) => ObjectStatus::stale(key, why),
        _ => ObjectStatus::unread(key),
    }
}
