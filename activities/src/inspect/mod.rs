//! Reading a stack as it stands, for `status`, `wait`, `show`, `drift` and `doctor`.

mod gather;
mod ready;
mod revisions;
mod tree;

pub use gather::Search;
pub use ready::wait_until_ready;
pub use revisions::{compare, manifests};
pub use tree::tree;

use crate::apply::plan_restoring;
use crate::cluster::{Cluster, Request};
use crate::session;
use crate::task::Task;
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Patience;
use slipway_contract::record::Head;
use slipway_policy::object::Fields;

/// The readiness rules and bounds that the stack was last deployed with.
pub(crate) fn recorded_patience(head: Option<&Head>) -> Patience {
    let current = head.and_then(|head| head.revisions().current());
    current.map(|revision| revision.options.patience.clone()).unwrap_or_default()
}

/// Plans the current revision as if all were forced: what that would change is what has drifted.
/// The journal gets each change as it happened, from the revision to the cluster.
pub async fn drift(task: &Task) -> Result<(), Failure> {
    let head = session::existing(task).await?.head;
    let current = head.revisions().last().ok_or_else(|| {
        Code::InvalidInput.because(format!("stack {} has no revision yet", task.stack.name))
    })?;
    task.journal.report(|report| report.revision = Some(current.number));
    let planned = plan_restoring(task, current).await;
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

/// Whether the caller may do `verb` to a resource, in a namespace or anywhere.
pub async fn may(
    cluster: &Cluster,
    verb: &str,
    (group, resource): (&str, &str),
    namespace: Option<&str>,
) -> Result<bool, Failure> {
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
    let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review);
    let answer = cluster.send(request).await.and_then(|reply| reply.json::<Value>());
    Ok(answer
        .map_err(|error| error.during("ask for the caller's rights"))?
        .is_true("/status/allowed"))
}
