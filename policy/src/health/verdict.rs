//! Defines the verdict on an object's readiness: a state, a short word and a reason.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Readiness")]
pub enum HealthState {
    Ready,
    Progressing,
    /// Not ready, on purpose or for a cause that a deploy should not wait for.
    Held,
    Failed,
    /// The object shows nothing that can be read as ready or as not ready.
    Unknown,
}

impl HealthState {
    /// Whether a waiter stops waiting, with success.
    pub fn is_done(self) -> bool {
        matches!(self, Self::Ready | Self::Held)
    }
}

impl fmt::Display for HealthState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Progressing => "progressing",
            Self::Held => "held",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Certainty {
    #[default]
    Certain,
    /// A failure that is terminal only once it has lasted for the grace period.
    IfItLasts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthVerdict {
    pub state: HealthState,
    /// A label that fits a table cell: `READY`, `PROGRESSING(1/3)`, `BuildFailed`.
    pub word: String,
    /// The explanation, in the cluster's own words where it gave any.
    pub reason: String,
    pub certainty: Certainty,
}

impl HealthVerdict {
    pub(super) fn new(
        state: HealthState,
        word: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self { state, word: word.into(), reason: reason.into(), certainty: Certainty::Certain }
    }

    pub fn ready(word: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(HealthState::Ready, word, reason)
    }

    pub fn progressing(word: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(HealthState::Progressing, word, reason)
    }

    pub fn held(word: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(HealthState::Held, word, reason)
    }

    pub fn failed(word: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::new(HealthState::Failed, word, reason)
    }

    pub fn unknown(reason: impl Into<String>) -> Self {
        Self::new(HealthState::Unknown, "UNKNOWN", reason)
    }

    pub fn if_it_lasts(self) -> Self {
        Self { certainty: Certainty::IfItLasts, ..self }
    }

    pub(super) fn present() -> Self {
        Self::ready("PRESENT", "it is ready once it exists")
    }

    pub(super) fn waiting(reason: impl Into<String>) -> Self {
        Self::progressing("PROGRESSING", reason)
    }

    pub(super) fn unobserved() -> Self {
        Self::waiting("its controller has not reported on it yet")
    }

    pub(super) fn counting(have: i64, want: i64, what: &str) -> Self {
        Self::progressing(format!("PROGRESSING({have}/{want})"), format!("{have} of {want} {what}"))
    }

    /// Names the verdict by the cluster's own text, if that is short enough for a word.
    pub(super) fn quoting(state: HealthState, text: &str, reason: impl Into<String>) -> Self {
        let is_word = (1..=48).contains(&text.len()) && text.chars().all(|c| c.is_ascii_graphic());
        let word = if is_word && state != HealthState::Ready {
            text.to_owned()
        } else {
            state.to_string().to_uppercase()
        };
        Self::new(state, word, reason)
    }

    pub(super) fn adding(mut self, detail: &str) -> Self {
        if !detail.is_empty() {
            self.reason = format!("{}: {detail}", self.reason);
        }
        self
    }
}
