//! Runs a deploy, from reading its manifests to its last step.
//!
//! [`activity`] reads the bundle, takes the lock and settles any plan or gate. [`DeployExecutor::run`]
//! then checks every object, gets the steps from `policy`, and runs them in one loop. Each write is
//! recorded before it is made, so any worker can resume.
//!
//! In Slipway's own workflow, each wait and the prune are activities of their own. The loop returns
//! when it comes to one, and the next Apply goes on after it.

use super::hooks::{self, HookRunner};
use super::intent::{self, RevisionStart};
use super::moving_in::take_over_helm_release;
use super::outline::{
    DeployOutline, DeployStepOptions, ObservedStack, decide_occasion, has_dropped,
};
use super::pinned::{self, LoadedBundle};
use super::plan::{DeployPlanOptions, plan};
use super::preflight::{
    MAX_PASSES, Preflight, PreflightPass, contention_failure, detect_lost_inventory,
};
use super::read_ahead::{ReadAhead, lock_and_read_ahead};
use super::resume::resume_adopted;
use super::write::{WaveWriteOutcome, WaveWriter};
use super::{chart_tests, consent, turn};
use crate::hold::{AfterRestart, restart_workloads};
use crate::hook_runs::wait_for_running_hooks;
use crate::marking::mark_all;
use crate::removal::refuse_to_empty;
use crate::session::{LockClaim, Session, mask_stack_secrets};
use crate::task::StackTask;
use crate::temporal::overtaken::TeardownHistory;
use crate::wait;
use slipway_contract::Input;
use slipway_contract::failure::Failure;
use slipway_contract::input::{ApplyInput, DeployInput, PruneMode};
use slipway_contract::item::Item;
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::step::ApplyOutput;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::preflight::PriorInventory;
use slipway_policy::apply::steps::{self, DeployStep, ResumePoint};
use slipway_policy::apply::{jobs, stages::is_new_foundation};
use slipway_policy::hook::{HookOperation, HookPhase, HookPoint};
use slipway_policy::identity::ObjectKey;
use slipway_policy::record::{
    DeployDirection, Intent, OperationOutcome, TimerKind, TraceSearch, WrittenExtent,
};
use slipway_policy::stack::inventory::Inventory;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// The `slipway.Apply` activity.
pub async fn activity(
    task: &StackTask,
    teardowns: &TeardownHistory,
    claim: &LockClaim,
    input: &ApplyInput,
) -> Result<ApplyOutput, Failure> {
    task.journal.begin("reading the manifests", 0);
    let task = &turn::with_current_record_uid(task, claim).await?;
    let (mut pinned, stored) = match pinned::load(task, claim, input).await {
        Ok(loaded) => loaded,
        Err(failure) => return Err(turn::explain_lost_record(task, input, failure).await),
    };
    let step = input.within.details();
    if let Ok(deploy) = DeployInput::parse(&step.input) {
        wait::check_outputs(task, &deploy, &pinned.bundle).await?;
        if deploy.options.test && pinned.chart_release.is_none() {
            return Err(chart_tests::not_a_chart_failure());
        }
    }
    let planning = DeployPlanOptions::of_apply(input);
    if input.options.dry_run {
        return plan(task, &pinned, planning).await.map(|()| ApplyOutput::default());
    }
    // A teardown removes the record, and with it the order of requests, so ask Temporal instead.
    if stored.is_none()
        && let Some(teardown) = teardowns.newer_than(task, claim).await?
    {
        return Err(turn::torn_down_failure()
            .with_evidence([format!("its teardown was workflow {teardown}")]));
    }
    pinned.register_with_journal(task);
    let checked = consent::check_before_lock(task, claim, input, &pinned, stored.as_ref()).await?;
    let (session, mut read_ahead) = if turn::should_park(task, claim).await? {
        (
            Box::pin(turn::take_parked(task, claim, input, &mut pinned, stored)).await?,
            ReadAhead::default(),
        )
    } else {
        lock_and_read_ahead(task, claim, input, &pinned, stored).await?
    };
    if consent::record_consent_or_open_gate(&session, claim, input, &pinned, checked).await?
        == consent::ConsentOutcome::AtTheGate
    {
        return Ok(ApplyOutput::default());
    }
    if pinned.is_adopted() {
        return resume_adopted(&session, claim, input, &pinned)
            .await
            .map(|()| ApplyOutput::default());
    }
    loop {
        let read_ahead = std::mem::take(&mut read_ahead);
        let attempt = DeployExecutor::run(&session, claim, input, &pinned, read_ahead).await;
        if !pinned.resolve_late_kinds_for_retry(task, &attempt).await {
            return attempt;
        }
        task.journal.begin_second_pass();
    }
}

