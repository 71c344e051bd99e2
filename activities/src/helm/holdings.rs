//! Finds the live objects of a Helm release.

use crate::survey::survey;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::apply::arrival::{AdoptionExclusion, check_release_owns};
use slipway_policy::helm::RecordedRelease;
use slipway_policy::kubernetes::live::Live;
use slipway_policy::stack::inventory::EntryRole;

/// The live objects that another tool lists, split into those that may be taken over and the rest.
#[derive(Default)]
pub struct TakeoverObjects {
    pub taken: Vec<(Live, EntryRole)>,
    pub left_out: Vec<(Live, AdoptionExclusion)>,
}

/// Reads a release's objects, its hooks' objects and its records.
pub async fn holdings(
    task: &StackTask,
    release: &RecordedRelease,
) -> Result<TakeoverObjects, Failure> {
    let catalog = task.cluster.catalog().await?;
    let (listed, faults) = release.objects(&catalog);
    if !faults.is_empty() {
        let verdict =
            format!("the manifests of {} cannot all be read; nothing was changed", release.id);
        return Err(Code::Blocked.because(verdict).with_evidence(faults));
    }
    let seen = survey(task, &catalog, listed.keys().collect()).await?;
    if let Some((key, doubt)) = seen.doubts.into_iter().next() {
        return Err(doubt.into_failure(format!("read {key}, which {} has", release.id)));
    }
    let mut holdings = TakeoverObjects::default();
    for (key, live) in seen.live {
        match check_release_owns(&release.id, &task.stack, &live, listed[&key]) {
            Ok(()) => holdings.taken.push((live, listed[&key])),
            Err(why) => holdings.left_out.push((live, why)),
        }
    }
    holdings.taken.extend(release.records.iter().map(|it| (it.clone(), EntryRole::HelmRecord)));
    Ok(holdings)
}
