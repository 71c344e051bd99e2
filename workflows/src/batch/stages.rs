//! Runs a batch's stages. Each has its gate, its stacks, its soak and its verification, in order.

use super::approval::ShownPlans;
use super::child::{ChildError, ChildWorkflowSpec};
use super::walk::{ForwardWalk, first_cause};
use super::{BatchRun, BatchStop};
use crate::call::CallRetries;
use futures::future::{FutureExt, select_all};
use serde_json::json;
use slipway_contract::batch::BatchHalt;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::stage::{
    BatchStage, DEFAULT_VERIFY_TIMEOUT, Soak, SoakInput, SoakOptions, Verify, VerifyInput,
};
use slipway_policy::batch::StackProgress;
use slipway_policy::text::period::Period;
use slipway_policy::text::{printable, shortened};
use temporalio_workflow::ChildWorkflowOptions;
use temporalio_workflow::common::error::IncomingError;

const NO_SOAK: Period = Period::seconds(0);

impl BatchRun<'_> {
    pub(super) async fn run_stages(&mut self) -> Result<(), BatchStop> {
        if self.board(|board| board.stages.is_empty()) {
            return self.run_stacks(&self.batch.members(None)).await;
        }
        if self.batch.continued.is_empty() {
            for index in 0..self.stages_passed_earlier() {
                self.set_standing(index, StackProgress::Succeeded, "passed earlier");
            }
        }
        for (index, stage) in self.batch.stages.clone().iter().enumerate() {
            match self.board(|board| board.stages[index].standing) {
                StackProgress::Succeeded => continue,
                StackProgress::Pending if self.should_continue_as_new(0) => {
                    return Err(BatchStop::Full);
                }
                StackProgress::Pending => self.begin(index, stage).await?,
                _ => {}
            }
            self.run_stage(index, stage, &self.batch.members(Some(&stage.name))).await?;
            self.length.stages += 1;
        }
        Ok(())
    }

    async fn run_stacks(&mut self, members: &[usize]) -> Result<(), BatchStop> {
        self.walk(&ForwardWalk, members).await?;
        let is_done = self.board(|it| {
            members.iter().all(|at| it.stacks[*at].standing == StackProgress::Succeeded)
        });
        if is_done { Ok(()) } else { Err(BatchStop::Halted(BatchHalt::StacksFailed)) }
    }

    fn set_standing(&self, index: usize, standing: StackProgress, reason: &str) {
        self.board_mut(|board| {
            let stage = &mut board.stages[index];
            stage.standing = standing;
            stage.reason = reason.to_owned();
            board.phase = None;
        });
    }

    pub(super) fn enter_phase(&self, phase: String) {
        self.note(&phase);
        self.ctx.set_current_details(phase.clone());
        self.board_mut(|board| board.phase = Some(phase));
    }

    fn fail(&self, index: usize, failure: Failure) -> BatchStop {
        let failure = if self.is_cancelled() { Failure::cancelled() } else { failure };
        self.set_standing(index, StackProgress::Failed, &failure.message);
        let code = match failure.code {
            Code::Cancelled | Code::GateRejected | Code::GateExpired | Code::StalePlan => {
                failure.code
            }
            _ => Code::BatchFailed,
        };
        let failure =
            Failure { code, ..failure }.about(format!("stage {}", self.batch.stages[index].name));
        self.note(&failure.message);
        BatchStop::Halted(BatchHalt::StageFailed(failure))
    }

    /// Passes the stage's gate, and then checks that the stage before is still ready. The check
    /// comes second, since the gate may have waited for days.
    async fn begin(&mut self, index: usize, stage: &BatchStage) -> Result<(), BatchStop> {
        let mut approved = ShownPlans::new();
        if stage.gated {
            let answer = self.ask_approval(index, stage).await;
            approved = answer.map_err(|failure| self.fail(index, failure))?;
        }
        if let Some(before) = index.checked_sub(1) {
            let name = &self.batch.stages[before].name;
            self.board_mut(|board| {
                board.phase = Some(format!("checking that stage {name} is still ready"))
            });
            let watched = self.soak(&self.batch.members(Some(name)), NO_SOAK).await;
            watched.map_err(|failure| self.fail(before, failure))?;
        }
        if !approved.is_empty() {
            let phase = format!("checking that the plans of stage {} still hold", stage.name);
            self.board_mut(|board| board.phase = Some(phase));
            let held = self.confirm_plans(approved).await;
            held.map_err(|failure| self.fail(index, failure))?;
        }
        self.set_standing(index, StackProgress::Running, "");
        self.note(format!("stage {} begins", stage.name));
        Ok(())
    }

    async fn run_stage(
        &mut self,
        index: usize,
        stage: &BatchStage,
        members: &[usize],
    ) -> Result<(), BatchStop> {
        if let Err(stop) = self.run_stacks(members).await {
            let failed = members
                .iter()
                .map(|at| self.result(*at))
                .filter(|it| it.standing == StackProgress::Failed);
            let failed = slipway_policy::text::short_list(failed);
            return Err(match stop {
                BatchStop::Full => BatchStop::Full,
                BatchStop::Halted(_) => {
                    self.fail(index, Code::BatchFailed.because(format!("{failed} failed")))
                }
            });
        }
        if self.should_continue_as_new(0) {
            return Err(BatchStop::Full);
        }
        if let Some(length) = stage.soak {
            self.enter_phase(format!("stage {} soaks for {length}", stage.name));
        }
        if stage.soak.is_some() || stage.verify.is_some() {
            let watched = self.soak(members, stage.soak.unwrap_or(NO_SOAK)).await;
            watched.map_err(|failure| self.fail(index, failure))?;
        }
        if let Some(verify) = &stage.verify {
            let verified = self.verify(index, stage, verify, members).await;
            verified.map_err(|failure| self.fail(index, failure))?;
        }
        self.note_passed(stage, members).await;
        self.set_standing(index, StackProgress::Succeeded, "");
        self.note(format!("stage {} has passed", stage.name));
        Ok(())
    }

    /// Soaks the stacks for `length`. Fails as soon as one does not stay ready with this release.
    async fn soak(&self, members: &[usize], length: Period) -> Result<(), Failure> {
        let others = self.ctx.cancellation_token().child_token();
        let one = async |at: usize| {
            let deploy = self.batch.stacks[at].deploy.clone();
            let result = self.result(at);
            let options = SoakOptions {
                bundle: result.bundle.clone(),
                length,
                grace: deploy.wait_options.grace,
            };
            let mut calling = self.call_options(
                format!("watch {result}"),
                self.queue_of(at),
                CallRetries::Endless,
            );
            calling.cancellation = Some(others.clone());
            let soaked = calling
                .run::<Soak, _>(self.ctx, &SoakInput { target: deploy.target, options })
                .await;
            let Some(failure) = soaked.err().and_then(|report| report.error) else { return Ok(()) };
            if failure.code != Code::Cancelled {
                self.board_mut(|board| {
                    let stack = &mut board.stacks[at];
                    stack.standing = StackProgress::Failed;
                    stack.reason = first_cause(&failure);
                    stack.revoke_pass();
                    board.note_failure(at, &failure);
                });
            }
            Err(failure.about(result))
        };
        let mut open: Vec<_> = members.iter().map(|at| one(*at).boxed_local()).collect();
        while !open.is_empty() {
            let (result, _, rest) = select_all(open).await;
            open = rest;
            result.inspect_err(|_| others.cancel())?;
        }
        Ok(())
    }

    async fn verify(
        &self,
        index: usize,
        stage: &BatchStage,
        verify: &Verify,
        members: &[usize],
    ) -> Result<(), Failure> {
        let Verify { workflow, task_queue, timeout } = verify;
        let timeout = timeout.unwrap_or(DEFAULT_VERIFY_TIMEOUT);
        let input = VerifyInput {
            stage: stage.name.clone(),
            stacks: members.iter().map(|at| self.result(*at)).collect(),
        };
        let options = ChildWorkflowOptions::builder()
            .task_queue(task_queue.clone())
            .execution_timeout(timeout.max(Period::seconds(1)).0);
        let failed = |error: ChildError| {
            let why = match error.cause() {
                Some(IncomingError::Timeout(_)) => format!("it did not end within {timeout}"),
                Some(cause) => cause.to_string(),
                None => error.to_string(),
            };
            Code::BatchFailed.because(format!(
                "{workflow} did not succeed: {}",
                shortened(&printable(&why), 1000)
            ))
        };
        let child = ChildWorkflowSpec {
            workflow: workflow.clone(),
            input: json!(input),
            subject: format!("{}-verify", stage.name),
            index,
            options: options.build(),
        };
        let running = child.start(self.ctx).await.map_err(failed)?;
        self.enter_phase(format!(
            "stage {} waits for {workflow} on task queue {task_queue}, as workflow {}",
            stage.name, running.id
        ));
        running.result(self.ctx).await.map(drop).map_err(failed)
    }
}
