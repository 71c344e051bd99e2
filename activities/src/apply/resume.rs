//! Ends the hold of an adopted stack. It has no manifests to apply, so this only restarts its
//! workloads.

use super::intent::{self, Opening};
use super::pinned::Pinned;
use crate::hold::{AfterRestart, restart_workloads};
use crate::session::{Claim, Session};
use slipway_contract::failure::Failure;
use slipway_contract::input::ApplyInput;
use slipway_contract::record::StackEvent;
use slipway_policy::hook::Occasion;
use slipway_policy::record::Extent;

pub async fn resume_adopted(
    session: &Session,
    claim: &Claim,
    input: &ApplyInput,
    pinned: &Pinned,
) -> Result<(), Failure> {
    let head = session.head().await;
    let opening = Opening::new(session, claim, input, pinned);
    if !opening.is_in(&head) {
        intent::check_resumable(&session.task, input, &head)?;
    }
    let mut events = opening.events(&head, Occasion::Redeploy, Vec::new());
    events.push(StackEvent::Written(Extent::Whole));
    session.apply(events).await?;
    let mut inventory = session.inventory().await?.unwrap_or_default();
    let then = if input.options.no_wait {
        AfterRestart::GoOn
    } else {
        AfterRestart::AwaitReady(&input.patience)
    };
    restart_workloads(session, &mut inventory, then).await
}
