//! Describes the worker's settings to a workflow.

use super::Activities;
use super::client::{RPC_TIMEOUT, with_timeout};
use slipway_contract::activity::WorkerDescription;
use slipway_contract::settings::search_attribute::ALL;
use slipway_policy::source::program::Program;
use std::time::{Duration, Instant};
use temporalio_client::Client;

const REGISTRATION_CACHE_TTL: Duration = Duration::from_secs(30);

/// The last answer to whether the search attributes are registered, and its time.
pub type RegistrationCache = tokio::sync::Mutex<Option<(bool, Instant)>>;

/// Checks that the search attributes are registered, by a query that names them all. Temporal Cloud
/// has no operator API, but any server refuses a query with an unknown attribute.
pub async fn check_search_attributes(client: &Client) -> Result<(), String> {
    let query = ALL.map(|name| format!("{name} = 'none'")).join(" AND ");
    let counted =
        with_timeout(RPC_TIMEOUT, "search", client.count_workflows(query, Default::default()))
            .await;
    counted.map(drop).map_err(|_| {
        format!(
            "search attributes are not set, since not all of {} are registered as keywords",
            ALL.join(", ")
        )
    })
}

impl Activities {
    pub(super) async fn description(&self, client: &Client) -> WorkerDescription {
        let settings = &self.engine.settings;
        // An embedded worker is the only one of its server.
        if self.permit.is_some() {
            return WorkerDescription { is_embedded: true, ..WorkerDescription::default() };
        }
        let queue_of =
            |name: &String| Some((name.clone(), settings.task_queue_of(Some(name))?.clone()));
        WorkerDescription {
            context: self.engine.default_context(),
            task_queues: settings.contexts.keys().filter_map(queue_of).collect(),
            queue_timeout: Some(settings.queue_timeout),
            lacks_helm: crate::source::locate(Program::Helm).is_none(),
            notifies: !settings.notify.is_empty(),
            is_searchable: settings.search_attributes && self.is_registered(client).await,
            ..WorkerDescription::default()
        }
    }

    /// Whether the search attributes are registered, cached for 30 s. A workflow that sets an
    /// unregistered one is stuck for good.
    async fn is_registered(&self, client: &Client) -> bool {
        let mut known = self.registration.lock().await;
        if let Some((answer, _)) = known.filter(|(_, at)| at.elapsed() < REGISTRATION_CACHE_TTL) {
            return answer;
        }
        let checked =
            check_search_attributes(client).await.inspect_err(|why| tracing::warn!("{why}"));
        known.insert((checked.is_ok(), Instant::now())).0
    }
}
