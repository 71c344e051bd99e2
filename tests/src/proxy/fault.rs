//! Logs every request to the API server, and lets a test decide what becomes of each.

use super::LoopbackServer;
use crate::api::Access;
use crate::lock;
use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, State};
use axum::response::{Html, IntoResponse, Response};
use axum::serve::IncomingStream;
use futures::{StreamExt, future};
use http::{Method, StatusCode, header};
use serde_json::{Value, json};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use tokio::net::TcpListener;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    /// The query string as it was sent, still percent-encoded.
    pub query: String,
    /// The parsed body, or null if it is not JSON.
    pub body: Value,
}

impl Request {
    /// Whether the request's method is one that changes things, even in a dry run.
    pub fn is_mutating(&self) -> bool {
        !self.method.is_safe()
    }

    pub fn is_dry_run(&self) -> bool {
        let in_options = self.method == Method::DELETE && self.body["dryRun"].is_array();
        in_options || self.has_parameter("dryRun=All")
    }

    /// Whether the request asks for a lasting change.
    pub fn is_write(&self) -> bool {
        self.is_mutating() && !self.is_dry_run()
    }

    pub fn is_watch(&self) -> bool {
        self.has_parameter("watch=true") || self.has_parameter("watch=1")
    }

    fn has_parameter(&self, parameter: &str) -> bool {
        self.query.split('&').any(|given| given == parameter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// Answers with this status, and tells the server nothing. A 429 has `Retry-After: 1`.
    Refuse(u16),
    /// Answers 400 with this message, and tells the server nothing.
    Invalid(&'static str),
    /// Drops the connection, and tells the server nothing.
    Disconnect,
    /// Lets the server perform the request, and then drops the connection.
    LoseResponse,
    /// Never answers, and tells the server nothing.
    Hang,
    /// Answers 200 with this text, as a kubelet does with a log, and tells the server nothing.
    Text(&'static str),
    /// Answers with this status and an HTML page, as a gateway does, and tells the server nothing.
    Page(u16),
    /// Answers 429 in plain text, with `Retry-After: 30`, as a server that sheds load does.
    Shed,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub request: Request,
    /// The server's status, even if the response was lost, or that of a refusal.
    pub status: Option<u16>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub requests: usize,
    /// The bytes of the responses' bodies.
    pub bytes: usize,
    /// The bytes of the requests' bodies.
    pub sent: usize,
}

type Hook = Arc<dyn Fn(&Request) -> Verdict + Send + Sync>;

/// A proxy that logs requests and injects faults. It speaks plain HTTP to its client, and passes
/// the client's own credentials on.
pub struct FaultProxy {
    /// Access as the same user, by way of the proxy.
    pub access: Access,
    relay: Arc<Relay>,
    _server: LoopbackServer,
}

struct Relay {
    upstream: String,
    client: reqwest::Client,
    hook: Mutex<Hook>,
    log: Mutex<Vec<Exchange>>,
    watches: Mutex<Vec<Weak<TcpStream>>>,
    received: Arc<AtomicUsize>,
    sent: AtomicUsize,
}

impl FaultProxy {
    /// Starts a proxy that passes everything until it is given a hook.
    pub fn start(upstream: &Access) -> Result<Self> {
        let relay = Arc::new(Relay {
            upstream: upstream.server.clone(),
            client: upstream.client_builder()?.build()?,
            hook: Mutex::new(Arc::new(|_| Verdict::Pass)),
            log: Mutex::default(),
            watches: Mutex::default(),
            received: Arc::default(),
            sent: AtomicUsize::default(),
        });
        let router = Router::new().fallback(handle).with_state(relay.clone());
        let service = router.into_make_service_with_connect_info::<Connection>();
        let server =
            LoopbackServer::start(|listener| axum::serve(listener, service).into_future())?;
        let access = upstream.with_server(format!("http://{}", server.address));
        Ok(Self { access, relay, _server: server })
    }

    /// Replaces the hook. Each call has a thread of its own, so it may block: to kill a worker,
    /// to race the request with one of its own, or to hold it until the test is ready.
    pub fn on_request(&self, hook: impl Fn(&Request) -> Verdict + Send + Sync + 'static) {
        *lock(&self.relay.hook) = Arc::new(hook);
    }

    /// Returns every request so far, in the order of arrival. Each is logged before its hook runs.
    pub fn log(&self) -> Vec<Exchange> {
        lock(&self.relay.log).clone()
    }

    /// Runs `work`, and counts the requests and bytes that pass through meanwhile.
    pub fn cost_of<T>(&self, work: impl FnOnce() -> T) -> (Cost, T) {
        let Relay { log, received, sent, .. } = &*self.relay;
        let so_far = || (lock(log).len(), received.load(Relaxed), sent.load(Relaxed));
        let (before, result) = (so_far(), work());
        let after = so_far();
        let (requests, bytes, sent) = (after.0 - before.0, after.1 - before.1, after.2 - before.2);
        (Cost { requests, bytes, sent }, result)
    }

    /// Drops the connection of every open watch, and says how many there were.
    pub fn cut_watches(&self) -> usize {
        let watches = std::mem::take(&mut *lock(&self.relay.watches));
        let open = watches.iter().filter_map(Weak::upgrade);
        open.filter(|socket| socket.shutdown(Shutdown::Both).is_ok()).count()
    }
}

/// A second handle on the client's socket, since a handler has no other way to hang up.
#[derive(Clone)]
struct Connection(Option<Arc<TcpStream>>);

impl Connected<IncomingStream<'_, TcpListener>> for Connection {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        let _ = stream.io().set_nodelay(true);
        Self(stream.io().as_fd().try_clone_to_owned().ok().map(|socket| Arc::new(socket.into())))
    }
}

async fn handle(
    State(relay): State<Arc<Relay>>,
    ConnectInfo(Connection(socket)): ConnectInfo<Connection>,
    incoming: axum::extract::Request,
) -> Response {
    // A task of its own, so that a request is still performed when a hook has killed its sender.
    let answer = tokio::spawn(relay.answer(incoming, socket.clone())).await;
    if let Ok(Ok(Some(response))) = answer {
        return response;
    }
    let _ = socket.map(|socket| socket.shutdown(Shutdown::Both));
    StatusCode::BAD_GATEWAY.into_response()
}

impl Relay {
    /// Logs a request and answers it as the hook decides. With no response, or an error, the caller
    /// drops the connection.
    async fn answer(
        self: Arc<Self>,
        incoming: axum::extract::Request,
        socket: Option<Arc<TcpStream>>,
    ) -> Result<Option<Response>> {
        let (mut head, body) = incoming.into_parts();
        let body = to_bytes(body, usize::MAX).await?;
        self.sent.fetch_add(body.len(), Relaxed);
        let request = Request {
            method: head.method.clone(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        };
        let (number, is_watch) = (self.note(&request), request.is_watch());
        let hook = lock(&self.hook).clone();
        let verdict = tokio::task::spawn_blocking(move || hook(&request)).await?;
        let response = match verdict {
            Verdict::Disconnect => return Ok(None),
            Verdict::Hang => future::pending().await,
            Verdict::Refuse(status) => {
                refusal(StatusCode::from_u16(status)?, "refused by the test's proxy")
            }
            Verdict::Invalid(message) => refusal(StatusCode::BAD_REQUEST, message),
            Verdict::Shed => {
                let pause = [(header::RETRY_AFTER, "30")];
                (StatusCode::TOO_MANY_REQUESTS, pause, "Too many requests").into_response()
            }
            Verdict::Text(text) => text.into_response(),
            Verdict::Page(status) => {
                (StatusCode::from_u16(status)?, Html("<h1>No route</h1>")).into_response()
            }
            Verdict::Pass | Verdict::LoseResponse => {
                head.headers.remove(header::HOST);
                let url = format!("{}{}", self.upstream, head.uri);
                let outgoing = self.client.request(head.method, url).headers(head.headers);
                self.stream(outgoing.body(body).send().await?, socket.filter(|_| is_watch))
            }
        };
        lock(&self.log)[number].status = Some(response.status().as_u16());
        Ok((verdict != Verdict::LoseResponse).then_some(response))
    }

    fn note(&self, request: &Request) -> usize {
        let mut log = lock(&self.log);
        log.push(Exchange { request: request.clone(), status: None });
        log.len() - 1
    }

    fn stream(&self, upstream: reqwest::Response, watch: Option<Arc<TcpStream>>) -> Response {
        // This handle lives as long as the body, and so marks the watch as open.
        let watch = watch.and_then(|socket| socket.try_clone().ok()).map(Arc::new);
        lock(&self.watches).extend(watch.iter().map(Arc::downgrade));
        let (status, mut headers) = (upstream.status(), upstream.headers().clone());
        headers.remove(header::TRANSFER_ENCODING);
        let received = self.received.clone();
        let body = upstream.bytes_stream().inspect(move |chunk| {
            received.fetch_add(chunk.as_ref().map_or(0, |bytes| bytes.len()), Relaxed);
            let _held = &watch;
        });
        (status, headers, Body::from_stream(body)).into_response()
    }
}

fn refusal(status: StatusCode, message: &str) -> Response {
    let body = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": status.as_u16(),
        "reason": status.canonical_reason().unwrap_or_default().replace(' ', ""),
        "message": message,
    });
    let retry_after =
        (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
    (status, retry_after, [(header::CONTENT_TYPE, "application/json")], body.to_string())
        .into_response()
}
