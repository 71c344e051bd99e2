//! Runs a stack's hooks in order. Each run is recorded before its object is created, so any worker
//! can resume.

mod check;
mod objects;
mod together;

pub use check::check;

use crate::session::Session;
use crate::wait;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyFlags, WaitOptions};
use slipway_contract::record::StackHeadEvent;
use slipway_policy::apply::jobs;
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::{
    DeletePolicy, HookLog, HookOperation, HookPhase, HookPoint, HookRun, HookSchedule, Next,
    RunState, ScheduledHook, has_completed, is_job_or_pod, passive_prefix,
};
use slipway_policy::identity::Digest;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::stack::marks;

/// Runs one bundle's hooks for a deploy, a test or a teardown, under the stack's lock.
pub struct HookRunner<'a> {
    pub session: &'a Session,
    pub bundle: &'a Bundle,
    pub digest: &'a Digest,
    pub applying: &'a ApplyFlags,
    pub wait_options: &'a WaitOptions,
    pub schedule: HookSchedule<'a>,
}

fn started(live: &Live) -> RunState {
    let resource_version = live.meta.resource_version.clone();
    RunState::Started { uid: live.uid().to_owned(), resource_version }
}

/// Turns a failure into `HookFailed`, naming the hook. One that is not the hook's fault, such as an
/// outage or a cancellation, is returned unchanged.
fn as_failure_of_hook(due: &ScheduledHook<'_>, failure: Failure) -> Failure {
    if !failure.code.triggers_failure_hooks() {
        return failure;
    }
    let message = format!("the {} hook {} failed: {}", due.event, due.hook.key, failure.message);
    Code::HookFailed.because(message).with_evidence(failure.evidence)
}

