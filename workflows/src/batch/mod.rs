//! Runs many stacks as child workflows: in dependency order, by stage, and rolled back if one
//! fails.

mod approval;
mod awaited;
mod board;
mod child;
mod discard;
mod dropped;
mod ending;
mod prepare;
mod release;
mod stages;
mod turn;
mod walk;
mod way_back;

pub use board::StatusBoard;

use crate::call::{CallOptions, CallRetries};
use crate::labels::{label_workflow, trace_end};
use crate::notify::announce;
use crate::operation::Batch;
use crate::queue::timeout_of;
use crate::reset::original_run_id;
use crate::run::{end, now, refuse};
use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_contract::WorkflowArgument;
use slipway_contract::activity::WorkerDescription;
use slipway_contract::batch::{BatchArguments, BatchHalt, BatchInput, StackResult};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::notification::Notification;
use slipway_contract::report::Report;
use slipway_contract::stage::OnFailure;
use slipway_policy::batch::{StackGraph, StackProgress};
use slipway_policy::record::{LogEvent, Verb, merge_events};
use slipway_policy::temporal::limits::BatchRunSize;
use slipway_policy::text::period::Period;
use std::collections::BTreeMap;
use temporalio_workflow::{ContinueAsNewOptions, WorkflowContext, WorkflowResult, select};

/// One run of a batch.
struct BatchRun<'a> {
    ctx: &'a WorkflowContext<Batch>,
    batch: BatchInput,
    /// The order in which this run takes the stacks.
    graph: StackGraph,
    /// The order of the stacks' deploys, which a plan needs too.
    deploy_order: StackGraph,
    worker: WorkerDescription,
    /// Whether the run has the `batch-files` patch, which lets a stack be prepared in its turn.
    has_turns: bool,
    queue_timeout: Period,
    /// When each other task queue last answered.
    heard: BTreeMap<String, Timestamp>,
    length: BatchRunSize,
    /// Whether the run predates the `whole-releases` patch, which tied a stage's pass, its approval
    /// and the rollback to a release.
    is_legacy: bool,
    /// Whether a stack's own workflow has failed, so that its record already calls for a person.
    has_failed_child: bool,
    /// The failure that stopped the whole batch, once it is rolling back.
    stopped_by: Option<Failure>,
    report: Report,
}

/// Why a run goes no further.
enum BatchStop {
    /// The run's history is long enough, so it continues as new.
    Full,
    Halted(BatchHalt),
}

pub async fn batch(ctx: &WorkflowContext<Batch>, json: Value) -> WorkflowResult<Report> {
    let worker = label_workflow(ctx, "batch", &json).await;
    let run_id = original_run_id(ctx, worker.as_ref());
    ctx.state_mut(|workflow| workflow.as_mut().original_run_id = run_id);
    let is_legacy = !ctx.patched("whole-releases");
    let has_turns = ctx.patched("batch-files");
    let described = worker.clone().unwrap_or_default();
    let given = BatchArguments { context: described.context.clone(), ..BatchArguments::default() };
    let read =
        if has_turns { BatchInput::from_file(&json, &given) } else { BatchInput::parse(&json) };
    let parsed = read.and_then(|mut batch| {
        for stack in batch.listed_mut() {
            let routed =
                || described.task_queues.get(stack.deploy.target.context.as_ref()?).cloned();
            stack.task_queue = stack.task_queue.clone().or_else(routed);
        }
        if !is_legacy {
            batch.check_names()?;
        }
        let graphs = (batch.graph()?, batch.deploy_order()?);
        batch.check_stacks().map(|()| (batch, graphs))
    });
    let (mut batch, (graph, deploy_order)) = match parsed {
        Ok(parsed) => parsed,
        Err(failure) => return refuse(ctx, Verb::Batch, failure),
    };
    let report = Report {
        preview: batch.plan,
        warnings: std::mem::take(&mut batch.continued_warnings),
        left_behind: batch.continued_left_behind.clone(),
        workflow_id: Some(ctx.workflow_id().to_owned()),
        ..Report::new(Verb::Batch, None)
    };
    let queue_timeout = batch.queue_timeout.unwrap_or(timeout_of(&described));
    let fleet = BatchRun {
        ctx,
        batch,
        graph,
        deploy_order,
        has_turns,
        queue_timeout,
        heard: BTreeMap::new(),
        length: BatchRunSize::default(),
        is_legacy,
        worker: described,
        has_failed_child: false,
        stopped_by: None,
        report,
    };
    fleet.reset_board();
    if is_legacy || fleet.batch.plan {
        return run_batch(fleet, worker).await;
    }
    select! {
        ending = run_batch(fleet, worker).fuse() => ending,
        never = child::watch_for_resets(ctx).fuse() => match never {},
    }
}

