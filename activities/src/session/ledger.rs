//! Keeps a step's ledger: the changes that it is about to make. A later attempt uses the ledger to
//! report changes that an earlier one made before it died.

use super::Session;
use crate::concurrently::locked;
use crate::journal::Journal;
use crate::store::BlobKind;
use crate::survey::survey;
use crate::task::StackTask;
use slipway_contract::failure::Failure;
use slipway_contract::item::Item;
use slipway_contract::record::StackHeadEvent;
use slipway_policy::record::{Intent, Ledger};
use slipway_policy::report::progress::ProgressMessage;
use slipway_policy::text::short_list;
use std::collections::BTreeSet;

impl Session {
    /// Loads the ledger that earlier attempts at this step left, and reports what they changed.
    pub(super) async fn resume_ledger(&self) -> Result<(), Failure> {
        let ledger = self.head().await.ledger_of(self.step);
        if ledger.is_empty() {
            return Ok(());
        }
        *locked(&self.intents) = self.store.intents(&ledger).await?;
        self.recount().await?;
        self.task.journal.carry(|carry| carry.is_recounted = true);
        Ok(())
    }

    /// Returns the step's ledger with these intents added, or `None` if it has them all. The caller
    /// must save it in the head before carrying them out.
    pub async fn ledger_with(&self, mut intents: Vec<Intent>) -> Result<Option<Ledger>, Failure> {
        {
            let mut known = locked(&self.intents);
            let mut keys: BTreeSet<_> = known.iter().map(|it| it.key().clone()).collect();
            intents.retain(|intent| keys.insert(intent.key().clone()));
            known.extend(intents.iter().cloned());
        }
        if intents.is_empty() {
            return Ok(None);
        }
        let mut ledger = self.head().await.ledger_of(self.step);
        if ledger.has_room_for(&intents) {
            ledger.inline.extend(intents);
        } else {
            ledger.blobs.push(self.put(BlobKind::Ledger, intents).await?);
        }
        Ok(Some(ledger))
    }

    /// Saves these intents in the ledger, before they are carried out.
    pub async fn announce(&self, intents: Vec<Intent>) -> Result<(), Failure> {
        if let Some(ledger) = self.ledger_with(intents).await? {
            self.apply([StackHeadEvent::Announced(ledger)]).await?;
        }
        Ok(())
    }

    /// Reports the ledger's changes that have happened in the cluster, but are not in the report
    /// yet.
    pub async fn recount(&self) -> Result<(), Failure> {
        let intents = locked(&self.intents).clone();
        recount(&self.task, intents).await
    }
}

pub(super) async fn recount(task: &StackTask, mut intents: Vec<Intent>) -> Result<(), Failure> {
    task.journal.report(|report| {
        let reported: BTreeSet<_> = report.items().map(|item| &item.key).collect();
        intents.retain(|intent| !reported.contains(intent.key()));
    });
    if intents.is_empty() {
        return Ok(());
    }
    let keys: BTreeSet<_> = intents.iter().map(Intent::key).collect();
    let catalog = task.cluster.catalog_for(keys.iter().map(|key| &key.kind).collect()).await?;
    let seen = survey(task, &catalog, keys).await?;
    if !seen.doubts.is_empty() {
        let unread = short_list(seen.doubts.keys());
        task.journal.warn(format!("the counts leave out what could not be read again: {unread}"));
    }
    intents.retain(|intent| {
        !seen.doubts.contains_key(intent.key())
            && intent.has_happened(&task.stack, seen.live.get(intent.key()))
    });
    for Intent { item, .. } in intents {
        task.journal.add_recounted(Item { unverified: false, ..item });
    }
    Ok(())
}

/// Logs the step's totals if it was recounted, since the events of a dead attempt may be lost.
pub fn note_totals(journal: &Journal) {
    if !journal.carry(|carry| carry.is_recounted) {
        return;
    }
    let counts = journal.report(|report| report.counts.clone());
    for (action, count) in counts.into_iter().filter(|(action, _)| action.changes_something()) {
        journal.note(ProgressMessage::Total(action, count));
    }
}
