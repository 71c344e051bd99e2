//! Reads a stack's current state, for `status`, `wait`, `show` and `drift`.

mod gather;
mod ready;
mod revisions;
mod tree;

pub use gather::ChildSearch;
pub use ready::wait_until_ready;
pub use revisions::{compare, manifests};
pub use tree::tree;

use crate::apply::plan_drift;
use crate::session;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};

/// Finds drift by a forced plan of the live revision: what that would change has drifted. The
/// journal gets each change reversed, so that it reads from the revision to the cluster.
pub async fn drift(task: &StackTask) -> Result<(), Failure> {
    let head = session::read_existing_record(task).await?.head;
    let current = head.revisions().live().ok_or_else(|| {
        Code::InvalidInput.because(format!("stack {} has no live revision", task.stack.name))
    })?;
    current.check_has_bundle()?;
    task.journal.report(|report| report.revision = Some(current.number));
    let planned = plan_drift(task, current).await;
    task.journal.report(|report| {
        for change in report.objects.iter_mut().flat_map(|item| &mut item.changes) {
            change.reverse();
        }
    });
    match planned {
        // An object that could not be put back has drifted all the same.
        Err(failure)
            if !failure.code.is_retryable()
                && failure.code != Code::Denied
                && task.journal.report(|report| !report.objects.is_empty()) =>
        {
            Ok(())
        }
        other => other,
    }
}
