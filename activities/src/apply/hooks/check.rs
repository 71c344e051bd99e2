//! Dry-runs a deploy's hooks, to find a malformed one before the first write.

use crate::apply::preflight::Preflight;
use crate::cluster::{Api, ApplyMode, ClusterError};
use crate::concurrently::concurrently;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::cause::RefusalCause;
use slipway_policy::hook::{HookPhase, HookPoint, HookSchedule, ScheduledHook};
use slipway_policy::kubernetes::catalog::Catalog;

/// Dry-runs each hook of a built-in kind, and fails if the API server finds one invalid. Other
/// refusals are ignored, since they may end once the earlier hooks and waves exist.
pub async fn check(
    preflight: &Preflight<'_>,
    catalog: &Catalog,
    schedule: &HookSchedule<'_>,
) -> Result<(), Failure> {
    let Preflight { task, applier, .. } = preflight;
    let fault = async |due: &ScheduledHook<'_>| {
        let body = applier.create_request(&due.hook.instance("", due.point.moment));
        // The deploy may be about to change a custom kind's schema.
        let api = Api::for_manifest(catalog, &body).filter(|_| due.hook.key.kind.is_built_in())?;
        let mode = ApplyMode { force: true, dry_run: true };
        match task.cluster.apply(&api, &body, &applier.manager, mode).await {
            Err(ClusterError::Refused(refusal))
                if refusal.is_invalid()
                    && !refusal.is_immutable()
                    && !refusal.rejects_create_only() =>
            {
                Some(format!("{}: {}", due.hook.key, RefusalCause::of(&body, &refusal)))
            }
            _ => None,
        }
    };
    let checks: Vec<_> = schedule.until(HookPoint::end_of(HookPhase::After)).map(&fault).collect();
    let faults: Vec<String> = concurrently(checks).await.into_iter().flatten().collect();
    if faults.is_empty() {
        return Ok(());
    }
    Err(Code::InvalidInput.because("a hook was refused; nothing was changed").with_evidence(faults))
}
