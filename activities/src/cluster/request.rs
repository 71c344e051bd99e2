//! A request to an API server, and its answer.

use super::ClusterError;
use bytes::Bytes;
use http::{Method, header};
use kube::client::Body;
use serde::de::DeserializeOwned;
use slipway_policy::identity::GroupKind;
use slipway_policy::kubernetes::refusal::RETRY_BUDGET;
use std::collections::BTreeSet;
use std::time::Duration;

pub(super) const SHORT_RETRY_BUDGET: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ApiRequest {
    pub(super) method: Method,
    pub(super) path: String,
    /// The same path in the kind's other versions, for when its conversion webhook is down.
    pub(super) other_paths: Vec<String>,
    query: Vec<(&'static str, String)>,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    pub(super) retry_budget: Duration,
    pub(super) reach: ListScope,
}

/// Whether a request lists or watches a whole kind, which the kind's watch cache answers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListScope {
    Other,
    BuiltInKind,
    CustomKind,
}

impl ApiRequest {
    /// Creates a request. This is private to `cluster`, so that no other module can send a DELETE
    /// without a `Proof`.
    pub(super) fn new(method: Method, path: impl Into<String>) -> Self {
        let json = "application/json";
        Self {
            method,
            path: path.into(),
            other_paths: Vec::new(),
            query: Vec::new(),
            accept: json,
            content_type: json,
            body: Bytes::new(),
            retry_budget: RETRY_BUDGET,
            reach: ListScope::Other,
        }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: impl Into<String>, body: &serde_json::Value) -> Self {
        Self::new(Method::POST, path).with_body("application/json", body)
    }

    pub fn put(path: impl Into<String>, body: &serde_json::Value) -> Self {
        Self::new(Method::PUT, path).with_body("application/json", body)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub fn with_some(self, name: &'static str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(name, value))
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub(super) fn with_body(self, content_type: &'static str, body: &serde_json::Value) -> Self {
        Self { content_type, body: encode(body).into(), ..self }
    }

    pub(super) fn listing_kind(self, kind: &GroupKind) -> Self {
        let reach = if kind.is_built_in() { ListScope::BuiltInKind } else { ListScope::CustomKind };
        Self { reach, ..self }
    }

    /// Switches to the kind's next API version. Returns false if there is none left.
    pub(super) fn try_next_version(&mut self) -> bool {
        self.other_paths.pop().map(|path| self.path = path).is_some()
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    /// Shortens the retries, for reads whose caller can act on a failure.
    pub fn with_short_retries(self) -> Self {
        Self { retry_budget: SHORT_RETRY_BUDGET, ..self }
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.query.iter().any(|(name, _)| *name == "dryRun")
    }

    pub(super) fn to_http(&self) -> Result<http::Request<Body>, ClusterError> {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        let request = http::Request::builder()
            .method(self.method.clone())
            .uri(if query.is_empty() {
                self.path.clone()
            } else {
                format!("{}?{query}", self.path)
            })
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::USER_AGENT, concat!("slipway/", env!("CARGO_PKG_VERSION")));
        request
            .body(self.body.clone().into())
            .map_err(|error| ClusterError::Unreachable(error.to_string()))
    }
}

/// Serialises a body as JSON that is also safe as YAML. The server parses an apply as YAML, which
/// drops or refuses some characters unless they are escaped.
fn encode(body: &serde_json::Value) -> String {
    let is_awkward = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let json = body.to_string();
    let awkward: BTreeSet<char> = json.chars().filter(|c| is_awkward(*c)).collect();
    awkward.into_iter().fold(json, |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}

pub struct ApiResponse {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

impl ApiResponse {
    /// Parses the body. The parser's error is left out, since it could quote a Secret.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClusterError> {
        serde_json::from_slice(&self.body).map_err(|_| {
            ClusterError::Unreachable(
                "the server's answer is not the JSON that was asked for".to_owned(),
            )
        })
    }
}
