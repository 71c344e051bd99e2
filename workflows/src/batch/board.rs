//! Tracks the status of each stack and stage, for the workflow and for its `progress` query.

use slipway_contract::batch::{BatchInput, StackResult};
use slipway_contract::failure::Failure;
use slipway_contract::progress::Progress;
use slipway_contract::stage::StageResult;
use slipway_policy::batch::{StackGraph, StackProgress};
use slipway_policy::record::Undo;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct StatusBoard {
    pub stacks: Vec<StackResult>,
    pub stages: Vec<StageResult>,
    /// The task queues that have not answered.
    pub unpolled: BTreeSet<String>,
    /// The ids of the children whose results this run will never get, because of a reset.
    pub lost_children: BTreeSet<String>,
    /// What the whole batch is doing, if that is not starting stacks.
    pub phase: Option<String>,
    graph: StackGraph,
}

impl StatusBoard {
    pub fn initial(batch: &BatchInput, graph: &StackGraph) -> Self {
        let mut board = Self { graph: graph.clone(), ..Self::default() };
        if batch.continued.len() == batch.stacks.len() {
            board.stacks.clone_from(&batch.continued);
            board.stages.clone_from(&batch.continued_stages);
            return board;
        }
        for stack in &batch.stacks {
            let is_done = |earlier: &&StackResult| {
                let has_release =
                    matches!(earlier.rollback, None | Some(Undo::Unchanged | Undo::FirstDeploy));
                earlier.standing == StackProgress::Succeeded && has_release && stack.is(earlier)
            };
            let is_unfinished = |earlier: &&StackResult| {
                let is_gone = matches!(earlier.rollback, Some(Undo::RolledBack | Undo::PassedOver));
                earlier.release.is_some() && !is_gone && stack.is(earlier)
            };
            let mut result = match batch.resume.iter().find(is_done) {
                None => stack.result(StackProgress::Pending),
                Some(earlier) => StackResult {
                    reason: if earlier.reason.is_empty() {
                        "done earlier"
                    } else {
                        &earlier.reason
                    }
                    .to_owned(),
                    passed: earlier.passed && earlier.stage == stack.stage,
                    pass: earlier.pass.clone(),
                    bundle: earlier.bundle.clone(),
                    outputs: earlier.outputs.clone(),
                    ..stack.result(StackProgress::Succeeded)
                },
            };
            if batch.deploys() {
                let earlier = batch.resume.iter().find(is_unfinished);
                result.release = earlier.and_then(|earlier| earlier.release.clone());
            }
            board.stacks.push(result);
        }
        let stages = batch.stages.iter().filter(|_| batch.deploys());
        let pending = |name| StageResult {
            name,
            standing: StackProgress::Pending,
            approval: None,
            reason: String::new(),
        };
        board.stages = stages.map(|stage| pending(stage.name.clone())).collect();
        board
    }

    /// Keeps a stack's failure with its evidence, unless 10 failures are kept already.
    pub fn note_failure(&mut self, stack: usize, failure: &Failure) {
        const MOST_FAILURES: usize = 10;
        const EVIDENCE_BYTES: usize = 4 * 1024;
        if self.stacks.iter().filter(|it| it.error.is_some()).count() < MOST_FAILURES {
            self.stacks[stack].error = Some(failure.abridged(EVIDENCE_BYTES));
        }
    }

    pub fn standings(&self) -> Vec<StackProgress> {
        self.stacks.iter().map(|stack| stack.standing).collect()
    }

    pub fn done(&self) -> usize {
        let is_open = |it: &&StackResult| {
            matches!(it.standing, StackProgress::Pending | StackProgress::Running)
        };
        self.stacks.len() - self.stacks.iter().filter(is_open).count()
    }

    fn current_stage(&self) -> Option<&StageResult> {
        self.stages.iter().find(|stage| stage.standing != StackProgress::Succeeded)
    }

    fn why_pending(&self, at: usize, standings: &[StackProgress]) -> String {
        let stack = &self.stacks[at];
        let ahead = self.current_stage().filter(|it| Some(&it.name) != stack.stage.as_ref());
        let queue = stack.task_queue.as_ref().filter(|queue| self.unpolled.contains(*queue));
        match (ahead, &self.phase, self.graph.unmet_dependency(at, standings), queue) {
            (Some(stage), ..) => format!("waits for stage {}", stage.name),
            (_, Some(phase), ..) => phase.clone(),
            (.., Some(need), _) => format!("waits for {}", self.stacks[need]),
            (.., Some(queue)) => format!("waits for a worker on task queue {queue}"),
            _ => "waits for its turn".to_owned(),
        }
    }

    pub fn add_to(&self, progress: Progress) -> Progress {
        if self.stacks.is_empty() {
            return progress;
        }
        let mut stacks = self.stacks.clone();
        let standings = self.standings();
        for (at, stack) in
            stacks.iter_mut().enumerate().filter(|(_, it)| it.standing == StackProgress::Pending)
        {
            stack.reason = self.why_pending(at, &standings);
        }
        let is_busy = |it: &&StackResult| {
            it.standing == StackProgress::Running || it.rollback == Some(Undo::Running)
        };
        Progress {
            phase: self.phase.clone().unwrap_or_else(|| "batch".to_owned()),
            stage: self.current_stage().map(|stage| stage.name.clone()),
            waiting_for: self.stacks.iter().filter(is_busy).map(|it| it.name.to_string()).collect(),
            done: self.done(),
            total: stacks.len(),
            stacks,
            ..progress
        }
    }
}
