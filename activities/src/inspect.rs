//! Reading a stack as it stands, for `status`, `drift` and `doctor`.

use crate::apply::{Pinned, plan};
use crate::cluster::{Api, Cluster, Filter, Request};
use crate::concurrently::concurrently;
use crate::survey::{by_kind, list_own, survey};
use crate::task::Task;
use crate::wait::{self, Known};
use crate::{family, session};
use serde::Serialize;
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Applying, Patience, PruneMode};
use slipway_policy::catalog::{Catalog, Scope};
use slipway_policy::diagnosis::{self, Observer, Outlook, Scene};
use slipway_policy::health::{self, Rules, State, Verdict};
use slipway_policy::identity::{EVENT, JOB, ObjectKey, POD, REPLICA_SET};
use slipway_policy::inventory::{Inventory, Listing};
use slipway_policy::live::Live;
use slipway_policy::object::{Fields, Object};
use slipway_policy::record::Head;
use slipway_policy::{kro, lineage};
use std::collections::{BTreeMap, BTreeSet};

/// An object, with its runtime children.
#[derive(Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub state: State,
    pub word: String,
    pub reason: String,
    /// The record tracks it, but the latest revision does not declare it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
}

/// Every object of the stack, missing ones included. Without a record, those that its marks reveal.
pub async fn tree(task: &Task, head: Option<&Head>) -> Result<Vec<Node>, Failure> {
    let inventory = crate::survey::inventory_of(task, head).await?;
    if let Some(head) = head {
        session::learn_secrets(task, head, &inventory).await?;
    }
    let last = head.and_then(|head| head.last.as_ref());
    let patience = last
        .and_then(|last| slipway_contract::parse::<Patience>(&last.input).ok())
        .unwrap_or_default();
    let (catalog, rules) = (task.cluster.catalog().await?, wait::rules(task, &patience));
    let seen = survey(task, &catalog, inventory.keys().collect()).await?;
    let mut whole = own_objects(task, &catalog, &inventory, &rules).await;
    let others = surroundings(task, &catalog, &rules, &seen.live, &mut whole).await;
    let mut known = Known::new(catalog);
    known.learn(task, whole.values().filter_map(Known::question_about).collect()).await;
    let view = View { task, rules, known, children: attribute(&seen.live, &others), whole: &whole };
    let node = |entry: &slipway_policy::inventory::Entry| {
        let node = match (seen.live.get(&entry.key), seen.doubts.get(&entry.key)) {
            (Some(live), _) => view.node(live),
            (None, Some(doubt)) => view.leaf(&entry.key, Verdict::unknown(doubt.to_string())),
            (None, None) => view.leaf(&entry.key, Verdict::failed("MISSING", "it does not exist")),
        };
        Node { dropped: entry.listing == Listing::Dropped && entry.applied.is_some(), ..node }
    };
    Ok(inventory.values().map(node).collect())
}

/// Those of the stack's objects whose verdict needs more than their metadata.
async fn own_objects(
    task: &Task,
    catalog: &Catalog,
    inventory: &Inventory,
    rules: &Rules,
) -> BTreeMap<ObjectKey, Object> {
    let kinds = by_kind(inventory.keys().filter(|key| health::has_readiness(&key.kind, rules)));
    let served: Vec<_> = kinds
        .into_iter()
        .filter_map(|(kind, keys)| Some((Api::find(catalog, kind)?, keys)))
        .collect();
    let lists = served.iter().map(|(api, keys)| {
        list_own(&task.stack, &api.kind, keys, move |filter| async move {
            task.cluster.list(api, &filter).await
        })
    });
    concurrently(lists)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .map(|object| (object.key(), object))
        .collect()
}

