//! Running a child workflow for each of some stacks, as their order and the concurrency allow.

use super::awaited::{Awaited, News, Subject};
use super::{Fleet, tell_of_silence};
use crate::operation::Batch;
use crate::queue::{self, FIRST_TRY, is_polled};
use crate::run::{now, report_in};
use futures::future::{FutureExt, LocalBoxFuture};
use serde_json::{Value, json};
use slipway_contract::batch::StackResult;
use slipway_contract::failure::Failure;
use slipway_contract::report::Report;
use slipway_contract::{Input, NamedWorkflow, workflow};
use slipway_policy::batch::{Graph, Standing};
use slipway_policy::period::Period;
use slipway_policy::record::Outcome;
use slipway_policy::text::shortened;
use temporalio_workflow::{ChildWorkflowOptions, ParentClosePolicy, WorkflowContext};

/// Once its children's reports take this much, a run lets the rest end and continues as new.
/// That bounds its history. The most stacks that a batch may have make too few events to matter.
const REPORT_BYTES_PER_RUN: usize = 2 << 20;
/// Their reports are still to come, and must fit too.
const MOST_RUNNING: usize = 200;
/// The server starts each child under its parent's lock. With many at once most miss that lock, and
/// are tried again after ever longer pauses.
const STARTING_AT_ONCE: usize = 8;
/// A child on a queue with no worker would wait for ever, so an older answer is not relied on.
const ANSWER_HOLDS_FOR: Period = Period::seconds(10);
/// All the stacks' results must fit one payload.
const OUTPUT_BYTES: usize = 256 * 1024;

/// One direction through the stacks.
pub(super) trait Leg {
    /// Whether the run may stop short, and continue as new.
    const MAY_PAUSE: bool;
    fn graph<'a>(&'a self, fleet: &'a Fleet) -> &'a Graph;
    fn standings(&self, fleet: &Fleet) -> Vec<Standing>;
    fn max_failures(&self, fleet: &Fleet) -> usize;
    /// The workflow's type, the verb for its id, and its input.
    fn child(
        &self,
        fleet: &Fleet,
        stack: usize,
    ) -> Result<(&'static str, &'static str, Value), Failure>;
    fn started(&self, result: &mut StackResult, workflow_id: String);
    fn ended(&self, result: &mut StackResult, report: &Report);
    fn unreachable(&self, result: &mut StackResult, why: &Failure);
}

pub(super) struct Forward;

pub(super) fn first_cause(failure: &Failure) -> String {
    shortened(failure.evidence.first().unwrap_or(&failure.message), 200)
}

pub(super) fn note_result(stack: &mut StackResult, report: &Report) {
    stack.standing = if report.ok { Standing::Succeeded } else { Standing::Failed };
    stack.counts = report.counts.clone();
    stack.kept_something = report.outcome == Outcome::Retained;
    stack.reason = report.error.as_ref().map(first_cause).unwrap_or_default();
}

impl Leg for Forward {
    const MAY_PAUSE: bool = true;

    fn graph<'a>(&'a self, fleet: &'a Fleet) -> &'a Graph {
        &fleet.graph
    }

    fn standings(&self, fleet: &Fleet) -> Vec<Standing> {
        fleet.board(|board| board.standings())
    }

    /// A queue that nobody polls holds up no other cluster, so its stacks spend none of the budget.
    fn max_failures(&self, fleet: &Fleet) -> usize {
        let unreachable =
            fleet.board(|board| board.stacks.iter().filter(|it| it.unreachable).count());
        if fleet.batch.plan {
            usize::MAX
        } else {
            fleet.batch.max_failures.saturating_add(unreachable)
        }
    }

    fn child(
        &self,
        fleet: &Fleet,
        stack: usize,
    ) -> Result<(&'static str, &'static str, Value), Failure> {
        let batch = &fleet.batch;
        Ok(match (batch.teardown, batch.plan) {
            (true, _) => {
                (workflow::TEARDOWN, "teardown", batch.stacks[stack].teardown()?.to_json())
            }
            (_, true) => (workflow::PLAN, "plan", batch.stacks[stack].deploy()?.to_json()),
            _ => (workflow::DEPLOY, "deploy", batch.deploy(stack, &fleet.graph)?.to_json()),
        })
    }

