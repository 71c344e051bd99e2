//! Waiting for readiness: the watches, reads and logs behind [`slipway_policy::wait`]'s decisions.

mod answers;
mod evidence;
mod logs;
mod references;
mod wait_loop;

pub use answers::ask;
pub use references::{check_outputs, read_outputs};
pub use wait_loop::WaitLoop;

use crate::session::{self, LockClaim, Session};
use crate::task::{ClusterTask, StackTask};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{WaitInput, WaitOptions};
use slipway_contract::record::{StackHead, StackHeadEvent};
use slipway_policy::apply::jobs;
use slipway_policy::health::ReadinessRules;
use slipway_policy::identity::{ObjectKey, StackId};
use slipway_policy::record::RevisionState;
use slipway_policy::stack::inventory::Inventory;
use slipway_policy::text::short_list;
use slipway_policy::wait::{WaitGoal, WaitGoalKind};
use std::collections::BTreeSet;

/// Returns the readiness rules and timeouts that the stack was last deployed with.
pub fn recorded_wait_options(head: Option<&StackHead>) -> WaitOptions {
    let current = head.and_then(|head| head.revisions().current());
    current.map(|revision| revision.options.wait_options.clone()).unwrap_or_default()
}

pub fn rules(site: &ClusterTask, wait_options: &WaitOptions) -> ReadinessRules {
    ReadinessRules::with(wait_options.rules.iter().chain(&site.settings.rules).cloned().collect())
}

/// The `slipway.WaitForReady` activity. It writes no object, so on its own it needs no lock.
pub async fn activity(
    site: ClusterTask,
    claim: &LockClaim,
    input: &WaitInput,
) -> Result<(), Failure> {
    if input.within.details().for_outputs {
        return for_outputs(site, claim, input).await;
    }
    let keys = references::resolve_all(&site, &input.subjects).await?;
    let wait_options = &input.wait_options;
    match &input.target.stack {
        _ if !keys.is_empty() => {
            until_ready(
                &site,
                None,
                WaitGoal::new(keys, WaitGoalKind::Named),
                wait_options,
                Some(claim),
            )
            .await
            .0?;
        }
        None => return Err(Code::InvalidInput.because("give `stack`, or `objects`")),
        Some(stack) => {
            let task = site.clone().for_stack(&input.target.with_stack(stack.clone()));
            let stored = session::read_existing_record(&task).await?;
            let session = if claim.is_standalone {
                None
            } else {
                Some(Session::open(&task, claim, stored.clone()).await?)
            };
            let mut inventory =
                task.store().inventory(&stored.head).await?.ok_or_else(no_inventory)?;
            let latest = stored.head.revisions().last();
            // Only a ready revision vouches for its Jobs. Otherwise each must still show how it
            // ended.
            jobs::note_successes(
                &mut inventory,
                latest.filter(|it| it.state == RevisionState::Ready),
            );
            session::mask_stack_secrets(&task, &stored.head, &inventory).await?;
            let mut goal = WaitGoal::declared(
                &inventory,
                input.within.details().wave,
                &rules(&task, wait_options),
            );
            goal.operation_began = latest.map(|revision| revision.at);
            let (result, completed) =
                until_ready(&task, Some(&task.stack), goal, wait_options, Some(claim)).await;
            if let Some(session) = &session {
                record_completed(session, &mut inventory, &completed).await?;
            }
            if claim.is_standalone {
                record_wait_result(&task, &stored.head, &result).await?;
            }
            result.map_err(|failure| with_post_hook_hint(failure, &stored.head))?;
        }
    }
    references::read_outputs(&site, &input.subjects).await
}

/// Reads a deploy's outputs, as its last step. The revision counts as good even if that fails.
async fn for_outputs(
    site: ClusterTask,
    claim: &LockClaim,
    input: &WaitInput,
) -> Result<(), Failure> {
    let stack =
        input.target.stack.clone().ok_or_else(|| Code::InvalidInput.because("give `stack`"))?;
    let task = site.for_stack(&input.target.with_stack(stack));
    let session = Session::open(&task, claim, session::read_existing_record(&task).await?).await?;
    let head = session.apply([StackHeadEvent::RolledOut]).await?;
    session::mask_stack_secrets(&task, &head, &session.inventory().await?.unwrap_or_default())
        .await?;
    references::read_outputs(&task, &input.subjects).await.map_err(|failure| match failure.code {
        Code::InvalidInput => {
            Code::NotReady.because(format!("the stack is deployed, but {}", failure.message))
        }
        _ => failure,
    })
}

