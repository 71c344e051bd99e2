//! A person's consent to deletes: who agreed, when, and to which objects, hooks and options.
//!
//! A mandate is stored once. It belongs to its operation until that holds the stack, begins to tear
//! it down or sets a timer. From then on it is part of the stack's state, where the timer and every
//! retry find it.

use super::{Head, Lifecycle, OperationRecord};
use crate::hook::{HookLog, HookOperation};
use crate::identity::Digest;
use crate::report::failure::{Code, Failure};
use crate::stack::inventory::ObjectRef;
use crate::text::period::Period;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mandate {
    /// The id of the operation in which it was given.
    pub id: String,
    pub workflow_id: String,
    pub by: String,
    pub at: Timestamp,
    pub terms: MandateTerms,
    /// Whether a cancel, a dismissal or a protection has ended it. A retry grants the same terms
    /// anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_withdrawn: bool,
}

/// The scope and the options of the teardown that a mandate allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MandateTerms {
    pub scope: MandateScope,
    pub keep_crds: bool,
    pub no_hooks: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_trying: Option<Period>,
}

/// The objects and hooks that a mandate covers. The delete rules apply to them all the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MandateScope {
    /// No preview was shown.
    #[default]
    Everything,
    /// The digest of the blob that holds the [`ApprovalList`].
    Listed(Digest),
    Nothing,
}

/// The mandate that an operation acts under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OperationMandate {
    Own(Mandate),
    /// The mandate that is stored in the stack's `Lifecycle`.
    Standing,
}

/// Where an operation gets its mandate from.
#[derive(Clone, Debug, PartialEq)]
pub enum MandateSource {
    Person {
        by: String,
        terms: MandateTerms,
    },
    /// The operation repeats the one that had the mandate of this id.
    Retry {
        mandate: String,
        /// A list that a person has confirmed for this retry.
        listed: Option<Digest>,
    },
    Timer {
        id: String,
        /// A list confirmed by the person who starts the teardown in place of a lost timer.
        listed: Option<Digest>,
    },
}

/// One line of the blob that holds an [`ApprovalList`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum ApprovalLine {
    Object(ObjectRef),
    /// An object that the preview retained. A retry may delete it, once the rules allow that.
    ForRetries {
        for_retries: ObjectRef,
    },
    /// The bundles whose delete hooks the preview showed.
    Hooks {
        hooks_of: Vec<Digest>,
    },
}

/// The objects and hooks that a preview showed to the person who confirmed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApprovalList(pub Vec<ApprovalLine>);

impl ApprovalList {
    /// Whether the list names no object.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|line| matches!(line, ApprovalLine::Hooks { .. }))
    }

    /// The UIDs that may be deleted, by the operation that was confirmed or by a retry of it.
    pub fn uids(&self, is_retry: bool) -> BTreeSet<String> {
        let uid = |line: &ApprovalLine| match line {
            ApprovalLine::Object(object) => Some(object.uid.clone()),
            ApprovalLine::ForRetries { for_retries } if is_retry => Some(for_retries.uid.clone()),
            _ => None,
        };
        self.0.iter().filter_map(uid).collect()
    }

    /// Whether the delete hooks of this bundle may run. A list of format 2 does not name hooks.
    pub fn covers_hooks_of(&self, bundle: &Digest) -> bool {
        self.0.iter().all(|line| match line {
            ApprovalLine::Hooks { hooks_of } => hooks_of.contains(bundle),
            _ => true,
        })
    }
}

impl MandateScope {
    pub fn of(list: Option<Digest>) -> Self {
        list.map_or(Self::Everything, Self::Listed)
    }

    pub fn list(&self) -> Option<&Digest> {
        match self {
            Self::Listed(list) => Some(list),
            Self::Everything | Self::Nothing => None,
        }
    }
}

impl Mandate {
    pub(super) fn given_in<Request, Report>(
        operation: &OperationRecord<Request, Report>,
        by: &str,
        terms: MandateTerms,
        now: Timestamp,
    ) -> Self {
        Self {
            id: operation.id.clone(),
            workflow_id: operation.workflow_id.clone(),
            by: by.to_owned(),
            at: now,
            terms,
            is_withdrawn: false,
        }
    }
}

impl<Request, Report> Head<Request, Report> {
    /// The mandate that binds the last operation.
    pub fn mandate(&self) -> Option<&Mandate> {
        match self.last.as_ref()?.warrant.as_ref()? {
            OperationMandate::Own(mandate) => Some(mandate),
            OperationMandate::Standing => self.life.mandate(),
        }
    }

    /// The mandate that a retry of the last operation carries on under. A teardown that was running
    /// in format 2 has its mandate only in the stack's state.
    pub fn mandate_to_retry(&self) -> Option<&Mandate> {
        let is_lasts =
            |mandate: &&Mandate| self.last.as_ref().is_some_and(|it| it.id == mandate.id);
        self.mandate().or(self.life.mandate().filter(is_lasts))
    }

