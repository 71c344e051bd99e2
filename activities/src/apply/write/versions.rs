//! Prepares a CRD's objects for the removal of one of its versions.

use crate::cluster::{Api, ClusterError, Filter};
use crate::concurrently::concurrently;
use crate::task::StackTask;
use slipway_policy::apply::handover;
use slipway_policy::apply::versions::VersionRemoval;
use slipway_policy::bundle::defined_kind;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;

/// Moves `managedFields` entries off the versions that the CRD drops. It covers every object of the
/// kind, whoever owns it, since it is our write that would break them.
pub async fn retire_versions(
    task: &StackTask,
    catalog: &Catalog,
    crd: &Object,
    retirement: &VersionRemoval,
) -> Result<(), ClusterError> {
    let Some(api) = defined_kind(crd).and_then(|kind| Api::find(catalog, &kind)) else {
        return Ok(());
    };
    let results = match task.cluster.list_live(&api, &Filter::default()).await {
        Ok(all) => {
            concurrently(
                all.into_iter().map(|it| migrate_managed_fields(task, &api, retirement, it)),
            )
            .await
        }
        Err(error) => vec![Err(error)],
    };
    for error in results.into_iter().filter_map(Result::err) {
        if error.is_outage() {
            return Err(error);
        }
        task.journal.warn(format!(
            "{}: some of its objects may still have managedFields at a version that it drops: {error}",
            crd.key()
        ));
    }
    Ok(())
}

async fn migrate_managed_fields(
    task: &StackTask,
    api: &Api,
    retirement: &VersionRemoval,
    mut live: Live,
) -> Result<(), ClusterError> {
    const TRIES: usize = 10;
    let mut result = Ok(());
    for _ in 0..TRIES {
        if !retirement.relabel(&mut live) {
            return Ok(());
        }
        let patch = handover::patch(&live, &live.meta.managed_fields);
        result = task.cluster.merge(api, &live.key, &patch, &task.stack.manager()).await.map(drop);
        if !result.as_ref().is_err_and(|error| error.is_stale() || error.has_code(404)) {
            break;
        }
        match task.cluster.get_live(api, &live.key).await? {
            Some(now) => live = now,
            None => return Ok(()),
        }
    }
    result
}
