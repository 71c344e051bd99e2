//! Writes one wave, stage by stage, and dry-runs the objects that preflight could not check.

use super::ObjectWriter;
use crate::apply::preflight::{Preflight, extract_unrevertable, judge};
use crate::cluster::Api;
use crate::concurrently::concurrently;
use crate::journal::MAX_SINGLE_EVENTS;
use crate::memory;
use crate::removal::until_gone;
use crate::spans::{self, object_span};
use crate::wait;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::WaitOptions;
use slipway_contract::item::Item;
use slipway_policy::apply::change::Change;
use slipway_policy::apply::preflight::verdict;
use slipway_policy::apply::stages::{self, Definitions};
use slipway_policy::apply::way_back;
use slipway_policy::bundle::ApplyStage;
use slipway_policy::identity::{CRD, ObjectKey, RGD};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::record::DeployDirection;
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::stack::inventory::{Entry, Fingerprint, Inventory};
use slipway_policy::text::counted;
use slipway_policy::text::period::Period;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tracing::Instrument;

#[derive(PartialEq)]
pub enum WaveWriteOutcome {
    Complete,
    /// An object has changed owner, so preflight must run again.
    Overtaken,
}

pub struct WaveWriter<'s, 'a> {
    pub preflight: &'s Preflight<'a>,
    pub wait_options: &'s WaitOptions,
    pub catalog: Arc<Catalog>,
    /// The pending changes of every wave that was checked. Each is removed when it is done.
    pub changes: Vec<Change<'a>>,
    /// The wave to write. No earlier wave has anything left to write.
    pub wave: i32,
    pub inventory: &'s mut Inventory,
    /// The objects that this activity has written, in any pass.
    pub written: &'s mut BTreeSet<ObjectKey>,
    /// In a rollback, the objects that could not be rolled back.
    pub stayed: &'s mut Vec<Item>,
    /// The definitions that are known to be usable.
    pub usable: BTreeSet<&'a ObjectKey>,
}

