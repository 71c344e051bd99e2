//! A model of a Temporal workflow, and the steps that every operation shares: lock, gate and end.

use crate::release::Release;
use crate::rules::Rule;
use crate::truth::{Consent, ConsentId, Second};
use crate::world::{Event, World, time};
use serde_json::Value;
use slipway_policy::identity::Digest;
use slipway_policy::record::{
    AttemptOrder, LockAdmission, LockApplicant, MandateSource, MandateTerms, OpenGate,
    OperationEnding, OperationOutcome, OperationRecord, Ticket, Timer, Verb,
};
use slipway_policy::report::failure::{Code, Failure};

const GATE_TIMEOUT: Second = 900;

/// The input that the head keeps for a retry.
#[derive(Clone)]
pub enum Request {
    Deploy(Deploy),
    Teardown(Teardown),
}

#[derive(Clone, Copy)]
pub struct Deploy {
    pub release: &'static Release,
    pub ttl: Option<Second>,
    pub has_dependency: bool,
    pub is_gated: bool,
    /// The revision that a restore returns to.
    pub restores: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Teardown {
    pub mode: Mode,
    pub keep_crds: bool,
    pub no_hooks: bool,
    pub keeps_trying: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Delete,
    Gated,
    Hold(Second),
    Disown,
}

/// The source of an operation's consent: as the head is told, and as the model knows it.
#[derive(Clone, Default)]
pub enum Source {
    #[default]
    Nobody,
    Person(MandateTerms, Consent),
    Retry {
        mandate: String,
        of: Option<ConsentId>,
    },
    Timer(String),
}

/// A workflow's next step. Each stage is at most one write to the head or to the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    ChooseRetry,
    ChooseRestore,
    PrepareExtension(Second),
    CommitExtension(Timer),
    Wake,
    Lock,
    AtGate { deadline: Second },
    Deploy(DeployStage),
    Teardown(TeardownStage),
    Finish(OperationOutcome),
    Done,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeployStage {
    Preflight,
    Restart,
    AnnounceWrites,
    Write,
    RollOut,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TeardownStage {
    LayOut,
    Stop(Option<Value>),
    Arm,
    LetGo,
    Begin,
    StartHook,
    FollowHook,
    AnnounceDeletes,
    Delete,
    Conclude,
    /// The activity's work is done, and Temporal has yet to hear of it.
    Return(OperationOutcome),
}

pub struct Flow {
    /// The id of the workflow, and of its operation.
    pub id: String,
    pub request: Option<Request>,
    pub source: Source,
    pub stage: Stage,
    pub requested: Second,
    /// The time until which the workflow sleeps, or has no worker.
    pub resumes: Second,
    pub turn: AttemptOrder,
    /// The lock's epoch, while an attempt believes that it holds the lock.
    pub epoch: Option<u64>,
    pub consent: Option<ConsentId>,
    /// The timer that the workflow has started for a hold or a next try.
    pub started_timer: Option<Timer>,
    /// Whether the workflow runs on an embedded server, where no timer can see it.
    pub is_embedded: bool,
    pub is_cancelled: bool,
    pub is_terminated: bool,
    pub has_begun_revision: bool,
    pub has_skipped_hook: bool,
    pub has_announced_deletes: bool,
    pub has_deleted: bool,
}

impl Flow {
    pub fn new(id: String, stage: Stage, now: Second) -> Self {
        Self {
            id,
            request: None,
            source: Source::Nobody,
            stage,
            requested: now,
            resumes: now,
            turn: AttemptOrder { step: 1, attempt: 1 },
            epoch: None,
            consent: None,
            started_timer: None,
            is_embedded: false,
            is_cancelled: false,
            is_terminated: false,
            has_begun_revision: false,
            has_skipped_hook: false,
            has_announced_deletes: false,
            has_deleted: false,
        }
    }

    /// Returns the timer's id, if this workflow is a timer.
    pub fn timer(&self) -> Option<&str> {
        match &self.source {
            Source::Timer(id) => Some(id),
            _ => None,
        }
    }

    pub fn is_teardown(&self) -> bool {
        matches!(self.request, Some(Request::Teardown(_)))
    }

    pub fn is_first_activity(&self) -> bool {
        self.turn.step == 1
    }

    /// Whether a timer that asks Temporal finds this workflow among the waiting requests.
    pub fn is_pending_request(&self) -> bool {
        self.timer().is_none() && !self.is_embedded && !self.is_terminated
    }

    pub fn next_activity(&mut self) -> Stage {
        self.turn = AttemptOrder { step: self.turn.step + 1, attempt: 1 };
        Stage::Lock
    }

    /// Makes Temporal start the running activity again.
    pub fn lose_worker(&mut self) {
        if matches!(self.stage, Stage::Lock | Stage::Deploy(_) | Stage::Teardown(_)) {
            let is_waking = self.timer().is_some() && self.is_first_activity();
            self.stage = if is_waking { Stage::Wake } else { Stage::Lock };
            self.turn.attempt += 1;
        }
        self.epoch = None;
    }
}

impl World {
    /// Takes the workflow one stage on.
    pub fn advance(&mut self, flow: &mut Flow) {
        flow.stage = match self.run_stage(flow) {
            Ok(next) => next,
            Err(failure) => Stage::Finish(match failure.code {
                Code::Cancelled => OperationOutcome::Cancelled,
                Code::Superseded => OperationOutcome::Superseded,
                Code::Blocked => OperationOutcome::Blocked,
                _ => OperationOutcome::Failed,
            }),
        };
    }

    fn run_stage(&mut self, flow: &mut Flow) -> Result<Stage, Failure> {
        match flow.stage.clone() {
            Stage::Finish(outcome) => Ok(self.finish(flow, outcome)),
            _ if flow.is_cancelled => Err(Failure::cancelled()),
            Stage::ChooseRetry => Ok(self.choose_retry(flow)),
            Stage::ChooseRestore => self.choose_restore(flow),
            Stage::PrepareExtension(length) => self.prepare_extension(length),
            Stage::CommitExtension(timer) => self.commit_extension(timer),
            Stage::Wake => self.wake(flow),
            Stage::Lock => self.take_lock(flow),
            Stage::AtGate { deadline } => Ok(self.answer_gate(flow, deadline)),
            Stage::Deploy(stage) => {
                self.confirm_lock(flow)?;
                self.deploy(flow, stage)
            }
            Stage::Teardown(stage) => {
                self.confirm_lock(flow)?;
                self.tear_down(flow, stage)
            }
            Stage::Done => Ok(Stage::Done),
        }
    }

    fn confirm_lock(&self, flow: &Flow) -> Result<(), Failure> {
        if flow.epoch != Some(self.head.lock().epoch) {
            return Err(Code::Superseded.because("the lock is lost"));
        }
        if self.head.lock().is_cancelled { Err(Failure::cancelled()) } else { Ok(()) }
    }

    fn take_lock(&mut self, flow: &mut Flow) -> Result<Stage, Failure> {
        if flow.is_teardown() && flow.is_first_activity() && !self.may_begin_teardown(flow)? {
            return Ok(Stage::Done);
        }
        let ticket = Ticket { requested: time(flow.requested), operation: flow.id.clone() };
        let applicant =
            LockApplicant { ticket, turn: flow.turn, free_since: Some(time(flow.resumes)) };
        match self.head.admits(&applicant, time(self.now)) {
            LockAdmission::Take => {}
            LockAdmission::Wait | LockAdmission::Yield => {
                self.apply(Event::Queued(applicant.ticket))?;
                return Ok(Stage::Lock);
            }
            LockAdmission::Late if flow.timer().is_some() => {
                flow.requested = self.now;
                return Ok(Stage::Lock);
            }
            LockAdmission::Cancelled => return Err(Failure::cancelled()),
            LockAdmission::Late | LockAdmission::Superseded | LockAdmission::Overtaken => {
                return Err(Code::Superseded.because("another operation has run"));
            }
        }
        let verb = if flow.is_teardown() { Verb::Teardown } else { Verb::Deploy };
        let mut operation =
            OperationRecord::new(&applicant.ticket, verb, &flow.id, "someone", time(self.now));
        operation.request.clone_from(&flow.request);
        if let Some(Request::Deploy(deploy)) = &flow.request {
            operation.bundle = Some(deploy.release.digest.clone());
        }
        let authority = match flow.source.clone() {
            Source::Nobody => None,
            Source::Person(terms, _) => {
                Some(MandateSource::Person { by: "someone".to_owned(), terms })
            }
            Source::Retry { mandate, .. } => Some(MandateSource::Retry { mandate, listed: None }),
            Source::Timer(id) => Some(MandateSource::Timer { id, listed: None }),
        };
        let locked = Event::Locked { operation: Box::new(operation), turn: flow.turn, authority };
        match self.apply(locked) {
            // The workflow runs an activity again that has only yielded.
            Err(failure) if failure.code == Code::Interrupted => return Ok(Stage::Wake),
            other => other?,
        };
        flow.epoch = Some(self.head.lock().epoch);
        self.note_lock(flow);
        Ok(match (flow.is_teardown(), flow.is_first_activity()) {
            (false, _) => Stage::Deploy(DeployStage::Preflight),
            (true, true) => Stage::Teardown(TeardownStage::LayOut),
            (true, false) => Stage::Teardown(TeardownStage::Begin),
        })
    }

    fn note_lock(&mut self, flow: &mut Flow) {
        if !self.is_open(flow) {
            if flow.timer().is_some() {
                self.check_timer_acts(flow);
            }
            // Nobody can tell how many of its deletes a displaced teardown had made.
            if self.open_flow().is_some_and(|displaced| displaced.has_announced_deletes) {
                self.truth.note_loss();
                self.saw("a teardown was displaced in mid-delete");
            }
            self.truth.open = Some(flow.id.clone());
            self.truth.is_dismissed = false;
        }
        if flow.consent.is_none() {
            flow.consent = match &flow.source {
                Source::Nobody => None,
                Source::Person(_, consent) => Some(self.truth.give(consent.clone())),
                Source::Retry { of, .. } => of.map(|id| self.truth.renew(id)),
                Source::Timer(id) => self.truth.consent_of_timer(id),
            };
        }
        if let Some(timer) = flow.timer() {
            self.require(Rule::Consent, flow.consent.is_some(), || {
                format!("{timer} was called off, and acts")
            });
        }
        self.truth.latest = flow.consent;
    }

    pub fn open_gate(&mut self, flow: &mut Flow, list: Digest) -> Result<Stage, Failure> {
        let deadline = self.now + GATE_TIMEOUT;
        let gate = OpenGate { list, deadline: Some(time(deadline)) };
        self.apply(Event::GateOpened { gate, report: Box::new(()) })?;
        flow.epoch = None;
        flow.resumes = self.now + self.rng.i64(0..GATE_TIMEOUT + 100);
        Ok(Stage::AtGate { deadline })
    }

    fn answer_gate(&mut self, flow: &mut Flow, deadline: Second) -> Stage {
        if flow.resumes > deadline || self.chance(0.3) {
            self.saw("a gate was rejected or expired");
            return Stage::Finish(OperationOutcome::Failed);
        }
        self.saw("a gate was approved");
        flow.next_activity()
    }

    fn finish(&mut self, flow: &mut Flow, outcome: OperationOutcome) -> Stage {
        if !self.head.is_open_for(&flow.id) {
            return Stage::Done;
        }
        let next_try = flow.started_timer.clone().filter(|_| !flow.is_hold());
        let ending = OperationEnding {
            outcome,
            rollback_outcome: None,
            has_deleted: flow.has_deleted,
            next_try: next_try.clone(),
            report: (),
        };
        self.apply(Event::Finished(Box::new(ending))).unwrap();

        let truth = &mut self.truth;
        truth.open = None;
        if let Some(timer) = flow.timer() {
            truth.drop_timer(timer);
        }
        // A dismissal is of what the person saw, and not of how the operation went on to fail.
        truth.is_dismissed &= outcome == OperationOutcome::Cancelled;
        if let Some(consent) = flow.consent {
            if outcome == OperationOutcome::Cancelled {
                truth.withdraw(consent);
            }
            if let Some(timer) = next_try
                && !truth.is_protected
                && !truth.consent(consent).is_withdrawn
            {
                truth.begin_teardown(consent, Some(timer.id));
            }
        }
        self.check_ending(flow, outcome);
        Stage::Done
    }
}