    /// Whether the last operation acts under a mandate that an earlier one was given.
    pub fn is_retry(&self) -> bool {
        self.mandate().zip(self.last.as_ref()).is_some_and(|(mandate, last)| mandate.id != last.id)
    }

    /// Works out the mandate that `operation` gets from this authority.
    pub(super) fn warrant_for(
        &self,
        operation: &OperationRecord<Request, Report>,
        authority: MandateSource,
        now: Timestamp,
    ) -> Result<OperationMandate, Failure> {
        let anew = |by: &str, terms| Mandate::given_in(operation, by, terms, now);
        let (mut mandate, listed) = match authority {
            MandateSource::Person { by, terms } => (anew(&by, terms), None),
            MandateSource::Retry { mandate: id, listed } => {
                let mut known = self.mandate().into_iter().chain(self.life.mandate());
                let earlier = known.find(|mandate| mandate.id == id).ok_or_else(|| {
                    Code::Superseded.because("another operation has run since the one to retry")
                })?;
                if earlier.is_withdrawn {
                    (anew(&operation.by, earlier.terms.clone()), listed)
                } else {
                    (earlier.clone(), listed)
                }
            }
            MandateSource::Timer { id, listed } => {
                match self.life.mandate().filter(|mandate| !mandate.is_withdrawn) {
                    Some(standing) if self.life.timer().is_some_and(|timer| timer.id == id) => {
                        (standing.clone(), listed)
                    }
                    // An expiry must not take what an unfinished teardown was told to keep, even
                    // if that has been cancelled since.
                    standing => {
                        let terms = standing.map(|it| it.terms.clone()).unwrap_or_default();
                        let keep_crds = self.life.mandate().is_some_and(|it| it.terms.keep_crds);
                        let terms = MandateTerms { keep_crds, ..terms };
                        (anew(&operation.by, terms), listed)
                    }
                }
            }
        };
        if let Some(list) = listed {
            mandate.terms.scope = MandateScope::Listed(list);
        }
        if self.life.mandate() == Some(&mandate) {
            return Ok(OperationMandate::Standing);
        }
        Ok(OperationMandate::Own(mandate))
    }

    /// Whether the delete hooks that have succeeded count for a teardown under `mandate`, or under
    /// one that is still to be given. A new mandate inherits them only from a teardown that has
    /// deleted something, and still stands: a second backup of half a stack would spoil the first.
    fn hook_results_count_for(&self, mandate: Option<&Mandate>) -> bool {
        let has_lost_objects = self.revisions.last().is_some_and(|it| it.torn_down.is_some());
        self.life.mandate().is_some_and(|standing| {
            let is_same = mandate.is_some_and(|mandate| mandate.id == standing.id);
            !standing.is_withdrawn && (is_same || has_lost_objects)
        })
    }

    /// The progress of this bundle's delete hooks, for a teardown under `mandate`.
    pub fn delete_hook_log(&self, bundle: &Digest, mandate: Option<&Mandate>) -> HookLog {
        if self.hook_results_count_for(mandate) {
            self.hooks.about(bundle, HookOperation::Delete)
        } else {
            HookLog::default().about(bundle, HookOperation::Delete)
        }
    }

    /// Takes the last operation's mandate, for the caller to make it part of the stack's state.
    pub(super) fn take_mandate(&mut self) -> Result<Mandate, Failure> {
        let mandate = self.mandate().cloned().ok_or_else(|| {
            Code::Blocked.because("nobody has agreed to this teardown, so it deletes nothing")
        })?;
        let keeps_results = self.hook_results_count_for(Some(&mandate));
        if let Some(last) = &mut self.last {
            last.warrant = Some(OperationMandate::Standing);
            if !keeps_results {
                self.hooks.forget_delete_hooks_before(&last.id);
            }
        }
        Ok(mandate)
    }

    /// Ends the mandate of a teardown that has begun, with its next try. A hold goes on.
    pub(super) fn withdraw_mandate(&mut self) {
        if let Lifecycle::TearingDown(teardown) | Lifecycle::Retaining(teardown) = &mut self.life {
            teardown.mandate.is_withdrawn = true;
            teardown.next_try = None;
        }
    }

    /// Fails if the stack is protected. `what` names the refused action, such as "a teardown".
    pub fn check_unprotected(&self, what: &str) -> Result<(), Failure> {
        match &self.protected_by {
            Some(by) => Err(Code::Protected
                .because(format!("{by} has protected the stack, so it refuses {what}"))),
            None => Ok(()),
        }
    }

    /// Whether the last operation may start another delete or delete hook. `what` is as for
    /// [`check_unprotected`](Self::check_unprotected).
    pub fn check_may_delete(&self, what: &str) -> Result<(), Failure> {
        self.check_unprotected(what)?;
        if self.mandate().is_some_and(|mandate| mandate.is_withdrawn) {
            let why = "the teardown was dismissed, or the stack was protected, while it ran";
            return Err(Code::Cancelled.because(why));
        }
        Ok(())
    }
}
