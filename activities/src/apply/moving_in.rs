//! Takes over a Helm release. All its objects become the stack's, even those that the bundle does
//! not declare.

use super::pinned::LoadedBundle;
use super::preflight::{Preflight, PreflightPass};
use crate::claims;
use crate::helm::{HelmLookup, TakeoverObjects, holdings, read_release};
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::StackHead;
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::apply::{Ownership, TakeOver, arrival};
use slipway_policy::helm::ReleaseId;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::record::DeployDirection;
use slipway_policy::stack::inventory::{EntryOrigin, EntryRole, Inventory};
use std::collections::BTreeSet;

/// A Helm release that the stack is taking over.
pub struct PredecessorRelease {
    pub is_installed: bool,
    /// The release's objects and Helm's records of it, which still need the ownership marks.
    pub unmarked: Vec<Live>,
}

/// Finds the Helm release to take over, if any, and adds its objects to the inventory.
pub async fn take_over_helm_release(
    preflight: &Preflight<'_>,
    pinned: &LoadedBundle,
    head: &StackHead,
    pass: &mut PreflightPass<'_>,
    inventory: &mut Inventory,
) -> Result<Option<PredecessorRelease>, Failure> {
    let task = preflight.task;
    let claimed = predecessor_from_annotations(preflight, pass);
    let sought = claimed
        .clone()
        .or_else(|| unfinished_takeover(inventory))
        .or_else(|| new_release_id(pinned, head));
    let Some(id) = sought.filter(|_| pinned.direction == DeployDirection::Forward) else {
        return Ok(None);
    };
    let release = match read_release(task, &id).await? {
        HelmLookup::Found(release) => release,
        HelmLookup::Forbidden if claimed.is_some() => {
            return Err(Code::Denied.because(format!(
                "{id} cannot move in, since its records may not be read; it takes the right to list \
                 and patch Secrets there"
            )));
        }
        HelmLookup::Absent | HelmLookup::Forbidden => return Ok(None),
    };
    let TakeoverObjects { taken, left_out } = holdings(task, &release).await?;
    if preflight.applier.take_over == TakeOver::Nothing {
        refuse_if_gitops_managed(task, &id, &taken).await?;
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
            inventory
                .insert(live.key.clone(), arrival::entry(&live, EntryOrigin::Adopted, listing));
            pass.dropped.retain(|known| known.key != live.key);
            pass.dropped.push(live.clone());
        }
        if inventory.get(&live.key).is_some_and(|entry| entry.uid.as_deref() == Some(live.uid())) {
            unmarked.push(live);
        }
    }
    pinned.bundle.relist(inventory);
    Ok(Some(PredecessorRelease { is_installed: release.is_installed(), unmarked }))
}

/// Refuses a release that Flux or Argo CD manages, even if the stack declares none of its objects.
async fn refuse_if_gitops_managed(
    task: &StackTask,
    id: &ReleaseId,
    objects: &[(Live, EntryRole)],
) -> Result<(), Failure> {
    let all = objects.iter().flat_map(|(live, _)| ToolClaim::on(live));
    let drivers: BTreeSet<ToolClaim> =
        all.filter(|claim| !matches!(claim, ToolClaim::Helm(_))).collect();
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
fn predecessor_from_annotations(
    preflight: &Preflight<'_>,
    pass: &PreflightPass<'_>,
) -> Option<ReleaseId> {
    let existing = pass.changes.iter().filter_map(|change| change.live.as_ref());
    let unclaimed = existing.filter(|live| {
        !live.key.kind.is_definition()
            && preflight.applier.field_ownership(live) == Ownership::Unclaimed
    });
    unclaimed
        .filter_map(ReleaseId::on)
        .find(|id| preflight.is_predecessor(&ToolClaim::Helm(id.clone())))
}

/// Returns the release whose records an earlier deploy added to the inventory, but never marked.
fn unfinished_takeover(inventory: &Inventory) -> Option<ReleaseId> {
    let mut records = inventory.values().filter(|entry| entry.listing == EntryRole::HelmRecord);
    ReleaseId::of_record(&records.find(|entry| entry.applied.is_none())?.key)
}

/// Returns the release that the chart is rendered as, unless the stack already runs it.
fn new_release_id(pinned: &LoadedBundle, head: &StackHead) -> Option<ReleaseId> {
    let own = head.revisions().last_written().and_then(|it| it.chart_release.as_ref());
    let id = &pinned.chart_release.as_ref()?.id;
    own.is_none_or(|own| own.id != *id).then(|| id.clone())
}
