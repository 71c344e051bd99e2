//! The types that travel through Temporal as plain JSON: names, inputs, results and failures.
//!
//! A Rust caller needs only [`api`].

pub mod activity;
pub mod answer;
pub mod api;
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
pub mod nexus;
pub mod notification;
mod outside_text;
pub mod preparation;
pub mod profile;
pub mod progress;
pub mod record;
pub mod remedy;
pub mod report;
pub mod schema;
pub mod settings;
pub mod source;
pub mod span_attribute;
pub mod stage;
pub mod step;
pub mod view;

pub use argument::{
    JsonWorkflow, NamedWorkflow, UpdateArgument, WorkflowArgument, codec_encoding, missing_codec,
};
pub use compose::{Input, parse};

/// The names of the workflows, and of the messages that they take.
pub mod workflow {
    pub const DEPLOY: &str = "slipway.Deploy";
    pub const PLAN: &str = "slipway.Plan";
    pub const TEARDOWN: &str = "slipway.Teardown";
    pub const TEST: &str = "slipway.Test";
    pub const ADOPT: &str = "slipway.Adopt";
    pub const BATCH: &str = "slipway.Batch";
    pub const RETRY: &str = "slipway.Retry";
    pub const ROLLBACK: &str = "slipway.Rollback";
    pub const RESTORE: &str = "slipway.Restore";
    pub const EXPIRE: &str = "slipway.Expire";
    pub const NOTIFY: &str = "slipway.Notify";
    pub const PROGRESS: &str = "progress";
    pub const APPROVE: &str = "approve";
    pub const REJECT: &str = "reject";
    pub const SUPERSEDE: &str = "supersede";
}
