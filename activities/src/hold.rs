//! `teardown --hold`: stopping a stack's workloads, and starting them again.

use crate::cluster::{Api, ClusterError, Filter};
use crate::concurrently;
use crate::hook_runs::wait_for_running_hooks;
use crate::session::Session;
use crate::task::StackTask;
use crate::wait;
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::WaitOptions;
use slipway_contract::item::{Action, Item};
use slipway_contract::record::StackHeadEvent;
use slipway_policy::bundle::{API_SERVICE, is_admission_config, selects};
use slipway_policy::identity::{CRD, ObjectKey, POD, SERVICE};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::kubernetes::pod_selector::PodSelector;
use slipway_policy::record::{OperationOutcome, Timer};
use slipway_policy::removal::called_services;
use slipway_policy::removal::pause::{self, Pause, SCALED_OBJECT, StopProgress, may_run};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::stack::inventory::{Entry, Inventory};
use std::collections::{BTreeMap, BTreeSet};

async fn read(
    task: &StackTask,
    catalog: &Catalog,
    keys: Vec<&ObjectKey>,
) -> Result<Vec<Object>, Failure> {
    let one = async |key: &ObjectKey| {
        let Some(api) = Api::find(catalog, &key.kind) else { return Ok(None) };
        task.cluster
            .get_key(&api, key)
            .await
            .map_err(|error| error.into_failure(format!("read {key}")))
    };
    let reads: Vec<_> = keys.into_iter().map(&one).collect();
    concurrently(reads).await.into_iter().filter_map(Result::transpose).collect()
}

/// Merge-patches an object as the stack's own field manager, so that no later deploy conflicts.
async fn patch(
    task: &StackTask,
    catalog: &Catalog,
    entry: &Entry,
    patch: Value,
) -> Result<(), ClusterError> {
    let Some(api) = Api::find(catalog, &entry.key.kind) else { return Ok(()) };
    let mut patch = Object(patch);
    patch.set(&["metadata", "uid"], entry.uid.clone());
    task.cluster.merge(&api, &entry.key, &patch.0, &task.stack.manager()).await.map(drop)
}

fn not_stopped(key: &ObjectKey, why: impl std::fmt::Display) -> Item {
    Action::Retained.on(key).because(format!("it was not stopped: {why}"))
}

/// Stops the stack's workloads, and arms the hold's timer. `inventory` has the phases of the
/// teardown that is to come.
pub async fn stop_workloads(
    session: &Session,
    mut inventory: Inventory,
    timer: Timer,
) -> Result<(), Failure> {
    let task = &session.task;
    let catalog = &*session.task.cluster.catalog().await?;
    let wait_options = wait::recorded_wait_options(Some(&session.head().await));
    let busy_hook = match wait_for_running_hooks(task, &inventory, &wait_options).await {
        Err(failure) if failure.code == Code::Blocked => Some(failure),
        other => other.map(|()| None)?,
    };
    let runners =
        read(task, catalog, inventory.keys().filter(|key| may_run(key)).collect()).await?;
    let backends = backends_among(task, catalog, &inventory, &runners).await?;
    let scalers = scaled_objects_near(task, catalog, &runners).await?;
    let mut stops = Vec::new();
    let mut stopped = Vec::new();
    for (object, pause) in pause::decide_all(&task.stack, &inventory, &runners, &backends, &scalers)
    {
        let Some(entry) = inventory.get_mut(&object.key()) else { continue };
        match pause {
            Pause::Stop { .. } if busy_hook.is_some() => {
                task.journal.add(not_stopped(&entry.key, "a hook that is at work may need it"));
            }
            Pause::Stop { stop, restart } => {
                entry.uid = Some(object.uid().to_owned());
                entry.restart.get_or_insert(restart);
                stops.push((entry.clone(), stop, object));
            }
            Pause::Idle if entry.restart.is_some() => stopped.push(object),
            Pause::Idle => {}
            Pause::Running(why) => task.journal.add(not_stopped(&entry.key, why)),
        }
    }
    // An earlier attempt may have armed this very timer, which a second `HoldBegun` would disarm.
    let is_armed = session.head().await.timers().any(|armed| armed.id == timer.id);
    session.save(&inventory, (!is_armed).then_some(StackHeadEvent::HoldBegun)).await?;

    // An autoscaler is paused before its workload is stopped.
    let (first, rest): (Vec<_>, Vec<_>) = stops.iter().partition(|it| it.0.key.is(SCALED_OBJECT));
    for group in [first, rest] {
        let patches: Vec<_> = group
            .iter()
            .map(|(entry, stop, _)| patch(task, catalog, entry, stop.clone()))
            .collect();
        for ((entry, _, object), result) in group.iter().zip(concurrently(patches).await) {
            match result {
                Ok(()) => stopped.push(object),
                Err(ClusterError::Refused(refusal)) => {
                    task.journal.add(not_stopped(&entry.key, refusal))
                }
                Err(error) => return Err(error.into_failure(format!("stop {}", entry.key))),
            }
        }
    }
    if !is_armed {
        session.apply([StackHeadEvent::HoldArmed(timer.clone())]).await?;
    }
    await_pods_gone(task, catalog, stopped).await?;
    task.journal.report(|report| {
        report.outcome = OperationOutcome::Held;
        report.expires = Some(timer.at);
    });
    Ok(())
}

