//! The context that work runs in: the process (`Engine`), a cluster (`ClusterTask`) and a stack (`StackTask`).

use crate::cluster::{Cluster, Clusters, KubeconfigOwner};
use crate::journal::{Journal, WaitClock};
use crate::store::RecordStore;
use slipway_contract::failure::Failure;
use slipway_contract::input::Target;
use slipway_contract::remedy::Remedy;
use slipway_contract::report::{Report, push_new};
use slipway_contract::settings::Settings;
use slipway_policy::identity::{Label, StackId};
use slipway_policy::kubernetes::live::Live;
use slipway_policy::text::period::Period;
use std::{ops::Deref, path::PathBuf, sync::Arc};

/// The process-wide state: the settings, and the connections to clusters.
#[derive(Clone)]
pub struct Engine {
    pub settings: Arc<Settings>,
    clusters: Arc<Clusters>,
}

/// The context of work in one cluster.
#[derive(Clone)]
pub struct ClusterTask {
    pub settings: Arc<Settings>,
    pub cluster: Cluster,
    pub journal: Journal,
    pub timeout: Period,
    /// The record namespace that a request is confined to, if it came through a Nexus endpoint.
    pub tenant: Option<Label>,
}

/// The context of work on one stack. It dereferences to its `ClusterTask`.
#[derive(Clone)]
pub struct StackTask {
    pub site: ClusterTask,
    pub target: Target,
    pub stack: StackId,
}

impl Engine {
    /// Creates the engine. Without a `kubeconfig`, clusters are found in Kubernetes's standard
    /// ways.
    pub fn new(settings: Settings, kubeconfig: Option<PathBuf>, owner: KubeconfigOwner) -> Self {
        let settings = Arc::new(settings);
        Self { clusters: Arc::new(Clusters::new(settings.clone(), kubeconfig, owner)), settings }
    }

    pub async fn cluster(&self, context: Option<&str>) -> Result<Cluster, Failure> {
        self.clusters.get(context).await
    }

    pub fn is_worker(&self) -> bool {
        matches!(self.clusters.owner, KubeconfigOwner::Worker { .. })
    }

    /// Returns the context for work that names none.
    pub fn default_context(&self) -> Option<String> {
        self.clusters.default_context()
    }

    /// Returns the contexts that this process may serve.
    pub fn contexts(&self) -> Result<Vec<String>, Failure> {
        self.clusters.contexts()
    }

    pub async fn site<Name>(
        &self,
        target: &Target<Name>,
        journal: Journal,
    ) -> Result<ClusterTask, Failure> {
        let timeout = target.timeout.unwrap_or(self.settings.timeout);
        let cluster = self.cluster(target.context.as_deref()).await?.with_timeout(timeout.0);
        let cluster = cluster.traced_for(&journal);
        journal.report(|report| {
            report.context = Some(cluster.context().to_owned());
            report.server = Some(cluster.server());
            report.environment = self.settings.environment_of(cluster.context()).map(str::to_owned);
        });
        let tenant = target.endpoint.as_ref().and(target.record_namespace.clone());
        Ok(ClusterTask { settings: self.settings.clone(), cluster, journal, timeout, tenant })
    }

    pub async fn task(&self, target: &Target, journal: Journal) -> Result<StackTask, Failure> {
        Ok(self.site(target, journal).await?.for_stack(target))
    }
}

impl ClusterTask {
    pub fn for_stack(self, target: &Target) -> StackTask {
        let record_namespace = target
            .record_namespace
            .clone()
            .unwrap_or_else(|| self.settings.record_namespace.clone());
        self.journal.report(|report| report.stack = Some(target.stack.clone()));
        StackTask {
            stack: StackId {
                name: target.stack.clone(),
                record_namespace: record_namespace.clone(),
            },
            target: Target { record_namespace: Some(record_namespace), ..target.clone() },
            site: self,
        }
    }

    /// Refuses an object that a tenant has named, if it belongs to another tenant.
    pub(crate) fn check_readable(&self, live: &Live) -> Result<(), Failure> {
        self.tenant
            .as_ref()
            .map_or(Ok(()), |home| slipway_policy::temporal::tenancy::check_readable(live, home))
    }

    pub(crate) fn wait(&self, name: impl Into<String>) -> WaitClock {
        self.journal.wait(name, self.timeout)
    }
}

impl StackTask {
    /// Says that the stack is not there, and where it was looked for.
    pub fn not_found_message(&self) -> String {
        let stack = &self.stack;
        let cluster = &self.cluster;
        format!(
            "there is no stack {} in record namespace {} of context {} ({})",
            stack.name,
            stack.record_namespace,
            cluster.context(),
            cluster.server()
        )
    }

    pub fn suggest(&self, remedy: &Remedy) {
        self.journal
            .report(|report| push_new(&mut report.remedies, remedy.suggestion(&self.target)));
        self.journal.suggest(remedy.command(&self.target));
    }

    /// Returns a copy of the task with a journal of its own, for a preview within an operation.
    pub(crate) fn for_preview(&self, begun: Report) -> Self {
        let journal =
            Journal::new(Report { preview: true, carry: None, ..begun }, Default::default());
        let cluster = self.cluster.clone().traced_for(&journal);
        Self { site: ClusterTask { journal, cluster, ..self.site.clone() }, ..self.clone() }
    }

    pub fn store(&self) -> RecordStore {
        RecordStore::new(&self.cluster, &self.stack).pinned(self.target.record_uid.is_some())
    }
}

impl Deref for StackTask {
    type Target = ClusterTask;
    fn deref(&self) -> &ClusterTask {
        &self.site
    }
}
