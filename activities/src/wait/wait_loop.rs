//! The loop of a readiness wait: it makes the watches and reads that the `Waiter` asks for.

use super::logs::LogStreams;
use super::{ask, evidence, rules};
use crate::cluster::{Api, Filter, WatchSet, WatchTarget};
use crate::journal::WaitClock;
use crate::survey;
use crate::task::ClusterTask;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::WaitOptions;
use slipway_policy::diagnosis::DiagnosisTimeouts;
use slipway_policy::identity::{ObjectKey, StackId};
use slipway_policy::kro;
use slipway_policy::kubernetes::catalog::Catalog;
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::wait::{
    LookResult, LookupCache, Readiness, WaitAction, WaitGoal, Waiter, Watch, WatchSelector,
};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// The longest time between two checks, since a grace period can run out with no change.
const TICK: Duration = Duration::from_millis(250);

pub struct WaitLoop<'a> {
    pub site: &'a ClusterTask,
    /// The stack whose labels the objects carry.
    pub stack: Option<&'a StackId>,
    pub wait_options: &'a WaitOptions,
    pub wait: &'a WaitClock,
    pub follows_outage: bool,
}

impl WaitLoop<'_> {
    /// Waits for the goal. Also returns the Jobs that were seen to complete, however the wait ends.
    pub async fn until_ready(&self, goal: WaitGoal) -> (Result<(), Failure>, BTreeSet<ObjectKey>) {
        self.site.journal.begin("waiting for readiness", goal.keys.len());
        match self.waiter(goal).await {
            Ok(mut waiter) => (self.run(&mut waiter).await, waiter.completed().clone()),
            Err(failure) => (Err(failure), BTreeSet::new()),
        }
    }

    async fn run(&self, waiter: &mut Waiter) -> Result<(), Failure> {
        let site = self.site;
        let cluster = &self.site.cluster;
        let mut mirror = WatchSet::new(cluster, rules(site, self.wait_options));
        let mut logs = LogStreams::default();
        loop {
            let began = Instant::now();
            let mut look = waiter.look(cluster.now(), self.wait.has_timed_out());
            let cost = began.elapsed();
            if let Some(current) = look.logs.take() {
                logs.follow(site, current);
            }
            if let WaitAction::End(ending) = &look.next {
                // The end of a log comes before the verdict on it.
                logs.finish(site).await;
                self.report_progress(&look);
                return evidence::result(site, ending, &look.open).await;
            }
            self.report_progress(&look);
            for watch in &look.spent {
                mirror.unfollow(watch);
            }
            for watch in look.watches {
                let watched = self.request_for(&watch, waiter.answers.catalog())?;
                mirror.follow(watch, watched);
            }
            let changes = match look.next {
                WaitAction::Refresh(watches) => mirror.refresh(&watches).await,
                _ if !look.questions.is_empty() => {
                    ask(site, &mut waiter.answers, look.questions).await;
                    mirror.changes(Duration::ZERO).await
                }
                _ => {
                    // However busy the cluster is, looking takes at most a fifth of the time.
                    tokio::time::sleep(cost * 4).await;
                    mirror.changes(TICK).await
                }
            };
            for (watch, change) in changes {
                waiter.record(&watch, change, cluster.now());
            }
        }
    }

    async fn waiter(&self, goal: WaitGoal) -> Result<Waiter, Failure> {
        let site = self.site;
        let wait_options = self.wait_options;
        // A pod that starts while discovery is held up is still new to this wait.
        let began = site.cluster.now();
        let kinds = goal.keys.iter().map(|key| &key.kind).collect();
        let answers = LookupCache::new(site.cluster.catalog_for(kinds).await?);
        let limits = DiagnosisTimeouts {
            grace: wait_options.grace.unwrap_or(site.settings.grace),
            start: wait_options.start_timeout,
            run: wait_options.run_timeout,
        };
        let mut waiter = Waiter::new(goal, rules(site, wait_options), limits, answers, began);
        if self.follows_outage {
            waiter.recover_from_outage(site.cluster.now());
        }
        Ok(waiter)
    }

    fn report_progress(&self, look: &LookResult) {
        let journal = &self.site.journal;
        for note in &look.notes {
            journal.note(ProgressMessage::Readiness(note));
        }
        for warning in &look.warnings {
            journal.warn(warning);
        }
        if !matches!(look.next, WaitAction::Refresh(_)) {
            journal.set_progress(look.total - look.open.len(), look.total);
            journal.waiting_for(look.open.iter().filter(|one| one.readiness != Readiness::Unread));
        }
    }

    fn request_for(&self, watch: &Watch, catalog: &Catalog) -> Result<WatchTarget, Failure> {
        let api = Api::find(catalog, &watch.kind).ok_or_else(|| {
            Code::Unavailable.because(format!("the cluster's discovery lacks {}", watch.kind))
        })?;
        let filter = Filter::within(watch.namespace.as_deref());
        let filter = match (&watch.selector, self.stack) {
            (WatchSelector::All, _) | (WatchSelector::Members, None) => filter,
            (WatchSelector::Name(name), _) => filter.with_field("metadata.name", name),
            (WatchSelector::Members, Some(stack)) => {
                filter.labelled(survey::selector(stack, &watch.kind))
            }
            (WatchSelector::Pods(selector), _) => filter.labelled(selector.to_string()),
            (WatchSelector::About(uid), _) => filter.for_involved_object(uid),
            (WatchSelector::KroChildren, _) => filter.labelled(kro::INSTANCE_ID),
        };
        Ok(WatchTarget { api, filter })
    }
}
