//! Carries the logs of Jobs and one-shot Pods in payloads of bounded size.
//!
//! Lines are counted from the start of the log. So a reader that sees only some snapshots of it
//! can tell how many lines it has missed.

use crate::text::shortened;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The latest lines of one run of a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerLog {
    #[serde(flatten)]
    pub id: LogId,
    /// The node rotated the log while it could not be read, so lines before `began` may be lost.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub follows_gap: bool,
    /// How many lines came before `lines`.
    pub omitted_lines: usize,
    pub lines: Vec<String>,
    /// Why the log could not be read to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct LogId {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// The container's restart count when it wrote this log.
    pub restart: i64,
    /// The time of the line from which lines are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<Timestamp>,
}

impl ContainerLog {
    fn total_lines(&self) -> usize {
        self.omitted_lines.saturating_add(self.lines.len())
    }

    fn line_bytes(&self) -> usize {
        self.lines.iter().map(|line| json_bytes(line)).sum()
    }

    /// Drops the oldest lines until the rest fit in `bytes`. The last line stays, cut if need be.
    fn keep_tail(&mut self, bytes: usize) {
        let mut used = 0;
        let fitting = self.lines.iter().rev().take_while(|line| {
            used += json_bytes(line);
            used <= bytes
        });
        let dropped = self.lines.len().saturating_sub(fitting.count().max(1));
        self.lines.drain(..dropped);
        self.omitted_lines += dropped;
        if let [only] = self.lines.as_mut_slice()
            && json_bytes(only) > bytes
        {
            // Escaping can double a printable text.
            *only = shortened(only, bytes / 2);
        }
    }
}

/// Returns the size of a line in a JSON list, with its quotes and comma.
fn json_bytes(line: &str) -> usize {
    serde_json::to_vec(line).map_or(0, |json| json.len()) + 1
}

/// Cuts the logs down to about `bytes` of lines. A chatty container cannot push out a quiet one.
pub fn keep_tails(logs: &mut [ContainerLog], mut bytes: usize) {
    let mut shortest_first: Vec<&mut ContainerLog> = logs.iter_mut().collect();
    shortest_first.sort_by_cached_key(|log| log.line_bytes());
    let count = shortest_first.len();
    for (index, log) in shortest_first.into_iter().enumerate() {
        log.keep_tail(bytes / (count - index));
        bytes = bytes.saturating_sub(log.line_bytes());
    }
}

/// Adds the logs of a later step. Of two snapshots of one log, the one that got further is kept.
pub fn merge_logs(logs: &mut Vec<ContainerLog>, more: Vec<ContainerLog>) {
    for log in more {
        match logs.iter_mut().find(|known| known.id == log.id) {
            Some(known) if known.total_lines() > log.total_lines() => {}
            Some(known) => *known = log,
            None => logs.push(log),
        }
    }
}

/// One piece of news that a log's snapshot adds to the earlier snapshots.
#[derive(Debug, PartialEq)]
pub enum LogUpdate<'a> {
    Line(&'a str),
    /// This many lines were in no snapshot.
    Missed(usize),
    /// An unknown number of lines may be lost.
    Rotated,
    Unreadable(&'a str),
}

/// Follows logs through snapshots that overlap, repeat or leave gaps.
#[derive(Default)]
pub struct LogFollower(BTreeMap<LogId, LogPosition>);

#[derive(Default)]
struct LogPosition {
    lines: usize,
    has_failed: bool,
}

impl LogFollower {
    pub fn updates<'a>(&mut self, log: &'a ContainerLog) -> Vec<LogUpdate<'a>> {
        let mut updates = Vec::new();
        if log.follows_gap && !self.0.contains_key(&log.id) {
            updates.push(LogUpdate::Rotated);
        }
        let shown = self.0.entry(log.id.clone()).or_default();
        if log.omitted_lines > shown.lines {
            updates.push(LogUpdate::Missed(log.omitted_lines - shown.lines));
        }
        let new = log.lines.iter().skip(shown.lines.saturating_sub(log.omitted_lines));
        updates.extend(new.map(|line| LogUpdate::Line(line)));
        shown.lines = shown.lines.max(log.total_lines());
        if let Some(error) = log.error.as_deref().filter(|_| !shown.has_failed) {
            shown.has_failed = true;
            updates.push(LogUpdate::Unreadable(error));
        }
        updates
    }
}

/// A position in a log from the kubelet, so that a new request can resume there.
#[derive(Default)]
pub struct LogCursor {
    began: Option<Timestamp>,
    follows_gap: bool,
    /// The time of the last line, and how many lines in a row had it.
    last: Option<(Timestamp, usize)>,
    /// How many lines with that time a resumed request has repeated. `None` once it has caught up.
    repeated: Option<usize>,
}

impl LogCursor {
    /// Starts a request, and returns its `sinceTime`, in whole seconds. Call it before each
    /// request.
    pub fn resume(&mut self) -> Option<Timestamp> {
        let (at, _) = self.last?;
        self.repeated = Some(0);
        Timestamp::from_second(at.as_second()).ok()
    }

    /// Takes the time of the request's next line. Returns whether that line is new.
    pub fn advance(&mut self, at: Timestamp) -> bool {
        if let (Some(repeated), Some((last, count))) = (self.repeated, self.last) {
            if repeated < count && at <= last {
                self.repeated = Some(repeated + usize::from(at == last));
                return false;
            }
            self.repeated = None;
            // The last line that was read is gone, and others may have gone with it.
            if repeated == 0 {
                self.began = None;
                self.follows_gap = true;
            }
        }
        self.began.get_or_insert(at);
        let same = self.last.filter(|(last, _)| *last == at).map_or(0, |(_, count)| count);
        self.last = Some((at, same + 1));
        true
    }

    pub fn began(&self) -> Option<Timestamp> {
        self.began
    }

    pub fn follows_gap(&self) -> bool {
        self.follows_gap
    }
}
