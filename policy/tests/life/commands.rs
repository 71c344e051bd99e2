//! The commands that people give, and the calls that take no lock.

use crate::flow::{Deploy, Flow, Mode, Request, Source, Stage, Teardown};
use crate::release::RELEASES;
use crate::rules::Rule;
use crate::truth::{Deadline, Second};
use crate::world::{Event, World, second, time};
use slipway_policy::record::{
    AttemptOrder, Lifecycle, LockAdmission, LockApplicant, OperationEnding, OperationOutcome,
    OperationRecord, Ticket, Timer, TimerKind, Verb,
};
use slipway_policy::report::failure::Failure;

impl World {
    pub fn command(&mut self) {
        let length = self.rng.i64(20..600);
        match self.rng.u32(..100) {
            _ if self.truth.is_protected && self.chance(0.4) => self.unprotect(),
            0..22 => self.ask_for_deploy(),
            22..32 => self.ask_for_teardown(Mode::Delete),
            32..38 => self.ask_for_teardown(Mode::Gated),
            38..51 => self.ask_for_teardown(Mode::Hold(length)),
            51 => self.ask_for_teardown(Mode::Disown),
            52..63 => self.send("restore", Stage::ChooseRestore),
            63..73 => self.send("retry", Stage::ChooseRetry),
            73..79 => self.send("extend", Stage::PrepareExtension(length)),
            79..85 => self.protect(),
            85..93 => self.dismiss(),
            _ if self.chance(0.3) => self.test(),
            _ => {
                self.try_to_adopt();
                self.cancel()
            }
        }
    }

    fn new_flow(&mut self, stem: &str, stage: Stage) -> Flow {
        let mut flow = Flow::new(self.new_id(stem), stage, self.now);
        self.tell(|| format!("{} is requested", flow.id));
        // The request waits in Temporal while no worker runs.
        if self.chance(0.15) {
            flow.resumes += self.rng.i64(1..300);
        }
        flow
    }

    fn send(&mut self, stem: &str, stage: Stage) {
        let flow = self.new_flow(stem, stage);
        self.flows.push(flow);
    }

    pub fn ask_for_deploy(&mut self) {
        let deploy = Deploy {
            release: &RELEASES[self.rng.usize(..RELEASES.len())],
            ttl: self.chance(0.6).then(|| self.rng.i64(20..900)),
            has_dependency: self.rng.bool(),
            is_gated: self.chance(0.2),
            restores: None,
        };
        let mut flow = self.new_flow("deploy", Stage::Lock);
        flow.is_embedded = deploy.ttl.is_none() && self.rng.bool();
        flow.request = Some(Request::Deploy(deploy));
        self.flows.push(flow);
    }

    fn ask_for_teardown(&mut self, mode: Mode) {
        let teardown = Teardown {
            mode,
            keep_crds: self.chance(0.3),
            no_hooks: self.chance(0.2),
            keeps_trying: self.rng.bool(),
        };
        let mut flow = self.new_flow("teardown", Stage::Lock);
        if matches!(mode, Mode::Delete | Mode::Hold(_)) {
            let is_prompted = self.rng.bool();
            flow.source = self.agree(teardown, is_prompted);
        }
        flow.request = Some(Request::Teardown(teardown));
        self.start_timer_of_hold(&mut flow);
        self.flows.push(flow);
    }

    pub fn choose_retry(&mut self, flow: &mut Flow) -> Stage {
        flow.request = self.head.last().and_then(|last| last.request.clone());
        match flow.request {
            None => return Stage::Done,
            Some(Request::Teardown(teardown))
                if !matches!(teardown.mode, Mode::Gated | Mode::Disown) =>
            {
                flow.source = match self.head.mandate_to_retry() {
                    Some(mandate) => {
                        Source::Retry { mandate: mandate.id.clone(), of: self.truth.latest }
                    }
                    None => {
                        let is_gone = self.cluster.objects.is_empty();
                        self.require(Rule::Consent, is_gone, || {
                            "a retry has no mandate".to_owned()
                        });
                        return Stage::Done;
                    }
                };
                self.start_timer_of_hold(flow);
            }
            Some(_) => {}
        }
        Stage::Lock
    }

    pub fn prepare_extension(&mut self, length: Second) -> Result<Stage, Failure> {
        self.head.timer_to_extend()?;
        let timer = self.new_timer("extension", length);
        self.start_timer(&timer);
        Ok(Stage::CommitExtension(timer))
    }

    pub fn commit_extension(&mut self, timer: Timer) -> Result<Stage, Failure> {
        let deadline = Deadline { timer: timer.id.clone(), at: second(timer.at) };
        self.apply(Event::Extended(timer))?;
        let has_timer = self.truth.deadlines().next().is_some();
        self.require(Rule::Timers, has_timer, || "extend has made a timer of none".to_owned());
        if self.truth.hold.is_some() {
            self.truth.hold = Some(deadline);
            self.saw("a hold was extended");
        } else {
            self.truth.set_ttl(Some(deadline));
            self.saw("a TTL was extended");
        }
        Ok(Stage::Done)
    }

