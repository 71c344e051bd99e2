//! Diagnoses the Services that the API server calls: webhooks and aggregated APIs.

use super::StuckDiagnoser;
use crate::cluster::{Api, Filter};
use serde_json::Value;
use slipway_policy::apply::admission::{intercepting, is_named_as_down};
use slipway_policy::bundle::{API_SERVICE, defined_kind};
use slipway_policy::identity::{CRD, GroupKind, KnownKind, NAMESPACE, ObjectKey, SERVICE};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::kubernetes::object::{JsonFields, Object};
use slipway_policy::report::stuck::{KubectlFix, StuckCause, why_unreachable};

const CONFIGURATIONS: [KnownKind; 2] = [
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
];
const SLICES: KnownKind = ("discovery.k8s.io", "EndpointSlice");
const CONVERSION: &str = "/spec/conversion/webhook/clientConfig";

impl StuckDiagnoser<'_> {
    /// Says why a backend of `caller` is down, if it is. `client` has its `service` or `url`, and
    /// `has_failed` means that a call to it is known to have failed.
    async fn backend(
        &self,
        caller: &Object,
        role: &str,
        client: &Value,
        has_failed: bool,
    ) -> Option<StuckCause> {
        let caller = caller.key();
        let cluster = &self.site.cluster;
        let named = client
            .text("/service/name")
            .map(|it| ObjectKey::of(SERVICE, client.text("/service/namespace"), it));
        let Some(key) = named else {
            let line = format!("the {role} of {caller} does not answer at its URL");
            return has_failed
                .then(|| StuckCause::with_line(line, Some(KubectlFix::Describe(caller))));
        };
        let service = cluster.get_key(&Api::known(SERVICE), &key).await.ok()?;
        let own = Filter::within(key.namespace())
            .labelled(format!("kubernetes.io/service-name={}", key.name));
        let slices = cluster.list(&Api::find(self.catalog, &SLICES.into())?, &own).await.ok()?;
        let unanswering = || {
            StuckCause::with_line(
                format!("{key} has endpoints, which do not answer"),
                Some(KubectlFix::Describe(key.clone())),
            )
        };
        let found = why_unreachable(&key, service.as_ref(), &slices, &self.workloads().await);
        let mut cause = found.or_else(|| has_failed.then(unanswering))?;
        cause.lines =
            vec![format!("the {role} of {caller} is down, since {}", cause.lines.join("; "))];
        if cause.mends.is_empty() {
            cause.mends.push(KubectlFix::Describe(caller));
        }
        Some(cause)
    }

    async fn webhook(
        &self,
        configuration: &Object,
        hook: &Value,
        words: &str,
    ) -> Option<StuckCause> {
        let role = format!("webhook {}", hook.text_or_empty("/name"));
        self.backend(configuration, &role, &hook["clientConfig"], is_named_as_down(hook, words))
            .await
    }

    /// Finds the dead admission webhooks that the server's `words` name, or that this object's
    /// delete or finalizer removal must pass.
    pub(super) async fn dead_webhooks_of(&self, live: &Live, words: &str) -> StuckCause {
        let home = live.key.namespace().map(|name| ObjectKey::of(NAMESPACE, None, name));
        let home = match &home {
            Some(key) => {
                self.site.cluster.get_live(&Api::known(NAMESPACE), key).await.ok().flatten()
            }
            None => Some(live.clone()).filter(|it| it.key.is(NAMESPACE)),
        };
        let labels = [&live.meta.labels, &home.map(|it| it.meta.labels).unwrap_or_default()];
        let operations: &[&str] = if live.is_terminating() { &["UPDATE"] } else { &["DELETE"] };
        let resource = self.catalog.get(&live.key.kind);
        let mut cause = StuckCause::default();
        for configuration in self.list_cached(&CONFIGURATIONS).await.iter() {
            let passed: Vec<&Value> = resource
                .into_iter()
                .flat_map(|it| intercepting(configuration, it, operations, labels))
                .collect();
            for hook in configuration.items("/webhooks") {
                if passed.contains(&hook) || is_named_as_down(hook, words) {
                    cause.add(self.webhook(configuration, hook, words).await.unwrap_or_default());
                }
            }
        }
        // A dead webhook would also block `--release-finalizer`, so that is no cure.
        cause.has_better_cure = !cause.lines.is_empty();
        cause
    }

    /// Finds the dead conversion webhooks of one kind, or of all kinds.
    pub(super) async fn dead_conversions(
        &self,
        kind: Option<&GroupKind>,
        words: &str,
    ) -> StuckCause {
        let crds = match kind.and_then(|kind| self.catalog.get(kind)) {
            Some(resource) => {
                let crd = self.site.cluster.get(&Api::known(CRD), None, &resource.crd_name()).await;
                crd.ok().flatten().into_iter().collect()
            }
            None => self.list_cached(&[CRD]).await,
        };
        let mut cause = StuckCause::default();
        for crd in crds.iter().filter(|crd| crd.at(CONVERSION).is_object()) {
            let has_failed = defined_kind(crd)
                .is_some_and(|it| words.contains(&format!("Kind={} failed", it.kind)));
            cause.add(
                self.backend(crd, "conversion webhook", crd.at(CONVERSION), has_failed)
                    .await
                    .unwrap_or_default(),
            );
        }
        cause
    }

    pub(super) async fn dead_api_services(&self) -> StuckCause {
        let mut cause = StuckCause::default();
        for service in self.list_cached(&[API_SERVICE]).await.iter() {
            if service.condition("Available").is_some_and(|it| it["status"] == "False") {
                cause.add(
                    self.backend(service, "server", service.at("/spec"), true)
                        .await
                        .unwrap_or_default(),
                );
            }
        }
        cause
    }

    /// Finds each fail-closed webhook and conversion webhook whose Service has no endpoints.
    pub async fn dead_webhooks(&self) -> StuckCause {
        let mut cause = self.dead_conversions(None, "").await;
        for configuration in self.list_cached(&CONFIGURATIONS).await.iter() {
            for hook in
                configuration.items("/webhooks").iter().filter(|it| it["failurePolicy"] != "Ignore")
            {
                cause.add(self.webhook(configuration, hook, "").await.unwrap_or_default());
            }
        }
        cause
    }
}
