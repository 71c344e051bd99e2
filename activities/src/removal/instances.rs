//! Custom resources, and what it takes to delete a kro instance safely and wholly.

use super::Removal;
use crate::cluster::{Api, Error};
use crate::family::{self, Child};
use crate::survey::survey;
use slipway_contract::failure::Failure;
use slipway_contract::item::Action;
use slipway_policy::identity::{CRD, GroupKind, ObjectKey};
use slipway_policy::inventory::Known;
use slipway_policy::kro;
use slipway_policy::live::Live;
use slipway_policy::period::Period;
use slipway_policy::record::Verb;
use slipway_policy::removal::Hold;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How long a new instance is given to get kro's finalizer, and how new it must be for that.
const FINALIZER_PATIENCE: Duration = Duration::from_secs(10);
const NEW: Period = Period::seconds(60);
/// How long after a delete kro may still bring an instance back.
const GHOST_WATCH: Duration = Duration::from_secs(2);

impl Removal<'_> {
    pub(super) async fn remove_custom_resources(
        &mut self,
        present: Vec<Live>,
    ) -> Result<(), Failure> {
        let generated = self.generated_kinds(&present).await;
        let (mut first, mut contesting, mut unfinalized) = (Vec::new(), Vec::new(), Vec::new());
        for live in present {
            if !self.may_go(&live)
                || !(kro::is_instance(&live) || generated.contains(&live.key.kind))
            {
                first.push(live);
                continue;
            }
            let live = self.once_finalized(live).await?;
            unfinalized.extend((!kro::has_finalizer(&live)).then(|| live.key.clone()));
            // The rightful owner of a contested child may be leaving too. Then it goes first.
            if self.vet(&live).await?.is_empty() { first.push(live) } else { contesting.push(live) }
        }
        self.spread_holds(&first).await?;
        self.save().await?;
        self.remove_in_order(first).await?;
        for live in contesting.iter().filter(|_| !self.is_stopped()).cloned().collect::<Vec<_>>() {
            let contested = self.vet(&live).await?;
            self.save().await?;
            for child in contested {
                let (owner, child) = (kro::owner_in_words(&child), child.key);
                let why = format!(
                    "it contests {child} with {owner}, and kro would delete that child; first edit this instance so that it names another, or delete {owner}"
                );
                self.protect(&live, why, None);
            }
        }
        self.remove_in_order(contesting).await?;
        if !self.is_stopped() {
            self.lay_ghosts(&unfinalized).await?;
            self.remove_finalized_occupants().await?;
        }
        Ok(())
    }

    /// An instance that is held keeps the Namespace that it is in, and so the instance of which
    /// that is a child, whichever of the two was vetted first.
    async fn spread_holds(&mut self, objects: &[Live]) -> Result<(), Failure> {
        let mut held = 0;
        while held < self.holds.len() && self.obstacles.is_empty() {
            held = self.holds.len();
            for live in objects {
                if kro::is_instance(live)
                    && self.may_go(live)
                    && !self.holds.contains_key(&live.key)
                {
                    self.vet(live).await?;
                }
            }
        }
        Ok(())
    }

    /// An instance that kro has not touched yet is known only by its CRD.
    async fn generated_kinds(&self, present: &[Live]) -> BTreeSet<GroupKind> {
        let unmarked: BTreeSet<&GroupKind> = present
            .iter()
            .filter(|live| !kro::is_instance(live))
            .map(|live| &live.key.kind)
            .collect();
        let mut generated = BTreeSet::new();
        for resource in
            unmarked.into_iter().filter_map(|kind| self.catalog.get(kind)).collect::<Vec<_>>()
        {
            let crd = self
                .task
                .cluster
                .get_live(&Api::known(CRD), &ObjectKey::of(CRD, None, &resource.crd_name()))
                .await;
            if resource.kind.group == "kro.run"
                || crd.ok().flatten().is_some_and(|crd| crd.label(kro::RGD_NAME).is_some())
            {
                generated.insert(resource.kind.clone());
            }
        }
        generated
    }

    /// Deleted before it has kro's finalizer, an instance may come back.
    async fn once_finalized(&self, mut live: Live) -> Result<Live, Failure> {
        let (api, began) = (self.api(&live.key.kind)?, Instant::now());
        let is_new = live
            .meta
            .creation_timestamp
            .is_some_and(|born| Period::between(born, self.task.cluster.now()) < NEW);
        let is_bare = |live: &Live| !kro::has_finalizer(live) && !live.is_terminating();
        if !is_new || self.is_preview() || !is_bare(&live) {
            return Ok(live);
        }
        self.task.journal.note(format!("waiting for kro's finalizer on {}", live.key));
        while is_bare(&live) && began.elapsed() < FINALIZER_PATIENCE.min(self.task.timeout.0) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            match self
                .task
                .cluster
                .get_live(&api, &live.key)
                .await
                .map_err(|error| error.during(format!("read {}", live.key)))?
            {
                Some(now) => live = now,
                None => break,
            }
        }
        Ok(live)
    }

    /// Guards an instance and records its children. Returns the children that it contests.
    async fn vet(&mut self, instance: &Live) -> Result<Vec<Live>, Failure> {
        let read = async {
            let (cluster, catalog) = (&self.task.cluster, &self.catalog);
            let children = family::children(cluster, catalog, instance).await?;
            let contested =
                family::contested(cluster, catalog, instance, &children, &self.going).await?;
            Ok::<_, Error>((contested, children))
        };
        let (contested, children) = match read.await {
            Ok(found) => found,
            Err(error) if error.is_outage() => {
                return Err(error.during(format!("find the children of {}", instance.key)));
            }
            Err(error) => {
                self.protect(
                    instance,
                    format!("what kro would delete with it could not be checked: {error}"),
                    None,
                );
                return Ok(Vec::new());
            }
        };
        // Once it is terminating, kro is past stopping.
        let protected = if instance.is_terminating() {
            Vec::new()
        } else {
            self.guard().protected(&children).await?
        };
        for (child, why) in &protected {
            self.protect(
                instance,
                format!("kro would delete its child {}, but {why}", child.key),
                Some(&child.key),
            );
        }
        if !children.iter().all(|child| self.is_approved(&child.live)) {
            self.holds.insert(instance.key.clone(), Hold::NotApproved);
        }
        let is_held =
            self.holds.contains_key(&instance.key) || (!protected.is_empty() && !self.is_preview());
        // What is recorded is swept later, so a child that passed no guard must be ours to take.
        let is_sweepable = |Child { live, instance: parent }: &&Child| {
            let entry = self.inventory.get(&live.key);
            !instance.is_terminating()
                || kro::protection(live, parent, &self.task.stack, entry).is_none()
        };
        let found: Vec<Known> =
            children.iter().filter(is_sweepable).map(|child| Known::from(&child.live)).collect();
        if let Some(entry) = self.inventory.get_mut(&instance.key).filter(|_| !is_held) {
            let all: BTreeSet<Known> = entry.children.drain(..).chain(found).collect();
            entry.children = all.into_iter().collect();
        }
        Ok(if instance.is_terminating() || is_held { Vec::new() } else { contested })
    }

    /// Blocks at the instance or, with `--forget`, leaves it running.
    fn protect(&mut self, instance: &Live, why: String, child: Option<&ObjectKey>) {
        if self.escapes.forget {
            self.holds.insert(instance.key.clone(), Hold::Protects(why));
            return;
        }
        let Self { task, verb, .. } = self;
        match child {
            Some(child) if *verb == Verb::Teardown => {
                task.journal.suggest(task.target.command("teardown", &[&"--let-kro-delete", child]))
            }
            _ => {}
        }
        if *verb == Verb::Teardown {
            task.journal.suggest(task.target.command("teardown", &[&"--forget"]));
        }
        let escape =
            child.map(|child| format!("; --let-kro-delete {child} allows it")).unwrap_or_default();
        self.block(Action::Blocked.on_live(instance).because(why + &escape));
    }

    /// Deletes each instance that kro has made again, out of its own patch.
    async fn lay_ghosts(&mut self, keys: &[ObjectKey]) -> Result<(), Failure> {
        for _ in (0..5).filter(|_| !keys.is_empty() && !self.is_preview()).collect::<Vec<_>>() {
            tokio::time::sleep(GHOST_WATCH).await;
            let ghosts: Vec<Live> = survey(self.task, &self.catalog, keys.iter().collect())
                .await?
                .live
                .into_values()
                .filter(kro::is_ghost)
                .collect();
            if ghosts.is_empty() {
                break;
            }
            for ghost in &ghosts {
                self.task.journal.note(format!("kro made {} again; deleting that too", ghost.key));
                self.delete_unrecorded(&self.once_finalized(ghost.clone()).await?, kro::is_ghost)
                    .await?;
            }
            self.see_off(ghosts).await?;
        }
        Ok(())
    }
}
