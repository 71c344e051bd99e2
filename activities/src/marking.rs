//! Puts the stack's ownership marks on objects that another tool has made, and changes nothing
//! else.

use crate::cluster::{Api, ApplyMode};
use crate::concurrently::concurrently;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::{Applier, Ownership};
use slipway_policy::helm;
use slipway_policy::identity::Digest;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::stack::inventory::{EntryOrigin, Fingerprint, Inventory};

const MAX_TRIES: usize = 20;

/// Marks these objects, whose entries are in the record. Helm's records go last, and the newest of
/// them last of all. Until then Helm still has its whole release, and a retry can read it again.
pub async fn mark_all(
    task: &StackTask,
    applier: &Applier,
    seen: &[Live],
    inventory: &mut Inventory,
) -> Result<(), Failure> {
    let (mut records, objects): (Vec<&Live>, Vec<&Live>) =
        seen.iter().partition(|live| helm::is_record(live));
    records.sort_by_key(|record| helm::version_of(record));
    task.journal.begin("marking", seen.len());
    for batch in [objects.as_slice()].into_iter().chain(records.chunks(1)) {
        let origin_of = |live: &Live| {
            inventory.get(&live.key).map_or(EntryOrigin::Adopted, |it| it.origin.clone())
        };
        let marking: Vec<_> =
            batch.iter().map(|live| mark(task, applier, live, origin_of(live))).collect();
        for (seen, marked) in batch.iter().zip(concurrently(marking).await) {
            match (marked?, inventory.get_mut(&seen.key)) {
                (Some(live), Some(entry)) => {
                    entry.applied =
                        Some(Fingerprint::of(&Digest::of(&[]), &live, &applier.manager));
                    entry.is_about_to_be_marked = false;
                }
                _ => drop(inventory.remove(&seen.key)),
            }
        }
        task.journal.advance(batch.len());
    }
    Ok(())
}

/// Marks one object. Returns `None` if it has gone since it was seen, or another stack has taken
/// it.
pub async fn mark(
    task: &StackTask,
    applier: &Applier,
    seen: &Live,
    origin: EntryOrigin,
) -> Result<Option<Live>, Failure> {
    let key = &seen.key;
    let mode = ApplyMode { force: true, dry_run: false };
    let catalog = task.cluster.catalog_for([&key.kind].into()).await?;
    let Some(api) = Api::find(&catalog, &key.kind) else { return Ok(None) };
    let failed = |error: crate::cluster::ClusterError| error.into_failure(format!("mark {key}"));
    let mut live = seen.clone();
    for _ in 0..MAX_TRIES {
        match applier.ownership(&live) {
            Ownership::Ours if live.label(helm::OWNER) != Some(helm::OWNER_HELM) => {
                return Ok(Some(live));
            }
            Ownership::Foreign(_) => return Ok(None),
            Ownership::Ours | Ownership::Unclaimed => {}
        }
        let body = applier.marking_request(&live, &api.api_version(), &origin);
        match task.cluster.apply(&api, &body, &applier.manager, mode).await {
            Err(error) if error.is_stale() || error.has_code(404) => {}
            reply => return reply.and_then(|it| it.live(&api)).map(Some).map_err(failed),
        }
        match task.cluster.get_live(&api, key).await.map_err(failed)? {
            Some(now) if now.uid() == seen.uid() => live = now,
            _ => return Ok(None),
        }
    }
    Err(Code::Unavailable
        .because(format!("{key} changed each time that it was about to be marked")))
}
