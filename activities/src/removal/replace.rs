//! Deleting one object so that a deploy can create it again.

use super::executor::{Executor, Real, Simulated};
use super::reporter::Reporter;
use super::run::Run;
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::bundle::Bundle;
use slipway_policy::inventory::{Entry, Inventory};
use slipway_policy::live::Live;
use slipway_policy::removal::{Event, Held, Hold, Phase, Purpose, Removal, Request};
use slipway_policy::text::some_of;

pub struct Replacement<'a> {
    pub task: &'a Task,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
    pub live: &'a Live,
}

/// The dependents that stay, or why the object itself must.
type Verdict = Result<Vec<Held>, Hold>;

impl Replacement<'_> {
    pub async fn preview(&self) -> Result<Verdict, Failure> {
        Ok(self.run(Simulated::new(self.task, &[])).await?.0)
    }

    /// Returns once the object is gone.
    pub async fn delete(&self) -> Result<Verdict, Failure> {
        let (verdict, stuck) = self.run(Real::unrecorded(self.task)).await?;
        if stuck.is_empty() {
            return Ok(verdict);
        }
        let line = |live: &Live| match live.is_terminating() {
            true => format!(
                "{} is terminating, with the finalizers [{}]",
                live.key,
                some_of(&live.meta.finalizers)
            ),
            false => format!("{} is still there, and no later operation waits for it", live.key),
        };
        let verdict = format!("{} did not go within {}", self.live.key, self.task.timeout);
        Err(Code::Timeout.because(verdict).showing(stuck.iter().map(line)))
    }

    /// Also returns what would not go in time.
    async fn run(&self, executor: impl Executor) -> Result<(Verdict, Vec<Live>), Failure> {
        let Self { task, bundle, live, .. } = *self;
        let request = Request {
            declared: &bundle.objects,
            injected: &task.settings.injected,
            ..Request::new(task.stack.clone(), Purpose::Replace)
        };
        let Removal { request, mut inventory, .. } =
            Removal::of_nothing(request, self.inventory.clone());
        let Some(entry) = inventory.get_mut(&live.key) else {
            return Ok((Err(Hold::Recreated), Vec::new()));
        };
        *entry = Entry {
            uid: Some(live.uid().to_owned()),
            phase: Some(Phase::Objects),
            ..entry.clone()
        };
        let (mut spared, mut hold, mut stuck) = (Vec::new(), None, Vec::new());
        let (mut reporter, is_real) =
            (Reporter::new(task, Purpose::Replace, false), !executor.only_simulates());
        let note = |event| match event {
            Event::LeftBehind(_) | Event::Unlisted(..) if is_real => reporter.add(event),
            Event::Retained(held) if held.key != live.key => spared.push(held),
            Event::Retained(held) | Event::Blocked(held) => hold = Some(held.hold),
            Event::Stuck(objects) => stuck.extend(objects),
            _ => {}
        };
        Run::new(task, executor, request, inventory)
            .await?
            .work_through(Phase::Objects, note)
            .await?;
        reporter.warn_of_unlisted();
        Ok((hold.map_or(Ok(spared), Err), stuck))
    }
}
