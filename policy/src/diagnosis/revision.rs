//! Finds the pods of the revision being rolled out. In doubt it finds none: an earlier revision's
//! failure must not fail its own fix.

use crate::identity::{DEPLOYMENT, GroupKind, JOB, KnownKind, POD, REPLICA_SET, STATEFUL_SET};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

pub(super) const DAEMON_SET: KnownKind = ("apps", "DaemonSet");
const CONTROLLER_REVISION: KnownKind = ("apps", "ControllerRevision");
const REVISION_HASH: &str = "controller-revision-hash";

pub fn has_pods(kind: &GroupKind) -> bool {
    [DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, JOB, POD]
        .into_iter()
        .any(|known| kind.is(known))
}

/// The kinds that must be read to know a workload's pods.
pub fn kinds_below(workload: &Object) -> impl Iterator<Item = KnownKind> + use<> {
    let revisions = [(DEPLOYMENT, REPLICA_SET), (DAEMON_SET, CONTROLLER_REVISION)];
    let revisions = revisions.into_iter().find(|(kind, _)| workload.is(*kind));
    std::iter::once(POD).chain(revisions.map(|(_, revisions)| revisions))
}

/// The current revision's pods that are not being deleted, sorted by name. A Pod gives itself.
pub fn current_pods<'a>(workload: &Object, nearby: &[&'a Object]) -> Vec<&'a Object> {
    let pods = nearby.iter().copied().filter(|object| object.is(POD));
    let mut current: Vec<&Object> = if workload.is(POD) {
        pods.filter(|pod| pod.uid() == workload.uid()).collect()
    } else if workload.is(DEPLOYMENT) {
        deployment_pods(workload, nearby, pods)
    } else {
        let owned = pods.filter(|pod| is_owned_by(pod, workload));
        if workload.is(STATEFUL_SET) {
            let revision =
                workload.text("/status/updateRevision").filter(|_| is_observed(workload));
            owned.filter(|pod| revision.is_some() && pod.label(REVISION_HASH) == revision).collect()
        } else if workload.is(DAEMON_SET) {
            daemon_pods(workload, nearby, owned)
        } else {
            owned.collect()
        }
    };
    current.retain(|pod| pod.at("/metadata/deletionTimestamp").is_null());
    current.sort_by_key(|pod| pod.name());
    current
}

/// A StatefulSet's pods of earlier revisions that are not being deleted.
pub(super) fn outdated_pods<'a>(
    set: &Object,
    nearby: &[&'a Object],
) -> impl Iterator<Item = &'a Object> {
    let revision = set.text("/status/updateRevision").filter(|_| is_observed(set));
    owned(POD, set, nearby).filter(move |pod| {
        revision.is_some_and(|it| pod.label(REVISION_HASH) != Some(it))
            && pod.at("/metadata/deletionTimestamp").is_null()
    })
}

/// As [`current_pods`], but a bare Pod need not be among `nearby`.
pub(super) fn pods_of<'a>(workload: &'a Object, nearby: &[&'a Object]) -> Vec<&'a Object> {
    if workload.is(POD) { vec![workload] } else { current_pods(workload, nearby) }
}

/// Whether the status speaks of the current spec.
pub(super) fn is_observed(workload: &Object) -> bool {
    workload.number("/status/observedGeneration") >= workload.number("/metadata/generation")
}

/// The Deployment's current ReplicaSet, matched by template as the controller does. The revision
/// annotation lags in a Recreate rollout.
pub(super) fn current_replica_set<'a>(
    deployment: &Object,
    nearby: &[&'a Object],
) -> Option<&'a Object> {
    owned(REPLICA_SET, deployment, nearby)
        .filter(|set| has_template(deployment, set.at("/spec/template")))
        .min_by_key(|set| set.text("/metadata/creationTimestamp"))
}

/// The ReplicaSet that a Deployment's Progressing condition speaks of.
pub(super) fn reported_replica_set(deployment: &Object) -> Option<&str> {
    deployment
        .condition("Progressing")?
        .text("/message")?
        .split('"')
        .nth(1)
        .filter(|name| *name != deployment.name())
}

fn deployment_pods<'a>(
    deployment: &Object,
    nearby: &[&Object],
    pods: impl Iterator<Item = &'a Object>,
) -> Vec<&'a Object> {
    if let Some(set) = current_replica_set(deployment, nearby) {
        return pods.filter(|pod| is_owned_by(pod, set)).collect();
    }
    let sets_are_unreadable = owned(REPLICA_SET, deployment, nearby).next().is_none();
    let has_updated_pods =
        is_observed(deployment) && deployment.number("/status/updatedReplicas") > Some(0);
    let Some(name) =
        reported_replica_set(deployment).filter(|_| sets_are_unreadable && has_updated_pods)
    else {
        return Vec::new();
    };
    pods.filter(|pod| {
        owners(pod).any(|owner| owner["kind"] == REPLICA_SET.1 && owner["name"] == name)
    })
    .collect()
}

/// The DaemonSet's current pods, by revision hash or generation label. The label needs no
/// ControllerRevisions, but misses the pods that a rollback leaves in place.
fn daemon_pods<'a>(
    set: &Object,
    nearby: &[&Object],
    pods: impl Iterator<Item = &'a Object>,
) -> Vec<&'a Object> {
    let generation = set.annotation("deprecated.daemonset.template.generation");
    let hash = owned(CONTROLLER_REVISION, set, nearby)
        .find(|revision| has_template(set, revision.at("/data/spec/template")))
        .and_then(|revision| revision.label(REVISION_HASH));
    let marks = [("pod-template-generation", generation), (REVISION_HASH, hash)];
    pods.filter(|pod| marks.iter().any(|(label, mark)| mark.is_some() && pod.label(label) == *mark))
        .collect()
}

/// Hashes a pod template's spec. It is only ever compared, so a thinned workload has the digest in
/// its place.
pub(crate) fn pod_spec_digest(spec: &Value) -> String {
    let digest = || crate::identity::Digest::of(spec.to_string().as_bytes()).to_string();
    spec.as_str().map_or_else(digest, str::to_owned)
}

fn has_template(workload: &Object, template: &Value) -> bool {
    fn labels(template: &Value) -> impl Iterator<Item = (&String, &Value)> {
        template["metadata"]["labels"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| *name != "pod-template-hash")
    }
    let wanted = workload.at("/spec/template");
    pod_spec_digest(&wanted["spec"]) == pod_spec_digest(&template["spec"])
        && wanted["metadata"]["annotations"] == template["metadata"]["annotations"]
        && labels(wanted).eq(labels(template))
}

fn owned<'a>(
    kind: KnownKind,
    owner: &Object,
    nearby: &[&'a Object],
) -> impl Iterator<Item = &'a Object> {
    nearby.iter().copied().filter(move |object| object.is(kind) && is_owned_by(object, owner))
}

fn is_owned_by(object: &Object, owner: &Object) -> bool {
    owners(object).any(|reference| reference["uid"] == owner.uid())
}

fn owners(object: &Object) -> impl Iterator<Item = &Value> {
    object.0["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}
