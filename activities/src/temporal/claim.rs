//! Works out which operation an activity belongs to, and signals a gated workflow that it
//! displaces.

use super::pending::may_touch;
use crate::concurrently::locked;
use crate::session::LockClaim;
use jiff::Timestamp;
use serde_json::Value;
use slipway_contract::input::ParentStep;
use slipway_contract::step::OperationStep;
use slipway_contract::{parse, workflow};
use slipway_policy::record::Verb;
use std::time::{Duration, UNIX_EPOCH};
use temporalio_client::{UntypedSignal, UntypedWorkflow};
use temporalio_common::data_converters::RawValue;
use temporalio_sdk::activities::ActivityContext;

const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Treats an empty id as absent. A client may start an activity with no workflow, whose workflow
/// ids are then empty.
fn non_empty(id: &Option<String>) -> Option<String> {
    id.clone().filter(|id| !id.is_empty())
}

pub fn workflow_id(ctx: &ActivityContext) -> Option<String> {
    non_empty(&ctx.info().workflow_id)
}

pub fn claim(ctx: &ActivityContext, verb: Verb, json: &Value) -> LockClaim {
    let info = ctx.info();
    let step = parse::<ParentStep>(json).ok().and_then(|within| within.step);
    let run =
        non_empty(&info.workflow_run_id).or(non_empty(&info.activity_run_id)).unwrap_or_default();
    // This time is the same for every attempt, but differs for a later activity with the same id.
    let scheduled = info.scheduled_time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let started = info.started_time.and_then(|time| Timestamp::try_from(time).ok());
    let verb = if json["dryRun"] == true { Verb::Plan } else { verb };
    LockClaim {
        is_standalone: step.is_none(),
        is_reset: step.as_ref().is_some_and(|step| step.operation != run),
        step: step.unwrap_or_else(|| OperationStep {
            operation: format!(
                "{run}/{}/{}",
                info.activity_id,
                scheduled.unwrap_or_default().as_micros()
            ),
            verb,
            ..OperationStep::default()
        }),
        workflow_id: workflow_id(ctx).unwrap_or_else(|| info.activity_id.clone()),
        attempt: info.attempt,
        scheduled: info.scheduled_time.and_then(|time| time.try_into().ok()),
        temporal_lag: started.map(|it| it.duration_until(Timestamp::now())).unwrap_or_default(),
        may_follow_removal: Default::default(),
        taken: Default::default(),
    }
}

/// Signals a workflow that waits at a gate that this operation has superseded it. One on another
/// Temporal server cannot be reached, and finds out when it is approved.
///
/// The gate is forgotten only after the call, so this may be dropped halfway and called again.
pub async fn supersede_gate(ctx: &ActivityContext, claim: &LockClaim) {
    let displaced = locked(&claim.taken)
        .as_ref()
        .and_then(|taken| Some((taken.displaced_gate.clone()?, taken.task.clone())));
    let Some((id, task)) = displaced.filter(|(id, _)| *id != claim.workflow_id) else { return };
    let record_uid = task.journal.carry(|carry| carry.record_uid.clone()).unwrap_or_default();
    if !may_touch(&task, &record_uid, &ctx.client(), &id).await.unwrap_or(false) {
        return;
    }
    let handle = ctx.client().get_workflow_handle::<UntypedWorkflow>(id);
    let signal = handle.signal(
        UntypedSignal::new(workflow::SUPERSEDE),
        RawValue::new(Vec::new()),
        Default::default(),
    );
    let _ = tokio::time::timeout(SIGNAL_TIMEOUT, signal).await;
    if let Some(taken) = locked(&claim.taken).as_mut() {
        taken.displaced_gate = None;
    }
}
