//! Reads a stack's own RBAC objects to tell which account may do what.

use crate::identity::{GroupKind, ObjectKey};
use crate::kubernetes::object::{JsonFields, Object};
use serde_json::Value;

pub const GROUP: &str = "rbac.authorization.k8s.io";

/// A user or ServiceAccount, as the API server sees it.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub user: String,
    pub groups: Vec<String>,
}

impl Caller {
    /// The account that a workload's pods run as.
    pub fn of_workload(workload: &Object) -> Option<Self> {
        let account = workload.pod_spec()?.text("/serviceAccountName").unwrap_or("default");
        let namespace = workload.namespace()?;
        Some(Self {
            user: account_user(namespace, account),
            groups: vec![
                "system:serviceaccounts".to_owned(),
                format!("system:serviceaccounts:{namespace}"),
            ],
        })
    }

    pub fn is_account(&self, account: &ObjectKey) -> bool {
        account
            .namespace()
            .is_some_and(|namespace| self.user == account_user(namespace, &account.name))
    }

    pub fn is_bound_by(&self, binding: &Object) -> bool {
        let names_us = |subject: &Value| {
            let name = subject.text_or_empty("/name");
            match subject.text_or_empty("/kind") {
                "ServiceAccount" => {
                    let namespace =
                        subject.text("/namespace").or(binding.namespace()).unwrap_or_default();
                    self.user == account_user(namespace, name)
                }
                "Group" => {
                    name != "system:authenticated" && self.groups.iter().any(|group| group == name)
                }
                _ => self.user == name,
            }
        };
        binding.group() == GROUP && binding.items("/subjects").iter().any(names_us)
    }
}

fn account_user(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

pub fn is_binding(kind: &GroupKind) -> bool {
    kind.group == GROUP && kind.kind.ends_with("RoleBinding")
}

pub fn role_of(binding: &Object) -> ObjectKey {
    let name = binding.text_or_empty("/roleRef/name");
    match binding.text_or_empty("/roleRef/kind") {
        "Role" => ObjectKey::of((GROUP, "Role"), binding.namespace(), name),
        _ => ObjectKey::of((GROUP, "ClusterRole"), None, name),
    }
}

fn lists(rule: &Value, field: &str, wanted: &[&str]) -> bool {
    rule.items(field)
        .iter()
        .filter_map(Value::as_str)
        .any(|one| one == "*" || wanted.contains(&one))
}

/// Whether the role lets its holder take a finalizer off objects of this group and plural.
pub fn can_finalize(role: &Object, group: &str, plural: &str) -> bool {
    let resources = [plural, &format!("{plural}/finalizers")];
    let grants = |rule: &Value| {
        lists(rule, "/apiGroups", &[group])
            && lists(rule, "/resources", &resources)
            && lists(rule, "/verbs", &["update", "patch"])
    };
    role.at("/aggregationRule").is_object() || role.items("/rules").iter().any(grants)
}

/// Whether the role names this resource's `finalizers`, as only its controller's does.
pub fn names_finalizers_of(role: &Object, group: &str, plural: &str) -> bool {
    let finalizers = format!("{plural}/finalizers");
    role.items("/rules").iter().any(|rule| is_about(rule, group, &finalizers))
}

/// Whether the role names the resource outright, with one of these verbs as it is written.
pub fn names(role: &Object, group: &str, resource: &str, verbs: &[&str]) -> bool {
    let has_verb = |rule: &Value| verbs.iter().any(|verb| has(rule, "/verbs", verb));
    let is_for_all = |rule: &Value| rule.items("/resourceNames").is_empty();
    role.items("/rules")
        .iter()
        .any(|it| is_about(it, group, resource) && has_verb(it) && is_for_all(it))
}

fn is_about(rule: &Value, group: &str, resource: &str) -> bool {
    has(rule, "/apiGroups", group) && has(rule, "/resources", resource)
}

fn has(rule: &Value, field: &str, wanted: &str) -> bool {
    rule.items(field).iter().any(|one| one == wanted)
}

/// Guesses by name whether a role is read-only. It is for roles outside the stack, whose rules are
/// not at hand.
pub fn is_known_read_only(role: &ObjectKey) -> bool {
    role.name == "view"
        || role.name.starts_with("system:")
        || role.name.starts_with("extension-apiserver")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_workload_is_in_both_groups_of_service_accounts() {
        let metadata = json!({"name": "web", "namespace": "shop"});
        let pod =
            Object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {}}));
        let account = Caller::of_workload(&pod).unwrap();
        for (group, expected) in [
            ("system:serviceaccounts", true),
            ("system:serviceaccounts:shop", true),
            ("system:serviceaccounts:other", false),
            ("system:authenticated", false),
        ] {
            let binding = Object(json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "subjects": [{"kind": "Group", "name": group}],
            }));
            assert_eq!(account.is_bound_by(&binding), expected, "{group}");
        }
    }
}
