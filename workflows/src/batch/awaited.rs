//! The set of futures that a batch waits on at once, while it walks through its stacks.

use super::child::ChildReport;
use futures::future::{LocalBoxFuture, select_all};
use slipway_policy::text::period::Period;
use std::collections::BTreeMap;
use temporalio_workflow::WorkflowCancellationToken;

#[derive(PartialEq)]
pub enum WalkWait {
    Start,
    /// A running child workflow, with its task queue if that is not the batch's own.
    Child {
        stack: usize,
        id: String,
        queue: Option<String>,
    },
    /// A probe of whether a worker polls this queue, before a child is started there.
    Answer(String),
    /// A watch on this queue, which has children, for the loss of its workers.
    Silence(String),
}

pub enum WalkEvent<'a> {
    Started {
        stack: usize,
        id: String,
        result: LocalBoxFuture<'a, ChildReport>,
    },
    Ended(usize, Box<ChildReport>),
    /// Whether the queue has answered within that time.
    Asked(String, Period, bool),
    /// The queue has lost its workers.
    Lost(String),
}

#[derive(Default)]
pub struct WalkFutures<'a> {
    open: Vec<(WalkWait, LocalBoxFuture<'a, WalkEvent<'a>>)>,
    /// The token that stops the watch on each task queue.
    watches: BTreeMap<String, WorkflowCancellationToken>,
}

impl<'a> WalkFutures<'a> {
    /// Watches a task queue for as long as it has children.
    pub fn watch(
        &mut self,
        queue: String,
        stop: WorkflowCancellationToken,
        lost: LocalBoxFuture<'a, WalkEvent<'a>>,
    ) {
        self.watches.insert(queue.clone(), stop);
        self.add(WalkWait::Silence(queue), lost);
    }

    pub fn add(&mut self, subject: WalkWait, news: LocalBoxFuture<'a, WalkEvent<'a>>) {
        self.open.push((subject, news));
    }

    pub fn count(&self, subject: &WalkWait) -> usize {
        self.open.iter().filter(|(own, _)| own == subject).count()
    }

    /// Counts the children that are running or being started.
    pub fn running(&self) -> usize {
        self.open
            .iter()
            .filter(|(it, _)| matches!(it, WalkWait::Start | WalkWait::Child { .. }))
            .count()
    }

    /// Stops waiting for that queue's children, and returns each one's stack and workflow id.
    pub fn abandon(&mut self, lost: &str) -> Vec<(usize, String)> {
        let known = |(subject, _)| match subject {
            WalkWait::Child { stack, id, .. } => Some((stack, id)),
            _ => None,
        };
        self.open
            .extract_if(.., |(subject, _)| subject.is_child_on(lost))
            .filter_map(known)
            .collect()
    }

    /// Waits for the next event. Returns `None` once there is nothing to wait for.
    pub async fn next(&mut self) -> Option<WalkEvent<'a>> {
        let is_idle =
            |queue: &String, _: &mut _| self.open.iter().all(|(it, _)| !it.is_child_on(queue));
        let idle: Vec<_> = self.watches.extract_if(.., is_idle).collect();
        for (queue, stop) in idle {
            stop.cancel();
            let watch = WalkWait::Silence(queue);
            self.open.retain(|(subject, _)| *subject != watch);
        }
        if self.open.is_empty() {
            return None;
        }
        let (news, at, _) = select_all(self.open.iter_mut().map(|(_, news)| news)).await;
        // Recorded histories depend on the order that this leaves.
        drop(self.open.swap_remove(at));
        Some(news)
    }
}

impl WalkWait {
    fn is_child_on(&self, name: &str) -> bool {
        matches!(self, Self::Child { queue: Some(queue), .. } if queue == name)
    }
}
