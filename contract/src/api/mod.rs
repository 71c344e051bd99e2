//! The API for Rust callers: typed workflows and activities, and their inputs and results.
//!
//! ```
//! use slipway_contract::api::{DeployInput, PruneMode, Source};
//!
//! let mut input = DeployInput::new("web".parse()?, Source::Paths(vec!["web".into()]));
//! input.options.prune = PruneMode::OwnedOnly;
//! input.options.ttl = Some("2h".parse()?);
//! let expected = r#"{"prune":"owned-only","source":{"path":["web"]},"stack":"web","ttl":"2h"}"#;
//! assert_eq!(serde_json::to_string(&input)?, expected);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod activity;
mod constructors;
pub mod workflow;

pub use crate::answer::{AnswerInput, AnswerOptions, Answered};
pub use crate::batch::{BatchInput, BatchStack, DroppedStack, StackResult};
pub use crate::call::{
    CallReply, CallTarget, DriftInput, ExplainInput, ListInput, ProtectInput, ShowInput,
    StackInput, StatusInput,
};
pub use crate::extension::{ExtendInput, Extension};
pub use crate::failure::{Code, Failure};
pub use crate::input::{
    AdoptInput, ApplyInput, DeployInput, FinalizerRelease, GateAnswer, IgnoreRule, Output,
    PruneInput, PruneMode, Reference, RemovalInput, RestoreInput, RetryInput, RollbackInput,
    Target, TeardownInput, WaitInput,
};
pub use crate::item::{Action, CauseKind, Item};
pub use crate::progress::Progress;
pub use crate::report::Report;
pub use crate::source::{ChartSource, Git, Patches, Source, ValuesSource};
pub use crate::stage::{BatchStage, OnFailure, Verify, VerifyInput};
pub use crate::view;
pub use slipway_policy::adoption::AdoptionSource;
pub use slipway_policy::batch::StackProgress;
pub use slipway_policy::bundle::ImageRewrite;
pub use slipway_policy::health::{HealthState as Readiness, Path as FieldPath, ReadinessRule};
pub use slipway_policy::identity::{Digest, Label, ObjectKey, ObjectName, StackRef};
pub use slipway_policy::record::{OperationOutcome, Revision, Undo, Verb};
pub use slipway_policy::report::left_behind::LeftBehind;
pub use slipway_policy::source::patch::Patch;
pub use slipway_policy::stack::labels::{LabelChange, Labels, StackSelector};
pub use slipway_policy::text::period::Period;

use temporalio_workflow::common::error::IncomingError;

impl Report {
    /// Returns the report in the `cause()` of a workflow's or an activity's failure, if it has one.
    pub fn in_cause(cause: Option<&IncomingError>) -> Option<Self> {
        match cause? {
            IncomingError::Application(failure) => failure.details().ok()?,
            IncomingError::Cancelled(cancellation) => cancellation.details().ok()?,
            _ => None,
        }
    }
}
