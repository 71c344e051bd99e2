//! The simulated world: the record's head, the cluster, Temporal, the clock and random faults.

use crate::cluster::Cluster;
use crate::flow::{Flow, Mode, Request, Source, Stage, Teardown};
use crate::release::Part;
use crate::rules::Violation;
use crate::truth::{Second, Truth};
use fastrand::Rng;
use jiff::Timestamp;
use slipway_policy::identity::Digest;
use slipway_policy::record::{
    ApprovalList, Head, InventoryState, StackEvent, Timer, TransitionEffects,
};
use slipway_policy::report::failure::Failure;
use std::collections::{BTreeMap, BTreeSet};

pub type Event = StackEvent<Request, ()>;

const EPOCH: Second = 1_800_000_000;

pub fn time(second: Second) -> Timestamp {
    Timestamp::from_second(EPOCH + second).unwrap()
}

pub fn second(time: Timestamp) -> Second {
    time.as_second() - EPOCH
}

pub struct World {
    pub rng: Rng,
    pub now: Second,
    pub head: Head<Request, ()>,
    /// The record's blobs of approved lists.
    pub lists: BTreeMap<Digest, ApprovalList>,
    pub keeps_records: bool,
    /// Whether a teardown or a disown has removed the record, which ends this world.
    pub is_record_gone: bool,
    pub cluster: Cluster,
    /// The running workflows, but for the one that is taking a step.
    pub flows: Vec<Flow>,
    pub truth: Truth,
    pub seen: BTreeSet<&'static str>,
    pub violation: Option<Violation>,
    /// The log of what has happened so far. None unless it is to be printed.
    pub trace: Option<Vec<String>>,
    /// The timers' workflows that the head has let go of during this step.
    spent: Vec<String>,
    last_id: u32,
}

impl World {
    pub fn new(mut rng: Rng, is_traced: bool) -> Self {
        Self {
            keeps_records: rng.bool(),
            rng,
            now: 0,
            head: Head::new(InventoryState::Unwritten),
            lists: BTreeMap::new(),
            is_record_gone: false,
            cluster: Cluster::default(),
            flows: Vec::new(),
            truth: Truth::default(),
            seen: BTreeSet::new(),
            violation: None,
            trace: is_traced.then(Vec::new),
            spent: Vec::new(),
            last_id: 0,
        }
    }

    pub fn chance(&mut self, odds: f32) -> bool {
        self.rng.f32() < odds
    }

    pub fn saw(&mut self, situation: &'static str) {
        self.seen.insert(situation);
        self.tell(|| situation.to_owned());
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>6}s {}", self.now, line()));
        }
    }

    pub fn new_id(&mut self, stem: &str) -> String {
        self.last_id += 1;
        format!("{stem}-{}", self.last_id)
    }

    pub fn apply(&mut self, event: Event) -> Result<TransitionEffects, Failure> {
        let effects = self.head.transition(event, time(self.now))?;
        self.spent.extend(effects.spent_timers.iter().cloned());
        if let Some(displaced) = &effects.displaced_gate {
            for flow in self.flows.iter_mut().filter(|flow| flow.id == *displaced) {
                flow.resumes = self.now;
            }
        }
        Ok(effects)
    }

    pub fn is_open(&self, flow: &Flow) -> bool {
        self.truth.open.as_ref() == Some(&flow.id)
    }

    pub fn open_flow(&self) -> Option<&Flow> {
        self.flows.iter().find(|flow| self.is_open(flow))
    }

    pub fn new_timer(&mut self, stem: &str, length: Second) -> Timer {
        Timer::new(self.new_id(stem), time(self.now + length))
    }

    pub fn start_timer(&mut self, timer: &Timer) {
        let teardown =
            Teardown { mode: Mode::Delete, keep_crds: false, no_hooks: false, keeps_trying: true };
        let mut flow = Flow::new(timer.workflow_id().to_owned(), Stage::Wake, second(timer.at));
        flow.request = Some(Request::Teardown(teardown));
        flow.source = Source::Timer(timer.id.clone());
        self.flows.push(flow);
    }

    /// Lets one thing happen, and checks the rules.
    pub fn step(&mut self) {
        let ready = Vec::from_iter((0..self.flows.len()).filter(|index| {
            let flow = &self.flows[*index];
            !flow.is_terminated && flow.resumes <= self.now
        }));
        match (self.rng.u32(..100), self.rng.choice(ready)) {
            (0..80, Some(index)) => self.run_flow(index),
            (80..85, Some(index)) => self.disturb(index),
            (85..92, _) | (0..50, None) => self.command(),
            (92, _) => self.recreate_an_object(),
            _ => self.pass_time(),
        }
        self.cancel_spent_timers();
        self.check_state();
    }

    fn run_flow(&mut self, index: usize) {
        let mut flow = self.flows.remove(index);
        self.tell(|| format!("{}: {:?}", flow.id, flow.stage));
        self.advance(&mut flow);
        self.spent.retain(|id| *id != flow.id);
        if flow.stage != Stage::Done {
            self.flows.push(flow);
        }
    }

    fn cancel_spent_timers(&mut self) {
        for id in std::mem::take(&mut self.spent) {
            self.check_timer_is_spent(&id);
            // A timer that could not be cancelled must find out for itself.
            let is_reached = self.chance(0.7);
            if let Some(flow) = self.flows.iter_mut().find(|flow| flow.id == id && is_reached) {
                flow.is_cancelled = true;
                flow.resumes = self.now;
            }
        }
    }

    fn disturb(&mut self, index: usize) {
        let resumes = self.now + self.rng.i64(1..200);
        let flow = &mut self.flows[index];
        flow.resumes = resumes;
        let situation = match self.rng.u32(..10) {
            0 => {
                flow.is_terminated = true;
                "a workflow was terminated"
            }
            1..3 => "a worker froze",
            _ => {
                flow.lose_worker();
                "a worker was lost"
            }
        };
        let id = flow.id.clone();
        self.tell(|| format!("{id} is away until {resumes}s"));
        self.saw(situation);
    }

    fn recreate_an_object(&mut self) {
        let part = self.rng.choice(Part::IN_ORDER_OF_WRITES).unwrap();
        if self.cluster.has(part) {
            self.cluster.recreate(part);
            self.saw("someone recreated an object");
        }
    }

    /// Moves the clock a little, or to about when the next workflow wakes.
    fn pass_time(&mut self) {
        let before = self.now;
        let living = self.flows.iter().filter(|flow| !flow.is_terminated);
        let next = living.map(|flow| flow.resumes).filter(|at| *at > before).min();
        self.now = match (self.rng.u32(..10), next) {
            (0..4, Some(next)) => next,
            (4, Some(next)) => next + self.rng.i64(1..100),
            _ => before + self.rng.i64(1..60),
        };
        let epoch = Some(self.head.lock().epoch);
        let renews =
            |flow: &Flow| flow.epoch == epoch && !flow.is_terminated && flow.resumes <= before;
        if self.flows.iter().any(renews) {
            self.apply(Event::LockRenewed).unwrap();
        }
    }
}
