//! Whether a deploy is an install, an upgrade or a rollback.

use super::preflight::Pass;
use crate::cluster::{Api, Filter};
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_contract::record::Head;
use slipway_policy::apply::handover::helm_release;
use slipway_policy::apply::preflight::Past;
use slipway_policy::hook::Occasion;
use slipway_policy::identity::{Digest, SECRET};
use slipway_policy::live::Live;
use slipway_policy::record::Direction;

const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// What the record says, unless the stack was running before it had one.
pub async fn occasion(
    task: &Task,
    (head, past): (&Head, Past),
    (bundle, direction): (&Digest, Direction),
    pass: &Pass<'_>,
) -> Result<Occasion, Failure> {
    let recorded = head.occasion_of(bundle, direction);
    if recorded != Occasion::Install {
        return Ok(recorded);
    }
    let mut existing = pass.changes.iter().filter_map(|change| change.live.as_ref());
    if let Some((name, namespace)) = existing.find_map(release_of)
        && has_helm_release(task, name, namespace).await? != Some(false)
    {
        task.journal.warn(format!(
            "Helm still has its record of the release {name}. Once this deploy has succeeded, retire \
             that with `kubectl delete secret -n {namespace} -l owner=helm,name={name}`, and never \
             with `helm uninstall`"
        ));
        return Ok(Occasion::Upgrade);
    }
    Ok(if past == Past::Lost && head.revisions().is_empty() {
        Occasion::Upgrade
    } else {
        Occasion::Install
    })
}

/// A shared definition does not show that the stack itself is Helm's.
fn release_of(live: &Live) -> Option<(&str, &str)> {
    let release = helm_release(live).zip(live.annotation(RELEASE_NAMESPACE));
    release.filter(|_| !live.key.kind.is_definition())
}

/// By Helm's own record, since what an uninstall has kept still bears the release's name. None if
/// that may not be read.
pub async fn has_helm_release(
    task: &Task,
    name: &str,
    namespace: &str,
) -> Result<Option<bool>, Failure> {
    let selector = format!("owner=helm,name={name},status in (deployed,superseded)");
    let filter = Filter::within(Some(namespace)).labelled(selector);
    match task.cluster.list_live(&Api::known(SECRET), &filter).await {
        Err(error) if error.is_outage() => Err(error.during("look for a Helm release")),
        listed => Ok(listed.ok().map(|records| !records.is_empty())),
    }
}
