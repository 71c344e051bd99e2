//! Waits for deleted objects to be really gone, which only a 404 proves.

use crate::cluster::{Api, Filter, WatchSet, WatchTarget};
use crate::journal::WaitClock;
use crate::survey::survey;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::Object;
use slipway_policy::text::short_list;
use slipway_policy::wait::{Watch, WatchEvent, WatchSelector};
use std::time::{Duration, Instant};

/// How often all objects are read anyway. A watch can die silently, and covers only one of them.
const RECHECK_INTERVAL: Duration = Duration::from_secs(20);
/// How often control returns to the caller, so that it can check its timeouts.
const TICK: Duration = Duration::from_millis(250);

/// Says when objects that are being deleted are worth reading again. A wait ends only when all have
/// gone, so it is enough to watch one.
pub struct DeletionWatcher<'a> {
    task: &'a StackTask,
    catalog: &'a Catalog,
    watching: Option<(Live, WatchSet)>,
    last_read: Instant,
    /// Whether a watch has failed, so that it polls instead.
    is_blind: bool,
}

impl<'a> DeletionWatcher<'a> {
    pub fn new(task: &'a StackTask, catalog: &'a Catalog) -> Self {
        Self { task, catalog, watching: None, last_read: Instant::now(), is_blind: false }
    }

    /// Waits a moment. Returns whether `objects`, which were there at the last read, should be read
    /// again.
    pub async fn should_reread(&mut self, objects: &[Live], clock: &WaitClock) -> bool {
        let has_news = self.has_changed(objects).await
            || self.last_read.elapsed() > RECHECK_INTERVAL
            || clock.has_timed_out();
        if has_news {
            clock.pause_since(self.last_read).await;
            self.last_read = Instant::now();
        }
        has_news
    }

    async fn has_changed(&mut self, objects: &[Live]) -> bool {
        self.watching.take_if(|(watched, _)| objects.iter().all(|it| it.uid() != watched.uid()));
        if self.watching.is_none() && !self.is_blind {
            // What was deleted last tends to go last.
            self.watching = objects.last().and_then(|live| self.watch(live));
        }
        let Some((watched, mirror)) = &mut self.watching else { return true };
        let mut has_stirred = false;
        for (_, change) in mirror.changes(TICK).await {
            let now: Option<Object> = match change {
                WatchEvent::Listed { mut objects, .. } => objects.pop(),
                WatchEvent::Put(object) => Some(object),
                WatchEvent::Deleted(_) => None,
                WatchEvent::Failed(_) => {
                    self.is_blind = true;
                    None
                }
            };
            match now.as_ref().map(Live::of).filter(|now| now.uid() == watched.uid()) {
                Some(now) if now.meta.finalizers == watched.meta.finalizers => {}
                Some(now) => {
                    *watched = now;
                    has_stirred = true;
                }
                None => {
                    self.watching = None;
                    return true;
                }
            }
        }
        has_stirred
    }

    fn watch(&self, live: &Live) -> Option<(Live, WatchSet)> {
        let key = &live.key;
        let mut mirror = WatchSet::new(&self.task.cluster, Default::default());
        let watch =
            Watch::new(key.kind.clone(), key.namespace(), WatchSelector::Name(key.name.clone()));
        let filter = Filter::within(key.namespace()).with_field("metadata.name", &key.name);
        mirror.follow(watch, WatchTarget { api: Api::find(self.catalog, &key.kind)?, filter });
        Some((live.clone(), mirror))
    }
}

/// Reads the objects again, and returns those that still exist. A recreated object has a new UID,
/// and counts as gone.
pub async fn still_there(
    task: &StackTask,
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

/// Waits until a terminating object is gone, so that a deploy can create it again.
pub async fn until_gone(task: &StackTask, catalog: &Catalog, live: &Live) -> Result<(), Failure> {
    let wait = task.wait(format!("gone {}", live.key));
    let mut sentinel = DeletionWatcher::new(task, catalog);
    while let Some(live) = still_there(task, catalog, std::slice::from_ref(live)).await?.pop() {
        let finalizers = short_list(&live.meta.finalizers);
        if wait.has_timed_out() {
            let evidence =
                format!("{} is terminating, with the finalizers [{finalizers}]", live.key);
            return Err(Code::Timeout
                .because(format!("{} did not go within {}", live.key, task.timeout))
                .with_evidence([evidence]));
        }
        task.journal.waiting_for([format!("{} to go", live.key)]);
        while !sentinel.should_reread(std::slice::from_ref(&live), &wait).await {}
    }
    Ok(())
}
