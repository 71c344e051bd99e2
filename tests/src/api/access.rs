//! An API server's address and a user's credentials, and kubeconfigs that hold them.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use slipway_policy::kubernetes::object::JsonFields;

/// The name of the only context in a kubeconfig from [`Access::kubeconfig`].
pub const CONTEXT: &str = "sandbox";

#[derive(Clone)]
pub struct Access {
    pub server: String,
    /// The certificate authority, as PEM.
    pub authority: String,
    pub token: String,
}

impl Access {
    /// Reads the output of `kubectl config view --minify --flatten`.
    pub fn from_kubeconfig(config: &Value) -> Result<Self> {
        let field = |at| config.text(at).with_context(|| format!("the kubeconfig has no {at}"));
        let authority = field("/clusters/0/cluster/certificate-authority-data")?;
        Ok(Self {
            server: field("/clusters/0/cluster/server")?.to_owned(),
            authority: String::from_utf8(BASE64_STANDARD.decode(authority)?)?,
            token: field("/users/0/user/token")?.to_owned(),
        })
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn with_server(&self, server: String) -> Self {
        Self { server, ..self.clone() }
    }

    pub fn kubeconfig(&self) -> String {
        kubeconfig(&[(CONTEXT, self)])
    }

    /// Prepares a client that trusts this server alone. It sends no credentials by itself.
    pub(crate) fn client_builder(&self) -> Result<reqwest::ClientBuilder> {
        // This fails only when a provider is installed already.
        #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let authority = reqwest::Certificate::from_pem(self.authority.as_bytes())?;
        Ok(reqwest::Client::builder().tls_certs_only([authority]).no_proxy().http1_only())
    }
}

/// Builds a kubeconfig with these contexts, of which the first is current.
pub fn kubeconfig(contexts: &[(&str, &Access)]) -> String {
    let section = |key: &str, entry: fn(&str, &Access) -> Value| -> Value {
        let named = |&(name, access): &_| json!({"name": name, key: entry(name, access)});
        contexts.iter().map(named).collect()
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": contexts.first().map(|(name, _)| name),
        "contexts": section("context", |name, _| json!({"cluster": name, "user": name})),
        "users": section("user", |_, access| json!({"token": access.token})),
        "clusters": section("cluster", |_, access| json!({
            "server": access.server,
            "certificate-authority-data": BASE64_STANDARD.encode(&access.authority),
        })),
    });
    config.to_string()
}