/// The state of one attempt at a deploy's steps, under the stack's lock.
struct DeployExecutor<'a> {
    session: &'a Session,
    claim: &'a LockClaim,
    input: &'a ApplyInput,
    pinned: &'a LoadedBundle,
    preflight: Preflight<'a>,
    occasion: HookOperation,
    inventory: Inventory,
    /// The inventory as last saved in the record, if that is known.
    saved: Option<Inventory>,
    past: PriorInventory,
    /// The events that begin the revision. They are saved in the record before the first write.
    opening: Vec<StackHeadEvent>,
    /// Whether it is certain that neither this attempt nor an earlier one has written anything.
    is_untouched: bool,
    /// Whether the first wave is still to be written. Until then, each preflight checks every wave.
    is_at_start: bool,
    /// The last preflight pass, if it is still valid and can be reused.
    judged: Option<PreflightPass<'a>>,
    /// The waves in which a pass has found something to write.
    changed_waves: BTreeSet<i32>,
    written: BTreeSet<ObjectKey>,
}

impl<'a> DeployExecutor<'a> {
    /// Runs the deploy from the step that `input` names, or runs its failure hooks.
    async fn run(
        session: &'a Session,
        claim: &'a LockClaim,
        input: &'a ApplyInput,
        pinned: &'a LoadedBundle,
        read_ahead: ReadAhead,
    ) -> Result<ApplyOutput, Failure> {
        let mut deployment = Self::new(session, claim, input, pinned, read_ahead).await?;
        let step = input.within.details();
        let resume = match (step.hooks, step.wave) {
            (Some(HookPhase::OnFailure), _) => {
                return deployment.run_failure_hooks().await.map(|()| ApplyOutput::default());
            }
            (Some(_), _) => ResumePoint::PostHooks,
            (None, Some(wave)) => ResumePoint::Wave(wave),
            (None, None) => ResumePoint::Start,
        };
        let result = deployment.run_steps(resume).await;
        // Slipway's workflow runs the failure hooks itself, since a failed wait triggers them too.
        if claim.is_standalone
            && result.as_ref().is_err_and(|failure| failure.code.triggers_failure_hooks())
            && session.task.journal.carry(|carry| carry.has_failure_hooks)
            && let Err(failure) = deployment.run_failure_hooks().await
        {
            session.task.journal.warn(failure);
        }
        result
    }

    /// Runs the steps from `resume` on, until one that another activity must do.
    async fn run_steps(&mut self, resume: ResumePoint) -> Result<ApplyOutput, Failure> {
        if resume == ResumePoint::Start {
            self.begin().await?;
        }
        let outline = self.outline();
        let mut steps = outline.steps.from(resume);
        let mut output = ApplyOutput::default();
        while let [step, rest @ ..] = steps {
            match step {
                DeployStep::Hooks(until) => self.run_hooks(*until).await?,
                DeployStep::Write(waves) => {
                    self.write(waves.clone(), steps::next_wave(rest).is_none()).await?
                }
                // A standalone Apply does every wait but the last, which it leaves to its caller.
                DeployStep::Await(wave) if self.claim.is_standalone => {
                    if steps::next_wave(rest).is_some() || steps::has_hooks(rest) {
                        let wait_options = &self.input.wait_options;
                        wait::for_wave(self.session, &mut self.inventory, *wave, wait_options)
                            .await?;
                    }
                }
                DeployStep::Await(wave) => {
                    output.wave_to_await = Some(*wave);
                    output.next_wave = steps::next_wave(rest);
                    output.has_hooks_left = steps::has_hooks(rest);
                    break;
                }
                DeployStep::Prune => break,
            }
            steps = rest;
        }
        Ok(ApplyOutput { has_dropped: has_dropped(&self.inventory), ..output })
    }

