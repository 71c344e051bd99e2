//! Creates the parent of an ApplySet, without which kubectl prunes no server-side applies. An
//! ApplySet that spans namespaces needs a cluster-scoped parent, which kubectl does not make.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use slipway_policy::identity::Digest;
use slipway_policy::kubernetes::object::Object;
use slipway_tests::api::Api;

const GROUP: &str = "bench.test";

/// Creates the parent object if it is missing, and returns the value for `--applyset`.
pub fn parent(api: &Api, name: &str) -> Result<String> {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let kind = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("sets.{GROUP}"), "labels": {"applyset.kubernetes.io/is-parent-type": "true"}},
        "spec": {"group": GROUP, "scope": "Cluster", "names": {"kind": "Set", "plural": "sets"}, "versions": [version]},
    });
    let path = format!("/apis/{GROUP}/v1/sets");
    if api.get(&format!("{path}/{name}"))?.is_none() {
        api.install("bench", &Object(kind))?;
        let digest = Digest::of(format!("{name}..Set.{GROUP}").as_bytes());
        let bytes =
            (0..64).step_by(2).map(|at| u8::from_str_radix(&digest.short(64)[at..at + 2], 16));
        let id = BASE64_URL_SAFE_NO_PAD.encode(bytes.collect::<Result<Vec<_>, _>>()?);
        let metadata = json!({
            "name": name,
            "labels": {"applyset.kubernetes.io/id": format!("applyset-{id}-v1")},
            "annotations": {"applyset.kubernetes.io/tooling": "kubectl/v1.34.3", "applyset.kubernetes.io/contains-group-kinds": ""},
        });
        let set = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Set", "metadata": metadata});
        slipway_tests::wait::until("the kind Set", || Ok(api.post(&path, &set).is_ok()))?;
    }
    Ok(format!("sets.{GROUP}/{name}"))
}
