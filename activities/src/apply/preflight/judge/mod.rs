//! Decides what applying each object would do, by a server-side dry run.

mod claims;
mod hazards;
mod update;

use super::kro::KroGuard;
use super::{Preflight, report_server_warnings};
use crate::cluster::{Api, ApplyMode, ClusterError};
use crate::concurrently::concurrently;
use crate::spans::{self, object_span};
use slipway_contract::failure::Failure;
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::apply::change::{Change, Decision};
use slipway_policy::apply::edit::DryRunFindings;
use slipway_policy::apply::judge::{DryRunRound, PendingWrites, should_retry};
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::kubernetes::refusal::Refusal;
use slipway_policy::stack::inventory::Inventory;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tracing::Instrument;

/// The state that one round of concurrent dry runs shares.
struct DryRunner<'j, 'a> {
    preflight: &'j Preflight<'a>,
    round: DryRunRound<'j, 'a>,
    kro: KroGuard<'j>,
    releases: claims::ReleaseExistenceCache,
}

/// Why a dry run gave no result: the server refused the object, or the check itself failed.
enum DryRunError {
    Refusal(Refusal),
    Failure(Failure),
}

impl From<ClusterError> for DryRunError {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Refused(refusal) if refusal.code != 429 => Self::Refusal(refusal),
            other => Self::Failure(other.into_failure("check the bundle against the cluster")),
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
    let round = DryRunRound {
        applier: &preflight.applier,
        bundle: preflight.bundle,
        definers: &preflight.definers,
        expected: preflight.expected,
        catalog,
        inventory,
        pending: PendingWrites::among(changes),
    };
    let kro = KroGuard::new(preflight, catalog, inventory);
    let judge = DryRunner { preflight, round, kro, releases: Default::default() };
    let decisions = changes
        .iter_mut()
        .filter(|change| due.contains(change.key))
        // Box each future only when it starts, since a bundle may have 100,000 objects.
        .map(|change| async { Box::pin(judge.decide(change)).await });
    concurrently(decisions).await.into_iter().collect()
}

impl<'a> DryRunner<'_, 'a> {
    async fn decide(&self, change: &mut Change<'a>) -> Result<(), Failure> {
        let _room = crate::memory::for_object(&change.manifest).await;
        let span = object_span(self.preflight.task, "check", change.key);
        let began = Instant::now();
        change.decision = loop {
            let mut refusal = match Box::pin(self.check(change)).instrument(span.clone()).await {
                Ok(decision) => break decision,
                Err(DryRunError::Failure(failure)) => return Err(failure),
                Err(DryRunError::Refusal(refusal)) => refusal,
            };
            if !should_retry(&self.round.judge_refusal(change, &refusal), &refusal)
                || refusal.should_stop_retrying(began.elapsed(), self.preflight.task.timeout.0)
            {
                break self.decide_on_refusal(change, &refusal).await;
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
    async fn decide_on_refusal(&self, change: &Change<'a>, refusal: &Refusal) -> Decision<'a> {
        match self.round.judge_refusal(change, refusal) {
            Decision::Refused(cause) if refusal.is_already_allocated() => Decision::Refused(
                self.find_service_holding_allocation(change, refusal).await.unwrap_or(cause),
            ),
            decision => decision,
        }
    }

    async fn check(&self, change: &mut Change<'a>) -> Result<Decision<'a>, DryRunError> {
        if let Some(cause) = self.check_stale_owners(change).await? {
            return Ok(Decision::Refused(cause));
        }
        if let Some(cause) = self.check_other_release(change).await.map_err(DryRunError::Failure)? {
            return Ok(Decision::Refused(cause));
        }
        self.warn_of_lockout(change).await;
        if let Some(decision) = self.round.before_dry_run(change) {
            return Ok(self.check_schema_early(change).await.map_or(decision, Decision::Refused));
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
    ) -> Result<Decision<'a>, DryRunError> {
        let body = self.preflight.applier.create_request(&change.manifest);
        let created = self.dry_run(api, &body, false).await?;
        if !self.round.restores_same_graph(change)
            && let Some(cause) = self.check_kro_deletes(None, &created).await?
        {
            return Ok(Decision::Refused(cause));
        }
        Ok(self.round.create(change, DryRunFindings::of_created(&body, &created)))
    }

    async fn check_kro_deletes(
        &self,
        current: Option<&Object>,
        edited: &Object,
    ) -> Result<Option<RefusalCause>, DryRunError> {
        let objection = self.kro.check(current, edited).await.map_err(DryRunError::Failure)?;
        Ok(objection.map(|failure| RefusalCause::KroWouldDelete(failure.message)))
    }

    async fn dry_run(&self, api: &Api, body: &Object, force: bool) -> Result<Object, ClusterError> {
        let Preflight { task, applier, .. } = self.preflight;
        let reply = task
            .cluster
            .apply(api, body, &applier.manager, ApplyMode { force, dry_run: true })
            .await?;
        report_server_warnings(task, body, &reply.warnings);
        reply.json()
    }
}
