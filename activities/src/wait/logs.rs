//! Streams the logs of run-to-completion pods, such as a Job's, into the journal.

use crate::cluster::{Api, ApiRequest, ClusterError};
use crate::concurrently::{BackgroundTask, concurrently, locked};
use crate::task::ClusterTask;
use futures::StreamExt;
use jiff::Timestamp;
use slipway_policy::diagnosis::{ContainerRun, LogSource};
use slipway_policy::identity::POD;
use slipway_policy::report::container_log::{LogCursor, LogId};
use slipway_policy::text::counted;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::timeout;

/// The most logs that a wait follows, since each holds a connection.
const MAX_STREAMS: usize = 50;
const RECONNECT_DELAY: Duration = Duration::from_secs(2);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(30);
/// How long a finished wait may spend on reading its logs to their ends.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(15);

pub fn log_request(source: &LogSource, run: ContainerRun) -> ApiRequest {
    let path = format!("{}/log", Api::known(POD).path(source.pod.namespace(), &source.pod.name));
    ApiRequest::get(path)
        .accepting("*/*")
        .with("container", &source.container)
        .with("previous", run == ContainerRun::Previous)
        .with_short_retries()
}

#[derive(Default)]
pub struct LogStreams {
    streams: BTreeMap<LogSource, (Arc<LogReader>, BackgroundTask)>,
    not_followed: BTreeSet<LogSource>,
}

impl LogStreams {
    /// Starts following any new logs in `current`, the container runs that the kubelet serves now.
    pub fn follow(&mut self, site: &ClusterTask, current: BTreeSet<LogSource>) {
        for (source, (reader, _)) in &self.streams {
            reader.is_current.store(current.contains(source), Relaxed);
        }
        for source in current {
            if self.streams.contains_key(&source) {
                continue;
            }
            if self.streams.len() == MAX_STREAMS {
                self.not_followed.insert(source);
                continue;
            }
            let reader = Arc::new(LogReader::new(site, &source));
            self.streams.insert(source, (reader.clone(), BackgroundTask::spawn(reader.follow())));
        }
    }

    /// Reads each log to its end, or records why that could not be done.
    pub async fn finish(self, site: &ClusterTask) {
        if !self.not_followed.is_empty() {
            site.journal.warn(format!(
                "a wait follows {MAX_STREAMS} containers' logs, and left out {}",
                counted(self.not_followed.len(), "more log")
            ));
        }
        let streams = self.streams.into_values();
        concurrently(streams.map(|(reader, stream)| async move { reader.finish(stream).await }))
            .await;
    }
}

struct LogReader {
    site: ClusterTask,
    source: LogSource,
    cursor: Mutex<LogCursor>,
    /// False once the pod is gone or has restarted. A new request would then get another log.
    is_current: AtomicBool,
    /// Whether the latest stream was ended by the kubelet, as it is when the container exits.
    has_ended: AtomicBool,
}

impl LogReader {
    fn new(site: &ClusterTask, source: &LogSource) -> Self {
        Self {
            site: site.clone(),
            source: source.clone(),
            cursor: Mutex::default(),
            is_current: AtomicBool::new(true),
            has_ended: AtomicBool::new(false),
        }
    }

    /// Follows the log. A stream can end early, so the log is over only when a further request
    /// brings nothing.
    async fn follow(self: Arc<Self>) {
        let mut pause = RECONNECT_DELAY;
        loop {
            let read = self.read(true).await;
            let had_ended = self.has_ended.swap(read.is_ok(), Relaxed);
            pause = match read {
                Ok(0) if had_ended => return,
                Ok(_) => RECONNECT_DELAY,
                Err(_) => MAX_RECONNECT_DELAY.min(2 * pause),
            };
            tokio::time::sleep(pause).await;
            if !self.is_current.load(Relaxed) {
                return;
            }
        }
    }

    async fn finish(&self, stream: BackgroundTask) {
        let why = if self.is_current.load(Relaxed) {
            stream.stop().await;
            match timeout(FINAL_READ_TIMEOUT, self.read(false)).await {
                Ok(Ok(_)) => return,
                Ok(Err(error)) if error.has_code(404) && self.has_ended.load(Relaxed) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("it took more than {}s", FINAL_READ_TIMEOUT.as_secs()),
            }
        } else {
            // No new request can get this log, but the open stream may still bring its end.
            if !self.has_ended.load(Relaxed) {
                let _ = timeout(RECONNECT_DELAY, stream.finished()).await;
            }
            if self.has_ended.load(Relaxed) {
                return;
            }
            "the container was removed or restarted".to_owned()
        };
        self.site.journal.log_failed(&self.id(&locked(&self.cursor)), &why);
    }

    /// Reads the log from the cursor on, and returns how many lines were new.
    async fn read(&self, follow: bool) -> Result<usize, ClusterError> {
        let since = locked(&self.cursor).resume();
        let request = log_request(&self.source, self.source.run)
            .with("timestamps", true)
            .with("follow", follow)
            .with_some("sinceTime", since);
        let lines = self.site.cluster.lines(request).await?;
        let mut lines = std::pin::pin!(lines);
        let mut new = 0;
        while let Some(line) = lines.next().await {
            let line = line?;
            let (stamp, text) = line.split_once(' ').unwrap_or((&line, ""));
            // A line without a timestamp is the kubelet's own error message.
            let Ok(at) = stamp.parse::<Timestamp>() else {
                return Err(ClusterError::Unreachable(line));
            };
            let mut cursor = locked(&self.cursor);
            if cursor.advance(at) {
                self.site.journal.log_line(&self.id(&cursor), cursor.follows_gap(), text);
                new += 1;
            }
        }
        Ok(new)
    }

    fn id(&self, cursor: &LogCursor) -> LogId {
        LogId {
            namespace: self.source.pod.namespace().unwrap_or_default().to_owned(),
            pod: self.source.pod.name.clone(),
            container: self.source.container.clone(),
            restart: self.source.restart,
            began: cursor.began(),
        }
    }
}
