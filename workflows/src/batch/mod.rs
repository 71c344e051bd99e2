//! Many stacks as child workflows: in dependency order, stage by stage, and back again if one fails.

mod awaited;
mod board;
mod discard;
mod ending;
mod prepare;
mod stages;
mod walk;
mod way_back;

pub use board::Board;

use crate::call::{Calling, Retries};
use crate::labels::introduce;
use crate::operation::Batch;
use crate::queue::timeout_of;
use crate::run::{end, now, refuse};
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_contract::Argument;
use slipway_contract::batch::{BatchInput, StackResult};
use slipway_contract::failure::Failure;
use slipway_contract::report::Report;
use slipway_contract::stage::OnFailure;
use slipway_policy::batch::Graph;
use slipway_policy::period::Period;
use slipway_policy::record::{Event, Verb, merge_events};
use std::collections::BTreeMap;
use temporalio_workflow::{ContinueAsNewOptions, WorkflowContext, WorkflowResult};

/// One run of a batch.
struct Fleet<'a> {
    ctx: &'a WorkflowContext<Batch>,
    batch: BatchInput,
    graph: Graph,
    queue_timeout: Period,
    /// When each other task queue last answered.
    heard: BTreeMap<String, Timestamp>,
    /// How many children this run has started, and the size of their reports.
    started: usize,
    report_bytes: usize,
    report: Report,
}

/// Why a run goes no further.
enum Stop {
    /// Its history is long enough, and the next run carries on.
    Full,
    /// With none, the stacks' standings say it all.
    Failed(Option<Failure>),
}

pub async fn batch(ctx: &WorkflowContext<Batch>, json: Value) -> WorkflowResult<Report> {
    let worker = introduce(ctx, "batch", &json).await;
    let parsed = BatchInput::parse(&json).and_then(|mut batch| {
        for stack in &mut batch.stacks {
            let routed = || worker.as_ref()?.task_queues.get(stack.context.as_ref()?).cloned();
            stack.task_queue = stack.task_queue.clone().or_else(routed);
        }
        let graph = batch.graph()?;
        batch.inputs().map(|_| (batch, graph))
    });
    let (batch, graph) = match parsed {
        Ok(parsed) => parsed,
        Err(failure) => return refuse(ctx, Verb::Batch, failure),
    };
    let report = Report {
        preview: batch.plan,
        workflow_id: Some(ctx.workflow_id().to_owned()),
        ..Report::new(Verb::Batch, None)
    };
    let queue_timeout =
        batch.queue_timeout.unwrap_or(timeout_of(&worker.clone().unwrap_or_default()));
    let mut fleet = Fleet {
        ctx,
        batch,
        graph,
        queue_timeout,
        heard: BTreeMap::new(),
        started: 0,
        report_bytes: 0,
        report,
    };
    fleet.open_board();
    let is_first_run = fleet.batch.continued.is_empty();
    let result = match (is_first_run, worker) {
        (false, _) => fleet.run_stages().await,
        // An earlier release began it, which left each stack to check itself.
        (true, None) => match fleet.pin_sources().await {
            Ok(()) => fleet.run_stages().await,
            Err(failure) => return refuse(ctx, Verb::Batch, failure),
        },
        (true, Some(_)) if fleet.batch.plan => {
            fleet.preview().await.map_err(|it| Stop::Failed(Some(it)))
        }
        (true, Some(_)) => match fleet.prepare().await {
            Ok(()) => fleet.run_stages().await,
            Err(failure) => Err(Stop::Failed(Some(failure))),
        },
    };
    let failure = match result {
        Ok(()) => None,
        Err(Stop::Full) => {
            let (continued, continued_stages) =
                fleet.board(|it| (it.stacks.clone(), it.stages.clone()));
            let next =
                BatchInput { continued, continued_stages, resume: Vec::new(), ..fleet.batch };
            match ctx.continue_as_new(Argument(json!(next)), ContinueAsNewOptions::default())? {}
        }
        Err(Stop::Failed(failure)) => {
            let BatchInput { on_failure, plan, teardown, .. } = fleet.batch;
            if on_failure == OnFailure::Rollback && !plan && !teardown && !fleet.is_cancelled() {
                fleet.roll_back().await;
            }
            failure
        }
    };
    let mut report = fleet.conclude(failure);
    report.warnings.extend(fleet.discard_skipped(&report.stacks).await);
    end(ctx, report)
}

impl Fleet<'_> {
    fn board<R>(&self, look: impl FnOnce(&Board) -> R) -> R {
        self.ctx.state(|workflow| look(&workflow.as_ref().board))
    }

    fn board_mut<R>(&self, change: impl FnOnce(&mut Board) -> R) -> R {
        self.ctx.state_mut(|workflow| change(&mut workflow.as_mut().board))
    }

    fn result(&self, stack: usize) -> StackResult {
        self.board(|board| board.stacks[stack].clone())
    }

    fn open_board(&self) {
        self.board_mut(|board| *board = Board::opening(&self.batch, &self.graph));
    }

    fn is_cancelled(&self) -> bool {
        self.ctx.cancellation_token().is_cancelled()
    }

    fn note(&self, text: impl Into<String>) {
        note(self.ctx, text);
    }

    /// Its task queue, unless that is the batch's own.
    fn queue_of(&self, stack: usize) -> Option<&str> {
        self.batch.stacks[stack]
            .task_queue
            .as_deref()
            .filter(|queue| *queue != self.ctx.task_queue())
    }

    fn calling<'q>(
        &self,
        summary: String,
        queue: Option<&'q str>,
        retries: Retries,
    ) -> Calling<'q> {
        let profile = self.ctx.state(|workflow| workflow.as_ref().profile);
        Calling {
            queue: queue.map(|it| (it, self.queue_timeout)),
            ..Calling::new(summary, profile, retries)
        }
    }

    /// The end of a run id is its random part.
    fn child_id(&self, name: &str, verb: &str, index: usize) -> String {
        format!(
            "{name}-{verb}-{}-{index}",
            self.ctx.run_id().rsplit('-').next().unwrap_or_default()
        )
    }
}

fn note(ctx: &WorkflowContext<Batch>, text: impl Into<String>) {
    let event = Event::new(now(ctx), text);
    ctx.state_mut(|workflow| {
        // Events of one workflow task share its time, and are ordered by it.
        let events = &mut workflow.as_mut().progress.events;
        let after =
            events.last().map(|last| Period(std::time::Duration::from_nanos(1)).after(last.at));
        let event = Event { at: event.at.max(after.unwrap_or_default()), ..event };
        merge_events(events, &[event]);
    });
}

fn tell_of_silence(ctx: &WorkflowContext<Batch>, queue: &str, timeout: Period) {
    let is_news =
        || ctx.state_mut(|workflow| workflow.as_mut().board.unpolled.insert(queue.to_owned()));
    if !ctx.cancellation_token().is_cancelled() && is_news() {
        note(ctx, crate::queue::waiting_for(queue, timeout));
    }
}
