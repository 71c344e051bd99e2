//! An Apply that writes: wave by wave, with the record kept ahead of the cluster.

use super::hooks::{self, Hooks};
use super::intent::Opening;
use super::occasion::occasion;
use super::preflight::{Pass, Preflight};
use super::{MOST_PASSES, Pinned, contended, intent, past, stages};
use crate::removal::{AfterRestart, refuse_to_empty, restart_workloads};
use crate::session::{Claim, Session, learn_secrets};
use crate::task::Task;
use crate::wait;
use slipway_contract::failure::Failure;
use slipway_contract::input::{ApplyInput, PruneMode};
use slipway_contract::record::{Head, StackEvent};
use slipway_contract::step::ApplyOutput;
use slipway_policy::apply::preflight::Past;
use slipway_policy::apply::waves::Waves;
use slipway_policy::apply::{jobs, stages::is_new_foundation};
use slipway_policy::hook::{Moment, Occasion, Point};
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::{Inventory, Listing};
use slipway_policy::record::{Extent, Intent, TimerKind};
use std::collections::BTreeSet;

pub async fn apply<'a>(
    session: &'a Session,
    claim: &'a Claim,
    input: &'a ApplyInput,
    pinned: &'a Pinned,
    preflight: Preflight<'a>,
) -> Result<ApplyOutput, Failure> {
    let (head, opening) = (session.head().await, Opening::new(session, claim, input, pinned));
    let has_begun = opening.is_in(&head);
    if has_begun {
        tell_of_revision(&session.task, &head);
    }
    let saved = session.inventory().await?;
    let past = past(&session.task, pinned, saved.as_ref(), Some(&head)).await?;
    let mut inventory = saved.clone().unwrap_or_default();
    jobs::note_successes(&mut inventory, head.revisions().last());
    session.task.journal.report(|report| report.notes = pinned.notes());
    let step = input.within.details();
    let is_later_step = step.wave.is_some() || step.hooks.is_some();
    let latest = head.revisions().last().filter(|_| has_begun || is_later_step);
    let mut deployment = Deployment {
        occasion: latest.map(|revision| revision.occasion.unwrap_or_default()),
        session,
        claim,
        input,
        pinned,
        preflight,
        opening,
        has_begun,
        inventory,
        saved,
        past,
        written: BTreeSet::new(),
    };
    if let Some(moment) = step.hooks {
        return deployment.run_hooks(Point::end_of(moment)).await.map(|()| ApplyOutput::default());
    }
    let result = deployment.waves().await;
    let has_failed = result.as_ref().is_err_and(|it| it.code.calls_for_failure_hooks());
    if claim.is_standalone
        && has_failed
        && session.task.journal.carry(|carry| carry.has_failure_hooks)
        && let Err(failure) = deployment.run_hooks(Point::end_of(Moment::OnFailure)).await
    {
        session.task.journal.warn(failure);
    }
    result
}

struct Deployment<'a> {
    session: &'a Session,
    claim: &'a Claim,
    input: &'a ApplyInput,
    pinned: &'a Pinned,
    preflight: Preflight<'a>,
    opening: Opening,
    /// None until the first pass has shown what is there.
    occasion: Option<Occasion>,
    /// Whether an earlier attempt may have written objects.
    has_begun: bool,
    inventory: Inventory,
    /// The inventory as the record has it.
    saved: Option<Inventory>,
    past: Past,
    written: BTreeSet<ObjectKey>,
}

