//! Stores a bundle before its deploy, even if a broken webhook that the deploy would fix blocks the
//! record.

use super::pinned::LoadedBundle;
use super::plan::{DeployPlanOptions, plan};
use crate::removal::with_webhook_rescue_if;
use crate::store::{BlobKind, StoredHead};
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::input::{DeployInput, PruneMode};
use slipway_policy::apply::admission::{WebhookLockout, is_fixed_by};
use slipway_policy::identity::Digest;
use slipway_policy::record::InventoryState;

impl LoadedBundle {
    /// Stores the bundle in the stack's record. Creates the record if `stored` is `None`.
    pub async fn stage(
        &self,
        task: &StackTask,
        stored: Option<StoredHead>,
    ) -> Result<StoredHead, Failure> {
        let store = task.store();
        let stored = match stored {
            Some(stored) => stored,
            None => store.create(InventoryState::Unwritten).await?,
        };
        let is_latest = stored
            .head
            .revisions()
            .last()
            .is_some_and(|latest| latest.bundle == self.digest && latest.is_good());
        let bundle = async {
            if self.is_stored || is_latest {
                return Ok(());
            }
            store.stage(&stored, self.bundle.encode()).await
        };
        let chart_inputs = async {
            let is_named = |bytes: &&Vec<u8>| stored.head.bundles().contains(&Digest::of(bytes));
            match self.chart_inputs.as_ref().filter(|bytes| !self.is_stored && !is_named(bytes)) {
                Some(bytes) => store.put(BlobKind::ChartInputs, bytes.clone()).await.map(drop),
                None => Ok(()),
            }
        };
        tokio::try_join!(bundle, chart_inputs)?;
        Ok(stored)
    }

    /// Runs [`stage`](Self::stage) before the deploy's workflow starts.
    pub async fn stage_before_workflow(
        &self,
        task: &StackTask,
        input: &DeployInput,
        stored: Option<StoredHead>,
    ) -> Result<StoredHead, Failure> {
        let staging = self.stage(task, stored);
        // Nothing is deleted ahead of an approval or a plan's check, not even a dead webhook.
        if input.options.gated || input.options.expect.is_some() {
            staging.await
        } else {
            self.bypassing_own_webhook(task, DeployPlanOptions::of(input), staging).await
        }
    }

    /// Runs `work`, which writes to the record. If a broken webhook that this deploy would fix
    /// blocks the write, deletes that webhook first.
    pub(super) async fn bypassing_own_webhook<T>(
        &self,
        task: &StackTask,
        planning: DeployPlanOptions<'_>,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let prunes = planning.pacing.prune == PruneMode::OwnedOnly;
        let may_delete = |it: &WebhookLockout| is_fixed_by(&self.bundle, prunes, it);
        // A deploy that preflight refuses would not put the webhook back.
        let passes_preflight = async {
            let planned = plan(&task.for_preview(Default::default()), self, planning).await;
            planned.inspect_err(|failure| task.journal.warn(failure)).is_ok()
        };
        with_webhook_rescue_if(task, may_delete, passes_preflight, work).await
    }
}
