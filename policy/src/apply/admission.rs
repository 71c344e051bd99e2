//! Finds the requests that a bundle's own admission webhooks could block.

use crate::bundle::Bundle;
use crate::identity::{KnownKind, StackId};
use crate::kubernetes::catalog::ApiResource;
use crate::kubernetes::object::{JsonFields, Object};
use crate::kubernetes::refusal::Refusal;
use crate::stack::inventory::Inventory;
use crate::stack::marks;
use serde_json::Value;
use std::collections::BTreeMap;

/// The resources that must be written for a workload to start and be reachable, by API group.
const STARTUP_RESOURCES: [(&str, &[&str]); 4] = [
    ("", &["pods", "configmaps", "secrets", "endpoints"]),
    ("apps", &["replicasets", "controllerrevisions"]),
    ("coordination.k8s.io", &["leases"]),
    ("discovery.k8s.io", &["endpointslices"]),
];

/// Returns the webhooks that refuse a write of this resource while their backend is down.
fn webhooks_blocking_writes<'a>(
    configuration: &'a Object,
    group: &'a str,
    resource: &'a str,
) -> impl Iterator<Item = &'a Value> {
    fail_closed_webhooks(configuration, group, resource, &["CREATE", "UPDATE"])
}

fn fail_closed_webhooks<'a>(
    configuration: &'a Object,
    group: &'a str,
    resource: &'a str,
    operations: &'a [&'a str],
) -> impl Iterator<Item = &'a Value> {
    let covers = move |rule: &Value| rule_covers(rule, group, resource, operations);
    let hooks = configuration.items("/webhooks").iter();
    hooks.filter(move |it| it["failurePolicy"] != "Ignore" && it.items("/rules").iter().any(covers))
}

fn rule_covers(rule: &Value, group: &str, resource: &str, operations: &[&str]) -> bool {
    let lists = |field: &str, wanted: &[&str]| {
        let mut listed = rule.items(field).iter().filter_map(Value::as_str);
        listed.any(|it| wanted.contains(&it) || it == "*" || it == "*/*")
    };
    lists("/apiGroups", &[group])
        && lists("/resources", &[resource])
        && lists("/operations", operations)
}

/// The kinds whose objects can deny a request.
pub const ADMISSION_KINDS: [KnownKind; 3] = [
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"),
];

/// Whether an object of one of [`ADMISSION_KINDS`] has a say in the deletes of this resource.
pub fn intercepts_deletes(admission: &Object, resource: &ApiResource) -> bool {
    let of_webhooks = admission.items("/webhooks").iter().flat_map(|hook| hook.items("/rules"));
    let mut rules = of_webhooks.chain(admission.items("/spec/matchConstraints/resourceRules"));
    rules.any(|rule| rule_covers(rule, &resource.kind.group, &resource.plural, &["DELETE"]))
}

/// Whether a webhook configuration could keep its own backend from starting.
pub fn can_block_startup(configuration: &Object) -> bool {
    STARTUP_RESOURCES.iter().any(|(group, resources)| {
        resources.iter().any(|resource| {
            webhooks_blocking_writes(configuration, group, resource).next().is_some()
        })
    })
}

pub fn can_block_secrets(configuration: &Object) -> bool {
    webhooks_blocking_writes(configuration, "", "secrets").next().is_some()
}

/// Names the configuration's first webhook that every write to the stack's record must pass.
pub fn webhook_blocking_record<'a>(
    configuration: &'a Object,
    stack: &StackId,
    mut namespace_labels: BTreeMap<String, String>,
) -> Option<&'a str> {
    let home = stack.record_namespace.to_string();
    namespace_labels.insert("kubernetes.io/metadata.name".to_owned(), home);
    let labels = BTreeMap::from([(marks::RECORD_OF.to_owned(), stack.name.to_string())]);
    let mut hooks = webhooks_blocking_writes(configuration, "", "secrets").filter(|hook| {
        selects(&hook["namespaceSelector"], &namespace_labels)
            && selects(&hook["objectSelector"], &labels)
    });
    hooks.next()?.text("/name")
}

/// Returns the fail-closed webhooks that an operation on a resource must pass.
pub fn intercepting<'a>(
    configuration: &'a Object,
    resource: &'a ApiResource,
    operations: &'a [&'a str],
    [own_labels, namespace_labels]: [&'a BTreeMap<String, String>; 2],
) -> impl Iterator<Item = &'a Value> {
    fail_closed_webhooks(configuration, &resource.kind.group, &resource.plural, operations).filter(
        move |hook| {
            selects(&hook["objectSelector"], own_labels)
                && (namespace_labels.is_empty()
                    || selects(&hook["namespaceSelector"], namespace_labels))
        },
    )
}

/// Whether the server's message says that it could not call this webhook.
pub fn is_named_as_down(webhook: &Value, words: &str) -> bool {
    words.contains(&format!("failed calling webhook {}", webhook["name"]))
}

fn selects(selector: &Value, labels: &BTreeMap<String, String>) -> bool {
    let holds = |expression: &Value| {
        let value = labels.get(expression.text_or_empty("/key"));
        let is_listed =
            value.is_some_and(|own| expression.items("/values").iter().any(|it| it == own));
        match expression.text_or_empty("/operator") {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(name, value)| labels.get(name).is_some_and(|own| value == own))
        && selector.items("/matchExpressions").iter().all(holds)
}

/// The webhook of this configuration that the server could not call.
pub fn dead_webhook<'a>(configuration: &'a Object, refusal: &Refusal) -> Option<&'a Value> {
    // Two installs of one chart have webhooks of the same name.
    let address =
        |client: &Value| match ["/service/name", "/service/namespace"].map(|it| client.text(it)) {
            [Some(name), Some(namespace)] => format!("https://{name}.{namespace}.svc"),
            _ => client.text_or_empty("/url").to_owned(),
        };
    webhooks_blocking_writes(configuration, "", "secrets").find(|hook| {
        refusal.is_webhook_down()
            && refusal.mentions(&hook["name"].to_string())
            && (refusal.mentions(&address(&hook["clientConfig"])) || !refusal.mentions("https://"))
    })
}

/// A live configuration whose `dead` webhook keeps the stack's record from being written.
pub struct WebhookLockout<'a> {
    pub configuration: &'a Object,
    pub dead: &'a Value,
    pub inventory: &'a Inventory,
}

/// Whether a deploy would fix or remove the webhook configuration that locks it out. If not,
/// removing the configuration for a while would only let the deploy bypass it.
pub fn is_fixed_by(bundle: &Bundle, prunes: bool, lockout: &WebhookLockout) -> bool {
    let WebhookLockout { configuration: live, dead, inventory } = *lockout;
    let Some(declared) = bundle.objects.get(&live.key()) else { return prunes };
    let address = |hook: &Value| {
        ["/url", "/service/namespace", "/service/name"]
            .map(|at| hook["clientConfig"].at(at).clone())
    };
    let selectors = |hook: &Value| {
        ["namespaceSelector", "objectSelector"]
            .map(|at| hook[at].as_object().cloned().unwrap_or_default())
    };
    let is_as_before = |hook: &Value| {
        hook["name"] == dead["name"]
            && address(hook) == address(dead)
            && selectors(hook) == selectors(dead)
    };
    let changes = |key| {
        let applied = inventory.get(key).and_then(|entry| entry.applied.as_ref());
        applied.is_none_or(|it| !it.matches_manifest(&bundle.objects[key].digest()))
    };
    bundle.backend_workloads(declared).any(changes)
        || !webhooks_blocking_writes(declared, "", "secrets").any(is_as_before)
}
