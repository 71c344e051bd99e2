//! Rolls back the stacks that a failed batch has changed, last first.
//!
//! Each is a `slipway.Rollback` with `undo`, which decides from the stack's own record. So it is
//! right even for a deploy whose result was lost, or that an earlier run of the release made.

use super::walk::{ChildInput, WalkDirection, first_cause, ready};
use super::{BatchRun, BatchStop};
use slipway_contract::batch::StackResult;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyFlags, DeployInput, RollbackInput, RollbackOptions};
use slipway_contract::report::Report;
use slipway_contract::workflow;
use slipway_policy::batch::{StackGraph, StackProgress};
use slipway_policy::record::{FailureOrigin, RevisionFailure, Undo};
use slipway_policy::text::{short_list, shortened};

struct RollbackWalk(StackGraph);

impl WalkDirection for RollbackWalk {
    const ENDED_LEGACY_RUNS: bool = false;

    fn graph<'a>(&'a self, _: &'a BatchRun) -> &'a StackGraph {
        &self.0
    }

    /// Counts every finished rollback as a success, so that one's failure holds up no other.
    fn standings(&self, fleet: &BatchRun) -> Vec<StackProgress> {
        let standing = |stack: &StackResult| match stack.rollback {
            Some(Undo::Pending) => StackProgress::Pending,
            Some(Undo::Running) => StackProgress::Running,
            _ => StackProgress::Succeeded,
        };
        fleet.board(|board| board.stacks.iter().map(standing).collect())
    }

    fn max_failures(&self, _: &BatchRun) -> usize {
        usize::MAX
    }

    fn child<'a>(
        &self,
        fleet: &BatchRun<'a>,
        stack: usize,
    ) -> (&'static str, &'static str, ChildInput<'a>) {
        let DeployInput { target, applying, wait_options, options, .. } =
            fleet.batch.stacks[stack].deploy.clone();
        let StackResult { release, workflow_id, stage, .. } = fleet.result(stack);
        // A stage's approval limits the deploy's deletes, but the rollback must prune what it
        // added.
        let is_stage_gated =
            fleet.batch.stages.iter().any(|it| it.gated && Some(&it.name) == stage.as_ref());
        let prunes_as_given = is_stage_gated && !options.has_gate() && options.expect.is_none();
        let options = RollbackOptions {
            undo: release.or(workflow_id),
            setback: fleet.rollback_cause(stack),
            prune: prunes_as_given.then_some(options.prune),
            no_wait: options.no_wait,
            message: Some(format!("batch {} failed", fleet.ctx.workflow_id())),
            ..RollbackOptions::default()
        };
        let applying = ApplyFlags {
            let_kro_delete: Vec::new(),
            rerun_failed_jobs: false,
            revert_edits: false,
            ..applying
        };
        (
            workflow::ROLLBACK,
            "rollback",
            ready(&RollbackInput { target, applying, wait_options, options }),
        )
    }

    fn started(&self, result: &mut StackResult, _: String) {
        result.rollback = Some(Undo::Running);
    }

    fn ended(&self, result: &mut StackResult, report: &Report) {
        let (undo, reason) = match (report.undo, &report.error) {
            (Some(undo @ Undo::PassedOver), _) => {
                (undo, "someone has deployed it or torn it down since".to_owned())
            }
            (Some(undo @ Undo::FirstDeploy), _) => {
                (undo, "it has no earlier good revision, and is left in place".to_owned())
            }
            (Some(undo), _) => (undo, "it has the manifests that it had before".to_owned()),
            (None, None) if !report.retained.is_empty() => {
                let stayed = report.retained.iter().map(|it| format!("{}: {}", it.key, it.reason));
                (Undo::RolledBack, format!("it left {}", short_list(stayed)))
            }
            (None, None) if report.would_prune.is_empty() => (Undo::RolledBack, String::new()),
            (None, None) => {
                let left = short_list(report.would_prune.iter().map(|item| &item.key));
                (Undo::RolledBack, format!("it does not prune, so it left in place: {left}"))
            }
            (None, Some(failure)) => match failure.code {
                Code::Superseded if report.revision.is_none() => {
                    (Undo::PassedOver, first_cause(failure))
                }
                Code::Unavailable => (Undo::Unreachable, first_cause(failure)),
                _ => (Undo::Failed, first_cause(failure)),
            },
        };
        result.rollback = Some(undo);
        result.rollback_reason = shortened(&reason, 200);
    }

    fn unreachable(&self, result: &mut StackResult, why: &Failure) {
        result.rollback = Some(Undo::Unreachable);
        result.rollback_reason.clone_from(&why.message);
    }
}

impl BatchRun<'_> {
    /// Says why a stack is rolled back. Returns `None` if its own record knows that better.
    fn rollback_cause(&self, stack: usize) -> Option<RevisionFailure> {
        let result = self.result(stack);
        if result.standing == StackProgress::Failed {
            return result
                .error
                .map(|failure| RevisionFailure::new(&failure, FailureOrigin::Stack));
        }
        let failed = self.board(|board| {
            short_list(board.stacks.iter().filter(|it| it.standing == StackProgress::Failed))
        });
        let why =
            self.stopped_by.as_ref().map_or(format!("{failed} failed"), |it| it.message.clone());
        let failure =
            Code::BatchFailed.because(why).about(format!("batch {}", self.ctx.workflow_id()));
        Some(RevisionFailure::new(&failure, FailureOrigin::Batch))
    }

    /// Rolls the stages back, last first. Returns `BatchStop::Full` if the batch must continue as new.
    pub(super) async fn roll_back(&mut self) -> Result<(), BatchStop> {
        let is_due = self.board_mut(|board| {
            for stack in &mut board.stacks {
                if stack.workflow_id.is_some() || stack.release.is_some() {
                    stack.rollback.get_or_insert(Undo::Pending);
                }
            }
            board.stacks.iter().any(|stack| stack.rollback.is_some())
        });
        if !is_due {
            return Ok(());
        }
        self.note("rolling back");
        self.board_mut(|board| board.phase = Some("rolling back".to_owned()));
        let back = RollbackWalk(self.graph.reversed());
        let mut stages: Vec<_> =
            self.batch.stages.iter().map(|it| self.batch.members(Some(&it.name))).collect();
        if stages.is_empty() {
            stages.push(self.batch.members(None));
        }
        for mut members in stages.into_iter().rev() {
            members.reverse();
            self.walk(&back, &members).await?;
        }
        Ok(())
    }
}
