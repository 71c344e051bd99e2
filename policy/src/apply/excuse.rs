//! When a failed dry run proves nothing, because the bundle itself brings what was lacking.

use crate::bundle::{Bundle, is_hook};
use crate::identity::{NAMESPACE, ObjectKey, SERVICE};
use crate::object::{Fields, Object};
use crate::refusal::Refusal;

/// The objects among `pending` (those not yet written) that may lift the refusal.
pub fn awaited<'a>(
    object: &Object,
    refusal: &Refusal,
    bundle: &Bundle,
    pending: &[&'a ObjectKey],
) -> Vec<&'a ObjectKey> {
    let own = object.key();
    let definers = bundle.definers();
    let nearby = |key: &ObjectKey| key.namespace.is_none() || key.namespace == own.namespace;
    let named = |key: &ObjectKey| refusal.says(&key.name);
    let is_missed = |key: &ObjectKey| refusal.says(&format!("\"{}\" not found", key.name));
    let lifts = |key: &ObjectKey, other: &Object| match key.kind.kind.as_str() {
        _ if definers.get(&own.kind) == Some(&key) => !refusal.is_denial() && refusal.code != 409,
        _ if key.is(NAMESPACE) => {
            own.namespace() == Some(&key.name) && refusal.is_denial() && !refusal.says("cannot ")
        }
        // A webhook may look up anything, as an ingress controller's does an IngressClass.
        _ if refusal.says("denied the request") && is_missed(key) => nearby(key),
        _ if !key.kind.is_built_in() => false,
        "Role" | "ClusterRole" => {
            nearby(key)
                && object.text("/roleRef/name") == Some(&key.name)
                && matches!(refusal.code, 403 | 404)
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            let grants_us = |subject: &serde_json::Value| {
                subject["kind"] == "Group"
                    || refusal.says(&format!("{}\" cannot", subject.text_or_empty("/name")))
            };
            nearby(key)
                && refusal.code == 403
                && refusal.says("\" cannot")
                && other.items("/subjects").iter().any(grants_us)
        }
        "ServiceAccount" | "PriorityClass" | "RuntimeClass" | "StorageClass" => {
            nearby(key) && refusal.code == 403 && named(key)
        }
        "ResourceQuota" | "LimitRange" => {
            nearby(key)
                && refusal.code == 403
                && (refusal.says("quota") || refusal.says("usage per"))
        }
        "ValidatingAdmissionPolicy" => refusal.is_denial() && named(key),
        _ if is_hook(&key.kind) => {
            let hook_named = other
                .items("/webhooks")
                .iter()
                .any(|hook| refusal.says(&format!("{}", hook["name"])));
            (refusal.is_denial() || refusal.is_webhook_down()) && (hook_named || named(key))
        }
        // A Service gives up its node port or address in the same bundle.
        "Service" => own.is(SERVICE) && refusal.says("already allocated"),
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
    let called = |key: &&ObjectKey| {
        refusal.says(&format!("//{}.{}.svc", key.name, key.namespace().unwrap_or_default()))
    };
    bundle
        .objects
        .keys()
        .filter(|key| refusal.is_webhook_down() && key.is(SERVICE))
        .find(called)?
        .namespace()
}
