//! Runs a teardown's delete hooks, which come from the stack's live revision.

use crate::apply::HookRunner;
use crate::hold::{AfterRestart, restart_workloads};
use crate::removal::approval::ApprovedScope;
use crate::session::Session;
use crate::survey::survey;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::ApplyFlags;
use slipway_contract::record::StackHead;
use slipway_contract::remedy::Remedy;
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::{
    DeleteHookContext, HookItem, HookLog, HookOperation, HookPhase, HookPoint, HookSchedule, Next,
    ScheduledHook, keys_to_read, needed_by_delete_hooks, pre_delete_targets,
};
use slipway_policy::identity::{Digest, NAMESPACE, ObjectKey};
use slipway_policy::record::{Mandate, MandateTerms, Revision, WrittenExtent};
use slipway_policy::removal::Phase;
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::stack::marks;
use slipway_policy::text::short_list;
use std::collections::BTreeSet;

/// A stack's delete hooks, with the revision and the bundle that declare them.
pub struct DeleteHooks {
    revision: Revision,
    bundle: Bundle,
    is_mid_upgrade: bool,
}

/// The hooks that are still to run by some point of a teardown.
#[derive(Default)]
struct PendingDeleteHooks<'s, 'a> {
    to_run: Vec<&'s ScheduledHook<'a>>,
    to_skip: Vec<&'s ScheduledHook<'a>>,
}

/// Returns the revision whose delete hooks are to run, unless the terms waive them.
fn revision_with_delete_hooks<'h>(
    head: &'h StackHead,
    terms: &MandateTerms,
) -> Option<&'h Revision> {
    head.revisions().with_delete_hooks().filter(|_| !terms.no_hooks)
}

/// Returns the phase that follows `after`: `next`, or `Phase::DeleteHooks` if that comes first. A
/// stack with delete hooks goes through that phase even if it has nothing to delete there.
pub fn next_phase(
    head: &StackHead,
    terms: &MandateTerms,
    after: Option<Phase>,
    next: Option<Phase>,
) -> Option<Phase> {
    let is_ahead =
        revision_with_delete_hooks(head, terms).is_some() && after < Some(Phase::DeleteHooks);
    next.into_iter().chain(is_ahead.then_some(Phase::DeleteHooks)).min()
}

impl DeleteHooks {
    /// Loads the stack's delete hooks. Returns `None` if it has none, or the terms waive them.
    pub async fn of(
        task: &StackTask,
        head: &StackHead,
        terms: &MandateTerms,
    ) -> Result<Option<Self>, Failure> {
        let Some(revision) = revision_with_delete_hooks(head, terms) else { return Ok(None) };
        let bundle =
            task.store().bundle(&revision.bundle).await.map_err(|failure| match failure.code {
                Code::StaleBundle => Code::HookFailed.because(
                    "the record has lost the stack's delete hooks; --no-hooks does without them",
                ),
                _ => failure,
            })?;
        task.journal.hide_secrets_of(&revision.bundle, &bundle);
        let is_mid_upgrade = head.revisions().is_mid_upgrade();
        Ok(Some(Self { revision: revision.clone(), bundle, is_mid_upgrade }))
    }

    pub fn digest(&self) -> &Digest {
        &self.revision.bundle
    }

    /// The objects that must outlast the hooks.
    pub fn needs(&self, inventory: &Inventory) -> BTreeSet<ObjectKey> {
        needed_by_delete_hooks(&self.bundle, inventory)
    }

