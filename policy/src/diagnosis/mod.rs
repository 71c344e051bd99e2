//! Diagnoses why a workload is not ready, and whether waiting can still help.
//!
//! Each look gathers findings from the pods of the current revision. An [`WorkloadObserver`] adds what only
//! time can tell: how long a cause has lasted, and whether a restarted container stays up.

mod container;
mod controller;
mod events;
mod finding;
mod held;
mod image;
mod missing;
mod observer;
mod one_shot;
mod pod;
mod report;
mod restarts;
mod revision;

pub use controller::{DEADLINE_PASSED, has_current_status};
pub use events::event_subjects;
pub use held::is_starting_pods;
pub use missing::needs;
pub use observer::WorkloadObserver;
pub use one_shot::{ended_at, is_one_shot, streamable_logs};
pub use restarts::has_unprobed_container;
pub(crate) use revision::pod_spec_digest;
pub use revision::{current_pods, has_pods, kinds_below};

use crate::identity::ObjectKey;
use crate::kubernetes::object::Object;
use crate::text::period::Period;
use jiff::Timestamp;

/// The inputs for one observation of a workload.
pub struct DiagnosisInput<'a> {
    /// A live Deployment, StatefulSet, DaemonSet, ReplicaSet, Job or Pod.
    pub workload: &'a Object,
    /// Its Pods, ReplicaSets and ControllerRevisions, and the Events of its [`event_subjects`], as far
    /// as they can be read. Those of other workloads may be among them.
    pub nearby: &'a [&'a Object],
    /// Whether one of [`needs`] is there now. The kubelet goes on calling it missing until its next
    /// try.
    pub present: &'a dyn Fn(&MissingConfig) -> bool,
    pub now: Timestamp,
    pub wait_began: Timestamp,
    pub others: PeerProgress,
    /// Whether another Job of the wave is running, which may yet create a missing Secret or
    /// ConfigMap.
    pub has_running_job: bool,
    pub limits: &'a DiagnosisTimeouts,
    /// Parts of termination messages that fail the workload at once, each with the user's advice.
    pub fatal: &'a [(String, String)],
}

/// Whether the rest of the wave may yet bring up what a workload crashes without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerProgress {
    #[default]
    Still,
    /// Another object has not been read yet, or is in a crash loop with a try left. That puts off a
    /// verdict and earns no further try, or two loops would excuse each other for ever.
    Undecided,
    Progressing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiagnosisTimeouts {
    /// How long a problem that does not clear up by itself may last, from when it is first seen.
    pub grace: Period,
    /// How long a Job or run-once Pod may take to start a main container, unless its
    /// `slipway.dev/start-timeout` says otherwise.
    pub start: Option<Period>,
    /// How long it may then run, retries included, unless its `slipway.dev/run-timeout` says.
    pub run: Option<Period>,
}

/// A Secret or a ConfigMap, or one key of it, that the kubelet called missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingConfig {
    pub object: ObjectKey,
    pub key: Option<String>,
}

/// The log of one run of a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogSource {
    pub pod: ObjectKey,
    pub container: String,
    pub run: ContainerRun,
    /// How many runs came before this one.
    pub restart: i64,
}

/// Which of a container's two logs to ask the kubelet for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContainerRun {
    Current,
    Previous,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    /// The reasons that this observer has not told before.
    pub news: Vec<String>,
    /// The worst current cause, terminal or not. Always there when the outlook is doomed.
    pub trouble: Option<WorkloadProblem>,
    pub outlook: Outlook,
    /// How this workload counts for the other workloads' diagnoses, while it is not ready.
    pub to_others: PeerProgress,
}

/// The prospects of a workload, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// Nothing stands against the workload's own verdict.
    Fine,
    /// A container restarted during the wait, or has just started with no probe, and has not yet
    /// stayed ready for long enough.
    Settling,
    /// A crash loop that is not terminal yet. The workload is not ready, and not worth waiting for.
    Crashing,
    /// Waiting cannot help.
    Doomed,
}

/// A cause with its evidence. Each text is one bounded line without control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadProblem {
    /// A short label, such as `CrashLoopBackOff`.
    pub word: String,
    pub summary: String,
    pub evidence: Vec<String>,
    /// The crashed runs whose last lines belong to the evidence.
    pub logs: Vec<LogSource>,
    /// The advice from the user's rule that made the cause fatal.
    pub advice: Option<String>,
}
