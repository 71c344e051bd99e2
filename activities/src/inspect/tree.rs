//! A stack's objects with their verdicts, and their runtime children as a tree.

use super::gather::{ChildSearch, RelatedObjects};
use crate::recovery::inventory_of;
use crate::session;
use crate::survey::survey;
use crate::task::StackTask;
use crate::wait;
use crate::wait::recorded_wait_options;
use slipway_contract::failure::Failure;
use slipway_contract::record::StackHead;
use slipway_contract::view::ObjectStatusNode;
use slipway_policy::apply::jobs;
use slipway_policy::diagnosis::{self, DiagnosisInput, Outlook, WorkloadObserver};
use slipway_policy::health::{self, HealthState, HealthVerdict, ReadinessRules};
use slipway_policy::identity::{ObjectKey, REPLICA_SET};
use slipway_policy::kro;
use slipway_policy::kubernetes::lineage;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::stack::inventory::{Entry, EntryRole};
use slipway_policy::wait::{LookupCache, WaitLookup};
use std::collections::BTreeMap;

/// Returns a node for every object of the stack, missing ones included. Without a record, the
/// objects are found by their marks.
pub async fn tree(
    task: &StackTask,
    head: Option<&StackHead>,
    search: ChildSearch,
) -> Result<Vec<ObjectStatusNode>, Failure> {
    let mut inventory = inventory_of(task, head).await?;
    inventory.retain(|_, entry| !entry.listing.is_incidental());
    let _room = crate::memory::for_live_objects(inventory.len()).await;
    jobs::note_successes(&mut inventory, head.and_then(|head| head.revisions().last()));
    if let Some(head) = head {
        session::mask_stack_secrets(task, head, &inventory).await?;
    }
    let wait_options = recorded_wait_options(head);
    let catalog = task.cluster.catalog().await?;
    let rules = wait::rules(task, &wait_options);
    let seen = survey(task, &catalog, inventory.keys().collect()).await?;
    let found = RelatedObjects::read(task, &catalog, &rules, &inventory, &seen.live, search).await;
    let children = children_by_parent(&seen.live, &found.others);
    let family = seen.live.values().chain(children.values().flatten().copied());
    let family: Vec<&Object> = family.filter_map(|live| found.whole.get(&live.key)).collect();
    let mut answers = LookupCache::new(catalog);
    wait::ask(task, &mut answers, family.iter().copied().filter_map(WaitLookup::about).collect())
        .await;
    let mut view = TreeBuilder {
        task,
        rules: &rules,
        answers,
        children,
        whole: &found.whole,
        events: Vec::new(),
    };
    let troubled: Vec<&Object> =
        family.into_iter().filter(|it| view.is_unready_workload(it)).collect();
    view.events = found.events(&troubled).await;
    let node = |entry: &Entry| {
        let node = match (seen.live.get(&entry.key), seen.doubts.get(&entry.key)) {
            (Some(live), _) => view.node(live),
            (None, Some(doubt)) => view.leaf(&entry.key, HealthVerdict::unknown(doubt.to_string())),
            (None, None) if jobs::has_expired(entry, entry.ttl, task.cluster.now()) => view.leaf(
                &entry.key,
                HealthVerdict::ready("COMPLETE", "it has run, and its TTL has removed it"),
            ),
            (None, None) => {
                view.leaf(&entry.key, HealthVerdict::failed("MISSING", "it does not exist"))
            }
        };
        ObjectStatusNode {
            dropped: entry.listing == EntryRole::Dropped && entry.applied.is_some(),
            ..node
        }
    };
    Ok(inventory.values().map(node).collect())
}

