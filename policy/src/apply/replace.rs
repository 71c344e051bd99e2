//! Decides whether an object whose immutable fields change is deleted and recreated.

use super::cause::{Cause, ReplaceBar, redacted};
use super::change::{Change, Decision, Write};
use super::{Applier, Ownership};
use crate::identity::{ObjectKey, PERSISTENT_VOLUME, VOLUME_CLAIM};
use crate::inventory::Entry;
use crate::item::Action;
use crate::live::Live;
use crate::object::Object;
use crate::refusal::Refusal;
use crate::removal::Hold;
use crate::text::some_of;
use crate::{kro, marks};
use std::collections::BTreeSet;

/// Why the object cannot be replaced, if it cannot. `refusal` names the immutable fields.
pub fn bar(
    applier: &Applier,
    manifest: &Object,
    entry: Option<&Entry>,
    live: &Live,
    refusal: &Refusal,
) -> Option<Cause> {
    let bar = if live.key.kind.is_definition()
        || live.key.is(VOLUME_CLAIM)
        || live.key.is(PERSISTENT_VOLUME)
        || kro::is_instance(live)
    {
        ReplaceBar::ProtectedKind
    } else if manifest.annotation(marks::REPLACE).is_none() {
        ReplaceBar::NotAnnotated
    } else if let Some(mark) = marks::keep_mark(live) {
        ReplaceBar::KeepMark(mark)
    } else if !is_proven(applier, entry, live) {
        ReplaceBar::NotOurs
    } else {
        return None;
    };
    Some(Cause::Immutable { fields: fields(refusal), bar, said: redacted(manifest, refusal) })
}

/// Whether both the record and the object's marks say that it belongs to the stack.
pub fn is_proven(applier: &Applier, entry: Option<&Entry>, live: &Live) -> bool {
    entry.is_some_and(|entry| entry.is_same_object(live))
        && applier.ownership(live) == Ownership::Ours
}

/// Builds the replacement under another name for a dry run, so a bad one never costs the old
/// object.
pub fn stand_in(applier: &Applier, change: &Change<'_>) -> Object {
    let mut body = applier.creating(&change.manifest);
    body.set(&["metadata", "name"], format!("s{}", change.digest.short(12)));
    body
}

/// Whether the stand-in may have been refused only because the old object still holds its share of
/// the quota, or its ports.
pub fn excuses_stand_in(refusal: &Refusal) -> bool {
    refusal.exceeds_quota() || refusal.is_already_allocated()
}

/// Decides on a replacement. `delete` previews the old object's delete: what it spares, or what
/// forbids it.
pub fn decide<'a>(refusal: &Refusal, delete: Result<Vec<ObjectKey>, Hold>) -> Decision<'a> {
    let fields = fields(refusal);
    let spared = match delete {
        Ok(spared) => spared,
        Err(hold) => return Decision::Refused(Cause::ReplacementHeld { fields, hold }),
    };
    let mut reason = format!("{} is immutable", some_of(fields));
    if !spared.is_empty() {
        reason += &format!("; these stay: {}", some_of(spared));
    }
    Write::plain(Action::Replace, reason).into()
}

fn fields(refusal: &Refusal) -> BTreeSet<String> {
    refusal.fields().into_iter().map(str::to_owned).collect()
}
