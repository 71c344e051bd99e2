//! Ending the hold of an adopted stack, which has no manifests to apply.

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
    let (head, opening) = (session.head().await, Opening::new(session, claim, input, pinned));
    if !opening.is_in(&head) {
        intent::check_resumable(&session.task, input, &head)?;
    }
    let mut events = opening.events(&head, Occasion::Redeploy, Vec::new());
    events.push(StackEvent::Written(Extent::Whole));
    session.apply(events).await?;
    let mut inventory = session.inventory().await?.unwrap_or_default();
    let then = match input.options.no_wait {
        true => AfterRestart::GoOn,
        false => AfterRestart::AwaitReady(&input.patience),
    };
    restart_workloads(session, &mut inventory, then).await
}
