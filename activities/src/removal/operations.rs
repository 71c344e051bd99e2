//! The activities that delete, and their previews.

use super::Removal;
use crate::cluster::Api;
use crate::session::{self, Claim, Session, read_pinned};
use crate::store::{Contents, Stored};
use crate::survey::inventory_of;
use crate::task::Task;
use serde_json::{Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{Escapes, PruneInput, RemovalInput, TeardownInput};
use slipway_contract::item::Action;
use slipway_contract::step::Gating;
use slipway_policy::identity::{Digest, NAMESPACE, ObjectKey, ObjectName};
use slipway_policy::inventory::{Entry, Inventory, Known, Listing};
use slipway_policy::record::{Head, InventoryState, Outcome, Verb};
use slipway_policy::removal::{Hold, Phase};
use std::collections::BTreeSet;

fn dropped(inventory: &Inventory) -> BTreeSet<ObjectKey> {
    inventory
        .values()
        .filter(|entry| entry.listing == Listing::Dropped)
        .map(|entry| entry.key.clone())
        .collect()
}

fn everything(inventory: &Inventory) -> BTreeSet<ObjectKey> {
    inventory.keys().cloned().collect()
}

pub async fn preview_prune(
    task: &Task,
    inventory: Inventory,
    let_kro_delete: &[ObjectName],
) -> Result<(), Failure> {
    let (escapes, leaving) = (
        Escapes { let_kro_delete: let_kro_delete.to_vec(), ..Escapes::default() },
        dropped(&inventory),
    );
    Removal::new(task, None, Verb::Prune, &escapes, inventory).await?.run_all(&leaving).await
}

/// Says what a teardown would delete, retain and be blocked by. It writes nothing.
pub async fn preview_teardown(task: &Task, input: &TeardownInput) -> Result<(), Failure> {
    task.journal.report(|report| report.preview = true);
    let stored = read_pinned(task).await?;
    let inventory = inventory_of(task, stored.as_ref().map(|stored| &stored.head)).await?;
    if stored.is_none() && inventory.is_empty() {
        note_absence(task);
        return Ok(());
    }
    let leaving = everything(&inventory);
    let removal = Removal::new(task, None, Verb::Teardown, &input.escapes, inventory).await?;
    let result = Removal { keep_crds: input.options.keep_crds, ..removal }.run_all(&leaving).await;
    task.journal.report(|report| report.warn_of_unused(&input.escapes));
    tolerate_blockers(result)
}

/// A preview that finds blockers has done its job.
fn tolerate_blockers(result: Result<(), Failure>) -> Result<(), Failure> {
    result.or_else(|failure| if failure.code == Code::Blocked { Ok(()) } else { Err(failure) })
}

fn note_absence(task: &Task) {
    task.journal.warn(format!("{}, and no object there has its marks", task.absence()));
    task.journal.report(|report| report.outcome = Outcome::Absent);
    task.journal.carry(|carry| carry.record_is_gone = true);
}

/// The stack's record, made anew if only its marks are left. None: there is no such stack.
pub async fn record_for_teardown(task: &Task) -> Result<Option<Stored>, Failure> {
    match read_pinned(task).await? {
        None if inventory_of(task, None).await?.is_empty() => {
            note_absence(task);
            Ok(None)
        }
        None => task.store().create(InventoryState::Lost).await.map(Some),
        stored => Ok(stored),
    }
}

/// The record for a later step of a teardown. None: an earlier attempt has finished the job.
async fn record_unless_removed(task: &Task, claim: &Claim) -> Result<Option<Stored>, Failure> {
    match session::existing(task).await {
        // The record goes only after everything in it has. The marks tell whether this is that.
        Err(failure)
            if failure.code == Code::WrongCluster
                && (claim.attempt > 1 || claim.step.is_repeat)
                && task.store().read().await?.is_none() =>
        {
            if !inventory_of(task, None).await?.is_empty()
                || claim.step.server != Some(task.cluster.server())
            {
                return Err(failure);
            }
            task.journal.carry(|carry| carry.record_is_gone = true);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Takes the lock, and gives each object its phase.
pub async fn prepare_teardown(
    task: &Task,
    claim: &Claim,
    input: &RemovalInput,
) -> Result<(), Failure> {
    let stored = match &task.target.record_uid {
        // The record that a timer was set for has gone, and the timer's purpose with it.
        Some(_) if claim.step.expiry.is_some() => {
            read_pinned(task).await.map_err(|failure| match failure.code {
                Code::WrongCluster => Failure { code: Code::Superseded, ..failure },
                _ => failure,
            })?
        }
        Some(_) => record_unless_removed(task, claim).await?,
        None => record_for_teardown(task).await?,
    };
    let Some(stored) = stored else { return Ok(()) };
    let session = Session::open(task, claim, stored, claim.step.input.clone()).await?;
    let inventory = inventory_of(task, Some(&session.head().await)).await?;
    let leaving = everything(&inventory);
    let mut removal =
        Removal::new(task, Some(&session), Verb::Teardown, &input.escapes, inventory).await?;
    (removal.keep_crds, removal.saved) = (input.options.keep_crds, Inventory::new());
    let first = removal.lay_out(&leaving).await?;
    removal.save().await?;
    task.journal.carry(|carry| carry.next_phase = first);
    if matches!(claim.step.gate, Some(Gating::Ask)) && removal.ask(&session, &leaving).await? {
        return Ok(());
    }
    removal.advance(first).await
}

/// One phase of a teardown.
pub async fn delete_phase(task: &Task, claim: &Claim, input: &RemovalInput) -> Result<(), Failure> {
    let phase = claim.step.phase.ok_or_else(|| {
        Code::InvalidInput.because("this activity is only for Slipway's own teardown")
    })?;
    let Some(stored) = record_unless_removed(task, claim).await? else { return Ok(()) };
    let session = Session::open(task, claim, stored, Value::Null).await?;
    let lost = || {
        Code::Blocked.because("the record's inventory was lost during the teardown; a retry finds the stack by its marks")
    };
    let mut removal = Removal::new(
        task,
        Some(&session),
        Verb::Teardown,
        &input.escapes,
        session.inventory().await?.ok_or_else(lost)?,
    )
    .await?;
    (removal.keep_crds, removal.approved) = (input.options.keep_crds, approved(task, claim).await?);
    if phase == Phase::Access && removal.give_up_access(&session).await? {
        return Ok(());
    }
    removal.run(phase).await?;
    removal.advance(removal.phase_after(Some(phase))).await
}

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
    match removal.inventory.get(&key).cloned().or(marked) {
        None => strangers(),
        Some(entry) => {
            removal.inventory.values_mut().for_each(|entry| entry.phase = None);
            removal
                .inventory
                .insert(key.clone(), Entry { phase: Some(Phase::Namespaces), ..entry });
            removal.run(Phase::Namespaces).await?;
        }
    }
    if removal.inventory.is_empty() || removal.inventory.contains_key(&key) {
        removal.advance(None).await?;
    }
    Ok(())
}

/// The `slipway.Prune` activity.
pub async fn prune(task: &Task, claim: &Claim, input: &PruneInput) -> Result<(), Failure> {
    let stored = session::existing(task).await?;
    check_latest(&stored.head, &input.options.bundle)?;
    let session = Session::open(task, claim, stored, Value::Null).await?;
    let head = session.head().await;
    check_latest(&head, &input.options.bundle)?;
    let lost = || {
        Code::StaleBundle
            .because("the record's inventory is lost, so nothing is pruned; deploy again")
    };
    let inventory = session.inventory().await?.ok_or_else(lost)?;
    let (escapes, leaving) = (
        Escapes { let_kro_delete: input.options.let_kro_delete.clone(), ..Escapes::default() },
        dropped(&inventory),
    );
    let mut removal = Removal::new(task, Some(&session), Verb::Prune, &escapes, inventory).await?;
    removal.approved = approved(task, claim).await?;
    if matches!(claim.step.gate, Some(Gating::Ask)) && removal.ask(&session, &leaving).await? {
        return Ok(());
    }
    removal.run_all(&leaving).await
}

fn check_latest(head: &Head, bundle: &Digest) -> Result<(), Failure> {
    match head.revisions.last() {
        Some(latest) if latest.bundle == *bundle => Ok(()),
        _ => Err(Code::StaleBundle
            .because(format!("bundle {bundle} is not the stack's latest, so nothing is pruned"))),
    }
}

async fn approved(task: &Task, claim: &Claim) -> Result<Option<BTreeSet<String>>, Failure> {
    Ok(match &claim.step.gate {
        None => None,
        Some(Gating::Approved(digest)) => {
            Some(task.store().gate(digest).await?.into_iter().map(|known| known.uid).collect())
        }
        Some(Gating::Ask | Gating::NothingToApprove) => Some(BTreeSet::new()),
    })
}

impl Removal<'_> {
    /// Previews. If anything would go, stores that list, gives up the lock, and returns true.
    async fn ask(&self, session: &Session, leaving: &BTreeSet<ObjectKey>) -> Result<bool, Failure> {
        let journal = &self.task.journal;
        let preview =
            Removal::new(self.task, None, self.verb, self.escapes, self.inventory.clone()).await?;
        tolerate_blockers(Removal { keep_crds: self.keep_crds, ..preview }.run_all(leaving).await)?;
        let mut report = journal.conclude(Ok(()));
        if report.deleted.is_empty() {
            journal.report(|report| {
                report.clear_items();
                (report.next, report.escapes) = (Vec::new(), Vec::new());
            });
            return Ok(false);
        }
        let listed = report
            .deleted
            .iter()
            .filter_map(|item| Some(Known { key: item.key.clone(), uid: item.uid.clone()? }));
        let gate = session.put(Contents::Gate, listed.collect::<Vec<_>>()).await?;
        report.next = ["approve", "reject"].map(|verb| self.task.target.command(verb, &[])).into();
        (report.gate, report.outcome, report.preview) =
            (Some(gate.clone()), Outcome::AwaitingApproval, true);
        (report.events, report.carry) = (Vec::new(), None);
        report.cap();
        session.update(|head| head.hold_at_gate(gate.clone(), json!(report))).await?;
        journal.report(|report| report.gate = Some(gate));
        Ok(true)
    }

    /// Names the next phase of a teardown. After the last, the record goes, unless it still tracks something.
    async fn advance(&self, next: Option<Phase>) -> Result<(), Failure> {
        let (journal, target) = (&self.task.journal, &self.task.target);
        journal.carry(|carry| carry.next_phase = next);
        match self.session.filter(|_| next.is_none()) {
            None => {}
            Some(session) if self.inventory.is_empty() => session.remove_record().await?,
            Some(_) => {
                journal.report(|report| report.outcome = Outcome::Retained);
                journal.suggest(target.command("teardown", &[&"--forget"]));
            }
        }
        Ok(())
    }
}
