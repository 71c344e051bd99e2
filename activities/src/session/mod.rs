//! One attempt's hold on a stack: its lock, and its view of the record.

pub mod finish;
mod lease;

use crate::concurrently::Background;
use crate::store::{Contents, Store, Stored};
use crate::task::Task;
use lease::Lease;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::report::Report;
use slipway_contract::step::Step;
use slipway_policy::identity::SECRET;
use slipway_policy::inventory::Inventory;
use slipway_policy::period::Period;
use slipway_policy::record::{
    Admission, Head, InventoryState, Operation, Outcome, Turn, encode_lines_of_epoch,
};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Who wants the lock.
pub struct Claim {
    pub step: Step,
    pub workflow_id: String,
    pub attempt: u32,
    /// The activity is a whole operation, called by someone else's workflow.
    pub is_standalone: bool,
    /// Filled in when the lock is taken, for the runner, which outlives the work.
    pub taken: Mutex<Option<Taken>>,
}

pub struct Taken {
    task: Task,
    operation: String,
    lease: Arc<Lease>,
    /// The workflow that was waiting at a gate, and has now lost its turn.
    pub displaced_gate: Option<String>,
}

impl Taken {
    /// Lets a waiter in at once. The operation's own next attempt may come back too.
    pub async fn let_go(&self) {
        let _ = self.lease.update(|head| head.lock.renewed = None).await;
    }

    pub async fn finish(&self, report: &Report) -> Result<(), Failure> {
        finish::finish(&self.task, &self.operation, report).await
    }
}

pub struct Session {
    /// Its cluster refuses to write once the lock is lost.
    pub task: Task,
    pub operation: Operation,
    store: Store,
    lease: Arc<Lease>,
    _renewal: Background,
}

