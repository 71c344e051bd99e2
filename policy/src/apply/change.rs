//! The planned change to one object of a bundle.

use super::cause::RefusalCause;
use super::diff::FieldChange;
use super::edit::DryRunFindings;
use super::versions::VersionRemoval;
use crate::bundle::{ApplyPosition, Manifest};
use crate::identity::{Digest, ObjectKey};
use crate::kubernetes::live::Live;
use crate::report::item::{Action, Item};
use crate::stack::inventory::Fingerprint;
use crate::text::short_list;
use std::fmt;

pub struct Change<'a> {
    pub key: &'a ObjectKey,
    pub manifest: Manifest,
    pub digest: Digest,
    pub place: ApplyPosition,
    /// The object that will be written to.
    pub live: Option<Live>,
    /// A terminating object that must be gone before this one can be made.
    pub leaving: Option<Box<Live>>,
    /// Why it is not known whether the object exists.
    pub doubt: Option<String>,
    pub decision: Decision<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Decision<'a> {
    /// The object is not judged yet, or was judged from a read that is out of date.
    Stale,
    Unchanged(Option<Fingerprint>),
    Write(Box<Write>),
    /// The server cannot check the object until these other objects of the bundle are written.
    Unverified {
        action: Action,
        awaits: Vec<&'a ObjectKey>,
        why: DeferredCheck<'a>,
    },
    Refused(RefusalCause),
}

/// Why an object's check is put off.
#[derive(Debug, PartialEq)]
pub enum DeferredCheck<'a> {
    MissingDefinitions(Vec<&'a ObjectKey>),
    Terminating,
    /// The manifest allows its kind to come late, and this `apiVersion` is not served yet.
    LateKind(String),
    KindFromBatch,
    NamespaceFromBatch,
    /// The server's refusal, which the rest of the bundle may lift.
    Excused(String),
}

impl fmt::Display for DeferredCheck<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingDefinitions(keys) => {
                write!(f, "it can be checked once {} is there", short_list(keys))
            }
            Self::Terminating => {
                f.write_str("an object of this name is being deleted, and will be waited out")
            }
            Self::LateKind(api_version) => {
                write!(f, "it can be checked once the cluster serves its kind in {api_version}")
            }
            Self::KindFromBatch => f.write_str("another stack of the batch brings its kind"),
            Self::NamespaceFromBatch => {
                f.write_str("another stack of the batch brings its namespace")
            }
            Self::Excused(said) => f.write_str(said),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub action: Action,
    pub reason: String,
    pub changes: Vec<FieldChange>,
    pub managers: Vec<String>,
    pub method: WriteMethod,
}

/// How a write is sent, as far as its dry runs have shown.
#[derive(Debug, Default, PartialEq)]
pub struct WriteMethod {
    pub findings: DryRunFindings,
    /// Whether the request depends on the live object, which must be read again before the write.
    pub needs_read: bool,
    pub retirement: Option<VersionRemoval>,
}

impl Write {
    pub fn plain(action: Action, reason: impl Into<String>) -> Self {
        Self {
            action,
            reason: reason.into(),
            changes: Vec::new(),
            managers: Vec::new(),
            method: WriteMethod::default(),
        }
    }
}

impl From<Write> for Decision<'_> {
    fn from(write: Write) -> Self {
        Self::Write(Box::new(write))
    }
}

impl Change<'_> {
    pub fn action(&self) -> Action {
        match &self.decision {
            Decision::Unchanged(_) => Action::Unchanged,
            Decision::Write(write) => write.action,
            Decision::Unverified { action, .. } => *action,
            Decision::Stale | Decision::Refused(_) => Action::Refused,
        }
    }

    pub fn is_unchanged(&self) -> bool {
        matches!(self.decision, Decision::Unchanged(_))
    }

    /// Whether the object waits for a late kind. Until then its key may be wrong, so it is not
    /// recorded.
    pub fn awaits_kind(&self) -> bool {
        matches!(self.decision, Decision::Unverified { why: DeferredCheck::LateKind(_), .. })
    }

    pub fn is_stale(&self) -> bool {
        matches!(self.decision, Decision::Stale)
    }

    pub fn refusal(&self) -> Option<&RefusalCause> {
        match &self.decision {
            Decision::Refused(cause) => Some(cause),
            _ => None,
        }
    }

    pub fn item(&self) -> Item {
        let item = self.action().on(self.key);
        match &self.decision {
            Decision::Write(write) => Item {
                // The UID of the object that a replacement deletes.
                uid: self
                    .live
                    .as_ref()
                    .filter(|_| write.action == Action::Replace)
                    .map(|it| it.uid().to_owned()),
                changes: write.changes.clone(),
                managers: write.managers.clone(),
                ..item.because(&write.reason)
            },
            Decision::Unverified { why, .. } => Item { unverified: true, ..item.because(why) },
            Decision::Refused(cause) => Item { cause: Some(cause.kind()), ..item.because(cause) },
            Decision::Stale | Decision::Unchanged(_) => item,
        }
    }
}