    fn started(&self, result: &mut StackResult, workflow_id: String) {
        (result.standing, result.workflow_id) = (Standing::Running, Some(workflow_id));
    }

    fn ended(&self, result: &mut StackResult, report: &Report) {
        note_result(result, report);
        (result.revision, result.outputs) = (report.revision, report.outputs.clone());
        // Only a soak needs it, and 2,000 digests take room.
        result.bundle = report.bundle.clone().filter(|_| result.stage.is_some());
    }

    fn unreachable(&self, result: &mut StackResult, why: &Failure) {
        (result.standing, result.unreachable) = (Standing::Failed, true);
        result.reason = why.message.clone();
        result.counts.clear();
    }
}

impl<'a> Fleet<'a> {
    pub(super) fn give_up_on(&self, queue: &str, stacks: &[usize]) {
        let why = queue::unpolled(queue, self.queue_timeout);
        self.board_mut(|board| {
            stacks.iter().for_each(|at| Forward.unreachable(&mut board.stacks[*at], &why))
        });
    }

    pub(super) fn startable(&self, leg: &impl Leg, among: &[usize], most: usize) -> Vec<usize> {
        let (standings, budget) = (leg.standings(self), leg.max_failures(self));
        let startable =
            leg.graph(self).startable(&standings, among, self.batch.concurrency.get(), budget);
        startable.filter(|_| !self.is_cancelled()).take(most).collect()
    }

    /// Before the patch, every run stopped at that many children.
    fn has_room(&self) -> bool {
        self.started < MOST_RUNNING
            || (self.ctx.patched("runs-end-by-size") && self.report_bytes < REPORT_BYTES_PER_RUN)
    }

    fn is_in_reach(&self, stack: usize) -> bool {
        let is_recent =
            |at: &jiff::Timestamp| Period::between(*at, now(self.ctx)) < ANSWER_HOLDS_FOR;
        self.queue_of(stack).is_none_or(|queue| self.heard.get(queue).is_some_and(is_recent))
    }

