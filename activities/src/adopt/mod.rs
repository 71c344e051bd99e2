//! Adopts the objects that another tool has deployed as a stack. An adoption writes only the record
//! and the ownership marks. The stack can then be torn down like any other.

mod advice;
mod find;

pub(crate) use advice::{helm_releases_with_stack_name, managing_tool};

use crate::apply::applier;
use crate::marking::mark_all;
use crate::recovery::inventory_of;
use crate::session::{LockClaim, Session, read_pinned};
use crate::store::BlobKind;
use crate::survey::survey;
use crate::task::StackTask;
use find::{AdoptionFindings, find};
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{AdoptOptions, ApplyFlags};
use slipway_contract::item::Action;
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::remedy::Remedy;
use slipway_policy::adoption::{self, AdoptionSource};
use slipway_policy::hook::{HookOperation, HookSchedule};
use slipway_policy::identity::Digest;
use slipway_policy::record::{
    ExpiryChange, InventoryState, NewRevision, Provenance, Revision, RevisionOptions, WrittenExtent,
};
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::stack::marks;
use std::collections::BTreeSet;

/// Reports the objects that an adoption would take, and the digest that confirms it.
pub async fn preview_adoption(task: &StackTask, source: &AdoptionSource) -> Result<(), Failure> {
    task.journal.report(|report| report.preview = true);
    let stored = read_pinned(task).await?;
    let findings = find_adoptable(task, stored.as_ref().map(|it| &it.head), source).await?;
    for (live, _) in &findings.holdings.taken {
        task.journal.add(Action::Adopt.on_live(live));
    }
    let hooks = HookSchedule::new(&findings.bundle.hooks, HookOperation::Delete)
        .still_due(&Default::default());
    task.journal.report(|report| {
        report.hooks = hooks;
        report.plan = Some(plan_digest(task, source, &findings));
    });
    report_exclusions(task, &findings);
    Ok(())
}

/// Checks that the stack may adopt the source, and finds the source's objects.
async fn find_adoptable(
    task: &StackTask,
    head: Option<&StackHead>,
    source: &AdoptionSource,
) -> Result<AdoptionFindings, Failure> {
    head.map_or(Ok(()), |head| head.check_adoptable(source))?;
    let is_begun = head.is_some_and(|head| head.revisions().last_standing().is_some());
    if head.is_none_or(StackHead::is_unused) && !inventory_of(task, None).await?.is_empty() {
        return Err(Code::InvalidInput
            .because("objects have the marks of a stack of this name; adopt under another name"));
    }
    match find(task, source).await? {
        Some(findings) => Ok(findings),
        // Helm no longer sees a release whose records have been marked.
        None if is_begun => Ok(AdoptionFindings::default()),
        None => Err(Code::InvalidInput.because(format!("there is no {source} in this cluster"))),
    }
}

/// Hashes an adoption's plan: the objects' UIDs, and the hooks that a teardown will run.
fn plan_digest(task: &StackTask, source: &AdoptionSource, findings: &AdoptionFindings) -> Digest {
    let uids: BTreeSet<&str> = findings.holdings.taken.iter().map(|(live, _)| live.uid()).collect();
    let hooks: Vec<Digest> = findings.bundle.hooks.iter().map(|it| it.manifest.digest()).collect();
    Digest::of(json!([task.stack.to_string(), source, uids, hooks]).to_string().as_bytes())
}

/// Reports the excluded objects and the warnings.
fn report_exclusions(task: &StackTask, findings: &AdoptionFindings) {
    for (live, why) in &findings.holdings.left_out {
        task.journal
            .add(Action::Retained.on_live(live).because(format!("it is left out, since {why}")));
    }
    for notice in &findings.notices {
        task.journal.warn(notice);
    }
}

