//! Renews a stack's lock, and stops an attempt's writes once the lock is lost.

use crate::cluster::{Cluster, Fence};
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::store::{RecordStore, StoredHead};
use crate::task::StackTask;
use futures::FutureExt;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::record::TransitionEffects;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// How long a read or write of the head counts as proof of the lock. After that, as when a worker
/// was frozen, the head is read again before the next write.
pub const LOCK_CHECK_TTL: Duration = Duration::from_secs(2);
/// The greatest age of a lock check on which a write may start, counted from when it was sent.
pub const MAX_HEAD_READ_AGE: Duration = RENEWAL_INTERVAL;

/// A lock that this attempt holds, with the head as it was last read or written.
pub struct Lease {
    pub epoch: u64,
    store: RecordStore,
    /// The same store, but traced only at `TRACE` level, for renewals and lock checks.
    routine: RecordStore,
    cluster: Cluster,
    journal: Journal,
    stored: tokio::sync::Mutex<LeaseState>,
    /// When the last request that proved the lock was sent. This is wall-clock time, which keeps
    /// running while the machine is suspended.
    confirmed: Mutex<SystemTime>,
    /// The action that a protected stack would refuse. Set only if protection stops this attempt.
    refused_if_protected: OnceLock<&'static str>,
}

enum LeaseState {
    Head(Box<StoredHead>),
    /// The record was removed on purpose, so there is nothing left to lose.
    Removed(Box<StackHead>),
}

pub fn lock_lost_failure() -> Failure {
    Code::Superseded
        .because("this attempt has lost the stack's lock to a later one, and has stopped")
}

impl Lease {
    pub fn new(store: RecordStore, task: &StackTask, stored: StoredHead, sent: SystemTime) -> Self {
        Self {
            epoch: stored.head.lock().epoch,
            store,
            routine: RecordStore::new(&task.cluster.routine(), &task.stack).pinned(true),
            cluster: task.cluster.clone(),
            journal: task.journal.clone(),
            stored: tokio::sync::Mutex::new(LeaseState::Head(Box::new(stored))),
            confirmed: Mutex::new(sent),
            refused_if_protected: OnceLock::new(),
        }
    }

    pub async fn head(&self) -> StackHead {
        match &*self.stored.lock().await {
            LeaseState::Head(stored) => stored.head.clone(),
            LeaseState::Removed(head) => (**head).clone(),
        }
    }

    pub async fn chunks(&self) -> Result<Vec<Live>, Failure> {
        match &*self.stored.lock().await {
            LeaseState::Head(stored) => self.store.chunks(stored).await,
            LeaseState::Removed(_) => Ok(Vec::new()),
        }
    }

    /// Renews the lock in a loop. Halts the attempt if it is superseded, cancelled or stopped by
    /// protection.
    pub async fn keep_renewing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            let renewed = self.apply_through(&self.routine, &[]).await;
            match renewed.and_then(|head| self.check_may_delete(&head)) {
                Err(failure)
                    if matches!(
                        failure.code,
                        Code::Superseded | Code::Cancelled | Code::Protected
                    ) =>
                {
                    return self.journal.halt(failure);
                }
                // In an outage the work fails by itself, and each write checks the fence first.
                _ => {}
            }
        }
    }

    pub fn stop_when_protected(&self, what: &'static str) {
        self.refused_if_protected.get_or_init(|| what);
    }

    pub fn check_may_delete(&self, head: &StackHead) -> Result<(), Failure> {
        self.refused_if_protected.get().map_or(Ok(()), |what| head.check_may_delete(what))
    }

    /// Applies `events` to the head. The same write renews the lock and saves the journal's events.
    pub async fn apply(&self, events: &[StackHeadEvent]) -> Result<StackHead, Failure> {
        self.apply_through(&self.store, events).await
    }

    async fn apply_through(
        &self,
        store: &RecordStore,
        events: &[StackHeadEvent],
    ) -> Result<StackHead, Failure> {
        let mut held = self.stored.lock().await;
        let stored = match &mut *held {
            LeaseState::Head(stored) => stored,
            LeaseState::Removed(head) => return Ok((**head).clone()),
        };
        // Keep the effects of every try: a swap whose response was lost has already changed the
        // head, so the next try does not yield them again.
        let mut effects = TransitionEffects::default();
        loop {
            let mut head = stored.head.clone();
            let sent = SystemTime::now();
            let routine =
                [StackHeadEvent::LockRenewed, StackHeadEvent::Logged(self.journal.events())];
            for event in routine.into_iter().chain(events.iter().cloned()) {
                effects.add(head.transition(event, self.cluster.now())?);
            }
            if let Some(swapped) = store.compare_and_swap(stored, head).await? {
                **stored = swapped;
                *locked(&self.confirmed) = sent;
                self.journal.record_effects(effects);
                return Ok(stored.head.clone());
            }
            **stored = self.reread(stored).await?;
        }
    }

    /// Reads the head again. Fails if the lock is lost, or the operation has been cancelled.
    async fn reread(&self, ours: &StoredHead) -> Result<StoredHead, Failure> {
        let current = self.routine.read().await?;
        match current.filter(|current| {
            current.uid() == ours.uid() && current.head.lock().epoch == self.epoch
        }) {
            Some(current) if current.head.lock().is_cancelled => Err(Failure::cancelled()),
            current => current.ok_or_else(lock_lost_failure),
        }
    }

    fn is_trusted(&self) -> bool {
        locked(&self.confirmed).elapsed().is_ok_and(|age| age < LOCK_CHECK_TTL)
    }

    /// Checks that the lock is still held, reading the head if the last proof is too old.
    pub async fn confirm(&self) -> Result<(), Failure> {
        while !self.is_trusted() {
            let mut held = self.stored.lock().await;
            let LeaseState::Head(stored) = &mut *held else { return Ok(()) };
            if self.is_trusted() {
                break;
            }
            let sent = SystemTime::now();
            **stored = self.reread(stored).await?;
            *locked(&self.confirmed) = sent;
            // Accept a slow response, so that a slow server cannot starve the write. One older than
            // `MAX_HEAD_READ_AGE` was held up in this process instead, so read again.
            if sent.elapsed().is_ok_and(|age| age < MAX_HEAD_READ_AGE) {
                break;
            }
        }
        Ok(())
    }

    /// Returns the check that the cluster client runs before each write.
    pub fn fence(self: &Arc<Self>) -> Fence {
        let lease = self.clone();
        Arc::new(move || {
            let lease = lease.clone();
            async move { lease.confirm_for_write().await }.boxed()
        })
    }

    async fn confirm_for_write(&self) -> Result<(), Failure> {
        self.confirm().await?;
        if self.refused_if_protected.get().is_none() {
            return Ok(());
        }
        match &*self.stored.lock().await {
            LeaseState::Head(stored) => self.check_may_delete(&stored.head),
            LeaseState::Removed(_) => Ok(()),
        }
    }

    pub async fn delete_head(&self) -> Result<(), Failure> {
        let mut held = self.stored.lock().await;
        if let LeaseState::Head(stored) = &mut *held {
            while !self.store.delete_head(stored).await? {
                **stored = self.reread(stored).await?;
            }
            *held = LeaseState::Removed(Box::new(stored.head.clone()));
        }
        Ok(())
    }
}
