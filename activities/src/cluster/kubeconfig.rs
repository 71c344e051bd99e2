//! Reads a kubeconfig as kubectl does. kube is stricter about blanks, absent files and proxies.

use super::{Cluster, credentials, with_causes};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{AuthInfo, Config, ExecAuthCluster, Kubeconfig, KubeconfigError};
use serde_json::json;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::kubernetes::proxy;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub fn invalid_kubeconfig(cause: impl std::fmt::Display) -> Failure {
    Code::InvalidInput.because(format!("kubeconfig: {cause}"))
}

/// The files that `--kubeconfig`, `KUBECONFIG` or the home folder name.
#[derive(Clone)]
pub struct KubeconfigFiles {
    pub paths: Vec<PathBuf>,
    pub is_named: bool,
}

impl KubeconfigFiles {
    pub fn find(flag: Option<&Path>) -> Self {
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<PathBuf> = match flag {
            Some(path) => vec![path.to_owned()],
            None => std::env::split_paths(&listed).filter(|it| it != Path::new("")).collect(),
        };
        let is_named = !paths.is_empty();
        paths.extend(std::env::home_dir().filter(|_| !is_named).map(|it| it.join(".kube/config")));
        Self { paths, is_named }
    }

    /// Reads and merges the files. Returns `None` if none of them exists.
    pub fn read(&self) -> Result<Option<Kubeconfig>, Failure> {
        // The parser would go on to quote the file, tokens and all.
        let fault = |error: KubeconfigError| {
            invalid_kubeconfig(error.to_string().lines().next().unwrap_or_default())
        };
        let mut merged: Option<Kubeconfig> = None;
        for path in &self.paths {
            let mut next = match Kubeconfig::read_from(path) {
                Err(KubeconfigError::ReadConfig(error, _))
                    if error.kind() == ErrorKind::NotFound || !self.is_named =>
                {
                    continue;
                }
                read => read.map_err(fault)?,
            };
            for field in [&mut next.current_context, &mut next.kind, &mut next.api_version] {
                field.take_if(|it| it.is_empty());
            }
            merged = Some(match merged {
                Some(earlier) => earlier.merge(next).map_err(fault)?,
                None => next,
            });
        }
        Ok(merged)
    }

    pub fn not_found_failure(&self) -> Failure {
        let paths = slipway_policy::text::short_list(self.paths.iter().map(|it| it.display()));
        invalid_kubeconfig(format!(
            "there is no file {paths}; name one with --kubeconfig or KUBECONFIG"
        ))
    }
}

/// Unsets blank fields. A path to a folder counts as blank, since kube resolves an empty path to
/// the kubeconfig's folder.
fn drop_blanks(texts: [&mut Option<String>; 2], paths: Vec<&mut Option<String>>) {
    for text in texts {
        text.take_if(|it| it.is_empty());
    }
    for path in paths {
        path.take_if(|it| it.is_empty() || Path::new(it).is_dir());
    }
}

pub fn user(kubeconfig: &Kubeconfig, context: &str) -> AuthInfo {
    use kube::config::NamedContext;
    let name = |it: &NamedContext| it.context.as_ref().filter(|_| it.name == context)?.user.clone();
    let name = kubeconfig.contexts.iter().find_map(name);
    let named = kubeconfig.auth_infos.iter().find(|it| Some(&it.name) == name.as_ref());
    let mut user = named.and_then(|it| it.auth_info.clone()).unwrap_or_default();
    let paths = vec![&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
    drop_blanks([&mut user.client_certificate_data, &mut user.impersonate], paths);
    user.username.take_if(|it| it.is_empty());
    for secret in [&mut user.client_key_data, &mut user.token, &mut user.password] {
        secret.take_if(|it| secrecy::ExposeSecret::expose_secret(it).is_empty());
    }
    user
}

pub fn config(kubeconfig: &Kubeconfig, name: &str) -> Result<Config, Failure> {
    let context = kubeconfig.contexts.iter().find(|it| it.name == name);
    let context = context.and_then(|it| it.context.as_ref());
    let context =
        context.ok_or_else(|| invalid_kubeconfig(format!("it has no context {name:?}")))?;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == context.cluster);
    let mut cluster = cluster
        .and_then(|it| it.cluster.clone())
        .ok_or_else(|| invalid_kubeconfig(format!("it has no cluster {:?}", context.cluster)))?;
    let texts = [&mut cluster.certificate_authority_data, &mut cluster.tls_server_name];
    drop_blanks(texts, vec![&mut cluster.certificate_authority]);
    let server = cluster.server.as_deref().unwrap_or_default().parse::<http::Uri>();
    let mut config =
        Config::new(server.map_err(|error| invalid_kubeconfig(format!("its server: {error}")))?);
    let loaded =
        ExecAuthCluster::try_from(&cluster).map_err(|it| invalid_kubeconfig(with_causes(&it)))?;
    if let Some(bundle) = &loaded.certificate_authority_data {
        let blocks =
            pem::parse_many(bundle).map_err(|it| invalid_kubeconfig(format!("its CA: {it}")))?;
        let certificates = blocks.into_iter().filter(|it| it.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    config.auth_info = user(kubeconfig, name);
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.cluster = Some(loaded);
    }
    config.default_namespace =
        context.namespace.clone().filter(|it| !it.is_empty()).unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    let proxy =
        cluster.proxy_url.filter(|it| !it.is_empty()).or_else(|| proxy_for(&config.cluster_url));
    let proxy = proxy.map(|url| url.parse()).transpose();
    config.proxy_url =
        proxy.map_err(|error| invalid_kubeconfig(format!("the proxy's URL: {error}")))?;
    Ok(config)
}

/// The proxy that the environment names for this server.
pub fn proxy_for(server: &http::Uri) -> Option<String> {
    let variable = |name: &str| {
        let values = [name.to_uppercase(), name.to_owned()].map(std::env::var);
        values.into_iter().flatten().find(|it| !it.is_empty()).unwrap_or_default()
    };
    let (name, port) = match server.scheme_str() {
        Some("http") => ("http_proxy", 80),
        _ => ("https_proxy", 443),
    };
    proxy::for_server(
        server.host()?,
        server.port_u16().unwrap_or(port),
        &variable(name),
        &variable("no_proxy"),
    )
}

impl Cluster {
    /// Returns a kubeconfig with which another program reaches this cluster as the same user.
    pub(crate) async fn kubeconfig_for_programs(&self) -> Result<String, Failure> {
        let mut config = self.connection.config.clone();
        let resolved = credentials::resolve(&mut config, &self.connection.origin).await;
        resolved.map_err(|error| error.into_failure("get credentials"))?;
        let block = |der: &Vec<u8>| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()));
        let authority: String = config.root_cert.iter().flatten().map(block).collect();
        let cluster = json!({
            "server": config.cluster_url.to_string(),
            "certificate-authority-data": (!config.accept_invalid_certs).then(|| BASE64_STANDARD.encode(authority)),
            "insecure-skip-tls-verify": config.accept_invalid_certs,
            "tls-server-name": config.tls_server_name,
            "proxy-url": config.proxy_url.map(|url| url.to_string()),
        });
        let whole = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": cluster}],
            "users": [{"name": "only", "user": config.auth_info}],
        });
        Ok(whole.to_string())
    }
}
