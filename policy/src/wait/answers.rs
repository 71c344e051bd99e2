//! Caches the lookups that a verdict needs beyond the watched objects. Each is read on first use.

use crate::diagnosis::MissingConfig;
use crate::health::{HealthFacts, StatusSchema, VolumeBinding};
use crate::identity::{GroupKind, ObjectKey, VOLUME_CLAIM};
use crate::kubernetes::catalog::Catalog;
use crate::kubernetes::object::{JsonFields, Object};
use crate::text::period::Period;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How long an answer is cached, if it may change during the wait.
const ANSWER_TTL: Period = Period::seconds(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitLookup {
    /// Which kinds the cluster serves now.
    Kinds,
    /// What this kind's schema says of its status.
    Promise(GroupKind),
    /// Whether a claim's storage class binds only once a pod uses the claim.
    BindsLate {
        claim: ObjectKey,
        class: String,
    },
    Present(MissingConfig),
    /// Whether this kind's CRD has changed so lately that kro may not know.
    JustChanged(GroupKind),
    /// What became of a Job after this resourceVersion.
    LastState {
        job: ObjectKey,
        version: String,
    },
}

impl WaitLookup {
    /// The question to ask before an object can be assessed.
    pub fn about(object: &Object) -> Option<Self> {
        if object.is(VOLUME_CLAIM) && object.text("/status/phase") != Some("Bound") {
            let class = object.text_or_empty("/spec/storageClassName").to_owned();
            return Some(Self::BindsLate { claim: object.key(), class });
        }
        Some(object.group_kind()).filter(|kind| !kind.is_built_in()).map(Self::Promise)
    }
}

pub enum LookupAnswer {
    Kinds(Arc<Catalog>),
    Promise(StatusSchema),
    Holds(bool),
    /// A Job's last state, or None if the server no longer remembers it.
    LastState(Option<Object>),
    /// The cluster could not be asked, for this reason. That is not a "no".
    Unavailable(String),
}

pub struct LookupCache {
    catalog: Arc<Catalog>,
    given: BTreeMap<WaitLookup, (LookupAnswer, Timestamp)>,
}

impl LookupCache {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, given: BTreeMap::new() }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn record(&mut self, question: WaitLookup, answer: LookupAnswer, now: Timestamp) {
        if let LookupAnswer::Kinds(catalog) = &answer {
            self.catalog = catalog.clone();
        }
        self.given.insert(question, (answer, now));
    }

    /// Whether the question must be asked: it has no answer, or one that may be out of date.
    pub(super) fn is_due(&self, question: &WaitLookup, now: Timestamp) -> bool {
        match self.given.get(question) {
            None => true,
            Some((LookupAnswer::LastState(_), _)) => false,
            Some((LookupAnswer::Promise(promise), _)) if *promise != StatusSchema::Unknown => false,
            Some((_, at)) => Period::between(*at, now) > ANSWER_TTL,
        }
    }

    pub(super) fn get(&self, question: &WaitLookup) -> Option<&LookupAnswer> {
        self.given.get(question).map(|(answer, _)| answer)
    }

    /// The answer to a yes-or-no question, or None if there is none yet.
    pub(super) fn holds(&self, question: &WaitLookup) -> Option<bool> {
        match self.get(question)? {
            LookupAnswer::Holds(holds) => Some(*holds),
            _ => None,
        }
    }

    /// The facts needed to assess the object. None until [`WaitLookup::about`] it has been answered.
    pub fn facts(&self, object: &Object) -> Option<HealthFacts> {
        let Some(question) = WaitLookup::about(object) else { return Some(HealthFacts::default()) };
        match self.get(&question)? {
            LookupAnswer::Promise(promise) => {
                Some(HealthFacts { promise: *promise, ..HealthFacts::default() })
            }
            LookupAnswer::Holds(true) => Some(HealthFacts {
                binding: VolumeBinding::WaitForFirstConsumer,
                ..HealthFacts::default()
            }),
            LookupAnswer::Unavailable(_) => None,
            _ => Some(HealthFacts::default()),
        }
    }
}
