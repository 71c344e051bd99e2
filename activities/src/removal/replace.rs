//! Deletes an object so that a deploy can create it again, and cleans up hooks' objects.

use super::executor::{Executor, Real, Simulated};
use super::reporter::Reporter;
use super::run::Run;
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::Inventory;
use slipway_policy::live::Live;
use slipway_policy::removal::{Event, Held, Hold, Phase, Purpose, Removal, Request};
use slipway_policy::text::some_of;
use std::collections::BTreeMap;

/// The delete of one object that is to be recreated. The usual delete rules apply.
pub struct Replacement<'a> {
    pub task: &'a Task,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
    pub live: &'a Live,
}

/// The dependents that are kept, or the reason why the object itself must be kept.
type Verdict = Result<Vec<Held>, Hold>;

impl Replacement<'_> {
    /// Simulates the delete, and changes nothing.
    pub async fn preview(&self) -> Result<Verdict, Failure> {
        Ok(self.alone().run(Simulated::new(self.task, &[])).await?.verdict())
    }

    /// Deletes the object if the rules allow, and waits until it is gone.
    pub async fn delete(&self) -> Result<Verdict, Failure> {
        Ok(self.alone().delete().await?.verdict())
    }

    fn alone(&self) -> Replacements<'_> {
        let Self { task, bundle, inventory, live } = *self;
        Replacements { task, bundle, inventory, lives: std::slice::from_ref(live) }
    }
}

/// The delete of several objects at once. They share one search for their dependents, since that
/// lists every kind.
pub struct Replacements<'a> {
    pub task: &'a Task,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
    pub lives: &'a [Live],
}

/// The objects that are left after a delete.
#[derive(Default)]
pub struct Remainder {
    /// The objects that a delete rule keeps, each with the reason.
    pub holds: BTreeMap<ObjectKey, Hold>,
    /// The dependents that stay.
    spared: Vec<Held>,
    /// The objects that were not gone by the timeout.
    stuck: Vec<Live>,
}

impl Remainder {
    fn verdict(mut self) -> Verdict {
        self.holds.pop_first().map_or(Ok(self.spared), |(_, hold)| Err(hold))
    }
}

impl Replacements<'_> {
    /// Deletes the objects that the rules allow, and waits until they are gone.
    pub async fn delete(&self) -> Result<Remainder, Failure> {
        let remainder = self.run(Real::unrecorded(self.task)).await?;
        if remainder.stuck.is_empty() {
            return Ok(remainder);
        }
        let line = |live: &Live| {
            if live.is_terminating() {
                format!(
                    "{} is terminating, with the finalizers [{}]",
                    live.key,
                    some_of(&live.meta.finalizers)
                )
            } else {
                format!("{} is still there, and no later operation waits for it", live.key)
            }
        };
        let is_stuck = |live: &&Live| remainder.stuck.iter().any(|it| it.key == live.key);
        let mut late: Vec<&Live> = self.lives.iter().filter(is_stuck).collect();
        if late.is_empty() {
            late.extend(self.lives);
        }
        let late = some_of(late.iter().map(|live| &live.key));
        let verdict = format!("{late} did not go within {}", self.task.timeout);
        Err(Code::Timeout.because(verdict).showing(remainder.stuck.iter().map(line)))
    }

    async fn run(&self, executor: impl Executor) -> Result<Remainder, Failure> {
        let Self { task, bundle, lives, .. } = *self;
        let request = Request {
            declared: &bundle.objects,
            injected: &task.settings.injected,
            ..Request::new(task.stack.clone(), Purpose::Replace)
        };
        let Removal { request, mut inventory, .. } =
            Removal::of_nothing(request, self.inventory.clone());
        let mut remainder = Remainder::default();
        for live in lives {
            match inventory.get_mut(&live.key) {
                Some(entry) => {
                    entry.uid = Some(live.uid().to_owned());
                    entry.phase = Some(Phase::Objects);
                }
                None => drop(remainder.holds.insert(live.key.clone(), Hold::Recreated)),
            }
        }
        if remainder.holds.len() == lives.len() {
            return Ok(remainder);
        }
        let mut reporter = Reporter::new(task, Purpose::Replace, false);
        let is_real = !executor.only_simulates();
        let is_own = |key: &ObjectKey| lives.iter().any(|live| live.key == *key);
        let mut other_hold = None;
        let note = |event| match event {
            Event::LeftBehind(_) | Event::Unlisted(..) if is_real => reporter.add(event),
            Event::Retained(held) | Event::Blocked(held) if is_own(&held.key) => {
                remainder.holds.insert(held.key, held.hold);
            }
            Event::Retained(held) => remainder.spared.push(held),
            Event::Blocked(held) => other_hold = Some(held.hold),
            Event::Stuck(objects) => remainder.stuck.extend(objects),
            _ => {}
        };
        Run::new(task, executor, request, inventory)
            .await?
            .work_through(Phase::Objects, note)
            .await?;
        reporter.warn_of_unlisted();
        // A blocked dependent does not say which object owns it, so no object counts as gone.
        if let Some(hold) = other_hold {
            for live in lives {
                remainder.holds.entry(live.key.clone()).or_insert(hold.clone());
            }
        }
        Ok(remainder)
    }
}