    async fn new(
        session: &'a Session,
        claim: &'a LockClaim,
        input: &'a ApplyInput,
        pinned: &'a LoadedBundle,
        read_ahead: ReadAhead,
    ) -> Result<Self, Failure> {
        let task = &session.task;
        let head = session.head().await;
        let step = input.within.details();
        let is_later_step = step.wave.is_some() || step.hooks.is_some();
        let has_begun = RevisionStart::new(session, claim, input, pinned).is_recorded_in(&head);
        if has_begun {
            report_revision(task, &head);
        }
        let revision = head.revisions().last().filter(|_| has_begun || is_later_step);
        let mut preflight = Preflight::new(task, &pinned.bundle, &input.applying)?;
        preflight.rendered_as = pinned.chart_release.as_ref().map(|release| &release.id);
        preflight.replaceable = consent::approved_uids(session, input).await?;
        preflight.direction = match revision {
            Some(revision) if revision.rollback_to.is_some() => DeployDirection::Back,
            _ => pinned.direction,
        };
        // A Job that this very operation has run is not run once more.
        if let Some(time) = &mut preflight.applier.reruns_jobs_failed_by {
            *time = session.operation.started;
        }
        let saved = match read_ahead.inventory {
            Some((state, inventory)) if state == *head.inventory() => Some(inventory),
            _ => session.inventory().await?,
        };
        let mut inventory = saved.clone().unwrap_or_default();
        jobs::note_successes(&mut inventory, head.revisions().last());
        task.journal.report(|report| report.notes = pinned.notes());
        let search = (!read_ahead.is_traceless)
            .then(|| TraceSearch::for_deploy(&pinned.bundle, input.options.prune));
        Ok(Self {
            past: detect_lost_inventory(task, &pinned.bundle, saved.as_ref(), Some(&head), search)
                .await?,
            occasion: revision.and_then(|revision| revision.occasion).unwrap_or_default(),
            is_untouched: revision.is_none(),
            is_at_start: !is_later_step,
            session,
            claim,
            input,
            pinned,
            preflight,
            inventory,
            saved,
            opening: Vec::new(),
            judged: None,
            changed_waves: BTreeSet::new(),
            written: BTreeSet::new(),
        })
    }

