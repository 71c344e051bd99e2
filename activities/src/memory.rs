//! Keeps the work in flight within a worker's memory, across all of its operations.
//!
//! An attempt reserves memory for the bundles that it holds, and then for each object that it has
//! parsed. Work that does not fit waits, and work that is larger than a whole pool runs alone.

use crate::concurrently::locked;
use slipway_policy::bundle::{Bundle, Manifest};
use std::sync::{Arc, Mutex};
use tokio::sync::{Semaphore, SemaphorePermit};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// How many copies of a bundle's text to allow for: as read, as objects, encoded and compressed.
const COPIES_OF_TEXT: usize = 6;
/// How many copies of an object to allow for. An update holds the manifest, the live object, the
/// request, the response and their differences.
const COPIES_OF_OBJECT: usize = 7;
/// The bytes for each object's key, live metadata, inventory entry and line in the report.
const BYTES_PER_OBJECT: usize = 12 * KIB;
/// The size below which work never queues behind large work.
const SMALL_OBJECT_BYTES: usize = 8 * MIB;

static BUNDLES: MemoryPool = MemoryPool::new(600 * MIB);
static LARGE_OBJECTS: MemoryPool = MemoryPool::new(192 * MIB);
static SMALL_OBJECTS: MemoryPool = MemoryPool::new(96 * MIB);

/// The most content of new objects that a plan shows, in parsed bytes. That is about a megabyte of
/// manifests.
pub const PLAN_CONTENTS: usize = 24 * MIB;
/// The most manifest text that a worker accepts for one batch, since it holds all of it at once.
pub const BATCH_TEXT: usize = 384 * MIB;

/// Memory that has been taken from a pool, and goes back when this is dropped.
pub type MemoryPermit<'a> = Option<SemaphorePermit<'a>>;

/// A memory budget that tasks reserve from. When it is used up, they wait in turn.
pub struct MemoryPool {
    bytes: usize,
    kibibytes: Semaphore,
}

impl MemoryPool {
    const fn new(bytes: usize) -> Self {
        Self { bytes, kibibytes: Semaphore::const_new(bytes / KIB) }
    }

    /// Creates the pool within which the stacks of one batch are planned and stored.
    pub fn for_batch() -> Self {
        Self::new(BUNDLES.bytes - BATCH_TEXT)
    }

    /// Waits for room to plan or to store this bundle, beyond what its text already takes.
    pub async fn take_for(&self, bundle: &Bundle) -> MemoryPermit<'_> {
        let size = BundleSize::of(bundle);
        self.take(size.to_work_through() + size.parsed.min(PLAN_CONTENTS)).await
    }

    async fn take(&self, bytes: usize) -> MemoryPermit<'_> {
        let wanted = u32::try_from(bytes.min(self.bytes) / KIB).unwrap_or(u32::MAX);
        // Only a semaphore that is closed fails.
        self.kibibytes.acquire_many(wanted).await.ok()
    }
}

/// All the memory that one attempt has asked for. It is a single permit, so that an attempt never
/// waits for itself.
#[derive(Debug, Default)]
struct Reservation {
    held: Mutex<ReservationState>,
    /// Keeps an attempt from being in the pool's queue twice at once.
    turn: tokio::sync::Mutex<()>,
}

/// The bytes that an attempt wants, and the permit that it has for them.
#[derive(Debug, Default)]
struct ReservationState {
    bytes: usize,
    room: MemoryPermit<'static>,
}

impl ReservationState {
    /// Returns the permits needed, at one per KiB. A small reservation needs none.
    fn needed(&self) -> usize {
        if self.bytes < SMALL_OBJECT_BYTES { 0 } else { self.bytes.min(BUNDLES.bytes) / KIB }
    }

    fn permits(&self) -> usize {
        self.room.as_ref().map_or(0, SemaphorePermit::num_permits)
    }

    fn give_back_excess(&mut self) {
        let excess = self.permits().saturating_sub(self.needed());
        drop(self.room.as_mut().and_then(|room| room.split(excess)));
    }

    /// Takes the missing permits without waiting. If too few are free, releases all that it has and
    /// returns the bytes to wait for.
    fn try_to_fill(&mut self) -> Option<usize> {
        let missing = u32::try_from(self.needed().saturating_sub(self.permits())).ok()?;
        match (BUNDLES.kibibytes.try_acquire_many(missing), &mut self.room) {
            (Ok(more), Some(room)) => room.merge(more),
            (Ok(all), None) => self.room = Some(all),
            // Two attempts that each held a part while they waited for more would deadlock.
            (Err(_), _) => {
                self.room = None;
                return Some(self.needed() * KIB);
            }
        }
        None
    }
}

