//! Running hooks, as `activities/src/apply/hooks` does.

use crate::release::Release;
use crate::world::{Event, Stop, World};
use slipway_policy::hook::{
    HookLog, HookOperation, HookPhase, HookPoint, HookRun, HookSchedule, Next, OverlapAction,
    RunState, RunStatus, ScheduledHook,
};
use slipway_policy::identity::ObjectKey;

impl World {
    fn log(&self, release: &Release, occasion: HookOperation) -> HookLog {
        self.head.hook_log(&release.digest, &HookSchedule::new(&release.bundle.hooks, occasion))
    }

    pub fn run_hooks(
        &mut self,
        release: &Release,
        schedule: &HookSchedule<'_>,
        until: HookPoint,
    ) -> Result<(), Stop> {
        schedule.until(until).try_for_each(|due| self.see_through(release, schedule.occasion, due))
    }

    fn see_through(
        &mut self,
        release: &Release,
        occasion: HookOperation,
        due: &ScheduledHook<'_>,
    ) -> Result<(), Stop> {
        let (log, key) = (self.log(release, occasion), &due.hook.key);
        let record = |world: &mut Self, state| {
            let (mut log, operation) = (world.log(release, occasion), world.operation.clone());
            log.put(HookRun { index: due.index, object: key.clone(), operation, state });
            world.apply(Event::HooksAdvanced(log));
        };
        let status = self.cluster.jobs.get(key).map(|job| job.status);
        match log.next(due, &self.operation) {
            Next::Skip => return Ok(()),
            Next::GiveUp => return Err(Stop::Failed),
            Next::Attach(_) if status == Some(RunStatus::Succeeded) => {
                self.saw("a hook succeeded while nobody watched");
            }
            Next::Attach(_) if status.is_some_and(|it| !it.has_ended()) => {
                self.saw("a running hook was attached to");
            }
            Next::Attach(run) if status.is_some() && run.operation == self.operation => {}
            Next::Attach(_) | Next::Start => {
                self.clear_the_way(due.point.moment)?;
                self.cluster.delete_job(key);
                record(self, RunState::Intended);
                self.cluster.turn_to((release.name, occasion));
                self.pass_time()?;
                self.story.push(format!("  starts {key}"));
                let uid = self.cluster.create_job(key, (release.name, occasion));
                self.pass_time()?;
                record(self, RunState::Started { uid, resource_version: String::new() });
            }
        }
        if self.await_end(key)? == RunStatus::Succeeded {
            record(self, RunState::Succeeded);
            return self.pass_time();
        }
        record(self, RunState::Failed { uid: Some(self.cluster.jobs[key].uid.clone()) });
        Err(Stop::Failed)
    }

    fn await_end(&mut self, key: &ObjectKey) -> Result<RunStatus, Stop> {
        while !self.cluster.jobs[key].status.has_ended() {
            if self.goes_wrong() {
                self.saw("a hook outlasted a timeout");
                return Err(Stop::Failed);
            }
            self.pass_time()?;
        }
        Ok(self.cluster.jobs[key].status)
    }

    fn clear_the_way(&mut self, moment: HookPhase) -> Result<(), Stop> {
        for key in Vec::from_iter(self.cluster.jobs.keys().cloned()) {
            let job = &self.cluster.jobs[&key];
            let is_unresolved = self.head.hooks().is_unresolved(&job.object());
            let mut clearance = job.status.overlap_action(is_unresolved, moment);
            if clearance == OverlapAction::AwaitStart {
                self.pass_time()?;
                clearance = self.cluster.jobs[&key].status.overlap_action(false, moment);
            }
            match clearance {
                OverlapAction::GoOn | OverlapAction::AwaitStart => {}
                OverlapAction::Await => {
                    self.saw("a hook waited for another");
                    self.await_end(&key)?;
                }
                OverlapAction::Delete => self.cluster.delete_job(&key),
            }
        }
        Ok(())
    }

    pub fn await_hooks_at_work(&mut self) -> Result<(), Stop> {
        while let Some(key) = self.cluster.at_work().map(|job| job.key.clone()) {
            self.saw("a write waited for a hook");
            self.await_end(&key)?;
        }
        Ok(())
    }

    pub fn prune_hooks_of_others(&mut self, release: &Release) {
        let mut log = self.head.hooks().clone();
        let dropped = self.cluster.jobs.values().filter(|job| !release.has_hook(&job.key));
        for (object, status) in Vec::from_iter(dropped.map(|job| (job.object(), job.status))) {
            log.resolve(&object, status);
            if status.is_spared_by_a_prune(log.is_unresolved(&object)) {
                self.saw("a prune spared a hook");
            } else {
                self.cluster.delete_job(&object.key());
            }
        }
        self.apply(Event::HooksAdvanced(log));
    }
}