    /// Runs the preflight on the whole bundle, so that most refusals come before any write. Then
    /// takes over from any Helm release, and restarts the workloads that a hold has stopped.
    async fn begin(&mut self) -> Result<(), Failure> {
        let Self { session, claim, input, pinned, past, .. } = *self;
        let begins_move = intent::begins_move(pinned, &self.inventory);
        let task = &session.task;
        let mut pass = self.judge(None).await?;
        let head = session.head().await;
        let predecessor =
            take_over_helm_release(&self.preflight, pinned, &head, &mut pass, &mut self.inventory)
                .await?;
        if self.is_untouched {
            intent::check_resumable(task, input, &head)?;
            if let Some(release) = &pinned.chart_release {
                release.check_reuse(head.revisions())?;
            }
            if begins_move || input.options.prune != PruneMode::Never {
                intent::refuse_move(task, &pass.dropped, &self.inventory)?;
            }
            if input.options.prune != PruneMode::Never {
                let allows_empty = DeployPlanOptions::of_apply(input).allows_empty;
                refuse_to_empty(task, Some(&head), &pinned.bundle, &self.inventory, allows_empty)?;
            }
            let found = ObservedStack {
                head: &head,
                past,
                inventory: &self.inventory,
                pass: &pass,
                predecessor: predecessor.as_ref(),
            };
            self.occasion = decide_occasion(task, pinned, &input.applying, found).await?;
            let schedule = self.outline().schedule;
            hooks::check(&self.preflight, &pass.catalog, &schedule).await?;
            let opening = RevisionStart::new(session, claim, input, pinned);
            self.opening = opening.events(&head, self.occasion, schedule.post_hooks());
        }
        self.judged = Some(pass);

        if let Some(predecessor) = predecessor {
            self.record_intents(Vec::new(), None).await?;
            let applier = &self.preflight.applier;
            mark_all(task, applier, &predecessor.unmarked, &mut self.inventory).await?;
            self.save(None).await?;
            self.judged = None;
        }
        if self.inventory.values().any(|entry| entry.restart.is_some()) {
            self.record_intents(Vec::new(), None).await?;
            let has_hooks = self.hooks().is_pending(HookPoint::end_of(HookPhase::Before)).await;
            let then = if has_hooks {
                AfterRestart::AwaitReady(&input.wait_options)
            } else {
                AfterRestart::GoOn
            };
            restart_workloads(session, &mut self.inventory, then).await?;
            self.saved = Some(self.inventory.clone());
            self.judged = None;
        }
        Ok(())
    }

