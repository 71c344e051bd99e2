//! The workflows that change stacks, and the messages that they take.

use crate::answerer::Answerer;
use crate::batch::StatusBoard;
use crate::gate::GateState;
use serde_json::Value;
use slipway_contract::profile::Profile;
use slipway_contract::progress::Progress;
use slipway_contract::report::Report;
use slipway_contract::step::Restart;
use slipway_contract::{UpdateArgument, WorkflowArgument};
use slipway_policy::record::Verb;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_workflow::{
    ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext, WorkflowContextView,
    WorkflowResult, WorkflowTermination,
};

#[derive(Default)]
pub struct WorkflowState {
    /// The timeouts and retries of activities. They may differ between workers, so nothing may
    /// branch on them.
    pub profile: Profile,
    pub progress: Progress,
    pub gate: GateState,
    pub answerer: Answerer,
    /// When the workflow was started, on whichever task queue.
    pub asked_at: Option<jiff::Timestamp>,
    /// Names the operation, its timers and its children. See [`crate::reset::original_run_id`].
    pub original_run_id: String,
    /// The workflow to continue as, once a reset has put this one behind its stack's record.
    pub restart: Option<Restart>,
    /// The status of a batch's stacks and stages. It is empty in other workflows.
    pub board: StatusBoard,
}

pub trait OperationWorkflow: AsRef<WorkflowState> + AsMut<WorkflowState> + Sized + 'static {
    /// Continues the workflow as new, with `input`.
    fn continue_as_new(
        ctx: &WorkflowContext<Self>,
        input: Value,
        options: ContinueAsNewOptions,
    ) -> WorkflowTermination;
}

/// Lets a workflow that began before format 3 replay with a field that its input no longer has.
pub fn drop_retired_field<W>(ctx: &WorkflowContext<W>, input: &mut Value, name: &str) {
    if let Some(fields) = input.as_object_mut()
        && fields.contains_key(name)
        && !ctx.patched("retired-fields")
    {
        fields.remove(name);
    }
}

type ValidatorResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

macro_rules! operation {
    ($type:ident, $name:literal, |$ctx:ident, $input:ident| $body:expr) => {
        #[workflow]
        #[derive(Default)]
        pub struct $type(WorkflowState);

        impl $type {
            pub fn new(profile: Profile, answerer: Answerer) -> Self {
                Self(WorkflowState { profile, answerer, ..WorkflowState::default() })
            }
        }

        impl OperationWorkflow for $type {
            fn continue_as_new(
                ctx: &WorkflowContext<Self>,
                input: Value,
                options: ContinueAsNewOptions,
            ) -> WorkflowTermination {
                let Err(termination) = ctx.continue_as_new(WorkflowArgument(input), options);
                termination
            }
        }

        impl AsRef<WorkflowState> for $type {
            fn as_ref(&self) -> &WorkflowState {
                &self.0
            }
        }

        impl AsMut<WorkflowState> for $type {
            fn as_mut(&mut self) -> &mut WorkflowState {
                &mut self.0
            }
        }

        #[workflow_methods]
        impl $type {
            #[run(name = $name)]
            pub async fn run(
                ctx: &mut WorkflowContext<Self>,
                input: WorkflowArgument,
            ) -> WorkflowResult<Report> {
                let $ctx = &*ctx;
                let $input = input;
                $body
            }

            #[query(name = "progress")]
            pub fn progress(&self, _ctx: &WorkflowContextView) -> Progress {
                self.0.board.add_to(self.0.progress.clone())
            }

            #[update_validator(approve)]
            fn may_approve(
                &self,
                _ctx: &WorkflowContextView,
                answer: &UpdateArgument,
            ) -> ValidatorResult {
                self.0.answerer.check(true)?;
                Ok(self.0.gate.validate(answer)?)
            }

            #[update(name = "approve")]
            pub fn approve(
                &mut self,
                _ctx: &mut SyncWorkflowContext<Self>,
                answer: UpdateArgument,
            ) -> Value {
                self.0.gate.answer(answer, true)
            }

            #[update_validator(reject)]
            fn may_reject(
                &self,
                _ctx: &WorkflowContextView,
                answer: &UpdateArgument,
            ) -> ValidatorResult {
                self.0.answerer.check(false)?;
                Ok(self.0.gate.validate(answer)?)
            }

            #[update(name = "reject")]
            pub fn reject(
                &mut self,
                _ctx: &mut SyncWorkflowContext<Self>,
                answer: UpdateArgument,
            ) -> Value {
                self.0.gate.answer(answer, false)
            }

            #[signal(name = "supersede")]
            pub fn supersede(
                &mut self,
                _ctx: &mut SyncWorkflowContext<Self>,
                _by: WorkflowArgument,
            ) {
                self.0.gate = GateState::Superseded;
            }
        }
    };
}

/// Declares the workflow of an operation on one stack, which first moves to its context's task
/// queue.
macro_rules! on_one_stack {
    ($type:ident, $name:literal, $verb:ident, $body:path) => {
        operation!($type, $name, |ctx, input| {
            let operation = stringify!($type).to_lowercase();
            let mut input = input;
            let asked_at = crate::queue::take_asked_at(ctx, &mut input.0);
            ctx.state_mut(|workflow| workflow.0.asked_at = asked_at);
            if let Some(queue) =
                crate::queue::begin(ctx, (&operation, Verb::$verb), &input.0, |it| &mut it.0)
                    .await?
            {
                let options = ContinueAsNewOptions::builder().task_queue(queue).build();
                input.0[slipway_contract::step::ASKED_AT] = serde_json::json!(asked_at);
                match ctx.continue_as_new(input, options)? {}
            }
            let ending = $body(ctx, input.0).await;
            match ctx.state_mut(|workflow| workflow.0.restart.take()) {
                Some(Restart { workflow, input }) if !ctx.cancellation_token().is_cancelled() => {
                    let options = ContinueAsNewOptions::builder().workflow_type(workflow).build();
                    match ctx.continue_as_new(WorkflowArgument(input), options)? {}
                }
                _ => ending,
            }
        });
    };
}

on_one_stack!(Deploy, "slipway.Deploy", Deploy, crate::deploy::deploy);
on_one_stack!(Plan, "slipway.Plan", Plan, crate::deploy::plan);
on_one_stack!(Teardown, "slipway.Teardown", Teardown, crate::selection::teardown);
on_one_stack!(Adopt, "slipway.Adopt", Adopt, crate::adopt::adopt);
on_one_stack!(Test, "slipway.Test", Test, crate::test::test);
on_one_stack!(Retry, "slipway.Retry", Deploy, crate::repeat::retry);
on_one_stack!(Rollback, "slipway.Rollback", Deploy, crate::repeat::rollback);
on_one_stack!(Restore, "slipway.Restore", Deploy, crate::repeat::restore);
operation!(Batch, "slipway.Batch", |ctx, input| crate::batch::batch(ctx, input.0).await);
