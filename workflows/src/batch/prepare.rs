//! Checks and pins a batch's stacks before the first starts. Each task queue's workers do their
//! own.

use super::{BatchRun, note_unpolled_queue};
use crate::call::CallRetries;
use crate::queue::{self, FIRST_PROBE_TIMEOUT, is_polled};
use crate::run::{now, report_of};
use futures::future::{FutureExt, LocalBoxFuture, select_all};
use serde_json::json;
use slipway_contract::activity::{Resolve, ResolveInput};
use slipway_contract::batch::BatchStack;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::parse;
use slipway_contract::preparation::{
    Preparation, PreparationWork, PrepareBatch, PrepareInput, PreparedStack,
};
use slipway_contract::report::{Report, push_new};
use slipway_policy::batch::StackProgress;
use std::collections::BTreeMap;
use std::time::Duration;
use temporalio_workflow::{ActivityOptions, RetryPolicy};

/// The positions of the stacks, by task queue. `None` is the batch's own queue.
pub(super) type StacksByQueue = BTreeMap<Option<String>, Vec<usize>>;

/// Awaits all the futures, deterministically. `join_all` polls many futures in the order of their
/// wakes, which a replay need not repeat.
pub(super) async fn join_deterministically<T>(futures: Vec<LocalBoxFuture<'_, T>>) -> Vec<T> {
    let numbered = futures.into_iter().enumerate();
    let mut open: Vec<_> = numbered.map(|(at, it)| it.map(move |output| (at, output))).collect();
    let mut outputs = BTreeMap::new();
    while !open.is_empty() {
        let ((at, output), _, rest) = select_all(open).await;
        outputs.insert(at, output);
        open = rest;
    }
    outputs.into_values().collect()
}

