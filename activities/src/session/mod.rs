//! Gives one activity attempt the stack's lock, and reads and writes the record under that lock.

pub mod finish;
mod lease;
mod ledger;
mod queue;

pub(crate) use lease::MAX_HEAD_READ_AGE;
pub(crate) use queue::LOCK_WAIT;

pub use ledger::note_totals;
pub use queue::describe;

use crate::concurrently::{BackgroundTask, locked};
use crate::memory;
use crate::store::{BlobKind, RecordStore, StoredHead};
use crate::task::StackTask;
use jiff::{SignedDuration, Timestamp};
use lease::Lease;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{OperationInput, StackHead, StackHeadEvent, StoredOperation};
use slipway_contract::report::Report;
use slipway_contract::step::OperationStep;
use slipway_policy::identity::{Digest, SECRET};
use slipway_policy::record::{Intent, InventoryState, MandateSource, encode_lines_of_epoch};
use slipway_policy::stack::inventory::Inventory;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// The activity attempt that asks for a stack's lock.
pub struct LockClaim {
    pub step: OperationStep,
    pub workflow_id: String,
    pub attempt: u32,
    /// When Temporal scheduled the activity, by Temporal's clock.
    pub scheduled: Option<Timestamp>,
    /// How far Temporal's clock is behind this worker's.
    pub temporal_lag: SignedDuration,
    /// Whether the activity is a whole operation, called by someone else's workflow.
    pub is_standalone: bool,
    /// Whether the workflow has been reset since the operation began.
    pub is_reset: bool,
    /// Whether an older operation may remove the head that this attempt last saw.
    pub may_follow_removal: AtomicBool,
    /// The lock, once it is taken. The activity's runner needs it after the work has ended.
    pub taken: Mutex<Option<AcquiredLock>>,
}

impl LockClaim {
    /// Whether an earlier attempt or run of this step may have done part of its work.
    pub fn is_repeat(&self) -> bool {
        self.attempt > 1 || self.step.is_repeat
    }

    /// Returns who agreed to the operation: whoever approved it at its gate, or else its caller.
    pub fn approver_or_caller(&self, task: &StackTask) -> String {
        self.step.approved_by.clone().unwrap_or_else(|| task.target.caller().to_owned())
    }
}

/// The details that an operation writes into the head as it takes the lock.
#[derive(Clone, Default)]
pub struct LockRequest {
    /// The request that a retry will repeat.
    pub request: Option<OperationInput>,
    /// The bundle that the operation deploys.
    pub bundle: Option<Digest>,
    pub chart_inputs: Option<Digest>,
    pub authority: Option<MandateSource>,
}

/// A handle to a lock that has been taken, with which the activity's runner releases it.
pub struct AcquiredLock {
    pub task: StackTask,
    operation: String,
    lease: Arc<Lease>,
    /// The workflow that was waiting at a gate, and has now lost its turn.
    pub displaced_gate: Option<String>,
}

impl AcquiredLock {
    /// Yields the lock, so that a waiter can take it at once. The operation's own next attempt may
    /// also take it again.
    pub async fn release(&self) {
        let _ = self.lease.apply(&[StackHeadEvent::LockYielded]).await;
    }

    /// Ends the operation, and adds a warning to the report for any timer that still runs.
    pub async fn finish(&self, report: &mut Report) -> Result<(), Failure> {
        let mut capped = report.clone();
        capped.cap();
        finish::finish(&self.task, &self.operation, &capped, &Default::default()).await?;
        report.warnings = self.task.journal.conclude(Ok(())).warnings;
        Ok(())
    }
}

/// An attempt's access to a locked stack. The lock is renewed until this is dropped.
pub struct Session {
    /// The attempt's task, whose cluster client refuses to write once the lock is lost.
    pub task: StackTask,
    pub operation: StoredOperation,
    store: RecordStore,
    lease: Arc<Lease>,
    step: u32,
    /// The changes that the step has put in its ledger, in this attempt or an earlier one.
    intents: Mutex<Vec<Intent>>,
    _renewal: BackgroundTask,
}

