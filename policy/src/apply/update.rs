//! Turns the result of a dry run into a decision, for an object that already exists.

use super::change::{Change, Decision, Write, WriteMethod};
use super::diff::FieldChange;
use super::{Applier, Ownership, describe_conflicts};
use crate::helm::ReleaseId;
use crate::identity::SECRET;
use crate::kubernetes::live::Live;
use crate::kubernetes::refusal::FieldConflict;
use crate::report::item::Action;
use crate::stack::inventory::Fingerprint;
use crate::stack::marks;
use crate::text::short_list;
use std::collections::BTreeSet;

/// Whether this is a Secret with kubectl's last-applied annotation, which has its values in plain
/// text.
pub fn exposes_secret(live: &Live) -> bool {
    live.key.is(SECRET) && live.annotation(marks::LAST_APPLIED).is_some()
}

/// Returns the decision for an apply that would change nothing.
pub fn no_op<'a>(applier: &Applier, change: &Change<'a>, live: &Live) -> Decision<'a> {
    if exposes_secret(live) {
        return Write::plain(Action::Update, "its last-applied annotation is removed").into();
    }
    Decision::Unchanged(Some(Fingerprint::of(&change.digest, live, &applier.manager)))
}

/// Describes an apply that would make `changes`, and take the `contested` fields from their
/// managers.
pub fn describe(
    applier: &Applier,
    live: &Live,
    changes: Vec<FieldChange>,
    contested: &[FieldConflict],
    method: WriteMethod,
) -> Write {
    let ownership = applier.field_ownership(live);
    let sharers = marks::other_holders(live, &applier.stack);
    let mut reasons = Vec::new();
    match &ownership {
        Ownership::Ours if changes.is_empty() => {
            reasons.push("only the ownership of fields changes".to_owned());
        }
        Ownership::Ours => {}
        Ownership::Foreign(other) => reasons.push(format!("taken over from stack {}", other.name)),
        Ownership::Unclaimed if sharers.is_empty() => {
            reasons.push("it existed, and belonged to no stack".to_owned());
        }
        Ownership::Unclaimed => {
            let names = short_list(sharers.iter().map(|stack| &stack.name));
            reasons.push(format!("shared with stack {names}"));
        }
    }
    if applier.force_conflicts && !contested.is_empty() {
        reasons.push(format!("forced: {}", describe_conflicts(contested)));
    }
    let managers: BTreeSet<&String> = contested.iter().map(|one| &one.manager).collect();
    Write {
        action: if ownership == Ownership::Ours { Action::Update } else { Action::Adopt },
        reason: reasons.join("; "),
        changes,
        managers: managers.into_iter().cloned().collect(),
        method,
    }
}

/// The Helm release that the object is in, if this stack is the first to adopt it.
pub fn adopted_from_helm(applier: &Applier, live: &Live) -> Option<ReleaseId> {
    let is_first = applier.ownership(live) == Ownership::Unclaimed
        && marks::other_holders(live, &applier.stack).is_empty();
    ReleaseId::on(live).filter(|_| is_first)
}
