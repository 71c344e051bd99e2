//! Prepares a stack's deploy when its turn comes. A stack that depends on others is rendered only
//! then, once they are deployed.

use super::child::random_part;
use super::{BatchRun, note};
use crate::call::{CallOptions, CallRetries};
use crate::operation::Batch;
use serde_json::Value;
use slipway_contract::Input;
use slipway_contract::batch::{BatchStack, RenderState};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::preparation::{Preparation, PrepareBatch, PrepareInput};
use slipway_contract::remedy::Remedy;
use slipway_contract::source::Source;
use slipway_policy::text::period::Period;
use temporalio_workflow::WorkflowContext;

pub struct DeployTurn {
    at: usize,
    stack: BatchStack,
    /// The input of the activity that renders the stack. `None` if it needs no preparing.
    preparation: Option<PrepareInput>,
    queue: Option<(String, Period)>,
    /// Whether a person can be asked again, if the stack is no longer what was approved.
    can_ask_again: bool,
    joins_release: bool,
}

impl BatchRun<'_> {
    pub(super) fn turn(&self, at: usize) -> DeployTurn {
        let mut stack = self.batch.stacks[at].clone();
        stack.deploy.options.membership = self.batch.membership(&stack);
        // In a history from before `batch-files`, the stacks that had started have no such step.
        let prepares =
            stack.needs_preparing() && (self.has_turns || self.ctx.patched(&format!("turn-{at}")));
        let is_gated =
            self.batch.stages.iter().any(|it| it.gated && Some(&it.name) == stack.stage.as_ref());
        DeployTurn {
            at,
            stack,
            preparation: prepares.then(|| PrepareInput {
                work: self.batch.work(&[at], &[Preparation::Pin], |_| false),
            }),
            queue: self.queue_of(at).map(|queue| (queue.to_owned(), self.queue_timeout)),
            can_ask_again: is_gated && !self.worker.is_embedded,
            joins_release: !self.is_legacy,
        }
    }
}

impl DeployTurn {
    /// Prepares the stack if need be, and returns the input of its deploy.
    pub async fn into_input(mut self, ctx: &WorkflowContext<Batch>) -> Result<Value, Failure> {
        if let Some(input) = self.preparation.take() {
            self.prepare(ctx, &input).await?;
        }
        let BatchStack { mut deploy, state, .. } = self.stack;
        deploy.options.depends_on = state.dependencies;
        if self.joins_release {
            // Neither a reset nor a continue-as-new changes this id. A resumed stack keeps its own.
            let own = random_part(ctx.info().first_execution_run_id()).to_owned();
            let join = |workflow: &mut Batch| {
                workflow.as_mut().board.stacks[self.at].release.get_or_insert(own).clone()
            };
            deploy.options.batch_release = Some(ctx.state_mut(join));
        }
        Ok(deploy.to_json())
    }

    async fn prepare(
        &mut self,
        ctx: &WorkflowContext<Batch>,
        input: &PrepareInput,
    ) -> Result<(), Failure> {
        let name = self.stack.name().clone();
        let profile = ctx.state(|workflow| workflow.as_ref().profile);
        let calling = CallOptions {
            queue: self.queue.as_ref().map(|(queue, timeout)| (queue.as_str(), *timeout)),
            ..CallOptions::new(format!("prepare {name}"), profile, CallRetries::Profile)
        };
        let prepared = calling.run::<PrepareBatch, _>(ctx, input).await;
        let mut prepared =
            prepared.map_err(|report| report.error.unwrap_or_else(Failure::cancelled))?;
        let pin = prepared.pop().and_then(|prepared| prepared.pin);
        let pin = pin.ok_or_else(|| Code::Rejected.because("the worker has prepared nothing"))?;
        let is_as_planned = match (self.stack.state.rendering, &self.stack.deploy.manifests.source)
        {
            (RenderState::Final, _) => true,
            (RenderState::Provisional, Source::Bundle(planned)) => {
                pin.bundle.as_ref() == Some(planned)
            }
            _ => false,
        };
        self.stack.pin(pin);
        let deploy = &mut self.stack.deploy;
        if is_as_planned || deploy.options.approved.is_none() {
            return Ok(());
        }
        let differs = format!(
            "{name} differs from its provisional plan, now that its dependencies are deployed"
        );
        if !self.can_ask_again {
            return Err(Code::StalePlan.because(format!("{differs}; plan the batch again")));
        }
        deploy.options.approved = None;
        deploy.options.gated = true;
        note(ctx, format!("{differs}; it waits for `{}`", Remedy::Approve.command(&deploy.target)));
        Ok(())
    }
}
