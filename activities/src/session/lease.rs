//! Keeping the lock, and noticing when it is lost.

use crate::cluster::{Cluster, Fence};
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::store::{Store, Stored};
use crate::task::Task;
use futures::FutureExt;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{Head, StackEvent};
use slipway_policy::live::Live;
use slipway_policy::record::Effects;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

const RENEWAL: Duration = Duration::from_secs(5);
/// How long a look at the head vouches for the lock. A worker that was frozen looks again first.
pub const TRUSTED_FOR: Duration = Duration::from_secs(2);
/// No write starts on a look at the head that was asked for longer ago than this.
pub const OLDEST_LOOK: Duration = RENEWAL;

pub struct Lease {
    pub epoch: u64,
    store: Store,
    /// The same, for renewals and for looks at the lock.
    routine: Store,
    cluster: Cluster,
    journal: Journal,
    stored: tokio::sync::Mutex<Held>,
    /// When the last request that proved the lock was sent. The wall clock runs through a suspend.
    confirmed: Mutex<SystemTime>,
    /// Set for an attempt that protection stops, to what the stack would refuse.
    refused_if_protected: OnceLock<&'static str>,
}

enum Held {
    Head(Box<Stored>),
    /// The record was removed on purpose, so there is nothing left to lose.
    Removed(Box<Head>),
}

pub fn lost() -> Failure {
    Code::Superseded
        .because("this attempt has lost the stack's lock to a later one, and has stopped")
}

impl Lease {
    pub fn new(store: Store, task: &Task, stored: Stored, sent: SystemTime) -> Self {
        Self {
            epoch: stored.head.lock().epoch,
            store,
            routine: Store::new(&task.cluster.routine(), &task.stack).pinned(true),
            cluster: task.cluster.clone(),
            journal: task.journal.clone(),
            stored: tokio::sync::Mutex::new(Held::Head(Box::new(stored))),
            confirmed: Mutex::new(sent),
            refused_if_protected: OnceLock::new(),
        }
    }

    pub async fn head(&self) -> Head {
        match &*self.stored.lock().await {
            Held::Head(stored) => stored.head.clone(),
            Held::Removed(head) => (**head).clone(),
        }
    }

    pub async fn chunks(&self) -> Result<Vec<Live>, Failure> {
        match &*self.stored.lock().await {
            Held::Head(stored) => self.store.chunks(stored).await,
            Held::Removed(_) => Ok(Vec::new()),
        }
    }

    pub async fn keep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RENEWAL).await;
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
                // Through an outage the work fails by itself, and each write asks the fence first.
                _ => {}
            }
        }
    }

    pub fn stop_when_protected(&self, what: &'static str) {
        self.refused_if_protected.get_or_init(|| what);
    }

    pub fn check_may_delete(&self, head: &Head) -> Result<(), Failure> {
        self.refused_if_protected.get().map_or(Ok(()), |what| head.check_may_delete(what))
    }

    /// Changes the head, renews the lock, and passes on the journal's events.
    pub async fn apply(&self, events: &[StackEvent]) -> Result<Head, Failure> {
        self.apply_through(&self.store, events).await
    }

    async fn apply_through(&self, store: &Store, events: &[StackEvent]) -> Result<Head, Failure> {
        let mut held = self.stored.lock().await;
        let stored = match &mut *held {
            Held::Head(stored) => stored,
            Held::Removed(head) => return Ok((**head).clone()),
        };
        // A swap whose answer was lost has had its effects, which the next one does not repeat.
        let mut effects = Effects::default();
        loop {
            let (mut head, sent) = (stored.head.clone(), SystemTime::now());
            let routine = [StackEvent::LockRenewed, StackEvent::Logged(self.journal.events())];
            for event in routine.into_iter().chain(events.iter().cloned()) {
                effects.add(head.transition(event, self.cluster.now())?);
            }
            if let Some(swapped) = store.swap(stored, head).await? {
                **stored = swapped;
                *locked(&self.confirmed) = sent;
                self.journal.take_in(effects);
                return Ok(stored.head.clone());
            }
            **stored = self.reread(stored).await?;
        }
    }

    async fn reread(&self, ours: &Stored) -> Result<Stored, Failure> {
        let current = self.routine.read().await?;
        match current.filter(|current| {
            current.uid() == ours.uid() && current.head.lock().epoch == self.epoch
        }) {
            Some(current) if current.head.lock().is_cancelled => Err(Failure::cancelled()),
            current => current.ok_or_else(lost),
        }
    }

    fn is_trusted(&self) -> bool {
        locked(&self.confirmed).elapsed().is_ok_and(|age| age < TRUSTED_FOR)
    }

    pub async fn confirm(&self) -> Result<(), Failure> {
        while !self.is_trusted() {
            let mut held = self.stored.lock().await;
            let Held::Head(stored) = &mut *held else { return Ok(()) };
            if self.is_trusted() {
                break;
            }
            let sent = SystemTime::now();
            **stored = self.reread(stored).await?;
            *locked(&self.confirmed) = sent;
            // A slow server must not starve the write. An answer this old was held up here instead.
            if sent.elapsed().is_ok_and(|age| age < OLDEST_LOOK) {
                break;
            }
        }
        Ok(())
    }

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
            Held::Head(stored) => self.check_may_delete(&stored.head),
            Held::Removed(_) => Ok(()),
        }
    }

    pub async fn delete_head(&self) -> Result<(), Failure> {
        let mut held = self.stored.lock().await;
        if let Held::Head(stored) = &mut *held {
            while !self.store.delete_head(stored).await? {
                **stored = self.reread(stored).await?;
            }
            *held = Held::Removed(Box::new(stored.head.clone()));
        }
        Ok(())
    }
}
