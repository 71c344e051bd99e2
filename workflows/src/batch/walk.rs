//! Runs a child workflow for each of some stacks, as their order and the concurrency allow.

use super::awaited::{WalkEvent, WalkFutures, WalkWait};
use super::child::{ChildReport, ChildWorkflowSpec};
use super::{BatchRun, BatchStop, note_unpolled_queue};
use crate::queue::{self, FIRST_PROBE_TIMEOUT, is_polled};
use crate::run::now;
use futures::future::{FutureExt, LocalBoxFuture};
use serde_json::{Value, json};
use slipway_contract::batch::StackResult;
use slipway_contract::failure::Failure;
use slipway_contract::report::Report;
use slipway_contract::{Input, workflow};
use slipway_policy::batch::{StackGraph, StackProgress};
use slipway_policy::record::OperationOutcome;
use slipway_policy::temporal::limits::MAX_CONCURRENT_CHILDREN;
use slipway_policy::text::period::Period;
use slipway_policy::text::shortened;
use temporalio_workflow::{ChildWorkflowOptions, ParentClosePolicy, WorkflowCancellationToken};

/// The total size of its children's reports at which a legacy run continued as new.
const LEGACY_REPORT_BYTES: usize = 2 << 20;
/// The most children that are being started at once. The server starts each under its parent's
/// lock. With more, most miss that lock, and are retried after ever longer pauses.
const MAX_CONCURRENT_STARTS: usize = 8;
/// How long a queue's answer to a probe is trusted. A child on a queue with no worker would wait
/// for ever.
const PROBE_VALID_FOR: Period = Period::seconds(10);
/// The budget for all the stacks' outputs, since their results must fit one payload.
const MAX_OUTPUT_BYTES: usize = 256 * 1024;

/// The input of a child, which may take an activity to prepare.
pub(super) type ChildInput<'a> = LocalBoxFuture<'a, Result<Value, Failure>>;

pub(super) fn ready<'a>(input: &impl Input) -> ChildInput<'a> {
    std::future::ready(Ok(input.to_json())).boxed_local()
}

/// One direction through the stacks: forward to deploy or tear down, or back to roll back.
pub(super) trait WalkDirection {
    /// Whether a legacy run could continue as new on this leg.
    const ENDED_LEGACY_RUNS: bool;
    fn graph<'a>(&'a self, fleet: &'a BatchRun) -> &'a StackGraph;
    fn standings(&self, fleet: &BatchRun) -> Vec<StackProgress>;
    fn max_failures(&self, fleet: &BatchRun) -> usize;
    /// Returns the child workflow's type, the verb for its id, and its input.
    fn child<'a>(
        &self,
        fleet: &BatchRun<'a>,
        stack: usize,
    ) -> (&'static str, &'static str, ChildInput<'a>);

    /// Notes that a child is being started. It is called again once its id is certain.
    fn started(&self, result: &mut StackResult, workflow_id: String);
    fn ended(&self, result: &mut StackResult, report: &Report);
    fn unreachable(&self, result: &mut StackResult, why: &Failure);
}

pub(super) struct ForwardWalk;

pub(super) fn first_cause(failure: &Failure) -> String {
    shortened(failure.evidence.first().unwrap_or(&failure.message), 200)
}

pub(super) fn note_result(stack: &mut StackResult, report: &Report) {
    stack.standing = if report.ok { StackProgress::Succeeded } else { StackProgress::Failed };
    stack.counts = report.counts.clone();
    stack.kept_something = report.outcome == OperationOutcome::Retained;
    stack.reason = report.error.as_ref().map(first_cause).unwrap_or_default();
}

impl WalkDirection for ForwardWalk {
    const ENDED_LEGACY_RUNS: bool = true;

    fn graph<'a>(&'a self, fleet: &'a BatchRun) -> &'a StackGraph {
        &fleet.graph
    }

    fn standings(&self, fleet: &BatchRun) -> Vec<StackProgress> {
        fleet.board(|board| board.standings())
    }

    /// Returns the failure budget. A queue that nobody polls must hold up no other cluster, so its
    /// stacks spend none of it.
    fn max_failures(&self, fleet: &BatchRun) -> usize {
        let unreachable =
            fleet.board(|board| board.stacks.iter().filter(|it| it.unreachable).count());
        if fleet.batch.plan {
            usize::MAX
        } else {
            fleet.batch.max_failures.saturating_add(unreachable)
        }
    }

