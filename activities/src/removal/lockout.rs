//! Gets past a stack's own dead webhook when that blocks writes to the stack's record.

use super::Replacement;
use crate::cluster::{Api, Filter};
use crate::recovery::inventory_of;
use crate::task::StackTask;
use futures::FutureExt;
use slipway_contract::failure::Failure;
use slipway_policy::apply::admission::{WebhookLockout, dead_webhook};
use slipway_policy::bundle::Bundle;
use slipway_policy::identity::KnownKind;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::stack::marks;
use std::time::Duration;

/// How long a write may stall before a webhook is suspected. It is shorter than the least time for
/// which a refused write is retried.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const CONFIGURATIONS: [KnownKind; 2] = [
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
];

/// Runs `work`, which writes to the record. If that stalls on a webhook configuration that
/// `may_go`, deletes the configuration, by the usual rules. It needs no lock, since nobody can
/// renew one.
pub async fn with_webhook_rescue<T>(
    task: &StackTask,
    may_go: impl Fn(&WebhookLockout) -> bool,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    with_webhook_rescue_if(task, may_go, async { true }, work).await
}

/// Like `with_webhook_rescue`, but deletes only if `is_sound`, which is awaited once, before the first
/// delete.
pub async fn with_webhook_rescue_if<T>(
    task: &StackTask,
    may_go: impl Fn(&WebhookLockout) -> bool,
    is_sound: impl Future<Output = bool>,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let is_sound = Box::pin(is_sound).shared();
    let rescue = async {
        tokio::time::sleep(STALL_TIMEOUT).await;
        // If this fails, the work's own failure says why.
        while let Ok(true) = Box::pin(delete_one(task, &may_go, is_sound.clone())).await {}
        std::future::pending().await
    };
    tokio::select! {
        result = work => result,
        never = rescue => never,
    }
}

async fn delete_one(
    task: &StackTask,
    may_go: &impl Fn(&WebhookLockout) -> bool,
    is_sound: impl Future<Output = bool>,
) -> Result<bool, Failure> {
    let Some(stored) = task.store().read().await? else { return Ok(false) };
    let Some(refusal) = task.store().refusal_of_writes(&stored).await else { return Ok(false) };
    let own = Filter::default().labelled(marks::member_selector(&task.stack));
    for kind in CONFIGURATIONS {
        for configuration in task.cluster.list(&Api::known(kind), &own).await.unwrap_or_default() {
            let Some(dead) = dead_webhook(&configuration, &refusal) else { continue };
            let live = &Live::of(&configuration);
            let inventory = &inventory_of(task, Some(&stored.head)).await?;
            if !may_go(&WebhookLockout { configuration: &configuration, dead, inventory }) {
                task.journal.warn(format!(
                    "the stack's own {} is down and blocks its record; a teardown with --yes, or a \
                     deploy that prunes or mends it, gets past that",
                    live.key
                ));
                return Ok(false);
            }
            if !is_sound.await {
                return Ok(false);
            }
            // Warn first, since the work may end the moment that the webhook is gone.
            task.journal.warn(format!(
                "deleting {} ahead of its turn: it is down, and blocks the stack's record",
                live.key
            ));
            let verdict =
                Replacement { task, bundle: &Bundle::default(), inventory, live }.delete().await?;
            if let Err(keep_reason) = &verdict {
                task.journal.warn(format!("{} was not deleted, since {keep_reason}", live.key));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
            return Ok(verdict.is_ok());
        }
    }
    Ok(false)
}