    fn outline(&self) -> DeployOutline<'a> {
        let ApplyInput { applying, wait_options, options, .. } = self.input;
        let wait_options = Some(wait_options).filter(|_| !options.no_wait);
        let pacing = DeployStepOptions { applying, wait_options, prune: options.prune };
        DeployOutline::new(&self.preflight, &self.inventory, self.occasion, pacing)
    }

    /// Runs the preflight on these waves, or on all, and gives each object its inventory entry.
    async fn judge(
        &mut self,
        only: Option<RangeInclusive<i32>>,
    ) -> Result<PreflightPass<'a>, Failure> {
        let task = &self.session.task;
        let mut pass =
            self.preflight.pass(&mut self.inventory, only.as_ref(), &mut self.past).await?;
        let changed = pass.changes.iter().filter(|change| !change.is_unchanged());
        self.changed_waves.extend(changed.map(|change| change.place.wave));
        // Check no further than the next changed wave, since later waves may depend on it. The
        // first pass has already refused what it could.
        if let Some(waves) = &only {
            let due = self.next_changed_wave(waves);
            pass.changes.retain(|change| change.place.wave <= due);
        }
        if pass.shows_live_values() {
            mask_stack_secrets(task, &self.session.head().await, &self.inventory).await?;
        }
        self.preflight.skip_unrevertable(&mut pass, &self.inventory, self.is_untouched);
        if let Err(refused) = pass.verdict(&self.pinned.bundle, self.is_untouched) {
            for change in pass.refused() {
                task.journal.add(change.item());
            }
            return Err(refused);
        }
        intent::update_inventory(&self.preflight, &pass, &mut self.inventory);
        Ok(pass)
    }

    /// Returns the first of these waves that is known to have a change, or else the last one.
    fn next_changed_wave(&self, waves: &RangeInclusive<i32>) -> i32 {
        *self.changed_waves.range(waves.clone()).next().unwrap_or(waves.end())
    }

    /// Returns the cached preflight pass, or runs a new one.
    async fn current_pass(
        &mut self,
        waves: &RangeInclusive<i32>,
    ) -> Result<PreflightPass<'a>, Failure> {
        let only = (!self.is_at_start).then(|| *waves.start()..=self.next_changed_wave(waves));
        match self.judged.take() {
            Some(pass) => Ok(pass),
            None => self.judge(only).await,
        }
    }

    /// Writes each of these waves that has changed. An unchanged wave needs no preflight of its
    /// own.
    async fn write(
        &mut self,
        mut waves: RangeInclusive<i32>,
        is_last_step: bool,
    ) -> Result<(), Failure> {
        let task = &self.session.task;
        let mut passes = 0..MAX_PASSES;
        loop {
            passes.next().ok_or_else(contention_failure)?;
            let mut pass = self.current_pass(&waves).await?;
            let wave = self.next_changed_wave(&waves);
            let dropped = std::mem::take(&mut pass.dropped);
            if self.write_wave(pass, wave, is_last_step && wave == *waves.end()).await?
                == WaveWriteOutcome::Overtaken
            {
                // Our own write, if its response was lost, looks like someone else's, so count
                // again.
                self.session.recount().await?;
                continue;
            }
            let reports_dropped =
                self.input.options.prune == PruneMode::Never && !self.claim.is_standalone;
            if std::mem::take(&mut self.is_at_start) && reports_dropped {
                intent::report_dropped(task, &dropped, &self.inventory);
            }
            if wave == *waves.end() {
                return Ok(());
            }
            waves = wave + 1..=*waves.end();
            passes = 0..MAX_PASSES;
        }
    }

    /// Records one wave's intents, writes its objects, and saves the inventory even on failure.
    async fn write_wave(
        &mut self,
        mut pass: PreflightPass<'a>,
        wave: i32,
        is_last: bool,
    ) -> Result<WaveWriteOutcome, Failure> {
        let is_due = |change: &&Change| change.place.wave == wave && !change.is_unchanged();
        let due: Vec<&Change> = pass.changes.iter().filter(is_due).collect();
        if !due.is_empty() && self.written.is_empty() {
            wait_for_running_hooks(&self.session.task, &self.inventory, &self.input.wait_options)
                .await?;
        }
        let extent =
            if is_last && due.is_empty() { WrittenExtent::Whole } else { WrittenExtent::Partly };
        let known = due.into_iter().filter(|change| !change.awaits_kind());
        let intents = known.map(|change| Intent::to_write(change.item(), change.live.as_ref()));
        self.record_intents(intents.collect(), Some(extent)).await?;

        let stayed = pass.stayed.extract_if(.., |(its_wave, _)| *its_wave <= wave);
        let mut stayed: Vec<Item> = stayed.map(|(_, item)| item).collect();
        let ending = self.writer(pass, wave, &mut stayed).run().await;
        let is_complete = ending == Ok(WaveWriteOutcome::Complete);
        if is_complete {
            self.report_unreverted(stayed);
        }
        let saved = self
            .save((is_complete && is_last).then_some(StackHeadEvent::Written(WrittenExtent::Whole)))
            .await;
        ending.and_then(|ending| saved.map(|()| ending))
    }

    fn writer<'s>(
        &'s mut self,
        pass: PreflightPass<'a>,
        wave: i32,
        stayed: &'s mut Vec<Item>,
    ) -> WaveWriter<'s, 'a> {
        WaveWriter {
            preflight: &self.preflight,
            wait_options: &self.input.wait_options,
            catalog: pass.catalog,
            changes: pass.changes,
            wave,
            inventory: &mut self.inventory,
            written: &mut self.written,
            stayed,
            usable: BTreeSet::new(),
        }
    }

    /// Reports the objects that could not be rolled back, and excludes them from this deploy's
    /// waits.
    fn report_unreverted(&mut self, stayed: Vec<Item>) {
        let journal = &self.session.task.journal;
        for item in stayed {
            if let Some(entry) = self.inventory.get_mut(&item.key) {
                entry.has_stayed = true;
            }
            journal.report(|report| report.outcome = OperationOutcome::Retained);
            journal.add(item);
        }
    }

    fn hooks(&self) -> HookRunner<'a> {
        let LoadedBundle { bundle, digest, .. } = self.pinned;
        let ApplyInput { applying, wait_options, .. } = self.input;
        HookRunner {
            session: self.session,
            bundle,
            digest,
            applying,
            wait_options,
            schedule: self.outline().schedule,
        }
    }

    async fn run_hooks(&mut self, until: HookPoint) -> Result<(), Failure> {
        let hooks = self.hooks();
        if self.is_at_start && hooks.is_pending(until).await {
            self.create_namespaces_and_crds().await?;
        }
        self.record_intents(Vec::new(), None).await?;
        let result = Box::pin(hooks.run(until, &mut self.inventory)).await;
        self.saved = Some(self.inventory.clone()).filter(|_| result.is_ok());
        result
    }

    async fn run_failure_hooks(&mut self) -> Result<(), Failure> {
        Box::pin(self.hooks().run(HookPoint::end_of(HookPhase::OnFailure), &mut self.inventory))
            .await
    }

    /// Creates the namespaces and CRDs that do not exist yet, since the first hooks may need them.
    /// The other objects go through the preflight again after those hooks.
    async fn create_namespaces_and_crds(&mut self) -> Result<(), Failure> {
        for _ in 0..MAX_PASSES {
            let mut pass = self.current_pass(&(i32::MIN..=i32::MAX)).await?;
            pass.changes.retain(is_new_foundation);
            let created: BTreeSet<&ObjectKey> =
                pass.changes.iter().map(|change| change.key).collect();
            let intents = pass.changes.iter().map(|it| Intent::to_write(it.item(), None)).collect();
            self.record_intents(intents, None).await?;
            let ending = self.writer(pass, i32::MAX, &mut Vec::new()).run().await;
            if self.save(None).await.and(ending)? == WaveWriteOutcome::Overtaken {
                self.session.recount().await?;
            } else if created.is_empty() {
                return Ok(());
            } else {
                return wait::for_prerequisites(
                    &self.session.task,
                    &created,
                    &self.input.wait_options,
                )
                .await;
            }
        }
        Err(contention_failure())
    }

    /// Records what is about to be written and, the first time, the revision.
    async fn record_intents(
        &mut self,
        intents: Vec<Intent>,
        written: Option<WrittenExtent>,
    ) -> Result<(), Failure> {
        let ledger = self.session.ledger_with(intents).await?.map(StackHeadEvent::Announced);
        let opening = std::mem::take(&mut self.opening);
        self.save(ledger.into_iter().chain(opening).chain(written.map(StackHeadEvent::Written)))
            .await?;
        self.is_untouched = false;
        if self.is_at_start {
            let task = &self.session.task;
            report_revision(task, &self.session.head().await);
            let has_failure_hooks =
                self.hooks().is_pending(HookPoint::end_of(HookPhase::OnFailure)).await;
            task.journal.carry(|carry| carry.has_failure_hooks = has_failure_hooks);
        }
        Ok(())
    }

    /// Stores the inventory if it has changed, and applies `events` in the same write of the head.
    async fn save(
        &mut self,
        events: impl IntoIterator<Item = StackHeadEvent>,
    ) -> Result<(), Failure> {
        let events = Vec::from_iter(events);
        if self.saved.as_ref() == Some(&self.inventory) {
            self.session.apply(events).await?;
        } else {
            self.session.save(&self.inventory, events).await?;
            self.saved = Some(self.inventory.clone());
        }
        Ok(())
    }
}

/// Copies the revision, its expiry and the last good revision into the journal. The workflow needs
/// them to start the expiry timer and to roll back, however the attempt ends.
fn report_revision(task: &StackTask, head: &StackHead) {
    task.journal.report(|report| {
        let latest = head.revisions().last();
        report.revision = latest.map(|latest| latest.number);
        report.checkout = latest.map(|latest| latest.checkout.clone()).unwrap_or_default();
        report.expires = head.timer_at(TimerKind::Expiry);
    });
    let last_good = head.revisions().fallback().map(|revision| revision.number);
    task.journal.carry(|carry| carry.last_good_revision = last_good);
}
