//! A batch's checks on a worker. The CLI does the same for the clusters that it reaches itself.

use super::Context;
use crate::apply::Pinned;
use crate::batch::{Bundles, Read, covered_in_batch, preview_teardowns};
use crate::concurrently;
use crate::journal::Journal;
use crate::removal::{listed, store_approval};
use crate::source::{Access, Recipe};
use crate::task::Task;
use crate::teardown::record_for_teardown;
use slipway_contract::batch::BatchStack;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{DeployInput, Target};
use slipway_contract::preparation::{Preparation, PrepareInput, Prepared, Work};
use slipway_contract::report::Report;
use slipway_contract::source::Source;
use slipway_policy::record::Verb;
use std::time::Instant;

pub async fn prepare(context: &Context, input: PrepareInput) -> Result<Vec<Prepared>, Failure> {
    let work = &input.work;
    let mut prepared: Vec<Prepared> = work.stacks.iter().map(|_| Prepared::default()).collect();
    context.journal.begin("checking the batch", 0);
    match work.steps.first() {
        Some(Preparation::PreviewTeardown | Preparation::ConfirmTeardown) => {
            for_teardown(context, work, &mut prepared).await?
        }
        _ => for_deploy(context, work, &mut prepared).await?,
    }
    for preview in prepared.iter_mut().flat_map(|it| &mut it.preview) {
        preview.cap_as_one_of(work.batch_size);
    }
    Ok(prepared)
}

/// Each has a journal of its own.
async fn tasks(context: &Context, verb: Verb, targets: Vec<Target>) -> Result<Vec<Task>, Failure> {
    let mut tasks = Vec::new();
    for target in targets {
        let journal = Journal::new(Report::new(verb, None), Default::default());
        let task = context.engine.task(&target, journal).await;
        tasks.push(task.map_err(|failure| failure.about(&target.stack))?);
    }
    Ok(tasks)
}

async fn read(task: &Task, input: &DeployInput) -> Result<Read, Failure> {
    Ok(match &input.manifests.source {
        Source::Bundle(digest) => {
            let release = input.options.provenance.clone().and_then(|mut it| it.take_release());
            Read::Stored(Pinned::stored_with(task, digest, release).await?.into())
        }
        Source::Revision(number) => {
            let stored = task.store().read().await?;
            Read::Stored(Pinned::of_revision(task, stored.as_ref(), *number).await?.into())
        }
        _ => {
            let access = Access::of_caller(&task.settings, task.target.endpoint.as_deref());
            Read::Fresh(Recipe::new(task, &input.manifests, access)?.read().await?.into())
        }
    })
}

async fn for_deploy(
    context: &Context,
    work: &Work,
    prepared: &mut [Prepared],
) -> Result<(), Failure> {
    let began = Instant::now();
    let inputs = work.stacks.iter().map(BatchStack::deploy).collect::<Result<Vec<_>, _>>()?;
    let tasks =
        tasks(context, Verb::Plan, inputs.iter().map(|it| it.target.clone()).collect()).await?;
    let mut reads = Vec::new();
    for (task, input) in tasks.iter().zip(&inputs) {
        reads.push(read(task, input).await.map_err(|failure| failure.about(&task.stack.name))?);
    }
    let bundles = Bundles::build(reads, &inputs, &tasks).await?;
    for step in &work.steps {
        if *step == Preparation::Pin {
            for (one, pin) in prepared
                .iter_mut()
                .zip(bundles.store(began, work.stacks.iter().any(|it| it.stage.is_some())).await?)
            {
                one.pin = pin;
            }
            continue;
        }
        let plans = bundles.plan().await;
        if *step != Preparation::Plan {
            require_success(&plans, *step)?;
        }
        if *step == Preparation::ConfirmPlan {
            let store = async |at: usize| store_approval(&tasks[at], &listed(&plans[at])).await;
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
    Ok(())
}

fn require_success(previews: &[Report], step: Preparation) -> Result<(), Failure> {
    let lines = |preview: &Report| {
        let (failure, stack) = (preview.error.as_ref()?, preview.stack.as_ref()?);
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
        Some(first) => {
            Err(first.code.because(verdict).showing(previews.iter().filter_map(lines).flatten()))
        }
    }
}

async fn for_teardown(
    context: &Context,
    work: &Work,
    prepared: &mut [Prepared],
) -> Result<(), Failure> {
    let inputs = work.stacks.iter().map(BatchStack::teardown).collect::<Result<Vec<_>, _>>()?;
    let targets = inputs.iter().map(|it| it.target.clone()).collect();
    let tasks = tasks(context, Verb::Teardown, targets).await?;
    let previews = preview_teardowns(&tasks, &inputs).await;
    if work.steps == [Preparation::PreviewTeardown] {
        for (one, preview) in prepared.iter_mut().zip(previews) {
            one.preview = Some(preview);
        }
        return Ok(());
    }
    for (input, preview) in inputs.iter().zip(&previews) {
        if input.options.expect.is_some() && input.options.expect != preview.plan {
            if let Some(failure) = preview.error.clone().filter(|_| preview.plan.is_none()) {
                return Err(failure.about(&input.target.stack));
            }
            let verdict =
                "its teardown is no longer the one that was previewed; nothing was deleted";
            return Err(Code::StalePlan.because(verdict).about(&input.target.stack));
        }
    }
    let confirm = async |at: usize| {
        let task = &tasks[at];
        if inputs[at].options.expect.is_none() || record_for_teardown(task).await?.is_none() {
            return Ok(None);
        }
        store_approval(task, &covered_in_batch(&previews[at], tasks.len() > 1)).await.map(Some)
    };
    let confirming: Vec<_> = (0..tasks.len()).map(&confirm).collect();
    for (one, approved) in prepared.iter_mut().zip(concurrently(confirming).await) {
        one.approved = approved?;
    }
    Ok(())
}
