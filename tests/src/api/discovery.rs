//! Discovers the kinds that a server has, and their paths.

use super::Api;
use crate::lock;
use anyhow::Result;
use http::Method;
use serde_json::Value;
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::object::JsonFields;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// A kind, at one version.
#[derive(Clone)]
pub struct Resource {
    pub kind: GroupKind,
    pub version: String,
    pub plural: String,
    pub is_namespaced: bool,
}

impl Resource {
    /// Returns the path of the kind's collection, which spans the cluster if there is no namespace.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let root = match self.kind.group.as_str() {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        };
        match namespace.filter(|_| self.is_namespaced) {
            Some(namespace) => format!("{root}/namespaces/{namespace}/{}", self.plural),
            None => format!("{root}/{}", self.plural),
        }
    }

    pub fn path(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }
}

impl Api {
    /// Finds the first matching kind in the server's own order, which begins with the core group
    /// and with each group's preferred version.
    pub fn resource(&self, wanted: impl Fn(&Resource) -> bool) -> Result<Option<Resource>> {
        let mut known = lock(&self.resources);
        if !known.iter().any(&wanted) {
            *known = [self.discover("/api")?, self.discover("/apis")?].concat();
        }
        Ok(known.iter().find(|resource| wanted(resource)).cloned())
    }

    fn discover(&self, root: &str) -> Result<Vec<Resource>> {
        let request = self.request(Method::GET, root).header("accept", AGGREGATED);
        Ok(Self::send(request)?.success()?.items("/items").iter().flat_map(resources_of).collect())
    }
}

fn resources_of(group: &Value) -> impl Iterator<Item = Resource> {
    let name = group.text_or_empty("/metadata/name");
    group.items("/versions").iter().flat_map(move |version| {
        version.items("/resources").iter().map(move |resource| Resource {
            kind: GroupKind::new(name, resource.text_or_empty("/responseKind/kind")),
            version: version.text_or_empty("/version").to_owned(),
            plural: resource.text_or_empty("/resource").to_owned(),
            is_namespaced: resource["scope"] == "Namespaced",
        })
    })
}
