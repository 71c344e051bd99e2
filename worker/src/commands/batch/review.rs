//! Collects the plans and previews of a batch's stacks, from this process and from the workers.

use super::places::split_local_and_remote;
use crate::app::App;
use crate::temporal::{Launch, Launcher};
use serde_json::json;
use slipway_activities::batch::{SourceReader, prepare};
use slipway_contract::batch::BatchInput;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::preparation::Preparation;
use slipway_contract::report::Report;
use slipway_policy::record::Verb;
use std::collections::BTreeMap;

/// Returns the whole batch's plan, including the teardown of its dropped stacks.
pub async fn review_batch(app: &App, batch: &BatchInput) -> Result<Report, Failure> {
    let mut all = previews(app, batch).await?;
    if let Some(pruning) = &batch.pruning {
        all.extend(previews(app, pruning).await?);
    }
    Ok(batch.review(all))
}

/// Returns every stack's plan or preview, in order.
pub async fn previews(app: &App, batch: &BatchInput) -> Result<Vec<Report>, Failure> {
    let (here, elsewhere) = split_local_and_remote(app, batch);
    let order = batch.deploy_order()?;
    let step = if batch.teardown { Preparation::PreviewTeardown } else { Preparation::Plan };
    let awaits_others = |at: usize| !order.needs(at).is_empty();
    let prepared =
        prepare(&app.engine, &batch.work(&here, &[step], awaits_others), SourceReader::Person)
            .await?;
    let mut all: BTreeMap<usize, Report> =
        here.iter().copied().zip(prepared.into_iter().filter_map(|it| it.preview)).collect();
    if elsewhere.is_empty() {
        return Ok(all.into_values().collect());
    }
    let mut remote_batch = BatchInput {
        plan: true,
        is_expanded: true,
        queue_timeout: batch.queue_timeout,
        teardown: batch.teardown,
        unselected: batch.unselected.clone(),
        redeployed: batch.redeployed.clone(),
        ..BatchInput::new(Vec::new())
    };
    for (at, mut stack) in batch.stacks.iter().cloned().enumerate() {
        stack.stage = None;
        stack.state.awaits_others = awaits_others(at);
        if here.contains(&at) {
            stack.drop_source();
            remote_batch.unselected.push(stack);
        } else {
            remote_batch.stacks.push(stack);
        }
    }
    let input = json!(remote_batch);
    BatchInput::parse(&input)?;
    let report = Launcher::new(app, false)?.run(Launch::batch(input)).await?;
    let reached = report.stacks.iter().filter(|stack| !stack.unreachable).count();
    if report.stacks.len() != elsewhere.len() || report.results.len() != reached {
        return Err(report.error.unwrap_or(Code::Rejected.because("the worker returned no plans")));
    }
    let mut results = report.results.into_iter();
    let verb = if batch.teardown { Verb::Teardown } else { Verb::Plan };
    for (at, stack) in elsewhere.into_iter().zip(report.stacks) {
        let begun = Report {
            preview: true,
            context: stack.context,
            ..Report::new(verb, Some(&stack.name))
        };
        let unreached = || Report::failed(Some(begun), Code::Unavailable.because(stack.reason));
        all.insert(
            at,
            if stack.unreachable { None } else { results.next() }.unwrap_or_else(unreached),
        );
    }
    Ok(all.into_values().collect())
}
