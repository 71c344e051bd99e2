//! A stage: its gate, its stacks, its soak and its verification, in that order.

use super::prepare::all;
use super::walk::{Forward, first_cause};
use super::{Fleet, Stop};
use crate::call::Retries;
use crate::gate::{Ending, await_answer};
use futures::future::{FutureExt, select_all};
use serde_json::json;
use slipway_contract::JsonWorkflow;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::stage::{
    DEFAULT_VERIFY_TIMEOUT, PassInput, PassOptions, PassStage, Soak, SoakInput, SoakOptions, Stage,
    Verify, VerifyInput,
};
use slipway_policy::batch::Standing;
use slipway_policy::identity::Digest;
use slipway_policy::period::Period;
use slipway_policy::text::{printable, shortened};
use temporalio_workflow::ChildWorkflowOptions;
use temporalio_workflow::common::error::IncomingError;

const ONE_LOOK: Period = Period::seconds(0);

impl Fleet<'_> {
    pub(super) async fn run_stages(&mut self) -> Result<(), Stop> {
        if self.board(|board| board.stages.is_empty()) {
            return self.run_stacks(&self.batch.members(None)).await;
        }
        let mut is_resuming = self.batch.continued.is_empty();
        for (index, stage) in self.batch.stages.clone().iter().enumerate() {
            let members = self.batch.members(Some(&stage.name));
            // Once one stage runs again, what the later ones have passed was passed beside other stacks.
            is_resuming &= members.iter().all(|at| self.result(*at).passed);
            match self.board(|board| board.stages[index].standing) {
                Standing::Succeeded => continue,
                _ if is_resuming => self.set_standing(index, Standing::Succeeded, "passed earlier"),
                standing => {
                    if standing == Standing::Pending {
                        self.begin(index, stage).await?;
                    }
                    self.run_stage(index, stage, &members).await?;
                }
            }
        }
        Ok(())
    }

    async fn run_stacks(&mut self, members: &[usize]) -> Result<(), Stop> {
        self.walk(&Forward, members).await;
        if !self.startable(&Forward, members, 1).is_empty() {
            return Err(Stop::Full);
        }
        let is_done = self
            .board(|it| members.iter().all(|at| it.stacks[*at].standing == Standing::Succeeded));
        if is_done { Ok(()) } else { Err(Stop::Failed(None)) }
    }

    fn set_standing(&self, index: usize, standing: Standing, reason: &str) {
        self.board_mut(|board| {
            let stage = &mut board.stages[index];
            (stage.standing, stage.reason, board.phase) = (standing, reason.to_owned(), None);
        });
    }

    fn enter(&self, phase: String) {
        self.note(&phase);
        self.ctx.set_current_details(phase.clone());
        self.board_mut(|board| board.phase = Some(phase));
    }

    fn fail(&self, index: usize, failure: Failure) -> Stop {
        let failure = if self.is_cancelled() { Failure::cancelled() } else { failure };
        self.set_standing(index, Standing::Failed, &failure.message);
        let code = match failure.code {
            Code::Cancelled | Code::GateRejected | Code::GateExpired => failure.code,
            _ => Code::BatchFailed,
        };
        let failure =
            Failure { code, ..failure }.about(format!("stage {}", self.batch.stages[index].name));
        self.note(&failure.message);
        Stop::Failed(Some(failure))
    }

    /// The look at the stage before comes after the gate, which may have waited for days.
    async fn begin(&mut self, index: usize, stage: &Stage) -> Result<(), Stop> {
        if stage.gated {
            self.enter(format!("stage {} waits for approval", stage.name));
            let gate = Digest::of(json!([self.ctx.run_id(), stage.name]).to_string().as_bytes());
            let Ending { approval, said, refusal } =
                await_answer(self.ctx, &gate, stage.gate_timeout).await;
            self.board_mut(|board| board.stages[index].approval = approval);
            if let Some(code) = refusal {
                return Err(self.fail(index, code.because(said)));
            }
            self.note(format!("stage {} was {said}", stage.name));
        }
        if let Some(before) = index.checked_sub(1) {
            let name = &self.batch.stages[before].name;
            self.board_mut(|board| {
                board.phase = Some(format!("checking that stage {name} is still ready"))
            });
            let watched = self.watch(&self.batch.members(Some(name)), ONE_LOOK).await;
            watched.map_err(|failure| self.fail(before, failure))?;
        }
        self.set_standing(index, Standing::Running, "");
        self.note(format!("stage {} begins", stage.name));
        Ok(())
    }

    async fn run_stage(
        &mut self,
        index: usize,
        stage: &Stage,
        members: &[usize],
    ) -> Result<(), Stop> {
        if let Err(stop) = self.run_stacks(members).await {
            let failed = members
                .iter()
                .map(|at| self.result(*at))
                .filter(|it| it.standing == Standing::Failed);
            let failed = slipway_policy::text::some_of(failed);
            return Err(match stop {
                Stop::Full => Stop::Full,
                Stop::Failed(_) => {
                    self.fail(index, Code::BatchFailed.because(format!("{failed} failed")))
                }
            });
        }
        if let Some(length) = stage.soak {
            self.enter(format!("stage {} soaks for {length}", stage.name));
        }
        if stage.soak.is_some() || stage.verify.is_some() {
            let watched = self.watch(members, stage.soak.unwrap_or(ONE_LOOK)).await;
            watched.map_err(|failure| self.fail(index, failure))?;
        }
        if let Some(verify) = &stage.verify {
            let verified = self.verify(index, stage, verify, members).await;
            verified.map_err(|failure| self.fail(index, failure))?;
        }
        self.note_passed(stage, members).await;
        self.set_standing(index, Standing::Succeeded, "");
        self.note(format!("stage {} has passed", stage.name));
        Ok(())
    }

    fn target(&self, stack: usize) -> Result<Target, Failure> {
        Ok(self.batch.stacks[stack].deploy()?.target)
    }

    /// Ends with the first stack that does not stay ready with this release.
    async fn watch(&self, members: &[usize], length: Period) -> Result<(), Failure> {
        let others = self.ctx.cancellation_token().child_token();
        let one = async |at: usize| {
            let (deploy, result) = (self.batch.stacks[at].deploy()?, self.result(at));
            let options =
                SoakOptions { bundle: result.bundle.clone(), length, grace: deploy.patience.grace };
            let mut calling =
                self.calling(format!("watch {result}"), self.queue_of(at), Retries::Endless);
            calling.cancellation = Some(others.clone());
            let soaked = calling
                .run::<Soak, _>(self.ctx, &SoakInput { target: deploy.target, options })
                .await;
            let Some(failure) = soaked.err().and_then(|report| report.error) else { return Ok(()) };
            if failure.code != Code::Cancelled {
                self.board_mut(|board| {
                    let stack = &mut board.stacks[at];
                    (stack.standing, stack.passed, stack.reason) =
                        (Standing::Failed, false, first_cause(&failure));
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
        stage: &Stage,
        verify: &Verify,
        members: &[usize],
    ) -> Result<(), Failure> {
        let Verify { workflow, task_queue, timeout } = verify;
        let (id, timeout) = (
            self.child_id(stage.name.as_str(), "verify", index),
            timeout.unwrap_or(DEFAULT_VERIFY_TIMEOUT),
        );
        self.enter(format!(
            "stage {} waits for {workflow} on task queue {task_queue}, as workflow {id}",
            stage.name
        ));
        let input = VerifyInput {
            stage: stage.name.clone(),
            stacks: members.iter().map(|at| self.result(*at)).collect(),
        };
        let options = ChildWorkflowOptions::builder()
            .workflow_id(id)
            .task_queue(task_queue.clone())
            .execution_timeout(timeout.max(Period::seconds(1)).0);
        let failed = |cause: Option<&IncomingError>, error: &dyn std::fmt::Display| {
            let why = match cause {
                Some(IncomingError::Timeout(_)) => format!("it did not end within {timeout}"),
                Some(cause) => cause.to_string(),
                None => error.to_string(),
            };
            Code::BatchFailed.because(format!(
                "{workflow} did not succeed: {}",
                shortened(&printable(&why), 1000)
            ))
        };
        let started = self.ctx.start_child_workflow(
            JsonWorkflow(workflow.clone()),
            json!(input),
            options.build(),
        );
        let child = started.await.map_err(|error| failed(error.cause(), &error))?;
        child.result().await.map(drop).map_err(|error| failed(error.cause(), &error))
    }

    /// A record that cannot be told costs only a repeat of the stage's checks at a resume.
    async fn note_passed(&self, stage: &Stage, members: &[usize]) {
        let one = async |at: usize| {
            self.board_mut(|board| board.stacks[at].passed = true);
            let (target, result) = (self.target(at).ok()?, self.result(at));
            let options = PassOptions { bundle: result.bundle.clone()?, stage: stage.name.clone() };
            let calling = self.calling(
                format!("note that {result} has passed"),
                self.queue_of(at),
                Retries::Few,
            );
            calling.run::<PassStage, _>(self.ctx, &PassInput { target, options }).await.ok()
        };
        all(members.iter().map(|at| one(*at).boxed_local()).collect()).await;
    }
}
