//! Server-side apply of a bundle: judge every object, record the intent, and only then write.

mod consent;
mod hooks;
mod intent;
mod judge;
mod kro;
mod occasion;
mod pinned;
mod plan;
mod preflight;
mod read_only;
mod stages;
mod turn;
mod versions;
mod waves;
mod write;

pub use consent::{check_expected, unstable_rendering};
pub(crate) use hooks::Hooks;
pub(crate) use occasion::has_helm_release;
pub use pinned::{Pinned, revision_bundle};
pub use plan::{Planning, plan, plan_restoring};
pub use turn::torn_down;

use crate::recovery::has_traces;
use crate::session::Claim;
use crate::task::Task;
use crate::wait;
use preflight::Preflight;
use slipway_contract::Input;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{ApplyInput, DeployInput};
use slipway_contract::record::Head;
use slipway_contract::step::{ApplyOutput, Consent};
use slipway_policy::apply::preflight::Past;
use slipway_policy::inventory::Inventory;
use slipway_policy::record::InventoryState;
use std::collections::BTreeSet;

/// A pass starts over when an object changes hands under it. More than a few times is a fight.
const MOST_PASSES: usize = 8;

async fn past(
    task: &Task,
    pinned: &Pinned,
    read: Option<&Inventory>,
    head: Option<&Head>,
) -> Result<Past, Failure> {
    if read.is_some() {
        return Ok(Past::Recorded);
    }
    let is_lost = head.is_some_and(|head| *head.inventory() != InventoryState::Unwritten)
        || has_traces(task, pinned.bundle.objects.keys()).await?;
    Ok(if is_lost { Past::Lost } else { Past::None })
}

fn contended() -> Failure {
    Code::Unavailable
        .because("objects of the bundle keep being made, deleted or claimed by someone else")
}

/// The `slipway.Apply` activity.
pub(crate) async fn activity(
    task: &Task,
    claim: &Claim,
    input: &ApplyInput,
) -> Result<ApplyOutput, Failure> {
    task.journal.begin("reading the manifests", 0);
    let task = &turn::repinned(task, claim).await?;
    let (mut pinned, stored) = match pinned::load(task, claim, &input.manifests).await {
        Ok(loaded) => loaded,
        Err(failure) => return Err(turn::explain_lost_record(task, input, failure).await),
    };
    let step = input.within.details();
    if let Ok(deploy) = DeployInput::parse(&step.input) {
        wait::check_outputs(task, &deploy, &pinned.bundle).await?;
    }
    let planning = Planning::new(&input.applying, input.options.prune);
    if input.options.dry_run {
        return plan(task, &pinned, planning).await.map(|()| ApplyOutput::default());
    }
    pinned.introduce(task);
    let checked = consent::before_the_lock(task, claim, input, &pinned, stored.as_ref()).await?;
    let turn = turn::take(task, claim, input, &pinned, stored);
    let session = match step.consent {
        Some(Consent::Ask(_)) => turn.await?,
        _ => pinned.past_own_webhook(task, planning, turn).await?,
    };
    if consent::settle(&session, claim, input, &pinned, checked).await?
        == consent::Settled::AtTheGate
    {
        return Ok(ApplyOutput::default());
    }
    let none = BTreeSet::new();
    loop {
        let mut preflight = Preflight::new(&session.task, &pinned.bundle, &input.applying, &none)?;
        preflight.replaceable = consent::approved_uids(&session, input).await?;
        // A Job that this very operation has run is not run once more.
        if let Some(time) = &mut preflight.applier.reruns_jobs_failed_by {
            *time = session.operation.started;
        }
        let attempt = waves::apply(&session, claim, input, &pinned, preflight).await;
        if !pinned.settles_kinds_after(task, &attempt).await {
            return attempt;
        }
        task.journal.start_over();
    }
}
