//! The client for Kubernetes API servers: connections, discovery, requests and watches.

mod connect;
mod credentials;
mod discovery;
mod error;
mod kubeconfig;
mod mirror;
mod objects;
mod oidc;
mod request;
mod rights;
mod transport;

pub(crate) use connect::Clusters;
pub use connect::KubeconfigOwner;
pub(crate) use error::none_if_404;
pub use error::{ClusterError, with_causes};
pub use kubeconfig::proxy_for;
pub(crate) use mirror::{WatchSet, WatchTarget};
pub(crate) use objects::{ANY_VERSION, Api, ApplyMode, DeleteResponse, Filter};
pub(crate) use request::ApiRequest;
pub use rights::can_i;

use crate::journal::Journal;
use futures::future::BoxFuture;
use jiff::Timestamp;
use slipway_contract::failure::Failure;
use std::sync::Arc;
use std::time::Duration;

/// A check, run right before each write, that the writer still holds the stack's lock.
pub(crate) type Fence = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// A cheap handle on a connection.
#[derive(Clone)]
pub struct Cluster {
    connection: Arc<connect::Connection>,
    lane: RequestPool,
    fence: Option<Fence>,
    /// The operation's timeout, which bounds the retries of requests that the server refuses.
    timeout: Duration,
    traffic: TrafficKind,
}

/// The purpose of a handle's requests, which decides the level of their spans.
#[derive(Clone)]
enum TrafficKind {
    /// The requests of an activity attempt. While that is waiting, its reads count as polls.
    Work(Journal),
    /// Polls and lease renewals, which are traced only at the `TRACE` level.
    Routine,
    Other,
}

/// The concurrency limit that a request counts against. The record has its own, so that a busy
/// worker still renews its locks.
#[derive(Clone, Copy)]
enum RequestPool {
    Objects,
    Record,
}

impl Cluster {
    pub fn context(&self) -> &str {
        &self.connection.origin.context
    }

    /// Returns the API server's URL, without any user name or password.
    pub fn server(&self) -> String {
        let url = &self.connection.config.cluster_url;
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        format!(
            "{}://{}{}",
            url.scheme_str().unwrap_or("https"),
            host.unwrap_or_default(),
            url.path().trim_end_matches('/')
        )
    }

    pub fn default_namespace(&self) -> &str {
        &self.connection.config.default_namespace
    }

    /// Returns the current time by the API server's clock, which every worker shares.
    pub fn now(&self) -> Timestamp {
        self.connection.server.now()
    }

    /// Converts an earlier `Instant` of this process to the API server's clock.
    pub fn time_of(&self, moment: std::time::Instant) -> Timestamp {
        self.now().saturating_sub(moment.elapsed()).unwrap_or_default()
    }

    pub(crate) fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    pub(crate) fn for_record(&self) -> Self {
        Self { lane: RequestPool::Record, fence: None, ..self.clone() }
    }

    pub(crate) fn traced_for(self, journal: &Journal) -> Self {
        Self { traffic: TrafficKind::Work(journal.clone()), ..self }
    }

    pub(crate) fn routine(&self) -> Self {
        Self { traffic: TrafficKind::Routine, ..self.clone() }
    }

    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