/// The `slipway.AdoptObjects` activity.
pub(crate) async fn activity(
    task: &StackTask,
    claim: &LockClaim,
    options: &AdoptOptions,
) -> Result<(), Failure> {
    let source = &options.from;
    if options.preview {
        return preview_adoption(task, source).await;
    }
    let Some(expected) = &options.expect else {
        task.suggest(&Remedy::PreviewAdoption(source.clone()));
        return Err(
            Code::InvalidInput.because("an adoption needs `expect`: the `plan` of its preview")
        );
    };
    let stored = read_pinned(task).await?;
    let head = stored.as_ref().map(|stored| &stored.head);
    // Skip the search if an earlier attempt has recorded the confirmed objects, since the source
    // may no longer list them.
    let latest = head.and_then(|head| head.revisions().last());
    let mut findings = None;
    if latest.is_none_or(|latest| latest.operation != claim.step.operation) {
        let found = find_adoptable(task, head, source).await?;
        if plan_digest(task, source, &found) != *expected {
            task.suggest(&Remedy::PreviewAdoption(source.clone()));
            let verdict =
                format!("{source} is no longer as plan {expected} showed it; nothing was changed");
            return Err(Code::StalePlan.because(verdict));
        }
        report_exclusions(task, &found);
        findings = Some(found);
    }
    let stored = match stored {
        Some(stored) => stored,
        None => task.store().create(InventoryState::Unwritten).await?,
    };
    let session = Session::open(task, claim, stored).await?;
    let mut inventory = session.inventory().await?.unwrap_or_default();
    if let Some(findings) = findings {
        record_adoption(&session, source, findings, &mut inventory).await?;
    }
    let marked = mark_adopted(&session, inventory).await;
    marked.inspect_err(|_| task.suggest(&Remedy::PreviewAdoption(source.clone())))
}

/// Writes the inventory and a new revision, so that the record lists every object before the first
/// one is marked.
async fn record_adoption(
    session: &Session,
    source: &AdoptionSource,
    findings: AdoptionFindings,
    inventory: &mut Inventory,
) -> Result<(), Failure> {
    let head = session.head().await;
    let store = session.task.store();
    head.check_adoptable(source)?;
    // Drop the objects that an earlier adoption recorded but never marked. They count only if they
    // have been confirmed again.
    let catalog = session.task.cluster.catalog().await?;
    let earlier = survey(&session.task, &catalog, inventory.keys().collect()).await?.live;
    inventory.retain(|key, _| {
        earlier.get(key).is_none_or(|it| marks::belongs_to(it, &session.task.stack))
    });
    for (live, listing) in &findings.holdings.taken {
        if inventory.get(&live.key).is_none_or(|entry| !entry.is_same_object(live)) {
            inventory.insert(live.key.clone(), adoption::entry(live, *listing));
        }
    }
    let AdoptionFindings { bundle, chart_release, chart_inputs, .. } = findings;
    let (digest, has_delete_hooks, chart_release) = match head.revisions().last_standing() {
        Some(earlier) => {
            (earlier.bundle.clone(), earlier.has_delete_hooks, earlier.chart_release.clone())
        }
        None => {
            if let Some(inputs) = chart_inputs {
                store.put(BlobKind::ChartInputs, inputs).await?;
            }
            let digest = store.put(BlobKind::Bundle, bundle.encode()).await?;
            (
                digest,
                bundle.hooks.iter().any(|hook| hook.runs_on(HookOperation::Delete)),
                chart_release,
            )
        }
    };
    let revision = Revision {
        source: Some(Provenance::Adopted(source.clone())),
        chart_release,
        occasion: Some(HookOperation::Upgrade),
        has_delete_hooks,
        options: RevisionOptions { no_wait: true, no_hooks: true, ..Default::default() },
        ..Revision::begun_by(&session.operation, digest)
    };
    let new = NewRevision { revision, expiry: ExpiryChange::Keep, post_hooks: Vec::new() };
    let events = [
        StackHeadEvent::RevisionBegun(Box::new(new)),
        StackHeadEvent::Written(WrittenExtent::Whole),
    ];
    session.save(inventory, events).await.map(drop)
}

/// Puts the stack's ownership marks on the inventory's objects.
async fn mark_adopted(session: &Session, mut inventory: Inventory) -> Result<(), Failure> {
    let task = &session.task;
    let mut seen =
        survey(task, &*task.cluster.catalog().await?, inventory.keys().collect()).await?;
    if let Some((key, doubt)) = seen.doubts.into_iter().next() {
        return Err(doubt.into_failure(format!("read {key}")));
    }
    seen.live.retain(|key, live| inventory[key].is_same_object(live));
    // Keep the entry of a deleted object if it still has a volume to wait for.
    inventory.retain(|key, entry| seen.live.contains_key(key) || entry.needs_cleanup());
    let objects = Vec::from_iter(seen.live.into_values());
    mark_all(task, &applier(task, &ApplyFlags::default())?, &objects, &mut inventory).await?;
    session.save(&inventory, []).await?;
    for live in objects.iter().filter(|live| inventory.contains_key(&live.key)) {
        task.journal.add(Action::Adopt.on_live(live));
    }
    Ok(())
}