impl HookRunner<'_> {
    fn operation(&self) -> &str {
        &self.session.operation.id
    }

    async fn log(&self) -> HookLog {
        self.session.head().await.hook_log(self.digest, &self.schedule)
    }

    pub async fn is_pending(&self, until: HookPoint) -> bool {
        self.schedule.is_pending(until, &self.log().await, self.operation())
    }

    /// Runs every hook that is due by `until` and has not succeeded. On success, `inventory` has
    /// been saved in the record.
    pub async fn run(&self, until: HookPoint, inventory: &mut Inventory) -> Result<(), Failure> {
        self.report().await;
        // Check for running hooks only once: this call then follows each of its own to the end.
        let mut is_way_clear = false;
        let mut may_group = true;
        let all: Vec<&ScheduledHook> = self.schedule.until(until).collect();
        for (position, due) in all.iter().enumerate() {
            if due.point.moment != HookPhase::Before {
                self.delete_finished(due.point, inventory).await?;
            }
            let log = self.log().await;
            let group = passive_prefix(&all[position..], &log, self.bundle, inventory);
            let run = async {
                if may_group && group.len() > 1 {
                    if !std::mem::replace(&mut is_way_clear, true) {
                        self.wait_for_other_hooks(due.point.moment, inventory).await?;
                    }
                    may_group = self.create_together(group, inventory).await?;
                }
                self.run_to_completion(due, &mut is_way_clear, inventory).await
            };
            Box::pin(run).await.map_err(|failure| as_failure_of_hook(due, failure))?;
        }
        self.delete_finished(until, inventory).await
    }

    /// Records the hook as skipped, so that this operation goes on without it.
    pub async fn skip(&self, due: &ScheduledHook<'_>) -> Result<(), Failure> {
        let run = HookRun {
            index: due.index,
            object: due.hook.instance(self.operation(), due.point.moment).key(),
            operation: self.operation().to_owned(),
            state: RunState::Skipped,
        };
        self.record(&run, None).await
    }

    /// Lists the hooks that have started in the operation's report.
    async fn report(&self) {
        let begun = self.schedule.begun(&self.log().await, self.operation());
        self.session.task.journal.report(|report| report.hooks = begun);
    }

    /// Saves a run's state in the hook log. If `inventory` is given, the same write of the head
    /// points to it.
    async fn record(&self, run: &HookRun, inventory: Option<&Inventory>) -> Result<(), Failure> {
        let mut log = self.log().await;
        log.put(run.clone());
        let advanced = [StackHeadEvent::HooksAdvanced(log)];
        match inventory {
            Some(inventory) => self.session.save(inventory, advanced).await?,
            None => self.session.apply(advanced).await?,
        };
        self.report().await;
        Ok(())
    }

    /// Starts one hook or attaches to its run, waits for it to end, and records the result.
    async fn run_to_completion(
        &self,
        due: &ScheduledHook<'_>,
        is_way_clear: &mut bool,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let log = self.log().await;
        let attached = match log.next(due, self.operation()) {
            Next::Skip => return Ok(()),
            Next::GiveUp => return Err(Code::NotReady.because("an earlier attempt saw it fail")),
            Next::Attach(run) => self.attach(due, run, inventory).await?,
            Next::Start => None,
        };
        let run = match attached {
            Some(run) => run,
            None => {
                if !std::mem::replace(is_way_clear, true) {
                    self.wait_for_other_hooks(due.point.moment, inventory).await?;
                }
                // Check this only now, since `wait_for_other_hooks` may have waited for this very run.
                if let Some(run) = log.run_of(due)
                    && self.has_succeeded_after_all(run).await?
                {
                    let run = HookRun { state: RunState::Succeeded, ..run.clone() };
                    return self.record(&run, None).await;
                }
                self.start(due, inventory).await?
            }
        };
        let result = self.wait_for_run(due, &run).await;
        let state = match &result {
            Ok(()) => RunState::Succeeded,
            Err(failure) if failure.code == Code::NotReady => {
                RunState::Failed { uid: inventory.get(&run.object).and_then(|it| it.uid.clone()) }
            }
            // After a timeout the hook may still succeed, and a retry attaches to it.
            Err(_) => return result,
        };
        let run = HookRun { state, operation: self.operation().to_owned(), ..run };
        self.record(&run, None).await?;
        if result.is_err() && due.hook.is_deleted(DeletePolicy::Failed) {
            self.delete_or_warn(&[&run.object], inventory).await?;
        }
        result
    }

    /// Whether a run that was recorded as failed has since completed, as when its missing image has
    /// been pushed.
    async fn has_succeeded_after_all(&self, run: &HookRun) -> Result<bool, Failure> {
        let RunState::Failed { uid: Some(uid) } = &run.state else { return Ok(false) };
        Ok(self.read(&run.object).await?.is_some_and(|it| it.uid() == uid && has_completed(&it)))
    }

    /// Resumes a run that an earlier attempt or operation recorded. Returns `None` if the hook must
    /// be started instead, because it never was, or it failed while nobody was watching.
    async fn attach(
        &self,
        due: &ScheduledHook<'_>,
        run: &HookRun,
        inventory: &mut Inventory,
    ) -> Result<Option<HookRun>, Failure> {
        let task = &self.session.task;
        let mut run = run.clone();
        let object = self.read(&run.object).await?;
        let began = self.session.operation.started;
        if run.operation != self.operation()
            && object.as_ref().is_some_and(|job| jobs::had_failed_by(job, began))
        {
            return Ok(None);
        }
        match (&run.state, object.as_ref().map(Live::of)) {
            (RunState::Intended, Some(live))
                if is_job_or_pod(&live.key) && marks::belongs_to(&live, &task.stack) =>
            {
                objects::note_written(inventory, &live, self.applier()?.manager.as_str(), due.hook);
                run.state = started(&live);
                self.record(&run, Some(inventory)).await?;
            }
            (RunState::Intended, _) => return Ok(None),
            // Someone has replaced the object, and the new one says nothing about this run.
            (RunState::Started { uid, .. }, Some(live)) if live.uid() != uid => {
                self.record(&HookRun { state: RunState::Failed { uid: None }, ..run }, None)
                    .await?;
                return Err(Code::NotReady.because("it was replaced while it ran"));
            }
            _ => {}
        }
        task.journal.note(ProgressMessage::AttachedToHook(due.event, &run.object));
        Ok(Some(run))
    }

    /// Deletes what the hook's earlier runs left, writes its object, and records the run.
    async fn start(
        &self,
        due: &ScheduledHook<'_>,
        inventory: &mut Inventory,
    ) -> Result<HookRun, Failure> {
        let object = due.hook.instance(self.operation(), due.point.moment);
        let mut run = HookRun {
            index: due.index,
            object: object.key(),
            operation: self.operation().to_owned(),
            state: RunState::Intended,
        };
        // Once the deploy has written an ordinary object of this name, that stands in for the hook.
        let is_written = due.point.moment != HookPhase::Before
            || self.schedule.occasion == HookOperation::Delete;
        if is_written && self.bundle.objects.contains_key(&run.object) {
            return Ok(run);
        }
        self.session.task.journal.note(ProgressMessage::RunningHook(due.event, &run.object));
        self.delete_previous_runs(due.hook, &run.object, inventory).await?;
        run.state = started(&self.write(due.hook, &object, &run, inventory).await?);
        self.record(&run, Some(inventory)).await?;
        Ok(run)
    }

    /// Waits for a started hook to end, if it is one that Helm or Argo CD would wait for.
    async fn wait_for_run(&self, due: &ScheduledHook<'_>, run: &HookRun) -> Result<(), Failure> {
        match &run.state {
            RunState::Started { resource_version, .. } if due.hook.is_awaited() => {
                wait::for_hook(&self.session.task, &run.object, resource_version, self.wait_options)
                    .await
            }
            _ => Ok(()),
        }
    }

    /// Deletes the objects of succeeded hooks that are due for cleanup by this point.
    async fn delete_finished(
        &self,
        by: HookPoint,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let log = self.log().await;
        let spent: Vec<_> =
            self.schedule.runs_to_delete(by, &log).iter().map(|run| &run.object).collect();
        // Delete a custom resource on its own, since that may need an earlier hook's object.
        for together in spent.chunk_by(|a, b| a.kind.is_built_in() && b.kind.is_built_in()) {
            self.delete_or_warn(together, inventory).await?;
        }
        Ok(())
    }
}
