//! The steps of a teardown, and its preview.

use super::Removal;
use super::approval::{approved, tolerate_blockers};
use crate::session::{self, Claim, Session, read_pinned};
use crate::store::Stored;
use crate::survey::inventory_of;
use crate::task::Task;
use serde_json::Value;
use slipway_contract::failure::{Code, Failure};
use slipway_contract::input::{RemovalInput, TeardownInput};
use slipway_contract::step::Gating;
use slipway_policy::identity::ObjectKey;
use slipway_policy::inventory::Inventory;
use slipway_policy::record::{InventoryState, Outcome, Verb};
use slipway_policy::removal::Phase;
use std::collections::BTreeSet;

fn everything(inventory: &Inventory) -> BTreeSet<ObjectKey> {
    inventory.keys().cloned().collect()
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

impl Removal<'_> {
    /// Names the next phase of a teardown. After the last, the record goes, unless it still tracks something.
    pub(super) async fn advance(&self, next: Option<Phase>) -> Result<(), Failure> {
        let (journal, target) = (&self.task.journal, &self.task.target);
        journal.carry(|carry| carry.next_phase = next);
        match self.session.filter(|_| next.is_none()) {
            None => {}
            Some(session) if self.inventory.is_empty() => session.remove_record().await?,
            Some(session) => {
                // The timer would take what this teardown was told to keep.
                let timer = session.head().await.expiry.filter(|_| self.verb == Verb::Teardown);
                if let Some(expiry) = timer {
                    session.update(|head| head.expiry = None).await?;
                    journal.carry(|carry| carry.spent_timer = Some(expiry.timer));
                }
                journal.report(|report| report.outcome = Outcome::Retained);
                journal.suggest(target.command("teardown", &[&"--forget"]));
            }
        }
        Ok(())
    }
}
