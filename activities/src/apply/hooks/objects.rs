//! Writing and deleting a hook's object, by the same preflight and the same rules as any other.

use super::Hooks;
use crate::apply::preflight::{MOST_PASSES, Preflight, applier, contended};
use crate::apply::write::Writer;
use crate::cluster::Api;
use crate::concurrently::concurrently;
use crate::hook_runs::{HookObject, await_end, hook_objects, still_at_work};
use crate::marking::mark;
use crate::removal::{Replacements, until_gone};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::preflight::Past;
use slipway_policy::apply::{Applier, Ownership};
use slipway_policy::bundle::{Bundle, Manifest};
use slipway_policy::hook::{
    Clearance, DeletePolicy, Hook, HookRun, Moment, Occasion, RunStatus, is_run, was_made_as_hook,
};
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::{Entry, Fingerprint, Inventory, Listing, Origin};
use slipway_policy::live::Live;
use slipway_policy::object::Object;
use slipway_policy::period::Period;
use slipway_policy::removal::{Hold, Phase};
use std::collections::BTreeMap;

/// How long another's hook may take to start, before it is taken for one that never will.
const START_TIMEOUT: Period = Period::seconds(30);

pub fn note_written(inventory: &mut Inventory, live: &Live, manager: &str, hook: &Hook) {
    if let Some(entry) = inventory.get_mut(&live.key) {
        entry.uid = Some(live.uid().to_owned());
        entry.applied = Some(Fingerprint::of(&hook.manifest.digest(), live, manager));
    }
}

