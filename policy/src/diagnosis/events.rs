//! Indexes a namespace's events by the object that they are about.

use super::revision::pods_of;
use crate::identity::{DEPLOYMENT, EVENT};
use crate::kubernetes::object::{JsonFields, Object};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// The most pods whose events are read. The pods of one workload are alike, so a few speak for all.
const MAX_PODS_WITH_EVENTS: usize = 4;

/// The objects whose events may explain why a workload is not ready.
pub fn event_subjects<'a>(workload: &'a Object, nearby: &[&'a Object]) -> Vec<&'a Object> {
    let mut pods = pods_of(workload, nearby);
    pods.retain(|pod| pod.condition("Ready").is_none_or(|ready| ready["status"] != "True"));
    // A pod that has not started has little else than events to say why.
    pods.sort_by_key(|pod| pod.text("/status/phase") != Some("Pending"));
    pods.truncate(MAX_PODS_WITH_EVENTS);
    // A Deployment's own events only tell of scaling.
    pods.extend(Some(workload).filter(|it| !it.is(DEPLOYMENT)));
    pods
}

/// Events by their object's UID. A name would not do, since a StatefulSet's new pod reuses the old
/// one's.
pub(super) struct EventIndex<'a>(BTreeMap<&'a str, Vec<KubeEvent<'a>>>);

impl<'a> EventIndex<'a> {
    pub fn among(nearby: &[&'a Object]) -> Self {
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for event in nearby.iter().filter(|object| object.is(EVENT)) {
            if let Some(uid) = event.0["involvedObject"]["uid"].as_str() {
                events.entry(uid).or_default().push(KubeEvent(event));
            }
        }
        Self(events)
    }

    /// The events about this object, newest first.
    pub fn about(&self, object: &Object) -> Vec<KubeEvent<'a>> {
        let mut events = self.0.get(object.uid()).cloned().unwrap_or_default();
        events.sort_by_cached_key(|event| std::cmp::Reverse((event.last_seen(), event.0.name())));
        events
    }
}

#[derive(Clone, Copy)]
pub(super) struct KubeEvent<'a>(&'a Object);

impl<'a> KubeEvent<'a> {
    pub fn reason(self) -> &'a str {
        self.0.text_or_empty("/reason")
    }

    pub fn message(self) -> &'a str {
        self.0.text_or_empty("/message")
    }

    pub fn is_warning(self) -> bool {
        self.0.text("/type") == Some("Warning")
    }

    pub fn count(self) -> i64 {
        self.0.number("/series/count").or(self.0.number("/count")).unwrap_or(1)
    }

    pub fn last_seen(self) -> Option<Timestamp> {
        ["/series/lastObservedTime", "/lastTimestamp", "/eventTime"]
            .iter()
            .find_map(|field| self.0.time(field))
    }

    /// The container's name, from a field path such as `spec.containers{app}`.
    pub fn container(self) -> Option<&'a str> {
        self.0.text("/involvedObject/fieldPath")?.split_once('{')?.1.strip_suffix('}')
    }
}
