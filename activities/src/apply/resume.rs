//! Ends the hold of an adopted stack. It has no manifests to apply, so this only restarts its
//! workloads.

use super::intent::{self, RevisionStart};
use super::pinned::LoadedBundle;
use crate::hold::{AfterRestart, restart_workloads};
use crate::session::{LockClaim, Session};
use slipway_contract::failure::Failure;
use slipway_contract::input::ApplyInput;
use slipway_contract::record::StackHeadEvent;
use slipway_policy::hook::HookOperation;
use slipway_policy::record::WrittenExtent;

pub async fn resume_adopted(
    session: &Session,
    claim: &LockClaim,
    input: &ApplyInput,
    pinned: &LoadedBundle,
) -> Result<(), Failure> {
    let head = session.head().await;
    let opening = RevisionStart::new(session, claim, input, pinned);
    if !opening.is_recorded_in(&head) {
        intent::check_resumable(&session.task, input, &head)?;
    }
    let mut events = opening.events(&head, HookOperation::Redeploy, Vec::new());
    events.push(StackHeadEvent::Written(WrittenExtent::Whole));
    session.apply(events).await?;
    let mut inventory = session.inventory().await?.unwrap_or_default();
    let then = if input.options.no_wait {
        AfterRestart::GoOn
    } else {
        AfterRestart::AwaitReady(&input.wait_options)
    };
    restart_workloads(session, &mut inventory, then).await
}
