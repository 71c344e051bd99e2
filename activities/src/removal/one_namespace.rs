//! A namespace on its own, for other teams' workflows.

use super::Removal;
use super::teardown::delete_phase;
use crate::cluster::Api;
use crate::session::{Claim, Session, read_pinned};
use crate::survey::inventory_of;
use crate::task::Task;
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::RemovalInput;
use slipway_contract::item::Action;
use slipway_policy::identity::{NAMESPACE, ObjectKey};
use slipway_policy::inventory::Entry;
use slipway_policy::record::{InventoryState, Verb};
use slipway_policy::removal::{Hold, Phase};

/// The `slipway.TeardownNamespace` activity.
pub async fn teardown_namespace(
    task: &Task,
    claim: &Claim,
    input: &RemovalInput,
) -> Result<(), Failure> {
    if !claim.is_standalone {
        return delete_phase(task, claim, input).await;
    }
    let name = input
        .options
        .namespace
        .as_ref()
        .ok_or_else(|| Code::InvalidInput.because("missing field `namespace`"))?;
    let key = ObjectKey::of(NAMESPACE, None, name.as_str());
    let live = task
        .cluster
        .get_live(&Api::known(NAMESPACE), &key)
        .await
        .map_err(|error| error.during(format!("read {key}")))?;
    let marked = live.as_ref().and_then(|live| Entry::recovered(live, &task.stack));
    let stored = match read_pinned(task).await? {
        None if marked.is_some() => Some(task.store().create(InventoryState::Lost).await?),
        stored => stored,
    };
    let strangers = || {
        live.iter().for_each(|live| {
            task.journal.add(Action::Retained.on_live(live).because(Hold::Adopted))
        })
    };
    let Some(stored) = stored else {
        strangers();
        return Ok(());
    };
    let session = Session::open(task, claim, stored, Value::Null).await?;
    let inventory = inventory_of(task, Some(&session.head().await)).await?;
    let mut removal =
        Removal::new(task, Some(&session), Verb::TeardownNamespace, &input.escapes, inventory)
            .await?;
    // The marks know best whether the namespace has been left to this stack.
    let origin = marked.as_ref().map(|marked| marked.origin.clone());
    match removal.inventory.get(&key).cloned().or(marked) {
        None => strangers(),
        Some(entry) => {
            removal.inventory.values_mut().for_each(|entry| entry.phase = None);
            let origin = origin.unwrap_or(entry.origin);
            let entry = Entry { phase: Some(Phase::Namespaces), origin, ..entry };
            removal.inventory.insert(key.clone(), entry);
            removal.run(Phase::Namespaces).await?;
        }
    }
    if removal.inventory.is_empty() || removal.inventory.contains_key(&key) {
        removal.advance(None).await?;
    }
    Ok(())
}
