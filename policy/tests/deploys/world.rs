//! The simulated world: the record's head, the cluster, people's commands and random faults.

use crate::cluster::Cluster;
use crate::executor::Deploy;
use crate::release::{RELEASES, Release};
use fastrand::Rng;
use jiff::Timestamp;
use slipway_policy::hook::HookOperation;
use slipway_policy::record::{
    AttemptOrder, DeployDirection, Head, InventoryState, MandateSource, MandateTerms,
    OperationEnding, OperationOutcome, OperationRecord, Restoration, StackEvent, Ticket, Timer,
    Verb,
};
use std::collections::BTreeSet;

pub type Event = StackEvent<(), ()>;

/// Why an attempt ends early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Killed,
    Failed,
}

pub struct World {
    pub rng: Rng,
    pub head: Head<(), ()>,
    pub cluster: Cluster,
    /// The probability of each fault.
    pub odds: f32,
    pub operation: String,
    pub seen: BTreeSet<&'static str>,
    pub story: Vec<String>,
    last_asked: Option<Deploy>,
    second: i64,
}

impl World {
    pub fn new(mut rng: Rng) -> Self {
        Self {
            odds: rng.f32() * 0.3,
            rng,
            head: Head::new(InventoryState::Unwritten),
            cluster: Cluster::default(),
            operation: String::new(),
            seen: BTreeSet::new(),
            story: Vec::new(),
            last_asked: None,
            second: 1_800_000_000,
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    pub fn goes_wrong(&mut self) -> bool {
        self.rng.f32() < self.odds
    }

    pub fn saw(&mut self, situation: &'static str) {
        self.seen.insert(situation);
        self.story.push(format!("  {situation}"));
    }

    /// Lets a moment pass, in which Jobs advance and the worker may die.
    pub fn pass_time(&mut self) -> Result<(), Stop> {
        self.cluster.tick(&mut self.rng, self.odds);
        if self.rng.f32() < self.odds / 5.0 { Err(Stop::Killed) } else { Ok(()) }
    }

    pub fn apply(&mut self, event: Event) {
        self.head.transition(event, self.now()).unwrap();
    }

    /// Runs one random command as far as it gets.
    pub fn step(&mut self) {
        let forward = |release| Deploy { release, back_to: None, no_hooks: false };
        match self.rng.u8(..20) {
            0..=7 => {
                let release = self.rng.choice(RELEASES.iter()).unwrap();
                let no_hooks = self.rng.u8(..10) == 0;
                self.ask(Deploy { no_hooks, ..forward(release) });
            }
            8..=11 => {
                let was_deploy = self.head.last().is_some_and(|last| last.verb == Verb::Deploy);
                if let Some(retried) = self.last_asked.filter(|_| was_deploy) {
                    self.ask(retried);
                }
            }
            12..=14 => {
                // A person may name any revision, even one that failed.
                let any = self.rng.choice(self.head.revisions().iter());
                if let Some(deploy) = any.map(Deploy::back_to) {
                    self.ask(deploy);
                }
            }
            15 => self.hold(),
            16 => self.tear_down(),
            17 => self.fail_a_delete_hook(),
            _ => self.restore(),
        }
        for _ in 0..self.rng.u8(..3) {
            self.cluster.tick(&mut self.rng, self.odds);
        }
        self.check_what_is_live();
    }

    /// Turns faults off and deploys the last requested release again, which must then succeed.
    pub fn calm_down(&mut self) {
        self.odds = 0.0;
        let release = self.last_asked.map_or(&RELEASES[0], |deploy| deploy.release);
        self.ask(Deploy { release, back_to: None, no_hooks: false });
        let live = self.head.live_if_as_requested().map(|live| live.bundle.clone());
        self.cluster.require(live == Ok(release.digest.clone()), || format!("it ends as {live:?}"));
        self.check_what_is_live();
    }

    fn check_what_is_live(&mut self) {
        let Ok(live) = self.head.live_if_as_requested() else { return };
        let release = Release::of(&live.bundle);
        let asked = self.last_asked.map(|deploy| deploy.release.name);
        let is_true = self.cluster.runs_whole(release) && asked == Some(release.name);
        let waves = self.cluster.waves.clone();
        self.cluster.require(is_true, || {
            format!(
                "{} passes for live, but {asked:?} was asked for and {waves:?} runs",
                release.name
            )
        });
    }

    fn lock(&mut self, verb: Verb, release: Option<&Release>) {
        self.second += 60;
        self.operation = format!("operation-{}", self.second);
        let ticket = Ticket { requested: self.now(), operation: self.operation.clone() };
        let mut operation =
            OperationRecord::new(&ticket, verb, &self.operation, "someone", self.now());
        operation.bundle = release.map(|release| release.digest.clone());
        let person =
            MandateSource::Person { by: "someone".to_owned(), terms: MandateTerms::default() };
        let authority = (verb == Verb::Teardown).then_some(person);
        self.apply(Event::Locked {
            operation: Box::new(operation),
            turn: AttemptOrder::default(),
            authority,
        });
    }

    fn finish(&mut self, outcome: OperationOutcome, rollback_outcome: Option<OperationOutcome>) {
        let ending = OperationEnding {
            outcome,
            rollback_outcome,
            has_deleted: false,
            next_try: None,
            report: (),
        };
        self.apply(Event::Finished(Box::new(ending)));
    }

    fn ask(&mut self, deploy: Deploy) {
        self.story.push(format!("{deploy}"));
        self.last_asked = Some(deploy);
        self.lock(Verb::Deploy, Some(deploy.release));
        let fallback = self.head.revisions().fallback().map(Deploy::back_to);
        let outcome = |result| {
            if result == Ok(()) { OperationOutcome::Succeeded } else { OperationOutcome::Failed }
        };
        match (self.carry_out(deploy), fallback) {
            (Err(Stop::Killed), _) => self.saw("an operation was abandoned"),
            (Err(Stop::Failed), Some(back))
                if deploy.direction() == DeployDirection::Forward && self.rng.bool() =>
            {
                self.saw("a deploy rolled back by itself");
                match self.carry_out(back) {
                    Err(Stop::Killed) => {}
                    result => self.finish(OperationOutcome::Failed, Some(outcome(result))),
                }
            }
            (result, _) => self.finish(outcome(result), None),
        }
    }

    fn restore(&mut self) {
        let (deploy, situation) = match self.head.restoration(false) {
            Ok(resume @ Restoration::Resume(revision)) => (
                Deploy { no_hooks: !resume.runs_hooks(), ..Deploy::back_to(revision) },
                "a hold was restored",
            ),
            Ok(Restoration::Reinstall(revision)) => {
                (Deploy::back_to(revision), "a stack was installed again")
            }
            Err(_) => return,
        };
        self.saw(situation);
        self.ask(deploy);
    }

    fn hold(&mut self) {
        if self.head.revisions().is_empty() || self.head.life().has_ended() {
            return;
        }
        self.story.push("hold".to_owned());
        self.lock(Verb::Teardown, None);
        self.apply(Event::HoldBegun);
        self.apply(Event::HoldArmed(Timer::new("hold", Timestamp::MAX)));
        self.finish(OperationOutcome::Held, None);
    }

    /// Simulates a teardown whose delete hook fails. Its hook log replaces the release's, and
    /// nothing is deleted.
    fn fail_a_delete_hook(&mut self) {
        let live = self.head.revisions().live().map(|live| live.bundle.clone());
        // A delete hook waits for every other.
        let Some(live) = live.filter(|_| !self.cluster.has_open_job()) else { return };
        self.story.push("teardown".to_owned());
        self.saw("a delete hook failed");
        self.lock(Verb::Teardown, None);
        self.apply(Event::TeardownBegun);
        self.apply(Event::HooksAdvanced(self.head.hooks().about(&live, HookOperation::Delete)));
        self.cluster.run_delete_hook();
        self.finish(OperationOutcome::Blocked, None);
    }

    fn tear_down(&mut self) {
        if self.head.revisions().is_empty() || self.head.life().has_ended() {
            return;
        }
        self.story.push("teardown".to_owned());
        self.lock(Verb::Teardown, None);
        self.apply(Event::TeardownBegun);
        self.cluster.tear_down();
        self.apply(Event::ObjectsDeleted);
        self.apply(Event::TeardownEnded { kept_until: Some(Timestamp::MAX) });
        self.finish(OperationOutcome::Succeeded, None);
    }
}
