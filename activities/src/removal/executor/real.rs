//! Carries out a removal's steps in the cluster.

use super::release::release_finalizers;
use super::{Executor, StepConcurrency, api};
use crate::cluster::{ClusterError, DeleteResponse};
use crate::concurrently::locked;
use crate::explain::with_their_blockers;
use crate::journal::WaitClock as Clock;
use crate::removal::waiting::{DeletionWatcher, still_there};
use crate::session::Session;
use crate::spans::object_span;
use crate::task::StackTask;
use futures::future::{BoxFuture, FutureExt};
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::FinalizerRelease;
use slipway_policy::apply::handover::unmark_patch;
use slipway_policy::identity::ObjectKey;
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::record::Intent;
use slipway_policy::removal::{
    AccessRemoval, Approved, Proof, RemovalStep, RemovalWait, StepOutcome, WaitLimit,
};
use slipway_policy::report::progress::{ProgressMessage, describe_pending_delete};
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::stack::marks;
use slipway_policy::text::period::Period;
use slipway_policy::text::short_list;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tracing::Instrument;

const SHORT_WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a wait returns to the planner, so that what it holds up is judged again. The interval
/// grows as the wait goes on.
const MIN_REPLAN_INTERVAL: Duration = Duration::from_secs(3);
const MAX_REPLAN_INTERVAL: Duration = Duration::from_secs(15);
/// A wait that lasts this long is worth an event.
const REPORT_WAIT_AFTER: Duration = Duration::from_secs(2);
const KRO_FINALIZER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after a delete kro may still create an instance again.
const RECREATION_WINDOW: Duration = Duration::from_secs(2);
const MAX_CONFLICT_RETRIES: usize = 10;
/// A deletionTimestamp has whole seconds, so this operation's own delete can seem older than the
/// operation by this much.
const TIMESTAMP_PRECISION: Period = Period::seconds(1);

pub struct ClusterExecutor<'a> {
    task: &'a StackTask,
    /// The session, and the inventory as last saved. `None` if the caller keeps the record itself.
    record: Option<(&'a Session, Inventory)>,
    releases: &'a [FinalizerRelease],
    /// The UIDs that a confirmed preview listed.
    approved: Option<BTreeSet<String>>,
    /// The clock of each wait, by the object that it holds up. `None` is the wait for our own
    /// deletes.
    clocks: Mutex<BTreeMap<Option<ObjectKey>, Arc<Clock>>>,
}

impl<'a> ClusterExecutor<'a> {
    pub fn new(session: &'a Session, saved: &Inventory, releases: &'a [FinalizerRelease]) -> Self {
        Self { record: Some((session, saved.clone())), releases, ..Self::unrecorded(&session.task) }
    }

    pub fn limited_to(self, approved: &Approved) -> Self {
        let Approved::Only(uids) = approved else { return self };
        Self { approved: Some(uids.clone()), ..self }
    }

    pub fn unrecorded(task: &'a StackTask) -> Self {
        Self { task, record: None, releases: &[], approved: None, clocks: Mutex::default() }
    }
}