/// Takes the batch from where it stands to its end, or to its next run.
async fn run_batch(
    mut fleet: BatchRun<'_>,
    worker: Option<WorkerDescription>,
) -> WorkflowResult<Report> {
    let ctx = fleet.ctx;
    let is_first_run = fleet.batch.continued.is_empty();
    let refused = |failure| BatchStop::Halted(BatchHalt::Refused(failure));
    let result = match (is_first_run, worker) {
        (false, _) => match fleet.batch.continued_after.clone() {
            Some(halt) => Err(BatchStop::Halted(halt)),
            None => fleet.run_stages().await,
        },
        // An earlier version of Slipway began this run, and left each stack to check itself.
        (true, None) => match fleet.pin_sources().await {
            Ok(()) => fleet.run_stages().await,
            Err(failure) => return refuse(ctx, Verb::Batch, failure),
        },
        (true, Some(_)) if fleet.batch.plan => fleet.preview().await.map_err(refused),
        (true, Some(_)) => match fleet.prepare().await {
            Ok(()) => fleet.run_stages().await,
            Err(failure) => Err(refused(failure)),
        },
    };
    let rolls_back = fleet.batch.on_failure == OnFailure::Rollback
        && fleet.batch.deploys()
        && !fleet.is_cancelled();
    let failure = match result {
        Ok(()) if fleet.is_legacy => None,
        Ok(()) => {
            fleet.complete_release().await;
            fleet.prune_dropped().await.err()
        }
        Err(BatchStop::Full) => return fleet.continue_as_new(None),
        Err(BatchStop::Halted(BatchHalt::Refused(failure))) if rolls_back => {
            fleet.warn_of_unfinished(
                "nothing was begun, so these keep what an earlier run deployed",
            );
            Some(failure)
        }
        Err(BatchStop::Halted(halt)) => {
            fleet.stopped_by = halt.clone().into_failure();
            if rolls_back && fleet.roll_back().await.is_err() {
                return fleet.continue_as_new(Some(halt));
            }
            halt.into_failure()
        }
    };
    let mut report = fleet.conclude(failure);
    report.warnings.extend(fleet.discard_skipped(&report.stacks).await);
    if fleet.worker.notifies && !report.preview {
        let run = ctx.state(|workflow| workflow.as_ref().original_run_id.clone());
        announce(ctx, &Notification::of_end(&run, &report, now(ctx))).await;
        // Whoever has cancelled or rejected it, or sent bad input, knows already.
        let is_news = report.error.as_ref().is_some_and(|Failure { code, .. }| {
            !matches!(code, Code::Cancelled | Code::GateRejected) && !code.is_bad_input()
        });
        if is_news && !fleet.has_failed_child {
            announce(ctx, &Notification::of_failed_batch(&run, &report, now(ctx))).await;
        }
    }
    trace_end(&report);
    end(ctx, report)
}

impl BatchRun<'_> {
    /// Hands the batch over to a new run. `halt` is given if the batch is rolling back.
    fn continue_as_new(mut self, halt: Option<BatchHalt>) -> WorkflowResult<Report> {
        let continued = self.board(|board| board.stacks.clone());
        for (stack, result) in self.batch.stacks.iter_mut().zip(&continued) {
            if result.standing != StackProgress::Pending {
                stack.drop_deploy_fields();
            }
        }
        let next = BatchInput {
            continued,
            continued_stages: self.board(|board| board.stages.clone()),
            continued_warnings: self.report.warnings,
            continued_left_behind: self.report.left_behind,
            continued_after: halt,
            resume: Vec::new(),
            ..self.batch
        };
        match self
            .ctx
            .continue_as_new(WorkflowArgument(json!(next)), ContinueAsNewOptions::default())? {}
    }

    /// Whether the run should start nothing more, with so many children `running`.
    fn should_continue_as_new(&self, running: usize) -> bool {
        let length = BatchRunSize {
            events: self.ctx.history_length(),
            is_end_suggested: self.ctx.continue_as_new_suggested(),
            ..self.length
        };
        !self.is_legacy && !self.is_cancelled() && length.should_continue_as_new(running)
    }

    fn board<R>(&self, look: impl FnOnce(&StatusBoard) -> R) -> R {
        self.ctx.state(|workflow| look(&workflow.as_ref().board))
    }

    fn board_mut<R>(&self, change: impl FnOnce(&mut StatusBoard) -> R) -> R {
        self.ctx.state_mut(|workflow| change(&mut workflow.as_mut().board))
    }

    fn result(&self, stack: usize) -> StackResult {
        self.board(|board| board.stacks[stack].clone())
    }

    fn reset_board(&self) {
        self.board_mut(|board| *board = StatusBoard::initial(&self.batch, &self.graph));
    }

    fn is_cancelled(&self) -> bool {
        self.ctx.cancellation_token().is_cancelled()
    }

    fn note(&self, text: impl Into<String>) {
        note(self.ctx, text);
    }

    /// Returns the stack's task queue, unless that is the batch's own.
    fn queue_of(&self, stack: usize) -> Option<&str> {
        self.other_queue(&self.batch.stacks[stack].task_queue)
    }

    fn other_queue<'q>(&self, queue: &'q Option<String>) -> Option<&'q str> {
        queue.as_deref().filter(|queue| *queue != self.ctx.task_queue())
    }

    fn call_options<'q>(
        &self,
        summary: String,
        queue: Option<&'q str>,
        retries: CallRetries,
    ) -> CallOptions<'q> {
        let profile = self.ctx.state(|workflow| workflow.as_ref().profile);
        CallOptions {
            queue: queue.map(|it| (it, self.queue_timeout)),
            ..CallOptions::new(summary, profile, retries)
        }
    }
}

fn note(ctx: &WorkflowContext<Batch>, text: impl Into<String>) {
    let event = LogEvent::new(now(ctx), text);
    ctx.state_mut(|workflow| {
        // Events of one workflow task share its time, and are ordered by it.
        let events = &mut workflow.as_mut().progress.events;
        let after =
            events.last().map(|last| Period(std::time::Duration::from_nanos(1)).after(last.at));
        let event = LogEvent { at: event.at.max(after.unwrap_or_default()), ..event };
        merge_events(events, &[event]);
    });
}

fn note_unpolled_queue(ctx: &WorkflowContext<Batch>, queue: &str, timeout: Period) {
    let is_news =
        || ctx.state_mut(|workflow| workflow.as_mut().board.unpolled.insert(queue.to_owned()));
    if !ctx.cancellation_token().is_cancelled() && is_news() {
        note(ctx, crate::queue::waiting_for(queue, timeout));
    }
}
