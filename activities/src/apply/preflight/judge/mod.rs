//! Decides what applying each object would do, by a server-side dry run.

mod claims;
mod hazards;
mod update;

use super::kro::KroGuard;
use super::{Preflight, pass_on_warnings};
use crate::cluster::{Api, ApplyMode, Error};
use crate::concurrently::concurrently;
use crate::spans::{self, object_span};
use slipway_contract::failure::Failure;
use slipway_policy::apply::cause::Cause;
use slipway_policy::apply::change::{Change, Decision};
use slipway_policy::apply::edit::Findings;
use slipway_policy::apply::judge::{Pending, Round, should_retry};
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::Inventory;
use slipway_policy::object::Object;
use slipway_policy::refusal::Refusal;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tracing::Instrument;

/// The state that one round of concurrent dry runs shares.
struct Judge<'j, 'a> {
    preflight: &'j Preflight<'a>,
    round: Round<'j, 'a>,
    kro: KroGuard<'j>,
    releases: claims::Releases,
}

/// Why a dry run gave no result: the server refused the object, or the check itself failed.
enum Setback {
    Refusal(Refusal),
    Failure(Failure),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) if refusal.code != 429 => Self::Refusal(refusal),
            other => Self::Failure(other.during("check the bundle against the cluster")),
        }
    }
}

/// Dry-runs the changes that are in `due`, concurrently, and stores each one's decision.
pub async fn judge<'a>(
    preflight: &Preflight<'a>,
    catalog: &Arc<Catalog>,
    inventory: &Inventory,
    changes: &mut [Change<'a>],
    due: &BTreeSet<&'a ObjectKey>,
) -> Result<(), Failure> {
    let round = Round {
        applier: &preflight.applier,
        bundle: preflight.bundle,
        definers: &preflight.definers,
        expected: preflight.expected,
        catalog,
        inventory,
        pending: Pending::among(changes),
    };
    let kro = KroGuard::new(preflight, catalog, inventory);
    let judge = Judge { preflight, round, kro, releases: Default::default() };
    let decisions = changes
        .iter_mut()
        .filter(|change| due.contains(change.key))
        // Box each future only when it starts, since a bundle may have 100,000 objects.
        .map(|change| async { Box::pin(judge.decide(change)).await });
    concurrently(decisions).await.into_iter().collect()
}

impl<'a> Judge<'_, 'a> {
    async fn decide(&self, change: &mut Change<'a>) -> Result<(), Failure> {
        let _room = crate::memory::for_object(&change.manifest).await;
        let span = object_span(self.preflight.task, "check", change.key);
        let began = Instant::now();
        change.decision = loop {
            let mut refusal = match Box::pin(self.check(change)).instrument(span.clone()).await {
                Ok(decision) => break decision,
                Err(Setback::Failure(failure)) => return Err(failure),
                Err(Setback::Refusal(refusal)) => refusal,
            };
            if !should_retry(&self.round.weigh(change, &refusal), &refusal)
                || refusal.ends_retries(began.elapsed(), self.preflight.task.timeout.0)
            {
                break self.conclude(change, &refusal).await;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        if let Some(cause) = change.refusal() {
            spans::fail(&span, &self.preflight.task.journal.mask(cause.to_string()));
        }
        change.manifest.release();
        self.preflight.task.journal.advance(1);
        Ok(())
    }

    /// Turns the final refusal of a dry run into a decision.
    async fn conclude(&self, change: &Change<'a>, refusal: &Refusal) -> Decision<'a> {
        match self.round.weigh(change, refusal) {
            Decision::Refused(cause) if refusal.is_already_allocated() => {
                Decision::Refused(self.dropped_holder(change, refusal).await.unwrap_or(cause))
            }
            decision => decision,
        }
    }

    async fn check(&self, change: &mut Change<'a>) -> Result<Decision<'a>, Setback> {
        if let Some(cause) = self.stale_owner(change).await? {
            return Ok(Decision::Refused(cause));
        }
        if let Some(cause) = self.other_release(change).await.map_err(Setback::Failure)? {
            return Ok(Decision::Refused(cause));
        }
        self.warn_of_lockout(change).await;
        if let Some(decision) = self.round.before_dry_run(change) {
            return Ok(self.unknown_field(change).await.map_or(decision, Decision::Refused));
        }
        match Api::for_manifest(self.round.catalog, &change.manifest) {
            Some(api) if change.live.is_some() => self.dry_run_update(&api, change).await,
            Some(api) => self.dry_run_create(&api, change).await,
            None => Ok(self.round.unserved(change)),
        }
    }

    async fn dry_run_create(
        &self,
        api: &Api,
        change: &Change<'a>,
    ) -> Result<Decision<'a>, Setback> {
        let body = self.preflight.applier.creating(&change.manifest);
        let created = self.dry_run(api, &body, false).await?;
        if !self.round.restores_same_graph(change)
            && let Some(cause) = self.kro_objection(None, &created).await?
        {
            return Ok(Decision::Refused(cause));
        }
        Ok(self.round.create(change, Findings::of_created(&body, &created)))
    }

    async fn kro_objection(
        &self,
        current: Option<&Object>,
        edited: &Object,
    ) -> Result<Option<Cause>, Setback> {
        let objection = self.kro.check(current, edited).await.map_err(Setback::Failure)?;
        Ok(objection.map(|failure| Cause::KroWouldDelete(failure.message)))
    }

    async fn dry_run(&self, api: &Api, body: &Object, force: bool) -> Result<Object, Error> {
        let Preflight { task, applier, .. } = self.preflight;
        let reply = task
            .cluster
            .apply(api, body, &applier.manager, ApplyMode { force, dry_run: true })
            .await?;
        pass_on_warnings(task, body, &reply.warnings);
        reply.json()
    }
}
