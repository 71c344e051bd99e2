//! Decides how `--hold` stops a stack's workloads, reversibly and without losing data.

use super::{Phase, may_delete};
use crate::hook::is_hook_run;
use crate::identity::{
    CRON_JOB, DEPLOYMENT, GroupKind, JOB, KnownKind, ObjectKey, STATEFUL_SET, StackId,
};
use crate::kubernetes::live::Live;
use crate::kubernetes::object::{JsonFields, Object};
use crate::stack::inventory::{Entry, Inventory};
use crate::text::{counted, short_list};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// A node selector that stops a DaemonSet's pods, since no node has this label.
const UNMATCHED_NODE_LABEL: &str = "slipway.dev/held";
/// KEDA's autoscaler. It scales a workload up from zero, which a HorizontalPodAutoscaler never
/// does.
pub const SCALED_OBJECT: KnownKind = ("keda.sh", "ScaledObject");
const SCALED_JOB: KnownKind = ("keda.sh", "ScaledJob");

#[derive(Debug, PartialEq)]
pub enum Pause {
    /// The merge patches that stop the workload, and start it again.
    Stop {
        stop: Value,
        restart: Value,
    },
    Idle,
    Running(String),
}

/// The progress of a workload that was told to stop.
#[derive(Debug, PartialEq)]
pub enum StopProgress {
    Done,
    Waiting(String),
    /// Waiting would not help.
    Never(String),
}

/// Decides how to stop each of `runners`. A workload and its KEDA autoscaler are stopped together
/// or not at all. `scalers` are the ScaledObjects near them, whoever owns those.
pub fn decide_all<'a>(
    stack: &StackId,
    inventory: &Inventory,
    runners: &'a [Object],
    backends: &BTreeSet<ObjectKey>,
    scalers: &[Object],
) -> Vec<(&'a Object, Pause)> {
    let alone =
        |object: &Object| Some(decide(stack, inventory.get(&object.key())?, object, backends));
    let may_stop =
        |object: &Object| matches!(alone(object), Some(Pause::Stop { .. } | Pause::Idle));
    let together = |object: &Object| {
        let pause = alone(object)?;
        if matches!(pause, Pause::Running(_)) {
            return Some(pause);
        }
        if let Some(target) = scaled_workload(object)
            && !runners.iter().any(|it| it.key() == target && may_stop(it))
        {
            return Some(Pause::Running(format!("{target}, which it scales, runs on")));
        }
        let mut own = scalers.iter().filter(|it| scaled_workload(it) == Some(object.key()));
        Some(match own.find(|scaler| !may_stop(scaler)) {
            Some(scaler) => Pause::Running(format!("{} would start it again", scaler.key())),
            None => pause,
        })
    };
    runners.iter().filter_map(|object| Some((object, together(object)?))).collect()
}

fn scaled_workload(scaler: &Object) -> Option<ObjectKey> {
    let target = scaler.at("/spec/scaleTargetRef");
    let name = target.text("/name").filter(|_| scaler.is(SCALED_OBJECT))?;
    let api_version = target.text("/apiVersion").unwrap_or("apps/v1");
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let kind = GroupKind::new(group, target.text("/kind").unwrap_or("Deployment"));
    Some(kind.named(scaler.namespace(), name))
}

fn pause_scaler(scaler: &Object) -> Pause {
    let (name, paused) = if scaler.is(SCALED_OBJECT) {
        ("autoscaling.keda.sh/paused-replicas", "0")
    } else {
        ("autoscaling.keda.sh/paused", "true")
    };
    let annotated = |value: Option<&str>| json!({"metadata": {"annotations": {name: value}}});
    match scaler.annotation(name) {
        Some(now) if now == paused => Pause::Idle,
        now => Pause::Stop { stop: annotated(Some(paused)), restart: annotated(now) },
    }
}

