//! The `oidc` auth provider. Its refresh token may work only once, and the next must be written
//! back to the kubeconfig, which kube does not do. So kubectl is left to refresh it.

use super::kubeconfig::{self, KubeconfigFiles};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

/// How long before its expiry a token counts as expired. kubectl has the same margin.
const EXPIRES_EARLY: SignedDuration = SignedDuration::from_secs(10);
const KUBECTL_TIMEOUT: Duration = Duration::from_secs(20);

/// Where a connection's credentials came from.
pub struct CredentialSource {
    pub files: KubeconfigFiles,
    pub context: String,
}

fn valid_token(user: &AuthInfo) -> Option<(String, Timestamp)> {
    let token = user.auth_provider.as_ref()?.config.get("id-token")?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expires = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?;
    let expires = Timestamp::from_second(expires).ok()?;
    (Timestamp::now().duration_until(expires) > EXPIRES_EARLY).then(|| (token.clone(), expires))
}

impl CredentialSource {
    /// Replaces the OIDC provider with a valid token, and returns when that expires. Without
    /// kubectl, nobody else needs the refresh token, so the provider is left to kube.
    pub async fn resolve(&self, user: &mut AuthInfo) -> Result<Option<Timestamp>, Failure> {
        let is_oidc = user.auth_provider.as_ref().is_some_and(|it| it.name == "oidc");
        let Some(kubectl) = is_oidc.then(|| which::which("kubectl").ok()).flatten() else {
            return Ok(None);
        };
        if self.stored_token()?.is_none() {
            self.refresh(&kubectl).await;
        }
        let (token, expires) = self.stored_token()?.ok_or_else(|| {
            Code::Denied.because(
                "the OIDC token has expired, and kubectl could not refresh it; sign in again",
            )
        })?;
        user.auth_provider = None;
        user.token = Some(token.into());
        Ok(Some(expires))
    }

    fn stored_token(&self) -> Result<Option<(String, Timestamp)>, Failure> {
        Ok(self.files.read()?.and_then(|it| valid_token(&kubeconfig::user(&it, &self.context))))
    }

    /// Runs kubectl to make it refresh the token. The kubeconfig shows afterwards if that worked.
    async fn refresh(&self, kubectl: &Path) {
        let mut command = tokio::process::Command::new(kubectl);
        command.env("KUBECONFIG", std::env::join_paths(&self.files.paths).unwrap_or_default());
        command.args([&format!("--context={}", self.context), "get", "--raw", "/version"]);
        let run = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let _ = tokio::time::timeout(KUBECTL_TIMEOUT, run).await;
    }
}
