//! Running hooks, one at a time. The record is ahead of the cluster, so any worker can carry on.

mod check;
mod objects;

pub use check::check;

use crate::session::Session;
use crate::wait;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Applying, Patience};
use slipway_contract::record::StackEvent;
use slipway_policy::apply::jobs;
use slipway_policy::bundle::Bundle;
use slipway_policy::hook::{
    DeletePolicy, Due, HookLog, HookRun, Moment, Next, Occasion, Point, RunState, Schedule,
    has_completed, is_run,
};
use slipway_policy::identity::Digest;
use slipway_policy::inventory::Inventory;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::news::News;

pub struct Hooks<'a> {
    pub session: &'a Session,
    pub bundle: &'a Bundle,
    pub digest: &'a Digest,
    pub applying: &'a Applying,
    pub patience: &'a Patience,
    pub schedule: Schedule<'a>,
}

fn started(live: &Live) -> RunState {
    let resource_version = live.meta.resource_version.clone();
    RunState::Started { uid: live.uid().to_owned(), resource_version }
}

impl Hooks<'_> {
    fn operation(&self) -> &str {
        &self.session.operation.id
    }

    async fn log(&self) -> HookLog {
        self.session.head().await.hook_log(self.digest, &self.schedule)
    }

    pub async fn is_pending(&self, until: Point) -> bool {
        self.schedule.is_pending(until, &self.log().await, self.operation())
    }

    /// Runs all that is due by then and has not succeeded. `inventory` is in the record afterwards.
    pub async fn run(&self, until: Point, inventory: &mut Inventory) -> Result<(), Failure> {
        self.report().await;
        // Once this call has started a hook, it sees each to its end, so no other can be running.
        let mut is_way_clear = false;
        for due in self.schedule.until(until) {
            if due.point.moment != Moment::Before {
                self.delete_spent(due.point, inventory).await?;
            }
            Box::pin(self.see_through(due, &mut is_way_clear, inventory)).await.map_err(
                |failure| match failure.code {
                    code if !code.calls_for_failure_hooks() => failure,
                    _ => Code::HookFailed
                        .because(format!(
                            "the {} hook {} failed: {}",
                            due.event, due.hook.key, failure.message
                        ))
                        .showing(failure.evidence),
                },
            )?;
        }
        self.delete_spent(until, inventory).await
    }

    /// Lets this operation go on without the hook.
    pub async fn skip(&self, due: &Due<'_>) -> Result<(), Failure> {
        let run = HookRun {
            index: due.index,
            object: due.hook.instance(self.operation(), due.point.moment).key(),
            operation: self.operation().to_owned(),
            state: RunState::Skipped,
        };
        self.record(&run, None).await
    }

    async fn report(&self) {
        let begun = self.schedule.begun(&self.log().await, self.operation());
        self.session.task.journal.report(|report| report.hooks = begun);
    }

    /// With an inventory, stores that in the same write.
    async fn record(&self, run: &HookRun, inventory: Option<&Inventory>) -> Result<(), Failure> {
        let mut log = self.log().await;
        log.put(run.clone());
        let advanced = [StackEvent::HooksAdvanced(log)];
        match inventory {
            Some(inventory) => self.session.save(inventory, advanced).await?,
            None => self.session.apply(advanced).await?,
        };
        self.report().await;
        Ok(())
    }

    async fn see_through(
        &self,
        due: &Due<'_>,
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
                    self.clear_the_way(due.point.moment, inventory).await?;
                }
                // Only now, since the way may have been cleared by waiting for this very run.
                if let Some(run) = log.run_of(due)
                    && self.has_succeeded_after_all(run).await?
                {
                    let run = HookRun { state: RunState::Succeeded, ..run.clone() };
                    return self.record(&run, None).await;
                }
                self.start(due, inventory).await?
            }
        };
        let result = self.follow(due, &run).await;
        let state = match &result {
            Ok(()) => RunState::Succeeded,
            Err(failure) if failure.code == Code::NotReady => {
                RunState::Failed { uid: inventory.get(&run.object).and_then(|it| it.uid.clone()) }
            }
            // After a timeout it may still succeed, and a retry attaches to it.
            Err(_) => return result,
        };
        let run = HookRun { state, operation: self.operation().to_owned(), ..run };
        self.record(&run, None).await?;
        if result.is_err() && due.hook.is_deleted(DeletePolicy::Failed) {
            self.delete_or_warn(&[&run.object], inventory).await?;
        }
        result
    }

    /// As when the image that it lacked has arrived since.
    async fn has_succeeded_after_all(&self, run: &HookRun) -> Result<bool, Failure> {
        let RunState::Failed { uid: Some(uid) } = &run.state else { return Ok(false) };
        Ok(self.read(&run.object).await?.is_some_and(|it| it.uid() == uid && has_completed(&it)))
    }

    /// None: it is to be started, since it never was, or has failed while nobody followed it.
    async fn attach(
        &self,
        due: &Due<'_>,
        run: &HookRun,
        inventory: &mut Inventory,
    ) -> Result<Option<HookRun>, Failure> {
        let (task, mut run) = (&self.session.task, run.clone());
        let object = self.read(&run.object).await?;
        let began = self.session.operation.started;
        if run.operation != self.operation()
            && object.as_ref().is_some_and(|job| jobs::had_failed_by(job, began))
        {
            return Ok(None);
        }
        match (&run.state, object.as_ref().map(Live::of)) {
            (RunState::Intended, Some(live))
                if is_run(&live.key) && marks::belongs_to(&live, &task.stack) =>
            {
                objects::note_written(inventory, &live, self.applier()?.manager.as_str(), due.hook);
                run.state = started(&live);
                self.record(&run, Some(inventory)).await?;
            }
            (RunState::Intended, _) => return Ok(None),
            // Someone has put another object in its place, which proves nothing of this run.
            (RunState::Started { uid, .. }, Some(live)) if live.uid() != uid => {
                self.record(&HookRun { state: RunState::Failed { uid: None }, ..run }, None)
                    .await?;
                return Err(Code::NotReady.because("it was replaced while it ran"));
            }
            _ => {}
        }
        task.journal.note(News::AttachedToHook(due.event, &run.object));
        Ok(Some(run))
    }

    async fn start(&self, due: &Due<'_>, inventory: &mut Inventory) -> Result<HookRun, Failure> {
        let object = due.hook.instance(self.operation(), due.point.moment);
        let mut run = HookRun {
            index: due.index,
            object: object.key(),
            operation: self.operation().to_owned(),
            state: RunState::Intended,
        };
        // An ordinary object of the same name stands in for it, once the deploy has written that.
        let is_written =
            due.point.moment != Moment::Before || self.schedule.occasion == Occasion::Delete;
        if is_written && self.bundle.objects.contains_key(&run.object) {
            return Ok(run);
        }
        self.session.task.journal.note(News::RunningHook(due.event, &run.object));
        self.make_room(due.hook, &run.object, inventory).await?;
        run.state = started(&self.write(due.hook, &object, &run, inventory).await?);
        self.record(&run, Some(inventory)).await?;
        Ok(run)
    }

    async fn follow(&self, due: &Due<'_>, run: &HookRun) -> Result<(), Failure> {
        match &run.state {
            RunState::Started { resource_version, .. } if due.hook.is_awaited() => {
                wait::for_hook(&self.session.task, &run.object, resource_version, self.patience)
                    .await
            }
            _ => Ok(()),
        }
    }

    async fn delete_spent(&self, by: Point, inventory: &mut Inventory) -> Result<(), Failure> {
        let log = self.log().await;
        let spent: Vec<_> = self.schedule.spent(by, &log).iter().map(|run| &run.object).collect();
        // A custom resource may need an earlier hook's object in order to go, so it goes alone.
        for together in spent.chunk_by(|a, b| a.kind.is_built_in() && b.kind.is_built_in()) {
            self.delete_or_warn(together, inventory).await?;
        }
        Ok(())
    }
}
