//! The set of futures that a batch waits on at once, while it walks through its stacks.

use super::child::Ended;
use futures::future::{LocalBoxFuture, select_all};
use slipway_policy::period::Period;
use std::collections::BTreeMap;
use temporalio_workflow::WorkflowCancellationToken;

#[derive(PartialEq)]
pub enum Subject {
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

pub enum News<'a> {
    Started {
        stack: usize,
        id: String,
        result: LocalBoxFuture<'a, Ended>,
    },
    Ended(usize, Box<Ended>),
    /// Whether the queue has answered within that time.
    Asked(String, Period, bool),
    /// The queue has lost its workers.
    Lost(String),
}

#[derive(Default)]
pub struct Awaited<'a> {
    open: Vec<(Subject, LocalBoxFuture<'a, News<'a>>)>,
    /// The token that stops the watch on each task queue.
    watches: BTreeMap<String, WorkflowCancellationToken>,
}

impl<'a> Awaited<'a> {
    /// Watches a task queue for as long as it has children.
    pub fn watch(
        &mut self,
        queue: String,
        stop: WorkflowCancellationToken,
        lost: LocalBoxFuture<'a, News<'a>>,
    ) {
        self.watches.insert(queue.clone(), stop);
        self.add(Subject::Silence(queue), lost);
    }

    pub fn add(&mut self, subject: Subject, news: LocalBoxFuture<'a, News<'a>>) {
        self.open.push((subject, news));
    }

    pub fn count(&self, subject: &Subject) -> usize {
        self.open.iter().filter(|(own, _)| own == subject).count()
    }

    /// Counts the children that are running or being started.
    pub fn running(&self) -> usize {
        self.open
            .iter()
            .filter(|(it, _)| matches!(it, Subject::Start | Subject::Child { .. }))
            .count()
    }

    /// Stops waiting for that queue's children, and returns each one's stack and workflow id.
    pub fn abandon(&mut self, lost: &str) -> Vec<(usize, String)> {
        let known = |(subject, _)| match subject {
            Subject::Child { stack, id, .. } => Some((stack, id)),
            _ => None,
        };
        self.open
            .extract_if(.., |(subject, _)| subject.is_child_on(lost))
            .filter_map(known)
            .collect()
    }

    /// Waits for the next event. Returns `None` once there is nothing to wait for.
    pub async fn next(&mut self) -> Option<News<'a>> {
        let is_idle =
            |queue: &String, _: &mut _| self.open.iter().all(|(it, _)| !it.is_child_on(queue));
        let idle: Vec<_> = self.watches.extract_if(.., is_idle).collect();
        for (queue, stop) in idle {
            stop.cancel();
            let watch = Subject::Silence(queue);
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

impl Subject {
    fn is_child_on(&self, name: &str) -> bool {
        matches!(self, Self::Child { queue: Some(queue), .. } if queue == name)
    }
}
