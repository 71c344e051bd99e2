//! Evaluates every awaited object once, which is called a look. A look reads only the cached
//! copies, and says what else it needs.

mod custom;
mod kro;
mod pods;

use super::answers::{Answer, Answers, Question};
use super::copies::{Copies, CopyView, Selector, Watch, job_has_ended};
use super::status::{FailureCause, ObjectStatus, Readiness};
use super::{Goal, GoalKind};
use crate::catalog::{Resource, Scope};
use crate::diagnosis::{self, Limits, LogSource, Observer, Others};
use crate::health::{self, Certainty, Rules, State, Verdict};
use crate::hook;
use crate::identity::{GroupKind, JOB, ObjectKey, RGD};
use crate::object::Object;
use crate::period::Period;
use crate::pod_selector::PodSelector;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// The most namespaces that get a watch each. Beyond that, one across the cluster is cheaper.
const FEW_NAMESPACES: usize = 3;
/// The most objects of one kind, with no label in common, that get a watch each.
const FEW_NAMES: usize = 8;

/// A state that counts only if it lasts.
#[derive(PartialEq)]
enum Spell {
    Missing,
    Failed,
    Unchanged(kro::Generations),
}

/// The state that carries over from one look to the next.
pub(super) struct Memory {
    rules: Rules,
    limits: Limits,
    began: Timestamp,
    /// Each workload's observer, by its UID.
    observers: BTreeMap<String, Observer>,
    /// Each object's `Spell`, with the time at which that began.
    spells: BTreeMap<ObjectKey, (Spell, Timestamp)>,
    /// The objects that may yet bring up something that a workload crashes without.
    prospects: BTreeMap<ObjectKey, Others>,
    /// The Jobs seen to complete. A Job's outcome stands when the Job is gone.
    pub completed: BTreeSet<ObjectKey>,
    /// Jobs that are under way, and lack nothing themselves.
    running_jobs: BTreeSet<ObjectKey>,
    /// Each workload's pod selector, by its UID.
    selectors: BTreeMap<String, PodSelector>,
    /// The namespaces in which one watch takes all events, in place of a watch for each object.
    busy_namespaces: BTreeSet<String>,
    /// Whether the timeout is long past, so that no silent controller is waited for any more.
    pub is_out_of_patience: bool,
}

impl Memory {
    pub fn new(rules: Rules, limits: Limits, began: Timestamp) -> Self {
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
            is_out_of_patience: false,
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
pub(super) struct Seen {
    pub statuses: Vec<ObjectStatus>,
    pub news: Vec<String>,
    pub warnings: BTreeSet<String>,
    /// Every watch that the look read, or would have.
    pub used: BTreeSet<Watch>,
    /// The watches on pods and children, which may lag behind what their parents say of them.
    pub descendants: BTreeSet<Watch>,
    pub questions: BTreeSet<Question>,
    pub logs: BTreeSet<LogSource>,
    /// How many objects are open only because their controllers have not answered a change.
    pub unanswered: usize,
}

pub(super) struct Look<'a> {
    goal: &'a Goal,
    copies: &'a Copies,
    answers: &'a Answers,
    memory: &'a mut Memory,
    now: Timestamp,
    /// Whether an outage has only just ended, so that the pods' statuses may be out of date.
    is_recovering: bool,
    seen: Seen,
    prospects: BTreeMap<ObjectKey, Others>,
    spells: BTreeMap<ObjectKey, (Spell, Timestamp)>,
    visited: BTreeSet<&'a str>,
    /// The workloads whose pods are not watched yet.
    newcomers: Vec<&'a Object>,
}

impl<'a> Look<'a> {
    pub fn new(
        goal: &'a Goal,
        copies: &'a Copies,
        answers: &'a Answers,
        memory: &'a mut Memory,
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
            seen: Seen::default(),
            prospects: BTreeMap::new(),
            spells: BTreeMap::new(),
            visited: BTreeSet::new(),
            newcomers: Vec::new(),
        }
    }

