//! Records what outlasts one batch of a release: which stages have passed, and if it is complete.

use super::BatchRun;
use super::prepare::join_deterministically;
use crate::call::CallRetries;
use crate::run::now;
use futures::future::FutureExt;
use slipway_contract::batch::StackResult;
use slipway_contract::stage::{
    BatchStage, CompleteInput, CompleteOptions, CompleteRelease, PassInput, PassOptions, PassStage,
    ReleasedStack,
};
use slipway_policy::text::short_list;
use temporalio_workflow::WorkflowCancellationToken;

const STACKS_AT_ONCE: usize = 200;

impl BatchRun<'_> {
    /// Counts the stages, from the first, that an earlier run of this release has passed.
    pub(super) fn stages_passed_earlier(&self) -> usize {
        let results = |stage: &BatchStage| {
            self.batch.members(Some(&stage.name)).into_iter().map(|at| self.result(at))
        };
        let stages = self.batch.stages.iter();
        if self.is_legacy {
            return stages.take_while(|stage| results(stage).all(|it| it.passed)).count();
        }
        let passes = stages.map(|it| (it.checks(), results(it).map(|it| it.pass).collect()));
        let count = self.batch.contents().stages_passed(&passes.collect::<Vec<_>>());
        for stage in &self.batch.stages[count..] {
            for at in self.batch.members(Some(&stage.name)) {
                self.board_mut(|board| board.stacks[at].revoke_pass());
            }
        }
        count
    }

    /// Notes in each stack's record that its stage has passed. A failed write costs only a repeat
    /// of the stage's checks at a resume.
    pub(super) async fn note_passed(&self, stage: &BatchStage, members: &[usize]) {
        let pass = self.batch.contents().pass(&stage.checks(), now(self.ctx));
        let one = async |at: usize| {
            self.board_mut(|board| {
                board.stacks[at].passed = true;
                board.stacks[at].pass = Some(pass.clone());
            });
            let target = self.batch.stacks[at].deploy.target.clone();
            let result = self.result(at);
            let options = PassOptions {
                bundle: result.bundle.clone()?,
                stage: stage.name.clone(),
                pass: Some(pass.clone()),
            };
            let calling = self.call_options(
                format!("note that {result} has passed"),
                self.queue_of(at),
                CallRetries::Few,
            );
            calling.run::<PassStage, _>(self.ctx, &PassInput { target, options }).await.ok()
        };
        join_deterministically(members.iter().map(|at| one(*at).boxed_local()).collect()).await;
    }

    /// Marks the release as complete in the stacks' records, so that no later resume rolls it back.
    pub(super) async fn complete_release(&mut self) {
        let released = |at: &usize| {
            let target = self.batch.stacks[*at].deploy.target.clone();
            Some(ReleasedStack { target, release: self.result(*at).release? })
        };
        let one = async |queue: Option<&str>, members: &[usize]| {
            let options = CompleteOptions { stacks: members.iter().filter_map(released).collect() };
            let mut calling =
                self.call_options("complete the release".to_owned(), queue, CallRetries::Profile);
            calling.cancellation = Some(WorkflowCancellationToken::new());
            let told =
                calling.run::<CompleteRelease, _>(self.ctx, &CompleteInput { options }).await;
            for at in members.iter().filter(|_| told.is_ok()) {
                self.board_mut(|board| board.stacks[*at].release = None);
            }
        };
        let everyone = 0..self.batch.stacks.len();
        let groups = self.groups_of(everyone.filter(|at| self.result(*at).release.is_some()));
        let mut calls = Vec::new();
        for (queue, members) in &groups {
            for some in members.chunks(STACKS_AT_ONCE) {
                calls.push(one(queue.as_deref(), some).boxed_local());
            }
        }
        join_deterministically(calls).await;
        self.warn_of_unfinished(
            "the release is complete, but until a resume succeeds, these records may not say so",
        );
    }

    /// Warns of the stacks whose records say that they have an unfinished release.
    pub(super) fn warn_of_unfinished(&mut self, why: &str) {
        let mut stacks: Vec<StackResult> = self.board(|board| board.stacks.clone());
        stacks.retain(|stack| stack.release.is_some());
        if !stacks.is_empty() {
            self.report.warnings.push(format!("{why}: {}", short_list(stacks)));
        }
    }
}
