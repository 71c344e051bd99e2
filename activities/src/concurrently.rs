//! Helpers for concurrency: many requests at once, background tasks and mutexes.

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, future::BoxFuture};
use std::collections::BTreeMap;

/// The most futures that run at once, which is enough to fill a cluster's limit on requests.
const MAX_CONCURRENT: usize = 48;

/// Runs the futures concurrently, and returns their results in the order given.
pub fn concurrently<'a, F>(futures: impl IntoIterator<Item = F>) -> BoxFuture<'a, Vec<F::Output>>
where
    F: Future<Output: Send> + Send + 'a,
{
    let number = |(index, future): (usize, F)| future.map(move |result| (index, result));
    let numbered = futures.into_iter().enumerate().map(number);
    let results = as_completed(numbered).collect::<BTreeMap<_, _>>();
    results.map(|results| results.into_values().collect()).boxed()
}

/// Runs the futures concurrently, and yields each result as it comes, so that a slow one holds up
/// no other.
pub fn as_completed<'a, F>(futures: impl IntoIterator<Item = F>) -> BoxStream<'a, F::Output>
where
    F: Future<Output: Send> + Send + 'a,
{
    stream::iter(futures.into_iter().collect::<Vec<_>>()).buffer_unordered(MAX_CONCURRENT).boxed()
}

/// A background task that ends with its owner.
pub struct BackgroundTask(tokio::task::JoinHandle<()>);

impl BackgroundTask {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(tracing::Instrument::in_current_span(work)))
    }

    /// Aborts the task, and returns once it has really ended.
    pub async fn stop(self) {
        self.0.abort();
        self.finished().await;
    }

    pub async fn finished(mut self) {
        let _ = (&mut self.0).await;
    }
}

impl Drop for BackgroundTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs work that is heavy on the processor without holding up heartbeats.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Locks a mutex, ignoring poison. No mutex here guards an invariant that a panic could break.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
