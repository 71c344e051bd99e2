//! The rules in force: the user's, then the shipped ones.

use super::{FatalMessage, ReadinessRule};
use crate::diagnosis::pod_spec_digest;
use crate::identity::{GroupKind, RGD};
use crate::kubernetes::object::Object;
use serde::Deserialize;
use serde_json::Value;
use std::sync::LazyLock;

/// The shipped rule files, one for each operator. Where two cover a kind, the earlier is tried
/// first.
const FILES: &[&str] = &[
    include_str!("3scale.toml"),
    include_str!("argo-cd.toml"),
    include_str!("argo-events.toml"),
    include_str!("argo-rollouts.toml"),
    include_str!("argo-workflows.toml"),
    include_str!("aws-ack.toml"),
    include_str!("awx-resource-operator.toml"),
    include_str!("camel-k.toml"),
    include_str!("cert-manager-legacy.toml"),
    include_str!("cert-manager.toml"),
    include_str!("cilium.toml"),
    include_str!("clickhouse.toml"),
    include_str!("cloudnative-pg.toml"),
    include_str!("cluster-api.toml"),
    include_str!("config-connector.toml"),
    include_str!("confluent.toml"),
    include_str!("contour.toml"),
    include_str!("crossplane-aws.toml"),
    include_str!("crossplane.toml"),
    include_str!("crunchy-postgres.toml"),
    include_str!("datadog-operator.toml"),
    include_str!("elastic.toml"),
    include_str!("external-secrets.toml"),
    include_str!("external-snapshotter.toml"),
    include_str!("flagger.toml"),
    include_str!("flink.toml"),
    include_str!("flux.toml"),
    include_str!("gardener.toml"),
    include_str!("gatekeeper.toml"),
    include_str!("gateway-api.toml"),
    include_str!("gitops-promoter.toml"),
    include_str!("gke-managed-certificate.toml"),
    include_str!("grafana-operator.toml"),
    include_str!("humio.toml"),
    include_str!("istio.toml"),
    include_str!("karmada.toml"),
    include_str!("karpenter.toml"),
    include_str!("keda.toml"),
    include_str!("keptn-lifecycle.toml"),
    include_str!("keptn.toml"),
    include_str!("keycloak.toml"),
    include_str!("kiali.toml"),
    include_str!("knative.toml"),
    include_str!("kruise-game.toml"),
    include_str!("kruise-rollouts.toml"),
    include_str!("kserve.toml"),
    include_str!("kuberay.toml"),
    include_str!("kubevirt.toml"),
    include_str!("kyverno.toml"),
    include_str!("mariadb.toml"),
    include_str!("minio.toml"),
    include_str!("mongodb-community.toml"),
    include_str!("numaflow.toml"),
    include_str!("numaplane.toml"),
    include_str!("olm.toml"),
    include_str!("open-cluster-management.toml"),
    include_str!("openkruise.toml"),
    include_str!("openshift-deploymentconfig.toml"),
    include_str!("openshift-ingress.toml"),
    include_str!("openshift-route.toml"),
    include_str!("opentelemetry-operator.toml"),
    include_str!("percona-mongodb.toml"),
    include_str!("percona-xtradb.toml"),
    include_str!("proclaim.toml"),
    include_str!("prometheus-operator.toml"),
    include_str!("rabbitmq.toml"),
    include_str!("rook-cassandra.toml"),
    include_str!("rook.toml"),
    include_str!("sap-btp.toml"),
    include_str!("sealed-secrets.toml"),
    include_str!("solr.toml"),
    include_str!("spark.toml"),
    include_str!("strimzi.toml"),
    include_str!("tekton.toml"),
    include_str!("traefik.toml"),
    include_str!("trident.toml"),
    include_str!("velero.toml"),
    include_str!("vertical-pod-autoscaler.toml"),
    include_str!("victoriametrics-operator.toml"),
    include_str!("zalando-postgres.toml"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    rule: Vec<ReadinessRule>,
}

static SHIPPED: LazyLock<Vec<ReadinessRule>> = LazyLock::new(|| {
    let parse = |text| toml::from_str::<RuleFile>(text).expect("the shipped rules are valid");
    FILES.iter().flat_map(|text| parse(text).rule).collect()
});

/// The readiness rules in force. The default is the shipped rules alone.
#[derive(Clone, Debug, Default)]
pub struct ReadinessRules {
    user: Vec<ReadinessRule>,
}

impl ReadinessRules {
    /// Adds the user's rules. They win over the shipped ones, and earlier rules over later ones.
    pub fn with(user: Vec<ReadinessRule>) -> Self {
        Self { user }
    }

    pub fn fatal_messages(&self, kind: &GroupKind) -> Vec<FatalMessage> {
        self.for_kind(kind).flat_map(|rule| rule.fatal.iter().cloned()).collect()
    }

    /// Drops what no verdict reads, since a wait holds all of its objects at once.
    pub fn strip_unread_fields(&self, mut object: Object) -> Object {
        let kind = object.group_kind();
        let paths = || self.for_kind(&kind).flat_map(ReadinessRule::paths);
        if kind.group == "apps"
            && !paths().any(|path| path.enters(&["spec", "template", "spec"]))
            && let Some(pod_spec) = object.0.pointer_mut("/spec/template/spec")
        {
            *pod_spec = pod_spec_digest(pod_spec).into();
        }
        if kind.is_built_in() || kind.is(RGD) {
            return object;
        }
        let paths: Vec<_> = paths().collect();
        let is_needed = |steps: &[&str], value: &Value| {
            !(value.is_object() || value.is_array()) || paths.iter().any(|it| it.enters(steps))
        };
        let Some(fields) = object.0.as_object_mut() else { return object };
        fields.retain(|name, value| match (name.as_str(), value) {
            ("metadata" | "status", _) => true,
            (_, Value::Object(inner)) => {
                inner.retain(|field, value| is_needed(&[name, field], value));
                true
            }
            (_, value) => is_needed(&[name], value),
        });
        object
    }

    pub(super) fn for_kind(&self, kind: &GroupKind) -> impl Iterator<Item = &ReadinessRule> {
        self.user.iter().chain(SHIPPED.iter()).filter(move |rule| rule.covers(kind))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_rule_that_was_checked_can_fail_a_deploy() {
        for rule in super::SHIPPED.iter() {
            assert!(rule.checked.is_some() || !rule.can_fail(), "{rule:?}");
        }
    }
}
