//! Prepares a batch's stacks, in the CLI or in a worker: reads, plans and stores their bundles.
//!
//! The stacks are prepared together, since one may use a kind or a namespace that another creates.

mod bundles;
mod pin;
mod reading;
mod teardown;

pub use teardown::bind_teardowns;

use crate::concurrently;
use crate::journal::Journal;
use crate::removal::{approval_list, store_approval};
use crate::task::{Engine, StackTask};
use bundles::BatchBundles;
use slipway_contract::failure::Failure;
use slipway_contract::preparation::{BatchNeighbour, Preparation, PreparationWork, PreparedStack};
use slipway_contract::report::Report;
use slipway_policy::identity::StackId;
use slipway_policy::record::Verb;
use std::time::Instant;

/// Who reads the sources, and so whose files and credentials are used.
#[derive(Clone, Copy, PartialEq)]
pub enum SourceReader {
    /// The person who runs the command.
    Person,
    /// A worker, within what its settings allow the caller.
    Worker,
}

/// Runs the preparation steps of `work`, and returns a result for each stack, in order.
pub async fn prepare(
    engine: &Engine,
    work: &PreparationWork,
    reader: SourceReader,
) -> Result<Vec<PreparedStack>, Failure> {
    if let [Preparation::PreviewTeardown | Preparation::ConfirmTeardown] = work.steps[..] {
        return teardown::prepare(engine, work).await;
    }
    let began = Instant::now();
    let tasks = tasks(engine, Verb::Plan, work).await?;
    let bundles = BatchBundles::build(engine, work, &tasks, reader).await?;
    let mut prepared: Vec<PreparedStack> =
        work.stacks.iter().map(|_| PreparedStack::default()).collect();
    for step in &work.steps {
        if *step == Preparation::Pin {
            for (one, pin) in prepared.iter_mut().zip(bundles.pin(began).await?) {
                one.pin = Some(pin);
            }
            continue;
        }
        let plans = bundles.plan(*step).await;
        if *step != Preparation::Plan {
            require_success(&plans, *step)?;
        }
        if *step == Preparation::ConfirmPlan {
            let store =
                async |at: usize| store_approval(&tasks[at], &approval_list(&plans[at])).await;
            let storing: Vec<_> = (0..tasks.len()).map(&store).collect();
            for (one, approved) in prepared.iter_mut().zip(concurrently(storing).await) {
                one.approved = Some(approved?);
            }
        }
        let is_shown = matches!(step, Preparation::Plan | Preparation::ShowPlan);
        for (one, plan) in prepared.iter_mut().zip(plans) {
            one.counts = plan.counts.clone();
            one.preview = is_shown.then_some(plan);
        }
    }
    Ok(prepared)
}

/// Creates a task for each stack, each with a journal of its own.
async fn tasks(
    engine: &Engine,
    verb: Verb,
    work: &PreparationWork,
) -> Result<Vec<StackTask>, Failure> {
    let mut tasks = Vec::new();
    for stack in &work.stacks {
        let journal = Journal::new(Report::new(verb, None), Default::default());
        let task = engine.task(&stack.deploy.target, journal).await;
        tasks.push(task.map_err(|failure| failure.about(stack.name()))?);
    }
    Ok(tasks)
}

fn id_of(engine: &Engine, BatchNeighbour { name, place }: &BatchNeighbour) -> StackId {
    let home = place.record_namespace.as_ref().unwrap_or(&engine.settings.record_namespace);
    StackId { name: name.clone(), record_namespace: home.clone() }
}

/// Returns the batch's other stacks that are in the same cluster as the stack at index `at`.
fn neighbours_of(
    engine: &Engine,
    work: &PreparationWork,
    at: usize,
    task: &StackTask,
) -> Vec<StackId> {
    let is_default = engine.default_context().as_deref() == Some(task.cluster.context());
    let is_beside = |other: &&BatchNeighbour| {
        other.place.task_queue == work.stacks[at].task_queue
            && other.place.context.as_ref().map_or(is_default, |it| it == task.cluster.context())
    };
    work.neighbours.iter().filter(is_beside).map(|other| id_of(engine, other)).collect()
}

/// Fails if any of the plans has failed, and lists the causes of all.
fn require_success(previews: &[Report], step: Preparation) -> Result<(), Failure> {
    let lines = |preview: &Report| {
        let failure = preview.error.as_ref()?;
        let stack = preview.stack.as_ref()?;
        let place = format!("{stack} ({})", preview.context.as_deref().unwrap_or_default());
        Some(failure.causes().iter().map(|line| format!("{place}: {line}")).collect::<Vec<_>>())
    };
    let verdict = match step {
        Preparation::ConfirmPlan => {
            "its plans are no longer those that were approved, so it was not begun"
        }
        Preparation::ShowPlan => "one of its stacks would fail, so none was started",
        _ => "a stack of the batch would fail, so none was started",
    };
    match previews.iter().find_map(|preview| preview.error.as_ref()) {
        None => Ok(()),
        Some(first) => Err(first
            .code
            .because(verdict)
            .with_evidence(previews.iter().filter_map(lines).flatten())),
    }
}