impl Executor for ClusterExecutor<'_> {
    fn perform<'a>(
        &'a self,
        step: &'a RemovalStep,
        catalog: &'a Catalog,
        company: StepConcurrency,
    ) -> BoxFuture<'a, Result<StepOutcome, Failure>> {
        match step {
            RemovalStep::Delete(proof, _) => {
                let span = object_span(self.task, "delete", &proof.object().key);
                self.delete(proof, catalog).instrument(span).boxed()
            }
            RemovalStep::LetGo(held) => self.remove_marks(held.live.as_ref(), catalog).boxed(),
            RemovalStep::Wait(wait) => self.wait(wait, catalog, company).boxed(),
            RemovalStep::ReleaseFinalizers(objects) => {
                let freed = release_finalizers(
                    self.task,
                    catalog,
                    self.releases,
                    objects,
                    self.approved.as_ref(),
                );
                freed.map(|freed| freed.map(StepOutcome::Released)).boxed()
            }
            RemovalStep::AwaitKroFinalizer(instance) => {
                self.await_kro_finalizer(instance, catalog).boxed()
            }
            RemovalStep::AwaitRecreation(_) => {
                tokio::time::sleep(RECREATION_WINDOW).map(|()| Ok(StepOutcome::Changed)).boxed()
            }
            RemovalStep::GiveUpAccess(last) => self.give_up_access(last, catalog).boxed(),
            RemovalStep::Record(_)
            | RemovalStep::Forget(..)
            | RemovalStep::Tell(_)
            | RemovalStep::Retain(_)
            | RemovalStep::Block(_)
            | RemovalStep::Follow(_) => std::future::ready(Ok(StepOutcome::Done)).boxed(),
        }
    }

    fn announce(&self, intents: Vec<Intent>) -> BoxFuture<'_, Result<(), Failure>> {
        match &self.record {
            Some((session, _)) => session.announce(intents).boxed(),
            None => std::future::ready(Ok(())).boxed(),
        }
    }

    fn save<'a>(&'a mut self, inventory: &'a Inventory) -> BoxFuture<'a, Result<(), Failure>> {
        let save = async move {
            if let Some((session, saved)) =
                self.record.as_mut().filter(|(_, saved)| saved != inventory)
            {
                session.save(inventory, []).await?;
                saved.clone_from(inventory);
            }
            Ok(())
        };
        save.boxed()
    }

    fn only_simulates(&self) -> bool {
        false
    }
}

/// Turns a failed write to one object into an outcome, or fails with "could not {what}".
fn outcome_of(error: ClusterError, what: String) -> Result<StepOutcome, Failure> {
    match error {
        _ if error.has_code(409) || error.has_code(404) => Ok(StepOutcome::Changed),
        ClusterError::Refused(refusal) if !refusal.is_transient() || refusal.is_webhook_down() => {
            Ok(StepOutcome::Refused(refusal.message))
        }
        error => Err(error.into_failure(what)),
    }
}

