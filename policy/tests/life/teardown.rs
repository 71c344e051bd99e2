//! The stages of a teardown, a hold and a disown, and of the timer that becomes a teardown.
//!
//! They act on what the head says, as the activities do. The model only watches.

use crate::flow::{Flow, Mode, Request, Source, Stage, Teardown, TeardownStage};
use crate::release::{Part, Release};
use crate::rules::Rule;
use crate::truth::{Backup, Consent, Deadline, Second, Shown};
use crate::world::{Event, World, second, time};
use slipway_policy::hook::{
    DeleteHookContext, HookOperation, HookPhase, HookPoint, HookRun, HookSchedule, Next, RunState,
    ScheduledHook,
};
use slipway_policy::identity::Digest;
use slipway_policy::record::{
    ApprovalLine, ApprovalList, Intent, Ledger, MandateScope, MandateTerms, OperationOutcome,
    TimerVerdict,
};
use slipway_policy::report::failure::{Code, Failure};
use slipway_policy::report::item::Action;
use slipway_policy::stack::inventory::ObjectRef;
use std::collections::BTreeSet;

const A_TEARDOWN: &str = "a teardown";
const RECORDS_KEPT_FOR: Second = 10_000_000;

impl Flow {
    pub fn is_hold(&self) -> bool {
        matches!(self.request, Some(Request::Teardown(Teardown { mode: Mode::Hold(_), .. })))
    }
}

fn backup_of<'s, 'a>(schedule: &'s HookSchedule<'a>) -> &'s ScheduledHook<'a> {
    schedule.until(HookPoint::end_of(HookPhase::Before)).next().unwrap()
}

impl World {
    /// Simulates a person's consent to a teardown: after a preview of the stack as it is now, or
    /// unseen.
    pub fn agree(&mut self, teardown: Teardown, is_previewed: bool) -> Source {
        let Teardown { keep_crds, no_hooks, .. } = teardown;
        let mut terms = MandateTerms { keep_crds, no_hooks, ..MandateTerms::default() };
        let mut consent = Consent { keep_crds, no_hooks, ..Consent::default() };
        if is_previewed {
            let hooks_of = self.release_with_hooks(&terms).map(|release| release.digest.clone());
            let mut lines =
                vec![ApprovalLine::Hooks { hooks_of: Vec::from_iter(hooks_of.clone()) }];
            for (part, uid) in &self.cluster.objects {
                lines.push(ApprovalLine::Object(ObjectRef {
                    key: part.key().clone(),
                    uid: uid.to_string(),
                }));
            }
            let list = Digest::of(self.new_id("list").as_bytes());
            self.lists.insert(list.clone(), ApprovalList(lines));
            terms.scope = MandateScope::Listed(list);
            let uids = self.cluster.objects.values().copied().collect();
            consent.shown = Some(Shown { uids, hooks_of });
        }
        Source::Person(terms, consent)
    }

    pub fn start_timer_of_hold(&mut self, flow: &mut Flow) {
        if let Some(Request::Teardown(Teardown { mode: Mode::Hold(length), .. })) = flow.request {
            let timer = self.new_timer("hold", length);
            self.start_timer(&timer);
            flow.started_timer = Some(timer);
        }
    }

    pub fn wake(&mut self, flow: &mut Flow) -> Result<Stage, Failure> {
        if self.head.is_open_for(&flow.id) {
            return Ok(Stage::Lock);
        }
        let timer = flow.timer().unwrap().to_owned();
        let pending = self.flows.iter().find(|it| it.is_pending_request()).map(|it| it.id.as_str());
        match self.head.timer_verdict(&timer, pending, time(self.now)) {
            TimerVerdict::Act => {
                flow.requested = self.now;
                return Ok(Stage::Lock);
            }
            TimerVerdict::Disarmed => {
                self.check_timer_is_spent(&flow.id);
                return Err(Code::Superseded.because("it is disarmed"));
            }
            TimerVerdict::Sleep(pause) => flow.resumes = second(pause.after(time(self.now))),
            TimerVerdict::Defer(deferral) => {
                if self.truth.deadlines().any(|it| it.timer == timer) {
                    self.saw(if deferral.is_at_gate {
                        "a timer waited for a gate"
                    } else {
                        "a timer waited for a request"
                    });
                }
                flow.resumes = second(deferral.until);
                self.apply(Event::Deferred { timer, deferral })?;
            }
        }
        Ok(Stage::Wake)
    }

