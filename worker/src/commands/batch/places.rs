//! Works out each stack's cluster and task queue, and which stacks this process reaches itself.

use crate::app::{App, announce};
use crate::calls::{call_locally, call_through_temporal};
use crate::temporal::{Launcher, TemporalAddress};
use futures::future::join_all;
use slipway_contract::batch::{BatchInput, BatchStack, SurveyStacks};
use slipway_contract::failure::Failure;
use slipway_contract::settings::DEFAULT_QUEUE_TIMEOUT;
use slipway_policy::batch::census::{RecordNamespaceSurvey, RecordPlace};
use slipway_policy::kubernetes::object::JsonFields;
use std::collections::BTreeSet;

/// Whether this process prepares the stack. Any other is left to its workers.
pub fn is_prepared_locally(app: &App, stack: &BatchStack) -> bool {
    !app.global.remote && stack.task_queue.is_none()
}

/// Returns the indices of the stacks that this process prepares, and those of the others.
pub fn split_local_and_remote(app: &App, batch: &BatchInput) -> (Vec<usize>, Vec<usize>) {
    (0..batch.stacks.len()).partition(|at| is_prepared_locally(app, &batch.stacks[*at]))
}

/// Fills in from the flags what the file leaves out, and prints each cluster once.
pub async fn fill_in_targets(app: &App, batch: &mut BatchInput) -> Result<(), Failure> {
    let settings = &app.engine.settings;
    let place = app.place();
    let queue_timeout = Some(settings.queue_timeout).filter(|it| *it != DEFAULT_QUEUE_TIMEOUT);
    batch.queue_timeout = batch.queue_timeout.or(queue_timeout);
    batch.by.clone_from(&place.by);
    let has_server = TemporalAddress::configured()?.is_some();
    let current =
        app.context_name().filter(|it| has_server && settings.task_queue_of(Some(it)).is_some());
    for stack in batch.listed_mut() {
        let target = &mut stack.deploy.target;
        if stack.task_queue.is_none() {
            target.context = target.context.take().or(place.context.clone()).or(current.clone());
            stack.task_queue =
                settings.task_queue_of(target.context.as_deref()).filter(|_| has_server).cloned();
        }
        target.by.clone_from(&place.by);
        target.record_namespace = target.record_namespace.take().or(place.record_namespace.clone());
        target.timeout = target.timeout.or(place.timeout);
    }
    let mut announced = BTreeSet::new();
    for stack in &batch.stacks {
        if stack.task_queue.is_some() {
            TemporalAddress::required("a stack's taskQueue")?;
        } else if is_prepared_locally(app, stack) {
            let cluster = app.engine.cluster(stack.deploy.target.context.as_deref()).await;
            let cluster = cluster.map_err(|failure| failure.about(stack.name()))?;
            if announced.insert(cluster.context().to_owned()) {
                announce(&cluster);
            }
        }
    }
    Ok(())
}

/// Looks for the stacks that a named batch has dropped.
pub async fn find_dropped(app: &App, batch: &mut BatchInput) {
    let Some(mut census) = batch.begin_census() else { return };
    while let places = census.next_places()
        && !places.is_empty()
    {
        let surveys = join_all(places.iter().map(|place| survey(app, batch, place))).await;
        for (place, survey) in places.into_iter().zip(surveys) {
            census.add(place, survey);
        }
    }
    batch.end_census(census.finish());
}

async fn survey(
    app: &App,
    batch: &BatchInput,
    place: &RecordPlace,
) -> Result<RecordNamespaceSurvey, String> {
    let input = batch.survey_of(place);
    if !app.global.remote && place.task_queue.is_none() {
        let survey = call_locally::<SurveyStacks>(app, input).await;
        return survey.map_err(|shown| shown.json.text_or_empty("/error/message").to_owned());
    }
    let launcher =
        TemporalAddress::required("its task queue").and_then(|_| Launcher::new(app, false));
    let launcher = launcher.map_err(|failure| failure.message)?.on_queue(place.task_queue.clone());
    let survey = call_through_temporal::<SurveyStacks>(&launcher, &input).await;
    survey.map_err(|report| report.error.map(|failure| failure.message).unwrap_or_default())
}
