//! Caches the watched objects, and tracks whether each watch's copy is current.

use crate::identity::{EVENT, GroupKind, JOB, ObjectKey};
use crate::kubernetes::object::Object;
use crate::kubernetes::pod_selector::PodSelector;
use crate::text::period::Period;
use std::collections::BTreeMap;

/// A list slower than this counts as an outage, unless the server is always so slow.
const SLOW_LIST: Period = Period::seconds(5);

/// Which objects one watch covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub kind: GroupKind,
    /// None: across the cluster.
    pub namespace: Option<String>,
    pub selector: WatchSelector,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchSelector {
    All,
    Name(String),
    /// The objects with the labels of the stack that is waited for.
    Members,
    /// The objects with the label that every child of a kro instance has.
    KroChildren,
    Pods(PodSelector),
    /// The events about the object with this UID.
    About(String),
}

impl Watch {
    pub fn new(
        kind: impl Into<GroupKind>,
        namespace: Option<&str>,
        selector: WatchSelector,
    ) -> Self {
        Self { kind: kind.into(), namespace: namespace.map(str::to_owned), selector }
    }
}

pub enum WatchEvent {
    /// A full list. `took` includes the request's retries.
    Listed {
        objects: Vec<Object>,
        took: Period,
    },
    Put(Object),
    Deleted(Object),
    Failed(WatchFault),
}

/// Why a copy is not being kept current, in the server's or the connection's own words.
#[derive(Clone, Debug)]
pub enum WatchFault {
    Forbidden(String),
    Unavailable(String),
}

/// One watch's cached objects, as a look sees them. A stale copy shows none, so no verdict can rest
/// on them.
#[derive(Clone, Copy)]
pub(super) enum CachedWatch<'a> {
    Unread,
    Current(&'a BTreeMap<ObjectKey, Object>),
    Forbidden(&'a str),
    Stale(&'a str),
}

#[derive(Default)]
struct WatchSnapshot {
    objects: BTreeMap<ObjectKey, Object>,
    fault: Option<WatchFault>,
    was_slow: bool,
}

#[derive(Default)]
pub(super) struct WatchCache {
    snapshots: BTreeMap<Watch, WatchSnapshot>,
    /// The last state of Jobs that went while they were watched.
    removed_jobs: BTreeMap<ObjectKey, Object>,
}

impl WatchCache {
    pub fn view(&self, watch: &Watch) -> CachedWatch<'_> {
        let Some(snapshot) = self.snapshots.get(watch) else { return CachedWatch::Unread };
        match &snapshot.fault {
            None => CachedWatch::Current(&snapshot.objects),
            Some(WatchFault::Forbidden(why)) => CachedWatch::Forbidden(why),
            Some(WatchFault::Unavailable(why)) => CachedWatch::Stale(why),
        }
    }

    pub fn release(&mut self, watch: &Watch) {
        self.snapshots.remove(watch);
    }

    pub fn removed_job(&self, key: &ObjectKey) -> Option<&Object> {
        self.removed_jobs.get(key)
    }

    /// Applies a watch event to the cache. Returns whether it ends an outage.
    pub fn apply(&mut self, watch: &Watch, change: WatchEvent) -> bool {
        let snapshot = self.snapshots.entry(watch.clone()).or_default();
        match change {
            WatchEvent::Listed { objects, took } => {
                let was_stale = matches!(snapshot.fault.take(), Some(WatchFault::Unavailable(_)));
                let is_slow = took > SLOW_LIST;
                let was_held_up = is_slow && !snapshot.was_slow;
                snapshot.was_slow = is_slow;
                let listed = objects.into_iter().map(|object| (object.key(), object)).collect();
                for (key, object) in std::mem::replace(&mut snapshot.objects, listed) {
                    if !snapshot.objects.contains_key(&key) && job_has_ended(&object) {
                        self.removed_jobs.insert(key, object);
                    }
                }
                // Events only add evidence.
                return (was_stale || was_held_up) && !watch.kind.is(EVENT);
            }
            WatchEvent::Put(object) => {
                snapshot.objects.insert(object.key(), object);
            }
            WatchEvent::Deleted(object) => {
                snapshot.objects.remove(&object.key());
                if object.is(JOB) {
                    self.removed_jobs.insert(object.key(), object);
                }
            }
            WatchEvent::Failed(fault) => snapshot.fault = Some(fault),
        }
        false
    }
}

pub(super) fn job_has_ended(object: &Object) -> bool {
    object.is(JOB) && ["Complete", "Failed"].iter().any(|name| object.has_true_condition(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_true_condition_ends_a_job() {
        for (status, expected) in [("True", true), ("False", false), ("Unknown", false)] {
            let status = json!({"conditions": [{"type": "Failed", "status": status}]});
            let job = Object(json!({"apiVersion": "batch/v1", "kind": "Job", "status": status}));
            assert_eq!(job_has_ended(&job), expected, "{}", job.0);
        }
    }
}
