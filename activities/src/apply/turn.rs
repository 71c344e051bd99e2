//! Taking the lock for a deploy, whatever has run on the stack while it waited.

use super::pinned::Pinned;
use crate::session::{Claim, LockRequest, Session, wait_for_cancellation};
use crate::store::Stored;
use crate::task::Task;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    ApplyInput, Applying, DeployInput, DeployOptions, Manifests, Target,
};
use slipway_contract::record::Request;
use slipway_contract::source::Source;
use slipway_contract::step::Consent;
use slipway_policy::news::News;
use slipway_policy::record::{Authority, InventoryState, Scope, Terms};
use std::sync::atomic::Ordering::Relaxed;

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

/// In the right cluster, a pinned record can only have gone with a teardown.
pub async fn explain_lost_record(task: &Task, input: &ApplyInput, failure: Failure) -> Failure {
    let home = input.within.details().record_namespace_uid;
    match home.filter(|_| failure.code == Code::WrongCluster) {
        Some(uid) if task.store().namespace_uid().await.as_ref() == Some(&uid) => torn_down(),
        _ => failure,
    }
}

pub fn torn_down() -> Failure {
    Code::Superseded.because(
        "the stack was torn down before this deploy could go on; to have it back, deploy again",
    )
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
    let mut next_epoch = Some(stored.head.lock().epoch + 1);
    // A teardown supersedes a deploy that had begun, and leaves a rollback nothing to return to.
    let may_start_afresh = !stored.head.is_open_for(&claim.step.operation)
        && !matches!(input.manifests.source, Source::Revision(_));
    loop {
        let wanted = LockRequest {
            request: Some(repeatable(&task, input, pinned)),
            bundle: Some(pinned.digest.clone()),
            chart_inputs: pinned.chart_release.as_ref().and_then(|it| it.inputs.clone()),
            authority: authority(&task, input),
        };
        match Session::open_for(&task, claim, stored, wanted).await {
            Ok(session) => {
                // Whoever had the lock in between may have discarded this very bundle.
                if Some(session.head().await.lock().epoch) != next_epoch {
                    pinned.store_again(&task).await?;
                }
                return Ok(session);
            }
            // The record was there a moment ago, so this is the right cluster, after a teardown.
            Err(failure)
                if may_start_afresh
                    && matches!(failure.code, Code::WrongCluster | Code::Interrupted) =>
            {
                if !claim.may_follow_removal.load(Relaxed) {
                    return Err(torn_down());
                }
                wait_for_cancellation().await;
                task.journal.note(News::StartingAfresh);
                (task.target.record_uid, next_epoch) = (None, None);
                stored = task.store().create(InventoryState::Unwritten).await?;
            }
            Err(failure) => return Err(failure),
        }
    }
}

/// A retry of a deploy that was bound to a plan is bound to that plan's deletes.
fn authority(task: &Task, input: &ApplyInput) -> Option<Authority> {
    let Some(Consent::Listed(list)) = input.within.details().consent else { return None };
    let terms = Terms { scope: Scope::Listed(list), ..Terms::default() };
    Some(Authority::Person { by: task.target.caller().to_owned(), terms })
}

/// The deploy that `retry` will run: this one, from the stored bundle.
fn repeatable(task: &Task, input: &ApplyInput, pinned: &Pinned) -> Request {
    let standalone = || DeployInput {
        target: Target { record_uid: None, ..input.target.clone() },
        manifests: Manifests {
            allow_empty: input.manifests.allow_empty,
            ..input.manifests.source.clone().into()
        },
        applying: Applying { let_kro_delete: Vec::new(), ..input.applying.clone() },
        patience: input.patience.clone(),
        options: DeployOptions { message: input.options.message.clone(), ..Default::default() },
    };
    let mut repeated =
        DeployInput::parse(&input.within.details().input).unwrap_or_else(|_| standalone());
    repeated.options.provenance = Some(super::intent::provenance(input, pinned));
    // A retry may run with another default record namespace.
    repeated.options.depends_on = super::intent::dependencies(task, &repeated.options);
    repeated.options.depends_on_in_default_namespace.clear();
    repeated.manifests.source = match input.manifests.source {
        Source::Revision(number) => Source::Revision(number),
        _ => Source::Bundle(pinned.digest.clone()),
    };
    Request::Deploy(Box::new(repeated))
}
