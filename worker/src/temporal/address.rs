//! Reads a Temporal server's connection settings, and connects to it.

use super::Temporal;
use super::codec::{CodecUser, RemoteCodec};
use super::converter::converter;
use super::signing::Signer;
use crate::app::App;
use crate::telemetry::ProcessRole;
use opentelemetry_sdk::trace::SdkTracer;
use slipway_activities::cluster::{proxy_for, with_causes};
use slipway_activities::temporal::client::RPC_TIMEOUT;
use slipway_contract::failure::{Code, Failure};
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, HttpConnectProxyOptions, Url,
};
use temporalio_common::envconfig::{ClientConfigCodec, load_client_config_profile};
use temporalio_sdk::opentelemetry::OpenTelemetryPlugin;

/// The settings for connecting to a Temporal server. It has no `Debug`, which would print the API
/// key.
#[derive(Clone)]
pub struct TemporalAddress {
    options: ConnectionOptions,
    namespace: String,
    codec: Option<ClientConfigCodec>,
    /// Set for an embedded server, which has no other way to tell its users apart.
    signer: Option<Signer>,
}

/// The tracer and the role of the process that connects.
#[derive(Clone)]
pub struct Connector {
    tracer: SdkTracer,
    party: CodecUser,
}

impl App {
    pub fn connector(&self) -> Connector {
        let party = if matches!(self.telemetry.role, ProcessRole::Worker(_)) {
            CodecUser::Worker
        } else {
            CodecUser::Command
        };
        Connector { tracer: self.telemetry.tracer(), party }
    }
}

impl TemporalAddress {
    /// Returns the address of an embedded server, which stores nothing and so needs no codec.
    pub fn local(url: Url, namespace: String) -> Self {
        let options = ConnectionOptions::new(url).build();
        Self { options, namespace, codec: None, signer: Some(Signer::with_new_key()) }
    }

    /// Reads the address from the `TEMPORAL_*` variables and Temporal's own config file. `None` if
    /// they name no server.
    pub fn configured() -> Result<Option<Self>, Failure> {
        let invalid = |error: &dyn std::fmt::Display| {
            let cause = error.to_string();
            Code::InvalidInput.because(format!(
                "Temporal's settings: {}",
                cause.lines().next().unwrap_or_default()
            ))
        };
        let profile = load_client_config_profile(LoadClientConfigProfileOptions::default(), None)
            .map_err(|error| invalid(&error))?;
        if profile.address.as_ref().is_none_or(String::is_empty) {
            return Ok(None);
        }
        let namespace = profile.namespace.clone().filter(|name| !name.is_empty());
        let namespace = namespace.unwrap_or_else(|| "default".to_owned());
        let codec = profile.codec.clone();
        let mut options: ConnectionOptions = profile.try_into().map_err(|error| invalid(&error))?;
        options.http_connect_proxy = proxy(&options.target)?;
        if options.http_connect_proxy.is_some() {
            // The proxy resolves the name.
            options.dns_load_balancing = None;
        }
        Ok(Some(Self { options, namespace, codec, signer: None }))
    }

    /// Returns the configured address, or fails because `what` cannot work embedded.
    pub fn required(what: &str) -> Result<Self, Failure> {
        Self::configured()?.ok_or_else(|| {
            Code::InvalidInput.because(format!(
                "{what} needs a Temporal server that outlives the command; set TEMPORAL_ADDRESS"
            ))
        })
    }

    pub fn codec(&self, connector: &Connector) -> Result<Option<RemoteCodec>, Failure> {
        let Some(ClientConfigCodec { endpoint: Some(endpoint), auth, .. }) = &self.codec else {
            return Ok(None);
        };
        let codec =
            || RemoteCodec::new(endpoint, auth.as_deref(), &self.namespace, connector.party);
        (!endpoint.is_empty()).then(codec).transpose()
    }

    pub async fn connect(&self, connector: &Connector) -> Result<Temporal, Failure> {
        let address = host_and_port(&self.options.target);
        let codec = self.codec(connector)?;
        let proxy = self.options.http_connect_proxy.as_ref();
        let way =
            proxy.map(|it| format!(" through the proxy {}", it.target_addr)).unwrap_or_default();
        let failed = |cause: String| {
            Code::Unavailable
                .because(format!("could not reach Temporal at {address}{way}"))
                .with_evidence([cause])
        };
        let mut options = self.options.clone();
        options.identity = format!(
            "slipway {}@{}",
            std::process::id(),
            gethostname::gethostname().to_string_lossy()
        );
        let connection = tokio::time::timeout(RPC_TIMEOUT, Connection::connect(options)).await;
        let connection = connection.map_err(|_| failed("no answer".to_owned()))?;
        let connection = connection.map_err(|error| failed(with_causes(&error)))?;
        let client = |options| {
            Client::new(connection.clone(), options).map_err(|error| failed(error.to_string()))
        };
        let options = || {
            ClientOptions::new(self.namespace.clone()).data_converter(converter(
                codec.clone(),
                self.signer.clone(),
                connector.party,
            ))
        };
        let plugin = OpenTelemetryPlugin::builder().tracer(connector.tracer.clone()).build();
        let traced = client(options().plugin(plugin).build())?;
        let quiet = client(options().build())?;
        Ok(Temporal { client: traced, quiet, address, codec })
    }
}

fn host_and_port(url: &Url) -> String {
    format!(
        "{}:{}",
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default()
    )
}

/// Returns the proxy for Temporal. gRPC uses `HTTPS_PROXY` with or without TLS, as in Temporal's
/// own CLI.
fn proxy(target: &Url) -> Result<Option<HttpConnectProxyOptions>, Failure> {
    let server = format!("https://{}", host_and_port(target)).parse().ok();
    let Some(proxy) = server.and_then(|server| proxy_for(&server)) else { return Ok(None) };
    let url = Url::parse(&proxy).ok().filter(|url| url.scheme() == "http").ok_or_else(|| {
        Code::InvalidInput.because("Temporal can be reached only through an http:// proxy; change HTTPS_PROXY, or name Temporal in NO_PROXY")
    })?;
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let user = Some(url.username()).filter(|user| !user.is_empty());
    let auth = user.map(|user| (decoded(user), decoded(url.password().unwrap_or_default())));
    Ok(Some(HttpConnectProxyOptions::new(host_and_port(&url)).maybe_basic_auth(auth).build()))
}
