//! Binds the activities' names to their work.

mod attempt;
mod claim;
pub mod client;
mod description;
mod ending;
pub(crate) mod overtaken;
pub(crate) mod pending;
mod permit;
mod reset;
mod supervise;

pub use description::check_search_attributes;
pub use permit::PermittedWorkflow;

use crate::journal::Journal;
use crate::source::{self, SourceAccess};
use crate::task::Engine;
use crate::{apply, concurrently, notify, removal, teardown, wait};
use attempt::{attempt_span, result_from_journal};
use futures::future::FutureExt;
use serde_json::{Value, json};
use slipway_contract::activity::{self, ResolveInput, ServeInput, StagedBundle, WorkerDescription};
use slipway_contract::input::{
    AdoptObjectsInput, ApplyInput, PruneInput, RemovalInput, RunTestsInput, WaitInput,
};
use slipway_contract::notification::Notification;
use slipway_contract::parse;
use slipway_contract::report::Report;
use slipway_policy::record::Verb;
use std::sync::Arc;
use temporalio_common::error::{ApplicationErrorCategory, ApplicationFailure};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub struct Activities {
    pub engine: Engine,
    /// Cancelled when the worker shuts down.
    pub draining: CancellationToken,
    /// The one workflow that an embedded worker may serve. The channel holds `None` while that
    /// workflow is being started.
    permit: Option<watch::Receiver<Option<PermittedWorkflow>>>,
    registration: description::RegistrationCache,
}

impl Activities {
    pub fn new(engine: Engine, draining: CancellationToken) -> Self {
        Self { engine, draining, permit: None, registration: Default::default() }
    }

    pub fn embedded(engine: Engine, permit: watch::Receiver<Option<PermittedWorkflow>>) -> Self {
        Self { permit: Some(permit), ..Self::new(engine, CancellationToken::new()) }
    }
}

#[activities]
impl Activities {
    #[activity(definition = activity::Apply)]
    pub async fn apply(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let default_context = self.engine.default_context();
        let teardowns = overtaken::TeardownHistory { client: ctx.client(), default_context };
        self.run(&ctx, Verb::Deploy, &input, |site, claim, input: &ApplyInput| {
            let task = site.for_stack(&input.target);
            async move { apply::activity(&task, &teardowns, claim, input).await }.boxed()
        })
        .await
    }

    #[activity(definition = activity::WaitForReady)]
    pub async fn wait_for_ready(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        self.run(&ctx, Verb::Wait, &input, |site, claim, input: &WaitInput| {
            wait::activity(site, claim, input).boxed()
        })
        .await
    }

    #[activity(definition = activity::RunTests)]
    pub async fn run_tests(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        self.run(&ctx, Verb::Test, &input, |site, claim, input: &RunTestsInput| {
            async move { apply::run_tests(&site.for_stack(&input.target), claim).await }.boxed()
        })
        .await
    }

    #[activity(definition = activity::AdoptObjects)]
    pub async fn adopt_objects(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        self.run(&ctx, Verb::Adopt, &input, |site, claim, input: &AdoptObjectsInput| {
            async move {
                crate::adopt::activity(&site.for_stack(&input.target), claim, &input.options).await
            }
            .boxed()
        })
        .await
    }

    #[activity(definition = activity::Prune)]
    pub async fn prune(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        self.run(&ctx, Verb::Prune, &input, |site, claim, input: &PruneInput| {
            async move { removal::prune(&site.for_stack(&input.target), claim, input).await }
                .boxed()
        })
        .await
    }

    #[activity(definition = activity::TeardownNamespace)]
    pub async fn teardown_namespace(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        self.run(&ctx, Verb::TeardownNamespace, &input, |site, claim, input: &RemovalInput| {
            async move {
                teardown::teardown_namespace(&site.for_stack(&input.target), claim, input).await
            }
            .boxed()
        })
        .await
    }

