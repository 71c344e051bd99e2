//! The gates of RGDs and CRDs: nothing of their kind may remain.

use super::Removal;
use super::contents::is_orphan;
use super::namespaces::in_doubt;
use super::settle::Clearance;
use crate::cluster::{Api, Error, Filter, found};
use crate::survey::unserved_doubt;
use slipway_contract::failure::Failure;
use slipway_policy::identity::{CRD, GroupKind, NAMESPACE, ObjectKey, RGD};
use slipway_policy::inventory::{Entry, Origin};
use slipway_policy::kro::{self, graph};
use slipway_policy::lineage;
use slipway_policy::live::Live;
use slipway_policy::marks;
use slipway_policy::removal::{Hold, Phase};
use std::time::Duration;

/// How long an object with an owner may take to follow that owner, or an RGD to finish going.
const COLLECTION: Duration = Duration::from_secs(30);

impl Removal<'_> {
    /// Notes the CRD of each RGD that is about to go: afterwards nothing else would lead to it.
    pub(super) async fn record_generated_crds(
        &mut self,
        present: &[Live],
        absent: &[ObjectKey],
    ) -> Result<(), Failure> {
        self.hold_behind_what_stays(Phase::Rgds, present);
        let was_ours = |key: &&ObjectKey| {
            self.inventory
                .get(key)
                .is_some_and(|entry| entry.origin == Origin::Created && entry.uid.is_some())
        };
        // Its other holders may leave at any moment, and then it is this stack that removes it.
        let may_be_left_to_us = |live: &Live| {
            let stack = &self.task.stack;
            marks::creator(live).is_some() && !marks::other_holders(live, stack).is_empty()
        };
        let rgds: Vec<ObjectKey> = present
            .iter()
            .filter(|live| self.may_go(live) || may_be_left_to_us(live))
            .map(|live| &live.key)
            .chain(absent.iter().filter(was_ours))
            .cloned()
            .collect();
        for rgd in rgds {
            let filter = Filter::default().labelled(format!("{}={}", kro::RGD_NAME, rgd.name));
            let crds = match self.task.cluster.list_live(&Api::known(CRD), &filter).await {
                Err(error) if error.has_code(403) => {
                    self.task.journal.warn(format!("the CRD of {rgd} stays: {error}"));
                    continue;
                }
                listed => listed.map_err(|error| error.during(format!("find the CRD of {rgd}")))?,
            };
            let kind = self.inventory.get(&rgd).and_then(|entry| entry.defines.clone());
            let name = kind
                .as_ref()
                .and_then(|kind| self.catalog.get(kind))
                .map(|resource| resource.crd_name());
            for crd in crds.iter().filter(|crd| Some(&crd.key.name) == name.as_ref()) {
                let entry = Entry::new(crd.key.clone(), Origin::GeneratedBy(rgd.name.clone()));
                let entry = Entry {
                    uid: Some(crd.uid().to_owned()),
                    defines: kind.clone(),
                    phase: Some(Phase::Crds),
                    ..entry
                };
                self.inventory.entry(crd.key.clone()).or_insert(entry);
            }
        }
        self.save().await
    }

    /// RGDs and CRDs wait for the stack's own namespaces. The teardown's access waits for everything.
    pub(super) fn hold_behind_what_stays(&mut self, phase: Phase, present: &[Live]) {
        let is_in_the_way = |entry: &&Entry| {
            entry.phase.is_some_and(|own| own < phase)
                && (phase == Phase::Access || entry.key.is(NAMESPACE))
        };
        if let Some(first) = self.inventory.values().find(is_in_the_way) {
            self.holds.extend(
                present.iter().map(|live| (live.key.clone(), Hold::After(first.key.clone()))),
            );
        }
    }

    pub(super) async fn clear_kind_definition(
        &self,
        definition: &Live,
    ) -> Result<Clearance, Failure> {
        if self.keep_crds && definition.key.is(CRD) {
            return Ok(Clearance::Stay(Hold::KeepCrds));
        }
        let Some(kind) =
            self.inventory.get(&definition.key).and_then(|entry| entry.defines.as_ref())
        else {
            return Ok(Clearance::Stay(Hold::Doubt(
                "the kind that it defines is not known".to_owned(),
            )));
        };
        let verdict = async {
            if definition.key.is(CRD)
                && let Some(claimant) = self.claimant(kind).await?
            {
                let rgd = claimant.key.clone();
                let is_leaving = claimant.is_terminating() || self.inventory.contains_key(&rgd);
                return Ok(Clearance::Stay(if is_leaving {
                    Hold::After(rgd)
                } else {
                    Hold::ClaimedBy(rgd)
                }));
            }
            // Last, so that as little time as can be passes between this look and the delete.
            let remaining = self.remaining(kind, |_| true).await?;
            Ok(match remaining.iter().all(Live::is_terminating) {
                true if remaining.is_empty() || self.is_preview() => Clearance::Go(Vec::new()),
                true => Clearance::Awaiting(remaining),
                false => Clearance::Stay(Hold::InUse(
                    remaining.into_iter().map(|live| live.key).collect(),
                )),
            })
        };
        verdict.await.or_else(|error| in_doubt(error, definition))
    }

    /// The objects of a kind, anywhere, that `counts`. Those on their way out are waited for.
    pub(super) async fn remaining(
        &self,
        kind: &GroupKind,
        counts: impl Fn(&Live) -> bool + Send + Sync,
    ) -> Result<Vec<Live>, Error> {
        let task = self.task;
        let Some(api) = Api::find(&self.catalog, kind) else {
            return unserved_doubt(&task.cluster, &self.catalog, kind)
                .await
                .map_or(Ok(Vec::new()), Err);
        };
        let wait = task.wait(format!("none of {kind}"));
        loop {
            let mut objects = match found(task.cluster.list_live(&api, &Filter::default()).await)? {
                Some(objects) => objects,
                None => {
                    let fresh = task.cluster.catalog().await.map_err(Error::Halted)?;
                    let doubt = unserved_doubt(&task.cluster, &fresh, kind).await;
                    doubt
                        .or(fresh.get(kind).map(|_| {
                            Error::doubt(format!("the objects of {kind} could not be listed"))
                        }))
                        .map_or(Ok(Vec::new()), Err)?
                }
            };
            if self.is_preview() {
                let mut going = self.going.clone();
                lineage::add_descendants(&mut going, &objects);
                objects.retain(|live| !going.contains(live.uid()) && counts(live));
                return Ok(objects);
            }
            objects.retain(&counts);
            let mut is_leaving = !objects.is_empty();
            for live in objects.iter().filter(|live| !live.is_terminating()) {
                is_leaving = is_leaving
                    && wait.elapsed() < COLLECTION
                    && is_orphan(task, &self.catalog, live).await?;
            }
            if !is_leaving || wait.is_over() {
                return Ok(objects);
            }
            task.journal.waiting_for(objects.iter().map(|live| format!("{} to go", live.key)));
            self.release_finalizers(&objects).await.map_err(Error::Halted)?;
            wait.pause().await;
        }
    }

    /// An RGD that would make the CRD again. One that is going is waited for, within bounds.
    async fn claimant(&self, kind: &GroupKind) -> Result<Option<Live>, Error> {
        let Some(api) = Api::find(&self.catalog, &RGD.into()) else { return Ok(None) };
        let wait = self.task.wait(format!("no RGD of {kind}"));
        loop {
            let mut rgds =
                found(self.task.cluster.list(&api, &Filter::default()).await)?.unwrap_or_default();
            rgds.retain(|rgd| {
                graph::generated_kind(rgd).as_ref() == Some(kind) && !self.going.contains(rgd.uid())
            });
            let first = rgds.iter().map(Live::of).min_by_key(Live::is_terminating);
            if !first.as_ref().is_some_and(Live::is_terminating)
                || wait.is_over()
                || wait.elapsed() > COLLECTION
            {
                return Ok(first);
            }
            if self.is_preview() {
                return Ok(None);
            }
            wait.pause().await;
        }
    }
}
