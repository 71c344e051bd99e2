//! Soaks one stack of a batch's stage, and records how far its release has come.

use super::CallContext;
use crate::concurrently;
use crate::inspect::{ChildSearch, tree};
use crate::session::read_existing_record;
use crate::task::StackTask;
use crate::wait::recorded_wait_options;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_contract::stage::{
    CompleteInput, PassInput, PassOptions, ReleasedStack, SoakInput, SoakOptions,
};
use slipway_policy::batch::soak::{Soak, SoakVerdict};
use slipway_policy::identity::ObjectKey;
use slipway_policy::text::period::Period;
use std::collections::BTreeSet;
use std::time::Duration;

/// The limit of the soak's clocks. They never expire, since a spell of unreadiness may prolong the
/// soak.
const NO_TIMEOUT: Period = Period(Duration::MAX);
const UNREADY_CLOCK: &str = "readiness";

/// Watches the stack for the soak period. Fails if it is unready for longer than the grace period.
pub async fn soak(context: &CallContext, input: SoakInput) -> Result<(), Failure> {
    let task = context.task(&input.target).await?;
    let options = &input.options;
    // A deploy that did not wait has never been ready. Wait for that first, so that its startup
    // does not count as lost readiness.
    let head = read_existing_record(&task).await.ok().map(|stored| stored.head);
    if head.as_ref().and_then(|head| head.revisions().last()).is_some_and(|it| it.options.no_wait)
        && !task.journal.progress().waited.contains_key("soak")
    {
        crate::inspect::wait_until_ready(&task).await?;
    }
    let grace = options.grace.or(recorded_wait_options(head.as_ref()).grace);
    let grace = grace.unwrap_or(task.settings.grace);
    let soak = Soak::new(options.length, grace);
    let clock = task.journal.wait("soak", NO_TIMEOUT);
    task.journal.begin("soaking", 0);
    let mut lapse = None;
    let mut unawaited = None;
    loop {
        let faults = match unready_objects(&task, options, &mut unawaited).await {
            // An unreachable cluster counts as not ready.
            Err(failure) if failure.code == Code::Unavailable => vec![failure.message],
            faults => faults?,
        };
        // The journal keeps this clock, so that it survives a retry of the activity.
        if faults.is_empty() {
            lapse = None;
            task.journal.forget_wait(UNREADY_CLOCK);
        } else if lapse.is_none() {
            lapse = Some(task.journal.wait(UNREADY_CLOCK, NO_TIMEOUT));
        }
        task.journal.waiting_for(&faults);
        match soak
            .verdict(clock.spent_of(NO_TIMEOUT), lapse.as_ref().map(|it| it.spent_of(NO_TIMEOUT)))
        {
            SoakVerdict::Watching => tokio::time::sleep(soak.poll_interval()).await,
            SoakVerdict::Passed => return Ok(()),
            SoakVerdict::Failed => {
                let verdict =
                    format!("it was not ready for longer than the grace period of {grace}");
                return Err(Code::NotReady.because(verdict).with_evidence(faults));
            }
        }
    }
}

/// Returns a line for each object that is not ready. `unawaited` caches the objects that a deploy
/// does not wait for.
async fn unready_objects(
    task: &StackTask,
    options: &SoakOptions,
    unawaited: &mut Option<BTreeSet<ObjectKey>>,
) -> Result<Vec<String>, Failure> {
    let head = read_existing_record(task).await?.head;
    check_release(&head, options)?;
    if let Some(latest) = head.revisions().last().filter(|_| unawaited.is_none()) {
        let objects = task.store().bundle(&latest.bundle).await?.objects.into_iter();
        *unawaited =
            Some(objects.filter(|(_, it)| !it.is_waited_for()).map(|(key, _)| key).collect());
    }
    let objects = tree(task, Some(&head), ChildSearch::LikelyKinds).await?;
    let is_awaited = |key| unawaited.as_ref().is_none_or(|keys| !keys.contains(key));
    let unready = objects.iter().filter(|node| !node.is_done() && is_awaited(&node.key));
    Ok(unready.map(|node| format!("{}: {}: {}", node.key, node.word, node.reason)).collect())
}

/// Fails if the stack no longer runs the release being soaked. The health of another release says
/// nothing of this one.
fn check_release(head: &StackHead, options: &SoakOptions) -> Result<(), Failure> {
    let replaced = |what: String| {
        Err(Code::Superseded.because(format!("it no longer has this release: {what}")))
    };
    match (head.revisions().last(), head.last()) {
        (_, Some(last)) if head.is_held_or_torn_down() => {
            replaced(format!("{} has begun its teardown", last.by))
        }
        (Some(latest), _) if options.bundle.as_ref().is_some_and(|it| *it != latest.bundle) => {
            replaced(format!("{} has deployed revision {}", latest.by, latest.number))
        }
        (None, _) => replaced("it has no revision".to_owned()),
        _ => Ok(()),
    }
}

/// Records that the stack has passed a stage.
pub async fn record_stage_passed(
    context: &CallContext,
    PassInput { target, options }: PassInput,
) -> Result<(), Failure> {
    let store = context.task(&target).await?.store();
    let PassOptions { bundle, stage, pass } = options;
    store.update_without_lock([StackHeadEvent::StagePassed { bundle, stage, pass }]).await.map(drop)
}

/// Records in each stack that the batch's release is complete.
pub async fn record_release_complete(
    context: &CallContext,
    input: CompleteInput,
) -> Result<(), Failure> {
    let one = async |ReleasedStack { target, release }| {
        let store = context.task(&target).await?.store();
        store.update_without_lock([StackHeadEvent::BatchReleaseCompleted(release)]).await.map(drop)
    };
    concurrently(input.options.stacks.into_iter().map(one)).await.into_iter().collect()
}
