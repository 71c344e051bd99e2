//! Runs a batch's child workflows, also across a reset.
//!
//! A reset leaves a child in one of three ways:
//!
//! - It was started before the point of the reset. Temporal hands it over to the new run.
//! - It was started after that point, and still runs. Its successor takes another id, and waits its
//!   turn on the stack.
//! - It ended while the batch was closed, as when both were terminated. Temporal never tells the
//!   new run, so [`watch_for_resets`] does, and the child is started again.

use crate::operation::Batch;
use crate::reset::already_exists;
use crate::run::report_in;
use serde_json::Value;
use slipway_contract::activity::{AwaitReset, ResetRun};
use slipway_contract::report::Report;
use slipway_contract::{JsonWorkflow, WorkflowArgument, parse};
use std::convert::Infallible;
use std::time::Duration;
use temporalio_workflow::common::error::IncomingError;
use temporalio_workflow::{
    ActivityOptions, ChildWorkflowExecutionError, ChildWorkflowOptions, ChildWorkflowStartError,
    StartedChildWorkflow, WaitConditionOptions, WorkflowCancellationToken, WorkflowContext, select,
};

pub struct ChildWorkflowSpec {
    pub workflow: String,
    pub input: Value,
    /// The stack or the stage, and what is done to it. The workflow id begins with this.
    pub subject: String,
    /// The position of that stack or stage.
    pub index: usize,
    pub options: ChildWorkflowOptions,
}

pub struct RunningChild {
    pub id: String,
    child: ChildWorkflowSpec,
    handle: StartedChildWorkflow<JsonWorkflow>,
}

#[derive(Debug)]
pub enum ChildError {
    NotStarted(ChildWorkflowStartError),
    Failed(ChildWorkflowExecutionError),
}

impl ChildError {
    pub fn cause(&self) -> Option<&IncomingError> {
        match self {
            Self::NotStarted(error) => error.cause(),
            Self::Failed(error) => error.cause(),
        }
    }
}

impl std::fmt::Display for ChildError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotStarted(error) => error.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

/// Returns the last group of a UUID, which is random in every version.
pub fn random_part(uuid: &str) -> &str {
    uuid.rsplit('-').next().unwrap_or_default()
}

impl ChildWorkflowSpec {
    /// Returns the workflow id that the child gets, unless that is taken.
    pub fn id(&self, ctx: &WorkflowContext<Batch>) -> String {
        ctx.state(|workflow| self.id_from(&workflow.as_ref().original_run_id))
    }

    fn id_from(&self, uuid: &str) -> String {
        format!("{}-{}-{}", self.subject, random_part(uuid), self.index)
    }

    pub async fn start(self, ctx: &WorkflowContext<Batch>) -> Result<RunningChild, ChildError> {
        let id = self.id(ctx);
        self.start_as(ctx, id).await
    }

    async fn start_as(
        self,
        ctx: &WorkflowContext<Batch>,
        mut id: String,
    ) -> Result<RunningChild, ChildError> {
        loop {
            let mut options = self.options.clone();
            options.workflow_id = Some(id.clone());
            let workflow = JsonWorkflow(self.workflow.clone());
            match ctx.start_child_workflow(workflow, self.input.clone(), options).await {
                Ok(handle) => return Ok(RunningChild { id, child: self, handle }),
                Err(error) if already_exists(&error) => id = self.id_from(&ctx.uuid4()),
                Err(error) => return Err(ChildError::NotStarted(error)),
            }
        }
    }
}

impl RunningChild {
    pub async fn result(mut self, ctx: &WorkflowContext<Batch>) -> Result<Value, ChildError> {
        loop {
            let Self { id, child, handle } = self;
            let is_lost = |workflow: &Batch| workflow.as_ref().board.lost_children.contains(&id);
            let detached = WaitConditionOptions::builder()
                .cancellation_token(WorkflowCancellationToken::new())
                .build();
            select! {
                result = handle.result() => {
                    return result.map(|WorkflowArgument(json)| json).map_err(ChildError::Failed);
                }
                _ = ctx.wait_condition_with_options(is_lost, detached) => {}
            }
            ctx.state_mut(|workflow| workflow.as_mut().board.lost_children.remove(&id));
            self = child.start_as(ctx, id).await?;
        }
    }
}

/// Notes the children whose results each reset has lost, for as long as the batch runs.
pub async fn watch_for_resets(ctx: &WorkflowContext<Batch>) -> Infallible {
    let mut known_run = ctx.state(|workflow| workflow.as_ref().original_run_id.clone());
    loop {
        let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(120))
            .cancellation_token(WorkflowCancellationToken::new())
            .summary("wait for a reset".to_owned());
        let reset = ctx.execute_activity(AwaitReset, known_run.clone(), options.build()).await;
        if let Ok(ResetRun { run_id, closed_children }) = reset {
            known_run = run_id;
            ctx.state_mut(|workflow| workflow.as_mut().board.lost_children.extend(closed_children));
        }
    }
}

/// The report of a stack's workflow, and its size in the history.
pub struct ChildReport {
    pub report: Report,
    /// Measures the JSON that the child sent, and not the `Report` that this version makes of it.
    pub recorded_bytes: usize,
}

impl From<Result<Value, ChildError>> for ChildReport {
    fn from(result: Result<Value, ChildError>) -> Self {
        let (report, recorded) = match result {
            Ok(json) => (parse(&json).unwrap_or_else(|it| Report::failed(None, it)), Some(json)),
            Err(error) => (report_in(error.cause(), &error), details(error.cause())),
        };
        Self { report, recorded_bytes: recorded.map_or(0, |json| json.to_string().len()) }
    }
}

fn details(cause: Option<&IncomingError>) -> Option<Value> {
    match cause? {
        IncomingError::Application(failure) => failure.details().ok()?,
        IncomingError::Cancelled(cancellation) => cancellation.details().ok()?,
        _ => None,
    }
}
