//! Keeping the lock, and noticing when it is lost.

use crate::cluster::{Cluster, Fence};
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::store::{Store, Stored};
use crate::task::Task;
use futures::FutureExt;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::Head;
use slipway_policy::live::Live;
use slipway_policy::record::merge_events;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

const RENEWAL: Duration = Duration::from_secs(5);
/// How long a look at the head vouches for the lock. A worker that was frozen looks again first.
pub const TRUSTED_FOR: Duration = Duration::from_secs(2);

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
            epoch: stored.head.lock.epoch,
            store,
            routine: Store::new(&task.cluster.routine(), &task.stack).pinned(true),
            cluster: task.cluster.clone(),
            journal: task.journal.clone(),
            stored: tokio::sync::Mutex::new(Held::Head(Box::new(stored))),
            confirmed: Mutex::new(sent),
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
            match self.update_through(&self.routine, |_| {}).await {
                Err(failure) if matches!(failure.code, Code::Superseded | Code::Cancelled) => {
                    return self.journal.halt(failure);
                }
                // Through an outage the work fails by itself, and each write asks the fence first.
                _ => {}
            }
        }
    }

    /// Changes the head, renews the lock, and passes on the journal's events.
    pub async fn update(&self, change: impl Fn(&mut Head)) -> Result<Head, Failure> {
        self.update_through(&self.store, change).await
    }

    async fn update_through(
        &self,
        store: &Store,
        change: impl Fn(&mut Head),
    ) -> Result<Head, Failure> {
        let mut held = self.stored.lock().await;
        let stored = match &mut *held {
            Held::Head(stored) => stored,
            Held::Removed(head) => return Ok((**head).clone()),
        };
        loop {
            let (mut head, sent) = (stored.head.clone(), SystemTime::now());
            // A lock that was let go on purpose, as at a gate, is not renewed.
            head.lock.renewed = head.lock.renewed.map(|_| self.cluster.now());
            merge_events(&mut head.events, &self.journal.events());
            change(&mut head);
            if let Some(swapped) = store.swap(stored, head).await? {
                **stored = swapped;
                *locked(&self.confirmed) = sent;
                return Ok(stored.head.clone());
            }
            **stored = self.reread(stored).await?;
        }
    }

    async fn reread(&self, ours: &Stored) -> Result<Stored, Failure> {
        let current = self.routine.read().await?;
        match current
            .filter(|current| current.uid() == ours.uid() && current.head.lock.epoch == self.epoch)
        {
            Some(current) if current.head.lock.is_cancelled => Err(Failure::cancelled()),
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
            if sent.elapsed().is_ok_and(|age| age < RENEWAL) {
                break;
            }
        }
        Ok(())
    }

    pub fn fence(self: &Arc<Self>) -> Fence {
        let lease = self.clone();
        Arc::new(move || {
            let lease = lease.clone();
            async move { lease.confirm().await }.boxed()
        })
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