impl BatchRun<'_> {
    fn groups(&self) -> StacksByQueue {
        self.groups_of(0..self.batch.stacks.len())
    }

    /// Describes the preparation of some of the batch's stacks, given their current status.
    pub(super) fn work(&self, members: &[usize], steps: &[Preparation]) -> PreparationWork {
        let standings = self.board(|board| board.standings());
        self.batch
            .work(members, steps, |at| self.deploy_order.unmet_dependency(at, &standings).is_some())
    }

    pub(super) fn take_prepared(&mut self, prepared: Vec<(usize, PreparedStack)>) {
        self.batch.take_prepared(prepared, &self.deploy_order);
        for warning in std::mem::take(&mut self.batch.continued_warnings) {
            push_new(&mut self.report.warnings, warning);
        }
    }

    pub(super) fn groups_of(&self, stacks: impl IntoIterator<Item = usize>) -> StacksByQueue {
        let mut groups = StacksByQueue::new();
        for at in stacks {
            groups.entry(self.queue_of(at).map(str::to_owned)).or_default().push(at);
        }
        groups
    }

    /// Keeps in `groups` only those whose queue answers in time, and returns the others.
    async fn split_off_unpolled(
        &mut self,
        groups: &mut StacksByQueue,
        within: slipway_policy::text::period::Period,
    ) -> StacksByQueue {
        let queues: Vec<String> = groups.keys().flatten().cloned().collect();
        let asked = queues.iter().map(|queue| is_polled(self.ctx, queue, within).boxed_local());
        let answers = join_deterministically(asked.collect()).await;
        let mut silent = StacksByQueue::new();
        for (queue, has_answered) in queues.into_iter().zip(answers) {
            if has_answered {
                self.heard.insert(queue, now(self.ctx));
            } else {
                note_unpolled_queue(self.ctx, &queue, self.queue_timeout);
                silent.extend(groups.remove_entry(&Some(queue)));
            }
        }
        silent
    }

    /// Gives every stack the same commit, digest or version of a source that they share.
    pub(super) async fn pin_sources(&mut self) -> Result<(), Failure> {
        for remote in self.batch.shared_remotes() {
            // The batch's own worker may have no access to a source that none of its stacks uses.
            let uses = |at: &usize| {
                self.batch.stacks[*at].deploy.manifests.source.remote().as_ref() == Some(&remote)
            };
            let queues = (0..self.batch.stacks.len()).filter(uses).map(|at| self.queue_of(at));
            let reached = queues.filter(|it| it.is_none_or(|queue| self.heard.contains_key(queue)));
            let Some(queue) = reached.min() else { continue };
            let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(600))
                .retry_policy(RetryPolicy::builder().maximum_attempts(3).build())
                .maybe_task_queue(queue.map(str::to_owned))
                .maybe_schedule_to_start_timeout(
                    queue.map(|_| self.queue_timeout.max(FIRST_PROBE_TIMEOUT).0),
                )
                .summary("resolve a shared source".to_owned());
            // A Nexus endpoint sets this on every stack of its batch, so the first will do.
            let endpoint = self.batch.stacks[0].deploy.target.endpoint.clone();
            let input = ResolveInput { remote: remote.clone(), endpoint };
            let result = self.ctx.execute_activity(Resolve, json!(input), options.build()).await;
            let report = result.unwrap_or_else(report_of);
            report.error.map_or(Ok(()), Err)?;
            self.batch.pin(&remote, &parse(&json!(report.outputs))?);
        }
        Ok(())
    }

    pub(super) async fn run_steps(
        &self,
        groups: &StacksByQueue,
        steps: &[Preparation],
    ) -> (Vec<(usize, PreparedStack)>, Result<(), Failure>) {
        self.run_work(groups, |members| self.work(members, steps)).await
    }

    /// Runs each group's preparation on its task queue. Returns what was prepared, and the first
    /// failure.
    pub(super) async fn run_work(
        &self,
        groups: &StacksByQueue,
        work_of: impl Fn(&[usize]) -> PreparationWork,
    ) -> (Vec<(usize, PreparedStack)>, Result<(), Failure>) {
        let batch_size = groups.values().map(Vec::len).sum();
        let one = async |queue: &Option<String>, members: &[usize]| {
            let input = PrepareInput { work: PreparationWork { batch_size, ..work_of(members) } };
            let calling = self.call_options(
                "check the stacks".to_owned(),
                queue.as_deref(),
                CallRetries::Profile,
            );
            let prepared = calling.run::<PrepareBatch, _>(self.ctx, &input).await;
            let prepared = prepared.map_err(|mut report| {
                // Each cluster's worker may have the same name for its own context.
                let mut unnamed =
                    input.work.stacks.iter().filter(|stack| stack.deploy.target.context.is_none());
                if let Some(queue) = unnamed.find_map(|stack| stack.task_queue.as_ref()) {
                    report.error = report.error.map(|it| it.about(format!("task queue {queue}")));
                }
                report
            });
            prepared.map(|all| members.iter().copied().zip(all).collect::<Vec<_>>())
        };
        let mut prepared = Vec::new();
        let mut verdict = Ok(());
        for result in join_deterministically(
            groups.iter().map(|(queue, members)| one(queue, members).boxed_local()).collect(),
        )
        .await
        {
            match result {
                Ok(more) => prepared.extend(more),
                Err(report) => verdict = verdict.and(report.error.map_or(Ok(()), Err)),
            }
        }
        (prepared, verdict)
    }

    pub(super) async fn preview(&mut self) -> Result<(), Failure> {
        self.find_dropped().await?;
        let (review, previewed, verdict) = self.review().await;
        for (at, preview) in previewed.into_iter().zip(&review.results) {
            self.board_mut(|board| super::walk::note_result(&mut board.stacks[at], preview));
        }
        self.report.plan = review.plan;
        self.report.counts = review.counts;
        let own = self.batch.stacks.len().min(review.results.len());
        let pruning_fault = review.results[own..].iter().find_map(|preview| preview.error.clone());
        self.report.results = review.results;
        verdict.and(pruning_fault.map_or(Ok(()), Err))
    }

    /// Plans every stack whose queue answers, and previews the teardown of each that is to be
    /// pruned. Also returns the positions of the stacks that the review's first results are for.
    async fn review(&mut self) -> (Report, Vec<usize>, Result<(), Failure>) {
        let step =
            if self.batch.teardown { Preparation::PreviewTeardown } else { Preparation::Plan };
        let mut groups = self.groups();
        let mut late = self.split_off_unpolled(&mut groups, FIRST_PROBE_TIMEOUT).await;
        let silent = self.split_off_unpolled(&mut late, self.queue_timeout).await;
        groups.extend(late);
        for (queue, members) in &silent {
            self.mark_unreachable(queue.as_deref().unwrap_or_default(), members);
        }
        if let Err(failure) = self.pin_sources().await {
            return (Report::default(), Vec::new(), Err(failure));
        }
        // A plan covers every stack, also one that a resume would skip.
        let awaits_others = |at: usize| !self.deploy_order.needs(at).is_empty();
        let (mut prepared, verdict) = self
            .run_work(&groups, |members| self.batch.work(members, &[step], awaits_others))
            .await;
        prepared.sort_by_key(|(at, _)| *at);
        let previewed: Vec<usize> =
            prepared.iter().filter(|(_, it)| it.preview.is_some()).map(|(at, _)| *at).collect();
        let (pruned, pruning_verdict) = self.prepare_pruning(Preparation::PreviewTeardown).await;
        let previews = prepared.into_iter().chain(pruned).filter_map(|(_, it)| it.preview);
        let mut review = self.batch.review(previews.collect());
        let verdict = verdict.and(pruning_verdict);
        review.plan.take_if(|_| !silent.is_empty() || verdict.is_err());
        (review, previewed, verdict)
    }

    /// Refuses a batch whose charts this worker would have to render, and cannot.
    fn check_helm(&self) -> Result<(), Failure> {
        let needs_helm = |at: &usize| {
            let BatchStack { deploy, state, .. } = &self.batch.stacks[*at];
            let source =
                deploy.options.provenance.clone().unwrap_or(deploy.manifests.source.provenance());
            self.worker.lacks_helm
                && self.queue_of(*at).is_none()
                && !state.rendering.is_final()
                && source.is_chart()
        };
        let install = slipway_policy::source::program::Program::Helm.how_to_install();
        match (0..self.batch.stacks.len()).find(needs_helm) {
            None => Ok(()),
            Some(at) => Err(Code::InvalidInput.because(format!(
                "{} is rendered once its dependencies are deployed, so the worker needs the helm program on its PATH; {install}",
                self.batch.stacks[at].name()
            ))),
        }
    }

    /// Checks and pins the stacks before any starts. A queue that does not answer at once holds up
    /// no other: each of its stacks is checked by its own workflow, should its turn come.
    pub(super) async fn prepare(&mut self) -> Result<(), Failure> {
        self.board_mut(|board| board.phase = Some("checking every stack".to_owned()));
        self.check_helm()?;
        self.find_dropped().await?;
        if self.batch.expect.is_some() {
            let (review, _, verdict) = self.review().await;
            verdict.and_then(|()| self.batch.bind_to_review(&review))?;
            self.reset_board();
        }
        self.confirm_pruning().await?;
        let mut groups = self.groups();
        // What an earlier run has done is not touched, unless a stage must look at it again.
        let is_due = |at: &usize| {
            !self.batch.stages.is_empty() || self.result(*at).standing != StackProgress::Succeeded
        };
        for members in groups.values_mut() {
            members.retain(is_due);
        }
        groups.retain(|_, members| !members.is_empty());
        let mut late = self.split_off_unpolled(&mut groups, FIRST_PROBE_TIMEOUT).await;
        // A release in stages is planned whole, or not begun.
        let is_expected = self.batch.stacks.iter().any(|stack| stack.state.expected_plan.is_some());
        if (!self.batch.stages.is_empty() || is_expected) && !self.batch.teardown {
            let silent = self.split_off_unpolled(&mut late, self.queue_timeout).await;
            for (queue, members) in &silent {
                self.mark_unreachable(queue.as_deref().unwrap_or_default(), members);
            }
            if let Some(queue) = silent.into_keys().flatten().next() {
                return Err(queue::unpolled(&queue, self.queue_timeout).about("no stage was begun"));
            }
            groups.append(&mut late);
        }
        for queue in late.into_keys().flatten() {
            let warning = format!(
                "the stacks of task queue {queue} were not checked beforehand, since no worker polled it"
            );
            self.report.warnings.push(warning);
        }
        self.pin_sources().await?;
        let stacks = &self.batch.stacks;
        let is_staged = !self.batch.stages.is_empty();
        let needs_work = |at: &usize| {
            if self.batch.teardown {
                stacks[*at].deploy.options.expect.is_some()
            } else {
                let BatchStack { deploy, state, .. } = &stacks[*at];
                let is_pinned = deploy.manifests.source.is_stored() || state.snapshot.is_some();
                is_staged || !is_pinned || state.expected_plan.is_some()
            }
        };
        groups.retain(|_, members| members.iter().any(needs_work));
        let is_unconfirmed = |members: &Vec<usize>| {
            members.iter().any(|at| stacks[*at].state.expected_plan.is_some())
        };
        let checks = if groups.values().any(is_unconfirmed) {
            vec![Preparation::ConfirmPlan]
        } else {
            Vec::from_iter(is_staged.then_some(Preparation::RequirePlan))
        };
        // No cluster's record is written to before every cluster's checks have passed.
        let rounds = match (self.batch.teardown, groups.len()) {
            (true, _) => vec![vec![Preparation::ConfirmTeardown]],
            (false, ..=1) => vec![[checks, vec![Preparation::Pin]].concat()],
            (false, _) => vec![checks, vec![Preparation::Pin]],
        };
        let mut planned = BTreeMap::new();
        for steps in rounds {
            let (prepared, verdict) = self.run_steps(&groups, &steps).await;
            for (at, PreparedStack { counts, .. }) in &prepared {
                planned.entry(*at).or_insert(counts.clone());
            }
            self.take_prepared(prepared);
            verdict?;
        }
        let unpolled = self.board(|board| board.unpolled.clone());
        self.reset_board();
        self.board_mut(|board| {
            board.unpolled = unpolled;
            for (at, counts) in planned
                .into_iter()
                .filter(|(at, _)| board.stacks[*at].standing == StackProgress::Pending)
                .collect::<Vec<_>>()
            {
                board.stacks[at].counts = counts;
            }
        });
        Ok(())
    }
}
