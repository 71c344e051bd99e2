//! Lists and watches, as a feed of changes that keeps local copies current.

use super::{Api, ApiRequest, Cluster, ClusterError, Filter};
use crate::concurrently::{BackgroundTask, concurrently};
use futures::{Stream, StreamExt, TryStreamExt};
use serde_json::Value;
use slipway_policy::health::ReadinessRules;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::text::period::Period;
use slipway_policy::wait::{Watch, WatchEvent, WatchFault};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::io::StreamReader;

/// The `timeoutSeconds` of each watch. A connection that stays open for longer has died silently.
const WATCH_SECONDS: u64 = 60;
const MAX_LINE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct WatchTarget {
    pub api: Api,
    pub filter: Filter,
}

/// A set of list-and-watch feeds, much like informers, whose changes arrive on one channel.
pub struct WatchSet {
    cluster: Cluster,
    /// The readiness rules, which decide what fields of each object are kept.
    rules: Arc<ReadinessRules>,
    feeds: BTreeMap<Watch, Feed>,
    sender: mpsc::Sender<FeedEvent>,
    deliveries: mpsc::Receiver<FeedEvent>,
}

struct Feed {
    watched: WatchTarget,
    /// Counts the refreshes. Events of an earlier generation are older than the latest list, and
    /// are dropped.
    generation: u64,
    state: FeedState,
}

enum FeedState {
    /// Not started yet. The feed will watch from this resourceVersion, or else list first. Starting
    /// late spares the watch for a wait that ends at once.
    Due(Option<String>),
    Running {
        _task: BackgroundTask,
    },
}

struct FeedEvent {
    watch: Watch,
    generation: u64,
    change: WatchEvent,
}

impl WatchSet {
    pub fn new(cluster: &Cluster, rules: ReadinessRules) -> Self {
        let (sender, deliveries) = mpsc::channel(256);
        Self {
            cluster: cluster.clone(),
            rules: rules.into(),
            feeds: BTreeMap::new(),
            sender,
            deliveries,
        }
    }

    pub fn follow(&mut self, watch: Watch, watched: WatchTarget) {
        let feed = Feed { watched, generation: 0, state: FeedState::Due(None) };
        self.feeds.entry(watch).or_insert(feed);
    }

    pub fn unfollow(&mut self, watch: &Watch) {
        self.feeds.remove(watch);
    }

    /// Returns the pending changes, after waiting up to `longest` for the first.
    pub async fn changes(&mut self, longest: Duration) -> Vec<(Watch, WatchEvent)> {
        self.start_feeds();
        let mut deliveries = Vec::new();
        let receive = self.deliveries.recv_many(&mut deliveries, usize::MAX);
        let _ = tokio::time::timeout(longest, receive).await;
        let is_current = |one: &FeedEvent| {
            self.feeds.get(&one.watch).is_some_and(|feed| feed.generation == one.generation)
        };
        deliveries.into_iter().filter(is_current).map(|one| (one.watch, one.change)).collect()
    }

    /// Lists these feeds afresh, and replaces their watches, which may lag or be dead. Each feed
    /// gives one event: its list, or the error.
    pub async fn refresh(&mut self, watches: &BTreeSet<Watch>) -> Vec<(Watch, WatchEvent)> {
        let cluster = &self.cluster;
        let rules = &*self.rules;
        let feeds = self.feeds.iter_mut().filter(|(watch, _)| watches.contains(watch));
        let refreshes = feeds.map(|(watch, feed)| async move {
            feed.generation += 1;
            feed.state = FeedState::Due(None);
            let change = match list(cluster, &feed.watched, rules).await {
                Ok((listed, version)) => {
                    feed.state = FeedState::Due(Some(version));
                    listed
                }
                Err(error) => failed(&error),
            };
            (watch.clone(), change)
        });
        concurrently(refreshes.collect::<Vec<_>>()).await
    }

    fn start_feeds(&mut self) {
        for (watch, feed) in &mut self.feeds {
            let FeedState::Due(version) = &mut feed.state else { continue };
            let watcher = Watcher {
                cluster: self.cluster.clone(),
                rules: self.rules.clone(),
                watch: watch.clone(),
                watched: feed.watched.clone(),
                generation: feed.generation,
                sender: self.sender.clone(),
            };
            feed.state =
                FeedState::Running { _task: BackgroundTask::spawn(watcher.run(version.take())) };
        }
    }
}

struct Watcher {
    cluster: Cluster,
    rules: Arc<ReadinessRules>,
    watch: Watch,
    watched: WatchTarget,
    generation: u64,
    sender: mpsc::Sender<FeedEvent>,
}

