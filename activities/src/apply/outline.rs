//! Works out a deploy's hooks and steps. A plan and a deploy share this code.

use super::moving_in::Predecessor;
use super::pinned::Pinned;
use super::preflight::{Pass, Preflight};
use crate::claims;
use crate::task::Task;
use crate::wait;
use slipway_contract::failure::Failure;
use slipway_contract::input::{Applying, Patience, PruneMode};
use slipway_contract::record::Head;
use slipway_policy::apply::claim::Claim;
use slipway_policy::apply::preflight::Past;
use slipway_policy::apply::steps::{Steps, waves};
use slipway_policy::helm::ReleaseId;
use slipway_policy::hook::{Occasion, Schedule, has_stale_object};
use slipway_policy::inventory::{Inventory, Listing};
use slipway_policy::record::Direction;

/// The deploy options that determine its steps.
#[derive(Clone, Copy)]
pub struct Pacing<'a> {
    pub applying: &'a Applying,
    /// The options for readiness waits, or `None` if the deploy does not wait.
    pub patience: Option<&'a Patience>,
    pub prune: PruneMode,
}

/// A deploy's hooks and steps, in order.
pub struct Outline<'a> {
    pub schedule: Schedule<'a>,
    pub steps: Steps,
}

impl<'a> Outline<'a> {
    pub fn new(
        preflight: &Preflight<'a>,
        inventory: &Inventory,
        occasion: Occasion,
        Pacing { applying, patience, prune }: Pacing<'_>,
    ) -> Self {
        let Preflight { task, bundle, places, .. } = preflight;
        let schedule = Schedule::new(if applying.no_hooks { &[] } else { &bundle.hooks }, occasion);
        let rules = patience.map(|patience| wait::rules(task, patience));
        let prunes = prune != PruneMode::Never && has_dropped(inventory);
        Self {
            steps: Steps::new(&waves(bundle, places, rules.as_ref()), &schedule, prunes),
            schedule,
        }
    }
}

pub fn has_dropped(inventory: &Inventory) -> bool {
    inventory.values().any(|entry| entry.listing == Listing::Dropped)
}

/// The state of a stack after the first preflight pass.
pub struct Found<'a, 'b> {
    pub head: &'a Head,
    pub past: Past,
    pub inventory: &'a Inventory,
    pub pass: &'a Pass<'b>,
    pub predecessor: Option<&'a Predecessor>,
}

/// Decides whether the deploy is an install, an upgrade or a rollback. The record determines that,
/// unless the objects were running before the stack had a record.
pub async fn occasion(
    task: &Task,
    pinned: &Pinned,
    applying: &Applying,
    Found { head, past, inventory, pass, predecessor }: Found<'_, '_>,
) -> Result<Occasion, Failure> {
    let revisions = head.revisions();
    let recorded = if applying.no_hooks {
        head.occasion_without_hooks(&pinned.digest, pinned.direction)
    } else {
        head.occasion_of(&pinned.digest, pinned.direction)
    };
    match recorded {
        Occasion::Install => {}
        // After a rollback, the objects that the other release's hooks wrote are still there.
        Occasion::Redeploy
            if pinned.direction == Direction::Forward
                && revisions.iter().any(|other| other.bundle != pinned.digest)
                && has_stale_object(&pinned.bundle, inventory) =>
        {
            return Ok(Occasion::Upgrade);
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
    let is_lost = past == Past::Lost && revisions.is_empty();
    Ok(if was_running || is_lost { Occasion::Upgrade } else { Occasion::Install })
}

/// Whether the deploy takes objects over from a Helm release of another name. Namespaces, CRDs and
/// RGDs may be shared, so they do not count.
async fn is_taken_from_helm(task: &Task, pass: &Pass<'_>) -> Result<bool, Failure> {
    let existing = pass.changes.iter().filter_map(|change| change.live.as_ref());
    match existing.filter(|live| !live.key.kind.is_definition()).find_map(ReleaseId::on) {
        Some(release) => claims::exists(task, &Claim::Helm(release)).await,
        None => Ok(false),
    }
}