/// All that could be a child, from the namespaces that the stack's objects are in or aim at.
async fn surroundings(
    task: &Task,
    catalog: &Catalog,
    rules: &Rules,
    own: &BTreeMap<ObjectKey, Live>,
    whole: &mut BTreeMap<ObjectKey, Object>,
) -> Vec<Live> {
    let mut others = Vec::new();
    for instance in own.values().filter(|live| kro::is_instance(live)).collect::<Vec<_>>() {
        others.extend(
            family::children(&task.cluster, catalog, instance)
                .await
                .unwrap_or_default()
                .into_iter()
                .map(|child| child.live),
        );
    }
    let homes = |is_parent: &dyn Fn(&ObjectKey) -> bool| -> BTreeSet<String> {
        let parents = whole.values().filter(|object| is_parent(&object.key()));
        parents
            .flat_map(|object| {
                lineage::target_namespaces(object)
                    .into_iter()
                    .chain(object.namespace().map(str::to_owned))
            })
            .collect()
    };
    let mut of_custom = homes(&|key| !key.kind.is_built_in());
    of_custom.extend(others.iter().filter_map(|live| live.key.namespace.clone()));
    let of_workloads: BTreeSet<String> = own
        .keys()
        .filter(|key| diagnosis::has_pods(&key.kind) || key.kind.kind == "CronJob")
        .filter_map(|key| key.namespace.clone())
        .collect();
    let is_noise = |kind: &slipway_policy::identity::GroupKind| {
        kind.group == "events.k8s.io" || kind.group.ends_with("metrics.k8s.io")
    };
    let any_kind = || {
        catalog
            .resources()
            .filter(|resource| {
                resource.listable
                    && resource.scope == Scope::Namespaced
                    && !is_noise(&resource.kind)
            })
            .map(Api::of)
    };
    let mut places: BTreeSet<(Api, Filter)> = of_custom
        .iter()
        .flat_map(|name| any_kind().map(|api| (api, Filter::within(Some(name)))))
        .collect();
    places.extend(of_workloads.iter().flat_map(|name| {
        [REPLICA_SET, JOB, POD, EVENT].map(|kind| (Api::known(kind), Filter::within(Some(name))))
    }));
    for (lives, objects) in concurrently(places.iter().map(|(api, filter)| {
        read(
            &task.cluster,
            api,
            filter,
            health::has_readiness(&api.kind, rules) || api.kind.is(EVENT),
        )
    }))
    .await
    {
        others.extend(lives);
        whole.extend(objects.into_iter().map(|object| (object.key(), object)));
    }
    let mut uids: BTreeSet<String> = own.values().map(|live| live.uid().to_owned()).collect();
    others.retain(|live| !live.key.is(EVENT) && uids.insert(live.uid().to_owned()));
    others
}

async fn read(
    cluster: &Cluster,
    api: &Api,
    filter: &Filter,
    is_whole: bool,
) -> (Vec<Live>, Vec<Object>) {
    if !is_whole {
        return (cluster.list_live(api, filter).await.unwrap_or_default(), Vec::new());
    }
    let objects = cluster.list(api, filter).await.unwrap_or_default();
    (objects.iter().map(Live::of).collect(), objects)
}

/// The children of each object, by its UID.
fn attribute<'a>(
    own: &'a BTreeMap<ObjectKey, Live>,
    others: &'a [Live],
) -> BTreeMap<&'a str, Vec<&'a Live>> {
    let (mut family, mut strangers): (Vec<&Live>, Vec<&Live>) =
        (own.values().collect(), others.iter().collect());
    let mut children: BTreeMap<&str, Vec<&Live>> = BTreeMap::new();
    loop {
        let placed: Vec<&Live> = strangers
            .extract_if(.., |live| {
                lineage::parent_among(live, &family)
                    .map(|parent| children.entry(parent.uid()).or_default().push(live))
                    .is_some()
            })
            .collect();
        if placed.is_empty() {
            return children;
        }
        family.extend(placed);
    }
}

struct View<'a> {
    task: &'a Task,
    rules: Rules,
    known: Known,
    whole: &'a BTreeMap<ObjectKey, Object>,
    children: BTreeMap<&'a str, Vec<&'a Live>>,
}

