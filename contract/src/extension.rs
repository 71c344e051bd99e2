//! `slipway.Extend`, which gives a stack's expiry or hold a new time.

use crate::call::{Call, CallReply, StackInput, calls};
use crate::compose::compose;
use crate::input::Target;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::Label;
use slipway_policy::record::Timer;
use slipway_policy::text::period::Period;

/// The `slipway.Extend` workflow. Unlike other calls it has two activities, and starts a timer
/// between them.
pub struct Extend;

impl Call for Extend {
    const NAME: &'static str = "slipway.Extend";
    type Input = ExtendInput;
    type Output = CallReply<Extension>;
}

calls! {
    /// Internal: returns the new timer's teardown, or refuses a stack that has no timer to extend.
    PrepareExtension(StackInput) -> TimerTask;
    /// Internal: stores the new timer in the record.
    CommitExtension(CommitInput) -> CommittedExtension;
}

compose! {
    /// The input of `slipway.Extend`.
    ExtendInput { target: Target, options: ExtendOptions }
}
compose! {
    CommitInput { target: Target, options: CommitOptions }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExtendOptions {
    /// The time from now until the stack expires, or its hold ends.
    pub duration: Period,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommitOptions {
    #[schemars(with = "serde_json::Value")]
    pub timer: Timer,
}

/// The teardown that a timer starts.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TimerTask {
    pub target: Target,
    pub keep_trying: Option<Period>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommittedExtension {
    pub reply: CallReply<Extension>,
    /// The workflows of the timers that were replaced.
    pub spent_timers: Vec<String>,
}

/// The result of `slipway.Extend`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Extension {
    pub stack: Label,
    pub expires: Timestamp,
    /// Whether the stack is held, so that `expires` is the end of its hold.
    pub held: bool,
}
