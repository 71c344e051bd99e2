//! The kinds that a cluster serves, as aggregated discovery reports them.

use crate::bundle::Manifest;
use crate::identity::GroupKind;
use crate::kubernetes::object::JsonFields;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceScope {
    Namespaced,
    Cluster,
}

impl ResourceScope {
    pub fn named(name: &str) -> Self {
        if name == "Cluster" { Self::Cluster } else { Self::Namespaced }
    }
}

#[derive(Clone, Debug)]
pub struct ApiResource {
    pub kind: GroupKind,
    pub plural: String,
    pub scope: ResourceScope,
    /// The served versions, with the preferred one first.
    pub versions: Vec<String>,
    pub listable: bool,
    /// Whether an autoscaler can set its replicas.
    pub scalable: bool,
}

impl ApiResource {
    pub fn serves(&self, version: &str) -> bool {
        self.versions.iter().any(|served| served == version)
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.kind.group)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    resources: BTreeMap<GroupKind, ApiResource>,
    /// API groups whose server did not answer. Their kinds are unknown, not absent.
    pub stale_groups: BTreeSet<String>,
}

/// Kinds that every supported cluster serves, in `v1` alone: group, kind and plural.
const COMMON_KINDS: [(&str, &str, &str); 15] = [
    ("", "ConfigMap", "configmaps"),
    ("", "Namespace", "namespaces"),
    ("", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("", "Pod", "pods"),
    ("", "Secret", "secrets"),
    ("", "Service", "services"),
    ("", "ServiceAccount", "serviceaccounts"),
    ("apps", "DaemonSet", "daemonsets"),
    ("apps", "Deployment", "deployments"),
    ("apps", "StatefulSet", "statefulsets"),
    ("batch", "CronJob", "cronjobs"),
    ("batch", "Job", "jobs"),
    ("networking.k8s.io", "Ingress", "ingresses"),
    ("rbac.authorization.k8s.io", "Role", "roles"),
    ("rbac.authorization.k8s.io", "RoleBinding", "rolebindings"),
];

impl Catalog {
    /// Returns a catalog of the commonest kinds. A bundle of only these needs no discovery.
    pub fn stable() -> Self {
        let resource = |(group, kind, plural): (&str, &str, &str)| ApiResource {
            kind: GroupKind::new(group, kind),
            plural: plural.to_owned(),
            scope: if kind == "Namespace" {
                ResourceScope::Cluster
            } else {
                ResourceScope::Namespaced
            },
            versions: vec!["v1".to_owned()],
            listable: true,
            scalable: ["Deployment", "StatefulSet"].contains(&kind),
        };
        let resources = COMMON_KINDS.map(resource).into_iter().map(|it| (it.kind.clone(), it));
        Self { resources: resources.collect(), ..Self::default() }
    }

    /// Builds the catalog from the `APIGroupDiscoveryList`s of `/api` and `/apis`.
    pub fn from_discovery(lists: &[Value]) -> Self {
        let mut catalog = Self::default();
        for group in lists.iter().flat_map(|list| list.items("/items")) {
            let name = group.text_or_empty("/metadata/name");
            for version in group.items("/versions") {
                if version["freshness"] == "Stale" {
                    catalog.stale_groups.insert(name.to_owned());
                }
                for resource in version.items("/resources") {
                    catalog.add(name, version.text_or_empty("/version"), resource);
                }
            }
        }
        catalog
    }

    fn add(&mut self, group: &str, version: &str, resource: &Value) {
        let Some(kind) = resource.text("/responseKind/kind").filter(|kind| !kind.is_empty()) else {
            return;
        };
        let kind = GroupKind::new(group, kind);
        let known = self.resources.entry(kind.clone()).or_insert_with(|| ApiResource {
            kind,
            plural: resource.text_or_empty("/resource").to_owned(),
            scope: ResourceScope::named(resource.text_or_empty("/scope")),
            versions: Vec::new(),
            listable: resource.items("/verbs").iter().any(|verb| verb == "list"),
            scalable: false,
        });
        known.scalable |=
            resource.items("/subresources").iter().any(|sub| sub["subresource"] == "scale");
        known.versions.push(version.to_owned());
    }

    /// Treats the kind of a CRD or RGD as served, since it will be applied before it is needed.
    pub fn expect_definition(&mut self, definition: &Manifest) {
        if let Some((kind, (scope, versions))) = crate::bundle::kind_defined_by(definition) {
            let resource = ApiResource {
                kind: kind.clone(),
                plural: String::new(),
                scope,
                versions,
                listable: false,
                scalable: false,
            };
            self.resources.insert(kind, resource);
        }
    }

    pub fn get(&self, kind: &GroupKind) -> Option<&ApiResource> {
        self.resources.get(kind)
    }

    pub fn serves(&self, kind: &GroupKind, version: &str) -> bool {
        self.get(kind).is_some_and(|resource| resource.serves(version))
    }

    pub fn resources(&self) -> impl Iterator<Item = &ApiResource> {
        self.resources.values()
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.resources.keys().any(|kind| kind.group == group)
    }
}
