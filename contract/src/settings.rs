//! The settings file. It lies here because workflows and activities both act on it.

use crate::profile::Profiles;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::health::Rule;
use slipway_policy::identity::Label;
use slipway_policy::period::Period;
use slipway_policy::removal::occupancy::Injected;
use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroU16, path::PathBuf};

pub use slipway_policy::temporal::check_task_queue;

pub const DEFAULT_QUEUE_TIMEOUT: Period = Period::seconds(60);

/// Each is a keyword.
pub mod search_attribute {
    pub const STACK: &str = "SlipwayStack";
    pub const CONTEXT: &str = "SlipwayContext";
    pub const OPERATION: &str = "SlipwayOperation";
    pub const CALLER: &str = "SlipwayCaller";
    pub const OUTCOME: &str = "SlipwayOutcome";
    pub const ALL: [&str; 5] = [STACK, CONTEXT, OPERATION, CALLER, OUTCOME];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub task_queue: String,
    /// How long work may lie in a task queue that no worker polls.
    pub queue_timeout: Period,
    /// Sets the search attributes on each workflow, if they are registered.
    pub search_attributes: bool,
    pub record_namespace: Label,
    /// Bounds each wait on the cluster.
    pub timeout: Period,
    /// How long a cause of failure that does not mend itself may last.
    pub grace: Period,
    /// How long a record stays after its teardown, for `history`, `logs` and `restore`. Default: not at all.
    pub keep_records: Option<Period>,
    pub log_format: LogFormat,
    pub profiles: Profiles,
    pub worker: Worker,
    pub sources: Sources,
    /// If any is listed for the worker's own task queue, or for none, it serves no unlisted context.
    pub contexts: BTreeMap<String, Context>,
    /// Readiness rules, which win over the shipped ones.
    pub rules: Vec<Rule>,
    /// More objects that do not keep a namespace.
    pub injected: Vec<Injected>,
    /// Fields to leave to others once their object exists.
    pub ignore_fields: Vec<crate::input::IgnoreRule>,
    /// Who is told when a stack needs a person.
    pub notify: Vec<crate::notification::Receiver>,
    /// The Nexus endpoints that the worker serves.
    pub nexus: Vec<Endpoint>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            task_queue: "slipway".to_owned(),
            queue_timeout: DEFAULT_QUEUE_TIMEOUT,
            search_attributes: false,
            record_namespace: Label::default_record_namespace(),
            timeout: crate::input::DEFAULT_TIMEOUT,
            grace: Period::seconds(20),
            keep_records: None,
            log_format: LogFormat::Text,
            profiles: Profiles::default(),
            worker: Worker::default(),
            sources: Sources::default(),
            contexts: BTreeMap::new(),
            rules: Vec::new(),
            injected: Vec::new(),
            ignore_fields: Vec::new(),
            notify: Vec::new(),
            nexus: Vec::new(),
        }
    }
}

impl Settings {
    /// The task queue that a context has to itself.
    pub fn task_queue_of(&self, context: Option<&str>) -> Option<&String> {
        self.contexts.get(context?)?.task_queue.as_ref()
    }

    /// The endpoint that targets this task queue.
    pub fn endpoint(&self, task_queue: &str) -> Option<&Endpoint> {
        self.nexus.iter().find(|endpoint| endpoint.task_queue == task_queue)
    }

    /// The task queue on which an endpoint's workflows run.
    pub fn task_queue_for(&self, endpoint: &Endpoint) -> &str {
        self.task_queue_of(Some(&endpoint.context)).unwrap_or(&self.task_queue)
    }

    pub fn environment_of(&self, context: &str) -> Option<&str> {
        self.contexts.get(context)?.environment.as_deref()
    }

    /// The listed contexts that are not another queue's. If there are none, any context is served.
    pub fn own_contexts(&self) -> Vec<String> {
        let is_own = |(_, context): &(&String, &Context)| {
            context.task_queue.as_ref().is_none_or(|queue| *queue == self.task_queue)
        };
        self.contexts.iter().filter(is_own).map(|(name, _)| name.clone()).collect()
    }

    pub fn allows_context(&self, name: &str) -> bool {
        self.contexts.contains_key(name) || self.own_contexts().is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(rename = "WorkerSettings")]
pub struct Worker {
    /// Where to serve `/metrics`, `/livez` and `/readyz`. Default: nowhere.
    pub listen: Option<SocketAddr>,
    /// Requests in flight to one cluster, across all operations.
    pub requests_per_cluster: NonZeroU16,
}

impl Default for Worker {
    fn default() -> Self {
        Self { listen: None, requests_per_cluster: NonZeroU16::MIN.saturating_add(31) }
    }
}

/// What a workflow may make the worker read. By default that is nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sources {
    /// Folders for manifests, kustomizations, charts and git repositories.
    pub roots: Vec<PathBuf>,
    /// URLs, each of which allows the paths beneath it.
    pub urls: Vec<String>,
    /// Whether SOPS files among those are decrypted, with the worker's own keys.
    pub sops: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(rename = "ContextSettings")]
pub struct Context {
    /// Where the workers poll that reach this cluster.
    pub task_queue: Option<String>,
    /// The user to act as.
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    /// The name of its environment in traces and metrics, such as `production`.
    pub environment: Option<String>,
}

/// A Nexus endpoint, and all that its callers may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Endpoint {
    /// The task queue that the endpoint targets in Temporal.
    pub task_queue: String,
    pub context: String,
    pub record_namespace: Label,
    /// Whether its callers may use escapes and take-overs.
    #[serde(default)]
    pub escapes: bool,
    /// In place of the worker's own.
    #[serde(default)]
    pub sources: Sources,
    /// Whether those sources are fetched with the worker's git, Helm and registry logins.
    #[serde(default)]
    pub logins: bool,
}