/// Records a standalone wait's result on the latest revision, since a standalone Apply cannot know
/// whether its revision works.
async fn record_wait_result(
    task: &StackTask,
    head: &StackHead,
    result: &Result<(), Failure>,
) -> Result<(), Failure> {
    let failure = match result {
        Ok(()) => None,
        Err(failure) if matches!(failure.code, Code::NotReady | Code::Timeout) => {
            Some(task.journal.mask(failure.clone()).into_inner())
        }
        Err(_) => return Ok(()),
    };
    let Some(revision) = head.revisions().last().filter(|it| it.state != RevisionState::Ready)
    else {
        return Ok(());
    };
    match task
        .store()
        .update_without_lock([StackHeadEvent::WaitedFor { revision: revision.number, failure }])
        .await
    {
        Err(failure) if !failure.code.is_retryable() => {
            task.journal.warn(format!("the revision's state was not recorded: {failure}"));
            Ok(())
        }
        other => other.map(drop),
    }
}

pub fn no_inventory() -> Failure {
    Code::StaleBundle.because("the stack's record has no inventory; deploy it again")
}

/// Records the Jobs that completed. A TTL may remove one before the next deploy, which must not run
/// it again.
async fn record_completed(
    session: &Session,
    inventory: &mut Inventory,
    completed: &BTreeSet<ObjectKey>,
) -> Result<(), Failure> {
    if jobs::note_completed(inventory, completed, session.operation.started) {
        session.save(inventory, []).await?;
    }
    Ok(())
}

pub async fn for_wave(
    session: &Session,
    inventory: &mut Inventory,
    wave: i32,
    wait_options: &WaitOptions,
) -> Result<(), Failure> {
    let task = &session.task;
    let mut goal = WaitGoal::declared(inventory, Some(wave), &rules(task, wait_options));
    goal.operation_began = Some(session.operation.started);
    let (result, completed) = until_ready(task, Some(&task.stack), goal, wait_options, None).await;
    record_completed(session, inventory, &completed).await?;
    let head = session.head().await;
    result.map_err(|failure| with_post_hook_hint(failure, &head))
}

/// Adds the pending post-hooks to a failed wait's evidence. Some charts' pods wait for what a
/// post-hook does, and so never become ready.
fn with_post_hook_hint(failure: Failure, head: &StackHead) -> Failure {
    match head.post_hooks_due() {
        [] => failure,
        _ if !matches!(failure.code, Code::Timeout | Code::NotReady) => failure,
        due => failure.with_evidence([format!(
            "these hooks run only once the stack is ready: {}. If its pods wait for them, deploy with --no-wait",
            short_list(due)
        )]),
    }
}

/// Waits for what other objects need, even those marked as not to be waited for.
pub async fn for_prerequisites(
    task: &StackTask,
    keys: &BTreeSet<&ObjectKey>,
    wait_options: &WaitOptions,
) -> Result<(), Failure> {
    let goal = WaitGoal::new(keys.iter().copied().cloned().collect(), WaitGoalKind::Prerequisites);
    until_ready(task, Some(&task.stack), goal, wait_options, None).await.0
}

/// Waits for a hook. `applied_at` lets the wait learn how a Job ended if its TTL has removed it.
pub async fn for_hook(
    task: &StackTask,
    key: &ObjectKey,
    applied_at: &str,
    wait_options: &WaitOptions,
) -> Result<(), Failure> {
    let mut goal = WaitGoal::new(vec![key.clone()], WaitGoalKind::Hook);
    goal.applied_at.insert(key.clone(), applied_at.to_owned());
    // One object may be both a pre-hook and a post-hook, and each run gets the whole timeout.
    let wait = task.wait(format!("hook {key} {applied_at}"));
    let stack = Some(&task.stack);
    WaitLoop { site: task, stack, wait_options, wait: &wait, follows_outage: false }
        .until_ready(goal)
        .await
        .0
}

async fn until_ready(
    site: &ClusterTask,
    stack: Option<&StackId>,
    goal: WaitGoal,
    wait_options: &WaitOptions,
    claim: Option<&LockClaim>,
) -> (Result<(), Failure>, BTreeSet<ObjectKey>) {
    let _room = crate::memory::for_live_objects(goal.keys.len()).await;
    let first = goal.keys.first().map(ToString::to_string).unwrap_or_default();
    let wait = site.wait(format!("ready {first}"));
    // Our workflows spend attempts only on outages. Other callers also spend them on a long wait,
    // but a wait is still open after its timeout only if an outage kept it from ending.
    let follows_outage = claim
        .is_some_and(|claim| claim.attempt > 1 && (!claim.is_standalone || wait.has_timed_out()));
    WaitLoop { site, stack, wait_options, wait: &wait, follows_outage }.until_ready(goal).await
}
