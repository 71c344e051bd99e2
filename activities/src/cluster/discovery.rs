//! API discovery: which kinds a cluster serves, and which status fields their schemas declare.

use super::{Api, ApiRequest, Cluster, ClusterError};
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::health::StatusSchema;
use slipway_policy::identity::CRD;
use slipway_policy::kubernetes::catalog::{ApiResource, Catalog};
use slipway_policy::kubernetes::object::JsonFields;
use std::sync::Arc;
use std::time::Instant;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

pub struct CachedDiscovery {
    catalog: Arc<Catalog>,
    asked: Instant,
}

impl Cluster {
    /// Runs discovery afresh. Concurrent callers share one answer.
    pub async fn catalog(&self) -> Result<Arc<Catalog>, Failure> {
        let now = Instant::now();
        self.cached_catalog_if(|known| known.asked >= now).await
    }

    /// Returns a catalog that is current for `kinds`. A cached one will do if they are all built
    /// in, since those never change under a running server.
    pub(crate) async fn catalog_for(
        &self,
        kinds: Vec<&slipway_policy::identity::GroupKind>,
    ) -> Result<Arc<Catalog>, Failure> {
        let now = Instant::now();
        self.cached_catalog_if(|known| {
            known.asked >= now
                || kinds.iter().all(|kind| kind.is_built_in() && known.catalog.get(kind).is_some())
        })
        .await
    }

    async fn cached_catalog_if(
        &self,
        will_do: impl Fn(&CachedDiscovery) -> bool,
    ) -> Result<Arc<Catalog>, Failure> {
        let mut discovered = self.connection.discovered.lock().await;
        if let Some(known) = discovered.as_ref().filter(|known| will_do(known)) {
            return Ok(known.catalog.clone());
        }
        let asked = Instant::now();
        let list = async |path| {
            self.send(ApiRequest::get(path).accepting(AGGREGATED)).await?.json::<Value>()
        };
        let lists = tokio::try_join!(list("/api"), list("/apis"))
            .map_err(|error: ClusterError| error.into_failure("discover the cluster's kinds"))?;
        if lists.0["kind"] != "APIGroupDiscoveryList" {
            return Err(Code::Rejected.because(
                "the cluster has no aggregated discovery; Slipway needs Kubernetes 1.27 or later",
            ));
        }
        let catalog = Arc::new(Catalog::from_discovery(&[lists.0, lists.1]));
        *discovered = Some(CachedDiscovery { catalog: catalog.clone(), asked });
        Ok(catalog)
    }

    /// Reads which status fields a custom kind declares, from its CRD or else from OpenAPI.
    pub(crate) async fn status_promise(&self, resource: &ApiResource) -> StatusSchema {
        let Some(version) = resource.versions.first().filter(|_| !resource.kind.is_built_in())
        else {
            return StatusSchema::Unknown;
        };
        if let Ok(Some(crd)) = self.get(&Api::known(CRD), None, &resource.crd_name()).await {
            return StatusSchema::of_crd(&crd, version);
        }
        let request =
            ApiRequest::get(format!("/openapi/v3/apis/{}/{version}", resource.kind.group))
                .with_short_retries();
        let document: Value =
            self.send(request).await.and_then(|reply| reply.json()).unwrap_or_default();
        let is_ours = |schema: &&Value| {
            schema
                .items("/x-kubernetes-group-version-kind")
                .iter()
                .any(|named| named["kind"] == resource.kind.kind)
        };
        let mut schemas = document
            .at("/components/schemas")
            .as_object()
            .into_iter()
            .flat_map(|schemas| schemas.values());
        let Some(mut schema) = schemas.find(is_ours).cloned() else {
            return StatusSchema::Unknown;
        };
        let reference = ["/properties/status/$ref", "/properties/status/allOf/0/$ref"]
            .iter()
            .find_map(|at| schema.text(at));
        if let Some(status) =
            reference.map(|reference| document.at(reference.trim_start_matches('#')).clone())
        {
            schema["properties"]["status"] = status;
        }
        StatusSchema::of_schema(&schema)
    }
}