impl<'a> WaveWriter<'_, 'a> {
    pub async fn run(mut self) -> Result<WaveWriteOutcome, Failure> {
        let task = self.preflight.task;
        let wave = self.wave;
        self.changes.retain(|change| change.place.wave <= wave);
        let unchanged: Vec<Change> =
            self.changes.extract_if(.., |change| change.is_unchanged()).collect();
        let total = self.changes.len();
        let stages: BTreeSet<ApplyStage> =
            self.changes.iter().map(|change| change.place.stage).collect();
        for stage in stages {
            self.wait_until_deleted(stage).await?;
            self.wait_for_definitions(stage).await?;
            self.wait_for_backends(stage).await?;
            if !self.recheck(stage).await? || !self.write(stage, total).await? {
                return Ok(WaveWriteOutcome::Overtaken);
            }
        }
        if !self.write_remaining(total).await? {
            return Ok(WaveWriteOutcome::Overtaken);
        }
        for change in unchanged.iter().filter(|change| !self.written.contains(change.key)) {
            task.journal.add(change.item());
        }
        Ok(WaveWriteOutcome::Complete)
    }

    fn definitions(&self) -> Definitions<'_, 'a> {
        let Preflight { bundle, definers, .. } = self.preflight;
        Definitions { bundle, definers, usable: &self.usable }
    }

    /// Waits for the deletion of the terminating objects that this stage will create again.
    async fn wait_until_deleted(&mut self, stage: ApplyStage) -> Result<(), Failure> {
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
            task.journal.note(ProgressMessage::WaitingToRecreate(&live.key));
            until_gone(task, &self.catalog, live).await?;
        }
        Ok(())
    }

    async fn wait_for_definitions(&mut self, stage: ApplyStage) -> Result<(), Failure> {
        let task = self.preflight.task;
        let needed = self.definitions().to_await(&self.changes, stage);
        if !needed.is_empty() {
            wait::for_prerequisites(task, &needed, self.wait_options).await?;
            self.wait_until_served(&needed).await?;
            self.usable.extend(needed);
        }
        Ok(())
    }

    /// Waits briefly for the backends of this stage's webhooks, and only warns if they are not
    /// ready. A slow or failing backend has its pods by then, and may itself be waiting for the
    /// webhook.
    async fn wait_for_backends(&self, stage: ApplyStage) -> Result<(), Failure> {
        let backends = stages::backends_to_await(&self.changes, stage, self.preflight.bundle);
        if backends.is_empty() {
            return Ok(());
        }
        let mut task = self.preflight.task.clone();
        task.site.timeout = Period(task.timeout.0 / 2).min(stages::WEBHOOK_BACKEND_TIMEOUT);
        match wait::for_prerequisites(&task, &backends, self.wait_options).await {
            Err(failure) if matches!(failure.code, Code::Timeout | Code::NotReady) => {
                task.journal.warn("a webhook is applied although its backend is not ready");
                Ok(())
            }
            other => other,
        }
    }

    /// Waits until discovery serves the kinds that these definitions add.
    async fn wait_until_served(
        &mut self,
        definitions: &BTreeSet<&'a ObjectKey>,
    ) -> Result<(), Failure> {
        let task = self.preflight.task;
        let wait = task.wait("served");
        loop {
            self.catalog = task.cluster.catalog().await?;
            let unserved =
                self.definitions().first_unserved(&self.changes, definitions, &self.catalog);
            match unserved {
                None => return Ok(()),
                Some(change) if wait.has_timed_out() => {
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

    /// Dry-runs each unverified object whose prerequisites now exist. Returns false if a new pass
    /// is needed.
    async fn recheck(&mut self, stage: ApplyStage) -> Result<bool, Failure> {
        let Preflight { task, bundle, .. } = self.preflight;
        let mut due = self.definitions().due_for_recheck(&self.changes, stage);
        let began = Instant::now();
        while !due.is_empty() {
            task.journal.begin("checking", due.len());
            judge(self.preflight, &self.catalog, self.inventory, &mut self.changes, &due).await?;
            let may_retry =
                |change: &&Change<'a>| began.elapsed() < stages::allowed_lag(change, self.written);
            due = self.changes.iter().filter(may_retry).map(|change| change.key).collect();
            if !due.is_empty() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
        if self.preflight.direction == DeployDirection::Back {
            self.stayed
                .extend(extract_unrevertable(&mut self.changes).into_iter().map(|(_, item)| item));
        }
        for change in self.changes.iter().filter(|change| change.refusal().is_some()) {
            task.journal.add(change.item());
        }
        verdict(&self.changes, bundle, false)?;
        Ok(!self.changes.iter().any(|change| stages::needs_new_pass(change, self.inventory)))
    }

    /// Writes the verified objects up to this stage. Returns false if an object has changed owner.
    async fn write(&mut self, stage: ApplyStage, total: usize) -> Result<bool, Failure> {
        let Preflight { task, applier, bundle, .. } = self.preflight;
        let is_due = |change: &mut Change<'a>| stages::is_due_for_write(change, stage);
        let done_before = total - self.changes.len();
        let batch: Vec<Change> = self.changes.extract_if(.., is_due).collect();
        task.journal.begin("applying", total);
        task.journal.advance(done_before);
        let writer = ObjectWriter {
            task,
            applier,
            catalog: &self.catalog,
            bundle,
            inventory: self.inventory,
        };
        let has_failed = AtomicBool::new(false);
        let is_rollback = self.preflight.direction == DeployDirection::Back;
        let is_tolerated = |failure: &Failure| is_rollback && way_back::skips_object(failure.code);
        let results = concurrently(batch.iter().map(|change| async {
            Box::pin(write_unless_failed(&writer, change, &has_failed, &is_tolerated)).await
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
                    if batch.len() <= MAX_SINGLE_EVENTS {
                        task.journal.note(ProgressMessage::Changed(change.action(), change.key));
                    }
                    count += 1;
                }
                Ok(None) => outcome = outcome.map(|_| false),
                Err(failure) if is_tolerated(&failure) => {
                    self.stayed
                        .push(way_back::skipped_item(change.key, failure.causes().join("; ")));
                }
                Err(failure) => outcome = outcome.and(Err(failure)),
            }
        }
        if batch.len() > MAX_SINGLE_EVENTS {
            task.journal.note(ProgressMessage::AppliedMany(count));
        }
        outcome
    }

    /// Ends the attempt once a kind that was unknown is served. The kind's scope may change its
    /// objects' keys, which the whole attempt has relied on.
    async fn stop_for_late_kind(&self) -> Result<(), Failure> {
        if !self.changes.iter().any(Change::awaits_kind) {
            return Ok(());
        }
        let catalog = self.preflight.task.cluster.catalog().await?;
        match stages::first_newly_served(&self.changes, &catalog) {
            Some(key) => Err(Code::Unavailable.because(format!(
                "the kind of {key} has only just been served, so the deploy must be checked again"
            ))),
            None => Ok(()),
        }
    }

    /// Retries the remaining objects until all are written. They are waiting for an unknown kind,
    /// one of the bundle's own webhooks, or an object of a later stage.
    async fn write_remaining(&mut self, total: usize) -> Result<bool, Failure> {
        let task = self.preflight.task;
        let wait = task.wait("admission");
        while !self.changes.is_empty() {
            let before = self.changes.len();
            if !self.recheck(ApplyStage::Admission).await?
                || !self.write(ApplyStage::Admission, total).await?
            {
                return Ok(false);
            }
            self.stop_for_late_kind().await?;
            let lines: Vec<String> = self
                .changes
                .iter()
                .map(|change| format!("{}: {}", change.key, change.item().reason))
                .collect();
            if wait.has_timed_out() && !lines.is_empty() {
                return Err(Code::Timeout
                    .because(format!(
                        "{} could not be applied within {}",
                        counted(lines.len(), "object"),
                        task.timeout
                    ))
                    .with_evidence(lines));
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

/// Writes one object, unless another write has failed fatally. Writes that are already in flight
/// still finish, and are recorded.
async fn write_unless_failed(
    writer: &ObjectWriter<'_>,
    change: &Change<'_>,
    has_failed: &AtomicBool,
    is_tolerated: &(impl Fn(&Failure) -> bool + Sync),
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
        has_failed.fetch_or(!is_tolerated(failure), Relaxed);
        spans::fail(&span, &writer.task.journal.mask(failure.to_string()));
    }
    writer.task.journal.advance(1);
    result
}
