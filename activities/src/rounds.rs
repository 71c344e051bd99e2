//! A worker's periodic scan of the records. It updates the gauges, sends the alerts that no
//! operation has sent, and removes expired records.

use crate::notify::Notifier;
use crate::store::RecordStore;
use crate::task::Engine;
use crate::{concurrently, metrics};
use jiff::Timestamp;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::Target;
use slipway_contract::record::StackHead;
use slipway_contract::view::is_listed;
use slipway_policy::identity::{Label, StackId};
use slipway_policy::record::{AttentionReason, OperationOutcome, Verb};
use std::collections::BTreeSet;
use std::time::Duration;
use temporalio_client::Client;

const SCAN_INTERVAL: Duration = Duration::from_secs(15);
const OVERDUE: &str = "overdue";
const OUTCOMES: [OperationOutcome; 5] = [
    OperationOutcome::Blocked,
    OperationOutcome::Cancelled,
    OperationOutcome::Failed,
    OperationOutcome::Interrupted,
    OperationOutcome::Retained,
];

/// Scans the records every 15 s, for ever. `temporal` returns `None` until the worker has reached
/// its server.
pub async fn scan_records_forever(engine: Engine, temporal: impl Fn() -> Option<Client>) {
    loop {
        let notifier = temporal().and_then(|client| Notifier::new(&engine, || client));
        let contexts = engine.contexts().unwrap_or_default();
        let visits: Vec<_> =
            contexts.iter().map(|it| scan_context(&engine, it, notifier.as_ref())).collect();
        for (context, result) in contexts.iter().zip(concurrently(visits).await) {
            // The counts stay as they were, so that an alert outlasts an outage.
            metrics::RECORDS_READABLE.with_label_values(&[context]).set(result.is_ok().into());
        }
        tokio::time::sleep(SCAN_INTERVAL).await;
    }
}

async fn scan_context(
    engine: &Engine,
    context: &str,
    notifier: Option<&Notifier>,
) -> Result<(), Failure> {
    metrics::init_series(context, engine.settings.environment_of(context).unwrap_or_default());
    let cluster = engine.cluster(Some(context)).await?;
    let endpoints = engine.settings.nexus.iter().filter(|endpoint| endpoint.context == context);
    let tenants: BTreeSet<&Label> = endpoints.map(|it| &it.record_namespace).collect();
    let mut record_namespaces = tenants.clone();
    record_namespaces.insert(&engine.settings.record_namespace);
    let mut records = Vec::new();
    let mut all_read = Ok(());
    for home in record_namespaces {
        match RecordStore::all(&cluster, home).await {
            Ok(found) => {
                records.extend(found.into_iter().map(|(name, stored)| (home, name, stored)))
            }
            // A tenant's user has no right to the worker's own records, and so has made none there.
            Err(failure)
                if failure.code == Code::Denied
                    && !tenants.is_empty()
                    && !tenants.contains(home) => {}
            Err(failure) => all_read = Err(failure),
        }
    }
    let now = cluster.now();
    let unreadable = records.iter().filter(|(.., stored)| stored.is_err()).count();
    let heads = records.iter().filter_map(|(.., stored)| Some(&stored.as_ref().ok()?.head));
    if all_read.is_ok() {
        set_gauges(
            context,
            &Vec::from_iter(heads.filter(|it| is_listed(it, now))),
            unreadable,
            now,
        );
    }
    for (home, name, stored) in records {
        let (Ok(name), Ok(stored)) = (name.parse::<Label>(), stored) else { continue };
        if stored.head.is_past_retention(now) {
            let store =
                RecordStore::new(&cluster, &StackId { name, record_namespace: home.clone() });
            if let Err(failure) = store.remove_history_only_record(&stored).await {
                tracing::warn!("{}", failure.message);
            }
        } else if let Some(notifier) = notifier
            && notifier.unsent_alert(&stored.head, now).is_some()
        {
            let context = Some(context.to_owned());
            let record_namespace = Some(home.clone());
            notifier
                .send_due_alert(&Target { context, record_namespace, ..Target::of(name) })
                .await;
        }
    }
    all_read
}

fn set_gauges(context: &str, heads: &[&StackHead], unreadable: usize, now: Timestamp) {
    let mut troubles: Vec<String> = heads.iter().filter_map(|it| trouble_label(it, now)).collect();
    troubles.extend(vec![OperationOutcome::Failed.to_string(); unreadable]);
    for label in OUTCOMES.iter().map(ToString::to_string).chain([OVERDUE.to_owned()]) {
        let count = troubles.iter().filter(|it| **it == label).count();
        metrics::NEEDING_A_PERSON.with_label_values(&[context, &label]).set(count as i64);
    }
    for verb in [Verb::Deploy, Verb::Prune, Verb::Teardown, Verb::TeardownNamespace] {
        for (outcome, state) in [
            (OperationOutcome::Running, "executing"),
            (OperationOutcome::AwaitingApproval, "pending"),
        ] {
            let is_in_state = |head: &&&StackHead| {
                head.last().is_some_and(|last| last.verb == verb) && head.outcome(now) == outcome
            };
            let count = heads.iter().filter(is_in_state).count();
            metrics::RUNS_ACTIVE
                .with_label_values(&[&verb.to_string(), state, context])
                .set(count as i64);
        }
    }
}

/// Returns the gauge's label for a stack that needs a person. The gauge has a series for each of
/// [`OUTCOMES`], so any other trouble counts as the nearest.
fn trouble_label(head: &StackHead, now: Timestamp) -> Option<String> {
    let outcome = match head.trouble(now)? {
        AttentionReason::Overdue => return Some(OVERDUE.to_owned()),
        AttentionReason::Operation(outcome) => outcome,
        AttentionReason::UnfinishedTeardown | AttentionReason::LapsedHold => {
            head.teardown_outcome()
        }
        AttentionReason::NotReady => OperationOutcome::Failed,
    };
    Some(outcome.to_string())
}
