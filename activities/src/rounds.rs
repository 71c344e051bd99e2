//! What a worker does between operations: it reads the records, for the gauges and to clear out old ones.

use crate::store::Store;
use crate::task::Engine;
use crate::{concurrently, metrics};
use slipway_contract::failure::Failure;
use slipway_contract::record::Head;
use slipway_contract::view::is_listed;
use slipway_policy::identity::StackId;
use slipway_policy::record::{Life, Outcome, Trouble};
use std::time::Duration;

const BETWEEN_ROUNDS: Duration = Duration::from_secs(15);
const OUTCOMES: [Outcome; 5] = [
    Outcome::Blocked,
    Outcome::Cancelled,
    Outcome::Failed,
    Outcome::Interrupted,
    Outcome::Retained,
];

/// It never ends.
pub async fn make_rounds(engine: Engine) {
    loop {
        let contexts = engine.contexts().unwrap_or_default();
        let results = concurrently(contexts.iter().map(|context| visit(&engine, context))).await;
        for (context, result) in contexts.iter().zip(results) {
            // The counts stay as they were, so that an alert outlasts an outage.
            metrics::RECORDS_READABLE.with_label_values(&[context]).set(result.is_ok().into());
        }
        tokio::time::sleep(BETWEEN_ROUNDS).await;
    }
}

async fn visit(engine: &Engine, context: &str) -> Result<(), Failure> {
    let (cluster, home) = (engine.cluster(Some(context)).await?, &engine.settings.record_namespace);
    let (records, mut waiting) = (Store::all(&cluster, home).await?, Vec::new());
    let now = cluster.now();
    for (name, stored) in records {
        match (name.parse(), stored) {
            (Ok(name), Ok(stored)) if stored.head.is_spent(now) => {
                let store = Store::new(&cluster, &StackId { name, record_namespace: home.clone() });
                if let Err(failure) = store.remove_spent(&stored).await {
                    tracing::warn!("{}", failure.message);
                }
            }
            (_, Ok(stored))
                if !is_listed(&stored.head, now) || !stored.head.needs_a_person(now) => {}
            (_, Ok(stored)) if stored.head.overdue(now).is_some() => {
                waiting.push("overdue".to_owned())
            }
            (_, Ok(stored)) => waiting.push(outcome_in_gauge(&stored.head, now).to_string()),
            (_, Err(_)) => waiting.push(Outcome::Failed.to_string()),
        }
    }
    for outcome in OUTCOMES.iter().map(ToString::to_string).chain(["overdue".to_owned()]) {
        let count = waiting.iter().filter(|it| **it == outcome).count();
        metrics::NEEDING_A_PERSON.with_label_values(&[context, &outcome]).set(count as i64);
    }
    Ok(())
}

/// The gauge has a series for each of [`OUTCOMES`], so any other trouble counts as the nearest.
fn outcome_in_gauge(head: &Head, now: jiff::Timestamp) -> Outcome {
    match (head.trouble(now), head.life()) {
        (Some(Trouble::Operation(outcome)), _) => outcome,
        (Some(Trouble::UnfinishedTeardown), Life::Retaining(_)) => Outcome::Retained,
        (Some(Trouble::UnfinishedTeardown | Trouble::LapsedHold), _) => Outcome::Blocked,
        _ => Outcome::Failed,
    }
}