    fn child<'a>(
        &self,
        fleet: &BatchRun<'a>,
        stack: usize,
    ) -> (&'static str, &'static str, ChildInput<'a>) {
        let batch = &fleet.batch;
        match (batch.teardown, batch.plan) {
            (true, _) => (workflow::TEARDOWN, "teardown", ready(&batch.stacks[stack].teardown())),
            (_, true) => (workflow::PLAN, "plan", ready(&batch.stacks[stack].deploy)),
            _ => {
                (workflow::DEPLOY, "deploy", fleet.turn(stack).into_input(fleet.ctx).boxed_local())
            }
        }
    }

    fn started(&self, result: &mut StackResult, workflow_id: String) {
        result.standing = StackProgress::Running;
        result.workflow_id = Some(workflow_id);
    }

    fn ended(&self, result: &mut StackResult, report: &Report) {
        note_result(result, report);
        result.revision = report.revision;
        result.outputs.clone_from(&report.outputs);
        // Only a soak needs it, and 2,000 digests take room.
        result.bundle = report.bundle.clone().filter(|_| result.stage.is_some());
    }

    fn unreachable(&self, result: &mut StackResult, why: &Failure) {
        result.standing = StackProgress::Failed;
        result.unreachable = true;
        result.reason = why.message.clone();
        result.counts.clear();
    }
}

impl<'a> BatchRun<'a> {
    pub(super) fn mark_unreachable(&self, queue: &str, stacks: &[usize]) {
        let why = queue::unpolled(queue, self.queue_timeout);
        self.board_mut(|board| {
            for at in stacks {
                ForwardWalk.unreachable(&mut board.stacks[*at], &why);
            }
        });
    }

    fn startable(&self, leg: &impl WalkDirection, among: &[usize], most: usize) -> Vec<usize> {
        let standings = leg.standings(self);
        let budget = leg.max_failures(self);
        let startable =
            leg.graph(self).startable(&standings, among, self.batch.concurrency.get(), budget);
        startable.filter(|_| !self.is_cancelled()).take(most).collect()
    }

    fn has_room<L: WalkDirection>(&self, running: usize) -> bool {
        if !self.is_legacy {
            return !self.should_continue_as_new(running);
        }
        !L::ENDED_LEGACY_RUNS
            || self.length.children < MAX_CONCURRENT_CHILDREN
            || (self.ctx.patched("runs-end-by-size")
                && self.length.report_bytes < LEGACY_REPORT_BYTES)
    }

    fn has_polled_queue(&self, stack: usize) -> bool {
        let is_recent =
            |at: &jiff::Timestamp| Period::between(*at, now(self.ctx)) < PROBE_VALID_FOR;
        self.queue_of(stack).is_none_or(|queue| self.heard.get(queue).is_some_and(is_recent))
    }

    fn probe_queue(&self, queue: String, within: Period) -> LocalBoxFuture<'a, WalkEvent<'a>> {
        let ctx = self.ctx;
        async move {
            let has_answered = is_polled(ctx, &queue, within).await;
            WalkEvent::Asked(queue, within, has_answered)
        }
        .boxed_local()
    }

    /// Runs the children until none runs and none may start. Returns `BatchStop::Full` if the batch must
    /// continue as new.
    pub(super) async fn walk<L: WalkDirection>(
        &mut self,
        leg: &L,
        members: &[usize],
    ) -> Result<(), BatchStop> {
        let mut awaited = WalkFutures::default();
        loop {
            let (near, far): (Vec<usize>, Vec<usize>) =
                members.iter().partition(|at| self.has_polled_queue(**at));
            while self.has_room::<L>(awaited.running())
                && awaited.running() < MAX_CONCURRENT_CHILDREN
                && awaited.count(&WalkWait::Start) < MAX_CONCURRENT_STARTS
                && let Some(stack) = self.startable(leg, &near, 1).pop()
            {
                awaited.add(WalkWait::Start, self.start(leg, stack));
                self.length.children += 1;
            }
            for stack in self.startable(leg, &far, usize::MAX) {
                let queue = self.queue_of(stack).unwrap_or_default().to_owned();
                let subject = WalkWait::Answer(queue.clone());
                if self.has_room::<L>(awaited.running()) && awaited.count(&subject) == 0 {
                    let is_silent = self.board(|board| board.unpolled.contains(&queue));
                    awaited.add(
                        subject,
                        self.probe_queue(
                            queue,
                            if is_silent { self.queue_timeout } else { FIRST_PROBE_TIMEOUT },
                        ),
                    );
                }
            }
            let done = self.board(|board| board.done());
            let total = self.batch.stacks.len();
            let running = awaited.running();
            self.ctx
                .set_current_details(format!("{done} of {total} stacks done, {running} running"));
            match awaited.next().await {
                None if self.startable(leg, members, 1).is_empty() => return Ok(()),
                None => return Err(BatchStop::Full),
                Some(WalkEvent::Started { stack, id, result }) => {
                    self.board_mut(|board| leg.started(&mut board.stacks[stack], id.clone()));
                    self.follow(&mut awaited, stack, id, result)
                }
                Some(WalkEvent::Ended(stack, ended)) => self.record_child_end(leg, stack, *ended),
                Some(WalkEvent::Asked(queue, within, has_answered)) => {
                    self.record_probe(leg, members, queue, within, has_answered)
                }
                Some(WalkEvent::Lost(queue)) => {
                    let why = queue::unpolled(&queue, self.queue_timeout);
                    for (stack, id) in awaited.abandon(&queue) {
                        self.board_mut(|board| leg.unreachable(&mut board.stacks[stack], &why));
                        // Cancel the child, in case its workers come back.
                        let _ = self.ctx.external_workflow(id, None).cancel(None).await;
                    }
                }
            }
        }
    }

