//! Sends requests, with a concurrency limit, a timeout, retries, a span and metrics for each.

use super::request::{ApiRequest, ApiResponse, ListScope, SHORT_RETRY_BUDGET};
use super::{Cluster, ClusterError, RequestPool, with_causes};
use crate::concurrently::locked;
use crate::metrics;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::{BoxFuture, FutureExt};
use http::{HeaderMap, Method, header};
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use slipway_policy::kubernetes::refusal::{Refusal, RequestVerb};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;
use tracing::{Instrument, field::Empty};

/// The timeout of one request, just above the longest time that a webhook may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const MAX_FIRST_CONNECT_TRIES: usize = 3;
const RECORD_CONCURRENCY: usize = 8;
const DEFAULT_THROTTLE: Duration = Duration::from_millis(200);
const MAX_THROTTLE: Duration = Duration::from_secs(30);

/// The state that all requests to one API server share: limits, throttling and its clock.
pub struct ApiServerState {
    objects: Semaphore,
    record: Semaphore,
    /// The end of the pause that a 429 has asked for. Requests for the record ignore it, so that no
    /// lock goes unrenewed.
    quiet_until: Mutex<Instant>,
    clock_offset: Mutex<SignedDuration>,
}

impl ApiServerState {
    pub fn new(allowance: usize) -> Self {
        Self {
            objects: Semaphore::new(allowance),
            record: Semaphore::new(RECORD_CONCURRENCY.min(allowance)),
            quiet_until: Mutex::new(Instant::now()),
            clock_offset: Mutex::new(SignedDuration::ZERO),
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now().saturating_add(*locked(&self.clock_offset)).unwrap_or_default()
    }

    /// Updates the clock offset from the `Date` header. That has whole seconds and arrives late, so
    /// an offset under 3 s counts as none.
    fn note_clock(&self, headers: &HeaderMap) {
        let date = headers
            .get(header::DATE)
            .and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        if let Some(offset) = date.map(|date| Timestamp::now().duration_until(date)) {
            *locked(&self.clock_offset) =
                if offset.abs().as_secs() < 3 { SignedDuration::ZERO } else { offset };
        }
    }

    fn throttle(&self, pause: Duration) {
        let mut quiet = locked(&self.quiet_until);
        *quiet = (Instant::now() + pause).max(*quiet);
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_THROTTLE))
}

fn concerns_one_kind(request: &ApiRequest, refusal: &Refusal) -> bool {
    request.reach != ListScope::Other && refusal.is_cache_not_ready()
}

/// A way to consume a response's body: all at once, or as a stream.
trait FromResponse: Sized + Send {
    fn read(
        response: http::Response<Body>,
    ) -> impl Future<Output = Result<Self, kube::Error>> + Send;
}

impl FromResponse for ApiResponse {
    async fn read(response: http::Response<Body>) -> Result<Self, kube::Error> {
        let texts = response
            .headers()
            .get_all(header::WARNING)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        let unquoted = |text: &str| {
            serde_json::from_str(text.trim_start_matches("299 - "))
                .unwrap_or_else(|_| text.to_owned())
        };
        let warnings = texts.map(|text| unquoted(&text)).collect();
        Ok(Self { warnings, body: response.into_body().collect_bytes().await? })
    }
}

impl FromResponse for Body {
    async fn read(response: http::Response<Body>) -> Result<Self, kube::Error> {
        Ok(response.into_body())
    }
}