/// Reads the record's head. Fails as `WrongCluster` if the operation is pinned to a head that is
/// not there.
pub async fn read_pinned(task: &StackTask) -> Result<Option<StoredHead>, Failure> {
    let stored = task.store().read().await?;
    match &task.target.record_uid {
        Some(pin) if stored.as_ref().is_none_or(|stored| stored.uid() != pin) => Err(Code::WrongCluster.because(format!(
            "context {} ({}) does not have the record that this operation began with: either the worker's context points \
             to another cluster, or stack {} was torn down meanwhile. This step wrote nothing",
            task.cluster.context(),
            task.cluster.server(),
            task.stack.name,
        ))),
        _ => Ok(stored),
    }
}

/// Pauses so that Temporal can cancel this attempt, if it was frozen and has been replaced. Use it
/// where the record cannot tell. Temporal can, and cancels such an attempt at its next heartbeat.
pub async fn wait_for_cancellation() {
    tokio::time::sleep(lease::LOCK_CHECK_TTL).await;
}

/// Reads the record's head, or fails as `NoSuchStack`.
pub async fn read_existing_record(task: &StackTask) -> Result<StoredHead, Failure> {
    match read_pinned(task).await? {
        Some(stored) => Ok(stored),
        None => Err(no_such_stack(task).await),
    }
}

pub async fn no_such_stack(task: &StackTask) -> Failure {
    Code::NoSuchStack.because(task.not_found_message() + &task.store().similar_name().await)
}

impl Session {
    /// Waits for the lock, and takes it. `read` is the record as the caller has just read it.
    pub async fn open(
        task: &StackTask,
        claim: &LockClaim,
        read: StoredHead,
    ) -> Result<Self, Failure> {
        Self::open_for(task, claim, read, LockRequest::default()).await
    }

    /// Takes the lock like [`Self::open`], and writes `wanted` into the head with it.
    pub async fn open_for(
        task: &StackTask,
        claim: &LockClaim,
        read: StoredHead,
        wanted: LockRequest,
    ) -> Result<Self, Failure> {
        let queue::LockGrant { stored, operation, mut effects, sent, was_locked } =
            queue::take_lock(task, claim, read, wanted).await?;
        task.journal.carry(|carry| carry.record_uid = Some(stored.uid().to_owned()));
        let lease = Arc::new(Lease::new(task.store(), task, stored, sent));
        let displaced_gate = effects.displaced_gate.take();
        task.journal.record_effects(effects);
        *locked(&claim.taken) = Some(AcquiredLock {
            task: task.clone(),
            operation: operation.id.clone(),
            lease: lease.clone(),
            displaced_gate,
        });
        let _renewal = BackgroundTask::spawn(lease.clone().keep_renewing());
        memory::reclaim().await;
        // An earlier attempt may be alive, and trusts its last check of the lock a moment longer.
        if claim.attempt > 1 && was_locked {
            tokio::time::sleep(lease::LOCK_CHECK_TTL).await;
        }
        let store = task.store();
        let step = claim.step.number;
        let mut task = task.clone();
        task.site.cluster = task.cluster.fenced(lease.fence());
        let session =
            Self { task, operation, store, lease, step, intents: Mutex::default(), _renewal };
        if claim.is_repeat() {
            session.resume_ledger().await?;
        }
        Ok(session)
    }

    pub async fn head(&self) -> StackHead {
        self.lease.head().await
    }

    /// Changes the head. Events that would change nothing cost no write.
    pub async fn apply(
        &self,
        events: impl IntoIterator<Item = StackHeadEvent>,
    ) -> Result<StackHead, Failure> {
        let events = Vec::from_iter(events);
        let head = self.head().await;
        match crate::store::changed_by(&head, &events, self.task.cluster.now())? {
            Some(_) => self.lease.apply(&events).await,
            None => Ok(head),
        }
    }

