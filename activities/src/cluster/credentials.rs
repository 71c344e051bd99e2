//! Keeps a kube client's credentials valid. Exec plugins are run here, because kube cannot time one
//! out.

use super::oidc::CredentialSource;
use super::{ClusterError, with_causes};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use kube::config::{Config, ExecConfig, ExecInteractiveMode};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use slipway_contract::failure::Code;
use slipway_policy::kubernetes::object::JsonFields;
use slipway_policy::text::shortened;
use std::io::IsTerminal;
use std::process::Stdio;
use std::time::{Duration, Instant};
use tokio::process::Command;

const PLUGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The timeout of an interactive plugin, which is long enough to sign in through a browser.
const INTERACTIVE_PLUGIN_TIMEOUT: Duration = Duration::from_secs(180);
const RENEW_EARLY: SignedDuration = SignedDuration::from_secs(10);
/// How long a plugin's result is reused, even a failure, so that queued requests share one run.
const REUSE_RESULT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RenewingClient(tokio::sync::Mutex<CredentialCache>);

#[derive(Default)]
struct CredentialCache {
    issued: Option<IssuedClient>,
    forgotten: Option<Instant>,
}

struct IssuedClient {
    client: Result<kube::Client, ClusterError>,
    at: Instant,
    expires: Option<Timestamp>,
}

impl RenewingClient {
    pub async fn get(
        &self,
        config: &Config,
        origin: &CredentialSource,
    ) -> Result<kube::Client, ClusterError> {
        let issued = &mut self.0.lock().await.issued;
        let is_good = |issued: &&IssuedClient| {
            let is_fresh = issued
                .expires
                .is_none_or(|expires| Timestamp::now().duration_until(expires) > RENEW_EARLY);
            issued.at.elapsed() < REUSE_RESULT_FOR || (issued.client.is_ok() && is_fresh)
        };
        if let Some(good) = issued.as_ref().filter(is_good) {
            return good.client.clone();
        }
        let (client, expires) = match issue(config.clone(), origin).await {
            Ok((client, expires)) => (Ok(client), expires),
            Err(error) => (Err(error), None),
        };
        issued.insert(IssuedClient { client, at: Instant::now(), expires }).client.clone()
    }

    /// Drops the cached credentials after a 401 to a request that began at `sent`.
    pub async fn forget(&self, sent: Instant) {
        let mut state = self.0.lock().await;
        // Requests that were refused together renew them only once.
        if state.forgotten.is_none_or(|forgotten| forgotten <= sent) {
            *state = CredentialCache { issued: None, forgotten: Some(Instant::now()) };
        }
    }
}

/// Replaces the config's exec plugin or OIDC provider with the credentials that it gives, and
/// returns when they expire.
pub async fn resolve(
    config: &mut Config,
    origin: &CredentialSource,
) -> Result<Option<Timestamp>, ClusterError> {
    let mut expires = origin.resolve(&mut config.auth_info).await.map_err(ClusterError::Halted)?;
    if let Some(plugin) = config.auth_info.exec.take() {
        let name = plugin.command.clone().unwrap_or_default();
        let failed = |cause| {
            ClusterError::Halted(
                Code::Unavailable.because(format!("the credential plugin {name} {cause}")),
            )
        };
        let status = run(&plugin).await.map_err(failed)?;
        let encoded = |pointer| status.text(pointer).map(|pem| BASE64_STANDARD.encode(pem));
        let user = &mut config.auth_info;
        user.token = status.text("/token").map(|token| token.to_owned().into());
        if let Some((certificate, key)) =
            encoded("/clientCertificateData").zip(encoded("/clientKeyData"))
        {
            user.client_certificate_data = Some(certificate);
            user.client_key_data = Some(key.into());
        }
        expires = status.time("/expirationTimestamp");
    }
    Ok(expires)
}

async fn issue(
    mut config: Config,
    origin: &CredentialSource,
) -> Result<(kube::Client, Option<Timestamp>), ClusterError> {
    let expires = resolve(&mut config, origin).await?;
    let unusable = |error: kube::Error| {
        unsupported_certificate(&error).unwrap_or_else(|| {
            ClusterError::Halted(super::kubeconfig::invalid_kubeconfig(with_causes(&error)))
        })
    };
    Ok((kube::Client::try_from(config).map_err(unusable)?, expires))
}

/// Recognises the error for an X.509 v1 certificate, which rustls gives only as a nested error's
/// name.
pub fn unsupported_certificate(error: &kube::Error) -> Option<ClusterError> {
    with_causes(error).contains("UnsupportedCertVersion").then(|| {
        ClusterError::Halted(super::kubeconfig::invalid_kubeconfig(
            "the client's or the server's certificate is X.509 v1, which Slipway cannot use; \
             issue it again with any extension, which makes it v3",
        ))
    })
}

/// Kills a plugin's process group when dropped, unless the leader's PID has been cleared.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

fn command(plugin: &ExecConfig, interactive: bool) -> Command {
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let spec = json!({"interactive": interactive, "cluster": cluster});
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten();
    let mut command = Command::new(plugin.command.as_deref().unwrap_or_default());
    command.args(plugin.args.iter().flatten()).stdout(Stdio::piped()).kill_on_drop(true);
    command.envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    // An interactive plugin must stay in the terminal's own process group.
    if !interactive {
        command.stdin(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    }
    command
}

/// Runs an exec plugin, and returns the `status` of its ExecCredential.
async fn run(plugin: &ExecConfig) -> Result<Value, String> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::stdin().is_terminal()
        && std::io::stderr().is_terminal();
    let child = command(plugin, interactive).spawn().map_err(|error| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!(". {}", hint.trim()));
        format!("could not be run: {error}{}", hint.unwrap_or_default())
    })?;
    let leader = child.id().filter(|_| !interactive);
    let mut group = ProcessGroup(leader.and_then(|id| Pid::from_raw(id.cast_signed())));
    let wait_options = if interactive { INTERACTIVE_PLUGIN_TIMEOUT } else { PLUGIN_TIMEOUT };
    let output = tokio::time::timeout(wait_options, child.wait_with_output())
        .await
        .map_err(|_| format!("gave no answer within {}s, and was stopped", wait_options.as_secs()))?
        .map_err(|error| error.to_string())?;
    // Spare the process group: the plugin may have left an agent running on purpose.
    group.0 = None;
    if !output.status.success() {
        let complaint = shortened(String::from_utf8_lossy(&output.stderr).trim(), 500);
        return Err(format!("failed ({}): {complaint}", output.status));
    }
    let mut credential: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    credential.get_mut("status").map(Value::take).ok_or("printed no ExecCredential".to_owned())
}
