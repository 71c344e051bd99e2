//! The loop of a removal: observe, plan, execute, and report.

use super::executor::{Executor, StepConcurrency};
use super::reporter::Reporter;
use crate::cluster::Api;
use crate::concurrently::{as_completed, concurrently};
use crate::observer::FactReader;
use crate::task::StackTask;
use futures::StreamExt;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::admission::is_named_as_down;
use slipway_policy::bundle::is_admission_config;
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::removal::{
    Phase, Removal, RemovalEvent, RemovalRequest, RemovalStep, StepOutcome, UnknownFact,
};
use slipway_policy::stack::inventory::{Entry, Inventory};
use std::collections::BTreeMap;
use std::time::Duration;

/// How long a list stays fresh enough to justify a delete.
const FRESH_FOR: Duration = Duration::from_secs(2);
const MAX_WEBHOOK_RETRIES: usize = 5;
const MAX_CHANGES_PER_OBJECT: usize = 30;

/// One prune, teardown or replacement in progress: its planner, its observer and its executor.
pub struct RemovalRun<'a> {
    task: &'a StackTask,
    pub removal: Removal<'a>,
    observer: FactReader<'a>,
    executor: Box<dyn Executor + 'a>,
    /// How often each object had changed by the time that its step was carried out.
    changes: BTreeMap<ObjectKey, usize>,
}

impl<'a> RemovalRun<'a> {
    pub async fn new(
        task: &'a StackTask,
        executor: impl Executor + 'a,
        request: RemovalRequest<'a>,
        inventory: Inventory,
    ) -> Result<Self, Failure> {
        Ok(Self {
            task,
            removal: Removal::new(request, inventory),
            observer: FactReader::new(task, task.cluster.catalog().await?),
            executor: Box::new(executor),
            changes: BTreeMap::new(),
        })
    }

    /// Assigns each object its phase, and returns the first phase.
    pub async fn assign_phases(&mut self) -> Result<Option<Phase>, Failure> {
        self.task.journal.begin("working out the order", self.removal.inventory.len());
        let laid_out = self.observer.decide(|facts| self.removal.lay_out(facts)).await?;
        let (inventory, first) = laid_out.map_err(unreadable)?;
        self.removal.inventory = inventory;
        Ok(first)
    }

    /// Looks again for what calls the stack's Services, since a layout may go stale at a gate.
    pub async fn find_callers(&mut self) -> Result<(), Failure> {
        let found = self.observer.decide(|facts| self.removal.find_callers(facts)).await?;
        self.removal.inventory = found.map_err(unreadable)?;
        Ok(())
    }

    /// Runs every phase. A preview goes on past a blocker, to show all that a confirmation covers.
    pub async fn all_phases(&mut self) -> Result<(), Failure> {
        let mut next = self.assign_phases().await?;
        let mut verdict = Ok(());
        while let Some(phase) = next {
            match self.phase(phase).await {
                Err(failure) if failure.code == Code::Blocked && self.executor.only_simulates() => {
                    verdict = verdict.and(Err(failure))
                }
                result => result?,
            }
            next = self.removal.next_phase();
        }
        verdict
    }

    pub async fn phase(&mut self, phase: Phase) -> Result<(), Failure> {
        let due = self.removal.inventory.values().filter(|entry| entry.phase == Some(phase));
        self.task.journal.begin(format!("deleting {}", phase.noun()), due.count());
        let mut reporter =
            Reporter::new(self.task, self.removal.request.purpose, self.executor.only_simulates());
        self.removal.begin(phase);
        let result = self.advance_past_own_webhooks(phase, &mut reporter).await;
        let result = self.end_phase(result).await;
        let obstacles = reporter.finish(&self.observer.catalog()).await;
        result?;
        if !self.removal.is_blocked() {
            return Ok(());
        }
        let verdict = format!(
            "blocked while deleting {}; nothing that comes later was touched",
            phase.noun()
        );
        Err(Code::Blocked.because(verdict).with_evidence(obstacles))
    }