/// Decides how to stop one object. `backends` are the workloads that the API server calls.
pub fn decide(
    stack: &StackId,
    entry: &Entry,
    object: &Object,
    backends: &BTreeSet<ObjectKey>,
) -> Pause {
    let running = |why: &str| Pause::Running(why.to_owned());
    let set = |field: &str, stopped: Value| match object.at("/spec")[field].clone() {
        now if now == stopped => Pause::Idle,
        now => Pause::Stop {
            stop: json!({"spec": {field: stopped}}),
            restart: json!({"spec": {field: now}}),
        },
    };
    let selector = |value: Value| json!({"spec": {"template": {"spec": {"nodeSelector": {UNMATCHED_NODE_LABEL: value}}}}});
    let has_ended = ["Complete", "Failed"].iter().any(|it| object.has_true_condition(it))
        || matches!(object.text("/status/phase"), Some("Succeeded" | "Failed"));
    let is_scaler = object.is(SCALED_OBJECT) || object.is(SCALED_JOB);
    if !entry.key.kind.is_built_in() && !is_scaler {
        return running("only its operator could stop what it runs");
    }
    if let Err(keep_reason) = may_delete(stack, entry, &Live::of(object)) {
        return Pause::Running(keep_reason.to_string());
    }
    let when_scaled = object.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled");
    match object.kind() {
        _ if is_scaler => pause_scaler(object),
        _ if has_ended => Pause::Idle,
        _ if is_hook_run(object) => running("it is a hook, which runs to its end"),
        _ if entry.phase != Some(Phase::Objects) || backends.contains(&entry.key) => {
            running("the teardown or the API server needs it")
        }
        _ if object.is(STATEFUL_SET) && when_scaled == Some("Delete") => {
            running("scaling it down would delete its volume claims")
        }
        "Pod" => running("a bare pod can only be deleted"),
        "CronJob" | "Job" => set("suspend", true.into()),
        "DaemonSet" => {
            Pause::Stop { stop: selector("true".into()), restart: selector(Value::Null) }
        }
        _ => set("replicas", 0.into()),
    }
}

/// Whether an object of this key may run pods.
pub fn may_run(key: &ObjectKey) -> bool {
    super::order::is_workload(&key.kind) || !(key.kind.is_built_in() || key.kind.is_definition())
}

/// Whether the workload selects pods of its own.
pub fn has_pods(workload: &Object) -> bool {
    workload.group_kind().is_built_in() && !workload.is(CRON_JOB)
}

/// Whether a workload of this key keeps pods running, which a hook may need.
pub fn serves(key: &ObjectKey) -> bool {
    key.kind.is_built_in() && !key.is(JOB) && !key.is(CRON_JOB)
}

/// Checks whether the workload has stopped. `pods` has at least the pods that it selects.
pub fn stopping(workload: &Object, pods: &[Object]) -> StopProgress {
    let started: Vec<&str> =
        workload.items("/status/active").iter().filter_map(|job| job.text("/name")).collect();
    if workload.is(CRON_JOB) && !started.is_empty() {
        return StopProgress::Never(format!("its Job {} runs to its end", short_list(started)));
    }
    if workload.number("/spec/replicas") > Some(0) {
        return StopProgress::Never("something has scaled it up again".to_owned());
    }
    let has_ended =
        |pod: &Object| matches!(pod.text("/status/phase"), Some("Succeeded" | "Failed"));
    match pods.iter().filter(|pod| is_pod_of(workload, pod) && !has_ended(pod)).count() {
        0 => StopProgress::Done,
        count => StopProgress::Waiting(format!("it still has {}", counted(count, "pod"))),
    }
}

/// Whether the pod is the workload's. A Deployment names each ReplicaSet after itself and the hash
/// that the pods carry.
fn is_pod_of(workload: &Object, pod: &Object) -> bool {
    let replica_set =
        pod.label("pod-template-hash").map(|hash| format!("{}-{hash}", workload.name()));
    pod.items("/metadata/ownerReferences").iter().any(|owner| {
        owner["uid"] == workload.uid()
            || (workload.is(DEPLOYMENT) && owner.text("/name") == replica_set.as_deref())
    })
}
