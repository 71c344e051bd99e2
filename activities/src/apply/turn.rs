//! Takes the stack's lock for a deploy, and copes with operations that ran while it waited.

use super::parking::parked_during;
use super::pinned::LoadedBundle;
use crate::memory;
use crate::session::{LockClaim, LockRequest, Session, wait_for_cancellation};
use crate::store::StoredHead;
use crate::task::StackTask;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{
    ApplyFlags, ApplyInput, DeployInput, DeployOptions, ManifestOptions, Target,
};
use slipway_contract::record::OperationInput;
use slipway_contract::source::Source;
use slipway_contract::step::DeployConsent;
use slipway_policy::record::{InventoryState, MandateScope, MandateSource, MandateTerms};
use slipway_policy::report::progress::ProgressMessage;
use std::sync::atomic::Ordering::Relaxed;

/// Returns the task, pinned to the record in which this operation is open. An earlier attempt may
/// have created a new record, whose UID the input cannot know.
pub async fn with_current_record_uid(
    task: &StackTask,
    claim: &LockClaim,
) -> Result<StackTask, Failure> {
    let mut task = task.clone();
    if claim.attempt > 1
        && let Some(stored) = task.store().read().await?
        && stored.head.is_open_for(&claim.step.operation)
    {
        task.target.record_uid = Some(stored.uid().to_owned());
    }
    Ok(task)
}

/// Turns `WrongCluster` into "torn down" if the record namespace's UID shows that the cluster is
/// right. Only a teardown can then have removed the pinned record.
pub async fn explain_lost_record(
    task: &StackTask,
    input: &ApplyInput,
    failure: Failure,
) -> Failure {
    let home = input.within.details().record_namespace_uid;
    match home.filter(|_| failure.code == Code::WrongCluster) {
        Some(uid) if task.store().namespace_uid().await.as_ref() == Some(&uid) => {
            torn_down_failure()
        }
        _ => failure,
    }
}

pub fn torn_down_failure() -> Failure {
    Code::Superseded.because(
        "the stack was torn down before this deploy could go on; to have it back, deploy again",
    )
}

/// Takes the stack's lock, and makes sure that the bundle is stored in the record.
pub async fn stage_and_lock(
    task: &StackTask,
    claim: &LockClaim,
    input: &ApplyInput,
    pinned: &LoadedBundle,
    stored: Option<StoredHead>,
) -> Result<Session, Failure> {
    let stored = pinned.stage(task, stored).await?;
    let wanted = lock_request(task, input, pinned);
    lock(task, claim, input, wanted, stored).await?.with_bundle_stored(pinned).await
}

/// Whether the deploy has a large bundle, and will have to wait for other operations on the stack.
pub async fn should_park(task: &StackTask, claim: &LockClaim) -> Result<bool, Failure> {
    if !memory::holds_much() {
        return Ok(false);
    }
    // The head is read again, since the attempt may have waited long for its memory.
    let store = task.store();
    let Some(stored) = store.read().await? else { return Ok(false) };
    let is_taken = stored.head.is_locked(task.cluster.now()) || !stored.head.queue().is_empty();
    // Getting past the stack's own dead webhook takes the bundle, so that must stay at hand.
    Ok(is_taken
        && !stored.head.is_open_for(&claim.step.operation)
        && store.refusal_of_writes(&stored).await.is_none())
}

/// Takes the lock like [`stage_and_lock`], but keeps the bundle compressed while it waits.
pub async fn take_parked(
    task: &StackTask,
    claim: &LockClaim,
    input: &ApplyInput,
    pinned: &mut LoadedBundle,
    stored: Option<StoredHead>,
) -> Result<Session, Failure> {
    let stored = pinned.stage(task, stored).await?;
    let wanted = lock_request(task, input, pinned);
    let locking = lock(task, claim, input, wanted, stored);
    parked_during(&mut pinned.bundle, locking).await?.with_bundle_stored(pinned).await
}

fn lock_request(task: &StackTask, input: &ApplyInput, pinned: &LoadedBundle) -> LockRequest {
    LockRequest {
        request: Some(request_for_retry(task, input, pinned)),
        bundle: Some(pinned.digest.clone()),
        chart_inputs: pinned.chart_release.as_ref().and_then(|it| it.inputs.clone()),
        authority: authority(task, input),
    }
}

/// A lock that a deploy has just taken.
struct DeployLock {
    session: Session,
    task: StackTask,
    /// Whether another operation has had the lock since the bundle was stored, and so may have
    /// deleted the bundle.
    may_lack_bundle: bool,
}

impl DeployLock {
    async fn with_bundle_stored(self, pinned: &LoadedBundle) -> Result<Session, Failure> {
        if self.may_lack_bundle {
            pinned.store_again(&self.task).await?;
        }
        Ok(self.session)
    }
}

/// Waits for the lock. If an older teardown removes the record meanwhile, creates a new one.
async fn lock(
    task: &StackTask,
    claim: &LockClaim,
    input: &ApplyInput,
    wanted: LockRequest,
    mut stored: StoredHead,
) -> Result<DeployLock, Failure> {
    let mut task = task.clone();
    let mut next_epoch = Some(stored.head.lock().epoch + 1);
    // A teardown supersedes a deploy that had begun, and leaves a rollback nothing to return to.
    let may_start_afresh = !stored.head.is_open_for(&claim.step.operation)
        && !matches!(input.manifests.source, Source::Revision(_));
    loop {
        match Session::open_for(&task, claim, stored, wanted.clone()).await {
            Ok(session) => {
                let may_lack_bundle = Some(session.head().await.lock().epoch) != next_epoch;
                return Ok(DeployLock { session, task, may_lack_bundle });
            }
            // The record was there a moment ago, so this is the right cluster, after a teardown.
            Err(failure)
                if may_start_afresh
                    && matches!(failure.code, Code::WrongCluster | Code::Interrupted) =>
            {
                if !claim.may_follow_removal.load(Relaxed) {
                    return Err(torn_down_failure());
                }
                wait_for_cancellation().await;
                task.journal.note(ProgressMessage::StartingAfresh);
                task.target.record_uid = None;
                next_epoch = None;
                stored = task.store().create(InventoryState::Unwritten).await?;
            }
            Err(failure) => return Err(failure),
        }
    }
}

/// Returns the deletes that were approved with the deploy's plan, if any. The record keeps them, so
/// that a retry is limited to the same deletes.
fn authority(task: &StackTask, input: &ApplyInput) -> Option<MandateSource> {
    let Some(DeployConsent::Listed(list)) = input.within.details().consent else { return None };
    let terms = MandateTerms { scope: MandateScope::Listed(list), ..MandateTerms::default() };
    Some(MandateSource::Person { by: task.target.caller().to_owned(), terms })
}

/// Builds the request that `slipway retry` will run: this deploy, from the stored bundle.
fn request_for_retry(
    task: &StackTask,
    input: &ApplyInput,
    pinned: &LoadedBundle,
) -> OperationInput {
    let standalone = || DeployInput {
        target: Target { record_uid: None, ..input.target.clone() },
        manifests: ManifestOptions {
            allow_empty: input.manifests.allow_empty,
            ..input.manifests.source.clone().into()
        },
        applying: ApplyFlags { let_kro_delete: Vec::new(), ..input.applying.clone() },
        wait_options: input.wait_options.clone(),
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
    OperationInput::Deploy(Box::new(repeated))
}
