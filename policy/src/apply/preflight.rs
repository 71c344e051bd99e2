//! Decides the preflight of a whole bundle: what needs a dry run, and what the results add up to.

use super::cause::RefusalCause;
use super::change::{Change, Decision};
use super::{Applier, Ownership};
use crate::bundle::{ApplyPosition, Bundle, Definers, Manifest};
use crate::identity::{NAMESPACE, ObjectKey, RGD, SECRET};
use crate::kubernetes::live::Live;
use crate::removal::needs;
use crate::report::failure::{Code, Failure};
use crate::report::item::Action;
use crate::stack::inventory::Inventory;
use crate::text::counted;
use std::collections::BTreeSet;

/// The state of the stack's inventory before this deploy.
#[derive(Clone, Copy, PartialEq)]
pub enum PriorInventory {
    /// The stack is new.
    None,
    Recorded,
    /// The stack had an inventory, which is gone.
    Lost,
}

/// Whether to check a new stack's objects as absent, without reading them first. A create's dry run
/// proves that. For a larger stack, a list of each kind costs little beside the rest.
pub fn is_likely_absent(bundle: &Bundle) -> bool {
    const SMALL: usize = 10;
    let is_plain = |key: &ObjectKey| key.kind.is_built_in() && !key.kind.is_definition();
    bundle.objects.len() <= SMALL && bundle.objects.keys().all(is_plain)
}

/// Whether the server has agreed to create the object.
pub fn is_proven_absent(change: &Change<'_>) -> bool {
    matches!(&change.decision, Decision::Write(write) if write.action == Action::Create)
}

/// Whether the object is the stack's and the record does not know it.
/// Two API groups can serve one object, so a new key may be an object that is recorded.
pub fn is_unrecorded(applier: &Applier, inventory: &Inventory, live: &Live) -> bool {
    !inventory.contains_key(&live.key)
        && applier.ownership(live) == Ownership::Ours
        && inventory.values().all(|entry| entry.uid.as_deref() != Some(live.uid()))
}

/// The result of reading one object's metadata. With neither field, the object does not exist.
#[derive(Default)]
pub struct MetadataRead {
    pub live: Option<Live>,
    /// The error, if the read failed.
    pub doubt: Option<String>,
}

/// Judges an object by its metadata alone. Most objects of most deploys need nothing more.
pub fn judge_by_metadata<'a>(
    applier: &Applier,
    inventory: &Inventory,
    key: &'a ObjectKey,
    manifest: &Manifest,
    place: ApplyPosition,
    seen: MetadataRead,
) -> Change<'a> {
    let MetadataRead { mut live, doubt } = seen;
    let leaving = live.take_if(|live| live.is_terminating()).map(Box::new);
    let digest = applier.digest(key, manifest);
    let decision = match (inventory.get(key), &live) {
        (Some(entry), Some(live)) if applier.is_unchanged(entry, &digest, live) => {
            Decision::Unchanged(entry.applied.clone())
        }
        _ => Decision::Stale,
    };
    Change { key, manifest: manifest.clone(), digest, place, live, leaving, doubt, decision }
}

/// Treats the objects in an absent or terminating namespace, or of a terminating kind, as gone. An
/// RGD's instances are exempt, since they outlive it.
pub fn discount_terminating_contents<'a>(
    changes: &mut [Change<'a>],
    bundle: &'a Bundle,
    definers: &Definers<'a>,
) {
    let terminating: BTreeSet<&ObjectKey> = changes
        .iter()
        .filter(|change| {
            let is_absent = change.live.is_none() && change.doubt.is_none();
            (change.leaving.is_some() && !change.key.is(RGD))
                || (change.key.is(NAMESPACE) && is_absent)
        })
        .map(|change| change.key)
        .collect();
    if terminating.is_empty() {
        return;
    }
    for change in changes {
        let definitions = bundle.definitions_for(change.key, definers);
        if definitions.iter().any(|key| terminating.contains(key)) {
            change.live = None;
            change.decision = Decision::Stale;
        }
    }
}

/// The objects that are not known to be unchanged.
pub fn may_change<'a>(changes: &[Change<'a>]) -> BTreeSet<&'a ObjectKey> {
    changes.iter().filter(|change| !change.is_unchanged()).map(|change| change.key).collect()
}

/// Returns the objects to judge again, since they await one among `judged` that proved unchanged.
/// Only an object that does change can lift a refusal.
pub fn needing_recheck<'a>(
    changes: &[Change<'a>],
    judged: &BTreeSet<&'a ObjectKey>,
) -> BTreeSet<&'a ObjectKey> {
    let open = may_change(changes);
    let has_settled = |key: &&ObjectKey| judged.contains(key) && !open.contains(key);
    let has_lost_excuse = |change: &&Change<'a>| match &change.decision {
        Decision::Unverified { awaits, .. } => awaits.iter().any(has_settled),
        _ => false,
    };
    changes.iter().filter(has_lost_excuse).map(|change| change.key).collect()
}

/// Whether the deploy will replace the object's pods, as far as can be told before it has run.
pub fn rolls_pods(change: &Change<'_>) -> bool {
    match change.action() {
        Action::Replace => true,
        Action::Update | Action::Adopt => {
            !change.key.kind.is_built_in() || needs::rolls_its_pods(&change.manifest.parse())
        }
        _ => false,
    }
}

/// Whether the object's diff will show values that the cluster has now.
pub fn shows_live_values(change: &Change<'_>) -> bool {
    change.live.is_some() && !change.key.is(SECRET) && change.action() != Action::Unchanged
}

/// Fails with every refusal at once. That counts as bad input only while nothing has been written.
pub fn verdict(changes: &[Change<'_>], bundle: &Bundle, is_untouched: bool) -> Result<(), Failure> {
    let refusals: Vec<(&ObjectKey, &RefusalCause)> =
        changes.iter().filter_map(|change| Some((change.key, change.refusal()?))).collect();
    let what = match refusals.as_slice() {
        [] => return Ok(()),
        [(only, _)] => format!("{only} was"),
        many => format!("{} were", counted(many.len(), "object")),
    };
    let codes = || refusals.iter().map(|(_, cause)| cause.code());
    let code = match codes().find(|code| *code != Code::InvalidInput && !code.is_retryable()) {
        Some(specific) => specific,
        None if codes().all(Code::is_retryable) => Code::Unavailable,
        None if is_untouched => Code::InvalidInput,
        None => Code::Rejected,
    };
    let line = |(key, cause): &(&ObjectKey, &RefusalCause)| match bundle.origins.get(key) {
        Some(origin) => format!("{origin}: {key}: {cause}"),
        None => format!("{key}: {cause}"),
    };
    let rest = if is_untouched { "nothing was changed" } else { "the deploy stopped there" };
    Err(code.because(format!("{what} refused; {rest}")).with_evidence(refusals.iter().map(line)))
}
