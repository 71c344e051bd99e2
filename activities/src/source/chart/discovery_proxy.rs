//! A local API proxy that shows helm the kinds of a chart's `crds/` before they exist.
//!
//! `helm install` creates those CRDs and then renders, so a template can ask for their kinds. A
//! plan must write nothing, and against a cluster helm ignores `--api-versions`. So helm reads the
//! cluster through this server, which adds the kinds to discovery. It passes on only GET requests,
//! and only for a caller that knows its random path.

use crate::cluster::{ApiRequest, Cluster};
use crate::concurrently::BackgroundTask;
use axum::http::{StatusCode, Uri, header::CONTENT_TYPE};
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::helm::discovery::with_kinds_of;
use slipway_policy::kubernetes::object::Object;
use std::net::Ipv4Addr;
use std::sync::Arc;
use tokio::net::TcpListener;

/// A running proxy, and the kubeconfig that points to it. The proxy stops when this is dropped.
pub struct DiscoveryProxy {
    pub kubeconfig: String,
    _server: BackgroundTask,
}

impl DiscoveryProxy {
    pub async fn start(cluster: &Cluster, crds: Vec<Object>) -> Result<Self, Failure> {
        let failed =
            |error| Code::Unavailable.because(format!("could not listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let prefix = format!("/{}", uuid::Uuid::new_v4().simple());
        let server = format!("http://{}{prefix}", listener.local_addr().map_err(failed)?);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "slipway",
            "clusters": [{"name": "slipway", "cluster": {"server": server}}],
            "contexts": [{"name": "slipway", "context": {"cluster": "slipway"}}],
        });
        let shared = Arc::new((cluster.clone(), crds, prefix));
        let handler = axum::routing::get(move |uri: Uri| async move {
            let (cluster, crds, prefix) = &*shared;
            let (status, body) = match uri.path().strip_prefix(prefix.as_str()) {
                Some(path) => answer(cluster, crds, path).await,
                None => (StatusCode::FORBIDDEN, Value::Null),
            };
            (status, [(CONTENT_TYPE, "application/json")], body.to_string())
        });
        let serving = axum::serve(listener, axum::Router::new().fallback_service(handler));
        let _server = BackgroundTask::spawn(async move { drop(serving.await) });
        Ok(Self { kubeconfig: kubeconfig.to_string(), _server })
    }
}

async fn answer(cluster: &Cluster, crds: &[Object], path: &str) -> (StatusCode, Value) {
    let real = cluster
        .send(ApiRequest::get(path).with_short_retries())
        .await
        .and_then(|it| it.json::<Value>());
    let error = match real {
        Ok(real) => {
            return (StatusCode::OK, with_kinds_of(crds, path, Some(&real)).unwrap_or(real));
        }
        Err(error) => error,
    };
    if let Some(added) = with_kinds_of(crds, path, None).filter(|_| error.has_code(404)) {
        return (StatusCode::OK, added);
    }
    let code = error.refusal().and_then(|refusal| StatusCode::from_u16(refusal.code).ok());
    let code = code.unwrap_or(StatusCode::BAD_GATEWAY);
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": error.to_string(),
    });
    (code, status)
}
