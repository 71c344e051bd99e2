//! Decides when a failed dry run proves nothing, because the bundle itself brings what was missing.

use crate::bundle::{Bundle, Manifest, is_admission_config};
use crate::identity::{NAMESPACE, ObjectKey, SERVICE};
use crate::kubernetes::object::{JsonFields, Object};
use crate::kubernetes::refusal::Refusal;

/// The objects among `pending` (those not yet written) that may lift the refusal.
pub fn may_lift_refusal<'a>(
    object: &Object,
    refusal: &Refusal,
    bundle: &Bundle,
    pending: &[&'a ObjectKey],
) -> Vec<&'a ObjectKey> {
    let own = object.key();
    let definers = bundle.definers();
    let nearby = |key: &ObjectKey| key.namespace.is_none() || key.namespace == own.namespace;
    let named = |key: &ObjectKey| refusal.mentions(&key.name);
    let lifts = |key: &ObjectKey, other: &Manifest| match key.kind.kind.as_str() {
        _ if definers.get(&own.kind) == Some(&key) => !refusal.is_denial() && refusal.code != 409,
        _ if key.is(NAMESPACE) => {
            own.namespace() == Some(&key.name) && refusal.is_admission_denial()
        }
        // A webhook may look up anything, as an ingress controller's does an IngressClass.
        _ if refusal.is_webhook_missing(&key.name) => nearby(key),
        _ if !key.kind.is_built_in() => false,
        "Role" | "ClusterRole" => {
            nearby(key)
                && object.text("/roleRef/name") == Some(&key.name)
                && matches!(refusal.code, 403 | 404)
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            let grants_us = |subject: &serde_json::Value| {
                subject["kind"] == "Group"
                    || refusal.is_rbac_denial_of(subject.text_or_empty("/name"))
            };
            nearby(key)
                && refusal.is_rbac_denial()
                && other.items("/subjects").iter().any(grants_us)
        }
        "ServiceAccount" | "PriorityClass" | "RuntimeClass" | "StorageClass" => {
            nearby(key) && refusal.code == 403 && named(key)
        }
        "ResourceQuota" | "LimitRange" => nearby(key) && refusal.is_about_limits(),
        "ValidatingAdmissionPolicy" => refusal.is_denial() && named(key),
        _ if is_admission_config(&key.kind) => {
            let hook_named = other
                .items("/webhooks")
                .iter()
                .any(|hook| refusal.mentions(&hook["name"].to_string()));
            (refusal.is_denial() || refusal.is_webhook_down()) && (hook_named || named(key))
        }
        // A Service gives up its node port or address in the same bundle.
        "Service" => own.is(SERVICE) && refusal.is_already_allocated(),
        _ => false,
    };
    let others = pending.iter().filter(|key| ***key != own);
    let mut awaited: Vec<_> = others
        .filter(|key| bundle.objects.get(key).is_some_and(|other| lifts(key, other)))
        .copied()
        .collect();
    if let Some(backend) = backend_namespace(refusal, bundle) {
        awaited.extend(pending.iter().filter(|key| {
            ***key != own && key.namespace() == Some(backend) && key.kind.is_built_in()
        }));
    }
    awaited
}

/// The namespace of the bundle's own Service that a failed webhook call went to.
pub fn backend_namespace<'a>(refusal: &Refusal, bundle: &'a Bundle) -> Option<&'a str> {
    let is_called = |key: &&ObjectKey| {
        key.is(SERVICE)
            && refusal.is_webhook_down_at(key.namespace().unwrap_or_default(), &key.name)
    };
    bundle.objects.keys().find(is_called)?.namespace()
}

/// Whether a Service asks for a node port or an address that another has.
pub fn share_an_allocation(service: &Object, other: &Object) -> bool {
    let allocations = |it: &Object| {
        let ports = it.items("/spec/ports").iter().map(|port| port.at("/nodePort"));
        let own = ["/spec/healthCheckNodePort", "/spec/clusterIP"].map(|at| it.at(at));
        ports.chain(own).filter(|it| !it.is_null() && *it != "None").cloned().collect::<Vec<_>>()
    };
    allocations(service).iter().any(|one| allocations(other).contains(one))
}
