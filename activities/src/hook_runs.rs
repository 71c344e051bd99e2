//! Finds the hooks of a stack that are still running, and waits for them.

use crate::cluster::{Api, Filter};
use crate::survey::{by_kind, selector};
use crate::task::StackTask;
use crate::wait;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::WaitOptions;
use slipway_policy::hook::{HookLog, RunStatus, is_hook_run, is_job_or_pod};
use slipway_policy::identity::{JOB, POD};
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::stack::inventory::{Entry, EntryRole, Inventory};
use std::collections::BTreeSet;

/// A hook's Job or Pod, as it is now.
pub struct HookObject {
    pub object: Object,
    pub status: RunStatus,
}

/// Lists the Jobs and Pods that the stack's hooks have left. Sends no request if the inventory has
/// none.
pub async fn hook_objects(
    task: &StackTask,
    inventory: &Inventory,
) -> Result<Vec<HookObject>, Failure> {
    let may_be_one = |entry: &&Entry| {
        is_job_or_pod(&entry.key) && matches!(entry.listing, EntryRole::Hook | EntryRole::Dropped)
    };
    let mut found = Vec::new();
    for (kind, keys) in by_kind(inventory.values().filter(may_be_one).map(|entry| &entry.key)) {
        let api = Api::known(if kind.is(JOB) { JOB } else { POD });
        for namespace in BTreeSet::from_iter(keys.iter().map(|key| key.namespace())) {
            let own = Filter::within(namespace).labelled(selector(&task.stack, kind));
            let listed = task.cluster.list(&api, &own).await;
            let listed = listed.map_err(|error| error.into_failure("look for running hooks"))?;
            for object in
                listed.into_iter().filter(|it| is_hook_run(it) && keys.contains(&&it.key()))
            {
                found.push(HookObject { status: status_of(task, &object).await?, object });
            }
        }
    }
    Ok(found)
}

/// Works out a run's status. For a Job that looks idle, it checks the pods too.
async fn status_of(task: &StackTask, run: &Object) -> Result<RunStatus, Failure> {
    let status = RunStatus::of(run, &[]);
    if status != RunStatus::Idle || !run.is(JOB) {
        return Ok(status);
    }
    let own = format!("batch.kubernetes.io/controller-uid={}", run.uid());
    match task.cluster.list(&Api::known(POD), &Filter::within(run.namespace()).labelled(own)).await
    {
        Ok(pods) => Ok(RunStatus::of(run, &pods)),
        Err(error) if error.is_outage() => {
            Err(error.into_failure(format!("list the pods of {}", run.key())))
        }
        // If the pods cannot be listed, a Job with an active pod counts as running.
        Err(_) if run.number("/status/active") > Some(0) => Ok(RunStatus::AtWork),
        Err(_) => Ok(status),
    }
}

/// Waits for a run to succeed or fail, and returns whether it has done either in time.
pub async fn wait_for_hook_end(
    task: &StackTask,
    run: &Object,
    wait_options: &WaitOptions,
) -> Result<bool, Failure> {
    let version = run.text_or_empty("/metadata/resourceVersion");
    match wait::for_hook(task, &run.key(), version, wait_options).await {
        Err(failure) if failure.code == Code::Timeout => Ok(false),
        Err(failure) if failure.code != Code::NotReady => Err(failure),
        _ => Ok(true),
    }
}

pub fn still_running_failure(run: &Object) -> Failure {
    let key = run.key();
    Code::Blocked.because(format!("the hook {key} is still at work; to cut it short, delete it"))
}

/// Waits until no hook of the stack is running, or fails as `Blocked`.
pub async fn wait_for_running_hooks(
    task: &StackTask,
    inventory: &Inventory,
    wait_options: &WaitOptions,
) -> Result<(), Failure> {
    for HookObject { object, status } in hook_objects(task, inventory).await? {
        if status == RunStatus::AtWork && !wait_for_hook_end(task, &object, wait_options).await? {
            return Err(still_running_failure(&object));
        }
    }
    Ok(())
}

/// Keeps hooks that have not ended from being pruned. Returns the log, updated with the runs that
/// ended while nobody was watching.
pub async fn spare_from_prune(
    task: &StackTask,
    log: &HookLog,
    inventory: &mut Inventory,
) -> Result<HookLog, Failure> {
    let mut log = log.clone();
    let mut dropped = inventory.clone();
    dropped.retain(|_, entry| entry.listing == EntryRole::Dropped);
    for HookObject { object, status } in hook_objects(task, &dropped).await? {
        log.resolve(&object, status);
        if status.is_spared_by_a_prune(log.is_unresolved(&object))
            && let Some(entry) = inventory.get_mut(&object.key())
        {
            entry.listing = EntryRole::Hook;
            task.journal.warn(format!("the hook {} has not ended, so it is not pruned", entry.key));
        }
    }
    Ok(log)
}