    /// Runs the checks that come before the lock. Returns false if only the stack's history is
    /// left.
    pub fn may_begin_teardown(&self, flow: &Flow) -> Result<bool, Failure> {
        self.head.check_unprotected(A_TEARDOWN)?;
        let is_disown =
            matches!(flow.request, Some(Request::Teardown(it)) if it.mode == Mode::Disown);
        Ok(is_disown
            || self.head.is_open_for(&flow.id)
            || !self.head.is_within_retention(time(self.now)))
    }

    pub fn tear_down(&mut self, flow: &mut Flow, stage: TeardownStage) -> Result<Stage, Failure> {
        let Some(Request::Teardown(teardown)) = flow.request else { panic!("it is no teardown") };
        let next = match stage {
            TeardownStage::LayOut => return self.lay_out(flow, teardown),
            TeardownStage::Stop(patch) => {
                if let Some(patch) = patch {
                    self.fence()?;
                    self.cluster.patch(&patch);
                }
                TeardownStage::Arm
            }
            TeardownStage::Arm => self.arm_hold(flow)?,
            TeardownStage::LetGo => {
                self.fence()?;
                self.cluster.restart_workloads();
                self.saw("a stack was disowned");
                return self.remove_record();
            }
            TeardownStage::Begin => {
                self.fence()?;
                self.begin_teardown(flow)?;
                TeardownStage::StartHook
            }
            TeardownStage::StartHook => self.start_hook(flow)?,
            TeardownStage::FollowHook => self.follow_hook(flow)?,
            TeardownStage::AnnounceDeletes => self.announce_deletes(flow)?,
            TeardownStage::Delete => self.delete_one(flow)?,
            TeardownStage::Conclude => return self.conclude(),
            TeardownStage::Return(outcome) => return Ok(self.end(flow, teardown, outcome)),
        };
        Ok(Stage::Teardown(next))
    }

    /// Makes the check that the lease makes before each write to the cluster.
    fn fence(&self) -> Result<(), Failure> {
        self.head.check_may_delete(A_TEARDOWN)
    }

    fn terms(&self) -> MandateTerms {
        self.head.mandate().map(|mandate| mandate.terms.clone()).unwrap_or_default()
    }

