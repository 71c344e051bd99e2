//! Takes over a Helm release. All its objects become the stack's, even those that the bundle does
//! not declare.

use super::pinned::Pinned;
use super::preflight::{Pass, Preflight};
use crate::claims;
use crate::helm::{Holdings, Lookup, holdings, read_release};
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::Head;
use slipway_policy::apply::claim::Claim;
use slipway_policy::apply::{Ownership, TakeOver, arrival};
use slipway_policy::helm::ReleaseId;
use slipway_policy::inventory::{Inventory, Listing, Origin};
use slipway_policy::live::Live;
use slipway_policy::record::Direction;
use std::collections::BTreeSet;

/// A Helm release that the stack is taking over.
pub struct Predecessor {
    pub is_installed: bool,
    /// The release's objects and Helm's records of it, which still need the ownership marks.
    pub unmarked: Vec<Live>,
}

/// Finds the Helm release to take over, if any, and adds its objects to the inventory.
pub async fn move_in(
    preflight: &Preflight<'_>,
    pinned: &Pinned,
    head: &Head,
    pass: &mut Pass<'_>,
    inventory: &mut Inventory,
) -> Result<Option<Predecessor>, Failure> {
    let task = preflight.task;
    let claimed = claimed_by_predecessor(preflight, pass);
    let sought =
        claimed.clone().or_else(|| unfinished(inventory)).or_else(|| newly_named(pinned, head));
    let Some(id) = sought.filter(|_| pinned.direction == Direction::Forward) else {
        return Ok(None);
    };
    let release = match read_release(task, &id).await? {
        Lookup::Found(release) => release,
        Lookup::Forbidden if claimed.is_some() => {
            return Err(Code::Denied.because(format!(
                "{id} cannot move in, since its records may not be read; it takes the right to list \
                 and patch Secrets there"
            )));
        }
        Lookup::Absent | Lookup::Forbidden => return Ok(None),
    };
    let Holdings { taken, left_out } = holdings(task, &release).await?;
    if preflight.applier.take_over == TakeOver::Nothing {
        refuse_if_driven(task, &id, &taken).await?;
    }
    task.journal.warn(format!(
        "this stack takes the place of {id}, which Helm then no longer sees; `slipway disown` gives it back"
    ));
    let is_new = |live: &Live| preflight.applier.ownership(live) != Ownership::Ours;
    for (live, why) in &left_out {
        if is_new(live) && !pinned.bundle.objects.contains_key(&live.key) {
            task.journal.warn(format!("{id} lists {}, which is left alone, since {why}", live.key));
        }
    }
    let mut unmarked = Vec::new();
    for (live, listing) in taken {
        let is_declared = pinned.bundle.objects.contains_key(&live.key);
        if !is_declared && is_new(&live) {
            inventory.insert(live.key.clone(), arrival::entry(&live, Origin::Adopted, listing));
            pass.dropped.retain(|known| known.key != live.key);
            pass.dropped.push(live.clone());
        }
        if inventory.get(&live.key).is_some_and(|entry| entry.uid.as_deref() == Some(live.uid())) {
            unmarked.push(live);
        }
    }
    pinned.bundle.relist(inventory);
    Ok(Some(Predecessor { is_installed: release.is_installed(), unmarked }))
}

/// Refuses a release that Flux or Argo CD manages, even if the stack declares none of its objects.
async fn refuse_if_driven(
    task: &Task,
    id: &ReleaseId,
    objects: &[(Live, Listing)],
) -> Result<(), Failure> {
    let all = objects.iter().flat_map(|(live, _)| Claim::on(live));
    let drivers: BTreeSet<Claim> = all.filter(|claim| !matches!(claim, Claim::Helm(_))).collect();
    for claim in drivers {
        if claims::exists(task, &claim).await? {
            return Err(Code::Conflict.because(format!(
                "{id} belongs to {claim}; nothing was changed. To deploy beside it, give another \
                 --release-name. To take it, give --take-over"
            )));
        }
    }
    Ok(())
}

/// Returns the predecessor release that an existing, declared object is annotated with. Namespaces,
/// CRDs and RGDs may be shared, so they do not count.
fn claimed_by_predecessor(preflight: &Preflight<'_>, pass: &Pass<'_>) -> Option<ReleaseId> {
    let existing = pass.changes.iter().filter_map(|change| change.live.as_ref());
    let unclaimed = existing.filter(|live| {
        !live.key.kind.is_definition() && preflight.applier.authorship(live) == Ownership::Unclaimed
    });
    unclaimed
        .filter_map(ReleaseId::on)
        .find(|id| preflight.is_predecessor(&Claim::Helm(id.clone())))
}

/// Returns the release whose records an earlier deploy added to the inventory, but never marked.
fn unfinished(inventory: &Inventory) -> Option<ReleaseId> {
    let mut records = inventory.values().filter(|entry| entry.listing == Listing::HelmRecord);
    ReleaseId::of_record(&records.find(|entry| entry.applied.is_none())?.key)
}

/// Returns the release that the chart is rendered as, unless the stack already runs it.
fn newly_named(pinned: &Pinned, head: &Head) -> Option<ReleaseId> {
    let own = head.revisions().last_written().and_then(|it| it.chart_release.as_ref());
    let id = &pinned.chart_release.as_ref()?.id;
    own.is_none_or(|own| own.id != *id).then(|| id.clone())
}