impl ClusterExecutor<'_> {
    async fn delete(&self, proof: &Proof, catalog: &Catalog) -> Result<StepOutcome, Failure> {
        let cluster = &self.task.cluster;
        let key = &proof.object().key;
        let api = api(catalog, &key.kind)?;
        let mut renewed = None;
        for _ in 0..MAX_CONFLICT_RETRIES {
            match cluster.delete(&api, renewed.as_ref().unwrap_or(proof)).await {
                // For custom resources and definitions, only a 404 proves that they are gone.
                Ok(DeleteResponse::Gone) if key.kind.is_built_in() && !key.kind.is_definition() => {
                    return Ok(StepOutcome::Gone);
                }
                Ok(_) => return Ok(StepOutcome::Done),
                Err(error) if error.has_code(409) => {}
                Err(error) => return outcome_of(error, format!("delete {key}")),
            }
            let now = cluster.get_live(&api, key).await;
            let now = now.map_err(|error| error.into_failure(format!("read {key}")))?;
            renewed = now.and_then(|now| proof.renewed(&now));
            if renewed.is_none() {
                break;
            }
        }
        Ok(StepOutcome::Changed)
    }

    async fn remove_marks(
        &self,
        live: Option<&Live>,
        catalog: &Catalog,
    ) -> Result<StepOutcome, Failure> {
        let stack = &self.task.stack;
        let is_marked = |live: &&Live| {
            marks::belongs_to(live, stack) || marks::labelled_stack(live).as_ref() == Some(stack)
        };
        let Some(live) = live.filter(is_marked) else { return Ok(StepOutcome::Done) };
        let api = api(catalog, &live.key.kind)?;
        let leaving = unmark_patch(stack, live);
        match self.task.cluster.merge(&api, &live.key, &leaving.patch, &leaving.manager).await {
            Ok(_) => Ok(StepOutcome::Done),
            Err(ClusterError::Refused(refusal)) if refusal.is_denial() => {
                self.task.journal.warn(format!(
                    "{} keeps the stack's marks, until a teardown may remove them: {refusal}",
                    live.key
                ));
                Ok(StepOutcome::Done)
            }
            Err(error) => outcome_of(error, format!("let go of {}", live.key)),
        }
    }

    async fn wait(
        &self,
        wait: &RemovalWait,
        catalog: &Catalog,
        company: StepConcurrency,
    ) -> Result<StepOutcome, Failure> {
        let task = self.task;
        let subject = wait.subjects.first().map(|live| live.key.clone());
        let name = match (&subject, wait.objects.first()) {
            (Some(subject), _) => format!("clear {subject}"),
            (None, first) => format!("gone {}", short_list(first.map(|live| &live.key.kind))),
        };
        let start = || Arc::new(task.wait(name));
        let clock = locked(&self.clocks).entry(subject.clone()).or_insert_with(start).clone();
        let began = Instant::now();
        let mut objects = wait.objects.clone();
        let mut stuck = Vec::new();
        let mut is_told = clock.elapsed() > MIN_REPLAN_INTERVAL;
        let mut last_release = None::<Instant>;
        let slice = (clock.elapsed() / 2).clamp(MIN_REPLAN_INTERVAL, MAX_REPLAN_INTERVAL);
        let mut sentinel = DeletionWatcher::new(task, catalog);
        let mut has_news = true;
        loop {
            let is_over = clock.has_timed_out()
                || self.is_known_to_be_stuck(&objects, clock.elapsed())
                || (wait.wait_limit == WaitLimit::Short && clock.elapsed() > SHORT_WAIT_TIMEOUT);
            if has_news || is_over {
                objects = still_there(task, catalog, &objects).await?;
            }
            if objects.is_empty() {
                break;
            }
            if clock.elapsed() > REPORT_WAIT_AFTER && !std::mem::replace(&mut is_told, true) {
                task.journal.note(ProgressMessage::WaitingForDeletes(&objects));
            }
            task.journal.waiting_for(objects.iter().map(describe_pending_delete));
            let mut has_freed = false;
            if !self.releases.is_empty() && last_release.is_none_or(|at| at.elapsed().as_secs() > 0)
            {
                let mut blockers = with_their_blockers(task, catalog, &objects).await;
                blockers.retain(Live::is_terminating);
                has_freed = !release_finalizers(
                    task,
                    catalog,
                    self.releases,
                    &blockers,
                    self.approved.as_ref(),
                )
                .await?
                .is_empty();
                last_release = Some(Instant::now());
            }
            // What has just been freed deserves another look, even if the time is up.
            if is_over && !has_freed {
                stuck = with_their_blockers(task, catalog, &objects).await;
                break;
            }
            let holds_nothing_up = company == StepConcurrency::Alone && subject.is_none();
            if began.elapsed() > slice && !(holds_nothing_up && objects.len() == wait.objects.len())
            {
                break;
            }
            has_news = sentinel.should_reread(&objects, &clock).await || has_freed;
        }
        if !stuck.is_empty() || (objects.is_empty() && subject.is_none()) {
            locked(&self.clocks).remove(&subject);
        }
        let left: BTreeSet<&str> = objects.iter().map(Live::uid).collect();
        let gone = wait.objects.iter().map(Live::uid).filter(|uid| !left.contains(uid));
        Ok(StepOutcome::Waited { gone: gone.map(str::to_owned).collect(), stuck })
    }

    /// Whether to stop waiting early. Objects that an earlier teardown timed out on get only 30 s,
    /// in case their cause was just fixed. With `--release-finalizer`, objects that were already
    /// terminating on an operator's finalizer get only 5 s.
    fn is_known_to_be_stuck(&self, objects: &[Live], waited: Duration) -> bool {
        let Some((session, _)) = &self.record else { return false };
        let age = |live: &Live| {
            live.meta.deletion_timestamp.map(|it| Period::between(it, session.operation.started))
        };
        let is_passed_over = |live: &Live| {
            !self.releases.is_empty()
                && live.awaits_operator()
                && age(live) > Some(TIMESTAMP_PRECISION)
        };
        let wait_limit = if objects.iter().any(is_passed_over) {
            REPORT_WAIT_AFTER + MIN_REPLAN_INTERVAL
        } else {
            SHORT_WAIT_TIMEOUT
        };
        waited > wait_limit
            && objects.iter().all(|it| is_passed_over(it) || age(it) > Some(self.task.timeout))
    }

    async fn await_kro_finalizer(
        &self,
        instance: &Live,
        catalog: &Catalog,
    ) -> Result<StepOutcome, Failure> {
        let task = self.task;
        let key = &instance.key;
        let began = Instant::now();
        task.journal.note(ProgressMessage::WaitingForKroFinalizer(key));
        while began.elapsed() < KRO_FINALIZER_TIMEOUT.min(task.timeout.0) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let now = still_there(task, catalog, std::slice::from_ref(instance)).await?;
            if now.iter().all(|live| kro::has_finalizer(live) || live.is_terminating()) {
                break;
            }
        }
        Ok(StepOutcome::Changed)
    }

    /// Deletes the teardown's own access. Dependent objects are first given an owner, so that the
    /// garbage collector deletes them once the rights are gone.
    async fn give_up_access(
        &self,
        last: &AccessRemoval,
        catalog: &Catalog,
    ) -> Result<StepOutcome, Failure> {
        let task = self.task;
        let cluster = &self.task.cluster;
        let changed = |key: &ObjectKey| {
            Code::Interrupted.because(format!("{key} changed, and is judged again"))
        };
        for proof in last.chained.iter().map(|(proof, _)| proof).chain(&last.anchors) {
            let key = &proof.object().key;
            match cluster.dry_run_delete(&api(catalog, &key.kind)?, proof).await {
                Err(error) if !error.has_code(409) => {
                    return Err(error.into_failure(format!("delete {key}")));
                }
                _ => {}
            }
        }
        for (proof, owner) in &last.chained {
            let live = proof.object();
            let patch = json!({"metadata": {
                "uid": live.uid(),
                "resourceVersion": live.meta.resource_version,
                "ownerReferences": [{
                    "apiVersion": "rbac.authorization.k8s.io/v1",
                    "kind": owner.key.kind.kind,
                    "name": owner.key.name,
                    "uid": owner.uid,
                }],
            }});
            let api = api(catalog, &live.key.kind)?;
            match cluster.merge(&api, &live.key, &patch, &task.stack.manager()).await {
                Ok(_) => {}
                Err(error) if error.is_stale() => return Err(changed(&live.key)),
                Err(error) => {
                    return Err(error.into_failure(format!("set the owner of {}", live.key)));
                }
            }
        }
        if let Some((session, _)) = &self.record {
            session.remove_record().await?;
        }
        for (deleted, proof) in last.anchors.iter().enumerate() {
            let key = &proof.object().key;
            let failure = match self.delete(proof, catalog).await? {
                StepOutcome::Refused(words) => {
                    Code::Denied.because(format!("could not delete {key}")).with_evidence([words])
                }
                StepOutcome::Changed => {
                    Code::Blocked.because(format!("{key} changed as it was about to be deleted"))
                }
                _ => continue,
            };
            if deleted == 0 {
                return Err(failure);
            }
            // The dry run passed, so an earlier delete in this loop has removed our rights.
            task.journal.warn(format!("{key} may remain: {failure}"));
        }
        Ok(StepOutcome::Done)
    }
}