    fn release_with_hooks(&self, terms: &MandateTerms) -> Option<&'static Release> {
        let revision = self.head.revisions().with_delete_hooks().filter(|_| !terms.no_hooks)?;
        Some(Release::of(&revision.bundle))
    }

    fn lay_out(&mut self, flow: &mut Flow, teardown: Teardown) -> Result<Stage, Failure> {
        self.fence()?;
        let next = match teardown.mode {
            Mode::Disown => {
                self.apply(Event::DisownBegun)?;
                self.truth.set_ttl(None);
                self.truth.hold = None;
                self.truth.next_try = None;
                TeardownStage::LetGo
            }
            // Another stack depends on this one.
            _ if self.chance(0.1) => TeardownStage::Return(OperationOutcome::Blocked),
            Mode::Gated => {
                flow.source = self.agree(teardown, true);
                let Source::Person(terms, _) = &flow.source else { panic!("a person agrees") };
                let list = terms.scope.list().unwrap().clone();
                return self.open_gate(flow, list);
            }
            Mode::Hold(_) => {
                if !self.is_armed(flow) {
                    self.apply(Event::HoldBegun)?;
                    self.truth.begin_hold(flow.consent.unwrap(), self.now);
                }
                TeardownStage::Stop(self.cluster.prepare_stop())
            }
            Mode::Delete => {
                self.begin_teardown(flow)?;
                return Ok(flow.next_activity());
            }
        };
        Ok(Stage::Teardown(next))
    }

    fn is_armed(&self, flow: &Flow) -> bool {
        let own = flow.started_timer.as_ref().unwrap();
        self.head.timers().any(|timer| timer.id == own.id)
    }

    fn arm_hold(&mut self, flow: &Flow) -> Result<TeardownStage, Failure> {
        if !self.is_armed(flow) {
            let timer = flow.started_timer.clone().unwrap();
            let deadline = Deadline { timer: timer.id.clone(), at: second(timer.at) };
            self.apply(Event::HoldArmed(timer))?;
            if !self.truth.consent(flow.consent.unwrap()).is_withdrawn {
                self.truth.hold = Some(deadline);
            }
        }
        Ok(TeardownStage::Return(OperationOutcome::Held))
    }

    fn begin_teardown(&mut self, flow: &Flow) -> Result<(), Failure> {
        let begun = self.apply(Event::TeardownBegun);
        let has_no_mandate = begun.as_ref().is_err_and(|failure| failure.code == Code::Blocked);
        self.require(Rule::Consent, !has_no_mandate, || {
            format!("{} has lost its mandate", flow.id)
        });
        begun?;
        if let Some(timer) = flow.timer() {
            self.truth.drop_timer(timer);
        }
        self.truth.begin_teardown(flow.consent.unwrap(), flow.timer().map(str::to_owned));
        Ok(())
    }

    fn start_hook(&mut self, flow: &mut Flow) -> Result<TeardownStage, Failure> {
        let terms = self.terms();
        let Some(release) = self.release_with_hooks(&terms) else {
            return Ok(TeardownStage::AnnounceDeletes);
        };
        let schedule = HookSchedule::new(&release.bundle.hooks, HookOperation::Delete);
        let due = backup_of(&schedule);
        let log = self.head.hooks().about(&release.digest, HookOperation::Delete);
        let next = log.next(due, &flow.id);
        if next == Next::Skip {
            return Ok(TeardownStage::AnnounceDeletes);
        }
        let missing = Part::IN_ORDER_OF_WRITES.into_iter().filter(|part| !self.cluster.has(*part));
        let absent = BTreeSet::from_iter(missing.map(|part| part.key().clone()));
        let written = self.head.revisions().with_delete_hooks().unwrap().written;
        let is_mid_upgrade = self.head.revisions().is_mid_upgrade();
        if (DeleteHookContext { bundle: &release.bundle, written, is_mid_upgrade, absent: &absent })
            .reason_to_skip(due)
            .is_some()
        {
            self.check_skip();
            flow.has_skipped_hook = true;
            self.record_hook(flow, release, RunState::Skipped)?;
            return Ok(TeardownStage::AnnounceDeletes);
        }
        if terms.scope.list().is_some_and(|list| !self.lists[list].covers_hooks_of(&release.digest))
        {
            self.saw("a hook was not approved");
            return Err(Code::StalePlan.because("the confirmation does not cover the hook"));
        }
        self.fence()?;
        // The hook's pod is refused, and a person must decide.
        if is_mid_upgrade && !self.cluster.has(Part::Account) {
            return Ok(TeardownStage::Return(OperationOutcome::Blocked));
        }
        if self.cluster.restart_workloads() {
            self.saw("a hook followed a hold");
        }
        match next {
            Next::GiveUp => return Ok(TeardownStage::Return(OperationOutcome::Blocked)),
            Next::Start => {
                let consent = flow.consent.unwrap();
                self.check_hook(consent, release);
                self.truth.backup = Some(Backup { consent, is_done: false });
                self.record_hook(flow, release, RunState::Intended)?;
            }
            Next::Attach(_) | Next::Skip => {}
        }
        Ok(TeardownStage::FollowHook)
    }

    fn follow_hook(&mut self, flow: &Flow) -> Result<TeardownStage, Failure> {
        let release = self.release_with_hooks(&self.terms()).unwrap();
        if self.chance(0.25) {
            self.record_hook(flow, release, RunState::Failed { uid: None })?;
            return Ok(TeardownStage::Return(OperationOutcome::Blocked));
        }
        self.record_hook(flow, release, RunState::Succeeded)?;
        self.truth.backup.as_mut().unwrap().is_done = true;
        Ok(TeardownStage::AnnounceDeletes)
    }

    fn record_hook(
        &mut self,
        flow: &Flow,
        release: &Release,
        state: RunState,
    ) -> Result<(), Failure> {
        let object = release.bundle.hooks[0].key.clone();
        let mut log = self.head.hooks().about(&release.digest, HookOperation::Delete);
        log.put(HookRun { index: 0, object, operation: flow.id.clone(), state });
        self.apply(Event::HooksAdvanced(log)).map(drop)
    }

    /// Returns the next object that the head's mandate allows to be deleted.
    fn next_to_delete(&self) -> Option<Part> {
        let terms = self.terms();
        let approved = terms.scope.list().map(|list| self.lists[list].uids(self.head.is_retry()));
        Part::IN_ORDER_OF_DELETES.into_iter().find(|part| {
            let Some(uid) = self.cluster.objects.get(part) else { return false };
            let is_kept = terms.keep_crds && *part == Part::Definition;
            !is_kept && approved.as_ref().is_none_or(|uids| uids.contains(&uid.to_string()))
        })
    }

    fn announce_deletes(&mut self, flow: &mut Flow) -> Result<TeardownStage, Failure> {
        let Some(part) = self.next_to_delete() else { return Ok(TeardownStage::Delete) };
        let inline = vec![Intent::to_remove(Action::Delete.on(part.key()))];
        self.apply(Event::Announced(Ledger { step: flow.turn.step, inline, blobs: Vec::new() }))?;
        flow.has_announced_deletes = true;
        Ok(TeardownStage::Delete)
    }

    fn delete_one(&mut self, flow: &mut Flow) -> Result<TeardownStage, Failure> {
        let next = self.next_to_delete();
        // A finalizer may hold an object up.
        if let Some(part) = next.filter(|_| !self.chance(0.15)) {
            self.fence()?;
            self.check_delete(flow, part);
            self.cluster.objects.remove(&part);
            flow.has_deleted = true;
            self.truth.note_loss();
            return Ok(TeardownStage::Delete);
        }
        if flow.has_deleted && !self.cluster.objects.is_empty() {
            self.apply(Event::ObjectsDeleted)?;
        }
        Ok(next
            .map_or(TeardownStage::Conclude, |_| TeardownStage::Return(OperationOutcome::Blocked)))
    }

    fn conclude(&mut self) -> Result<Stage, Failure> {
        let is_empty = self.cluster.objects.is_empty();
        let is_kept = self.keeps_records && !self.head.revisions().is_empty();
        if is_empty && !is_kept {
            return self.remove_record();
        }
        let kept_until = is_empty.then(|| time(self.now + RECORDS_KEPT_FOR));
        self.apply(Event::TeardownEnded { kept_until })?;
        self.truth.end_teardown();
        let outcome =
            if is_empty { OperationOutcome::Succeeded } else { OperationOutcome::Retained };
        Ok(Stage::Teardown(TeardownStage::Return(outcome)))
    }

    fn remove_record(&mut self) -> Result<Stage, Failure> {
        self.apply(Event::Emptied)?;
        self.is_record_gone = true;
        let is_disarmed = self.head.timers().next().is_none();
        self.require(Rule::Timers, is_disarmed, || "a timer outlives the record".to_owned());
        Ok(Stage::Done)
    }

    /// Starts the timer of a next try, if the teardown has work left and is to keep trying.
    fn end(&mut self, flow: &mut Flow, teardown: Teardown, outcome: OperationOutcome) -> Stage {
        if matches!(outcome, OperationOutcome::Blocked | OperationOutcome::Retained)
            && teardown.keeps_trying
            && flow.consent.is_some()
            && !flow.is_hold()
            && self.chance(0.85)
        {
            let pause = self.rng.i64(10..200);
            let mut timer = self.new_timer("try", pause);
            if let Some(first) = flow.timer() {
                timer.workflow_id = Some(std::mem::replace(&mut timer.id, first.to_owned()));
            }
            self.start_timer(&timer);
            flow.started_timer = Some(timer);
        }
        Stage::Finish(outcome)
    }
}
