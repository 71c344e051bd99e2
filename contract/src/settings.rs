//! The types of the settings file. They are here because both workflows and activities use them.

use crate::profile::Profiles;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_policy::health::ReadinessRule;
use slipway_policy::identity::Label;
use slipway_policy::removal::occupancy::Injected;
use slipway_policy::text::period::Period;
use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroU16, path::PathBuf};

pub use slipway_policy::temporal::limits::check_task_queue;

pub const DEFAULT_QUEUE_TIMEOUT: Period = Period::seconds(60);

/// The names of Slipway's Temporal search attributes, all of type Keyword.
pub mod search_attribute {
    pub const STACK: &str = "SlipwayStack";
    pub const CONTEXT: &str = "SlipwayContext";
    pub const OPERATION: &str = "SlipwayOperation";
    pub const CALLER: &str = "SlipwayCaller";
    pub const OUTCOME: &str = "SlipwayOutcome";
    pub const ALL: [&str; 5] = [STACK, CONTEXT, OPERATION, CALLER, OUTCOME];
}

/// The settings of the worker and the CLI.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The Temporal task queue that the worker polls and the CLI sends work to. Default: slipway.
    pub task_queue: String,
    /// How long work may wait in a task queue that no worker polls. Default: 1m.
    pub queue_timeout: Period,
    /// Sets Slipway's search attributes on each workflow, if they are registered in Temporal.
    /// Default: false.
    pub search_attributes: bool,
    /// The namespace that holds the stacks' records. Default: slipway-system.
    pub record_namespace: Label,
    /// The time limit for each wait on the cluster. Default: 10m.
    pub timeout: Period,
    /// How long a failure that will not fix itself may last before the wait fails. Default: 20s.
    pub grace: Period,
    /// How long a stack's record is kept after its teardown, for `history`, `logs` and `restore`.
    /// Default: it is deleted at once.
    pub keep_records: Option<Period>,
    /// The format of the worker's log lines. Default: text.
    pub log_format: LogFormat,
    /// The timeouts and retry policies of activities.
    pub profiles: Profiles,
    /// The worker's HTTP address and request limit.
    pub worker: WorkerSettings,
    /// The folders and URLs that a workflow may make the worker read. Default: none.
    pub sources: SourceSettings,
    /// Settings for each kubeconfig context, by name. If any context is listed with the worker's
    /// own task queue, or with no task queue, the worker serves only the listed contexts.
    pub contexts: BTreeMap<String, ContextSettings>,
    /// Readiness rules, which take precedence over the built-in ones.
    pub rules: Vec<ReadinessRule>,
    /// More objects to treat as injected into a namespace, so that they do not prevent its
    /// deletion.
    pub injected: Vec<Injected>,
    /// Fields to leave to other managers once their object exists.
    pub ignore_fields: Vec<crate::input::IgnoreRule>,
    /// The webhooks to notify, for instance when a stack needs a person.
    pub notify: Vec<crate::notification::Receiver>,
    /// The Nexus endpoints that the worker serves.
    pub nexus: Vec<NexusEndpoint>,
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
            worker: WorkerSettings::default(),
            sources: SourceSettings::default(),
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
    /// Returns the context's own task queue, if it has one.
    pub fn task_queue_of(&self, context: Option<&str>) -> Option<&String> {
        self.contexts.get(context?)?.task_queue.as_ref()
    }

    /// Returns the Nexus endpoint that targets this task queue.
    pub fn endpoint(&self, task_queue: &str) -> Option<&NexusEndpoint> {
        self.nexus.iter().find(|endpoint| endpoint.task_queue == task_queue)
    }

    /// Returns the task queue on which an endpoint's workflows run.
    pub fn task_queue_for(&self, endpoint: &NexusEndpoint) -> &str {
        self.task_queue_of(Some(&endpoint.context)).unwrap_or(&self.task_queue)
    }

    pub fn environment_of(&self, context: &str) -> Option<&str> {
        self.contexts.get(context)?.environment.as_deref()
    }

    /// Returns the listed contexts that have no other task queue. If there are none, the worker
    /// serves any context.
    pub fn own_contexts(&self) -> Vec<String> {
        let is_own = |(_, context): &(&String, &ContextSettings)| {
            context.task_queue.as_ref().is_none_or(|queue| *queue == self.task_queue)
        };
        self.contexts.iter().filter(is_own).map(|(name, _)| name.clone()).collect()
    }

    pub fn allows_context(&self, name: &str) -> bool {
        self.contexts.contains_key(name) || self.own_contexts().is_empty()
    }
}

/// The format of log lines.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// The settings of the worker process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(rename = "WorkerSettings")]
pub struct WorkerSettings {
    /// The address on which to serve `/metrics`, `/livez` and `/readyz`. Default: none.
    pub listen: Option<SocketAddr>,
    /// The most requests in flight to one cluster, across all operations. Default: 32.
    pub requests_per_cluster: NonZeroU16,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        Self { listen: None, requests_per_cluster: NonZeroU16::MIN.saturating_add(31) }
    }
}

/// The folders and URLs that a workflow may make the worker read. By default there are none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSettings {
    /// The folders from which manifests, kustomizations, charts and git repositories may be read.
    pub roots: Vec<PathBuf>,
    /// The URLs that may be fetched. Each also allows the paths beneath it.
    pub urls: Vec<String>,
    /// Decrypts SOPS files from these sources with the worker's own keys. Default: false.
    pub sops: bool,
}

/// The settings of one kubeconfig context.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(rename = "ContextSettings")]
pub struct ContextSettings {
    /// The task queue of the workers that reach this cluster.
    pub task_queue: Option<String>,
    /// The Kubernetes user to impersonate in this context.
    pub impersonate: Option<String>,
    /// The Kubernetes groups to impersonate in this context.
    pub impersonate_groups: Vec<String>,
    /// The context's environment name in traces and metrics, such as `production`.
    pub environment: Option<String>,
}

/// A Nexus endpoint, and the limits on what its callers may reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct NexusEndpoint {
    /// The task queue that the endpoint targets in Temporal.
    pub task_queue: String,
    /// The only kubeconfig context that the endpoint's callers may use.
    pub context: String,
    /// The only record namespace that the endpoint's callers may use.
    pub record_namespace: Label,
    /// Allows the endpoint's callers to use escapes and take-overs. Default: false.
    #[serde(default)]
    pub escapes: bool,
    /// The folders and URLs that the endpoint's callers may use, in place of the worker's
    /// `sources`.
    #[serde(default)]
    pub sources: SourceSettings,
    /// Fetches the endpoint's sources with the worker's git, Helm and registry logins. Default:
    /// false.
    #[serde(default)]
    pub logins: bool,
}