impl Watcher {
    /// Lists, and watches from the list's resourceVersion. Lists again whenever the watch breaks.
    async fn run(self, mut listed_at: Option<String>) {
        loop {
            if let Some(version) = listed_at.take() {
                self.watch_from(version).await;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            match list(&self.cluster, &self.watched, &self.rules).await {
                Ok((listed, version)) => {
                    self.send(listed).await;
                    listed_at = Some(version);
                }
                Err(error) => {
                    self.send(failed(&error)).await;
                    let pause = if error.has_code(403) { 30 } else { 1 };
                    tokio::time::sleep(Duration::from_secs(pause)).await;
                }
            }
        }
    }

    /// Forwards watch events from `version` on, reconnecting until a new list is needed.
    async fn watch_from(&self, mut version: String) {
        let mut has_opened = false;
        loop {
            let mut events = match self.cluster.watch(&self.watched, &version, WATCH_SECONDS).await
            {
                Ok(events) => Box::pin(events),
                // Report the fault now: the next list may retry for long, with the copy stale.
                Err(error) if has_opened && error.is_transient() => {
                    return self.send(failed(&error)).await;
                }
                // Where watches never open, the lists alone keep the copy current.
                Err(_) => return,
            };
            let mut has_delivered = false;
            while let Some(Ok((what, object))) = events.next().await {
                has_delivered = true;
                object.text_or_empty("/metadata/resourceVersion").clone_into(&mut version);
                match what.as_str() {
                    "ADDED" | "MODIFIED" => {
                        self.send(WatchEvent::Put(strip_unused_fields(object, &self.rules))).await
                    }
                    "DELETED" => {
                        self.send(WatchEvent::Deleted(strip_unused_fields(object, &self.rules)))
                            .await
                    }
                    "BOOKMARK" => {}
                    _ => return,
                }
            }
            // The stream may always break at this version, and only a list gets past that.
            if has_opened && !has_delivered {
                return;
            }
            has_opened = true;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn send(&self, change: WatchEvent) {
        let delivery = FeedEvent { watch: self.watch.clone(), generation: self.generation, change };
        // The receiver goes only with the mirror, which ends this task too.
        let _ = self.sender.send(delivery).await;
    }
}

/// Lists the objects, and also returns the resourceVersion to watch from.
async fn list(
    cluster: &Cluster,
    watched: &WatchTarget,
    rules: &ReadinessRules,
) -> Result<(WatchEvent, String), ClusterError> {
    let began = Instant::now();
    let (objects, version) = cluster
        .list_reduced(&watched.api, &watched.filter, |it| strip_unused_fields(it, rules))
        .await?;
    Ok((WatchEvent::Listed { objects, took: Period(began.elapsed()) }, version))
}

fn failed(error: &ClusterError) -> WatchEvent {
    let fault = if error.has_code(403) { WatchFault::Forbidden } else { WatchFault::Unavailable };
    WatchEvent::Failed(fault(error.to_string()))
}

/// Strips what readiness does not need, above all `fieldsV1`, which is most of an object's size.
fn strip_unused_fields(mut object: Object, rules: &ReadinessRules) -> Object {
    let entries = object.0.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
    for entry in entries.into_iter().flatten().filter_map(Value::as_object_mut) {
        entry.remove("fieldsV1");
    }
    rules.strip_unread_fields(object)
}

impl Cluster {
    /// Opens a watch, and yields the type and the object of each event after `version`.
    pub(crate) async fn watch(
        &self,
        watched: &WatchTarget,
        version: &str,
        seconds: u64,
    ) -> Result<impl Stream<Item = Result<(String, Object), ClusterError>> + use<>, ClusterError>
    {
        let request = watched
            .filter
            .request(&watched.api)
            .with("watch", true)
            .with("allowWatchBookmarks", true);
        let lines = self
            .lines(
                request
                    .with("resourceVersion", version)
                    .with("timeoutSeconds", seconds)
                    .with_short_retries(),
            )
            .await?;
        let events = lines.map_ok(|line| {
            let mut event: Value = serde_json::from_str(&line).unwrap_or_default();
            (
                event.text_or_empty("/type").to_owned(),
                Object(event.get_mut("object").map(Value::take).unwrap_or_default()),
            )
        });
        Ok(events.take_until(tokio::time::sleep(Duration::from_secs(seconds + 5))))
    }

    /// Streams a response line by line. A broken connection gives an error as the last item.
    pub(crate) async fn lines(
        &self,
        request: ApiRequest,
    ) -> Result<impl Stream<Item = Result<String, ClusterError>> + use<>, ClusterError> {
        let bytes = http_body_util::BodyDataStream::new(self.open(request).await?)
            .map_err(std::io::Error::other);
        let lines = FramedRead::new(
            StreamReader::new(bytes),
            AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_LINE_BYTES),
        );
        Ok(lines
            .map_ok(|line| String::from_utf8_lossy(&line).into_owned())
            .map_err(|error| ClusterError::Unreachable(format!("the stream broke off: {error}"))))
    }
}