impl Cluster {
    /// Sends a request, with retries. The future is boxed, to keep the per-object futures small.
    pub(crate) fn send(
        &self,
        request: ApiRequest,
    ) -> BoxFuture<'_, Result<ApiResponse, ClusterError>> {
        self.with_retries(request).boxed()
    }

    /// Opens a streaming response, for a watch or a log. Only the opening counts against the
    /// concurrency limit and the timeout.
    pub(crate) fn open(&self, request: ApiRequest) -> BoxFuture<'_, Result<Body, ClusterError>> {
        self.with_retries(request).boxed()
    }

    async fn with_retries<T: FromResponse>(
        &self,
        mut request: ApiRequest,
    ) -> Result<T, ClusterError> {
        let backoff = ExponentialBuilder::new()
            .with_jitter()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(2));
        let mut delays = backoff.without_max_times().build();
        let mut first_fault = None;
        let mut tries = 0;
        loop {
            let sent = Instant::now();
            let mut error = match self.send_once(&request, tries).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if error.refusal().is_some_and(Refusal::is_conversion_down)
                && request.try_next_version()
            {
                continue;
            }
            tries += 1;
            let failing_for = first_fault.get_or_insert_with(Instant::now).elapsed();
            let mut delay = delays.next().unwrap_or_default();
            let cause = match &error {
                ClusterError::Refused(refusal) if refusal.code == 401 && tries == 1 => {
                    self.connection.client.forget(sent).await;
                    "credentials"
                }
                // The caller knows whether the bundle brings that webhook, and so whether to wait.
                ClusterError::Refused(refusal)
                    if refusal.is_webhook_down() && request.is_dry_run() =>
                {
                    return Err(error);
                }
                ClusterError::Refused(refusal) if refusal.code == 429 => {
                    let asked = refusal.retry_after.unwrap_or_default();
                    if request.reach == ListScope::CustomKind
                        && refusal.is_cache_not_ready()
                        && failing_for + asked > request.retry_budget
                        && *locked(&self.connection.server.quiet_until) <= sent
                    {
                        return Err(ClusterError::Doubt(format!(
                            "the server cannot list this kind, as when its conversion webhook is down: {refusal}"
                        )));
                    }
                    delay = delay.max(asked.min(SHORT_RETRY_BUDGET));
                    "throttled"
                }
                ClusterError::Refused(refusal) if refusal.is_transient() => "server",
                ClusterError::Unreachable(_)
                    if self.connection.has_answered.load(Relaxed)
                        || tries < MAX_FIRST_CONNECT_TRIES =>
                {
                    "connection"
                }
                _ => return Err(error),
            };
            let is_spent = match &mut error {
                ClusterError::Refused(refusal) if request.retry_budget > SHORT_RETRY_BUDGET => {
                    refusal.should_stop_retrying(failing_for, self.timeout)
                }
                _ => failing_for > request.retry_budget,
            };
            if is_spent {
                return Err(error);
            }
            metrics::RETRIES.with_label_values(&[cause]).inc();
            tokio::time::sleep(delay).await;
        }
    }

    async fn send_once<T: FromResponse>(
        &self,
        request: &ApiRequest,
        resends: usize,
    ) -> Result<T, ClusterError> {
        let connection = &self.connection;
        let server = &self.connection.server;
        let client = connection.client.get(&connection.config, &connection.origin).await?;
        let _permit = match self.lane {
            RequestPool::Objects => server.objects.acquire().await,
            RequestPool::Record => server.record.acquire().await,
        };
        let quiet_until = *locked(&server.quiet_until);
        if matches!(self.lane, RequestPool::Objects) && quiet_until > Instant::now() {
            tokio::time::sleep_until(quiet_until.into()).await;
        }
        if let Some(fence) =
            self.fence.as_ref().filter(|_| request.method != Method::GET && !request.is_dry_run())
        {
            fence().await.map_err(ClusterError::Halted)?;
        }
        let span = self.span(request, resends);
        let exchange = async {
            let lost = |error: kube::Error| {
                super::credentials::unsupported_certificate(&error).unwrap_or_else(|| {
                    ClusterError::Unreachable(format!("{}: {}", self.server(), with_causes(&error)))
                })
            };
            let response = client.send(request.to_http()?).await.map_err(lost)?;
            let status = response.status();
            connection.has_answered.store(true, Relaxed);
            server.note_clock(response.headers());
            span.record("http.response.status_code", i64::from(status.as_u16()));
            metrics::REQUESTS.with_label_values(&[request.method.as_str(), status.as_str()]).inc();
            if status.is_success() {
                return T::read(response).await.map_err(lost);
            }
            let retry_after = retry_after(response.headers());
            let has_audit_id = response.headers().contains_key("audit-id");
            let body = ApiResponse::read(response).await.map_err(lost)?.body;
            let mut refusal = Refusal::from_response(status.as_u16(), &body);
            refusal.retry_after = retry_after;
            refusal.is_servers_own = has_audit_id;
            if status == 429 && !concerns_one_kind(request, &refusal) {
                server.throttle(retry_after.unwrap_or(DEFAULT_THROTTLE));
            }
            let asked = match request.method {
                Method::POST => RequestVerb::Create,
                Method::DELETE => RequestVerb::Delete,
                _ => RequestVerb::Other,
            };
            Err(if refusal.is_misleading(asked, has_audit_id) {
                ClusterError::Unreachable(format!("{}: {refusal}", self.server()))
            } else {
                ClusterError::Refused(refusal)
            })
        };
        let silent = |_| {
            Err(ClusterError::Unreachable(format!(
                "{} gave no answer within {}s",
                self.server(),
                REQUEST_TIMEOUT.as_secs()
            )))
        };
        let result = tokio::time::timeout(REQUEST_TIMEOUT, exchange.instrument(span.clone()))
            .await
            .unwrap_or_else(silent);
        match &result {
            // An absent object and a lost race are ordinary answers.
            Err(ClusterError::Refused(refusal)) if !matches!(refusal.code, 404 | 409) => {
                // The server's own words may quote a Secret. The object's span has them, masked.
                crate::spans::fail_with_own_message(
                    &span,
                    format!("the API server answered {}", refusal.code),
                );
                span.record("error.type", refusal.code.to_string());
            }
            Err(ClusterError::Unreachable(_)) => {
                metrics::REQUESTS.with_label_values(&[request.method.as_str(), "0"]).inc();
                crate::spans::fail_with_own_message(
                    &span,
                    format!("{} gave no usable answer", self.server()),
                );
                span.record("error.type", "no_answer");
            }
            _ => {}
        }
        result
    }

    fn span(&self, request: &ApiRequest, resends: usize) -> tracing::Span {
        let url = &self.connection.config.cluster_url;
        let (is_routine, is_preview) = match &self.traffic {
            super::TrafficKind::Work(journal) => {
                (request.method == Method::GET && journal.is_waiting(), journal.is_preview())
            }
            super::TrafficKind::Routine => (true, false),
            super::TrafficKind::Other => (false, false),
        };
        // A span's level must be a constant.
        macro_rules! span {
            ($level:expr) => {
                tracing::span!(
                    $level,
                    "request",
                    otel.name = request.method.as_str(),
                    otel.kind = "client",
                    http.request.method = request.method.as_str(),
                    http.request.resend_count = (resends > 0).then_some(resends as i64),
                    http.response.status_code = Empty,
                    url.full = format!("{}{}", self.server(), request.path),
                    server.address = url.host(),
                    server.port = i64::from(url.port_u16().unwrap_or(443)),
                    slipway.dry_run = request.is_dry_run().then_some(true),
                    slipway.preview = is_preview.then_some(true),
                    "error.type" = Empty,
                )
            };
        }
        if is_routine { span!(tracing::Level::TRACE) } else { span!(tracing::Level::DEBUG) }
    }
}
