//! The events of a namespace, by the object that they are about.

use crate::identity::EVENT;
use crate::object::{Fields, Object};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Keyed by UID, since a StatefulSet's new pod has the name of the old one.
pub(super) struct Events<'a>(BTreeMap<&'a str, Vec<Event<'a>>>);

impl<'a> Events<'a> {
    pub fn among(nearby: &[&'a Object]) -> Self {
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for event in nearby.iter().filter(|object| object.is(EVENT)) {
            if let Some(uid) = event.0["involvedObject"]["uid"].as_str() {
                events.entry(uid).or_default().push(Event(event));
            }
        }
        Self(events)
    }

    /// Newest first.
    pub fn about(&self, object: &Object) -> Vec<Event<'a>> {
        let mut events = self.0.get(object.uid()).cloned().unwrap_or_default();
        events.sort_by_cached_key(|event| std::cmp::Reverse((event.last_seen(), event.0.name())));
        events
    }
}

#[derive(Clone, Copy)]
pub(super) struct Event<'a>(&'a Object);

impl<'a> Event<'a> {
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

    /// The name in a field path such as `spec.containers{app}`.
    pub fn container(self) -> Option<&'a str> {
        self.0.text("/involvedObject/fieldPath")?.split_once('{')?.1.strip_suffix('}')
    }
}