    fn schedule(&self) -> HookSchedule<'_> {
        HookSchedule::new(&self.bundle.hooks, HookOperation::Delete)
    }

    /// The hooks that a teardown under this mandate would run.
    pub async fn due(
        &self,
        task: &StackTask,
        head: &StackHead,
        mandate: Option<&Mandate>,
    ) -> Result<Vec<HookItem>, Failure> {
        let schedule = self.schedule();
        let log = head.delete_hook_log(self.digest(), mandate);
        let all = schedule.until(HookPoint::end_of(HookPhase::After));
        let pending = self.pending(task, all, &log, "").await?;
        Ok(pending.to_run.into_iter().map(ScheduledHook::item).collect())
    }

    /// Splits the unfinished hooks into those to run and those to skip, and warns of each skip.
    async fn pending<'s, 'a: 's>(
        &self,
        task: &StackTask,
        among: impl Iterator<Item = &'s ScheduledHook<'a>>,
        log: &HookLog,
        operation: &str,
    ) -> Result<PendingDeleteHooks<'s, 'a>, Failure> {
        let open: Vec<&ScheduledHook> =
            among.filter(|due| log.next(due, operation) != Next::Skip).collect();
        if open.is_empty() {
            return Ok(PendingDeleteHooks::default());
        }
        let mut keys = keys_to_read(&self.bundle, &open);
        keys.extend(
            pre_delete_targets(&self.bundle).filter(|_| self.revision.written.is_none()).cloned(),
        );
        let seen = survey(task, &*task.cluster.catalog().await?, keys.iter().collect()).await?;
        // A record that was lost and begun again does not know of what was written before.
        let is_own = |key| seen.live.get(key).is_some_and(|it| marks::belongs_to(it, &task.stack));
        let is_marked = pre_delete_targets(&self.bundle).any(is_own);
        let written = self.revision.written.or(is_marked.then_some(WrittenExtent::Whole));
        // Nothing can start in a terminating namespace, so that counts as absent.
        keys.retain(|key| match seen.live.get(key) {
            Some(live) => key.is(NAMESPACE) && live.is_terminating(),
            None => !seen.doubts.contains_key(key),
        });
        let is_mid_upgrade = self.is_mid_upgrade;
        let remains =
            DeleteHookContext { bundle: &self.bundle, written, is_mid_upgrade, absent: &keys };
        let mut pending = PendingDeleteHooks::default();
        for due in open {
            match remains.reason_to_skip(due) {
                Some(why) => {
                    let event = due.event;
                    let key = &due.hook.key;
                    task.journal.warn(format!("the {event} hook {key} is skipped, since {why}"));
                    pending.to_skip.push(due);
                }
                None => pending.to_run.push(due),
            }
        }
        Ok(pending)
    }

    /// Fails if a hook is due that the confirmed preview did not show.
    pub async fn check_permitted(
        &self,
        task: &StackTask,
        head: &StackHead,
        permit: &ApprovedScope,
    ) -> Result<(), Failure> {
        if permit.covers_hooks_of(self.digest()) {
            return Ok(());
        }
        match self.due(task, head, head.mandate()).await?.as_slice() {
            [] => Ok(()),
            due => {
                task.suggest(&Remedy::Teardown);
                Err(Code::StalePlan.because(format!(
                    "the confirmation does not cover the delete hooks that are due now: {}",
                    short_list(due.iter().map(|hook| &hook.key))
                )))
            }
        }
    }

    /// Runs the delete hooks that are due before this phase of the teardown.
    pub async fn run_ahead_of(
        &self,
        phase: Phase,
        session: &Session,
        permit: &ApprovedScope,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let task = &session.task;
        let head = session.head().await;
        self.check_permitted(task, &head, permit).await?;
        let Self { revision: Revision { options, bundle: digest, .. }, bundle, .. } = self;
        let applying =
            &ApplyFlags { field_manager: options.field_manager.clone(), ..ApplyFlags::default() };
        let wait_options = &options.wait_options;
        let hooks = HookRunner {
            session,
            bundle,
            digest,
            applying,
            wait_options,
            schedule: self.schedule(),
        };
        let moment = if phase < Phase::DeleteHooks { HookPhase::Before } else { HookPhase::After };
        let until = HookPoint::end_of(moment);

        let log = head.hooks().about(digest, HookOperation::Delete);
        let pending =
            self.pending(task, hooks.schedule.until(until), &log, &session.operation.id).await?;
        for due in pending.to_skip {
            hooks.skip(due).await?;
        }
        // Restart the workloads that a hold has stopped, since a backup hook needs its database.
        if pending.to_run.iter().any(|due| due.point.moment == HookPhase::Before) {
            restart_workloads(session, inventory, AfterRestart::AwaitReady(wait_options)).await?;
        }
        Box::pin(hooks.run(until, inventory)).await
    }
}
