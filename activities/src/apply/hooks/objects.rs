//! Writes and deletes hooks' objects, with the same preflight and delete rules as other objects.

use super::HookRunner;
use crate::apply::preflight::{MAX_PASSES, Preflight, applier, contention_failure};
use crate::apply::write::ObjectWriter;
use crate::cluster::Api;
use crate::concurrently::concurrently;
use crate::hook_runs::{HookObject, hook_objects, still_running_failure, wait_for_hook_end};
use crate::marking::mark;
use crate::removal::{Replacements, until_gone};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::preflight::PriorInventory;
use slipway_policy::apply::{Applier, Ownership};
use slipway_policy::bundle::{Bundle, Manifest};
use slipway_policy::hook::{
    DeletePolicy, Hook, HookOperation, HookPhase, HookRun, OverlapAction, RunStatus, is_job_or_pod,
    was_made_as_hook,
};
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::removal::{KeepReason, Phase};
use slipway_policy::stack::inventory::{Entry, EntryOrigin, EntryRole, Fingerprint, Inventory};
use slipway_policy::text::period::Period;
use std::collections::BTreeMap;

/// How long to wait for an earlier hook's pod to start, before assuming that it never will.
const START_TIMEOUT: Period = Period::seconds(30);

/// Puts the UID and fingerprint of a hook's new object into its inventory entry.
pub fn note_written(inventory: &mut Inventory, live: &Live, manager: &str, hook: &Hook) {
    if let Some(entry) = inventory.get_mut(&live.key) {
        entry.uid = Some(live.uid().to_owned());
        entry.applied = Some(Fingerprint::of(&hook.manifest.digest(), live, manager));
    }
}

