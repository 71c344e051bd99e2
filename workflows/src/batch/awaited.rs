//! All that a walk through the stacks is waiting for at once.

use futures::future::{LocalBoxFuture, select_all};
use slipway_contract::report::Report;
use slipway_policy::period::Period;

#[derive(PartialEq)]
pub enum Subject {
    Start,
    /// With its task queue, if that is not the batch's own.
    Child {
        stack: usize,
        id: String,
        queue: Option<String>,
    },
    /// Whether a worker polls this queue, before a child is started there.
    Answer(String),
    /// Whether this queue, which has children, loses its workers.
    Silence(String),
}

pub enum News {
    Started {
        stack: usize,
        id: String,
        result: LocalBoxFuture<'static, Report>,
    },
    Ended(usize, Box<Report>),
    /// Whether the queue has answered within that time.
    Asked(String, Period, bool),
    /// The queue has lost its workers.
    Lost(String),
}

#[derive(Default)]
pub struct Awaited<'a>(Vec<(Subject, LocalBoxFuture<'a, News>)>);

impl<'a> Awaited<'a> {
    pub fn add(&mut self, subject: Subject, news: LocalBoxFuture<'a, News>) {
        self.0.push((subject, news));
    }

    pub fn count(&self, subject: &Subject) -> usize {
        self.0.iter().filter(|(own, _)| own == subject).count()
    }

    /// The children that run, or are being started.
    pub fn running(&self) -> usize {
        self.0.iter().filter(|(it, _)| matches!(it, Subject::Start | Subject::Child { .. })).count()
    }

    /// Stops waiting for that queue's children, and returns each one's stack and workflow id.
    pub fn abandon(&mut self, lost: &str) -> Vec<(usize, String)> {
        let known = |(subject, _)| match subject {
            Subject::Child { stack, id, .. } => Some((stack, id)),
            _ => None,
        };
        self.0.extract_if(.., |(subject, _)| subject.is_child_on(lost)).filter_map(known).collect()
    }

    /// None once there is nothing to wait for.
    pub async fn next(&mut self) -> Option<News> {
        let is_idle = |(subject, _): &(Subject, _)| match subject {
            Subject::Silence(queue) => self.0.iter().all(|(it, _)| !it.is_child_on(queue)),
            _ => false,
        };
        let mut idle = self.0.iter().map(is_idle).collect::<Vec<_>>().into_iter();
        self.0.retain(|_| idle.next() == Some(false));
        if self.0.is_empty() {
            return None;
        }
        let (news, at, _) = select_all(self.0.iter_mut().map(|(_, news)| news)).await;
        // Recorded histories depend on the order that this leaves.
        drop(self.0.swap_remove(at));
        Some(news)
    }
}

impl Subject {
    fn is_child_on(&self, name: &str) -> bool {
        matches!(self, Self::Child { queue: Some(queue), .. } if queue == name)
    }
}