/// Finds the workloads that the API server calls, for a webhook, a conversion or an aggregated API.
async fn backends_among(
    task: &StackTask,
    catalog: &Catalog,
    inventory: &Inventory,
    runners: &[Object],
) -> Result<BTreeSet<ObjectKey>, Failure> {
    let calls =
        |key: &&ObjectKey| key.is(CRD) || key.is(API_SERVICE) || is_admission_config(&key.kind);
    let callers = read(task, catalog, inventory.keys().filter(calls).collect()).await?;
    let called: BTreeSet<ObjectKey> = callers.iter().flat_map(called_services).collect();
    let services = read(task, catalog, called.iter().filter(|it| it.is(SERVICE)).collect()).await?;
    let is_backend = |it: &&Object| services.iter().any(|service| selects(service, it));
    Ok(runners.iter().filter(is_backend).map(Object::key).collect())
}

/// Lists KEDA's ScaledObjects in the workloads' namespaces, whoever owns them.
async fn scaled_objects_near(
    task: &StackTask,
    catalog: &Catalog,
    runners: &[Object],
) -> Result<Vec<Object>, Failure> {
    let Some(api) = Api::find(catalog, &SCALED_OBJECT.into()) else { return Ok(Vec::new()) };
    let mut scalers = Vec::new();
    for namespace in BTreeSet::from_iter(runners.iter().filter_map(Object::namespace)) {
        match task.cluster.list(&api, &Filter::within(Some(namespace))).await {
            Ok(found) => scalers.extend(found),
            Err(error) if error.is_outage() => return Err(error.into_failure("list KEDA's ScaledObjects")),
            Err(error) => task.journal.warn(format!(
                "KEDA may start the workloads of namespace {namespace} again, since its ScaledObjects could not be listed: {error}"
            )),
        }
    }
    Ok(scalers)
}

/// Reports each workload as stopped once its pods are gone, and the rest as not stopped.
async fn await_pods_gone(
    task: &StackTask,
    catalog: &Catalog,
    stopped: Vec<&Object>,
) -> Result<(), Failure> {
    let clock = task.wait("stopped");
    let mut open: Vec<ObjectKey> = stopped.iter().map(|it| it.key()).collect();
    while !open.is_empty() {
        let workloads = read(task, catalog, open.iter().collect()).await?;
        let selectors = PodSelector::for_workloads(&Vec::from_iter(&workloads));
        let mut lists = BTreeMap::new();
        let mut waiting = Vec::new();
        for workload in &workloads {
            let selector =
                selectors.get(workload.uid()).map(ToString::to_string).unwrap_or_default();
            let place = (workload.namespace(), selector.clone());
            if pause::has_pods(workload) && !lists.contains_key(&place) {
                let filter = Filter::within(workload.namespace()).labelled(selector);
                lists.insert(place.clone(), task.cluster.list(&Api::known(POD), &filter).await);
            }
            let stopping = match lists.get(&place) {
                Some(Err(error)) if error.is_outage() => {
                    return Err(Code::Unavailable
                        .because("could not list pods")
                        .with_evidence([error]));
                }
                Some(Err(error)) => {
                    StopProgress::Never(format!("its pods cannot be seen: {error}"))
                }
                Some(Ok(pods)) => pause::stopping(workload, pods),
                None => pause::stopping(workload, &[]),
            };
            let key = workload.key();
            match stopping {
                StopProgress::Done => {
                    task.journal.add(Action::Update.on(&key).because("it is stopped"))
                }
                StopProgress::Waiting(why) if !clock.has_timed_out() => waiting.push((key, why)),
                StopProgress::Waiting(why) | StopProgress::Never(why) => {
                    task.journal.add(not_stopped(&key, why));
                }
            }
        }
        task.journal.waiting_for(waiting.iter().map(|(key, why)| format!("{key}: {why}")));
        open = waiting.into_iter().map(|(key, _)| key).collect();
        if !open.is_empty() {
            clock.pause().await;
        }
    }
    Ok(())
}

pub enum AfterRestart<'a> {
    GoOn,
    /// Wait until the workloads are ready, since a hook must find the stack running.
    AwaitReady(&'a WaitOptions),
}

/// Starts what a hold has stopped. An object that someone has recreated since is left as it is.
pub async fn restart_workloads(
    session: &Session,
    inventory: &mut Inventory,
    then: AfterRestart<'_>,
) -> Result<(), Failure> {
    let task = &session.task;
    let mut stopped: Vec<&Entry> = inventory.values().filter(|it| it.restart.is_some()).collect();
    if stopped.is_empty() {
        return Ok(());
    }
    // A paused autoscaler would stop its workload again.
    stopped.sort_by_key(|entry| !entry.key.is(SCALED_OBJECT));
    let catalog = task.cluster.catalog().await?;
    let present = read(task, &catalog, stopped.iter().map(|entry| &entry.key).collect()).await?;
    let uids: BTreeSet<&str> = present.iter().map(Object::uid).collect();
    let mut started = BTreeSet::new();
    for entry in
        stopped.into_iter().filter(|it| it.uid.as_deref().is_some_and(|it| uids.contains(it)))
    {
        match patch(task, &catalog, entry, entry.restart.clone().unwrap_or_default()).await {
            Ok(()) => task.journal.note(ProgressMessage::Restarted(&entry.key)),
            Err(error) if error.has_code(404) => continue,
            Err(error) => return Err(error.into_failure(format!("restart {}", entry.key))),
        }
        if pause::serves(&entry.key) {
            started.insert(&entry.key);
        }
    }
    if let AfterRestart::AwaitReady(wait_options) = then
        && !started.is_empty()
    {
        match wait::for_prerequisites(task, &started, wait_options).await {
            // The stack may have been as broken before the hold. The hook shows whether that
            // matters.
            Err(failure) if matches!(failure.code, Code::NotReady | Code::Timeout) => {
                task.journal
                    .warn(format!("a hook runs although the stack is not ready: {failure}"));
            }
            other => other?,
        }
    }
    for entry in inventory.values_mut() {
        entry.restart = None;
    }
    session.save(inventory, []).await.map(drop)
}
