//! Runs a Temporal worker with all of Slipway's workflows and activities.

use super::Temporal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slipway_activities::temporal::Activities;
use slipway_contract::failure::{Code, Failure};
use slipway_workflows::Answerer;
use std::time::Duration;
use temporalio_common::telemetry::TelemetryOptions;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::runtime::{AutoscalingOptions, PollerBehavior, RuntimeOptions};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

/// The most concurrent activities. A wait costs a few watches and no thread, so slots are many and
/// waits never starve applies. The limit on requests is what bounds a cluster's load.
const ACTIVITY_SLOTS: usize = 10_000;
const MAX_POLLERS: usize = 10;
const WORKFLOW_SLOTS: usize = 200;
/// The longest delay of a heartbeat. It is short, since cancellation and progress travel only with
/// heartbeats.
const HEARTBEAT_THROTTLE: Duration = Duration::from_secs(1);
/// How long a workflow waits for the worker that has it cached, which may have been killed.
const STICKY_QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

fn failed(error: impl std::fmt::Display) -> Failure {
    Code::Unavailable.because("the worker could not run").with_evidence([format!("{error:#}")])
}

/// Runs until `activities.draining` is cancelled. The future is not `Send`.
pub async fn serve(
    temporal: &Temporal,
    activities: Activities,
    answerer: Answerer,
    metrics: TelemetryOptions,
) -> Result<(), Failure> {
    // Each watch holds a connection, and the usual soft limit is 1,024 files.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let runtime = Runtime::from_current_tokio(
        RuntimeOptions::builder().telemetry_options(metrics).build().map_err(failed)?,
    )
    .map_err(failed)?;
    let settings = activities.engine.settings.clone();
    let draining = activities.draining.clone();
    let profile = settings.profiles.long_infra;
    let slots = TunerHolder::builder()
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(ACTIVITY_SLOTS))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
    // Each poll that a frozen worker has left open swallows one attempt, so it keeps few open.
    let pollers = AutoscalingOptions::builder().minimum(1).initial(1).maximum(MAX_POLLERS);
    let options = WorkerOptions::new(&settings.task_queue)
        // By default the SDK would checksum the executable, which takes a third of a second.
        .deployment_options(WorkerDeploymentOptions::from_build_id(
            env!("CARGO_PKG_VERSION").to_owned(),
        ))
        .max_heartbeat_throttle_interval(HEARTBEAT_THROTTLE)
        .default_heartbeat_throttle_interval(HEARTBEAT_THROTTLE)
        .sticky_queue_schedule_to_start_timeout(STICKY_QUEUE_TIMEOUT)
        .activity_task_poller_behavior(PollerBehavior::Autoscaling(pollers.build()))
        .tuner(slots.build())
        .register_activities(activities);
    let options = slipway_workflows::register!(options, profile, answerer).map_err(failed)?;
    let mut worker =
        Worker::new(&runtime, temporal.client.clone(), options.build()).map_err(failed)?;
    let shut_down = worker.shutdown_handle();
    let mut running = std::pin::pin!(worker.run());
    tokio::select! {
        result = &mut running => return result.map_err(failed),
        () = draining.cancelled() => shut_down(),
    }
    running.await.map_err(failed)
}