    /// Makes this attempt stop before its next write if the stack is, or becomes, protected. `what`
    /// completes the message "it refuses …".
    pub async fn stop_when_protected(&self, what: &'static str) -> Result<(), Failure> {
        self.lease.stop_when_protected(what);
        self.lease.check_may_delete(&self.head().await)
    }

    /// Reads the inventory. Returns `None` if it is lost, or was never written.
    pub async fn inventory(&self) -> Result<Option<Inventory>, Failure> {
        self.store.inventory(&self.head().await).await
    }

    /// Stores `items` as a blob, after confirming that the lock is still held.
    pub async fn put<T: serde::Serialize>(
        &self,
        contents: BlobKind,
        items: impl IntoIterator<Item = T>,
    ) -> Result<Digest, Failure> {
        let bytes = encode_lines_of_epoch(self.lease.epoch, items);
        self.lease.confirm().await?;
        self.store.put(contents, bytes).await
    }

    /// Stores the inventory, and then points the head to it along with `events`.
    pub async fn save(
        &self,
        inventory: &Inventory,
        events: impl IntoIterator<Item = StackHeadEvent>,
    ) -> Result<StackHead, Failure> {
        let events = Vec::from_iter(events);
        let state = if inventory.is_empty() {
            InventoryState::Empty
        } else {
            InventoryState::Stored(self.put(BlobKind::Inventory, inventory.values()).await?)
        };
        self.apply([StackHeadEvent::InventorySaved(state)].into_iter().chain(events)).await
    }

    /// Removes the whole record. The head goes last, and points to nothing by then.
    pub async fn remove_record(&self) -> Result<(), Failure> {
        self.lease.apply(&[StackHeadEvent::Emptied]).await?;
        let chunks = self.lease.chunks().await?;
        self.lease.confirm().await?;
        self.store.delete_chunks(&chunks).await?;
        self.lease.delete_head().await?;
        self.task.journal.carry(|carry| carry.record_is_gone = true);
        Ok(())
    }
}

/// Gives the journal the stack's Secret values to mask. Call it before reporting text from the
/// cluster. The previous revision's values count too: its pods may still be running, and its
/// objects quote them.
pub async fn mask_stack_secrets(
    task: &StackTask,
    head: &StackHead,
    inventory: &Inventory,
) -> Result<(), Failure> {
    // What a teardown has deleted is no longer in the inventory, and may still be quoted.
    if head.life().teardown().is_none() && !inventory.keys().any(|key| key.is(SECRET)) {
        return Ok(());
    }
    mask_secrets_of_revisions(task, head).await
}

async fn mask_secrets_of_revisions(task: &StackTask, head: &StackHead) -> Result<(), Failure> {
    let revisions = head.revisions();
    for revision in
        [revisions.last(), revisions.live(), revisions.previous_good()].into_iter().flatten()
    {
        if task.journal.knows_secrets_of(&revision.bundle) {
            continue;
        }
        let learn = async {
            let mut bundle = task.store().bundle(&revision.bundle).await?;
            if let Some(inputs) = revision.chart_inputs() {
                match task.store().chart_inputs(inputs).await {
                    Err(failure) if failure.code == Code::StaleBundle => {}
                    inputs => bundle.tests = inputs?.tests,
                }
            }
            task.journal.hide_secrets_of(&revision.bundle, &bundle);
            Ok::<_, Failure>(())
        };
        match learn.await {
            Err(failure) if failure.code == Code::StaleBundle => {}
            learnt => learnt?,
        }
    }
    Ok(())
}

/// Reads the record, and gives the journal the stack's Secret values, like [`mask_stack_secrets`].
pub async fn mask_recorded_secrets(task: &StackTask) -> Result<(), Failure> {
    let Some(stored) = task.store().read().await? else { return Ok(()) };
    mask_secrets_of_revisions(task, &stored.head).await
}