impl Reservation {
    async fn fill(&self) {
        let _turn = self.turn.lock().await;
        let Some(bytes) = locked(&self.held).try_to_fill() else { return };
        tracing::info!("waiting until other operations leave {} MiB of memory free", bytes / MIB);
        let room = BUNDLES.take(bytes).await;
        let mut held = locked(&self.held);
        held.room = room;
        held.give_back_excess();
    }
}

/// A part of an attempt's reservation, which is released when this is dropped.
#[derive(Debug)]
pub struct MemoryShare {
    reservation: Arc<Reservation>,
    bytes: usize,
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        let mut held = locked(&self.reservation.held);
        held.bytes -= self.bytes;
        held.give_back_excess();
    }
}

tokio::task_local! {
    static RESERVATION: Arc<Reservation>;
}

/// Runs an attempt with a reservation of its own. The CLI's own work has none, and never waits.
pub async fn within_attempt<T>(attempt: impl Future<Output = T>) -> T {
    RESERVATION.scope(Arc::default(), attempt).await
}

async fn reserve(bytes: usize) -> Option<MemoryShare> {
    let reservation = RESERVATION.try_with(Arc::clone).ok()?;
    let share = MemoryShare { reservation, bytes: bytes.min(BUNDLES.bytes) };
    locked(&share.reservation.held).bytes += share.bytes;
    share.reservation.fill().await;
    Some(share)
}

/// Waits for room to read this much of a bundle's text.
pub async fn for_text(bytes: usize) -> Option<MemoryShare> {
    reserve(bytes.saturating_mul(COPIES_OF_TEXT)).await
}

/// Waits for room to follow this many live objects.
pub async fn for_live_objects(count: usize) -> Option<MemoryShare> {
    reserve(count * BYTES_PER_OBJECT).await
}

/// The sizes that decide how much memory a bundle's deploy takes.
#[derive(Default)]
struct BundleSize {
    objects: usize,
    text: usize,
    /// All objects together, once they are parsed.
    parsed: usize,
    largest_parsed: usize,
}

impl BundleSize {
    fn of(bundle: &Bundle) -> Self {
        let mut size = Self { objects: bundle.objects.len(), ..Self::default() };
        for (_, manifest) in bundle.manifests() {
            size.text += manifest.json().len();
            size.parsed += manifest.parsed_size();
            size.largest_parsed = size.largest_parsed.max(manifest.parsed_size());
        }
        size
    }

    fn to_work_through(&self) -> usize {
        self.text * COPIES_OF_TEXT
            + self.objects * BYTES_PER_OBJECT
            + self.largest_parsed * COPIES_OF_OBJECT
    }
}

/// Waits for room to deploy a bundle. The bundle then keeps that room until it is dropped.
pub async fn reserve_for_bundle(bundle: &mut Bundle) {
    let share = reserve(BundleSize::of(bundle).to_work_through()).await;
    bundle.reservation = Some(Arc::new(share));
}

/// Whether the attempt holds enough to be counted against the worker's memory.
pub fn holds_much() -> bool {
    RESERVATION.try_with(|reservation| locked(&reservation.held).needed() > 0).unwrap_or(false)
}

/// Gives up the attempt's room while it waits for a lock, whose holder may need that room.
pub fn release_while_waiting() {
    let _ = RESERVATION.try_with(|reservation| locked(&reservation.held).room = None);
}

/// Waits for the room that [`release_while_waiting`] has given up.
pub async fn reclaim() {
    reserve(0).await;
}

/// Waits for room to check or to write one object.
pub async fn for_object(manifest: &Manifest) -> MemoryPermit<'static> {
    let bytes = manifest.parsed_size() * COPIES_OF_OBJECT;
    if bytes < SMALL_OBJECT_BYTES { &SMALL_OBJECTS } else { &LARGE_OBJECTS }.take(bytes).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[tokio::test]
    async fn attempts_that_grow_side_by_side_all_end_and_work_one_at_a_time() {
        let at_work = AtomicUsize::new(0);
        let all_done = tokio::sync::Barrier::new(5);
        let attempt = async |_| {
            let mut shares = Vec::new();
            for _ in 0..4 {
                shares.push(for_text(20 * MIB).await);
                tokio::task::yield_now().await;
            }
            let others = at_work.fetch_add(1, SeqCst);
            tokio::task::yield_now().await;
            at_work.fetch_sub(1, SeqCst);
            // An attempt that lives on without its bundles must hold up no other.
            shares.clear();
            all_done.wait().await;
            others
        };
        assert_eq!(join_all((0..5).map(|it| within_attempt(attempt(it)))).await, [0; 5]);
        assert_eq!(BUNDLES.kibibytes.available_permits(), BUNDLES.bytes / KIB);
    }
}
