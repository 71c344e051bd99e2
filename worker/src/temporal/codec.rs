//! A client of Temporal's remote codec protocol: `POST /encode` and `POST /decode`, with payloads
//! as JSON.

use crate::output::{report::warning_line, say};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use slipway_activities::cluster::with_causes;
use slipway_contract::codec_encoding;
use slipway_contract::failure::{Code, Failure};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use temporalio_common::protos::temporal::api::common::v1::Payload;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum CodecUser {
    Command,
    Worker,
}

#[derive(Clone)]
pub struct RemoteCodec {
    client: reqwest::Client,
    endpoint: String,
    /// The codec's origin, for messages. It omits the parts of the URL that may hold a credential.
    pub address: String,
    party: CodecUser,
    is_down: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CodecDirection {
    Encode,
    Decode,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct CodecBody {
    payloads: Vec<JsonPayload>,
}

/// A payload in protobuf's JSON form.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct JsonPayload {
    metadata: BTreeMap<String, String>,
    data: String,
}

impl From<&Payload> for JsonPayload {
    fn from(payload: &Payload) -> Self {
        let metadata =
            payload.metadata.iter().map(|(key, it)| (key.clone(), BASE64_STANDARD.encode(it)));
        Self { metadata: metadata.collect(), data: BASE64_STANDARD.encode(&payload.data) }
    }
}

impl TryFrom<JsonPayload> for Payload {
    type Error = base64::DecodeError;

    fn try_from(JsonPayload { metadata, data }: JsonPayload) -> Result<Self, Self::Error> {
        let metadata = metadata.into_iter().map(|(key, it)| Ok((key, BASE64_STANDARD.decode(it)?)));
        let metadata = metadata.collect::<Result<_, Self::Error>>()?;
        Ok(Self { metadata, data: BASE64_STANDARD.decode(data)?, ..Self::default() })
    }
}

impl RemoteCodec {
    pub fn new(
        endpoint: &str,
        auth: Option<&str>,
        namespace: &str,
        party: CodecUser,
    ) -> Result<Self, Failure> {
        let invalid = |why: &str| Code::InvalidInput.because(why);
        let endpoint =
            endpoint.trim().replace("{namespace}", namespace).trim_end_matches('/').to_owned();
        let url = reqwest::Url::parse(&endpoint)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| invalid("TEMPORAL_CODEC_ENDPOINT is not an http or https URL"))?;
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        headers.extend(
            namespace
                .parse()
                .ok()
                .map(|it| (reqwest::header::HeaderName::from_static("x-namespace"), it)),
        );
        if let Some(auth) = auth.map(str::trim).filter(|auth| !auth.is_empty()) {
            let value =
                auth.parse().map_err(|_| invalid("TEMPORAL_CODEC_AUTH is not a valid header"))?;
            headers.insert(AUTHORIZATION, value);
        }
        // A redirect would take plain payloads to a server that nobody named.
        let mut client = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT)
            .no_proxy();
        if let Some(proxy) =
            endpoint.parse().ok().and_then(|it| slipway_activities::cluster::proxy_for(&it))
        {
            client = client.proxy(
                reqwest::Proxy::all(proxy)
                    .map_err(|_| invalid("the codec's proxy is not a URL"))?,
            );
        }
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| invalid(&with_causes(&error)))?;
        Ok(Self {
            client,
            endpoint,
            address: url.origin().ascii_serialization(),
            party,
            is_down: Arc::default(),
        })
    }

    /// Sends one request to the codec. An outage is `Unavailable`, and any other failure is
    /// permanent.
    async fn send(
        &self,
        direction: CodecDirection,
        payloads: &[Payload],
    ) -> Result<Vec<Payload>, Failure> {
        let verb = if direction == CodecDirection::Encode { "encode" } else { "decode" };
        let failed = |code: Code, cause: String| {
            code.because(format!("the codec at {} did not {verb}: {cause}", self.address))
        };
        let outage =
            |error: reqwest::Error| failed(Code::Unavailable, with_causes(&error.without_url()));
        let body = serde_json::json!(CodecBody {
            payloads: payloads.iter().map(JsonPayload::from).collect()
        });
        let response = self
            .client
            .post(format!("{}/{verb}", self.endpoint))
            .body(body.to_string())
            .send()
            .await;
        let response = response.map_err(outage)?;
        let code = match response.status() {
            status if status.is_success() => None,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Some(Code::Unavailable),
            // A 500 for a payload that cannot be decoded must not stall the worker for ever.
            StatusCode::INTERNAL_SERVER_ERROR if direction == CodecDirection::Decode => {
                Some(Code::Rejected)
            }
            status if status.is_server_error() => Some(Code::Unavailable),
            _ => Some(Code::Rejected),
        };
        // The response's body is not shown, since it may quote a payload.
        if let Some(code) = code {
            return Err(failed(code, format!("it answered {}", response.status())));
        }
        let body =
            serde_json::from_slice::<CodecBody>(&response.bytes().await.map_err(outage)?).ok();
        let converted =
            body.and_then(|body| body.payloads.into_iter().map(|it| it.try_into().ok()).collect());
        converted.filter(|converted: &Vec<Payload>| converted.len() == payloads.len()).ok_or_else(
            || {
                failed(
                    Code::Rejected,
                    "its answer is not the payloads that were asked for".to_owned(),
                )
            },
        )
    }

    /// Retries a request until the codec answers. An outage never lets a payload out unencoded.
    pub async fn send_with_retries(
        &self,
        direction: CodecDirection,
        payloads: &[Payload],
    ) -> Result<Vec<Payload>, Failure> {
        let mut pause = Duration::from_millis(100);
        loop {
            match self.send(direction, payloads).await {
                Err(failure) if failure.code == Code::Unavailable => {
                    if !self.is_down.swap(true, Ordering::Relaxed) {
                        self.warn(&format!("{}; waiting for it", failure.message));
                    }
                }
                answer => {
                    if self.is_down.swap(false, Ordering::Relaxed) {
                        self.warn(&format!("the codec at {} answers again", self.address));
                    }
                    return answer;
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(MAX_RETRY_DELAY);
        }
    }

    fn warn(&self, news: &str) {
        match self.party {
            CodecUser::Command => say(warning_line(news)),
            CodecUser::Worker => tracing::warn!("{news}"),
        }
    }

    fn probe() -> Payload {
        let metadata = [("encoding".to_owned(), b"json/plain".to_vec())].into();
        Payload { metadata, data: br#""a probe from slipway""#.to_vec(), ..Payload::default() }
    }

    /// Waits until the codec answers.
    pub async fn wait(&self) -> Result<(), Failure> {
        self.send_with_retries(CodecDirection::Encode, &[Self::probe()]).await.map(drop)
    }

    /// Encodes and decodes a probe. Returns the encoding, or `None` if the codec left it plain.
    pub async fn round_trip(&self) -> Result<Option<String>, Failure> {
        let encoded = self.send(CodecDirection::Encode, &[Self::probe()]).await?;
        if self.send(CodecDirection::Decode, &encoded).await? != [Self::probe()] {
            let why =
                format!("the codec at {} does not decode a payload to what it was", self.address);
            return Err(Code::Rejected.because(why));
        }
        Ok(encoded.first().and_then(codec_encoding))
    }
}
