//! Lets a rollback or a restore go as far as it can: an object that cannot be reverted stays as it
//! is.

use super::cause::RefusalCause;
use super::change::Change;
use crate::identity::ObjectKey;
use crate::report::failure::Code;
use crate::report::item::{Action, Item};
use std::fmt::Display;

/// Whether a refusal with this code skips only its object, while the rest is rolled back. An outage
/// is waited out, and a lost lock ends everything.
pub fn skips_object(code: Code) -> bool {
    matches!(
        code,
        Code::InvalidInput
            | Code::Rejected
            | Code::Immutable
            | Code::Conflict
            | Code::Denied
            | Code::Blocked
    )
}

pub fn is_skipped(change: &Change<'_>) -> bool {
    change.refusal().is_some_and(|cause| skips_object(cause.code()))
}

/// Whether the whole rollback is refused. That is so only if nothing else would change, and a flag
/// or a permission would let it through.
pub fn is_refused(changes: &[Change<'_>]) -> bool {
    let can_be_allowed = |cause: &RefusalCause| {
        matches!(cause, RefusalCause::KroWouldDelete(_))
            || matches!(cause.code(), Code::Conflict | Code::Denied)
    };
    changes
        .iter()
        .all(|change| change.is_unchanged() || change.refusal().is_some_and(can_be_allowed))
}

/// Returns the report's item for an object that could not be rolled back.
pub fn skipped_item(key: &ObjectKey, cause: impl Display) -> Item {
    Action::Retained.on(key).because(format!("it could not go back: {cause}"))
}
