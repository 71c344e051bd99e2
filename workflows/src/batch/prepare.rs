//! All that a batch does before its first stack starts. Each task queue's workers see to its stacks.

use super::{Fleet, tell_of_silence};
use crate::call::Retries;
use crate::queue::{self, FIRST_TRY, is_polled};
use crate::run::{now, report_of};
use futures::future::{FutureExt, LocalBoxFuture, select_all};
use serde_json::json;
use slipway_contract::activity::{Resolve, ResolveInput};
use slipway_contract::batch::BatchStack;
use slipway_contract::failure::Failure;
use slipway_contract::parse;
use slipway_contract::preparation::{Preparation, PrepareBatch, PrepareInput, Prepared, Work};
use slipway_policy::batch::Standing;
use std::collections::BTreeMap;
use std::time::Duration;
use temporalio_workflow::{ActivityOptions, RetryPolicy};

/// The positions of the stacks, by task queue. None is the batch's own.
type Groups = BTreeMap<Option<String>, Vec<usize>>;

/// `join_all` polls many futures in the order of their wakes, which a replay need not repeat.
pub(super) async fn all<T>(futures: Vec<LocalBoxFuture<'_, T>>) -> Vec<T> {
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

impl Fleet<'_> {
    fn groups(&self) -> Groups {
        self.groups_of(0..self.batch.stacks.len())
    }

    pub(super) fn groups_of(&self, stacks: impl IntoIterator<Item = usize>) -> Groups {
        let mut groups = Groups::new();
        for at in stacks {
            groups.entry(self.queue_of(at).map(str::to_owned)).or_default().push(at);
        }
        groups
    }

    /// Leaves only the groups whose queue answers in time, and returns the others.
    async fn reach(
        &mut self,
        groups: &mut Groups,
        within: slipway_policy::period::Period,
    ) -> Groups {
        let queues: Vec<String> = groups.keys().flatten().cloned().collect();
        let asked = queues.iter().map(|queue| is_polled(self.ctx, queue, within).boxed_local());
        let (answers, mut silent) = (all(asked.collect()).await, Groups::new());
        for (queue, has_answered) in queues.into_iter().zip(answers) {
            if has_answered {
                self.heard.insert(queue, now(self.ctx));
            } else {
                tell_of_silence(self.ctx, &queue, self.queue_timeout);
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
                self.batch.stacks[*at]
                    .deploy()
                    .is_ok_and(|it| it.manifests.source.remote().as_ref() == Some(&remote))
            };
            let queues = (0..self.batch.stacks.len()).filter(uses).map(|at| self.queue_of(at));
            let reached = queues.filter(|it| it.is_none_or(|queue| self.heard.contains_key(queue)));
            let Some(queue) = reached.min() else { continue };
            let options = ActivityOptions::with_start_to_close_timeout(Duration::from_secs(600))
                .retry_policy(RetryPolicy::builder().maximum_attempts(3).build())
                .maybe_task_queue(queue.map(str::to_owned))
                .maybe_schedule_to_start_timeout(queue.map(|_| self.queue_timeout.max(FIRST_TRY).0))
                .summary("resolve a shared source".to_owned());
            // An endpoint marks every stack of its batch.
            let endpoint = self.batch.stacks[0].deploy()?.target.endpoint;
            let input = ResolveInput { remote: remote.clone(), endpoint };
            let result = self.ctx.execute_activity(Resolve, json!(input), options.build()).await;
            let report = result.unwrap_or_else(report_of);
            report.error.map_or(Ok(()), Err)?;
            self.batch.pin(&remote, &parse(&json!(report.outputs))?);
        }
        Ok(())
    }

    /// Also returns the first failure, beside what the other groups have done.
    pub(super) async fn run_steps(
        &self,
        stacks: &[BatchStack],
        groups: &Groups,
        steps: &[Preparation],
    ) -> (Vec<(usize, Prepared)>, Result<(), Failure>) {
        let batch_size = groups.values().map(Vec::len).sum();
        let one = async |queue: &Option<String>, members: &[usize]| {
            let stacks = members.iter().map(|at| stacks[*at].clone()).collect();
            let work = Work { stacks, steps: steps.to_vec(), batch_size };
            let calling =
                self.calling("check the stacks".to_owned(), queue.as_deref(), Retries::Profile);
            let prepared = calling.run::<PrepareBatch, _>(self.ctx, &PrepareInput { work }).await;
            let prepared = prepared.map_err(|mut report| {
                // Each cluster's worker may have the same name for its own context.
                let stacks = members.iter().map(|at| &self.batch.stacks[*at]);
                let mut unnamed = stacks.filter(|stack| stack.context.is_none());
                if let Some(queue) = unnamed.find_map(|stack| stack.task_queue.as_ref()) {
                    report.error = report.error.map(|it| it.about(format!("task queue {queue}")));
                }
                report
            });
            prepared.map(|all| members.iter().copied().zip(all).collect::<Vec<_>>())
        };
        let (mut prepared, mut verdict) = (Vec::new(), Ok(()));
        for result in
            all(groups.iter().map(|(queue, members)| one(queue, members).boxed_local()).collect())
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
        let step =
            if self.batch.teardown { Preparation::PreviewTeardown } else { Preparation::Plan };
        let mut groups = self.groups();
        let mut late = self.reach(&mut groups, FIRST_TRY).await;
        let silent = self.reach(&mut late, self.queue_timeout).await;
        groups.extend(late);
        for (queue, members) in silent {
            self.give_up_on(&queue.unwrap_or_default(), &members);
        }
        self.pin_sources().await?;
        let (mut prepared, verdict) = self.run_steps(&self.batch.stacks, &groups, &[step]).await;
        prepared.sort_by_key(|(at, _)| *at);
        for (at, preview) in prepared.into_iter().filter_map(|(at, it)| Some((at, it.preview?))) {
            self.board_mut(|board| super::walk::note_result(&mut board.stacks[at], &preview));
            self.report.results.push(preview);
        }
        verdict
    }

    /// The stacks of a queue that does not answer at once hold up no others. Each is checked by
    /// its own workflow, should its turn come.
    pub(super) async fn prepare(&mut self) -> Result<(), Failure> {
        self.board_mut(|board| board.phase = Some("checking every stack".to_owned()));
        let mut groups = self.groups();
        // What an earlier run has done is not touched, unless a stage must look at it again.
        let is_due = |at: &usize| {
            !self.batch.stages.is_empty() || self.result(*at).standing != Standing::Succeeded
        };
        for members in groups.values_mut() {
            members.retain(is_due);
        }
        groups.retain(|_, members| !members.is_empty());
        let mut late = self.reach(&mut groups, FIRST_TRY).await;
        // A release in stages is planned whole, or not begun.
        if !self.batch.stages.is_empty() && !self.batch.teardown {
            let silent = self.reach(&mut late, self.queue_timeout).await;
            for (queue, members) in &silent {
                self.give_up_on(queue.as_deref().unwrap_or_default(), members);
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
        let (stacks, is_staged) = (&self.batch.stacks, !self.batch.stages.is_empty());
        let needs_work = |at: &usize| {
            if self.batch.teardown {
                stacks[*at].fields.contains_key("expect")
            } else {
                is_staged || !stacks[*at].is_stored()
            }
        };
        groups.retain(|_, members| members.iter().any(needs_work));
        let checks = if is_staged { vec![Preparation::RequirePlan] } else { Vec::new() };
        // No cluster's record is written to before every cluster's checks have passed.
        let rounds = match (self.batch.teardown, groups.len()) {
            (true, _) => vec![vec![Preparation::ConfirmTeardown]],
            (false, ..=1) => vec![[checks, vec![Preparation::Pin]].concat()],
            (false, _) => vec![checks, vec![Preparation::Pin]],
        };
        let mut planned = BTreeMap::new();
        for steps in rounds {
            let (prepared, verdict) = self.run_steps(&self.batch.stacks, &groups, &steps).await;
            for (at, Prepared { counts, pin, approved, .. }) in prepared {
                let stack = &mut self.batch.stacks[at];
                planned.entry(at).or_insert(counts);
                if let Some(approved) = approved {
                    stack.fields.remove("expect");
                    stack.fields.insert("approved".to_owned(), json!(approved));
                }
                let done = pin.and_then(|pin| stack.pin(pin));
                self.batch.resume.extend(done.filter(|_| self.batch.skip_deployed));
            }
            verdict?;
        }
        let unpolled = self.board(|board| board.unpolled.clone());
        self.open_board();
        self.board_mut(|board| {
            board.unpolled = unpolled;
            for (at, counts) in planned
                .into_iter()
                .filter(|(at, _)| board.stacks[*at].standing == Standing::Pending)
                .collect::<Vec<_>>()
            {
                board.stacks[at].counts = counts;
            }
        });
        Ok(())
    }
}
