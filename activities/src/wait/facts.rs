//! What a verdict needs beyond the watched objects. Each is read once, when first asked for.

use crate::cluster::{Api, Filter, Watched};
use crate::concurrently::concurrently;
use crate::task::Site;
use futures::StreamExt;
use slipway_policy::catalog::Catalog;
use slipway_policy::diagnosis::Need;
use slipway_policy::health::{Facts, StatusPromise, VolumeBinding};
use slipway_policy::identity::{CRD, EVENT, GroupKind, ObjectKey, VOLUME_CLAIM};
use slipway_policy::object::{Fields, Object};
use slipway_policy::period::Period;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For answers that may change while we wait.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// kro's cache of a kind's schema expires after about 330 s.
const KRO_SCHEMA_CACHE: Period = Period::seconds(400);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Kinds,
    Promise(GroupKind),
    /// A claim, and its storage class.
    Binding(ObjectKey, String),
    Present(Need),
    /// Whether this kind's CRD has changed so lately that kro may not know.
    JustChanged(GroupKind),
    /// What became of a Job after this resourceVersion.
    LastState(ObjectKey, String),
}

enum Answer {
    Kinds(Option<Arc<Catalog>>),
    Promise(StatusPromise),
    Yes(bool),
    LastState(Option<Object>),
}

pub struct Known {
    pub catalog: Arc<Catalog>,
    answers: BTreeMap<Question, (Answer, Instant)>,
}

impl Known {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, answers: BTreeMap::new() }
    }

    /// The question to ask before an object can be assessed.
    pub fn question_about(object: &Object) -> Option<Question> {
        if object.is(VOLUME_CLAIM) && object.text("/status/phase") != Some("Bound") {
            return Some(Question::Binding(
                object.key(),
                object.text_or_empty("/spec/storageClassName").to_owned(),
            ));
        }
        Some(object.group_kind()).filter(|kind| !kind.is_built_in()).map(Question::Promise)
    }

    /// None until its question has been answered.
    pub fn facts(&self, object: &Object) -> Option<Facts> {
        let Some(question) = Self::question_about(object) else { return Some(Facts::default()) };
        Some(match self.answers.get(&question)?.0 {
            Answer::Promise(promise) => Facts { promise, ..Facts::default() },
            Answer::Yes(true) => {
                Facts { binding: VolumeBinding::WaitForFirstConsumer, ..Facts::default() }
            }
            _ => Facts::default(),
        })
    }

    pub fn holds(&self, question: &Question) -> Option<bool> {
        self.answers.get(question).map(|(answer, _)| matches!(answer, Answer::Yes(true)))
    }

    pub fn last_state(&self, question: &Question) -> Option<Option<&Object>> {
        match &self.answers.get(question)?.0 {
            Answer::LastState(object) => Some(object.as_ref()),
            _ => None,
        }
    }

    /// Returns whether anything was asked.
    pub async fn learn(&mut self, site: &Site, mut questions: BTreeSet<Question>) -> bool {
        questions.retain(|question| match self.answers.get(question) {
            None => true,
            Some((
                Answer::Kinds(_) | Answer::Yes(_) | Answer::Promise(StatusPromise::Unknown),
                at,
            )) => at.elapsed() > FRESH_FOR,
            Some(_) => false,
        });
        let answers =
            concurrently(questions.iter().map(|question| answer(site, &self.catalog, question)))
                .await;
        for (question, answer) in questions.iter().zip(answers) {
            if let Answer::Kinds(Some(catalog)) = &answer {
                self.catalog = catalog.clone();
            }
            self.answers.insert(question.clone(), (answer, Instant::now()));
        }
        !questions.is_empty()
    }
}

async fn answer(site: &Site, catalog: &Catalog, question: &Question) -> Answer {
    let cluster = &site.cluster;
    match question {
        Question::Kinds => Answer::Kinds(cluster.catalog().await.ok()),
        Question::Promise(kind) => Answer::Promise(match catalog.get(kind) {
            Some(resource) => cluster.promise(resource).await,
            None => StatusPromise::Unknown,
        }),
        Question::Binding(claim, class) => {
            Answer::Yes(!class.is_empty() && binds_late(site, claim, class).await)
        }
        Question::Present(Need { object, key }) => {
            let found = match Api::find(catalog, &object.kind) {
                Some(api) => cluster.get_key(&api, object).await.ok().flatten(),
                None => None,
            };
            let has_key = |found: Object| {
                key.as_ref().is_none_or(|key| {
                    ["data", "binaryData"].iter().any(|map| !found.0[map][key].is_null())
                })
            };
            Answer::Yes(found.is_some_and(has_key))
        }
        Question::JustChanged(kind) => {
            let name = catalog.get(kind).map(|resource| resource.crd_name()).unwrap_or_default();
            let crd = cluster
                .get_live(&Api::known(CRD), &ObjectKey::of(CRD, None, &name))
                .await
                .ok()
                .flatten();
            let edited = crd.filter(|crd| crd.meta.generation > Some(1)).and_then(|crd| {
                crd.meta.managed_fields.iter().filter_map(|entry| entry.time).max()
            });
            Answer::Yes(
                edited.is_some_and(|edited| {
                    Period::between(edited, cluster.now()) < KRO_SCHEMA_CACHE
                }),
            )
        }
        Question::LastState(job, version) => {
            Answer::LastState(last_state(site, catalog, job, version).await)
        }
    }
}

/// Whoever may not read storage classes can still read the claim's events.
async fn binds_late(site: &Site, claim: &ObjectKey, class: &str) -> bool {
    match site.cluster.get(&Api::known(("storage.k8s.io", "StorageClass")), None, class).await {
        Ok(class) => class
            .is_some_and(|class| class.text("/volumeBindingMode") == Some("WaitForFirstConsumer")),
        Err(_) => {
            let filter =
                Filter::within(claim.namespace()).with_field("involvedObject.name", &claim.name);
            let events = site.cluster.list(&Api::known(EVENT), &filter).await.unwrap_or_default();
            events.iter().any(|event| event.text("/reason") == Some("WaitForFirstConsumer"))
        }
    }
}

/// The server remembers recent changes, so a Job that its TTL has removed can still be seen to end.
async fn last_state(
    site: &Site,
    catalog: &Catalog,
    job: &ObjectKey,
    version: &str,
) -> Option<Object> {
    let watched = Watched {
        api: Api::find(catalog, &job.kind)?,
        filter: Filter::within(job.namespace()).with_field("metadata.name", &job.name),
    };
    let mut events = Box::pin(site.cluster.watch(&watched, version, 2).await.ok()?);
    while let Some((what, object)) = events.next().await {
        if what == "DELETED" {
            return Some(object);
        }
    }
    None
}
