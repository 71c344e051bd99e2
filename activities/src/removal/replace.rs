//! Deletes an object so that a deploy can create it again, and cleans up hooks' objects.

use super::executor::{ClusterExecutor, Executor, SimulatedExecutor};
use super::reporter::Reporter;
use super::run::RemovalRun;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::removal::{
    KeepReason, KeptObject, Phase, Removal, RemovalEvent, RemovalPurpose, RemovalRequest,
};
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::text::short_list;
use std::collections::BTreeMap;

/// The delete of one object that is to be recreated. The usual delete rules apply.
pub struct Replacement<'a> {
    pub task: &'a StackTask,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
    pub live: &'a Live,
}

/// The dependents that are kept, or the reason why the object itself must be kept.
type ReplaceVerdict = Result<Vec<KeptObject>, KeepReason>;

impl Replacement<'_> {
    /// Simulates the delete, and changes nothing.
    pub async fn preview(&self) -> Result<ReplaceVerdict, Failure> {
        Ok(self.as_replacements().run(SimulatedExecutor::new(self.task, &[])).await?.verdict())
    }

    /// Deletes the object if the rules allow, and waits until it is gone.
    pub async fn delete(&self) -> Result<ReplaceVerdict, Failure> {
        Ok(self.as_replacements().delete().await?.verdict())
    }

    fn as_replacements(&self) -> Replacements<'_> {
        let Self { task, bundle, inventory, live } = *self;
        Replacements { task, bundle, inventory, lives: std::slice::from_ref(live) }
    }
}

/// The delete of several objects at once. They share one search for their dependents, since that
/// lists every kind.
pub struct Replacements<'a> {
    pub task: &'a StackTask,
    pub bundle: &'a Bundle,
    pub inventory: &'a Inventory,
    pub lives: &'a [Live],
}

/// The objects that are left after a delete.
#[derive(Default)]
pub struct ReplaceLeftovers {
    /// The objects that a delete rule keeps, each with the reason.
    pub keep_reasons: BTreeMap<ObjectKey, KeepReason>,
    /// The dependents that stay.
    spared: Vec<KeptObject>,
    /// The objects that were not gone by the timeout.
    stuck: Vec<Live>,
}

impl ReplaceLeftovers {
    fn verdict(mut self) -> ReplaceVerdict {
        self.keep_reasons.pop_first().map_or(Ok(self.spared), |(_, keep_reason)| Err(keep_reason))
    }
}

impl Replacements<'_> {
    /// Deletes the objects that the rules allow, and waits until they are gone.
    pub async fn delete(&self) -> Result<ReplaceLeftovers, Failure> {
        let remainder = self.run(ClusterExecutor::unrecorded(self.task)).await?;
        if remainder.stuck.is_empty() {
            return Ok(remainder);
        }
        let line = |live: &Live| {
            if live.is_terminating() {
                format!(
                    "{} is terminating, with the finalizers [{}]",
                    live.key,
                    short_list(&live.meta.finalizers)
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
        let late = short_list(late.iter().map(|live| &live.key));
        let verdict = format!("{late} did not go within {}", self.task.timeout);
        Err(Code::Timeout.because(verdict).with_evidence(remainder.stuck.iter().map(line)))
    }

    async fn run(&self, executor: impl Executor) -> Result<ReplaceLeftovers, Failure> {
        let Self { task, bundle, lives, .. } = *self;
        let request = RemovalRequest {
            declared: &bundle.objects,
            injected: &task.settings.injected,
            ..RemovalRequest::new(task.stack.clone(), RemovalPurpose::Replace)
        };
        let Removal { request, mut inventory, .. } =
            Removal::keeping_everything(request, self.inventory.clone());
        let mut remainder = ReplaceLeftovers::default();
        for live in lives {
            match inventory.get_mut(&live.key) {
                Some(entry) => {
                    entry.uid = Some(live.uid().to_owned());
                    entry.phase = Some(Phase::Objects);
                }
                None => {
                    drop(remainder.keep_reasons.insert(live.key.clone(), KeepReason::Recreated))
                }
            }
        }
        if remainder.keep_reasons.len() == lives.len() {
            return Ok(remainder);
        }
        let mut reporter = Reporter::new(task, RemovalPurpose::Replace, false);
        let is_real = !executor.only_simulates();
        let is_own = |key: &ObjectKey| lives.iter().any(|live| live.key == *key);
        let mut other_reason = None;
        let note = |event| match event {
            RemovalEvent::LeftBehind(_) | RemovalEvent::Unlisted(..) if is_real => {
                reporter.add(event)
            }
            RemovalEvent::Retained(held) | RemovalEvent::Blocked(held) if is_own(&held.key) => {
                remainder.keep_reasons.insert(held.key, held.keep_reason);
            }
            RemovalEvent::Retained(held) => remainder.spared.push(held),
            RemovalEvent::Blocked(held) => other_reason = Some(held.keep_reason),
            RemovalEvent::Stuck(objects) => remainder.stuck.extend(objects),
            _ => {}
        };
        RemovalRun::new(task, executor, request, inventory)
            .await?
            .run_phase_with(Phase::Objects, note)
            .await?;
        reporter.warn_of_unlisted();
        // A blocked dependent does not say which object owns it, so no object counts as gone.
        if let Some(keep_reason) = other_reason {
            for live in lives {
                remainder.keep_reasons.entry(live.key.clone()).or_insert(keep_reason.clone());
            }
        }
        Ok(remainder)
    }
}
