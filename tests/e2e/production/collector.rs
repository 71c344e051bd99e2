//! An OTLP receiver for traces, over both gRPC and HTTP.

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Router, routing::post};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{self as otlp, status::StatusCode};
use prost::Message;
use slipway_tests::harness::*;
use slipway_tests::proxy::LoopbackServer;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

const GRPC_PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
/// A flag and a length. All zeros is an empty message.
const GRPC_PREFIX: [u8; 5] = [0; 5];

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub error: Option<String>,
    pub events: Vec<String>,
    /// The ids of the traces that it links to.
    pub links: Vec<String>,
    /// With those of its resource.
    pub attributes: BTreeMap<String, String>,
    /// Of the request that brought it.
    pub headers: HeaderMap,
}

type Received = Arc<Mutex<Vec<Span>>>;

pub struct Collector {
    pub server: LoopbackServer,
    received: Received,
}

impl Collector {
    pub fn start() -> Self {
        let received = Received::default();
        let routes = Router::new().route("/v1/traces", post(http)).route(GRPC_PATH, post(grpc));
        let routes = routes.with_state(received.clone());
        let server = LoopbackServer::start(|listener| axum::serve(listener, routes).into_future());
        Self { server: server.or_fail(), received }
    }

    pub fn receiving<'a>(&self, protocol: &str, command: Invocation<'a>) -> Invocation<'a> {
        exporting(&format!("http://{}", self.server.address), protocol, command)
            .env(FLUSH_TIMEOUT.0, FLUSH_TIMEOUT.1)
    }

    pub fn all(&self) -> Vec<Span> {
        self.received.lock().expect("no receiver has panicked").clone()
    }

    pub fn trace(&self, id: &str) -> Trace {
        Trace(self.all().into_iter().filter(|span| span.trace == id).collect())
    }

    /// Waits until spans of these names have come.
    pub fn await_trace(&self, id: &str, names: &[&str]) -> Trace {
        eventually(&format!("the trace has {names:?}"), || {
            Some(self.trace(id)).filter(|trace| names.iter().all(|name| trace.count(name) > 0))
        })
    }
}

pub fn exporting<'a>(url: &str, protocol: &str, command: Invocation<'a>) -> Invocation<'a> {
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
}

pub struct Trace(pub Vec<Span>);

impl Trace {
    pub fn count(&self, name: &str) -> usize {
        self.0.iter().filter(|span| span.name == name).count()
    }

    #[track_caller]
    pub fn named(&self, name: &str) -> &Span {
        let found = self.0.iter().find(|span| span.name == name);
        found.unwrap_or_else(|| panic!("no span {name} among {:#?}", self.paths()))
    }

    /// Each span's ancestry, as `root > child > span`.
    pub fn paths(&self) -> BTreeSet<String> {
        self.0.iter().map(|span| self.path(span)).collect()
    }

    #[track_caller]
    pub fn assert_has(&self, path: &str) {
        assert!(self.paths().contains(path), "no {path} among {:#?}", self.paths());
    }

    /// No span came twice, and all descend from one root.
    #[track_caller]
    pub fn assert_is_one_tree(&self) {
        let ids: BTreeSet<_> = self.0.iter().map(|span| &span.id).collect();
        assert_eq!(ids.len(), self.0.len(), "a span came twice: {:#?}", self.paths());
        let roots = self.0.iter().filter(|span| !ids.contains(&span.parent));
        assert_eq!(roots.count(), 1, "{:#?}", self.paths());
    }

    fn path(&self, span: &Span) -> String {
        let parent = self.0.iter().find(|parent| parent.id == span.parent);
        parent.map_or(span.name.clone(), |parent| format!("{} > {}", self.path(parent), span.name))
    }
}

async fn http(State(received): State<Received>, headers: HeaderMap, body: Bytes) {
    receive(&received, &headers, &body);
}

async fn grpc(
    State(received): State<Received>,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    receive(&received, &headers, &body[GRPC_PREFIX.len()..]);
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    let reply = Full::new(Bytes::from_static(&GRPC_PREFIX));
    let reply = reply.with_trailers(async { Some(Ok(trailers)) });
    ([(header::CONTENT_TYPE, "application/grpc")], Body::new(reply))
}

fn receive(received: &Received, headers: &HeaderMap, message: &[u8]) {
    let mut received = received.lock().expect("no receiver has panicked");
    for batch in ExportTraceServiceRequest::decode(message).or_fail().resource_spans {
        let resource = batch.resource.unwrap_or_default().attributes;
        let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
        received.extend(spans.map(|span| convert(span, &resource, headers)));
    }
}

fn convert(span: otlp::Span, resource: &[KeyValue], headers: &HeaderMap) -> Span {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let attribute = |pair: &KeyValue| {
        let text = match pair.value.clone()?.value? {
            any_value::Value::StringValue(text) => text,
            any_value::Value::IntValue(number) => number.to_string(),
            other => format!("{other:?}"),
        };
        Some((pair.key.clone(), text))
    };
    let failure = span.status.filter(|status| status.code() == StatusCode::Error);
    Span {
        trace: hex(&span.trace_id),
        id: hex(&span.span_id),
        parent: hex(&span.parent_span_id),
        name: span.name,
        events: span.events.iter().map(|event| event.name.clone()).collect(),
        links: span.links.iter().map(|link| hex(&link.trace_id)).collect(),
        error: failure.map(|status| status.message),
        attributes: resource.iter().chain(&span.attributes).filter_map(attribute).collect(),
        headers: headers.clone(),
    }
}

/// The variable that lengthens the flush at exit. By default a command gives a collector that has
/// not answered yet less than a second.
pub const FLUSH_TIMEOUT: (&str, &str) = ("OTEL_BSP_EXPORT_TIMEOUT", "60000");
