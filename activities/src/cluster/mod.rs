//! Talking to an API server.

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
pub use connect::Owner;
pub(crate) use error::found;
pub use error::{Error, with_causes};
pub use kubeconfig::proxy_for;
pub(crate) use mirror::{Mirror, Watched};
pub(crate) use objects::{ANY_VERSION, Api, ApplyMode, Deletion, Filter};
pub(crate) use request::Request;
pub use rights::may;

use crate::journal::Journal;
use futures::future::BoxFuture;
use jiff::Timestamp;
use slipway_contract::failure::Failure;
use std::sync::Arc;
use std::time::Duration;

/// Asked right before each write, whether the writer still holds its lock.
pub(crate) type Fence = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// A cheap handle on a connection.
#[derive(Clone)]
pub struct Cluster {
    connection: Arc<connect::Connection>,
    lane: Lane,
    fence: Option<Fence>,
    /// The operation's. It bounds the retries of what the server itself refuses.
    timeout: Duration,
    traffic: Traffic,
}

/// What a trace makes of a handle's requests.
#[derive(Clone)]
enum Traffic {
    /// Of this attempt, whose reads are polls for as long as it waits.
    Work(Journal),
    /// Polls and renewals, which only a fine trace shows.
    Routine,
    Other,
}

/// The record has an allowance of its own, so that a busy worker still renews its locks.
#[derive(Clone, Copy)]
enum Lane {
    Objects,
    Record,
}

impl Cluster {
    pub fn context(&self) -> &str {
        &self.connection.origin.context
    }

    /// Without any user name or password in it.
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

    /// By the API server's clock, which every worker shares.
    pub fn now(&self) -> Timestamp {
        self.connection.server.now()
    }

    /// An earlier moment of this process, by the same clock.
    pub fn time_of(&self, moment: std::time::Instant) -> Timestamp {
        self.now().saturating_sub(moment.elapsed()).unwrap_or_default()
    }

    pub(crate) fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    pub(crate) fn for_record(&self) -> Self {
        Self { lane: Lane::Record, fence: None, ..self.clone() }
    }

    pub(crate) fn traced_for(self, journal: &Journal) -> Self {
        Self { traffic: Traffic::Work(journal.clone()), ..self }
    }

    pub(crate) fn routine(&self) -> Self {
        Self { traffic: Traffic::Routine, ..self.clone() }
    }

    pub(crate) fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
