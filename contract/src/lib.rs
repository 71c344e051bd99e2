//! What crosses Temporal: names, inputs, results and failures, as plain JSON.

pub mod activity;
mod argument;
pub mod batch;
pub mod call;
mod cap;
pub mod command;
mod compose;
pub mod extension;
pub mod failure;
pub mod input;
pub mod item;
pub mod preparation;
pub mod profile;
pub mod progress;
pub mod record;
pub mod remedy;
pub mod report;
pub mod settings;
pub mod source;
pub mod stage;
pub mod step;
pub mod view;

pub use argument::{
    Argument, JsonWorkflow, NamedWorkflow, UpdateArgument, codec_encoding, missing_codec,
};
pub use compose::{Input, parse};

/// Attributes of spans.
pub mod span_attribute {
    pub const STACK: &str = "slipway.stack";
    pub const CONTEXT: &str = "slipway.context";
    pub const CALLER: &str = "slipway.caller";
    pub const PREVIEW: &str = "slipway.preview";
    /// On a span of Temporal's own, until the worker makes it that span's status.
    pub const DIAGNOSIS: &str = "slipway.diagnosis";
}

/// The names of the workflows, and of the messages that they take.
pub mod workflow {
    pub const DEPLOY: &str = "slipway.Deploy";
    pub const PLAN: &str = "slipway.Plan";
    pub const TEARDOWN: &str = "slipway.Teardown";
    pub const BATCH: &str = "slipway.Batch";
    pub const RETRY: &str = "slipway.Retry";
    pub const ROLLBACK: &str = "slipway.Rollback";
    pub const RESTORE: &str = "slipway.Restore";
    pub const EXPIRE: &str = "slipway.Expire";
    pub const PROGRESS: &str = "progress";
    pub const APPROVE: &str = "approve";
    pub const REJECT: &str = "reject";
    pub const SUPERSEDE: &str = "supersede";
}
