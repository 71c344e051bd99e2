//! Asks the API server what the caller may do, as `kubectl auth can-i` does.

use super::{ApiRequest, Cluster};
use serde_json::{Value, json};
use slipway_contract::failure::Failure;
use slipway_policy::kubernetes::object::JsonFields;

/// Whether the caller may do `verb` to a resource, in a namespace or anywhere.
pub async fn can_i(
    cluster: &Cluster,
    verb: &str,
    (group, resource): (&str, &str),
    namespace: Option<&str>,
) -> Result<bool, Failure> {
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
    let request =
        ApiRequest::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review);
    let answer = cluster.send(request).await.and_then(|reply| reply.json::<Value>());
    Ok(answer
        .map_err(|error| error.into_failure("ask for the caller's rights"))?
        .is_true("/status/allowed"))
}
