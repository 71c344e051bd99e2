//! Reads the facts that `policy` asks for, until it can decide.

mod places;

pub use places::contents;

use crate::cluster::{Api, ApiRequest, ClusterError, Filter, can_i, none_if_404};
use crate::concurrently::concurrently;
use crate::survey::{MAX_SINGLE_READS, by_kind, list_own, survey, why_unserved_may_exist};
use crate::task::StackTask;
use serde_json::{Value, json};
use slipway_contract::failure::Failure;
use slipway_policy::identity::{GroupKind, ObjectKey};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::removal::{Caller, Fact, ListQuery, Queries, RemovalFacts, UnknownFact};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct FactReader<'a> {
    task: &'a StackTask,
    facts: RemovalFacts,
    is_catalog_fresh: bool,
    last_read: Instant,
}

impl<'a> FactReader<'a> {
    pub fn new(task: &'a StackTask, catalog: Arc<Catalog>) -> Self {
        let facts = RemovalFacts { catalog, ..RemovalFacts::default() };
        Self { task, facts, is_catalog_fresh: true, last_read: Instant::now() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.facts.catalog.clone()
    }

    pub fn age(&self) -> Duration {
        self.last_read.elapsed()
    }

    pub fn expire(&mut self) {
        self.facts.expire();
        self.is_catalog_fresh = false;
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.facts.metadata.remove(key);
    }

    /// Calls `decision`, and reads the facts that it asks for, until it has enough. An outage says
    /// nothing about any object, so it fails the attempt.
    pub async fn decide<T>(
        &mut self,
        decision: impl Fn(&RemovalFacts) -> Result<T, Box<Queries>>,
    ) -> Result<T, Failure> {
        loop {
            self.facts.now = self.task.cluster.now();
            let queries = match decision(&self.facts) {
                Ok(decided) => return Ok(decided),
                Err(queries) => queries,
            };
            if !std::mem::replace(&mut self.is_catalog_fresh, true) {
                self.facts.catalog = self.task.cluster.catalog().await?;
            }
            self.read(*queries).await?;
            self.last_read = Instant::now();
        }
    }

    async fn read(&mut self, queries: Queries) -> Result<(), Failure> {
        let task = self.task;
        let catalog = &*self.catalog();
        let lists = queries.lists.iter().map(|selector| {
            list(task, catalog, selector, |api, filter| async move {
                task.cluster.list_live(&api, &filter).await
            })
        });
        let body_lists = queries.body_lists.iter().map(|selector| {
            list(task, catalog, selector, |api, filter| async move {
                task.cluster.list(&api, &filter).await
            })
        });
        let rights = queries.may_delete.iter().map(|selector| may_delete(task, catalog, selector));
        let (seen, bodies, lists, body_lists, contents, neighbours, rights, caller) = tokio::join!(
            survey(task, catalog, queries.metadata.iter().collect()),
            bodies(task, catalog, &queries.bodies),
            concurrently(lists),
            concurrently(body_lists),
            places::contents(task, catalog, &queries.contents),
            places::neighbours(task, catalog, &queries.neighbours),
            concurrently(rights),
            async { if queries.caller { Some(caller(task).await) } else { None } },
        );
        let facts = &mut self.facts;
        let mut seen = seen?;
        for key in queries.metadata {
            let read = seen.doubts.remove(&key).map_or_else(|| Ok(seen.live.remove(&key)), Err);
            facts.metadata.insert(key, read.map_err(|error| unknown(&error)));
        }
        facts.bodies.extend(bodies?);
        for (selector, listed) in queries.lists.into_iter().zip(lists) {
            facts.lists.insert(selector, listed?);
        }
        for (selector, listed) in queries.body_lists.into_iter().zip(body_lists) {
            facts.body_lists.insert(selector, listed?);
        }
        for (selector, is_allowed) in queries.may_delete.into_iter().zip(rights) {
            facts.may_delete.insert(selector, is_allowed?);
        }
        facts.contents.extend(contents?);
        facts.neighbours.extend(neighbours?);
        facts.caller = caller.transpose()?.or(facts.caller.take());
        Ok(())
    }
}

fn unknown(error: &ClusterError) -> UnknownFact {
    if error.has_code(403) {
        UnknownFact::Forbidden(error.to_string())
    } else {
        UnknownFact::Failed(error.to_string())
    }
}

/// Turns a read's result into a fact. Only an outage fails, with "could not {what}".
fn as_fact<T>(
    read: Result<T, ClusterError>,
    what: impl std::fmt::Display,
) -> Result<Fact<T>, Failure> {
    match read {
        Err(error) if error.is_outage() => Err(error.into_failure(what)),
        read => Ok(read.map_err(|error| unknown(&error))),
    }
}

async fn list<T, F: Future<Output = Result<Vec<T>, ClusterError>>>(
    task: &StackTask,
    catalog: &Catalog,
    selector: &ListQuery,
    send: impl FnOnce(Api, Filter) -> F,
) -> Result<Fact<Vec<T>>, Failure> {
    let kind = &selector.kind;
    let filter = Filter::from(selector);
    let listed = match Api::find(catalog, kind) {
        None => check_no_objects(task, catalog, kind).await.map(|()| Vec::new()),
        Some(api) => match none_if_404(send(api, filter).await).transpose() {
            Some(listed) => listed,
            None => check_no_objects(task, &*task.cluster.catalog().await?, kind)
                .await
                .map(|()| Vec::new()),
        },
    };
    as_fact(listed, format!("list the objects of {kind}"))
}

/// Succeeds if a kind that the cluster did not answer for certainly has no objects.
async fn check_no_objects(
    task: &StackTask,
    catalog: &Catalog,
    kind: &GroupKind,
) -> Result<(), ClusterError> {
    if catalog.get(kind).is_some() {
        return Err(ClusterError::Doubt(format!("the objects of {kind} could not be listed")));
    }
    why_unserved_may_exist(&task.cluster, catalog, kind).await.map_or(Ok(()), Err)
}

type Bodies = BTreeMap<ObjectKey, Fact<Option<Object>>>;

async fn bodies(
    task: &StackTask,
    catalog: &Catalog,
    keys: &BTreeSet<ObjectKey>,
) -> Result<Bodies, Failure> {
    let kinds = by_kind(keys);
    let reads = kinds.iter().map(|(kind, keys)| bodies_of_kind(task, catalog, kind, keys));
    let read = concurrently(reads).await.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(read.into_iter().flatten().collect())
}

/// Reads full objects of one kind: first by the stack's labels, and then the rest by name.
async fn bodies_of_kind(
    task: &StackTask,
    catalog: &Catalog,
    kind: &GroupKind,
    keys: &[&ObjectKey],
) -> Result<Bodies, Failure> {
    let Some(api) = &Api::find(catalog, kind) else {
        let none = as_fact(check_no_objects(task, catalog, kind).await, format!("read {kind}"))?;
        return Ok(keys.iter().map(|key| ((*key).clone(), none.clone().map(|()| None))).collect());
    };
    let mut bodies = Bodies::new();
    if keys.len() > MAX_SINGLE_READS {
        let list = move |filter| async move { task.cluster.list(api, &filter).await };
        let listed =
            as_fact(list_own(&task.stack, kind, keys, list).await, format!("list {kind}"))?;
        bodies.extend(listed.into_iter().flatten().map(|body| (body.key(), Ok(Some(body)))));
    }
    let rest: Vec<&ObjectKey> =
        keys.iter().copied().filter(|key| !bodies.contains_key(key)).collect();
    let reads = concurrently(rest.iter().map(|key| task.cluster.get_key(api, key))).await;
    for (key, read) in rest.into_iter().zip(reads) {
        bodies.insert(key.clone(), as_fact(read, format!("read {key}"))?);
    }
    Ok(bodies)
}

async fn may_delete(
    task: &StackTask,
    catalog: &Catalog,
    selector: &ListQuery,
) -> Result<bool, Failure> {
    let Some(resource) = catalog.get(&selector.kind) else { return Ok(false) };
    let named = (resource.kind.group.as_str(), resource.plural.as_str());
    can_i(&task.cluster, "delete", named, selector.namespace.as_deref()).await
}

async fn caller(task: &StackTask) -> Result<Fact<Caller>, Failure> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let request = ApiRequest::post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review);
    let answer = task.cluster.send(request.dry_run()).await.and_then(|reply| reply.json::<Value>());
    let caller = |answer: Value| {
        let user = answer.at("/status/userInfo");
        let groups = user.items("/groups").iter().filter_map(Value::as_str).map(str::to_owned);
        Caller { user: user.text_or_empty("/username").to_owned(), groups: groups.collect() }
    };
    as_fact(answer.map(caller), "ask who the removal runs as")
}
