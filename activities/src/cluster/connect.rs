//! Turns a kubeconfig context's name into a cached connection to its cluster.

use super::discovery::CachedDiscovery;
use super::kubeconfig::{self, KubeconfigFiles, invalid_kubeconfig};
use super::oidc::CredentialSource;
use super::transport::ApiServerState;
use super::{Cluster, RequestPool, credentials, with_causes};
use crate::concurrently::locked;
use kube::config::{Config, Kubeconfig};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::settings::Settings;
use slipway_policy::identity::Digest;
use slipway_policy::text::{did_you_mean, short_list};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, atomic::AtomicBool};

const IN_CLUSTER: &str = "in-cluster";

/// The kind of process that owns the kubeconfig: a CLI command or a worker.
pub enum KubeconfigOwner {
    Command,
    /// A worker, with the context that it uses in place of the current one. In a pod that has no
    /// kubeconfig, `context` is a name for the pod's own cluster.
    Worker {
        context: Option<String>,
    },
}

/// The process's connections, one for each kubeconfig context in use.
pub struct Clusters {
    pub owner: KubeconfigOwner,
    settings: Arc<Settings>,
    kubeconfig: Option<PathBuf>,
    /// The connections by context, each with the digest of the kubeconfig that it was made from.
    connections: tokio::sync::Mutex<BTreeMap<String, (Digest, Arc<Connection>)>>,
    /// The API servers by URL, so that contexts on one server share its limit on requests.
    servers: Mutex<BTreeMap<String, Arc<ApiServerState>>>,
}

pub(super) struct Connection {
    pub origin: CredentialSource,
    pub config: Config,
    pub server: Arc<ApiServerState>,
    pub client: credentials::RenewingClient,
    pub discovered: tokio::sync::Mutex<Option<CachedDiscovery>>,
    pub has_answered: AtomicBool,
}

impl Clusters {
    pub fn new(
        settings: Arc<Settings>,
        kubeconfig: Option<PathBuf>,
        owner: KubeconfigOwner,
    ) -> Self {
        Self {
            owner,
            settings,
            kubeconfig,
            connections: Default::default(),
            servers: Default::default(),
        }
    }

    fn own_context(&self) -> Option<&str> {
        match &self.owner {
            KubeconfigOwner::Worker { context } => context.as_deref(),
            KubeconfigOwner::Command => None,
        }
    }

    fn default_context_in(&self, kubeconfig: Option<&Kubeconfig>) -> Option<String> {
        let current = kubeconfig.map_or(Some(IN_CLUSTER), |it| it.current_context.as_deref());
        self.own_context().or(current).map(str::to_owned)
    }

    pub fn default_context(&self) -> Option<String> {
        self.default_context_in(self.read().ok()?.as_ref())
    }

    /// Returns a handle on the context's cluster. The kubeconfig is read again on each call, so
    /// that a worker follows its changes.
    pub async fn get(&self, context: Option<&str>) -> Result<Cluster, Failure> {
        let is_own_cluster = context.or(self.own_context()) == Some(IN_CLUSTER) && is_in_a_pod();
        let kubeconfig = self.read()?.filter(|_| !is_own_cluster);
        let name =
            context.map(str::to_owned).or_else(|| self.default_context_in(kubeconfig.as_ref()));
        let name = name.filter(|name| !name.is_empty()).ok_or_else(|| {
            invalid_kubeconfig("it has no current context; name one with --context")
        })?;
        if !self.settings.allows_context(&name) {
            return Err(Code::NotAllowed.because(format!(
                "context {name:?} is not among the `contexts` that the settings allow"
            )));
        }
        // A JSON value sorts its keys, which keeps the digest stable. An exec plugin's variables
        // are otherwise in a new order each time.
        let contents = serde_json::to_value(&kubeconfig).unwrap_or_default().to_string();
        let digest = Digest::of(contents.as_bytes());
        let mut connections = self.connections.lock().await;
        let connection = match connections.get(&name).filter(|(from, _)| *from == digest) {
            Some((_, connection)) => connection.clone(),
            None => {
                let connection = Arc::new(self.connect(&name, kubeconfig)?);
                connections.insert(name, (digest, connection.clone()));
                connection
            }
        };
        Ok(Cluster {
            connection,
            lane: RequestPool::Objects,
            fence: None,
            timeout: self.settings.timeout.0,
            traffic: super::TrafficKind::Other,
        })
    }

    pub fn contexts(&self) -> Result<Vec<String>, Failure> {
        let listed = self.settings.own_contexts();
        if !listed.is_empty() {
            return Ok(listed);
        }
        Ok(self.contexts_in(self.read()?.as_ref()))
    }

    fn contexts_in(&self, kubeconfig: Option<&Kubeconfig>) -> Vec<String> {
        match kubeconfig {
            Some(kubeconfig) => kubeconfig.contexts.iter().map(|it| it.name.clone()).collect(),
            None => vec![self.own_context().unwrap_or(IN_CLUSTER).to_owned()],
        }
    }

    /// Builds the failure for an unknown context. It says whose kubeconfig is meant, since the CLI
    /// and each worker have their own.
    fn unknown_context(&self, context: &str, known: &[String]) -> Failure {
        let whose = match &self.owner {
            KubeconfigOwner::Command => "this command".to_owned(),
            KubeconfigOwner::Worker { .. } => {
                format!("the worker on task queue {}", self.settings.task_queue)
            }
        };
        let hint =
            did_you_mean(context, known).unwrap_or(format!("; it has: {}", short_list(known)));
        Code::InvalidInput
            .because(format!("the kubeconfig of {whose} has no context {context:?}{hint}"))
    }

    /// Reads the kubeconfig. Returns `None` in a pod that has none.
    fn read(&self) -> Result<Option<Kubeconfig>, Failure> {
        let files = self.files();
        match files.read()? {
            None if files.is_named || !is_in_a_pod() => Err(files.not_found_failure()),
            read => Ok(read),
        }
    }

    fn files(&self) -> KubeconfigFiles {
        KubeconfigFiles::find(self.kubeconfig.as_deref())
    }

    fn connect(
        &self,
        context: &str,
        kubeconfig: Option<Kubeconfig>,
    ) -> Result<Connection, Failure> {
        let known = self.contexts_in(kubeconfig.as_ref());
        let mut config = match kubeconfig {
            None if context == IN_CLUSTER || known == [context] => {
                Config::incluster().map_err(|error| invalid_kubeconfig(with_causes(&error)))?
            }
            Some(kubeconfig) if known.iter().any(|name| name == context) => {
                kubeconfig::config(&kubeconfig, context)?
            }
            _ => return Err(self.unknown_context(context, &known)),
        };
        // kube's own retries can block for far longer than a heartbeat timeout.
        config.default_retry = false;
        config.read_timeout = None;
        if let Some(rules) =
            self.settings.contexts.get(context).filter(|rules| rules.impersonate.is_some())
        {
            config.auth_info.impersonate.clone_from(&rules.impersonate);
            config.auth_info.impersonate_groups = Some(rules.impersonate_groups.clone());
        }
        let allowance = self.settings.worker.requests_per_cluster.get().into();
        let server = locked(&self.servers)
            .entry(config.cluster_url.to_string())
            .or_insert_with(|| Arc::new(ApiServerState::new(allowance)))
            .clone();
        Ok(Connection {
            origin: CredentialSource { files: self.files(), context: context.to_owned() },
            config,
            server,
            client: credentials::RenewingClient::default(),
            discovered: Default::default(),
            has_answered: AtomicBool::new(false),
        })
    }
}

fn is_in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}
