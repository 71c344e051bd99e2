//! Defines a finding: one thing that is wrong with one pod, or with the workload itself.

use super::LogSource;
use super::container::{Container, ContainerExit};
use crate::kubernetes::object::Object;

/// The severity of a finding, from least to most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FindingSeverity {
    /// Ordinary, and worth telling only once it has gone on for a while.
    Slow,
    /// A pod or a run that failed, and has been replaced.
    Past,
    /// A problem that may clear up by itself.
    Passing,
    /// A crash, with a restart or a retry to come.
    Crash,
    /// A problem that does not clear up by itself, so it is fatal once the grace period is over.
    Lasting,
    Fatal,
    /// The workload as a whole has failed; the other findings say why.
    Verdict,
}

#[derive(Clone)]
pub(super) struct WorkloadFinding<'a> {
    pub gravity: FindingSeverity,
    pub word: String,
    /// The cause in the cluster's words. It does not name the pod, so that pods can share it.
    pub message: String,
    /// The parts of the message that quote the cluster, which an event need not say again.
    pub quotes: Vec<String>,
    /// The key that groups findings into one cause, however the wording varies between looks and
    /// pods.
    pub topic: String,
    pub pod: Option<&'a Object>,
    pub details: Vec<String>,
    pub log: Option<LogSource>,
    pub advice: Option<String>,
}

impl<'a> WorkloadFinding<'a> {
    pub fn new(gravity: FindingSeverity, word: &str, message: impl Into<String>) -> Self {
        let message = message.into();
        let topic = format!("{word} {message}");
        Self {
            gravity,
            word: word.to_owned(),
            quotes: vec![message.clone()],
            message,
            topic,
            pod: None,
            details: Vec::new(),
            log: None,
            advice: None,
        }
    }

    pub fn in_container(
        container: Container<'a>,
        gravity: FindingSeverity,
        word: &str,
        cause: &str,
    ) -> Self {
        Self::about(container.title(), gravity, word, cause).in_pod(container.pod)
    }

    pub fn about(
        subject: impl std::fmt::Display,
        gravity: FindingSeverity,
        word: &str,
        cause: &str,
    ) -> Self {
        Self {
            quotes: vec![cause.to_owned()],
            ..Self::new(gravity, word, format!("{subject}: {cause}"))
        }
    }

    pub fn exited(
        container: Container<'a>,
        exit: ContainerExit<'_>,
        gravity: FindingSeverity,
        word: &str,
    ) -> Self {
        let message =
            format!("{} exited with code {} ({})", container.title(), exit.code(), exit.reason());
        let mut finding = Self::new(gravity, word, message).in_pod(container.pod);
        if !exit.message().is_empty() {
            finding.details.push(format!("termination message: {}", exit.message()));
        }
        // Only the runtime's own words: a program's "failed" would match any event.
        if exit.reason() == "StartError" {
            finding.quotes.push(exit.message().to_owned());
        }
        if container.restarts() > 0 {
            finding.details.push(format!("restarts: {}", container.restarts()));
        }
        Self { log: Some(exit.log), ..finding }
    }

    pub fn quotes(&self) -> impl Iterator<Item = &str> {
        self.quotes.iter().map(String::as_str).filter(|quote| !quote.is_empty())
    }

    pub fn in_pod(self, pod: &'a Object) -> Self {
        Self { pod: Some(pod), ..self }
    }

    pub fn with_topic(self, topic: String) -> Self {
        Self { topic, ..self }
    }

    /// Drops the digits from the topic. In messages that count nodes or quota, a new number is no
    /// new reason.
    pub fn ignoring_numbers(self) -> Self {
        Self { topic: self.topic.replace(|c: char| c.is_ascii_digit(), ""), ..self }
    }
}