    #[activity(definition = activity::PrepareTeardown)]
    pub async fn prepare_teardown(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let temporal = ctx.client();
        self.run(&ctx, Verb::Teardown, &input, |site, claim, input: &RemovalInput| {
            let task = site.for_stack(&input.target);
            async move { teardown::prepare_teardown(&task, &temporal, claim, input).await }.boxed()
        })
        .await
    }

    #[activity(definition = activity::Delete)]
    pub async fn delete(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        self.run(&ctx, Verb::Teardown, &input, |site, claim, input: &RemovalInput| {
            async move { teardown::delete_phase(&site.for_stack(&input.target), claim, input).await }
                .boxed()
        })
        .await
    }

    #[activity(definition = activity::Serve)]
    pub async fn serve(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: ServeInput,
    ) -> Result<Value, ActivityError> {
        self.serve_call(&ctx, &input).await
    }

    #[activity(definition = activity::DescribeWorker)]
    pub async fn describe_worker(
        self: Arc<Self>,
        ctx: ActivityContext,
    ) -> Result<WorkerDescription, ActivityError> {
        let asked_by_run = ctx.info().workflow_run_id.clone();
        Ok(WorkerDescription { asked_by_run, ..self.description(&ctx.client()).await })
    }

    #[activity(definition = activity::WatchQueue)]
    pub async fn watch_queue(self: Arc<Self>, _ctx: ActivityContext) -> Result<(), ActivityError> {
        let answer = ApplicationFailure::builder("a worker polls this task queue, as it should");
        Err(answer.category(ApplicationErrorCategory::Benign).build().into())
    }

    #[activity(definition = activity::AwaitReset)]
    pub async fn await_reset(
        self: Arc<Self>,
        ctx: ActivityContext,
        known_run: String,
    ) -> Result<activity::ResetRun, ActivityError> {
        reset::await_reset(&ctx, &known_run).await
    }

    #[activity(definition = activity::Finish)]
    pub async fn finish(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let journal = Journal::new(Report::default(), Default::default());
        let work = async {
            self.check_permit(&ctx).await?;
            self.end_operation(&ctx, &journal, parse(&input)?).await
        };
        let result = work.instrument(attempt_span(&ctx, &input["target"])).await;
        result_from_journal(&ctx, &journal, result)
    }

    #[activity(definition = activity::Announce)]
    pub async fn announce(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let journal = Journal::new(Report::default(), Default::default());
        let work = async {
            let Some(notifier) = self.notifier(&ctx) else { return Ok(()) };
            let trace_id = attempt::current_trace_id();
            notifier.send(Notification { trace_id, ..parse(&input)? }).await
        };
        result_from_journal(&ctx, &journal, work.await)
    }

    #[activity(definition = activity::Post)]
    pub async fn post(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let journal = Journal::new(Report::default(), Default::default());
        let work = async { notify::post(&self.engine.settings, &parse(&input)?).await };
        result_from_journal(&ctx, &journal, work.await)
    }

    #[activity(definition = activity::Resolve)]
    pub async fn resolve(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let journal = Journal::new(Report::default(), Default::default());
        let work = async {
            self.check_permit(&ctx).await?;
            let ResolveInput { remote, endpoint } = parse(&input)?;
            let access = SourceAccess::of_caller(&self.engine.settings, endpoint.as_deref());
            let outputs = parse(&json!(source::resolve(&remote, access).await?))?;
            journal.report(|report| report.outputs = outputs);
            Ok(())
        };
        result_from_journal(&ctx, &journal, work.await)
    }

    #[activity(definition = activity::Discard)]
    pub async fn discard(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: Value,
    ) -> Result<Report, ActivityError> {
        let journal = Journal::new(Report::default(), Default::default());
        let discard = async |StagedBundle { target, bundle }: StagedBundle| {
            let store = self.engine.task(&target, journal.clone()).await?.store();
            store.discard(target.record_uid.as_deref().unwrap_or_default(), &bundle).await
        };
        let work = async {
            self.check_permit(&ctx).await?;
            let staged: Vec<StagedBundle> = parse(&input)?;
            concurrently(staged.into_iter().map(discard)).await.into_iter().collect()
        };
        result_from_journal(&ctx, &journal, work.await)
    }
}
