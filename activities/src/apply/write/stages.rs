//! Writing one wave, stage by stage, and checking what could not be checked before.

use super::Writer;
use crate::apply::preflight::{Preflight, judge, take_what_stays};
use crate::cluster::Api;
use crate::concurrently::concurrently;
use crate::journal::TOLD_SINGLY;
use crate::memory;
use crate::removal::until_gone;
use crate::spans::{self, object_span};
use crate::wait;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Patience;
use slipway_contract::item::Item;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::preflight::verdict;
use slipway_policy::apply::stages::{self, Definitions};
use slipway_policy::apply::way_back;
use slipway_policy::bundle::Stage;
use slipway_policy::catalog::Catalog;
use slipway_policy::identity::{CRD, ObjectKey, RGD};
use slipway_policy::inventory::{Entry, Fingerprint, Inventory};
use slipway_policy::live::Live;
use slipway_policy::news::News;
use slipway_policy::period::Period;
use slipway_policy::record::Direction;
use slipway_policy::text::counted;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tracing::Instrument;

#[derive(PartialEq)]
pub enum WaveEnding {
    Complete,
    /// An object changed hands, so all must be judged afresh.
    Overtaken,
}

pub struct WaveWriter<'s, 'a> {
    pub preflight: &'s Preflight<'a>,
    pub patience: &'s Patience,
    pub catalog: Arc<Catalog>,
    /// Of every wave that was judged. A change leaves when it is done.
    pub changes: Vec<Change<'a>>,
    /// The changes of any earlier wave are all unchanged.
    pub wave: i32,
    pub inventory: &'s mut Inventory,
    /// By this activity, in any pass.
    pub written: &'s mut BTreeSet<ObjectKey>,
    /// On the way back: the objects that could not return.
    pub stayed: &'s mut Vec<Item>,
    /// The definitions that are known to be usable.
    pub usable: BTreeSet<&'a ObjectKey>,
}

