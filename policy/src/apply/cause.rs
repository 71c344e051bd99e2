//! The reasons for which an apply is refused. Code matches on the variant, and only `Display` words
//! it.

use super::describe_conflicts;
use super::versions::CrdHazard;
use crate::identity::{ObjectKey, StackId};
use crate::kubernetes::object::Object;
use crate::kubernetes::refusal::{FieldConflict, Refusal};
use crate::masking::Redactor;
use crate::removal::KeepReason;
use crate::report::failure::{Code, Failure};
use crate::report::item::CauseKind;
use crate::stack::marks;
use crate::text::short_list;
use std::collections::BTreeSet;
use std::fmt;

/// Why an object's apply is refused. A lone `String` is the server's message, unless noted
/// otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum RefusalCause {
    FieldConflict(Vec<FieldConflict>),
    OtherStack(StackId),
    OtherRelease(super::claim::ToolClaim),
    /// These stacks hold the definition with other contents.
    DissentingHolders(Vec<StackId>),
    Immutable {
        fields: BTreeSet<String>,
        bar: ReplaceBlocker,
        said: String,
    },
    /// The object needs replacing, but a delete rule keeps the old one.
    ReplacementHeld {
        fields: BTreeSet<String>,
        hold: KeepReason,
    },
    /// The write would make kro delete something. Holds the kro guard's account of what.
    KroWouldDelete(String),
    KindNotServed {
        api_version: String,
    },
    /// The kind has proved to be cluster-scoped, and the bundle has this name in two namespaces.
    DeclaredTwice,
    MissingNamespace(String),
    /// A create found that the object exists. Holds why it could not be read.
    Unreadable(String),
    /// The garbage collector would delete the object, since this owner does not exist under that
    /// UID.
    StaleOwner(ObjectKey),
    Stranding(CrdHazard),
    /// A Service that the stack has dropped still has the node port or address that this one wants.
    HeldByDropped {
        holder: ObjectKey,
        said: String,
    },
    /// The server has gone on refusing for as long as the timeout allows.
    TimedOut(String),
    Quota(String),
    Denied(String),
    Unavailable(String),
    Invalid(String),
}

/// Why an object with an immutable change cannot be deleted and made again.
#[derive(Clone, Debug, PartialEq)]
pub enum ReplaceBlocker {
    ProtectedKind,
    NotAnnotated,
    KeepMark(String),
    NotOurs,
}

/// Returns the server's message, without any value of the Secret that it is about.
pub(super) fn redacted(manifest: &Object, refusal: &Refusal) -> String {
    Redactor::strict(manifest).clean(&refusal.message)
}

const REPLICAS: &str = ".spec.replicas";

/// Whether an autoscaler or an injector wrote the field. It would only write it again.
fn is_automated(one: &FieldConflict) -> bool {
    let is_deployer = ["kubectl", "slipway:", "helm", "argocd", "kustomize"]
        .iter()
        .any(|it| one.manager.starts_with(it));
    let is_theirs = one.field == REPLICAS || one.field.ends_with(".caBundle");
    let by_name = ["autoscal", "inject", "keda", "vpa"].iter().any(|it| one.manager.contains(it));
    !is_deployer && (is_theirs || by_name)
}

impl RefusalCause {
    /// The cause of the server's refusal to apply `manifest`.
    pub fn of(manifest: &Object, refusal: &Refusal) -> Self {
        let contested = refusal.field_conflicts();
        if !contested.is_empty() {
            return Self::FieldConflict(contested);
        }
        let said = redacted(manifest, refusal);
        match refusal {
            _ if refusal.has_outlasted_timeout => Self::TimedOut(said),
            _ if refusal.is_denial() && refusal.exceeds_quota() => Self::Quota(said),
            _ if refusal.is_denial() => Self::Denied(said),
            _ if refusal.is_transient() => Self::Unavailable(said),
            _ if refusal.lacks_namespace() => Self::MissingNamespace(said),
            _ => Self::Invalid(said),
        }
    }

    pub fn kind(&self) -> CauseKind {
        match self {
            Self::FieldConflict(all) if all.iter().all(is_automated) => {
                CauseKind::ControllerConflict
            }
            Self::FieldConflict(_) => CauseKind::FieldConflict,
            Self::OtherStack(_) => CauseKind::OtherStack,
            Self::OtherRelease(_) => CauseKind::OtherRelease,
            Self::DissentingHolders(_) => CauseKind::DissentingHolders,
            Self::Immutable { .. } | Self::ReplacementHeld { .. } => CauseKind::Immutable,
            Self::KroWouldDelete(_) => CauseKind::KroWouldDelete,
            Self::KindNotServed { .. } => CauseKind::KindNotServed,
            Self::MissingNamespace(_) => CauseKind::MissingNamespace,
            Self::Unreadable(_) => CauseKind::Unreadable,
            Self::Quota(_) => CauseKind::Quota,
            Self::Denied(_) => CauseKind::Denied,
            Self::Unavailable(_) | Self::TimedOut(_) => CauseKind::Unavailable,
            Self::Invalid(_)
            | Self::DeclaredTwice
            | Self::StaleOwner(_)
            | Self::Stranding(_)
            | Self::HeldByDropped { .. } => CauseKind::Invalid,
        }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::FieldConflict(_)
            | Self::OtherStack(_)
            | Self::OtherRelease(_)
            | Self::DissentingHolders(_) => Code::Conflict,
            Self::Immutable { .. } | Self::ReplacementHeld { .. } => Code::Immutable,
            Self::KroWouldDelete(_) => Code::Blocked,
            Self::Unreadable(_) | Self::Quota(_) | Self::Denied(_) => Code::Denied,
            Self::Unavailable(_) => Code::Unavailable,
            Self::TimedOut(_) => Code::Timeout,
            Self::KindNotServed { .. }
            | Self::DeclaredTwice
            | Self::MissingNamespace(_)
            | Self::Invalid(_)
            | Self::StaleOwner(_)
            | Self::Stranding(_)
            | Self::HeldByDropped { .. } => Code::InvalidInput,
        }
    }

    /// Returns the failure of a real write. Other writes may have come first, so it is never bad
    /// input.
    pub fn failed_write(&self, key: &ObjectKey) -> Failure {
        let code = match self.code() {
            Code::InvalidInput => Code::Rejected,
            other => other,
        };
        code.because(format!("could not apply {key}")).with_evidence([format!("{key}: {self}")])
    }
}

