//! Which of a batch's stacks this process sees to, and which are left to their workers.

use crate::app::{App, announce};
use crate::temporal::{Address, Launch, Launcher};
use serde_json::json;
use slipway_activities::Task;
use slipway_contract::batch::{BatchInput, BatchStack};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::report::Report;
use slipway_policy::record::Verb;
use std::collections::{BTreeMap, BTreeSet};

pub struct Stacks {
    /// The positions of those whose clusters this process reaches.
    pub here: Vec<usize>,
    /// One for each of those.
    pub tasks: Vec<Task>,
    /// With `--remote` all, and otherwise those that have a task queue.
    pub elsewhere: Vec<usize>,
    verb: Verb,
}

impl Stacks {
    /// Lets the flags stand in for what the file leaves out. Each cluster is announced once.
    pub async fn aim(app: &App, batch: &mut BatchInput) -> Result<Self, Failure> {
        let verb = match batch {
            BatchInput { teardown: true, .. } => Verb::Teardown,
            BatchInput { plan: true, .. } => Verb::Plan,
            _ => Verb::Deploy,
        };
        let (settings, place) = (&app.engine.settings, app.place());
        let is_chosen = settings.queue_timeout != slipway_contract::settings::DEFAULT_QUEUE_TIMEOUT;
        batch.queue_timeout = batch.queue_timeout.or(is_chosen.then_some(settings.queue_timeout));
        batch.by.clone_from(&place.by);
        let has_server = Address::configured()?.is_some();
        let mut stacks = Self { here: Vec::new(), tasks: Vec::new(), elsewhere: Vec::new(), verb };
        let current = app
            .context_name()
            .filter(|it| has_server && settings.task_queue_of(Some(it)).is_some());
        let mut announced = BTreeSet::new();
        for (at, stack) in batch.stacks.iter_mut().enumerate() {
            if stack.task_queue.is_some() {
                Address::required("a stack's taskQueue")?;
            } else {
                stack.context = stack.context.take().or(place.context.clone()).or(current.clone());
                stack.task_queue = settings
                    .task_queue_of(stack.context.as_deref())
                    .filter(|_| has_server)
                    .cloned();
            }
            stack.fields.insert("by".to_owned(), json!(place.by));
            for (name, value) in [
                ("recordNamespace", json!(place.record_namespace)),
                ("timeout", json!(place.timeout)),
            ] {
                if !value.is_null() {
                    stack.fields.entry(name).or_insert(value);
                }
            }
            if app.global.remote || stack.task_queue.is_some() {
                stacks.elsewhere.push(at);
                continue;
            }
            let task = app
                .task(verb, &stack.teardown()?.target)
                .await
                .map_err(|it| it.about(&stack.name))?;
            if announced.insert(task.cluster.context().to_owned()) {
                announce(&task.cluster);
            }
            stacks.here.push(at);
            stacks.tasks.push(task);
        }
        Ok(stacks)
    }

    /// Every stack's plan or preview, in order. `here` has those that this process has made.
    pub async fn previews(
        &self,
        app: &App,
        batch: &BatchInput,
        here: Vec<Report>,
    ) -> Result<Vec<Report>, Failure> {
        let mut all: BTreeMap<usize, Report> = self.here.iter().copied().zip(here).collect();
        if self.elsewhere.is_empty() {
            return Ok(all.into_values().collect());
        }
        let alone = |at: &usize| BatchStack {
            stage: None,
            depends_on: Vec::new(),
            ..batch.stacks[*at].clone()
        };
        let stacks = self.elsewhere.iter().map(alone).collect();
        let input = json!(BatchInput {
            stacks,
            stages: Vec::new(),
            resume: Vec::new(),
            plan: true,
            ..batch.clone()
        });
        BatchInput::parse(&input)?;
        let report = Launcher::new(app, false)?.run(Launch::batch(input)).await?;
        let reached = report.stacks.iter().filter(|stack| !stack.unreachable).count();
        if report.stacks.len() != self.elsewhere.len() || report.results.len() != reached {
            return Err(report.error.unwrap_or(
                Code::Rejected
                    .because("the worker returned no plans; it may be of an earlier release"),
            ));
        }
        let mut results = report.results.into_iter();
        for (at, stack) in self.elsewhere.iter().zip(report.stacks) {
            let begun = Report {
                preview: true,
                context: stack.context,
                ..Report::new(self.verb, Some(&stack.name))
            };
            let unreached = || Report::failed(Some(begun), Code::Unavailable.because(stack.reason));
            all.insert(
                *at,
                if stack.unreachable { None } else { results.next() }.unwrap_or_else(unreached),
            );
        }
        Ok(all.into_values().collect())
    }
}
