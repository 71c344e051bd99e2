//! Assesses the kinds that the API server itself serves.

mod advisory;
mod cluster;
mod job;
mod pod;
mod storage;
mod workload;

pub use job::has_ended as job_has_ended;

use super::{HealthFacts, HealthVerdict};
use crate::identity::GroupKind;
use crate::kubernetes::object::Object;

type AssessFn = fn(&Object, &HealthFacts) -> HealthVerdict;

fn blocking_judge(group: &str, kind: &str) -> Option<AssessFn> {
    Some(match (group, kind) {
        ("apps", "Deployment") => |object, _| workload::deployment(object),
        ("apps", "StatefulSet") => |object, _| workload::stateful_set(object),
        ("apps", "DaemonSet") => |object, _| workload::daemon_set(object),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            |object, _| workload::replica_set(object)
        }
        ("batch", "Job") => |object, _| job::assess(object),
        ("", "Pod") => |object, _| pod::assess(object),
        ("", "PersistentVolumeClaim") => |object, facts| storage::claim(object, facts.binding),
        ("", "PersistentVolume") => |object, _| storage::volume(object),
        ("storage.k8s.io", "VolumeAttachment") => |object, _| storage::attachment(object),
        ("", "Service") => |object, _| cluster::service(object),
        ("", "Namespace") => |object, _| cluster::namespace(object),
        ("", "Node") => |object, _| cluster::by_condition(object, "Ready"),
        ("apiregistration.k8s.io", "APIService") => {
            |object, _| cluster::by_condition(object, "Available")
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => |object, _| cluster::crd(object),
        _ => return None,
    })
}

pub fn can_block(kind: &GroupKind) -> bool {
    blocking_judge(&kind.group, &kind.kind).is_some()
}

pub fn assess(object: &Object, facts: &HealthFacts) -> HealthVerdict {
    match blocking_judge(object.group(), object.kind()) {
        Some(judge) => judge(object, facts),
        None => advisory::complaint(object).unwrap_or_else(HealthVerdict::present),
    }
}