impl<'a> WaveWriter<'_, 'a> {
    pub async fn run(mut self) -> Result<WaveEnding, Failure> {
        let task = self.preflight.task;
        let wave = self.wave;
        self.changes.retain(|change| change.place.wave <= wave);
        let unchanged: Vec<Change> =
            self.changes.extract_if(.., |change| change.is_unchanged()).collect();
        let total = self.changes.len();
        let stages: BTreeSet<Stage> =
            self.changes.iter().map(|change| change.place.stage).collect();
        for stage in stages {
            self.wait_until_deleted(stage).await?;
            self.wait_for_definitions(stage).await?;
            self.wait_for_backends(stage).await?;
            if !self.recheck(stage).await? || !self.write(stage, total).await? {
                return Ok(WaveEnding::Overtaken);
            }
        }
        if !self.write_remaining(total).await? {
            return Ok(WaveEnding::Overtaken);
        }
        for change in unchanged.iter().filter(|change| !self.written.contains(change.key)) {
            task.journal.add(change.item());
        }
        Ok(WaveEnding::Complete)
    }

    fn definitions(&self) -> Definitions<'_, 'a> {
        let Preflight { bundle, definers, .. } = self.preflight;
        Definitions { bundle, definers, usable: &self.usable }
    }

    /// Waits for the terminating objects that this stage will make again.
    async fn wait_until_deleted(&mut self, stage: Stage) -> Result<(), Failure> {
        let task = self.preflight.task;
        let mut leaving: Vec<Live> = self
            .changes
            .iter_mut()
            .filter(|change| change.place.stage == stage)
            .filter_map(|change| Some(*change.leaving.take()?))
            .collect();
        for change in self.changes.iter().filter(|change| change.place.stage == stage) {
            let generated = change.manifest.defines().filter(|_| change.key.is(RGD));
            if let Some(resource) = generated.and_then(|kind| self.catalog.get(kind)) {
                let crd = task
                    .cluster
                    .get_live(&Api::known(CRD), &ObjectKey::of(CRD, None, &resource.crd_name()))
                    .await;
                leaving.extend(crd.ok().flatten().filter(Live::is_terminating));
            }
        }
        for live in &leaving {
            task.journal.note(News::WaitingToRecreate(&live.key));
            until_gone(task, &self.catalog, live).await?;
        }
        Ok(())
    }

    async fn wait_for_definitions(&mut self, stage: Stage) -> Result<(), Failure> {
        let task = self.preflight.task;
        let needed = self.definitions().to_await(&self.changes, stage);
        if !needed.is_empty() {
            wait::for_prerequisites(task, &needed, self.patience).await?;
            self.await_served(&needed).await?;
            self.usable.extend(needed);
        }
        Ok(())
    }

    /// A backend that is slow or failing has its pods by now, and may itself be waiting for the webhook.
    async fn wait_for_backends(&self, stage: Stage) -> Result<(), Failure> {
        let backends = stages::backends_to_await(&self.changes, stage, self.preflight.bundle);
        if backends.is_empty() {
            return Ok(());
        }
        let mut task = self.preflight.task.clone();
        task.site.timeout = Period(task.timeout.0 / 2).min(stages::BACKEND_PATIENCE);
        match wait::for_prerequisites(&task, &backends, self.patience).await {
            Err(failure) if matches!(failure.code, Code::Timeout | Code::NotReady) => {
                task.journal.warn("a webhook is applied although its backend is not ready");
                Ok(())
            }
            other => other,
        }
    }

    async fn await_served(&mut self, definitions: &BTreeSet<&'a ObjectKey>) -> Result<(), Failure> {
        let task = self.preflight.task;
        let wait = task.wait("served");
        loop {
            self.catalog = task.cluster.catalog().await?;
            let unserved =
                self.definitions().first_unserved(&self.changes, definitions, &self.catalog);
            match unserved {
                None => return Ok(()),
                Some(change) if wait.is_over() => {
                    return Err(Code::Timeout.because(format!(
                        "the kind of {} was not served in {} within {}",
                        change.key,
                        change.manifest.api_version(),
                        task.timeout
                    )));
                }
                Some(change) => {
                    task.journal.waiting_for([format!("the kind of {} to be served", change.key)])
                }
            }
            wait.pause().await;
        }
    }

    /// Judges again each unverified object whose needs are met. Returns false if a new pass is needed.
    async fn recheck(&mut self, stage: Stage) -> Result<bool, Failure> {
        let Preflight { task, bundle, .. } = self.preflight;
        let mut due = self.definitions().due_for_recheck(&self.changes, stage);
        let began = Instant::now();
        while !due.is_empty() {
            task.journal.begin("checking", due.len());
            judge(self.preflight, &self.catalog, self.inventory, &mut self.changes, &due).await?;
            let may_pass =
                |change: &&Change<'a>| began.elapsed() < stages::allowed_lag(change, self.written);
            due = self.changes.iter().filter(may_pass).map(|change| change.key).collect();
            if !due.is_empty() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
        if self.preflight.direction == Direction::Back {
            self.stayed
                .extend(take_what_stays(&mut self.changes).into_iter().map(|(_, item)| item));
        }
        for change in self.changes.iter().filter(|change| change.refusal().is_some()) {
            task.journal.add(change.item());
        }
        verdict(&self.changes, bundle, false)?;
        Ok(!self.changes.iter().any(|change| stages::needs_new_pass(change, self.inventory)))
    }

    /// Writes all that is verified, up to this stage. Returns false if an object changed hands.
    async fn write(&mut self, stage: Stage, total: usize) -> Result<bool, Failure> {
        let Preflight { task, applier, bundle, .. } = self.preflight;
        let is_due = |change: &mut Change<'a>| stages::is_due_for_write(change, stage);
        let done_before = total - self.changes.len();
        let batch: Vec<Change> = self.changes.extract_if(.., is_due).collect();
        task.journal.begin("applying", total);
        task.journal.advance(done_before);
        let writer =
            Writer { task, applier, catalog: &self.catalog, bundle, inventory: self.inventory };
        let has_failed = AtomicBool::new(false);
        let is_way_back = self.preflight.direction == Direction::Back;
        let goes_on = |failure: &Failure| is_way_back && way_back::leaves_object(failure.code);
        let results = concurrently(batch.iter().map(|change| async {
            Box::pin(write_unless(&writer, change, &has_failed, &goes_on)).await
        }))
        .await;
        let mut outcome = Ok(true);
        let mut count = 0;
        for (change, result) in batch.iter().zip(results) {
            match result {
                Ok(Some(live)) => {
                    let applied = Fingerprint::of(&change.digest, &live, &applier.manager);
                    let applied = Some(applied.following(change.live.as_ref()));
                    self.inventory.entry(change.key.clone()).and_modify(|entry| {
                        *entry =
                            Entry { uid: Some(live.uid().to_owned()), applied, ..entry.clone() }
                    });
                    self.written.insert(change.key.clone());
                    task.journal.add(change.item());
                    if batch.len() <= TOLD_SINGLY {
                        task.journal.note(News::Changed(change.action(), change.key));
                    }
                    count += 1;
                }
                Ok(None) => outcome = outcome.map(|_| false),
                Err(failure) if goes_on(&failure) => {
                    self.stayed.push(way_back::left(change.key, failure.causes().join("; ")));
                }
                Err(failure) => outcome = outcome.and(Err(failure)),
            }
        }
        if batch.len() > TOLD_SINGLY {
            task.journal.note(News::AppliedMany(count));
        }
        outcome
    }

    /// Ends the attempt once a late kind is served. Its scope may change the keys of its objects,
    /// which the whole attempt has gone by.
    async fn stop_for_late_kind(&self) -> Result<(), Failure> {
        if !self.changes.iter().any(Change::awaits_kind) {
            return Ok(());
        }
        let catalog = self.preflight.task.cluster.catalog().await?;
        match stages::first_arrival(&self.changes, &catalog) {
            Some(key) => Err(Code::Unavailable.because(format!(
                "the kind of {key} has only just been served, so the deploy must be checked again"
            ))),
            None => Ok(()),
        }
    }

    /// What is left waits on a late kind, a webhook of the bundle's own, or an object of a later stage.
    async fn write_remaining(&mut self, total: usize) -> Result<bool, Failure> {
        let task = self.preflight.task;
        let wait = task.wait("admission");
        while !self.changes.is_empty() {
            let before = self.changes.len();
            if !self.recheck(Stage::Admission).await?
                || !self.write(Stage::Admission, total).await?
            {
                return Ok(false);
            }
            self.stop_for_late_kind().await?;
            let lines: Vec<String> = self
                .changes
                .iter()
                .map(|change| format!("{}: {}", change.key, change.item().reason))
                .collect();
            if wait.is_over() && !lines.is_empty() {
                return Err(Code::Timeout
                    .because(format!(
                        "{} could not be applied within {}",
                        counted(lines.len(), "object"),
                        task.timeout
                    ))
                    .showing(lines));
            }
            if self.changes.len() == before {
                task.journal.waiting_for(lines);
                stages::break_deadlock(&mut self.changes);
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        Ok(true)
    }
}

/// After a failure that the deploy does not go on from, no further write starts. But those under way end and are recorded.
async fn write_unless(
    writer: &Writer<'_>,
    change: &Change<'_>,
    has_failed: &AtomicBool,
    goes_on: &(impl Fn(&Failure) -> bool + Sync),
) -> Result<Option<Live>, Failure> {
    if change.is_unchanged() {
        return Ok(change.live.clone());
    }
    let _room = memory::for_object(&change.manifest).await;
    if has_failed.load(Relaxed) {
        return Ok(None);
    }
    let span = object_span(writer.task, "apply", change.key);
    let result = writer.write(change).instrument(span.clone()).await;
    if let Err(failure) = &result {
        has_failed.fetch_or(!goes_on(failure), Relaxed);
        spans::fail(&span, &writer.task.journal.mask(failure.to_string()));
    }
    writer.task.journal.advance(1);
    result
}