impl Hooks<'_> {
    pub(super) fn applier(&self) -> Result<Applier, Failure> {
        applier(&self.session.task, self.applying)
    }

    /// None if the cluster does not serve the kind, and so has no such object.
    async fn api(&self, key: &ObjectKey) -> Result<Option<Api>, Failure> {
        let catalog = self.session.task.cluster.catalog_for([&key.kind].into()).await?;
        Ok(Api::find(&catalog, &key.kind))
    }

    pub(super) async fn read(&self, key: &ObjectKey) -> Result<Option<Object>, Failure> {
        let Some(api) = self.api(key).await? else { return Ok(None) };
        let read = self.session.task.cluster.get_key(&api, key).await;
        read.map_err(|error| error.during(format!("read {key}")))
    }

    fn intend(&self, key: &ObjectKey, live: Option<&Live>, inventory: &mut Inventory) {
        let earlier = inventory.get(key);
        let mut entry = Entry::intended(earlier, key, live, &self.session.task.stack);
        entry.wave = earlier.map_or(0, |earlier| earlier.wave);
        entry.listing = if self.bundle.objects.contains_key(key) {
            Listing::Declared
        } else if self.bundle.tests.iter().any(|test| test.makes(key)) {
            Listing::Test
        } else {
            Listing::Hook
        };
        entry.phase = (self.schedule.occasion == Occasion::Delete).then_some(Phase::DeleteHooks);
        inventory.insert(key.clone(), entry);
    }

    /// Makes sure that no other hook of the stack runs beside the one that is about to start. One
    /// that a deploy has given up on may be halfway through a migration.
    pub(super) async fn clear_the_way(
        &self,
        moment: Moment,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let (task, head) = (&self.session.task, self.session.head().await);
        let mut brief = task.clone();
        brief.site.timeout = task.timeout.min(START_TIMEOUT);
        // A run is waited for at most twice: until it starts, and until it ends.
        let (mut given_time_to_start, mut awaited) = (Vec::new(), Vec::new());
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
                match status.clearance(is_unresolved && !awaited.contains(&key), moment) {
                    Clearance::GoOn => {}
                    Clearance::AwaitStart => {
                        await_end(&brief, &object, self.patience).await?;
                        given_time_to_start.push(key);
                        has_waited = true;
                    }
                    Clearance::Await => {
                        if !await_end(task, &object, self.patience).await? {
                            return Err(still_at_work(&object));
                        }
                        awaited.push(key);
                        has_waited = true;
                    }
                    Clearance::Delete => {
                        inventory
                            .entry(key.clone())
                            .and_modify(|entry| entry.listing = Listing::Hook);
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
            entry.listing == Listing::Test
                && is_run(&entry.key)
                && !self.bundle.tests.iter().any(|test| test.makes(&entry.key))
        };
        for key in Vec::from_iter(inventory.values().filter(is_spent).map(|it| it.key.clone())) {
            self.delete_or_warn(&[&key], inventory).await?;
        }
        Ok(())
    }

    /// Deletes what earlier runs have left. A Job or a Pod cannot run again in any other way.
    pub(super) async fn make_room(
        &self,
        hook: &Hook,
        key: &ObjectKey,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let (task, starts_afresh) =
            (&self.session.task, hook.is_deleted(DeletePolicy::BeforeCreation));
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
        let (live, is_replaced) = (Live::of(&object), starts_afresh || is_run(key));
        let may_adopt =
            self.applying.take_over || self.session.head().await.revisions().began_elsewhere();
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
            Ownership::Ours if is_replaced => self.intend(key, Some(&live), inventory),
            Ownership::Foreign(other) if is_run(key) => {
                return Err(Code::Conflict.because(format!("it belongs to stack {}", other.name)));
            }
            _ => return Ok(()),
        }
        match self.delete(&[key], inventory).await?.remove(key) {
            Some(hold) if is_run(key) => {
                Err(Code::Blocked.because(format!("its last run cannot be deleted, since {hold}")))
            }
            // It is updated in place.
            _ => Ok(()),
        }
    }

    /// Marks what Helm's or Argo CD's last run has left, so that its delete has a proof.
    async fn adopt(
        &self,
        object: &Object,
        hook: &Hook,
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        let (task, applier, live) = (&self.session.task, self.applier()?, Live::of(object));
        self.intend(&live.key, Some(&live), inventory);
        self.session.save(inventory, []).await?;
        let marked = mark(task, &applier, &live, Origin::Adopted).await?.ok_or_else(contended)?;
        note_written(inventory, &marked, &applier.manager, hook);
        Ok(())
    }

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
        let (applier, waves) = (&preflight.applier, i32::MIN..=i32::MAX);
        for _ in 0..MOST_PASSES {
            let pass = preflight.pass(inventory, Some(&waves), &mut Past::Recorded).await?;
            pass.verdict(&alone, false)?;
            let Some(change) = pass.changes.first() else { continue };
            self.intend(change.key, change.live.as_ref(), inventory);
            self.record(run, Some(inventory)).await?;
            let writer =
                Writer { task, applier, catalog: &pass.catalog, bundle: self.bundle, inventory };
            let written = match change.is_unchanged() {
                true => change.live.clone(),
                false => Box::pin(writer.write(change)).await?,
            };
            // A create whose answer was lost finds its own object at the next pass.
            if let Some(live) = written {
                note_written(inventory, &live, &applier.manager, hook);
                return Ok(live);
            }
        }
        Err(contended())
    }

    /// Only hooks' own objects go, never an ordinary one of the same name. Returns those that stay.
    async fn delete(
        &self,
        keys: &[&ObjectKey],
        inventory: &mut Inventory,
    ) -> Result<BTreeMap<ObjectKey, Hold>, Failure> {
        let is_hooks = |entry: &&Entry| matches!(entry.listing, Listing::Hook | Listing::Test);
        let entries = keys.iter().filter_map(|key| inventory.get(key)).filter(is_hooks);
        let entries: Vec<Entry> = entries.cloned().collect();
        let reads: Vec<_> = entries.iter().map(|entry| self.read(&entry.key)).collect();
        let mut lives = Vec::new();
        for (entry, read) in entries.iter().zip(concurrently(reads).await) {
            lives.extend(read?.as_ref().map(Live::of).filter(|live| entry.is_same_object(live)));
        }
        let (task, bundle) = (&self.session.task, self.bundle);
        let replacements = Replacements { task, bundle, inventory, lives: &lives };
        let holds = Box::pin(replacements.delete()).await?.holds;
        let gone = entries.iter().filter(|entry| !holds.contains_key(&entry.key));
        if gone.filter_map(|entry| inventory.remove(&entry.key)).count() > 0 {
            self.session.save(inventory, []).await?;
        }
        Ok(holds)
    }

    pub(super) async fn delete_or_warn(
        &self,
        keys: &[&ObjectKey],
        inventory: &mut Inventory,
    ) -> Result<(), Failure> {
        for (key, hold) in self.delete(keys, inventory).await? {
            self.session.task.journal.warn(format!("the hook {key} was not deleted, since {hold}"));
        }
        Ok(())
    }
}
