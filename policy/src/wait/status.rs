//! Describes where one object stands in a wait.

use crate::diagnosis::WorkloadProblem;
use crate::identity::ObjectKey;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    /// Something that the verdict needs has not been read yet.
    Unread,
    /// Something that the verdict needs cannot be read now.
    Stale,
    Waiting,
    /// It looks ready, but has not yet stayed so for long enough.
    Settling,
    Done,
    Failed(FailureCause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureCause {
    /// The object is in a state that waiting cannot mend.
    Unhealthy,
    /// We may not read it.
    Forbidden,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectStatus {
    pub key: ObjectKey,
    pub readiness: Readiness,
    pub is_held: bool,
    pub word: String,
    pub reason: String,
    pub trouble: Option<WorkloadProblem>,
    /// The kro instance that it is a child of.
    pub parent: Option<ObjectKey>,
}

impl ObjectStatus {
    pub(super) fn new(key: &ObjectKey, readiness: Readiness, word: &str, reason: &str) -> Self {
        Self {
            key: key.clone(),
            readiness,
            is_held: false,
            word: word.to_owned(),
            reason: reason.to_owned(),
            trouble: None,
            parent: None,
        }
    }

    pub(super) fn unread(key: &ObjectKey) -> Self {
        Self::new(key, Readiness::Unread, "UNKNOWN", "it has not been read yet")
    }

    pub(super) fn stale(key: &ObjectKey, why: &str) -> Self {
        Self::new(key, Readiness::Stale, "UNKNOWN", why)
    }

    pub(super) fn set(&mut self, readiness: Readiness, word: &str, reason: &str) {
        self.readiness = readiness;
        self.word = word.to_owned();
        self.reason = reason.to_owned();
    }

    pub(super) fn set_unread(&mut self) {
        self.set(Readiness::Unread, "UNKNOWN", "not all that its verdict needs has been read yet");
    }

    pub(super) fn set_stale(&mut self, why: &str) {
        self.set(Readiness::Stale, "UNKNOWN", why);
    }

    pub(super) fn is_unknown(&self) -> bool {
        matches!(self.readiness, Readiness::Unread | Readiness::Stale)
    }
}

impl fmt::Display for ObjectStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.key, self.word, self.reason)
    }
}
