//! Failures of operations, and their stable codes.

use crate::record::OperationOutcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The most bytes of a failure's text that go into a span or a log line.
pub const DIAGNOSIS_BYTES: usize = 8 * 1024;

/// A failure's code, which is also the type of Temporal's application failure. The names are
/// stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Code {
    /// The input or a manifest is at fault, and none of the stack's objects changed.
    InvalidInput,
    /// The worker's settings do not allow this source or context.
    NotAllowed,
    /// Another field manager or stack holds what the manifest wants.
    Conflict,
    Immutable,
    /// RBAC or admission said no.
    Denied,
    /// The API server refused an object that could not be checked beforehand.
    Rejected,
    /// An object failed in a way that waiting cannot mend.
    NotReady,
    Timeout,
    /// A hook failed, or did not end in time.
    HookFailed,
    /// A finalizer or a guard stands in the way.
    Blocked,
    /// `slipway protect` forbids the operation.
    Protected,
    NoSuchStack,
    /// The record that the operation is pinned to is not there.
    WrongCluster,
    /// The record or bundle was written by a later version.
    NewerFormat,
    /// The bundle is not stored, or is not the latest.
    StaleBundle,
    /// The operation would no longer do what the expected plan showed.
    StalePlan,
    /// Another operation has run on the stack since.
    Superseded,
    GateRejected,
    GateExpired,
    BatchFailed,
    Cancelled,
    /// A cluster, Temporal or a worker is out of reach. Retryable.
    Unavailable,
    /// The attempt yielded, to a shutdown or to its own deadline, and is to be run again.
    /// Retryable.
    Interrupted,
}
crate::display_as_serialized!(Code);

impl Code {
    pub fn because(self, message: impl fmt::Display) -> Failure {
        Failure { code: self, message: message.to_string(), evidence: Vec::new() }
    }

    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Unavailable | Self::Interrupted)
    }

    /// Whether the failure hooks should run: the deploy itself has failed, and still holds its
    /// stack.
    pub fn triggers_failure_hooks(self) -> bool {
        !self.is_retryable()
            && !matches!(
                self,
                Self::Cancelled | Self::Superseded | Self::WrongCluster | Self::Protected
            )
    }

    pub fn is_bad_input(self) -> bool {
        matches!(self, Self::InvalidInput | Self::NotAllowed)
    }

    pub fn outcome(self) -> OperationOutcome {
        match self {
            Self::Blocked => OperationOutcome::Blocked,
            Self::Cancelled => OperationOutcome::Cancelled,
            Self::Superseded => OperationOutcome::Superseded,
            _ => OperationOutcome::Failed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub code: Code,
    /// The summary of what failed.
    pub message: String,
    /// The causes in the cluster's own words, one on each line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
}

impl Failure {
    pub fn cancelled() -> Self {
        Code::Cancelled.because("cancelled; all that was written is in the record, and the next deploy or teardown carries on from there")
    }

    pub fn with_evidence(mut self, evidence: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.evidence.extend(evidence.into_iter().map(|line| line.to_string()));
        self
    }

    /// Returns the evidence, or the message if there is none.
    pub fn causes(&self) -> &[String] {
        if self.evidence.is_empty() { std::slice::from_ref(&self.message) } else { &self.evidence }
    }

    /// Returns the failure's text, shortened for a span or a log line.
    pub fn diagnosis(&self) -> String {
        crate::text::shortened(&self.to_string(), DIAGNOSIS_BYTES)
    }

    /// Keeps as much of the evidence as fits in `bytes`, for a record or a list of many failures.
    pub fn abridged(&self, bytes: usize) -> Self {
        let mut room = bytes;
        let fitting = self.evidence.iter().map_while(|line| {
            let line = (room > 0).then(|| crate::text::shortened(line, room))?;
            room = room.saturating_sub(line.len().max(1));
            Some(line)
        });
        let evidence = fitting.collect();
        Self { code: self.code, message: crate::text::shortened(&self.message, bytes), evidence }
    }

    /// Prefixes the message with its subject.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

/// Prints the evidence first, then the message.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.evidence.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
