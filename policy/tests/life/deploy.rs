//! The stages of a deploy, and of the restore that is one.

use crate::flow::{Deploy, DeployStage, Flow, Request, Stage};
use crate::release::{Part, Release};
use crate::rules::Rule;
use crate::truth::{Condition, Deadline};
use crate::world::{Event, World, second, time};
use slipway_policy::record::{
    DeployDirection, ExpiryChange, NewRevision, Notice, OperationOutcome, Restoration, Revision,
    RevisionOptions, RevisionState, WrittenExtent,
};
use slipway_policy::report::failure::{Code, Failure};

impl World {
    pub fn choose_restore(&mut self, flow: &mut Flow) -> Result<Stage, Failure> {
        let restoration = self.head.restoration(self.cluster.restart.is_some());
        let resumed = match &restoration {
            Ok(Restoration::Resume(revision)) => Some(revision.bundle.clone()),
            _ => None,
        };
        let deploy =
            restoration.map(|(Restoration::Resume(it) | Restoration::Reinstall(it))| Deploy {
                release: Release::of(&it.bundle),
                ttl: None,
                has_dependency: !it.depends_on.is_empty(),
                is_gated: false,
                restores: Some(it.number),
            });
        self.check_restoration(resumed.as_ref());
        flow.request = Some(Request::Deploy(deploy?));
        Ok(Stage::Lock)
    }

    pub fn deploy(&mut self, flow: &mut Flow, stage: DeployStage) -> Result<Stage, Failure> {
        let Some(Request::Deploy(deploy)) = flow.request else { panic!("it is no deploy") };
        let next = match stage {
            DeployStage::Preflight => {
                if !flow.has_begun_revision && self.chance(0.15) {
                    self.note_refusal();
                    return Err(Code::Conflict.because("preflight refuses it"));
                }
                if deploy.is_gated && flow.is_first_activity() {
                    return self.open_gate(flow, deploy.release.digest.clone());
                }
                self.begin_revision(flow, deploy)?;
                DeployStage::Restart
            }
            DeployStage::Restart => {
                self.fail_now_and_then(0.04)?;
                self.cluster.restart_workloads();
                DeployStage::AnnounceWrites
            }
            DeployStage::AnnounceWrites => {
                self.fail_now_and_then(0.1)?;
                self.apply(Event::Written(WrittenExtent::Partly))?;
                self.truth.live = Some(deploy.release);
                self.truth.live_has_dependency = deploy.has_dependency;
                self.truth.is_past_hooks = false;
                DeployStage::Write
            }
            DeployStage::Write => {
                for part in Part::IN_ORDER_OF_WRITES {
                    self.fail_now_and_then(0.03)?;
                    self.cluster.write(part);
                }
                self.apply(Event::Written(WrittenExtent::Whole))?;
                DeployStage::RollOut
            }
            DeployStage::RollOut => {
                self.fail_now_and_then(0.05)?;
                self.apply(Event::RolledOut)?;
                self.truth.needs_reinstall = false;
                let is_running = !self.cluster.is_stopped();
                self.require(Rule::Restore, is_running, || {
                    "the database is still stopped".to_owned()
                });
                return Ok(Stage::Finish(OperationOutcome::Succeeded));
            }
        };
        Ok(Stage::Deploy(next))
    }

    fn fail_now_and_then(&mut self, odds: f32) -> Result<(), Failure> {
        if self.chance(odds) { Err(Code::NotReady.because("it has failed")) } else { Ok(()) }
    }

    fn note_refusal(&mut self) {
        match self.truth.condition {
            Condition::Held => self.saw("a deploy of a held stack was refused"),
            Condition::Ended => self.saw("a deploy of a torn-down stack was refused"),
            Condition::Running | Condition::TearingDown => {}
        }
    }

    fn begin_revision(&mut self, flow: &mut Flow, deploy: Deploy) -> Result<(), Failure> {
        let timer = deploy.ttl.map(|ttl| self.new_timer("ttl", ttl));
        let expiry = match (&timer, deploy.restores) {
            (Some(timer), _) => ExpiryChange::Set(timer.clone()),
            (None, Some(_)) => ExpiryChange::Keep,
            (None, None) => ExpiryChange::Clear,
        };
        let revision = self.revision(flow, deploy);
        let new = NewRevision { revision, expiry: expiry.clone(), post_hooks: Vec::new() };
        let notices = self.apply(Event::RevisionBegun(Box::new(new)))?.notices;
        if std::mem::replace(&mut flow.has_begun_revision, true) {
            return Ok(());
        }

        let mut expected = Vec::new();
        if self.truth.condition == Condition::Held {
            expected.push(Notice::HoldEnded);
        }
        self.truth.begin_revision();
        match expiry {
            ExpiryChange::Set(timer) => {
                self.start_timer(&timer);
                self.truth.set_ttl(Some(Deadline { at: second(timer.at), timer: timer.id }));
            }
            ExpiryChange::Clear => {
                expected.extend(self.truth.ttl.as_ref().map(|_| Notice::ExpiryCleared));
                self.truth.set_ttl(None);
            }
            ExpiryChange::Keep => {
                if let (Some(left), Some(ttl)) = (self.truth.ttl_left.take(), &mut self.truth.ttl) {
                    ttl.at = self.now + left;
                    expected.push(Notice::ExpiryResumed(time(ttl.at)));
                    self.saw("a restore resumed a TTL");
                }
            }
        }
        let rule = if deploy.restores.is_some() { Rule::Restore } else { Rule::Timers };
        self.require(rule, notices == expected, || {
            format!("it says {notices:?}, and not {expected:?}")
        });
        Ok(())
    }

    fn revision(&self, flow: &Flow, deploy: Deploy) -> Revision {
        let bundle = deploy.release.digest.clone();
        let direction = deploy.restores.map_or(DeployDirection::Forward, |_| DeployDirection::Back);
        Revision {
            number: 1,
            occasion: Some(self.head.occasion_of(&bundle, direction)),
            bundle,
            by: "someone".to_owned(),
            at: time(self.now),
            outcome: OperationOutcome::Running,
            state: RevisionState::Applying,
            written: None,
            operation: flow.id.clone(),
            workflow_id: None,
            depends_on: Vec::from_iter(deploy.has_dependency.then(|| "base".parse().unwrap())),
            passed_stage: None,
            pass: None,
            batch_release: None,
            checkout: Default::default(),
            rollback_to: deploy.restores,
            message: None,
            source: None,
            chart_release: None,
            namespaces: Vec::new(),
            has_delete_hooks: deploy.release.has_backup,
            torn_down: None,
            options: RevisionOptions::default(),
        }
    }
}
