//! One look at all that is waited for. It reads only the mirror, and says what else it needs.

mod kro;
mod pods;

use super::facts::{Known, Question};
use super::standing::{Stance, Standing};
use crate::cluster::{Api, Filter, Mirror, Watched};
use crate::survey;
use crate::task::Site;
use jiff::Timestamp;
use slipway_contract::failure::Code;
use slipway_contract::input::Patience;
use slipway_policy::diagnosis::{self, LogSource, Observer, Others};
use slipway_policy::health::{self, Certainty, Rules, State, Verdict};
use slipway_policy::identity::{JOB, ObjectKey, RGD, StackId};
use slipway_policy::object::Object;
use slipway_policy::period::Period;
use std::collections::{BTreeMap, BTreeSet};

pub struct Sought {
    pub keys: Vec<ObjectKey>,
    /// The stack whose labels they carry. A missing object of a stack's is a failure.
    pub stack: Option<StackId>,
    /// The resourceVersion of each as it was applied.
    pub applied_at: BTreeMap<ObjectKey, String>,
    /// Other objects cannot be applied until these are ready.
    pub is_needed: bool,
}

impl Sought {
    pub fn anyones(keys: Vec<ObjectKey>) -> Self {
        Self { keys, stack: None, applied_at: BTreeMap::new(), is_needed: false }
    }
}

/// What earlier looks have left.
pub struct Memory {
    rules: Rules,
    patience: diagnosis::Patience,
    began: Timestamp,
    observers: BTreeMap<String, Observer>,
    /// Since when each object has been in a state that counts only if it lasts, and which.
    lasting: BTreeMap<ObjectKey, (String, Timestamp)>,
    /// What may yet bring up something that a workload crashes without.
    prospects: BTreeMap<ObjectKey, Others>,
    /// A Job's outcome stands when the Job is gone.
    completed: BTreeSet<ObjectKey>,
}

impl Memory {
    pub fn new(site: &Site, patience: &Patience) -> Self {
        Self {
            rules: super::rules(site, patience),
            patience: diagnosis::Patience {
                grace: patience.grace.unwrap_or(site.settings.grace),
                start: patience.start_timeout,
                run: patience.run_timeout,
            },
            began: site.cluster.now(),
            observers: BTreeMap::new(),
            lasting: BTreeMap::new(),
            prospects: BTreeMap::new(),
            completed: BTreeSet::new(),
        }
    }
}

#[derive(Default)]
pub struct Seen {
    pub standings: Vec<Standing>,
    pub wanted: BTreeSet<Watched>,
    /// The watches on pods and children, which may lag behind what their parents say of them.
    pub followed: BTreeSet<Watched>,
    pub questions: BTreeSet<Question>,
    pub streams: Vec<LogSource>,
}

pub struct Look<'a> {
    site: &'a Site,
    sought: &'a Sought,
    mirror: &'a Mirror,
    known: &'a Known,
    memory: &'a mut Memory,
    now: Timestamp,
    seen: Seen,
    prospects: BTreeMap<ObjectKey, Others>,
    lasting: BTreeMap<ObjectKey, (String, Timestamp)>,
    visited: BTreeSet<&'a str>,
}

impl<'a> Look<'a> {
    pub fn new(
        site: &'a Site,
        sought: &'a Sought,
        mirror: &'a Mirror,
        known: &'a Known,
        memory: &'a mut Memory,
    ) -> Self {
        let now = site.cluster.now();
        Self {
            site,
            sought,
            mirror,
            known,
            memory,
            now,
            seen: Seen::default(),
            prospects: BTreeMap::new(),
            lasting: BTreeMap::new(),
            visited: BTreeSet::new(),
        }
    }

    pub fn take(mut self) -> Seen {
        let sought = self.sought;
        for (kind, keys) in survey::by_kind(&sought.keys) {
            let Some(api) = Api::find(&self.known.catalog, kind) else {
                self.seen.questions.insert(Question::Kinds);
                self.seen.standings.extend(keys.iter().map(|key| {
                    Standing::new(key, Stance::Waiting, "MISSING", "its kind is not served")
                }));
                continue;
            };
            let shared = self.shared_watch(&api, &keys);
            for key in &keys {
                let watched =
                    shared.clone().unwrap_or_else(|| self.own_watch(&api, key, keys.len()));
                self.find(key, watched);
            }
        }
        // What has not been seen yet may be progressing. A kro instance is unseen for a moment
        // whenever it gains a kind of child, which must earn that child no further try.
        for Standing { key, stance, .. } in &self.seen.standings {
            if *stance == Stance::Unseen && diagnosis::has_pods(&key.kind) {
                self.prospects.insert(key.clone(), Others::Progressing);
            } else if *stance == Stance::Unseen && !key.kind.is_built_in() {
                self.prospects.insert(key.clone(), Others::Undecided);
            }
        }
        (self.memory.prospects, self.memory.lasting) = (self.prospects, self.lasting);
        self.seen
    }

    /// One watch across the cluster, where there are many namespaces and that is allowed.
    fn shared_watch(&self, api: &Api, keys: &[&ObjectKey]) -> Option<Watched> {
        let (everywhere, _) = survey::filters(
            self.sought.stack.as_ref()?,
            &api.kind,
            &keys.iter().map(|key| key.namespace()).collect(),
        );
        let watched = Watched { api: api.clone(), filter: everywhere? };
        self.mirror.fault(&watched).is_none_or(|fault| !fault.has_code(403)).then_some(watched)
    }

