//! Works out a deploy's hooks and steps. A plan and a deploy share this code.

use super::moving_in::PredecessorRelease;
use super::pinned::LoadedBundle;
use super::preflight::{Preflight, PreflightPass};
use crate::claims;
use crate::task::StackTask;
use crate::wait;
use slipway_contract::failure::Failure;
use slipway_contract::input::{ApplyFlags, PruneMode, WaitOptions};
use slipway_contract::record::StackHead;
use slipway_policy::apply::claim::ToolClaim;
use slipway_policy::apply::preflight::PriorInventory;
use slipway_policy::apply::steps::{DeploySteps, waves};
use slipway_policy::helm::ReleaseId;
use slipway_policy::hook::{HookOperation, HookSchedule, has_stale_object};
use slipway_policy::record::DeployDirection;
use slipway_policy::stack::inventory::{EntryRole, Inventory};

/// The deploy options that determine its steps.
#[derive(Clone, Copy)]
pub struct DeployStepOptions<'a> {
    pub applying: &'a ApplyFlags,
    /// The options for readiness waits, or `None` if the deploy does not wait.
    pub wait_options: Option<&'a WaitOptions>,
    pub prune: PruneMode,
}

/// A deploy's hooks and steps, in order.
pub struct DeployOutline<'a> {
    pub schedule: HookSchedule<'a>,
    pub steps: DeploySteps,
}

impl<'a> DeployOutline<'a> {
    pub fn new(
        preflight: &Preflight<'a>,
        inventory: &Inventory,
        occasion: HookOperation,
        DeployStepOptions { applying, wait_options, prune }: DeployStepOptions<'_>,
    ) -> Self {
        let Preflight { task, bundle, places, .. } = preflight;
        let schedule =
            HookSchedule::new(if applying.no_hooks { &[] } else { &bundle.hooks }, occasion);
        let rules = wait_options.map(|wait_options| wait::rules(task, wait_options));
        let prunes = prune != PruneMode::Never && has_dropped(inventory);
        Self {
            steps: DeploySteps::new(&waves(bundle, places, rules.as_ref()), &schedule, prunes),
            schedule,
        }
    }
}

pub fn has_dropped(inventory: &Inventory) -> bool {
    inventory.values().any(|entry| entry.listing == EntryRole::Dropped)
}

/// The state of a stack after the first preflight pass.
pub struct ObservedStack<'a, 'b> {
    pub head: &'a StackHead,
    pub past: PriorInventory,
    pub inventory: &'a Inventory,
    pub pass: &'a PreflightPass<'b>,
    pub predecessor: Option<&'a PredecessorRelease>,
}

/// Decides whether the deploy is an install, an upgrade or a rollback. The record determines that,
/// unless the objects were running before the stack had a record.
pub async fn decide_occasion(
    task: &StackTask,
    pinned: &LoadedBundle,
    applying: &ApplyFlags,
    ObservedStack { head, past, inventory, pass, predecessor }: ObservedStack<'_, '_>,
) -> Result<HookOperation, Failure> {
    let revisions = head.revisions();
    let recorded = if applying.no_hooks {
        head.occasion_without_hooks(&pinned.digest, pinned.direction)
    } else {
        head.occasion_of(&pinned.digest, pinned.direction)
    };
    match recorded {
        HookOperation::Install => {}
        // After a rollback, the objects that the other release's hooks wrote are still there.
        HookOperation::Redeploy
            if pinned.direction == DeployDirection::Forward
                && revisions.iter().any(|other| other.bundle != pinned.digest)
                && has_stale_object(&pinned.bundle, inventory) =>
        {
            return Ok(HookOperation::Upgrade);
        }
        recorded => return Ok(recorded),
    }
    let was_running = match predecessor {
        _ if revisions.is_installed() => false,
        Some(predecessor) => predecessor.is_installed,
        // A chart's hooks must agree with how it was rendered, which was as an install.
        None if pinned.chart_release.is_some() => false,
        None => is_taken_from_helm(task, pass).await?,
    };
    let is_lost = past == PriorInventory::Lost && revisions.is_empty();
    Ok(if was_running || is_lost { HookOperation::Upgrade } else { HookOperation::Install })
}

/// Whether the deploy takes objects over from a Helm release of another name. Namespaces, CRDs and
/// RGDs may be shared, so they do not count.
async fn is_taken_from_helm(task: &StackTask, pass: &PreflightPass<'_>) -> Result<bool, Failure> {
    let existing = pass.changes.iter().filter_map(|change| change.live.as_ref());
    match existing.filter(|live| !live.key.kind.is_definition()).find_map(ReleaseId::on) {
        Some(release) => claims::exists(task, &ToolClaim::Helm(release)).await,
        None => Ok(false),
    }
}
