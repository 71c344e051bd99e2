//! Builds a batch's final report.

use super::BatchRun;
use slipway_contract::batch::StackResult;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::remedy::Remedy;
use slipway_contract::report::Report;
use slipway_policy::batch::StackProgress;
use slipway_policy::record::{OperationOutcome, Undo};
use slipway_policy::text::short_list;

const MAX_SUGGESTIONS: usize = 10;

impl BatchRun<'_> {
    /// Builds the report. `stopped` is why the whole batch stopped, if that was not for its stacks'
    /// failures.
    pub(super) fn conclude(&self, stopped: Option<Failure>) -> Report {
        self.skip_the_rest(stopped.as_ref());
        let (stacks, stages) = self.board(|board| (board.stacks.clone(), board.stages.clone()));
        let count = |wanted| stacks.iter().filter(|stack| stack.standing == wanted).count();
        let result = match (stopped, count(StackProgress::Failed), count(StackProgress::Skipped)) {
            (None, 0, 0) => Ok(()),
            _ if self.is_cancelled() => Err(Failure::cancelled()),
            (Some(failure), ..) => Err(failure),
            (None, failed, skipped) => Err(Code::BatchFailed.because(format!(
                "{} succeeded, {failed} failed, {skipped} skipped",
                count(StackProgress::Succeeded)
            ))),
        };
        let events = self.ctx.state(|workflow| workflow.as_ref().progress.events.clone());
        let mut report = Report { events, stages, ..self.report.clone() };
        if report.dropped_stacks.is_empty() {
            let is_pruned = self.batch.teardown && !self.batch.plan;
            report.dropped_stacks =
                self.batch.dropped_stacks(if is_pruned { &stacks } else { &[] });
        }
        for dropped in report.dropped_stacks.iter_mut().filter(|_| !self.batch.plan) {
            if dropped.standing == Some(StackProgress::Pending) {
                dropped.standing = Some(StackProgress::Skipped);
                dropped.reason = "the listed stacks had to succeed first".to_owned();
            }
        }
        if stacks.iter().any(|stack| stack.kept_something) {
            report.outcome = OperationOutcome::Retained;
        }
        let is_troubled = |it: &StackResult| {
            let is_stranded = matches!(it.rollback, Some(Undo::Failed | Undo::Unreachable));
            (it.standing == StackProgress::Failed && !it.unreachable)
                || it.kept_something
                || is_stranded
        };
        let troubled =
            stacks.iter().zip(&self.batch.stacks).filter(|(result, _)| is_troubled(result));
        for (_, stack) in troubled.filter(|_| !self.batch.plan).take(MAX_SUGGESTIONS) {
            report.offer(&Remedy::Status, &stack.deploy.target);
        }
        report.conclude(result.map_err(|failure| {
            let causes = causes(&stacks, &failure.evidence);
            failure.with_evidence(causes).with_evidence(describe_rollbacks(&stacks))
        }));
        Report { stacks, ..report }
    }

    fn skip_the_rest(&self, stopped: Option<&Failure>) {
        let batch = &self.batch;
        let is_cancelled = self.is_cancelled();
        self.board_mut(|board| {
            let standings = board.standings();
            let failed_stage = board
                .stages
                .iter()
                .find(|it| it.standing == StackProgress::Failed)
                .map(|it| it.name.clone());
            for (at, stack) in board.stacks.iter_mut().enumerate() {
                if stack.rollback == Some(Undo::Pending) {
                    stack.rollback = Some(Undo::Failed);
                    stack.rollback_reason = "the batch was cancelled".to_owned();
                }
                if stack.standing != StackProgress::Pending {
                    continue;
                }
                stack.standing = StackProgress::Skipped;
                stack.counts.clear();
                stack.reason = match (self.graph.unmet_dependency(at, &standings), &failed_stage) {
                    (_, Some(stage)) if !is_cancelled => format!("stage {stage} did not pass"),
                    _ if stopped.is_some() && !is_cancelled => "the batch was refused".to_owned(),
                    (Some(first), _) => {
                        format!("{} had to succeed first", batch.stacks[first].name())
                    }
                    _ if is_cancelled => "the batch was cancelled".to_owned(),
                    _ => format!(
                        "not started: more failed than maxFailures ({})",
                        batch.max_failures
                    ),
                };
            }
            for stage in board.stages.iter_mut().filter(|it| it.standing == StackProgress::Pending)
            {
                stage.standing = StackProgress::Skipped;
            }
            board.phase = None;
        });
    }
}

/// Returns the failed stacks' evidence, without the lines that are `known` already.
fn causes(stacks: &[StackResult], known: &[String]) -> Vec<String> {
    let mut causes = Vec::new();
    for stack in stacks {
        let lines = stack.error.iter().flat_map(|failure| &failure.evidence);
        causes.extend(
            lines.filter(|line| !known.contains(line)).map(|line| format!("{stack}: {line}")),
        );
    }
    causes
}

fn describe_rollbacks(stacks: &[StackResult]) -> Vec<String> {
    let line = |(undo, words): (Undo, &str)| {
        let is_meant = |it: &&StackResult| {
            it.rollback == Some(undo) || (undo == Undo::Unreachable && it.unreachable)
        };
        let meant: Vec<_> = stacks.iter().filter(is_meant).collect();
        (!meant.is_empty()).then(|| format!("{words}: {}", short_list(meant)))
    };
    let lines = [
        (Undo::RolledBack, "rolled back"),
        (Undo::PassedOver, "passed over, since someone else has changed it"),
        (Undo::FirstDeploy, "left in place, as a first deploy"),
        (Undo::Unreachable, "could not be reached"),
        (Undo::Failed, "could not be rolled back"),
    ];
    lines.into_iter().filter_map(line).collect()
}
