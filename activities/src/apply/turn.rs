//! Taking the lock for a deploy, whatever has run on the stack while it waited.

use super::Pinned;
use crate::session::{Claim, Session, let_a_heartbeat_object};
use crate::store::Stored;
use crate::task::Task;
use serde_json::{Value, json};
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyInput, Applying, DeployInput, DeployOptions, Target};
use slipway_contract::source::Source;
use slipway_policy::identity::Digest;
use slipway_policy::record::InventoryState;

/// An earlier attempt may have started the stack afresh, under a record that the input cannot know.
pub async fn repinned(task: &Task, claim: &Claim) -> Result<Task, Failure> {
    let mut task = task.clone();
    if claim.attempt > 1
        && let Some(stored) = task.store().read().await?
        && stored.head.is_open_for(&claim.step.operation)
    {
        task.target.record_uid = Some(stored.uid().to_owned());
    }
    Ok(task)
}

/// Returns with the bundle in the record.
pub async fn take(
    task: &Task,
    claim: &Claim,
    input: &ApplyInput,
    pinned: &Pinned,
    stored: Option<Stored>,
) -> Result<Session, Failure> {
    let (mut task, mut stored) = (task.clone(), pinned.stage(task, stored).await?);
    let mut next_epoch = Some(stored.head.lock.epoch + 1);
    // A teardown supersedes a deploy that had begun, and leaves a rollback nothing to return to.
    let may_start_afresh = !stored.head.is_open_for(&claim.step.operation)
        && !matches!(input.manifests.source, Source::Revision(_));
    loop {
        match Session::open(&task, claim, stored, repeatable(claim, input, &pinned.digest)).await {
            Ok(session) => {
                // Whoever had the lock in between may have discarded this very bundle.
                if Some(session.head().await.lock.epoch) != next_epoch {
                    pinned.store_again(&task).await?;
                }
                return Ok(session);
            }
            // The record was there a moment ago, so this is the right cluster, after a teardown.
            Err(failure)
                if may_start_afresh
                    && matches!(failure.code, Code::WrongCluster | Code::Interrupted) =>
            {
                let_a_heartbeat_object().await;
                task.journal.note("the stack has been torn down meanwhile; starting it afresh");
                (task.target.record_uid, next_epoch) = (None, None);
                stored = task.store().create(InventoryState::Unwritten).await?;
            }
            Err(failure) => return Err(failure),
        }
    }
}

/// The deploy that `retry` will run: this one, from the stored bundle.
fn repeatable(claim: &Claim, input: &ApplyInput, digest: &Digest) -> Value {
    let standalone = || {
        let applying = Applying { let_kro_delete: Vec::new(), ..input.applying.clone() };
        let target = Target { record_uid: None, ..input.target.clone() };
        let manifests = Source::Bundle(digest.clone()).into();
        DeployInput {
            target,
            manifests,
            applying,
            patience: input.patience.clone(),
            options: DeployOptions::default(),
        }
        .to_json()
    };
    let mut repeated =
        if claim.step.input.is_object() { claim.step.input.clone() } else { standalone() };
    repeated["source"] = match &input.manifests.source {
        revision @ Source::Revision(_) => json!(revision),
        _ => json!(Source::Bundle(digest.clone())),
    };
    repeated
}
