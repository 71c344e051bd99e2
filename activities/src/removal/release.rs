//! `--release-finalizer`: the only way in which a finalizer is ever taken off.

use super::Removal;
use crate::cluster::{Api, Error, Request};
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::identity::NAMESPACE;
use slipway_policy::live::Live;
use slipway_policy::object::Fields;
use std::collections::BTreeSet;

/// A Namespace's own finalizer, which is in its spec.
const NAMESPACE_FINALIZER: &str = "kubernetes";

impl Removal<'_> {
    /// Releases the finalizers that the user named, on those of `blockers` that have them.
    /// Returns the UIDs of the objects that no operator's finalizer holds any more.
    pub(super) async fn release_finalizers(
        &self,
        blockers: &[Live],
    ) -> Result<BTreeSet<String>, Failure> {
        let mut current: Vec<Live> = blockers.to_vec();
        let mut freed = BTreeSet::new();
        for release in &self.escapes.release_finalizer {
            let named = release
                .object
                .resolve(blockers.iter().map(|live| &live.key))
                .map_err(|fault| Code::Blocked.because(format!("--release-finalizer {fault}")))?;
            let Some(live) = current.iter_mut().find(|live| Some(&live.key) == named) else {
                continue;
            };
            let is_namespaces_own =
                live.key.is(NAMESPACE) && release.finalizer == NAMESPACE_FINALIZER;
            if !is_namespaces_own && !live.meta.finalizers.contains(&release.finalizer) {
                continue;
            }
            live.meta.finalizers.retain(|name| *name != release.finalizer);
            let result = match () {
                () if self.is_preview() => Ok(()),
                () if is_namespaces_own => self.finalize_namespace(live).await,
                () => self.write_finalizers(live).await,
            };
            match result {
                Ok(()) => {}
                Err(error) if error.has_code(409) || error.has_code(404) => continue,
                Err(error) => return Err(error.during(format!("release {release}"))),
            }
            self.task.journal.escaped(
                format!("--release-finalizer {release}"),
                format!("released {} on {}", release.finalizer, live.key),
            );
            freed.extend((!live.awaits_operator()).then(|| live.uid().to_owned()));
        }
        Ok(freed)
    }

    async fn write_finalizers(&self, live: &mut Live) -> Result<(), Error> {
        let api = self.api(&live.key.kind).map_err(Error::Halted)?;
        let patch = json!({"metadata": {"uid": live.uid(), "resourceVersion": live.meta.resource_version, "finalizers": live.meta.finalizers}});
        live.meta.resource_version = self
            .task
            .cluster
            .merge(&api, &live.key, &patch, &self.task.stack.manager())
            .await?
            .meta
            .resource_version;
        Ok(())
    }

    async fn finalize_namespace(&self, live: &Live) -> Result<(), Error> {
        let api = Api::known(NAMESPACE);
        let Some(mut namespace) = self
            .task
            .cluster
            .get_key(&api, &live.key)
            .await?
            .filter(|namespace| namespace.uid() == live.uid())
        else {
            return Ok(());
        };
        let rest: Vec<_> = namespace
            .items("/spec/finalizers")
            .iter()
            .filter(|name| *name != NAMESPACE_FINALIZER)
            .cloned()
            .collect();
        namespace.set(&["spec", "finalizers"], rest);
        let request =
            Request::new(http::Method::PUT, format!("{}/finalize", api.path(None, &live.key.name)));
        self.task.cluster.send(request.sending("application/json", &namespace.0)).await.map(drop)
    }
}
