//! Previews a batch's teardowns, and limits each to what its preview showed.

use super::{neighbours_of, tasks};
use crate::concurrently;
use crate::removal::{confirmed_list, store_approval};
use crate::task::{Engine, StackTask};
use crate::teardown::{preview_teardown_ignoring, record_for_teardown};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::preparation::{Preparation, PreparationWork, PreparedStack};
use slipway_contract::report::Report;
use slipway_policy::record::Verb;

/// Previews each teardown. Returns the previews or, to confirm, checks that each is the expected
/// one and stores what it covers.
pub(super) async fn prepare(
    engine: &Engine,
    work: &PreparationWork,
) -> Result<Vec<PreparedStack>, Failure> {
    let tasks = tasks(engine, Verb::Teardown, work).await?;
    let previews: Vec<_> = (0..tasks.len()).map(|at| preview(engine, work, &tasks, at)).collect();
    let previews = concurrently(previews).await;
    if work.steps == [Preparation::PreviewTeardown] {
        let shown = |preview| PreparedStack { preview: Some(preview), ..PreparedStack::default() };
        return Ok(previews.into_iter().map(shown).collect());
    }
    let mut confirmed = Vec::new();
    for (stack, preview) in work.stacks.iter().zip(&previews) {
        let expected = &stack.deploy.options.expect;
        if expected.is_some() && *expected != preview.plan {
            let verdict =
                "its teardown is no longer the one that was previewed; nothing was deleted";
            let failure = preview.error.clone().filter(|_| preview.plan.is_none());
            return Err(failure.unwrap_or(Code::StalePlan.because(verdict)).about(stack.name()));
        }
        confirmed.push(expected.as_ref().map(|_| preview));
    }
    bind_teardowns(engine, work, &confirmed).await
}

/// Pins each stack to its record, and stores what its confirmed preview covers. A stack that does
/// not exist gets no `record_uid`.
pub async fn bind_teardowns(
    engine: &Engine,
    work: &PreparationWork,
    previews: &[Option<&Report>],
) -> Result<Vec<PreparedStack>, Failure> {
    let tasks = tasks(engine, Verb::Teardown, work).await?;
    let bind = async |at: usize| {
        let task = &tasks[at];
        let record = record_for_teardown(task).await.map_err(|it| it.about(&task.stack.name))?;
        let Some(record) = record else { return Ok(PreparedStack::default()) };
        let mut prepared =
            PreparedStack { record_uid: Some(record.uid().to_owned()), ..PreparedStack::default() };
        if let Some(preview) = previews[at] {
            // In a batch of several, the preview warns that its retained definitions may go.
            let covered =
                confirmed_list(preview, |kept| tasks.len() > 1 && kept.key.kind.is_definition());
            prepared.approved = Some(store_approval(task, &covered).await?);
        }
        Ok(prepared)
    };
    let binding: Vec<_> = (0..tasks.len()).map(&bind).collect();
    concurrently(binding).await.into_iter().collect()
}

/// Previews one stack's teardown on its own, except that dependants in the batch do not block it.
async fn preview(
    engine: &Engine,
    work: &PreparationWork,
    tasks: &[StackTask],
    at: usize,
) -> Report {
    let task = &tasks[at];
    let input = work.stacks[at].teardown();
    let mut going_first = neighbours_of(engine, work, at, task);
    let beside = tasks.iter().filter(|other| other.cluster.context() == task.cluster.context());
    going_first.extend(beside.map(|other| other.stack.clone()));
    let task = task.for_preview(task.journal.report(|report| report.clone()));
    let previewed =
        preview_teardown_ignoring(&task, input.options.keep_crds, &input.escapes, &going_first)
            .await;
    let mut preview = task.journal.conclude(previewed);
    let keeps_definition =
        preview.retained.iter().chain(&preview.blocked).any(|item| item.key.kind.is_definition());
    if tasks.len() > 1 && keeps_definition {
        preview.warnings.push(
            "each stack is previewed on its own: a namespace or definition that only this \
             batch's other stacks use will go too, once they have gone"
                .to_owned(),
        );
        // Suggest no escape flags for obstacles that the batch itself will remove.
        preview.next.clear();
    }
    preview
}