/// The record, if it is the one that the operation is pinned to.
pub async fn read_pinned(task: &Task) -> Result<Option<Stored>, Failure> {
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

/// For where the record cannot tell this attempt from one that was frozen and has been replaced.
/// Temporal can, and cancels that one at its next heartbeat.
pub async fn let_a_heartbeat_object() {
    tokio::time::sleep(lease::TRUSTED_FOR).await;
}

pub async fn existing(task: &Task) -> Result<Stored, Failure> {
    read_pinned(task).await?.ok_or_else(|| Code::NoSuchStack.because(task.absence()))
}

impl Session {
    /// Waits for the lock, and takes it. `read` is the record as the caller has just read it, and
    /// `input` is what a retry will repeat, should this be the operation's first step.
    pub async fn open(
        task: &Task,
        claim: &Claim,
        read: Stored,
        input: serde_json::Value,
    ) -> Result<Self, Failure> {
        let store = task.store();
        let turn = Turn { step: claim.step.sequence, attempt: claim.attempt };
        let (mut id, mut read, mut queue, mut told) =
            (claim.step.operation.clone(), Some(read), None, String::new());
        loop {
            let stored = match read.take() {
                Some(stored) => stored,
                None => read_pinned(task).await?.ok_or_else(|| {
                    Code::Interrupted.because("the stack was torn down while this operation waited")
                })?,
            };
            let now = task.cluster.now();
            match stored.head.admits(&id, turn, now) {
                Admission::Take => check_timer(&stored.head, claim)?,
                // An earlier attempt finished, but Temporal never heard of it.
                Admission::Superseded if claim.is_standalone && claim.attempt > 1 => {
                    let_a_heartbeat_object().await;
                    id.push('+');
                    continue;
                }
                Admission::Superseded => {
                    return Err(Code::Superseded
                        .because("another operation has run on the stack since this one began"));
                }
                Admission::Cancelled => return Err(Failure::cancelled()),
                Admission::Overtaken => return Err(lease::lost()),
                Admission::WaitFor(holder) => {
                    if told != holder.id {
                        told.clone_from(&holder.id);
                        let whom = format!(
                            "{} by {} (workflow {})",
                            holder.verb, holder.by, holder.workflow_id
                        );
                        task.journal.note(format!(
                            "waiting for the stack's lock, which is held for a {whom}"
                        ));
                        task.journal.begin(format!("waiting for a {whom}"), 0);
                    }
                    queue
                        .get_or_insert_with(|| task.journal.wait("lock", Period(Duration::MAX)))
                        .pause()
                        .await;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            }
            let operation = Operation {
                id: id.clone(),
                verb: claim.step.verb,
                workflow_id: claim.workflow_id.clone(),
                by: task.target.by.clone().unwrap_or_else(|| "a Temporal client".to_owned()),
                started: now,
                outcome: Outcome::Running,
                input: input.clone(),
                report: serde_json::Value::Null,
            };
            let mut head = stored.head.clone();
            let displaced = head.take(&operation, turn, now);
            let sent = std::time::SystemTime::now();
            let Some(swapped) = store.swap(&stored, head).await? else { continue };
            task.journal.carry(|carry| carry.record_uid = Some(swapped.uid().to_owned()));
            let lease = Arc::new(Lease::new(store.clone(), task, swapped, sent));
            let displaced_gate = displaced
                .filter(|other| other.outcome == Outcome::AwaitingApproval)
                .map(|other| other.workflow_id);
            *crate::concurrently::locked(&claim.taken) = Some(Taken {
                task: task.clone(),
                operation: id,
                lease: lease.clone(),
                displaced_gate,
            });
            let _renewal = Background::spawn(lease.clone().keep());
            // An earlier attempt may be alive, and may rely for a moment more on its last look.
            if claim.attempt > 1 && stored.head.is_locked(now) {
                tokio::time::sleep(lease::TRUSTED_FOR).await;
            }
            let mut task = task.clone();
            task.site.cluster = task.cluster.fenced(lease.fence());
            return Ok(Self { task, operation, store, lease, _renewal });
        }
    }

    pub async fn head(&self) -> Head {
        self.lease.head().await
    }

    /// `change` may run more than once.
    pub async fn update(&self, change: impl Fn(&mut Head)) -> Result<Head, Failure> {
        self.lease.update(change).await
    }

    /// None if it has been lost, or was never written.
    pub async fn inventory(&self) -> Result<Option<Inventory>, Failure> {
        self.store.inventory(&self.head().await).await
    }

    pub async fn put<T: serde::Serialize>(
        &self,
        contents: Contents,
        items: impl IntoIterator<Item = T>,
    ) -> Result<slipway_policy::identity::Digest, Failure> {
        let bytes = encode_lines_of_epoch(self.lease.epoch, items);
        self.lease.confirm().await?;
        self.store.put(contents, bytes).await
    }

    /// Stores the inventory, and then points the head to it along with `change`.
    pub async fn save(
        &self,
        inventory: &Inventory,
        change: impl Fn(&mut Head),
    ) -> Result<Head, Failure> {
        let state = match inventory.is_empty() {
            true => InventoryState::Empty,
            false => {
                InventoryState::Stored(self.put(Contents::Inventory, inventory.values()).await?)
            }
        };
        self.update(|head| {
            head.inventory = state.clone();
            change(head);
        })
        .await
    }

    /// Removes the whole record. The head goes last, and points to nothing by then.
    pub async fn remove_record(&self) -> Result<(), Failure> {
        let head = self
            .update(|head| {
                (head.inventory, head.revisions, head.gate) =
                    (InventoryState::Empty, Vec::new(), None)
            })
            .await?;
        let chunks = self.lease.chunks().await?;
        self.lease.confirm().await?;
        self.store.delete_chunks(&chunks).await?;
        self.lease.delete_head().await?;
        self.task.journal.carry(|carry| {
            (carry.record_is_gone, carry.spent_timer) =
                (true, head.expiry.map(|expiry| expiry.timer))
        });
        Ok(())
    }
}

/// An expiry timer may tear down only the stack that still names it.
fn check_timer(head: &Head, claim: &Claim) -> Result<(), Failure> {
    let timer = claim
        .step
        .expiry
        .as_ref()
        .filter(|_| claim.step.verb == slipway_policy::record::Verb::Teardown);
    match timer {
        Some(fired) if head.expiry.as_ref().is_none_or(|set| set.timer != fired.timer) => {
            Err(Code::Superseded.because("a later deploy reset or cleared this timer"))
        }
        _ => Ok(()),
    }
}

/// Teaches the journal the stack's Secret values, before it is given text from the cluster.
/// The previous revision's count too: its pods may still be running, and its objects quote them.
pub async fn learn_secrets(task: &Task, head: &Head, inventory: &Inventory) -> Result<(), Failure> {
    if !inventory.keys().any(|key| key.is(SECRET)) {
        return Ok(());
    }
    for revision in [head.revisions.last(), head.previous_good()].into_iter().flatten() {
        if task.journal.knows_secrets_of(&revision.bundle) {
            continue;
        }
        match task.store().bundle(&revision.bundle).await {
            Ok(bundle) => task.journal.hide_secrets_of(&revision.bundle, &bundle),
            Err(failure) if failure.code == Code::StaleBundle => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}