    fn ask(&self, queue: String, within: Period) -> LocalBoxFuture<'a, News> {
        let ctx = self.ctx;
        async move {
            let has_answered = is_polled(ctx, &queue, within).await;
            News::Asked(queue, within, has_answered)
        }
        .boxed_local()
    }

    /// Returns when nothing runs, and nothing more may start.
    pub(super) async fn walk<L: Leg>(&mut self, leg: &L, members: &[usize]) {
        let mut awaited = Awaited::default();
        loop {
            let (near, far): (Vec<usize>, Vec<usize>) =
                members.iter().partition(|at| self.is_in_reach(**at));
            while (!L::MAY_PAUSE || self.has_room())
                && awaited.running() < MOST_RUNNING
                && awaited.count(&Subject::Start) < STARTING_AT_ONCE
                && let Some(stack) = self.startable(leg, &near, 1).pop()
            {
                awaited.add(Subject::Start, self.start(leg, stack));
                self.started += 1;
            }
            for stack in self.startable(leg, &far, usize::MAX) {
                let queue = self.queue_of(stack).unwrap_or_default().to_owned();
                let subject = Subject::Answer(queue.clone());
                if (!L::MAY_PAUSE || self.has_room()) && awaited.count(&subject) == 0 {
                    let is_silent = self.board(|board| board.unpolled.contains(&queue));
                    awaited.add(
                        subject,
                        self.ask(queue, if is_silent { self.queue_timeout } else { FIRST_TRY }),
                    );
                }
            }
            let (done, total) = (self.board(|board| board.done()), self.batch.stacks.len());
            let running = awaited.running();
            self.ctx
                .set_current_details(format!("{done} of {total} stacks done, {running} running"));
            match awaited.next().await {
                None => return,
                Some(News::Started { stack, id, result }) => {
                    self.follow(&mut awaited, stack, id, result)
                }
                Some(News::Ended(stack, report)) => self.take_in(leg, stack, *report),
                Some(News::Asked(queue, within, has_answered)) => {
                    self.take_answer(leg, members, queue, within, has_answered)
                }
                Some(News::Lost(queue)) => {
                    let why = queue::unpolled(&queue, self.queue_timeout);
                    for (stack, id) in awaited.abandon(&queue) {
                        self.board_mut(|board| leg.unreachable(&mut board.stacks[stack], &why));
                        // For when its workers come back.
                        let _ = self.ctx.external_workflow(id, None).cancel(None).await;
                    }
                }
            }
        }
    }

    /// A child whose workers are gone would never end, so its queue is watched too.
    fn follow(
        &self,
        awaited: &mut Awaited<'a>,
        stack: usize,
        id: String,
        result: LocalBoxFuture<'static, Report>,
    ) {
        let queue = self.queue_of(stack).map(str::to_owned);
        let ended = result.map(move |report| News::Ended(stack, Box::new(report)));
        awaited.add(Subject::Child { stack, id, queue: queue.clone() }, ended.boxed_local());
        let Some(queue) = queue.filter(|it| awaited.count(&Subject::Silence(it.clone())) == 0)
        else {
            return;
        };
        let (ctx, timeout, subject) =
            (self.ctx, self.queue_timeout, Subject::Silence(queue.clone()));
        let lost = async move {
            queue::until_lost(ctx, &queue, timeout, || tell_of_silence(ctx, &queue, timeout)).await;
            News::Lost(queue)
        };
        awaited.add(subject, lost.boxed_local());
    }

    fn take_in(&mut self, leg: &impl Leg, stack: usize, mut report: Report) {
        // A replay must count the same, so a new field of a report is left out while it is empty.
        self.report_bytes += json!(report).to_string().len();
        if json!(report.outputs).to_string().len() > OUTPUT_BYTES / self.batch.stacks.len() {
            report.outputs.clear();
            let warning = "some stacks' outputs are too large for this result; their own workflows' results have them";
            slipway_contract::report::push_new(&mut self.report.warnings, warning.to_owned());
        }
        self.board_mut(|board| leg.ended(&mut board.stacks[stack], &report));
    }

    fn take_answer(
        &mut self,
        leg: &impl Leg,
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
            tell_of_silence(self.ctx, &queue, self.queue_timeout);
        } else if !self.is_cancelled() {
            let (why, standings) = (queue::unpolled(&queue, within), leg.standings(self));
            let waits = |at: &&usize| {
                standings[**at] == Standing::Pending && self.queue_of(**at) == Some(&queue)
            };
            for at in members.iter().filter(waits) {
                self.board_mut(|board| leg.unreachable(&mut board.stacks[*at], &why));
            }
        }
    }

    fn start(&self, leg: &impl Leg, stack: usize) -> LocalBoxFuture<'a, News> {
        let name = self.batch.stacks[stack].name.as_str();
        let child = leg.child(self, stack);
        let verb = child.as_ref().map_or("", |(_, verb, _)| verb);
        let id = self.child_id(name, verb, stack);
        self.board_mut(|board| leg.started(&mut board.stacks[stack], id.clone()));
        let options = ChildWorkflowOptions::builder()
            .workflow_id(id)
            .maybe_task_queue(self.queue_of(stack).map(str::to_owned))
            // One that was given up on can then still close its record.
            .parent_close_policy(match self.queue_of(stack) {
                Some(_) => ParentClosePolicy::RequestCancel,
                None => ParentClosePolicy::default(),
            })
            .static_summary(format!("{verb} {name}"))
            .build();
        match child {
            Ok((workflow, _, input)) => {
                start_child(self.ctx, stack, workflow, input, options).boxed_local()
            }
            Err(failure) => {
                std::future::ready(News::Ended(stack, Box::new(Report::failed(None, failure))))
                    .boxed_local()
            }
        }
    }
}

async fn start_child(
    ctx: &WorkflowContext<Batch>,
    stack: usize,
    workflow: &'static str,
    input: Value,
    options: ChildWorkflowOptions,
) -> News {
    let id = options.workflow_id.clone().unwrap_or_default();
    match ctx.start_child_workflow(NamedWorkflow(workflow), input, options).await {
        Ok(child) => {
            let report = async move {
                child.result().await.unwrap_or_else(|error| report_in(error.cause(), &error))
            };
            News::Started { stack, id, result: report.boxed_local() }
        }
        Err(error) => News::Ended(stack, Box::new(report_in(error.cause(), &error))),
    }
}
