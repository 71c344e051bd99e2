//! Reads the API server's audit log of the requests that it answered.

use crate::api::Api;
use crate::wait::until;
use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use slipway_policy::kubernetes::object::JsonFields;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

#[derive(Clone, Debug)]
pub struct AuditEntry {
    /// The caller: `admin` for the product, `tester` for a test's direct requests, `kro`,
    /// `kubelet`, `controller-manager`, or a user that the test made.
    pub user: String,
    /// The API verb: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or
    /// `deletecollection`.
    pub verb: String,
    /// The path and the query.
    pub uri: String,
    /// The resource's plural name, such as `configmaps`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub status: i64,
    pub received: Timestamp,
    pub answered: Timestamp,
}

impl AuditEntry {
    /// Whether the request asked for a lasting change, granted or not.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && !self.uri.contains("dryRun=")
    }

    fn from_event(event: &Value) -> Self {
        let text = |pointer| event.text_or_empty(pointer).to_owned();
        Self {
            user: text("/user/username"),
            verb: text("/verb"),
            uri: text("/requestURI"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            status: event.number("/responseStatus/code").unwrap_or_default(),
            received: event.time("/requestReceivedTimestamp").unwrap_or_default(),
            answered: event.time("/stageTimestamp").unwrap_or_default(),
        }
    }
}

pub struct AuditLog {
    file: BufReader<File>,
    api: Api,
}

impl AuditLog {
    pub(super) fn from_now(file: &Path, api: Api) -> Result<Self> {
        let mut file = BufReader::new(File::open(file)?);
        file.seek(SeekFrom::End(0))?;
        Ok(Self { file, api })
    }

    /// Returns the requests since the last call whose entry holds `text`, in the order of arrival.
    pub fn take_mentioning(&mut self, text: &str) -> Result<Vec<AuditEntry>> {
        // An entry is written after its response, so read up to a request of our own.
        let marker = format!("/version?marker={}", fastrand::u64(..));
        self.api.get(&marker)?;
        let (mut entries, mut line) = (Vec::new(), Vec::new());
        until("the audit log has caught up", || {
            while self.file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                let whole = String::from_utf8_lossy(&line).into_owned();
                line.clear();
                if whole.contains(&marker) {
                    return Ok(true);
                }
                entries.extend(whole.contains(text).then(|| parse(&whole)).flatten());
            }
            Ok(false)
        })?;
        entries.sort_by_key(|entry| entry.received);
        Ok(entries)
    }
}

/// Parses one line of the log. A watch is logged as it opens and again as it ends; only the first
/// counts.
fn parse(line: &str) -> Option<AuditEntry> {
    let event: Value = serde_json::from_str(line).ok()?;
    let is_repeat = event["verb"] == "watch" && event["stage"] == "ResponseComplete";
    (!is_repeat).then(|| AuditEntry::from_event(&event))
}