    async fn advance_past_own_webhooks(
        &mut self,
        phase: Phase,
        reporter: &mut Reporter<'_>,
    ) -> Result<(), Failure> {
        let mut gone_ahead: Vec<Object> = Vec::new();
        let mut second_tries = 0..MAX_WEBHOOK_RETRIES;
        loop {
            self.advance(&mut |event| reporter.add(event)).await?;
            // The API server takes a moment to forget a webhook.
            let is_gone = |it: &&Object| !self.removal.inventory.contains_key(&it.key());
            let lingering = gone_ahead
                .iter()
                .filter(is_gone)
                .find(|it| reporter.refusals().any(|words| is_down(it, words)));
            let configuration = match lingering.filter(|_| second_tries.next().is_some()) {
                Some(configuration) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    Some(configuration.clone())
                }
                None => self.own_dead_webhook(phase, reporter.refusals().collect()).await,
            };
            if let Some(configuration) = configuration {
                let key = configuration.key();
                self.task
                    .journal
                    .warn(format!("{key} goes ahead of its turn: it is down, and blocks the rest"));
                self.removal.bring_forward(
                    &key,
                    &reporter.withdraw(|words| is_down(&configuration, words)),
                );
                gone_ahead.push(configuration);
            } else if !self.resume_if_simulated() {
                return Ok(());
            }
        }
    }

    /// Finds a webhook configuration of a later phase whose webhook the `refusals` say is down.
    async fn own_dead_webhook(&self, phase: Phase, refusals: Vec<&str>) -> Option<Object> {
        let is_later = |it: &&Entry| {
            it.phase > Some(phase) && is_admission_config(&it.key.kind) && !refusals.is_empty()
        };
        for key in
            Vec::from_iter(self.removal.inventory.values().filter(is_later).map(|it| &it.key))
        {
            let Some(api) = Api::find(&self.observer.catalog(), &key.kind) else { continue };
            let Ok(Some(found)) = self.task.cluster.get_key(&api, key).await else { continue };
            if refusals.iter().any(|words| is_down(&found, words)) {
                return Some(found);
            }
        }
        None
    }

    pub async fn run_phase_with(
        &mut self,
        phase: Phase,
        mut report: impl FnMut(RemovalEvent) + Send,
    ) -> Result<(), Failure> {
        self.removal.begin(phase);
        let mut result = self.advance(&mut report).await;
        while result.is_ok() && self.resume_if_simulated() {
            result = self.advance(&mut report).await;
        }
        self.end_phase(result).await
    }

    /// Plans and carries out steps until the planner has no more.
    async fn advance(
        &mut self,
        report: &mut (impl FnMut(RemovalEvent) + Send),
    ) -> Result<(), Failure> {
        loop {
            let steps = self.observer.decide(|facts| self.removal.plan(facts)).await?;
            if steps.is_empty() {
                return Ok(());
            }
            self.carry_out(steps, report).await?;
        }
    }

    fn resume_if_simulated(&mut self) -> bool {
        self.executor.only_simulates() && self.removal.resume()
    }

    async fn end_phase(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        self.expire_facts();
        result.and(self.executor.save(&self.removal.inventory).await)
    }

    /// Performs the steps concurrently. If one fails, the others still end and are reported.
    async fn carry_out(
        &mut self,
        steps: Vec<RemovalStep>,
        report: &mut impl FnMut(RemovalEvent),
    ) -> Result<(), Failure> {
        let must_save = steps.iter().any(|step| matches!(step, RemovalStep::Record(_)));
        let intents = steps.iter().flat_map(|step| step.intents(&self.removal.inventory));
        self.executor.announce(intents.collect()).await?;
        let executor = &*self.executor;
        let catalog = &*self.observer.catalog();
        let company =
            if steps.len() == 1 { StepConcurrency::Alone } else { StepConcurrency::WithOthers };
        let perform = |step: RemovalStep| async move {
            let outcome = executor.perform(&step, catalog, company).await;
            (step, outcome)
        };
        let running: Vec<_> = steps.into_iter().map(perform).collect();
        // A preview lists its steps in their order, so that it reads the same each time.
        let mut outcomes = if executor.only_simulates() {
            futures::stream::iter(concurrently(running).await).left_stream()
        } else {
            as_completed(running).right_stream()
        };
        let mut result = Ok(());
        let mut is_outdated = false;
        while let Some((step, outcome)) = outcomes.next().await {
            let outcome = match outcome {
                Ok(outcome) => outcome,
                Err(failure) => {
                    result = result.and(Err(failure));
                    continue;
                }
            };
            is_outdated |= matches!(outcome, StepOutcome::Changed | StepOutcome::Waited { .. });
            if let (StepOutcome::Changed, Some(key)) = (&outcome, step.key()) {
                self.observer.forget(key);
                let count = self.changes.entry(key.clone()).or_default();
                *count += 1;
                if *count > MAX_CHANGES_PER_OBJECT {
                    let why = format!("{key} changed each time that it was about to be deleted");
                    result = result.and(Err(Code::Unavailable.because(why)));
                }
            }
            for event in self.removal.advance(step, outcome) {
                report(event);
            }
        }
        drop(outcomes);
        result?;
        if must_save {
            self.executor.save(&self.removal.checkpoint()).await?;
        } else if is_outdated || self.observer.age() > FRESH_FOR {
            self.expire_facts();
        }
        Ok(())
    }

    fn expire_facts(&mut self) {
        if !self.executor.only_simulates() {
            self.observer.expire();
        }
    }
}

fn unreadable(why: UnknownFact) -> Failure {
    let verdict = "could not read the stack's workloads and rights, or what calls its Services";
    Code::Unavailable.because(verdict).with_evidence([why])
}

fn is_down(configuration: &Object, words: &str) -> bool {
    configuration.items("/webhooks").iter().any(|hook| is_named_as_down(hook, words))
}
