//! What Helm's own records say of a release.

use crate::cluster::{Api, Filter};
use crate::task::Task;
use slipway_contract::failure::Failure;
use slipway_policy::apply::claim::is_helm_release_installed;
use slipway_policy::identity::SECRET;

/// Whether Helm has this release, however its last operation ended. Its objects cannot tell, since
/// what an uninstall has kept still bears the release's name. None if Helm's records may not be read.
pub async fn has_helm_release(
    task: &Task,
    name: &str,
    namespace: &str,
) -> Result<Option<bool>, Failure> {
    let selector = format!("owner=helm,name={name}");
    let filter = Filter::within(Some(namespace)).labelled(selector);
    match task.cluster.list_live(&Api::known(SECRET), &filter).await {
        Err(error) if error.is_outage() => Err(error.during("look for a Helm release")),
        listed => Ok(listed.ok().map(|records| is_helm_release_installed(&records))),
    }
}
