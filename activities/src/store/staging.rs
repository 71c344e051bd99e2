//! Stores and deletes bundles outside any operation: one that is staged before its deploy has the
//! lock, and those of a record that is only history.

use super::blobs::is_part_of;
use super::{BlobKind, RecordStore, StoredHead};
use slipway_contract::failure::Failure;
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_policy::identity::Digest;

impl RecordStore {
    /// Stores a bundle before its deploy has the lock. If it was staged already, the head notes
    /// that, so that `discard` leaves it for the other deploy.
    pub(crate) async fn stage(&self, stored: &StoredHead, bundle: Vec<u8>) -> Result<(), Failure> {
        let (digest, was_there) = self.put_if_absent(BlobKind::Bundle, bundle).await?;
        if !was_there || stored.head.bundles().contains(&digest) {
            return Ok(());
        }
        self.update_without_lock([StackHeadEvent::StagedTwice(digest)]).await.map(drop)
    }

    /// Deletes a staged bundle that will not be deployed, and the head if it was made only for
    /// that. A stack that is in use is left alone: its next operation deletes the bundle once that
    /// is a day old.
    pub(crate) async fn discard(&self, record_uid: &str, bundle: &Digest) -> Result<(), Failure> {
        let now = self.cluster.now();
        let Some(stored) = self.read().await?.filter(|it| it.uid() == record_uid) else {
            return Ok(());
        };
        let head = &stored.head;
        let is_busy = head.last().is_some_and(|last| last.outcome.is_open());
        let is_wanted = head.bundles().contains(bundle) || head.staged_twice() == Some(bundle);
        if is_busy || is_wanted || head.is_locked(now) || !head.queue().is_empty() {
            return Ok(());
        }
        let Some(held) = self.lock_briefly(&stored, head.clone()).await? else { return Ok(()) };
        let (parts, others): (Vec<_>, Vec<_>) =
            self.chunks(&held).await?.into_iter().partition(|chunk| is_part_of(chunk, bundle));
        self.delete_chunks(&parts).await?;
        if held.head.is_unused() && others.iter().all(|it| BlobKind::ChartInputs.has(it)) {
            self.delete_chunks(&others).await?;
            if self.delete_head(&held).await? {
                return Ok(());
            }
        }
        self.unlock(&held).await
    }

    /// Removes a record that is only history, unless it has changed since it was read.
    pub(crate) async fn remove_history_only_record(
        &self,
        read: &StoredHead,
    ) -> Result<(), Failure> {
        let mut emptied = read.head.clone();
        emptied.transition(StackHeadEvent::Emptied, self.cluster.now())?;
        let chunks = self.chunks(read).await?;
        let Some(held) = self.lock_briefly(read, emptied).await? else { return Ok(()) };
        self.delete_chunks(&chunks).await?;
        if self.delete_head(&held).await? {
            return Ok(());
        }
        self.unlock(&held).await
    }

    /// Takes the lock for a cleanup, or returns `None` if the head has changed. Bundles are deleted
    /// under the lock, so that a deploy of the same bundle knows to store it again.
    async fn lock_briefly(
        &self,
        read: &StoredHead,
        mut head: StackHead,
    ) -> Result<Option<StoredHead>, Failure> {
        head.transition(StackHeadEvent::LockedForCleanup, self.cluster.now())?;
        self.compare_and_swap(read, head).await
    }

    /// Releases the lock that `lock_briefly` took.
    async fn unlock(&self, held: &StoredHead) -> Result<(), Failure> {
        let epoch = held.head.lock().epoch;
        self.update_without_lock([StackHeadEvent::UnlockedAfterCleanup { epoch }]).await.map(drop)
    }
}