impl<'a> Deployment<'a> {
    fn hooks(&self) -> Hooks<'a> {
        let (Pinned { bundle, digest, .. }, ApplyInput { applying, patience, .. }) =
            (self.pinned, self.input);
        let schedule = hooks::schedule(bundle, applying, self.occasion.unwrap_or_default());
        Hooks { session: self.session, bundle, digest, applying, patience, schedule }
    }

    async fn run_hooks(&mut self, until: Point) -> Result<(), Failure> {
        let result = Box::pin(self.hooks().run(until, &mut self.inventory)).await;
        self.saved = Some(self.inventory.clone()).filter(|_| result.is_ok());
        result
    }

    /// In one of our workflows, up to the next wave that is waited for. Called on its own, all of them.
    async fn waves(&mut self) -> Result<ApplyOutput, Failure> {
        let (task, mut asked) = (&self.session.task, self.input.within.details().wave);
        let rules = Some(wait::rules(task, &self.input.patience));
        let rules = rules.filter(|_| !self.input.options.no_wait);
        let mut waves = Waves::new(&self.pinned.bundle, &self.preflight.places, rules.as_ref());
        loop {
            let wave = self.wave(&mut waves, asked).await?;
            let (awaits, next) = (waves.is_awaited(wave), waves.after(wave));
            let has_hooks_left = self.hooks().schedule.outlasts_waves();
            let goes_on = match next {
                Some(_) => self.claim.is_standalone || !awaits,
                None => self.claim.is_standalone && has_hooks_left,
            };
            if goes_on && awaits {
                wait::for_wave(self.session, &mut self.inventory, wave, &self.input.patience)
                    .await?;
            }
            let Some(next) = next.filter(|_| goes_on) else {
                if goes_on {
                    self.run_hooks(Point::end_of(Moment::After)).await?;
                }
                return Ok(ApplyOutput {
                    wave_to_await: awaits.then_some(wave),
                    next_wave: next,
                    has_dropped: self.inventory.values().any(|it| it.listing == Listing::Dropped),
                    has_hooks_left,
                });
            };
            asked = Some(next);
        }
    }

    /// Writes the first wave that needs anything, and returns it. `from` is none at the start of a
    /// deploy, when all the others are judged too.
    async fn wave(&mut self, waves: &mut Waves, from: Option<i32>) -> Result<i32, Failure> {
        let (task, past) = (&self.session.task, self.past);
        for _ in 0..MOST_PASSES {
            let only = from.map(|first| waves.stretch_from(first));
            let Some(mut pass) =
                self.preflight.run(&mut self.inventory, only.as_ref(), &mut self.past).await?
            else {
                continue;
            };
            let wave = waves.due(from.unwrap_or(i32::MIN), &pass.changes);
            // A later wave may need this one, and the first pass has already refused what it could.
            pass.changes.retain(|change| from.is_none() || change.place.wave <= wave);
            if pass.shows_live_values() {
                learn_secrets(task, &self.session.head().await, &self.inventory).await?;
            }
            let is_untouched = only.is_none() && self.written.is_empty() && !self.has_begun;
            if let Err(refused) = pass.verdict(&self.pinned.bundle, is_untouched) {
                pass.refused().for_each(|change| task.journal.add(change.item()));
                return Err(refused);
            }
            intent::record(&self.preflight, &pass, &mut self.inventory);
            if is_untouched && self.input.options.prune != PruneMode::Never {
                intent::refuse_move(task, &pass.dropped, &self.inventory)?;
                let head = self.session.head().await;
                refuse_to_empty(task, Some(&head), &self.pinned.bundle, &self.inventory)?;
            }
            if self.occasion.is_none() {
                let head = self.session.head().await;
                let deploy = (&self.pinned.digest, self.pinned.direction);
                self.occasion = Some(occasion(task, (&head, past), deploy, &pass).await?);
                hooks::check(&self.preflight, &pass.catalog, &self.hooks().schedule).await?;
            }
            let has_hooks_ahead = self.hooks().is_pending(Point::before_wave(wave)).await;
            if self.inventory.values().any(|entry| entry.restart.is_some()) {
                self.announce(Vec::new(), only.is_none(), None).await?;
                self.has_begun = true;
                let patience = &self.input.patience;
                let then = if has_hooks_ahead {
                    AfterRestart::AwaitReady(patience)
                } else {
                    AfterRestart::GoOn
                };
                restart_workloads(self.session, &mut self.inventory, then).await?;
                self.saved = Some(self.inventory.clone());
                continue;
            }
            if has_hooks_ahead {
                self.run_hooks_ahead_of(wave, pass, only.is_none()).await?;
                continue;
            }
            let writes =
                pass.changes.iter().filter(|it| it.place.wave == wave && !it.is_unchanged());
            let writes = writes.filter(|it| !it.awaits_kind());
            let intents = writes.map(|it| Intent::to_write(it.item(), it.live.as_ref())).collect();
            self.announce(intents, only.is_none(), Some(Extent::Partly)).await?;
            let dropped = std::mem::take(&mut pass.dropped);
            let (outcome, saved) = self.write(pass, wave).await;
            if outcome? == stages::Ending::Complete {
                if only.is_none()
                    && self.input.options.prune == PruneMode::Never
                    && !self.claim.is_standalone
                {
                    intent::report_dropped(task, &dropped, &self.inventory);
                }
                saved?;
                if waves.after(wave).is_none() {
                    self.session.apply([StackEvent::Written(Extent::Whole)]).await?;
                }
                if !self.pinned.bundle.hooks.is_empty() {
                    self.run_hooks(Point::after_wave(wave)).await?;
                }
                return Ok(wave);
            }
            saved?;
            // A write whose answer was lost looks as if someone else had made it.
            self.session.recount().await?;
        }
        Err(contended())
    }

    /// Also returns whether the record has learnt of the writes.
    async fn write(
        &mut self,
        Pass { changes, catalog, .. }: Pass<'a>,
        wave: i32,
    ) -> (Result<stages::Ending, Failure>, Result<(), Failure>) {
        let writer = stages::Stages {
            preflight: &self.preflight,
            patience: &self.input.patience,
            catalog,
            changes,
            wave,
            inventory: &mut self.inventory,
            written: &mut self.written,
            usable: BTreeSet::new(),
        };
        (writer.run().await, save(self.session, &self.inventory, &mut self.saved).await)
    }

    /// Only the namespaces and CRDs that do not exist yet come before the hooks, which may need them.
    /// All else is judged again afterwards.
    async fn run_hooks_ahead_of(
        &mut self,
        wave: i32,
        mut pass: Pass<'a>,
        is_first: bool,
    ) -> Result<(), Failure> {
        pass.changes.retain(is_new_foundation);
        let created: BTreeSet<&ObjectKey> = pass.changes.iter().map(|change| change.key).collect();
        let intents = pass.changes.iter().map(|it| Intent::to_write(it.item(), None)).collect();
        self.announce(intents, is_first, None).await?;
        self.has_begun = true;
        let (outcome, saved) = self.write(pass, i32::MAX).await;
        if saved.and(outcome)? == stages::Ending::Overtaken {
            return self.session.recount().await;
        }
        if !created.is_empty() {
            wait::for_prerequisites(&self.session.task, &created, &self.input.patience).await?;
        }
        self.run_hooks(Point::before_wave(wave)).await
    }

    /// Records the intent and, with the first wave, the revision.
    async fn announce(
        &mut self,
        intents: Vec<Intent>,
        is_first: bool,
        written: Option<Extent>,
    ) -> Result<(), Failure> {
        let (session, before) = (self.session, self.session.head().await);
        let mut events =
            Vec::from_iter(session.ledger_with(intents).await?.map(StackEvent::Announced));
        if is_first {
            let post_hooks = self.hooks().schedule.post_hooks();
            events.push(self.opening.event(&before, self.occasion.unwrap_or_default(), post_hooks));
        }
        events.extend(written.map(StackEvent::Written));
        let head = if self.saved.as_ref() == Some(&self.inventory) {
            session.apply(events).await?
        } else {
            session.save(&self.inventory, events).await?
        };
        self.saved = Some(self.inventory.clone());
        if is_first {
            tell_of_revision(&session.task, &head);
            let has_failure_hooks = self.hooks().is_pending(Point::end_of(Moment::OnFailure)).await;
            session.task.journal.carry(|carry| carry.has_failure_hooks = has_failure_hooks);
        }
        Ok(())
    }
}

/// The workflow needs this to start the expiry timer and to roll back, however the attempt ends.
fn tell_of_revision(task: &Task, head: &Head) {
    task.journal.report(|report| {
        report.revision = head.revisions().last().map(|latest| latest.number);
        report.expires = head.timer_at(TimerKind::Expiry);
    });
    let last_good = head.revisions().fallback().map(|revision| revision.number);
    task.journal.carry(|carry| carry.last_good_revision = last_good);
}

async fn save(
    session: &Session,
    inventory: &Inventory,
    saved: &mut Option<Inventory>,
) -> Result<(), Failure> {
    if saved.as_ref() != Some(inventory) {
        session.save(inventory, []).await?;
        *saved = Some(inventory.clone());
    }
    Ok(())
}