impl HookRunner<'_> {
    pub(super) fn applier(&self) -> Result<Applier, Failure> {
        applier(&self.session.task, self.applying)
    }

    /// Looks up the API for the key's kind. Returns `None` if the cluster does not serve the kind,
    /// and so has no such object.
    async fn api(&self, key: &ObjectKey) -> Result<Option<Api>, Failure> {
        let catalog = self.session.task.cluster.catalog_for([&key.kind].into()).await?;
        Ok(Api::find(&catalog, &key.kind))
    }

    pub(super) async fn read(&self, key: &ObjectKey) -> Result<Option<Object>, Failure> {
        let Some(api) = self.api(key).await? else { return Ok(None) };
        let read = self.session.task.cluster.get_key(&api, key).await;
        read.map_err(|error| error.into_failure(format!("read {key}")))
    }

    /// Adds or updates the inventory entry of a hook's object, before that is written or deleted.
    pub(super) fn add_intended_entry(
        &self,
        key: &ObjectKey,
        live: Option<&Live>,
        inventory: &mut Inventory,
    ) {
        let earlier = inventory.get(key);
        let mut entry = Entry::intended(earlier, key, live, &self.session.task.stack);
        entry.wave = earlier.map_or(0, |earlier| earlier.wave);
        entry.listing = if self.bundle.objects.contains_key(key) {
            EntryRole::Declared
        } else if self.bundle.tests.iter().any(|test| test.makes(key)) {
            EntryRole::Test
        } else {
            EntryRole::Hook
        };
        entry.phase =
            (self.schedule.occasion == HookOperation::Delete).then_some(Phase::DeleteHooks);
        inventory.insert(key.clone(), entry);
    }

    /// Waits for the stack's running hooks and deletes idle ones, so that the next hook runs alone.
    /// A hook that an earlier deploy gave up on may be halfway through a migration.
    pub(super) async fn wait_for_other_hooks(
        &self,
        moment: HookPhase,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let task = &self.session.task;
        let head = self.session.head().await;
        let mut brief = task.clone();
        brief.site.timeout = task.timeout.min(START_TIMEOUT);
        // A run is waited for at most twice: until it starts, and until it ends.
        let mut given_time_to_start = Vec::new();
        let mut awaited = Vec::new();
        let mut has_waited = true;
        while std::mem::take(&mut has_waited) {
            for HookObject { object, status } in hook_objects(task, inventory).await? {
                let key = object.key();
                let is_unresolved =
                    head.hooks().is_unresolved(&object) && !given_time_to_start.contains(&key);
                let status = if awaited.contains(&key) && !status.has_ended() {
                    RunStatus::Idle
                } else {
                    status
                };
                match status.overlap_action(is_unresolved && !awaited.contains(&key), moment) {
                    OverlapAction::GoOn => {}
                    OverlapAction::AwaitStart => {
                        wait_for_hook_end(&brief, &object, self.wait_options).await?;
                        given_time_to_start.push(key);
                        has_waited = true;
                    }
                    OverlapAction::Await => {
                        if !wait_for_hook_end(task, &object, self.wait_options).await? {
                            return Err(still_running_failure(&object));
                        }
                        awaited.push(key);
                        has_waited = true;
                    }
                    OverlapAction::Delete => {
                        inventory
                            .entry(key.clone())
                            .and_modify(|entry| entry.listing = EntryRole::Hook);
                        self.delete_or_warn(&[&key], inventory).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Deletes the Jobs and Pods of tests that the chart no longer has. A test with a random name
    /// would otherwise leave one after each deploy.
    pub async fn delete_earlier_tests(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        let is_spent = |entry: &&Entry| {
            entry.listing == EntryRole::Test
                && is_job_or_pod(&entry.key)
                && !self.bundle.tests.iter().any(|test| test.makes(&entry.key))
        };
        for key in Vec::from_iter(inventory.values().filter(is_spent).map(|it| it.key.clone())) {
            self.delete_or_warn(&[&key], inventory).await?;
        }
        Ok(())
    }

    /// Deletes what the hook's earlier runs have left, since a Job or a Pod can run again only by
    /// being recreated. Fails if its name is taken by an object that may not be replaced.
    pub(super) async fn delete_previous_runs(
        &self,
        hook: &Hook,
        key: &ObjectKey,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let task = &self.session.task;
        let starts_afresh = hook.is_deleted(DeletePolicy::BeforeCreation);
        let is_earlier_run = |it: &&ObjectKey| starts_afresh && hook.makes(it) && *it != key;
        for earlier in Vec::from_iter(inventory.keys().filter(is_earlier_run).cloned()) {
            self.delete_or_warn(&[&earlier], inventory).await?;
        }
        if self.bundle.objects.contains_key(key) {
            return Ok(());
        }
        let Some(object) = self.read(key).await? else {
            inventory.remove(key);
            return Ok(());
        };
        let live = Live::of(&object);
        let is_replaced = starts_afresh || is_job_or_pod(key);
        let may_adopt = self.applying.take_over
            || self.session.head().await.revisions().predates_first_deploy();
        match self.applier()?.ownership(&live) {
            _ if live.is_terminating() => {
                until_gone(task, &*task.cluster.catalog().await?, &live).await?;
                inventory.remove(key);
                return Ok(());
            }
            Ownership::Unclaimed if !was_made_as_hook(&live) => {
                return Err(Code::Conflict.because("an object of that name exists, and is no hook"));
            }
            Ownership::Unclaimed
                if !may_adopt || RunStatus::of(&object, &[]) == RunStatus::AtWork =>
            {
                let why = "another deployer's hook of that name exists; delete it, or once it has ended give --take-over";
                return Err(Code::Conflict.because(why));
            }
            Ownership::Unclaimed if is_replaced => self.adopt(&object, hook, inventory).await?,
            Ownership::Ours if is_replaced => self.add_intended_entry(key, Some(&live), inventory),
            Ownership::Foreign(other) if is_job_or_pod(key) => {
                return Err(Code::Conflict.because(format!("it belongs to stack {}", other.name)));
            }
            _ => return Ok(()),
        }
        match self.delete(&[key], inventory).await?.remove(key) {
            Some(keep_reason) if is_job_or_pod(key) => Err(Code::Blocked
                .because(format!("its last run cannot be deleted, since {keep_reason}"))),
            // The object is gone or, if it had to stay, will be updated in place.
            _ => Ok(()),
        }
    }

    /// Puts ownership marks on an object left by Helm's or Argo CD's run of the hook, so that the
    /// delete rules allow its deletion.
    async fn adopt(
        &self,
        object: &Object,
        hook: &Hook,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let task = &self.session.task;
        let applier = self.applier()?;
        let live = Live::of(object);
        self.add_intended_entry(&live.key, Some(&live), inventory);
        self.session.save(inventory, []).await?;
        let marked = mark(task, &applier, &live, EntryOrigin::Adopted)
            .await?
            .ok_or_else(contention_failure)?;
        note_written(inventory, &marked, &applier.manager, hook);
        Ok(())
    }

    /// Dry-runs a hook's object, records the intent, and applies it. Starts over if the object
    /// changes in between.
    pub(super) async fn write(
        &self,
        hook: &Hook,
        object: &Object,
        run: &HookRun,
        inventory: &mut Inventory,
    ) -> Result<Live, Failure> {
        let task = &self.session.task;
        let alone =
            Bundle { objects: [(object.key(), Manifest::of(object))].into(), ..Bundle::default() };
        let preflight = Preflight::new(task, &alone, self.applying)?;
        let applier = &preflight.applier;
        let waves = i32::MIN..=i32::MAX;
        for _ in 0..MAX_PASSES {
            let pass =
                preflight.pass(inventory, Some(&waves), &mut PriorInventory::Recorded).await?;
            pass.verdict(&alone, false)?;
            let Some(change) = pass.changes.first() else { continue };
            self.add_intended_entry(change.key, change.live.as_ref(), inventory);
            self.record(run, Some(inventory)).await?;
            let writer = ObjectWriter {
                task,
                applier,
                catalog: &pass.catalog,
                bundle: self.bundle,
                inventory,
            };
            let written = if change.is_unchanged() {
                change.live.clone()
            } else {
                Box::pin(writer.write(change)).await?
            };
            // If a create's response was lost, the next pass finds the object that it made.
            if let Some(live) = written {
                note_written(inventory, &live, &applier.manager, hook);
                return Ok(live);
            }
        }
        Err(contention_failure())
    }

    /// Deletes these hook objects, but never an ordinary object of the same name. Returns those
    /// that must stay, each with the reason.
    async fn delete(
        &self,
        keys: &[&ObjectKey],
        inventory: &mut Inventory,
    ) -> Result<BTreeMap<ObjectKey, KeepReason>, Failure> {
        let is_hooks = |entry: &&Entry| matches!(entry.listing, EntryRole::Hook | EntryRole::Test);
        let entries = keys.iter().filter_map(|key| inventory.get(key)).filter(is_hooks);
        let entries: Vec<Entry> = entries.cloned().collect();
        let reads: Vec<_> = entries.iter().map(|entry| self.read(&entry.key)).collect();
        let mut lives = Vec::new();
        for (entry, read) in entries.iter().zip(concurrently(reads).await) {
            lives.extend(read?.as_ref().map(Live::of).filter(|live| entry.is_same_object(live)));
        }
        let task = &self.session.task;
        let bundle = self.bundle;
        let replacements = Replacements { task, bundle, inventory, lives: &lives };
        let keep_reasons = Box::pin(replacements.delete()).await?.keep_reasons;
        let gone = entries.iter().filter(|entry| !keep_reasons.contains_key(&entry.key));
        if gone.filter_map(|entry| inventory.remove(&entry.key)).count() > 0 {
            self.session.save(inventory, []).await?;
        }
        Ok(keep_reasons)
    }

    pub(super) async fn delete_or_warn(
        &self,
        keys: &[&ObjectKey],
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        for (key, keep_reason) in self.delete(keys, inventory).await? {
            self.session
                .task
                .journal
                .warn(format!("the hook {key} was not deleted, since {keep_reason}"));
        }
        Ok(())
    }
}