    pub fn take(mut self) -> Seen {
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
        self.follow_newcomers();
        // What cannot be seen may be progressing. A kro instance is unread for a moment whenever it
        // gains a kind of child, which must earn that child no further try.
        for ObjectStatus { key, .. } in self.seen.statuses.iter().filter(|one| one.is_unknown()) {
            if diagnosis::has_pods(&key.kind) {
                self.prospects.insert(key.clone(), Others::Progressing);
            } else if !key.kind.is_built_in() {
                self.prospects.insert(key.clone(), Others::Undecided);
            }
        }
        self.memory.running_jobs.retain(|job| self.prospects.contains_key(job));
        self.memory.prospects = self.prospects;
        self.memory.spells = self.spells;
        self.seen
    }

    fn not_served(&mut self, keys: &[&ObjectKey]) {
        let answer = self.ask(Question::Kinds);
        self.seen.statuses.extend(keys.iter().map(|key| match answer {
            Some(Answer::Unavailable(why)) => ObjectStatus::stale(key, why),
            _ => ObjectStatus::new(key, Readiness::Waiting, "MISSING", "its kind is not served"),
        }));
    }

    /// One watch across the cluster, where there are many namespaces and that is allowed.
    fn shared_watch(&self, kind: &GroupKind, keys: &[&ObjectKey]) -> Option<Watch> {
        let namespaces: BTreeSet<_> = keys.iter().map(|key| key.namespace()).collect();
        let watch = Watch::new(kind.clone(), None, Selector::Members);
        let is_forbidden = matches!(self.copies.view(&watch), CopyView::Forbidden(_));
        (self.goal.kind != GoalKind::Named && namespaces.len() > FEW_NAMESPACES && !is_forbidden)
            .then_some(watch)
    }

    fn own_watch(&self, resource: &Resource, key: &ObjectKey, of_its_kind: usize) -> Watch {
        let is_member = self.goal.kind != GoalKind::Named;
        let selector = if is_member && (of_its_kind > 1 || resource.scope == Scope::Namespaced) {
            Selector::Members
        } else if of_its_kind <= FEW_NAMES {
            // By name, a watch needs no more rights than a read.
            Selector::Name(key.name.clone())
        } else {
            Selector::All
        };
        Watch::new(key.kind.clone(), key.namespace(), selector)
    }

