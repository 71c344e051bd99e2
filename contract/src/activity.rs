//! The activities' names and types. Each activity takes plain JSON, which it validates itself, and
//! returns a report.

use crate::Input;
use crate::input::{
    AdoptObjectsInput, ApplyInput, PruneInput, RemovalInput, RunTestsInput, Target, WaitInput,
};
use crate::report::Report;
use crate::step::{
    ApplyOutput, ApplyStep, NoDetails, PruneStep, TeardownOutput, TeardownStep, WaitStep,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_policy::identity::Digest;
use temporalio_workflow::common::ActivityDefinition;

macro_rules! activities {
    ($($(#[$doc:meta])* $name:ident),+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name;

        impl ActivityDefinition for $name {
            type Input = Value;
            type Output = Report;

            fn name(&self) -> &str {
                concat!("slipway.", stringify!($name))
            }
        }
    )+};
}

activities! {
    /// Applies a stack's manifests.
    Apply,
    /// Waits until objects are ready.
    WaitForReady,
    /// Deletes the objects that a stack no longer declares.
    Prune,
    /// Deletes one of a stack's namespaces.
    TeardownNamespace,
    /// Internal: takes the lock for a teardown, and works out its order.
    PrepareTeardown,
    /// Internal: runs the tests of the live revision's chart.
    RunTests,
    /// Internal: makes a stack of what another tool has deployed.
    AdoptObjects,
    /// Internal: runs one phase of a teardown.
    Delete,
    /// Internal and local: writes an operation's outcome to the record, and frees the lock.
    Finish,
    /// Internal and local: removes the bundles that were stored for stacks which a batch skipped.
    Discard,
    /// Internal: pins a `RemoteSource` that several stacks of a batch share, and returns it as `outputs`.
    Resolve,
    /// Internal and local: starts the delivery of a batch's
    /// [`Notification`](crate::notification::Notification).
    Announce,
    /// Internal: makes one attempt to post a [`Delivery`](crate::notification::Delivery).
    Post
}

/// The input of `slipway.Resolve`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ResolveInput {
    #[serde(flatten)]
    pub remote: crate::source::RemoteSource,
    /// The Nexus endpoint's task queue, as in the [`Target`] of the stacks that share the remote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
}

/// Internal: carries out a [`Call`](crate::call::Call).
#[derive(Clone, Copy)]
pub struct Serve;

impl ActivityDefinition for Serve {
    type Input = ServeInput;
    type Output = Value;

    fn name(&self) -> &str {
        "slipway.Serve"
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServeInput {
    pub call: String,
    pub input: Value,
}

/// Internal: returns the worker settings that a workflow may branch on. Run on a task queue other
/// than the workflow's, it also proves that a worker polls that queue.
#[derive(Clone, Copy)]
pub struct DescribeWorker;

impl ActivityDefinition for DescribeWorker {
    type Input = ();
    type Output = WorkerDescription;

    fn name(&self) -> &str {
        "slipway.DescribeWorker"
    }
}

/// Internal: fails at every attempt, so that Temporal keeps offering it to a task queue. It ends
/// only when no worker takes an attempt in time.
#[derive(Clone, Copy)]
pub struct WatchQueue;

impl ActivityDefinition for WatchQueue {
    type Input = ();
    type Output = ();

    fn name(&self) -> &str {
        "slipway.WatchQueue"
    }
}

/// Internal: ends once its workflow has been reset, so that its run id differs from the input.
#[derive(Clone, Copy)]
pub struct AwaitReset;

impl ActivityDefinition for AwaitReset {
    type Input = String;
    type Output = ResetRun;

    fn name(&self) -> &str {
        "slipway.AwaitReset"
    }
}

/// The new run of a workflow that has been reset.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResetRun {
    pub run_id: String,
    /// The ids of the children that have ended, and that the new run still waits for.
    pub closed_children: Vec<String>,
}

/// The worker settings that a workflow may branch on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerDescription {
    /// The id of the run that asked.
    pub asked_by_run: Option<String>,
    /// The worker's default context, for an input that names none.
    pub context: Option<String>,
    /// The task queues of the contexts that have their own, by context.
    pub task_queues: std::collections::BTreeMap<String, String>,
    pub queue_timeout: Option<slipway_policy::text::period::Period>,
    /// The settings ask for search attributes, and all of them are registered.
    pub is_searchable: bool,
    /// The settings name a receiver of notifications.
    pub notifies: bool,
    /// The worker is embedded in one command, so nobody else could answer a gate.
    pub is_embedded: bool,
    pub lacks_helm: bool,
}

/// An activity that Slipway's workflows run as a step of an operation.
pub trait StepActivity: ActivityDefinition<Input = Value, Output = Report> + Copy {
    type StepInput: Input;
    type Details: Clone + Default;
    type StepOutput: Serialize + DeserializeOwned;
}

macro_rules! steps {
    ($($name:ident($input:ty, $details:ty) -> $output:ty;)+) => {$(
        impl StepActivity for $name {
            type StepInput = $input;
            type Details = $details;
            type StepOutput = $output;
        }
    )+};
}

steps! {
    Apply(ApplyInput, ApplyStep) -> ApplyOutput;
    WaitForReady(WaitInput, WaitStep) -> NoDetails;
    RunTests(RunTestsInput, NoDetails) -> NoDetails;
    AdoptObjects(AdoptObjectsInput, NoDetails) -> NoDetails;
    Prune(PruneInput, PruneStep) -> NoDetails;
    PrepareTeardown(RemovalInput, TeardownStep) -> TeardownOutput;
    Delete(RemovalInput, TeardownStep) -> TeardownOutput;
    TeardownNamespace(RemovalInput, TeardownStep) -> TeardownOutput;
}

/// The input of `slipway.Finish`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FinishInput {
    pub target: Target,
    pub operation: String,
    pub report: Report,
    /// False after a plan, and after a teardown that removed the record.
    pub has_record: bool,
    /// A step whose changes `report` lacks. Finish counts them again and returns them.
    #[serde(default)]
    pub unfinished: Option<UnfinishedStep>,
    /// The timer that will try the teardown again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_try: Option<slipway_policy::record::Timer>,
    /// The workflows of all the timers that the operation has started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timers: Vec<String>,
    /// When the operation was asked for, by Temporal's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<jiff::Timestamp>,
    /// Why the stack had to be rolled back, if the operation is such a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setback: Option<slipway_policy::record::RevisionFailure>,
}

impl FinishInput {
    /// How many times to try to record the outcome of an operation that succeeded.
    pub const ATTEMPTS: u32 = 5;
}

/// An interrupted step, with the changes that its runs are known to have made. There may be more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnfinishedStep {
    pub step: u32,
    pub changes: Report,
}

/// A bundle that was stored for a stack and not deployed. `slipway.Discard` takes a list of these.
#[derive(Debug, Serialize, Deserialize)]
pub struct StagedBundle {
    pub target: Target,
    pub bundle: Digest,
}
