//! Defines an operation's verb, its outcome and its log of events.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const EVENTS_KEPT: usize = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    #[default]
    Deploy,
    Plan,
    Wait,
    Prune,
    Test,
    Adopt,
    Teardown,
    TeardownNamespace,
    Batch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OperationOutcome {
    #[default]
    Running,
    AwaitingApproval,
    Succeeded,
    /// A teardown ended, but kept something that the stack created. Or a rollback left something.
    Retained,
    /// Its workloads are stopped, and its teardown is still to come.
    Held,
    /// There was no such stack to tear down.
    Absent,
    Failed,
    Blocked,
    Cancelled,
    /// Its worker went silent and nothing has carried on.
    Interrupted,
    Superseded,
}

impl OperationOutcome {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::AwaitingApproval)
    }

    /// Whether the operation did all that it could.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Succeeded | Self::Retained)
    }

    pub fn needs_a_person(self) -> bool {
        matches!(
            self,
            Self::Retained | Self::Failed | Self::Blocked | Self::Cancelled | Self::Interrupted
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "LogEvent")]
pub struct LogEvent {
    pub at: Timestamp,
    pub text: String,
    /// Whether the event is about objects that the result lists too.
    #[serde(default, rename = "inResult", skip_serializing_if = "std::ops::Not::not")]
    pub is_in_result: bool,
}

impl LogEvent {
    pub fn new(at: Timestamp, text: impl Into<String>) -> Self {
        Self { at, text: text.into(), is_in_result: false }
    }
}

/// Adds the events that `log` lacks, and forgets the oldest beyond the cap.
pub fn merge_events(log: &mut Vec<LogEvent>, more: &[LogEvent]) {
    let all: BTreeSet<LogEvent> = log.drain(..).chain(more.iter().cloned()).collect();
    let excess = all.len().saturating_sub(EVENTS_KEPT);
    log.extend(all.into_iter().skip(excess));
}

crate::display_as_serialized!(Verb, OperationOutcome);