    fn read(&mut self, watch: Watch) -> CopyView<'a> {
        let view = self.copies.view(&watch);
        self.seen.used.insert(watch);
        view
    }

    fn read_descendants(&mut self, watch: Watch) -> CopyView<'a> {
        self.seen.descendants.insert(watch.clone());
        self.read(watch)
    }

    fn ask(&mut self, question: Question) -> Option<&'a Answer> {
        let answer = self.answers.get(&question);
        self.seen.questions.insert(question);
        answer
    }

    fn has_lasted(&mut self, key: &ObjectKey, spell: Spell, period: Period) -> bool {
        let earlier = self.memory.spells.get(key).filter(|(before, _)| *before == spell);
        let since = earlier.map_or(self.now, |(_, since)| *since);
        self.spells.insert(key.clone(), (spell, since));
        Period::between(since, self.now) >= period
    }

    fn find(&mut self, key: &ObjectKey, watch: Watch) {
        let status = match self.read(watch) {
            CopyView::Unread => ObjectStatus::unread(key),
            CopyView::Stale(why) => ObjectStatus::stale(key, why),
            CopyView::Forbidden(why) => {
                ObjectStatus::new(key, Readiness::Failed(FailureCause::Forbidden), "Forbidden", why)
            }
            CopyView::Current(objects) => match objects.get(key) {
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
            match self.ask(Question::LastState { job: key.clone(), version: version.clone() }) {
                Some(Answer::LastState(job)) => last = job.as_ref(),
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
        if self.goal.kind == GoalKind::Named {
            return ObjectStatus::new(key, Readiness::Waiting, "MISSING", "it does not exist yet");
        }
        let readiness = self.fail_after_grace(key, Spell::Missing);
        let reason = "it has been deleted, or has lost the stack's labels, since it was applied";
        ObjectStatus::new(key, readiness, "MISSING", reason)
    }

    fn examine(&mut self, object: &'a Object, parent: Option<&ObjectKey>) {
        let is_waited_for = matches!(self.goal.kind, GoalKind::Prerequisites | GoalKind::Hook)
            || health::is_waited_for(object);
        if !self.visited.insert(object.uid()) || !is_waited_for {
            return;
        }
        let key = object.key();
        let answer = Question::about(object).and_then(|question| self.ask(question));
        let Some(facts) = self.answers.facts(object) else {
            return self.seen.statuses.push(unknown(&key, answer));
        };
        let verdict = health::assess(object, &self.memory.rules, &facts);
        let readiness = self.readiness(&key, &verdict, parent.is_some());
        let mut status = ObjectStatus {
            is_held: verdict.state == State::Held,
            parent: parent.cloned(),
            ..ObjectStatus::new(&key, readiness, &verdict.word, &verdict.reason)
        };
        if object.is(RGD) && verdict.state == State::Failed && health::rgd_may_mend(object) {
            self.excuse_graph(object, &mut status);
        } else if diagnosis::has_pods(&key.kind) {
            self.follow_pods(object, &mut status);
        } else if !key.kind.is_built_in()
            && crate::kro::is_instance(&crate::live::Live::of(object))
            && verdict.state != State::Held
        {
            self.follow_children(object, &mut status);
        } else if verdict.state == State::Progressing
            && !key.kind.is_built_in()
            && diagnosis::is_at_work(object)
        {
            // A database is as often an operator's resource as a StatefulSet.
            self.prospects.insert(key.clone(), Others::Progressing);
        } else if !key.kind.is_built_in() && matches!(verdict.state, State::Ready | State::Failed) {
            self.doubt(object, &facts, &mut status);
        }
        let must_complete = self.goal.kind == GoalKind::Hook && hook::is_run(&key);
        if must_complete && status.readiness == Readiness::Done && !hook::has_completed(object) {
            status.is_held = false;
            let reason = format!("it has not completed: {}", verdict.reason);
            status.set(Readiness::Waiting, &verdict.word, &reason);
        }
        if key.is(JOB) && verdict.state == State::Ready {
            self.memory.completed.insert(key);
        }
        self.seen.statuses.push(status);
    }

    fn readiness(&mut self, key: &ObjectKey, verdict: &Verdict, is_child: bool) -> Readiness {
        match (verdict.state, verdict.certainty) {
            (State::Ready | State::Held, _) => Readiness::Done,
            // kro has found the child good enough, and it says nothing to the contrary.
            (State::Unknown, _) if is_child => Readiness::Done,
            (State::Failed, Certainty::Certain) => Readiness::Failed(FailureCause::Unhealthy),
            (State::Failed, Certainty::IfItLasts) => self.fail_after_grace(key, Spell::Failed),
            (State::Progressing | State::Unknown, _) => Readiness::Waiting,
        }
    }

    fn fail_after_grace(&mut self, key: &ObjectKey, spell: Spell) -> Readiness {
        if self.has_lasted(key, spell, self.memory.limits.grace) {
            Readiness::Failed(FailureCause::Unhealthy)
        } else {
            Readiness::Waiting
        }
    }
}

/// The status of an object whose question has no answer that a verdict could use.
fn unknown(key: &ObjectKey, answer: Option<&Answer>) -> ObjectStatus {
    match answer {
        Some(Answer::Unavailable(why)) => ObjectStatus::stale(key, why),
        _ => ObjectStatus::unread(key),
    }
}
