//! The entries of a report or a plan: what happened, or would happen, to each object.

use crate::apply::diff::FieldChange;
use crate::identity::ObjectKey;
use crate::kubernetes::live::Live;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt::Display;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Adopt,
    Replace,
    Unchanged,
    Refused,
    Delete,
    Retained,
    Blocked,
    /// No longer declared, and left in place because pruning was not asked for.
    WouldPrune,
}
crate::display_as_serialized!(Action);

/// Why an apply is refused. These names are stable, and more may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CauseKind {
    /// Another field manager owns a field, with another value.
    FieldConflict,
    /// A field conflict with an autoscaler or an injector, which forcing would not stop.
    ControllerConflict,
    /// The object belongs to another stack.
    OtherStack,
    /// The object belongs to a live release of Helm, Argo CD or Flux.
    OtherRelease,
    /// Other stacks hold this definition with different contents.
    DissentingHolders,
    /// An immutable field changes, and the object may not be replaced.
    Immutable,
    /// The write would make kro delete something that must stay.
    KroWouldDelete,
    KindNotServed,
    MissingNamespace,
    /// The object exists, but cannot be read.
    Unreadable,
    Quota,
    /// RBAC or admission said no.
    Denied,
    Unavailable,
    Invalid,
    /// A cause that only a later version knows.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why an apply is refused, for programs. `reason` says it for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CauseKind>,
    /// Whether the server could not check the object yet, as it needs something else in the bundle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unverified: bool,
    /// Whether the API server refuses a delete of the object that is due.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<FieldChange>,
    /// How many further changes were left out, to fit a payload.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_changes: usize,
    /// The other field managers whose changes this would undo.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub managers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<Finalizer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminating_since: Option<Timestamp>,
    /// When the object was seen terminating. The age in `reason` is as of then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finalizer {
    pub name: String,
    /// The field managers that set the finalizer.
    pub set_by: Vec<String>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Action {
    pub fn on(self, key: &ObjectKey) -> Item {
        Item {
            key: key.clone(),
            action: self,
            uid: None,
            reason: String::new(),
            cause: None,
            unverified: false,
            denied: false,
            changes: Vec::new(),
            omitted_changes: 0,
            managers: Vec::new(),
            finalizers: Vec::new(),
            terminating_since: None,
            observed_at: None,
        }
    }

    pub fn on_live(self, live: &Live) -> Item {
        Item { uid: Some(live.uid().to_owned()), ..self.on(&live.key) }
    }

    pub fn changes_something(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Adopt | Self::Replace | Self::Delete)
    }

    /// Returns the action's verb for a result. `Display` gives the one for a preview.
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Create => "created",
            Self::Update => "updated",
            Self::Adopt => "adopted",
            Self::Replace => "replaced",
            Self::Unchanged => "unchanged",
            Self::Refused => "refused",
            Self::Delete => "deleted",
            Self::Retained => "retained",
            Self::Blocked => "blocked",
            Self::WouldPrune => "would prune",
        }
    }
}

/// Returns the part of a reason that says how long an object has been terminating.
pub fn terminating_for(since: Timestamp, now: Timestamp) -> String {
    format!("terminating for {}", crate::text::period::Period::between(since, now).rounded())
}

impl Item {
    /// Updates the "terminating for" time in the reason to `now`.
    pub fn refresh_age(&mut self, now: Timestamp) {
        if let Some((since, then)) = self.terminating_since.zip(self.observed_at) {
            let old = terminating_for(since, then);
            let new = terminating_for(since, now);
            self.reason = self.reason.replacen(&old, &new, 1);
            self.observed_at = Some(now);
        }
    }

    /// Returns the object and its reason as a line of a failure's evidence.
    pub fn line(&self) -> String {
        format!("{}: {}", self.key, self.reason)
    }

    pub fn because(self, reason: impl Display) -> Self {
        Self { reason: reason.to_string(), ..self }
    }
}
