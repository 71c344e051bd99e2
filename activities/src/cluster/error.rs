//! The ways in which a request to an API server can fail.

use slipway_contract::failure::{Code, Failure};
use slipway_policy::kubernetes::refusal::{FieldConflict, Refusal};
use std::fmt::Display;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("{0}")]
    Refused(Refusal),
    #[error("{0}")]
    Unreachable(String),
    /// One kind cannot be read, although the cluster answers.
    #[error("{0}")]
    Doubt(String),
    /// The request was not sent, and trying again will not help.
    #[error("{}", .0.message)]
    Halted(Failure),
}

impl ClusterError {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn has_code(&self, code: u16) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == code)
    }

    /// Returns the fields that other managers own, if an apply was refused for a conflict.
    pub fn conflicting_fields(&self) -> Vec<FieldConflict> {
        self.refusal().map(Refusal::field_conflicts).unwrap_or_default()
    }

    pub fn is_stale(&self) -> bool {
        self.refusal().is_some_and(Refusal::is_stale)
    }

    /// Whether the cluster as a whole is out of reach, which tells nothing about the object.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Halted(_)) || self.has_code(429)
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        self.refusal().is_none_or(Refusal::is_transient)
    }

    /// Converts the error to a `Failure` that says "could not {what}".
    pub fn into_failure(self, what: impl Display) -> Failure {
        let code = match &self {
            Self::Halted(failure) => return failure.clone(),
            Self::Unreachable(_) | Self::Doubt(_) => Code::Unavailable,
            Self::Refused(refusal) if refusal.has_outlasted_timeout => Code::Timeout,
            Self::Refused(refusal) if refusal.is_transient() || refusal.is_stale() => {
                Code::Unavailable
            }
            Self::Refused(refusal) if refusal.is_denial() => Code::Denied,
            Self::Refused(_) => Code::Rejected,
        };
        code.because(format!("could not {what}")).with_evidence([self])
    }
}

/// Turns a 404 into `None`.
pub fn none_if_404<T>(result: Result<T, ClusterError>) -> Result<Option<T>, ClusterError> {
    match result {
        Err(error) if error.has_code(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Formats an error with all its causes, since TLS and connection errors have their detail there.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
        }
    }
    text
}