impl fmt::Display for RefusalCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FieldConflict(contested) => {
                f.write_str(&describe_conflicts(contested))?;
                let is_wanted = |one: &&FieldConflict| is_automated(one) || one.field == REPLICAS;
                let paths =
                    contested.iter().filter(is_wanted).map(|it| it.field.trim_start_matches('.'));
                let paths: Vec<&str> = paths.collect();
                if !paths.is_empty() {
                    let mark = marks::IGNORE_FIELDS;
                    let paths = paths.join(",");
                    write!(
                        f,
                        "; to leave that to its controller, annotate the object {mark}: '{paths}'"
                    )?;
                }
                if contested.iter().all(is_automated) {
                    Ok(())
                } else {
                    f.write_str("; --force-conflicts takes the fields")
                }
            }
            Self::DeclaredTwice => {
                f.write_str("it is declared twice, since its kind has no namespaces")
            }
            Self::StaleOwner(owner) => write!(
                f,
                "its owner {owner} does not exist under the UID that it gives, so the garbage \
                 collector would delete it; take that out of metadata.ownerReferences"
            ),
            Self::Stranding(CrdHazard::StoredVersionRemoved(versions)) => write!(
                f,
                "it removes {}, in which objects may be stored; keep that in spec.versions until \
                 every object has been written again and it has left status.storedVersions",
                short_list(versions)
            ),
            Self::Stranding(CrdHazard::NothingServed) => {
                f.write_str("it serves no version, so its objects could not be read or deleted")
            }
            Self::Stranding(CrdHazard::FieldsDropped { users, fields }) => write!(
                f,
                "its schema lacks {}, so the API server would cut that from {}; take it out of them first",
                short_list(fields),
                short_list(users)
            ),
            Self::Stranding(CrdHazard::Unchecked(why)) => write!(
                f,
                "its schema may drop fields, and its objects could not be checked for them: {why}"
            ),
            Self::OtherRelease(claim) => {
                write!(f, "it belongs to {claim}; --take-over moves it to this stack")
            }
            Self::HeldByDropped { holder, said } => write!(
                f,
                "{said}; the stack's own {holder} holds it, and is pruned only after a deploy. \
                 First deploy with --prune and neither Service, or choose another value"
            ),
            Self::OtherStack(other) => write!(
                f,
                "it belongs to stack {} (record namespace {}); --take-over moves it to this stack",
                other.name, other.record_namespace
            ),
            Self::DissentingHolders(holders) => write!(
                f,
                "conflict with stack {}, which declares it with different contents; to upgrade it, \
                 deploy one stack with --force-conflicts and then the others",
                short_list(holders.iter().map(|stack| &stack.name))
            ),
            Self::Immutable { fields, bar, said } => {
                write!(f, "{} is immutable; {bar}. The server said: {said}", short_list(fields))
            }
            Self::ReplacementHeld { fields, hold } => {
                write!(f, "{} is immutable; it is not replaced, since {hold}", short_list(fields))
            }
            Self::KindNotServed { api_version } => {
                write!(f, "the cluster does not serve this kind in {api_version}")
            }
            Self::MissingNamespace(said) => {
                write!(f, "{said}; declare it, or give -n with --create-namespace")
            }
            Self::Unreadable(why) => write!(f, "it exists, but cannot be read: {why}"),
            Self::KroWouldDelete(text)
            | Self::Quota(text)
            | Self::Denied(text)
            | Self::Unavailable(text)
            | Self::TimedOut(text)
            | Self::Invalid(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for ReplaceBlocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProtectedKind => f.write_str("an object of this kind is never replaced"),
            Self::NotAnnotated => write!(
                f,
                "to have it deleted and made again, annotate it {}: on-immutable",
                marks::REPLACE
            ),
            Self::KeepMark(mark) => {
                write!(f, "it is not replaced, since it has the keep mark {mark}")
            }
            Self::NotOurs => f.write_str(
                "it is not replaced, since it is not this stack's yet; adopt it unchanged first",
            ),
        }
    }
}
