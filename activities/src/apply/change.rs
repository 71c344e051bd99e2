//! One object of a bundle, and what is to be done about it.

use crate::cluster::Error;
use slipway_contract::failure::Failure;
use slipway_contract::item::{Action, Item};
use slipway_policy::apply::diff::FieldChange;
use slipway_policy::bundle::Place;
use slipway_policy::identity::{Digest, ObjectKey};
use slipway_policy::inventory::Fingerprint;
use slipway_policy::live::Live;
use slipway_policy::object::Object;

pub struct Change<'a> {
    pub key: &'a ObjectKey,
    pub manifest: &'a Object,
    pub digest: Digest,
    pub place: Place,
    /// The object that will be written to.
    pub live: Option<Live>,
    /// A terminating object that must be gone before this one can be made.
    pub leaving: Option<Live>,
    /// Why it is not known whether the object exists.
    pub doubt: Option<Error>,
    pub ruling: Ruling<'a>,
}

pub enum Ruling<'a> {
    /// Not judged yet, or judged from a reading that no longer holds.
    Stale,
    Unchanged(Option<Fingerprint>),
    Write(Write),
    /// The server cannot tell until these objects of the bundle are written.
    Unverified {
        action: Action,
        awaits: Vec<&'a ObjectKey>,
        why: String,
    },
    Refused(Failure),
}

pub struct Write {
    pub action: Action,
    pub reason: String,
    pub changes: Vec<FieldChange>,
    pub managers: Vec<String>,
    pub needs_handover: bool,
}

impl Write {
    pub fn plain(action: Action, reason: impl Into<String>) -> Self {
        Self {
            action,
            reason: reason.into(),
            changes: Vec::new(),
            managers: Vec::new(),
            needs_handover: false,
        }
    }
}

impl Change<'_> {
    pub fn action(&self) -> Action {
        match &self.ruling {
            Ruling::Unchanged(_) => Action::Unchanged,
            Ruling::Write(Write { action, .. }) | Ruling::Unverified { action, .. } => *action,
            Ruling::Stale | Ruling::Refused(_) => Action::Refused,
        }
    }

    pub fn refusal(&self) -> Option<&Failure> {
        match &self.ruling {
            Ruling::Refused(failure) => Some(failure),
            _ => None,
        }
    }

    pub fn item(&self) -> Item {
        let item = self.action().on(self.key);
        match &self.ruling {
            Ruling::Write(write) => Item {
                changes: write.changes.clone(),
                managers: write.managers.clone(),
                ..item.because(&write.reason)
            },
            Ruling::Unverified { why, .. } => Item { unverified: true, ..item.because(why) },
            Ruling::Refused(failure) => item.because(&failure.message),
            Ruling::Stale | Ruling::Unchanged(_) => item,
        }
    }

    pub fn span(&self, verb: &str) -> tracing::Span {
        crate::task::object_span(verb, self.key)
    }
}