impl View<'_> {
    fn leaf(&self, key: &ObjectKey, verdict: Verdict) -> Node {
        let clean = |text: &str| self.task.journal.clean(text);
        Node {
            key: key.clone(),
            state: verdict.state,
            word: clean(&verdict.word),
            reason: clean(&verdict.reason),
            dropped: false,
            children: Vec::new(),
        }
    }

    fn node(&self, live: &Live) -> Node {
        let is_retired = |live: &&&Live| {
            live.key.is(REPLICA_SET)
                && !self.children.contains_key(live.uid())
                && self
                    .whole
                    .get(&live.key)
                    .is_some_and(|set| set.number("/spec/replicas") == Some(0))
        };
        let children: Vec<Node> = self
            .children
            .get(live.uid())
            .into_iter()
            .flatten()
            .filter(|live| !is_retired(live))
            .map(|child| self.node(child))
            .collect();
        let mut verdict = match self.whole.get(&live.key) {
            Some(object) => self.verdict(object),
            None if live.is_terminating() => {
                Verdict::progressing("TERMINATING", "it is being deleted")
            }
            None if health::has_readiness(&live.key.kind, &self.rules)
                && live.key.namespace.is_some() =>
            {
                Verdict::unknown("it could not be listed by the stack's labels")
            }
            None => Verdict::ready("PRESENT", "it is ready once it exists"),
        };
        let worst = [State::Failed, State::Progressing]
            .into_iter()
            .find_map(|state| children.iter().find(|child| child.state == state));
        if let Some(child) =
            worst.filter(|_| kro::is_instance(live) && verdict.state == State::Ready)
        {
            verdict = Verdict {
                state: child.state,
                word: child.word.clone(),
                reason: format!("its child {} is not ready", child.key),
                ..verdict
            };
        }
        Node { children, ..self.leaf(&live.key, verdict) }
    }

    /// A workload that is not ready takes its word from its pods.
    fn verdict(&self, object: &Object) -> Verdict {
        let verdict =
            health::assess(object, &self.rules, &self.known.facts(object).unwrap_or_default());
        if verdict.state.is_done() || !diagnosis::has_pods(&object.group_kind()) {
            return verdict;
        }
        let (now, grace) = (self.task.cluster.now(), self.task.settings.grace);
        let nearby: Vec<&Object> =
            self.whole.values().filter(|other| other.namespace() == object.namespace()).collect();
        let patience = diagnosis::Patience { grace, start: None, run: None };
        let scene = Scene {
            workload: object,
            nearby: &nearby,
            present: &|_| false,
            now,
            others_progressing: false,
            patience: &patience,
            fatal: &[],
        };
        let observed = Observer::new(now).observe(&scene);
        let state =
            if observed.outlook >= Outlook::Crashing { State::Failed } else { verdict.state };
        observed.trouble.map_or(verdict.clone(), |trouble| Verdict {
            state,
            word: trouble.word,
            reason: trouble.summary,
            ..verdict
        })
    }
}

/// Plans the current revision as if all were forced: what that would change is what has drifted.
pub async fn drift(task: &Task) -> Result<(), Failure> {
    let head = session::existing(task).await?.head;
    let current = head.revisions.last().ok_or_else(|| {
        Code::InvalidInput.because(format!("stack {} has no revision yet", task.stack.name))
    })?;
    task.journal.report(|report| report.revision = Some(current.number));
    let field_manager =
        head.last.as_ref().and_then(|last| last.input.text("/fieldManager")).map(str::to_owned);
    let applying = Applying {
        force_conflicts: true,
        take_over: true,
        field_manager,
        let_kro_delete: Vec::new(),
    };
    match plan(
        task,
        &Pinned::stored(task, &current.bundle).await?,
        &applying,
        PruneMode::Never,
        &BTreeSet::new(),
    )
    .await
    {
        // An object that could not be put back has drifted all the same.
        Err(failure)
            if !failure.code.is_retryable()
                && failure.code != Code::Denied
                && task.journal.report(|report| !report.objects.is_empty()) =>
        {
            Ok(())
        }
        other => other,
    }
}

/// Whether the caller may do `verb` to a resource, in a namespace or anywhere.
pub async fn may(
    cluster: &Cluster,
    verb: &str,
    (group, resource): (&str, &str),
    namespace: Option<&str>,
) -> Result<bool, Failure> {
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
    let request =
        Request::new(http::Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .sending("application/json", &review);
    let answer = cluster.send(request).await.and_then(|reply| reply.json::<Value>());
    Ok(answer
        .map_err(|error| error.during("ask for the caller's rights"))?
        .is_true("/status/allowed"))
}
