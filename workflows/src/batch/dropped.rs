//! The stacks that a named batch no longer lists: finding them, and tearing them down last.

use super::BatchRun;
use super::child::{ChildReport, ChildWorkflowSpec};
use super::prepare::{StacksByQueue, join_deterministically};
use crate::call::CallRetries;
use futures::FutureExt;
use serde_json::json;
use slipway_contract::batch::SurveyStacks;
use slipway_contract::failure::Failure;
use slipway_contract::preparation::{Preparation, PreparedStack};
use slipway_contract::workflow::BATCH;
use slipway_policy::batch::census::RecordPlace;
use slipway_policy::record::OperationOutcome;
use temporalio_workflow::ChildWorkflowOptions;

impl BatchRun<'_> {
    /// Finds the dropped stacks, unless the CLI already has.
    pub(super) async fn find_dropped(&mut self) -> Result<(), Failure> {
        let Some(mut census) = self.batch.begin_census() else { return Ok(()) };
        let survey = async |place: &RecordPlace| {
            let calling = self.call_options(
                "look for dropped stacks".to_owned(),
                self.other_queue(&place.task_queue),
                CallRetries::Few,
            );
            let survey =
                calling.run::<SurveyStacks, _>(self.ctx, &self.batch.survey_of(place)).await;
            survey.map_err(|report| report.error.map(|failure| failure.message).unwrap_or_default())
        };
        while let places = census.next_places()
            && !places.is_empty()
        {
            let surveys = join_deterministically(
                places.iter().map(|place| survey(place).boxed_local()).collect(),
            )
            .await;
            for (place, survey) in places.into_iter().zip(surveys) {
                census.add(place, survey);
            }
        }
        self.batch.end_census(census.finish());
        self.report.warnings.append(&mut self.batch.continued_warnings);
        // In a teardown, the dropped stacks have joined the batch, so the graphs are rebuilt.
        self.graph = self.batch.graph()?;
        self.deploy_order = self.batch.deploy_order()?;
        self.reset_board();
        self.batch.pruning.as_ref().map_or(Ok(()), |pruning| pruning.graph().map(drop))
    }

    pub(super) async fn prepare_pruning(
        &self,
        step: Preparation,
    ) -> (Vec<(usize, PreparedStack)>, Result<(), Failure>) {
        let Some(pruning) = &self.batch.pruning else { return (Vec::new(), Ok(())) };
        let mut groups = StacksByQueue::new();
        for (at, stack) in pruning.stacks.iter().enumerate() {
            groups
                .entry(self.other_queue(&stack.task_queue).map(str::to_owned))
                .or_default()
                .push(at);
        }
        let (mut prepared, verdict) =
            self.run_work(&groups, |members| pruning.work(members, &[step], |_| false)).await;
        prepared.sort_by_key(|(at, _)| *at);
        (prepared, verdict)
    }

    /// Binds each teardown to its preview now, since the deploys may change what a new one would
    /// show.
    pub(super) async fn confirm_pruning(&mut self) -> Result<(), Failure> {
        let mut stacks = self.batch.pruning.iter().flat_map(|pruning| &pruning.stacks);
        if !stacks.any(|stack| stack.deploy.options.expect.is_some()) {
            return Ok(());
        }
        let (prepared, verdict) = self.prepare_pruning(Preparation::ConfirmTeardown).await;
        if let Some(pruning) = &mut self.batch.pruning {
            pruning.take_prepared(prepared, &pruning.deploy_order()?);
        }
        verdict
    }

    /// Tears the dropped stacks down, in a child batch.
    pub(super) async fn prune_dropped(&mut self) -> Result<(), Failure> {
        let Some(pruning) = self.batch.pruning.as_ref().filter(|_| !self.batch.plan) else {
            return Ok(());
        };
        if self.is_cancelled() {
            return Err(Failure::cancelled());
        }
        self.enter_phase("tearing down the dropped stacks".to_owned());
        let child = ChildWorkflowSpec {
            workflow: BATCH.to_owned(),
            input: json!(pruning),
            subject: "batch-prune".to_owned(),
            index: 0,
            options: ChildWorkflowOptions::default(),
        };
        let ended = async { child.start(self.ctx).await?.result(self.ctx).await };
        let ChildReport { mut report, .. } = ended.await.into();
        // The child batch sends its own notification of a failure.
        self.has_failed_child |= !report.ok;
        self.report.dropped_stacks = self.batch.dropped_stacks(&report.stacks);
        self.report.left_behind.append(&mut report.left_behind);
        self.report.warnings.append(&mut report.warnings);
        self.report.next.append(&mut report.next);
        if report.outcome == OperationOutcome::Retained {
            self.report.outcome = OperationOutcome::Retained;
        }
        report.error.map_or(Ok(()), |failure| {
            Err(failure.about("every listed stack is deployed, but of the dropped ones"))
        })
    }
}