    /// Simulates `slipway test`. It takes the lock and ends within one step, since nothing in
    /// between could touch the stack.
    fn test(&mut self) {
        let (now, turn) = (time(self.now), AttemptOrder { step: 1, attempt: 1 });
        let ticket = Ticket { requested: now, operation: self.new_id("test") };
        let applicant = LockApplicant { ticket: ticket.clone(), turn, free_since: None };
        if self.head.admits(&applicant, now) != LockAdmission::Take {
            return;
        }
        let state = |world: &Self| {
            let timers: Vec<Timer> = world.head.timers().cloned().collect();
            (world.head.life().clone(), timers, world.head.revisions().clone())
        };
        let (before, was_well) = (state(self), !self.head.needs_a_person(now));
        let is_free = self.open_flow().is_none();
        let operation =
            OperationRecord::new(&ticket, Verb::Test, &ticket.operation, "someone", now).into();
        if self.apply(Event::Locked { operation, turn, authority: None }).is_err() {
            return self.saw("a test was refused");
        }
        let ending = OperationEnding {
            outcome: OperationOutcome::Succeeded,
            rollback_outcome: None,
            has_deleted: false,
            next_try: None,
            report: Default::default(),
        };
        self.apply(Event::Finished(ending.into())).unwrap();
        self.saw("a stack was tested");
        let is_harmless = is_free && was_well && state(self) == before;
        self.require(Rule::Timers, is_harmless, || {
            "a test has changed the stack's state".to_owned()
        });
    }

    /// Checks that an adoption is refused wherever a stack stands, since it would take the lock and
    /// begin a revision.
    fn try_to_adopt(&mut self) {
        let is_allowed = self.head.check_adoptable(&"namespace:old".parse().unwrap()).is_ok();
        let stands = self.head.revisions().live().is_some()
            || matches!(self.head.life(), Lifecycle::Held { .. });
        self.require(Rule::Timers, !(is_allowed && stands), || {
            "a standing stack may be adopted over".to_owned()
        });
    }

    fn protect(&mut self) {
        self.apply(Event::Protected { by: "someone".to_owned() }).unwrap();
        self.tell(|| "protect".to_owned());
        self.truth.is_protected = true;
        self.truth.call_off_teardown();
        if self.open_flow().is_some_and(Flow::is_teardown) {
            self.saw("a teardown met a protection");
        }
    }

    fn unprotect(&mut self) {
        self.apply(Event::Unprotected).unwrap();
        self.tell(|| "unprotect".to_owned());
        self.truth.is_protected = false;
        for deadline in self.waiting_deadlines() {
            if deadline.at <= self.now {
                self.truth.drop_timer(&deadline.timer);
                self.saw("a timer's time came under protection");
            }
        }
    }

    fn dismiss(&mut self) {
        let now = time(self.now);
        if !self.head.needs_a_person(now) {
            return;
        }
        // These are what `status` has shown to the person, who gives up on just that.
        let overdue = self.head.overdue(now).map(|timer| timer.id.clone());
        let is_interrupted = self.head.outcome(now) == OperationOutcome::Interrupted;
        let operation = self.head.last().map(|last| last.id.clone());
        self.apply(Event::Dismissed { operation, by: "someone".to_owned() }).unwrap();
        self.saw("a stack was dismissed");

        if let Some(timer) = overdue {
            let is_late = self.truth.deadlines().any(|it| it.timer == timer && it.at < self.now);
            self.require(Rule::Timers, is_late, || format!("{timer} is overdue before its time"));
            self.truth.drop_timer(&timer);
        }
        self.truth.is_dismissed = true;
        self.truth.call_off_teardown();
        if let Some(consent) = self.truth.latest.filter(|_| is_interrupted) {
            self.truth.withdraw(consent);
            self.saw("an interrupted teardown was dismissed");
        }
    }

    fn cancel(&mut self) {
        self.tell(|| "cancel".to_owned());
        let Some(index) = self.flows.iter().position(|flow| self.is_open(flow)) else {
            if self.head.timer_at(TimerKind::NextTry).is_some() {
                self.apply(Event::NextTryCancelled).unwrap();
                self.truth.call_off_teardown();
                self.saw("a next try was cancelled");
            }
            return;
        };
        let flow = &mut self.flows[index];
        flow.resumes = self.now;
        if flow.is_terminated {
            // The command ends the operation through the record, in its workflow's place.
            flow.is_terminated = false;
            flow.started_timer = None;
            flow.stage = Stage::Finish(OperationOutcome::Cancelled);
        } else if flow.is_embedded {
            let operation = flow.id.clone();
            self.apply(Event::CancelRequested { operation }).unwrap();
        } else {
            flow.is_cancelled = true;
        }
        self.saw("an operation was cancelled");
    }
}
