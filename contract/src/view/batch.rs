//! The one-line summary of a running batch.

use crate::progress::Progress;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::identity::Label;
use slipway_policy::record::OperationOutcome;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BatchRow {
    pub workflow_id: String,
    /// The batch's state: `running`, or `awaiting-approval` at a stage's gate.
    pub outcome: OperationOutcome,
    /// The stage that the batch is in, or waits to begin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Label>,
    pub phase: String,
    /// How many of the batch's stacks have ended.
    pub done: usize,
    pub total: usize,
}

impl BatchRow {
    /// Summarises a batch. `progress` is `None` if no worker has answered for it.
    pub fn new(workflow_id: &str, progress: Option<&Progress>) -> Self {
        let silent =
            Progress { phase: "no worker answers for it".to_owned(), ..Progress::default() };
        let Progress { gate, stage, phase, done, total, .. } = progress.unwrap_or(&silent);
        Self {
            workflow_id: workflow_id.to_owned(),
            outcome: if gate.is_some() {
                OperationOutcome::AwaitingApproval
            } else {
                OperationOutcome::Running
            },
            stage: stage.clone(),
            phase: phase.clone(),
            done: *done,
            total: *total,
        }
    }
}