/// Assigns `others` to their parents, and returns the children by their parent's UID.
fn children_by_parent<'a>(
    own: &'a BTreeMap<ObjectKey, Live>,
    others: &'a [Live],
) -> BTreeMap<&'a str, Vec<&'a Live>> {
    let mut family: Vec<&Live> = own.values().collect();
    let mut unplaced: Vec<&Live> = others.iter().collect();
    let mut children: BTreeMap<&str, Vec<&Live>> = BTreeMap::new();
    loop {
        let placed: Vec<&Live> = unplaced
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

struct TreeBuilder<'a> {
    task: &'a StackTask,
    rules: &'a ReadinessRules,
    answers: LookupCache,
    whole: &'a BTreeMap<ObjectKey, Object>,
    children: BTreeMap<&'a str, Vec<&'a Live>>,
    events: Vec<Object>,
}

impl TreeBuilder<'_> {
    fn leaf(&self, key: &ObjectKey, verdict: HealthVerdict) -> ObjectStatusNode {
        let clean = |text: &str| self.task.journal.clean(text);
        ObjectStatusNode {
            key: key.clone(),
            state: verdict.state,
            word: clean(&verdict.word),
            reason: clean(&verdict.reason),
            dropped: false,
            terminating: false,
            children: Vec::new(),
        }
    }

    fn node(&self, live: &Live) -> ObjectStatusNode {
        let is_retired = |live: &&&Live| {
            live.key.is(REPLICA_SET)
                && !self.children.contains_key(live.uid())
                && self
                    .whole
                    .get(&live.key)
                    .is_some_and(|set| set.number("/spec/replicas") == Some(0))
        };
        let children: Vec<ObjectStatusNode> = self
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
                HealthVerdict::progressing("TERMINATING", "it is being deleted")
            }
            None if health::has_readiness(&live.key.kind, self.rules)
                && live.key.namespace.is_some() =>
            {
                HealthVerdict::unknown("it could not be listed by the stack's labels")
            }
            None => HealthVerdict::ready("PRESENT", "it is ready once it exists"),
        };
        let worst = [HealthState::Failed, HealthState::Progressing]
            .into_iter()
            .find_map(|state| children.iter().find(|child| child.state == state));
        if let Some(child) =
            worst.filter(|_| kro::is_instance(live) && verdict.state == HealthState::Ready)
        {
            verdict = HealthVerdict {
                state: child.state,
                word: child.word.clone(),
                reason: format!("its child {} is not ready", child.key),
                ..verdict
            };
        }
        ObjectStatusNode {
            children,
            terminating: live.is_terminating(),
            ..self.leaf(&live.key, verdict)
        }
    }

    fn own_verdict(&self, object: &Object) -> HealthVerdict {
        let assess = |object| {
            health::assess(object, self.rules, &self.answers.facts(object).unwrap_or_default())
        };
        let own = assess(object);
        let awaited = self.rules.awaited_by(object);
        let awaited = awaited.and_then(|key| Some((assess(self.whole.get(&key)?), key)));
        match awaited.filter(|(other, _)| own.state == HealthState::Ready && !other.state.is_done())
        {
            Some((other, key)) => {
                HealthVerdict { reason: format!("{key}: {}", other.reason), ..other }
            }
            None => own,
        }
    }

    fn is_unready_workload(&self, object: &Object) -> bool {
        diagnosis::has_pods(&object.group_kind()) && !self.own_verdict(object).state.is_done()
    }

    /// Judges an object's readiness. A workload that is not ready takes its reason from its pods.
    fn verdict(&self, object: &Object) -> HealthVerdict {
        let verdict = self.own_verdict(object);
        if !self.is_unready_workload(object) {
            return verdict;
        }
        let now = self.task.cluster.now();
        let grace = self.task.settings.grace;
        let all = self.whole.values().chain(&self.events);
        let nearby: Vec<&Object> = all.filter(|it| it.namespace() == object.namespace()).collect();
        let limits = diagnosis::DiagnosisTimeouts { grace, start: None, run: None };
        let scene = DiagnosisInput {
            workload: object,
            nearby: &nearby,
            present: &|_| false,
            now,
            wait_began: now,
            others: diagnosis::PeerProgress::Still,
            has_running_job: false,
            limits: &limits,
            fatal: &[],
        };
        let observed = WorkloadObserver::default().observe(&scene);
        let state =
            if observed.outlook >= Outlook::Crashing { HealthState::Failed } else { verdict.state };
        observed.trouble.map_or(verdict.clone(), |trouble| HealthVerdict {
            state,
            word: trouble.word,
            reason: trouble.summary,
            ..verdict
        })
    }
}
