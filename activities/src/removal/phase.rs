//! One phase: judge, delete in groups, and wait until each group is really gone.

use super::Removal;
use super::settle::Fate;
use crate::concurrently::concurrently;
use crate::journal::TOLD_SINGLY;
use crate::session::learn_secrets;
use crate::survey::survey;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::{Action, Item};
use slipway_policy::identity::{NAMESPACE, ObjectKey, RGD};
use slipway_policy::inventory::{Entry, Origin};
use slipway_policy::live::Live;
use slipway_policy::record::Verb;
use slipway_policy::removal::{Hold, Phase, Tier, may_delete};
use slipway_policy::text::counted;
use std::collections::{BTreeMap, BTreeSet};

impl Removal<'_> {
    /// A preview goes on past a blocker, so that it shows all that a confirmation would cover.
    pub(super) async fn run_all(mut self, leaving: &BTreeSet<ObjectKey>) -> Result<(), Failure> {
        let (mut next, mut verdict) = (self.lay_out(leaving).await?, Ok(()));
        while let Some(phase) = next {
            match self.run(phase).await {
                Err(failure) if self.is_preview() && failure.code == Code::Blocked => {
                    verdict = verdict.and(Err(failure))
                }
                result => result?,
            }
            next = self.phase_after(Some(phase));
        }
        verdict
    }

    pub(super) async fn run(&mut self, phase: Phase) -> Result<(), Failure> {
        (self.phase, self.holds) = (Some(phase), BTreeMap::new());
        let result = self.work_through(phase).await;
        let saved = self.save().await;
        result.and(saved)?;
        let obstacles = std::mem::take(&mut self.obstacles);
        if obstacles.is_empty() {
            return Ok(());
        }
        if let Some(session) = self.session {
            learn_secrets(self.task, &session.head().await, &self.saved).await?;
        }
        Err(Code::Blocked
            .because(format!(
                "blocked while deleting {}; nothing that comes later was touched",
                phase.noun()
            ))
            .showing(obstacles))
    }

    /// Whether the work must stop at what is in the way.
    pub(super) fn is_stopped(&self) -> bool {
        !self.obstacles.is_empty() && !self.is_preview()
    }

    async fn work_through(&mut self, phase: Phase) -> Result<(), Failure> {
        if !matches!(phase, Phase::Objects | Phase::Access) {
            self.catalog = self.task.cluster.catalog().await?;
        }
        let (present, absent) = self.look_up(phase).await?;
        self.task.journal.begin(format!("deleting {}", phase.noun()), present.len());
        match phase {
            Phase::Operators | Phase::DefinitionOperators => {
                self.check_operators(phase, &present).await?
            }
            Phase::Objects if !self.is_preview() => self.find_podless(&present).await,
            Phase::Rgds => self.record_generated_crds(&present, &absent).await?,
            Phase::Crds => self.hold_behind_what_stays(phase, &present),
            Phase::Access if self.verb == Verb::Teardown => {
                self.hold_access_together(&present).await?
            }
            _ => {}
        }
        for key in absent {
            self.after_it_is_gone(&key).await?;
        }
        if phase == Phase::CustomResources {
            return self.remove_custom_resources(present).await;
        }
        self.remove_in_order(present).await
    }

    /// The objects of this phase that exist, and those that certainly do not.
    pub(super) async fn look_up(
        &mut self,
        phase: Phase,
    ) -> Result<(Vec<Live>, Vec<ObjectKey>), Failure> {
        let keys: BTreeSet<ObjectKey> = self
            .inventory
            .values()
            .filter(|entry| entry.phase == Some(phase))
            .map(|entry| entry.key.clone())
            .collect();
        let seen = survey(self.task, &self.catalog, keys.iter().collect()).await?;
        let absent = keys
            .into_iter()
            .filter(|key| !seen.live.contains_key(key) && !seen.doubts.contains_key(key))
            .collect();
        for (key, doubt) in seen.doubts {
            self.cannot(Action::Blocked.on(&key).because(Hold::Doubt(doubt.to_string())));
        }
        Ok((seen.live.into_values().collect(), absent))
    }

    /// An object that cannot be read or deleted is in the way, unless it is to be let go.
    pub(super) fn cannot(&mut self, item: Item) {
        if self.escapes.forget {
            self.task.journal.escaped("--forget", format!("let go of {}", item.key));
            self.let_go(&item.key);
            return self.task.journal.add(Item { action: Action::Retained, ..item });
        }
        self.block(item);
    }

    pub(super) fn block(&mut self, item: Item) {
        self.obstacles.push(format!("{}: {}", item.key, item.reason));
        self.task.journal.add(item);
    }

    pub(super) fn may_go(&self, live: &Live) -> bool {
        self.inventory.get(&live.key).is_some_and(|entry| {
            entry.phase.is_some() && may_delete(&self.task.stack, entry, live).is_ok()
        })
    }

    pub(super) async fn remove_in_order(&mut self, objects: Vec<Live>) -> Result<(), Failure> {
        let mut groups: BTreeMap<_, Vec<Live>> = BTreeMap::new();
        for live in objects {
            groups
                .entry(Tier::turn(
                    &live,
                    self.inventory.get(&live.key).map_or(0, |entry| entry.wave),
                ))
                .or_default()
                .push(live);
        }
        let mut must_stop = self.is_stopped();
        for ((.., tier), group) in groups {
            if must_stop {
                break;
            }
            let is_gone = self.remove_together(group).await?;
            // Neither a slow CRD nor an ordinary object's denied delete holds up its phase.
            must_stop = (!is_gone && !self.is_best_effort())
                || (self.is_stopped() && tier < Tier::Workloads);
        }
        Ok(())
    }

    /// Returns false if something is still there when the time is up.
    async fn remove_together(&mut self, group: Vec<Live>) -> Result<bool, Failure> {
        let denied = self.foresee_denials(&group).await;
        let fates = concurrently(group.iter().map(|live| self.settle(live, &denied))).await;
        let (mut doomed, mut lingering, mut failure) = (Vec::new(), Vec::new(), Ok(()));
        for (first_seen, fate) in group.into_iter().zip(fates) {
            match fate {
                Ok(Fate::Deleted { live, is_gone, occupants }) => {
                    lingering.extend((!is_gone).then(|| (*live).clone()));
                    doomed.push((live, occupants));
                }
                Ok(Fate::Vanished) => self.after_it_is_gone(&first_seen.key).await?,
                Ok(Fate::Kept { hold, is_let_go }) => self.retain(&first_seen, &hold, is_let_go),
                Ok(Fate::Denied(why)) => {
                    self.cannot(Action::Blocked.on_live(&first_seen).because(why))
                }
                Ok(Fate::Awaiting(objects)) => self.report_stuck(objects).await,
                Err(error) => failure = failure.and(Err(error)),
            }
        }
        if self.is_preview() {
            let fresh =
                doomed.iter().map(|(live, _)| &**live).filter(|live| !live.is_terminating());
            self.release_finalizers(&fresh.cloned().collect::<Vec<_>>()).await?;
        }
        let stuck = if failure.is_ok() { self.see_off(lingering).await? } else { lingering };
        let is_quiet = doomed.len() > TOLD_SINGLY;
        let stuck: BTreeSet<&str> = stuck.iter().map(Live::uid).collect();
        doomed.retain(|(live, _)| !stuck.contains(live.uid()));
        for (live, occupants) in &doomed {
            self.count_as_deleted(live, "", is_quiet);
            occupants.iter().for_each(|occupant| {
                self.count_as_deleted(occupant, &format!("it goes with {}", live.key), true)
            });
            self.after_it_is_gone(&live.key).await?;
        }
        if is_quiet && !self.is_preview() {
            self.task.journal.note(format!("deleted {}", counted(doomed.len(), "object")));
        }
        failure.map(|()| stuck.is_empty())
    }

    pub(super) fn count_as_deleted(&mut self, live: &Live, reason: &str, is_quiet: bool) {
        if self.going.insert(live.uid().to_owned()) {
            self.task.journal.add(Action::Delete.on_live(live).because(reason));
            if !is_quiet && !self.is_preview() {
                self.task.journal.note(format!("deleted {}", live.key));
            }
        }
    }

    /// An entry leaves the record only when its object, and all that kro left of it, is gone.
    async fn after_it_is_gone(&mut self, key: &ObjectKey) -> Result<(), Failure> {
        let children =
            self.inventory.get(key).map(|entry| entry.children.clone()).unwrap_or_default();
        if children.is_empty() || self.sweep(key, &children).await? {
            self.inventory.remove(key);
        }
        if key.is(NAMESPACE) {
            self.inventory.retain(|other, entry| {
                other.namespace() != Some(&key.name)
                    || !entry.children.is_empty()
                    || entry.phase.is_none()
            });
        }
        Ok(())
    }

    /// What `--forget` leaves in place must not go with a disposable namespace a phase later, so
    /// the stack gives up its right to that namespace's occupants too.
    fn let_go(&mut self, key: &ObjectKey) -> Option<Entry> {
        let home = key.namespace().filter(|_| self.escapes.forget);
        let home = home.map(|name| ObjectKey::of(NAMESPACE, None, name));
        if let Some(home) = home.and_then(|home| self.inventory.get_mut(&home)) {
            home.spares_occupants = true;
        }
        self.inventory.remove(key)
    }

    fn retain(&mut self, live: &Live, hold: &Hold, is_let_go: bool) {
        let journal = &self.task.journal;
        if is_let_go {
            let entry = self.let_go(&live.key);
            if live.key.is(RGD) && hold.ends_our_claim() {
                let generated = Origin::GeneratedBy(live.key.name.clone());
                self.inventory.retain(|_, entry| entry.origin != generated);
            }
            // The entry was only an intent, and this object was never the stack's.
            if *hold == Hold::Namesake
                && entry.is_some_and(|entry| entry.applied.is_none() && entry.uid.is_none())
            {
                return;
            }
            if self.escapes.forget && !hold.ends_our_claim() {
                journal.escaped("--forget", format!("let go of {}", live.key));
            }
        } else if matches!(hold, Hold::Occupied(_)) && self.verb == Verb::Teardown {
            journal.suggest(
                self.task.target.command("teardown", &[&"--delete-occupants", &live.key.name]),
            );
        }
        journal.add(Action::Retained.on_live(live).because(hold));
        if !self.is_preview() {
            journal.note(format!("retained {}: {hold}", live.key));
        }
    }
}
