//! Clearing away what a test has left, where that would slow the tests after it.

use super::Case;
use anyhow::Result;
use http::Method;
use serde_json::json;
use slipway_policy::kubernetes::object::JsonFields;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const RGDS: &str = "/apis/kro.run/v1alpha1/resourcegraphdefinitions";

impl Case {
    /// Deletes the test's CRDs and RGDs, and releases its namespace if that is stuck. Kubernetes
    /// lists every kind for each namespace that is deleted, and for a stuck one over and over.
    pub(super) fn clear_leftovers(&self) -> Result<()> {
        let (api, group) = (self.api(), &self.names.group);
        let path = format!("/api/v1/namespaces/{}", self.names.namespace);
        if let Some(mut stuck) =
            api.get(&path)?.filter(|it| it.text("/status/phase") == Some("Terminating"))
        {
            stuck.0["spec"]["finalizers"] = json!([]);
            api.call(Method::PUT, &format!("{path}/finalize"), Some(&stuck.0))?;
        }
        let Some(served) = api.get(&format!("/apis/{group}"))? else { return Ok(()) };
        let rgds =
            api.list(RGDS)?.into_iter().filter(|it| it.text("/spec/schema/group") == Some(group));
        let mut paths: Vec<String> = rgds.map(|it| format!("{RGDS}/{}", it.name())).collect();
        // The real controller would go on watching a kind that went without its RGD's finalizer.
        if !paths.is_empty() && self.cluster().kro.is_real() {
            return Ok(());
        }
        for version in served.items("/versions") {
            let listed = api.get(&format!("/apis/{}", version.text_or_empty("/groupVersion")))?;
            let plurals = listed
                .iter()
                .flat_map(|it| it.items("/resources"))
                .map(|it| it.text_or_empty("/name"));
            paths.extend(
                plurals
                    .filter(|it| !it.contains('/'))
                    .map(|plural| format!("{CRDS}/{plural}.{group}")),
            );
        }
        for path in paths {
            if api.delete(&path, &json!({}))? {
                // It may have gone already.
                let _ = api.patch(&path, &json!({"metadata": {"finalizers": null}}));
            }
        }
        Ok(())
    }
}
