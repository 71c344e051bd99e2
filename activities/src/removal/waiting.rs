//! Waiting for a real 404.

use super::Removal;
use crate::journal::Wait;
use crate::survey::survey;
use crate::task::Task;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::item::{Action, Item};
use slipway_policy::catalog::Catalog;
use slipway_policy::live::Live;
use slipway_policy::removal::Phase;
use slipway_policy::text::some_of;
use std::time::Duration;

const CRD_PATIENCE: Duration = Duration::from_secs(30);

/// Those that are still there, as they are now. A namesake with a new UID is not one of them.
async fn still_there(
    task: &Task,
    catalog: &Catalog,
    objects: &[Live],
) -> Result<Vec<Live>, Failure> {
    let mut seen = survey(task, catalog, objects.iter().map(|live| &live.key).collect()).await?;
    let now = |before: &Live| match seen.live.remove(&before.key) {
        Some(live) => Some(live).filter(|live| live.uid() == before.uid()),
        None => seen.doubts.contains_key(&before.key).then(|| before.clone()),
    };
    Ok(objects.iter().filter_map(now).collect())
}

/// For an object that a deploy must wait out.
pub async fn until_gone(task: &Task, catalog: &Catalog, live: &Live) -> Result<(), Failure> {
    let wait = task.wait(format!("gone {}", live.key));
    while let Some(live) = still_there(task, catalog, std::slice::from_ref(live)).await?.pop() {
        let finalizers = some_of(&live.meta.finalizers);
        if wait.is_over() {
            let evidence =
                format!("{} is terminating, with the finalizers [{finalizers}]", live.key);
            return Err(Code::Timeout
                .because(format!("{} did not go within {}", live.key, task.timeout))
                .showing([evidence]));
        }
        task.journal.waiting_for([format!("{} to go", live.key)]);
        wait.pause().await;
    }
    Ok(())
}

impl Removal<'_> {
    /// Nothing waits behind a CRD, so one that is slow to go is retained, and blocks nothing.
    pub(super) fn is_best_effort(&self) -> bool {
        self.phase == Some(Phase::Crds)
    }

    pub(super) async fn poll_until_gone(
        &self,
        objects: &[Live],
        wait: &Wait,
    ) -> Result<(), Failure> {
        while !still_there(self.task, &self.catalog, objects).await?.is_empty() && !wait.is_over() {
            wait.pause().await;
        }
        Ok(())
    }

    /// Waits for the objects to go. Returns, and reports, those that have not when the time is up.
    /// A preview reports those that hang already, and goes on as if they had gone.
    pub(super) async fn see_off(&mut self, mut objects: Vec<Live>) -> Result<Vec<Live>, Failure> {
        let Some(first) = objects.first() else { return Ok(objects) };
        let (task, has_releases) = (self.task, !self.escapes.release_finalizer.is_empty());
        if self.is_preview() {
            let mut hanging = self.with_their_blockers(&objects).await;
            let released = self.release_finalizers(&hanging).await?;
            hanging.retain(|live| live.awaits_operator() && !released.contains(live.uid()));
            for live in hanging {
                self.going.insert(live.uid().to_owned());
                let action = if self.is_best_effort() { Action::Retained } else { Action::Blocked };
                task.journal.add(Item { action, ..self.blocker(&live, "").await });
            }
            return Ok(Vec::new());
        }
        let wait = task.wait(format!("gone {}", first.key.kind));
        let (mut next_release, mut is_told) = (Duration::ZERO, false);
        loop {
            objects = still_there(task, &self.catalog, &objects).await?;
            if objects.is_empty() {
                return Ok(objects);
            }
            let lines = objects.iter().map(|live| {
                format!("{} to go (finalizers: {})", live.key, some_of(&live.meta.finalizers))
                    .replace(" (finalizers: )", "")
            });
            if wait.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut is_told, true) {
                task.journal.note(format!("waiting for {}", some_of(lines.clone())));
            }
            task.journal.waiting_for(lines);
            let mut has_freed = false;
            if has_releases && wait.elapsed() >= next_release {
                let terminating: Vec<Live> = self
                    .with_their_blockers(&objects)
                    .await
                    .into_iter()
                    .filter(Live::is_terminating)
                    .collect();
                has_freed = !self.release_finalizers(&terminating).await?.is_empty();
                next_release = wait.elapsed() + Duration::from_secs(1);
            }
            if has_freed {
                // It deserves another look, even if the time is up.
            } else if self.is_best_effort() && (wait.is_over() || wait.elapsed() > CRD_PATIENCE) {
                for live in &objects {
                    let item = self.blocker(live, "").await;
                    task.journal.add(Item { action: Action::Retained, ..item });
                }
                return Ok(objects);
            } else if wait.is_over() {
                self.report_stuck(objects.clone()).await;
                return Ok(objects);
            }
            wait.pause().await;
        }
    }
}
