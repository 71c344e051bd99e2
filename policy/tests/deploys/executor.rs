//! One deploy, step by step, as `activities/src/apply/executor.rs` runs it.

use crate::release::{Release, WAVES};
use crate::world::{Event, Stop, World};
use slipway_policy::apply::steps::{DeployStep, DeploySteps, ResumePoint, Wave, next_wave};
use slipway_policy::hook::{HookOperation, HookSchedule};
use slipway_policy::record::{
    DeployDirection, ExpiryChange, NewRevision, OperationOutcome, Revision, RevisionOptions,
    RevisionState, WrittenExtent,
};
use std::fmt;

#[derive(Clone, Copy)]
pub struct Deploy {
    pub release: &'static Release,
    pub back_to: Option<u32>,
    pub no_hooks: bool,
}

impl Deploy {
    pub fn back_to(revision: &Revision) -> Self {
        Self {
            release: Release::of(&revision.bundle),
            back_to: Some(revision.number),
            no_hooks: false,
        }
    }

    pub fn direction(self) -> DeployDirection {
        self.back_to.map_or(DeployDirection::Forward, |_| DeployDirection::Back)
    }

    fn schedule(self, occasion: HookOperation) -> HookSchedule<'static> {
        HookSchedule::new(if self.no_hooks { &[] } else { &self.release.bundle.hooks }, occasion)
    }
}

impl fmt::Display for Deploy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { release, back_to, no_hooks } = self;
        write!(f, "deploy {}, back to {back_to:?}, no hooks: {no_hooks}", release.name)
    }
}

impl World {
    /// Runs a deploy. Another worker takes over from one that is killed, unless the workflow is
    /// lost too.
    pub fn carry_out(&mut self, deploy: Deploy) -> Result<(), Stop> {
        let mut resume = ResumePoint::Start;
        loop {
            match self.attempt(deploy, &mut resume) {
                Err(Stop::Killed) if self.rng.bool() => self.saw("another worker took over"),
                result => return result,
            }
        }
    }

    fn attempt(&mut self, deploy: Deploy, resume: &mut ResumePoint) -> Result<(), Stop> {
        self.pass_time()?;
        let occasion = self.begin_revision(deploy);
        let schedule = deploy.schedule(occasion);
        let waves = WAVES.map(|number| Wave { number, is_awaited: true });
        let steps = DeploySteps::new(&waves, &schedule, true);
        let mut steps = steps.from(*resume);
        while let [step, rest @ ..] = steps {
            self.story.push(format!("  {occasion:?}: {step:?}"));
            match step {
                DeployStep::Hooks(until) => self.run_hooks(deploy.release, &schedule, *until)?,
                DeployStep::Write(waves) => {
                    for wave in waves.clone() {
                        self.write(deploy, occasion, wave)?;
                    }
                }
                DeployStep::Await(_) if self.goes_wrong() => return Err(Stop::Failed),
                DeployStep::Await(_) => {
                    *resume = next_wave(rest).map_or(ResumePoint::PostHooks, ResumePoint::Wave)
                }
                DeployStep::Prune => self.roll_out_and_prune(deploy, occasion),
            }
            steps = rest;
        }
        Ok(())
    }

    /// Begins the revision and returns its occasion. An attempt that finds its revision begun goes
    /// by the occasion that is recorded there.
    fn begin_revision(&mut self, deploy: Deploy) -> HookOperation {
        let digest = &deploy.release.digest;
        let occasion = if deploy.no_hooks {
            self.head.occasion_without_hooks(digest, deploy.direction())
        } else {
            self.head.occasion_of(digest, deploy.direction())
        };
        let revision = Revision {
            number: 1,
            bundle: digest.clone(),
            by: "someone".to_owned(),
            at: self.now(),
            outcome: OperationOutcome::Running,
            state: RevisionState::Applying,
            written: None,
            operation: self.operation.clone(),
            workflow_id: None,
            depends_on: Vec::new(),
            namespaces: Vec::new(),
            passed_stage: None,
            pass: None,
            batch_release: None,
            checkout: Default::default(),
            rollback_to: deploy.back_to,
            message: None,
            source: None,
            chart_release: None,
            occasion: Some(occasion),
            has_delete_hooks: false,
            torn_down: None,
            options: RevisionOptions { no_hooks: deploy.no_hooks, ..RevisionOptions::default() },
        };
        let post_hooks = deploy.schedule(occasion).post_hooks();
        let new = NewRevision { revision, expiry: ExpiryChange::Keep, post_hooks };
        self.apply(Event::RevisionBegun(Box::new(new)));
        self.head.revisions().last().unwrap().occasion.unwrap()
    }

    fn write(&mut self, deploy: Deploy, occasion: HookOperation, wave: i32) -> Result<(), Stop> {
        let Deploy { release, no_hooks, back_to } = deploy;
        if self.cluster.waves.get(&wave) != Some(&release.name) {
            self.await_hooks_at_work()?;
        }
        // The `no_hooks` of a restore is not a person's.
        if no_hooks && back_to.is_none() {
            self.cluster.waive(release);
        }
        self.apply(Event::Written(WrittenExtent::Partly));
        self.story.push(format!("  {occasion:?}: writes wave {wave}"));
        self.cluster.write(wave, release);
        self.pass_time()?;
        if Some(&wave) == WAVES.last() {
            self.apply(Event::Written(WrittenExtent::Whole));
        }
        Ok(())
    }

    fn roll_out_and_prune(&mut self, deploy: Deploy, occasion: HookOperation) {
        if !deploy.no_hooks {
            self.cluster.require_hooks(deploy.release, occasion);
        }
        self.apply(Event::RolledOut);
        self.cluster.finish((deploy.release.name, occasion));
        if self.rng.bool() {
            self.prune_hooks_of_others(deploy.release);
        }
    }
}