    /// Awaits a started child. It also watches the child's queue, since a child whose workers are
    /// gone would never end.
    fn follow(
        &self,
        awaited: &mut WalkFutures<'a>,
        stack: usize,
        id: String,
        result: LocalBoxFuture<'a, ChildReport>,
    ) {
        let queue = self.queue_of(stack).map(str::to_owned);
        let ended = result.map(move |ended| WalkEvent::Ended(stack, Box::new(ended)));
        awaited.add(WalkWait::Child { stack, id, queue: queue.clone() }, ended.boxed_local());
        let Some(queue) = queue.filter(|it| awaited.count(&WalkWait::Silence(it.clone())) == 0)
        else {
            return;
        };
        let ctx = self.ctx;
        let timeout = self.queue_timeout;
        let stop = WorkflowCancellationToken::new();
        let lost = {
            let queue = queue.clone();
            let stop = stop.clone();
            async move {
                let tell = || note_unpolled_queue(ctx, &queue, timeout);
                queue::until_unpolled(ctx, &queue, timeout, stop, tell).await;
                WalkEvent::Lost(queue)
            }
        };
        awaited.watch(queue, stop, lost.boxed_local());
    }

    fn record_child_end(&mut self, leg: &impl WalkDirection, stack: usize, ended: ChildReport) {
        let ChildReport { mut report, recorded_bytes } = ended;
        self.length.report_bytes += recorded_bytes;
        self.has_failed_child |= !report.ok && self.result(stack).workflow_id.is_some();
        if !report.left_behind.is_empty() {
            for left in &report.left_behind {
                self.report.leave_behind(left.clone());
            }
            self.report.omitted.left_behind += report.omitted.left_behind;
            self.report.cap();
        }
        if json!(report.outputs).to_string().len() > MAX_OUTPUT_BYTES / self.batch.stacks.len() {
            report.outputs.clear();
            let warning = "some stacks' outputs are too large for this result; their own workflows' results have them";
            slipway_contract::report::push_new(&mut self.report.warnings, warning.to_owned());
        }
        self.board_mut(|board| {
            leg.ended(&mut board.stacks[stack], &report);
            let is_forward = board.stacks[stack].rollback.is_none();
            if let Some(failure) = report.error.as_ref().filter(|_| is_forward) {
                board.note_failure(stack, failure);
            }
        });
    }

    fn record_probe(
        &mut self,
        leg: &impl WalkDirection,
        members: &[usize],
        queue: String,
        within: Period,
        has_answered: bool,
    ) {
        let was_silent = self.board(|board| board.unpolled.contains(&queue));
        if has_answered {
            self.board_mut(|board| board.unpolled.remove(&queue));
            self.heard.insert(queue, now(self.ctx));
        } else if !was_silent {
            note_unpolled_queue(self.ctx, &queue, self.queue_timeout);
        } else if !self.is_cancelled() {
            let why = queue::unpolled(&queue, within);
            let standings = leg.standings(self);
            let waits = |at: &&usize| {
                standings[**at] == StackProgress::Pending && self.queue_of(**at) == Some(&queue)
            };
            for at in members.iter().filter(waits) {
                self.board_mut(|board| leg.unreachable(&mut board.stacks[*at], &why));
            }
        }
    }

    fn start(&self, leg: &impl WalkDirection, stack: usize) -> LocalBoxFuture<'a, WalkEvent<'a>> {
        let name = self.batch.stacks[stack].name();
        let (workflow, verb, input) = leg.child(self, stack);
        let options = ChildWorkflowOptions::builder()
            .maybe_task_queue(self.queue_of(stack).map(str::to_owned))
            // A child that was given up on can then still close its record.
            .parent_close_policy(match self.queue_of(stack) {
                Some(_) => ParentClosePolicy::RequestCancel,
                None => ParentClosePolicy::default(),
            })
            .static_summary(format!("{verb} {name}"))
            .build();
        let subject = format!("{name}-{verb}");
        let mut child = ChildWorkflowSpec {
            workflow: workflow.to_owned(),
            input: Value::Null,
            subject,
            index: stack,
            options,
        };
        let ctx = self.ctx;
        let id = child.id(self.ctx);
        self.board_mut(|board| leg.started(&mut board.stacks[stack], id));
        async move {
            child.input = match input.await {
                Ok(input) => input,
                Err(failure) => {
                    ctx.state_mut(|workflow| {
                        workflow.as_mut().board.stacks[stack].workflow_id = None
                    });
                    let ended =
                        ChildReport { report: Report::failed(None, failure), recorded_bytes: 0 };
                    return WalkEvent::Ended(stack, Box::new(ended));
                }
            };
            match child.start(ctx).await {
                Ok(running) => WalkEvent::Started {
                    stack,
                    id: running.id.clone(),
                    result: running.result(ctx).map(ChildReport::from).boxed_local(),
                },
                Err(error) => WalkEvent::Ended(stack, Box::new(Err(error).into())),
            }
        }
        .boxed_local()
    }
}
