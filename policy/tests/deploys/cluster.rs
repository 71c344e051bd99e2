//! A model of the cluster's Jobs and waves, which checks every write against the rules.
//!
//! It knows nothing of the record, so it can judge what the record decides.

use crate::release::{Call, PASSWORD, Release, WAVES};
use fastrand::Rng;
use serde_json::json;
use slipway_policy::hook::{HookOperation, RunStatus};
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::object::Object;
use std::collections::{BTreeMap, BTreeSet};

pub struct Job {
    pub key: ObjectKey,
    pub uid: String,
    pub status: RunStatus,
    call: Call,
}

#[derive(Default)]
pub struct Cluster {
    pub jobs: BTreeMap<ObjectKey, Job>,
    /// The release that each wave was last written from.
    pub waves: BTreeMap<i32, &'static str>,
    /// The hooks that have succeeded for the release under way. Another release's hook clears them.
    passed: Vec<(Call, String)>,
    /// The hooks that had succeeded when a delete hook ran.
    may_repeat: Vec<(Call, String)>,
    /// The releases whose migration has ever succeeded here, or was waived by a person.
    migrated: BTreeSet<&'static str>,
    pub violation: Option<String>,
    last_uid: u32,
}

impl Job {
    pub fn object(&self) -> Object {
        let metadata = json!({"name": self.key.name, "namespace": "shop", "uid": self.uid});
        Object(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}))
    }
}

impl Cluster {
    pub fn require(&mut self, holds: bool, rule: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(rule());
        }
    }

    pub fn at_work(&self) -> Option<&Job> {
        self.jobs.values().find(|job| job.status == RunStatus::AtWork)
    }

    /// Lets each Job start or end, or neither.
    pub fn tick(&mut self, rng: &mut Rng, failure_odds: f32) {
        for key in Vec::from_iter(self.jobs.keys().cloned()) {
            match self.jobs[&key].status {
                _ if rng.bool() => {}
                RunStatus::Idle => {
                    let other = self.at_work().map(|other| other.key.clone());
                    self.require(other.is_none(), || format!("{key} overlaps {other:?}"));
                    self.set(&key, RunStatus::AtWork);
                }
                RunStatus::AtWork if rng.f32() < failure_odds => self.set(&key, RunStatus::Failed),
                RunStatus::AtWork => self.succeed(&key),
                RunStatus::Succeeded | RunStatus::Failed => {}
            }
        }
    }

    fn set(&mut self, key: &ObjectKey, status: RunStatus) {
        self.jobs.get_mut(key).unwrap().status = status;
    }

    fn succeed(&mut self, key: &ObjectKey) {
        self.set(key, RunStatus::Succeeded);
        let call @ (release, _) = self.jobs[key].call;
        let success = (call, key.name.clone());
        self.require(!self.passed.contains(&success), || {
            format!("{key} has succeeded twice for {call:?}")
        });
        self.passed.push(success);
        if key.name.starts_with("migrate") {
            self.migrated.insert(release);
        }
    }

    pub fn create_job(&mut self, key: &ObjectKey, call: Call) -> String {
        self.require(key.name != PASSWORD || self.waves.is_empty(), || {
            "the password of an installed stack is made again".to_owned()
        });
        self.last_uid += 1;
        let uid = self.last_uid.to_string();
        let job = Job { key: key.clone(), uid: uid.clone(), status: RunStatus::Idle, call };
        self.jobs.insert(key.clone(), job);
        uid
    }

    pub fn delete_job(&mut self, key: &ObjectKey) {
        let status = self.jobs.remove(key).map(|job| job.status);
        self.require(status != Some(RunStatus::AtWork), || format!("{key} is cut short"));
    }

    /// Forgets other calls' successes, since a hook of this call is about to start and may undo
    /// them.
    pub fn turn_to(&mut self, call: Call) {
        self.passed.retain(|(other, _)| *other == call);
    }

    pub fn has_open_job(&self) -> bool {
        self.jobs.values().any(|job| !job.status.has_ended())
    }

    /// Lets each hook that has succeeded run once more, since a delete hook may undo its work.
    pub fn run_delete_hook(&mut self) {
        self.may_repeat.append(&mut self.passed);
    }

    /// Waives the release's migration, because a person has given `--no-hooks`.
    pub fn waive(&mut self, release: &Release) {
        self.migrated.insert(release.name);
    }

    pub fn write(&mut self, wave: i32, release: &Release) {
        let name = release.name;
        self.require(release.migration.is_none() || self.migrated.contains(name), || {
            format!("{name} is written without its migration")
        });
        let busy = self.at_work().map(|job| job.key.clone());
        let changes = self.waves.insert(wave, name) != Some(name);
        self.require(!changes || busy.is_none(), || format!("{name} is written under {busy:?}"));
    }

    /// Forgets a finished release's hooks, so that it counts as new if it is deployed after
    /// another.
    pub fn finish(&mut self, call: Call) {
        self.passed.retain(|(other, _)| *other != call);
    }

    /// Fails unless every hook of an install or an upgrade has succeeded for it.
    pub fn require_hooks(&mut self, release: &Release, occasion: HookOperation) {
        for hook in release.bundle.hooks.iter().filter(|hook| hook.runs_on(occasion)) {
            let success = ((release.name, occasion), hook.key.name.clone());
            let has_run = self.passed.contains(&success) || self.may_repeat.contains(&success);
            self.require(has_run, || format!("{success:?} never ran"));
        }
    }

    pub fn runs_whole(&self, release: &Release) -> bool {
        WAVES.iter().all(|wave| self.waves.get(wave) == Some(&release.name))
    }

    pub fn tear_down(&mut self) {
        *self =
            Self { last_uid: self.last_uid, violation: self.violation.take(), ..Self::default() };
    }
}
