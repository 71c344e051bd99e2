//! Decides whether an object whose immutable fields change is deleted and recreated.

use super::cause::{RefusalCause, ReplaceBlocker, redacted};
use super::change::{Change, Decision, Write};
use super::{Applier, Ownership};
use crate::identity::{ObjectKey, PERSISTENT_VOLUME, VOLUME_CLAIM};
use crate::kro;
use crate::kubernetes::live::Live;
use crate::kubernetes::object::Object;
use crate::kubernetes::refusal::Refusal;
use crate::removal::KeepReason;
use crate::report::item::Action;
use crate::stack::inventory::Entry;
use crate::stack::marks;
use crate::text::short_list;
use std::collections::BTreeSet;

/// Why the object cannot be replaced, if it cannot. `refusal` names the immutable fields.
pub fn blocker(
    applier: &Applier,
    manifest: &Object,
    entry: Option<&Entry>,
    live: &Live,
    refusal: &Refusal,
) -> Option<RefusalCause> {
    let bar = if live.key.kind.is_definition()
        || live.key.is(VOLUME_CLAIM)
        || live.key.is(PERSISTENT_VOLUME)
        || kro::is_instance(live)
    {
        ReplaceBlocker::ProtectedKind
    } else if manifest.annotation(marks::REPLACE).is_none() {
        ReplaceBlocker::NotAnnotated
    } else if let Some(mark) = marks::keep_mark(live) {
        ReplaceBlocker::KeepMark(mark)
    } else if !is_proven_ours(applier, entry, live) {
        ReplaceBlocker::NotOurs
    } else {
        return None;
    };
    Some(RefusalCause::Immutable {
        fields: fields(refusal),
        bar,
        said: redacted(manifest, refusal),
    })
}

/// Whether both the record and the object's marks say that it belongs to the stack.
pub fn is_proven_ours(applier: &Applier, entry: Option<&Entry>, live: &Live) -> bool {
    entry.is_some_and(|entry| entry.is_same_object(live))
        && applier.ownership(live) == Ownership::Ours
}

/// Builds the replacement under another name for a dry run, so a bad one never costs the old
/// object.
pub fn renamed_probe(applier: &Applier, change: &Change<'_>) -> Object {
    let mut body = applier.create_request(&change.manifest);
    body.set(&["metadata", "name"], format!("s{}", change.digest.short(12)));
    body
}

/// Whether the stand-in may have been refused only because the old object still holds its share of
/// the quota, or its ports.
pub fn is_caused_by_old_object(refusal: &Refusal) -> bool {
    refusal.exceeds_quota() || refusal.is_already_allocated()
}

/// Decides on a replacement. `delete` previews the old object's delete: what it spares, or what
/// forbids it.
pub fn decide<'a>(refusal: &Refusal, delete: Result<Vec<ObjectKey>, KeepReason>) -> Decision<'a> {
    let fields = fields(refusal);
    let spared = match delete {
        Ok(spared) => spared,
        Err(hold) => return Decision::Refused(RefusalCause::ReplacementHeld { fields, hold }),
    };
    let mut reason = format!("{} is immutable", short_list(fields));
    if !spared.is_empty() {
        reason += &format!("; these stay: {}", short_list(spared));
    }
    Write::plain(Action::Replace, reason).into()
}

fn fields(refusal: &Refusal) -> BTreeSet<String> {
    refusal.fields().into_iter().map(str::to_owned).collect()
}