    fn own_watch(&self, api: &Api, key: &ObjectKey, of_its_kind: usize) -> Watched {
        let filter = Filter::within(key.namespace());
        let filter = match &self.sought.stack {
            Some(stack) if of_its_kind > 1 || api.is_namespaced => {
                filter.labelled(survey::selector(stack, &api.kind))
            }
            // By name, a watch needs no more rights than a read.
            _ if of_its_kind == 1 => filter.with_field("metadata.name", &key.name),
            _ => filter,
        };
        Watched { api: api.clone(), filter }
    }

    fn watch(&mut self, watched: Watched) -> Option<&'a BTreeMap<ObjectKey, Object>> {
        let objects = self.mirror.objects(&watched);
        if objects.is_none() {
            self.seen.wanted.insert(watched);
        }
        objects
    }

    fn has_lasted(&mut self, key: &ObjectKey, state: String, period: Period) -> bool {
        let since = self
            .memory
            .lasting
            .get(key)
            .filter(|(before, _)| *before == state)
            .map_or(self.now, |(_, since)| *since);
        self.lasting.insert(key.clone(), (state, since));
        Period::between(since, self.now) >= period
    }

    fn find(&mut self, key: &ObjectKey, watched: Watched) {
        let fault = self.mirror.fault(&watched);
        let standing = match (self.watch(watched).map(|objects| objects.get(key)), fault) {
            (None, _) => Standing::unseen(key),
            (_, Some(fault)) if fault.has_code(403) => {
                Standing::new(key, Stance::Failed(Code::Denied), "Forbidden", fault)
            }
            (_, Some(fault)) => Standing::new(key, Stance::Waiting, "UNKNOWN", fault),
            (Some(Some(object)), None) => return self.examine(object, None),
            (Some(None), None) => match self.ended_job(key) {
                Some(Some(job)) => return self.examine(job, None),
                Some(None) => self.missing(key),
                None => Standing::unseen(key),
            },
        };
        self.seen.standings.push(standing);
    }

    /// The last state of a Job that ended and was then removed. The outer none: not read yet.
    fn ended_job(&mut self, key: &ObjectKey) -> Option<Option<&'a Object>> {
        let last = match (
            self.mirror.tombstone(key),
            self.sought.applied_at.get(key).filter(|_| key.is(JOB)),
        ) {
            (None, Some(version)) if !self.memory.completed.contains(key) => {
                let question = Question::LastState(key.clone(), version.clone());
                let last = self.known.last_state(&question);
                self.seen.questions.insert(question);
                last?
            }
            (tombstone, _) => tombstone,
        };
        Some(
            last.filter(|job| {
                ["Complete", "Failed"].iter().any(|name| job.condition(name).is_some())
            }),
        )
    }

    fn missing(&mut self, key: &ObjectKey) -> Standing {
        if self.memory.completed.contains(key) {
            return Standing::new(key, Stance::Done, "READY", "it completed, and has been removed");
        }
        let Some(_) = self.sought.stack else {
            return Standing::new(key, Stance::Waiting, "MISSING", "it does not exist yet");
        };
        let stance = if self.has_lasted(key, "missing".to_owned(), self.memory.patience.grace) {
            Stance::Failed(Code::NotReady)
        } else {
            Stance::Waiting
        };
        Standing::new(
            key,
            stance,
            "MISSING",
            "it has been deleted, or has lost the stack's labels, since it was applied",
        )
    }

    fn examine(&mut self, object: &'a Object, parent: Option<&ObjectKey>) {
        if !self.visited.insert(object.uid())
            || !(self.sought.is_needed || health::is_waited_for(object))
        {
            return;
        }
        let key = object.key();
        self.seen.questions.extend(Known::question_about(object));
        let Some(facts) = self.known.facts(object) else {
            return self.seen.standings.push(Standing::unseen(&key));
        };
        let verdict = health::assess(object, &self.memory.rules, &facts);
        let mut standing = Standing::new(
            &key,
            self.stance(object, &verdict, parent.is_some()),
            &verdict.word,
            &verdict.reason,
        );
        (standing.is_held, standing.parent) = (verdict.state == State::Held, parent.cloned());
        if object.is(RGD) && verdict.state == State::Failed && health::rgd_may_mend(object) {
            self.excuse_graph(object, &mut standing);
        } else if diagnosis::has_pods(&key.kind) && verdict.state != State::Held {
            self.follow_pods(object, &mut standing);
        } else if health::is_kro_instance(object) && verdict.state != State::Held {
            self.follow_children(object, &mut standing);
        } else if verdict.state == State::Progressing
            && !key.kind.is_built_in()
            && diagnosis::is_at_work(object)
        {
            // A database is as often an operator's resource as a StatefulSet.
            self.prospects.insert(key.clone(), Others::Progressing);
        }
        if key.is(JOB) && verdict.state == State::Ready {
            self.memory.completed.insert(key);
        }
        self.seen.standings.push(standing);
    }

    fn stance(&mut self, object: &Object, verdict: &Verdict, is_child: bool) -> Stance {
        match (verdict.state, verdict.certainty) {
            (State::Ready | State::Held, _) => Stance::Done,
            // kro has found the child good enough, and it says nothing to the contrary.
            (State::Unknown, _) if is_child => Stance::Done,
            (State::Failed, Certainty::Certain) => Stance::Failed(Code::NotReady),
            (State::Failed, _)
                if self.has_lasted(
                    &object.key(),
                    "failed".to_owned(),
                    self.memory.patience.grace,
                ) =>
            {
                Stance::Failed(Code::NotReady)
            }
            _ => Stance::Waiting,
        }
    }
}
