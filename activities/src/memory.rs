//! Keeps the work in flight within a worker's memory, across all of its operations.
//!
//! An attempt reserves room for the bundles that it holds, and then for each object that it has
//! parsed. What does not fit waits, and what is larger than all the room runs alone.

use slipway_policy::bundle::{Bundle, Manifest};
use std::sync::Arc;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A bundle's text is held as it was read, as objects, encoded and compressed.
const COPIES_OF_TEXT: usize = 6;
/// An update holds the manifest, the live object, the request, its answer and their differences.
const COPIES_OF_OBJECT: usize = 7;
/// Each object's key, live metadata, inventory entry and line in the report.
const PER_OBJECT: usize = 12 * KIB;
/// Anything smaller never queues behind something large.
const SMALL: usize = 8 * MIB;

static BUNDLES: Pool = Pool::new(600 * MIB);
static LARGE_OBJECTS: Pool = Pool::new(192 * MIB);
static SMALL_OBJECTS: Pool = Pool::new(96 * MIB);

pub type Room = Option<SemaphorePermit<'static>>;

struct Pool {
    bytes: usize,
    kibibytes: Semaphore,
}

impl Pool {
    const fn new(bytes: usize) -> Self {
        Self { bytes, kibibytes: Semaphore::const_new(bytes / KIB) }
    }

    async fn take(&'static self, bytes: usize) -> Room {
        let wanted = u32::try_from(bytes.min(self.bytes) / KIB).unwrap_or(u32::MAX);
        // Only a semaphore that is closed fails.
        self.kibibytes.acquire_many(wanted).await.ok()
    }
}

#[derive(Default)]
struct Reservation {
    bytes: usize,
    room: Room,
}

tokio::task_local! {
    static RESERVATION: Arc<Mutex<Reservation>>;
}

/// Runs an attempt with a reservation of its own. The CLI's own work has none, and never waits.
pub async fn within_attempt<T>(attempt: impl Future<Output = T>) -> T {
    RESERVATION.scope(Arc::default(), attempt).await
}

/// Changes the attempt's reservation, and returns what it was.
async fn resize(change: impl FnOnce(usize) -> usize) -> usize {
    let Ok(reservation) = RESERVATION.try_with(Arc::clone) else { return 0 };
    let mut reservation = reservation.lock().await;
    let before = reservation.bytes;
    reservation.bytes = change(before);
    let held = reservation.room.as_ref().map_or(0, SemaphorePermit::num_permits);
    let needed =
        if reservation.bytes < SMALL { 0 } else { reservation.bytes.min(BUNDLES.bytes) / KIB };
    if let Some(room) = reservation.room.as_mut().filter(|_| needed <= held) {
        drop(room.split(held - needed));
    } else if needed > held {
        let more = u32::try_from(needed - held).unwrap_or(u32::MAX);
        match (BUNDLES.kibibytes.try_acquire_many(more), &mut reservation.room) {
            (Ok(more), Some(room)) => room.merge(more),
            // Two attempts that each held a part while they waited for more would never end.
            (tried, room) => {
                drop((tried, room.take()));
                *room = BUNDLES.take(needed * KIB).await;
            }
        }
    }
    before
}

/// Waits for room for this much more of a bundle's text.
pub async fn reserve_for_text(bytes: usize) {
    resize(|before| before.saturating_add(bytes.saturating_mul(COPIES_OF_TEXT))).await;
}

/// Waits for room to work through a bundle, beside that for its text.
pub async fn reserve_for_work(bundle: &Bundle) {
    let sizes = bundle.manifests().map(|(_, manifest)| manifest.parsed_size());
    let bytes = bundle.objects.len() * PER_OBJECT + sizes.max().unwrap_or(0) * COPIES_OF_OBJECT;
    resize(|before| before + bytes).await;
}

/// Runs work that keeps none of the bundles that it reads.
pub async fn briefly<T>(work: impl Future<Output = T>) -> T {
    let before = resize(|bytes| bytes).await;
    let result = work.await;
    resize(|_| before).await;
    result
}

/// Gives up the attempt's room while it waits for a lock, whose holder may need that room.
pub async fn make_way() {
    if let Ok(reservation) = RESERVATION.try_with(Arc::clone) {
        reservation.lock().await.room = None;
    }
}

/// Waits for the room that [`make_way`] has given up.
pub async fn reclaim() {
    resize(|bytes| bytes).await;
}

/// Waits for room to check or to write one object.
pub async fn for_object(manifest: &Manifest) -> Room {
    let bytes = manifest.parsed_size() * COPIES_OF_OBJECT;
    if bytes < SMALL { &SMALL_OBJECTS } else { &LARGE_OBJECTS }.take(bytes).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[tokio::test]
    async fn attempts_that_grow_side_by_side_all_end_and_work_one_at_a_time() {
        let at_work = AtomicUsize::new(0);
        let attempt = async |_| {
            for _ in 0..4 {
                reserve_for_text(20 * MIB).await;
                tokio::task::yield_now().await;
            }
            let others = at_work.fetch_add(1, SeqCst);
            tokio::task::yield_now().await;
            at_work.fetch_sub(1, SeqCst);
            others
        };
        assert_eq!(join_all((0..5).map(|it| within_attempt(attempt(it)))).await, [0; 5]);
        assert_eq!(BUNDLES.kibibytes.available_permits(), BUNDLES.bytes / KIB);
    }
}
