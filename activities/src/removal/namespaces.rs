//! The second gate of a namespace: it must be empty, or be one that goes with its occupants.

use super::Removal;
use super::contents::census;
use super::settle::Clearance;
use crate::cluster::Error;
use crate::survey::survey;
use slipway_contract::failure::Failure;
use slipway_policy::identity::{NAMESPACE, ObjectKey};
use slipway_policy::inventory::Entry;
use slipway_policy::kro;
use slipway_policy::lineage;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::removal::Hold;
use slipway_policy::removal::occupancy::anchors;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Doubt keeps the object. An outage says nothing about it, and fails the attempt.
pub fn in_doubt(error: Error, subject: &Live) -> Result<Clearance, Failure> {
    if error.is_outage() {
        return Err(error.during(format!("check whether {} may go", subject.key)));
    }
    Ok(Clearance::Stay(Hold::Doubt(error.to_string())))
}

impl Removal<'_> {
    fn is_named_for_its_occupants(&self, namespace: &Live) -> bool {
        self.escapes.delete_occupants.iter().any(|name| name.as_str() == namespace.key.name)
    }

    pub(super) fn takes_occupants(&self, namespace: &Live) -> bool {
        let may_take = self.inventory.get(&namespace.key).is_some_and(Entry::may_take_occupants);
        (may_take && namespace.label(marks::DISPOSABLE) == Some("true"))
            || self.is_named_for_its_occupants(namespace)
    }

    pub(super) async fn clear_namespace(
        &self,
        namespace: &Live,
        may_wait: bool,
    ) -> Result<Clearance, Failure> {
        let (task, mut seen) = (self.task, BTreeMap::new());
        let wait = task.wait(format!("empty {}", namespace.key));
        let mut catalog = self.catalog.clone();
        // Only where nothing can be waited for are the stack's own later objects taken as gone.
        let is_going = |live: &Live| !may_wait && self.may_go(live) && self.is_still_to_come(live);
        loop {
            let census =
                match census(task, &catalog, &namespace.key.name, is_going, &mut seen, &self.going)
                    .await
                {
                    Ok(census) => census,
                    Err(error) => return in_doubt(error, namespace),
                };
            if self.takes_occupants(namespace) {
                return self.clear_occupants(namespace, census.occupants).await;
            }
            if !census.occupants.is_empty() {
                return Ok(Clearance::Stay(Hold::Occupied(
                    roots_first(census.occupants).iter().map(|live| live.key.to_string()).collect(),
                )));
            }
            if census.departing.is_empty() || !may_wait {
                return Ok(Clearance::Go(Vec::new()));
            }
            if wait.is_over() {
                return Ok(Clearance::Awaiting(census.departing));
            }
            task.journal
                .waiting_for(census.departing.iter().map(|live| format!("{} to go", live.key)));
            self.release_finalizers(&census.departing).await?;
            // Watching the few that are leaving is cheaper than listing every kind again.
            let _ = tokio::time::timeout(
                Duration::from_secs(3),
                self.poll_until_gone(&census.departing, &wait),
            )
            .await;
            catalog = task.cluster.catalog().await?;
        }
    }

    /// Whether its phase has not been run, so that it has not been retained.
    fn is_still_to_come(&self, live: &Live) -> bool {
        self.inventory.get(&live.key).and_then(|entry| entry.phase) >= self.phase
    }

    async fn clear_occupants(
        &self,
        namespace: &Live,
        occupants: Vec<Live>,
    ) -> Result<Clearance, Failure> {
        let is_named = self.is_named_for_its_occupants(namespace);
        let listed = self.escapes.listed_occupants.as_ref().filter(|_| is_named);
        let uids: BTreeSet<&str> = occupants.iter().map(Live::uid).collect();
        let mut anchored = Vec::new();
        for live in &occupants {
            // What a controller makes and remakes is covered by its owner's place on the list.
            let has_owner_here = lineage::parents(live).iter().any(|uid| uids.contains(uid));
            let is_listed = self.is_approved(live)
                && listed.is_none_or(|listed| listed.iter().any(|uid| uid == live.uid()));
            let is_unlisted = !has_owner_here && !is_listed;
            let why = anchors(
                live,
                &self.task.stack,
                !is_named && self.inventory.contains_key(&live.key),
            );
            let why = why.or_else(|| {
                is_unlisted.then(|| "it was not on the list that was confirmed".to_owned())
            });
            anchored.extend(why.map(|why| format!("{} ({why})", live.key)));
        }
        let is_elsewhere = |child: &ObjectKey| child.namespace() != Some(&namespace.key.name);
        for instance in occupants.iter().filter(|live| kro::is_instance(live)) {
            match self.guard().collateral(instance, is_elsewhere).await {
                Ok(lines) => anchored.extend(lines),
                Err(error) => return in_doubt(error, namespace),
            }
        }
        if !anchored.is_empty() {
            return Ok(Clearance::Stay(Hold::Occupied(anchored)));
        }
        if is_named {
            self.task.journal.escaped(
                format!("--delete-occupants {}", namespace.key.name),
                format!("{} goes with its occupants", namespace.key),
            );
        }
        Ok(Clearance::Go(roots_first(occupants)))
    }

    /// Deletes the finalized occupants of namespaces that go with theirs, while the controllers
    /// that must finalize them still run.
    pub(super) async fn remove_finalized_occupants(&mut self) -> Result<(), Failure> {
        let keys = self
            .inventory
            .values()
            .filter(|entry| entry.key.is(NAMESPACE) && entry.phase.is_some())
            .map(|entry| &entry.key)
            .collect();
        let namespaces = survey(self.task, &self.catalog, keys).await?.live;
        let mut lingering = Vec::new();
        for namespace in
            namespaces.values().filter(|live| self.takes_occupants(live) && !live.is_terminating())
        {
            let Clearance::Go(occupants) = self.clearance(namespace, false).await? else {
                continue;
            };
            for live in occupants.into_iter().filter(Live::awaits_operator) {
                self.delete_unrecorded(&live, |_| true).await?;
                lingering.push((live, namespace.key.clone()));
            }
        }
        let stuck = if self.is_preview() {
            Vec::new()
        } else {
            self.see_off(lingering.iter().map(|(live, _)| live.clone()).collect()).await?
        };
        for (live, namespace) in lingering
            .iter()
            .filter(|(live, _)| !stuck.iter().any(|other| other.uid() == live.uid()))
        {
            self.count_as_deleted(live, &format!("it goes with {namespace}"), false);
        }
        Ok(())
    }

    /// Deletes an object whose proof is not its entry. Should it change meanwhile, it must have
    /// gained no mark against deletion, and `still_holds` must say that the proof stands.
    pub(super) async fn delete_unrecorded(
        &self,
        judged: &Live,
        still_holds: impl Fn(&Live) -> bool + Send,
    ) -> Result<(), Failure> {
        let (api, mut live) = (self.api(&judged.key.kind)?, judged.clone());
        let failed = |error: Error| error.during(format!("delete {}", judged.key));
        let objection = |live: &Live| kro::marked_against_deletion(live, &self.task.stack);
        for _ in 0..10 {
            match self.delete(&api, &live).await {
                Err(error) if error.has_code(409) => {}
                other => return other.map(drop).map_err(failed),
            }
            match self.task.cluster.get_live(&api, &judged.key).await.map_err(failed)? {
                Some(now)
                    if now.uid() == judged.uid()
                        && objection(&now) == objection(judged)
                        && still_holds(&now) =>
                {
                    live = now
                }
                _ => break,
            }
        }
        Ok(())
    }
}

/// A Deployment says more to a person than its pods do.
fn roots_first(mut objects: Vec<Live>) -> Vec<Live> {
    objects.sort_by_key(|live| !lineage::parents(live).is_empty());
    objects
}
