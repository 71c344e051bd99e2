//! `slipway disown`: stops managing a whole stack, and leaves all of it running.

use crate::cluster::Api;
use crate::concurrently;
use crate::helm::mark_deployed;
use crate::hold::{AfterRestart, restart_workloads};
use crate::session::Session;
use crate::task::StackTask;
use serde_json::{Map, Value};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::Action;
use slipway_contract::record::StackHeadEvent;
use slipway_policy::apply::handover::unmark_patch;
use slipway_policy::helm::{ReleaseId, is_record};
use slipway_policy::identity::ObjectKey;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::stack::inventory::{Entry, EntryRole, Inventory};
use slipway_policy::stack::marks;

const MAX_TRIES: usize = 20;

/// Removes the stack's marks from its objects, and then its record. The record goes last, so that a
/// retry finds whatever still has the marks.
pub async fn disown(session: &Session, mut inventory: Inventory) -> Result<(), Failure> {
    session.apply([StackHeadEvent::DisownBegun]).await?;
    restart_workloads(session, &mut inventory, AfterRestart::GoOn).await?;
    let task = &session.task;
    let catalog = session.task.cluster.catalog().await?;
    task.journal.begin("letting go", inventory.len());
    let (records, objects): (Vec<&Entry>, Vec<&Entry>) =
        inventory.values().partition(|entry| entry.listing == EntryRole::HelmRecord);
    let release = records.first().and_then(|record| ReleaseId::of_record(&record.key));
    // An adoption has changed nothing but marks, so the release goes back as it was.
    let is_deployed = session
        .head()
        .await
        .revisions()
        .last_written()
        .is_none_or(|it| it.adopted_from().is_none());
    if release.is_some() && is_deployed {
        let keys: Vec<&ObjectKey> = records.iter().map(|record| &record.key).collect();
        mark_deployed(task, &keys, running_values(session).await?).await?;
    }
    // Helm gets its records back last, when all of their objects are its own again.
    for entries in [objects, records] {
        let mut all = Vec::new();
        for Entry { key, listing, .. } in entries {
            let is_hook = matches!(listing, EntryRole::Hook | EntryRole::Test);
            all.push(remove_marks(task, &catalog, key, release.as_ref().filter(|_| !is_hook)));
        }
        concurrently(all).await.into_iter().collect::<Result<(), _>>()?;
    }
    if let Some(release) = release.filter(|_| is_deployed) {
        task.journal.warn(format!(
            "{release} is Helm's again. Its record has the chart from before it moved in, until the \
             next `helm upgrade`"
        ));
    }
    session.remove_record().await
}

/// Returns the chart values of the last written revision, or `None` if the record lacks them.
async fn running_values(session: &Session) -> Result<Option<Map<String, Value>>, Failure> {
    let head = session.head().await;
    let release = head.revisions().last_written().and_then(|it| it.chart_release.as_ref());
    let Some(release) = release else { return Ok(None) };
    let Some(inputs) = &release.inputs else { return Ok(Some(Map::new())) };
    match session.task.store().chart_inputs(inputs).await {
        Err(failure) if failure.code == Code::StaleBundle => Ok(None),
        inputs => Ok(Some(inputs?.values)),
    }
}

async fn remove_marks(
    task: &StackTask,
    catalog: &Catalog,
    key: &ObjectKey,
    heir: Option<&ReleaseId>,
) -> Result<(), Failure> {
    let stack = &task.stack;
    let failed = || format!("let go of {key}");
    let Some(api) = Api::find(catalog, &key.kind) else {
        let is_in_doubt = catalog.stale_groups.contains(&key.kind.group);
        let doubt =
            Code::Blocked.because(format!("could not {}: its API group does not answer", failed()));
        return if is_in_doubt { Err(doubt) } else { Ok(()) };
    };
    for _ in 0..MAX_TRIES {
        let live =
            task.cluster.get_live(&api, key).await.map_err(|error| error.into_failure(failed()))?;
        let Some(live) = live else { return Ok(()) };
        if marks::belongs_to(&live, stack) || marks::labelled_stack(&live).as_ref() == Some(stack) {
            let mut leaving = unmark_patch(stack, &live).leaving_fields_free(&live);
            let own = ReleaseId::of_record(key).filter(|_| is_record(&live));
            if let Some(release) =
                own.as_ref().or(heir).filter(|_| marks::other_holders(&live, stack).is_empty())
            {
                leaving = leaving.back_to_helm(&live, release);
            }
            match task.cluster.merge(&api, key, &leaving.patch, &leaving.manager).await {
                Err(error) if error.is_stale() || error.has_code(404) => continue,
                other => other.map_err(|error| error.into_failure(failed()))?,
            };
        }
        task.journal.advance(1);
        task.journal.add(Action::Retained.on_live(&live).because("it is no longer the stack's"));
        return Ok(());
    }
    Err(Code::Unavailable
        .because(format!("{key} changed each time that it was about to be let go")))
}
