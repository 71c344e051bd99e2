//! Finds, in the kubelet's messages, the Secrets, ConfigMaps and keys that a pod lacks.

use super::MissingConfig;
use super::container::{Container, containers};
use super::events::{EventIndex, KubeEvent};
use super::revision::pods_of;
use crate::identity::{CONFIG_MAP, KnownKind, ObjectKey, SECRET};
use crate::kubernetes::object::{JsonFields, Object};
use std::collections::BTreeSet;

/// The Secrets, ConfigMaps and keys to look up before the next observation.
pub fn needs(workload: &Object, nearby: &[&Object]) -> Vec<MissingConfig> {
    let events = EventIndex::among(nearby);
    let mut needs = BTreeSet::new();
    for pod in pods_of(workload, nearby) {
        let waiting = containers(pod).filter_map(Container::waiting);
        let misconfigured = waiting.filter(|(reason, _)| *reason == "CreateContainerConfigError");
        let mounts = failed_mounts(pod, &events.about(pod));
        for message in misconfigured
            .map(|(_, message)| message)
            .chain(mounts.into_iter().map(KubeEvent::message))
        {
            needs.extend(named_in(message, pod));
        }
    }
    needs.into_iter().collect()
}

/// The mount failures of a pod that has not got past its volumes. Events outlive their cause.
pub(super) fn failed_mounts<'a>(pod: &Object, events: &[KubeEvent<'a>]) -> Vec<KubeEvent<'a>> {
    let is_mounted = pod
        .condition("PodReadyToStartContainers")
        .is_some_and(|condition| condition["status"] == "True")
        || containers(pod).any(Container::has_started)
        || events.iter().any(|event| event.container().is_some());
    let failures = events
        .iter()
        .copied()
        .filter(|event| matches!(event.reason(), "FailedMount" | "FailedAttachVolume"));
    failures.filter(|_| !is_mounted).collect()
}

/// The Secrets, ConfigMaps and keys that a kubelet's message about `pod` calls missing.
pub(super) fn named_in(message: &str, pod: &Object) -> Vec<MissingConfig> {
    let need = |kind, name: &str, key: Option<&str>| MissingConfig {
        object: ObjectKey::of(kind, pod.namespace(), name),
        key: key.map(str::to_owned),
    };
    let mut needs = Vec::new();
    for (kind, opening) in [(SECRET, "secret \""), (CONFIG_MAP, "configmap \"")] {
        let quoted = message.split(opening).skip(1).filter_map(|rest| rest.split_once('"'));
        needs.extend(
            quoted
                .filter(|(_, rest)| rest.starts_with(" not found"))
                .map(|(name, _)| need(kind, name, None)),
        );
    }
    needs.extend(
        variable_key(message)
            .or_else(|| volume_key(message, pod))
            .map(|(kind, name, key)| need(kind, name, Some(key))),
    );
    needs
}

/// Reads `couldn't find key KEY in Secret NAMESPACE/NAME`.
fn variable_key(message: &str) -> Option<(KnownKind, &str, &str)> {
    let (key, place) = message.split_once("couldn't find key ")?.1.split_once(" in ")?;
    let (kind, path) = place.split_once(' ')?;
    let kind = [SECRET, CONFIG_MAP].into_iter().find(|known| known.1 == kind)?;
    Some((kind, path.split_once('/')?.1, key))
}

/// Reads `… volume "VOLUME" : … non-existent secret key: KEY`, which leaves the object to the pod's
/// spec.
fn volume_key<'a>(message: &'a str, pod: &'a Object) -> Option<(KnownKind, &'a str, &'a str)> {
    let (volume, rest) = message.split_once("volume \"")?.1.split_once('"')?;
    let (sort, rest) = rest.split_once("non-existent ")?.1.split_once(" key: ")?;
    let key = rest.split([',', ']']).next()?;
    let (kind, field) =
        if sort == "secret" { (SECRET, "secret") } else { (CONFIG_MAP, "configMap") };
    let volume = pod.items("/spec/volumes").iter().find(|spec| spec["name"] == volume)?;
    let mut sources = std::iter::once(volume)
        .chain(volume.items("/projected/sources"))
        .map(|source| &source[field]);
    let source =
        sources.find(|source| source.items("/items").iter().any(|item| item["key"] == key))?;
    Some((kind, source.text("/secretName").or(source.text("/name"))?, key))
}
