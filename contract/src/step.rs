//! The internal inputs and outputs that pass between Slipway's own workflows and activities.

use crate::failure::Failure;
use crate::input::TeardownMode;
use crate::progress::Waits;
use crate::record::OperationInput;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_policy::hook::HookPhase;
use slipway_policy::identity::Digest;
use slipway_policy::record::{Timer, Verb};
use slipway_policy::removal::Phase;

/// An activity's place in an operation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[serde(bound(deserialize = "Details: Deserialize<'de> + Default"))]
pub struct OperationStep<Details = NoDetails> {
    /// The workflow's run id, which holds the stack's lock from step to step.
    pub operation: String,
    pub verb: Verb,
    /// The number of this activity among all of the operation's activities.
    pub sequence: u32,
    /// The `sequence` of this step's first run. It names the step in the record's ledger.
    pub number: u32,
    /// When the operation was asked for. Only the first step's is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<RequestTime>,
    /// An earlier run of this step was interrupted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
    /// The API server that the previous step used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(skip_serializing_if = "Waits::is_empty")]
    pub waited: Waits,
    /// The person who approved the operation at its gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    #[serde(flatten)]
    pub details: Details,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NoDetails {}

/// The step details of `slipway.Apply`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplyStep {
    /// The wave to apply. `None` in the first step, which also checks all waves and carries the
    /// fields below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<i32>,
    /// The hooks to run in place of a wave: those that follow the last wave, or a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks: Option<HookPhase>,
    /// The deploy that `retry` will repeat.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub input: Value,
    /// The timer that this deploy sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Timer>,
    /// The UID of the record's namespace, from the deploy's input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_namespace_uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consent: Option<DeployConsent>,
    /// The step belongs to the automatic rollback, which is no part of the deploy's plan.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
}

/// The approval that a deploy's first step must request or check before any write.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeployConsent {
    /// Write nothing: show the plan, and release the lock if it would change anything. Holds the
    /// digest of the expected plan, if any.
    Ask(Option<Digest>),
    /// The plan with this digest is approved or expected.
    Given(Digest),
    /// The digest of the stored list of what the first try was allowed to delete, for a retry.
    Listed(Digest),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplyOutput {
    /// The wave just applied, if it has anything to wait for.
    pub wave_to_await: Option<i32>,
    pub next_wave: Option<i32>,
    /// Whether there is anything to prune.
    pub has_dropped: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_hooks_left: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitStep {
    pub wave: Option<i32>,
    /// The deploy is done, and only its outputs are read.
    #[serde(rename = "forOutputs", skip_serializing_if = "std::ops::Not::not")]
    pub for_outputs: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PruneStep {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<DeleteGate>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TeardownStep {
    /// The phase to run. `None` in the first step, which works out the order and carries `input`,
    /// `timer` and `mode`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<DeleteGate>,
    /// The teardown that `retry` will repeat.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub input: Value,
    /// The timer that started this teardown.
    #[serde(rename = "expiry", skip_serializing_if = "Option::is_none")]
    pub timer: Option<Timer>,
    #[serde(alias = "instead", skip_serializing_if = "Option::is_none")]
    pub mode: Option<TeardownMode<Timer>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TeardownOutput {
    pub next_phase: Option<Phase>,
    /// The delay before the timer asks again, if the timer that started the teardown is not yet
    /// due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub put_off: Option<slipway_policy::text::period::Period>,
    /// The digest of the expected plan's list. Only histories from before format 3 have it, since
    /// their record lacks it.
    pub approved: Option<Digest>,
}

/// When an operation was requested, and by which clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RequestTime {
    ByTemporalClock(Timestamp),
    ByClusterClock(Timestamp),
}

/// The input field that carries the request's time across a move to another task queue, so that the
/// operation keeps its place in line.
pub const ASKED_AT: &str = "$askedAt";

/// The state of the gate before a prune or a teardown.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeleteGate {
    /// Delete nothing: list what would go, and release the lock if the list is not empty.
    Ask,
    Approved(Digest),
    /// There was nothing to delete when the gate was asked for, so nothing may be deleted.
    NothingToApprove,
}

/// The facts that a step passes to its workflow however it ends, plus its output if it succeeds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StepCarryover {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good_revision: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failure_hooks: bool,
    /// How many objects this step left because no approval covered them.
    pub unapproved: usize,
    /// The report also includes the changes of this step's earlier runs.
    pub is_recounted: bool,
    /// The workflows of the timers that the record no longer names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spent_timers: Vec<String>,
    /// The single spent timer of histories from before format 3, when only an operation's latest
    /// was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spent_timer: Option<String>,
    /// The workflow that repeats the operation, after a reset to a step that the record has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// The escapes that took effect. The report's own list holds sentences, and may be truncated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_escapes: Vec<crate::remedy::Escape>,
    /// The stack has no record any more, so there is nothing to finish.
    pub record_is_gone: bool,
    #[serde(skip_serializing_if = "Waits::is_empty")]
    pub waited: Waits,
    /// The step's output. It is flattened because running workflows have it so in their histories.
    #[serde(flatten)]
    output: Map<String, Value>,
}

/// The workflow that an operation continues as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    pub workflow: String,
    pub input: Value,
}

impl From<OperationInput> for Restart {
    fn from(request: OperationInput) -> Self {
        let workflow = match request {
            OperationInput::Deploy(_) => crate::workflow::DEPLOY,
            OperationInput::Teardown(_) => crate::workflow::TEARDOWN,
        };
        Self { workflow: workflow.to_owned(), input: request.to_json() }
    }
}

impl StepCarryover {
    pub fn set_output(&mut self, output: &impl Serialize) {
        self.output = json!(output).as_object().cloned().unwrap_or_default();
    }

    pub fn output<O: DeserializeOwned>(&self) -> Result<O, Failure> {
        crate::parse(&json!(self.output))
    }
}
